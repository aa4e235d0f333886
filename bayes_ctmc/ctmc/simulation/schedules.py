"""Visit schedules of simulated studies."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...core.dimensions import TIME

SUBJECT = "subject"
MAX_ROWS = 100_000_000


def build_subject_index(subjects: Any, default: pd.Index | None) -> pd.Index:
    """Return the labels of the subjects, from their labels or their count."""
    if subjects is None and default is not None:
        return default
    if isinstance(subjects, int | np.integer) and 0 < subjects <= MAX_ROWS:
        count = int(subjects)
        return default if default is not None and len(default) == count else pd.RangeIndex(count)
    if pd.api.types.is_list_like(subjects):
        labels = pd.Index(list(subjects), tupleize_cols=False)
        if len(labels) and labels.is_unique:
            return labels
    raise ValueError(
        f"Pass subjects=: a number from 1 to {MAX_ROWS:,}, or a distinct label for each."
    )


@dataclass(frozen=True, eq=False)
class Schedule:
    """Visits in order: subject s is seen at ``times[offsets[s] : offsets[s + 1]]``.

    `columns` has a row for each visit, with the other columns of the user's table.
    """

    subjects: pd.Index
    times: np.ndarray
    offsets: np.ndarray
    columns: pd.DataFrame

    @classmethod
    def from_times(cls, times: Any, subjects: Any, default: pd.Index | None) -> Schedule:
        """Read any form of `times` that `simulate_visits` takes."""
        if isinstance(times, pd.DataFrame | Mapping) and subjects is not None:
            raise ValueError("`times` already names the subjects, so omit subjects=.")
        if isinstance(times, pd.DataFrame):
            return cls._from_table(times)
        if isinstance(times, Mapping):
            times, subjects = list(times.values()), list(times)
        if not pd.api.types.is_list_like(times) or not len(times):
            raise ValueError(
                "`times` must be one sequence of visit times, or one for each subject."
            )
        if not pd.api.types.is_list_like(next(iter(times))):
            visits = cls._from_visits(
                pd.RangeIndex(1), np.zeros(len(times), dtype=int), np.asarray(times)
            )
            return cls.from_common_times(visits.times, build_subject_index(subjects, default))
        labels = build_subject_index(len(times) if subjects is None else subjects, default)
        lengths = [len(visits) for visits in times]
        if len(labels) != len(lengths) or not all(lengths):
            raise ValueError(f"Each of the {len(labels)} subjects needs a sequence of visit times.")
        is_rectangular = isinstance(times, np.ndarray) and times.ndim == 2
        flat_times = times.ravel() if is_rectangular else np.concatenate(list(times))
        return cls._from_visits(labels, np.repeat(np.arange(len(labels)), lengths), flat_times)

    @classmethod
    def from_common_times(cls, times: np.ndarray, subjects: pd.Index) -> Schedule:
        """Give every subject the same visit times."""
        row_count = len(times) * len(subjects)
        if row_count > MAX_ROWS:
            raise ValueError(f"The schedule has {row_count:,} visits; the limit is {MAX_ROWS:,}.")
        offsets = np.arange(0, row_count + 1, len(times))
        columns = pd.DataFrame(index=range(row_count))
        return cls(subjects, np.tile(times, len(subjects)), offsets, columns)

    @classmethod
    def _from_table(cls, table: pd.DataFrame) -> Schedule:
        if not {SUBJECT, TIME} <= set(table.columns) or table.empty:
            raise ValueError(
                f"A table of visits needs rows, and the columns {SUBJECT!r} and {TIME!r}, but has "
                f"{len(table)} rows and the columns {table.columns.tolist()}."
            )
        subject_indices, labels = pd.factorize(table[SUBJECT])
        if (subject_indices < 0).any():
            raise ValueError(
                f"Row {table.index[subject_indices < 0].tolist()[0]!r} has no subject."
            )
        return cls._from_visits(pd.Index(labels), subject_indices, table[TIME].to_numpy(), table)

    @classmethod
    def _from_visits(
        cls,
        subjects: pd.Index,
        subject_indices: np.ndarray,
        times: np.ndarray,
        columns: pd.DataFrame | None = None,
    ) -> Schedule:
        if times.dtype.kind not in "iuf":
            raise ValueError(f"Visit times must be numbers in the rates' unit, not {times.dtype}.")
        columns = pd.DataFrame(index=range(len(times))) if columns is None else columns
        times = times.astype(float)
        subject_steps = np.diff(subject_indices)
        if not ((subject_steps > 0) | ((subject_steps == 0) & (times[1:] > times[:-1]))).all():
            order = np.lexsort((times, subject_indices))
            subject_indices = subject_indices[order]
            times = times[order]
            columns = columns.iloc[order]
        is_tied = (np.diff(subject_indices) == 0) & (times[1:] == times[:-1])
        is_invalid = ~np.isfinite(times) | np.append(is_tied, False)
        if is_invalid.any():
            index = is_invalid.argmax()
            subject = subjects.tolist()[subject_indices[index]]
            raise ValueError(
                f"Visit times must be finite and distinct, but subject {subject!r} has "
                f"{times[index]:g}."
            )
        return cls(subjects, times, np.append(0, np.bincount(subject_indices).cumsum()), columns)
