"""The log-likelihood of one term and its gradient, which every kind of fit uses."""

import math

import numpy as np
from numpy import ndarray

from . import fields as f
from . import simd
from .forward_backward import run_backward, run_forward
from .jit import allocating_kernel, inner_kernel, merged_kernel
from .matrix_entries import compute_matrix_entries, compute_sojourn_entries
from .packing import DerivativeArrays, TermArrays, get_field, get_slice
from .simd import WIDTH, clear, load, log, minimum, pad_length, reduce_sum, splat, store
from .solver_link import call_solver
from .uniformization import compute_series_entries

_MIN_RATE = 1e-300


@merged_kernel
def has_smooth_rates(ints: ndarray) -> bool:
    """Whether a term is for forward_equation.py, which takes log rates."""
    return len(get_field(ints, ints, f.SMOOTH_BLOCKS)) > 0


@merged_kernel
def compute_constant_entries(
    term: TermArrays, rates: ndarray, derivatives: DerivativeArrays
) -> None:
    """Compute the entries of a term whose rates are constant in each segment."""
    has_sources = len(get_field(term[0], term[0], f.SOURCE_DEPTH)) > 0
    if not has_sources or compute_series_entries(term, rates, derivatives):
        compute_matrix_entries(term, rates, derivatives)
    compute_sojourn_entries(term, rates, derivatives)


@inner_kernel
def compute_term_log_likelihood(
    ints: ndarray,
    floats: ndarray,
    rates: ndarray,
    emissions: ndarray,
    gradient: ndarray,
    emissions_gradient: ndarray,
    occupancy: ndarray,
    work: ndarray,
) -> float:
    """Return the log-likelihood; minus infinity if a rate is negative, too large or not finite.

    Parameters
    ----------
    ints, floats, work
        The term (see fields.py), and its work array.
    rates
        Each pattern's rate for each transition, with rows padded to a multiple of WIDTH.
        They are logarithms if the term `has_smooth_rates`.
    emissions
        Emission probabilities with a row for each true state, then rows of initial probabilities.
    gradient, emissions_gradient
        The gradient for `rates` replaces the first, and that for `emissions` is added to the
        second. No gradient is computed if `gradient` is empty.
    occupancy
        Unless it is empty, the expected time in each state is added to it. The expected number
        of jumps is then a rate times the sum of its gradient and its origin's occupancy.
    """
    min_rate = splat(0.0)
    accumulator = splat(0.0)
    for k in range(0, len(rates), WIDTH):
        min_rate = minimum(load(rates, k), min_rate)
        accumulator = accumulator + load(rates, k)
    clear(gradient, 0, len(gradient))
    is_smooth = has_smooth_rates(ints)
    if (reduce_sum(min_rate) < 0 and not is_smooth) or not reduce_sum(accumulator) < 1e150:
        return -math.inf

    weights = get_field(ints, floats, f.ENTRY_WEIGHT)
    counts = get_field(ints, work, f.COUNT)
    values, log_scales = get_field(ints, work, f.VALUE), get_field(ints, work, f.LOG_SCALE)
    log_factors = get_field(ints, work, f.LOG_FACTOR)
    membership = get_field(ints, floats, f.MEMBERSHIP)
    entry_count = len(get_field(ints, floats, f.ENTRY_TIME))
    n = len(get_field(ints, ints, f.OUT_START)) - 1
    is_hidden = len(get_field(ints, floats, f.SINK_WEIGHT)) > 0
    for k in range(0, len(weights), WIDTH):
        store(counts, k, load(weights, k))
    # With hidden states, a first pass finds how often each entry is expected to be used. By
    # Fisher's identity, a second pass with those counts as its weights gives the gradient.
    log_likelihood = 0.0
    term = ints, floats, work
    for is_second_pass in range(2 if is_hidden and len(gradient) else 1):
        is_last_pass = is_second_pass or not is_hidden
        pass_gradient = get_slice(gradient, 0, len(gradient) if is_last_pass else 0)
        pass_occupancy = get_slice(occupancy, 0, len(occupancy) if len(pass_gradient) else 0)
        for k in range(0, len(values), WIDTH):
            store(values, k, math.nan)
        derivatives = counts, pass_gradient, pass_occupancy
        if not is_smooth:
            compute_constant_entries(term, rates, derivatives)
        elif not call_solver((ints, floats, work, rates, gradient), is_second_pass):
            return -math.inf
        if is_second_pass:
            break

        for k in range(entry_count, len(values)):
            probability = 1.0
            index = k - entry_count
            if index < len(membership):
                probability = 0.0
                row, code = index % n * n, index - index % n
                for observed in range(n):
                    probability += membership[code + observed] * emissions[row + observed]
            elif is_hidden and index < len(membership) + len(emissions) - n * n:
                probability = emissions[n * n + index - len(membership)]
            if not 0 <= probability < 2:
                return -math.inf
            values[k] = probability if probability > 1e-300 else 1.0
            log_scales[k] = 0.0 if probability > 1e-300 else f.LOG_ZERO
        accumulator = splat(0.0)
        for k in range(0, len(values), WIDTH):
            store(log_factors, k, log(load(values, k)) + load(log_scales, k))
            accumulator = accumulator + load(weights, k) * load(log_factors, k)
        log_likelihood = reduce_sum(accumulator) + (
            run_forward(ints, floats, work) if is_hidden else 0.0
        )
        if not 0.1 * f.LOG_ZERO < log_likelihood < math.inf:
            clear(gradient, 0, len(gradient))
            return -math.inf
        if is_hidden and len(gradient):
            run_backward(ints, floats, work)
            for index in range(len(membership) + len(emissions) - n * n):
                k = entry_count + index
                if not counts[k]:
                    continue
                cotangent = counts[k] * math.exp(-log_factors[k])
                if index >= len(membership):
                    emissions_gradient[n * n + index - len(membership)] += cotangent
                    continue
                row, code = index % n * n, index - index % n
                for observed in range(n):
                    emissions_gradient[row + observed] += cotangent * membership[code + observed]
    return log_likelihood


