"""The posterior density of a model with extensions: its prior's callback plus its likelihood's."""

import math
from typing import Any

import numpy as np

from ..kernels.callbacks import (
    INNER_DATA,
    INNER_FUNCTION,
    ZERO_DENSITY,
    Callback,
    call_density,
    create_callback,
    view_table,
)
from ..kernels.packing import get_field, pack_fields, view_array

# ADDRESSES holds those of the likelihood's callback, and of two arrays that the prior's fills.
ADDRESSES, LIKELIHOOD_GRADIENT, LOG_LIKELIHOOD = range(3)


def evaluate_latent_density(
    dimension: Any, theta_pointer: Any, gradient_pointer: Any, result: Any, user_data: Any
) -> int:
    """The callback for the density of theta; see kernels/callbacks.py."""
    table, ints, _, work = view_table(user_data)
    theta = view_array(theta_pointer, np.intp(dimension), np.float64)
    gradient = view_array(gradient_pointer, np.intp(dimension), np.float64)
    log_density = view_array(result, 1, np.float64)
    addresses = get_field(ints, ints, ADDRESSES)
    values = view_array(addresses[2], len(theta), np.float64)
    derivative = view_array(addresses[3], len(theta), np.float64)
    score = get_field(ints, work, LIKELIHOOD_GRADIENT)
    log_likelihood = get_field(ints, work, LOG_LIKELIHOOD)
    if call_density(table[INNER_FUNCTION], table[INNER_DATA], theta, gradient, log_density):
        return ZERO_DENSITY
    if call_density(addresses[0], addresses[1], values, score, log_likelihood):
        return ZERO_DENSITY
    log_density[0] += log_likelihood[0]
    for j in range(len(theta)):
        gradient[j] += score[j] * derivative[j]
    return 0 if abs(log_density[0]) < math.inf else ZERO_DENSITY


def add_likelihood(
    prior: Callback, likelihood: Callback, values: np.ndarray, derivative: np.ndarray
) -> Callback:
    """Return the sum of two callbacks. `prior` writes the `values` and their `derivative`."""
    addresses = [*likelihood.addresses, values.ctypes.data, derivative.ctypes.data]
    work = {LIKELIHOOD_GRADIENT: len(values), LOG_LIKELIHOOD: 1}
    pack = pack_fields({ADDRESSES: addresses}, {LOG_LIKELIHOOD + 1: []}, work)
    callback = create_callback(evaluate_latent_density, pack, prior)
    return callback._replace(references=(callback.references, likelihood))
