"""One term of the log-likelihood: whole subjects, packed for the kernel (see kernels/fields.py)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...data.panel import Panel, Scheme
from ...kernels import fields as f
from ...kernels.expm import get_expm_workspace_size
from ...kernels.forward_backward import LOG_TINY
from ...kernels.forward_equation import get_solver_work_sizes, link_solver
from ...kernels.likelihood import compute_log_likelihood_from_rates
from ...kernels.packing import Pack, pack_fields
from ...kernels.simd import pad_length
from ...kernels.step_control import PIECE_COUNT
from ...kernels.uniformization import get_uniformization_workspace_size
from ..state_space import StateSpace
from .constraints import StateConstraints
from .entries import create_entry_fields
from .pieces import ConstantSteps, Pieces
from .smooth_entries import EntryRequests, create_smooth_fields
from .trellis import INITIAL, Trellis


class Segments(NamedTuple):
    """The intervals in order, split so that the rates are constant over each segment."""

    interval: np.ndarray
    duration: np.ndarray
    pattern: np.ndarray
    """For each segment, its row of `design` and `groups`."""
    design: np.ndarray
    groups: np.ndarray
    pieces: Pieces | None = None
    """If rates are smooth, they are given here, and each segment is a whole interval."""

    @classmethod
    def from_intervals(cls, data: Panel, *, is_shared: bool) -> Segments:
        """Return unsplit intervals, with one pattern for all or one for each."""
        interval = np.arange(len(data.intervals))
        pattern = np.zeros_like(interval) if is_shared else interval
        count = pattern[-1] + 1
        duration = data.intervals["duration"].to_numpy()
        return cls(interval, duration, pattern, np.ones((count, 1)), np.zeros(count, int))

    def select_intervals(self, intervals: np.ndarray) -> Segments:
        """Return the segments of some sorted intervals, with only the patterns that they use."""
        is_kept = np.isin(self.interval, intervals)
        pieces = self.pieces and self.pieces.select_intervals(intervals)
        patterns = np.union1d(self.pattern[is_kept], pieces.nodes if pieces else self.pattern[:0])
        return Segments(
            np.searchsorted(intervals, self.interval[is_kept]),
            self.duration[is_kept],
            np.searchsorted(patterns, self.pattern[is_kept]),
            self.design[patterns],
            self.groups[patterns],
            pieces and pieces._replace(nodes=np.searchsorted(patterns, pieces.nodes)),
        )

    def create_steps(self, rates: np.ndarray, state_space: StateSpace) -> ConstantSteps:
        """Return steps with constant rates, given `rates` by pattern and transition."""
        if self.pieces is None:
            return ConstantSteps(self.interval, self.duration, self.pattern, rates)
        return self.pieces.create_steps(rates, state_space)


@dataclass(frozen=True)
class LikelihoodTerm:
    """A packed term, with the indices that map the kernel's work array back to intervals."""

    pack: Pack
    patterns: np.ndarray
    """The term's patterns, as indices among those of `Segments`."""
    direct_intervals: np.ndarray
    """The intervals whose likelihood is a single entry. The `trellis` holds all others."""
    direct_entries: np.ndarray
    trellis: Trellis
    cost: int
    """The work of one gradient, in units of roughly five nanoseconds."""

    @classmethod
    def from_segments(
        cls,
        state_space: StateSpace,
        constraints: StateConstraints,
        segments: Segments,
        selections: tuple[np.ndarray, np.ndarray],
        membership: np.ndarray,
        initial_row_count: int,
    ) -> LikelihoodTerm:
        """Pack the segments in `selections`: those of direct intervals, and then the others."""
        direct, latent = selections
        n = len(state_space.states)
        interval = segments.interval[direct]
        trellis = Trellis.from_segments(state_space, constraints, latent, segments.interval[latent])
        step, origin, destination = edges = trellis.find_edges(state_space)
        is_timed = trellis.kind[step] != INITIAL

        segment = np.r_[direct, trellis.segment[step[is_timed]]]
        schemes = np.r_[constraints.schemes[interval], trellis.kind[step[is_timed]]].astype(int)
        origins = np.r_[constraints.origins[interval].argmax(1), origin[is_timed]]
        destinations = np.r_[constraints.destinations[interval].argmax(1), destination[is_timed]]
        columns = destinations + n * np.minimum(schemes, Scheme.EXACT_TIMES)
        if segments.pieces is None:
            patterns, pattern = np.unique(segments.pattern[segment], return_inverse=True)
            ints, floats, entries, entry_cost = create_entry_fields(
                state_space, pattern, origins, columns, segments.duration[segment]
            )
        else:
            is_latent = np.arange(len(segment)) >= len(direct)
            requests = EntryRequests(segment, np.zeros_like(segment), origins, columns, is_latent)
            ints, floats, entries, entry_cost = create_smooth_fields(
                state_space, segments.pieces, requests
            )
            patterns, ints[f.PIECE_PATTERNS] = np.unique(
                ints[f.PIECE_PATTERNS], return_inverse=True
            )
        direct_entries, edge_entries = np.split(entries, [len(direct)])

        # The factors are the entries, the emissions, the initial probabilities, and one.
        emission_start = len(floats[f.ENTRY_TIME])
        initial_start = emission_start + membership.size
        unit_factor = initial_start + n * initial_row_count
        factor_count = pad_length.py_func(unit_factor + 1)
        initial_row = constraints.initial_rows[trellis.interval[step]].astype(int)
        edge_factors = np.where(
            initial_row >= 0, initial_start + n * initial_row + destination, unit_factor
        )
        edge_factors[is_timed] = edge_entries
        ints |= trellis.create_fields(edges, edge_factors, emission_start, unit_factor)
        ints[f.PATTERN_GROUP] = segments.groups[patterns]
        ints[f.INPUT_SHAPES] = np.array(
            [len(patterns), len(state_space.pairs), n + initial_row_count, n]
        )
        floats |= {
            f.ENTRY_WEIGHT: np.bincount(
                direct_entries, constraints.weights[interval], factor_count
            ),
            f.SINK_WEIGHT: constraints.weights[trellis.interval[trellis.ends_run]],
            f.MEMBERSHIP: membership if len(latent) else membership[:0],
            f.COVARIATES: segments.design[patterns],
        }
        pack = pack_fields(ints, floats, get_work_sizes(state_space, ints, factor_count))
        cost = entry_cost + len(pack.ints) + len(pack.floats)
        return cls(pack, patterns, interval, direct_entries, trellis, cost)

    def evaluate(
        self, rates: np.ndarray, observation_matrix: np.ndarray, *, gradient: bool = False
    ) -> tuple[float, np.ndarray]:
        """Return the log-likelihood and the work array, given the rates of the term's patterns."""
        link_kernels(self.pack)
        matrices = (np.array(matrix, float, order="C") for matrix in (rates, observation_matrix))
        value, *_, work = compute_log_likelihood_from_rates(
            *self.pack[:2], *matrices, gradient, np.empty(0)
        )
        return value, work

    @cached_property
    def _nodes(self) -> tuple[np.ndarray, np.ndarray]:
        return np.nonzero(self.trellis.after)

    def _read_nodes(self, work: np.ndarray, field: int) -> np.ndarray:
        return self.pack.get_field(work, field)[1 : 1 + len(self._nodes[0])]

    def _read_forward_pass(self, work: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log forward variable of each node, and its log sum over each step."""
        with np.errstate(divide="ignore"):
            log_forward = np.log(self._read_nodes(work, f.FORWARD_VALUE))
        log_forward += LOG_TINY * self._read_nodes(work, f.FORWARD_EXPONENT)
        step_starts = np.flatnonzero(np.diff(self._nodes[0], prepend=-1))
        return log_forward, np.logaddexp.reduceat(log_forward, step_starts)

    def write_log_likelihoods(
        self, work: np.ndarray, out: np.ndarray, *, include_initial: bool
    ) -> None:
        """Write each interval's log-likelihood given the earlier visits, after `evaluate`.

        With `include_initial`, a subject's first interval includes the term of the first visit.
        """
        out[self.direct_intervals] = self.pack.get_field(work, f.LOG_FACTOR)[self.direct_entries]
        trellis = self.trellis
        if not len(trellis.kind):
            return
        _, cumulative = self._read_forward_pass(work)
        increments = np.where(trellis.starts_run, cumulative, np.diff(cumulative, prepend=0))
        increments *= include_initial | (trellis.kind != INITIAL)
        starts = np.flatnonzero(np.diff(trellis.interval, prepend=-1))
        out[trellis.interval[starts]] = np.add.reduceat(increments, starts)

    def write_state_probabilities(
        self, work: np.ndarray, out: np.ndarray, *, smoothed: bool
    ) -> None:
        """Write the filtered or smoothed state probabilities to ``out[end, interval, state]``."""
        (step, state), trellis = self._nodes, self.trellis
        if smoothed:
            probabilities = self._read_nodes(work, f.NODE_PROBABILITY)
        else:
            log_forward, log_totals = self._read_forward_pass(work)
            probabilities = np.exp(log_forward - log_totals[step])
        is_visit = trellis.is_visit[step]
        end = (trellis.kind[step] != INITIAL).astype(int)
        out[end[is_visit], trellis.interval[step[is_visit]], state[is_visit]] = probabilities[
            is_visit
        ]


def link_kernels(pack: Pack) -> None:
    """Load the solver of the forward equation into this process, if a packed term needs it."""
    if len(pack.get_field(pack.ints, f.SMOOTH_BLOCKS)):
        link_solver()


def get_work_sizes(
    state_space: StateSpace, ints: dict[int, np.ndarray], factor_count: int
) -> dict[int, int]:
    """Return the length of each work region of a term."""
    n, m = len(state_space.states), len(state_space.pairs)
    node_fields = (f.FORWARD_VALUE, f.FORWARD_EXPONENT, f.NODE_PROBABILITY)
    blocks = ints.get(f.SMOOTH_BLOCKS)
    return {
        **({} if blocks is None else get_solver_work_sizes(n, m, blocks[:, PIECE_COUNT].max())),
        **dict.fromkeys((f.LOG_FACTOR, f.VALUE, f.LOG_SCALE, f.COUNT), factor_count),
        **dict.fromkeys(node_fields, len(ints[f.NODE_EMISSION])),
        f.EXPM_WORKSPACE: get_expm_workspace_size.py_func(n),
        f.UNIFORMIZATION_WORKSPACE: get_uniformization_workspace_size(
            n, m, len(ints[f.IN_START]) - 1
        ),
        f.REACHABILITY: 2 * n,
    }
