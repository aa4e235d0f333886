"""The matrix exponential of one generator and its gradient, by scaling and squaring.

Adding the largest exit rate to the diagonal makes every entry non-negative, so there is no
cancellation and tiny probabilities keep their relative accuracy.

Matrices are numbered slots of a flat `work`, each with `n` rows of `pad_length(n)` entries,
padded with zeros. Every intermediate result keeps its slot for the reverse pass.
"""

import math

import numpy as np
from numpy import ndarray

from .jit import inner_kernel, kernel
from .simd import (
    HAS_WIDE_REGISTERS,
    WIDTH,
    add_at,
    clear,
    load,
    pad_length,
    reduce_sum,
    splat,
    store,
)

# The Poisson tail beyond TAYLOR_DEGREE is below 1e-16 for a mean of MAX_STEP_EVENTS.
TAYLOR_DEGREE = 8
MAX_STEP_EVENTS = 1 / 16
MAX_EVENTS = 1e60
MAX_SQUARINGS = 205
# With a depth of one, the relative truncation error of a larger entry is below about 1e-11.
MIN_SHALLOW_VALUE = 1e-6

# Slots. FIRST_POWER + k holds the transition matrix over 2^k steps.
GENERATOR, ADJOINT, NEXT_ADJOINT, GRADIENT, SCRATCH, SHIFTED = range(6)
FIRST_POWER = SHIFTED + TAYLOR_DEGREE + 1
SLOT_COUNT = FIRST_POWER + MAX_SQUARINGS + 1

# Rounding errors in the row sums double at each squaring, so they are removed this often.
_NORMALIZATION_PERIOD = 4


@kernel
def get_expm_workspace_size(n: int) -> int:
    """Return the length of `work`: the slots, then the scale factor of each power."""
    return SLOT_COUNT * n * pad_length(n) + pad_length(MAX_SQUARINGS + 2)


@inner_kernel
def _multiply_five_rows(
    work: ndarray, n: int, out: int, left: int, right: int, scale: float
) -> None:
    """Compute five rows of a product, with ten SIMD accumulators. Narrow registers would spill."""
    width = pad_length(n)
    for low in range(0, width, 2 * WIDTH):
        high = low + WIDTH if low + WIDTH < width else low
        a = b = c = d = e = a2 = b2 = c2 = d2 = e2 = splat(0.0)
        for k in range(n):
            lower = load(work, right + k * width + low)
            upper = load(work, right + k * width + high)
            x, y = work[np.uintp(left + k)], work[np.uintp(left + width + k)]
            a, a2, b, b2 = a + x * lower, a2 + x * upper, b + y * lower, b2 + y * upper
            x = work[np.uintp(left + 2 * width + k)]
            y = work[np.uintp(left + 3 * width + k)]
            c, c2, d, d2 = c + x * lower, c2 + x * upper, d + y * lower, d2 + y * upper
            x = work[np.uintp(left + 4 * width + k)]
            e, e2 = e + x * lower, e2 + x * upper
        for row, (lower, upper) in enumerate(((a, a2), (b, b2), (c, c2), (d, d2), (e, e2))):
            store(work, out + row * width + low, lower * scale)
            store(work, out + row * width + high, upper * scale)


@inner_kernel
def multiply_rows(
    work: ndarray, n: int, row_count: int, out: int, left: int, right: int, scale: float
) -> None:
    """Multiply `row_count` rows by a matrix and by `scale`. `out`, `left` and `right` are offsets.

    Rows are processed in blocks, so that each load of the matrix feeds several accumulators.
    """
    width = pad_length(n)
    while HAS_WIDE_REGISTERS and width > WIDTH and row_count >= 5:
        _multiply_five_rows(work, n, out, left, right, scale)
        row_count, out, left = row_count - 5, out + 5 * width, left + 5 * width
    while row_count >= 4:
        for column in range(0, width, WIDTH):
            a = b = c = d = splat(0.0)
            for k in range(n):
                factor = load(work, right + k * width + column)
                a = a + work[np.uintp(left + k)] * factor
                b = b + work[np.uintp(left + width + k)] * factor
                c = c + work[np.uintp(left + 2 * width + k)] * factor
                d = d + work[np.uintp(left + 3 * width + k)] * factor
            for row, vector in enumerate((a, b, c, d)):
                store(work, out + row * width + column, vector * scale)
        row_count, out, left = row_count - 4, out + 4 * width, left + 4 * width
    for offset in range(0, row_count * width, width):
        for column in range(0, width, WIDTH):
            a = splat(0.0)
            for k in range(n):
                factor = load(work, right + k * width + column)
                a = a + work[np.uintp(left + offset + k)] * factor
            store(work, out + offset + column, a * scale)


@inner_kernel
def multiply_slots(
    work: ndarray, n: int, out: int, left: int, right: int, scale: float, add: bool
) -> None:
    """Set slot `out` to, or add to it, `scale` times the product of two other slots."""
    width = pad_length(n)
    size = n * width
    multiply_rows(work, n, n, (SCRATCH if add else out) * size, left * size, right * size, scale)
    for offset in range(0, size if add else 0, WIDTH):
        add_at(work, out * size + offset, load(work, SCRATCH * size + offset))


