"""Checks of the counts by a property of the interval. Each returns None if it does not apply."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .cells import Cells, Outcome, combine_outcomes, run_deviance_test
from .residuals import Residuals, find_bin_edges, has_several_groups, label_bins

_BIN_COUNT = 4


def check_transitions(residuals: Residuals, rng: np.random.Generator) -> Outcome | None:
    """Test the total count of each pair of states."""
    labels = np.full(len(residuals.forecaster.table), "all intervals", object)
    return run_deviance_test(residuals.sum_by_group(labels), rng)


def check_interval_lengths(residuals: Residuals, rng: np.random.Generator) -> Outcome | None:
    """Test visits by interval length, and exactly timed events by the hazard that preceded them."""
    forecaster = residuals.forecaster
    durations = forecaster.table["duration"].to_numpy()
    labels = label_bins("length", durations, forecaster.is_visit, _BIN_COUNT)
    tables = _split_events_by_hazard(residuals)
    if has_several_groups(labels):
        tables.append(residuals.visits.sum_by_group(residuals.add_origins(labels)))
    return run_deviance_test(tables, rng)


def _split_events_by_hazard(residuals: Residuals) -> list[Cells]:
    """Return the events in each bin of cumulative hazard since the start of the interval.

    An event determines its interval's length, so grouping whole intervals by length is biased.
    On the scale of cumulative hazard, events have unit rate in every bin.
    """
    events = residuals.events
    hazards = events.expected.sum(1) / residuals.forecaster.weights
    edges = find_bin_edges(hazards[hazards > 0], _BIN_COUNT)
    tables = []
    for lower, upper in zip(np.r_[0, edges], edges, strict=False):
        shares = (hazards.clip(lower, upper) - lower) / np.maximum(hazards, 1e-300)
        ends_in_bin = (lower < hazards) & (hazards <= upper)
        cells = replace(
            events,
            observed=events.observed * ends_in_bin[:, None],
            expected=events.expected * shares[:, None],
        )
        prefix = f"cumulative hazard {lower:.2g} to {upper:.2g} since the last record, from "
        tables.append(cells.sum_by_group(prefix + residuals.origin_labels))
    return tables


def check_times(residuals: Residuals, rng: np.random.Generator) -> Outcome | None:
    """Test the counts by the interval's start time."""
    starts = residuals.forecaster.table["start"].to_numpy()
    is_used = np.isfinite(starts) & residuals.forecaster.is_alive
    return _check_groups(residuals, label_bins("start time", starts, is_used, _BIN_COUNT), rng)


def check_covariates(residuals: Residuals, rng: np.random.Generator) -> Outcome | None:
    """Test the counts by each of the model's covariates."""
    forecaster = residuals.forecaster
    outcomes = []
    for name, column in forecaster.model.fitted_data.covariates.take(forecaster.rows).items():
        if pd.api.types.is_numeric_dtype(column):
            values = column.to_numpy(float, na_value=np.nan)
            labels = label_bins(str(name), values, np.isfinite(values), _BIN_COUNT)
        else:
            labels = np.array([f"{name} {value}" for value in column], object)
        outcomes.append(_check_groups(residuals, labels, rng))
    return combine_outcomes(outcomes)


def check_earlier_states(residuals: Residuals, rng: np.random.Generator) -> Outcome | None:
    """Test the counts by the state at the record before the interval's origin."""
    labels = "earlier state " + np.roll(residuals.origin_labels, 1)
    labels[residuals.forecaster.likelihood.constraints.is_first_interval] = None
    return run_deviance_test(residuals.sum_by_group(labels), rng)


def check_stayers(residuals: Residuals, rng: np.random.Generator) -> Outcome | None:
    """Test the counts by whether the subject has changed state at any earlier record."""
    table = residuals.forecaster.table
    is_first = residuals.forecaster.likelihood.constraints.is_first_interval
    if is_first.all():
        return None
    is_move = table["origin"] != table["destination"]
    has_moved = is_move.groupby(np.cumsum(is_first)).cumsum() > is_move
    labels = np.where(has_moved, "after an earlier move", "no earlier move").astype(object)
    labels[is_first] = None
    return run_deviance_test(residuals.sum_by_group(labels), rng)


def _check_groups(
    residuals: Residuals, labels: np.ndarray, rng: np.random.Generator
) -> Outcome | None:
    if not has_several_groups(labels):
        return None
    return run_deviance_test(residuals.sum_by_group(labels), rng)
