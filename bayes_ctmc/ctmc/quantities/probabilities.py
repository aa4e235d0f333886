"""State occupancy, survival and first-passage probabilities.

Times are in the generator's unit. A scalar gives no time dimension, a sequence adds `time`, and
``np.inf`` gives the limit. Rates that change by period advance with time.
"""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ...core.dimensions import FROM, STATE, TIME, TO
from ...core.units import DAYS_PER_UNIT, get_unit_ratio, normalize_unit
from ..generator_batch import GeneratorBatch, Start
from ..generators import Matrix
from .projection import Projection, parse_times

MAX_CURVE_STEPS = 100_000


def transition_matrix(generator: Matrix, time: ArrayLike) -> xr.DataArray:
    """The probability of being in `to_state` after `time`, from each `from_state`: exp(tQ).

    Examples
    --------
    >>> transition_matrix([[-0.4, 0.4], [0.2, -0.2]], time=2).values.round(4)
    array([[0.5341, 0.4659],
           [0.2329, 0.7671]])
    """
    batch = GeneratorBatch.from_generator(generator)
    times, coordinate = parse_times(time)
    values = Projection.from_batch(batch).distributions(times)
    dims = {TIME: coordinate, FROM: batch.states, TO: batch.states}
    return batch.label_result(values, "transition_matrix", dims)


def occupancy(generator: Matrix, time: ArrayLike, *, start: Start) -> xr.DataArray:
    """The proportion of a cohort in each `state` at `time`.

    Parameters
    ----------
    start : state, or mapping or vector of probabilities
        Where the cohort is at time 0.

    Examples
    --------
    >>> occupancy([[-0.4, 0.4], [0.2, -0.2]], 2, start=[0.5, 0.5]).values.round(4)
    array([0.3835, 0.6165])
    """
    batch = GeneratorBatch.from_generator(generator)
    times, coordinate = parse_times(time)
    if start is None:
        raise ValueError(f"`start` must be one of {batch.states}, or a probability for each.")
    values = Projection.from_batch(batch, start).distributions(times)
    return batch.label_result(values, "occupancy", {TIME: coordinate, STATE: batch.states})


def survival(
    generator: Matrix, time: ArrayLike, *, start: Start | None = None, target: Any = None
) -> xr.DataArray:
    """The probability of not having entered `target` by `time`.

    Parameters
    ----------
    start : state, or mapping or vector of probabilities, optional
        By default there is a curve for each `from_state`.
    target : state or list of states, optional
        The states that end survival; by default the absorbing ones. Add the progressed states
        for progression-free survival.

    Examples
    --------
    >>> survival([[-0.1, 0.1], [0, 0]], [1, 10], start=0).values.round(4)
    array([0.9048, 0.3679])
    """
    batch = GeneratorBatch.from_generator(generator)
    times, coordinate = parse_times(time)
    is_stopped = None if target is None else batch.get_state_mask(target)
    is_target = batch.absorbing() if is_stopped is None else is_stopped
    if not is_target.any():
        raise ValueError(
            f"No state is absorbing, so name those that end survival with target=. "
            f"The states are {batch.states}."
        )
    values = Projection.from_batch(batch, start, is_stopped).compute_probability(times, ~is_target)
    dims = {TIME: coordinate, FROM: batch.get_origin_labels(start)}
    return batch.label_result(values, "survival", dims)


def first_passage_probabilities(
    generator: Matrix, time: ArrayLike = np.inf, *, start: Start | None = None
) -> xr.DataArray:
    """The probability of having been in `to_state` by `time`; by default, ever.

    The starting state counts, so the diagonal is one. `start` replaces `from_state`.

    Examples
    --------
    >>> Q = [[-3, 1, 2], [0, -1, 1], [0, 0, 0]]
    >>> first_passage_probabilities(Q, start=0).values.round(4)
    array([1.    , 0.3333, 1.    ])
    """
    batch = GeneratorBatch.from_generator(generator)
    times, coordinate = parse_times(time)
    columns = [
        Projection.from_batch(batch, start, target).compute_probability(times, target)
        for target in np.eye(batch.n, dtype=bool)
    ]
    dims = {TIME: coordinate, FROM: batch.get_origin_labels(start), TO: batch.states}
    return batch.label_result(np.stack(columns, -1), "first_passage_probabilities", dims)


def default_curve(
    generator: Matrix,
    horizon: float,
    *,
    default: Any = None,
    step: float | None = None,
    start: Start | None = None,
) -> xr.DataArray:
    """The probability of first entering default, step by step up to `horizon`.

    Parameters
    ----------
    default : state or list of states, optional
        Needed unless exactly one state is absorbing. Only the first entry counts.
    step : float, optional
        In the generator's unit; a month by default. The last step ends at `horizon`.
    start : state, or mapping or vector of probabilities, optional
        By default there is a curve for each `from_state` that is not in default.

    Returns
    -------
    DataArray
        `time` is the end of each step. Along `curve`, "cumulative" is the probability of default
        by then, and "marginal" that of default within the step, as seen from time 0.

    Examples
    --------
    >>> curve = default_curve([[-0.1, 0.1], [0, 0]], horizon=2, step=1, start=0)
    >>> curve.sel(curve="marginal").values.round(4)
    array([0.0952, 0.0861])
    """
    batch = GeneratorBatch.from_generator(generator)
    target = batch.absorbing().all(0) if default is None else batch.get_state_mask(default)
    if target.all() or not target.any() or (default is None and target.sum() > 1):
        raise ValueError(f"Select the default state from {batch.states} with default=.")
    times = _build_curve_times(horizon, step, batch.frame.attrs.get("unit"))
    projection = Projection.from_batch(batch, start, target)
    cumulative = projection.compute_probability(np.append(0.0, times), target)
    origins = batch.get_origin_labels(start)
    if origins is not None:
        cumulative = cumulative[..., ~target]
        origins = [origins[index] for index in np.flatnonzero(~target)]
    values = np.stack([cumulative[:, 1:], np.maximum(np.diff(cumulative, axis=1), 0.0)], 1)
    dims = {"curve": ["cumulative", "marginal"], TIME: times, FROM: origins}
    return batch.label_result(values, "default_curve", dims)


def _build_curve_times(horizon: float, step: float | None, unit: str | None) -> np.ndarray:
    if step is None:
        if unit is None or normalize_unit(unit) not in DAYS_PER_UNIT:
            raise ValueError(
                "Monthly steps need a known time unit. Pass step=, or label the generator with "
                "as_generator(..., unit='year')."
            )
        step = get_unit_ratio("month", unit)
    if not (0 < horizon < np.inf and 0 < step < np.inf and horizon / step <= MAX_CURVE_STEPS):
        raise ValueError(
            f"`horizon` and `step` must be positive and give at most {MAX_CURVE_STEPS:,} steps, "
            f"but are {horizon:g} and {step:g}."
        )
    step_count = max(1, int(np.ceil(horizon / step - 1e-9)))
    # Dividing keeps whole years exact, so that they can be selected by label.
    return np.append(np.arange(1, step_count) / (1 / step), horizon)
