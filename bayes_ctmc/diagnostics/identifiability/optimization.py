"""Bounded maximisation with some coordinates held, and finite differences of a gradient."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import Bounds, OptimizeResult, minimize

_OPTIMIZER_OPTIONS = {"ftol": 0, "gtol": 3e-3, "maxcor": 20}
_MIN_IMPROVEMENT = 1e-3
_STALL_ITERATIONS = 5
_DIFFERENCE_STEP = 1e-5
_MAX_COLORS = 32


class Point(NamedTuple):
    """A position in the coordinates of an `Objective`."""

    position: np.ndarray
    log_likelihood: float


class Objective(Protocol):
    """A log-likelihood on a box."""

    bounds: np.ndarray
    blocks: np.ndarray
    """The indices of the random effects. Different rows do not interact."""

    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-likelihood, which is finite, and its gradient, along the last axis."""


def get_best_point(points: Sequence[Point]) -> Point:
    """Return the point with the highest log-likelihood."""
    return max(points, key=lambda point: point.log_likelihood)


def maximize(
    objective: Objective,
    start: np.ndarray,
    scales: np.ndarray,
    *,
    held: Sequence[int] = (),
    sufficient: float = np.inf,
    max_iterations: int = 300,
) -> Point:
    """Maximise over the coordinates not in `held`, stopping at log-likelihood `sufficient`.

    The optimiser works in units of `scales`.
    """
    origin = start.clip(*objective.bounds.T)
    first_evaluation = objective.evaluate(origin)
    best = Point(origin, float(first_evaluation[0]))
    if best.log_likelihood >= sufficient:
        return best
    factors = scales.copy()
    factors[list(held)] = 0
    losses: list[float] = []

    def compute_loss(offset: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        position = origin + factors * offset
        log_likelihood, gradient = (
            objective.evaluate(position) if offset.any() else first_evaluation
        )
        best = get_best_point([best, Point(position, float(log_likelihood))])
        if log_likelihood >= sufficient:
            raise _SufficientFitError
        return -float(log_likelihood), -gradient * factors

    def stop_if_stalled(intermediate_result: OptimizeResult) -> None:
        losses.append(intermediate_result.fun)
        recent = losses[-_STALL_ITERATIONS:]
        if len(losses) > len(recent) and recent[0] - recent[-1] < _MIN_IMPROVEMENT:
            raise StopIteration

    with suppress(_SufficientFitError):
        minimize(
            compute_loss,
            np.zeros(len(origin)),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(*(objective.bounds.T - origin) / scales),
            callback=stop_if_stalled,
            options=_OPTIMIZER_OPTIONS | {"maxiter": max_iterations},
        )
    return best


class _SufficientFitError(Exception):
    """Ends an optimisation from within its loss function."""


def multiply_information(
    objective: Objective, position: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """Return the negative Hessian times each row of `directions`, by forward differences."""
    positions = np.vstack([position, position + _DIFFERENCE_STEP * directions])
    gradients = objective.evaluate(positions)[1]
    return np.nan_to_num((gradients[0] - gradients[1:]) / _DIFFERENCE_STEP, posinf=0, neginf=0)


def compute_block_information(objective: Objective, position: np.ndarray) -> np.ndarray:
    """Return the negative Hessian of each row of `blocks`, with one gradient for each column."""
    blocks = objective.blocks
    directions = np.zeros((blocks.shape[1], len(position)))
    directions[np.arange(blocks.shape[1]), blocks] = 1
    products = multiply_information(objective, position, directions)[:, blocks].swapaxes(0, 1)
    return (products + products.mT) / 2


def estimate_scales(objective: Objective, position: np.ndarray) -> np.ndarray:
    """Return each coordinate's conditional standard error, or 1 if that is smaller.

    Coordinates of one colour share a gradient, so large models get only an approximation.
    """
    indices = np.arange(len(position))
    colors = indices % _MAX_COLORS
    colors[objective.blocks] = _MAX_COLORS + np.arange(objective.blocks.shape[1]) % _MAX_COLORS
    distinct, colors = np.unique(colors, return_inverse=True)
    directions = (np.arange(len(distinct))[:, None] == colors).astype(float)
    diagonal = multiply_information(objective, position, directions)[colors, indices]
    return np.maximum(abs(diagonal), 1) ** -0.5
