"""The panel: the intervals and visits that every reader returns."""

import html
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..core.errors import InputError, Option, UnsupportedModelError
from ..core.text import format_count, format_values
from .survey import SURVEY_COLUMNS, SurveyDesign


class Scheme(IntEnum):
    """How the end of an interval was observed."""

    SNAPSHOT = 0
    """The state at a visit; the transitions before it are unknown."""
    EXACT_ENTRY = 1
    """The state was entered at exactly this time, from an unknown other state."""
    EXACT_TIMES = 2
    """The earlier state held throughout, and any change happened at exactly this time."""


INTERVAL_COLUMNS = {
    "subject": "int64",
    "start": "float64",
    "duration": "float64",
    "origin": "int16",
    "destination": "int16",
    "scheme": "int8",
    "weight": "int64",
    "origin_known": "bool",
    "destination_known": "bool",
    "origin_row": "int64",
    "destination_row": "int64",
}
_OPTIONAL_COLUMNS = {**SURVEY_COLUMNS, "table": "int64"}


@dataclass(frozen=True, eq=False, repr=False)
class Panel:
    """Observed intervals, from count tables or visit records. The readers create it.

    Attributes
    ----------
    states : tuple
        The user's labels, in order.
    unit : str
        The unit of `start` and `duration`.
    intervals : DataFrame
        One row for each pair of consecutive visits and each non-zero cell of a count table. A
        subject's rows are adjacent and in time order. `subject` is an index into `subjects`, or
        -1 for a cell. `start` is NaN for a table with no start time. `origin` and `destination`
        are indices into `codes`. `weight` is the count, and 1 for visits. The `_known` columns
        mark visits known to show the true state, and the `_row` columns give the rows of the
        source as the user would count them. Survey data also have `survey_weight`, which
        multiplies the count, and the indices `cluster` and `stratum`. Where there are several
        count tables, `table` numbers them.
    covariates : DataFrame
        The source's other columns at the start of each interval, row for row with `intervals`.
    subjects : Index
        The subjects' labels.
    censored : mapping
        Each censoring code, and the states for which it stands.
    exact_entry : tuple
        The states whose entry times are exact.
    notes : tuple of str
        One sentence, with its count, for each rule that dropped or changed rows.
    time_columns : tuple
        The covariates that are times in `unit`, and so change with it.
    final_covariates : DataFrame
        The covariates at each subject's last visit. An absent column is unknown.
    has_state_order : bool
        False if `states` is only sorted as text, or in order of first appearance. An agency's
        ratings have a known order however they are listed.
    withdrawal_label : label or None
        The withdrawn rating of a matrix read with ``withdrawn="censor"``; it is not in `states`.
    withdrawal_counts : ndarray
        For each interval, a count of withdrawals with the same origin, times and covariates.
        Empty without `withdrawal_label`.
    visit_values : DataFrame
        The columns that a model reads at visits, such as outcomes, row for row with `visits`.
        Empty until a model selects them.
    """

    states: tuple[Hashable, ...]
    unit: str
    intervals: pd.DataFrame
    covariates: pd.DataFrame
    subjects: pd.Index = field(default_factory=lambda: pd.Index([]))
    censored: Mapping[Hashable, tuple[Hashable, ...]] = field(default_factory=dict)
    exact_entry: tuple[Hashable, ...] = ()
    notes: tuple[str, ...] = ()
    time_columns: tuple[Hashable, ...] = ()
    final_covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    has_state_order: bool = True
    withdrawal_label: Hashable | None = None
    withdrawal_counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    visit_values: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def codes(self) -> tuple[Hashable, ...]:
        """Everything that a visit can show: the states, then the censoring codes."""
        return (*self.states, *self.censored)

    @property
    def membership(self) -> np.ndarray:
        """Whether each code (row) can stand for each state (column)."""
        sets = [(state,) for state in self.states] + list(self.censored.values())
        return np.array([[state in members for state in self.states] for members in sets])

    @property
    def is_first_interval(self) -> np.ndarray:
        """Whether each interval is its subject's first, as every cell of a table is."""
        subject = self.intervals["subject"].to_numpy()
        return (subject < 0) | (subject != np.r_[-1, subject[:-1]])

    @property
    def is_last_interval(self) -> np.ndarray:
        """Whether each interval is its subject's last, as every cell of a table is."""
        return np.roll(self.is_first_interval, -1)

    @property
    def is_weighted(self) -> bool:
        """Whether the data have survey weights, clusters, strata or an effective sample size."""
        return "survey_weight" in self.intervals

    @cached_property
    def survey(self) -> SurveyDesign:
        """The sampling design."""
        return SurveyDesign.from_intervals(self.intervals, self.is_first_interval)

    @property
    def effective_counts(self) -> np.ndarray:
        """Each interval's weight in the likelihood: its count, times any scaled survey weight."""
        if not self.is_weighted:
            return self.intervals["weight"].to_numpy()
        return self.survey.weights[self.survey.interval_units]

    def scale_weights(self) -> Panel:
        """Return the panel with survey weights that sum to their effective sample size."""
        if not self.is_weighted:
            return self
        weights = self.effective_counts / self.intervals["weight"]
        return replace(self, intervals=self.intervals.assign(survey_weight=weights))

    def reject_weights(self, feature: str, remedy: str) -> None:
        """Raise if the data are weighted, which `feature` does not cover."""
        if self.is_weighted:
            raise UnsupportedModelError(
                f"{feature} does not cover weights=, cluster=, strata= or effective_size=; "
                f"{remedy}."
            )

    @property
    def common_interval(self) -> float | None:
        """The duration of every interval, if all are uncensored snapshots of one duration."""
        durations = self.intervals["duration"].to_numpy()
        if self.censored or self.intervals["scheme"].any():
            return None
        return float(durations[0]) if np.allclose(durations, durations[0], 1e-9, 0) else None

    @property
    def visits(self) -> pd.DataFrame:
        """One row for each visit, by subject and time. Count cells have none.

        `subject` indexes `subjects`, and `code` indexes `codes`. `interval` is the interval that
        the visit starts or, if `is_last`, ends.
        """
        visit_counts = (self.intervals["subject"].to_numpy() >= 0) * (1 + self.is_last_interval)
        interval = np.repeat(np.arange(len(self.intervals)), visit_counts)
        is_last = np.diff(interval, prepend=-1) == 0
        names = ("subject", "start", "duration", "origin", "destination")
        rows = {name: self.intervals[name].to_numpy()[interval] for name in names}
        columns = {
            "subject": rows["subject"],
            "time": np.where(is_last, rows["start"] + rows["duration"], rows["start"]),
            "code": np.where(is_last, rows["destination"], rows["origin"]),
            "interval": interval,
            "is_last": is_last,
        }
        return pd.DataFrame(columns, copy=False)

    def get_visit_covariates(self) -> pd.DataFrame:
        """Return the covariates and `visit_values`, row for row with `visits`."""
        rows = pd.concat([self.covariates, self.final_covariates], ignore_index=True)
        visits = self.visits
        final_rows = len(self.intervals) + visits["subject"].to_numpy()
        indices = np.where(visits["is_last"], final_rows, visits["interval"])
        values = rows.reindex(indices).reset_index(drop=True)
        for name, column in self.visit_values.items():
            values[name] = column
        return values

    def get_end_values(self, name: Hashable) -> np.ndarray:
        """Return a numeric covariate at the visit that ends each interval; NaN where unknown."""
        values = np.roll(self.covariates[name].to_numpy(float, na_value=np.nan), -1)
        is_last = self.is_last_interval
        subjects = self.intervals["subject"].to_numpy()[is_last]
        final_values = self.final_covariates.get(name, pd.Series(dtype=float)).reindex(subjects)
        values[is_last] = pd.to_numeric(final_values, errors="coerce").astype(float)
        return values

    def select_covariates(self, names: Mapping[Any, Any]) -> Panel:
        """Keep and rename covariates; `names` maps each new name to the current one."""

        def select_columns(frame: pd.DataFrame, sources: Mapping[Any, Any]) -> pd.DataFrame:
            return frame[list(sources.values())].set_axis(list(sources), axis=1)

        final_names = {new: old for new, old in names.items() if old in self.final_covariates}
        return replace(
            self,
            covariates=select_columns(self.covariates, names),
            final_covariates=select_columns(self.final_covariates, final_names),
            time_columns=tuple(new for new, old in names.items() if old in self.time_columns),
        )

    def assign_constants(self, constants: Mapping[Any, Any]) -> Panel:
        """Return the panel with more covariates, each with one value in every row."""
        if not isinstance(constants, Mapping):
            raise InputError(t"{Option('covariates')} must map names to values; got {constants!r}.")
        covariates = self.covariates.copy(deep=False)
        final_covariates = self.final_covariates.reindex(range(len(self.subjects)))
        for name, value in constants.items():
            if name in covariates:
                raise ValueError(f"The data already have a column {name!r}. Choose another name.")
            if not pd.api.types.is_scalar(value):
                raise ValueError(f"The covariate {name!r} needs one value for the whole table.")
            covariates[name] = final_covariates[name] = np.nan if value is None else value
        return replace(self, covariates=covariates, final_covariates=final_covariates)

    def expand_withdrawals(self) -> Panel:
        """Return the panel with withdrawal as its last state, or itself if it has none."""
        if self.withdrawal_label is None:
            return self
        withdrawals = self.intervals.assign(
            destination=np.int16(len(self.states)), weight=self.withdrawal_counts
        )
        cells = pd.concat([self.intervals, withdrawals]).sort_index(kind="stable")
        cells = cells[cells["weight"] > 0]
        return replace(
            self,
            states=(*self.states, self.withdrawal_label),
            intervals=cells.reset_index(drop=True),
            covariates=self.covariates.take(cells.index).reset_index(drop=True),
            withdrawal_label=None,
            withdrawal_counts=self.withdrawal_counts[:0],
        )

    def describe_interval(self, interval: int) -> str:
        """Describe an interval's source rows in the user's labels, for an error message."""
        row = {name: column.iloc[interval] for name, column in self.intervals.items()}
        transition = f"from {self.codes[row['origin']]!r} to {self.codes[row['destination']]!r}"
        if row["subject"] < 0:
            return f"row {row['origin_row']} of the table counts {row['weight']} {transition}"
        (subject,) = self.subjects[[row["subject"]]].tolist()
        rows = f"rows {row['origin_row']} and {row['destination_row']}"
        return f"subject {subject!r} goes {transition} in {rows}"

    def describe_visit(self, visit: int) -> str:
        """Describe the source row of a row of `visits`, for an error message."""
        subject, interval, is_last = self.visits.loc[visit, ["subject", "interval", "is_last"]]
        row = self.intervals["destination_row" if is_last else "origin_row"].iloc[interval]
        (label,) = self.subjects[[subject]].tolist()
        return f"row {row}, of subject {label!r}"

    def counts(self) -> pd.DataFrame:
        """Count the observed pairs from each code (row) to each (column), over any interval."""
        table = np.zeros((len(self.codes), len(self.codes)), dtype=np.int64)
        cells = (self.intervals["origin"], self.intervals["destination"])
        np.add.at(table, cells, self.intervals["weight"].to_numpy())
        labels = pd.Index(list(self.codes), tupleize_cols=False)
        return pd.DataFrame(table, index=labels.rename("from"), columns=labels.rename("to"))

    def _format_summary(self) -> list[str]:
        """Return the lines that are printed above the count table."""
        durations = self.intervals["duration"]
        bounds = dict.fromkeys(f"{bound:.4g}" for bound in (durations.min(), durations.max()))
        sizes = {"state": len(self.states), "subject": len(self.subjects)}
        sizes["interval"] = int(self.intervals["weight"].sum())
        title = ", ".join(format_count(size, noun) for noun, size in sizes.items() if size)
        lines = [f"Panel: {title}", f"Interval ({self.unit}): {' to '.join(bounds)}"]
        if self.intervals["scheme"].any():
            counts = self.intervals["scheme"].value_counts().sort_index()
            schemes = ", ".join(f"{n:,} {Scheme(k).name}" for k, n in counts.items())
            lines.append(f"Observed as: {schemes.lower().replace('_', ' ')}")
        if self.is_weighted:
            lines.append(self.survey.format_summary())
        if self.exact_entry:
            lines.append(f"Exact entry: {format_values(self.exact_entry)}")
        lines += [f"Censored: {c!r} is one of {format_values(s)}" for c, s in self.censored.items()]
        if len(self.covariates.columns):
            lines.append(f"Covariates: {format_values(self.covariates.columns, 12)}")
        return lines

    def __repr__(self) -> str:
        table = self.counts().rename(index=_escape_controls, columns=_escape_controls)
        summary = map(_escape_controls, self._format_summary())
        notes = [_escape_controls(f"Note: {note}") for note in self.notes]
        return "\n".join([*summary, table.to_string(max_rows=30, max_cols=20), *notes])

    def _repr_html_(self) -> str:
        title, *lines = map(html.escape, self._format_summary())
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes)
        table = self.counts().to_html(max_rows=30, max_cols=30, border=0)
        # The classes keep a notebook from typesetting labels with dollar signs as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{title}</strong><br>'
            f"{'<br>'.join(lines)}</p>{table}{f'<ul>{notes}</ul>' if notes else ''}</div>"
        )


