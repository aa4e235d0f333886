"""Start/stop rows: one row for each stay in a state, or for each transition that could end it."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...core.errors import InputError, Option
from ...core.text import format_values, normalize_name
from ...core.units import normalize_unit
from ..labels import format_label, is_order_known
from ..panel import Panel, Scheme
from .covariates import read_covariates
from .dates import read_times
from .labels import read_states, read_subjects
from .linking import drop_row_names, label_spells, link_visits, resolve_ties
from .sources import Table, read_records, reject_cells
from .stacking import align_value_labels, stack_columns, stack_times
from .survey_columns import assign_survey_columns, read_survey_columns
from .visits import read_flags

CENSORED_WORDS = {"cens", "censor", "censored", "(censored)"}


def read_episodes(
    source: Any,
    *,
    subject: Hashable,
    start: Hashable,
    stop: Hashable,
    from_state: Hashable,
    to_state: Hashable,
    unit: str,
    status: Hashable | None = None,
    censored_label: Hashable | None = None,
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
    """Read rows in which a subject is in `from_state` from `start`, and moves at `stop`.

    Equal states mean censoring at `stop`. After a gap in observation, a subject starts a new
    spell. Other columns become covariates that hold during the episode.

    Parameters
    ----------
    source : path or frame
    subject, start, stop, from_state, to_state : str
        Column names. Times are numbers in `unit`, or dates.
    unit : str
    status : str, optional
        A 0/1 column that marks the transitions that happened. An episode can then have a row for
        each possible transition, as in mstate's long form.
    censored_label : label, optional
        The value of `to_state` that means censoring, if not "cens", "censor" or "censored".
    weights, cluster, strata : str, optional
        As in `read_visits`.
    states, ties, origin, date_format, sheet, decimal, encoding : optional
        As in `read_visits`. `ties` applies to a transition after an episode of zero length.

    Returns
    -------
    Panel
        Exact transition times, with one subject for each spell.

    Examples
    --------
    >>> frame = pd.DataFrame({"id": 1, "t0": [0, 2], "t1": [2, 5], "s0": [1, 2], "s1": [2, 2]})
    >>> columns = {"start": "t0", "stop": "t1", "from_state": "s0", "to_state": "s1"}
    >>> read_episodes(frame, subject="id", unit="year", **columns).intervals["duration"].tolist()
    [2.0, 3.0]
    """
    unit = normalize_unit(unit)
    names = [subject, start, stop, from_state, to_state, *([] if status is None else [status])]
    table, columns = read_records(source, names, sheet=sheet, decimal=decimal, encoding=encoding)
    subject_indices, subjects = read_subjects(columns[0], table)
    survey_columns = read_survey_columns(table, subject_indices, weights, cluster, strata)
    codes, labels, has_order = _read_endpoints(
        table, columns[3], columns[4], states, censored_label
    )
    doubled = replace(table, cells=pd.concat([table.cells, table.cells]))
    bounds = stack_times([table.remove_value_labels(column) for column in columns[1:3]], table)
    bounds = pd.Series(bounds, doubled.cells.index, name=f"{start} or {stop}")
    times = replace(read_times(bounds, doubled, unit, date_format), name=columns[1].name)
    visits = times.create_visits(np.tile(subject_indices, 2), codes, origin)
    episodes = _pair_bounds(visits, columns[2])
    covariates = read_covariates(table, [column.name for column in columns])
    if status is None:
        keys = pd.concat([episodes.drop(columns="row"), drop_row_names(covariates)], axis=1)
        episodes = table.drop_rows(episodes, keys.duplicated(), "exact duplicate row")
    else:
        episodes, covariates = _collapse_risks(episodes, covariates, table, status)
    visits, spells = _create_spells(_sort_episodes(episodes, table), subjects, table)
    visits = resolve_ties(visits.assign(scheme=Scheme.EXACT_TIMES, known=False), ties, times)
    panel = link_visits(visits, covariates, spells, times, states=labels, unit=unit)
    return replace(assign_survey_columns(panel, survey_columns), has_state_order=has_order)


def _read_endpoints(
    table: Table, origins: pd.Series, destinations: pd.Series, states: Any, censored_label: Any
) -> tuple[np.ndarray, tuple, bool]:
    """Return the codes (origins first), the states, and whether their order is known."""
    origins, destinations = align_value_labels([origins, destinations], table)
    declared = [*origins.unique(), *(() if states is None else states)]
    markers = [
        label
        for label in destinations.unique()
        if (censored_label is not None and format_label(label) == format_label(censored_label))
        or (normalize_name(label) in CENSORED_WORDS and label not in declared)
    ]
    column = pd.Series(stack_columns([origins, destinations]), np.tile(origins.index, 2))
    column.name = f"{origins.name} or {destinations.name}"
    is_censored = np.flatnonzero(destinations.isin(markers))
    table.add_note(len(is_censored), "row", f"ending in {format_values(markers)} read as censored")
    column.iloc[len(origins) + is_censored] = column.iloc[is_censored].to_numpy()
    if column.dtype == "category":
        column = column.cat.remove_categories([x for x in markers if x not in declared])
    codes, labels = read_states(column, table, states)
    return codes, labels, states is not None or is_order_known(labels, column.dtype)


def _pair_bounds(visits: pd.DataFrame, stop_column: pd.Series) -> pd.DataFrame:
    """Join the visits at the episodes' starts with those at their stops, which follow them."""
    stops = visits.iloc[len(stop_column) :].reset_index(drop=True)
    episodes = visits.iloc[: len(stop_column)].join(
        stops[["time", "start", "code"]].add_prefix("stop_")
    )
    problem = "it is before the episode's start. Correct the row."
    reject_cells(stop_column, episodes["stop_time"] < episodes["time"], problem)
    return episodes


