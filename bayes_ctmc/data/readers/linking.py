"""Linking of consecutive visits into intervals.

Visits are a frame with the columns `subject`, `time` (in ticks), `start` (in units), `code`,
`scheme`, `known` and `row`, whose index is the zero-based row of the source table.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from ...core.errors import InputError, Option
from ...core.text import format_count, format_values
from ..panel import Panel, create_intervals, demote_repeated_entries, renumber_subjects
from .dates import Times
from .layouts import ONE_ROW_ADVICE, suggest_reader
from .numbers import validate_number
from .sources import Table

# The names that this package, pandas, R and readr give to a first column of row names.
ROW_NAME_PATTERN = re.compile(r"Unnamed: 0|X|\.\.\.1|rownames|row\.names|")
TIE_REMEDY = (
    t"Correct a time; or keep the last row with {Option('ties', 'last')}; or keep both, a short "
    t"time apart, with a number such as {Option('ties', 0.001)}."
)


def sort_visits(visits: pd.DataFrame) -> pd.DataFrame:
    """Sort visits by subject and time, stably."""
    visits = visits.sort_values("subject", kind="stable")
    if np.any((np.diff(visits["time"]) < 0) & (np.diff(visits["subject"]) == 0)):
        return visits.take(np.lexsort((visits["time"], visits["subject"])))
    return visits


def find_ties(visits: pd.DataFrame) -> np.ndarray:
    """Return which sorted visits have the subject and time of the previous one."""
    subjects, times = visits["subject"].to_numpy(), visits["time"].to_numpy()
    is_tied = np.zeros(len(visits), bool)
    is_tied[1:] = (subjects[1:] == subjects[:-1]) & (times[1:] == times[:-1])
    return is_tied


def drop_duplicate_visits(
    visits: pd.DataFrame,
    covariates: pd.DataFrame,
    table: Table,
    key_columns: list[pd.Series],
    remedy: Any = "Keep one row, or correct a time.",
) -> pd.DataFrame:
    """Drop exact duplicates from sorted visits. Any other tie raises, unless `remedy` is None."""
    is_tied = find_ties(visits)
    if not is_tied.any():
        return visits
    pairs = np.array([visits.index[np.roll(is_tied, -1)], visits.index[is_tied]])
    compared = {"state": visits["code"], "scheme": visits["scheme"], "true_state": visits["known"]}
    is_duplicate = is_tied.copy()
    for name, column in [*compared.items(), *drop_row_names(covariates).items()]:
        first, second = (column.loc[rows].reset_index(drop=True) for rows in pairs)
        conflicts = np.flatnonzero((first != second) & (first.notna() | second.notna()))
        is_duplicate[np.flatnonzero(is_tied)[conflicts]] = False
        if len(conflicts) and remedy is not None:
            pair = pairs[:, conflicts[0]]
            subject, time, state = (key_column.iloc[pair] for key_column in key_columns)
            values = state if column is compared["state"] else column.loc[pair]
            raise InputError(
                t"Subject {format_values(subject.head(1))} has two visits at time "
                t"{format_values(time.head(1))}, in rows {time.index[0]} and {time.index[1]}, "
                t"that differ in {name}: {format_values(values)} "
                t"({format_count(len(conflicts), 'such tie')}). {remedy}"
                t"{suggest_reader(table.cells.columns)}"
            )
    return table.drop_rows(visits, is_duplicate, "exact duplicate row")


def drop_row_names(covariates: pd.DataFrame) -> pd.DataFrame:
    """Drop a first column of row names, as R and pandas write."""
    for name, column in covariates.iloc[:, :1].items():
        if ROW_NAME_PATTERN.fullmatch(str(name)) and column.is_unique and column.dtype.kind != "f":
            return covariates.iloc[:, 1:]
    return covariates


def resolve_ties(visits: pd.DataFrame, ties: str | float, times: Times) -> pd.DataFrame:
    """Apply the rule `ties` to sorted visits: "error", "last", or the time between tied rows."""
    if isinstance(ties, str) and ties not in ("error", "last"):
        raise InputError(t"{Option('ties')} must be 'error', 'last' or a number; got {ties!r}.")
    gap = 0 if isinstance(ties, str) else validate_number(ties, "ties", positive=True)
    is_superseded = np.roll(find_ties(visits), -1)
    if not is_superseded.any():
        return visits
    if ties == "last":
        return times.table.drop_rows(visits, is_superseded, "record", "tied with a later one")
    if ties == "error":
        tied = visits[is_superseded]
        raise InputError(
            t"Row {tied['row'].iloc[0]} puts a subject in two states at one time "
            t"({format_count(len(tied), 'such tie')}). {TIE_REMEDY}"
        )
    shifts = gap * visits.groupby(["subject", "time"]).cumcount(ascending=False).to_numpy()
    visits = visits.assign(
        time=visits["time"] - shifts * times.ticks_per_unit, start=visits["start"] - shifts
    )
    is_reordered = (np.diff(visits["time"]) <= 0) & (np.diff(visits["subject"]) == 0)
    if is_reordered.any():
        row = visits["row"].iloc[is_reordered.argmax() + 1]
        raise InputError(
            t"{Option('ties', ties)} does not put row {row} between the records before and after "
            t"it. Pass a time shorter than the interval before the tie."
        )
    action = f"tied with a later one moved earlier, in steps of {gap:g}"
    times.table.add_note(is_superseded.sum(), "record", action)
    return visits


def label_spells(spell_subjects: pd.Series, subjects: pd.Index) -> pd.Index:
    """Return each spell's label, given its index into `subjects`. Later spells are numbered."""
    numbers = spell_subjects.groupby(spell_subjects).cumcount() + 1
    spells = zip(subjects[spell_subjects], numbers, strict=True)
    labels = [name if number == 1 else f"{name} (spell {number})" for name, number in spells]
    return pd.Index(labels, tupleize_cols=False)


