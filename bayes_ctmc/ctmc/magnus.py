"""Smooth rates as periods of constant rates, by the commutator-free Magnus method of order four.

Each step is two equal periods, whose rates are mixtures of those at the step's two Gauss nodes.
"""

import math

import numpy as np

from .generators import make_read_only

GAUSS_NODES = 0.5 + np.array([-1.0, 1.0]) / math.sqrt(12)
"""The positions of the nodes in a step of unit length."""
MAX_LOG_RATE = 70.0
_EXTRAPOLATION = 1 / math.sqrt(3) - 0.5
_EDGE_TOLERANCE = 1e-9


def mix_node_rates(rates: np.ndarray, axis: int) -> np.ndarray:
    """Convert pairs of node rates along `axis` to the rates of the two periods, in place.

    A rate that changes more than thirteenfold between the nodes falls wholly in one period.
    """
    view = np.moveaxis(rates, axis, 0)
    early, late = view[::2], view[1::2]
    shift = late - early
    shift *= _EXTRAPOLATION
    np.clip(shift, -late, early, out=shift)
    early -= shift
    late += shift
    return rates


def convert_node_rates(log_rates: np.ndarray, axis: int) -> np.ndarray:
    """Return `mix_node_rates` of log rates, which are capped so that no exponential overflows."""
    return mix_node_rates(np.exp(np.minimum(log_rates, MAX_LOG_RATE)), axis)


def compute_period_starts(edges: np.ndarray) -> np.ndarray:
    """Return the start of each period, for steps between consecutive `edges`."""
    return np.c_[edges[:-1], (edges[:-1] + edges[1:]) / 2].ravel()


def has_magnus_steps(starts: np.ndarray, halves: np.ndarray) -> bool:
    """Whether periods that are labelled as `halves` of steps are still whole, equal pairs."""
    if len(starts) % 2 or not np.array_equal(halves, np.arange(len(starts)) % 2):
        return False
    return np.allclose(compute_period_starts(starts[::2]), starts[:-2], 1e-12, 0)


def split_steps(
    generators: np.ndarray, starts: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return generators and period starts in which each of `times` ends a step.

    `generators` has shape (batch, periods, n, n), and its last step has constant rates. Within
    a step, each rate is taken to be exponential in time.
    """
    edges = starts[::2]
    inner = np.unique(times[times < edges[-1]])
    owners = np.searchsorted(edges, inner, "right") - 1
    fractions = (inner - edges[owners]) / np.diff(edges)[owners]
    is_inside = (fractions > _EDGE_TOLERANCE * (owners > 0)) & (fractions < 1 - _EDGE_TOLERANCE)
    if not is_inside.any():
        return generators, starts
    edges = np.append(edges, 2 * starts[-1] - starts[-2])
    new_edges = np.union1d(edges, inner[is_inside])
    new_edges = new_edges[: np.searchsorted(new_edges, times.max()) + 1]
    steps = np.searchsorted(edges, new_edges[:-1], "right") - 1
    periods = 2 * steps[:, None] + np.arange(2)
    result = generators.take(periods.ravel(), axis=1)
    split = np.flatnonzero(np.isin(steps, owners[is_inside]))
    nodes = new_edges[split, None] + np.diff(new_edges)[split, None] * GAUSS_NODES
    positions = (nodes - edges[steps[split], None]) / np.diff(edges)[steps[split], None]
    rows, columns = np.nonzero((generators > 0).any((0, 1)))
    owners, inverse = np.unique(steps[split], return_inverse=True)
    pairs = generators[:, 2 * owners[:, None, None] + np.arange(2)[:, None], rows, columns]
    rates = _interpolate_rates(pairs, np.repeat(inverse, 2), positions.ravel())
    targets = (2 * split[:, None] + np.arange(2)).reshape(-1, 1)
    result[:, targets, rows, columns] = mix_node_rates(rates, 1)
    return make_read_only(result), compute_period_starts(new_edges)


def _interpolate_rates(pairs: np.ndarray, steps: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the rates at `positions` in `steps`, from rates by batch, step, period and cell."""
    first, second = pairs[:, :, 0], pairs[:, :, 1]
    mean = (first + second) / 2
    tangent = (second - first) / np.maximum(mean, 1e-300) * (math.sqrt(3) / 4)
    middle = mean * np.sqrt(1 - tangent**2)
    slope = math.sqrt(12) * np.arctanh(tangent)
    return middle[:, steps] * np.exp(slope[:, steps] * (positions[:, None] - 0.5))
