"""What a model expects at the end of each of the data's intervals, in each draw."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..ctmc.quantities.projection import propagate_distributions
from ..data.panel import Scheme
from ..model.extensions.records import VisitConstraints
from ..model.latent.likelihood import LatentLikelihood
from ..model.likelihood.constraints import EXACT
from ..model.likelihood.panel_likelihood import PanelLikelihood, group_by_rank
from ..model.model import Model
from ..model.state_space import StateSpace

# A check samples subjects whose intervals hold about this many matrix entries.
_SAMPLE_ENTRIES = 300_000
# Draws are forecast in blocks of about this many probabilities.
_BLOCK_SIZE = 300_000

type _Prediction = tuple[np.ndarray, np.ndarray, np.ndarray]
"""By draw: the true states, the jumps, and one matrix of errors or one for each noisy visit."""


class Forecast(NamedTuple):
    """Arrays by draw and interval. An exactly timed death has no visit, only a hazard."""

    probabilities: np.ndarray
    """The probability of each observed state, given that no timed death came first."""
    hazards: np.ndarray
    """The cumulative hazard of a timed death."""
    jumps: np.ndarray
    """With exact times, the expected number of jumps into each state."""


class Forecaster:
    """Forecasts from all of a subject's earlier visits or, without `uses_history`, from the first.

    With `rng`, a large cohort is reduced to a random sample of subjects. Exactly timed jumps
    count as history unless `uses_jumps` is false too.
    """

    def __init__(
        self,
        model: Model,
        rng: np.random.Generator | None,
        *,
        uses_history: bool = True,
        uses_jumps: bool = True,
    ) -> None:
        self.model = model
        likelihood, table = model.likelihood, model.fitted_data.intervals
        is_transient = model.state_space.is_transient
        changes = table[table["origin"] != table["destination"]]
        is_entered = [
            np.isin(range(len(is_transient)), changes["destination"][changes["scheme"] == x])
            for x in Scheme
        ]
        self.is_timed_state = (
            ~is_transient & is_entered[Scheme.EXACT_ENTRY] & ~is_entered[Scheme.SNAPSHOT]
        )
        """Whether each state is absorbing, and only ever entered at a known time."""

        entry_count = min(model.generator_size, 3 * len(is_transient) ** 2)
        share = max(_SAMPLE_ENTRIES / entry_count, 1000) / len(likelihood.segments.interval)
        self.rows = np.arange(len(table))
        """The index of each row of `table` among the data's intervals."""
        if rng is not None and share < 1 and len(model.fitted_data.subjects):
            subject = np.cumsum(likelihood.constraints.is_first_interval) - 1
            self.rows = np.flatnonzero((rng.random(subject[-1] + 1) < share)[subject])
            likelihood = likelihood.select_intervals(self.rows)
            table = table.take(self.rows).reset_index(drop=True)
        self.likelihood = likelihood
        self.table = table
        self.start_times = table["start"].fillna(0).to_numpy()
        self.end_times = _merge_close_times(self.start_times + table["duration"].to_numpy())
        constraints = likelihood.constraints
        self.weights = constraints.weights
        """Each interval's count, times any scaled survey weight."""
        self.is_alive = constraints.origins @ is_transient
        ends_in_timed_state = constraints.destinations @ self.is_timed_state
        self.is_timed_death = (
            self.is_alive & (constraints.schemes == Scheme.EXACT_ENTRY) & ends_in_timed_state
        )
        self.is_visit = self.is_alive & (constraints.schemes == Scheme.SNAPSHOT)
        self._uses_history = uses_history
        self._filter = likelihood if uses_history else _hide_visit_states(likelihood, uses_jumps)

    @property
    def mean_weight(self) -> float:
        """The survey weight of a typical event: the variance of a weighted count over its mean."""
        return float(self.weights @ (self.weights / self.table["weight"]) / self.weights.sum())

    def draw_event_counts(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw weighted counts of events, which are Poisson if there are no weights."""
        return self.mean_weight * rng.poisson(means / self.mean_weight)

    @property
    def death_label(self) -> object:
        """One label for the states in `is_timed_state`."""
        states = self.model.fitted_data.states
        names = [states[index] for index in np.flatnonzero(self.is_timed_state)]
        return names[0] if len(names) == 1 else " or ".join(map(str, names))

    @cached_property
    def latent_filter(self) -> LatentLikelihood:
        """The likelihood, over latent states, of the visits on which forecasts are conditional."""
        latent = self.model.latent_likelihood
        if len(self.rows) < len(self.model.fitted_data.intervals):
            latent = latent.select_intervals(self.rows)
        if self._uses_history:
            return latent
        values, is_first = latent.visits.values, latent.constraints.is_first
        hidden = {name: values[name].where(is_first) for name in self.model.outcomes or ()}
        visits = latent.visits._replace(values=values.assign(**hidden))
        return replace(latent, observed=self._filter, visits=visits)

    @cached_property
    def _latent_functions(self) -> tuple[Any, Any]:
        """Functions of the values: for the log rates, and for each visit's log errors."""
        latent = self.latent_filter
        constraints = VisitConstraints.from_intervals(self.likelihood.constraints)
        log_errors = latent.expressions.create_log_errors(constraints, latent.visits)
        is_noisy = ~constraints.is_first & (constraints.codes != EXACT)
        create_function = latent.expressions.graph.create_function
        return create_function(latent.rate_nodes.log_rates), create_function(log_errors[is_noisy])

    def forecast(self, value_rows: np.ndarray, end_time: float = np.inf) -> Iterator[Forecast]:
        """Yield the forecasts for blocks of draws, with every interval cut short at `end_time`."""
        size = _BLOCK_SIZE // self.likelihood.constraints.origins.size + 1
        for start in range(0, len(value_rows), size):
            block = value_rows[start : start + size]
            yield self._forecast_block(block, end_time)

    def compute_mean_forecast(self, value_rows: np.ndarray, end_time: float = np.inf) -> Forecast:
        """Return the mean forecast over draws, with no draw axis."""
        sums = [[array.sum(0) for array in block] for block in self.forecast(value_rows, end_time)]
        totals = (np.sum(arrays, axis=0) for arrays in zip(*sums, strict=True))
        return Forecast(*(total / len(value_rows) for total in totals))

    def compute_hazard_shares(self, values: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the share of each interval's hazard (row) in the bin that ends at each time."""
        if not self.is_timed_state.any():
            return np.zeros((len(self.table), len(times)))
        forecasts = self._forecast_until(values, times)
        return _compute_shares(np.concatenate([x.hazards for x in forecasts]).T)

    def compute_jump_shares(self, values: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the share of expected jumps by state, interval, and bin that ends at each time."""
        forecasts = self._forecast_until(values, times)
        return _compute_shares(np.concatenate([x.jumps for x in forecasts]).T)

    def _forecast_until(self, values: np.ndarray, times: np.ndarray) -> list[Forecast]:
        """Return the forecasts with every interval cut short at each time but the last."""
        return [self._forecast_block(values[None], time) for time in (*times[:-1], np.inf)]

    def _forecast_block(self, value_rows: np.ndarray, end_time: float) -> Forecast:
        constraints = self.likelihood.constraints
        predict = self._predict_latent if self.model.extension_names else self._predict_states
        predicted, jumps, emissions = predict(value_rows, end_time)
        surviving = predicted * ~self.is_timed_state + 1e-300
        survival = surviving @ np.ones(len(self.is_timed_state))
        probabilities = surviving / survival[..., None]
        is_noisy = constraints.destination_codes != EXACT
        if emissions.ndim == 3:
            emitted = probabilities[:, is_noisy] @ emissions
        else:
            emitted = np.einsum("dki,dkij->dkj", probabilities[:, is_noisy], emissions)
        probabilities[:, is_noisy] = emitted / emitted.sum(-1, keepdims=True)
        is_at_risk = self.is_alive & (constraints.schemes != Scheme.EXACT_TIMES)
        return Forecast(probabilities, -np.log(np.minimum(survival, 1)) * is_at_risk, jumps)

    def _predict_states(self, value_rows: np.ndarray, end_time: float) -> _Prediction:
        constraints, state_space = self.likelihood.constraints, self.model.state_space
        rates, matrices = self.model.compute_likelihood_inputs(value_rows, self.likelihood.segments)
        matrices = np.broadcast_to(matrices, (len(rates), *matrices.shape[-2:]))
        origins = np.broadcast_to(constraints.origins, (len(rates), *constraints.origins.shape))
        if self._filter.has_latent_states:
            inputs = zip(rates, matrices, strict=True)
            origins = np.array(
                [self._filter.compute_state_probabilities(*x, smoothed=False)[0] for x in inputs]
            )
        predicted, jumps = self._propagate(state_space, origins, rates, end_time)
        return predicted, jumps, matrices[:, : len(state_space.states)]

    def _predict_latent(self, value_rows: np.ndarray, end_time: float) -> _Prediction:
        latent = self.latent_filter
        compute_log_rates, compute_log_errors = self._latent_functions
        space = latent.expressions.phase_space.latent_space
        starts = np.flatnonzero(~latent.constraints.is_first) - 1
        sums = []
        for values in value_rows:
            origins = latent.compute_filtered(values)[:, starts]
            rates = np.exp(compute_log_rates(values)[0])
            parts = self._propagate(space, origins, rates, end_time)
            sums.append([latent.sum_by_state(part) for part in parts])
        predicted, jumps = np.swapaxes(sums, 0, 1)
        return predicted, jumps, np.exp(compute_log_errors(value_rows)[0])

    def _propagate(
        self, state_space: StateSpace, origins: np.ndarray, rates: np.ndarray, end_time: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the distribution at each interval's end, and its exactly timed jumps."""
        constraints = self.likelihood.constraints
        steps = self.likelihood.segments.create_steps(rates, state_space)
        first_steps = np.searchsorted(steps.interval, steps.interval)
        durations = steps.duration
        if end_time < np.inf:
            elapsed = np.cumsum(durations) - durations
            starts = self.start_times[steps.interval] + (elapsed - elapsed[first_steps])
            durations = np.clip(end_time - starts, 0, durations)
        predicted, jumps = origins.astype(float, order="C"), np.zeros(origins.shape)
        for level in group_by_rank(np.arange(len(durations)) - first_steps):
            rows = steps.interval[level]
            intensities = state_space.create_rate_matrices(
                steps.rates[:, steps.pattern[level]] * durations[level, None]
            )
            predicted[:, rows] = propagate_distributions(predicted[:, rows], intensities)
            is_exact = constraints.schemes[rows] == Scheme.EXACT_TIMES
            jumps[:, rows[is_exact]] += np.einsum(
                "dki,dkij->dkj", origins[:, rows[is_exact]], intensities[:, is_exact]
            )
        return predicted, jumps


def _compute_shares(cumulative: np.ndarray) -> np.ndarray:
    """Return the increments along the last axis, as shares of their total."""
    return np.diff(cumulative, prepend=0).clip(0) / (cumulative[..., -1:] + 1e-300)


def _hide_visit_states(likelihood: PanelLikelihood, uses_jumps: bool) -> PanelLikelihood:
    """Return the likelihood in which a later visit shows only that the subject is not absorbed."""
    state_space = likelihood.state_space
    constraints = likelihood.constraints.select_intervals(
        np.arange(len(likelihood.constraints.counts))
    )
    if not uses_jumps:
        constraints.schemes[constraints.schemes == Scheme.EXACT_TIMES] = Scheme.SNAPSHOT
    is_hidden = (constraints.schemes == Scheme.SNAPSHOT) & (
        constraints.destinations @ state_space.is_transient
    )
    constraints.destinations[is_hidden] = state_space.is_transient
    constraints.destination_codes[is_hidden] = EXACT
    constraints.propagate(state_space)
    return replace(likelihood, constraints=constraints)


def _merge_close_times(times: np.ndarray) -> np.ndarray:
    """Return `times`, with those that differ only by rounding error set to their minimum."""
    distinct, indices = np.unique(times, return_inverse=True)
    is_new = np.diff(distinct, prepend=-np.inf) > 1e-12 * abs(distinct).max()
    return distinct[is_new][np.cumsum(is_new) - 1][indices]