@inner_kernel
def _normalize_rows(work: ndarray, n: int, slot: int) -> None:
    width = pad_length(n)
    for row in range(slot * n * width, (slot + 1) * n * width, width):
        row_sum = splat(0.0)
        for offset in range(row, row + width, WIDTH):
            row_sum = row_sum + load(work, offset)
        scale = 1.0 / reduce_sum(row_sum)
        for offset in range(row, row + width, WIDTH):
            store(work, offset, load(work, offset) * scale)


@inner_kernel
def compute_expm(
    work: ndarray, n: int, time: float, is_subgenerator: bool, depth: int
) -> tuple[int, float]:
    """Exponentiate `time` times the matrix in slot GENERATOR.

    Returns the slot of the result, or -1 if the largest exit rate times `time` is out of range, and
    its log scale factor. That is zero unless `is_subgenerator` (rows may sum to less than zero).

    Entries that need paths of up to `depth` transitions keep their relative accuracy, however
    small they are; n - 1 covers all. Any entry above MIN_SHALLOW_VALUE keeps it too.
    """
    width = pad_length(n)
    size = n * width
    max_exit_rate = 0.0
    for i in range(n):
        if not -work[i * width + i] <= max_exit_rate:
            max_exit_rate = -work[i * width + i]
            if not max_exit_rate * time <= (1e12 if is_subgenerator else MAX_EVENTS):
                return -1, 0.0
    squaring_count, step_count = 0, 1.0
    while max_exit_rate * time + depth > MAX_STEP_EVENTS * step_count:
        squaring_count, step_count = squaring_count + 1, 2 * step_count
    step = time / step_count
    for offset in range(0, size, WIDTH):
        store(work, SHIFTED * size + offset, load(work, offset) * step)
    clear(work, (SHIFTED + 1) * size, size)
    for i in range(n):
        work[SHIFTED * size + i * width + i] = (work[i * width + i] + max_exit_rate) * step
    for slot in range(SHIFTED + 1, FIRST_POWER + 1):
        if slot > SHIFTED + 1:
            multiply_slots(work, n, slot, SHIFTED, slot - 1, 1.0 / (FIRST_POWER + 1 - slot), False)
        for i in range(n):
            work[np.uintp(slot * size + i * width + i)] += 1.0

    scales_offset = SLOT_COUNT * size
    log_factor = -max_exit_rate * step if is_subgenerator else 0.0
    work[scales_offset] = step if is_subgenerator else step * math.exp(-max_exit_rate * step)
    for k in range(squaring_count + 1):
        slot = FIRST_POWER + k
        if k:
            scale = 1.0
            if is_subgenerator:
                largest = 0.0
                for offset in range((slot - 1) * size, slot * size):
                    largest = work[offset] if work[offset] > largest else largest
                scale = 1.0 / (largest * largest)
                log_factor = 2 * log_factor - math.log(scale)
            work[scales_offset + k] = scale
            multiply_slots(work, n, slot, slot - 1, slot - 1, scale, False)
        if not is_subgenerator and (k % _NORMALIZATION_PERIOD == 0 or k == squaring_count):
            _normalize_rows(work, n, slot)
    return FIRST_POWER + squaring_count, log_factor


@inner_kernel
def backpropagate_expm(work: ndarray, n: int, result_slot: int, project: bool) -> None:
    """Convert the cotangent of `result_slot` (in ADJOINT) to that of the generator (in GRADIENT).

    Both are transposed. `project` removes the component that is constant along each row: it cancels
    in the gradient of the rates, but dominates the rounding error over long intervals. EM needs
    that component, which is the expected time in each state.
    """
    width = pad_length(n)
    size = n * width
    scales_offset = SLOT_COUNT * size - FIRST_POWER
    adjoint, next_adjoint = np.intp(ADJOINT), np.intp(NEXT_ADJOINT)
    for slot in range(result_slot, FIRST_POWER, -1):
        if project and result_slot > FIRST_POWER + 16 and slot % _NORMALIZATION_PERIOD == 0:
            for i in range(n):
                mean = 0.0
                for j in range(n):
                    offset = adjoint * size + j * width + i
                    mean += work[offset] * work[slot * size + i * width + j]
                for j in range(n):
                    work[adjoint * size + j * width + i] -= mean
        multiply_slots(work, n, next_adjoint, slot - 1, adjoint, work[scales_offset + slot], False)
        multiply_slots(work, n, next_adjoint, adjoint, slot - 1, work[scales_offset + slot], True)
        adjoint, next_adjoint = next_adjoint, adjoint
    clear(work, GRADIENT * size, size)
    step = work[scales_offset + FIRST_POWER]
    for slot in range(FIRST_POWER, SHIFTED + 1, -1):
        coefficient = 1.0 / (FIRST_POWER + 1 - slot)
        multiply_slots(work, n, GRADIENT, slot - 1, adjoint, coefficient * step, True)
        multiply_slots(work, n, next_adjoint, adjoint, SHIFTED, coefficient, False)
        adjoint, next_adjoint = next_adjoint, adjoint
