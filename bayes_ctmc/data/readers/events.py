"""Event times: one row for each subject, with a column for the time of entry to each state."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...core.errors import InputError, Option
from ...core.units import normalize_unit
from ..labels import validate_labels
from ..panel import Panel, Scheme
from .covariates import read_covariates
from .dates import has_numbers, read_times
from .labels import STATES, get_label_indices, read_subjects
from .linking import link_visits, resolve_ties, sort_visits
from .numbers import find_missing_cells
from .sources import Table, read_records, reject_cells
from .stacking import create_unique_name, drop_repeated_subjects, get_time_column, stack_times
from .survey_columns import assign_survey_columns, read_survey_columns
from .visits import read_flags

# The codes of a time with a status of 0, and of the end of observation.
CENSORED = -1
END = -2


def read_events(
    source: Any,
    *,
    subject: Hashable,
    initial_state: Hashable,
    events: Mapping[Hashable, Any],
    unit: str,
    start: Any = 0,
    end: Any = None,
    states: Sequence[Hashable] | None = None,
    weights: Hashable | None = None,
    cluster: Hashable | None = None,
    strata: Hashable | None = None,
    ties: str | float = "error",
    origin: Any = None,
    date_format: str | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Panel:
    """Read a table with one row for each subject and the exact times of its events.

    Each event enters a state. Other columns become covariates, and the times become "time".

    Parameters
    ----------
    source : path or frame
    subject : str
        The column of subjects.
    initial_state : label
        The state of every subject at `start`.
    events : mapping
        Each state, and the column with its time of entry, which is empty if it was not entered;
        or a pair of columns, the time and a 0/1 status. Tied events keep this order.
    unit : str
    start : number, date or str
        The start of observation, or its column.
    end : number, date or str, optional
        The end of observation, or its column. By default the latest time with a status of 0.
    weights, cluster, strata : str, optional
        As in `read_visits`.
    states, ties, origin, date_format, sheet, decimal, encoding : optional
        As in `read_visits`.

    Returns
    -------
    Panel
        Exact transition times.

    Examples
    --------
    >>> frame = pd.DataFrame({"id": [1], "onset": [2], "last": [5], "died": [1]})
    >>> events = {"ill": "onset", "dead": ("last", "died")}
    >>> panel = read_events(frame, subject="id", initial_state="well", events=events, unit="year")
    >>> panel.intervals["duration"].tolist()
    [2.0, 3.0]
    """
    unit = normalize_unit(unit)
    pairs = _validate_events(events, end)
    event_labels = validate_labels([initial_state, *pairs], "initial_state and events")
    labels = event_labels if states is None else validate_labels(states, STATES)
    initial_code, *event_codes = get_label_indices(event_labels, labels, Option("events"))
    names = list(dict.fromkeys([subject, *(name for pair in pairs.values() for name in pair)]))
    table, columns = read_records(source, names, sheet=sheet, decimal=decimal, encoding=encoding)
    table = drop_repeated_subjects(table, columns[0])
    subject_indices, subjects = read_subjects(table.get_column(subject), table)
    survey_columns = read_survey_columns(table, subject_indices, weights, cluster, strata)
    records = [(get_time_column(table, start, "start"), np.full(len(table.cells), initial_code))]
    for code, pair in zip(event_codes, pairs.values(), strict=True):
        records.append(_read_event(table, code, *pair))
    if end is not None:
        records.append((get_time_column(table, end, "end"), np.full(len(table.cells), END)))
    excluded = [column.name for column in [*columns, *(column for column, _ in records)]]
    covariates = read_covariates(table, excluded)
    rows, column, codes = _stack_records(table, records)
    times = read_times(column, replace(table, cells=table.cells.take(rows)), unit, date_format)
    times = replace(times, name=create_unique_name("time", covariates.columns))
    visits = times.create_visits(subject_indices[rows], codes, origin).set_axis(rows)
    _reject_unobserved_events(visits)
    visits = _close_follow_up(sort_visits(visits), labels)
    visits = resolve_ties(visits.assign(scheme=Scheme.EXACT_TIMES, known=False), ties, times)
    panel = link_visits(visits, covariates, subjects, times, states=labels, unit=unit)
    return assign_survey_columns(panel, survey_columns)


def _validate_events(events: Any, end: Any) -> dict[Hashable, tuple]:
    """Return each state's columns: the time, and the status if there is one."""
    option = Option("events")
    items = events.items() if isinstance(events, Mapping) else ()
    pairs = {state: tuple(x) if isinstance(x, list | tuple) else (x,) for state, x in items}
    if not pairs or any(len(pair) not in (1, 2) for pair in pairs.values()):
        raise InputError(
            t"{option} must map each state to a time column, or to a time and a status column; "
            t"got {events!r}."
        )
    if end is None and all(len(pair) == 1 for pair in pairs.values()):
        raise InputError(t"No event has a status column, so {Option('end')} is required.")
    return pairs


