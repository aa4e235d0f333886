"""An increasing cubic B-spline for each coordinate, which maps a standard normal to its marginal.

The knots are equally spaced about zero, and each spline is linear beyond them.
"""

import math

import numpy as np

from .jit import inner_kernel, kernel
from .packing import get_slice

KNOT_RANGE = 9.0
"""The distance from the first knot to the last."""


@inner_kernel
def evaluate_splines(
    coefficients: np.ndarray, u: np.ndarray, z: np.ndarray, slopes: np.ndarray, scores: np.ndarray
) -> float:
    """Fill `z`, its `slopes` in `u` and the derivatives of their logs; return the log Jacobian."""
    count = len(coefficients) // len(u)
    spacing = KNOT_RANGE / (count - 1)
    log_jacobian = 0.0
    jacobian = 1.0
    for j in range(len(u)):
        offset = u[j] / spacing + (count - 3) / 2
        clipped = min(offset, count - 3.000001) if offset > 0 else 0.0
        segment = int(clipped)
        t = clipped - segment
        c = get_slice(coefficients, j * count + segment, 4)
        linear = (c[2] - c[0]) / 2
        quadratic = (c[0] + c[2]) / 2 - c[1]
        cubic = (c[3] - c[0]) / 6 + (c[1] - c[2]) / 2
        slope = linear + t * (2 * quadratic + 3 * t * cubic)
        value = c[1] + quadratic / 3 + t * (linear + t * (quadratic + t * cubic))
        z[j] = value + slope * (offset - clipped)
        slopes[j] = slope / spacing
        curvature = 2 * quadratic + 6 * t * cubic if offset == clipped else 0.0
        scores[j] = curvature / (slope * spacing)
        jacobian *= slopes[j]
        if not 1e-100 < jacobian < 1e100:
            log_jacobian += math.log(jacobian)
            jacobian = 1.0
    return log_jacobian + math.log(jacobian)


@kernel
def apply_splines(coefficients: np.ndarray, points: np.ndarray, work: np.ndarray) -> None:
    """Replace each point of a flat array by its image. `work` holds two points."""
    dimension = len(work) // 2
    if len(points) % dimension or len(coefficients) % dimension:
        raise ValueError("`points` and `work` do not match the number of splines.")
    slopes = get_slice(work, 0, dimension)
    scores = get_slice(work, dimension, dimension)
    for start in range(0, len(points), dimension):
        point = get_slice(points, start, dimension)
        evaluate_splines(coefficients, point, point, slopes, scores)