@allocating_kernel
def compute_log_likelihood_from_rates(
    ints: ndarray,
    floats: ndarray,
    rates: ndarray,
    emissions: ndarray,
    needs_gradient: bool,
    work: ndarray,
) -> tuple[float, ndarray, ndarray, ndarray]:
    """Check shapes, and return the log-likelihood, its two gradients and the work array.

    If `work` is too short for the term, another is allocated, which can cost more than the rest.
    """
    # The header holds two integers for each field, and work regions are numbered last.
    header_size = 2 * (f.REACHABILITY + 1)
    if len(ints) < header_size:
        raise ValueError("`ints` is shorter than the header of a packed term.")
    float_count = 0
    for field in f.FLOAT_FIELDS:
        float_count += ints[2 * field + 1]
    packed_size = header_size
    for field in range(f.LOG_FACTOR):
        packed_size += ints[2 * field + 1]
    if len(floats) != float_count or len(ints) + len(floats) != packed_size:
        raise ValueError("The lengths of `ints` and `floats` do not match the term's header.")
    pattern_count, m = rates.shape
    expected = get_field(ints, ints, f.INPUT_SHAPES)
    if pattern_count != expected[0] or m != expected[1]:
        raise ValueError(
            "`rates` needs a row for each covariate pattern in the data, and a "
            "column for each transition."
        )
    if emissions.shape[0] != expected[2] or emissions.shape[1] != expected[3]:
        raise ValueError("The emission and initial probabilities do not match the data's states.")
    is_smooth = has_smooth_rates(ints)
    padded_rates = np.zeros(pattern_count * pad_length(m))
    padded_gradient = np.zeros(len(padded_rates) if needs_gradient else 0)
    gradient, emissions_gradient = np.zeros(rates.shape), np.zeros(emissions.shape)
    for pattern in range(pattern_count):
        for edge in range(m):
            rate = rates[pattern, edge]
            padded_rates[pattern * pad_length(m) + edge] = (
                math.log(rate + _MIN_RATE) if is_smooth else rate
            )
    work_size = ints[2 * f.REACHABILITY] + ints[2 * f.REACHABILITY + 1]
    if len(work) < work_size:
        work = simd.allocate_aligned(work_size)
    flat_emissions, flat_gradient = emissions.ravel(), emissions_gradient.ravel()
    log_likelihood = compute_term_log_likelihood(
        ints,
        floats,
        padded_rates,
        flat_emissions,
        padded_gradient,
        flat_gradient,
        np.empty(0),
        work,
    )
    for pattern in range(pattern_count if needs_gradient else 0):
        for edge in range(m):
            gradient[pattern, edge] = padded_gradient[pattern * pad_length(m) + edge]
            if is_smooth:
                gradient[pattern, edge] /= rates[pattern, edge] + _MIN_RATE
    return log_likelihood, gradient, emissions_gradient, work
