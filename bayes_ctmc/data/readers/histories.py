"""Dated rating histories, in which every change of rating is seen as it happens."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...core.errors import InputError, Option
from ...core.text import format_values, normalize_name
from ...core.units import normalize_unit
from ..labels import validate_labels
from ..panel import Panel, Scheme
from ..rating_scales import DEFAULT_WORDS, WITHDRAWN_WORDS, get_grade_rank
from .covariates import read_covariates
from .dates import read_times
from .labels import STATES, read_states, read_subjects, replace_labels
from .linking import drop_duplicate_visits, find_ties, label_spells, link_visits, sort_visits
from .ratings import find_special_ratings, note_withdrawals, require_withdrawal_rule
from .sources import Table, read_records

TIE_RULES = {"worst": "the worst rating counts", "last": "the last row counts", "error": ""}
HISTORY_RULES = ("censor", "stay", "state")
CURE_RULES = ("restart", "ignore")
NO_RATING = -2
# Marks of a provisional, watch-listed, structured finance, expected or unsolicited rating.
QUALIFIER_PATTERN = re.compile(r"^\(P\)\s*|(?:\s*(?:/?\*[-+]?|\(sf\)|sf|\(EXP\)|u|pi|\.))+$")


@dataclass(frozen=True)
class RatingScale:
    """Ratings from best to worst, then default, then withdrawn, whether or not those two occur."""

    labels: tuple[Hashable, ...]
    default: int
    withdrawn: int


def read_rating_histories(
    source: Any,
    *,
    issuer: Hashable,
    date: Hashable,
    rating: Hashable,
    end: Any,
    withdrawn: str | None = None,
    unit: str = "year",
    states: Sequence[Hashable] | None = None,
    cures: str = "restart",
    ties: str = "worst",
    default_labels: Any = None,
    withdrawn_labels: Any = None,
    origin: Any = None,
    date_format: str | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Panel:
    """Read rating actions, one a row. A rating holds until the next action or until `end`.

    The panel's notes count the rows that each rule changed.

    Parameters
    ----------
    source : path or frame
    issuer, date, rating : str
        Column names. Other columns become covariates.
    end : date or str
        The end of observation, or a column with each issuer's own.
    withdrawn : {"censor", "stay", "state"}
        Required if any rating is withdrawn. "censor" ends observation there, and a later rating
        starts a new spell. "stay" keeps the last rating. "state" makes withdrawn a state.
    unit : str
    states : sequence, optional
        The ratings from best to worst. Needed unless they are on an agency's scale.
    cures : {"restart", "ignore"}
        Whether a rating after default starts a new spell, or is dropped.
    ties : {"worst", "last", "error"}
        Which of an issuer's ratings on one date counts: the worst (default, then withdrawn, then
        the lowest grade), the last in the source, or none.
    default_labels, withdrawn_labels : label or sequence, optional
        By default D, SD, RD or "default", and NR, WR, WD or "withdrawn".
    origin : date or str, optional
        Time zero; by default each issuer's first date.
    date_format, sheet, decimal, encoding : optional
        As in `read_visits`.

    Returns
    -------
    Panel
        Exact transition times, with one subject for each spell.

    Examples
    --------
    >>> actions = pd.DataFrame({"id": "X", "on": ["2020-01-01", "2020-01-31"], "to": ["A", "BBB"]})
    >>> ratings = read_rating_histories(
    ...     actions, issuer="id", date="on", rating="to", end="2020-02-10", unit="day"
    ... )
    >>> ratings.intervals["duration"].tolist()
    [30.0, 10.0]
    """
    for name, rule, rules in (("ties", ties, tuple(TIE_RULES)), ("cures", cures, CURE_RULES)):
        if rule not in rules:
            raise InputError(t"{Option(name)} must be one of {rules}; got {rule!r}.")
    unit = normalize_unit(unit)
    options = {"sheet": sheet, "decimal": decimal, "encoding": encoding}
    table, key_columns = read_records(source, [issuer, date, rating], **options)
    issuer_column, date_column, ratings = key_columns
    ratings = _remove_qualifiers(ratings, table, states)
    codes, scale = _read_ratings(ratings, table, states, default_labels, withdrawn_labels)
    withdrawn_states = ratings[codes == scale.withdrawn].unique().tolist()
    require_withdrawal_rule(withdrawn, withdrawn_states, HISTORY_RULES)
    issuer_indices, issuers = read_subjects(issuer_column, table)
    times = read_times(date_column, table, unit, date_format)
    rows = times.create_visits(issuer_indices, codes, origin)
    rows = rows.assign(scheme=Scheme.EXACT_TIMES, known=False)
    rows["end"] = times.read_option(end, "end", issuer_indices)
    covariates = read_covariates(table, [column.name for column in key_columns])
    rows = sort_visits(table.drop_rows(rows, rows["time"] > rows["end"], "row", "after the end"))
    if ties == "error":
        rows = drop_duplicate_visits(rows, covariates, table, key_columns)
    rows = _resolve_ties(rows, ties, scale, table)
    rows = _drop_unrated_rows(rows, scale, withdrawn, cures, table)
    rows, spells = _split_spells(rows, issuers, scale, withdrawn == "censor", table)
    rows = _close_spells(rows, scale, withdrawn == "censor", times.ticks_per_unit)
    labels = scale.labels if withdrawn == "state" else scale.labels[: scale.withdrawn]
    return link_visits(rows, covariates, spells, times, states=labels, unit=unit)


def _remove_qualifiers(column: pd.Series, table: Table, states: Any) -> pd.Series:
    """Read ratings such as "A *-" and "(P)BBB" as their grades, unless they are in `states`."""
    declared = () if states is None else validate_labels(states, STATES)
    texts = [x for x in column.unique()[:1000] if isinstance(x, str) and x not in declared]
    grades = {text: QUALIFIER_PATTERN.sub("", text) for text in texts}
    grades = {text: x for text, x in grades.items() if x != text and get_grade_rank(x)}
    return replace_labels(column, grades, table) if grades else column


def _read_ratings(
    column: pd.Series, table: Table, states: Any, default_labels: Any, withdrawn_labels: Any
) -> tuple[np.ndarray, RatingScale]:
    """Return each row's index on the scale, merging the default labels and the withdrawn ones."""
    texts = column.dropna().astype("str").unique()[:1000]
    special = [text for text in texts if normalize_name(text) in DEFAULT_WORDS | WITHDRAWN_WORDS]
    for chosen in (default_labels, withdrawn_labels):
        special += validate_labels(() if chosen is None else chosen, "the labels")
    states = None if states is None else validate_labels(states, STATES)
    extra = sorted(set(special).difference(states or ()), key=str)
    codes, labels = read_states(column, table, states, extra)
    labels = (*labels, *extra)
    defaults = find_special_ratings(labels, default_labels, "default_labels")
    withdrawals = find_special_ratings(labels, withdrawn_labels, "withdrawn_labels")
    grades = [i for i in range(len(labels)) if i not in defaults + withdrawals]
    if states is None and not getattr(column.dtype, "ordered", False):
        if unknown := [labels[i] for i in grades if get_grade_rank(labels[i]) is None]:
            raise InputError(
                t"The ratings {format_values(unknown)} are on no agency's scale. Remove missing "
                t"ratings, list the ratings from best to worst in {STATES}, and name any others "
                t"in {Option('default_labels')} or {Option('withdrawn_labels')}."
            )
        grades.sort(key=lambda i: get_grade_rank(labels[i]) or ())
    groups = [[index] for index in grades] + [group for group in (defaults, withdrawals) if group]
    ranks = np.empty(len(labels), dtype=np.int16)
    for rank, (first, *others) in enumerate(groups):
        ranks[[first, *others]] = rank
        action = f"rated {format_values([labels[i] for i in others])} read as {labels[first]!r}"
        table.add_note(np.isin(codes, others).sum(), "row", action)
    ordered = tuple(labels[group[0]] for group in groups)
    default_index = len(grades) if defaults else -1
    return ranks[codes], RatingScale(ordered, default_index, len(grades) + bool(defaults))


