"""The maximum of a likelihood surface, and the other maxima that symmetry or aliasing implies."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from ...inference.mode_search.starts import StartProposer
from ...model.model import Model
from ...model.parameters import Role
from .bounds import CRITICAL_DROP
from .curvature import Curvature
from .likelihood_surface import LikelihoodSurface
from .optimization import Point, estimate_scales, get_best_point, maximize

_MAX_RESTARTS = 5
_MAX_IMAGES = 8
_MAX_NEWTON_STEPS = 8
_NEWTON_TOLERANCE = 0.01
# Maxima that differ by less than this in every coordinate are the same.
MIN_SEPARATION = 0.05


@dataclass
class SearchResult:
    """The outcome of a `MaximumSearch` that was verified with `draws`."""

    draws: np.ndarray
    best_draw: np.ndarray
    maxima: list[Point]
    scales: np.ndarray
    curvature: Curvature | None = None
    """At the highest maximum, once it has been computed."""
    side_searches: dict[tuple[int, int], Point | None] = field(default_factory=dict)
    """By row and side, the point that a search found at the limit; None if it found none."""


# The warning of a fit and its verdicts need the same search. No value may refer to its model.
_SEARCH_CACHE: WeakKeyDictionary[Model, SearchResult] = WeakKeyDictionary()


def find_maxima(
    surface: LikelihoodSurface, proposer: StartProposer, starts: np.ndarray, draws: np.ndarray
) -> SearchResult:
    """Search for the maxima, unless the last search for this model had the same `draws`."""
    result = _SEARCH_CACHE.get(surface.model)
    if result is None or not np.array_equal(result.draws, draws):
        search = MaximumSearch(surface, proposer, starts)
        best_draw = search.verify_with_draws(draws)
        search.add_images()
        result = SearchResult(draws, best_draw, search.maxima, search.scales)
        _SEARCH_CACHE[surface.model] = result
    return result


class MaximumSearch:
    """`maxima` are the maxima within `CRITICAL_DROP` of the highest, which comes first.

    The starts are deterministic. A posterior draw is used only if it proves that they missed the
    maximum.
    """

    def __init__(
        self, surface: LikelihoodSurface, proposer: StartProposer, starts: np.ndarray
    ) -> None:
        self.surface = surface
        self.proposer = proposer
        self._subsample = surface.subsample()
        positions = self._select_best(surface.to_position(starts), 2)
        self._maximize_from(positions)

    def _select_best(self, positions: np.ndarray, count: int) -> np.ndarray:
        return positions[np.argsort(-self._subsample.compute_log_likelihood(positions))[:count]]

    def _maximize_subsample(self, start: np.ndarray) -> tuple[Point, np.ndarray]:
        """Return a maximum and its scales, restarting with new scales until that gains nothing."""
        point = Point(start, -np.inf)
        for _ in range(_MAX_RESTARTS):
            previous = point
            scales = estimate_scales(self._subsample, previous.position)
            point = maximize(self._subsample, previous.position, scales)
            if point.log_likelihood - previous.log_likelihood < 0.01:
                break
        return point, scales

    def _maximize_from(self, starts: np.ndarray) -> None:
        optima = map(self._maximize_subsample, starts)
        point, self.scales = max(optima, key=lambda optimum: optimum[0].log_likelihood)
        is_subsampled = self._subsample is not self.surface
        self.maxima = [self._refine_on_all_data(point.position) if is_subsampled else point]

    def _refine_on_all_data(self, position: np.ndarray) -> Point:
        """Take Newton steps with the subsample's curvature, and use L-BFGS if they fail."""
        covariance = Curvature(self._subsample, position).covariance
        best = Point(position, -np.inf)
        for _ in range(_MAX_NEWTON_STEPS):
            log_likelihood, gradient = self.surface.evaluate(position)
            if log_likelihood <= best.log_likelihood:
                break
            best = Point(position, float(log_likelihood))
            step = covariance @ gradient
            if step @ gradient / 2 < _NEWTON_TOLERANCE:
                return best
            position = (position + step).clip(*self.surface.bounds.T)
        return maximize(self.surface, best.position, self.scales)

    def verify_with_draws(self, draws: np.ndarray) -> np.ndarray:
        """Restart from the best of `draws` if it is above the maximum, and return its position."""
        best = self._select_best(self.surface.to_position(draws), 1)[0]
        if self.surface.compute_log_likelihood(best) > self.maxima[0].log_likelihood + 0.1:
            if self._subsample is self.surface:
                self._maximize_from(best[None])
            else:
                self.maxima = [self._refine_on_all_data(best)]
        return best

    def add_images(self) -> None:
        """Maximise from aliases and other orders of stages.

        Relabellings of misclassified states are omitted, since their labels are a convention.
        """
        surface, best = self.surface, self.maxima[0]
        values = surface.to_values(best.position)
        errors = surface.model.layout.slices[Role.OBSERVATION]
        images = [
            image
            for image in self.proposer.propose_images(values)
            if not surface.model.components.observation.is_misclassified
            or np.allclose(image[errors], values[errors])
        ]
        if not images:
            return
        for start in self._select_best(surface.to_position(np.array(images)), _MAX_IMAGES):
            if self._is_new(start):
                point = maximize(surface, start, estimate_scales(self._subsample, start))
                if self._is_new(point.position):
                    self.maxima.append(point)
        if get_best_point(self.maxima).log_likelihood > best.log_likelihood + 0.1:
            self.maxima.sort(key=lambda point: -point.log_likelihood)
            self.scales = estimate_scales(self._subsample, self.maxima[0].position)
        threshold = self.maxima[0].log_likelihood - CRITICAL_DROP
        self.maxima = [point for point in self.maxima if point.log_likelihood >= threshold]

    def _is_new(self, position: np.ndarray) -> bool:
        return all(abs(point.position - position).max() > MIN_SEPARATION for point in self.maxima)
