"""Entries and their gradient by uniformization, for many distinct intervals.

P(t) is a Poisson mixture of the powers of the stochastic matrix I + Q / rate, where the
uniformization rate is the largest exit rate. Row vectors are multiplied by that sparse matrix for
eight sources at once, and each entry is a sum of non-negative terms. An entry whose relative
truncation error could exceed 1e-10 is left as NaN, for matrix_entries.py.

`iterates` has a row for each power, with a vector for each *cell*: the states, then the inflow to
each state whose entry times are exact.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from . import fields as f
from .jit import inlined_kernel, inner_kernel
from .packing import DerivativeArrays, TermArrays, get_field, get_slice
from .simd import (
    WIDTH,
    add_at,
    clear,
    compute_powers,
    load,
    load_strided,
    maximum,
    pad_length,
    reduce_sum,
    splat,
    store,
)

type _Buffers = tuple[ndarray, ndarray, ndarray]

MAX_EVENTS = 200.0
_GRID_DENSITY = 8


def _tabulate_term_counts() -> ndarray:
    """For each mean on a grid, find the first Poisson term above it that is below 1e-15."""
    mean = np.arange(1, _GRID_DENSITY * MAX_EVENTS + 2)[:, None] / _GRID_DENSITY
    k = np.arange(1, 400)
    log_term = k * np.log(mean) - np.cumsum(np.log(k)) - mean
    return k[np.argmax((log_term < math.log(1e-15)) & (k > mean), axis=1)]


_TERM_COUNTS = _tabulate_term_counts()
# (k - WIDTH)! / k!, for every term that the largest chain can need.
_FACTORIAL_RATIOS = np.array([1 / math.perm(k, min(k, WIDTH)) for k in range(1024)])


def get_uniformization_workspace_size(n: int, m: int, cell_count: int) -> int:
    """Return the length of UNIFORMIZATION_WORKSPACE, for `n` states and `m` transitions."""
    rows = pad_length(int(_TERM_COUNTS[-1]) + n) + 1
    return WIDTH * (2 * (m + n) + 2 + rows * (2 * cell_count + 1))


@inner_kernel
def compute_series_entries(term: TermArrays, rates: ndarray, derivatives: DerivativeArrays) -> int:
    """Compute every source's entries and add their derivatives; return the count left as NaN."""
    ints, floats, work = term
    weights, gradient, occupancy = derivatives
    origins = get_field(ints, ints, f.ORIGINS)
    source_starts = get_field(ints, ints, f.SOURCE_START)
    patterns = get_field(ints, ints, f.ENTRY_PATTERN)
    entry_origins = get_field(ints, ints, f.ENTRY_ORIGIN)
    depths = get_field(ints, ints, f.SOURCE_DEPTH)
    horizons = get_field(ints, floats, f.SOURCE_HORIZON)
    in_starts = get_field(ints, ints, f.IN_START)
    in_links = get_field(ints, ints, f.IN_LINKS)
    out_starts = get_field(ints, ints, f.OUT_START)
    out_links = get_field(ints, ints, f.OUT_LINKS)
    n = len(out_starts) - 1
    m = len(origins)
    stride = WIDTH * (len(in_starts) - 1)
    buffer = get_field(ints, work, f.UNIFORMIZATION_WORKSPACE)
    diagonal_offset = WIDTH * m
    rate_offset = WIDTH * (m + n)
    # A vector (one lane per source) for each transition, each diagonal entry and the rate.
    matrix = get_slice(buffer, 0, rate_offset + WIDTH)
    matrix_adjoint = get_slice(buffer, rate_offset + WIDTH, rate_offset)
    failure_count = 0
    iterates_offset = len(matrix) + len(matrix_adjoint)
    for first in range(0, len(depths), WIDTH):
        lane_count = len(depths) - first if len(depths) - first < WIDTH else WIDTH
        clear(matrix, 0, len(matrix))
        for lane in range(lane_count):
            row = patterns[source_starts[first + lane]] * pad_length(m)
            for edge in range(m):
                matrix[np.uintp(WIDTH * edge + lane)] = rates[np.uintp(row + edge)]
        _uniformize(origins, n, matrix)
        term_count = 0
        for lane in range(lane_count):
            event_count = matrix[rate_offset + lane] * horizons[first + lane]
            event_count = event_count if event_count < MAX_EVENTS else MAX_EVENTS
            required = _TERM_COUNTS[np.uintp(_GRID_DENSITY * event_count)] + depths[first + lane]
            term_count = term_count if term_count > required else required

        size = (pad_length(term_count) + 1) * stride
        iterates = get_slice(buffer, iterates_offset, size)
        adjoints = get_slice(buffer, iterates_offset + size, size if len(gradient) else 0)
        scratch = get_slice(buffer, iterates_offset + 2 * size, 3 * pad_length(term_count) + WIDTH)
        buffers = iterates, adjoints, scratch
        clear(iterates, 0, stride)
        clear(iterates, (term_count + 1) * stride, size - (term_count + 1) * stride)
        clear(adjoints, 0, len(adjoints))
        for lane in range(lane_count):
            iterates[entry_origins[source_starts[first + lane]] * WIDTH + lane] = 1.0
        for offset in range(0, term_count * stride, stride):
            _multiply_sparse(in_starts, in_links, matrix, iterates, offset, offset + stride, False)
        for lane in range(lane_count):
            source, max_rate = first + lane, matrix[rate_offset + lane]
            failure_count += _evaluate_source(term, weights, source, max_rate, term_count, buffers)
        if not len(gradient):
            continue
        for offset in range(term_count * stride, stride, -stride):
            _multiply_sparse(out_starts, out_links, matrix, adjoints, offset, offset - stride, True)
        length = term_count * stride
        _compute_matrix_adjoint(out_starts, out_links, buffers, length, stride, matrix_adjoint)
        for lane in range(lane_count):
            row = patterns[source_starts[first + lane]] * pad_length(m)
            mean_wait = 1 / matrix[rate_offset + lane]
            for edge in range(m):
                diagonal = matrix_adjoint[np.uintp(diagonal_offset + WIDTH * origins[edge] + lane)]
                off_diagonal = matrix_adjoint[np.uintp(WIDTH * edge + lane)]
                gradient[np.uintp(row + edge)] += mean_wait * (off_diagonal - diagonal)
            for state in range(len(occupancy)):
                occupancy[state] += (
                    mean_wait * matrix_adjoint[diagonal_offset + WIDTH * state + lane]
                )
    return failure_count


