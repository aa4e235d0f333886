"""Tables with a row for each origin and a column for each destination, in any layout."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import compress
from string.templatelib import Template
from typing import Any

import numpy as np
import pandas as pd

from ...core.errors import InputError, Option
from ...core.text import format_values, normalize_name
from ..labels import (
    check_distinct_spellings,
    find_label_index,
    find_spelling_index,
    format_label,
    validate_labels,
)
from ..limits import check_limit
from .labels import get_label_indices, infer_label_types
from .numbers import is_numeric_text, parse_numbers
from .sources import Table, is_total
from .tabular_files import find_filled_cells

STATES = Option("states")
LONG_TABLE_REMEDY = t"If this is a from/to/count table, name its columns in {Option('columns')}."
DASHES = ("-", "--", "\u2013", "\u2014")
AMBIGUOUS_TOTAL_WORDS = {"all", "n", "size", "count", "gesamt", "summe", "totale", "totaal"}
REMARK_PATTERN = re.compile(r"(?:remark|(?:foot)?note|comment|description|source)s?|unnamed: \d+|")
ORIGIN_WORDS = {"from", "origin", "from state", "state from", "statefrom", "from rating"}
DESTINATION_WORDS = {"to", "destination", "to state", "state to", "stateto", "to rating"}


@dataclass(frozen=True, eq=False)
class Matrix:
    """Numbers by origin and destination. An empty cell is NaN, and `rows` numbers the source's."""

    values: np.ndarray
    origins: tuple[Hashable, ...]
    destinations: tuple[Hashable, ...]
    rows: np.ndarray
    labelled: bool = True
    percent: bool = False

    def drop_column(self, index: int) -> Matrix:
        labels = self.destinations[:index] + self.destinations[index + 1 :]
        return replace(self, values=np.delete(self.values, index, 1), destinations=labels)

    def drop_row(self, index: int) -> Matrix:
        labels = self.origins[:index] + self.origins[index + 1 :]
        values = np.delete(self.values, index, 0)
        return replace(self, values=values, origins=labels, rows=np.delete(self.rows, index))

    def reject_cells(self, is_invalid: np.ndarray, problem: str | Template) -> None:
        """Raise for the first invalid cell, if there is one."""
        for i, j in np.argwhere(is_invalid)[:1]:
            value = "nothing" if np.isnan(self.values[i, j]) else f"{self.values[i, j]:g}"
            transition = f"from {self.origins[i]!r} to {self.destinations[j]!r}"
            raise InputError(t"Row {self.rows[i]} has {value} {transition}: {problem}")


def _find_numeric_cells(cells: pd.DataFrame) -> np.ndarray:
    text = pd.Series(cells.to_numpy().ravel(), dtype="str").str.rstrip("% \xa0\u202f")
    return (is_numeric_text(text) | text.isin(DASHES)).to_numpy().reshape(cells.shape)


def has_matrix(grid: pd.DataFrame) -> bool:
    """Return whether a sheet has a block of numbers."""
    return bool(np.sum(_find_numeric_cells(grid.iloc[:300, :300]).sum(axis=1) >= 2) >= 2)


def read_matrix(table: Table, *, are_counts: bool) -> Matrix:
    """Find the labels and numbers of a grid or frame."""
    check_limit(table.cells.shape[1] - 3, "states")
    check_limit(len(table.cells) - (100 if table.is_text else 1), "states", LONG_TABLE_REMEDY)
    body, origins, destinations = _split_grid(table) if table.is_text else _split_frame(table.cells)
    if destinations is not None:
        body, origins, destinations = _extract_text_columns(body, origins, destinations, table)
    if body.empty:
        raise ValueError("The table has no numbers. It needs a row for each origin state.")
    labelled = destinations is not None
    destinations = range(body.shape[1]) if destinations is None else destinations
    if origins is None and len(body) > body.shape[1] + (not labelled):
        raise InputError(
            t"The table has {len(body)} unlabelled rows and {body.shape[1]} columns. Label the "
            t"rows with their origin states. {LONG_TABLE_REMEDY}"
        )
    origins = (list(destinations) + [len(body) - 1])[: len(body)] if origins is None else origins
    for row, label in zip(body.index, origins, strict=True):
        if pd.isna(label) is True or label == "":
            raise ValueError(f"Row {row} has no label. Name its origin state, or remove the row.")
    if len(body) > body.shape[1] + 1 and len(set(map(str, origins))) < len(body):
        raise InputError(t"Some origin states have more than one row. {LONG_TABLE_REMEDY}")
    origins, destinations = _unify_labels(list(origins), list(destinations), table)
    values, percent = _parse_cells(body, origins, destinations, table, are_counts)
    return Matrix(values, origins, destinations, body.index.to_numpy(), labelled, percent)


