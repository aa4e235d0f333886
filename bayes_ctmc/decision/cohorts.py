"""The course of a strategy's cohort, in continuous time or in cycles.

Both classes give a block of draws as a `Chain`, which their other methods take.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ..core.units import get_unit_ratio
from ..ctmc.generator_batch import GeneratorBatch
from ..ctmc.quantities.projection import Projection
from ..kernels.propagation import TIME
from .bands import create_edges
from .chains import Chain, compute_interval_matrix, create_projection, sum_powers
from .corrections import START_WEIGHTS, compute_cycle_weights
from .discounting import Discount
from .sampled_strategy import SampledStrategy

MAX_CYCLES = 1_000_000
_BLOCK_ENTRIES = 2**20


class Cohort:
    """A strategy with its initial distribution, and bands in which its amounts are constant."""

    edges: np.ndarray
    rate_edges: np.ndarray
    is_exposure_time = False
    """Whether `integrate` gives the same result with and without `at_risk`."""

    def __init__(self, strategy: SampledStrategy, settings: Mapping[str, Any]) -> None:
        self.strategy = strategy
        self.time_in_state: float = settings["time_in_state"]
        self.discounts = [
            Discount.from_annual(settings["discount"] if x is None else x, strategy.unit)
            for x in (settings["discount"], settings["effect_discount"])
        ]
        self.initial = self.parse_start(
            settings["start"] if strategy.start is None else strategy.start
        )

    def parse_start(self, start: Any) -> np.ndarray:
        """Return a state, or probabilities by state, with shape (1, 1, n)."""
        states = self.strategy.states
        if start is None:
            raise ValueError(f"Give start=: one of {states}, or a probability for each.")
        return GeneratorBatch(np.empty(1), np.zeros(1), states, xr.DataArray(0.0)).parse_start(
            start
        )

    def split_draws(self, time_count: int = 0) -> Iterator[tuple[slice, slice]]:
        """Yield blocks of draws, each with the draws of the rates that it needs."""
        if self.strategy.has_fixed_rates:
            yield slice(None), slice(1)
            return
        band_count = max(len(self.edges), len(self.rate_edges), time_count) - 1
        matrix_size = self.strategy.baseline.generators.values[0, 0].size
        entry_count = band_count * max(matrix_size, len(self.strategy.states) ** 2)
        size = _BLOCK_ENTRIES // entry_count // 8 * 8 + 8
        for first in range(0, self.strategy.draw_count, size):
            yield slice(first, first + size), slice(first, first + size)

    def count_transitions(
        self, exposures: np.ndarray, chain: Chain, selector: tuple[Any, ...]
    ) -> np.ndarray:
        """Return each draw's count of the selected transitions in each band."""
        destinations = chain.get_phases(selector[1])
        origins = np.setdiff1d(chain.get_phases(selector[0]), destinations)
        periods = np.searchsorted(self.rate_edges, self.edges[:-1], "right") - 1
        rates = chain.matrices[:, periods[:, None, None], origins[:, None], destinations].sum(-1)
        counts = np.vecdot(np.where(rates > 0, exposures[..., origins], 0.0), rates)
        return chain.sum_components(counts)

    def _get_reward_times(self, interval: float | None) -> np.ndarray:
        strategy = self.strategy
        terms = [
            term for x in (strategy.cost, strategy.effect) for term in x.states + x.transitions
        ]
        schedules = {term.schedule for term in terms if not term.has_state_clock}
        times = [schedule.get_edges(strategy.unit, interval) for schedule in schedules]
        return np.concatenate([*times, *(discount.starts for discount in self.discounts)])


