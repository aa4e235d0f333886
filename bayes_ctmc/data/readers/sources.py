"""Files and frames as tables with named columns."""

import os
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from string.templatelib import Template
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ...core.errors import InputError, Option
from ...core.text import format_count, format_values, normalize_name
from ..limits import check_limit
from .layouts import suggest_reader
from .statistical_files import STATISTICAL_FORMATS, read_statistical_file
from .tabular_files import (
    MAX_HEADER_ROW,
    find_filled_cells,
    has_1904_epoch,
    parse_delimited_text,
    read_workbook,
)
from .text_files import read_text

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
UNSUPPORTED_FORMATS = {
    ".rds": "an R data file",
    ".rda": "an R data file",
    ".rdata": "an R data file",
    ".json": "a JSON file",
    ".feather": "a Feather file",
    ".pkl": "a Python pickle",
    ".mat": "a MATLAB file",
    ".numbers": "an Apple Numbers file",
    ".pdf": "a PDF file",
    ".docx": "a Word file",
    ".7z": "a 7-Zip archive",
}
UNIT_PATTERN = re.compile(r"(?i)|-|%|\(.+\)|\[.+\]|(?:day|week|month|quarter|year)s")
TOTAL_WORDS = {"total", "totals", "grand total", "row total", "column total", "sum", "row sum"}


@dataclass(frozen=True, eq=False)
class Table:
    """The cells of a source.

    `separator` is None for typed cells, and is set for text from a file or workbook. Readers
    append to `notes` as they apply rules. `value_codes` has each labelled column's codes by label.
    """

    cells: pd.DataFrame
    separator: str | None = None
    decimal: str | None = None
    notes: list[str] = field(default_factory=list)
    value_codes: dict[Hashable, dict] = field(default_factory=dict)
    has_1904_epoch: bool = False

    @property
    def is_text(self) -> bool:
        return self.separator is not None

    def get_column(self, name: Hashable) -> pd.Series:
        """Return the column `name`, or else the one that differs only in case or spacing."""
        names = list(self.cells.columns)
        indices = [i for i, other in enumerate(names) if other == name] or [
            i for i, other in enumerate(names) if normalize_name(other) == normalize_name(name)
        ]
        if len(indices) != 1:
            problem = f"{len(indices)} columns are named" if indices else "There is no column"
            raise ValueError(f"{problem} {name!r}. The columns are {format_values(names, 30)}.")
        column = self.cells.iloc[:, indices[0]]
        return column.astype("str") if self.is_text and column.dtype == object else column

    def remove_value_labels(self, column: pd.Series) -> pd.Series:
        """Return the codes of a column with value labels, or else the column."""
        codes = self.value_codes.get(column.name)
        is_labelled = codes and column.dtype == "category"
        return column.astype(object).map(codes) if is_labelled else column

    def has_column(self, name: Hashable) -> bool:
        return normalize_name(name) in map(normalize_name, self.cells.columns)

    def add_note(self, count: Any, noun: str, action: str) -> None:
        """Record that a rule changed `count` items, unless that is zero."""
        if count:
            self.notes.append(f"{format_count(int(count), noun)} {action}.")

    def drop_rows(self, rows: Any, mask: Any, noun: str, reason: str = "") -> Any:
        """Return the frame `rows` without those in `mask`, and count them in a note."""
        mask = np.asarray(mask)
        self.add_note(mask.sum(), noun, f"{reason} dropped".lstrip())
        return rows[~mask] if mask.any() else rows


def is_total(label: Hashable) -> bool:
    """Return whether a label can only mean a total."""
    return normalize_name(label).rstrip(":") in TOTAL_WORDS


def reject_cells(column: pd.Series, is_invalid: Any, problem: str | Template) -> None:
    """Raise if any cell is invalid, naming the first one's value and the rows of the others."""
    cells = column[np.asarray(is_invalid)]
    if cells.empty:
        return
    (value,) = cells.iloc[:1].tolist()
    text = "nothing" if pd.isna(value) is True or value == "" else repr(value)[:80]
    others = f" Also see row {format_values(cells.index[1:], 5)}." if len(cells) > 1 else ""
    raise InputError(
        t"Row {cells.index[0]} has {text} in column {column.name!r}: {problem}{others}"
    )


