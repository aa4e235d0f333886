"""Type inference for the columns that become covariates."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...core.text import format_values, normalize_name
from .numbers import MISSING_WORDS, PATTERNS, infer_table_decimal_mark, parse_numbers
from .sources import Table

BOOLEAN_PATTERN = "(?i:true|false)"
VALUE_PATTERN = "|".join([*PATTERNS.values(), BOOLEAN_PATTERN, "(?i:[-+]?(?:inf|infinity|nan))"])
TEXT_DTYPE = pd.StringDtype("pyarrow", np.nan)
BATCH_CELLS = 100_000
MISSING_CELLS = pa.array(MISSING_WORDS, pa.large_string())
PLAIN_INTEGER = r"-?(?:0|[1-9][0-9]{0,14})"


def read_covariates(table: Table, excluded: Collection[Hashable]) -> pd.DataFrame:
    """Return every column not in `excluded`. A malformed column stays text and never raises."""
    frame = table.cells.loc[:, [name not in excluded for name in table.cells.columns]]
    frame = frame.reset_index(drop=True)
    if table.is_text:
        mark = infer_table_decimal_mark(table)
        named_cells = zip(frame.columns, _convert_to_arrow(frame), strict=True)
        batches = batched(named_cells, BATCH_CELLS // (len(frame) + 1) + 1, strict=False)
        columns = [x for batch in batches for x in _parse_text_columns(batch, table, mark)]
    else:
        columns = [_normalize_dtype(column) for _, column in frame.items()]
    covariates = pd.DataFrame(dict(enumerate(columns)), index=frame.index)
    return covariates.set_axis(_number_duplicate_names(list(frame.columns)), axis=1)


def _number_duplicate_names(names: list[Hashable]) -> list[Hashable]:
    """Number every column that shares its name, so that no formula picks one by accident."""
    is_repeated = pd.Index(names, dtype=object, tupleize_cols=False).duplicated(keep=False)
    return [
        f"{name} ({names[: i + 1].count(name)})" if is_repeated[i] else name
        for i, name in enumerate(names)
    ]


def _normalize_dtype(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    if column.dtype == object:
        column = column.infer_objects()
        kind = pd.api.types.infer_dtype(column)
        numeric = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
        if column.dtype == object:
            return pd.to_numeric(column).astype(float) if kind in numeric else column.astype("str")
    if column.dtype.kind in "iufb" and not isinstance(column.dtype, np.dtype):
        dtype = float if column.hasnans else column.dtype.numpy_dtype
        return column.astype(dtype)
    return column if column.dtype.kind in "iufbmM" else column.astype("str")


def _convert_to_arrow(frame: pd.DataFrame) -> list[pa.Array]:
    """Return text columns as Arrow arrays, whose cost per column is far below pandas'."""
    is_block = (frame.dtypes == np.dtype(object)).all()
    columns = frame.to_numpy().T if is_block else (column.array for _, column in frame.items())
    return [pa.array(column, pa.large_string()) for column in columns]


def _parse_text_columns(batch: Sequence[tuple], table: Table, mark: str | None) -> Iterator[Any]:
    """Parse (name, cells) pairs. Patterns are matched once for all, as each call has overhead."""
    cells = pa.chunked_array([column for _, column in batch], pa.large_string()).combine_chunks()
    shape = (len(batch), len(cells) // len(batch))
    is_missing = pc.is_in(cells, MISSING_CELLS)
    present = pc.if_else(is_missing, None, cells)
    missing = np.asarray(is_missing).reshape(shape)

    def match_columns(pattern: str, row_count: int) -> np.ndarray:
        """Return which columns match `pattern` in all of their first `row_count` rows."""
        indices = np.arange(len(cells)).reshape(shape)[:, :row_count]
        sample = present if row_count >= shape[1] else present.take(indices.ravel())
        matches = pc.match_substring_regex(sample, f"^(?:{pattern})$").fill_null(True)
        return np.asarray(matches).reshape(indices.shape).all(axis=1)

    is_text = ~match_columns(VALUE_PATTERN, 100)
    is_boolean = match_columns(BOOLEAN_PATTERN, 100)
    fraction = f"(?:[{mark}][0-9]+)?" if mark else ""
    plain_pattern = f"{PLAIN_INTEGER}{fraction}(?:[eE][-+]?[0-9]{{1,2}})?"
    is_plain = match_columns(plain_pattern, 0 if is_text.all() else shape[1]) & ~is_text
    marker_counts = (missing & np.asarray(pc.not_equal(cells, "")).reshape(shape)).sum(axis=1)
    for index, (name, _) in enumerate(batch):
        column = present.slice(index * shape[1], shape[1])
        values = None
        if missing[index].all() or is_plain[index]:
            values = _cast_plain_numbers(column.drop_null())
        elif is_boolean[index] and (flags := _parse_booleans(column.drop_null())) is not None:
            values = flags
        elif not is_text[index]:
            values = _parse_numbers(pd.Series(column.drop_null(), dtype="str", name=name), table)
        if values is None:
            action = f"such as 'NA' in column {name!r} read as missing"
            table.add_note(marker_counts[index], "cell", action)
            _note_similar_levels(column.unique().drop_null(), name, table)
            yield pd.arrays.ArrowStringArray(column, dtype=TEXT_DTYPE)
        else:
            yield _insert_missing(values, missing[index])


def _insert_missing(values: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    if not is_missing.any():
        return values
    numbers = np.full(len(is_missing), np.nan)
    numbers[~is_missing] = values
    return numbers


def _cast_plain_numbers(cells: pa.Array) -> np.ndarray:
    values = np.array(pc.replace_substring(cells, ",", ".").cast(pa.float64()))
    is_integer = (values == np.floor(values)) & (np.abs(values) < 2**53)
    return values.astype(np.int64) if is_integer.all() else values


def _parse_booleans(cells: pa.Array) -> np.ndarray | None:
    words = pc.utf8_lower(cells)
    is_boolean = set(words.unique().to_pylist()) <= {"true", "false"}
    return np.asarray(pc.equal(words, "true")) if is_boolean else None


def _note_similar_levels(levels: pa.Array, name: Hashable, table: Table) -> None:
    if len(levels) > 1000:
        return
    groups = defaultdict(list)
    for level in levels.to_pylist():
        groups[normalize_name(level).rstrip(".")].append(level)
    if similar := [level for group in groups.values() if len(group) > 1 for level in group]:
        table.notes.append(f"Column {name!r} has near-duplicates: {format_values(similar)}.")


def _parse_numbers(text: pd.Series, table: Table) -> np.ndarray | None:
    try:
        values = parse_numbers(text, table)
    except ValueError:
        table.notes.append(
            f"Column {text.name!r} stays text because its decimal mark is ambiguous."
        )
        return None
    if np.isnan(values).any():
        return None
    if not np.all((values == np.floor(values)) & np.isfinite(values)):
        return values
    # Zero-padded and very long codes are identifiers, which numbers would merge.
    is_code = np.abs(values).max(initial=0) >= 2**53 or text.str.match("0[0-9]").any()
    return None if is_code else values.astype(np.int64)
