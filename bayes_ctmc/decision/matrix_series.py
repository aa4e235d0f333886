"""The matrices over time that `export_matrices` writes."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ..core.dimensions import PERIOD
from ..core.errors import UnsupportedModelError
from ..core.units import get_unit_ratio
from ..ctmc.generator_batch import LatentBatch
from ..ctmc.generators import fill_generator_diagonal
from .analysis import Analysis
from .bands import create_rate_edges, select_bands
from .chains import Chain, compute_interval_matrix
from .cohorts import MAX_CYCLES, create_cohort, get_horizon
from .sources import get_generators
from .transitions import Rates, TransitionMatrix

MAX_CELLS = 100_000_000


@dataclass(frozen=True)
class Cycles:
    """The `cycle`, `cycle_unit` and `cycles` of `export_matrices`."""

    length: float | None
    unit: str | None
    count: int | None

    def get_edges(self, unit: str) -> np.ndarray:
        """Return time 0 and the end of each cycle, in `unit`."""
        if self.length is None:
            return np.zeros(1)
        count = 1 if self.count is None else self.count
        if not isinstance(count, int | np.integer) or not 1 <= count <= MAX_CYCLES:
            raise ValueError(f"cycles must be from 1 to {MAX_CYCLES:,}, not {count!r}.")
        return self.length * get_unit_ratio(self.unit or unit, unit) * np.arange(count + 1)


@dataclass(frozen=True, eq=False)
class MatrixSeries:
    """A chain, the times at which its matrices change, and a function for P between two times."""

    chain: Chain
    starts: np.ndarray
    states: list[Hashable]
    unit: str
    compute_matrix: Callable[[float, float], np.ndarray]
    initial: np.ndarray | None
    """The cohort's distribution at time 0, or None if the process on the states is Markov."""

    @classmethod
    def from_rates(
        cls,
        rates: Any,
        strategy: Any,
        at: Any,
        start_time: float | None,
        start: Any,
        cycles: Cycles,
    ) -> MatrixSeries:
        """Read the arguments of `export_matrices`."""
        if isinstance(rates, Rates | TransitionMatrix):
            raise ValueError("Evaluate a strategy with these rates, and export from its Analysis.")
        if isinstance(rates, Analysis):
            if at is not None or start_time:
                raise ValueError("at= and start_time= need a fit; a Strategy has its own.")
            return cls._from_analysis(rates, strategy, start, cycles)
        generators = get_generators(rates, at, start_time)
        if (unit := generators.frame.attrs.get("unit")) is None:
            raise ValueError("The rates need a unit: as_generator(..., unit='year').")
        is_latent = isinstance(generators, LatentBatch)
        if is_latent and start is None:
            raise UnsupportedModelError(
                "With sojourn=, classes= or frailty=, no one matrix over the states describes the "
                "process. For one cohort's matrix in each cycle, pass start=, cycle= and cycles=."
            )
        if generators.is_smooth:
            edges = create_rate_edges(generators, cycles.get_edges(unit), np.inf)
            values = select_bands(generators, np.arange(len(generators.values)), edges)
            generators = replace(generators, values=values, starts=edges[:-1])
        chain = Chain.from_batch(generators)
        compute = partial(compute_interval_matrix, chain.matrices, generators.starts)
        initial = generators.parse_start(start) if is_latent else None
        return cls(chain, generators.starts, generators.states, unit, compute, initial)

    @classmethod
    def _from_analysis(
        cls, analysis: Analysis, strategy: Any, start: Any, cycles: Cycles
    ) -> MatrixSeries:
        sampled = analysis.get_strategy(strategy)
        times = cycles.get_edges(sampled.unit)
        horizon = get_horizon(analysis.settings, sampled.unit)
        horizon = np.inf if sampled.interval else max(horizon, times[-1])
        cohort = create_cohort(sampled, {**analysis.settings, "cycle": None}, horizon, times)
        chain = cohort.compute_chain(slice(None))
        is_constant = sampled.interval and (chain.matrices == chain.matrices[:, :1]).all()
        starts = np.zeros(1) if is_constant else cohort.rate_edges[:-1]
        initial = cohort.initial if start is None else cohort.parse_start(start)
        compute = partial(cohort.compute_transition_matrix, chain)
        return cls(
            chain, starts, sampled.states, sampled.unit, compute,
            initial if sampled.is_latent else None,
        )  # fmt: skip

    def get_generators(self) -> np.ndarray:
        """Return Q, with shape (draws, periods, n, n)."""
        if self.initial is not None:
            raise UnsupportedModelError(
                "With sojourn=, classes= or frailty=, there is no generator over the states. For "
                "one cohort's matrix in each cycle, pass cycle= and cycles=."
            )
        return fill_generator_diagonal(self.chain.matrices)

    def compute_cycle_matrices(self, cycles: Cycles) -> np.ndarray:
        """Return P over each cycle, with shape (draws, cycles, n, n)."""
        if cycles.count is None and (len(self.starts) > 1 or self.initial is not None):
            raise ValueError(f"The rates change by {PERIOD}, so cycles= is required.")
        edges = cycles.get_edges(self.unit)
        draw_count = len(self.chain.matrices) // self.chain.component_count
        max_cycles = MAX_CELLS // (draw_count * len(self.states) ** 2)
        if len(edges) - 1 > max_cycles:
            raise ValueError(
                f"With these draws, cycles must be from 1 to {max_cycles:,}, not {cycles.count!r}."
            )
        current = None if self.initial is None else self.chain.distribute_start(self.initial)
        matrices = []
        for since, until in pairwise(edges):
            matrix = self.compute_matrix(since, until)
            if current is None:
                matrices.append(matrix)
            else:
                matrices.append(self._average_matrix(matrix, current))
                current = np.vecmat(current, matrix)
        return np.stack(matrices, axis=1)

    def _average_matrix(self, matrix: np.ndarray, current: np.ndarray) -> np.ndarray:
        """Return P over the states, averaged over the occupants `current` of each.

        The row of a state that nobody occupies is for a cohort that starts in it.
        """
        chain = self.chain
        is_occupied = np.repeat(chain.sum_by_state(current) > 0, chain.component_count, axis=0)
        shares = np.where(is_occupied[:, chain.state_indices], current, chain.weights)
        flows = chain.sum_phases(chain.sum_by_state(shares[..., None] * matrix), -2)
        return flows / flows.sum(-1, keepdims=True)