def _read_event(
    table: Table, code: int, time: Hashable, status: Hashable | None = None
) -> tuple[pd.Series, np.ndarray]:
    """Return an event's times, and for each row its `code` or `CENSORED`."""
    column = table.remove_value_labels(table.get_column(time))
    is_missing = find_missing_cells(column)
    has_event = ~is_missing if status is None else read_flags(table, status)
    reject_cells(column, has_event & is_missing, f"column {status!r} is 1, so it needs a time.")
    return column, np.where(has_event, code, CENSORED)


def _stack_records(
    table: Table, records: list[tuple[pd.Series, np.ndarray]]
) -> tuple[np.ndarray, pd.Series, np.ndarray]:
    """Return the row index, time and code of every record that has a time, starts first."""
    columns = [column for column, _ in records]
    reject_cells(columns[0], find_missing_cells(columns[0]), "every subject needs a start.")
    filled = [column for column in columns if not find_missing_cells(column).all()]
    if columns[0].name is None and len({has_numbers(column) for column in filled}) > 1:
        raise InputError(
            t"{Option('start')} and the event times must be all dates or all numbers. "
            t"Pass the start of observation, or its column."
        )
    name = " or ".join(dict.fromkeys(str(x.name) for x in columns if x.name is not None))
    rows = np.tile(np.arange(len(table.cells)), len(records))
    times = pd.Series(stack_times(columns, table), table.cells.index[rows], name=name)
    is_present = ~find_missing_cells(times)
    codes = np.concatenate([codes for _, codes in records])
    return rows[is_present], times[is_present], codes[is_present]


def _reject_unobserved_events(visits: pd.DataFrame) -> None:
    """Reject a time before the start, or an event after `end`."""
    starts = visits.groupby("subject")["time"].transform("first")
    ends = visits["time"].where(visits["code"] == END).groupby(visits["subject"]).transform("max")
    is_late = (visits["time"] > ends) & (visits["code"] >= 0)
    for is_invalid, problem in (
        (visits["time"] < starts, t"a time before {Option('start')}"),
        (is_late, t"an event after {Option('end')}"),
    ):
        if is_invalid.any():
            raise InputError(t"Row {visits['row'][is_invalid].iloc[0]} has {problem}. Correct it.")


def _close_follow_up(visits: pd.DataFrame, labels: tuple) -> pd.DataFrame:
    """Keep the events of sorted visits, and extend each subject's last state to its end."""
    is_event = visits["code"] >= 0
    last_event_time = visits["time"].where(is_event).groupby(visits["subject"]).transform("max")
    has_end = (visits["code"] == END).groupby(visits["subject"]).transform("any")
    is_candidate = (visits["code"] == END) | (~has_end & ~is_event)
    closing = visits[is_candidate & (visits["time"] >= last_event_time)]
    closing = closing.drop_duplicates("subject", keep="last")
    events = visits[is_event]
    last = events.drop_duplicates("subject", keep="last")
    is_transient = last["code"].isin(events["code"][events["subject"].duplicated(keep="last")])
    for row in last[is_transient & ~last["subject"].isin(closing["subject"])].head(1).itertuples():
        raise InputError(
            t"Row {row.row} ends in {labels[row.code]!r}, which other subjects leave, and has no "
            t"later time. Give the end of its observation in {Option('end')}."
        )
    final = last.loc[closing.index]
    closing = closing.assign(code=final["code"])[closing["time"] > final["time"]]
    return sort_visits(pd.concat([events, closing]))
