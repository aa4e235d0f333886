"""Entries and their gradient for rates that vary smoothly, from Kolmogorov's forward equation.

A source is here an interval and an origin. The interval consists of *pieces*, over each of which
the log rates are the polynomial through those of a few patterns, the piece's nodes. Rates and
their gradient are on the log scale.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
from numpy import ndarray

from . import fields as f
from . import solver_steps as steps
from . import step_control as control
from .jit import OPTIONS, add_source_hash, merged_kernel
from .packing import TermArrays, get_field, get_slice, view_array
from .simd import WIDTH, clear, exp, load, maximum, minimum, store
from .solver_link import SOLVER_ADDRESS, SOLVER_SIGNATURE
from .step_control import (
    BLOCK_SIZE,
    COEFFICIENT_COUNT,
    ENTRY_KIND,
    FIRST_PIECE,
    IS_LATENT,
    PIECE_COUNT,
    PROBABILITY,
    SOJOURN,
    STEP_OFFSET,
    STEP_SIZE,
    STEP_TERMS,
)

_MIN_VALUE = 1e-250


def get_solver_work_sizes(n: int, m: int, piece_count: int) -> dict[int, int]:
    """Return the work regions for `n` states, `m` transitions and sources of this many pieces."""
    step_count = max(control.MAX_SERIES_STEPS, control.DENSE_STEPS_PER_PIECE * piece_count)
    series_size = WIDTH * n * (steps.EXTRA_TERMS + 3 * n + steps.NODE_COUNT + 1)
    piece_fields = f.NODE_RATES, f.LOG_RATE_COEFFICIENTS, f.COEFFICIENT_ADJOINTS
    return {
        **dict.fromkeys(piece_fields, piece_count * m * COEFFICIENT_COUNT * WIDTH),
        **dict.fromkeys((f.SOLVER_STATE, f.STATE_ADJOINT), n * WIDTH),
        f.END_RATES: m * WIDTH,
        f.STEP_PLAN: step_count * STEP_SIZE,
        f.STEP_RATES: step_count * m * steps.LINK_SIZE,
        f.STEP_LINKS: step_count * ((m + n) * steps.LINK_SIZE + WIDTH),
        f.LINK_ADJOINTS: (m + n) * steps.LINK_SIZE,
        f.SERIES_ADJOINTS: series_size,
        f.SERIES: max(control.MAX_SERIES_STEPS * series_size, step_count * n * WIDTH),
    }


@merged_kernel
def _write_entries(term: TermArrays, block: ndarray, first_source: int) -> None:
    """Write a block's entries from SOLVER_STATE, and start the reverse pass."""
    ints, floats, work = term
    origins, destinations = get_field(ints, ints, f.ORIGINS), get_field(ints, ints, f.DESTINATIONS)
    starts, columns = get_field(ints, ints, f.SOURCE_START), get_field(ints, ints, f.ENTRY_COLUMN)
    values, log_scales = get_field(ints, work, f.VALUE), get_field(ints, work, f.LOG_SCALE)
    state, adjoint = get_field(ints, work, f.SOLVER_STATE), get_field(ints, work, f.STATE_ADJOINT)
    weights, end_rates = get_field(ints, work, f.COUNT), get_field(ints, work, f.END_RATES)
    n, m = len(state) // WIDTH, len(origins)
    stride = COEFFICIENT_COUNT * WIDTH
    last_piece = (block[PIECE_COUNT] - 1) * m * stride
    coefficients = get_slice(get_field(ints, work, f.LOG_RATE_COEFFICIENTS), last_piece, m * stride)
    scores = get_slice(get_field(ints, work, f.COEFFICIENT_ADJOINTS), last_piece, m * stride)
    row = block[FIRST_PIECE] + block[PIECE_COUNT] - 1
    log_scale = load(get_field(ints, floats, f.PIECE_SCALES), 2 * row * WIDTH)
    for edge in range(0 if block[ENTRY_KIND] == PROBABILITY else m):
        log_rate = load(coefficients, edge * stride) - log_scale
        store(end_rates, edge * WIDTH, exp(minimum(300.0, maximum(-700.0, log_rate))))
    clear(adjoint, 0, len(adjoint))
    for lane in range(WIDTH):
        for entry in range(starts[first_source + lane], starts[first_source + lane + 1]):
            column, origin = columns[entry], get_field(ints, ints, f.ENTRY_ORIGIN)[entry]
            value = state[column * WIDTH + lane] if column < n else 0.0
            log_scales[entry] = 0.0
            if column >= 2 * n:
                value = 1.0 if column - 2 * n == origin else 0.0
                log_scales[entry] = state[origin * WIDTH + lane]
                adjoint[origin * WIDTH + lane] += weights[entry]
            for edge in range(0 if column < n else m):
                if destinations[edge] == column - n:
                    value += state[origins[edge] * WIDTH + lane] * end_rates[edge * WIDTH + lane]
                elif destinations[edge] == column - 2 * n and origins[edge] == origin:
                    value = end_rates[edge * WIDTH + lane]
                    scores[edge * stride + lane] += weights[entry]
            if not value > _MIN_VALUE:
                values[entry], log_scales[entry] = 1.0, f.LOG_ZERO
                continue
            values[entry] = value
            cotangent = weights[entry] / value
            if column < n:
                adjoint[column * WIDTH + lane] += cotangent
            for edge in range(m if n <= column < 2 * n else 0):
                if destinations[edge] == column - n:
                    flow = cotangent * end_rates[edge * WIDTH + lane]
                    adjoint[origins[edge] * WIDTH + lane] += flow
                    scores[edge * stride + lane] += flow * state[origins[edge] * WIDTH + lane]


