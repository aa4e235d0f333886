"""Validation of transition matrices, and their principal logarithm."""

import warnings
from typing import Any

import numpy as np
import xarray as xr
from scipy import linalg
from scipy.sparse import csgraph

from ...core.threads import limit_blas_threads
from ...core.validation import validate_duration
from ..generators import Matrix, as_square_matrix, get_state_labels

# Smaller eigenvalues of a matrix of probabilities are lost in rounding.
_EPSILON = 1e-14
_ROUNDING_TOLERANCE = 0.0201


def as_probabilities(matrix: Matrix, unit: str | None = None) -> xr.DataArray:
    """Label a transition matrix, or a batch of them, and make its rows sum to exactly one."""
    labeled = as_square_matrix(matrix, unit=unit)
    values = labeled.values
    states = get_state_labels(labeled)
    if (is_invalid := ~((values >= -1e-12) & (values <= 1 + 1e-6))).any():
        index = tuple(np.argwhere(is_invalid)[0])
        raise ValueError(
            f"The probability from {states[index[-2]]!r} to {states[index[-1]]!r} is "
            f"{values[index]:g}, not between 0 and 1. Divide counts or percentages by row totals, "
            "with 1 on the diagonal of an empty row, or give what bc.read_counts returns."
        )
    values = np.maximum(values, 0.0)
    row_sums = values.sum(-1)
    worst_row = np.unravel_index(abs(row_sums - 1).argmax(), row_sums.shape)
    message = f"The row of {states[worst_row[-1]]!r} sums to {row_sums[worst_row]:.6g}, not 1."
    if abs(row_sums[worst_row] - 1) > _ROUNDING_TOLERANCE:
        raise ValueError(f"{message} Rows are origins; an absorbing state has 1 on the diagonal.")
    if abs(row_sums[worst_row] - 1) > 1e-6:
        warnings.warn(f"{message} This is taken as rounding, and rows are rescaled.", stacklevel=3)
    return labeled.copy(data=values / row_sums[..., None])


def read_table(table: Any, interval: float | None, unit: str | None) -> tuple[xr.DataArray, float]:
    """Return a labelled table and its interval; a Panel gives its counts."""
    if not hasattr(table, "intervals"):
        duration = validate_duration(1 if interval is None else interval)
        return as_square_matrix(table, unit=unit), duration
    duration = table.common_interval
    if duration is None or not (interval is None or np.isclose(interval, duration, 1e-9, 0)):
        raise ValueError(
            f"The Panel must hold snapshots that are all {interval or 'one interval'} apart. For "
            "other data, fit the model and check its predictions."
        )
    return as_square_matrix(as_square_matrix(table.counts(), unit=table.unit), unit=unit), duration


def as_proportions(counts: xr.DataArray) -> xr.DataArray:
    """Divide each row by its total; an empty row becomes that of the identity matrix."""
    sizes = counts.values.sum(1)
    return counts.copy(data=counts.values / np.maximum(sizes, 1)[:, None] + np.diag(sizes == 0))


def read_probabilities(
    matrix: Any, interval: float | None, unit: str | None
) -> tuple[xr.DataArray, float]:
    """Return a transition matrix and its interval; a Panel gives its observed proportions."""
    labeled, duration = read_table(matrix, interval, unit)
    if hasattr(matrix, "intervals"):
        labeled = as_proportions(labeled)
    return as_probabilities(labeled), duration


def get_single_matrix(labeled: xr.DataArray) -> np.ndarray:
    """Return the values of a matrix that has no leading dimensions."""
    if labeled.ndim > 2:
        raise ValueError(f"Expected one matrix: select from the dimensions {labeled.dims[:-2]}.")
    return labeled.values


def compute_reachability(matrix: np.ndarray) -> np.ndarray:
    """Return the reflexive transitive closure of the non-zero entries."""
    # SciPy needs C order: with any other, it returns wrong distances without raising.
    adjacency = np.not_equal(matrix, 0, order="C")
    return np.isfinite(csgraph.floyd_warshall(adjacency))


def has_equal_rows(matrix: np.ndarray) -> bool:
    """Whether two rows are identical, which makes the determinant exactly zero."""
    return len(np.unique(matrix, axis=0)) < len(matrix)


def is_singular(matrix: np.ndarray) -> bool:
    """Whether an eigenvalue is zero, to the precision of its communicating class."""
    count, classes = csgraph.connected_components(matrix != 0, connection="strong")
    blocks = (matrix[classes == k][:, classes == k] for k in range(count))
    return any(abs(linalg.eigvals(block)).min() <= _EPSILON * block.max() for block in blocks)


def find_negative_eigenvalues(matrix: np.ndarray) -> np.ndarray:
    """Return the eigenvalues on the negative real axis."""
    eigenvalues = linalg.eigvals(matrix)
    return eigenvalues.real[(eigenvalues.real < 0) & (abs(eigenvalues.imag) <= _EPSILON)]


@limit_blas_threads()
def compute_principal_logarithm(matrix: np.ndarray) -> np.ndarray | None:
    """Return the principal logarithm; None if a zero or negative eigenvalue makes it not real."""
    if is_singular(matrix) or len(find_negative_eigenvalues(matrix)):
        return None
    # SciPy warns at an error of 1e-13; callers check the result against their own tolerance.
    with warnings.catch_warnings(action="ignore"):
        return linalg.logm(matrix).real