def _extract_text_columns(
    body: pd.DataFrame, origins: Any, destinations: list, table: Table
) -> tuple[pd.DataFrame, Any, list]:
    """Take the origins from a last column of labels, and drop columns of remarks."""
    is_kept = np.ones(len(destinations), bool)
    has_numbers = _find_numeric_cells(body).any(axis=0)
    for index, name in enumerate(destinations):
        if has_numbers[index] and normalize_name(name) not in ORIGIN_WORDS:
            continue
        cells = body.iloc[:, index]
        has_labels = any(find_spelling_index(cell, destinations) >= 0 for cell in cells.dropna())
        is_prose = cells.astype("str").str.contains(r"[^\W\d]{2}\s+[^\W\d]{2}").any()
        is_state = origins is not None and name in list(origins)
        if origins is None and has_labels:
            _reject_transposed(name)
            origins = cells
            is_kept[index] = False
        elif REMARK_PATTERN.fullmatch(normalize_name(name)) or (is_prose and not is_state):
            table.add_note(1, "column", f"of remarks, {name!r}, dropped")
            is_kept[index] = False
    return body.loc[:, is_kept], origins, list(compress(destinations, is_kept))


def _is_numbered_header(grid: pd.DataFrame) -> bool:
    """Return whether the first row is 0, 1, ... or 1, 2, ... above a square block."""
    width = grid.shape[1]
    headers = [[str(first + index) for index in range(width)] for first in (0, 1)]
    return len(grid) == width + 1 and grid.iloc[0].tolist() in headers


def _split_grid(table: Table) -> tuple[pd.DataFrame, Any, Any]:
    grid = table.cells
    numeric = _find_numeric_cells(grid)
    is_filled = find_filled_cells(grid).to_numpy()
    data = np.flatnonzero(numeric[:, 1:].any(axis=1) & (is_filled.sum(axis=1) >= 2))
    if not len(data):
        raise ValueError(
            "Found no table of numbers. Give a row for each origin and a column for each "
            "destination, or the three columns from, to and count."
        )
    header_index, lacks_corner = _find_header_row(grid, numeric, is_filled)
    columns = [normalize_name(cell) for cell in grid.iloc[header_index]]
    last_index = max(data[-1], header_index)
    for label in grid.iloc[last_index + 1 :, 0]:
        if normalize_name(label) not in columns[1:]:
            break
        last_index += 1
    is_outside = ~np.isin(np.arange(len(grid)), range(header_index, last_index + 1))
    grid = table.drop_rows(grid, is_outside, "row", "of titles or footnotes")
    grid = grid.loc[:, find_filled_cells(grid).any()].fillna("")
    numeric = _find_numeric_cells(grid)
    header = grid.iloc[0].tolist()
    body = grid.iloc[1:]
    if lacks_corner:
        return body.iloc[:, 1:], body.iloc[:, 0], header[:-1]
    if numeric[0].all() and numeric[:, 0].all():
        return (body, None, header) if _is_numbered_header(grid) else (grid, None, None)
    if numeric[0, 1:].all() and header[0] and not set(header[1:]) & set(body.iloc[:, 0]):
        raise ValueError(
            f"Row {grid.index[0]} should name the destination states, but holds "
            f"{format_values(header)}, and none of those labels a row. Add a header row."
        )
    if not _has_label_column(header, body.iloc[:, 0], bool(numeric[1:, 0].all())):
        return body, None, header
    _reject_transposed(header[0])
    return body.iloc[:, 1:], body.iloc[:, 0], header[1:]


def _find_header_row(
    grid: pd.DataFrame, numeric: np.ndarray, is_filled: np.ndarray
) -> tuple[int, bool]:
    """Return the header's index, and whether it lacks a cell over the row labels, as in R."""
    counts = is_filled.sum(axis=1)
    is_wide = (counts >= 2) & (counts >= counts[numeric[:, 1:].any(axis=1)].max() - 1)
    for index in np.flatnonzero(is_wide[:-1] & numeric[1:, 1:].any(axis=1)):
        first, next_first = is_filled[index : index + 2].argmax(axis=1)
        lacks_corner = first == next_first and counts[index] < counts[index + 1]
        if is_filled[index + 1, -1] and not (numeric[index + 1, -1] or is_filled[index, -1]):
            # The last column holds labels or remarks, and has no heading.
            lacks_corner = False
        if not lacks_corner or grid.iloc[index + 1, next_first] in grid.iloc[index].tolist():
            return int(index), bool(lacks_corner)
    return int(np.argmax(counts >= 2)), False