@inner_kernel
def _uniformize(origins: ndarray, n: int, matrix: ndarray) -> None:
    """Convert the rates in `matrix` to jump probabilities, and store the uniformization rate."""
    diagonal_offset = WIDTH * len(origins)
    rate_offset = WIDTH * (len(origins) + n)
    for edge in range(len(origins)):
        offset = diagonal_offset + WIDTH * origins[edge]
        add_at(matrix, offset, load(matrix, WIDTH * edge))
    max_rate = splat(1e-100)
    for offset in range(diagonal_offset, rate_offset, WIDTH):
        max_rate = maximum(load(matrix, offset), max_rate)
    mean_wait = 1.0 / max_rate
    for offset in range(0, diagonal_offset, WIDTH):
        store(matrix, offset, load(matrix, offset) * mean_wait)
    for offset in range(diagonal_offset, rate_offset, WIDTH):
        store(matrix, offset, (max_rate - load(matrix, offset)) * mean_wait)
    store(matrix, rate_offset, max_rate)


@inlined_kernel
def _multiply_sparse(
    starts: ndarray,
    links: ndarray,
    matrix: ndarray,
    iterates: ndarray,
    source: int,
    target: int,
    add: bool,
) -> None:
    """Multiply the row at `source` by `matrix`, and set or add to the row at `target`."""
    link = np.uintp(0)
    for cell in range(len(starts) - 1):
        sums = load(iterates, target + WIDTH * cell) if add else splat(0.0)
        end = np.uintp(starts[cell + 1])
        while link < end:
            probability = load(matrix, links[link + np.uintp(1)])
            sums = sums + load(iterates, source + links[link]) * probability
            link += np.uintp(2)
        store(iterates, target + WIDTH * cell, sums)


@inner_kernel
def _compute_matrix_adjoint(
    starts: ndarray,
    links: ndarray,
    buffers: _Buffers,
    length: int,
    stride: int,
    matrix_adjoint: ndarray,
) -> None:
    """Sum, for each link, the iterate at its source times the adjoint at its target."""
    iterates, adjoints, _ = buffers
    clear(matrix_adjoint, 0, len(matrix_adjoint))
    for state in range(len(starts) - 1):
        for link in range(starts[state], starts[state + 1], 2):
            source = WIDTH * state
            target = stride + links[link]
            probability = links[link + 1]
            sums = load(matrix_adjoint, probability)
            while source < length:
                sums = sums + load(iterates, source) * load(adjoints, target)
                source, target = source + stride, target + stride
            store(matrix_adjoint, probability, sums)


