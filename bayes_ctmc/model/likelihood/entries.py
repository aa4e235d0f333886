"""The entries that a likelihood term needs from its generators, in the kernels' order."""

from collections.abc import Sequence

import numpy as np

from ...kernels import fields as f
from ...kernels.simd import WIDTH
from ..state_space import StateSpace


def create_entry_fields(
    state_space: StateSpace,
    pattern: np.ndarray,
    origin: np.ndarray,
    column: np.ndarray,
    time: np.ndarray,
) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray], np.ndarray, int]:
    """Return the distinct entries' fields, each requested entry's index, and their cost."""
    n = len(state_space.states)
    times, time_index = np.unique(time, return_inverse=True)
    source = ((column >= 2 * n) * (pattern.max() + 1) + pattern) * n + origin
    key = (source * 3 * n + column) * len(times) + time_index
    _, first, entry_indices = np.unique(key, return_index=True, return_inverse=True)
    pattern, origin, column, time = (array[first] for array in (pattern, origin, column, time))
    # Entries of exactly timed stays sort last, and need no matrix exponential.
    expm_count = np.count_nonzero(column < 2 * n)
    matrix_index = (pattern * len(times) + time_index[first])[:expm_count]
    source_starts = np.flatnonzero(np.diff(source[first][:expm_count], prepend=-1))
    # With few matrices, or each used from several origins, whole matrices are cheaper, unless
    # they are large and sparse.
    matrix_count = len(np.unique(matrix_index))
    cost = _estimate_series_cost(state_space, len(source_starts))
    matrix_cost = _estimate_matrix_cost(state_space, matrix_count)
    is_sparse = n > 2 * WIDTH and 3 * cost < matrix_cost
    if matrix_count <= max(4, len(source_starts) / 3) and not is_sparse:
        source_starts = source_starts[:0]
        cost = matrix_cost
    depths = np.minimum(state_space.distances[origin, column % n], n - 1)[:expm_count]
    ints = create_link_fields(state_space, np.unique(column[column // n == 1]) - n) | {
        f.ORIGINS: state_space.origins,
        f.DESTINATIONS: state_space.destinations,
        f.ENTRY_PATTERN: pattern,
        f.ENTRY_ORIGIN: origin,
        f.ENTRY_COLUMN: column,
        f.SOURCE_START: np.r_[source_starts, expm_count],
        f.SOURCE_DEPTH: np.maximum.reduceat(depths, source_starts),
        f.MATRIX_ORDER: np.argsort(matrix_index, kind="stable"),
    }
    horizons = np.maximum.reduceat(time[:expm_count], source_starts)
    return ints, {f.ENTRY_TIME: time, f.SOURCE_HORIZON: horizons}, entry_indices, cost


def _estimate_series_cost(state_space: StateSpace, source_count: int) -> int:
    return 3 * source_count * (len(state_space.pairs) + len(state_space.states))


def _estimate_matrix_cost(state_space: StateSpace, matrix_count: int) -> int:
    n = len(state_space.states)
    return 3 * matrix_count * n * n * (n + -n % WIDTH) // 2


def create_link_fields(
    state_space: StateSpace, exact_entry: np.ndarray, skipped: Sequence[int] = ()
) -> dict[int, np.ndarray]:
    """Return the uniformised chain's sparse links, with a cell for each `exact_entry` state.

    No link enters the `skipped` states.
    """
    origins, destinations = state_space.origins, state_space.destinations
    n, m = len(state_space.states), len(origins)
    cells = np.r_[np.arange(n), n + np.searchsorted(exact_entry, np.arange(n))]
    timed = np.flatnonzero(np.isin(destinations, exact_entry))
    tail = np.r_[origins, np.arange(n), origins[timed]]
    head = np.r_[destinations, np.arange(n), cells[n + destinations[timed]]]
    probability_indices = np.r_[np.arange(m + n), timed]
    fields = {f.COLUMN_CELL: cells}
    for start_field, link_field, key, other_end, count in (
        (f.IN_START, f.IN_LINKS, head, tail, n + len(exact_entry)),
        (f.OUT_START, f.OUT_LINKS, tail, head, n),
    ):
        order = np.argsort(key, kind="stable")
        order = order[~np.isin(head[order], skipped)]
        fields[start_field] = 2 * np.searchsorted(key[order], np.arange(count + 1))
        fields[link_field] = WIDTH * np.c_[other_end, probability_indices][order]
    return fields