def _resolve_ties(rows: pd.DataFrame, rule: str, scale: RatingScale, table: Table) -> pd.DataFrame:
    if rule == "worst" and find_ties(rows).any():
        severity = rows["code"].mask(rows["code"] == scale.default, scale.withdrawn + 1)
        rows = rows.take(np.lexsort((severity, rows["time"], rows["subject"])))
    reason = f"tied with another on the same date ({TIE_RULES[rule]})"
    return table.drop_rows(rows, np.roll(find_ties(rows), -1), "row", reason)


def _get_previous_codes(rows: pd.DataFrame) -> pd.Series:
    """Return the issuer's rating in the previous row, or `NO_RATING` in its first row."""
    return rows["code"].groupby(rows["subject"]).shift(fill_value=NO_RATING)


def _drop_unrated_rows(
    rows: pd.DataFrame, scale: RatingScale, withdrawn: str | None, cures: str, table: Table
) -> pd.DataFrame:
    """Drop the rows that the rules for cures and withdrawals exclude."""
    if cures == "ignore":
        is_default = rows["code"] == scale.default
        is_after_default = is_default.groupby(rows["subject"]).cumsum() > is_default
        rows = table.drop_rows(rows, is_after_default, "row", "after a default")
    exit_codes = [scale.default, scale.withdrawn]
    last_rating = (
        rows["code"].mask(rows["code"] == scale.withdrawn).groupby(rows["subject"]).ffill()
    )
    previous = _get_previous_codes(rows.assign(code=last_rating.fillna(NO_RATING)))
    is_unrated = rows["code"].isin(exit_codes) & previous.isin([NO_RATING, scale.default])
    rows = table.drop_rows(rows, is_unrated, "row", "of default or withdrawal with no rating")
    is_withdrawn = rows["code"] == scale.withdrawn
    was_withdrawn = _get_previous_codes(rows) == scale.withdrawn
    if withdrawn is not None:
        note_withdrawals(table, (is_withdrawn & ~was_withdrawn).sum(), withdrawn)
    if withdrawn == "censor":
        is_unobserved = was_withdrawn & rows["code"].isin(exit_codes)
        return table.drop_rows(rows, is_unobserved, "row", "of default or withdrawal while unrated")
    return rows[~is_withdrawn] if withdrawn == "stay" else rows


