"""Entries and their gradient for few generators, each needed at many times.

A *curve* is the entries of one source and column, in order of time. By uniformization, it is an
exponential times one polynomial with non-negative coefficients, which is evaluated for a *block* of
WIDTH times at once. Its relative truncation error increases with time, so only a block's last entry
is checked. A block that fails is left as NaN, for matrix_entries.py.

POWERS has a row for each power of the jump matrix. A row has a vector, with one lane per source,
for each state and then for the inflow to each state.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from . import fields as f
from . import latent_fields as lf
from .jit import inlined_kernel, inner_kernel, kernel, merged_kernel
from .packing import DerivativeArrays, TermArrays, get_field, get_slice
from .simd import WIDTH, add_at, clear, load, maximum, minimum, reduce_sum, splat, store

# The exponential of this number must be finite, with room to spare.
MAX_EVENTS = 600.0
_TOLERANCE = 1e-12
_MIN_VALUE = 1e-200
# Terms are taken four at a time, as independent chains of multiplications.
_UNROLL = 4
_LANE_MASKS = np.repeat([1.0, 0.0], WIDTH)


@kernel
def get_max_term_count(event_count: float, depth: int) -> int:
    """Return a count beyond which Poisson terms are under 1e-18, plus a path's `depth`."""
    return (int(event_count + 10 * math.sqrt(event_count)) + depth + 20) & -_UNROLL


def get_polynomial_work_sizes(n: int, m: int, factor_count: int) -> dict[int, int]:
    """Return the lengths of the work regions, for `n` states and `m` transitions."""
    row_count = get_max_term_count.py_func(MAX_EVENTS, n) + 1
    return {
        **dict.fromkeys((lf.POLYNOMIAL_VALUE, lf.TERM_COUNT), factor_count),
        **dict.fromkeys((lf.POISSON_WEIGHTS, lf.COEFFICIENTS), WIDTH * row_count),
        **dict.fromkeys((lf.POWERS, lf.POWER_ADJOINTS), WIDTH * row_count * 2 * n),
        lf.COTANGENTS: 2 * factor_count,
        lf.JUMP_PROBABILITIES: WIDTH * (m + n + 2),
    }


@inner_kernel
def compute_polynomial_entries(
    term: TermArrays, rates: ndarray, derivatives: DerivativeArrays
) -> int:
    """Compute the entries, and return the number of blocks left as NaN.

    With a gradient, add their derivatives instead; that must follow a call without one.
    """
    ints, _, work = term
    weights, gradient, _ = derivatives
    curve_starts = get_field(ints, ints, lf.SOURCE_CURVE_START)
    source_count = len(curve_starts) - 1
    stride = 2 * WIDTH * (len(get_field(ints, ints, f.OUT_START)) - 1)
    failure_count = 0
    for first in range(0, source_count, WIDTH):
        sources = first, min(WIDTH, source_count - first)
        term_count = _compute_jump_probabilities(term, rates, sources)
        # With one vector of sources, the powers of the first call remain.
        if source_count > WIDTH or not len(gradient):
            _compute_jump_powers(term, sources, term_count)
        if len(gradient):
            clear(get_field(ints, work, lf.POWER_ADJOINTS), 0, (term_count + 1) * stride)
        for lane in range(sources[1]):
            for curve in range(curve_starts[first + lane], curve_starts[first + lane + 1]):
                if len(gradient):
                    failure_count += _compute_cotangents(term, curve, lane, weights)
                    _backpropagate_curve(term, curve, lane)
                else:
                    failure_count += _evaluate_curve(term, curve, lane, term_count)
        if len(gradient):
            _backpropagate_powers(term, sources, term_count, gradient)
    return failure_count


@inlined_kernel
def _get_rate_offset(ints: ndarray, source: int) -> int:
    """Return the index in the rates of a source's first transition."""
    entry = get_field(ints, ints, f.SOURCE_START)[source]
    width = (len(get_field(ints, ints, f.ORIGINS)) + WIDTH - 1) & -WIDTH
    return get_field(ints, ints, f.ENTRY_PATTERN)[entry] * width


