"""Monte Carlo errors of means over draws."""

import numpy as np
from arviz_stats.base import array_stats
from numpy.typing import ArrayLike

# ArviZ needs this many draws to estimate their autocorrelation.
_MIN_DRAWS = 8


def compute_mcse(draws: ArrayLike) -> np.ndarray:
    """Return the standard error of the mean along the first axis, allowing for autocorrelation."""
    values = np.asarray(draws, dtype=float)
    columns = values.reshape(len(values), -1).T
    is_finite = np.isfinite(columns).all(1)
    errors = np.where(is_finite, 0.0, np.nan)
    for index in np.flatnonzero(is_finite & (columns != columns[:, :1]).any(1)):
        column = columns[index]
        if len(column) < _MIN_DRAWS:
            errors[index] = column.std(ddof=1) / np.sqrt(len(column))
        else:
            errors[index] = array_stats.mcse(column[None], chain_axis=0, draw_axis=1)
    return errors.reshape(values.shape[1:])
