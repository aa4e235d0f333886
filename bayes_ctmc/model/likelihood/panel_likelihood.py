"""The likelihood of a panel, given each pattern's rates and the observation matrix."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...ctmc.simulation.jump_paths import draw_categories, draw_states
from ...data.panel import Panel
from ..observation.protocol import ObservationModel
from ..state_space import StateSpace
from .constraints import EXACT, StateConstraints
from .late_entry import LeadIns
from .term import LikelihoodTerm, Segments

# Large data are split into terms of about this many segments, whose work fits in the CPU cache.
SEGMENTS_PER_TERM = 8192


@dataclass(frozen=True, eq=False)
class PanelLikelihood:
    """A sum of `terms`, each over whole subjects."""

    state_space: StateSpace
    observation: ObservationModel
    membership: np.ndarray
    constraints: StateConstraints
    segments: Segments
    is_split: bool = True
    late_entry_segments: Segments | None = None
    """With late entry, those of the intervals in `LeadIns`. Only `LatentLikelihood` uses them."""

    @classmethod
    def from_data(
        cls, data: Panel, state_space: StateSpace, observation: ObservationModel, segments: Segments
    ) -> PanelLikelihood:
        """Check that the data are possible. The terms are packed on first use."""
        constraints = StateConstraints.from_data(data, state_space, observation)
        return cls(state_space, observation, data.membership, constraints, segments)

    @cached_property
    def terms(self) -> list[LikelihoodTerm]:
        """The terms. Subjects are assigned round-robin, so any subset is a systematic sample."""
        constraints, segments = self.constraints, self.segments
        is_direct = (constraints.origins.sum(1) == 1) & (constraints.destinations.sum(1) == 1)
        is_direct &= (constraints.origin_codes == EXACT) & (constraints.destination_codes == EXACT)
        is_direct = (is_direct & (np.bincount(segments.interval) == 1))[segments.interval]
        subject = np.cumsum(constraints.is_first_interval) - 1
        load = max(len(segments.groups), int((~is_direct).sum()))
        count = min(-(-load // SEGMENTS_PER_TERM), subject[-1] + 1) if self.is_split else 1
        owner = (subject % count)[segments.interval]
        order = np.argsort(owner.astype(np.uint16), kind="stable")
        initial_row_count = len(self.observation.support) - len(self.state_space.states)
        return [
            LikelihoodTerm.from_segments(
                self.state_space,
                constraints,
                segments,
                (members[is_direct[members]], members[~is_direct[members]]),
                self.membership,
                initial_row_count,
            )
            for members in np.split(order, np.cumsum(np.bincount(owner))[:-1])
        ]

    @property
    def has_latent_states(self) -> bool:
        """Whether the true state is uncertain at any visit."""
        constraints = self.constraints
        return max(constraints.origins.sum(1).max(), constraints.destinations.sum(1).max()) > 1

    def select_intervals(self, intervals: np.ndarray) -> PanelLikelihood:
        """Return the likelihood of some sorted intervals, which must be whole subjects."""
        late_entry_segments = None
        if self.late_entry_segments is not None:
            is_kept = np.isin(LeadIns.from_constraints(self.constraints).sources, intervals)
            late_entry_segments = self.late_entry_segments.select_intervals(np.flatnonzero(is_kept))
        return replace(
            self,
            constraints=self.constraints.select_intervals(intervals),
            segments=self.segments.select_intervals(intervals),
            late_entry_segments=late_entry_segments,
        )

    def compute_total(self, rates: np.ndarray, observation_matrix: np.ndarray) -> float:
        """Return the log-likelihood."""
        return sum(
            term.evaluate(rates[term.patterns], observation_matrix)[0] for term in self.terms
        )

    def compute_by_interval(
        self, rates: np.ndarray, observation_matrix: np.ndarray, *, include_initial: bool = False
    ) -> np.ndarray:
        """Return the log-likelihood of one observation of each interval, given earlier visits.

        By default it is also conditional on the first visit, so that models with and without
        misclassification score the same observations.
        """
        out = np.empty(len(self.constraints.counts))
        for term in self.terms:
            value, work = term.evaluate(rates[term.patterns], observation_matrix)
            if value == -np.inf:
                return np.full(len(out), -np.inf)
            term.write_log_likelihoods(work, out, include_initial=include_initial)
        return perturb_constant_values(out)

    def compute_state_probabilities(
        self, rates: np.ndarray, observation_matrix: np.ndarray, *, smoothed: bool
    ) -> np.ndarray:
        """Return the state probabilities at each interval's start and end, along a first axis.

        They are given all of the subject's visits if `smoothed`, or else the visits so far.
        """
        ends = np.stack([self.constraints.origins, self.constraints.destinations]).astype(float)
        for term in self.terms:
            if len(term.trellis.kind):
                _, work = term.evaluate(rates[term.patterns], observation_matrix, gradient=smoothed)
                term.write_state_probabilities(work, ends, smoothed=smoothed)
        later = np.flatnonzero(~self.constraints.is_first_interval)
        ends[0, later] = ends[1, later - 1]
        return ends / (ends @ np.ones(ends.shape[-1]))[..., None]

    def simulate_codes(
        self, rates: np.ndarray, observation_matrix: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Simulate the state shown at the end of each single observation, by exact paths.

        An interval starts from its observed state if that is certain, and otherwise from the end
        of the subject's simulated path.
        """
        constraints = self.constraints
        segments = self.segments.create_steps(rates, self.state_space)
        emissions, initial = np.split(observation_matrix, [len(self.state_space.states)])
        is_first = constraints.is_first_interval
        start_codes = np.where(
            is_first, constraints.origin_codes, np.roll(constraints.destination_codes, 1)
        )
        is_certain = (start_codes == EXACT) & (constraints.origins.sum(1) == 1)
        is_drawn = ~is_certain & is_first & (constraints.initial_rows >= 0)
        weights = np.where(
            is_drawn[:, None], initial[constraints.initial_rows], constraints.origins
        )
        interval = np.repeat(np.arange(len(is_first)), constraints.counts)
        state = draw_categories(weights, interval, rng)

        index = np.arange(len(interval))
        depth = index - np.maximum.accumulate(np.where((is_certain | is_first)[interval], index, 0))
        starts = np.searchsorted(segments.interval, np.arange(len(is_first) + 1))
        generators = self.state_space.create_generators(segments.rates)[:, None]
        for level, rows in enumerate(group_by_rank(depth)):
            if level:
                state[rows] = state[rows - 1]
            segment = starts[interval[rows]]
            while len(rows):
                times = np.c_[np.zeros(len(rows)), segments.duration[segment]].ravel()
                offsets = 2 * np.arange(len(rows) + 1)
                paths = draw_states(
                    generators, state[rows], times, offsets, rng, chains=segments.pattern[segment]
                )
                state[rows] = paths.states[1::2]
                has_more = segment + 1 < starts[interval[rows] + 1]
                rows, segment = rows[has_more], segment[has_more] + 1
        is_noisy = constraints.destination_codes[interval] != EXACT
        return np.where(is_noisy, draw_categories(emissions, state, rng), state)


def perturb_constant_values(log_likelihoods: np.ndarray) -> np.ndarray:
    """Make log-likelihoods of zero vary between draws, in the twentieth decimal.

    ArviZ's LOO raises on one that is the same in every draw, as that of staying dead is.
    """
    perturbation = -1e-20 * (log_likelihoods.sum() % 1)
    return np.where(abs(log_likelihoods) < 1e-14, perturbation, log_likelihoods)


def group_by_rank(rank: np.ndarray) -> list[np.ndarray]:
    """Return the indices with rank 0, those with rank 1, and so on."""
    return np.split(np.argsort(rank, kind="stable"), np.cumsum(np.bincount(rank))[:-1])
