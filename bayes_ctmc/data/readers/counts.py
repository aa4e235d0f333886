"""Count tables: how many subjects went from each state to each other over an interval."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...core.errors import InputError, Option
from ...core.text import normalize_name
from ...core.units import normalize_unit
from ..labels import is_order_known, validate_labels
from ..panel import Panel, Scheme, create_intervals
from . import matrices, sources
from .covariates import read_covariates
from .labels import STATES, read_states
from .numbers import read_numbers, validate_number
from .proportions import ROW_SIZES, convert_to_counts, extract_row_sizes, find_invalid_counts
from .sources import Table, reject_cells

COUNT_WORDS = {"count", "counts", "n", "freq", "frequency", "number"}
LONG_HEADER = [matrices.ORIGIN_WORDS, matrices.DESTINATION_WORDS, COUNT_WORDS]
_NEGATIVE_TOTAL = "a weighted total must be a finite number, zero or more. Correct it."


def read_counts(
    source: Any,
    *,
    interval: float | str,
    unit: str,
    states: Sequence[Hashable] | None = None,
    covariates: Mapping[str, Any] | None = None,
    start: float | str | None = None,
    row_sizes: Any = None,
    effective_size: float | None = None,
    columns: Sequence[Hashable] | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Panel:
    """Read a table of transitions counted over an interval.

    Parameters
    ----------
    source : path, frame or array
        A matrix whose rows are origins, or a long table with the columns from, to and count,
        whose other columns become covariates. Labels are aligned and totals are checked.
    interval : float or str
        The time between the two observations, or a long table's column that holds it.
    unit : str
        "day", "week", "month", "quarter" or "year". Any other word is only a label.
    states : sequence, optional
        Every state in order. By default the table's own, or 0, 1, ... for an array.
    covariates : mapping, optional
        Values that hold for the whole table, such as ``{"arm": "placebo"}``.
    start : float or str, optional
        When the interval began, or a column that holds it. Needed for rates that change.
    row_sizes : sequence, mapping, int or str, optional
        The number of subjects in each row of percentages or fractions, or the column of them.
    effective_size : float, optional
        For a table of weighted totals, on any scale: the effective sample size of the whole table,
        which is the number of observations divided by the design effect.
    columns : two or three str, optional
        A long table's from, to and count columns, if they have other names. Without a count
        column, each row counts once.
    sheet, decimal, encoding : optional
        A workbook's sheet, the decimal mark and the text encoding, if a file is ambiguous.

    Returns
    -------
    Panel

    Examples
    --------
    >>> table = read_counts([[60, 40], [20, 80]], interval=1, unit="year", states=["well", "ill"])
    >>> int(table.counts().loc["well", "ill"])
    40
    """
    states = None if states is None else validate_labels(states, STATES)
    header = LONG_HEADER if columns is None else [{normalize_name(name)} for name in columns]
    is_distinct = len(set().union(*header)) >= len(header)
    if isinstance(columns, str) or len(header) not in (2, 3) or not is_distinct:
        raise InputError(t"{Option('columns')} must name two or three columns; got {columns!r}.")
    if effective_size is not None:
        effective_size = validate_number(effective_size, "effective_size", positive=True)
        if row_sizes is not None:
            raise InputError(
                t"Pass {Option('effective_size')} for weighted totals or {ROW_SIZES} for "
                t"proportions, not both. Row sizes may be effective ones, rounded."
            )
    table = open_counts(source, header, sheet=sheet, decimal=decimal, encoding=encoding)
    long_table = _find_long_table(table, header)
    if long_table is None and columns is None:
        header = header[:2]
        if (long_table := _find_long_table(table, header)) is not None:
            _reject_unnamed_counts(long_table, header)
    if long_table is not None:
        if row_sizes is not None:
            raise InputError(t"{ROW_SIZES} applies to a matrix. Pivot the table, or give counts.")
        panel = _read_long_table(long_table, header, states, interval, start, unit, effective_size)
    elif columns is not None:
        raise ValueError(f"No header row names all the columns {list(columns)}.")
    else:
        labels, cells = read_matrix_cells(table, states, row_sizes, effective_size)
        panel = create_count_panel(labels, assign_times(cells, interval, start), table, unit)
    return panel.assign_constants(covariates or {})


def open_counts(source: Any, header: list[set[str]] = LONG_HEADER, **options: Any) -> Table:
    """Open a count table, which may also be an array or nested lists."""
    is_frame = hasattr(source, "columns") or hasattr(source, "to_pandas")
    if isinstance(source, pd.Series) and source.index.nlevels == 2:
        source = source.unstack(fill_value=0)
    elif not is_frame and not isinstance(source, str | os.PathLike):
        array = source if isinstance(source, np.ndarray) else np.array(source, dtype=object)
        if array.ndim != 2:
            raise ValueError("`source` must be a path, a frame, or rows of equal length.")
        source = pd.DataFrame(array).infer_objects()

    def has_data(grid: pd.DataFrame) -> bool:
        return matrices.has_matrix(grid) or sources.find_header(grid, header[:2]) is not None

    return sources.open_source(source, has_data, **options)


def _find_long_table(table: Table, header: list[set[str]]) -> Table | None:
    if table.is_text:
        index = sources.find_header(table.cells, header)
        return None if index is None else sources.apply_header(table, index)
    names = {normalize_name(name) for name in [*table.cells.columns, *table.cells.index.names]}
    return sources.number_rows(table) if all(names & choices for choices in header) else None


def _find_column(table: Table, choices: set[str]) -> pd.Series:
    names = [name for name in table.cells.columns if normalize_name(name) in choices]
    if len(set(names)) > 1:
        raise InputError(t"The columns {names} are synonyms. Name three in {Option('columns')}.")
    return table.get_column(names[0])


def _reject_unnamed_counts(table: Table, header: list[set[str]]) -> None:
    """Reject a table with one row for each cell of each group, and a column that may be counts."""
    names = [_find_column(table, choices).name for choices in header]
    cells = table.cells.astype("str")
    for name in cells.columns.drop(names).unique()[:50]:
        others = cells.drop(columns=name)
        column = cells[[name]].iloc[:, 0]
        if column.str.fullmatch(r"[0-9][0-9,. ]*").mean() < 0.5 or others.duplicated().any():
            continue
        groups = others.drop(columns=names)
        if groups.empty or 2 * len(groups.drop_duplicates()) <= len(groups):
            raise InputError(
                t"No column is named 'count', but {name!r} could hold counts. If it does, pass "
                t"{Option('columns', (*names, name))}. If each row counts once, pass "
                t"{Option('columns', tuple(names))}."
            )


def _read_long_table(
    table: Table,
    header: list[set[str]],
    states: Any,
    interval: Any,
    start: Any,
    unit: str,
    effective_size: float | None,
) -> Panel:
    origin, destination = (_find_column(table, choices) for choices in header[:2])
    texts = pd.concat([origin.astype("str"), destination.astype("str")]).unique()[:1000]
    totals = [text for text in texts if sources.is_total(text) and text not in (states or ())]
    is_total = origin.isin(totals) | destination.isin(totals)
    table = replace(table, cells=table.drop_rows(table.cells, is_total, "totals row"))
    origin, destination, *counts = (_find_column(table, choices) for choices in header)
    count = counts[0] if counts else pd.Series(1, origin.index)
    endpoints = pd.concat([origin, destination]).rename(f"{origin.name} or {destination.name}")
    codes, labels = read_states(endpoints, table, states, sort=False)
    weights = read_numbers(count, table, are_counts=effective_size is None)
    if effective_size is None:
        for is_invalid, problem in find_invalid_counts(weights):
            reject_cells(count, is_invalid, problem)
    else:
        reject_cells(count, weights < 0, _NEGATIVE_TOTAL)
    cells = pd.DataFrame(codes.reshape(2, -1).T, columns=["origin", "destination"])
    cells, time_names = _read_long_times(cells, table, interval, start)
    covariates = read_covariates(table, [origin.name, destination.name, count.name, *time_names])
    if counts:
        is_repeat = pd.concat([cells, covariates], axis=1, ignore_index=True).duplicated()
        table.add_note(is_repeat.sum(), "row", "with the same cell as an earlier row added to it")
        cells = _number_tables(cells, covariates)
    else:
        table.add_note(len(cells), "row", "counted once each, since there is no count column")
    cells = _assign_counts(cells.assign(row=count.index), weights, effective_size)
    panel = create_count_panel(labels, cells, table, unit, covariates)
    has_state_order = states is not None or is_order_known(labels, endpoints.dtype)
    return replace(panel, has_state_order=has_state_order)


def _read_long_times(
    cells: pd.DataFrame, table: Table, interval: Any, start: Any
) -> tuple[pd.DataFrame, list[Hashable]]:
    """Assign `duration` and `start` from options or columns, and return those columns' names."""
    columns = {}
    if isinstance(interval, str) or table.has_column("interval"):
        column = table.get_column(interval if isinstance(interval, str) else "interval")
        columns["duration"] = column
        durations = read_numbers(column, table)
        reject_cells(column, durations <= 0, "it must be positive.")
        if not isinstance(interval, str):
            remedy = t"Pass {Option('interval', column.name)} to use the column."
            is_different = durations != validate_number(interval, "interval", positive=True)
            reject_cells(column, is_different, t"but {Option('interval', interval)}. {remedy}")
        cells = cells.assign(duration=durations)
    if isinstance(start, str):
        columns["start"] = table.get_column(start)
        cells = cells.assign(start=read_numbers(columns["start"], table))
    return assign_times(cells, interval, start), [column.name for column in columns.values()]


