"""Whether the profile likelihood closes each side of each parameter.

A side is closed if the log-likelihood, maximised over the other parameters, is more than
`CRITICAL_DROP` below its maximum at that side's limit. A point at the limit that fits the data is
a *witness* that the side is open.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from ...inference.mode_search.starts import StartProposer
from ...model.model import Model
from ...model.parameters import Role
from ...results.fit_result import FitResult
from .bounds import CRITICAL_DROP, DECISIVE_DROP, LOWER, UPPER
from .curvature import DECISIVE_STANDARD_ERROR, Curvature
from .likelihood_surface import LikelihoodSurface
from .marginal_likelihood import MarginalLikelihood
from .maxima import MIN_SEPARATION, find_maxima
from .optimization import Point, maximize

# Up to this standard error of a slow rate's coordinate, one Newton step describes its profile.
_MAX_REGULAR_STANDARD_ERROR = 0.7
# The gain that a Newton step predicts is multiplied by this safety factor.
_GAIN_FACTOR = 3.0
# An effect with a smaller standard error has a finite estimate, at least this far from its limit.
_MAX_FINITE_STANDARD_ERROR = 2.0
_MIN_LIMIT_DISTANCE = 5.0
_DRAW_COUNT = 40


def find_unobserved_exits(model: Model) -> np.ndarray:
    """Whether each judged parameter acts only on exits from states that start no interval."""
    is_origin = model.likelihood.constraints.origins.any(0)[model.state_space.origins]
    observed = model.components.rate_predictor.indices[:, is_origin]
    rows = np.arange(model.layout.slices[Role.GROUP_EFFECT].start)
    return ~np.isin(rows, observed) & (rows < model.layout.slices[Role.EFFECT].stop)


class ProfileLikelihood:
    """The maximum of a fit's likelihood, and its profiles, each computed when first needed."""

    def __init__(self, result: FitResult) -> None:
        model = result.model.with_default_priors
        proposer = StartProposer(model, np.random.default_rng(0))
        starts = [proposer.default, *proposer.propose_empirical()]
        self.marginal = None
        """With pooling, the likelihood of the standard deviations between groups."""
        log_group_sds = np.empty(0)
        if model.pooling is not None:
            self.marginal = MarginalLikelihood(model, np.array(starts))
            log_group_sds = self.marginal.select_log_scales()
            starts = [self.marginal.maximum.position]
        self.surface = LikelihoodSurface(model, log_group_sds)
        self._default_start = self.surface.to_position(starts[0])
        self.is_unobserved = find_unobserved_exits(model)
        draws = result.get_spaced_rows(_DRAW_COUNT)
        self._search = search = find_maxima(self.surface, proposer, np.array(starts), draws)
        self.best_draw = search.best_draw
        self.maxima = search.maxima
        self.maximum = search.maxima[0]
        self.scales = search.scales
        self.threshold = self.maximum.log_likelihood - CRITICAL_DROP
        self.witnesses: dict[tuple[int, int], Point | None] = {}
        """By row and side, for the sides examined so far; None for a closed side."""
        self._extend_effect_limits()
        for point in self.maxima:
            self._record_witness(point)

    @property
    def curvature(self) -> Curvature:
        """The quadratic approximation at the maximum."""
        if self._search.curvature is None:
            self._search.curvature = Curvature(self.surface, self.maximum.position)
        return self._search.curvature

    def _extend_effect_limits(self) -> None:
        """Move the limit of a very large effect beyond its estimate, unless that is infinite."""
        limits, estimates = self.surface.limits, self.maximum.position
        for row in range(len(limits))[self.surface.effects]:
            side = UPPER if estimates[row] > 0 else LOWER
            distance = abs(estimates[row]) + _MIN_LIMIT_DISTANCE
            is_near = distance > abs(limits[row, side])
            if is_near and self.curvature.standard_errors[row] < _MAX_FINITE_STANDARD_ERROR:
                limits[row, side] = np.copysign(distance, estimates[row])

    def _record_witness(self, point: Point) -> None:
        """Open every side whose limit `point` reaches."""
        for row, side in np.argwhere(self.surface.find_rows_at_limits(point.position)).tolist():
            self.witnesses[row, side] = self.witnesses.get((row, side)) or point

    def find_witness(self, row: int, side: int) -> Point | None:
        """Return a point at a side's limit that fits the data, or None if the side is closed."""
        if self.surface.model.layout.roles[row] == Role.SPLINE:
            # Their penalty bounds a spline's coefficients, and they get no verdict.
            return None
        if (row, side) not in self.witnesses:
            searches = self._search.side_searches
            if (row, side) not in searches:
                searches[row, side] = self._search_side(row, side)
            self.witnesses[row, side] = point = searches[row, side]
            if point is not None:
                self._record_witness(point)
        return self.witnesses[row, side]

    def is_closed(self, row: int, side: int) -> bool:
        """Whether the data rule out the limit of parameter `row` on `side`."""
        return self.find_witness(row, side) is None

    def find_closed_sides(self) -> np.ndarray:
        """Examine every side, and return whether it is closed, by row and side."""
        rows = range(self.surface.parameter_count)
        for side in (LOWER, UPPER):
            for row in rows:
                self.find_witness(row, side)
        return np.array([[self.is_closed(row, side) for side in (LOWER, UPPER)] for row in rows])

    def _search_side(self, row: int, side: int) -> Point | None:
        is_rate = self.surface.is_rate[row]
        if not self._is_curvature_decisive(row, side):
            if side == LOWER and row in self._zero_rate_probes:
                point, gain = self._zero_rate_probes[row]
                if point.log_likelihood >= self.threshold:
                    return point
                if point.log_likelihood + _GAIN_FACTOR * gain < self.threshold:
                    return None
                return self.find_point_at_limit([row], side, [point.position])
            point = self.follow_profile(row, self.surface.limits[row, side])
            if point.log_likelihood >= self.threshold:
                return point
            if self._is_effect_decided(row, point):
                return None
            # The region at the limit need not be connected to the maximum by the profile's path.
            if witness := self.find_point_at_limit([row], side, [self._default_start]):
                return witness
        return self.find_point_at_limit(
            [row], side, self._propose_detours(row, side) if is_rate else []
        )

    def _is_effect_decided(self, row: int, end: Point) -> bool:
        """Whether `row` is a finite log hazard ratio whose profile fell decisively before `end`.

        Its limit makes some rates extreme, and the likelihood there is the costliest to evaluate.
        """
        surface = self.surface
        return bool(
            surface.model.layout.roles[row] == Role.EFFECT
            and end.log_likelihood < self.maximum.log_likelihood - DECISIVE_DROP
            and self.curvature.standard_errors[row] < _MAX_FINITE_STANDARD_ERROR
            and self.maximum.position[surface.rates].max() < surface.visit_coordinate
            and not self.is_unobserved.any()
        )

    def _is_curvature_decisive(self, row: int, side: int) -> bool:
        """Whether the quadratic approximation suffices to rule out the limit on `side`."""
        surface = self.surface
        estimate = self.maximum.position[row]
        error = self.curvature.standard_errors[row]
        # A rate faster than the visits can have a sharp maximum beside a plateau almost as high.
        if surface.is_rate[row] and estimate > surface.visit_coordinate:
            return False
        if side == UPPER and self._is_slow[row]:
            return True
        distance = abs(surface.limits[row, side] - estimate)
        return bool(error <= DECISIVE_STANDARD_ERROR * min(distance / 2, 1))

    @cached_property
    def _is_slow(self) -> np.ndarray:
        """Whether each parameter is a rate that is slower than the visits by 10 standard errors."""
        surface = self.surface
        estimates = self.maximum.position[: surface.parameter_count]
        counts = np.sinh(estimates) + 10 * np.cosh(estimates) * self.curvature.standard_errors
        return surface.is_rate[: len(counts)] & (counts < np.sinh(surface.visit_coordinate) / 2)

    @cached_property
    def _zero_rate_probes(self) -> dict[int, tuple[Point, float]]:
        """For each slow rate in doubt, the extrapolation to zero, and the gain still to be made.

        The likelihood is close to concave in slow rates, unless a state or group is latent.
        """
        surface, position = self.surface, self.maximum.position
        if self.is_unobserved.any() or surface.blocks.size:
            return {}
        is_regular = self._is_slow & (self.curvature.standard_errors < _MAX_REGULAR_STANDARD_ERROR)
        candidates = np.flatnonzero(is_regular).tolist()
        rows = np.array([x for x in candidates if not self._is_curvature_decisive(x, LOWER)], int)
        if not len(rows):
            return {}
        steps = -np.tanh(position[rows, None]) * self.curvature.compute_tangents(rows)
        linear_rates = np.sinh(position) + np.cosh(position) * steps
        probes = np.where(surface.is_rate, np.arcsinh(linear_rates), position + steps)
        probes = probes.clip(*surface.bounds.T)
        probes[np.arange(len(rows)), rows] = surface.limits[rows, LOWER]
        log_likelihoods, gradients = surface.evaluate(probes)
        gains = self.curvature.predict_gains(gradients, rows)
        points = map(Point, probes, log_likelihoods.tolist(), strict=True)
        return dict(zip(rows.tolist(), zip(points, gains.tolist(), strict=True), strict=True))

    def follow_profile(self, row: int, target: float) -> Point:
        """Move parameter `row` to `target` in doubling steps, unless the drop is decisive first."""
        previous = point = self.maximum
        step = 1.5
        while point.position[row] != target:
            remaining = target - point.position[row]
            change = np.clip(remaining, -step, step)
            starts = np.array([point.position, point.position])
            if previous is not point:
                secant = point.position - previous.position
                starts[1] += secant * change / secant[row]
            starts = starts.clip(*self.surface.bounds.T)
            starts[:, row] = target if change == remaining else point.position[row] + change
            start = starts[self.surface.compute_log_likelihood(starts).argmax()]
            # Intermediate points must stay near the ridge, from which the next is extrapolated.
            sufficient = self.threshold if change == remaining else self.threshold + 1.5
            previous = point
            point = maximize(self.surface, start, self.scales, held=[row], sufficient=sufficient)
            if point.log_likelihood < self.maximum.log_likelihood - DECISIVE_DROP:
                break
            step *= 2
        return point

    def find_point_at_limit(
        self, rows: list[int], side: int, starts: Iterable[np.ndarray]
    ) -> Point | None:
        """Return a point that fits the data with `rows` at their limits, if a start finds one."""
        for start in starts:
            start = start.copy()
            start[rows] = self.surface.limits[rows, side]
            point = maximize(self.surface, start, self.scales, held=rows, sufficient=self.threshold)
            if point.log_likelihood >= self.threshold:
                return point
        return None

    def _propose_detours(self, row: int, side: int) -> Iterator[np.ndarray]:
        """Yield starts where the flow of rate `row` passes through a state that starts no interval.

        No path of small steps leads there from the maximum, at which that state may be unused.
        """
        model = self.surface.model
        indices = model.components.rates.indices
        rows = dict(zip(model.state_space.pairs, indices.tolist(), strict=True))
        origin, destination = model.state_space.pairs[np.argmax(indices == row)]
        if side == UPPER:
            # A rate into such a state is unbounded if subjects can return at once.
            return_row = rows.get((destination, origin), -1)
            if return_row >= 0 and self.is_unobserved[return_row]:
                start = self.maximum.position.copy()
                start[return_row] = self.surface.bounds[return_row, UPPER]
                yield start
            if self.is_unobserved[row]:
                yield self._route_through_state(rows, origin, row)
            return
        for state in range(len(model.state_space.states)):
            entry_row = rows.get((origin, state), -1)
            exit_row = rows.get((state, destination), -1)
            if min(entry_row, exit_row) >= 0 and self.is_unobserved[exit_row]:
                start = self.maximum.position.copy()
                start[entry_row] = max(start[row], start[entry_row])
                start[exit_row] = self.surface.bounds[exit_row, UPPER]
                yield start

    def _route_through_state(
        self, rows: dict[tuple[int, int], int], state: int, fast_row: int
    ) -> np.ndarray:
        """Return a start where every flow that can pass through `state` does, and leaves fast."""
        start = self.maximum.position.copy()
        # Effects fitted to the direct routes need not suit the indirect ones.
        start[self.surface.effects] = 0
        for (origin, destination), direct_row in rows.items():
            entry_row = rows.get((origin, state), -1)
            exit_row = rows.get((state, destination), -1)
            if min(direct_row, entry_row, exit_row) >= 0:
                start[entry_row] = max(start[entry_row], start[direct_row])
                start[exit_row] = self.surface.limits[fast_row, UPPER]
                start[direct_row] = self.surface.limits[direct_row, LOWER]
        return start

    def fits_without_refitting(self, row: int, coordinate: float) -> bool:
        """Whether the maximum still fits the data with only parameter `row` changed."""
        position = self.maximum.position.copy()
        position[row] = coordinate
        return bool(self.surface.compute_log_likelihood(position) >= self.threshold)

    def rejects_value(self, row: int, coordinate: float) -> bool:
        """Whether `coordinate` lies outside the 95% likelihood region of parameter `row`."""
        if self.fits_without_refitting(row, coordinate):
            return False
        if self.follow_profile(row, coordinate).log_likelihood >= self.threshold:
            return False
        # The value may lie in another mode, which fits as well.
        for position in (self.best_draw, *(point.position for point in self.maxima[1:])):
            start = position.copy()
            start[row] = coordinate
            point = maximize(
                self.surface, start, self.scales, held=[row], sufficient=self.threshold
            )
            if point.log_likelihood >= self.threshold:
                return False
        return True

    def is_aliased(self, row: int) -> bool:
        """Whether the data rule out a value of parameter `row` between those of two maxima."""
        estimates = np.array([point.position[row] for point in self.maxima])
        estimates = np.sort(estimates.clip(*self.surface.limits[row]))
        if len(estimates) == 1 or np.diff(estimates).max() < MIN_SEPARATION:
            return False
        gap = np.diff(estimates).argmax()
        return self.rejects_value(row, estimates[gap : gap + 2].mean())