def _has_label_column(header: list, first: pd.Series, numeric: bool) -> bool:
    """Numbers in the first column are labels if the header says so or repeats them."""
    if not numeric or header[0] == "" or normalize_name(header[0]) in ORIGIN_WORDS:
        return True
    if {format_label(label) for label in first} & {format_label(label) for label in header[1:]}:
        return not is_numeric_text(pd.Series([str(header[0])])).iloc[0]
    return False


def _reject_transposed(corner: Any) -> None:
    if normalize_name(corner).replace("\\", "/").split("/")[0].strip() in DESTINATION_WORDS:
        raise ValueError(
            f"The row labels are headed {corner!r}, but rows must be origins. Transpose the "
            "table, or head the labels 'from' if the rows are origins already."
        )


def _split_frame(frame: pd.DataFrame) -> tuple[pd.DataFrame, Any, Any]:
    if frame.index.nlevels > 1 or frame.columns.nlevels > 1:
        raise ValueError("The table has several levels of labels. Keep one for rows and columns.")
    header = frame.columns.tolist()
    body = frame.reset_index(drop=True)
    if frame.empty or frame.index.name is not None or not frame.index.equals(body.index):
        _reject_transposed(frame.index.name)
        return body, frame.index, header
    if header == list(range(len(header))) and frame.iloc[:, 0].dtype.kind in "iufb":
        return body, None, None
    first = frame.iloc[:, 0]
    numeric = bool(_find_numeric_cells(frame.iloc[:, :1].dropna()).all())
    if _has_label_column(header, first, numeric):
        _reject_transposed(header[0])
        return body.iloc[:, 1:], first, header[1:]
    is_index_labels = all(find_label_index(row, header) >= 0 for row in frame.index)
    return body, frame.index if is_index_labels else None, header


def _unify_labels(origins: list, destinations: list, table: Table) -> tuple[tuple, tuple]:
    """Return the row and column labels, with one spelling for a label that is in both."""
    origins = list(validate_labels(origins, "the row labels"))
    destinations = list(validate_labels(destinations, "the column labels"))
    for j, label in enumerate(destinations):
        i = find_spelling_index(label, origins)
        if i >= 0 and (label == origins[i] or origins[i] not in destinations):
            destinations[j] = origins[i]
    return tuple(origins), validate_labels(destinations, "the column labels")


def _parse_cells(
    body: pd.DataFrame, origins: tuple, destinations: tuple, table: Table, are_counts: bool
) -> tuple[np.ndarray, bool]:
    if all(dtype.kind in "iuf" for dtype in body.dtypes):
        return body.to_numpy(dtype=float, na_value=np.nan, copy=True), False
    cells = body.to_numpy(dtype=object).ravel()
    text = pd.Series(cells, index=body.index.repeat(body.shape[1])).astype("str").fillna("")
    percent = bool(text.str.contains("%").any())
    plain = text.str.strip().str.rstrip("% \xa0\u202f").mask(text.isin(DASHES), "0")
    values = parse_numbers(
        plain, replace(table, cells=plain.to_frame()), are_counts=are_counts and not percent
    )
    for index in np.flatnonzero(np.isnan(values) & (text != ""))[:1]:
        i, j = divmod(index, body.shape[1])
        raise InputError(
            t"Row {body.index[i]} has {text.iloc[index][:60]!r} from {origins[i]!r} to "
            t"{destinations[j]!r}, which is not a number. Correct it. {LONG_TABLE_REMEDY} "
            t"For visit records use read_visits."
        )
    return values.reshape(body.shape), percent


def _is_sum_of_others(values: np.ndarray, index: int) -> np.ndarray:
    """Return, for each row, whether column `index` is the sum of the others."""
    others = np.nansum(np.delete(values, index, axis=1), axis=1)
    total = values[:, index]
    return np.isclose(others, total, rtol=1e-9, atol=0) | (np.isnan(total) & (others == 0))


def drop_totals(matrix: Matrix, table: Table, states: Any, *, are_proportions: bool) -> Matrix:
    """Check and drop labelled totals. Correct totals prove that empty cells are zeros."""
    source = matrix
    for side, labels in (("row", source.origins), ("column", source.destinations)):
        for index, label in reversed(list(enumerate(labels))):
            is_sum = _is_sum_of_others(matrix.values.T if side == "row" else matrix.values, index)
            is_ambiguous = normalize_name(label) in AMBIGUOUS_TOTAL_WORDS and not are_proportions
            if label in (states or ()) or not (is_total(label) or (is_ambiguous and is_sum.all())):
                continue
            if not (are_proportions or is_sum.all()):
                other = (matrix.destinations if side == "row" else matrix.origins)[is_sum.argmin()]
                raise InputError(
                    t"The {side} {label!r} is not the sum of the others at {other!r}. Correct the "
                    t"table, or list {label!r} in {STATES} if it is a state."
                )
            matrix = matrix.drop_row(index) if side == "row" else matrix.drop_column(index)
            table.add_note(1, f"totals {side}", "dropped")
    if matrix is source:
        return matrix
    return replace(matrix, values=np.where(np.isnan(matrix.values), 0, matrix.values))


