"""One step of the forward equation for eight sources, and its reverse pass.

Over a step of unit length, each link of the generator is a quadratic in time. The solution is then
a Taylor series. Adding the largest exit rate to the diagonal prevents cancellation, and the series
runs until every state has converged, so tiny probabilities keep their relative accuracy.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from . import fields as f
from .expm import ADJOINT, GRADIENT, backpropagate_expm, compute_expm
from .jit import inlined_kernel, inner_kernel, merged_kernel
from .packing import TermArrays, get_field, get_slice
from .simd import (
    WIDTH,
    add_at,
    clear,
    exp,
    load,
    maximum,
    minimum,
    pad_length,
    reduce_max,
    splat,
    store,
)
from .step_control import COEFFICIENT_COUNT, STEP_LENGTH, STEP_PIECE, STEP_SIZE, STEP_START

NODE_COUNT = 3
LINK_SIZE = NODE_COUNT * WIDTH
_NODE_SPACING = math.sqrt(0.15)
_NODES = 0.5 + _NODE_SPACING * np.array([-1.0, 0.0, 1.0])
# From the values at the nodes to the coefficients of 1, t and t^2.
_INTERPOLATION = np.linalg.inv(np.vander(_NODES, increasing=True))
_TOLERANCE = 2e-7
# Adding this rounds a number to a multiple of one quarter.
_ROUNDING_OFFSET = 1.5 * 2.0**50
# A series has at most this many terms more than three for each state.
EXTRA_TERMS = 48
# Rows of zeros pad a series, so that each term can read the three before it.
PADDING_ROWS = 2


@merged_kernel
def get_step_links(term: TermArrays, step: int) -> ndarray:
    """Return the coefficients of each transition and diagonal entry, and then the shift."""
    ints, _, work = term
    link_count = len(get_field(ints, ints, f.ORIGINS)) + len(get_field(ints, ints, f.OUT_START)) - 1
    size = link_count * LINK_SIZE + WIDTH
    return get_slice(get_field(ints, work, f.STEP_LINKS), step * size, size)


@inlined_kernel
def _compute_hyperbolic_functions(x: Any) -> tuple[Any, Any]:
    """Return cosh and sinh of a vector. A planned step keeps it below 1.2, and mostly below 0.3."""
    square = x * x
    even = 1 / 24 + square * (1 / 720 + square * (1 / 40320))
    odd = 1 / 120 + square * (1 / 5040 + square * (1 / 362880))
    return 1.0 + square * (0.5 + square * even), x + x * square * (1 / 6 + square * odd)


@inner_kernel
def fill_links(term: TermArrays, step: int, is_shifted: bool) -> None:
    """Fill a step's STEP_RATES and STEP_LINKS. A step of a series `is_shifted`."""
    ints, _, work = term
    origins, links = get_field(ints, ints, f.ORIGINS), get_step_links(term, step)
    plan = get_slice(get_field(ints, work, f.STEP_PLAN), step * STEP_SIZE, STEP_SIZE)
    coefficients, rates = (
        get_field(ints, work, f.LOG_RATE_COEFFICIENTS),
        get_field(ints, work, f.STEP_RATES),
    )
    m, length = len(origins), plan[STEP_LENGTH]
    is_linear = is_shifted and len(get_field(ints, term[1], f.NODE_BASES)) == 4 * COEFFICIENT_COUNT
    clear(links, m * LINK_SIZE, len(links) - m * LINK_SIZE)
    for edge in range(m):
        offset = (int(plan[STEP_PIECE]) * m + edge) * COEFFICIENT_COUNT * WIDTH
        slope = load(coefficients, offset + WIDTH)
        start = (step * m + edge) * LINK_SIZE
        for node in range(1 if is_linear else 0, 2 if is_linear else NODE_COUNT):
            x = plan[STEP_START] + length * _NODES[node]
            value = load(coefficients, offset + 3 * WIDTH) * x
            value = ((value + load(coefficients, offset + 2 * WIDTH)) * x + slope) * x
            value = minimum(300.0, maximum(-700.0, value + load(coefficients, offset)))
            store(rates, start + node * WIDTH, exp(value) * length)
        middle = load(rates, start + WIDTH)
        if is_linear:
            even, odd = _compute_hyperbolic_functions(slope * (length * _NODE_SPACING))
            store(rates, start, middle * (even - odd))
            store(rates, start + 2 * WIDTH, middle * (even + odd))
        first, last = load(rates, start), load(rates, start + 2 * WIDTH)
        diagonal = (m + origins[edge]) * LINK_SIZE
        for power in range(NODE_COUNT):
            coefficient = first * _INTERPOLATION[power, 0] + middle * _INTERPOLATION[power, 1]
            coefficient = coefficient + last * _INTERPOLATION[power, 2]
            store(links, edge * LINK_SIZE + power * WIDTH, coefficient)
            add_at(links, diagonal + power * WIDTH, 0.0 - coefficient)
    if not is_shifted:
        return
    shift = splat(0.0)
    for offset in range(m * LINK_SIZE, len(links) - WIDTH, LINK_SIZE):
        shift = maximum(shift, 0.0 - load(links, offset))
    # A rounded shift has no derivative, so the gradient is exactly that of the truncated series.
    shift = (shift + _ROUNDING_OFFSET) - _ROUNDING_OFFSET
    for offset in range(m * LINK_SIZE, len(links), LINK_SIZE):
        add_at(links, offset, shift)


