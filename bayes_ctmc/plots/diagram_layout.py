"""The geometry of the state diagram, in inches: states, arrows and their labels."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ..results.model_summary import ModelSummary

type Layout = str | Mapping[Hashable, Sequence[float]] | Sequence[Sequence[Hashable | None]]

_STATES_PER_ROW = 5
_FRACTIONS = np.linspace(0, 1, 61)
_CURVATURES = (0, 0.15, -0.15, 0.25, -0.25, 0.35, -0.35, 0.5, -0.5, 0.7, -0.7)
_MAX_INCHES = 30.0


def resolve_layout(model: ModelSummary, layout: Layout) -> np.ndarray:
    """Return each state's (x, y), on any scale."""
    if isinstance(layout, str):
        if layout not in ("auto", "circle"):
            raise ValueError(
                "layout must be 'auto', 'circle', rows of states or a dict of (x, y) by state; "
                f"got {layout!r}."
            )
        centers = _arrange_chain(model) if layout == "auto" else None
        return _arrange_circle(len(model.states)) if centers is None else centers
    positions = dict(layout) if isinstance(layout, Mapping) else _read_rows(layout)
    if set(positions) != set(model.states):
        raise ValueError(f"layout must have the states {model.states}; got {list(positions)}.")
    try:
        centers = np.array([positions[state] for state in model.states], float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"layout must give each state an (x, y); got {positions}.") from error
    is_valid = centers.shape == (len(positions), 2) and np.isfinite(centers).all()
    if not is_valid or len(np.unique(centers, axis=0)) < len(centers):
        raise ValueError(f"layout must give each state its own finite (x, y); got {positions}.")
    return centers


def _read_rows(rows: Any) -> dict[Hashable, tuple[float, float]]:
    """Centre each row of states beneath the last. None leaves a gap."""
    if not all(isinstance(row, list | tuple) for row in rows):
        raise ValueError(f"layout must be a list of rows, such as [['a', 'b'], ['c']]; got {rows}.")
    cells = [
        (state, (column - (len(row) - 1) / 2, -0.8 * index))
        for index, row in enumerate(rows)
        for column, state in enumerate(row)
        if state is not None
    ]
    if len(dict(cells)) < len(cells):
        raise ValueError(f"layout must name each state once; got {rows}.")
    return dict(cells)


def _arrange_circle(count: int) -> np.ndarray:
    angles = np.pi / 2 + np.pi / count - 2 * np.pi * np.arange(count) / count
    return np.c_[np.cos(angles), np.sin(angles)].round(9)


def _arrange_chain(model: ModelSummary) -> np.ndarray | None:
    """Put states that lead only to their neighbours in rows; return None for other graphs."""
    pairs = model.transition_indices
    if (abs(pairs[:, 0] - pairs[:, 1]) == 1).all():
        rows, columns = np.divmod(np.arange(len(model.states)), _STATES_PER_ROW)
        return np.c_[np.where(rows % 2, _STATES_PER_ROW - 1 - columns, columns), -0.8 * rows]
    is_transient = np.isin(np.arange(len(model.states)), pairs[:, 0])
    ranks = np.cumsum(is_transient)[pairs[is_transient[pairs[:, 1]]]]
    is_chain = (abs(ranks[:, 0] - ranks[:, 1]) == 1).all()
    if not is_chain or is_transient.sum() > _STATES_PER_ROW or not model.absorbing:
        return None
    transient = [state for state in model.states if state not in model.absorbing]
    positions = _read_rows([transient, model.absorbing])
    return np.array([positions[state] for state in model.states])


