"""Wide tables: one row for each subject, with a column of states for each wave."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ...core.errors import InputError, Option
from ..labels import normalize_spelling, validate_labels
from ..panel import Panel
from .numbers import find_missing_cells
from .sources import Table, read_records
from .stacking import (
    align_value_labels,
    create_label_column,
    create_unique_name,
    drop_repeated_subjects,
    get_time_column,
    stack_columns,
    stack_times,
)
from .visits import read_visits


def read_waves(
    source: Any,
    *,
    subject: Hashable,
    times: Mapping[Hashable, Any],
    unit: str,
    covariates: Mapping[str, Sequence[Hashable]] | None = None,
    entry_times: Mapping[Hashable, Hashable] | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    **options: Any,
) -> Panel:
    """Read a table with one row for each subject and one column of states for each wave.

    A wave whose state is missing is skipped and counted. Other columns become covariates.

    Parameters
    ----------
    source : path or frame
    subject : str
        The column of subjects.
    times : mapping
        Each wave's column of states, and its time: a number in `unit`, a date, or a column with
        each subject's own. The times become the covariate "time".
    unit : str
    covariates : mapping, optional
        Covariates that change: each one's name, and its columns in the order of `times`.
    entry_times : mapping, optional
        States entered at an exact time, such as death, and the column with that time. The cell is
        empty if the state was not entered.
    sheet, decimal, encoding, **options
        As in `read_visits`: `states`, `censored`, `weights`, `origin`, `date_format` and others.

    Returns
    -------
    Panel

    Examples
    --------
    >>> frame = pd.DataFrame({"id": [1, 2], "wave0": ["well", "ill"], "wave1": ["ill", "ill"]})
    >>> waves = read_waves(frame, subject="id", times={"wave0": 0, "wave1": 2}, unit="year")
    >>> waves.intervals["duration"].tolist()
    [2.0, 2.0]
    """
    if not isinstance(times, Mapping) or not times:
        raise InputError(t"{Option('times')} must map each wave's column to a time; got {times!r}.")
    file_options = {"sheet": sheet, "decimal": decimal, "encoding": encoding}
    table, (subject_column, *_) = read_records(source, [subject, *times], **file_options)
    table = drop_repeated_subjects(table, subject_column)
    table, time_name, state_name = _stack_waves(table, times, covariates or {}, entry_times or {})
    exact_entry = validate_labels(options.get("exact_entry", ()), Option("exact_entry"))
    options["exact_entry"] = list(dict.fromkeys([*exact_entry, *(entry_times or {})]))
    options.setdefault("skip_missing_states", True)
    return read_visits(
        table, subject=subject, time=time_name, state=state_name, unit=unit, **options
    )


def _stack_waves(
    table: Table, times: Mapping, covariates: Mapping, entry_times: Mapping
) -> tuple[Table, str, str]:
    """Return a row for each wave and exact entry, and the names of its time and state columns."""
    states = align_value_labels([table.get_column(name) for name in times], table)
    changing = _get_changing_covariates(table, covariates, len(times))
    time_columns = [get_time_column(table, value, "times") for value in times.values()]
    time_columns += [table.get_column(name) for name in entry_times.values()]
    used = [*states, *time_columns, *chain(*changing.values())]
    cells = table.cells.drop(columns=[column.name for column in used], errors="ignore")
    time_name = create_unique_name("time", [*cells.columns, *changing])
    state_name = create_unique_name("state", [*cells.columns, *changing])
    cells = pd.concat([cells] * len(time_columns))
    for name, columns in changing.items():
        empty = columns[0].mask(np.ones(len(table.cells), bool), "" if table.is_text else None)
        cells[name] = stack_columns(columns + [empty] * len(entry_times))
    states += [create_label_column(table, label, states[0]) for label in entry_times]
    cells[state_name] = stack_columns(states)
    cells[time_name] = stack_times(time_columns, table)
    is_entry = np.arange(len(cells)) >= len(times) * len(table.cells)
    is_untimed = find_missing_cells(cells[time_name])
    # A wave after an exact entry often repeats the state, and has no time of its own.
    is_repeat = np.zeros(len(cells), bool)
    for label, name in entry_times.items():
        has_entered = np.tile(~find_missing_cells(table.get_column(name)), len(time_columns))
        is_label = cells[state_name].map(normalize_spelling) == normalize_spelling(label)
        is_repeat |= has_entered & is_label.to_numpy() & ~is_entry
    table.add_note(is_repeat.sum(), "wave", "with a state that has an exact entry time dropped")
    cells = cells[~(is_entry & is_untimed) & ~is_repeat]
    return replace(table, cells=cells), time_name, state_name


def _get_changing_covariates(
    table: Table, covariates: Mapping, wave_count: int
) -> dict[str, list[pd.Series]]:
    for name, names in covariates.items():
        if not pd.api.types.is_list_like(names) or len(names) != wave_count:
            raise InputError(
                t"{name!r} in {Option('covariates')} needs {wave_count} columns, one for each "
                t"wave; got {names!r}."
            )
    return {
        name: align_value_labels(list(map(table.get_column, names)), table)
        for name, names in covariates.items()
    }
