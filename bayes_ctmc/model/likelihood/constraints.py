"""The latent states that each visit allows, and the refusal of data that no path explains."""

from dataclasses import dataclass, fields

import numpy as np

from ...data.panel import Panel, Scheme
from ..observation.protocol import ObservationModel
from ..state_space import StateSpace

EXACT = -1
"""In place of a code: the visit shows the true state, and needs no emission probability."""


@dataclass(frozen=True)
class StateConstraints:
    """What is known of each interval. Constraints use earlier visits only, so they can filter."""

    origins: np.ndarray
    """Whether each state is possible at the start."""
    destinations: np.ndarray
    origin_codes: np.ndarray
    """The code of a first visit that may be misclassified, or EXACT."""
    destination_codes: np.ndarray
    initial_rows: np.ndarray
    """The row of initial probabilities that weights an uncertain first state, or -1."""
    is_first_interval: np.ndarray
    schemes: np.ndarray
    counts: np.ndarray
    weights: np.ndarray
    """The factor of each interval's log-likelihood: its count, times any scaled survey weight."""

    @classmethod
    def from_data(
        cls, data: Panel, state_space: StateSpace, observation: ObservationModel
    ) -> StateConstraints:
        """Find the possible states, or raise if the data are impossible."""
        table, membership, is_first = data.intervals, data.membership, data.is_first_interval
        schemes = table["scheme"].to_numpy()
        emission_support, initial_support = np.split(observation.support, [len(data.states)])
        if observation.initial_time is not None:
            initial_support = initial_support @ state_space.reachability & state_space.is_transient
        states, codes = [], []
        for end, can_be_wrong in (
            ("origin", is_first),
            ("destination", schemes != Scheme.EXACT_ENTRY),
        ):
            code = table[end].to_numpy()
            is_noisy = (
                observation.is_misclassified & can_be_wrong & ~table[f"{end}_known"].to_numpy()
            )
            states.append(membership[code])
            states[-1][is_noisy] = (membership @ emission_support.T)[code[is_noisy]]
            codes.append(np.where(is_noisy, code, EXACT).astype(np.int16))
        initial_rows = observation.initial_rows.astype(np.int16)[table["origin"].to_numpy()]
        is_weighted = (
            is_first & (initial_rows >= 0) & ((codes[0] != EXACT) | (states[0].sum(1) > 1))
        )
        states[0][is_weighted] &= initial_support[initial_rows[is_weighted]]
        counts = table["weight"].to_numpy()
        constraints = cls(
            states[0],
            states[1],
            codes[0],
            codes[1],
            initial_rows,
            is_first,
            schemes,
            counts,
            data.effective_counts,
        )
        if len(impossible := constraints.propagate(state_space)):
            raise ValueError(
                _format_impossible_intervals(data, impossible, observation.is_misclassified)
            )
        return constraints

    def propagate(self, state_space: StateSpace) -> np.ndarray:
        """Narrow the states in place, visit by visit, and return the impossible intervals."""
        origins, destinations = self.origins, self.destinations
        possible_pairs = compute_possible_pairs(state_space).astype(np.float32)
        has_next = np.r_[~self.is_first_interval[1:], False]
        origins[1:][has_next[:-1]] = destinations[:-1][has_next[:-1]]
        pending = np.arange(len(origins))
        impossible = []
        while len(pending):
            narrowed = destinations[pending]
            for scheme in np.unique(self.schemes[pending]):
                rows = self.schemes[pending] == scheme
                narrowed[rows] &= (
                    origins[pending[rows]].astype(np.float32) @ possible_pairs[scheme] > 0
                )
            is_possible = narrowed.any(1)
            impossible.append(pending[~is_possible])
            has_changed = is_possible & (narrowed != destinations[pending]).any(1)
            destinations[pending[has_changed]] = narrowed[has_changed]
            pending = pending[has_changed & has_next[pending]] + 1
            origins[pending] = destinations[pending - 1]
        return np.unique(np.concatenate(impossible))

    def select_intervals(self, intervals: np.ndarray) -> StateConstraints:
        """Return a copy for some intervals, which must be whole subjects."""
        return StateConstraints(*(getattr(self, field.name)[intervals] for field in fields(self)))


def compute_possible_pairs(state_space: StateSpace) -> np.ndarray:
    """Return, for each `Scheme`, whether each state can be followed by each other."""
    reachability, adjacency = state_space.reachability, state_space.adjacency
    can_enter = reachability.astype(float) @ adjacency > 0
    return np.stack([reachability, can_enter, adjacency | np.eye(len(adjacency), dtype=bool)])


def _format_impossible_intervals(data: Panel, intervals: np.ndarray, is_misclassified: bool) -> str:
    locations = [data.describe_interval(interval) for interval in intervals[:10]]
    if len(intervals) > 10:
        locations.append(f"and {len(intervals) - 10} more")
    sentences = [
        f"No allowed path explains {len(intervals)} of the observed moves: {'; '.join(locations)}."
    ]
    if (data.intervals["scheme"].to_numpy()[intervals] == Scheme.EXACT_TIMES).any():
        sentences.append("With exact times, each move must be one allowed transition.")
    remedy = "allow that error or first state" if is_misclassified else "model misclassification"
    return " ".join([*sentences, f"Correct the data, allow the transition, or {remedy}."])
