"""Discounted totals from one initial distribution, for eight generators at a time.

The arguments are those of `propagation.integrate`. Each SIMD lane sums its own uniformization
series. Generators with too many events in a step are flagged for scaling and squaring instead.
"""

import math

import numpy as np
from numpy import ndarray

from .jit import inner_kernel, kernel
from .propagation import END, ENTRIES, TRANSITIONS, Chains, Options, Steps
from .simd import WIDTH, add_at, allocate_aligned, clear, exp, load, maximum, splat, store

# Past this many expected events in a step, squaring is cheaper.
_MAX_EVENTS = 128.0
_MAX_TERMS = 256
# `_multiply_row` computes this many entries at once, so rows are padded to a multiple of it.
_BLOCK_SIZE = 5
# Rows of `work`. The rates follow, then the totals, then the weights.
_MAX_EXIT_RATE, _CURRENT, _TERM, _NEXT_TERM, _OCCUPANCY, _RATES = range(6)


@kernel
def _get_row_length(n: int) -> int:
    return (n + _BLOCK_SIZE - 1) // _BLOCK_SIZE * _BLOCK_SIZE * WIDTH


def allocate_workspace(n: int) -> ndarray:
    """Allocate the `work` of `integrate_batched`."""
    size = (_RATES + 2 * n) * _get_row_length(n) + (_MAX_TERMS + n) * WIDTH
    return allocate_aligned.py_func(size)


@inner_kernel
def _load_rates(
    work: ndarray, generators: ndarray, is_stopped: ndarray, first: int, period: int
) -> None:
    """Load WIDTH generators from index `first`, adding the largest exit rate to the diagonal."""
    n = len(is_stopped)
    row_length = _get_row_length(n)
    for lane in range(WIDTH):
        generator = generators[min(first + lane, len(generators) - 1), period]
        for i in range(n):
            for j in range(n):
                work[np.uintp((_RATES + i) * row_length + j * WIDTH + lane)] = generator[i, j]
    max_rate = splat(0.0)
    for i in range(n):
        start = (_RATES + i) * row_length
        exit_rate = splat(0.0)
        store(work, start + i * WIDTH, 0.0)
        for offset in range(start, start + n * WIDTH, WIDTH):
            rate = splat(0.0) if is_stopped[i] else maximum(load(work, offset), 0.0)
            store(work, offset, rate)
            exit_rate = exit_rate + rate
        store(work, start + i * WIDTH, exit_rate)
        max_rate = maximum(exit_rate, max_rate)
    for offset in range(_RATES * row_length, (_RATES + n) * row_length, row_length + WIDTH):
        store(work, offset, max_rate - load(work, offset))
    store(work, _MAX_EXIT_RATE, max_rate)


@inner_kernel
def _multiply_row(work: ndarray, n: int, out: int, source: int, scale: float) -> None:
    """Set the row at `out` to `scale` times the row at `source` times the rates."""
    row_length = _get_row_length(n)
    for column in range(0, row_length, _BLOCK_SIZE * WIDTH):
        a = b = c = d = e = splat(0.0)
        for i in range(n):
            x = load(work, source + i * WIDTH)
            offset = (_RATES + i) * row_length + column
            a, b = a + x * load(work, offset), b + x * load(work, offset + WIDTH)
            c, d = c + x * load(work, offset + 2 * WIDTH), d + x * load(work, offset + 3 * WIDTH)
            e = e + x * load(work, offset + 4 * WIDTH)
        for k, vector in enumerate((a, b, c, d, e)):
            store(work, out + column + k * WIDTH, vector * scale)


