"""The fused kernel: a model's log posterior density and its gradient, as one C callback."""

import math
from typing import Any

import numpy as np

from ..kernels import fields as f
from ..kernels.callbacks import ZERO_DENSITY, view_table
from ..kernels.jit import inner_kernel
from ..kernels.likelihood import compute_term_log_likelihood, has_smooth_rates
from ..kernels.packing import get_field, get_slice, view_array
from ..kernels.simd import WIDTH, exp, load, maximum, minimum, pad_length, store
from ..kernels.softplus import compute_softplus
from ..model.observation.misclassification import add_matrix_gradient, fill_matrix
from ..model.priors import hierarchical, mean_stay, normal, tabulated
from ..model.priors.term import Family

(
    # Each prior term's family, the starts of its indices and constants, and those arrays.
    PRIOR_FAMILIES,
    PRIOR_STARTS,
    PRIOR_INDICES,
    PRIOR_CONSTANTS,
    LOWER,
    UPPER,
    # The `LinearPredictor` of the rates, with rows padded to whole vectors.
    COEFFICIENT_INDICES,
    COEFFICIENT_OFFSETS,
    # The observation model, with indices into the whole vector. Empty if no term uses it.
    OBSERVATION_INDICES,
    OBSERVATION_FIXED,
    # The starts of each likelihood term's integers and doubles, and those arrays.
    TERM_STARTS,
    TERM_INTS,
    TERM_FLOATS,
    # Work regions.
    SETTINGS,
    VALUES,
    CONSTRAINT_DERIVATIVE,
    COEFFICIENTS,
    COEFFICIENT_GRADIENT,
    OBSERVATION_MATRIX,
    OBSERVATION_GRADIENT,
    RATES,
    RATE_GRADIENT,
    OCCUPANCY,
    TERM_WORK,
) = range(24)

# Indices in SETTINGS. A PRIOR_POWER of 0 also removes the priors' bounds.
PRIOR_POWER, INCLUDES_PRIOR, TERM_COUNT, NEEDS_GRADIENT, NEEDS_OCCUPANCY, SETTING_COUNT = range(6)

_NORMAL, _TABULATED, _MEAN_STAY, _HIERARCHICAL = map(int, Family)


@inner_kernel
def _add_log_prior(
    ints: np.ndarray, floats: np.ndarray, theta: np.ndarray, power: float, gradient: np.ndarray
) -> float:
    families, starts = get_field(ints, ints, PRIOR_FAMILIES), get_field(ints, ints, PRIOR_STARTS)
    log_prior = 0.0
    for term in range(len(families)):
        k = 2 * term
        indices = get_slice(
            get_field(ints, ints, PRIOR_INDICES), starts[k], starts[k + 2] - starts[k]
        )
        constants = get_slice(
            get_field(ints, floats, PRIOR_CONSTANTS), starts[k + 1], starts[k + 3] - starts[k + 1]
        )
        if families[term] == _HIERARCHICAL:
            log_prior += hierarchical.add_log_density(indices, constants, theta, power, gradient)
        elif not power:
            continue
        elif families[term] == _NORMAL:
            log_prior += normal.add_log_density(indices, constants, theta, power, gradient)
        elif families[term] == _TABULATED:
            log_prior += tabulated.add_log_density(indices, constants, theta, power, gradient)
        elif families[term] == _MEAN_STAY:
            log_prior += mean_stay.add_log_density(indices, constants, theta, power, gradient)
    return log_prior


