"""Text files and workbooks as grids of trimmed text, indexed by the row that the user sees.

An empty cell is "", and a cell past the end of a short line is missing.
"""

import csv
import datetime
import io
import re
import unicodedata
import zipfile
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..limits import check_limit

SEPARATORS = ("\t", ";", ",", "|", " ")
MAX_HEADER_ROW = 300
_DETECTION_LENGTH = 8000
WHITESPACE = " \t\r\n\xa0\u2009\u202f\u200b\u3000\ufeff\x1a"


def _normalize_unicode(text: str) -> str:
    """Compose accents (NFC), and convert full-width digits to ASCII."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFC", text)
    return re.sub("[\uff0d-\uff19]", lambda wide: unicodedata.normalize("NFKC", wide[0]), text)


def parse_delimited_text(text: str) -> tuple[pd.DataFrame, str]:
    """Return the grid of delimited text, and its separator."""
    from clevercsv import Detector

    check_limit((text.count("\n") or text.count("\r")) - 1, "rows")
    text = _normalize_unicode(text)
    dialect = Detector().detect(text[:_DETECTION_LENGTH], SEPARATORS, method="consistency")
    separator = (dialect and dialect.delimiter) or ","
    try:
        batches = batched(_split_rows(text.encode(), separator), 500, strict=False)
        rows = pa.chunked_array(batches, pa.large_list(pa.large_string()))
    except csv.Error as error:
        raise ValueError(
            f"The file cannot be split into cells; look for an unclosed quote ({error})."
        ) from None
    grid = _create_grid(rows.combine_chunks(), 1)
    if text.count('"') % 2:
        is_multiline = grid.astype("str").apply(lambda x: x.str.contains(r"[\r\n].")).any(axis=1)
        if is_multiline.any():
            raise ValueError(f"Row {is_multiline.idxmax()} has an unclosed quote. Close it.")
    return grid, separator


def _split_rows(data: bytes, separator: str) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _create_grid(rows: pa.LargeListArray, first_row: int) -> pd.DataFrame:
    """Return the grid of trimmed cells, without empty rows and columns."""
    width = pc.max(pc.list_value_length(rows)).as_py() or 1
    check_limit(width, "columns")
    check_limit(width * len(rows), "cells")
    padded = pc.list_slice(rows, 0, width, return_fixed_size_list=True)
    cells = pc.utf8_trim(padded.flatten(), WHITESPACE)
    cells = pc.replace_substring(cells, "\xa0", " ")
    is_filled = np.asarray(pc.not_equal(cells, "").fill_null(False)).reshape(-1, width)
    row_indices = np.flatnonzero(is_filled.any(axis=1))
    column_indices = np.flatnonzero(is_filled.any(axis=0))
    index = row_indices + first_row
    if width > max(len(rows), 250):
        # pandas loops over string columns, but processes object columns as one block.
        block = np.asarray(cells).reshape(-1, width)[np.ix_(row_indices, column_indices)]
        return pd.DataFrame(block, index, dtype=object)
    columns = (pd.array(cells.take(row_indices * width + j), "str") for j in column_indices)
    return pd.DataFrame(dict(enumerate(columns)), index, copy=False)


def has_1904_epoch(path: Path) -> bool:
    """Return whether an xlsx workbook counts serial dates from 1904."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return False
        with archive.open("xl/workbook.xml") as settings:
            return bool(re.search(rb"date1904=.(?:1|true)", settings.read(1 << 16)))


def read_workbook(
    path: Path, sheet: str | int | None, decimal: str
) -> dict[str, tuple[pd.DataFrame, str]]:
    """Return the grid and separator of `sheet`, or of every visible sheet, by name."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    check_limit(path.stat().st_size, "bytes in a workbook", "Save it as CSV or Parquet.")
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes())) as workbook:
            names = [
                s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible
            ]
            if sheet is not None:
                choices: dict[Any, str] = {name: name for name in workbook.sheet_names}
                choices.update(enumerate(workbook.sheet_names))
                if sheet not in choices:
                    raise ValueError(f"{path.name} has no sheet {sheet!r}, only {names}.")
                names = [choices[sheet]]
            sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            return {sheet.name: _read_sheet(sheet, decimal) for sheet in sheets}
    except CalamineError as error:
        raise ValueError(
            f"{path.name} cannot be opened as a workbook ({error}). Save it again as xlsx or CSV, "
            "with no password."
        ) from None


def _read_sheet(sheet: Any, decimal: str) -> tuple[pd.DataFrame, str]:
    """Return a sheet's grid, and the separator of a text file with the same number format."""
    check_limit(sheet.height * sheet.width, "cells")
    cells = sheet.to_python()
    rows = [[_format_cell(cell, decimal) for cell in row] for row in cells]
    first_row = (sheet.start or (0, 0))[0] + 1
    grid = _create_grid(pa.array(rows, pa.large_list(pa.large_string())), first_row)
    # Text such as "1.200" is as ambiguous as in a semicolon file; a number cell never is.
    texts = {cell for row in cells for cell in row if isinstance(cell, str)}
    is_ambiguous = any(re.fullmatch(r"-?[1-9][0-9]{0,2}\.[0-9]{3}", text.strip()) for text in texts)
    return grid, ";" if is_ambiguous else ","


def _format_cell(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return cell.isoformat() if isinstance(cell, datetime.date) else _normalize_unicode(str(cell))


def find_filled_cells(grid: pd.DataFrame) -> pd.DataFrame:
    """Return the mask of non-empty cells."""
    return (grid.notna() & (grid != "")).astype(bool)