@inner_kernel
def _sum_series(
    work: ndarray, n: int, max_event_count: float, discount_rate: float, duration: float
) -> None:
    """Advance _CURRENT by `duration`, and put its discounted integral in _OCCUPANCY."""
    row_length = _get_row_length(n)
    current = _CURRENT * row_length
    term = _TERM * row_length
    scratch = _NEXT_TERM * row_length
    occupancy = _OCCUPANCY * row_length
    weights = (_RATES + 2 * n) * row_length
    event_count = (load(work, _MAX_EXIT_RATE) + discount_rate) * duration
    term_count = 0
    tail = math.exp(-max_event_count)
    while term_count < max_event_count or tail > 1e-16:
        term_count += 1
        tail *= max_event_count / term_count
    # A path through every state needs n - 1 more terms, however improbable it is.
    term_count += n - 1
    # Weight k is the integral of u^k exp(-event_count u) on (0, 1), by a stable recurrence.
    factor = exp(0.0 - event_count)
    weight = splat(0.0)
    addend = factor / (term_count + 1)
    k = term_count + 1
    tail = 1.0
    while tail > 1e-17:
        weight = weight + addend
        addend = addend * (event_count * (1 / (k + 1)))
        k += 1
        tail *= max_event_count / k
    for k in range(term_count, 0, -1):
        store(work, weights + k * WIDTH, weight * duration)
        weight = factor * (1 / k) + event_count * (1 / k) * weight
    for offset in range(0, n * WIDTH, WIDTH):
        store(work, term + offset, load(work, current + offset))
        store(work, occupancy + offset, load(work, current + offset) * weight * duration)
    for k in range(1, term_count + 1):
        _multiply_row(work, n, scratch, term, duration / k)
        term, scratch = scratch, term
        weight = load(work, weights + k * WIDTH)
        for offset in range(0, n * WIDTH, WIDTH):
            vector = load(work, term + offset)
            add_at(work, current + offset, vector)
            add_at(work, occupancy + offset, vector * weight)
    for offset in range(current, current + n * WIDTH, WIDTH):
        store(work, offset, load(work, offset) * factor)


@inner_kernel
def _add_totals(work: ndarray, n: int, total_kind: int) -> None:
    """Add one step's totals, which have one row or, for TRANSITIONS, a row for each origin."""
    row_length = _get_row_length(n)
    for i in range(n):
        occupancy = load(work, _OCCUPANCY * row_length + i * WIDTH)
        totals = (_RATES + n + (i if total_kind == TRANSITIONS else 0)) * row_length
        if total_kind not in (ENTRIES, TRANSITIONS):
            add_at(work, totals + i * WIDTH, occupancy)
            continue
        for offset in range(0, n * WIDTH, WIDTH):
            if offset != i * WIDTH:
                counts = occupancy * load(work, (_RATES + i) * row_length + offset)
                add_at(work, totals + offset, counts)


@inner_kernel
def _write_rows(work: ndarray, source: int, out: ndarray, first: int, time_index: int) -> None:
    """Copy rows to `out`, which has shape (batch, times, rows, n)."""
    row_count, n = out.shape[2:]
    row_length = _get_row_length(n)
    limit = 1.0 if source == _CURRENT else np.inf
    for lane in range(min(WIDTH, len(out) - first)):
        for i in range(row_count):
            for j in range(n):
                value = work[np.uintp((source + i) * row_length + j * WIDTH + lane)]
                out[np.uintp(first + lane), time_index, i, j] = value if value < limit else limit


@kernel
def integrate_batched(
    work: ndarray, chains: Chains, steps: Steps, options: Options, out: ndarray
) -> None:
    """Write discounted totals up to each masked step.

    `options` holds the kind of total, the continuous discount rate, a flag to set for each
    generator that needs squaring, and an array like `out` for the final discounted distributions.
    """
    generators, is_stopped, initial = chains
    periods, durations, output_mask, _ = steps
    total_kind, discount_rate, needs_squaring, final = options
    batch_size, n = len(generators), len(is_stopped)
    row_length = _get_row_length(n)
    for first in range(0, batch_size, WIDTH):
        for lane in range(WIDTH):
            for j in range(n):
                probability = initial[min(first + lane, len(initial) - 1), 0, j]
                work[np.uintp(_CURRENT * row_length + j * WIDTH + lane)] = probability
        clear(work, (_RATES + n) * row_length, out.shape[2] * row_length)
        time_index = 0
        for step in range(len(durations)):
            if step == 0 or periods[step] != periods[step - 1]:
                _load_rates(work, generators, is_stopped, first, periods[step])
            max_event_count = -1.0
            for lane in range(min(WIDTH, batch_size - first)):
                event_count = (work[_MAX_EXIT_RATE + lane] + discount_rate) * durations[step]
                needs_squaring[first + lane] |= not event_count <= _MAX_EVENTS
                if event_count > max_event_count and not needs_squaring[first + lane]:
                    max_event_count = event_count
            if max_event_count < 0:
                break
            _sum_series(work, n, max_event_count, discount_rate, durations[step])
            if total_kind != END:
                _add_totals(work, n, total_kind)
            if output_mask[step]:
                source = _CURRENT if total_kind == END else _RATES + n
                _write_rows(work, source, out, first, time_index)
                time_index += 1
        _write_rows(work, _CURRENT, final, first, 0)