@inner_kernel
def add_link_gradient(term: TermArrays, step: int) -> None:
    """The reverse pass of `fill_links`, from LINK_ADJOINTS to COEFFICIENT_ADJOINTS."""
    ints, _, work = term
    origins, links = get_field(ints, ints, f.ORIGINS), get_field(ints, work, f.LINK_ADJOINTS)
    plan = get_slice(get_field(ints, work, f.STEP_PLAN), step * STEP_SIZE, STEP_SIZE)
    adjoints, rates = (
        get_field(ints, work, f.COEFFICIENT_ADJOINTS),
        get_field(ints, work, f.STEP_RATES),
    )
    m = len(origins)
    for edge in range(m):
        link, diagonal = edge * LINK_SIZE, (m + origins[edge]) * LINK_SIZE
        a = load(links, link) - load(links, diagonal)
        b = load(links, link + WIDTH) - load(links, diagonal + WIDTH)
        c = load(links, link + 2 * WIDTH) - load(links, diagonal + 2 * WIDTH)
        offset = (int(plan[STEP_PIECE]) * m + edge) * COEFFICIENT_COUNT * WIDTH
        constant = linear = quadratic = cubic = splat(0.0)
        for node in range(NODE_COUNT):
            x = plan[STEP_START] + plan[STEP_LENGTH] * _NODES[node]
            score = a * _INTERPOLATION[0, node] + b * _INTERPOLATION[1, node]
            score = score + c * _INTERPOLATION[2, node]
            score = score * load(rates, (step * m + edge) * LINK_SIZE + node * WIDTH)
            constant, linear = constant + score, linear + score * x
            quadratic, cubic = quadratic + score * (x * x), cubic + score * (x * x * x)
        add_at(adjoints, offset, constant)
        add_at(adjoints, offset + WIDTH, linear)
        add_at(adjoints, offset + 2 * WIDTH, quadratic)
        add_at(adjoints, offset + 3 * WIDTH, cubic)


@inner_kernel
def advance_series(term: TermArrays, step: int, iterates: ndarray) -> int:
    """Advance SOLVER_STATE, write the series to `iterates`, and return its last power."""
    ints, _, work = term
    starts, sources = get_field(ints, ints, f.IN_START), get_field(ints, ints, f.IN_LINKS)
    state, links = get_field(ints, work, f.SOLVER_STATE), get_step_links(term, step)
    stride = len(state)
    row = PADDING_ROWS * stride
    clear(iterates, 0, row)
    for offset in range(0, stride, WIDTH):
        store(iterates, row + offset, load(state, offset))
    power = 0
    while power < EXTRA_TERMS + 3 * (len(starts) - 1):
        power += 1
        scale = 1 / power
        excess = splat(0.0)
        link = np.uintp(0)
        for cell in range(len(starts) - 1):
            a = b = splat(0.0)
            end = np.uintp(starts[cell + 1])
            while link < end:
                source = row + sources[link]
                offset = NODE_COUNT * sources[link + np.uintp(1)]
                b = b + load(iterates, source - 2 * stride) * load(links, offset + 2 * WIDTH)
                b = b + load(iterates, source - stride) * load(links, offset + WIDTH)
                a = a + load(iterates, source) * load(links, offset)
                link += np.uintp(2)
            value = (a + b) * scale
            store(iterates, row + stride + cell * WIDTH, value)
            total = load(state, cell * WIDTH) + value
            store(state, cell * WIDTH, total)
            excess = maximum(excess, maximum(value, 0.0 - value) - _TOLERANCE * maximum(total, 0.0))
        row += stride
        if power >= NODE_COUNT and not reduce_max(excess) > 0:
            break
    factor = exp(0.0 - load(links, len(links) - WIDTH))
    for offset in range(0, stride, WIDTH):
        store(state, offset, load(state, offset) * factor)
    return power


