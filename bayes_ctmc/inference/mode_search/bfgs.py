"""BFGS with limited steps, for densities over latent states.

SciPy's optimisers spend longer on each iteration than such a density's gradient takes, and their
line searches try extreme rates, at which the gradient is up to a hundred times slower.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dger, idamax

from ...backends.log_density import CallbackDensity
from ...kernels.callbacks import evaluate_callback
from ...model.model import Model

MAX_DIMENSION = 100
MAX_ITERATIONS = 1000
# No coordinate changes by more than this in one iteration.
MAX_STEP = 2.0
_MAX_TRIALS = 20
_MAX_SCALING = 4.0
# Progress is measured over this many iterations, and extrapolated over this many such windows.
_WINDOW = 5
_MAX_WINDOWS = 20
# The constants of Wolfe's conditions.
_MIN_RISE = 1e-4
_MAX_SLOPE = 0.9
_ROUNDING_ERROR = 1e-13


class Point(NamedTuple):
    """A position, with its log density and gradient."""

    position: np.ndarray
    log_density: float
    gradient: np.ndarray


class Ascent(NamedTuple):
    """The last point of a run, and the log density after each iteration."""

    point: Point
    converged: bool
    trace: list[float]


class _Evaluator:
    """Evaluates a density at one contiguous position, with the least overhead."""

    def __init__(self, density: CallbackDensity) -> None:
        self.addresses = density.get_callback(gradient=True).addresses

    def __call__(self, position: np.ndarray) -> Point:
        row = np.empty(len(position) + 1)
        evaluate_callback(*self.addresses, len(position), position, row)
        return Point(position, row.item(0), row[1:])


def should_use_bfgs(model: Model) -> bool:
    """Whether the model has latent states, and few enough parameters for a dense matrix."""
    return bool(model.extension_names) and len(model.layout.names) <= MAX_DIMENSION


def _get_largest(vector: np.ndarray) -> float:
    return abs(vector.item(idamax(vector)))


def _search_line(evaluate: _Evaluator, point: Point, direction: np.ndarray) -> Point | None:
    """Return a higher point along `direction`, or None if there is none."""
    slope = point.gradient.dot(direction)
    if not slope > 0:
        return None
    limit = MAX_STEP / _get_largest(direction)
    size = min(1.0, limit)
    noise = _ROUNDING_ERROR * abs(point.log_density)
    best = None
    for _ in range(_MAX_TRIALS):
        trial = evaluate(point.position + size * direction)
        rise = trial.log_density - point.log_density
        if rise >= _MIN_RISE * size * slope - noise:
            best = trial
            if size == limit or trial.gradient.dot(direction) < _MAX_SLOPE * slope:
                break
            size = min(4 * size, limit)
        elif best is None:
            # The maximum of the parabola with this slope and rise.
            size = limit = size * max(0.1, size * slope / (2 * (size * slope - rise)))
        else:
            break
    return best


def _update_covariance(covariance: np.ndarray, old: Point, new: Point) -> None:
    """Apply BFGS's update in place, after Al-Baali's scaling if the matrix is too small."""
    step, change = new.position - old.position, old.gradient - new.gradient
    image = covariance.dot(change)
    curvature, predicted = step.dot(change), image.dot(change)
    if not (0 < curvature < math.inf and predicted > 0):
        return
    if curvature > predicted:
        scale = min(curvature / predicted, _MAX_SCALING)
        covariance *= scale
        image *= scale
        predicted *= scale
    vector = (0.5 + 0.5 * predicted / curvature) * step - image
    dger(1 / curvature, step, vector, a=covariance, overwrite_a=True)
    dger(1 / curvature, vector, step, a=covariance, overwrite_a=True)


def maximize_bfgs(
    density: CallbackDensity,
    start: np.ndarray,
    covariance: np.ndarray,
    tolerance: float,
    should_stop: Callable[[Point], bool],
    min_log_density: float = -math.inf,
) -> Ascent:
    """Ascend until no derivative exceeds `tolerance`, or until `should_stop`.

    `covariance` is a guess at the inverse of the negative Hessian. Coordinates without variance are
    held, as are the scales of hierarchical priors. A run is abandoned if, at its recent rate of
    progress, it would not reach `min_log_density`.
    """
    evaluate = _Evaluator(density)
    is_free = np.where(density.hierarchy.is_log_scale, 0.0, covariance.diagonal() > 0)
    covariance = np.asfortranarray(covariance * np.outer(is_free, is_free))
    point = evaluate(np.array(start, float))
    trace = [point.log_density]
    if not math.isfinite(point.log_density):
        return Ascent(point, False, trace)
    while _get_largest(point.gradient * is_free) >= tolerance:
        progress = trace[-1] - trace[-_WINDOW - 1] if len(trace) > _WINDOW else math.inf
        is_abandoned = trace[-1] + _MAX_WINDOWS * progress < min_log_density
        if len(trace) == MAX_ITERATIONS or is_abandoned or should_stop(point):
            return Ascent(point, False, trace)
        new = _search_line(evaluate, point, covariance.dot(point.gradient))
        if new is None or progress < _ROUNDING_ERROR * abs(point.log_density):
            largest = _get_largest(point.gradient * is_free)
            return Ascent(point, is_negligible(largest, point.log_density), trace)
        _update_covariance(covariance, point, new)
        point = new
        trace.append(point.log_density)
    return Ascent(point, True, trace)


def is_negligible(derivative: float, log_density: float) -> bool:
    """Whether a derivative is so small that its effect on the log density is rounding error."""
    return derivative < 1e-6 * (1 + abs(log_density))
