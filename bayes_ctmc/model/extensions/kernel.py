"""The interpreter of an expression graph, and the likelihood of a term whose factors it gives."""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from ...kernels import fields as f
from ...kernels.batched_forward_backward import exponentiate, run_batches
from ...kernels.callbacks import ZERO_DENSITY, view_table
from ...kernels.forward_backward import run_backward, run_forward
from ...kernels.jit import inlined_kernel, inner_kernel, kernel, merged_kernel
from ...kernels.latent_fields import (
    ADJOINTS,
    BLOCKS,
    CONSTANTS,
    CURVE_START,
    LINEAR_FACTOR,
    NEEDS_GRADIENT,
    NEEDS_NODES,
    NODES,
    OUTPUT_NODES,
    RATE_GRADIENT,
    RATE_NODES,
    RATES,
    SOURCES,
)
from ...kernels.likelihood import compute_constant_entries, has_smooth_rates
from ...kernels.matrix_entries import compute_matrix_entries, compute_sojourn_entries
from ...kernels.packing import TermArrays, get_field, get_slice, view_array
from ...kernels.polynomial_entries import compute_polynomial_entries
from ...kernels.simd import WIDTH, clear, exp, load, log, maximum, minimum, store
from ...kernels.solver_link import call_solver

# numba's cache is keyed on this file, so the codes of the operations are defined here.
LINEAR, PRODUCT, EXP, LOG, LOG_GAMMA, LOG_SUM_EXP, NORMAL = range(7)

_MAX_LOG_RATE = 300.0
_MAX_LOG_FACTOR = 100.0


@inner_kernel
def _compute_digamma(x: float) -> float:
    shift = 0.0
    while 0 < x < 12:
        shift -= 1 / x
        x += 1
    square = 1 / (x * x)
    series = square * (1 / 12 - square * (1 / 120 - square * (1 / 252 - square / 240)))
    return shift + math.log(x) - 0.5 / x - series


@inlined_kernel
def _compute_score(
    nodes: ndarray, sources: ndarray, constants: ndarray, edge: Any, constant: Any
) -> float:
    """Return the standard score of a NORMAL node.

    Its sources are the mean, the inverse sd and the log sd, which takes the adjoint for both. Its
    constants are the observation and an offset.
    """
    residual = constants[constant] - nodes[np.uintp(sources[edge])]
    return residual * nodes[np.uintp(sources[edge + np.uintp(1)])]


@inner_kernel
def _run_graph(ints: ndarray, floats: ndarray, nodes: ndarray, input_count: int) -> None:
    """Fill `nodes` after the inputs."""
    blocks, sources = get_field(ints, ints, BLOCKS), get_field(ints, ints, SOURCES)
    constants = get_field(ints, floats, CONSTANTS)
    one = np.uintp(1)
    edge = constant = np.uintp(0)
    start = np.uintp(input_count)
    for block in range(0, len(blocks), 3):
        operation, arity = blocks[block], np.uintp(blocks[block + 2])
        end = start + np.uintp(blocks[block + 1])
        for node in range(start, end):
            if operation == NORMAL:
                score = _compute_score(nodes, sources, constants, edge, constant)
                value = constants[constant + one] - 0.5 * score * score
                value -= nodes[np.uintp(sources[edge + one + one])]
                constant += one + one
            elif operation == LINEAR:
                value = constants[constant + arity]
                for k in range(arity):
                    value += constants[constant + k] * nodes[np.uintp(sources[edge + k])]
                constant += arity + one
            else:
                value = nodes[np.uintp(sources[edge])]
                if operation == PRODUCT:
                    value *= nodes[np.uintp(sources[edge + one])]
                elif operation == EXP:
                    value = math.exp(value)
                elif operation == LOG:
                    value = math.log(value)
                elif operation == LOG_GAMMA:
                    value = math.lgamma(value)
                else:
                    for k in range(one, arity):
                        other = nodes[np.uintp(sources[edge + k])]
                        if abs(other - value) > 40:
                            value = other if other > value else value
                        else:
                            value += math.log1p(math.exp(other - value))
            nodes[node] = value
            edge += arity
        start = end


