"""Checks over the whole follow-up, of forecasts from each subject's first visit."""

from dataclasses import replace
from itertools import compress

import numpy as np

from ...data.panel import Scheme
from ...model.model import Model
from ..forecasts import Forecaster
from .cells import Cells, Outcome, combine_outcomes, create_summing_matrix, run_deviance_test
from .design_effects import RowDesign
from .residuals import Residuals, find_bin_edges, label_bins

_BIN_COUNT = 6
_EXACT_TIME_LEVELS = (0.2, 0.4, 0.6, 0.8)


def check_prevalence(residuals: Residuals, rng: np.random.Generator) -> Outcome | None:
    """Test the states shown in each time bin, in which a subject counts once.

    The bins share subjects, so they are tested separately.
    """
    forecaster = residuals.forecaster
    subjects = forecaster.table["subject"].to_numpy()
    is_used = forecaster.is_visit & (subjects >= 0)
    labels = label_bins("time", forecaster.end_times, is_used, _BIN_COUNT)
    outcomes = []
    for label in dict.fromkeys(labels[is_used]):
        rows = np.flatnonzero(labels == label)
        rows = rows[np.diff(subjects[rows], prepend=-1) != 0]
        selection = np.full(len(labels), None)
        selection[rows] = label
        outcomes.append(run_deviance_test([residuals.visits.sum_by_group(selection)], rng))
    return combine_outcomes(outcomes)


def check_exact_prevalence(
    model: Model, value_rows: np.ndarray, rng: np.random.Generator
) -> Outcome | None:
    """Test the states of the living at a few times, where exact times show every state."""
    intervals = model.fitted_data.intervals
    is_transient = model.state_space.is_transient
    if is_transient.sum() < 2 or not (intervals["scheme"] == Scheme.EXACT_TIMES).all():
        return None
    forecaster = Forecaster(model, rng, uses_history=False, uses_jumps=False)
    origins = forecaster.likelihood.constraints.origins
    weights, design = forecaster.weights[:, None], RowDesign.from_forecaster(forecaster)
    is_known = forecaster.is_alive & (origins.sum(1) == 1)
    labels = [f"in {state}" for state in model.fitted_data.states]
    outcomes = []
    starts, ends = forecaster.start_times, forecaster.end_times
    low, high = starts.min(), np.quantile(ends, 0.95)
    for time in low + (high - low) * np.array(_EXACT_TIME_LEVELS):
        living = forecaster.compute_mean_forecast(value_rows, time).probabilities * is_transient
        shares = living / np.maximum(living.sum(1, keepdims=True), 1e-300)
        cells = Cells(
            weights * origins, weights * shares, labels, is_multinomial=True, design=design
        )
        is_used = is_known & (starts < time) & (time <= ends)
        groups = np.where(is_used, np.array(f"time {time:.6g}", object), np.array(None))
        outcomes.append(run_deviance_test([cells.sum_by_group(groups)], rng))
    return combine_outcomes(outcomes)


def check_survival(
    residuals: Residuals, values: np.ndarray, rng: np.random.Generator
) -> Outcome | None:
    """Test the entries into each absorbing state in each time bin: a one-sample log-rank test.

    The parameter `values` apportion each interval's hazard among the bins.
    """
    forecaster = residuals.forecaster
    is_subject = forecaster.table["subject"].to_numpy() >= 0
    is_absorbing = ~forecaster.model.state_space.is_transient
    if not is_subject.any() or not is_absorbing.any():
        return None
    tables = []
    if (is_absorbing & ~forecaster.is_timed_state).any():
        labels = label_bins(
            "time", forecaster.end_times, forecaster.is_visit & is_subject, _BIN_COUNT
        )
        tables.append(_merge_transient_states(residuals.visits, is_absorbing).sum_by_group(labels))
    edges = find_bin_edges(forecaster.end_times, _BIN_COUNT)
    if forecaster.is_timed_state.any():
        shares = forecaster.compute_hazard_shares(values, edges)
        tables.append(_count_events_by_time(residuals, len(is_absorbing), shares, edges))
    if (forecaster.table["scheme"] == Scheme.EXACT_TIMES).any():
        shares = forecaster.compute_jump_shares(values, edges)
        states = np.flatnonzero(is_absorbing).tolist()
        tables += [_count_events_by_time(residuals, x, shares[x], edges) for x in states]
    return run_deviance_test(tables, rng)


def _merge_transient_states(visits: Cells, is_absorbing: np.ndarray) -> Cells:
    """Return a column for each absorbing state, and one for all the others."""
    matrix = np.c_[np.eye(len(is_absorbing))[:, is_absorbing], ~is_absorbing]
    labels = [*compress(visits.column_labels, is_absorbing), "not absorbed"]
    observed, expected = visits.observed @ matrix, visits.expected @ matrix
    return replace(visits, observed=observed, expected=expected, column_labels=labels)


def _count_events_by_time(
    residuals: Residuals, column: int, shares: np.ndarray, edges: np.ndarray
) -> Cells:
    """Return one `column` of the events, with expected counts divided among bins by `shares`."""
    forecaster, events = residuals.forecaster, residuals.events
    bins = np.searchsorted(edges, forecaster.end_times)
    matrix = create_summing_matrix(bins, len(edges))
    shape = len(edges), len(events.column_labels)
    effects = np.broadcast_to(events.estimate_design_effects(bins, len(edges)), shape)
    starts = np.r_[forecaster.start_times.min(), edges[:-1]]
    return Cells(
        matrix @ events.observed[:, [column]],
        shares.T @ events.expected[:, [column]],
        [events.column_labels[column]],
        is_multinomial=False,
        row_labels=[f"time {a:.6g} to {b:.6g}" for a, b in zip(starts, edges, strict=True)],
        design_effects=effects[:, [column]],
    )
