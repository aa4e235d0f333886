"""Several panels as one."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..core.errors import InputError, Option
from ..core.text import format_values
from ..core.units import get_unit_ratio, normalize_unit
from .labels import check_distinct_spellings, is_order_known, validate_labels
from .limits import check_limit
from .panel import Panel
from .survey import complete_survey_columns


def combine(
    panels: Iterable[Panel] | Mapping[Any, Panel],
    *,
    by: str | None = None,
    unit: str | None = None,
) -> Panel:
    """Join count tables and visit records, aligning states by label and converting units.

    Subjects of different panels stay distinct, even with equal labels. A covariate that a panel
    lacks is missing in its rows. Clusters and strata also stay distinct. Survey weights are kept
    as given if every panel has them; otherwise they are scaled to their effective sample size.

    Parameters
    ----------
    panels : sequence or mapping of Panel
    by : str, optional
        The name of a new covariate that holds the mapping's keys, the first as its reference.
    unit : str, optional
        The unit of the result; by default the first panel's.

    Returns
    -------
    Panel

    Examples
    --------
    >>> from bayes_ctmc import read_counts
    >>> weekly = read_counts([[8, 2], [1, 9]], interval=1, unit="week")
    >>> daily = read_counts([[5, 0], [0, 5]], interval=14, unit="day")
    >>> combine({"a": weekly, "b": daily}, by="site").intervals["duration"].unique().tolist()
    [1.0, 2.0]
    """
    panels = _validate_panels(panels, by)
    check_limit(sum(len(panel.intervals) for panel in panels.values()), "rows")
    unit = normalize_unit(next(iter(panels.values())).unit if unit is None else unit)
    parts = [_convert_unit(panel, unit) for panel in panels.values()]
    parts = _align_survey_columns(parts)
    if by is not None:
        parts = [part.assign_constants({by: key}) for key, part in zip(panels, parts, strict=True)]
    names = [key if isinstance(key, str) else f"Panel {key}" for key in panels]
    states = _merge_states(parts)
    censored = _merge_censoring_codes(parts)
    codes = validate_labels([*states, *censored], "the states and the censoring codes")
    covariates = _concat_covariates([part.covariates for part in parts])
    if by is not None and all(isinstance(key, str) for key in panels):
        covariates[by] = pd.Categorical(covariates[by], categories=list(panels))
    final_covariates = [part.final_covariates.reindex(range(len(part.subjects))) for part in parts]
    notes = [f"{name}: {x}" for name, part in zip(names, parts, strict=True) for x in part.notes]
    known_orders = [part.states for part in parts if part.has_state_order]
    return Panel(
        states=states,
        unit=unit,
        intervals=_concat_intervals(parts, codes),
        covariates=covariates,
        subjects=_concat_subjects(parts, names),
        censored=censored,
        exact_entry=_merge_labels(part.exact_entry for part in parts),
        notes=tuple(notes),
        time_columns=_merge_labels(part.time_columns for part in parts),
        final_covariates=_concat_covariates(final_covariates),
        has_state_order=states in known_orders or is_order_known(states),
        withdrawal_label=parts[0].withdrawal_label,
        withdrawal_counts=np.concatenate([part.withdrawal_counts for part in parts]),
    )


def _validate_panels(panels: Any, by: str | None) -> Mapping[Hashable, Panel]:
    if not isinstance(panels, Mapping):
        if by is not None:
            raise InputError(t"{Option('by', by)} requires a dict from each value to its panel.")
        panels = dict(enumerate(panels if isinstance(panels, Iterable) else [panels], start=1))
    if not panels or not all(isinstance(panel, Panel) for panel in panels.values()):
        raise ValueError("`panels` must be a non-empty list or dict of Panel objects.")
    if len({panel.withdrawal_label is None for panel in panels.values()}) > 1:
        raise InputError(
            t"Only some panels are matrices with censored withdrawals, so the others would bias "
            t"the withdrawal rate. Add a withdrawn column to each matrix, or read them with "
            t"{Option('withdrawn', 'rescale')}."
        )
    return panels


def _merge_labels(groups: Iterable[Iterable[Hashable]]) -> tuple[Hashable, ...]:
    return tuple(dict.fromkeys(label for group in groups for label in group))


def _convert_unit(panel: Panel, unit: str) -> Panel:
    ratio = get_unit_ratio(panel.unit, unit)

    def scale_columns(frame: pd.DataFrame, names: Iterable[Hashable]) -> pd.DataFrame:
        frame = frame.copy(deep=False)
        frame[frame.columns.intersection(list(names))] *= ratio
        return frame

    return replace(
        panel,
        intervals=scale_columns(panel.intervals, ["start", "duration"]),
        covariates=scale_columns(panel.covariates, panel.time_columns),
        final_covariates=scale_columns(panel.final_covariates, panel.time_columns),
    )


def _align_survey_columns(parts: list[Panel]) -> list[Panel]:
    """If any panel is weighted, give each the survey columns, with distinct clusters and strata."""
    if not any(part.is_weighted for part in parts):
        return parts
    is_mixed = not all(part.is_weighted and part.survey.is_subject.all() for part in parts)
    aligned = []
    offsets = pd.Series({"cluster": 0, "stratum": 0})
    for part in parts:
        intervals = complete_survey_columns((part.scale_weights() if is_mixed else part).intervals)
        intervals[offsets.index] = intervals[offsets.index].clip(lower=0) + offsets
        offsets = intervals[offsets.index].max() + 1
        notes = part.notes
        if is_mixed and part.is_weighted and len(part.subjects):
            notes += ("Weights scaled to their effective sample size, to join unweighted data.",)
        aligned.append(replace(part, intervals=intervals, notes=notes))
    return aligned


def _merge_states(parts: list[Panel]) -> tuple[Hashable, ...]:
    states = _merge_labels(part.states for part in parts)
    if all(len(part.states) < len(states) for part in parts):
        check_distinct_spellings(states)
    for part in parts[1:]:
        others = _merge_labels(other.states for other in parts if other is not part)
        if others and set(part.states).isdisjoint(others):
            raise InputError(
                t"A panel with the states {format_values(part.states)} shares none with the rest, "
                t"{format_values(others)}. Give each the same labels with {Option('states')}."
            )
    return states


def _merge_censoring_codes(parts: list[Panel]) -> dict[Hashable, tuple[Hashable, ...]]:
    censored: dict[Hashable, tuple[Hashable, ...]] = {}
    for part in parts:
        for code, members in part.censored.items():
            if set(censored.setdefault(code, members)) != set(members):
                raise ValueError(
                    f"The code {code!r} stands for {format_values(censored[code])} in one panel "
                    f"and {format_values(members)} in another. Give the two sets different codes."
                )
    return censored


def _concat_intervals(parts: list[Panel], codes: tuple[Hashable, ...]) -> pd.DataFrame:
    frames = [part.intervals.copy(deep=False) for part in parts]
    subject_offset = 0
    for part, frame in zip(parts, frames, strict=True):
        code_indices = np.array([codes.index(code) for code in part.codes], np.int16)
        frame[["origin", "destination"]] = code_indices[frame[["origin", "destination"]]]
        frame["subject"] = np.where(frame["subject"] < 0, -1, frame["subject"] + subject_offset)
        subject_offset += len(part.subjects)
    _number_tables(frames)
    return pd.concat(frames, ignore_index=True)


def _number_tables(frames: list[pd.DataFrame]) -> None:
    """Give the count tables of all frames distinct numbers, in place; a subject has -1."""
    if not any((frame["subject"] < 0).any() for frame in frames):
        return
    offset = 0
    for frame in frames:
        frame["table"] = np.where(frame["subject"] < 0, frame.get("table", 0) + offset, -1)
        offset = max(offset, frame["table"].max() + 1)


def _concat_subjects(parts: list[Panel], names: list[str]) -> pd.Index:
    """Concatenate subject labels, prefixed with their panel's name if any label is repeated."""
    groups = [(name, p.subjects) for name, p in zip(names, parts, strict=True) if len(p.subjects)]
    if not groups:
        return pd.Index([])
    subjects = pd.concat([labels.to_series() for _, labels in groups]).index
    if subjects.is_unique:
        return subjects
    return pd.Index(pd.concat([f"{name}: " + pd.Series(x, dtype="str") for name, x in groups]))


def _concat_covariates(frames: list[pd.DataFrame]) -> pd.DataFrame:
    joined = pd.concat(frames, ignore_index=True)
    for name in joined.columns:
        columns = [frame[name] for frame in frames if name in frame and frame[name].notna().any()]
        if any(column.dtype == "category" for column in columns):
            if joined[name].dtype != "category":
                levels = _merge_labels(c.astype("category").cat.categories for c in columns)
                joined[name] = pd.Categorical(joined[name], categories=list(levels))
        elif joined[name].dtype == object:
            is_numeric = all(column.dtype.kind in "iufb" for column in columns)
            joined[name] = joined[name].astype(float if is_numeric else "str")
    return joined
