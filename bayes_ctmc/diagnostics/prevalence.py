"""Prevalence and survival over the whole follow-up, against replicates from first visits.

Every proportion is of the whole cohort. Absorbing states have Aalen-Johansen estimates, and the
Kaplan-Meier estimate of survival is divided among the other states as the visits show them.
"""

import numpy as np
import pandas as pd

from ..core.dimensions import STATE, TIME
from ..core.seeds import Seed
from ..core.validation import validate_count
from ..data.panel import Scheme
from ..results.fit_result import Fit, FitResult
from .fit_checks.cells import create_summing_matrix
from .forecasts import Forecast, Forecaster
from .predictive import count_visits, reject_outcomes, summarize_check


class _IncidenceEstimator:
    """Aalen-Johansen estimates at `times`, from the data and from replicates on their risk sets.

    The causes are the absorbing states that are seen at visits, and then any exactly timed death.
    """

    def __init__(self, forecaster: Forecaster, values: np.ndarray, times: np.ndarray) -> None:
        self.forecaster = forecaster
        self.counts = forecaster.weights * forecaster.is_alive
        self.is_cause = ~forecaster.model.state_space.is_transient & ~forecaster.is_timed_state
        grid = np.unique(np.r_[forecaster.end_times, times])
        ends = np.searchsorted(grid, forecaster.end_times)
        starts = np.searchsorted(grid, forecaster.start_times + 1e-11 * abs(grid).max())
        at_risk = np.cumsum(
            np.bincount(starts, self.counts, len(grid) + 1)
            - np.bincount(ends + 1, self.counts, len(grid) + 1)
        )[:-1]
        # Sums of weights leave a rounding error where nobody is at risk.
        at_risk[at_risk < 1e-12 * self.counts.sum()] = 0
        inverse_sizes = 1 / np.where(at_risk > 0, at_risk, 1)
        self._to_hazards = create_summing_matrix(ends, len(grid), inverse_sizes[ends])
        self._time_indices = np.searchsorted(grid, times)
        self._bins = np.searchsorted(times, grid)
        self._hazard_shares = forecaster.compute_hazard_shares(values, times)
        steps = np.diff(grid, prepend=forecaster.start_times.min()) * (at_risk > 0)
        person_times = np.bincount(self._bins, steps * at_risk)
        self._hazard_per_death = steps / np.maximum(person_times[self._bins], 1e-300)

    def estimate(
        self, forecast: Forecast, visits: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return incidences by draw, observed or replicated, time and cause.

        `visits` has the result of `count_visits` for every visit.
        """
        to_hazards = self._to_hazards[:, np.flatnonzero(self.forecaster.is_visit)]
        hazards = np.empty((len(visits), 2, len(self._bins), self.is_cause.sum() + 1))
        for index in np.ndindex(hazards.shape[:2]):
            hazards[index][:, :-1] = to_hazards @ visits[index][:, self.is_cause]
        hazards[:, 0, :, -1] = self._to_hazards @ (self.counts * self.forecaster.is_timed_death)
        means = (self.counts * forecast.hazards) @ self._hazard_shares
        deaths = self.forecaster.draw_event_counts(means, rng)
        hazards[:, 1, :, -1] = -np.expm1(-deaths[:, self._bins] * self._hazard_per_death)
        hazards /= np.maximum(hazards.sum(-1, keepdims=True), 1)
        survival = np.cumprod(1 - hazards.sum(-1, keepdims=True), axis=2)
        hazards[:, :, 1:] *= survival[:, :, :-1]
        return hazards.cumsum(2)[:, :, self._time_indices]


def _select_times(forecaster: Forecaster, bins: int) -> np.ndarray:
    """Return the visit times if they are few, or else equally spaced times up to the last."""
    bins = validate_count(bins, "bins")
    last_time = forecaster.end_times.max()
    scheduled = np.unique(np.r_[forecaster.end_times[forecaster.is_visit], last_time])
    if forecaster.is_visit.any() and len(scheduled) <= bins:
        return scheduled
    return np.linspace(forecaster.start_times.min(), last_time, bins + 1)[1:]


def _assign_visits(forecaster: Forecaster, times: np.ndarray) -> np.ndarray:
    """Return the index of each visit's nearest time; -1 for a subject's later visits there."""
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, forecaster.end_times)
    subjects = np.cumsum(forecaster.likelihood.constraints.is_first_interval)
    keys = (subjects * len(times) + nearest)[forecaster.is_visit]
    return np.where(np.diff(keys, prepend=-1) != 0, nearest[forecaster.is_visit], -1)


def predictive_prevalence(
    posterior: Fit,
    *,
    bins: int = 8,
    draws: int = 300,
    probability: float = 0.95,
    random_seed: Seed = None,
) -> pd.DataFrame:
    """The proportion of the cohort in each state over time, against replicates from first visits.

    There are up to `bins` times, the last at the end of follow-up. Absorbing states have
    Aalen-Johansen estimates. The survivors are divided among the other states as the visits
    nearest to each time show them, so the proportions sum to one. A time with no such visit has
    rows for absorbing states only.

    Returns
    -------
    DataFrame
        Indexed by state and time, with the columns of `predictive_counts`.
    """
    result = FitResult.from_fit(posterior)
    reject_outcomes(result, "predictive_prevalence")
    rng = np.random.default_rng(random_seed)
    forecaster = Forecaster(result.model, rng, uses_history=False)
    rows = np.flatnonzero(forecaster.is_visit)
    if not len(rows):
        raise ValueError("No interval ends in a scheduled visit; use bc.predictive_counts.")
    times = _select_times(forecaster, bins)
    estimator = _IncidenceEstimator(forecaster, result.value_rows[0], times)
    sum_by_time = create_summing_matrix(_assign_visits(forecaster, times), len(times)).toarray()
    is_transient = result.model.state_space.is_transient
    blocks = []
    for forecast in forecaster.forecast(result.get_spaced_rows(draws)):
        visits = count_visits(forecaster, rows, forecast, rng)
        incidences = estimator.estimate(forecast, visits, rng)
        living = (sum_by_time @ visits) * is_transient
        shares = living / np.maximum(living.sum(-1, keepdims=True), 1e-300)
        shares *= 1 - incidences.sum(-1, keepdims=True)
        shares[..., estimator.is_cause] = incidences[..., :-1]
        blocks.append(np.concatenate([shares, incidences[..., -1:]], axis=-1).mT)
    labels = [*result.model.fitted_data.states, forecaster.death_label]
    index = pd.MultiIndex.from_tuples(
        [(label, time) for label in labels for time in times], names=[STATE, TIME]
    )
    has_living_visit = living[0, 0].sum(-1) > 0
    is_absorbing = np.r_[estimator.is_cause, forecaster.is_timed_state.any()]
    is_shown = is_absorbing[:, None] | np.outer(np.r_[is_transient, False], has_living_visit)
    table = summarize_check(forecaster, result.value_rows[0], blocks, index, probability)
    return table[is_shown.ravel()].clip(upper=1)


def predictive_survival(
    posterior: Fit,
    *,
    bins: int = 30,
    draws: int = 300,
    probability: float = 0.95,
    random_seed: Seed = None,
) -> pd.DataFrame:
    """The Kaplan-Meier estimate of not having entered an absorbing state, against its replicates.

    There are up to `bins` times, the last at the end of follow-up. Late entry is allowed for. An
    entry that is seen at a visit is dated at that visit, in the replicates too.

    Returns
    -------
    DataFrame
        Indexed by time, with the columns of `predictive_counts`.
    """
    result = FitResult.from_fit(posterior)
    model = result.model
    if model.data.membership[len(model.data.states) :, ~model.state_space.is_transient].any():
        reject_outcomes(result, "With a hidden absorbing state, predictive_survival")
    if result.model.state_space.is_transient.all():
        raise ValueError("No state is absorbing; use bc.predictive_prevalence.")
    rng = np.random.default_rng(random_seed)
    forecaster = Forecaster(result.model, rng, uses_history=False)
    if (forecaster.table["scheme"] == Scheme.EXACT_TIMES).any():
        raise ValueError("Data with exact_times=True are not supported; use bc.check_fit.")
    times = _select_times(forecaster, bins)
    estimator = _IncidenceEstimator(forecaster, result.value_rows[0], times)
    rows = np.flatnonzero(forecaster.is_visit)
    blocks = [
        1 - estimator.estimate(forecast, count_visits(forecaster, rows, forecast, rng), rng).sum(-1)
        for forecast in forecaster.forecast(result.get_spaced_rows(draws))
    ]
    index = pd.Index(times, name=TIME)
    table = summarize_check(forecaster, result.value_rows[0], blocks, index, probability)
    return table.clip(upper=1)
