"""Parsing of numbers with either decimal mark and any thousands separator."""

import contextlib
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ...core.errors import InputError, Option
from .sources import Table, reject_cells

MISSING_WORDS = ("", "NA", "N/A", "n/a", "na", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", ".")
GROUP_SPACES = "[ '\u2019\xa0\u2009\u202f]"


def _create_number_pattern(decimal: str) -> str:
    group = "," if decimal == "." else r"\."
    integer = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:(?:{group}|{GROUP_SPACES})[0-9]{{3}})+"
    digits = rf"(?:{integer})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return f"[-+\u2212]?(?:{digits})(?:[eE][-+]?[0-9]+)?"


PATTERNS = {decimal: _create_number_pattern(decimal) for decimal in ".,"}
AMBIGUOUS_PATTERN = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"


def is_numeric_text(text: pd.Series) -> pd.Series:
    """Return which cells are numbers under either decimal mark."""
    return text.str.fullmatch(f"(?:{PATTERNS['.']}|{PATTERNS[',']})")


def find_missing_cells(column: pd.Series) -> np.ndarray:
    """Return which cells are empty, or hold a marker such as NA."""
    is_marker = column.dtype.kind == "O" and column.isin(MISSING_WORDS)
    return (column.isna() | is_marker).to_numpy()


def infer_table_decimal_mark(table: Table) -> str | None:
    """Return the decimal mark that a text table's first rows agree on; None if it is unclear."""
    cells = table.cells.head(1000).to_numpy().ravel()[:100_000]
    marks = {table.decimal} if table.decimal else _find_decimal_marks(pd.Series(cells, dtype="str"))
    if not marks and table.separator == ",":
        return "."
    return marks.pop() if len(marks) == 1 else None


def _find_decimal_marks(text: pd.Series) -> set[str]:
    """Return the decimal marks of the unambiguous cells."""
    point, comma = (text.str.fullmatch(PATTERNS[mark]) for mark in ".,")
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def _infer_decimal_mark(text: pd.Series, table: Table, *, are_counts: bool = False) -> str:
    """Infer the decimal mark from the column, the other columns, or the file's separator."""
    if table.decimal:
        return table.decimal
    marks = _find_decimal_marks(text.head(1000)) or _find_decimal_marks(text)
    ambiguous = text[text.str.fullmatch(AMBIGUOUS_PATTERN)] if not marks else text.head(0)
    if not ambiguous.empty and table.is_text:
        cells = table.cells.head(1000).to_numpy().ravel()
        marks = _find_decimal_marks(pd.Series(cells, dtype="str"))
    if len(marks) == 1 or ambiguous.empty:
        return "," if marks == {","} else "."
    has_comma = ambiguous.str.contains(",", regex=False).any()
    if table.separator in (",", None):
        is_resolved = are_counts or not has_comma
    else:
        is_resolved = not (are_counts or has_comma or table.separator == ";")
    if not is_resolved:
        raise InputError(
            t"Row {ambiguous.index[0]} has {ambiguous.iloc[0]!r}, whose mark could separate "
            t"decimals or thousands. Pass {Option('decimal', '.')} or {Option('decimal', ',')}."
        )
    return "."


def parse_numbers(column: pd.Series, table: Table, *, are_counts: bool = False) -> np.ndarray:
    """Parse a column as floats, with NaN where a cell is not a number."""
    if column.dtype.kind in "iufb":
        return column.to_numpy(dtype=float, na_value=np.nan)
    text = column.astype("str").fillna("")
    text = text if table.is_text else text.str.strip()
    mark = _infer_decimal_mark(text, table, are_counts=are_counts)
    group = "," if mark == "." else "."
    if not text.str.contains(group, regex=False).any():
        # Plain numbers need no pattern matching, which is slow.
        with contextlib.suppress(pa.ArrowInvalid):
            return _cast_to_float(text if mark == "." else text.str.replace(",", "."))
    valid = text.where(text.str.fullmatch(PATTERNS[mark]))
    plain = valid.str.replace(f"{GROUP_SPACES}|[{group}]", "", regex=True)
    return _cast_to_float(plain.str.replace(",", ".").str.replace("\u2212", "-"))


def _cast_to_float(text: pd.Series) -> np.ndarray:
    return np.array(pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False))


def read_numbers(column: pd.Series, table: Table, *, are_counts: bool = False) -> np.ndarray:
    """Parse a column that must hold a finite number in every row."""
    values = parse_numbers(column, table, are_counts=are_counts)
    reject_cells(column, ~np.isfinite(values), "it must be a finite number. Correct the row.")
    return values


def validate_number(value: Any, name: str, *, positive: bool = False) -> float:
    """Return the option `name`, which must be a finite number, as a float."""
    is_valid = isinstance(value, Real) and not isinstance(value, bool) and np.isfinite(float(value))
    if not is_valid or (positive and value <= 0):
        kind = "positive" if positive else "finite"
        raise InputError(t"{Option(name)} must be a {kind} number; got {value!r}.")
    return float(value)
