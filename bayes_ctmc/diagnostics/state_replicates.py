"""Replicates of the state at each visit, given the subject's earlier visits."""

from collections.abc import Iterator

import numpy as np

from ..ctmc.simulation.jump_paths import draw_categories, draw_states
from ..model.likelihood.constraints import EXACT
from .forecasts import Forecaster

# With fewer intervals, forecasts for a block of draws cost less than paths for each draw.
_MIN_INTERVAL_COUNT = 2000
# So do they if the fastest exit rate times the mean duration exceeds this.
_MAX_JUMP_COUNT = 20
# A path that ends in a timed death is simulated again at most this many times.
_MAX_ATTEMPTS = 30


def replicate_states(
    forecaster: Forecaster, intervals: np.ndarray, value_rows: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield, for each row of values, a state for each entry of `intervals`, which must be visits.

    Exact paths and draws from the forecast have the same distribution, so the cheaper is used.
    """
    if not _should_simulate_paths(forecaster, intervals):
        yield from _draw_from_forecasts(forecaster, intervals, value_rows, rng)
        return
    simulator = _PathSimulator(forecaster, intervals)
    for values in value_rows:
        states = simulator.simulate_visits(values, rng)
        if len(remaining := np.flatnonzero(states < 0)):
            (states[remaining],) = _draw_from_forecasts(
                forecaster, intervals[remaining], values[None], rng
            )
        yield states


def _draw_from_forecasts(
    forecaster: Forecaster, intervals: np.ndarray, value_rows: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    for forecast in forecaster.forecast(value_rows):
        for probabilities in forecast.probabilities:
            yield draw_categories(probabilities, intervals, rng)


def _should_simulate_paths(forecaster: Forecaster, intervals: np.ndarray) -> bool:
    """Whether there are many distinct intervals, with known states and constant rates."""
    likelihood, row_count = forecaster.likelihood, len(forecaster.table)
    return bool(
        _MIN_INTERVAL_COUNT <= len(intervals) <= 2 * row_count
        and not forecaster.model.extension_names
        and not likelihood.has_latent_states
        and (likelihood.constraints.destination_codes == EXACT).all()
        and likelihood.segments.pieces is None
        and len(likelihood.segments.interval) == row_count
    )


class _PathSimulator:
    """Simulates exact paths over `intervals`, each from its observed origin."""

    def __init__(self, forecaster: Forecaster, intervals: np.ndarray) -> None:
        self._forecaster = forecaster
        segments = forecaster.likelihood.segments
        self._origins = forecaster.likelihood.constraints.origins.argmax(1)[intervals]
        self._patterns = segments.pattern[intervals]
        self._times = np.c_[np.zeros(len(intervals)), segments.duration[intervals]]
        self._mean_duration = segments.duration[intervals].mean()

    def simulate_visits(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return each end state given no timed death, or -1 where that would cost too much."""
        model, is_timed_state = self._forecaster.model, self._forecaster.is_timed_state
        rates, _ = model.compute_likelihood_inputs(values, self._forecaster.likelihood.segments)
        generators = model.state_space.create_generators(rates)[:, None]
        if -generators.min() * self._mean_duration > _MAX_JUMP_COUNT:
            return np.full(len(self._origins), -1)
        states = self._draw_end_states(generators, slice(None), rng)
        rows = np.flatnonzero(is_timed_state[states])
        for _ in range(_MAX_ATTEMPTS):
            if not len(rows):
                break
            states[rows] = self._draw_end_states(generators, rows, rng)
            rows = rows[is_timed_state[states[rows]]]
        states[rows] = -1
        return states

    def _draw_end_states(
        self, generators: np.ndarray, rows: slice | np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        times = self._times[rows].ravel()
        offsets = np.arange(0, len(times) + 1, 2)
        origins, patterns = self._origins[rows], self._patterns[rows]
        return draw_states(generators, origins, times, offsets, rng, chains=patterns).states[1::2]
