"""The likelihood of a panel over latent states, as one packed term with an expression graph."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ...data.panel import Scheme
from ...kernels import fields as f
from ...kernels import latent_fields as lf
from ...kernels.callbacks import Callback, create_callback, evaluate_callback
from ...kernels.forward_backward import LOG_TINY
from ...kernels.packing import Pack, pack_fields
from ...kernels.simd import WIDTH, pad_length
from ..components import ModelComponents
from ..extensions.graph import Nodes
from ..extensions.kernel import evaluate_latent_likelihood
from ..extensions.records import VisitConstraints
from ..extensions.visits import VisitRows
from ..likelihood.entries import create_entry_fields
from ..likelihood.late_entry import LeadIns
from ..likelihood.panel_likelihood import PanelLikelihood, perturb_constant_values
from ..likelihood.smooth_entries import EntryRequests, create_smooth_fields
from ..likelihood.term import get_work_sizes, link_kernels
from ..likelihood.trellis import INITIAL
from .batches import Fields, create_batch_fields, create_curve_fields
from .expressions import Expressions, RateNodes
from .trellis import LatentTrellis

MAX_EDGES = 60_000_000


class LatentTerm(NamedTuple):
    """The packed term, with the indices into its log factors."""

    pack: Pack
    edge_factors: np.ndarray
    emissions: np.ndarray
    """For each node of one component."""
    cost: int


@dataclass(frozen=True, eq=False)
class LatentLikelihood:
    """Arrays of probabilities are by mixture component, visit and latent state."""

    components: ModelComponents
    observed: PanelLikelihood
    """The constraints and segments, over the user's states."""
    visits: VisitRows

    @cached_property
    def expressions(self) -> Expressions:
        return Expressions(self.components)

    @cached_property
    def constraints(self) -> VisitConstraints:
        return VisitConstraints.from_intervals(self.observed.constraints)

    @cached_property
    def trellis(self) -> LatentTrellis:
        is_stayer = self.expressions.extensions.mixture.is_stayer
        trellis = LatentTrellis.from_likelihood(
            self._expanded, self.expressions.phase_space, is_stayer
        )
        if (lead_ins := self._lead_ins) is None:
            return trellis
        steps = trellis.steps
        is_unseen = lead_ins.is_lead_in[steps.interval] & (steps.kind == INITIAL)
        is_unseen |= lead_ins.is_copy[steps.interval]
        return replace(trellis, steps=steps._replace(is_visit=steps.is_visit & ~is_unseen))

    @cached_property
    def _lead_ins(self) -> LeadIns | None:
        if self.observed.late_entry_segments is None:
            return None
        return LeadIns.from_constraints(self.observed.constraints)

    @cached_property
    def _expanded(self) -> PanelLikelihood:
        """The intervals of the trellis: the observed ones, and any lead-ins."""
        observed = self.observed
        if self._lead_ins is None or observed.late_entry_segments is None:
            return observed
        constraints = self._lead_ins.expand_constraints(
            observed.constraints, observed.state_space, observed.observation
        )
        return replace(observed, constraints=constraints, segments=observed.late_entry_segments)

    @cached_property
    def _run_subjects(self) -> np.ndarray:
        """The subject of each run of the trellis. The copies of lead-ins come last."""
        subjects = np.cumsum(self.observed.constraints.is_first_interval) - 1
        if self._lead_ins is not None:
            subjects = subjects[self._lead_ins.sources]
        return subjects[self._expanded.constraints.is_first_interval]

    @cached_property
    def _expanded_rate_nodes(self) -> RateNodes:
        if self._lead_ins is None:
            return self.rate_nodes
        segments = self._expanded.segments
        return self.expressions.create_rates(segments.design, segments.groups)

    @cached_property
    def rate_nodes(self) -> RateNodes:
        segments = self.observed.segments
        return self.expressions.create_rates(segments.design, segments.groups)

    @cached_property
    def outcome_nodes(self) -> list[Nodes]:
        return self.expressions.create_log_outcomes(self.visits)

    def select_intervals(self, intervals: np.ndarray) -> LatentLikelihood:
        """Return the likelihood of some sorted intervals, which must be whole subjects."""
        visits = self.visits
        if len(visits.values):
            ends = np.flatnonzero(~self.constraints.is_first)[intervals]
            visits = visits.select_rows(np.union1d(ends - 1, ends))
        return replace(self, observed=self.observed.select_intervals(intervals), visits=visits)

    def _create_factor_nodes(self) -> tuple[Nodes, Nodes]:
        """Return the log factor of each initial edge, and of each node of one component."""
        expressions, trellis = self.expressions, self.trellis
        graph, steps = expressions.graph, trellis.steps
        states = expressions.phase_space.state_indices
        is_initial = steps.kind[trellis.edges.step] == INITIAL
        component, step, _, latent = (array[is_initial] for array in trellis.edges)
        pattern = self._expanded.segments.pattern[steps.segment[step]]
        log_initial = expressions.create_log_initial(self.constraints, self.visits)
        initial = graph.add(
            self._expanded_rate_nodes.log_weights[component, pattern, latent],
            log_initial[self._run_subjects[trellis.subjects[step]], states[latent]],
        )
        codes = expressions.create_log_codes(
            self.constraints, self.visits, self.observed.membership
        )
        emissions = np.full((len(steps.kind), codes.shape[1]), graph.zero)
        emissions[steps.is_visit] = graph.add(codes, *self.outcome_nodes)
        return initial, emissions[:, states][steps.after]

    @cached_property
    def term(self) -> LatentTerm:
        """The term. Its factors are the entries, and then the distinct nodes of the graph."""
        trellis, segments, graph = self.trellis, self._expanded.segments, self.expressions.graph
        space, steps = self.expressions.phase_space.latent_space, trellis.steps
        kinds = steps.kind[trellis.edges.step].astype(int)
        if len(kinds) > MAX_EDGES:
            raise ValueError(
                f"The likelihood has {len(kinds):,} pairs of latent states, over the limit of "
                f"{MAX_EDGES:,}. Use fewer phases, classes or frailty_nodes, or a wider age_step."
            )
        is_timed = kinds != INITIAL
        is_timed &= ~self.expressions.extensions.mixture.is_stayer[trellis.edges.component]
        component, step, origin, destination = (array[is_timed] for array in trellis.edges)
        segment = steps.segment[step]
        offsets = component * len(segments.groups)
        columns = destination + len(space.states) * np.minimum(kinds[is_timed], Scheme.EXACT_TIMES)
        if segments.pieces is None:
            patterns, durations = offsets + segments.pattern[segment], segments.duration[segment]
            ints, floats, entries, entry_cost = create_entry_fields(
                space, patterns, origin, columns, durations
            )
        else:
            requests = EntryRequests(segment, offsets, origin, columns, np.ones(len(segment), bool))
            ints, floats, entries, entry_cost = create_smooth_fields(
                space, segments.pieces, requests
            )
        initial, emissions = self._create_factor_nodes()
        outputs, factors = np.unique(np.r_[graph.zero, initial, emissions], return_inverse=True)
        factors += len(floats[f.ENTRY_TIME])
        edge_factors = np.full(len(kinds), factors[0])
        edge_factors[is_timed] = entries
        edge_factors[kinds == INITIAL] = factors[1 : 1 + len(initial)]
        emissions = factors[1 + len(initial) :]
        ints |= trellis.create_fields(edge_factors, emissions, factors[0])
        weights = self._expanded.constraints.weights[steps.interval[steps.ends_run]]
        batches = create_batch_fields(trellis, edge_factors, emissions, factors[0], weights)
        ints |= batches.ints
        floats |= batches.floats | {f.SINK_WEIGHT: weights}
        pack = self._pack_term(Fields(ints, floats, batches.work), outputs)
        # Batches copy the trellis, and make an evaluation about three times cheaper.
        cost = 2 * entry_cost + len(pack.ints) // (3 if batches.ints else 1)
        return LatentTerm(pack, edge_factors, emissions, cost)

    def _pack_term(self, fields: Fields, outputs: Nodes) -> Pack:
        graph, space = self.expressions.graph, self.expressions.phase_space.latent_space
        rates = self._expanded_rate_nodes.log_rates.reshape(-1, len(space.pairs))
        rates = np.pad(rates, ((0, 0), (0, -len(space.pairs) % WIDTH)), constant_values=graph.zero)
        graph_ints, graph_floats, node_count = graph.create_fields(
            {lf.RATE_NODES: rates, lf.OUTPUT_NODES: outputs}
        )
        # A vector can be stored at any entry.
        factor_count = pad_length.py_func(len(fields.floats[f.ENTRY_TIME]) + len(outputs) + WIDTH)
        curves = create_curve_fields(space, fields, factor_count)
        work = get_work_sizes(space, fields.ints, factor_count) | fields.work | curves.work
        work |= dict.fromkeys((lf.NEEDS_GRADIENT, lf.NEEDS_NODES), 1)
        work |= dict.fromkeys((lf.NODES, lf.ADJOINTS), node_count)
        work |= dict.fromkeys((lf.RATES, lf.RATE_GRADIENT), rates.size)
        work.setdefault(lf.LINEAR_FACTOR, 0)
        ints = fields.ints | curves.ints | graph_ints
        return pack_fields(ints, fields.floats | curves.floats | graph_floats, work)

    def create_callback(self, *, gradient: bool, nodes: bool = False) -> Callback:
        """Return the log-likelihood of the parameter values, with its own work array.

        With `nodes`, it also fills the regions of kernels/forward_backward.py, which is slower.
        """
        pack = self.term.pack
        link_kernels(pack)
        callback = create_callback(evaluate_latent_likelihood, pack)
        pack.get_field(callback.work, lf.NEEDS_GRADIENT)[0] = gradient
        pack.get_field(callback.work, lf.NEEDS_NODES)[0] = nodes
        return callback

    def evaluate(
        self, values: np.ndarray, *, gradient: bool = False
    ) -> tuple[float, Callable[[int], np.ndarray]]:
        """Return the log-likelihood, and a function that gives each field of the work array."""
        callback = self.create_callback(gradient=gradient, nodes=True)
        row = np.empty(len(self.expressions.graph.inputs) + 1)
        evaluate_callback(*callback.addresses, len(row) - 1, np.array(values, float), row)
        return float(row[0]), lambda field: self.term.pack.get_field(callback.work, field)

    def compute_log_forward(self, values: np.ndarray) -> np.ndarray:
        """Return the log joint probability of each latent state and the visits so far."""
        log_likelihood, get_field = self.evaluate(values)
        with np.errstate(divide="ignore", invalid="ignore"):
            mantissas = self.trellis.expand_nodes(get_field(f.FORWARD_VALUE))
            exponents = self.trellis.expand_nodes(get_field(f.FORWARD_EXPONENT))
            log_forward = np.log(mantissas) + LOG_TINY * exponents
            steps, log_survival = self.trellis.steps, np.zeros(self._run_subjects.max() + 1)
            if self._lead_ins is not None:
                ends = steps.ends_run & self._lead_ins.is_copy[steps.interval]
                subjects = self._run_subjects[self.trellis.subjects[ends]]
                log_survival[subjects] = logsumexp(log_forward[:, ends], axis=(0, 2))
            subjects = self.trellis.subjects[steps.is_visit]
            log_forward = log_forward[:, steps.is_visit] - log_survival[subjects, None]
        return log_forward if log_likelihood > -np.inf else np.full(log_forward.shape, np.nan)

    def compute_filtered(self, values: np.ndarray) -> np.ndarray:
        """Return the probabilities given the subject's visits so far."""
        log_forward = self.compute_log_forward(values)
        forward = np.exp(log_forward - log_forward.max((0, 2), keepdims=True))
        return forward / forward.sum((0, 2), keepdims=True)

    def compute_smoothed(self, values: np.ndarray) -> np.ndarray:
        """Return the probabilities given all of the subject's visits."""
        _, get_field = self.evaluate(values, gradient=True)
        counts = self.trellis.expand_nodes(get_field(f.NODE_PROBABILITY))
        counts = counts[:, self.trellis.steps.is_visit]
        return counts / counts.sum((0, 2), keepdims=True)

    def sum_by_state(self, probabilities: np.ndarray) -> np.ndarray:
        """Sum over the components, on the first axis, and over each state's phases, on the last."""
        first_phases = self.expressions.phase_space.first_phases
        return np.add.reduceat(probabilities.sum(0), first_phases, axis=-1)

    @cached_property
    def _visit_nodes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes at visits, sorted by visit; each one's visit; and each visit's first."""
        steps, count = self.trellis.steps, self.trellis.component_count
        node_steps = np.nonzero(steps.after)[0]
        nodes = np.flatnonzero(steps.is_visit[node_steps])
        visits = np.repeat(np.cumsum(steps.is_visit)[node_steps[nodes]] - 1, count)
        nodes = (1 + nodes[:, None] + len(node_steps) * np.arange(count)).ravel()
        return nodes, visits, np.flatnonzero(np.diff(visits, prepend=-1))

    def compute_by_interval(self, values: np.ndarray) -> np.ndarray:
        """Return the log-likelihood of each interval's end, given the subject's earlier visits."""
        log_likelihood, get_field = self.evaluate(values)
        is_end = ~self.constraints.is_first
        if log_likelihood == -np.inf:
            return np.full(is_end.sum(), -np.inf)
        nodes, visits, starts = self._visit_nodes
        mantissas = get_field(f.FORWARD_VALUE)[nodes]
        exponents = np.where(mantissas > 0, get_field(f.FORWARD_EXPONENT)[nodes], np.inf)
        least = np.minimum.reduceat(exponents, starts)
        scaled = mantissas * np.exp(LOG_TINY * (exponents - least[visits]))
        cumulative = np.log(np.add.reduceat(scaled, starts)) + LOG_TINY * least
        return perturb_constant_values(np.diff(cumulative, prepend=0)[is_end])