@merged_kernel
def _backpropagate_graph(ints: ndarray, floats: ndarray, nodes: ndarray, adjoints: ndarray) -> None:
    """After `_run_graph`, add each node's adjoint to those of its sources."""
    blocks, sources = get_field(ints, ints, BLOCKS), get_field(ints, ints, SOURCES)
    constants = get_field(ints, floats, CONSTANTS)
    one = np.uintp(1)
    node, edge, constant = np.uintp(len(nodes)), np.uintp(len(sources)), np.uintp(len(constants))
    for block in range(len(blocks) - 3, -1, -3):
        operation, arity = blocks[block], np.uintp(blocks[block + 2])
        for _ in range(blocks[block + 1]):
            node -= one
            edge -= arity
            adjoint = adjoints[node]
            if operation == NORMAL:
                constant -= one + one
                score = _compute_score(nodes, sources, constants, edge, constant)
                slope = adjoint * score
                adjoints[np.uintp(sources[edge])] += slope * nodes[np.uintp(sources[edge + one])]
                adjoints[np.uintp(sources[edge + one + one])] += slope * score - adjoint
                continue
            if operation == LINEAR:
                constant -= arity + one
                for k in range(arity):
                    adjoints[np.uintp(sources[edge + k])] += adjoint * constants[constant + k]
                continue
            for k in range(arity if adjoint else np.uintp(0)):
                source = np.uintp(sources[edge + k])
                if operation == PRODUCT:
                    derivative = nodes[np.uintp(sources[edge + one - k])]
                elif operation == EXP:
                    derivative = nodes[node]
                elif operation == LOG:
                    derivative = 1 / nodes[source]
                elif operation == LOG_GAMMA:
                    derivative = _compute_digamma(nodes[source])
                else:
                    difference = nodes[source] - nodes[node]
                    derivative = math.exp(difference) if difference > -700 else 0.0
                adjoints[source] += adjoint * derivative


@kernel
def evaluate_outputs(
    ints: ndarray, floats: ndarray, values: ndarray, nodes: ndarray, out: ndarray
) -> None:
    """Write the OUTPUT_NODES for each row of `values` to the same row of `out`."""
    outputs = get_field(ints, ints, OUTPUT_NODES)
    for row in range(len(values)):
        for index in range(values.shape[1]):
            nodes[index] = values[row, index]
        _run_graph(ints, floats, nodes, values.shape[1])
        for index in range(len(outputs)):
            out[row, index] = nodes[outputs[index]]


@merged_kernel
def _compute_entries(term: TermArrays, is_second_pass: int) -> bool:
    """Compute the entries or, weighted by COUNT, add their gradient. Return False on failure."""
    ints, floats, work = term
    rates, values = get_field(ints, work, RATES), get_field(ints, work, f.VALUE)
    gradient = get_slice(get_field(ints, work, RATE_GRADIENT), 0, len(rates) * is_second_pass)
    derivatives = get_field(ints, work, f.COUNT), gradient, get_slice(gradient, 0, 0)
    if len(get_field(ints, ints, CURVE_START)):
        if compute_polynomial_entries(term, rates, derivatives):
            compute_matrix_entries(term, rates, derivatives)
        compute_sojourn_entries(term, rates, derivatives)
        return True
    for k in range(0, len(get_field(ints, floats, f.ENTRY_TIME)), WIDTH):
        store(values, k, math.nan)
    if has_smooth_rates(ints):
        return call_solver((ints, floats, work, rates, gradient), is_second_pass)
    compute_constant_entries(term, rates, derivatives)
    return True


