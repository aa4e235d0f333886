"""P(t), its integrals and its limit, for a batch of generators.

`chains` holds `generators` (batch, periods, n, n), of which only positive off-diagonal entries are
read; `is_stopped` (n), the states made absorbing; and `initial` (1 or batch, rows, n), the
distributions at time 0. `ctmc.quantities.projection.Projection` validates these shapes.

`steps` holds each step's period, duration, output mask and span. A result is appended to the flat
array `out` after each masked step. Stores are vectors, so `out` needs WIDTH entries of padding.
"""

import math

import numpy as np
from numpy import ndarray

from . import expm
from .expm import FIRST_POWER, SHIFTED, TAYLOR_DEGREE, compute_expm, multiply_rows
from .jit import inner_kernel, kernel
from .simd import WIDTH, add_at, allocate_aligned, clear, load, minimum, pad_length, splat, store

type Chains = tuple[ndarray, ndarray, ndarray]
type Steps = tuple[ndarray, ndarray, ndarray, ndarray]
type Options = tuple[int, float, ndarray, ndarray]

# Kinds of total: the distribution, the time in each state, entries to it, and transition counts.
END, TIME, ENTRIES, TRANSITIONS = range(4)

# Slots of this module, counted from the end of those of `compute_expm`.
_CURRENT, _NEXT, _TERM, _NEXT_TERM, _OCCUPANCY, _SUM, _WEIGHTS = range(7)


def allocate_workspace(n: int) -> ndarray:
    """Allocate the `work` of `propagate` and `integrate`."""
    extra_size = (_WEIGHTS + 3) * n * pad_length(n) + 128
    return allocate_aligned.py_func(expm.get_expm_workspace_size(n) + extra_size)


@kernel
def find_invalid_row(rows: ndarray, tolerance: float) -> int:
    """Return the index of the first invalid row among the stacked rows of generators, or -1."""
    n = rows.shape[1]
    if n == 0:
        raise ValueError("`rows` must have at least one column.")
    column = 0
    for row in range(len(rows)):
        row_sum = absolute_sum = 0.0
        diagonal = rows[row, np.uintp(column)]
        for j in range(n):
            row_sum += rows[row, j]
            absolute_sum += abs(rows[row, j])
        exit_rate = (absolute_sum + row_sum) / 2 - (diagonal if diagonal > 0 else 0.0)
        negative_sum = (absolute_sum - row_sum) / 2 + (diagonal if diagonal < 0 else 0.0)
        sums_to_zero = abs(row_sum) <= tolerance * exit_rate + 1e-14
        if not (sums_to_zero and negative_sum <= 1e-12 * exit_rate + 1e-14 and exit_rate < np.inf):
            return row
        column = column + 1 if column + 1 < n else 0
    return -1


@inner_kernel
def _load_generator(work: ndarray, generator: ndarray, is_stopped: ndarray) -> float:
    """Fill slot GENERATOR, and return the largest exit rate."""
    n = len(generator)
    width = pad_length(n)
    max_rate = 0.0
    for i in range(n):
        exit_rate = 0.0
        for j in range(n):
            rate = generator[i, j] if generator[i, j] > 0 and j != i and not is_stopped[i] else 0.0
            work[np.uintp(i * width + j)] = rate
            exit_rate += rate
        work[np.uintp(i * width + i)] = -exit_rate
        max_rate = exit_rate if exit_rate > max_rate else max_rate
    return max_rate


@inner_kernel
def _load_rows(work: ndarray, offset: int, rows: ndarray) -> None:
    for i in range(rows.shape[0]):
        for j in range(rows.shape[1]):
            work[np.uintp(offset + i * pad_length(rows.shape[1]) + j)] = rows[i, j]


@inner_kernel
def _add_scaled(work: ndarray, length: int, out: int, source: int, scale: float) -> None:
    for offset in range(0, length, WIDTH):
        add_at(work, out + offset, load(work, source + offset) * scale)


@inner_kernel
def _write_rows(
    work: ndarray, n: int, row_count: int, source: int, out: ndarray, offset: int, limit: float
) -> int:
    for i in range(row_count):
        for column in range(0, n, WIDTH):
            vector = load(work, source + i * pad_length(n) + column)
            store(out, offset + i * n + column, minimum(vector, limit))
    return offset + row_count * n


@inner_kernel
def _compute_partial_step(
    work: ndarray, n: int, out: int, fraction: float, event_count: float
) -> None:
    """Compute P over a `fraction` of the base step, from the powers of the shifted generator."""
    size = n * pad_length(n)
    factor = math.exp(-event_count * fraction)
    for offset in range(0, size, WIDTH):
        series = splat(0.0)
        for k in range(TAYLOR_DEGREE - 1, -1, -1):
            series = (series + load(work, (SHIFTED + k) * size + offset)) * fraction
        store(work, out + offset, series * factor)
    for i in range(n):
        work[np.uintp(out + i * pad_length(n) + i)] += factor