def _escape_controls(label: Hashable) -> str:
    """Escape control characters, so that a terminal does not interpret them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(label))


def create_intervals(**columns: object) -> pd.DataFrame:
    """Create a panel's `intervals`, with the order and dtypes of `INTERVAL_COLUMNS`."""
    dtypes = INTERVAL_COLUMNS | {
        name: x for name, x in _OPTIONAL_COLUMNS.items() if name in columns
    }
    frame = pd.DataFrame({name: columns[name] for name in dtypes}, copy=False)
    for name, dtype in zip(dtypes, frame.dtypes, strict=True):
        if dtype != dtypes[name]:
            frame[name] = frame[name].astype(dtypes[name])
    return frame


def demote_repeated_entries(scheme: Any, origin: np.ndarray, destination: np.ndarray) -> np.ndarray:
    """Replace EXACT_ENTRY with SNAPSHOT where the state does not change."""
    is_repeat = (scheme == Scheme.EXACT_ENTRY) & (origin == destination)
    return np.where(is_repeat, Scheme.SNAPSHOT, scheme)


def renumber_subjects(subject: np.ndarray, subject_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return consecutive subject indices (-1 stays -1), and the old index of each new one."""
    occurs = np.bincount(subject[subject >= 0], minlength=subject_count) > 0
    return np.append(np.cumsum(occurs) - 1, -1)[subject], np.flatnonzero(occurs)
