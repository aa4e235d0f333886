"""Piecewise-constant generators for batches of profiles; each distinct matrix is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..core.dimensions import PERIOD, PROFILE, STEP_HALF, label_matrix
from ..core.links import LOG
from ..core.seeds import Seed, resolve_seed
from ..ctmc.magnus import GAUSS_NODES, MAX_LOG_RATE, compute_period_starts, convert_node_rates
from ..model.parameters import Role
from ..model.predictors.timeline import Timeline
from .fit_result import FitResult
from .latent_generators import compute_latent_matrices, label_latent_generators
from .step_edges import create_initial_edges, refine_edges

MAX_NUMBERS = 500_000_000
_BAND_TOLERANCE = 1e-9
# Steps of smooth rates are refined for a few draws, within limits on their count and memory.
_EXAMPLE_DRAW_COUNT = 6
_MAX_STEP_COUNT = 1024
_STEP_NUMBERS = 20_000_000
_MAX_HORIZON_EDGES = 4


def find_distinct_rows(frame: pd.DataFrame, *keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each distinct row's first occurrence, and each row's index into those.

    Each of `keys` counts as another column of `frame`.
    """
    codes = frame.groupby([*frame, *keys], observed=True, sort=False).ngroup().to_numpy()
    return np.unique(codes, return_index=True)[1], codes


def depends_on_start_time(timeline: Timeline) -> bool:
    """Return whether rates depend on the data's time scale."""
    has_time_clock = not set(timeline.time_columns).isdisjoint(timeline.clocks.columns)
    return bool(timeline.change_points) or has_time_clock or timeline.has_time_axis


class _Batch(NamedTuple):
    """Profiles that share a `period` coordinate."""

    labels: pd.Index
    start_times: np.ndarray
    period_starts: np.ndarray
    matrix_indices: np.ndarray
    """The index into the table's matrices, by profile and period."""


