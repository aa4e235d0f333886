"""The fields with which a latent term uses SIMD lanes for many subjects, and for many times."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...kernels import fields as f
from ...kernels import latent_fields as lf
from ...kernels.batched_forward_backward import LINK_SHIFT
from ...kernels.polynomial_entries import get_polynomial_work_sizes
from ...kernels.simd import WIDTH, pad_length
from ..state_space import StateSpace
from .trellis import LatentTrellis

# Batches copy the trellis, so a larger one is not batched.
MAX_BATCHED_EDGES = 10_000_000
# Beyond this many lanes of edges for each real edge, batches are slower.
MAX_PADDING_RATIO = 12
MIN_MEAN_CURVE_LENGTH = 6


class Fields(NamedTuple):
    """Arguments for `pack_fields`. Without any, the kernel that reads them is not used."""

    ints: dict[int, Any]
    floats: dict[int, Any]
    work: dict[int, int]


def create_curve_fields(space: StateSpace, entries: Fields, factor_count: int) -> Fields:
    """Return the fields of kernels/polynomial_entries.py, if the `entries` form long curves."""
    if not len(entries.ints.get(f.SOURCE_DEPTH, ())):
        return Fields({}, {}, {})
    source_starts = entries.ints[f.SOURCE_START]
    columns = entries.ints[f.ENTRY_COLUMN][: source_starts[-1]]
    starts = np.union1d(source_starts, np.flatnonzero(np.diff(columns)) + 1)
    if len(columns) < MIN_MEAN_CURVE_LENGTH * len(starts):
        return Fields({}, {}, {})
    return Fields(
        {lf.CURVE_START: starts, lf.SOURCE_CURVE_START: np.searchsorted(starts, source_starts)},
        {lf.PADDED_TIME: np.append(entries.floats[f.ENTRY_TIME], np.zeros(WIDTH))},
        get_polynomial_work_sizes(len(space.states), len(space.pairs), factor_count),
    )


@dataclass(frozen=True)
class _BatchLayout:
    """The runs of a trellis in lanes, aligned at their ends.

    A *row* is one step of a batch. Each batch begins with a row for its start node.
    """

    order: np.ndarray
    """The run in each lane."""
    row_starts: np.ndarray
    rows: np.ndarray
    """The row of each step of the trellis."""
    lanes: np.ndarray
    widths: np.ndarray
    """Each row's number of nodes."""

    @classmethod
    def from_trellis(cls, trellis: LatentTrellis) -> _BatchLayout:
        """Batch runs of similar lengths, whose last steps have similar numbers of nodes."""
        runs, node_counts = trellis.subjects, trellis.steps.after.sum(1)
        lengths = np.bincount(runs)
        remaining = np.cumsum(lengths)[runs] - 1 - np.arange(len(runs))
        shapes = np.bincount(runs, node_counts * 0.01 ** np.minimum(remaining, 8))
        order = np.lexsort((shapes, -lengths))
        batches, lanes = np.divmod(np.argsort(order)[runs], WIDTH)
        row_starts = np.append(0, np.cumsum(lengths[order[::WIDTH]] + 1))
        rows = row_starts[batches + 1] - 1 - remaining
        widths = np.ones(row_starts[-1], int)
        np.maximum.at(widths, rows, node_counts)
        return cls(order, row_starts, rows, lanes, widths)

    @property
    def batches(self) -> np.ndarray:
        """The batch of each row."""
        return np.repeat(np.arange(len(self.row_starts) - 1), np.diff(self.row_starts))

    @property
    def origin_widths(self) -> np.ndarray:
        """Each row's number of origins."""
        widths = np.roll(self.widths, 1)
        widths[self.row_starts[:-1]] = 0
        return widths

    def compute_offsets(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sum of `sizes` over each row's predecessors in its batch, and by batch."""
        sums = np.append(0, np.cumsum(sizes))
        return sums[:-1] - sums[self.row_starts][self.batches], np.diff(sums[self.row_starts])

    def create_links(
        self, rows: np.ndarray, indices: np.ndarray, factors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the links in order of batch, and each batch's start among them."""
        batches = self.batches[rows]
        order = np.argsort(batches, kind="stable")
        starts = np.searchsorted(batches[order], np.arange(len(self.row_starts)))
        return (indices << LINK_SHIFT | factors)[order], starts


def _create_edge_links(
    trellis: LatentTrellis, layout: _BatchLayout, factors: np.ndarray, unit_factor: int
) -> tuple[np.ndarray, np.ndarray]:
    """Before its run begins, a lane has one edge with `unit_factor` in each row and component."""
    edges, steps, origin_widths = trellis.edges, trellis.steps, layout.origin_widths
    offsets, sizes = layout.compute_offsets(layout.widths * origin_widths)
    slots = np.cumsum(steps.after, axis=1) - 1
    rows = layout.rows[edges.step]
    cells = slots[edges.step, edges.destination] * origin_widths[rows]
    cells += np.where(steps.starts_run[edges.step], 0, slots[edges.step - 1, edges.origin])
    is_idle = np.tile(origin_widths[:, None] > 0, (trellis.component_count, 1, WIDTH))
    is_idle[:, layout.rows, layout.lanes] = False
    idle_components, idle_rows, idle_lanes = np.nonzero(is_idle)
    rows = np.append(rows, idle_rows)
    vectors = np.append(edges.component, idle_components) * sizes[layout.batches][rows]
    vectors += offsets[rows]
    vectors[: len(cells)] += cells
    indices = WIDTH * vectors + np.append(layout.lanes[edges.step], idle_lanes)
    factors = np.append(factors, np.full(len(idle_rows), unit_factor))
    return layout.create_links(rows, indices, factors)


def create_batch_fields(
    trellis: LatentTrellis,
    edge_factors: np.ndarray,
    emissions: np.ndarray,
    unit_factor: int,
    weights: np.ndarray,
) -> Fields:
    """Return the fields of kernels/batched_forward_backward.py, if it would be faster.

    The factors are as for `LatentTrellis.create_fields`, and `weights` are by run.
    """
    layout, count = _BatchLayout.from_trellis(trellis), trellis.component_count
    edge_sizes = count * WIDTH * layout.compute_offsets(layout.widths * layout.origin_widths)[1]
    if not edge_sizes.sum() / MAX_PADDING_RATIO < len(edge_factors) < MAX_BATCHED_EDGES:
        return Fields({}, {}, {})
    edge_links, edge_starts = _create_edge_links(trellis, layout, edge_factors, unit_factor)
    offsets, node_counts = layout.compute_offsets(layout.widths)
    is_linked = emissions != unit_factor
    steps = np.nonzero(trellis.steps.after)[0]
    slots = (np.arange(len(steps)) - np.searchsorted(steps, steps))[is_linked]
    rows, lanes = layout.rows[steps[is_linked]], layout.lanes[steps[is_linked]]
    emission_links, emission_starts = layout.create_links(
        rows, WIDTH * (offsets[rows] + slots) + lanes, emissions[is_linked]
    )
    ints = {
        lf.BATCH_STARTS: np.column_stack([layout.row_starts, edge_starts, emission_starts]),
        lf.STEP_WIDTH: layout.widths,
        lf.EDGE_LINKS: edge_links,
        lf.EMISSION_LINKS: emission_links,
        lf.COMPONENT_COUNT: [count],
    }
    node_size = WIDTH * node_counts.max()
    work = {
        lf.LINEAR_FACTOR: pad_length.py_func(max(edge_factors.max(), unit_factor) + 1),
        lf.BATCH_EDGES: edge_sizes.max(),
        lf.BATCH_FORWARD: count * node_size,
    }
    work |= dict.fromkeys(
        (lf.BATCH_EMISSIONS, lf.BATCH_EMISSION_COUNTS, lf.BATCH_BACKWARD), node_size
    )
    lane_weights = np.append(weights[layout.order], np.zeros(-len(weights) % WIDTH))
    return Fields(ints, {lf.LANE_WEIGHT: lane_weights}, work)