def _collapse_risks(
    episodes: pd.DataFrame, covariates: pd.DataFrame, table: Table, status: Hashable
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Keep one row of each episode, and the covariates that are constant within episodes."""
    has_event = read_flags(table, status)
    episodes = episodes.assign(stop_code=episodes["stop_code"].where(has_event, episodes["code"]))
    group = episodes.groupby(["subject", "time", "stop_time", "code"]).ngroup()
    destination_counts = episodes["stop_code"].where(has_event).groupby(group).transform("nunique")
    problem = "the episode ends in two different transitions. Correct one row."
    reject_cells(table.get_column(status), has_event & (destination_counts > 1), problem)
    is_varying = (covariates.groupby(group).nunique(dropna=False) > 1).any()
    names = format_values(covariates.columns[is_varying])
    table.add_note(is_varying.sum(), "column", f"varying within an episode ({names}) dropped")
    order = np.argsort(~has_event, kind="stable")
    episodes = episodes.take(order)[~group.take(order).duplicated()].sort_index()
    return episodes, covariates.loc[:, ~is_varying]


def _sort_episodes(episodes: pd.DataFrame, table: Table) -> pd.DataFrame:
    """Sort each subject's episodes, and reject those that contradict the previous one."""
    is_empty = (episodes["time"] == episodes["stop_time"]) & (
        episodes["code"] == episodes["stop_code"]
    )
    episodes = table.drop_rows(episodes, is_empty, "censored episode", "of zero length")
    episodes = episodes.sort_values(["subject", "time", "stop_time"], kind="stable")
    previous = episodes.groupby("subject").shift()
    gap = episodes["time"] - previous["stop_time"]
    # Numeric stops that were computed as start plus duration carry rounding error.
    gap = gap.mask(gap.abs() <= 1e-14 * episodes["time"].abs(), 0)
    overlap = (
        t"overlap in time. Correct them or, if each is a possible transition, name the 0/1 "
        t"column in {Option('status')}."
    )
    mismatch = (
        t"disagree: one ends in another state than the next starts in. Correct them, or name a "
        t"code for censoring in {Option('censored_label')}."
    )
    is_mismatch = (gap == 0) & (episodes["code"] != previous["stop_code"])
    for is_invalid, problem in ((gap < 0, overlap), (is_mismatch, mismatch)):
        if is_invalid.any():
            index = is_invalid.idxmax()
            rows = f"{previous['row'][index]:.0f} and {episodes['row'][index]}"
            raise InputError(t"A subject's episodes in rows {rows} {problem}")
    return episodes.assign(is_first=gap != 0)


def _create_spells(
    episodes: pd.DataFrame, subjects: pd.Index, table: Table
) -> tuple[pd.DataFrame, pd.Index]:
    """Return a visit at each start and at each spell's last stop, and the spells' labels."""
    spell_subjects = episodes["subject"][episodes["is_first"]]
    action = "after a gap in observation started a new spell"
    table.add_note(spell_subjects.duplicated().sum(), "episode", action)
    episodes = episodes.assign(subject=episodes["is_first"].cumsum() - 1)
    last = episodes.drop_duplicates("subject", keep="last")
    closing = last.assign(time=last["stop_time"], start=last["stop_start"], code=last["stop_code"])
    # The index -1 matches no source row, so the covariates at the last stop are missing.
    closing.index = np.full(len(closing), -1)
    visits = pd.concat([episodes, closing]).sort_values("subject", kind="stable")
    return visits, label_spells(spell_subjects, subjects)
