"""Rules for missing covariates. Each records in the panel's notes how many rows it changed."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from ..core.text import format_count, format_values
from .panel import Panel, Scheme, create_intervals, demote_repeated_entries, renumber_subjects


def drop_visits(panel: Panel, missing: np.ndarray) -> Panel:
    """Drop the visit that starts each interval flagged in `missing`, and each flagged count cell.

    The intervals on either side of a dropped visit merge. A subject's last visit starts no
    interval, so it is dropped only if no other visit remains.
    """
    missing = np.asarray(missing, dtype=bool)
    if missing.shape != (len(panel.intervals),):
        raise ValueError(f"`missing` has shape {missing.shape}; expected {len(panel.intervals)}.")
    if not missing.any():
        return panel
    if missing.all():
        raise ValueError("Every interval lacks a covariate, so dropping them would leave no data.")
    # A run is a kept visit's interval and the flagged ones after it, or a subject's flagged start.
    run_starts = np.flatnonzero(panel.is_first_interval | ~missing)
    runs = _merge_runs(panel.intervals, run_starts)[~missing[run_starts]].reset_index(drop=True)
    runs["subject"], kept = renumber_subjects(runs["subject"].to_numpy(), len(panel.subjects))
    is_cell = panel.intervals["subject"].to_numpy() < 0
    weights = panel.intervals["weight"].to_numpy()
    withdrawal_counts = panel.withdrawal_counts
    if panel.withdrawal_label is not None:
        weights = weights + withdrawal_counts
        withdrawal_counts = withdrawal_counts[~missing]
    changes = [
        (np.sum(missing & ~is_cell), "visit", "with a missing covariate dropped"),
        (
            weights[missing & is_cell].sum(),
            "counted transition",
            "with a missing covariate dropped",
        ),
        (len(panel.subjects) - len(kept), "subject", "left with only one row dropped"),
    ]
    notes = [f"{format_count(int(n), noun)} {action}." for n, noun, action in changes if n]
    return replace(
        panel,
        intervals=runs,
        covariates=panel.covariates[~missing].reset_index(drop=True),
        final_covariates=panel.final_covariates.reindex(kept).reset_index(drop=True),
        withdrawal_counts=withdrawal_counts,
        subjects=panel.subjects[kept],
        notes=(*panel.notes, *notes),
    )


def _merge_runs(intervals: pd.DataFrame, run_starts: np.ndarray) -> pd.DataFrame:
    """Merge each run of adjacent intervals into one."""
    source = {str(name): column.to_numpy() for name, column in intervals.items()}
    run_ends = np.append(run_starts[1:], len(intervals)) - 1
    merged = {
        name: values[run_ends if name.startswith("destination") else run_starts]
        for name, values in source.items()
    }
    merged["duration"] = np.add.reduceat(source["duration"], run_starts)
    # EXACT_TIMES asserts that the origin held throughout, which a dropped visit can contradict.
    is_exact = source["scheme"] == Scheme.EXACT_TIMES
    is_constant = is_exact & (source["origin"] == source["destination"])
    is_constant[run_ends] = True
    is_weakened = is_exact[run_ends] & ~np.logical_and.reduceat(is_constant, run_starts)
    scheme = np.where(is_weakened, Scheme.EXACT_ENTRY, source["scheme"][run_ends])
    scheme = demote_repeated_entries(scheme, source["origin"][run_ends], merged["destination"])
    merged["scheme"] = demote_repeated_entries(scheme, merged["origin"], merged["destination"])
    return create_intervals(**merged)


def carry_forward(panel: Panel, columns: Iterable[Hashable]) -> Panel:
    """Fill missing values in `columns` with the subject's last observed value, if there is one.

    The notes count the values filled at the start of an interval, where the rates read them.
    """
    covariates = panel.covariates.copy(deep=False)
    final_covariates = panel.final_covariates.copy(deep=False)
    notes = list(panel.notes)
    subject = panel.intervals["subject"].to_numpy()
    is_last = panel.is_last_interval & (subject >= 0)
    for name in columns:
        if name not in covariates:
            raise ValueError(f"No covariate {name!r} among {format_values(covariates.columns)}.")
        filled = covariates[name].groupby(panel.is_first_interval.cumsum()).ffill()
        if count := int(filled.count() - covariates[name].count()):
            notes.append(f"{format_count(count, 'missing value')} of {name!r} carried forward.")
        covariates[name] = filled
        if name in final_covariates:
            previous = filled[is_last].reset_index(drop=True)
            final_covariates[name] = final_covariates[name].combine_first(previous)
    return replace(
        panel, covariates=covariates, final_covariates=final_covariates, notes=tuple(notes)
    )
