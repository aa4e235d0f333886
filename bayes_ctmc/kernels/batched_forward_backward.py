"""The forward-backward algorithm for a *batch* of WIDTH subjects at once, one in each lane.

Each step of a batch is a dense matrix of edges, by destination and origin, with zeros where a lane
has no edge. A *link* copies one factor into the batch: its high 32 bits are the index there, and
its low 32 bits are the factor.

Each step's emissions are divided by their largest, and nothing else is rescaled. Probability that
underflows is therefore negligible if a subject's total is above MIN_TOTAL. If it is not, the result
is NaN, and the caller uses forward_backward.py.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from . import fields as f
from . import latent_fields as lf
from .jit import inlined_kernel, inner_kernel, merged_kernel
from .packing import TermArrays, get_field, get_slice
from .simd import WIDTH, add_at, clear, exp, load, log, maximum, reduce_sum, splat, store

MIN_TOTAL = 1e-200
LINK_SHIFT = 32
_FACTOR_MASK = 2**LINK_SHIFT - 1
_MIN_LOG = -700.0
_MIN_FACTOR = math.exp(_MIN_LOG + 1)


@inlined_kernel
def exponentiate(log_values: Any) -> Any:
    """`exp`, which is zero where it would be near underflow."""
    return maximum(exp(maximum(log_values, _MIN_LOG)) - _MIN_FACTOR, 0.0)


@merged_kernel
def _get_batch_field(ints: ndarray, batch: int, field: int) -> ndarray:
    """Return a batch's part of STEP_WIDTH, EDGE_LINKS or EMISSION_LINKS."""
    starts = get_slice(get_field(ints, ints, lf.BATCH_STARTS), 3 * batch + field - lf.STEP_WIDTH, 4)
    return get_slice(get_field(ints, ints, field), starts[0], starts[3] - starts[0])


@inner_kernel
def _gather_factors(links: ndarray, factors: ndarray, target: ndarray) -> None:
    clear(target, 0, len(target))
    for k in range(len(links)):
        target[np.uintp(links[k] >> LINK_SHIFT)] = factors[np.uintp(links[k] & _FACTOR_MASK)]


@inner_kernel
def _scatter_counts(links: ndarray, source: ndarray, counts: ndarray) -> None:
    for k in range(len(links)):
        counts[np.uintp(links[k] & _FACTOR_MASK)] += source[np.uintp(links[k] >> LINK_SHIFT)]