@inner_kernel
def _add_term(
    ints: np.ndarray, term_ints: np.ndarray, term_floats: np.ndarray, work: np.ndarray
) -> float:
    """Return one term's log-likelihood, and add to COEFFICIENT_GRADIENT."""
    table, table_gradient = (
        get_field(ints, work, COEFFICIENTS),
        get_field(ints, work, COEFFICIENT_GRADIENT),
    )
    design, groups = (
        get_field(term_ints, term_floats, f.COVARIATES),
        get_field(term_ints, term_ints, f.PATTERN_GROUP),
    )
    settings, occupancy = get_field(ints, work, SETTINGS), get_field(ints, work, OCCUPANCY)
    width = pad_length(len(get_field(term_ints, term_ints, f.ORIGINS)))
    is_smooth = has_smooth_rates(term_ints)
    columns = len(design) // len(groups)
    rates = get_slice(get_field(ints, work, RATES), 0, len(groups) * width)
    gradient = get_slice(
        get_field(ints, work, RATE_GRADIENT), 0, len(rates) if settings[NEEDS_GRADIENT] else 0
    )
    for pattern in range(len(groups)):
        for lane in range(0, width, WIDTH):
            linear = load(table, (columns + groups[pattern]) * width + lane)
            for column in range(columns):
                linear = linear + design[pattern * columns + column] * load(
                    table, column * width + lane
                )
            linear = minimum(700.0, maximum(-700.0, linear))
            store(rates, pattern * width + lane, linear if is_smooth else exp(linear))
    log_likelihood = compute_term_log_likelihood(
        term_ints, term_floats, rates, get_field(ints, work, OBSERVATION_MATRIX), gradient,
        get_field(ints, work, OBSERVATION_GRADIENT),
        get_slice(occupancy, 0, len(occupancy) if settings[NEEDS_OCCUPANCY] else 0),
        get_field(ints, work, TERM_WORK),
    )  # fmt: skip
    for pattern in range(len(gradient) // width):
        for lane in range(0, width, WIDTH):
            score = load(gradient, pattern * width + lane)
            if not is_smooth:
                score = score * load(rates, pattern * width + lane)
            index = (columns + groups[pattern]) * width + lane
            store(table_gradient, index, load(table_gradient, index) + score)
            for column in range(columns):
                index = column * width + lane
                increment = score * design[pattern * columns + column]
                store(table_gradient, index, load(table_gradient, index) + increment)
    return log_likelihood


@inner_kernel
def _add_log_likelihood(
    ints: np.ndarray, floats: np.ndarray, gradient: np.ndarray, work: np.ndarray
) -> float:
    """Return the log-likelihood of VALUES, and add its gradient."""
    indices, offsets = (
        get_field(ints, ints, COEFFICIENT_INDICES),
        get_field(ints, floats, COEFFICIENT_OFFSETS),
    )
    table, table_gradient = (
        get_field(ints, work, COEFFICIENTS),
        get_field(ints, work, COEFFICIENT_GRADIENT),
    )
    matrix, matrix_gradient = (
        get_field(ints, work, OBSERVATION_MATRIX),
        get_field(ints, work, OBSERVATION_GRADIENT),
    )
    matrix_indices = get_field(ints, ints, OBSERVATION_INDICES)
    values, occupancy = get_field(ints, work, VALUES), get_field(ints, work, OCCUPANCY)
    starts = get_field(ints, ints, TERM_STARTS)
    for k in range(len(indices)):
        table[k] = offsets[k] + (values[indices[k]] if indices[k] >= 0 else 0.0)
        table_gradient[k] = 0.0
    for k in range(len(matrix_indices)):
        matrix_gradient[k] = 0.0
    for state in range(len(occupancy)):
        occupancy[state] = 0.0
    fill_matrix(
        matrix_indices, get_field(ints, floats, OBSERVATION_FIXED), len(occupancy), values, matrix
    )
    log_likelihood = 0.0
    for k in range(0, 2 * int(get_field(ints, work, SETTINGS)[TERM_COUNT]), 2):
        term_ints = get_slice(
            get_field(ints, ints, TERM_INTS), starts[k], starts[k + 2] - starts[k]
        )
        term_floats = get_slice(
            get_field(ints, floats, TERM_FLOATS), starts[k + 1], starts[k + 3] - starts[k + 1]
        )
        log_likelihood += _add_term(ints, term_ints, term_floats, work)
    add_matrix_gradient(matrix_indices, len(occupancy), matrix, matrix_gradient, gradient)
    for k in range(len(indices)):
        if indices[k] >= 0:
            gradient[indices[k]] += table_gradient[k]
    return log_likelihood


def evaluate_model_density(
    dimension: Any, theta_pointer: Any, gradient_pointer: Any, result: Any, user_data: Any
) -> int:
    """The callback for the density of theta; see kernels/callbacks.py."""
    _, ints, floats, work = view_table(user_data)
    theta = view_array(theta_pointer, np.intp(dimension), np.float64)
    gradient = view_array(gradient_pointer, np.intp(dimension), np.float64)
    lower, upper = get_field(ints, floats, LOWER), get_field(ints, floats, UPPER)
    values, derivative = get_field(ints, work, VALUES), get_field(ints, work, CONSTRAINT_DERIVATIVE)
    settings = get_field(ints, work, SETTINGS)
    for j in range(len(theta)):
        values[j] = theta[j]
        derivative[j] = 1.0
        gradient[j] = 0.0
        if settings[PRIOR_POWER] and (lower[j] > -math.inf or upper[j] < math.inf):
            below, above = (
                compute_softplus(lower[j] - theta[j]),
                compute_softplus(theta[j] - upper[j]),
            )
            values[j] += below[0] - above[0]
            derivative[j] -= below[1] + above[1]
    log_density = _add_log_likelihood(ints, floats, gradient, work)
    for j in range(len(theta)):
        gradient[j] *= derivative[j]
    if settings[INCLUDES_PRIOR]:
        log_density += _add_log_prior(ints, floats, theta, settings[PRIOR_POWER], gradient)
    result[0] = checksum = log_density
    for j in range(len(theta)):
        checksum += gradient[j]
    return 0 if abs(checksum) < math.inf else ZERO_DENSITY