@merged_kernel
def _compute_jump_probabilities(term: TermArrays, rates: ndarray, sources: tuple[int, int]) -> int:
    """Fill JUMP_PROBABILITIES, and return the number of powers that the sources can need.

    It has a vector for each transition and each diagonal entry, then the uniformization rate, and
    then the *span*: the time to which the polynomials' argument is relative.
    """
    ints, floats, work = term
    first, lane_count = sources
    origins, matrix = get_field(ints, ints, f.ORIGINS), get_field(ints, work, lf.JUMP_PROBABILITIES)
    diagonal, end = WIDTH * len(origins), len(matrix) - 2 * WIDTH
    clear(matrix, 0, len(matrix))
    for lane in range(lane_count):
        row = _get_rate_offset(ints, first + lane)
        for edge in range(len(origins)):
            matrix[WIDTH * edge + lane] = rates[row + edge]
            matrix[diagonal + WIDTH * origins[edge] + lane] += rates[row + edge]
    max_rate = splat(1e-100)
    for offset in range(diagonal, end, WIDTH):
        max_rate = maximum(load(matrix, offset), max_rate)
    for offset in range(0, end, WIDTH):
        rate = load(matrix, offset)
        store(matrix, offset, (rate if offset < diagonal else max_rate - rate) / max_rate)
    store(matrix, end, max_rate)
    term_count = 0
    for lane in range(lane_count):
        horizon = get_field(ints, floats, f.SOURCE_HORIZON)[first + lane]
        span = min(horizon, MAX_EVENTS / matrix[end + lane])
        matrix[end + WIDTH + lane] = span
        depth = get_field(ints, ints, f.SOURCE_DEPTH)[first + lane]
        term_count = max(term_count, get_max_term_count(span * matrix[end + lane], depth))
    return term_count


@merged_kernel
def _compute_jump_powers(term: TermArrays, sources: tuple[int, int], term_count: int) -> None:
    """Fill POWERS and POISSON_WEIGHTS, which omit the exponential, up to row `term_count`."""
    ints, _, work = term
    origins, destinations = get_field(ints, ints, f.ORIGINS), get_field(ints, ints, f.DESTINATIONS)
    matrix, powers = get_field(ints, work, lf.JUMP_PROBABILITIES), get_field(ints, work, lf.POWERS)
    poisson_weights = get_field(ints, work, lf.POISSON_WEIGHTS)
    size, diagonal = WIDTH * (len(get_field(ints, ints, f.OUT_START)) - 1), WIDTH * len(origins)
    event_counts = load(matrix, diagonal + size) * load(matrix, diagonal + size + WIDTH)
    clear(powers, 0, 2 * size * (term_count + 1))
    for lane in range(sources[1]):
        entry = get_field(ints, ints, f.SOURCE_START)[sources[0] + lane]
        powers[WIDTH * get_field(ints, ints, f.ENTRY_ORIGIN)[entry] + lane] = 1.0
    store(poisson_weights, 0, 1.0)
    for k in range(term_count):
        weight = load(poisson_weights, WIDTH * k) * (event_counts * (1 / (k + 1)))
        store(poisson_weights, WIDTH * (k + 1), weight)
        row = 2 * size * k
        for edge in range(np.uintp(len(origins))):
            flow = load(powers, row + WIDTH * origins[edge]) * load(matrix, WIDTH * np.intp(edge))
            add_at(powers, row + 3 * size + WIDTH * destinations[edge], flow)
        for cell in range(0, size, WIDTH):
            staying = load(powers, row + cell) * load(matrix, diagonal + cell)
            store(powers, row + 2 * size + cell, staying + load(powers, row + 3 * size + cell))


