"""A strategy's matrices as a Markov chain, over phases and mixture components if it has them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..ctmc.generator_batch import GeneratorBatch, LatentBatch
from ..ctmc.generators import make_read_only
from ..ctmc.quantities.projection import Projection

# An infinite sum over cycles is taken to 2^36 terms.
_DOUBLINGS = 36


@dataclass(frozen=True, eq=False)
class Chain:
    """Rates or one-cycle probabilities over latent states, which are the states if it is Markov.

    Its rows are the draws, each repeated for every mixture component.
    """

    matrices: np.ndarray
    """With shape (rows, bands, latent states, latent states)."""
    weights: np.ndarray
    """By row and latent state: its probability given the state at time 0. May have one row."""
    state_indices: np.ndarray
    """The state of each latent state."""
    component_count: int = 1

    @classmethod
    def from_matrices(cls, matrices: np.ndarray) -> Chain:
        """Wrap matrices of shape (draws, bands, n, n)."""
        state_count = matrices.shape[-1]
        return cls(matrices, np.ones((1, state_count)), np.arange(state_count))

    @classmethod
    def from_batch(cls, batch: GeneratorBatch) -> Chain:
        """Wrap generators, with their periods as the bands."""
        if not isinstance(batch, LatentBatch):
            return cls.from_matrices(batch.values)
        size = len(batch.state_indices)
        matrices = batch.values.swapaxes(1, 2).reshape(-1, len(batch.starts), size, size)
        weights = batch.weights.reshape(-1, size)
        return cls(make_read_only(matrices), weights, batch.state_indices, batch.weights.shape[1])

    @property
    def size(self) -> int:
        """The number of latent states."""
        return len(self.state_indices)

    def with_matrices(self, matrices: np.ndarray) -> Chain:
        """Return the same latent states with other matrices."""
        return replace(self, matrices=matrices)

    def get_phases(self, state_index: Any) -> np.ndarray:
        """Return the latent states of a state, or all of them for ``slice(None)``."""
        if isinstance(state_index, slice):
            return np.arange(self.size)
        return np.flatnonzero(self.state_indices == state_index)

    def distribute_start(self, initial: np.ndarray) -> np.ndarray:
        """Divide a distribution over states among latent states, with shape (1 or rows, size)."""
        return initial.ravel()[self.state_indices] * self.weights

    def sum_components(self, values: np.ndarray) -> np.ndarray:
        """Sum the first axis from rows to draws."""
        if self.component_count == 1:
            return values
        return values.reshape(-1, self.component_count, *values.shape[1:]).sum(1)

    def sum_phases(self, values: np.ndarray, axis: int = -1) -> np.ndarray:
        """Sum an axis of latent states by state."""
        if self.size == self.state_indices[-1] + 1:
            return values
        return np.add.reduceat(values, np.unique(self.state_indices, return_index=True)[1], axis)

    def sum_by_state(self, values: np.ndarray) -> np.ndarray:
        """Sum values of shape (rows, ..., latent states) to (draws, ..., states)."""
        return self.sum_phases(self.sum_components(values))


def create_projection(rates: np.ndarray, starts: np.ndarray, initial: np.ndarray) -> Projection:
    """Project `rates` of shape (rows, periods, n, n) from one distribution, or one in each row."""
    size = rates.shape[-1]
    initial = np.ascontiguousarray(initial.reshape(-1, 1, size))
    return Projection(make_read_only(rates), starts, initial, np.zeros(size, dtype=bool))


def select_periods(starts: np.ndarray, since: float, until: float) -> tuple[slice, np.ndarray]:
    """Return the periods that overlap a time span, and their starts counted from `since`."""
    first = np.searchsorted(starts, since, "right") - 1
    span = slice(first, max(np.searchsorted(starts, until), first + 1))
    return span, np.maximum(starts[span] - since, 0)


def compute_interval_matrix(
    rates: np.ndarray, starts: np.ndarray, since: float, until: float
) -> np.ndarray:
    """Return P from `since` to `until`, for `rates` of shape (rows, periods, n, n)."""
    span, offsets = select_periods(starts, since, until)
    n = rates.shape[-1]
    projection = Projection(
        make_read_only(rates[:, span]), offsets, np.eye(n)[None], np.zeros(n, dtype=bool)
    )
    return projection.distributions(np.array([until - since]))[:, 0]


def sum_powers(
    current: np.ndarray, matrix: np.ndarray, decay: float, weights: np.ndarray
) -> np.ndarray:
    """Return the sum over k of ``decay**k * current @ matrix**k``, infinite where it diverges.

    `weights` are for the start of each cycle and, if there are two, for its end.
    """
    totals = weights[0] * current + weights[1:].sum() * np.vecmat(current, matrix)
    power = decay * matrix
    for _ in range(_DOUBLINGS):
        increment = np.vecmat(totals, power)
        totals = totals + increment
        power = power @ power
    return np.where(increment > 1e-6 * totals, np.inf, totals)


def multiply_totals(totals: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Multiply elementwise, taking an infinite total times a factor of zero as zero."""
    return np.where(factors > 0, totals, 0.0) * np.where(totals > 0, factors, 0.0)
