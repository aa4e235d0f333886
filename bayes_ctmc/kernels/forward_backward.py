"""The forward-backward algorithm, on a trellis of the states that each visit allows.

A node is a state at a visit or a change point. Its forward probability is its emission factor times
the sum, over incoming edges, of the source's forward probability times the edge's factor. Node 0
has probability one. Each independent sequence ends in a sink; the sinks are the last nodes.

The factors are the entries, the emission probabilities, the initial probabilities, and one. Numbers
are stored as a mantissa times TINY to the power of an exponent, which prevents underflow.
"""

import math

import numpy as np

from . import fields as f
from .jit import inner_kernel
from .packing import get_field
from .simd import WIDTH, exp, load, maximum, store

LOG_TINY = -128.0
TINY = math.exp(LOG_TINY)


@inner_kernel
def _compute_scale(exponent: float) -> float:
    return math.exp(LOG_TINY * exponent) if exponent else 1.0


@inner_kernel
def run_forward(ints: np.ndarray, floats: np.ndarray, work: np.ndarray) -> float:
    """Return the total log-likelihood, from LOG_FACTOR. Overwrites VALUE and LOG_SCALE."""
    starts = get_field(ints, ints, f.NODE_START)
    emissions = get_field(ints, ints, f.NODE_EMISSION)
    sources = get_field(ints, ints, f.EDGE_SOURCE)
    factors = get_field(ints, ints, f.EDGE_FACTOR)
    mantissas = get_field(ints, work, f.FORWARD_VALUE)
    exponents = get_field(ints, work, f.FORWARD_EXPONENT)
    log_factors = get_field(ints, work, f.LOG_FACTOR)
    weights = get_field(ints, floats, f.SINK_WEIGHT)
    factor_mantissas = get_field(ints, work, f.VALUE)
    factor_exponents = get_field(ints, work, f.LOG_SCALE)
    for k in range(0, len(factor_mantissas), WIDTH):
        store(factor_mantissas, k, exp(maximum(load(log_factors, k), LOG_TINY)))
        store(factor_exponents, k, 0.0)
    for k in range(len(factor_mantissas)):
        if log_factors[k] < LOG_TINY:
            factor_exponents[k] = np.floor(log_factors[k] / LOG_TINY)
            remainder = log_factors[k] - LOG_TINY * factor_exponents[k]
            factor_mantissas[k] = math.exp(remainder) if factor_exponents[k] < 1e13 else 0.0

    mantissas[0], exponents[0] = 1.0, 0.0
    for node in range(1, len(mantissas)):
        mantissa, exponent = 0.0, 0.0
        for edge in range(np.uintp(starts[node]), np.uintp(starts[node + 1])):
            source, factor = np.uintp(sources[edge]), np.uintp(factors[edge])
            term = mantissas[source] * factor_mantissas[factor]
            term_exponent = exponents[source] + factor_exponents[factor]
            if term_exponent == exponent:
                mantissa += term
            elif term and (term_exponent < exponent or not mantissa):
                scale = _compute_scale(exponent - term_exponent) if mantissa else 0.0
                mantissa = term + mantissa * scale
                exponent = term_exponent
            elif term:
                mantissa += term * _compute_scale(term_exponent - exponent)
        emission = np.uintp(emissions[node])
        mantissa *= factor_mantissas[emission]
        exponent += factor_exponents[emission]
        while 0 < mantissa < TINY:
            mantissa, exponent = mantissa / TINY, exponent + 1
        while 1 / TINY < mantissa < math.inf:
            mantissa, exponent = mantissa * TINY, exponent - 1
        mantissas[node], exponents[node] = mantissa, exponent

    log_likelihood = 0.0
    for k in range(len(weights)):
        sink = len(mantissas) - len(weights) + k
        log_likelihood += weights[k] * (math.log(mantissas[sink]) + LOG_TINY * exponents[sink])
    return log_likelihood


@inner_kernel
def run_backward(ints: np.ndarray, floats: np.ndarray, work: np.ndarray) -> None:
    """After `run_forward`, add each factor's expected count to COUNT.

    The counts are the gradient with respect to the log factors. NODE_PROBABILITY receives each
    node's posterior probability, times the weight of its sequence.
    """
    starts = get_field(ints, ints, f.NODE_START)
    emissions = get_field(ints, ints, f.NODE_EMISSION)
    sources = get_field(ints, ints, f.EDGE_SOURCE)
    factors = get_field(ints, ints, f.EDGE_FACTOR)
    mantissas = get_field(ints, work, f.FORWARD_VALUE)
    exponents = get_field(ints, work, f.FORWARD_EXPONENT)
    factor_mantissas = get_field(ints, work, f.VALUE)
    factor_exponents = get_field(ints, work, f.LOG_SCALE)
    probabilities = get_field(ints, work, f.NODE_PROBABILITY)
    counts = get_field(ints, work, f.COUNT)
    weights = get_field(ints, floats, f.SINK_WEIGHT)
    first_sink = len(mantissas) - len(weights)
    for node in range(len(mantissas)):
        probabilities[node] = weights[node - first_sink] if node >= first_sink else 0.0
    for node in range(len(mantissas) - 1, 0, -1):
        if not probabilities[node]:
            continue
        emission = np.uintp(emissions[node])
        counts[emission] += probabilities[node]
        scale = probabilities[node] * factor_mantissas[emission] / mantissas[node]
        base_exponent = exponents[node] - factor_exponents[emission]
        for edge in range(np.uintp(starts[node]), np.uintp(starts[node + 1])):
            source, factor = np.uintp(sources[edge]), np.uintp(factors[edge])
            probability = scale * (mantissas[source] * factor_mantissas[factor])
            if probability:
                exponent = exponents[source] + factor_exponents[factor] - base_exponent
                probability *= _compute_scale(exponent)
                probabilities[source] += probability
                counts[factor] += probability