@merged_kernel
def _sum_over_paths(term: TermArrays) -> float:
    """Return the log-likelihood of the entries and outputs and, if NEEDS_GRADIENT, fill COUNT."""
    ints, floats, work = term
    nodes, outputs = get_field(ints, work, NODES), get_field(ints, ints, OUTPUT_NODES)
    values, log_scales = get_field(ints, work, f.VALUE), get_field(ints, work, f.LOG_SCALE)
    log_factors, counts = get_field(ints, work, f.LOG_FACTOR), get_field(ints, work, f.COUNT)
    factors = get_field(ints, work, LINEAR_FACTOR)
    entry_count = len(get_field(ints, floats, f.ENTRY_TIME))
    count_size = len(counts) if get_field(ints, work, NEEDS_GRADIENT)[0] else 0
    for k in range(len(outputs)):
        log_factor = nodes[np.uintp(outputs[k])]
        if not -math.inf < log_factor < _MAX_LOG_FACTOR:
            return -math.inf
        log_factors[np.uintp(entry_count + k)] = log_factor
    for k in range(entry_count, max(len(factors), entry_count + WIDTH)):
        values[k] = 1.0
        log_scales[k] = log_factors[k]
    if len(factors) and not get_field(ints, work, NEEDS_NODES)[0]:
        for k in range(0, len(factors), WIDTH):
            store(factors, k, load(values, k) * exponentiate(load(log_scales, k)))
        clear(counts, 0, count_size)
        log_likelihood = run_batches(term, count_size > 0)
        if not math.isnan(log_likelihood):
            return log_likelihood
    for k in range(0, entry_count, WIDTH):
        store(log_factors, k, log(load(values, k)) + load(log_scales, k))
    log_likelihood = run_forward(ints, floats, work)
    if count_size and 0.1 * f.LOG_ZERO < log_likelihood < math.inf:
        clear(counts, 0, count_size)
        run_backward(ints, floats, work)
    return log_likelihood


@merged_kernel
def _compute_log_likelihood(ints: ndarray, floats: ndarray, work: ndarray) -> float:
    """Return the log-likelihood of NODES and, if NEEDS_GRADIENT, fill COUNT and RATE_GRADIENT."""
    nodes, rates = get_field(ints, work, NODES), get_field(ints, work, RATES)
    rate_nodes = get_field(ints, ints, RATE_NODES)
    for k in range(len(rates)):
        rates[k] = nodes[np.uintp(rate_nodes[k])]
        if not rates[k] < _MAX_LOG_RATE:
            return -math.inf
    is_smooth = has_smooth_rates(ints)
    for k in range(0, len(rates), WIDTH):
        log_rates = minimum(700.0, maximum(-700.0, load(rates, k)))
        store(rates, k, log_rates if is_smooth else exp(log_rates))
    clear(get_field(ints, work, RATE_GRADIENT), 0, len(rates))
    term = ints, floats, work
    log_likelihood = 0.0
    # As in kernels/likelihood.py, the second pass weights each entry by its expected count.
    for is_second_pass in range(2 if get_field(ints, work, NEEDS_GRADIENT)[0] else 1):
        if not _compute_entries(term, is_second_pass):
            return -math.inf
        if not is_second_pass:
            log_likelihood = _sum_over_paths(term)
        if not 0.1 * f.LOG_ZERO < log_likelihood < math.inf:
            return -math.inf
    return log_likelihood


def evaluate_latent_likelihood(
    dimension: Any, values_pointer: Any, gradient_pointer: Any, result: Any, user_data: Any
) -> int:
    """The callback for the log-likelihood of parameter values; see kernels/callbacks.py."""
    _, ints, floats, work = view_table(user_data)
    values = view_array(values_pointer, np.intp(dimension), np.float64)
    gradient = view_array(gradient_pointer, np.intp(dimension), np.float64)
    nodes, adjoints = get_field(ints, work, NODES), get_field(ints, work, ADJOINTS)
    for j in range(len(values)):
        nodes[j] = values[j]
        gradient[j] = 0.0
    _run_graph(ints, floats, nodes, len(values))
    result[0] = checksum = _compute_log_likelihood(ints, floats, work)
    if get_field(ints, work, NEEDS_GRADIENT)[0] and checksum > -math.inf:
        rate_nodes, outputs = get_field(ints, ints, RATE_NODES), get_field(ints, ints, OUTPUT_NODES)
        rates, rate_gradient = get_field(ints, work, RATES), get_field(ints, work, RATE_GRADIENT)
        counts = get_field(ints, work, f.COUNT)
        entry_count = len(get_field(ints, floats, f.ENTRY_TIME))
        is_smooth = has_smooth_rates(ints)
        for k in range(len(adjoints)):
            adjoints[k] = 0.0
        for k in range(len(rates)):
            adjoints[np.uintp(rate_nodes[k])] += rate_gradient[k] * (1.0 if is_smooth else rates[k])
        for k in range(len(outputs)):
            adjoints[np.uintp(outputs[k])] += counts[entry_count + k]
        _backpropagate_graph(ints, floats, nodes, adjoints)
        for j in range(len(values)):
            gradient[j] = adjoints[j]
            checksum += gradient[j]
    return 0 if abs(checksum) < math.inf else ZERO_DENSITY
