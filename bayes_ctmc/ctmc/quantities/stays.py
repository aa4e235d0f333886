"""The distribution of one stay in each state, by the time since the state was entered."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ...core.dimensions import STATE, TIME
from ..generator_batch import GeneratorBatch, LatentBatch
from ..generators import Matrix, extract_rates, make_read_only
from .projection import Projection, parse_times

# Quantiles are interpolated between these multiples of the shortest and longest mean phase.
_GRID_RANGE = (1e-7, 1e3)
_GRID_POINTS_PER_DECADE = 40
_BLOCK_ENTRIES = 2**22


def _read_batch(generator: Matrix) -> LatentBatch:
    """Return any generator as latent states, with each period as a separate generator."""
    batch = GeneratorBatch.from_generator(generator, keep_periods=True)
    if isinstance(batch, LatentBatch):
        return batch
    weights = np.ones((len(batch.values), 1, batch.n))
    fields = batch.values[:, :, None], batch.starts, batch.states, batch.frame
    return LatentBatch(*fields, np.arange(batch.n), weights)


def _compute_stay(batch: LatentBatch, state: int, times: np.ndarray) -> np.ndarray:
    """Return the survival function, its complement and the density, by generator and time."""
    phases = np.flatnonzero(batch.state_indices == state)
    rates = extract_rates(batch.values[:, 0])[:, :, phases]
    shape, count = rates.shape[:2], len(phases)
    chains = np.zeros((shape[0] * shape[1], 1, count + 1, count + 1))
    chains[:, 0, :count, :count] = rates[..., phases].reshape(-1, count, count)
    exits = np.delete(rates, phases, axis=-1).sum(-1).reshape(-1, count)
    chains[:, 0, :count, count] = exits
    initial = np.eye(1, count + 1)[None]
    results = np.empty((3, len(chains), len(times)))
    size = _BLOCK_ENTRIES // (len(times) * (count + 1)) + 1
    for block in (slice(start, start + size) for start in range(0, len(chains), size)):
        values = make_read_only(chains[block])
        projection = Projection(values, np.zeros(1), initial, np.zeros(count + 1, bool))
        shares = projection.distributions(times)[:, :, 0]
        results[0, block] = shares[..., :count].sum(-1)
        results[1, block] = shares[..., count]
        results[2, block] = np.einsum("btp,bp->bt", shares[..., :count], exits[block])
    weights = batch.sum_phases(batch.weights)[..., state]
    return np.einsum("kbct,bc->kbt", results.reshape(3, *shape, -1), weights)


def _find_transient_states(batch: LatentBatch) -> tuple[list[int], list]:
    indices = np.flatnonzero(~batch.absorbing().all(0)).tolist()
    return indices, [batch.states[index] for index in indices]


def compute_stay_hazards(generator: Matrix, time: ArrayLike) -> xr.DataArray:
    """The rate of leaving each transient `state`, by the `time` since it was entered.

    With classes or a frailty, it is the rate among those who remain. Each period gets its own
    answer, as if its rates held for ever. It is NaN where the probability of remaining underflows.

    Examples
    --------
    >>> compute_stay_hazards([[-0.4, 0.4], [0, 0]], [0, 5]).values.round(6)
    array([[0.4],
           [0.4]])
    """
    batch = _read_batch(generator)
    times, coordinate = parse_times(time)
    indices, states = _find_transient_states(batch)
    survival, _, density = np.stack([_compute_stay(batch, k, times) for k in indices], axis=-1)
    hazards = density / np.where(survival > 1e-200, survival, np.nan)
    return batch.label_result(hazards, "hazard_of_leaving", {TIME: coordinate, STATE: states})


def compute_stay_quantiles(
    generator: Matrix, probabilities: ArrayLike = (0.25, 0.5, 0.75)
) -> xr.DataArray:
    """The time by which each `probability` of those who enter a transient `state` have left it.

    It is infinite if too many never leave. Each period gets its own answer.

    Examples
    --------
    >>> compute_stay_quantiles([[-1, 1], [0, 0]], [0.5]).values.round(4)
    array([[0.6931]])
    """
    levels = np.atleast_1d(np.asarray(probabilities, float))
    if levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(f"probabilities must be between 0 and 1; got {probabilities!r}.")
    batch = _read_batch(generator)
    indices, states = _find_transient_states(batch)
    quantiles = np.stack([_find_quantiles(batch, k, levels) for k in indices], axis=-1)
    return batch.label_result(quantiles, "stay", {"probability": levels, STATE: states})


def _find_quantiles(batch: LatentBatch, state: int, levels: np.ndarray) -> np.ndarray:
    """Interpolate log time in log cumulative hazard, which is linear for a Weibull stay."""
    exit_rates = -np.einsum("...ii->...i", batch.values)[..., batch.state_indices == state]
    exit_rates = exit_rates[exit_rates > 0]
    lower, upper = np.log10(np.divide(_GRID_RANGE, [exit_rates.max(), exit_rates.min()]))
    log_times = np.linspace(lower, upper, int((upper - lower) * _GRID_POINTS_PER_DECADE))
    survival, left, _ = _compute_stay(batch, state, 10**log_times)
    hazards = np.where(left < 0.5, -np.log1p(-left.clip(0, 0.5)), -np.log(survival + 1e-300))
    log_hazards = np.log(hazards + 1e-300)
    targets = np.log(-np.log1p(-levels))
    counts = (log_hazards[:, None] < targets[:, None]).sum(-1)
    indices = counts.clip(1, len(log_times) - 1)
    below, above = (np.take_along_axis(log_hazards, indices + k, axis=1) for k in (-1, 0))
    fraction = (targets - below) / np.maximum(above - below, 1e-300)
    positions = log_times[indices - 1] + (log_times[1] - log_times[0]) * np.minimum(fraction, 1)
    return np.where(counts < len(log_times), 10**positions, np.inf)
