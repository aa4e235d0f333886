"""A model's rates, initial probabilities and emissions, as nodes of one expression graph."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...kernels.fields import LOG_ZERO
from ..components import ModelComponents
from ..extensions.graph import Graph, Nodes
from ..extensions.observation_effects import OddsEffects, create_log_probabilities
from ..extensions.records import Extensions, VisitConstraints
from ..extensions.visits import VisitRows
from ..likelihood.constraints import EXACT
from ..parameters import Role


class RateNodes(NamedTuple):
    """By mixture component and covariate pattern."""

    log_rates: Nodes
    """For each latent transition."""
    log_weights: Nodes
    """For each latent state: the probability of the component and phase, given a first state."""


class Expressions:
    """Creates nodes in `graph`, whose inputs are the model's parameter values."""

    def __init__(self, components: ModelComponents) -> None:
        self.components = components
        self.extensions = components.extensions or Extensions()
        self.phase_space = self.extensions.create_phase_space(components.state_space)
        self.graph = Graph(len(components.layout.names))

    @cached_property
    def coefficients(self) -> dict[Role, Nodes]:
        """The coefficients of each role, on their link scales."""
        tables, slices = self.extensions.tables, self.components.layout.slices
        values = {role: self.graph.inputs[slices[role]] for role in Role}
        return values | {
            Role(role): table.create_coefficients(self.graph, values[Role(role)])
            for role, table in tables.items()
        }

    def create_rates(
        self, design: np.ndarray, groups: np.ndarray | None, initial_phase: str | None = None
    ) -> RateNodes:
        """Return the rates for rows of the design matrix, in these groups or in an average one."""
        graph, predictor = self.graph, self.components.rate_predictor
        mixture, column_count = self.extensions.mixture, design.shape[1]
        table = graph.select_nodes(graph.inputs, predictor.indices)
        linear = graph.compute_dot(table[:column_count].T, design[:, None], predictor.offsets[0])
        if groups is not None:
            linear = graph.add(linear, table[column_count + groups])
        log_weights, log_ratios = mixture.create_components(
            graph, self.coefficients[Role.HETEROGENEITY]
        )
        if len(log_weights) > 1:
            linear = graph.add(linear, log_ratios[:, None])
        log_rates, log_shares = self.phase_space.create_log_rates(
            graph,
            self.coefficients[Role.SOJOURN],
            linear.reshape(len(log_weights), len(design), -1),
            initial_phase or self.extensions.initial_phase,
        )
        log_rates[mixture.is_stayer] = graph.create_constant(LOG_ZERO)
        return RateNodes(log_rates, graph.add(log_shares, log_weights[:, None, None]))

    def _create_matrices(
        self, rows: slice, effects: OddsEffects | None, visits: VisitRows, is_needed: np.ndarray
    ) -> Nodes:
        """Return the log of `rows` of the observation matrix, for each visit."""
        graph = self.graph
        shifts = graph.zero
        if effects is not None:
            coefficients = self.coefficients[Role.ODDS_RATIO]
            shifts = effects.create_shifts(graph, coefficients, visits, is_needed)
        values = self.coefficients[Role.OBSERVATION]
        nodes = create_log_probabilities(graph, self.components.observation, rows, values, shifts)
        return np.broadcast_to(nodes, (len(is_needed), *nodes.shape[-2:]))

    def create_log_errors(self, constraints: VisitConstraints, visits: VisitRows) -> Nodes:
        """Return the log probability of each observed state, by visit and true state."""
        rows = slice(constraints.states.shape[1])
        is_needed = constraints.codes != EXACT
        return self._create_matrices(rows, self.extensions.error_effects, visits, is_needed)

    def create_log_initial(self, constraints: VisitConstraints, visits: VisitRows) -> Nodes:
        """Return the log weight of each first state, by subject."""
        first = np.flatnonzero(constraints.is_first)
        initial_rows = constraints.initial_rows[first]
        effects = self.extensions.initial_effects
        matrices = self._create_matrices(
            slice(constraints.states.shape[1], None),
            effects,
            visits if effects is None else visits.select_rows(first),
            initial_rows >= 0,
        )
        nodes = matrices[np.arange(len(first)), initial_rows]
        return np.where(initial_rows[:, None] >= 0, nodes, self.graph.zero)

    def create_log_codes(
        self, constraints: VisitConstraints, visits: VisitRows, membership: np.ndarray
    ) -> Nodes:
        """Return the log probability of each visit's code, by true state that is possible."""
        graph = self.graph
        nodes = np.full(constraints.states.shape, graph.zero)
        support = self.components.observation.support[: membership.shape[1]]
        can_differ = (~membership @ support.T)[constraints.codes]
        is_uncertain = can_differ & constraints.states & (constraints.codes != EXACT)[:, None]
        if not is_uncertain.any():
            return nodes
        log_errors = self.create_log_errors(constraints, visits)
        for code in np.unique(constraints.codes[is_uncertain.any(1)]):
            rows = constraints.codes == code
            nodes[rows] = graph.log_sum_exp(log_errors[rows][..., membership[code]])
        return np.where(is_uncertain, nodes, graph.zero)

    def create_log_outcomes(self, visits: VisitRows) -> list[Nodes]:
        """Return each outcome's log density, by visit and state."""
        state_count = len(self.components.state_space.states)
        coefficients = self.coefficients[Role.OUTCOME]
        return [
            term.create_log_densities(self.graph, coefficients, visits, state_count)
            for term in self.extensions.outcomes
        ]
