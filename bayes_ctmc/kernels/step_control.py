"""The log rates of a block's pieces as polynomials, and the steps that control the error.

Within a piece, the position runs from -1 to 0, and is linear in time or in log time. A *scaled
rate* is per unit of position. A singular piece starts at time zero, which is position -infinity.

A step replaces each rate by its quadratic interpolant at the Gauss nodes. If the log rates change
by v over a step with z expected events, the relative error of any probability is about
(v (v + z + 1))^3 / 100,000. Steps keep that below 1e-5, less strictly where the rates have fallen
so far that little happens.
"""

import math

import numpy as np
from numpy import ndarray

from . import fields as f
from .jit import inner_kernel, merged_kernel
from .packing import TermArrays, get_field, get_slice
from .simd import (
    WIDTH,
    clear,
    estimate_exp,
    load,
    maximum,
    minimum,
    pad_length,
    reduce_max,
    splat,
    store,
)

COEFFICIENT_COUNT = 4
# The columns of SMOOTH_BLOCKS. A block has WIDTH sources with equally many pieces.
FIRST_PIECE, PIECE_COUNT, ENTRY_KIND, TIME_SCALE, IS_LATENT, BLOCK_SIZE = range(6)
PROBABILITY, DENSITY, SOJOURN = range(3)
LINEAR_TIME, LOG_TIME, SINGULAR = range(3)
# The columns of STEP_PLAN, whose rows run backwards in time.
STEP_PIECE, STEP_START, STEP_LENGTH, STEP_OFFSET, STEP_TERMS, STEP_SIZE = range(6)

MAX_SERIES_STEPS = 128
DENSE_STEPS_PER_PIECE = 24
MAX_STEP_EVENTS = 8.0
_MAX_EVENTS = 200.0
_MAX_STEP_PRODUCT = 1.0
_MAX_LOG_CHANGE = 3.0
# A singular piece starts where every scaled rate has fallen by this much on the log scale.
_NEGLIGIBLE_DECLINE = 15.0
_MIN_SHAPE = 0.02


@inner_kernel
def load_piece(term: TermArrays, log_rates: ndarray, block: ndarray, piece: int) -> None:
    """Fill one piece's NODE_RATES and LOG_RATE_COEFFICIENTS, and clear its adjoints."""
    ints, floats, work = term
    m = len(get_field(ints, ints, f.ORIGINS))
    basis = get_node_basis(term, block, piece)
    node_count = len(basis) // COEFFICIENT_COUNT
    row, size = block[FIRST_PIECE] + piece, COEFFICIENT_COUNT * WIDTH * m
    patterns, geometry = (
        get_field(ints, ints, f.PIECE_PATTERNS),
        get_field(ints, floats, f.PIECE_SCALES),
    )
    node_rates = get_slice(get_field(ints, work, f.NODE_RATES), piece * size, size)
    coefficients = get_slice(get_field(ints, work, f.LOG_RATE_COEFFICIENTS), piece * size, size)
    clear(get_field(ints, work, f.COEFFICIENT_ADJOINTS), piece * size, size)
    for index in range(node_count * WIDTH):
        start = patterns[np.uintp(row * node_count * WIDTH + index)] * pad_length(m)
        for edge in range(m):
            node_rates[np.uintp(edge * COEFFICIENT_COUNT * WIDTH + index)] = log_rates[
                np.uintp(start + edge)
            ]
    for offset in range(0, size, COEFFICIENT_COUNT * WIDTH):
        a = load(geometry, 2 * row * WIDTH)
        b = load(geometry, (2 * row + 1) * WIDTH)
        c = d = splat(0.0)
        for node in range(node_count):
            value = load(node_rates, offset + node * WIDTH)
            k = np.uintp(COEFFICIENT_COUNT * node)
            a, b = a + value * basis[k], b + value * basis[k + np.uintp(1)]
            c, d = c + value * basis[k + np.uintp(2)], d + value * basis[k + np.uintp(3)]
        store(coefficients, offset, a)
        store(coefficients, offset + WIDTH, b)
        store(coefficients, offset + 2 * WIDTH, c)
        store(coefficients, offset + 3 * WIDTH, d)


@inner_kernel
def add_piece_gradient(term: TermArrays, gradient: ndarray, block: ndarray, piece: int) -> None:
    """The reverse pass of `load_piece`. It overwrites NODE_RATES."""
    ints, _, work = term
    m = len(get_field(ints, ints, f.ORIGINS))
    basis = get_node_basis(term, block, piece)
    node_count = len(basis) // COEFFICIENT_COUNT
    row, size = block[FIRST_PIECE] + piece, COEFFICIENT_COUNT * WIDTH * m
    patterns = get_field(ints, ints, f.PIECE_PATTERNS)
    nodes = get_slice(get_field(ints, work, f.NODE_RATES), piece * size, size)
    adjoints = get_slice(get_field(ints, work, f.COEFFICIENT_ADJOINTS), piece * size, size)
    for offset in range(0, size, COEFFICIENT_COUNT * WIDTH):
        for node in range(node_count):
            total = splat(0.0)
            for power in range(COEFFICIENT_COUNT):
                weight = basis[np.uintp(COEFFICIENT_COUNT * node + power)]
                total = total + load(adjoints, offset + power * WIDTH) * weight
            store(nodes, offset + node * WIDTH, total)
    for index in range(node_count * WIDTH):
        start = patterns[np.uintp(row * node_count * WIDTH + index)] * pad_length(m)
        for edge in range(m):
            gradient[np.uintp(start + edge)] += nodes[
                np.uintp(edge * COEFFICIENT_COUNT * WIDTH + index)
            ]