@inner_kernel
def run_batches(term: TermArrays, needs_counts: bool) -> float:
    """Return the log-likelihood, or NaN. With `needs_counts`, add the expected counts to COUNT.

    Edges are read from LINEAR_FACTOR, and emissions from LOG_FACTOR.
    """
    ints, floats, work = term
    weights, counts = get_field(ints, floats, lf.LANE_WEIGHT), get_field(ints, work, f.COUNT)
    component_count = get_field(ints, ints, lf.COMPONENT_COUNT)[0]
    log_likelihoods = splat(0.0)
    for batch in range(len(weights) // WIDTH):
        widths = _get_batch_field(ints, batch, lf.STEP_WIDTH)
        edge_links = _get_batch_field(ints, batch, lf.EDGE_LINKS)
        emission_links = _get_batch_field(ints, batch, lf.EMISSION_LINKS)
        node_size, edge_size = _compute_batch_sizes(widths)
        edges = get_slice(get_field(ints, work, lf.BATCH_EDGES), 0, component_count * edge_size)
        emissions = get_slice(get_field(ints, work, lf.BATCH_EMISSIONS), 0, node_size)
        _gather_factors(edge_links, get_field(ints, work, lf.LINEAR_FACTOR), edges)
        _gather_factors(emission_links, get_field(ints, work, f.LOG_FACTOR), emissions)
        log_scales = _scale_emissions(widths, emissions, len(emission_links) > 0)
        forward = get_slice(get_field(ints, work, lf.BATCH_FORWARD), 0, component_count * node_size)
        totals = _run_forward(widths, edges, emissions, forward)
        if not reduce_sum(totals + 1.0 / totals) < 1 / MIN_TOTAL:
            return math.nan
        lane_weights = load(weights, WIDTH * batch)
        log_likelihoods = log_likelihoods + lane_weights * (log(totals) + log_scales)
        if needs_counts:
            _run_backward(term, widths, (edges, emissions, forward), lane_weights / totals)
            _scatter_counts(edge_links, edges, counts)
            _scatter_counts(emission_links, get_field(ints, work, lf.BATCH_EMISSION_COUNTS), counts)
    return reduce_sum(log_likelihoods)


@merged_kernel
def _compute_batch_sizes(widths: ndarray) -> tuple[int, int]:
    """Return the lengths of one component's nodes and edges. The first step is the start node."""
    node_count, edge_count = 1, 0
    for step in range(1, len(widths)):
        node_count += widths[step]
        edge_count += widths[step] * widths[step - 1]
    return WIDTH * node_count, WIDTH * edge_count


@merged_kernel
def _scale_emissions(widths: ndarray, emissions: ndarray, has_emissions: bool) -> Any:
    """Convert log emissions to multiples of each step's largest, whose logs' sum is returned."""
    log_scales = splat(0.0)
    start = 0
    for step in range(len(widths)):
        end = start + WIDTH * widths[step]
        largest = load(emissions, start)
        for node in range(start + WIDTH, end, WIDTH):
            largest = maximum(load(emissions, node), largest)
        for node in range(start, end, WIDTH):
            if has_emissions and widths[step] > 1:
                store(emissions, node, exponentiate(load(emissions, node) - largest))
            else:
                store(emissions, node, 1.0)
        log_scales = log_scales + largest
        start = end
    return log_scales


@merged_kernel
def _run_forward(widths: ndarray, edges: ndarray, emissions: ndarray, forward: ndarray) -> Any:
    """Fill `forward` for each component, and return each lane's total over the last nodes."""
    totals = splat(0.0)
    edge = 0
    for offset in range(0, len(forward), len(emissions)):
        store(forward, offset, 1.0)
        previous, start = 0, WIDTH
        for step in range(1, len(widths)):
            end = start + WIDTH * widths[np.uintp(step)]
            for node in range(start, end, WIDTH):
                sums = splat(0.0)
                for origin in range(previous, start, WIDTH):
                    sums = sums + load(forward, offset + origin) * load(edges, edge)
                    edge += WIDTH
                store(forward, offset + node, sums * load(emissions, node))
            previous, start = start, end
        for node in range(previous, start, WIDTH):
            totals = totals + load(forward, offset + node)
    return totals


@merged_kernel
def _run_backward(
    term: TermArrays, widths: ndarray, arrays: tuple[ndarray, ndarray, ndarray], cotangents: Any
) -> None:
    """Replace each edge by its expected count, and fill BATCH_EMISSION_COUNTS."""
    ints, _, work = term
    edges, emissions, forward = arrays
    # It holds each node's backward probability times its emission.
    backward = get_field(ints, work, lf.BATCH_BACKWARD)
    counts = get_field(ints, work, lf.BATCH_EMISSION_COUNTS)
    clear(counts, 0, len(emissions))
    edge_start = len(edges)
    for offset in range(len(forward) - len(emissions), -1, -len(emissions)):
        end = len(emissions)
        start = end - WIDTH * widths[len(widths) - 1]
        for node in range(start, end, WIDTH):
            add_at(counts, node, load(forward, offset + node) * cotangents)
            store(backward, node, load(emissions, node) * cotangents)
        for step in range(len(widths) - 2, -1, -1):
            previous = start - WIDTH * widths[np.uintp(step)]
            edge_start -= (end - start) * widths[np.uintp(step)]
            for origin in range(previous, start, WIDTH):
                probabilities = load(forward, offset + origin)
                sums = splat(0.0)
                edge = edge_start + origin - previous
                for node in range(start, end, WIDTH):
                    products = load(edges, edge) * load(backward, node)
                    store(edges, edge, products * probabilities)
                    sums = sums + products
                    edge += start - previous
                add_at(counts, origin, probabilities * sums)
                store(backward, origin, load(emissions, origin) * sums)
            start, end = previous, start