@merged_kernel
def _backpropagate_powers(
    term: TermArrays, sources: tuple[int, int], term_count: int, gradient: ndarray
) -> None:
    """Add the derivatives for the rates to `gradient`, from POWER_ADJOINTS."""
    ints, _, work = term
    origins, destinations = get_field(ints, ints, f.ORIGINS), get_field(ints, ints, f.DESTINATIONS)
    matrix, powers = get_field(ints, work, lf.JUMP_PROBABILITIES), get_field(ints, work, lf.POWERS)
    adjoints = get_field(ints, work, lf.POWER_ADJOINTS)
    size, diagonal = WIDTH * (len(get_field(ints, ints, f.OUT_START)) - 1), WIDTH * len(origins)
    for row in range(2 * size * (term_count - 1), -1, -2 * size):
        for cell in range(0, size, WIDTH):
            adjoint = load(adjoints, row + 2 * size + cell)
            add_at(adjoints, row + 3 * size + cell, adjoint)
            add_at(adjoints, row + cell, adjoint * load(matrix, diagonal + cell))
        for edge in range(np.uintp(len(origins))):
            adjoint = load(adjoints, row + 3 * size + WIDTH * destinations[edge])
            probability = load(matrix, WIDTH * np.intp(edge))
            add_at(adjoints, row + WIDTH * origins[edge], adjoint * probability)
    scores = get_field(ints, work, lf.COEFFICIENTS)
    for edge in range(len(origins)):
        origin, inflow = WIDTH * origins[edge], size + WIDTH * destinations[edge]
        sums = splat(0.0)
        for row in range(2 * size, 2 * size * term_count + 1, 2 * size):
            difference = load(adjoints, row + inflow) - load(adjoints, row + origin)
            sums = sums + load(powers, row - 2 * size + origin) * difference
        store(scores, 0, sums / load(matrix, diagonal + size))
        for lane in range(sources[1]):
            gradient[_get_rate_offset(ints, sources[0] + lane) + edge] += scores[lane]


@inlined_kernel
def _locate_curve(term: TermArrays, curve: int, lane: int) -> tuple[int, int, float, float]:
    """Return the index in POWERS of the first coefficient, the stride, the rate and the span."""
    ints, _, work = term
    matrix = get_field(ints, work, lf.JUMP_PROBABILITIES)
    column = get_field(ints, ints, f.ENTRY_COLUMN)[get_field(ints, ints, lf.CURVE_START)[curve]]
    stride = 2 * WIDTH * (len(get_field(ints, ints, f.OUT_START)) - 1)
    # The inflow from a power is in the next row.
    index = WIDTH * column + lane + (stride if 2 * WIDTH * column >= stride else 0)
    return index, stride, matrix[len(matrix) - 2 * WIDTH + lane], matrix[len(matrix) - WIDTH + lane]


@inlined_kernel
def _evaluate_polynomial(coefficients: ndarray, count: int, x: Any, last: float) -> Any:
    """Return the polynomial of `count` coefficients at `x`, and `last` to the power of `count`."""
    square = x * x
    step, last_step = square * square, (last * last) * (last * last)
    a = b = c = d = splat(0.0)
    power = 1.0
    for k in range(count - _UNROLL, -1, -_UNROLL):
        group = get_slice(coefficients, k, _UNROLL)
        a = a * step + group[0]
        b = b * step + group[1]
        c = c * step + group[2]
        d = d * step + group[3]
        power *= last_step
    return (a + b * x) + (c + d * x) * square, power


@merged_kernel
def _evaluate_curve(term: TermArrays, curve: int, lane: int, max_count: int) -> int:
    """Fill a curve's entries and each block's TERM_COUNT; return the number of failed blocks."""
    ints, floats, work = term
    starts, times = get_field(ints, ints, lf.CURVE_START), get_field(ints, floats, lf.PADDED_TIME)
    powers, coefficients = get_field(ints, work, lf.POWERS), get_field(ints, work, lf.COEFFICIENTS)
    poisson_weights = get_field(ints, work, lf.POISSON_WEIGHTS)
    polynomials = get_field(ints, work, lf.POLYNOMIAL_VALUE)
    values, log_scales = get_field(ints, work, f.VALUE), get_field(ints, work, f.LOG_SCALE)
    term_counts = get_field(ints, work, lf.TERM_COUNT)
    index, stride, max_rate, span = _locate_curve(term, curve, lane)
    scale = max_rate if index >= stride else 1.0
    inverse_span = 1 / span
    count = filled_count = failure_count = 0
    for entry in range(starts[curve], starts[curve + 1], WIDTH):
        last = np.uintp(min(entry + WIDTH, starts[curve + 1]) - 1)
        event_count, last_x = max_rate * times[last], times[last] * inverse_span
        x = minimum(load(times, entry) * inverse_span, last_x)
        is_accurate = False
        if times[last] <= span:
            count = max(count, int(event_count + 7 * math.sqrt(event_count) + 10) & -_UNROLL)
        while times[last] <= span and count <= max_count:
            for k in range(filled_count, count):
                weight = poisson_weights[np.uintp(WIDTH * k + lane)]
                coefficients[np.uintp(k)] = powers[np.uintp(index + k * stride)] * weight
            filled_count = count
            polynomial, power = _evaluate_polynomial(coefficients, count, x, last_x)
            store(polynomials, entry, polynomial)
            store(values, entry, polynomial * scale)
            error = power * poisson_weights[np.uintp(WIDTH * count + lane)]
            is_accurate = error < _TOLERANCE * polynomials[last]
            if is_accurate or count == max_count:
                break
            count += _UNROLL
        store(log_scales, entry, load(times, entry) * -max_rate)
        term_counts[np.uintp(entry)] = count
        if not is_accurate or not polynomials[np.uintp(entry)] * min(scale, 1.0) > _MIN_VALUE:
            store(values, entry, math.nan)
            term_counts[np.uintp(entry)] = 0
            failure_count += 1
    return failure_count


