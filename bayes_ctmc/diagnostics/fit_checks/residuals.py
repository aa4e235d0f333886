"""Each interval's observed and expected counts, and the labels by which checks group them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...data.panel import Scheme
from ..forecasts import Forecast, Forecaster
from .cells import Cells
from .design_effects import RowDesign

_MIN_EXPECTED_COUNT = 5


@dataclass(frozen=True)
class Residuals:
    """Counts with a row for each interval of `forecaster.table`."""

    forecaster: Forecaster
    visits: Cells
    """The state shown at a visit, given that no exactly timed death came first."""
    events: Cells
    """Exactly timed jumps into each state and, in the last column, exactly timed deaths."""

    @classmethod
    def from_draws(cls, forecaster: Forecaster, value_rows: np.ndarray) -> Residuals:
        """Compare the data with the mean forecast of `value_rows`."""
        forecast = forecaster.compute_mean_forecast(value_rows)
        design = RowDesign.from_forecaster(forecaster)
        visits = replace(_count_visits(forecaster, forecast), design=design)
        return cls(forecaster, visits, replace(_count_events(forecaster, forecast), design=design))

    def estimate_variance_ratio(self) -> float:
        """Return the largest factor by which a total varies more than its weighted replicates."""
        groups = np.zeros(len(self.forecaster.table), int)
        ratios = [1.0]
        for cells in (self.visits, self.events):
            is_frequent = cells.expected.sum(0) >= _MIN_EXPECTED_COUNT
            effects = cells.estimate_design_effects(groups, 1) * is_frequent
            ratios.append(effects.max() / self.forecaster.mean_weight)
        return max(ratios)

    @property
    def origin_labels(self) -> np.ndarray:
        """The label of the code at the start of each interval."""
        codes = self.forecaster.model.fitted_data.codes
        return np.array([str(code) for code in codes], object)[self.forecaster.table["origin"]]

    def add_origins(self, labels: np.ndarray) -> np.ndarray:
        """Return `labels` subdivided by the interval's origin. None stays None."""
        is_omitted = pd.isna(labels)
        joined = np.where(is_omitted, "", labels) + ", from " + self.origin_labels
        return np.where(is_omitted, np.array(None), joined)

    def sum_by_group(self, labels: np.ndarray) -> list[Cells]:
        """Sum visits and events by origin and by `labels`, which must not depend on the outcome."""
        groups = self.add_origins(labels)
        return [self.visits.sum_by_group(groups), self.events.sum_by_group(groups)]


def _count_visits(forecaster: Forecaster, forecast: Forecast) -> Cells:
    table, states = forecaster.table, forecaster.model.fitted_data.states
    shown = forecaster.likelihood.membership[table["destination"]]
    # Entries that can be recorded at exact times are under-represented at visits, so visits are
    # conditioned on showing no such entry.
    has_exact_entry = shown[table["scheme"] == Scheme.EXACT_ENTRY].any(0)
    is_possible = ~has_exact_entry | forecaster.likelihood.membership[table["origin"]]
    counts = forecaster.weights * (forecaster.is_visit & (shown & is_possible).any(1))
    if forecaster.model.outcomes:
        # A code that allows every state would agree with any forecast.
        counts = counts * (is_possible & ~shown & ~forecaster.is_timed_state).any(1)
    weights = (forecast.probabilities + 1e-300) * is_possible
    # A censored visit is divided among its states in proportion to the forecast.
    observed, expected = (
        counts[:, None] * (values / np.maximum(values.sum(1, keepdims=True), 1e-305))
        for values in (weights * shown, weights)
    )
    return Cells(observed, expected, [f"to {state}" for state in states], is_multinomial=True)


def _count_events(forecaster: Forecaster, forecast: Forecast) -> Cells:
    table, states = forecaster.table, forecaster.model.fitted_data.states
    is_jump = (table["scheme"] == Scheme.EXACT_TIMES) & (table["origin"] != table["destination"])
    shown = forecaster.likelihood.membership[table["destination"]]
    jumps = shown * (is_jump.to_numpy() & (shown.sum(1) == 1))[:, None]
    counts = forecaster.weights[:, None]
    hazards = forecast.hazards * forecaster.is_timed_state.any()
    return Cells(
        counts * np.c_[jumps, forecaster.is_timed_death].astype(float),
        counts * np.c_[forecast.jumps, hazards],
        [f"to {state}" for state in (*states, forecaster.death_label)],
        is_multinomial=False,
    )


def find_bin_edges(values: np.ndarray, bin_count: int) -> np.ndarray:
    """Return the upper edges of up to `bin_count` bins of about equal size."""
    distinct = np.unique(values)
    if len(distinct) <= bin_count:
        return distinct
    levels = np.arange(1, bin_count + 1) / bin_count
    return np.unique(np.quantile(values, levels, method="inverted_cdf"))


def label_bins(name: str, values: np.ndarray, is_used: np.ndarray, bin_count: int) -> np.ndarray:
    """Return the label of each value's quantile bin, and None where `is_used` is false."""
    labels = np.full(len(values), None)
    used = values[is_used]
    edges = find_bin_edges(used, bin_count)
    bins = np.searchsorted(edges, used)
    for index, edge in enumerate(edges):
        bounds = dict.fromkeys(f"{bound:.6g}" for bound in (used[bins == index].min(), edge))
        labels[np.flatnonzero(is_used)[bins == index]] = f"{name} {' to '.join(bounds)}"
    return labels


def has_several_groups(labels: np.ndarray) -> bool:
    """Whether `labels` has at least two distinct values other than None."""
    return pd.Series(labels).nunique() > 1
