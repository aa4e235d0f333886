"""Local optimisation of a density, and the Laplace approximation at an optimum."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from ...backends.log_density import CallbackDensity
from ...core.linalg import compute_matrix_power
from ..preconditioning import MAX_DENSE_DIMENSION, apply_factor, compute_log_determinant
from ..reparameterization import ReparameterizedDensity
from .bfgs import MAX_ITERATIONS, Point, is_negligible, maximize_bfgs

MIN_PRECISION = 0.02
# The Hessian says nothing about the log scale of a hierarchical prior, so it gets this precision.
_LOG_SCALE_PRECISION = 6.0
# SciPy's statuses for a run that made no more progress.
_STALL_STATUSES = (0, 2)
_MAX_RESTARTS = 5
# Up to this dimension the Hessian's diagonal is computed, and beyond it estimated from probes.
_MAX_EXACT_DIAGONAL = 500


def minimize_loss(
    loss: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    tolerance: float,
    **options: Any,
) -> OptimizeResult:
    """Run L-BFGS-B. A run that stalls is a `success` only if the gradient has vanished.

    It also stalls when a line search meets a point of zero density, and is then restarted.
    """
    settings = {
        "ftol": 1e-10 * tolerance,
        "gtol": tolerance,
        "maxiter": MAX_ITERATIONS,
        "maxcor": 20,
    }
    for _ in range(_MAX_RESTARTS + 1):
        result = minimize(loss, start, jac=True, method="L-BFGS-B", options=settings, **options)
        if result.status not in _STALL_STATUSES:
            break
        is_free = result.x < options["bounds"].ub if "bounds" in options else True
        largest = abs(result.jac * is_free).max()
        result.success = largest < tolerance or is_negligible(largest, result.fun)
        if result.success or np.allclose(result.x, start):
            break
        start = result.x
    return result


def maximize_log_density(
    density: CallbackDensity, start: np.ndarray, *, tolerance: float = 1e-3, **options: Any
) -> OptimizeResult:
    """Minimise the negative log density.

    The scales of hierarchical priors are held, since the density is unbounded as one shrinks.
    """
    is_free = ~density.hierarchy.is_log_scale

    def compute_loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density.compute_loss(position)
        return value, gradient * is_free

    return minimize_loss(compute_loss, start, tolerance, **options)


def maximize_whitened(
    density: ReparameterizedDensity,
    start: np.ndarray,
    factor: np.ndarray,
    tolerance: float,
    should_stop: Callable[[LocalOptimum], bool] = lambda point: False,
) -> LocalOptimum:
    """Maximise over z, at ``start + factor @ z``. The scales of hierarchical priors are held."""
    factor = factor * ~density.hierarchy.is_log_scale

    def compute_loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density.compute_loss(start + apply_factor(factor, z))
        return value, apply_factor(factor.T, gradient)

    def create_point(result: OptimizeResult) -> LocalOptimum:
        position = start + apply_factor(factor, result.x)
        return LocalOptimum(density, position, -float(result.fun), result.get("success", False))

    def check_point(intermediate_result: OptimizeResult) -> None:
        if should_stop(create_point(intermediate_result)):
            raise StopIteration

    z = np.zeros(len(start))
    return create_point(minimize_loss(compute_loss, z, tolerance, callback=check_point))


def maximize_latent(
    density: ReparameterizedDensity,
    start: np.ndarray,
    sds: np.ndarray,
    should_stop: Callable[[LocalOptimum], bool],
    min_log_density: float,
) -> LocalOptimum:
    """Maximise by `maximize_bfgs`, given a guess at each conditional standard deviation.

    A run that ends below `min_log_density` is given zero density.
    """

    def check_point(point: Point) -> bool:
        return should_stop(LocalOptimum(density, point.position, point.log_density))

    covariance = np.diag(sds**2 / 2)
    point, converged, _ = maximize_bfgs(
        density, start, covariance, 1e-3, check_point, min_log_density
    )
    log_density = point.log_density if point.log_density >= min_log_density else -np.inf
    return LocalOptimum(density, point.position, log_density, converged)


@dataclass(frozen=True, eq=False)
class LocalOptimum:
    """A local maximum of `density`."""

    density: ReparameterizedDensity
    position: np.ndarray
    log_density: float
    converged: bool = True

    @cached_property
    def factor(self) -> np.ndarray:
        """The square root of the Laplace covariance; only its diagonal if it would be large."""
        density, is_log_scale = self.density, self.density.hierarchy.is_log_scale
        if density.dimension <= MAX_DENSE_DIMENSION:
            precision = density.compute_precision(self.position) * np.outer(
                ~is_log_scale, ~is_log_scale
            )
            return compute_matrix_power(
                precision + np.diag(is_log_scale * _LOG_SCALE_PRECISION), -0.5, MIN_PRECISION
            )
        diagonal = np.maximum(abs(self._estimate_precision_diagonal()), 0.1)
        return np.where(is_log_scale, _LOG_SCALE_PRECISION, diagonal) ** -0.5

    def _estimate_precision_diagonal(self) -> np.ndarray:
        density = self.density
        if density.dimension <= _MAX_EXACT_DIAGONAL:
            return density.compute_precision(self.position).diagonal()
        # Hutchinson's estimator.
        probes = np.random.default_rng(0).choice([-1e-4, 1e-4], (40, density.dimension))
        probes *= ~density.hierarchy.is_log_scale
        differences = (
            density.evaluate(self.position).gradient
            - density.evaluate(self.position + probes).gradient
        )
        return (differences * probes).mean(0) / 1e-8

    @cached_property
    def conditional_sds(self) -> np.ndarray:
        """Each coordinate's Laplace standard deviation given the others."""
        if self.factor.ndim == 1:
            return self.factor
        return 1 / np.linalg.norm(np.linalg.inv(self.factor), axis=0)

    @cached_property
    def log_mass(self) -> float:
        """The Laplace estimate of the mass, up to a constant."""
        return self.log_density + compute_log_determinant(self.factor)

    @property
    def values(self) -> np.ndarray:
        """The model's parameter values."""
        return self.density.target.compute_values(self.density.compute_theta(self.position))

    def is_same_as(self, other: LocalOptimum) -> bool:
        """Whether `other` has a similar density and lies within one standard deviation."""
        if abs(self.log_density - other.log_density) >= 0.5:
            return False
        offset = other.position - self.position
        z = np.linalg.solve(self.factor, offset) if self.factor.ndim == 2 else offset / self.factor
        return bool(np.linalg.norm(z) < 1)
