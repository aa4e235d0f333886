"""The weighted sum of a quantity over profiles, exactly or by interpolation in age.

Smooth rates try interpolation.py first. This note is for the profiles that remain.

A profile's phase is its position, in [0, 1), within a band of the first clock. Profiles with one
phase share their period starts, so one call of the quantity serves them all. A cell is a set of
profiles that differ only in phase. Across a cell, a quantity is analytic except where one of its
times meets a band edge, so Chebyshev interpolation converges geometrically between those phases.
"""

import math
from concurrent.futures import Executor
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.polynomial import chebyshev

from ..core.dimensions import PERIOD, PROFILE
from .generator_table import GeneratorPredictor, find_distinct_rows
from .interpolation import interpolate_population
from .prediction import Quantity
from .step_edges import UNIFORM_STEP_COUNT

# Profiles are evaluated in chunks of about this many generator entries.
_CHUNK_NUMBERS = 2_000_000
_MAX_PENDING_CHUNKS = 32
# The fixed cost of one call of a quantity, as a number of generator entries that cost as much.
_CALL_OVERHEAD_NUMBERS = 200_000
# Without band edges, a quantity is analytic in age, so a cell can be this many steps wide.
_SMOOTH_CELL_BANDS = 4
_NODE_COUNT = 9
# The nodes include both ends, so a kink anywhere in the range changes the coefficients.
_NODES = chebyshev.chebpts2(_NODE_COUNT)
_VALUES_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, _NODE_COUNT - 1))
# A failed attempt wastes a call for each node, so it must stand to save several times as many.
_MIN_INTERPOLATED_PROFILES = 8 * _NODE_COUNT
# The bound on the last two Chebyshev coefficients, relative to the quantity.
_TOLERANCE = 1e-8


class Population(NamedTuple):
    """Distinct profiles, their start times, and the share of the population that has each."""

    profiles: pd.DataFrame
    start_times: np.ndarray
    shares: np.ndarray


