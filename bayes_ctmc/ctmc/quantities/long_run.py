"""Sojourns, absorption, first passage and limits. Times are in the generator's unit."""

from typing import Any

import numpy as np
import xarray as xr

from ...core.dimensions import FROM, STATE, TO
from ...kernels.propagation import TIME
from ..generator_batch import GeneratorBatch, LatentBatch, Start
from ..generators import Matrix, extract_rates
from .projection import Projection

_INFINITY = np.array([np.inf])


def mean_stay(generator: Matrix) -> xr.DataArray:
    """The mean sojourn time in each `state`; infinite if it is absorbing.

    Each period gets its own answer, as if its rates held for ever.

    Examples
    --------
    >>> mean_stay([[-0.4, 0.4], [0, 0]]).values
    array([2.5, inf])
    """
    batch = GeneratorBatch.from_generator(generator, keep_periods=True)
    if isinstance(batch, LatentBatch):
        return batch.label_result(batch.compute_stays()[0], "mean_stay", {STATE: batch.states})
    with np.errstate(divide="ignore", over="ignore"):
        values = 1 / extract_rates(batch.values).sum(-1)
    return batch.label_result(values, "mean_stay", {STATE: batch.states})


def next_state_probabilities(generator: Matrix) -> xr.DataArray:
    """The probability that a jump out of `from_state` goes to `to_state`, in each period.

    An absorbing state's row is zero.

    Examples
    --------
    >>> next_state_probabilities([[-4, 1, 3], [0, -1, 1], [0, 0, 0]]).values[0]
    array([0.  , 0.25, 0.75])
    """
    batch = GeneratorBatch.from_generator(generator, keep_periods=True)
    dims = {FROM: batch.states, TO: batch.states}
    if isinstance(batch, LatentBatch):
        return batch.label_result(batch.compute_stays()[1], "next_state_probabilities", dims)
    rates = extract_rates(batch.values)
    exit_rates = rates.sum(-1, keepdims=True)
    rates /= np.where(exit_rates > 0, exit_rates, 1.0)
    return batch.label_result(rates, "next_state_probabilities", dims)


def fundamental_matrix(generator: Matrix) -> xr.DataArray:
    """The expected time in `to_state` from `from_state`, among states that are not absorbing.

    This is minus the inverse of that block of Q. It is infinite for recurrent states,
    which the chain visits without end.

    Examples
    --------
    >>> fundamental_matrix([[-2, 1, 1], [1, -1, 0], [0, 0, 0]]).values
    array([[1., 1.],
           [1., 2.]])
    """
    batch = GeneratorBatch.from_generator(generator)
    indices = np.flatnonzero(~batch.absorbing().all(0))
    values = Projection.from_batch(batch).totals(_INFINITY, TIME)[..., indices[:, None], indices]
    states = [batch.states[k] for k in indices]
    return batch.label_result(values, "fundamental_matrix", {FROM: states, TO: states})


def time_to_absorption(generator: Matrix, *, start: Start | None = None) -> xr.DataArray:
    """The mean time until any absorbing state is reached, such as life expectancy.

    It is zero from an absorbing state, and infinite where absorption is not certain. `start`
    replaces the `from_state` dimension.

    Examples
    --------
    >>> time_to_absorption([[-2, 1, 1], [1, -1, 0], [0, 0, 0]]).values
    array([2., 3., 0.])
    """
    batch = GeneratorBatch.from_generator(generator)
    values = _compute_time_outside(Projection.from_batch(batch, start), batch.absorbing()[:, None])
    return batch.label_result(values, "time_to_absorption", {FROM: batch.get_origin_labels(start)})


def absorption_probabilities(generator: Matrix, *, start: Start | None = None) -> xr.DataArray:
    """The probability of being absorbed in each absorbing `to_state`.

    Rows sum to less than one where absorption is not certain. `start` replaces `from_state`.

    Examples
    --------
    >>> absorption_probabilities([[-4, 1, 3], [0, 0, 0], [0, 0, 0]], start=0).values
    array([0.25, 0.75])
    """
    batch = GeneratorBatch.from_generator(generator)
    absorbing = batch.absorbing()
    indices = np.flatnonzero(absorbing.any(0))
    if not len(indices):
        raise ValueError(
            "No state is absorbing. For the limit use stationary_distribution(), and for the "
            "probability of reaching a state first_passage_probabilities()."
        )
    values = Projection.from_batch(batch, start).distributions(_INFINITY)[:, 0] * absorbing[:, None]
    dims = {FROM: batch.get_origin_labels(start), TO: [batch.states[k] for k in indices]}
    return batch.label_result(values[..., indices], "absorption_probabilities", dims)


def first_passage_times(
    generator: Matrix, target: Any = None, *, start: Start | None = None
) -> xr.DataArray:
    """The mean time to first reach `target`; zero from there, and infinite if it may be missed.

    Parameters
    ----------
    target : state or list of states, optional
        Reaching any of a list counts. By default each `to_state` is the target in turn.
    start : state, or mapping or vector of probabilities, optional
        Replaces the `from_state` dimension.

    Examples
    --------
    >>> first_passage_times([[-2, 1, 1], [1, -1, 0], [0, 0, 0]], target=0).values
    array([ 0.,  1., inf])
    """
    batch = GeneratorBatch.from_generator(generator)
    targets = np.eye(batch.n, dtype=bool) if target is None else batch.get_state_mask(target)[None]
    columns = [
        _compute_time_outside(Projection.from_batch(batch, start, mask), mask) for mask in targets
    ]
    dims = {FROM: batch.get_origin_labels(start), TO: batch.states if target is None else None}
    return batch.label_result(np.stack(columns, -1), "first_passage_times", dims)


def stationary_distribution(generator: Matrix, *, start: Start | None = None) -> xr.DataArray:
    """The limiting probability of each `state`. Each period gets its own answer.

    Parameters
    ----------
    start : state, or mapping or vector of probabilities, optional
        Needed only when the long run depends on it, as with two absorbing states.

    Examples
    --------
    >>> stationary_distribution([[-0.4, 0.4], [0.2, -0.2]]).values.round(4)
    array([0.3333, 0.6667])
    """
    batch = GeneratorBatch.from_generator(generator, keep_periods=True)
    limits = Projection.from_batch(batch, start).distributions(_INFINITY)[:, 0]
    # Rows of the limit that lie in different closed classes have no state in common.
    is_unique = (limits > 0).all(1).any(-1)
    if isinstance(batch, LatentBatch) and not np.allclose(limits, limits[:, :1], atol=1e-9):
        raise ValueError("The limit depends on the first state. Pass start=.")
    if not is_unique.all():
        limit = limits[is_unique.argmin()]
        first, second = np.argwhere(limit @ limit.T == 0)[0]
        raise ValueError(
            f"The limit differs between {batch.states[first]!r} and {batch.states[second]!r}, "
            "so there is no single stationary distribution. Pass start=."
        )
    return batch.label_result(limits[:, 0], "stationary_distribution", {STATE: batch.states})


def _compute_time_outside(projection: Projection, target: np.ndarray) -> np.ndarray:
    return np.where(target, 0.0, projection.totals(_INFINITY, TIME)[:, 0]).sum(-1)