def assign_times(cells: pd.DataFrame, interval: Any, start: Any) -> pd.DataFrame:
    """Fill the columns `duration` and `start` from the options, where `cells` lacks them."""
    if "duration" not in cells:
        cells = cells.assign(duration=validate_number(interval, "interval", positive=True))
    if "start" not in cells:
        cells = cells.assign(start=np.nan if start is None else validate_number(start, "start"))
    return cells


def _number_tables(cells: pd.DataFrame, covariates: pd.DataFrame) -> pd.DataFrame:
    """Number the groups of rows with equal covariates, if those are tables of several cells."""
    if covariates.columns.empty:
        return cells
    codes = [pd.factorize(column)[0] for _, column in covariates.items()]
    tables = covariates.groupby(codes, sort=False).ngroup()
    # A column that differs between a table's cells, such as a row name, identifies no table.
    has_several_cells = cells.groupby(tables)["destination"].nunique() > 1
    return cells.assign(table=tables) if has_several_cells.mean() > 0.5 else cells


def _assign_counts(
    cells: pd.DataFrame, values: np.ndarray, effective_size: float | None
) -> pd.DataFrame:
    """Assign whole counts, and for weighted totals the factor that makes each count effective."""
    if effective_size is None or not values.any():
        return cells.assign(weight=np.round(values))
    effective_counts = values / values.sum() * effective_size
    counts = np.maximum(np.round(effective_counts), values > 0)
    factors = effective_counts / np.maximum(counts, 1)
    return cells.assign(weight=counts, survey_weight=factors, cluster=-1, stratum=0)


