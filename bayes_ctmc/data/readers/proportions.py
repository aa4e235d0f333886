"""Counts from percentages or fractions, and the checks that a count must pass."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from string.templatelib import Template
from typing import Any

import numpy as np
import pandas as pd

from ...core.errors import InputError, Option
from ...core.text import format_values, normalize_name
from ..labels import find_label_index
from .matrices import Matrix
from .sources import Table

MAX_COUNT = 1e12
ROW_SIZES = Option("row_sizes")
NON_INTEGER_PROBLEM = (
    t"counts are whole numbers. For percentages or fractions, give each row's number of subjects "
    t"in {ROW_SIZES}. For weighted totals, give {Option('effective_size')}."
)


def find_invalid_counts(values: np.ndarray) -> list[tuple[np.ndarray, str | Template]]:
    """Return a mask and a message for negative, oversized and fractional counts, in that order."""
    return [
        (values < 0, "a count cannot be negative. Correct it."),
        (values > MAX_COUNT, f"a count cannot exceed {MAX_COUNT:g}. Correct it."),
        (np.abs(values - np.round(values.clip(0, MAX_COUNT))) > 1e-9, NON_INTEGER_PROBLEM),
    ]


def extract_row_sizes(matrix: Matrix, row_sizes: Any) -> tuple[Matrix, dict[Hashable, Any] | Any]:
    """If `row_sizes` names a column, remove it from the matrix and return its values."""
    if not isinstance(row_sizes, str):
        return matrix, row_sizes
    names = [normalize_name(label) for label in matrix.destinations]
    index = find_label_index(normalize_name(row_sizes), names)
    if index < 0:
        raise ValueError(f"No column {row_sizes!r} among {format_values(matrix.destinations)}.")
    sizes = dict(zip(matrix.origins, matrix.values[:, index], strict=True))
    return matrix.drop_column(index), sizes


def _validate_row_sizes(row_sizes: Any, origins: tuple[Hashable, ...]) -> np.ndarray:
    if isinstance(row_sizes, pd.Series) and isinstance(row_sizes.index, pd.RangeIndex):
        row_sizes = row_sizes.tolist()
    if isinstance(row_sizes, Mapping | pd.Series):
        values = [*dict(row_sizes).values(), np.nan]
        row_sizes = [values[find_label_index(label, list(row_sizes.keys()))] for label in origins]
    try:
        sizes = np.array(row_sizes, dtype=float)
    except TypeError, ValueError:
        raise InputError(t"{ROW_SIZES} must hold numbers; got {row_sizes!r}.") from None
    if sizes.shape not in ((), (len(origins),)):
        raise InputError(t"{ROW_SIZES} needs a number for each of {format_values(origins, 30)}.")
    sizes = np.broadcast_to(sizes, len(origins))
    is_invalid = np.isnan(sizes) | np.any([mask for mask, _ in find_invalid_counts(sizes)], axis=0)
    if is_invalid.any():
        origin = origins[is_invalid.argmax()]
        raise InputError(t"{ROW_SIZES} needs a whole number, 0 or more, for row {origin!r}.")
    return sizes


def convert_to_counts(matrix: Matrix, row_sizes: Any, table: Table) -> Matrix:
    """Validate the cells, and convert proportions to counts that sum to `row_sizes`."""
    matrix.reject_cells(np.isnan(matrix.values), "write 0 where no such transition was seen.")
    checks = find_invalid_counts(matrix.values)
    for is_invalid, problem in checks if row_sizes is None else checks[:2]:
        matrix.reject_cells(is_invalid, problem)
    if row_sizes is None:
        is_percentage = matrix.percent & (matrix.values > 0)
        matrix.reject_cells(is_percentage, t"it is a percentage, and {NON_INTEGER_PROBLEM}")
        return replace(matrix, values=np.round(matrix.values))
    sizes = _validate_row_sizes(row_sizes, matrix.origins)
    totals = matrix.values.sum(axis=1)
    if not checks[2][0].any() and np.array_equal(totals, sizes):
        return replace(matrix, values=np.round(matrix.values))
    _check_row_sums(matrix, sizes)
    expected = matrix.values / np.where(totals > 0, totals, 1)[:, None] * sizes[:, None]
    counts = np.floor(expected)
    # Round by the largest remainder method.
    rank = np.argsort(np.argsort(counts - expected, axis=1, kind="stable"), axis=1)
    counts += rank < (sizes - counts.sum(axis=1))[:, None]
    table.add_note(len(sizes), "row", "of proportions rounded to counts that sum to the row sizes")
    table.add_note(np.sum((counts == 0) & (expected > 0)), "positive proportion", "rounded to 0")
    return replace(matrix, values=counts)


def _check_row_sums(matrix: Matrix, sizes: np.ndarray) -> None:
    """Check that each row sums to 1 or to 100, within the rounding of its printed digits."""
    values = matrix.values
    totals = values.sum(axis=1)
    scale = 100 if matrix.percent or totals.max() > 10 else 1
    digits = next((d for d in range(6) if np.allclose(values, values.round(d), 0, 1e-9)), 6)
    tolerance = np.clip(values.shape[1] * 0.5 * 10.0**-digits, 0.001 * scale, 0.03 * scale)
    is_invalid = (np.abs(totals - scale) > tolerance + 1e-9) & ((totals > 0) | (sizes > 0))
    for i in np.flatnonzero(is_invalid)[:1]:
        raise InputError(
            t"Row {matrix.rows[i]}, from {matrix.origins[i]!r}, adds up to {totals[i]:g}, not "
            t"{scale}. Include every destination, such as a column of withdrawals; name any column "
            t"of sizes in {ROW_SIZES}; or omit that option if these are counts."
        )
