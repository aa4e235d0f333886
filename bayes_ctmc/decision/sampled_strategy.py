"""A strategy as draws of rates and rewards."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.units import get_unit_ratio
from ..ctmc.generator_batch import GeneratorBatch, LatentBatch
from ..ctmc.generators import fill_generator_diagonal, make_read_only
from .amounts import ParameterDrawCache
from .bands import create_edges, create_rate_edges, select_bands
from .chains import Chain
from .mortality import Mortality
from .phase_ratios import scale_phase_rates
from .strategies import Strategy
from .terms import TermReader, Terms
from .transitions import Rates, TransitionMatrix, list_states, validate_probabilities


class Rewards(NamedTuple):
    """Draws of the rewards in states, on transitions and at time 0."""

    states: Terms
    transitions: Terms
    start: np.ndarray


class Baseline(NamedTuple):
    """A strategy's generators, the one that each draw uses, and the transitions they allow."""

    generators: GeneratorBatch
    draw_indices: np.ndarray
    is_allowed: np.ndarray


class SampledStrategy:
    """A strategy with its amounts sampled. Rates are computed for one block of draws at a time.

    Time is divided into bands by an array of `edges`, from 0 to the horizon. For a
    `TransitionMatrix`, `interval` is the cycle's length, and the generators hold P - I.
    """

    def __init__(
        self,
        name: Hashable,
        strategy: Strategy,
        baseline: Baseline,
        mortality: Mortality | None,
        cache: ParameterDrawCache,
    ) -> None:
        self.name = name
        self.baseline = baseline
        self.mortality = mortality
        self.start = strategy.start
        self.draw_count = cache.draw_count
        generators = baseline.generators
        self.unit: str = generators.frame.attrs["unit"]
        is_matrix = isinstance(strategy.rates, TransitionMatrix)
        self.interval: float | None = strategy.rates.interval if is_matrix else None
        added_states = list_states(strategy.external_rates)
        added_states += [] if mortality is None else [mortality.state]
        self.states = list(dict.fromkeys([*generators.states, *added_states]))
        reader = TermReader(name, self.states, cache)
        self.is_allowed = np.pad(baseline.is_allowed, (0, len(self.states) - generators.n))
        self._read_transitions(strategy, reader)
        self.cost = self._read_rewards(strategy, reader, "costs", "start_cost")
        self.effect = self._read_rewards(strategy, reader, "utilities", "start_utility")
        self.mortality_ratios = np.empty(0)
        if mortality is not None:
            self.mortality_ratios = self._read_mortality_ratios(mortality, reader)
            self.is_allowed[:, self.states.index(mortality.state)] |= self.mortality_ratios.any(0)

    @property
    def has_fixed_rates(self) -> bool:
        """Whether every draw has the same rates."""
        draws = [*(term.draws for term in self._rate_terms), self.mortality_ratios]
        return len(self.baseline.generators.values) == 1 and all((x == x[:1]).all() for x in draws)

    @property
    def _rate_terms(self) -> Terms:
        return self.entries + self.external_rates + self.hazard_ratios + self.risk_ratios

    def create_rate_edges(
        self, horizon: float, interval: float | None = None, output_times: ArrayLike = ()
    ) -> np.ndarray:
        """Return the edges of bands of constant rates, for cycles of length `interval` if any.

        Smooth rates are accurate at `output_times`, which other rates do not need.
        """
        generators = self.baseline.generators
        times = self._get_term_changes(interval)
        if self.mortality is not None:
            ages = self.mortality.schedule()[0]
            times = np.append(times, ages * get_unit_ratio("year", self.unit))
        if generators.is_smooth:
            times = np.append(times, output_times)
        return create_rate_edges(generators, times, horizon)

    def _get_term_changes(self, interval: float | None) -> np.ndarray:
        times = [x.get_edges(self.unit, interval) for x in {t.schedule for t in self._rate_terms}]
        return np.concatenate([[0.0], *times])

    @property
    def is_smooth(self) -> bool:
        """Whether the baseline is a smooth function of time."""
        return self.baseline.generators.is_smooth

    @property
    def is_latent(self) -> bool:
        """Whether the rates are over phases or mixture components."""
        return isinstance(self.baseline.generators, LatentBatch)

    def compute_chain(self, block: slice, edges: np.ndarray) -> Chain:
        """Return the rates in each band. The diagonal is not meaningful."""
        if self.is_latent:
            return Chain.from_batch(self._compute_latent_rates(block, edges))
        # Rates are modified once for each run of bands that differ only in mortality.
        changes = np.append(self.baseline.generators.starts, self._get_term_changes(None))
        run_edges = create_edges(changes, edges[-1])
        if self.is_smooth or not np.isin(run_edges, edges).all():
            run_edges = edges
        rates = self._apply_terms(self._get_baseline(block, run_edges), block, run_edges)
        if len(run_edges) < len(edges):
            rates = rates.take(np.searchsorted(run_edges, edges[:-1], "right") - 1, axis=1)
        return Chain.from_matrices(self._add_mortality(rates, block, edges))

    def _compute_latent_rates(self, block: slice, edges: np.ndarray) -> LatentBatch:
        """Return the rates of every phase and component.

        A strategy is an affine map of each rate between states: a hazard ratio, and an added rate.
        """
        batch, draw_indices, _ = self.baseline
        assert isinstance(batch, LatentBatch)
        values = self._get_baseline(block, edges)
        shape = (*values.shape[:2], len(self.states), len(self.states))
        offsets = self._modify_rates(np.zeros(shape), block, edges)
        slopes = self._modify_rates(np.ones(shape), block, edges) - offsets
        indices = np.r_[batch.state_indices, batch.n : len(self.states)]
        is_exit = (indices[:, None] != indices) & (np.diff(indices, prepend=-1) > 0)
        cells = (slice(None), slice(None), None, indices[:, None], indices)
        rates = np.where(is_exit, values * slopes[cells], values)
        for state_index in np.flatnonzero(np.bincount(indices) > 1):
            phases = np.flatnonzero(indices == state_index)
            ratios = slopes[:, :, None, state_index, None][..., indices]
            if (abs(ratios[..., is_exit[phases[0]]] - 1) > 1e-12).any():
                rates[..., phases, :] = scale_phase_rates(values[..., phases, :], ratios, phases)
        weights = batch.weights[draw_indices[block]]
        added_weights = batch.sum_phases(weights)[..., [0] * (len(self.states) - batch.n)]
        return replace(
            batch,
            values=np.where(is_exit, rates + offsets[cells], rates),
            starts=edges[:-1],
            states=self.states,
            state_indices=indices,
            weights=np.concatenate([weights, added_weights], axis=-1),
        )

    def _modify_rates(self, values: np.ndarray, block: slice, edges: np.ndarray) -> np.ndarray:
        return self._add_mortality(self._apply_terms(values, block, edges), block, edges)

    def _add_mortality(self, values: np.ndarray, block: slice, edges: np.ndarray) -> np.ndarray:
        if self.mortality is not None:
            values[..., self.states.index(self.mortality.state)] += self._get_deaths(block, edges)
        return make_read_only(values)

    def compute_probabilities(self, block: slice, edges: np.ndarray) -> np.ndarray:
        """Return a `TransitionMatrix`'s probabilities for one cycle of each band."""
        identity = np.eye(len(self.states))
        values = self._apply_terms(self._get_baseline(block, edges), block, edges)
        values = fill_generator_diagonal(values) + identity
        validate_probabilities(values, self.states, f"The transition matrix of {self.name!r}")
        if self.mortality is not None:
            # Other transitions are conditional on surviving the cycle.
            survival = np.exp(-self._get_deaths(block, edges) * self.interval)
            values *= survival[..., None]
            values[..., self.states.index(self.mortality.state)] += 1 - survival
        return values

    def _get_deaths(self, block: slice, edges: np.ndarray) -> np.ndarray:
        """Return the mean background death rate, with shape (draws, bands, n)."""
        assert self.mortality is not None
        years = get_unit_ratio(self.unit, "year")
        rates = self.mortality.compute_mean_rates(edges * years) * years
        return self.mortality_ratios[block, None] * rates[:, None]

    def _get_baseline(self, block: slice, edges: np.ndarray) -> np.ndarray:
        generators, draw_indices, _ = self.baseline
        values = select_bands(generators, draw_indices[block], edges)
        if padding := len(self.states) - generators.n:
            values = np.pad(values, [(0, 0)] * (values.ndim - 2) + [(0, padding)] * 2)
        return values

    def _apply_terms(self, values: np.ndarray, block: slice, edges: np.ndarray) -> np.ndarray:
        weights = {
            schedule: schedule.compute_weights(edges, self.unit)
            for schedule in {term.schedule for term in self._rate_terms}
        }
        for selector in {term.selector for term in self.external_rates}:
            total = sum(weights[x.schedule] for x in self.external_rates if x.selector == selector)
            values[..., *selector] *= np.maximum(1 - total, 0)
        for term in self.entries + self.external_rates:
            values[..., *term.selector] += term.draws[block, None] * weights[term.schedule]
        self._validate_diagonal(values)
        for terms in (self.hazard_ratios, self.risk_ratios):
            for term in terms:
                ratio = 1 + (term.draws[block, None] - 1) * weights[term.schedule]
                part = values[..., *term.selector]
                ratio = ratio.reshape(ratio.shape + (1,) * (part.ndim - 2))
                if self.interval is not None and terms is self.hazard_ratios:
                    part[:] = 1 - np.maximum(1 - part, 0) ** ratio
                else:
                    part *= ratio
        return values

    def _validate_diagonal(self, values: np.ndarray) -> None:
        """Check the rows whose probability of staying is among the entries."""
        rows = sorted({i for i, j in (term.selector for term in self.entries) if i == j})
        if rows:
            labels = [self.states[index] for index in rows]
            description = f"The transition matrix of {self.name!r}"
            validate_probabilities(values[..., rows, :], labels, description)

    def _read_transitions(self, strategy: Strategy, reader: TermReader) -> None:
        is_matrix = self.interval is not None
        if strategy.risk_ratios is not None and not is_matrix:
            raise ValueError(
                f"{self.name!r} has risk_ratios, which need a TransitionMatrix. Rates in "
                "continuous time take hazard_ratios."
            )
        if strategy.external_rates is not None and is_matrix:
            raise ValueError(
                f"{self.name!r} has external_rates, which need continuous time. State the "
                "probabilities in its TransitionMatrix."
            )
        self.entries: Terms = []
        if isinstance(strategy.rates, Rates):
            self.entries = reader.read_ratios(strategy.rates.entries, "rate")
        elif is_matrix:
            self.entries = reader.read_terms(
                strategy.rates.entries, "probability", by_transition=True, allow_diagonal=True
            )
        self.external_rates, self.hazard_ratios, self.risk_ratios = (
            reader.read_ratios(getattr(strategy, option), f"{self.name}: {option}")
            for option in ("external_rates", "hazard_ratios", "risk_ratios")
        )
        for term in self.entries + self.external_rates:
            self.is_allowed[term.selector] = True
        np.fill_diagonal(self.is_allowed, False)
        for term in self.hazard_ratios + self.risk_ratios:
            if not self.is_allowed[term.selector].any():
                raise ValueError(f"{self.name!r} has a ratio for {term.label}, which has no rate.")

    def _read_rewards(
        self, strategy: Strategy, reader: TermReader, field: str, start_field: str
    ) -> Rewards:
        by_state, by_transition = (
            reader.read_terms(getattr(strategy, x), f"{self.name}: {x}", by_transition=x != field)
            for x in (field, f"transition_{field}")
        )
        start = getattr(strategy, start_field)
        start_draws = reader.cache.get_draws(start, f"{self.name}: {start_field}")
        return Rewards(by_state, by_transition, start_draws)

    def _read_mortality_ratios(self, mortality: Mortality, reader: TermReader) -> np.ndarray:
        """Return each state's standardised mortality ratio in each draw."""
        for state, has_exit in zip(self.states, self.is_allowed.any(1), strict=True):
            if state == mortality.state and has_exit:
                raise ValueError(
                    f"Deaths lead to {state!r}, but that state has exits. List it in the model's "
                    "absorbing=."
                )
            if not has_exit and state != mortality.state and state not in mortality.ratios:
                raise ValueError(
                    f"{state!r} is absorbing, so mortality needs ratios={{{state!r}: 1}} if people "
                    f"in it are alive, or 0 if they are dead. If it is the state that you meant by "
                    f"{mortality.state!r}, give state={state!r}."
                )
        ratios = np.ones((self.draw_count, len(self.states)))
        for term in reader.read_ratios(mortality.ratios, "mortality ratio", by_transition=False):
            ratios[:, *term.selector] = term.draws
        ratios[:, self.states.index(mortality.state)] = 0.0
        return ratios