def open_source(
    source: Any,
    has_data: Callable[[pd.DataFrame], bool],
    *,
    sheet: str | int | None,
    encoding: str | None,
    decimal: str | None,
) -> Table:
    """Open a frame as it is, or a file as a grid; `has_data` selects a workbook's sheet."""
    if decimal not in (None, ".", ","):
        raise InputError(t"{Option('decimal')} must be '.' or ','; got {decimal!r}.")
    if not isinstance(source, str | os.PathLike):
        return Table(_convert_to_pandas(source), None, decimal)
    path = Path(source).expanduser()
    if path.is_dir():
        raise ValueError(f"{path} is a directory. Name a file in it.")
    check_limit(path.stat().st_size, "bytes in a file")
    suffix = path.suffix.lower()
    if suffix in UNSUPPORTED_FORMATS:
        raise ValueError(
            f"{path.name} is {UNSUPPORTED_FORMATS[suffix]}, which cannot be read. "
            "Save the table as CSV or Parquet."
        )
    if suffix in PARQUET:
        return Table(_convert_to_pandas(_read_parquet(path)), None, decimal)
    if suffix in STATISTICAL_FORMATS:
        frame, value_codes, notes = read_statistical_file(path, encoding)
        return Table(frame, None, decimal, notes, value_codes)
    if suffix in WORKBOOKS:
        grid, separator = _select_sheet(read_workbook(path, sheet, decimal or "."), has_data)
        table = Table(grid, separator, decimal, has_1904_epoch=has_1904_epoch(path))
    else:
        text, used_encoding = read_text(path, encoding)
        table = Table(*parse_delimited_text(text), decimal)
        if encoding is None and used_encoding == "cp1252" and not text.isascii():
            table.notes.append("The file is not Unicode, so its encoding was taken to be cp1252.")
    if table.cells.empty:
        raise ValueError(f"{path.name} is empty.")
    return table


def _convert_to_pandas(source: Any) -> pd.DataFrame:
    if hasattr(source, "collect"):
        source = source.collect()
    if not isinstance(source, pd.DataFrame) and not hasattr(source, "to_pandas"):
        raise ValueError(
            f"The source must be a path, or a pandas or Polars frame, not {type(source).__name__}."
        )
    check_limit(len(source), "rows")
    return pd.DataFrame(source if isinstance(source, pd.DataFrame) else source.to_pandas())


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            check_limit(file.metadata.num_rows, "rows")
            check_limit(file.metadata.num_rows * file.metadata.num_columns, "cells")
            frame = file.read().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path.name} cannot be read as Parquet ({error}).") from None
    # Arrow otherwise keeps its read buffers, which are larger than the frame.
    pa.default_memory_pool().release_unused()
    return frame


def _select_sheet(
    sheets: dict[str, tuple[pd.DataFrame, str]], has_data: Callable[[pd.DataFrame], bool]
) -> tuple[pd.DataFrame, str]:
    grids = {name: grid for name, (grid, _) in sheets.items() if not grid.empty}
    names = [name for name, grid in grids.items() if has_data(grid)] or list(grids)
    if len(names) > 1:
        raise InputError(
            t"The workbook has sheets {format_values(names)}. Choose one with {Option('sheet')}."
        )
    return sheets[names[0]] if names else (pd.DataFrame(), ",")


def find_header(grid: pd.DataFrame, name_sets: Sequence[set[str]]) -> int | None:
    """Return the index of the first row that holds a normalised name from each of `name_sets`."""
    for index, row in enumerate(grid.head(MAX_HEADER_ROW).fillna("").to_numpy().tolist()):
        cells = set(map(normalize_name, row))
        if all(cells & names for names in name_sets):
            return index
    return None


