"""Visit records: one row for each time that a subject was seen."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ...core.errors import InputError, Option
from ...core.text import format_values, normalize_name
from ...core.units import normalize_unit
from ..labels import is_order_known, validate_labels
from ..panel import Panel, Scheme
from .covariates import read_covariates
from .dates import read_times
from .labels import find_missing_states, get_label_indices, read_states, read_subjects
from .linking import TIE_REMEDY, drop_duplicate_visits, link_visits, resolve_ties, sort_visits
from .sources import Table, read_records, reject_cells
from .survey_columns import assign_survey_columns, read_survey_columns

SCHEME_WORDS = {
    "snapshot": Scheme.SNAPSHOT,
    "panel": Scheme.SNAPSHOT,
    "exact entry": Scheme.EXACT_ENTRY,
    "exact times": Scheme.EXACT_TIMES,
    "exact time": Scheme.EXACT_TIMES,
    # The obstype codes of msm.
    **dict.fromkeys(["1", "1.0"], Scheme.SNAPSHOT),
    **dict.fromkeys(["2", "2.0"], Scheme.EXACT_TIMES),
    **dict.fromkeys(["3", "3.0"], Scheme.EXACT_ENTRY),
}
HIDDEN_CODE = "hidden"
_HIDDEN_COLUMN = "(hidden state)"
FLAG_WORDS = {"1": 1, "1.0": 1, "true": 1, "yes": 1, "0": 0, "0.0": 0, "false": 0, "no": 0}


def read_visits(
    source: Any,
    *,
    subject: Hashable,
    time: Hashable,
    state: Hashable | None = None,
    unit: str,
    states: Sequence[Hashable] | None = None,
    exact_entry: Iterable[Hashable] = (),
    censored: Mapping[Any, Iterable[Hashable]] | None = None,
    exact_times: bool = False,
    scheme: Hashable | None = None,
    true_state: Hashable | None = None,
    weights: Hashable | None = None,
    cluster: Hashable | None = None,
    strata: Hashable | None = None,
    skip_missing_states: bool = False,
    ties: str | float = "error",
    origin: Any = None,
    date_format: str | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Panel:
    """Read records with one row for each visit, in any order.

    Parameters
    ----------
    source : path or frame
        A CSV or TSV file, which may be compressed; an xlsx, Parquet, Stata, SPSS or SAS file; or
        a pandas or Polars frame.
    subject, time, state : str
        Column names. Times are numbers in `unit`, or dates. Other columns become covariates.
        Without `state`, every visit has the code "hidden", and a model needs `outcomes`.
    unit : str
        "day", "week", "month", "quarter" or "year". Any other word is only a label.
    states : sequence, optional
        Every state in order, seen or not. By default a Categorical's order, or else sorted.
    exact_entry : sequence
        States, such as death, whose rows give the exact time of entry.
    censored : mapping, optional
        Codes that stand for one of several states, such as ``{99: [1, 2, 3]}``.
    exact_times : bool
        Whether every transition is recorded at the time that it happened.
    scheme : str, optional
        A column that says "snapshot", "exact_entry" or "exact_times" for the interval ending at
        each row, or has msm's obstype codes. Empty cells follow `exact_entry` and `exact_times`.
    true_state : str, optional
        A 0/1 column that marks rows known not to be misclassified.
    weights : str, optional
        A column of survey or inverse-probability weights, one for each subject, on any scale.
        Subjects of weight zero are dropped and counted.
    cluster, strata : str, optional
        Columns of primary sampling units, and of the strata within which those were drawn.
    skip_missing_states : bool
        Whether to drop and count the visits whose state is empty or a marker such as NA, ".",
        #N/A or NULL. By default they raise an error. A label in `states` is never missing.
    ties : "error", "last" or float
        The rule for a subject's different rows at one time. "last" keeps the last in the source.
        A number keeps all, in the source's order, by moving each that much before the next.
    origin : date, number or str, optional
        Time zero, or a column that holds it. By default numbers are taken as they are, and dates
        count from each subject's first visit.
    date_format : str, optional
        A `strptime` format, or "excel" for serial numbers. Needed only if dates are ambiguous.
    sheet, decimal, encoding : optional
        A workbook's sheet, the decimal mark and the text encoding, if a file is ambiguous.

    Returns
    -------
    Panel

    Examples
    --------
    >>> frame = pd.DataFrame({"id": 1, "t": [0, 1, 2.5], "state": ["well", "ill", "dead"]})
    >>> visits = read_visits(frame, subject="id", time="t", state="state", unit="year")
    >>> visits.intervals["duration"].tolist()
    [1.0, 1.5]
    """
    unit = normalize_unit(unit)
    options = {"sheet": sheet, "decimal": decimal, "encoding": encoding}
    key_names = [subject, time] if state is None else [subject, time, state]
    table, key_columns = read_records(source, key_names, **options)
    censored = _validate_censored(censored)
    states = None if states is None else validate_labels(states, Option("states"))
    if state is None:
        censored = _create_hidden_code(states, bool(censored or exact_entry or exact_times))
        table = replace(table, cells=table.cells.assign(**{_HIDDEN_COLUMN: HIDDEN_CODE}))
        key_columns = [*key_columns, table.get_column(state := _HIDDEN_COLUMN)]
    declared = [*(states or ()), *censored, *chain(*censored.values())]
    table = _drop_missing_states(table, key_columns[2], declared, skip_missing_states)
    key_columns = [table.get_column(column.name) for column in key_columns]
    subject_column, time_column, state_column = key_columns
    codes, labels = read_states(state_column, table, states, tuple(censored))
    censored = {code: _match_states(x, labels, "censored") for code, x in censored.items()}
    exact_entry = _match_states(exact_entry, labels, "exact_entry")
    subject_indices, subjects = read_subjects(subject_column, table)
    survey_columns = read_survey_columns(table, subject_indices, weights, cluster, strata)
    times = read_times(time_column, table, unit, date_format)
    visits = times.create_visits(subject_indices, codes, origin)
    is_entry = np.isin(codes, [labels.index(label) for label in exact_entry])
    visits["scheme"] = _read_schemes(table, scheme, is_entry, exact_times)
    visits["known"] = true_state is not None and _read_keywords(table, true_state, FLAG_WORDS) == 1
    names = [name for name in (subject, time, state, scheme, true_state) if name is not None]
    covariates = read_covariates(table, [table.get_column(name).name for name in names])
    remedy = TIE_REMEDY if ties == "error" else None
    visits = drop_duplicate_visits(sort_visits(visits), covariates, table, key_columns, remedy)
    visits = resolve_ties(visits, ties, times)
    panel = link_visits(visits, covariates, subjects, times, states=labels, unit=unit)
    panel = assign_survey_columns(panel, survey_columns)
    has_order = states is not None or is_order_known(labels, state_column.dtype)
    return replace(panel, censored=censored, exact_entry=exact_entry, has_state_order=has_order)


def _create_hidden_code(states: Any, needs_states: bool) -> dict[Hashable, tuple[Hashable, ...]]:
    """Return `censored` for data without a state column."""
    if states is None or HIDDEN_CODE in states:
        raise InputError(
            t"Name the column of states in {Option('state')}. If they are all hidden, list them "
            t"in {Option('states')}, with none named {HIDDEN_CODE!r}."
        )
    if needs_states:
        raise InputError(
            t"Censoring codes and exact times need {Option('state')}. Add a column with the known "
            t"states, such as death, and with a code of {Option('censored')} in every other row."
        )
    return {HIDDEN_CODE: tuple(states)}


def _drop_missing_states(table: Table, column: pd.Series, declared: list, skip: bool) -> Table:
    is_missing = find_missing_states(column, declared)
    if not is_missing.any():
        return table
    problem = (
        t"it looks like a missing value. Correct it; list it in {Option('states')} or "
        t"{Option('censored')}; or drop such visits with {Option('skip_missing_states', True)}."
    )
    reject_cells(column, is_missing & (not skip or is_missing.all()), problem)
    markers = column[is_missing].dropna().unique().tolist()
    reason = f"with a missing state ({format_values(markers or [''])})"
    cells = table.drop_rows(table.cells, is_missing, "visit", reason)
    if column.dtype == "category":
        cells[column.name] = cells[column.name].cat.remove_categories(markers)
    return replace(table, cells=cells)


def _validate_censored(censored: Any) -> dict[Hashable, tuple[Hashable, ...]]:
    option = Option("censored")
    censored = {} if censored is None else censored
    if not isinstance(censored, Mapping):
        raise InputError(t"{option} must map each code to its states; got {censored!r}.")
    codes = validate_labels(list(censored), option)
    members = {code: validate_labels(censored[code], option) for code in codes}
    for code in codes:
        if not members[code]:
            raise InputError(t"The code {code!r} in {option} is empty. List its states.")
    return members


def _match_states(labels: Any, states: tuple[Hashable, ...], name: str) -> tuple[Hashable, ...]:
    indices = get_label_indices(validate_labels(labels, Option(name)), states, Option(name))
    return tuple(states[index] for index in indices)


def _read_keywords(table: Table, name: Hashable, values: Mapping[str, int]) -> np.ndarray:
    """Map a column of keywords to their `values`, with -1 for an empty cell."""
    column = table.remove_value_labels(table.get_column(name))
    codes, labels = pd.factorize(column.astype("str").fillna(""))
    words = pd.Index([normalize_name(label).replace("-", " ") for label in labels])
    parsed = words.map({"": -1, "na": -1, **values}).to_numpy(float)[codes]
    choices = format_values([word.replace(" ", "_") for word in values if "." not in word])
    reject_cells(column, np.isnan(parsed), f"it must be empty or one of {choices}.")
    return parsed.astype(int)


def read_flags(table: Table, name: Hashable) -> np.ndarray:
    """Read a column that must be 0 or 1 in every row."""
    flags = _read_keywords(table, name, FLAG_WORDS)
    reject_cells(table.get_column(name), flags < 0, "it must be 0 or 1.")
    return flags == 1


def _read_schemes(table: Table, name: Any, is_entry: np.ndarray, exact_times: bool) -> np.ndarray:
    if not isinstance(exact_times, bool | np.bool_):
        raise InputError(
            t"{Option('exact_times')} must be True or False; got {exact_times!r}. "
            t"To mix schemes, name a column in {Option('scheme')}."
        )
    schemes = np.where(is_entry, Scheme.EXACT_ENTRY, Scheme.SNAPSHOT)
    if exact_times:
        schemes[:] = Scheme.EXACT_TIMES
    stated = -1 if name is None else _read_keywords(table, name, SCHEME_WORDS)
    return np.where(stated < 0, schemes, stated)