@inner_kernel
def reverse_series(term: TermArrays, step: int, iterates: ndarray, last_power: int) -> None:
    """The reverse pass of `advance_series`: update STATE_ADJOINT and fill LINK_ADJOINTS."""
    ints, _, work = term
    starts, targets = get_field(ints, ints, f.OUT_START), get_field(ints, ints, f.OUT_LINKS)
    state, links = get_field(ints, work, f.STATE_ADJOINT), get_step_links(term, step)
    adjoints, link_adjoints = (
        get_field(ints, work, f.SERIES_ADJOINTS),
        get_field(ints, work, f.LINK_ADJOINTS),
    )
    stride = len(state)
    factor = exp(0.0 - load(links, len(links) - WIDTH))
    clear(adjoints, (last_power + 1) * stride, NODE_COUNT * stride)
    clear(link_adjoints, 0, len(link_adjoints))
    # Row k holds the adjoint of term k, divided by k.
    for power in range(last_power, -1, -1):
        scale = 1 / power if power else 1.0
        link = np.uintp(0)
        for cell in range(len(starts) - 1):
            a = splat(0.0)
            b = load(state, cell * WIDTH) * factor
            end = np.uintp(starts[cell + 1])
            while link < end:
                target = (power + 1) * stride + targets[link]
                offset = NODE_COUNT * targets[link + np.uintp(1)]
                b = b + load(adjoints, target + 2 * stride) * load(links, offset + 2 * WIDTH)
                b = b + load(adjoints, target + stride) * load(links, offset + WIDTH)
                a = a + load(adjoints, target) * load(links, offset)
                link += np.uintp(2)
            store(adjoints, power * stride + cell * WIDTH, (a + b) * scale)
    for cell in range(len(starts) - 1):
        store(state, cell * WIDTH, load(adjoints, cell * WIDTH))
        for index in range(starts[cell], starts[cell + 1], 2):
            a = b = c = splat(0.0)
            source, target = cell * WIDTH, stride + targets[index]
            for row in range(0, last_power * stride, stride):
                adjoint = load(adjoints, row + target)
                a = a + adjoint * load(iterates, row + source + 2 * stride)
                b = b + adjoint * load(iterates, row + source + stride)
                c = c + adjoint * load(iterates, row + source)
            offset = NODE_COUNT * targets[index + 1]
            store(link_adjoints, offset, a)
            store(link_adjoints, offset + WIDTH, b)
            store(link_adjoints, offset + 2 * WIDTH, c)


@inner_kernel
def run_dense_step(term: TermArrays, step: int, initial: ndarray, is_reverse: bool) -> None:
    """Advance SOLVER_STATE under the mean rates, by scaling and squaring; or run the reverse pass.

    The forward pass saves the state at the start of the step in `initial`.
    """
    ints, _, work = term
    origins, destinations = get_field(ints, ints, f.ORIGINS), get_field(ints, ints, f.DESTINATIONS)
    state = get_field(ints, work, f.STATE_ADJOINT if is_reverse else f.SOLVER_STATE)
    links, link_adjoints = get_step_links(term, step), get_field(ints, work, f.LINK_ADJOINTS)
    matrices, previous = (
        get_field(ints, work, f.EXPM_WORKSPACE),
        get_field(ints, work, f.SERIES_ADJOINTS),
    )
    n, m = len(state) // WIDTH, len(origins)
    width = pad_length(n)
    size = n * width
    for offset in range(0, len(state), WIDTH):
        store(previous if is_reverse else initial, offset, load(state, offset))
    clear(state, 0, len(state))
    clear(link_adjoints, 0, len(link_adjoints))
    for lane in range(WIDTH):
        clear(matrices, 0, (ADJOINT + 1) * size)
        for edge in range(m):
            offset = edge * LINK_SIZE + lane
            rate = links[offset] + links[offset + WIDTH] / 2 + links[offset + 2 * WIDTH] / 3
            matrices[origins[edge] * width + destinations[edge]] = rate
            matrices[origins[edge] * width + origins[edge]] -= rate
        slot, _ = compute_expm(matrices, n, 1.0, False, n - 1)
        for i in range(n if slot >= 0 else 0):
            for j in range(n):
                probability = matrices[slot * size + i * width + j]
                if is_reverse:
                    adjoint = previous[j * WIDTH + lane]
                    state[i * WIDTH + lane] += probability * adjoint
                    matrices[ADJOINT * size + j * width + i] = initial[i * WIDTH + lane] * adjoint
                else:
                    state[j * WIDTH + lane] += initial[i * WIDTH + lane] * probability
        if not is_reverse or slot < 0:
            continue
        backpropagate_expm(matrices, n, slot, True)
        for edge in range(m):
            offset = GRADIENT * size + origins[edge]
            score = (
                matrices[offset + destinations[edge] * width]
                - matrices[offset + origins[edge] * width]
            )
            for power in range(NODE_COUNT):
                link_adjoints[edge * LINK_SIZE + power * WIDTH + lane] = score / (power + 1)


@inner_kernel
def run_sojourn_step(term: TermArrays, step: int, is_reverse: bool) -> None:
    """Add to the log survival of each state in SOLVER_STATE, or run the reverse pass."""
    ints, _, work = term
    state, state_adjoint = (
        get_field(ints, work, f.SOLVER_STATE),
        get_field(ints, work, f.STATE_ADJOINT),
    )
    links, link_adjoints = get_step_links(term, step), get_field(ints, work, f.LINK_ADJOINTS)
    diagonal = len(get_field(ints, ints, f.ORIGINS)) * LINK_SIZE
    clear(link_adjoints, 0, diagonal)
    for cell in range(0, len(state), WIDTH):
        for power in range(NODE_COUNT):
            offset = diagonal + NODE_COUNT * cell + power * WIDTH
            if is_reverse:
                store(link_adjoints, offset, load(state_adjoint, cell) / (power + 1))
            else:
                add_at(state, cell, load(links, offset) / (power + 1))