@merged_kernel
def get_node_basis(term: TermArrays, block: ndarray, piece: int) -> ndarray:
    """Return each node's weight in each coefficient; for a singular piece, of a straight line."""
    bases = get_field(term[0], term[1], f.NODE_BASES)
    size = len(bases) // 2
    return get_slice(bases, size if piece == 0 and block[TIME_SCALE] == SINGULAR else 0, size)


@inner_kernel
def _measure_piece(term: TermArrays, piece: int) -> tuple[float, float, float]:
    """Return the variation of the log rates, their least slope, and the largest exit rate."""
    ints, _, work = term
    origins, exits = get_field(ints, ints, f.ORIGINS), get_field(ints, work, f.SOLVER_STATE)
    coefficients = get_field(ints, work, f.LOG_RATE_COEFFICIENTS)
    clear(exits, 0, len(exits))
    slope = curvature = cubic = max_exit = splat(0.0)
    negated_slope = splat(-math.inf)
    for edge in range(len(origins)):
        offset = (piece * len(origins) + edge) * COEFFICIENT_COUNT * WIDTH
        a, b = load(coefficients, offset), load(coefficients, offset + WIDTH)
        c, d = load(coefficients, offset + 2 * WIDTH), load(coefficients, offset + 3 * WIDTH)
        log_rate = maximum(a, a - b + c - d)
        c, d = maximum(c, 0.0 - c), maximum(d, 0.0 - d)
        slope = maximum(slope, maximum(b, 0.0 - b) + 2.0 * c + 3.0 * d)
        negated_slope = maximum(negated_slope, 2.0 * c + 3.0 * d - b)
        curvature = maximum(curvature, c + 3.0 * d)
        cubic = maximum(cubic, d)
        total = load(exits, origins[edge] * WIDTH) + estimate_exp(
            minimum(300.0, maximum(-700.0, log_rate))
        )
        store(exits, origins[edge] * WIDTH, total)
        max_exit = maximum(max_exit, total)
    variation = reduce_max(slope)
    higher_order = 6 * (variation * reduce_max(curvature) + reduce_max(cubic))
    if higher_order > 1e-12:
        variation = (variation**3 + higher_order) ** (1 / 3)
    return variation + 1e-9, -reduce_max(negated_slope), reduce_max(max_exit)


@inner_kernel
def plan_steps(term: TermArrays, block: ndarray, is_dense: bool) -> int:
    """Fill STEP_PLAN and return its length; 0 if the series would be too long, -1 if infinite.

    Dense steps have constant rates. They are short at the ends of a piece, since a fast state
    remembers only the rates there.
    """
    plan = get_field(term[0], term[2], f.STEP_PLAN)
    count = 0
    decline = event_count = 0.0
    for piece in range(block[PIECE_COUNT] - 1, -1, -1):
        variation, slope, max_exit = _measure_piece(term, piece)
        max_exit = 0.0 if block[ENTRY_KIND] == SOJOURN else max_exit
        slope = slope if slope > 0 and block[TIME_SCALE] != LINEAR_TIME else 0.0
        if count == 0 and slope:
            decline = -math.log1p(max_exit)
        span = 1.0
        if piece == 0 and block[TIME_SCALE] == SINGULAR:
            if slope < _MIN_SHAPE:
                return -1
            span = max(_NEGLIGIBLE_DECLINE - decline, 1.0) / slope
        remaining = span
        rank = 0
        while remaining > 0:
            rank += 1
            if is_dense:
                x = rank / DENSE_STEPS_PER_PIECE
                length = remaining - span * (1 - x**3 * (10 - x * (15 - 6 * x)))
            else:
                limit = _MAX_STEP_PRODUCT * (math.exp(decline / 3) if decline > 0 else 1.0)
                root = math.sqrt(variation * (variation + 4 * limit * (variation + max_exit)))
                density = max((variation + root) / (2 * limit), variation / _MAX_LOG_CHANGE)
                length = remaining / np.ceil(remaining * max(density, max_exit / MAX_STEP_EVENTS))
                event_count += max_exit * length
                if count == MAX_SERIES_STEPS or not event_count < _MAX_EVENTS:
                    return 0
            remaining -= length
            plan[count * STEP_SIZE + STEP_PIECE] = piece
            plan[count * STEP_SIZE + STEP_START] = remaining - span
            plan[count * STEP_SIZE + STEP_LENGTH] = length
            count += 1
            if slope:
                decline += slope * length
                max_exit *= math.exp(-slope * length)
            if is_dense and rank == DENSE_STEPS_PER_PIECE:
                break
    return count