@dataclass(frozen=True)
class GeneratorPredictor:
    """A fit, with the options of `generator` that apply to every profile."""

    result: FitResult
    values: np.ndarray
    """The parameter values, which include a new group's effects if `is_new_group`."""
    max_age: float
    is_new_group: bool
    initial_phase: str | None = None

    @classmethod
    def from_options(
        cls, result: FitResult, max_age: float | None, new_group: bool, random_seed: Seed
    ) -> GeneratorPredictor:
        """Resolve the default `max_age`, and draw the effects of a new group."""
        values = result.values.values
        if new_group:
            default_seed = int(result.attrs.get("random_seed", 0)) + 1
            seed = default_seed if random_seed is None else resolve_seed(random_seed)
            slices = result.model.layout.slices
            sds = np.exp(values[..., slices[Role.GROUP_SD]])
            effects = sds * np.random.default_rng(seed).normal(size=sds.shape)
            values = values.copy()
            values[..., slices[Role.RATE]] += effects
        clocks = result.model.components.design.timeline.leading_clocks
        return cls(result, values, clocks.max_value if max_age is None else max_age, new_group)

    @property
    def timeline(self) -> Timeline:
        """The model's change points and clocks."""
        return self.result.model.components.design.timeline

    @property
    def entry_count(self) -> int:
        """The number of generator entries for one profile and period, over all draws."""
        return self.values[..., 0].size * self.result.model.generator_size

    def compute_table(
        self, profiles: pd.DataFrame, start_times: np.ndarray, batch_starts: Sequence[int] = (0,)
    ) -> GeneratorTable:
        """Compute generators for consecutive batches of `profiles`, from rows `batch_starts`."""
        bounds = [*batch_starts, len(profiles)]
        horizons = self.compute_horizons(profiles, start_times)
        schedules = self._find_change_times(profiles, start_times, horizons, bounds)
        if self.timeline.is_smooth:
            edges = self._find_step_edges(profiles, start_times, horizons, bounds, schedules)
            schedules = list(map(compute_period_starts, edges))
            samples = [(x[:-1, None] + np.diff(x)[:, None] * GAUSS_NODES).ravel() for x in edges]
        else:
            # Each period is evaluated just after its start, which rounding could put in the last.
            samples = [x + 1e-9 * np.diff(x, append=2 * x[-1] + 1) for x in schedules]
        row_profiles, row_times = [], []
        for (first, stop), times in zip(pairwise(bounds), samples, strict=True):
            if (stop - first) * len(times) * self.entry_count > MAX_NUMBERS:
                raise ValueError(
                    f"{stop - first:,} profiles over {len(times):,} periods would need more than "
                    f"{MAX_NUMBERS:,} numbers. Use bc.population_average, or fewer profiles or "
                    "draws."
                )
            row_profiles.append(np.repeat(np.arange(first, stop), len(times)))
            row_times.append(np.tile(times, stop - first))
        profile, elapsed = np.concatenate(row_profiles), np.concatenate(row_times)
        rows, periods = self.advance_profiles(profiles, start_times, horizons, profile, elapsed)
        first_rows = codes = np.arange(len(rows))
        if not self.timeline.is_smooth:
            first_rows, codes = find_distinct_rows(rows, periods)
        matrices = self._compute_matrices(rows.take(first_rows), periods[first_rows])
        labels = profiles.index.to_flat_index().rename(PROFILE)
        batches = []
        for (first, stop), times in zip(pairwise(bounds), schedules, strict=True):
            indices = codes[slice(*np.searchsorted(profile, [first, stop]))].reshape(-1, len(times))
            batches.append(_Batch(labels[first:stop], start_times[first:stop], times, indices))
        return GeneratorTable(self, matrices, batches)

    def compute_horizons(self, profiles: pd.DataFrame, start_times: np.ndarray) -> np.ndarray:
        """Return the time after which each profile's rates stop advancing."""
        clocks = self.timeline.clocks
        if clocks.columns:
            ages = profiles[clocks.columns[0]].to_numpy()
            return np.maximum(self.max_age - ages, 0) / clocks.rates[0]
        if self.timeline.has_time_axis:
            return np.maximum(self.max_age - start_times, 0)
        return np.zeros(len(profiles))

    def advance_profiles(
        self,
        profiles: pd.DataFrame,
        start_times: np.ndarray,
        horizons: np.ndarray,
        indices: np.ndarray,
        elapsed: np.ndarray,
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the covariates and periods of the profiles at `indices`, after `elapsed`."""
        clocks = self.timeline.clocks
        if clocks.columns and not clocks.is_smooth:
            horizons = np.maximum(horizons - _BAND_TOLERANCE * clocks.band_duration, 0)
        rows = profiles.take(indices).reset_index(drop=True)
        rows = self.timeline.advance(
            rows, start_times[indices], np.minimum(elapsed, horizons[indices])
        )
        return rows, self.timeline.find_periods(start_times[indices] + elapsed)

    def _find_change_times(
        self,
        profiles: pd.DataFrame,
        start_times: np.ndarray,
        horizons: np.ndarray,
        bounds: list[int],
    ) -> list[np.ndarray]:
        """Return time 0 and the times at which any rate jumps, for each batch."""
        clocks = self.timeline.clocks
        delays = np.maximum(np.array(self.timeline.change_points) - start_times[:, None], 0)
        schedules = [np.union1d(0.0, delays[first:stop]) for first, stop in pairwise(bounds)]
        if not clocks.columns or clocks.is_smooth:
            return schedules
        segments = self.timeline.split_intervals(
            start_times, np.maximum(horizons, clocks.band_duration / 1000), profiles
        )
        offsets = np.split(segments.offset, np.searchsorted(segments.interval, bounds[1:-1]))
        return [
            times[np.diff(times, prepend=-np.inf) > _BAND_TOLERANCE * clocks.band_duration]
            for times in map(np.union1d, schedules, offsets, strict=True)
        ]

    def _find_step_edges(
        self,
        profiles: pd.DataFrame,
        start_times: np.ndarray,
        horizons: np.ndarray,
        bounds: list[int],
        change_times: list[np.ndarray],
    ) -> list[np.ndarray]:
        """Return the edges of each batch's steps, of which the last has constant rates."""
        width = self.timeline.leading_clocks.band_duration
        values = self.values.reshape(-1, self.values.shape[-1])
        examples = replace(self, values=values[:: -(-len(values) // _EXAMPLE_DRAW_COUNT)])
        indices = np.unique([horizons.argmin(), horizons.argmax(), len(horizons) // 2])

        def compute_rates(elapsed: np.ndarray) -> np.ndarray:
            owners, times = np.repeat(indices, len(elapsed)), np.tile(elapsed, len(indices))
            rows, _ = self.advance_profiles(
                profiles, start_times, np.full(len(horizons), np.inf), owners, times
            )
            # Change points become edges later, so the examples stay in their first period.
            periods = self.timeline.find_periods(start_times[owners])
            log_rates = examples.compute_log_rates(rows, periods).clip(-MAX_LOG_RATE, MAX_LOG_RATE)
            return np.exp(log_rates).reshape(-1, len(elapsed), log_rates.shape[-1])

        edges = create_initial_edges(width, horizons.max())
        affordable = _STEP_NUMBERS // (2 * self.entry_count * int(np.diff(bounds).max()))
        max_count = min(max(affordable, 2 * len(edges)), _MAX_STEP_COUNT)
        edges = refine_edges(edges, compute_rates, self.result.model.state_space, max_count)
        batches = []
        for (first, stop), times in zip(pairwise(bounds), change_times, strict=True):
            ends = np.unique(horizons[first:stop])
            merged = np.union1d(edges[edges < ends[-1]], np.r_[times, ends[-_MAX_HORIZON_EDGES:]])
            merged = merged[np.diff(merged, prepend=-np.inf) > _BAND_TOLERANCE * merged]
            batches.append(np.append(merged, merged[-1] + width))
        return batches

    def _evaluate_design(
        self, rows: pd.DataFrame, periods: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the design matrix, and each row's group."""
        model = self.result.model
        design = model.components.design.evaluate(rows.reset_index(drop=True), periods)
        if not np.isfinite(design).all():
            raise ValueError("A formula is not finite for this profile; check the values in at=.")
        if model.pooling is None or self.is_new_group:
            return design, None
        return design, pd.Index(model.components.groups).get_indexer(rows[model.pooling])

    def compute_log_rates(self, rows: pd.DataFrame, periods: np.ndarray) -> np.ndarray:
        """Return the log rates by draw, row and transition."""
        predictor = self.result.model.components.rate_predictor
        return predictor.compute_linear(self.values, *self._evaluate_design(rows, periods))

    def _compute_matrices(self, rows: pd.DataFrame, periods: np.ndarray) -> np.ndarray:
        model, is_smooth = self.result.model, self.timeline.is_smooth
        if model.extensions.has_latent_rates:
            design, groups = self._evaluate_design(rows, periods)
            return compute_latent_matrices(
                model, self.values, design, groups, self.initial_phase, is_smooth=is_smooth
            )
        log_rates = self.compute_log_rates(rows, periods)
        rates = convert_node_rates(log_rates, -2) if is_smooth else LOG.invert(log_rates)
        return model.state_space.convert_to_user_generators(rates)


@dataclass(frozen=True)
class GeneratorTable:
    """Distinct generators along axis -3 of `matrices`, and the batches that index them."""

    predictor: GeneratorPredictor
    matrices: np.ndarray
    batches: list[_Batch]

    def get_generators(self, batch_index: int) -> xr.DataArray:
        """Return one batch's generators, labelled as by `generator`."""
        labels, start_times, period_starts, indices = self.batches[batch_index]
        result, timeline = self.predictor.result, self.predictor.timeline
        coords = {str(name): result.values.get_index(name) for name in result.values.dims[:-1]}
        coords[PROFILE] = labels
        if timeline.is_time_varying:
            coords[PERIOD] = pd.Index(period_starts)
        else:
            indices = indices[:, 0]
        states, unit = result.model.state_space.user_states, result.model.data.unit
        if result.model.extensions.has_latent_rates:
            matrices = self.matrices.take(indices, axis=-4)
            generators = label_latent_generators(result.model, matrices, coords)
        else:
            generators = label_matrix(self.matrices.take(indices, axis=-3), states, unit, coords)
        if timeline.is_smooth:
            generators.coords[STEP_HALF] = PERIOD, np.arange(len(period_starts)) % 2
        generators.name = "generator"
        if depends_on_start_time(timeline):
            generators.attrs["start_time"] = (
                start_times.tolist() if np.ptp(start_times) else float(start_times[0])
            )
        if timeline.leading_clocks.columns:
            generators.attrs["max_age"] = self.predictor.max_age
        return generators
