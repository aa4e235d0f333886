"""Maps of a model's parameter values that can carry one mode to another."""

import itertools
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from ...model.model import Model
from ...model.observation.misclassification import REFERENCE
from ...model.parameters import Role
from ...model.priors.scalar import ScalarPrior

# With more transient states than this, only transpositions are tried.
MAX_PERMUTED_STATES = 6
# A peak of a prior counts if its log density is within this margin of the highest.
_PEAK_MARGIN = 30.0


def find_prior_peaks(prior: ScalarPrior) -> np.ndarray:
    """Return theta at each local maximum of a prior's density."""
    if prior.table is None:
        return np.array([prior.mean])
    table = np.array(prior.table)
    # Steps of the size of rounding errors are ignored, so that a plateau is one peak.
    knots = np.flatnonzero(abs(np.diff(table)) > 1e-9)
    is_rising = np.diff(table)[knots] > 0
    peaks = knots[1:][is_rising[:-1] & ~is_rising[1:]]
    peaks = peaks[table[peaks] > table.max() - _PEAK_MARGIN]
    return prior.mean + prior.scale * np.sinh(prior.span[0] + prior.knot_spacing * peaks)


class Symmetries:
    """Relabellings of hidden states, orders of unobserved stages, and the peaks of priors.

    An image is only a start for an optimiser, so a symmetry need not be exact.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.state_space = model.state_space
        self.observation = model.components.observation
        self.predictor = model.components.rate_predictor

    @cached_property
    def _is_unobserved(self) -> np.ndarray:
        """Whether no visit records each state, and no outcome shows it."""
        if self.model.outcomes:
            return np.zeros(len(self.state_space.states), bool)
        codes = self.model.fitted_data.intervals[["origin", "destination"]].to_numpy()
        return ~np.isin(np.arange(len(self.state_space.states)), codes)

    @cached_property
    def permutations(self) -> list[np.ndarray]:
        """The permutations of hidden states that preserve the transitions and possible readings."""
        if self.model.outcomes:
            return []
        adjacency = self.state_space.adjacency
        is_hidden = self._is_unobserved | self.observation.is_misclassified
        hidden = np.flatnonzero(is_hidden & self.state_space.is_transient).tolist()
        readings = self.observation.support[: len(adjacency)]
        size = len(hidden) if len(hidden) <= MAX_PERMUTED_STATES else 2
        permutations = []
        for states in itertools.combinations(hidden, size):
            for images in itertools.islice(itertools.permutations(states), 1, None):
                order = np.arange(len(adjacency))
                order[list(states)] = images
                keeps_readings = (readings[order] == readings)[:, ~self._is_unobserved].all()
                if keeps_readings and (adjacency[np.ix_(order, order)] == adjacency).all():
                    permutations.append(order)
        return permutations

    @cached_property
    def stage_pairs(self) -> list[tuple[int, int]]:
        """The pairs of transient states in series, of which at least one is never observed."""
        reachability = self.state_space.reachability
        transient = np.flatnonzero(self.state_space.is_transient).tolist()
        return [
            (first, second)
            for first, second in itertools.combinations(transient, 2)
            if self._is_unobserved[[first, second]].any()
            and reachability[first, second] != reachability[second, first]
        ]

    @cached_property
    def prior_peaks(self) -> dict[int, np.ndarray]:
        """The peaks of each multimodal prior, by the index of its parameter."""
        priors = self.model.layout.priors
        peaks = {prior: find_prior_peaks(prior) for prior in set(priors)}
        return {index: peaks[prior] for index, prior in enumerate(priors) if len(peaks[prior]) > 1}

    def switch_prior_peaks(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Yield `values` with one parameter moved to each peak of its prior."""
        for index, peaks in self.prior_peaks.items():
            for peak in peaks:
                yield np.where(np.arange(len(values)) == index, peak, values)

    def relabel_states(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Yield `values` with hidden states permuted, or with two stages' exit rates exchanged."""
        for order in self.permutations:
            yield self._permute_states(values, order)
        for pair in self.stage_pairs:
            coefficients = self.predictor.compute_coefficients(values)
            exits = np.flatnonzero(np.isin(self.state_space.origins, pair))
            if len(exits) == 2:
                coefficients[:, exits] = coefficients[:, exits[::-1]]
            else:
                coefficients[0] += self.compute_stage_shift(coefficients[0], pair)
            yield self._replace_coefficients(values, coefficients)

    def compute_stage_shift(self, log_rates: np.ndarray, pair: tuple[int, int]) -> np.ndarray:
        """Return the change in `log_rates` that exchanges two states' total exit rates."""
        is_first, is_second = (self.state_space.origins == state for state in pair)
        difference = logsumexp(log_rates[is_second]) - logsumexp(log_rates[is_first])
        return np.select([is_first, is_second], [difference, -difference])

    def _permute_states(self, values: np.ndarray, order: np.ndarray) -> np.ndarray:
        pairs = self.state_space.pairs
        columns = [pairs.index((order[i], order[j])) for i, j in pairs]
        image = self._replace_coefficients(
            values, self.predictor.compute_coefficients(values)[:, columns]
        )
        emissions, initial = np.split(
            self.model.components.compute_observation_matrix(values), [len(order)]
        )
        matrix = np.vstack([emissions[order], initial[:, order]]) + 1e-12
        indices = self.observation.indices
        references = (matrix * (indices == REFERENCE)).sum(1)
        is_free = indices >= 0
        image[self.model.layout.slices[Role.OBSERVATION]] = np.log(
            matrix[is_free] / references[np.nonzero(is_free)[0]]
        )
        return image

    def _replace_coefficients(self, values: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Set each parameter of the rates to the mean of its entries in `coefficients`."""
        is_free = self.predictor.indices >= 0
        indices = self.predictor.indices[is_free]
        counts = np.bincount(indices, minlength=len(values))
        sums = np.bincount(indices, coefficients[is_free], len(values))
        return np.where(counts > 0, sums / np.maximum(counts, 1), values)