class ContinuousCohort(Cohort):
    """Exact integrals of a generator."""

    is_exposure_time = True

    def __init__(
        self,
        strategy: SampledStrategy,
        settings: Mapping[str, Any],
        horizon: float,
        output_times: ArrayLike = (),
    ) -> None:
        super().__init__(strategy, settings)
        self.edges = create_edges(self._get_reward_times(None), horizon)
        self.rate_edges = strategy.create_rate_edges(
            horizon, None, np.append(self.edges, output_times)
        )
        if strategy.cost.transitions or strategy.effect.transitions:
            # A count of transitions is the time at risk in each band, times that band's rate.
            self.edges = np.union1d(self.edges, self.rate_edges)

    def compute_chain(self, block: slice) -> Chain:
        """Return the rates between `rate_edges`."""
        return self.strategy.compute_chain(block, self.rate_edges)

    def integrate(self, chain: Chain, discount: Discount, *, at_risk: bool = False) -> np.ndarray:
        """Return the discounted time, by row, band and latent state.

        With `at_risk`, return the exposures that `count_transitions` takes, which are the same.
        """
        projection = self.create_projection(chain)
        bands = []
        for (since, until), rate in zip(
            pairwise([*discount.starts, np.inf]), discount.rates, strict=True
        ):
            edges = self.edges[(self.edges >= since) & (self.edges <= until)]
            if len(edges) < 2:
                break
            totals = projection.totals(edges[edges > 0], TIME, rate)[:, :, 0]
            factor = np.exp(discount.compute_log_factors(np.array(since)) + rate * since)
            if since:
                bands.append(factor * np.diff(totals, axis=1))
            else:
                bands += [totals[:, :1], np.diff(totals, axis=1)]
        return np.concatenate(bands, axis=1)

    def compute_occupancy(self, chain: Chain, times: np.ndarray) -> np.ndarray:
        """Return the probability of each state, by draw and time."""
        return chain.sum_by_state(self.create_projection(chain).distributions(times)[:, :, 0])

    def compute_transition_matrix(self, chain: Chain, since: float, until: float) -> np.ndarray:
        """Return each row's matrix over the latent states, from `since` to `until`."""
        return compute_interval_matrix(chain.matrices, self.rate_edges[:-1], since, until)

    def create_projection(self, chain: Chain) -> Projection:
        """Return the projection of the cohort over the latent states."""
        initial = chain.distribute_start(self.initial)
        return create_projection(chain.matrices, self.rate_edges[:-1], initial)