@merged_kernel
def _compute_cotangents(term: TermArrays, curve: int, lane: int, weights: ndarray) -> int:
    """Fill COTANGENTS with two vectors for each block: its cotangents and its arguments.

    Failed blocks get zeros, and their VALUE is set to NaN. Returns their number.
    """
    ints, floats, work = term
    starts, times = get_field(ints, ints, lf.CURVE_START), get_field(ints, floats, lf.PADDED_TIME)
    polynomials = get_field(ints, work, lf.POLYNOMIAL_VALUE)
    cotangents = get_field(ints, work, lf.COTANGENTS)
    inverse_span = 1 / _locate_curve(term, curve, lane)[3]
    failure_count = 0
    for entry in range(starts[curve], starts[curve + 1], WIDTH):
        length = min(WIDTH, starts[curve + 1] - entry)
        if not get_field(ints, work, lf.TERM_COUNT)[np.uintp(entry)]:
            for k in range(entry, entry + length):
                get_field(ints, work, f.VALUE)[k] = math.nan
            failure_count += 1
            length = 0
        counts = load(weights, entry) * load(_LANE_MASKS, WIDTH - length)
        offset = 2 * (entry - starts[curve])
        store(cotangents, offset, counts / maximum(load(polynomials, entry), _MIN_VALUE))
        store(cotangents, offset + WIDTH, minimum(load(times, entry) * inverse_span, 1.0))
    return failure_count


@merged_kernel
def _backpropagate_curve(term: TermArrays, curve: int, lane: int) -> None:
    """Fill a curve's POWER_ADJOINTS, from COTANGENTS."""
    ints, _, work = term
    starts, cotangents = get_field(ints, ints, lf.CURVE_START), get_field(ints, work, lf.COTANGENTS)
    adjoints = get_field(ints, work, lf.POWER_ADJOINTS)
    poisson_weights = get_field(ints, work, lf.POISSON_WEIGHTS)
    length = starts[curve + 1] - starts[curve]
    term_counts = get_slice(get_field(ints, work, lf.TERM_COUNT), starts[curve], length)
    index, stride, _, _ = _locate_curve(term, curve, lane)
    first = k = 0
    while True:
        while first < length and term_counts[np.uintp(first)] <= k:
            first += WIDTH
        if first >= length:
            return
        a = b = c = d = splat(0.0)
        for offset in range(2 * first, 2 * length, 2 * WIDTH):
            cotangent, x = load(cotangents, offset), load(cotangents, offset + WIDTH)
            square = x * x
            shifted = cotangent * square
            a = a + cotangent
            b = b + cotangent * x
            c = c + shifted
            d = d + shifted * x
            store(cotangents, offset, shifted * square)
        for total in (reduce_sum(a), reduce_sum(b), reduce_sum(c), reduce_sum(d)):
            weight = poisson_weights[np.uintp(WIDTH * k + lane)]
            adjoints[np.uintp(index + k * stride)] = total * weight
            k += 1
