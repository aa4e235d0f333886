"""Atomic output of tables that are safe to open in a spreadsheet."""

import codecs
import io
import re
import traceback
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ..core.files import write_atomically

MAX_SHEET_ROWS = 1_048_575
MAX_SHEET_COLUMNS = 16_384
# A spreadsheet may start a cell after any separator, and may ignore the quotes around a label.
_CELL = re.compile(r"[^;,\t\r\n]+")
_FORMULA = re.compile(r"[\s\"]*[=+\-@]")
_NUMBER = re.compile(r"[+-]?\d*\.?\d+(e[+-]?\d+)?", re.IGNORECASE)


@contextmanager
def create_directory(path: Path) -> Iterator[None]:
    """Create `path` and its parents, and remove the new ones that are empty if the block fails."""
    new_directories = [directory for directory in (path, *path.parents) if not directory.exists()]
    try:
        path.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for directory in new_directories:
            with suppress(OSError):
                directory.rmdir()
        raise


def write_tables(tables: Mapping[Path, pd.DataFrame], *, overwrite: bool = False) -> None:
    """Write each table to its .csv or .xlsx path. No file is replaced until all are complete.

    A named index is written first. No label becomes a formula: xlsx stores it as text, and in CSV
    a label that begins with ``=``, ``+``, ``-`` or ``@`` gets a leading apostrophe. So do their
    full-width forms, and any part of a label that follows a separator.
    """
    with ExitStack() as stack:
        temporary_paths = [
            stack.enter_context(write_atomically(x, overwrite=overwrite)) for x in tables
        ]
        for (path, frame), temporary_path in zip(tables.items(), temporary_paths, strict=True):
            encode = {".csv": _encode_csv, ".xlsx": _encode_xlsx}.get(path.suffix.lower())
            if encode is None:
                raise ValueError(f"The file name must end in .csv or .xlsx; got {path.name!r}.")
            has_index = any(name is not None for name in frame.index.names)
            temporary_path.write_bytes(encode(frame.reset_index() if has_index else frame))


def _escape_formula(cell: Any) -> Any:
    return _CELL.sub(_escape_match, cell) if isinstance(cell, str) else cell


def _escape_match(match: re.Match[str]) -> str:
    text = unicodedata.normalize("NFKC", match[0])
    is_formula = _FORMULA.match(text) and not _NUMBER.fullmatch(text.strip())
    return f"'{match[0]}" if is_formula else match[0]


def _encode_csv(frame: pd.DataFrame) -> bytes:
    columns = [
        pa.array(
            column if column.dtype.kind in "iufb" else column.astype("str").map(_escape_formula),
            from_pandas=True,
        )
        for _, column in frame.items()
    ]
    names = [_escape_formula(str(name)) for name in frame.columns]
    sink = pa.BufferOutputStream()
    # Text is quoted, which keeps a label whole where a spreadsheet splits on semicolons.
    pyarrow.csv.write_csv(pa.table(columns, names), sink)
    # Excel needs a byte order mark to detect UTF-8. ASCII omits it, since R does not strip it.
    text = sink.getvalue().to_pybytes()
    return text if text.isascii() else codecs.BOM_UTF8 + text


def _encode_xlsx(frame: pd.DataFrame) -> bytes:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    if len(frame) > MAX_SHEET_ROWS or frame.shape[1] > MAX_SHEET_COLUMNS:
        raise ValueError(
            f"A sheet holds {MAX_SHEET_ROWS:,} rows and {MAX_SHEET_COLUMNS:,} columns, but the "
            f"table has {len(frame):,} and {frame.shape[1]:,}. Write it to .csv."
        )
    buffer = io.BytesIO()
    # XlsxWriter does not remove its temporary files after a failure.
    with TemporaryDirectory() as directory:
        workbook = Workbook(buffer, {"constant_memory": True, "tmpdir": directory})
        _fill_sheet(workbook.add_worksheet(), frame)
        try:
            workbook.close()
        except FileCreateError as error:
            # Release the unclosed ZipFile now, while `buffer` is still open.
            traceback.clear_frames(error.args[0].__traceback__)
            raise error.args[0] from None
    return buffer.getvalue()


def _fill_sheet(sheet: Any, frame: pd.DataFrame) -> None:
    sheet.freeze_panes(1, 0)
    for column, name in enumerate(frame.columns):
        sheet.write_string(0, column, str(name))
    for row, cells in enumerate(frame.itertuples(index=False, name=None), 1):
        for column, cell in enumerate(cells):
            if isinstance(cell, bool):
                sheet.write_boolean(row, column, cell)
            elif pd.api.types.is_number(cell) and abs(cell) < float("inf"):
                sheet.write_number(row, column, cell)
            elif pd.isna(cell) is not True:
                sheet.write_string(row, column, str(cell))
