"""The columns that give each subject's weight, cluster and stratum."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from ...core.errors import InputError, Option
from ...core.text import format_count
from ..missing import drop_visits
from ..panel import Panel, create_intervals
from .numbers import find_missing_cells, parse_numbers
from .sources import Table, reject_cells

# A subject with a larger share of the weights fits itself, so its sandwich variance vanishes.
MAX_WEIGHT_SHARE = 0.8
# Among fewer subjects, ordinary weights can have that share.
_MIN_CHECKED_SUBJECTS = 20


def read_survey_columns(
    table: Table,
    subject_indices: np.ndarray,
    weights: Hashable | None,
    cluster: Hashable | None,
    strata: Hashable | None,
) -> pd.DataFrame | None:
    """Return the survey columns by source row, or None if no column is named."""
    if weights is None and cluster is None and strata is None:
        return None
    columns = {"survey_weight": 1.0, "cluster": subject_indices, "stratum": 0}
    for key, option, name in zip(
        list(columns), ("weights", "cluster", "strata"), (weights, cluster, strata), strict=True
    ):
        if name is None:
            continue
        if not pd.api.types.is_scalar(name):
            raise InputError(t"{Option(option)} must name a column; got a {type(name).__name__}.")
        column = table.get_column(name)
        values = _read_weights(column, table) if option == "weights" else _read_groups(column)
        first_values = pd.Series(values).groupby(subject_indices).transform("first")
        problem = (
            t"an earlier row of this subject has another value. {Option(option)} needs one value "
            t"for each subject, such as the one at entry."
        )
        reject_cells(column, values != first_values, problem)
        columns[key] = values
    frame = pd.DataFrame(columns, table.cells.index)
    frame["cluster"] = frame.groupby(["stratum", "cluster"]).ngroup()
    return frame[~frame.index.duplicated()]


def _read_weights(column: pd.Series, table: Table) -> np.ndarray:
    values = parse_numbers(table.remove_value_labels(column), table)
    problem = "a weight must be a finite number, zero or more. Correct it, or remove the subject."
    reject_cells(column, ~(np.isfinite(values) & (values >= 0)), problem)
    return values


def _read_groups(column: pd.Series) -> np.ndarray:
    reject_cells(column, find_missing_cells(column), "every subject needs a label. Fill it in.")
    return pd.factorize(column)[0]


def assign_survey_columns(panel: Panel, columns: pd.DataFrame | None) -> Panel:
    """Return the panel with the result of `read_survey_columns`, less subjects of weight zero."""
    if columns is None:
        return panel
    rows = columns.loc[panel.intervals["origin_row"]].reset_index(drop=True)
    panel = replace(panel, intervals=create_intervals(**panel.intervals, **rows))
    is_zero = rows["survey_weight"].to_numpy() == 0
    if rows["cluster"][~is_zero].nunique() < 2:
        raise InputError(
            t"Standard errors need at least two clusters, or two subjects, with a weight above "
            t"zero. Check {Option('weights')} and {Option('cluster')}."
        )
    _reject_dominant_weight(panel.intervals[panel.is_first_interval])
    if not is_zero.any():
        return panel
    kept = drop_visits(panel, is_zero)
    subjects = format_count(len(panel.subjects) - len(kept.subjects), "subject")
    return replace(kept, notes=(*panel.notes, f"{subjects} with a weight of zero dropped."))


def _reject_dominant_weight(first_intervals: pd.DataFrame) -> None:
    weights = first_intervals["survey_weight"]
    share = weights.max() / weights.sum()
    if share > MAX_WEIGHT_SHARE and len(weights) >= _MIN_CHECKED_SUBJECTS:
        row = first_intervals["origin_row"].iloc[weights.argmax()]
        raise InputError(
            t"The subject in row {row} has {share:.0%} of the total weight, so no standard error "
            t"can be estimated. Correct that weight, or trim {Option('weights')}."
        )