def _reject_unlabelled_totals(matrix: Matrix) -> None:
    values = matrix.values
    row = len(values) > 2 and values[-1].any() and _is_sum_of_others(values.T, -1).all()
    column = values.shape[1] > 2 and values[:, -1].any() and _is_sum_of_others(values, -1).all()
    is_unmatched_row = row and matrix.origins[-1] not in matrix.destinations
    is_unmatched_column = (
        column and len(values) > 1 and matrix.destinations[-1] not in matrix.origins
    )
    if (row and column) or is_unmatched_row or is_unmatched_column:
        side, label = ("column", matrix.destinations[-1]) if column else ("row", matrix.origins[-1])
        raise InputError(
            t"The last {side}, {label!r}, is the sum of the others, so it looks like totals. "
            t"Remove the totals or label them 'Total'; if it is a state, list them all in {STATES}."
        )


def _reject_numeric_labels(values: np.ndarray, states: tuple | None) -> None:
    """Reject a file of bare numbers whose first column or row may be the state labels."""
    corner_size = int(len(values) == values.shape[1])
    first_column = values[corner_size:, 0]
    if corner_size and not np.array_equal(values[0, 1:], first_column):
        first_column = values[:0, 0]
    for side, cells in (("column", first_column), ("row", values[0])):
        is_sequence = len(cells) > 1 and cells[0] in (0, 1) and np.all(np.diff(cells) == 1)
        indices = {find_label_index(cell, states or ()) for cell in cells.tolist()}
        are_states = len(indices) == len(cells) > 1 and -1 not in indices
        if are_states or (is_sequence and (states is None or len(cells) > 2)):
            raise ValueError(
                f"The first {side}, {', '.join(f'{cell:g}' for cell in cells)}, looks like labels, "
                "so it may be a header and not counts. Give the file a header row of 'from' and "
                "the destination states, and start each other row with its origin state."
            )


def align_states(matrix: Matrix, table: Table, states: Any) -> tuple[tuple, list[int], list[int]]:
    """Return the states, and the index among them of each row and each column."""
    origins = matrix.origins
    destinations = matrix.destinations
    if states is None:
        _reject_unlabelled_totals(matrix)
    if table.is_text and not matrix.labelled:
        _reject_numeric_labels(matrix.values, states)
    if not matrix.labelled:
        states = destinations if states is None else states
        if len(states) != len(destinations) or len(origins) > len(destinations):
            raise ValueError(
                f"The table has {len(origins)} rows and {len(destinations)} columns for "
                f"{len(states)} states. It needs one column a state, in order, and no totals."
            )
        return states, list(range(len(origins))), list(range(len(destinations)))
    states = _infer_states(matrix, table) if states is None else states
    origin_indices = get_label_indices(origins, states, "the rows")
    destination_indices = get_label_indices(destinations, states, "the columns")
    for labels, indices in ((origins, origin_indices), (destinations, destination_indices)):
        if len(set(indices)) < len(indices):
            check_distinct_spellings(labels)
    return states, origin_indices, destination_indices


def _infer_states(matrix: Matrix, table: Table) -> tuple[Hashable, ...]:
    origins = matrix.origins
    destinations = matrix.destinations
    rows_only = [label for label in origins if label not in destinations]
    columns_only = [label for label in destinations if label not in origins]
    if rows_only and columns_only:
        raise InputError(
            t"Only the rows have {format_values(rows_only)}, and only the columns "
            t"{format_values(columns_only)}. Spell each state alike in both, or list them all in "
            t"{STATES}. {LONG_TABLE_REMEDY}"
        )
    in_order = tuple(label for label in destinations if label in origins) == origins
    states = destinations if in_order else (*origins, *columns_only)
    check_distinct_spellings(states)
    texts = [format_label(label) for label in states]
    if table.is_text or not all(isinstance(label, str) for label in origins):
        integers = infer_label_types(texts)
        if integers.dtype.kind == "i" and any(isinstance(label, str) for label in states):
            return tuple(integers.tolist())
    return states
