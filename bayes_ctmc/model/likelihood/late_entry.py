"""Late entry: initial probabilities that hold at a time before each subject's first visit.

A subject whose first state is uncertain gets a *lead-in*, an unobserved interval up to that visit.
A copy of it, which ends in any transient state and has the opposite weight, divides the likelihood
by the probability of being alive at entry.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...data.panel import Scheme
from ..observation.protocol import ObservationModel
from ..state_space import StateSpace
from .constraints import EXACT, StateConstraints


@dataclass(frozen=True)
class LeadIns:
    """The data's intervals with the lead-ins among them, followed by the lead-ins' copies."""

    sources: np.ndarray
    """For each, its index among the data's intervals; for a lead-in, that of the next."""
    is_lead_in: np.ndarray
    copy_count: int

    @classmethod
    def from_constraints(cls, constraints: StateConstraints) -> LeadIns:
        """Find the subjects whose first state has initial probabilities."""
        is_uncertain = (constraints.origins.sum(1) > 1) | (constraints.origin_codes != EXACT)
        is_late = constraints.is_first_interval & is_uncertain & (constraints.initial_rows >= 0)
        sources = np.repeat(np.arange(len(is_late)), 1 + is_late)
        is_lead_in = np.diff(sources, append=-1) == 0
        late = np.flatnonzero(is_late)
        return cls(np.r_[sources, late], np.r_[is_lead_in, is_late[late]], len(late))

    @property
    def is_copy(self) -> np.ndarray:
        """Whether each interval is a copy of a lead-in."""
        return np.arange(len(self.sources)) >= len(self.sources) - self.copy_count

    def expand_constraints(
        self, constraints: StateConstraints, state_space: StateSpace, observation: ObservationModel
    ) -> StateConstraints:
        """Return the constraints on these intervals."""
        expanded = constraints.select_intervals(self.sources)
        is_lead_in, is_copy = self.is_lead_in, self.is_copy
        expanded.destinations[is_lead_in] = expanded.origins[is_lead_in]
        expanded.destinations[is_copy] = state_space.is_transient
        initial_support = observation.support[len(state_space.states) :]
        expanded.origins[is_lead_in] = initial_support[expanded.initial_rows[is_lead_in]]
        expanded.schemes[is_lead_in] = Scheme.SNAPSHOT
        expanded.is_first_interval[np.flatnonzero(is_lead_in & ~is_copy) + 1] = False
        return replace(expanded, weights=np.where(is_copy, -expanded.weights, expanded.weights))
