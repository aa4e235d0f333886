"""Each transition's rate against time or age."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ..core.dimensions import PROFILE, TIME, TRANSITION
from ..core.links import LOG
from ..core.seeds import Seed
from ..model.model import Model
from ..model.predictors.time_dependence import AXIS
from .fit_result import Fit, FitResult
from .generator_table import GeneratorPredictor
from .profiles import Profiles, resolve_profiles

_DEFAULT_POINT_COUNT = 100


def predict_rates(
    fit: Fit,
    times: ArrayLike | None = None,
    *,
    at: Profiles = None,
    start_time: float | None = None,
    max_age: float | None = None,
    new_group: bool = False,
    random_seed: Seed = None,
) -> xr.DataArray:
    """The rate of each transition at some times or ages, in each draw or in a point estimate.

    Parameters
    ----------
    times : sequence of float, optional
        Values of the model's axis, which ``attrs["axis"]`` names: that of `time_dependence`, or
        else the first covariate that advances, or else the data's time. By default there are
        100, across the follow-up.
    at, start_time, max_age, new_group, random_seed
        As in `generator`. A profile needs no value for the axis. Anything else that advances
        does so in step with the axis, from the profile's value of it or else the data's least.

    Returns
    -------
    DataArray
        With dimensions (chain, draw, [profile], time, transition), in the data's unit. With
        `classes` or `frailty`, the rates are for the fastest class and the median frailty.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[8, 2], [0, 0]], interval=1, unit="year")
    >>> predict_rates(bc.fit_mle(bc.Model(counts, [(0, 1)])), [0, 1]).values.round(3)
    array([[0.223],
           [0.223]])
    """
    result = FitResult.from_fit(fit)
    model = result.model
    predictor = GeneratorPredictor.from_options(result, max_age, new_group, random_seed)
    timeline = predictor.timeline
    column = None if timeline.has_time_axis else next(iter(timeline.clocks.columns), None)
    rate = 1.0 if column is None else timeline.clocks.rates[0]
    lower, upper = _find_axis_range(model, column, rate)
    points = _parse_points(times, lower, upper)
    defaults = {} if column is None else {column: lower}
    defaults |= {
        name: lower
        for name in timeline.time_columns
        if column is None and name in timeline.clocks.columns and start_time is None
    }
    profiles, start_times = resolve_profiles(
        model, _add_defaults(at, defaults), start_time=start_time, new_group=new_group
    )
    origins = start_times if column is None else profiles[column].to_numpy(float)
    horizons = predictor.compute_horizons(profiles, start_times)
    elapsed = (points - origins[:, None]) / rate
    owners = np.repeat(np.arange(len(profiles)), len(points))
    rows, periods = predictor.advance_profiles(
        profiles, start_times, horizons, owners, elapsed.ravel()
    )
    if timeline.dependence:
        # The sum of a start and a negative delay loses the digits of a time near zero.
        is_advancing = (elapsed < horizons[:, None]).ravel()
        rows[AXIS] = np.where(is_advancing, np.tile(points, len(profiles)), rows[AXIS])
    count = int((model.state_space.destinations < model.state_space.user_state_count).sum())
    rates = LOG.invert(predictor.compute_log_rates(rows, periods)[..., :count])
    coords = {str(name): result.values.get_index(name) for name in result.values.dims[:-1]}
    coords[PROFILE] = profiles.index.to_flat_index().rename(PROFILE)
    coords |= {TIME: pd.Index(points), TRANSITION: pd.Index(model.state_space.labels[:count])}
    attrs = {"unit": model.data.unit, "axis": column or next(iter(timeline.time_columns), TIME)}
    values = rates.reshape([len(labels) for labels in coords.values()])
    curves = xr.DataArray(
        values, coords, list(coords), "rate", attrs | {"data_range": [lower, upper]}
    )
    return curves if isinstance(at, pd.DataFrame) else curves.isel({PROFILE: 0}, drop=True)


def _find_axis_range(model: Model, column: str | None, rate: float) -> tuple[float, float]:
    """Return the range of a covariate, or of time, over the intervals at risk."""
    data = model.fitted_data
    is_at_risk = model.likelihood.constraints.origins @ model.state_space.is_transient
    starts = (
        data.intervals["start"].fillna(0) if column is None else data.covariates[column]
    ).to_numpy(float)
    ends = starts + rate * data.intervals["duration"].to_numpy()
    return float(starts[is_at_risk].min()), float(ends[is_at_risk].max())


def _parse_points(times: ArrayLike | None, lower: float, upper: float) -> np.ndarray:
    """The default points are the middles of equal bins, since a rate may be infinite at zero."""
    if times is None:
        return (
            lower + (upper - lower) * (np.arange(_DEFAULT_POINT_COUNT) + 0.5) / _DEFAULT_POINT_COUNT
        )
    points = np.atleast_1d(times)
    if (
        points.dtype.kind not in "iuf"
        or points.ndim > 1
        or not points.size
        or not np.isfinite(points).all()
    ):
        raise ValueError(f"`times` must be a sequence of finite numbers; got {times!r}.")
    return points.astype(float)


def _add_defaults(at: Profiles, defaults: Mapping[str, Any]) -> Profiles:
    if isinstance(at, pd.DataFrame):
        return at.assign(**{name: value for name, value in defaults.items() if name not in at})
    if at is None or isinstance(at, Mapping | pd.Series):
        return {**defaults, **({} if at is None else dict(at))}
    return at
