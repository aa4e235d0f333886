"""The bands of time in which a strategy's rates are constant.

Smooth rates are integrated in steps of two bands each, and are accurate only at the end of a step.
So every time at which a strategy changes, or a result is read, must end a step.
"""

import numpy as np
from numpy.typing import ArrayLike

from ..ctmc.generator_batch import GeneratorBatch
from ..ctmc.magnus import compute_period_starts, split_steps

_TOLERANCE = 1e-9


def create_edges(times: np.ndarray, horizon: float) -> np.ndarray:
    """Return 0, the distinct `times` before `horizon`, and `horizon`."""
    return np.union1d([0.0, horizon], times[times < horizon])


def create_rate_edges(generators: GeneratorBatch, times: ArrayLike, horizon: float) -> np.ndarray:
    """Return the edges of the periods of `generators` up to `horizon`, divided at `times`."""
    if not generators.is_smooth:
        return create_edges(np.append(generators.starts, times), horizon)
    steps = create_edges(np.append(generators.starts[::2], times), horizon)
    if np.isinf(horizon):
        steps[-1] = 2 * steps[-2] + 1
    # Of two edges that differ by rounding alone, the later is kept.
    steps = steps[np.append(np.diff(steps) > _TOLERANCE * steps[:-1], True)]
    return np.append(compute_period_starts(steps), horizon)


def select_bands(generators: GeneratorBatch, draws: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return a copy of the rates of `draws` in each band, for `edges` from `create_rate_edges`."""
    if not generators.is_smooth:
        # Rounding can put an edge just before the start of its period.
        periods = np.searchsorted(generators.starts, edges[:-1] * (1 + 1e-12), "right") - 1
        return generators.values[draws[:, None], periods]
    # Any mixture components are part of the batch while the steps are split.
    values = np.moveaxis(generators.values[draws], 1, -3)
    rows = values.reshape(-1, *values.shape[-3:])
    rows, starts = split_steps(rows, generators.starts, edges[::2])
    periods = np.searchsorted(starts, (edges[:-1] + edges[1:]) / 2, "right") - 1
    rows = rows.take(periods, axis=1)
    return np.ascontiguousarray(
        np.moveaxis(rows.reshape(*values.shape[:-3], *rows.shape[1:]), -3, 1)
    )