@inlined_kernel
def _evaluate_source(
    term: TermArrays,
    weights: ndarray,
    source: int,
    max_rate: float,
    max_term_count: int,
    buffers: _Buffers,
) -> int:
    """Sum the series of one source's entries, with consecutive terms in the SIMD lanes."""
    ints, floats, work = term
    iterates, adjoints, scratch = buffers
    columns = get_field(ints, ints, f.ENTRY_COLUMN)
    times = get_field(ints, floats, f.ENTRY_TIME)
    values, log_scales = get_field(ints, work, f.VALUE), get_field(ints, work, f.LOG_SCALE)
    source_starts = get_field(ints, ints, f.SOURCE_START)
    depth = get_field(ints, ints, f.SOURCE_DEPTH)[source]
    cells = get_field(ints, ints, f.COLUMN_CELL)
    stride = WIDTH * (len(get_field(ints, ints, f.IN_START)) - 1)
    span = get_field(ints, floats, f.SOURCE_HORIZON)[source]
    span = span if max_rate * span < MAX_EVENTS else MAX_EVENTS / max_rate
    # `scratch` holds a column's terms, then their gradient, then the Poisson weights over the span.
    adjoint_offset = pad_length(max_term_count)
    poisson_offset = 2 * pad_length(max_term_count)
    inverse_span = 1 / span
    poisson_weights, eighth_power = _compute_powers(max_rate * span)
    for k in range(0, max_term_count + 1, WIDTH):
        poisson_weights = poisson_weights * load(_FACTORIAL_RATIOS, k)
        store(scratch, poisson_offset + k, poisson_weights)
        poisson_weights = poisson_weights * eighth_power
    entry, end = np.uintp(source_starts[source]), np.uintp(source_starts[source + 1])
    failure_count = 0
    while entry < end:
        column = columns[entry]
        gathered = 0
        is_density = 2 * column >= len(cells)
        column_offset = WIDTH * cells[np.uintp(column)] + (source & (WIDTH - 1))
        column_offset += stride if is_density else 0
        while entry < end and columns[entry] == column:
            event_count = max_rate * times[entry]
            values[entry], log_scales[entry] = math.nan, -event_count
            if times[entry] <= span:
                term_count = pad_length(_TERM_COUNTS[np.uintp(event_count * _GRID_DENSITY)] + depth)
                term_count = term_count if term_count < max_term_count else max_term_count
                while gathered < term_count:
                    terms = load_strided(iterates, column_offset + gathered * stride, stride)
                    store(scratch, gathered, terms * load(scratch, poisson_offset + gathered))
                    store(scratch, adjoint_offset + gathered, 0.0)
                    gathered += WIDTH
                power, eighth_power = _compute_powers(times[entry] * inverse_span)
                sums = splat(0.0)
                scale = 1.0
                for k in range(0, term_count, WIDTH):
                    sums = sums + (load(scratch, k) * power) * scale
                    scale *= eighth_power if k + WIDTH <= term_count else 1.0
                value = reduce_sum(sums)
                if value > 1e10 * scale * scratch[np.uintp(poisson_offset + term_count)] + 1e-200:
                    values[entry] = value * max_rate if is_density else value
                    if len(adjoints):
                        scale = weights[entry] / value
                        for k in range(adjoint_offset, adjoint_offset + term_count, WIDTH):
                            add_at(scratch, k, power * scale)
                            scale *= eighth_power
            failure_count += values[entry] != values[entry]
            entry += np.uintp(1)
        for k in range(gathered if len(adjoints) else 0):
            adjoint = scratch[np.uintp(adjoint_offset + k)] * scratch[np.uintp(poisson_offset + k)]
            adjoints[np.uintp(column_offset + k * stride)] = adjoint
    return failure_count


@inlined_kernel
def _compute_powers(base: float) -> tuple[Any, float]:
    """Return `base` raised to 0, 1, ..., 7 as a vector, and to 8."""
    fourth_power = (base * base) * (base * base)
    return compute_powers(base), fourth_power * fourth_power