def _split_spells(
    rows: pd.DataFrame, issuers: pd.Index, scale: RatingScale, censor: bool, table: Table
) -> tuple[pd.DataFrame, pd.Index]:
    """Make each spell a subject, and return the spells' labels."""
    previous = _get_previous_codes(rows)
    is_cure = previous == scale.default
    is_rerating = (previous == scale.withdrawn) & censor
    table.add_note(is_cure.sum(), "cure", "after default started a new spell")
    table.add_note(is_rerating.sum(), "rating", "after a withdrawal started a new spell")
    is_first = (previous == NO_RATING) | is_cure | is_rerating
    labels = label_spells(rows["subject"][is_first], issuers)
    return rows.assign(subject=is_first.cumsum() - 1), labels


def _close_spells(
    rows: pd.DataFrame, scale: RatingScale, censor: bool, ticks_per_unit: float
) -> pd.DataFrame:
    """Extend each spell's last rating to its withdrawal or to the end of observation."""
    is_censored = (rows["code"] == scale.withdrawn) & censor
    is_last = rows["subject"].diff(-1) != 0
    is_open = (
        is_last & ~is_censored & (rows["code"] != scale.default) & (rows["time"] < rows["end"])
    )
    end_time = rows["start"] + (rows["end"] - rows["time"]) / ticks_per_unit
    closing = rows.assign(time=rows["end"], start=end_time)[is_open]
    # The index -1 matches no source row, so the covariates at the end of observation are missing.
    closing.index = np.full(len(closing), -1)
    rows = rows.assign(code=rows["code"].mask(is_censored, _get_previous_codes(rows)))
    return sort_visits(pd.concat([rows, closing]))