def read_matrix_cells(
    table: Table, states: Any, row_sizes: Any, effective_size: float | None = None
) -> tuple[tuple, pd.DataFrame]:
    """Return the states of a matrix, and its cells with their counts and source rows."""
    matrix = matrices.read_matrix(table, are_counts=row_sizes is None and effective_size is None)
    matrix, row_sizes = extract_row_sizes(matrix, row_sizes)
    matrix = matrices.drop_totals(matrix, table, states, are_proportions=row_sizes is not None)
    if not matrix.values.size:
        raise ValueError("The table holds only totals. It needs a row for each origin state.")
    labels, origins, destinations = matrices.align_states(matrix, table, states)
    matrix = replace(matrix, origins=tuple(labels[i] for i in origins))
    matrix = replace(matrix, destinations=tuple(labels[i] for i in destinations))
    index = pd.MultiIndex.from_product([origins, destinations], names=["origin", "destination"])
    cells = pd.DataFrame({"row": np.repeat(matrix.rows, len(destinations))}, index)
    if effective_size is None:
        matrix = convert_to_counts(matrix, row_sizes, table)
    matrix.reject_cells(~(np.isfinite(matrix.values) & (matrix.values >= 0)), _NEGATIVE_TOTAL)
    cells = _assign_counts(cells, matrix.values.ravel(), effective_size)
    return labels, cells.sort_index().reset_index()


def create_count_panel(
    states: tuple, cells: pd.DataFrame, table: Table, unit: str, covariates: Any = None
) -> Panel:
    """Create the panel of the cells that have a count, or a count of `withdrawals`."""
    if not cells["weight"].any():
        raise ValueError("The table has no count above zero, so there is nothing to fit.")
    if len(states) < 2:
        raise InputError(t"The table has only the state {states[0]!r}. List all in {STATES}.")
    cells = cells[cells["weight"] + cells.get("withdrawals", 0) > 0]
    covariates = pd.DataFrame(covariates, cells.index).reset_index(drop=True)
    cells = cells.reset_index(drop=True)
    intervals = create_intervals(
        **cells,
        subject=-1,
        scheme=Scheme.SNAPSHOT,
        origin_known=False,
        destination_known=False,
        origin_row=cells["row"],
        destination_row=cells["row"],
    )
    panel = Panel(states, normalize_unit(unit), intervals, covariates, notes=tuple(table.notes))
    return replace(panel, withdrawal_counts=np.array(cells.get("withdrawals", []), np.int64))
