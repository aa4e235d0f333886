"""The density that NUTS samples: one mode's part of the posterior, in whitened coordinates.

Under ``position = center_k + factor_k z``, mode k is close to a standard normal. The Gaussians of
all modes form a mixture, whose responsibilities partition the density among the modes. The parts
sum to the posterior for any mixture, and a chain cannot leave its own part. The sampler moves in
u, from which any splines give z.
"""

import math
from typing import Any

import numpy as np

from .callbacks import (
    INNER_DATA,
    INNER_FUNCTION,
    ZERO_DENSITY,
    call_density,
    view_table,
)
from .jit import inner_kernel
from .marginal_splines import evaluate_splines
from .packing import get_field, get_slice, view_array

(
    CENTERS,
    # For each component, a matrix or a diagonal.
    FACTORS,
    INVERSE_FACTORS,
    # Each component's log weight, minus the log determinant of its factor.
    LOG_NORMALIZERS,
    # The mode being sampled.
    MODE,
    # Its splines' coefficients; without them u and z are equal.
    SPLINES,
    # Work regions.
    POSITION,
    POSITION_GRADIENT,
    MIXTURE_SCORE,
    RESIDUAL,
    WHITENED,
    SPLINE_SLOPES,
    SPLINE_SCORES,
) = range(13)


@inner_kernel
def _multiply(
    factors: np.ndarray, size: int, component: int, x: np.ndarray, out: np.ndarray, transpose: bool
) -> None:
    """Multiply `x` by one component's factor, which has `size` entries."""
    d = len(x)
    factor = get_slice(factors, component * size, size)
    for i in range(d):
        out[i] = factor[i] * x[i] if size == d else 0.0
    for i in range(d if size > d else 0):
        row = get_slice(factor, i * d, d)
        if transpose:
            for j in range(d):
                out[j] += row[j] * x[i]
        else:
            row_sum = 0.0
            for j in range(d):
                row_sum += row[j] * x[j]
            out[i] = row_sum


@inner_kernel
def _add_log_responsibility(ints: np.ndarray, floats: np.ndarray, work: np.ndarray) -> float:
    """Return the log responsibility of MODE at POSITION, and add to POSITION_GRADIENT."""
    centers, inverses = get_field(ints, floats, CENTERS), get_field(ints, floats, INVERSE_FACTORS)
    position, gradient = get_field(ints, work, POSITION), get_field(ints, work, POSITION_GRADIENT)
    residual, z = get_field(ints, work, RESIDUAL), get_field(ints, work, WHITENED)
    log_normalizers = get_field(ints, floats, LOG_NORMALIZERS)
    score = get_field(ints, work, MIXTURE_SCORE)
    mode = get_field(ints, ints, MODE)[0]
    d = len(position)
    size = len(inverses) // len(log_normalizers)
    # A streaming log-sum-exp over the components.
    largest = -math.inf
    scaled_sum = mode_log_density = 0.0
    for i in range(d):
        score[i] = 0.0
    for component in range(len(log_normalizers)):
        for i in range(d):
            residual[i] = position[i] - centers[component * d + i]
        _multiply(inverses, size, component, residual, z, False)
        log_density = log_normalizers[component]
        for i in range(d):
            log_density -= 0.5 * z[i] * z[i]
        if component == mode:
            mode_log_density = log_density
        elif log_density < largest - 40:
            continue
        _multiply(inverses, size, component, z, residual, True)
        new_largest = log_density if log_density > largest else largest
        rescaling = math.exp(largest - new_largest)
        weight = math.exp(log_density - new_largest)
        largest = new_largest
        scaled_sum = scaled_sum * rescaling + weight
        for i in range(d):
            score[i] = score[i] * rescaling + weight * residual[i]
            gradient[i] -= residual[i] if component == mode else 0.0
    for i in range(d):
        gradient[i] += score[i] / scaled_sum
    return mode_log_density - largest - math.log(scaled_sum)


def evaluate_whitened_density(
    dimension: Any, u_pointer: Any, gradient_pointer: Any, result: Any, user_data: Any
) -> int:
    """The callback for the density of u; the inner callback gives that of the position."""
    table, ints, floats, work = view_table(user_data)
    d = np.intp(dimension)
    centers, factors = get_field(ints, floats, CENTERS), get_field(ints, floats, FACTORS)
    position, gradient = get_field(ints, work, POSITION), get_field(ints, work, POSITION_GRADIENT)
    mode_count = len(get_field(ints, floats, LOG_NORMALIZERS))
    mode = get_field(ints, ints, MODE)[0]
    size = len(factors) // mode_count

    splines = get_field(ints, floats, SPLINES)
    slopes, scores = get_field(ints, work, SPLINE_SLOPES), get_field(ints, work, SPLINE_SCORES)
    z = view_array(u_pointer, d, np.float64)
    log_jacobian = 0.0
    if len(splines):
        log_jacobian = evaluate_splines(splines, z, gradient, slopes, scores)
        z = gradient
    _multiply(factors, size, mode, z, position, False)
    for i in range(d):
        position[i] += centers[mode * d + i]
    log_density = view_array(result, 1, np.float64)
    if call_density(table[INNER_FUNCTION], table[INNER_DATA], position, gradient, log_density):
        return ZERO_DENSITY
    if mode_count > 1:
        log_density[0] += _add_log_responsibility(ints, floats, work)
    log_density[0] += log_jacobian
    out = view_array(gradient_pointer, d, np.float64)
    _multiply(factors, size, mode, gradient, out, True)
    for i in range(d if len(splines) else 0):
        out[i] = out[i] * slopes[i] + scores[i]
    return 0