def scale_layout(centers: np.ndarray, box_sizes: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """Scale `centers` until every two boxes are `gap` apart, horizontally or vertically."""
    first, second = np.array(list(combinations(range(len(centers)), 2))).T
    required = (box_sizes[first] + box_sizes[second]) / 2 + gap
    scale = (1 / np.linalg.norm((centers[first] - centers[second]) / required, axis=1)).max()
    return centers * min(scale, _MAX_INCHES / np.ptp(centers, axis=0).max())


def trace_arrow(endpoints: np.ndarray, curvature: float) -> np.ndarray:
    """Return points along the curve that Matplotlib's "arc3" draws between two points."""
    chord = endpoints[1] - endpoints[0]
    deflections = 2 * curvature * _FRACTIONS * (1 - _FRACTIONS)
    return endpoints[0] + np.outer(_FRACTIONS, chord) + np.outer(deflections, chord[::-1] * [1, -1])


def choose_curvatures(
    centers: np.ndarray, box_sizes: np.ndarray, pairs: np.ndarray, separation: float
) -> np.ndarray:
    """Bend each arrow around other states, and `separation` inches from its reverse."""
    allowed = set(map(tuple, pairs.tolist()))
    curvatures = []
    for origin, destination in pairs.tolist():
        ends = sorted((origin, destination))
        length = np.linalg.norm(centers[origin] - centers[destination])
        offset = separation / length if (destination, origin) in allowed else 0.0
        others = np.delete(np.c_[centers, box_sizes + 0.15], ends, axis=0)
        overlaps = []
        for bend in _CURVATURES:
            points = np.vstack([trace_arrow(centers[ends], bend + x) for x in (-offset, offset)])
            # An arrow that must bend also clears the arrows and labels between its neighbours.
            clearance = np.array([0, 3 * separation if bend else 0])
            overlaps.append(_compute_overlaps(points, clearance, others).any(1).sum())
        direction = 1 if origin < destination else -1
        curvatures.append(direction * _CURVATURES[np.argmin(overlaps)] + offset)
    return np.array(curvatures)


def place_labels(arrows: np.ndarray, label_sizes: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return a centre for each label, on or beside its arrow, that covers the least of the rest.

    `arrows` holds points by arrow, and `boxes` the centre and size of each state.
    """
    labels = np.zeros((len(arrows), 4))
    # The second pass moves each label with all the others in position.
    for index in np.tile(np.arange(len(arrows)), 2):
        size = label_sizes[index]
        candidates, costs = _list_candidates(arrows[index], size)
        other_points = np.delete(arrows, index, axis=0).reshape(-1, 2)
        obstacles = np.vstack([boxes + [0, 0, 0.3, 0.3], np.delete(labels, index, axis=0)])
        is_covered = (abs(candidates[:, None] - other_points) < size / 2 + 0.03).all(2)
        costs += 500 * _compute_overlaps(candidates, size, obstacles).sum(1) + is_covered.sum(1)
        labels[index] = *candidates[np.argmin(costs)], *size
    return labels[:, :2]


def place_rotated_labels(arrows: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and angle in degrees of a one-line label along each arrow."""
    tangents = np.gradient(arrows, axis=1)
    tangents /= np.linalg.norm(tangents, axis=2, keepdims=True)
    offsets = np.outer(lengths, np.linspace(-0.5, 0.5, 15))[:, None, :, None]
    spans = arrows[:, :, None] + offsets * tangents[:, :, None]
    rows = np.arange(len(arrows))
    choices = np.full(len(arrows), len(_FRACTIONS) // 2)
    for index in np.tile(rows, 3):
        others = np.delete(rows, index)
        obstacles = (
            (arrows[others], 0.1, 1),
            (spans[others, choices[others]], 0.2, 50),
            (arrows[index, [0, -1]], 0.55, 200),
        )
        costs = 10 * abs(_FRACTIONS - 0.5)
        for points, radius, weight in obstacles:
            distances = KDTree(points.reshape(-1, 2)).query(spans[index])[0]
            costs += weight * (distances < radius).sum(1)
        choices[index] = np.argmin(costs)
    angles = np.degrees(np.arctan2(*tangents[rows, choices].T[::-1]))
    return arrows[rows, choices], (angles + 90) % 180 - 90


def _list_candidates(arrow: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return centres on an arrow and just to its right, with costs that favour its middle."""
    indices = np.arange(10, len(arrow) - 10)
    tangents = arrow[indices + 1] - arrow[indices - 1]
    normals = tangents[:, ::-1] * [1, -1] / np.linalg.norm(tangents, axis=1, keepdims=True)
    beside = arrow[indices] + normals * (abs(normals) @ size / 2 + 0.03)[:, None]
    costs = abs(_FRACTIONS[indices] - 0.5)
    return np.vstack([arrow[indices], beside]), np.r_[costs, costs + 0.6]


def _compute_overlaps(centers: np.ndarray, size: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return how deeply a rectangle at each of `centers` overlaps each box, as an area."""
    depths = (size + boxes[:, 2:]) / 2 - abs(centers[:, None] - boxes[:, :2])
    return depths.clip(0).prod(2) * boxes[:, 2:].any(1)
