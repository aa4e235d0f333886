"""A change of variables, from the sampler's *position* to *theta*, around any density callback.

Each parameter has an offset `b`. Without a parent, ``theta = b + log(softplus(position - b))``:
the sampler moves on the log scale below `b` and on the natural scale above it, where the ridges
between rates are straight.

A log rate whose prior has a long lower tail also has a compression `K` and a knee `c`. Then theta
becomes ``theta - K softplus(c - theta)``, so that the sampler crosses that tail quickly.

The data determine a population's mean rate, which grows with the square of an effect or of a
standard deviation. A *coupling* adds a quadratic in such a parameter to a log rate.

With a parent, the likelihood is taken as normal: the data alone give an *estimate*, whose log
standard error is `b`. The position is the standard score under the product of that normal and the
prior, which removes the funnel. Without an estimate, that score is measured from the prior mean.

After these, each pooled rate has a *level*: its baseline plus its groups' mean effect, which is all
that the data see of either. The baseline's coordinate stands for that level, and the mean effect is
scaled with the groups' standard deviation. This removes the funnel of a few large groups.

Before any of these, a linear shear adds multiples of a few *hub* coordinates to the others. It has
unit determinant, and lets a diagonal metric follow the correlations of a large hierarchical model.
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
from .packing import get_field, get_slice, view_array
from .simd import WIDTH, load, log, maximum, reduce_max, splat, store
from .softplus import compute_softplus_vector

(
    # These three are padded to a multiple of WIDTH.
    OFFSETS,
    COMPRESSIONS,
    KNEES,
    # exp(-2 * offset), and whether each parameter is a parent.
    DATA_PRECISIONS,
    IS_PARENT,
    # The parameter that is the log scale of each prior, or -1 if there is none or the offset is
    # IDENTITY_OFFSET; and the coefficients of the last few parameters in each prior mean.
    PARENTS,
    LOADINGS,
    # The hubs' indices, and for each a row of multiples.
    HUBS,
    SHEAR,
    # For each coupling, the indices of its source and its rate; and two coefficients.
    COUPLINGS,
    COUPLING_COEFFICIENTS,
    # The estimates, and their precisions, which are zero if there are none.
    ESTIMATES,
    ESTIMATE_PRECISIONS,
    # For each level, the indices of its baseline and of its groups' effects; and their mean data
    # precision.
    LEVELS,
    LEVEL_PRECISIONS,
    # Work regions.
    SHEARED,
    THETA,
    DERIVATIVE,
    # exp(-2 * theta) of each parent.
    PRIOR_PRECISIONS,
    # The derivative of each position's log Jacobian.
    JACOBIAN_SCORE,
    # The conditional mean of a parameter with a parent, minus its prior mean.
    SHIFTS,
    # Each level's mean effect before scaling, and then its scale.
    LEVEL_MEANS,
    LEVEL_SCALES,
    # One number: what the callback computes.
    TASK,
) = range(24)

# The callback gives the density and its gradient. Or, so that the map is compiled only once, it
# writes theta in place of the gradient, or converts a given gradient for theta in place.
EVALUATE, MAP_POSITION, MAP_GRADIENT = range(3)

IDENTITY_OFFSET = 1e6
"""The offset under which position and theta are equal."""
SOFTPLUS_CUTOFF = -36.0
"""Below this argument, softplus equals the exponential to double precision."""


@inner_kernel
def compute_prior_mean(loadings: np.ndarray, count: int, row: int, theta: np.ndarray) -> float:
    """Multiply one row of `loadings`, which has `count` columns, by the end of `theta`."""
    mean = 0.0
    for column in range(count):
        mean += loadings[row * count + column] * theta[len(theta) - count + column]
    return mean


@inner_kernel
def add_prior_mean_gradient(
    loadings: np.ndarray, count: int, row: int, cotangent: float, gradient: np.ndarray
) -> None:
    """The reverse pass of `compute_prior_mean`."""
    for column in range(count):
        gradient[len(gradient) - count + column] += loadings[row * count + column] * cotangent


@inner_kernel
def _transform_roots(ints: np.ndarray, floats: np.ndarray, work: np.ndarray) -> None:
    """Fill THETA, DERIVATIVE and JACOBIAN_SCORE of the parameters without parents."""
    offsets, knees = get_field(ints, floats, OFFSETS), get_field(ints, floats, KNEES)
    # Work regions are addressed by their starts, since a vector may reach into their padding.
    for j in range(0, len(offsets), WIDTH):
        theta = load(work, ints[2 * SHEARED] + j)
        compression = load(get_field(ints, floats, COMPRESSIONS), j)
        x = maximum(theta - load(offsets, j), SOFTPLUS_CUTOFF)
        derivative = splat(1.0)
        score = splat(0.0)
        if reduce_max(x) > SOFTPLUS_CUTOFF:
            softplus, sigmoid = compute_softplus_vector(x)
            theta = theta + (log(softplus) - x)
            derivative = sigmoid / softplus
            score = 1.0 - sigmoid - derivative
        if reduce_max(compression) > 0:
            softplus, sigmoid = compute_softplus_vector(load(knees, j) - theta)
            theta = theta - compression * softplus
            slope = 1.0 + compression * sigmoid
            score = score - derivative * (slope - 1.0) * (1.0 - sigmoid) / slope
            derivative = derivative * slope
        store(work, ints[2 * THETA] + j, theta)
        store(work, ints[2 * DERIVATIVE] + j, derivative)
        store(work, ints[2 * JACOBIAN_SCORE] + j, score)
    is_parent = get_field(ints, ints, IS_PARENT)
    for j in range(len(is_parent)):
        if is_parent[j]:
            log_scale = get_field(ints, work, THETA)[j]
            get_field(ints, work, PRIOR_PRECISIONS)[j] = math.exp(-2 * log_scale)


@inner_kernel
def _transform_hierarchy(ints: np.ndarray, floats: np.ndarray, work: np.ndarray) -> float:
    """Complete THETA and DERIVATIVE, and return the log Jacobian determinant of all parameters."""
    position, shifts = get_field(ints, work, SHEARED), get_field(ints, work, SHIFTS)
    theta, derivative = get_field(ints, work, THETA), get_field(ints, work, DERIVATIVE)
    parents, loadings = get_field(ints, ints, PARENTS), get_field(ints, floats, LOADINGS)
    estimates = get_field(ints, floats, ESTIMATES)
    estimate_precisions = get_field(ints, floats, ESTIMATE_PRECISIONS)
    data_precisions = get_field(ints, floats, DATA_PRECISIONS)
    prior_precisions = get_field(ints, work, PRIOR_PRECISIONS)
    count = len(loadings) // len(theta)
    log_jacobian = 0.0
    jacobian = 1.0
    for j in range(len(theta)):
        if parents[j] >= 0:
            variance = 1 / (prior_precisions[parents[j]] + data_precisions[j])
            mean = compute_prior_mean(loadings, count, j, theta)
            shifts[j] = variance * estimate_precisions[j] * (estimates[j] - mean)
            derivative[j] = math.sqrt(variance)
            theta[j] = mean + shifts[j] + derivative[j] * position[j]
        jacobian *= derivative[j]
        if not 1e-100 < jacobian < 1e100:
            log_jacobian += math.log(jacobian)
            jacobian = 1.0
    return log_jacobian + math.log(jacobian)


@inner_kernel
def _split_levels(ints: np.ndarray, floats: np.ndarray, work: np.ndarray) -> float:
    """Divide each level in THETA between baseline and effects, and return the log Jacobian."""
    levels, precisions = get_field(ints, ints, LEVELS), get_field(ints, floats, LEVEL_PRECISIONS)
    means, scales = get_field(ints, work, LEVEL_MEANS), get_field(ints, work, LEVEL_SCALES)
    theta, parents = get_field(ints, work, THETA), get_field(ints, ints, PARENTS)
    log_jacobian = 0.0
    for level in range(len(precisions)):
        size = len(levels) // len(precisions)
        members = get_slice(levels, level * size, size)
        mean = 0.0
        for k in range(1, size):
            mean += theta[members[k]] / (size - 1)
        scale = math.sqrt(1 + precisions[level] * math.exp(2 * theta[parents[members[1]]]))
        theta[members[0]] -= scale * mean
        for k in range(1, size):
            theta[members[k]] += (scale - 1) * mean
        means[level] = mean
        scales[level] = scale
        log_jacobian += math.log(scale)
    return log_jacobian


@inner_kernel
def _backpropagate_levels(ints: np.ndarray, gradient: np.ndarray, work: np.ndarray) -> None:
    """The reverse pass of `_split_levels`."""
    levels, parents = get_field(ints, ints, LEVELS), get_field(ints, ints, PARENTS)
    means, scales = get_field(ints, work, LEVEL_MEANS), get_field(ints, work, LEVEL_SCALES)
    for level in range(len(means)):
        size = len(levels) // len(means)
        members = get_slice(levels, level * size, size)
        scale = scales[level]
        total = 0.0
        for k in range(1, size):
            total += gradient[members[k]]
        shift_cotangent = total - gradient[members[0]]
        for k in range(1, size):
            gradient[members[k]] += (scale * shift_cotangent - total) / (size - 1)
        scale_cotangent = means[level] * shift_cotangent + 1 / scale
        gradient[parents[members[1]]] += scale_cotangent * (scale - 1 / scale)


@inner_kernel
def _evaluate_coupling(
    ints: np.ndarray, floats: np.ndarray, theta: np.ndarray, index: int
) -> tuple[float, float]:
    """Return what a coupling adds to its rate, and the derivative of that for its source."""
    source = get_field(ints, ints, COUPLINGS)[index]
    coefficients = get_slice(get_field(ints, floats, COUPLING_COEFFICIENTS), index, 2)
    is_log_scale = get_field(ints, ints, IS_PARENT)[source]
    x = math.exp(theta[source]) if is_log_scale else theta[source]
    slope = coefficients[0] + 2 * coefficients[1] * x
    return x * (coefficients[0] + coefficients[1] * x), slope * x if is_log_scale else slope


@inner_kernel
def _transform(ints: np.ndarray, floats: np.ndarray, source: np.ndarray, work: np.ndarray) -> float:
    """Fill the work regions, and return the log Jacobian determinant."""
    position, hubs = get_field(ints, work, SHEARED), get_field(ints, ints, HUBS)
    for j in range(len(position)):
        position[j] = source[j]
    for hub in range(len(hubs)):
        row = get_slice(get_field(ints, floats, SHEAR), hub * len(position), len(position))
        multiple = source[hubs[hub]]
        for j in range(len(position)):
            position[j] += row[j] * multiple
    _transform_roots(ints, floats, work)
    theta, couplings = get_field(ints, work, THETA), get_field(ints, ints, COUPLINGS)
    for index in range(0, len(couplings), 2):
        theta[couplings[index + 1]] += _evaluate_coupling(ints, floats, theta, index)[0]
    log_jacobian = _transform_hierarchy(ints, floats, work)
    return log_jacobian + _split_levels(ints, floats, work)


@inner_kernel
def _backpropagate_hierarchy(
    ints: np.ndarray, floats: np.ndarray, gradient: np.ndarray, work: np.ndarray
) -> None:
    """The reverse pass of `_transform_hierarchy`."""
    position, shifts = get_field(ints, work, SHEARED), get_field(ints, work, SHIFTS)
    theta, derivative = get_field(ints, work, THETA), get_field(ints, work, DERIVATIVE)
    parents, loadings = get_field(ints, ints, PARENTS), get_field(ints, floats, LOADINGS)
    estimate_precisions = get_field(ints, floats, ESTIMATE_PRECISIONS)
    prior_precisions = get_field(ints, work, PRIOR_PRECISIONS)
    count = len(loadings) // len(theta)
    for j in range(len(theta)):
        if parents[j] >= 0:
            cotangent = gradient[j]
            gradient[j] *= derivative[j]
            prior_share = derivative[j] * derivative[j] * prior_precisions[parents[j]]
            gradient[parents[j]] += prior_share * (
                1 + gradient[j] * position[j] + 2 * cotangent * shifts[j]
            )
            estimate_share = derivative[j] * derivative[j] * estimate_precisions[j]
            add_prior_mean_gradient(loadings, count, j, cotangent * (1 - estimate_share), gradient)


@inner_kernel
def _backpropagate(
    ints: np.ndarray, floats: np.ndarray, gradient: np.ndarray, work: np.ndarray
) -> None:
    """After `_transform`, convert the gradient for theta to that for the position, in place."""
    theta, derivative = get_field(ints, work, THETA), get_field(ints, work, DERIVATIVE)
    parents, hubs = get_field(ints, ints, PARENTS), get_field(ints, ints, HUBS)
    score = get_field(ints, work, JACOBIAN_SCORE)
    _backpropagate_levels(ints, gradient, work)
    _backpropagate_hierarchy(ints, floats, gradient, work)
    couplings = get_field(ints, ints, COUPLINGS)
    for index in range(0, len(couplings), 2):
        slope = _evaluate_coupling(ints, floats, theta, index)[1]
        gradient[couplings[index]] += slope * gradient[couplings[index + 1]]
    for j in range(len(theta)):
        if parents[j] < 0:
            gradient[j] = gradient[j] * derivative[j] + score[j]
    # A hub's row is zero up to its own index among the hubs, so this order needs no copy.
    for hub in range(len(hubs)):
        row = get_slice(get_field(ints, floats, SHEAR), hub * len(theta), len(theta))
        increment = 0.0
        for j in range(len(theta)):
            increment += row[j] * gradient[j]
        gradient[hubs[hub]] += increment


def evaluate_reparameterized_density(
    dimension: Any, position_pointer: Any, gradient_pointer: Any, result: Any, user_data: Any
) -> int:
    """The callback for the density of a position; the inner callback gives that of theta."""
    table, ints, floats, work = view_table(user_data)
    source = view_array(position_pointer, np.intp(dimension), np.float64)
    gradient = view_array(gradient_pointer, np.intp(dimension), np.float64)
    theta = get_field(ints, work, THETA)

    log_jacobian = _transform(ints, floats, source, work)
    task = get_field(ints, work, TASK)[0]
    if task == MAP_POSITION:
        for j in range(len(theta)):
            gradient[j] = theta[j]
        return 0
    log_density = view_array(result, 1, np.float64)
    if task == EVALUATE and call_density(
        table[INNER_FUNCTION], table[INNER_DATA], theta, gradient, log_density
    ):
        return ZERO_DENSITY
    log_density[0] += log_jacobian
    checksum = log_density[0]
    _backpropagate(ints, floats, gradient, work)
    for j in range(len(theta)):
        checksum += gradient[j]
    return 0 if abs(checksum) < math.inf else ZERO_DENSITY
