"""Splines that make each whitened coordinate's marginal close to a standard normal.

The mean of a gradient's entry, given that coordinate, is the score of the coordinate's marginal.
Regression therefore estimates skewness and long tails from far fewer draws than quantiles need.
"""

from dataclasses import dataclass

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.special import ndtr, ndtri

from ..kernels.marginal_splines import KNOT_RANGE, apply_splines

_SPLINE_KNOTS = KNOT_RANGE * np.linspace(-0.5, 0.5, 37)
# A marginal that is known without noise gets knots that can follow a narrow valley.
_FINE_KNOTS = KNOT_RANGE * np.linspace(-0.5, 0.5, 145)
# The score is piecewise linear between these quantiles of the draws.
_SCORE_QUANTILES = np.r_[0, ndtr(np.linspace(-2.1, 2.1, 13)), 1]
_SUBDIVISIONS = 12
_MIN_DRAWS = 150
# A spline must reduce its coordinate's Fisher divergence from a standard normal by this much.
_MIN_GAIN = 0.02
# Beyond the draws, a tail falls as a normal's does beyond this many standard deviations.
# A tail that was assumed to be long, and is not, would be a wall that limits the step size.
_TAIL_START = 3.0


@dataclass(frozen=True)
class MarginalSplines:
    """The map from the sampler's coordinates u to z. Without coefficients it is the identity."""

    coefficients: np.ndarray

    def apply(self, u: np.ndarray) -> np.ndarray:
        """Return z for u along the last axis."""
        z = np.array(u, float, order="C")
        if self.coefficients.size:
            apply_splines(self.coefficients.ravel(), z.reshape(-1), np.empty(2 * z.shape[-1]))
        return z

    def approximate_inverse(self, z: np.ndarray) -> np.ndarray:
        """Return a u whose image is close to the vector `z`, at which to start a chain."""
        if not self.coefficients.size:
            return z
        knots = KNOT_RANGE * np.linspace(-0.5, 0.5, self.coefficients.shape[1])
        return _interpolate_rows(z[:, None], self.coefficients, knots)[:, 0]


IDENTITY = MarginalSplines(np.zeros((0, 0)))


def fit_marginal_splines(z: np.ndarray, gradients: np.ndarray) -> MarginalSplines:
    """Fit splines to whitened draws and their gradients, where the marginal is not normal."""
    if len(z) < _MIN_DRAWS:
        return IDENTITY
    coefficients = np.tile(_SPLINE_KNOTS, (z.shape[1], 1))
    knots = np.quantile(z, _SCORE_QUANTILES, axis=0).T
    columns = np.flatnonzero((np.diff(knots) > 1e-6).all(1) & np.isfinite(gradients).all(0))
    if not len(columns):
        return IDENTITY
    z, gradients = z.T[columns], gradients.T[columns]
    scores, residuals = _regress_scores(z, gradients, knots[columns])
    grid, log_density = _integrate_scores(*_add_tails(knots[columns], scores))
    quantiles = _compute_quantiles(grid, log_density, _SPLINE_KNOTS)
    slopes = _interpolate_rows(z, quantiles, np.gradient(quantiles, _SPLINE_KNOTS, axis=1))
    # What other coordinates add to the gradient remains, and a spline multiplies it by its slope.
    overfitting = 1 + 3 * len(_SCORE_QUANTILES) / z.shape[1]
    gains = ((gradients + z) ** 2 - overfitting * (residuals * slopes) ** 2).mean(1)
    is_useful = gains > _MIN_GAIN
    coefficients[columns[is_useful]] = quantiles[is_useful]
    return MarginalSplines(coefficients) if is_useful.any() else IDENTITY


def create_marginal_splines(
    is_known: np.ndarray, grid: np.ndarray, log_density: np.ndarray
) -> MarginalSplines:
    """Return the splines of log densities on rows of z, and the identity where none is known."""
    coefficients = np.tile(_FINE_KNOTS, (len(grid), 1))
    coefficients[is_known] = _compute_quantiles(grid[is_known], log_density[is_known], _FINE_KNOTS)
    return MarginalSplines(coefficients)


def _interpolate_rows(points: np.ndarray, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`np.interp` for each row of `nodes`; the other arguments may be one row for all."""
    points, values = (np.broadcast_to(x, (len(nodes), x.shape[-1])) for x in (points, values))
    return np.array(list(map(np.interp, points, nodes, values, strict=True)))


def _regress_scores(
    z: np.ndarray, gradients: np.ndarray, knots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's score at its knots, and the residuals of the gradients."""
    row_count, knot_count = knots.shape
    offsets = _interpolate_rows(z, knots, np.arange(knot_count))
    segments = np.minimum(offsets.astype(int), knot_count - 2)
    upper = offsets - segments
    cells = segments + knot_count * np.arange(row_count)[:, None]

    def sum_by_knot(values: np.ndarray, shift: int = 0) -> np.ndarray:
        return np.bincount(cells.ravel() + shift, values.ravel(), knots.size).reshape(knots.shape)

    forces = gradients + z
    diagonal = sum_by_knot((1 - upper) ** 2) + sum_by_knot(upper**2, 1)
    gram = sum_by_knot(upper * (1 - upper))[..., None] * np.eye(knot_count, k=1)
    gram = gram + gram.mT + (diagonal[..., None] + 0.05) * np.eye(knot_count)
    moments = sum_by_knot((1 - upper) * forces) + sum_by_knot(upper * forces, 1)
    fitted = np.linalg.solve(gram, moments[..., None])[..., 0]
    return fitted - knots, forces - _interpolate_rows(z, knots, fitted)


def _add_tails(knots: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add a knot beyond each end, where the density is negligible."""
    signs = np.array([1, -1])
    steepness = np.maximum(scores[:, [0, -1]] * signs, _TAIL_START)
    ends = knots[:, [0, -1]] - signs * _TAIL_START**2 / steepness
    end_scores = 2 * signs * steepness
    scores = np.c_[steepness[:, 0], scores[:, 1:-1], -steepness[:, 1]]
    return np.c_[ends[:, 0], knots, ends[:, 1]], np.c_[end_scores[:, 0], scores, end_scores[:, 1]]


def _integrate_scores(knots: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a finer grid for each row, and the log density on it."""
    count = knots.shape[1]
    offsets = np.linspace(0, count - 1, _SUBDIVISIONS * (count - 1) + 1)
    weights = np.maximum(1 - abs(offsets - np.arange(count)[:, None]), 0)
    grid = knots @ weights
    return grid, cumulative_trapezoid(scores @ weights, grid, initial=0)


def _compute_quantiles(grid: np.ndarray, log_density: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return each row's quantiles at the normal scores `knots`."""
    density = np.exp(np.maximum(log_density - log_density.max(1, keepdims=True), -25))
    mass = cumulative_trapezoid(density, grid, initial=0)
    u = ndtri((mass / mass[:, -1:]).clip(1e-12, 1 - 1e-12))
    quantiles = _interpolate_rows(knots, u, grid)
    # Equal increments at each end keep the curvature continuous where the spline becomes linear.
    increments = np.maximum(np.diff(quantiles), 1e-3)
    increments[:, :2] = increments[:, [2]]
    increments[:, -2:] = increments[:, [-3]]
    coefficients = np.cumulative_sum(increments, axis=1, include_initial=True)
    return coefficients + (quantiles - coefficients)[:, [len(knots) // 2]]