@merged_kernel
def _run_steps(
    term: TermArrays, block: ndarray, count: int, is_dense: bool, is_reverse: bool
) -> None:
    """Advance SOLVER_STATE through the planned steps, or run their reverse passes."""
    ints, _, work = term
    plan, series = get_field(ints, work, f.STEP_PLAN), get_field(ints, work, f.SERIES)
    stride = len(get_field(ints, work, f.SOLVER_STATE))
    is_sojourn = block[ENTRY_KIND] == SOJOURN
    offset = 0
    for rank in range(count):
        step = rank if is_reverse else count - 1 - rank
        row = get_slice(plan, step * STEP_SIZE, STEP_SIZE)
        if is_reverse:
            offset = int(row[STEP_OFFSET])
        else:
            row[STEP_OFFSET] = offset
            steps.fill_links(term, step, not is_dense and not is_sojourn)
        iterates = get_slice(series, offset, len(series) - offset)
        if is_sojourn:
            steps.run_sojourn_step(term, step, is_reverse)
        elif is_dense:
            steps.run_dense_step(term, step, iterates, is_reverse)
            offset += stride
        elif is_reverse:
            steps.reverse_series(term, step, iterates, int(row[STEP_TERMS]))
        else:
            last_power = steps.advance_series(term, step, iterates)
            row[STEP_TERMS] = last_power
            offset += (steps.PADDING_ROWS + last_power + 1) * stride
        if is_reverse:
            steps.add_link_gradient(term, step)


@merged_kernel
def _solve_block(term: TermArrays, rates: ndarray, gradient: ndarray, index: int) -> None:
    """Compute one block's entries, and add to `gradient` unless it is empty."""
    ints, _, work = term
    block = get_slice(get_field(ints, ints, f.SMOOTH_BLOCKS), index * BLOCK_SIZE, BLOCK_SIZE)
    starts = get_slice(get_field(ints, ints, f.SOURCE_START), index * WIDTH, WIDTH + 1)
    state = get_field(ints, work, f.SOLVER_STATE)
    for piece in range(block[PIECE_COUNT]):
        control.load_piece(term, rates, block, piece)
    count = control.plan_steps(term, block, False)
    is_dense = count == 0
    if is_dense:
        count = control.plan_steps(term, block, True)
    if count < 0:
        for entry in range(starts[0], starts[WIDTH]):
            get_field(ints, work, f.VALUE)[entry] = 1.0
            get_field(ints, work, f.LOG_SCALE)[entry] = f.LOG_ZERO
        return
    clear(state, 0, len(state))
    for lane in range(0 if block[ENTRY_KIND] == SOJOURN else WIDTH):
        if starts[lane] < starts[lane + 1]:
            state[get_field(ints, ints, f.ENTRY_ORIGIN)[starts[lane]] * WIDTH + lane] = 1.0
    for phase in range(2 if len(gradient) else 1):
        _run_steps(term, block, count, is_dense, phase == 1)
        if phase == 0:
            _write_entries(term, block, index * WIDTH)
    for piece in range(block[PIECE_COUNT] if len(gradient) else 0):
        control.add_piece_gradient(term, gradient, block, piece)


def _solve_term(
    ints_address: int,
    int_count: int,
    floats_address: int,
    float_count: int,
    work_address: int,
    work_size: int,
    rates_address: int,
    rate_count: int,
    gradient_address: int,
    gradient_size: int,
    is_second_pass: int,
) -> int:
    """Compute a term's entries, and add the gradient of their logarithms, weighted by COUNT.

    The counts of latent sources are known only in the second pass, which skips all others.
    """
    ints = view_array(ints_address, int_count, np.int64)
    floats = view_array(floats_address, float_count, np.float64)
    work = view_array(work_address, work_size, np.float64)
    rates = view_array(rates_address, rate_count, np.float64)
    blocks = get_field(ints, ints, f.SMOOTH_BLOCKS)
    for index in range(len(blocks) // BLOCK_SIZE):
        has_counts = blocks[index * BLOCK_SIZE + IS_LATENT] == is_second_pass
        if has_counts or not is_second_pass:
            gradient = view_array(gradient_address, gradient_size if has_counts else 0, np.float64)
            _solve_block((ints, floats, work), rates, gradient, index)
    return 0


@cache
def link_solver() -> Any:
    """Compile or load the solver, which must precede the evaluation of a smooth term."""
    compiled = numba.cfunc(SOLVER_SIGNATURE, _nrt=False, **OPTIONS)(add_source_hash(_solve_term))
    SOLVER_ADDRESS[0] = compiled.address
    return compiled
