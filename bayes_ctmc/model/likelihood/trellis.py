"""The trellis of latent states on which the forward-backward kernel runs."""

from typing import NamedTuple

import numpy as np

from ...data.panel import Scheme
from ...kernels import fields as f
from ..state_space import StateSpace
from .constraints import EXACT, StateConstraints, compute_possible_pairs

# Kinds of step, numbered after the schemes: an exactly timed stay that reaches the end of a
# segment, and the draw of an uncertain first state.
HOLD, INITIAL = 3, 4


class Trellis(NamedTuple):
    """A step for each segment and each uncertain first state; a node for each state after it."""

    segment: np.ndarray
    interval: np.ndarray
    kind: np.ndarray
    code: np.ndarray
    """The code that is emitted at the end of the step, or EXACT."""
    is_visit: np.ndarray
    starts_run: np.ndarray
    """Whether the step starts a run that is independent of the earlier steps."""
    before: np.ndarray
    after: np.ndarray

    @classmethod
    def from_segments(
        cls,
        state_space: StateSpace,
        constraints: StateConstraints,
        segments: np.ndarray,
        interval: np.ndarray,
    ) -> Trellis:
        """Create the steps for `segments`, which make up the whole of each `interval`."""
        is_first = np.diff(interval, prepend=-1) != 0
        is_last = np.diff(interval, append=-1) != 0
        origins, origin_codes = constraints.origins[interval], constraints.origin_codes[interval]
        scheme = constraints.schemes[interval]
        is_exact = scheme == Scheme.EXACT_TIMES
        is_known = origins.sum(1) == 1
        reachable = origins.astype(np.float32) @ state_space.reachability.astype(np.float32) > 0
        interior = np.where(is_exact[:, None], origins, reachable)
        needs_initial = is_first & constraints.is_first_interval[interval]
        needs_initial &= ~is_known | (origin_codes != EXACT)

        row = np.repeat(np.arange(len(segments)), 1 + needs_initial)
        is_initial = needs_initial[row] & (np.diff(row, prepend=-1) != 0)
        kind = np.where(is_last, scheme, np.where(is_exact, HOLD, Scheme.SNAPSHOT))
        code = np.where(is_last, constraints.destination_codes[interval], EXACT)
        before = np.where(is_first[:, None], origins, interior)[row]
        after = np.where(is_last[:, None], constraints.destinations[interval], interior)[row]
        return cls(
            segment=segments[row],
            interval=interval[row],
            kind=np.where(is_initial, INITIAL, kind[row]),
            code=np.where(is_initial, origin_codes[row], code[row]).astype(int),
            is_visit=is_initial | is_last[row],
            starts_run=is_initial | (is_first & is_known & ~needs_initial)[row],
            before=before,
            after=np.where(is_initial[:, None], before, after),
        )

    @property
    def ends_run(self) -> np.ndarray:
        """Whether each step is the last of its run."""
        return np.roll(self.starts_run, -1)

    def find_edges(self, state_space: StateSpace) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each edge's step, origin and destination. The edges into a node are adjacent."""
        identity = np.eye(len(state_space.states), dtype=bool)
        pairs = np.concatenate([compute_possible_pairs(state_space), [identity, identity]])
        is_edge = self.after[:, :, None] & self.before[:, None, :] & pairs.mT[self.kind]
        step, destination, origin = np.nonzero(is_edge)
        return step, origin, destination

    def create_fields(
        self,
        edges: tuple[np.ndarray, ...],
        edge_factors: np.ndarray,
        emission_start: int,
        unit_factor: int,
    ) -> dict[int, np.ndarray]:
        """Return the fields of `kernels/forward_backward.py`; the arguments index its factors."""
        step, origin, destination = edges
        node_steps, node_states = np.nonzero(self.after)
        node = np.cumsum(self.after).reshape(self.after.shape)
        final_nodes = np.flatnonzero(self.ends_run[node_steps]) + 1
        in_degrees = np.bincount(node[step, destination] - 1, minlength=len(node_steps))
        sink_degrees = self.after[self.ends_run].sum(1)
        code = self.code[node_steps]
        emissions = emission_start + self.after.shape[1] * code + node_states
        emissions[code == EXACT] = unit_factor
        return {
            f.NODE_START: np.cumsum(np.r_[0, 0, in_degrees, sink_degrees]),
            f.NODE_EMISSION: np.r_[unit_factor, emissions, np.full(len(sink_degrees), unit_factor)],
            f.EDGE_SOURCE: np.r_[
                np.where(self.starts_run[step], 0, node[step - 1, origin]), final_nodes
            ],
            f.EDGE_FACTOR: np.r_[edge_factors, np.full(len(final_nodes), unit_factor)],
        }