class CycleCohort(Cohort):
    """Sums over cycles, of a `TransitionMatrix` or of the exact matrices of a generator."""

    def __init__(
        self, strategy: SampledStrategy, settings: Mapping[str, Any], horizon: float
    ) -> None:
        super().__init__(strategy, settings)
        self.interval: float = strategy.interval or settings["cycle"]
        times = strategy.create_rate_edges(horizon, self.interval)
        if strategy.is_smooth:
            end = min(times[np.isfinite(times)][-1], MAX_CYCLES * self.interval)
            times = np.append(times, np.arange(0, end, self.interval))
        times = np.append(times, self._get_reward_times(self.interval))
        cycles = np.round(times[times < horizon] / self.interval, 9)
        last = horizon if np.isinf(horizon) else self._count_cycles(horizon, "horizon")
        # A change within a cycle gives that cycle a band of its own.
        self.cycle_edges = create_edges(np.r_[np.floor(cycles), np.ceil(cycles)], last)
        self.edges = self.rate_edges = self.interval * self.cycle_edges
        cycle_count = int(self.cycle_edges[np.isfinite(self.cycle_edges)][-1])
        correction = settings["correction"]
        if np.isinf(horizon) and not (isinstance(correction, str) and correction in START_WEIGHTS):
            raise ValueError("An infinite horizon needs correction='half', 'start' or 'end'.")
        if cycle_count > MAX_CYCLES:
            raise ValueError(
                f"The horizon has {cycle_count:,} cycles; the limit is {MAX_CYCLES:,}."
            )
        self.weights = compute_cycle_weights(correction, cycle_count + int(np.isinf(horizon)))

    def _count_cycles(self, time: float, name: str) -> int:
        count = time / self.interval
        if not abs(count - np.round(count)) <= 1e-9 * count:
            raise ValueError(
                f"{name} must be a whole number of cycles, but {time:g} is {count:.6g} cycles of "
                f"{self.interval:g} {self.strategy.unit} in {self.strategy.name!r}."
            )
        return round(count)

    def compute_chain(self, block: slice) -> Chain:
        """Return the transition matrix of one cycle in each band."""
        if self.strategy.interval is not None:
            return Chain.from_matrices(self.strategy.compute_probabilities(block, self.edges))
        edges = self.strategy.create_rate_edges(self.edges[-1], self.interval, self.edges)
        chain = self.strategy.compute_chain(block, edges)
        matrices = [
            compute_interval_matrix(chain.matrices, edges[:-1], since, since + self.interval)
            for since in self.edges[:-1]
        ]
        return chain.with_matrices(np.stack(matrices, axis=1))

    def compute_time_weights(self, discount: Discount, cycle_count: int) -> np.ndarray:
        """Return the discounted time for which the start and the end of each cycle stand."""
        weights = np.pad(self.weights, [(0, cycle_count - len(self.weights)), (0, 0)], "edge")
        factors = np.exp(discount.compute_log_factors(self.interval * np.arange(cycle_count + 1)))
        return weights * np.column_stack([factors[:-1], factors[1:]]) * self.interval

    def integrate(self, chain: Chain, discount: Discount, *, at_risk: bool = False) -> np.ndarray:
        """Return the discounted time, by row, band and latent state.

        With `at_risk`, return the discounted number of cycles that start in each state, so that a
        transition counts once and is discounted as its cycle's time is.
        """
        weights = self.compute_time_weights(discount, len(self.weights))
        if at_risk:
            # A cycle whose weights are both zero is discounted from its start.
            times = self.interval * np.arange(len(weights))
            factors = np.exp(discount.compute_log_factors(times))[:, None]
            lengths = self.interval * self.weights.sum(1, keepdims=True)
            weights = np.divide(weights.sum(1, keepdims=True), lengths, factors, where=lengths > 0)
        current = np.broadcast_to(chain.distribute_start(self.initial), chain.matrices.shape[::2])
        bands = []
        for band, (first, last) in enumerate(pairwise(self.cycle_edges)):
            matrix = chain.matrices[:, band]
            if np.isinf(last):
                decay = np.exp(-discount.rates[-1] * self.interval)
                totals = sum_powers(current, matrix, decay, weights[-1])
            else:
                totals = np.zeros(current.shape)
                for cycle_weights in weights[int(first) : int(last)]:
                    totals += cycle_weights[0] * current
                    current = np.vecmat(current, matrix)
                    if not at_risk:
                        totals += cycle_weights[1] * current
            bands.append(totals)
        return np.stack(bands, axis=1)

    def compute_occupancy(self, chain: Chain, times: np.ndarray) -> np.ndarray:
        """Return the probability of each state, by draw and increasing time."""
        current = chain.distribute_start(self.initial)
        distributions = []
        for since, until in pairwise([0.0, *times]):
            current = np.vecmat(current, self.compute_transition_matrix(chain, since, until))
            distributions.append(chain.sum_by_state(current))
        return np.stack(distributions, axis=1)

    def compute_transition_matrix(self, chain: Chain, since: float, until: float) -> np.ndarray:
        """Return each row's matrix over the latent states, from `since` to `until`."""
        matrices = chain.matrices
        first, last = (self._count_cycles(time, "Each time") for time in (since, until))
        product = np.broadcast_to(np.eye(matrices.shape[-1]), matrices[:, 0].shape)
        counts = np.diff(np.clip(self.cycle_edges, first, last)).astype(int)
        for band in np.flatnonzero(counts):
            product = product @ np.linalg.matrix_power(matrices[:, band], counts[band])
        return product


type AnyCohort = ContinuousCohort | CycleCohort


def create_cohort(
    strategy: SampledStrategy,
    settings: Mapping[str, Any],
    horizon: float | None = None,
    output_times: ArrayLike = (),
) -> AnyCohort:
    """Return the cohort of `strategy` up to `horizon`, by default that of `settings`.

    `output_times` are those at which its occupancy or transition matrices will be read.
    """
    is_continuous = strategy.interval is None and settings["cycle"] is None
    if horizon is None:
        horizon = get_horizon(settings, strategy.unit)
    else:
        settings = {**settings, "correction": "half"}
    if is_continuous:
        return ContinuousCohort(strategy, settings, horizon, output_times)
    return CycleCohort(strategy, settings, horizon)


def get_horizon(settings: Mapping[str, Any], unit: str) -> float:
    """Return the horizon of `settings` in `unit`."""
    return float(settings["horizon"]) * get_unit_ratio(settings["horizon_unit"] or unit, unit)
