"""Stacking of columns, for layouts that hold several times or states in one row."""

import datetime
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...core.text import normalize_name
from .linking import drop_row_names
from .numbers import find_missing_cells, read_numbers, validate_number
from .sources import Table, reject_cells


def create_unique_name(name: str, existing: Iterable[Hashable]) -> str:
    """Return `name`, with a suffix if a column already has it."""
    names = set(map(normalize_name, existing))
    while normalize_name(name) in names:
        name += "_wave"
    return name


def drop_repeated_subjects(table: Table, subject: pd.Series) -> Table:
    """Drop exact duplicate rows, and reject any other second row of a subject."""
    if subject.is_unique:
        return table
    is_duplicate = drop_row_names(table.cells).duplicated()
    problem = "an earlier row has the same subject. For a row a visit, use read_visits."
    reject_cells(subject, subject.duplicated() & ~is_duplicate, problem)
    return replace(table, cells=table.drop_rows(table.cells, is_duplicate, "exact duplicate row"))


def get_time_column(table: Table, value: Any, option: str) -> pd.Series:
    """Return the column named `value`, or else a constant column of that number or date."""
    if isinstance(value, str) and (table.has_column(value) or not value[:1].isdigit()):
        return table.remove_value_labels(table.get_column(value))
    if isinstance(value, datetime.date):
        value = value.isoformat()
    elif not isinstance(value, str):
        value = validate_number(value, option)
    return pd.Series(value, table.cells.index)


def create_label_column(table: Table, label: Hashable, template: pd.Series) -> pd.Series:
    """Return a constant column that can be stacked with the labels of `template`."""
    column = pd.Series(label, table.cells.index, "str" if table.is_text else None)
    return column.astype("category") if template.dtype == "category" else column


def align_value_labels(columns: list[pd.Series], table: Table) -> list[pd.Series]:
    """Return the columns' codes if only some have value labels, so that their values agree."""
    if all(column.name in table.value_codes or column.isna().all() for column in columns):
        return columns
    return [table.remove_value_labels(column) for column in columns]


def stack_columns(columns: Sequence[pd.Series]) -> Any:
    """Return the columns' values end to end. Categories keep an order that suits every column."""
    filled = [column for column in columns if column.notna().any()] or columns
    if len({str(column.dtype) for column in columns}) > 1:
        columns = [column.astype(object) for column in columns]
    values = pd.concat(columns).infer_objects()
    if all(column.dtype == "category" for column in filled):
        categories: list[Hashable] = []
        for column in filled:
            index = len(categories)
            for label in reversed(column.cat.categories):
                if label in categories:
                    index = categories.index(label)
                else:
                    categories.insert(index, label)
        return pd.Categorical(values.astype(object), categories, filled[0].cat.ordered)
    return values.array


def stack_times(columns: Sequence[pd.Series], table: Table) -> Any:
    """Stack columns of times. If one is numeric, all must be; empty cells stay missing."""
    if not any(column.dtype.kind in "iuf" and column.notna().any() for column in columns):
        return stack_columns(columns)
    values = np.full((len(columns), len(table.cells)), np.nan)
    for row, column in zip(values, columns, strict=True):
        is_present = ~find_missing_cells(column)
        row[is_present] = read_numbers(column[is_present], table)
    return values.ravel()
