"""Each transition's rate against time or age."""

from collections.abc import Collection
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ..core.dimensions import PROFILE, TIME, TRANSITION
from ..core.text import normalize_name
from ..inference.confidence_intervals import draw_estimates
from ..results.estimate import Estimate
from ..results.fit_result import Fit, FitResult
from ..results.model_summary import ModelSummary
from ..results.rate_curves import predict_rates
from . import style
from .panel_grid import PanelGrid, validate_axis
from .time_curves import LEVEL, compute_quantiles, draw_curves

_MAX_DRAWS = 1000
# Each panel spans at least this ratio, so that a constant rate does not look variable.
_MIN_RATIO = 3.0


def plot_rate_curves(
    fit: Fit,
    times: ArrayLike | None = None,
    *,
    transitions: Collection[Any] | None = None,
    probability: float = 0.95,
    log: bool = True,
    **profile: Any,
) -> Figure:
    """Plot each rate against time or age, with a pointwise band. Grey is beyond the data.

    It serves `time_dependence`, `change_points` and a covariate that advances, such as age.

    Parameters
    ----------
    fit : posterior or Estimate
        An estimate has a confidence band if it is from `fit_mle` and has no flags.
    times : sequence of float, optional
        The times or ages, as for `bc.predict_rates`. By default they span the follow-up.
    transitions : list, optional
        Those that get a panel; by default all.
    probability : float
        Of the band.
    log : bool
        Use a log scale, on which a Gompertz rate is a straight line.
    **profile
        `at`, `start_time`, `max_age` and `new_group`, as for `bc.predict_rates`. A DataFrame in
        `at` gives a line for each profile.
    """
    result = FitResult.from_fit(fit)
    model = ModelSummary.from_source(result)
    if times is None:
        times = _choose_times(result, model, profile)
    indices = [model.get_transition_index(x, "transitions") for x in transitions or ()]
    quantiles, band = _compute_bands(fit, times, indices or slice(None), probability, profile)
    validate_axis(quantiles, TIME, "plot_rate_curves")
    grid = PanelGrid.from_quantity(quantiles, [TRANSITION], sharey=False)
    by = PROFILE if PROFILE in quantiles.dims else None
    draw_curves(grid, quantiles.sortby(TIME), TIME, by, log=False)
    for index, axes in enumerate(grid.panels):
        _shade_extrapolation(axes, quantiles.attrs["data_range"])
        _set_rate_scale(axes, quantiles.isel({TRANSITION: index}), log, len(grid.panels))
    axis = str(quantiles.attrs["axis"])
    is_age = axis in model.advancing_covariates or "age" in normalize_name(axis).split()
    xlabel = (
        style.escape_text(axis[0].upper() + axis[1:])
        if is_age
        else style.format_time_label(model.unit)
    )
    grid.label_axes(xlabel, f"Rate per {model.unit}\n{band}".strip())
    return grid.figure


def _choose_times(result: FitResult, model: ModelSummary, profile: dict[str, Any]) -> np.ndarray:
    """Return the default times, and one on each side of a change point to make its step upright."""
    rates = predict_rates(result.with_values(result.value_rows[:1]), **profile)
    times = rates[TIME].values
    steps = np.add.outer(model.change_points, [-1e-9 * np.ptp(times), 0]).ravel()
    return np.union1d(times, steps[(steps > times[0]) & (steps < times[-1])])


def _compute_bands(
    fit: Fit, times: ArrayLike, indices: Any, probability: float, profile: dict[str, Any]
) -> tuple[xr.DataArray, str]:
    def predict(source: Fit) -> xr.DataArray:
        return predict_rates(source, times, **profile).isel({TRANSITION: indices})

    if not isinstance(fit, Estimate):
        result = FitResult.from_fit(fit)
        return compute_quantiles(
            predict(result.with_values(result.get_spaced_rows(_MAX_DRAWS))), probability
        )
    if fit.covariance is None or fit.flags:
        return compute_quantiles(predict(fit), probability)
    quantiles, _ = compute_quantiles(predict(draw_estimates(fit, draws=_MAX_DRAWS)), probability)
    quantiles[{LEVEL: 0}] = predict(fit).variable
    return quantiles, f"(estimate and {100 * probability:g}% confidence band)"


def _shade_extrapolation(axes: Axes, data_range: list[float]) -> None:
    limits = axes.get_xlim()
    for start, end in ((limits[0], data_range[0]), (data_range[1], limits[1])):
        if start < end:
            axes.axvspan(start, end, color=style.GRID, alpha=0.6, linewidth=0, zorder=0)
    axes.set_xlim(limits)


def _set_rate_scale(axes: Axes, quantiles: xr.DataArray, log: bool, panel_count: int) -> None:
    """Start a linear axis at zero. A log axis leaves out the far tail of a band."""
    values = quantiles.where(np.isfinite(quantiles) & (quantiles > 0))
    if not log or values.isnull().all():
        axes.set_ylim(bottom=0)
        return
    central = values.isel({LEVEL: 0})
    low = np.fmax(values.min().item(), central.min().item() / 100)
    high = np.fmin(values.max().item(), central.max().item() * 100)
    margin = max(np.sqrt(_MIN_RATIO * low / high), 1.1)
    axes.set_ylim(low / margin, high * margin)
    style.set_log_scale(axes, "y", inches=3.5 if panel_count == 1 else 2.2)
