"""The time that a cohort spends in each living state, from an age to the end of life."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.dimensions import PERIOD, PROFILE, STATE, TIME
from ..core.errors import InputError, Option
from ..core.fit_warnings import emit_fit_warning
from ..ctmc.generator_batch import Start
from ..ctmc.quantities.probabilities import occupancy
from ..ctmc.quantities.totals import time_in_state
from .age_scale import AgeScale
from .entry_prevalence import EntryPrevalence
from .fit_result import FitResult
from .interpolation import interpolate_population
from .population_mix import PopulationMix
from .prediction import generator
from .profiles import get_earliest_time, resolve_profiles

# The largest share of an expectancy that may lie where rates no longer advance with age.
MAX_TAIL_SHARE = 1e-3
_MAX_EXTENSIONS = 2
# Profiles are projected in chunks with about this many generator entries in each period.
_CHUNK_ENTRIES = 100_000


@dataclass
class CohortProjector:
    """Projects cohorts for a fit whose draws are in one chain. It raises `max_age` as needed."""

    result: FitResult
    scale: AgeScale
    start: Start | EntryPrevalence
    end_age: float
    discount: float
    max_age: float | None

    def __post_init__(self) -> None:
        self.extension_count = _MAX_EXTENSIONS if self.max_age is None else 0
        self.attrs: dict[str, Any] = {}
        if isinstance(self.start, EntryPrevalence):
            self.attrs["prevalence"] = self.start.formula.text
        state_space = self.result.model.state_space
        self.is_living = state_space.is_transient[: state_space.user_state_count]
        if self.is_living.all() and np.isinf(self.end_age) and not self.discount:
            raise InputError(
                t"The model has no absorbing state, so its life expectancy is infinite. Declare "
                t"one in {Option('absorbing')}, or pass {Option('end_age')}."
            )

    def compute_totals(
        self, profiles: pd.DataFrame, mix: PopulationMix, age: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean time in each living state and then the mean survival to `age`, by draw.

        The second array is each fitted unit's influence on those means.
        """
        total, means = self._sum_profiles(profiles, mix, age)
        tail_share = np.mean(total[:, -1] / total[:, :-2].sum(1))
        if tail_share > MAX_TAIL_SHARE:
            if self.extension_count:
                self.extension_count -= 1
                self.max_age = self._extend_max_age()
                return self.compute_totals(profiles, mix, age)
            emit_fit_warning(
                f"{tail_share:.1%} of the life expectancy at {age:g} lies beyond max_age="
                f"{self.attrs['max_age']:g}, after which rates stay as they are. Raise max_age, or "
                "pass end_age."
            )
        return total[:, :-1], mix.compute_influence(means[:, :-1], age)

    def _sum_profiles(
        self, profiles: pd.DataFrame, mix: PopulationMix, age: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the results of `_project`, as means over profiles and as means over draws."""
        model, shares = self.result.model, mix.compute_shares(age)
        size = _CHUNK_ENTRIES // (len(self.result.value_rows) * model.generator_size) + 1

        def evaluate(indices: np.ndarray) -> np.ndarray:
            chunks = np.array_split(indices, -(-len(indices) // size))
            values = np.hstack([self._project(profiles.take(x), age) for x in chunks]).swapaxes(
                0, 1
            )
            # A user's population is already the one that has survived to `age`.
            return values if mix.survey else values / values[..., -2:-1]

        total = np.zeros((len(self.result.value_rows), self.is_living.sum() + 2))
        means = np.empty((len(shares), total.shape[1]))
        remaining = np.arange(len(shares))
        if model.components.design.timeline.is_time_varying:
            people = resolve_profiles(model, self.scale.assign_age(profiles, age))
            interpolants, remaining = interpolate_population(model, *people, shares, evaluate)
            for block, interpolant in interpolants:
                total += interpolant.compute_total(shares[block])
                means[block] = interpolant.basis @ interpolant.values.mean(1)
        for first in range(0, len(remaining), size):
            chunk = remaining[first : first + size]
            values = evaluate(chunk)
            total += np.tensordot(shares[chunk], values, 1)
            means[chunk] = values.mean(1)
        return total, means

    def _extend_max_age(self) -> float:
        """Return twice the span from the youngest first visit."""
        model = self.result.model
        clocks = model.components.design.timeline.clocks.columns
        youngest = self.scale.covariates[clocks[0]].min() if clocks else get_earliest_time(model)
        return 2 * self.attrs["max_age"] - float(youngest)

    def _create_generators(self, profiles: pd.DataFrame, age: float) -> xr.DataArray:
        at = self.scale.assign_age(profiles, age)
        start_time = age if self.scale.is_time else None
        return generator(self.result, at=at, start_time=start_time, max_age=self.max_age)

    def _project(self, profiles: pd.DataFrame, age: float) -> np.ndarray:
        """Return by draw and profile: the times, survival, and the time beyond `max_age`."""
        generators = self._create_generators(profiles, age)
        start, survival = self._find_start(profiles, age, generators)
        horizon = (self.end_age - age) / self.scale.rate
        last_change = horizon
        if "max_age" in generators.attrs:
            self.attrs["max_age"] = generators.attrs["max_age"]
            last_change = min(float(generators[PERIOD][-1]), horizon)
        times = time_in_state(
            generators, [last_change, horizon], discount=self.discount, start=start
        )
        early, whole = times.transpose(TIME, ...).values[:, 0][..., self.is_living]
        if not np.isfinite(whole).all():
            raise InputError(
                t"A living state has no path to an absorbing one, so the life expectancy is "
                t"infinite. Allow such a transition, or pass {Option('end_age')}."
            )
        tail = (whole - early).sum(-1)
        return survival * np.dstack([whole, np.ones_like(tail), tail])

    def _find_start(
        self, profiles: pd.DataFrame, age: float, generators: xr.DataArray
    ) -> tuple[Any, Any]:
        """Return the distribution of the living at `age`, and their survival since first visits."""
        if not isinstance(self.start, EntryPrevalence):
            return self.start, 1.0
        entry_age = np.fmin(age, self.scale.entry_ages.max()) if self.scale.is_advancing else age
        aged = self.scale.assign_age(profiles, entry_age)
        typed, _ = resolve_profiles(self.result.model, aged)
        probabilities = self.start.predict(self.scale.assign_age(typed, entry_age))
        coords = {name: generators.get_index(name) for name in ("chain", "draw", PROFILE)}
        coords[STATE] = pd.Index(self.result.model.state_space.user_states, tupleize_cols=False)
        start = xr.DataArray(probabilities[None], coords, list(coords))
        if entry_age == age:
            return start, 1.0
        delay = (age - entry_age) / self.scale.rate
        earlier = self._create_generators(profiles, entry_age)
        living = occupancy(earlier, delay, start=start).values * self.is_living  # type: ignore[arg-type]
        living = np.maximum(living, 1e-300 * self.is_living)
        survival = living.sum(-1, keepdims=True)
        return start.copy(data=living / survival), survival[0]