def link_visits(
    visits: pd.DataFrame,
    covariates: pd.DataFrame,
    subjects: pd.Index,
    times: Times,
    **fields: Any,
) -> Panel:
    """Create the panel of sorted visits; `fields` are its other attributes."""
    column = {name: values.to_numpy() for name, values in visits.items()}
    starts = np.flatnonzero(column["subject"][1:] == column["subject"][:-1])
    if not len(starts):
        raise ValueError(
            "No subject is seen at two times, so there is no interval. "
            "Check the subject column: the data need one row for each visit."
            + suggest_reader(times.table.cells.columns, ONE_ROW_ADVICE)
        )
    ends = starts + 1
    subject, kept = renumber_subjects(column["subject"][starts], len(subjects))
    times.table.add_note(len(subjects) - len(kept), "subject", "with only one row dropped")
    with np.errstate(over="ignore"):
        duration = (column["time"][ends] - column["time"][starts]) / times.ticks_per_unit
    if not np.isfinite(duration).all():
        row = column["row"][ends][np.argmax(duration)]
        raise ValueError(f"The interval that ends in row {row} overflows. Correct its time.")
    origin = column["code"][starts]
    destination = column["code"][ends]
    intervals = create_intervals(
        subject=subject,
        start=column["start"][starts],
        duration=duration,
        origin=origin,
        destination=destination,
        scheme=demote_repeated_entries(column["scheme"][ends], origin, destination),
        weight=1,
        origin_known=column["known"][starts],
        destination_known=column["known"][ends],
        origin_row=column["row"][starts],
        destination_row=column["row"][ends],
    )
    last_visits = ends[np.diff(subject, append=-1) != 0]

    def select_covariates(indices: np.ndarray) -> pd.DataFrame:
        frame = covariates.reindex(visits.index[indices]).reset_index(drop=True)
        frame.insert(0, times.name, column["start"][indices])
        return frame

    return Panel(
        intervals=intervals,
        covariates=select_covariates(starts),
        final_covariates=select_covariates(last_visits),
        subjects=subjects[kept],
        notes=tuple(times.table.notes),
        time_columns=(times.name,),
        **fields,
    )
