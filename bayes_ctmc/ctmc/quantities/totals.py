"""Expected time in states and transition counts, up to a horizon and with discounting."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ...core.dimensions import FROM, TIME, TO
from ...core.units import get_unit_ratio
from ...kernels import propagation
from ...kernels.propagation import ENTRIES, TRANSITIONS
from ..generator_batch import GeneratorBatch, Start
from ..generators import Matrix
from .projection import Projection, parse_times

ORIGIN = "origin"
DESTINATION = "destination"


def time_in_state(
    generator: Matrix,
    horizon: ArrayLike = np.inf,
    *,
    discount: float = 0.0,
    start: Start | None = None,
) -> xr.DataArray:
    """The expected time in `to_state` up to `horizon`, from each `from_state`.

    This is the exact integral of (1 + discount)^-years P(t), in the generator's unit. Without
    horizon or discount it is infinite for the states in which the chain can end.

    Parameters
    ----------
    horizon : float or sequence of float
        In the generator's unit. A sequence adds a `time` dimension.
    discount : float
        The annual rate, such as 0.035, whatever the generator's unit.
    start : state, or mapping or vector of probabilities, optional
        Replaces the `from_state` dimension, and is much quicker.

    Examples
    --------
    >>> from bayes_ctmc import as_generator
    >>> Q = as_generator([[-0.1, 0.1], [0, 0]], ["alive", "dead"], "year")
    >>> time_in_state(Q, discount=0.035, start="alive").values.round(4)
    array([ 7.4404, 21.6282])
    """
    return _compute_total(generator, horizon, discount, start, propagation.TIME, "time_in_state")


def expected_visits(
    generator: Matrix,
    horizon: ArrayLike = np.inf,
    *,
    discount: float = 0.0,
    start: Start | None = None,
) -> xr.DataArray:
    """The expected number of entries to `to_state` up to `horizon`, from each `from_state`.

    The initial state is not counted. The options are those of `time_in_state`.

    Examples
    --------
    >>> expected_visits([[-2, 1, 1], [1, -1, 0], [0, 0, 0]], start=0).values
    array([1., 1., 1.])
    """
    return _compute_total(generator, horizon, discount, start, ENTRIES, "expected_visits")


def expected_transitions(
    generator: Matrix,
    horizon: ArrayLike = np.inf,
    *,
    discount: float = 0.0,
    start: Start | None = None,
) -> xr.DataArray:
    """The expected number of transitions from `origin` to `destination` up to `horizon`.

    Each one is discounted from the moment it happens. `from_state` is the state at time 0,
    unless `start` is given. The options are those of `time_in_state`.

    Examples
    --------
    >>> counts = expected_transitions([[-0.1, 0.1], [0, 0]], horizon=1, start=0)
    >>> round(1000 * float(counts.sel(origin=0, destination=1)), 2)
    95.16
    """
    return _compute_total(generator, horizon, discount, start, TRANSITIONS, "expected_transitions")


def compute_discount_rate(discount: float, unit: str | None) -> float:
    """Return the continuous rate per `unit` that equals an annual `discount`."""
    if np.ndim(discount) or not 0 <= discount < 1:
        raise ValueError(f"`discount` is an annual rate in [0, 1), like 0.035; got {discount!r}.")
    if discount == 0:
        return 0.0
    if unit is None:
        raise ValueError(
            "The discount is annual, so the generator needs a time unit: "
            "use as_generator(..., unit='year')."
        )
    return float(np.log1p(discount)) * get_unit_ratio(unit, "year")


def _compute_total(
    generator: Matrix,
    horizon: ArrayLike,
    discount: float,
    start: Start | None,
    total_kind: int,
    name: str,
) -> xr.DataArray:
    batch = GeneratorBatch.from_generator(generator)
    horizons, coordinate = parse_times(horizon, "horizon")
    rate = compute_discount_rate(discount, batch.frame.attrs.get("unit"))
    values = Projection.from_batch(batch, start).totals(horizons, total_kind, rate)
    state_dims = (ORIGIN, DESTINATION) if total_kind == TRANSITIONS else (TO,)
    dims = {TIME: coordinate, FROM: batch.get_origin_labels(start)}
    return batch.label_result(values, name, dims | dict.fromkeys(state_dims, batch.states))