class PopulationSum:
    """An accumulator for one call of `compute_total`. Its `indices` are rows of the population."""

    def __init__(
        self,
        predictor: GeneratorPredictor,
        quantity: Quantity,
        population: Population,
        executor: Executor,
    ) -> None:
        self.predictor = predictor
        self.quantity = quantity
        self.profiles, self.start_times, self.shares = population
        self.executor = executor
        clocks = predictor.timeline.clocks
        if clocks.is_smooth:
            clocks = replace(clocks, band_width=_SMOOTH_CELL_BANDS * clocks.band_width)
        self.clocks = clocks
        self.ages = np.zeros(len(self.shares))
        period_count = 1 + len(predictor.timeline.change_points)
        if clocks.columns:
            self.ages = self.profiles[clocks.columns[0]].to_numpy(float)
            age_range = max(predictor.max_age - self.ages.min(), 0)
            period_count += math.ceil(age_range / clocks.band_width)
        if predictor.timeline.is_smooth:
            period_count = 3 * UNIFORM_STEP_COUNT
        self.bands, self.phases = np.divmod(self.ages / clocks.band_width, 1)
        self.is_age_time_scale = np.array_equal(self.ages, self.start_times)
        entry_count = predictor.entry_count * period_count
        self.chunk_size = _CHUNK_NUMBERS // entry_count + 1
        # Nodes share calls among cells, so they can cost less than fewer profiles, a call each.
        break_even_size = _NODE_COUNT * entry_count / (entry_count + _CALL_OVERHEAD_NUMBERS)
        self.min_cell_size = max(3, math.ceil(break_even_size))
        self.template = self._create_template()
        self.total = np.zeros(self.template.shape, np.result_type(self.template.dtype, float))

    def compute_total(self) -> xr.DataArray:
        """Return the sum of each profile's quantity times its share."""
        indices = np.arange(len(self.shares))
        if self.predictor.timeline.is_smooth:
            indices = self._add_smooth()
        if self.clocks.columns and len(indices):
            others = self.profiles.drop(columns=self.clocks.columns[0])
            start_keys = self.bands if self.is_age_time_scale else self.start_times
            cell_codes = find_distinct_rows(others, self.bands, start_keys)[1]
            indices = indices[np.lexsort((cell_codes[indices], self.bands[indices]))]
            cells = np.split(indices, np.flatnonzero(np.diff(cell_codes[indices])) + 1)
            indices = self._add_interpolated(cells, 0.0, 1.0)
        self._add_exact(indices)
        return self.template.copy(data=self.total)

    def _create_template(self) -> xr.DataArray:
        """Return the first profile's quantity, which has the labels of the result."""
        table = self.predictor.compute_table(self.profiles.iloc[:1], self.start_times[:1])
        values = self.quantity(table.get_generators(0))
        if PERIOD in values.dims and (self.clocks.columns or np.ptp(self.start_times)):
            raise ValueError(
                "This quantity differs by period, and people of different ages or start times "
                "have different periods."
            )
        return values.isel({PROFILE: 0}, drop=True, missing_dims="ignore")

    def _evaluate_quantity(self, generators: xr.DataArray) -> np.ndarray:
        """Return the quantity with an axis for the profile, followed by the template's axes."""
        sizes = {PROFILE: generators.sizes[PROFILE], **self.template.sizes}
        values = self.quantity(generators).variable.set_dims(sizes).values
        return values.astype(self.total.dtype, copy=False)

    def _add_smooth(self) -> np.ndarray:
        """Add the profiles that can be interpolated, and return the indices of the others."""

        def evaluate_chunk(chunk: np.ndarray) -> np.ndarray:
            profiles = self.profiles.take(chunk).reset_index(drop=True)
            table = self.predictor.compute_table(profiles, self.start_times[chunk])
            return self._evaluate_quantity(table.get_generators(0))

        def evaluate_nodes(nodes: np.ndarray) -> np.ndarray:
            chunks = np.array_split(nodes, -(-len(nodes) // self.chunk_size))
            return np.concatenate(list(self.executor.map(evaluate_chunk, chunks)))

        model = self.predictor.result.model
        interpolants, remaining = interpolate_population(
            model, self.profiles, self.start_times, self.shares, evaluate_nodes
        )
        for block, interpolant in interpolants:
            self.total += interpolant.compute_total(self.shares[block])
        return remaining

    def _add_exact(self, indices: np.ndarray) -> None:
        """Add these profiles, with one call of the quantity for those that share their periods."""
        last_change = max(self.predictor.timeline.change_points, default=-np.inf)
        phases = np.zeros(len(self.phases)) if self.clocks.is_smooth else self.phases.round(11)
        keys = np.c_[phases, np.minimum(self.start_times, last_change)]
        schedule_codes = np.unique(keys, axis=0, return_inverse=True)[1]
        indices = indices[np.lexsort((self.ages[indices], schedule_codes[indices]))]

        def sum_chunk(first: int) -> np.ndarray:
            chunk = indices[first : first + self.chunk_size]
            starts = np.flatnonzero(np.diff(schedule_codes[chunk], prepend=-1)).tolist()
            profiles = self.profiles.take(chunk).reset_index(drop=True)
            table = self.predictor.compute_table(profiles, self.start_times[chunk], starts)
            total = np.zeros_like(self.total)
            for batch_index, shares in enumerate(np.split(self.shares[chunk], starts[1:])):
                values = self._evaluate_quantity(table.get_generators(batch_index))
                total += np.einsum("p,p...->...", shares, values)
            return total

        firsts = range(0, len(indices), self.chunk_size)
        for total in self.executor.map(sum_chunk, firsts, buffersize=_MAX_PENDING_CHUNKS):
            self.total += total

    def _add_interpolated(self, cells: list[np.ndarray], low: float, high: float) -> np.ndarray:
        """Add the cells' profiles with phases in [low, high), and return the remaining indices.

        The range is bisected for cells that fail the error check.
        """
        cells = [cell[(low <= self.phases[cell]) & (self.phases[cell] < high)] for cell in cells]
        remaining = [np.empty(0, int), *(cell for cell in cells if len(cell) < self.min_cell_size)]
        cells = [cell for cell in cells if len(cell) >= self.min_cell_size]
        if sum(map(len, cells)) < _MIN_INTERPOLATED_PROFILES:
            return np.concatenate(remaining + cells)
        phases = self.phases[np.concatenate(cells)]
        phase_range = phases.min(), phases.max()
        # A kink is usually at the same phase in every cell, so the first cell is tried alone.
        if not self._try_interpolation(cells[:1], *phase_range):
            cells = [
                cell
                for chunk in batched(cells[1:], self.chunk_size, strict=False)
                for cell in self._try_interpolation(list(chunk), *phase_range)
            ]
        middle = (low + high) / 2
        remaining.append(self._add_interpolated(cells, low, middle))
        remaining.append(self._add_interpolated(cells, middle, high))
        return np.concatenate(remaining)

    def _evaluate_nodes(self, indices: np.ndarray, phases: np.ndarray) -> np.ndarray:
        """Return the quantity by phase and profile, with each profile moved to each of `phases`."""
        ages = ((self.bands[indices] + phases[:, None]) * self.clocks.band_width).ravel()
        rows = np.tile(indices, len(phases))
        profiles = self.profiles.take(rows).reset_index(drop=True)
        profiles[self.clocks.columns[0]] = ages
        start_times = ages if self.is_age_time_scale else self.start_times[rows]
        table = self.predictor.compute_table(
            profiles, start_times, range(0, len(rows), len(indices))
        )

        def evaluate_batch(batch_index: int) -> np.ndarray:
            return self._evaluate_quantity(table.get_generators(batch_index))

        return np.array(list(self.executor.map(evaluate_batch, range(len(phases)))))

    def _try_interpolation(
        self, cells: list[np.ndarray], low: float, high: float
    ) -> list[np.ndarray]:
        """Add each cell whose interpolant on [low, high] passes the check; return the others."""
        half_width = (high - low) / 2
        representatives = np.array([cell[0] for cell in cells])
        node_values = self._evaluate_nodes(representatives, low + (_NODES + 1) * half_width)
        rejected = []
        for cell, values in zip(cells, node_values.swapaxes(0, 1), strict=True):
            # Entries that are equal at every node, such as infinite times, are not interpolated.
            is_equal = (values == values[0]) | (np.isnan(values) & np.isnan(values[0]))
            differences = np.subtract(
                values, values[0], np.zeros(values.shape, values.dtype), where=~is_equal
            )
            if not np.isfinite(differences).all():
                rejected.append(cell)
                continue
            coefficients = np.tensordot(_VALUES_TO_COEFFICIENTS, differences, 1)
            scale = np.fmax(abs(values[0]), abs(self.total))
            if (abs(coefficients[-2:]) > _TOLERANCE * scale).any():
                rejected.append(cell)
                continue
            basis = chebyshev.chebvander(
                (self.phases[cell] - low) / half_width - 1, _NODE_COUNT - 1
            )
            shares = self.shares[cell]
            self.total += shares.sum() * values[0] + np.tensordot(shares @ basis, coefficients, 1)
        return rejected
