"""The entries that a term with smooth rates needs, in the blocks of kernels/forward_equation.py."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ...kernels import fields as f
from ...kernels.simd import WIDTH
from ...kernels.step_control import SOJOURN
from ..state_space import StateSpace
from .entries import create_link_fields
from .pieces import Pieces, compute_node_bases

# The cost of one link in one step, and the typical steps of a piece on each time scale.
_LINK_COST = 3
_STEP_COUNTS = np.array([1, 3, 12])


class EntryRequests(NamedTuple):
    """Entries, of which some may be equal."""

    interval: np.ndarray
    pattern_offset: np.ndarray
    """This is added to the patterns of the interval's nodes."""
    origin: np.ndarray
    column: np.ndarray
    is_latent: np.ndarray


def create_smooth_fields(
    state_space: StateSpace, pieces: Pieces, requests: EntryRequests
) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray], np.ndarray, int]:
    """Return the distinct entries' fields, each requested entry's index, and their cost."""
    n = len(state_space.states)
    intervals, interval = np.unique(requests.interval, return_inverse=True)
    pieces = pieces.select_intervals(intervals)
    starts = np.searchsorted(pieces.interval, np.arange(len(intervals) + 1))
    # An absorbing state is kept with probability one, which needs no series.
    is_absorbed = ~state_space.is_transient[requests.origin] & (requests.column < n)
    requests = requests._replace(column=requests.column + 2 * n * is_absorbed)
    kinds = requests.column // n
    keys = _hash_intervals(pieces, starts)[interval], requests.pattern_offset, requests.origin
    source, first = find_distinct_rows(*keys, kinds == SOJOURN, requests.is_latent)
    source_kinds = np.zeros(len(first), int)
    np.maximum.at(source_kinds, source, kinds)
    first_pieces = starts[interval[first]]
    scales = (pieces.growth > 0).astype(int) + pieces.is_singular
    classes = np.c_[
        np.diff(starts)[interval[first]],
        source_kinds,
        scales[first_pieces],
        requests.is_latent[first],
    ]
    # Sources that need similar steps share a block.
    sizes = np.add.reduceat(np.where(scales == 1, pieces.growth, pieces.duration), starts[:-1])
    lanes, slots = _assign_lanes(classes, sizes[interval[first]])
    blocks = classes[lanes[:, 0]]
    block_starts = np.cumsum(blocks[:, 0]) - blocks[:, 0]
    owners = np.repeat(np.arange(len(blocks)), blocks[:, 0])
    rows = first_pieces[lanes[owners]] + (np.arange(len(owners)) - block_starts[owners])[:, None]
    patterns = pieces.nodes[rows] + requests.pattern_offset[first][lanes[owners], None]

    entry_keys = slots[source] * 3 * n + requests.column
    _, entries, entry_indices = np.unique(entry_keys, return_index=True, return_inverse=True)
    skipped = np.setdiff1d(np.flatnonzero(~state_space.is_transient), requests.column).tolist()
    ints = create_link_fields(state_space, np.zeros(0, int), skipped) | {
        f.ORIGINS: state_space.origins,
        f.DESTINATIONS: state_space.destinations,
        f.ENTRY_ORIGIN: requests.origin[entries],
        f.ENTRY_COLUMN: requests.column[entries],
        f.SOURCE_START: np.searchsorted(slots[source[entries]], np.arange(lanes.size + 1)),
        f.SMOOTH_BLOCKS: np.c_[block_starts, blocks],
        f.PIECE_PATTERNS: patterns.mT,
    }
    floats = {
        f.ENTRY_TIME: np.add.reduceat(pieces.duration, starts[:-1])[interval[entries]],
        f.PIECE_SCALES: np.stack([pieces.log_scales[rows], pieces.growth[rows]], axis=1),
        f.NODE_BASES: compute_node_bases(pieces.nodes.shape[1]),
    }
    cost = _LINK_COST * (n + len(state_space.pairs)) * _STEP_COUNTS[scales[rows]].sum()
    return ints, floats, entry_indices, int(cost)


def find_distinct_rows(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's index among the distinct rows, and the first occurrence of each."""
    codes = np.zeros(len(columns[0]), int)
    for column in columns:
        indices, levels = pd.factorize(column, use_na_sentinel=False)
        codes = pd.factorize(codes * len(levels) + indices)[0]
    return codes, np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1) > 0)


def _hash_intervals(pieces: Pieces, starts: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each interval's pieces, which begin at `starts`."""
    ranks = np.arange(len(pieces.interval)) - starts[pieces.interval]
    codes, _ = find_distinct_rows(ranks, pieces.duration, pieces.growth, *pieces.nodes.T)
    return np.add.reduceat(pd.util.hash_array(codes + 1), starts[:-1])


def _assign_lanes(classes: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the source in each block and lane, and each source's index among all lanes.

    A block holds one class, sorted by size. Spare lanes repeat the last source, with no entries.
    """
    order = np.lexsort((sizes, *classes.T))
    changes = np.flatnonzero(np.diff(classes[order], axis=0).any(1)) + 1
    parts = [np.pad(part, (0, -len(part) % WIDTH), "edge") for part in np.split(order, changes)]
    lanes = np.concatenate(parts)
    return lanes.reshape(-1, WIDTH), np.unique(lanes, return_index=True)[1]