def read_records(
    source: Any, names: Sequence[Hashable], **options: Any
) -> tuple[Table, list[pd.Series]]:
    """Return a table of one record a row, indexed by row number, and its columns `names`."""
    if isinstance(source, Table):
        return source, [source.get_column(name) for name in names]
    name_sets = [{normalize_name(name)} for name in names]
    table = open_source(source, lambda grid: find_header(grid, name_sets) is not None, **options)
    if table.is_text:
        header = find_header(table.cells, name_sets)
        if header is None:
            header = find_header(table.cells, [set().union(*name_sets)])
        if header is None:
            row = find_filled_cells(table.cells.head(MAX_HEADER_ROW)).sum(axis=1).idxmax()
            raise ValueError(
                f"No header row names the columns {format_values(names)}. "
                f"Row {row} holds {format_values(table.cells.loc[row].dropna(), 30)}."
                + suggest_reader(table.cells.loc[row].dropna())
            )
        table = apply_header(table, header)
    else:
        table = number_rows(table)
    try:
        columns = [table.get_column(name) for name in names]
    except ValueError as error:
        raise ValueError(f"{error}{suggest_reader(table.cells.columns)}") from None
    if len({column.name for column in columns}) < len(columns):
        raise ValueError(f"Name {len(names)} different columns, not {format_values(names)}.")
    if table.cells.empty:
        raise ValueError("The data have column names but no rows.")
    return table, columns


def number_rows(table: Table) -> Table:
    """Index a frame by its unique integer index, or else from 0; named levels become columns."""
    frame = table.cells
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    if frame.index.dtype.kind not in "iu" or not frame.index.is_unique:
        frame = frame.reset_index(drop=True)
    return replace(table, cells=table.drop_rows(frame, frame.isna().all(axis=1), "empty row"))


def apply_header(table: Table, header: int) -> Table:
    """Take the column names from row `header` of a grid, and the records from the rows below."""
    names = table.cells.iloc[header]
    body = table.cells.iloc[header + 1 :]
    table.add_note(header, "row", "above the header dropped")
    repeats = body[body[0] == names[0]].fillna("").eq(names.fillna("")).all(axis=1)
    body = table.drop_rows(body, body.index.isin(repeats.index[repeats]), "repeated header row")
    body = _drop_remarks(table, _drop_units(table, body))
    is_used = find_filled_cells(body).any() | (names.fillna("") != "")
    names = names[is_used]
    body = body.loc[:, is_used]
    if names.isna().sum() == 1 and body.iloc[:, -1].notna().all() and body.iloc[:, 0].is_unique:
        names = names.shift(fill_value="")  # R's write.table gives the row names no heading.
    overflows = find_filled_cells(body.loc[:, names.isna()]).any(axis=1)
    if overflows.any():
        raise ValueError(
            f"Row {overflows.idxmax()} has more cells than the header. Put quotes around any value "
            f"that holds the separator {table.separator!r}, or give every column a name."
        )
    labels = [name or f"Unnamed: {index}" for index, name in enumerate(names)]
    return replace(table, cells=body.fillna("").set_axis(labels, axis=1))


def _drop_units(table: Table, body: pd.DataFrame) -> pd.DataFrame:
    """Drop a first row that holds only units, such as "(years)", and has no key."""
    cells = body.head(1).fillna("").to_numpy().ravel().tolist()
    if len(body) < 2 or cells[0] or not all(map(UNIT_PATTERN.fullmatch, cells)):
        return body
    return table.drop_rows(body, body.index == body.index[0], "row", "of units")


def _drop_remarks(table: Table, body: pd.DataFrame) -> pd.DataFrame:
    """Drop a totals row, comments, and footnotes (trailing rows with one cell of prose)."""
    if len(body) and is_total(body.iloc[-1, 0]):
        cells = body.iloc[-1, 1:].fillna("")
        if (cells == "").any() or cells.str.fullmatch(r"[-+0-9., ]+").all():
            body = table.drop_rows(body, body.index == body.index[-1], "totals row")
    is_single = find_filled_cells(body).to_numpy().sum(axis=1) == 1
    # A footnote with a separator in it has several cells.
    is_single[-10:] |= body[0].tail(10).str.match(r"(?i)(?:source|note)s?:").to_numpy(bool)
    if not is_single.any():
        return body
    is_trailing = np.logical_and.accumulate(is_single[::-1])[::-1]
    is_prose = body[0].str.contains(r"[^\W\d]\S*(?:\s+\S|:$)") & ~body[0].duplicated(keep=False)
    is_remark = is_single & (body[0].str.startswith(("#", "```")) | (is_trailing & is_prose))
    return table.drop_rows(body, is_remark, "row", "of comments or footnotes")