@kernel
def propagate(work: ndarray, chains: Chains, steps: Steps, out: ndarray) -> bool:
    """Write the distributions after each masked step; return False if rate times time overflows.

    One exponential over a span gives P at every halving of it, and each shorter step is a product
    of those.
    """
    generators, is_stopped, initial = chains
    periods, durations, output_mask, spans = steps
    row_count, n = initial.shape[1:]
    size = n * pad_length(n)
    base = (expm.get_expm_workspace_size(n) // size + 1) * size
    current = base + _CURRENT * size
    scratch = base + _NEXT * size
    partial = base + _TERM * size
    out_offset = 0
    for index in range(len(generators)):
        _load_rows(work, current, initial[index if len(initial) > 1 else 0])
        last_slot = 0
        max_rate = base_step = 0.0
        has_powers = False
        for step in range(len(durations)):
            if step == 0 or periods[step] != periods[step - 1] or spans[step] != spans[step - 1]:
                max_rate = _load_generator(work, generators[index, periods[step]], is_stopped)
                last_slot, _ = compute_expm(work, n, spans[step], False, n - 1)
                if last_slot < 0:
                    return False
                base_step = math.ldexp(spans[step], FIRST_POWER - last_slot)
                has_powers = False
            remaining = durations[step]
            length = spans[step]
            for slot in range(last_slot, FIRST_POWER - 1, -1):
                if remaining == 0:
                    break
                if remaining >= length:
                    multiply_rows(work, n, row_count, scratch, current, slot * size, 1.0)
                    current, scratch = scratch, current
                    remaining -= length
                length *= 0.5
            if remaining > 0:
                for k in range(TAYLOR_DEGREE if has_powers else 1, TAYLOR_DEGREE):
                    power = (SHIFTED + k) * size
                    multiply_rows(work, n, n, power, power - size, SHIFTED * size, 1 / (k + 1))
                has_powers = True
                _compute_partial_step(work, n, partial, remaining / base_step, max_rate * base_step)
                multiply_rows(work, n, row_count, scratch, current, partial, 1.0)
                current, scratch = scratch, current
            if output_mask[step]:
                out_offset = _write_rows(work, n, row_count, current, out, out_offset, 1.0)
    return True


@inner_kernel
def _sum_series(
    work: ndarray,
    n: int,
    row_count: int,
    base: int,
    term_count: int,
    event_count: float,
    length: float,
) -> None:
    """Put one short step's discounted distributions in _NEXT, and their integral in _OCCUPANCY.

    `event_count` is the largest exit rate plus the discount rate, times `length`.
    """
    size, block = n * pad_length(n), row_count * pad_length(n)
    term = base + _TERM * size
    scratch = base + _NEXT_TERM * size
    weights = base + _WEIGHTS * size
    # Weight k is the integral of u^k exp(event_count (1 - u)) on (0, 1), by a stable recurrence.
    weight = 0.0
    addend = 1.0 / (term_count + 1)
    k = term_count + 1
    while addend > 1e-17 * weight:
        weight += addend
        addend *= event_count / (k + 1)
        k += 1
    work[weights + term_count] = weight
    for k in range(term_count, 0, -1):
        work[weights + k - 1] = (1 + event_count * work[weights + k]) * (1 / k)
    for slot in (_NEXT, _TERM, _OCCUPANCY):
        clear(work, base + slot * size, block)
    _add_scaled(work, block, term, base + _CURRENT * size, 1.0)
    factor = math.exp(-event_count)
    for k in range(term_count + 1):
        if k:
            multiply_rows(work, n, row_count, scratch, term, SHIFTED * size, 1.0)
            term, scratch = scratch, term
            factor /= k
        _add_scaled(work, block, base + _NEXT * size, term, factor)
        scale = factor * length * work[weights + k]
        _add_scaled(work, block, base + _OCCUPANCY * size, term, scale)


@inner_kernel
def _integrate_short_step(
    work: ndarray,
    n: int,
    row_count: int,
    base: int,
    max_rate: float,
    discount_rate: float,
    duration: float,
) -> None:
    size = n * pad_length(n)
    clear(work, SHIFTED * size, size)
    _add_scaled(work, size, SHIFTED * size, 0, duration)
    for i in range(n):
        offset = i * pad_length(n) + i
        work[SHIFTED * size + offset] = (work[offset] + max_rate) * duration
    term_count = 0
    tail = 1.0
    # A path through every state needs n - 1 terms, however improbable it is.
    while tail > 1e-16 or term_count < n + 4:
        term_count += 1
        tail *= max_rate * duration / term_count
    _sum_series(
        work, n, row_count, base, term_count, (max_rate + discount_rate) * duration, duration
    )


@inner_kernel
def _integrate_long_step(
    work: ndarray,
    n: int,
    row_count: int,
    base: int,
    max_rate: float,
    discount_rate: float,
    duration: float,
) -> bool:
    """Integrate over `duration` by doubling: S(2h) = S(h) + exp(-discount_rate h) S(h) P(h)."""
    size, block = n * pad_length(n), row_count * pad_length(n)
    occupancy = base + _OCCUPANCY * size
    term = base + _TERM * size
    last_slot, _ = compute_expm(work, n, duration, False, n - 1)
    if last_slot < 0:
        return False
    length = math.ldexp(duration, FIRST_POWER - last_slot)
    _sum_series(
        work, n, row_count, base, TAYLOR_DEGREE, (max_rate + discount_rate) * length, length
    )
    for slot in range(FIRST_POWER, last_slot):
        multiply_rows(work, n, row_count, term, occupancy, slot * size, 1.0)
        _add_scaled(work, block, occupancy, term, math.exp(-discount_rate * length))
        length *= 2
    discount = math.exp(-discount_rate * duration)
    current, result = base + _CURRENT * size, base + _NEXT * size
    multiply_rows(work, n, row_count, result, current, last_slot * size, discount)
    return True


@inner_kernel
def _add_totals(
    work: ndarray, n: int, row_count: int, base: int, total_kind: int, counts: ndarray
) -> None:
    """Add one step's totals to _SUM or, for TRANSITIONS, to `counts`."""
    width = pad_length(n)
    size = n * width
    occupancy = base + _OCCUPANCY * size
    for i in range(n):
        work[i * width + i] = 0.0
    if total_kind == ENTRIES:
        multiply_rows(work, n, row_count, base + _TERM * size, occupancy, 0, 1.0)
        occupancy = base + _TERM * size
    if total_kind != TRANSITIONS:
        _add_scaled(work, row_count * width, base + _SUM * size, occupancy, 1.0)
        return
    for row in range(row_count):
        for i in range(n):
            for column in range(0, width, WIDTH):
                offset = (row * n + i) * width + column
                time = work[occupancy + row * width + i]
                add_at(counts, offset, time * load(work, i * width + column))


@kernel
def integrate(work: ndarray, chains: Chains, steps: Steps, options: Options, out: ndarray) -> bool:
    """Write discounted totals up to each masked step; return False if rate times time overflows.

    `options` holds the kind of total, the continuous discount rate, a buffer of rows * n padded
    rows, and an array like `out` for the final discounted distributions.
    """
    generators, is_stopped, initial = chains
    periods, durations, output_mask, _ = steps
    total_kind, discount_rate, counts, final = options
    row_count, n = initial.shape[1:]
    size, block = n * pad_length(n), row_count * pad_length(n)
    base = (expm.get_expm_workspace_size(n) // size + 1) * size
    current = base + _CURRENT * size
    out_offset = 0
    for index in range(len(generators)):
        _load_rows(work, current, initial[index if len(initial) > 1 else 0])
        clear(work, base + _SUM * size, block)
        clear(counts, 0, len(counts))
        for step in range(len(durations)):
            max_rate = _load_generator(work, generators[index, periods[step]], is_stopped)
            # The discount factor underflows beyond exp(-750).
            duration = durations[step]
            if discount_rate * duration >= 750:
                duration = 750 / discount_rate
            if (max_rate + discount_rate) * duration <= 1.0:
                _integrate_short_step(work, n, row_count, base, max_rate, discount_rate, duration)
            elif not _integrate_long_step(
                work, n, row_count, base, max_rate, discount_rate, duration
            ):
                return False
            clear(work, current, block)
            _add_scaled(work, block, current, base + _NEXT * size, 1.0)
            if total_kind != END:
                _add_totals(work, n, row_count, base, total_kind, counts)
            if output_mask[step] and total_kind == TRANSITIONS:
                out_offset = _write_rows(counts, n, row_count * n, 0, out, out_offset, np.inf)
            elif output_mask[step]:
                source, limit = (
                    (current, 1.0) if total_kind == END else (base + _SUM * size, np.inf)
                )
                out_offset = _write_rows(work, n, row_count, source, out, out_offset, limit)
        _write_rows(work, n, row_count, current, final, index * row_count * n, 1.0)
    return True


@kernel
def eliminate_states(rates: ndarray, times: ndarray, discount_rates: ndarray) -> None:
    """Run Gauss-Jordan elimination without subtraction (Grassmann, Taksar and Heyman), in place.

    On entry `rates` has a zero diagonal and `times` is the identity. On return an eliminated
    state's rows hold the probability of ending in each retained state, and the time in each state
    until then. One state of each closed class is retained: it has 1 on the diagonal of `rates`, and
    a multiple of its class's stationary distribution in `times`.
    """
    n = rates.shape[1]
    if rates.shape[2] != n or times.shape != rates.shape or discount_rates.shape != rates.shape[:2]:
        raise ValueError("`rates` and `times` need shape (batch, n, n), and discounts (batch, n).")
    for index in range(len(rates)):
        rate, time, discount = rates[index], times[index], discount_rates[index]
        for k in range(n):
            rate[k, k] = 0.0
            exit_rate = discount[k]
            for j in range(n):
                exit_rate += rate[k, j]
            if exit_rate == 0:
                rate[k, k] = 1.0
                continue
            discount[k] /= exit_rate
            for j in range(n):
                rate[k, j] /= exit_rate
                time[k, j] /= exit_rate
            for i in range(n):
                inflow = rate[i, k]
                if inflow > 0:
                    rate[i, k] = 0.0
                    discount[i] += inflow * discount[k]
                    for j in range(n):
                        rate[i, j] += inflow * rate[k, j]
                        time[i, j] += inflow * time[k, j]
