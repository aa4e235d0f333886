"""Plots of identifiability: modes, their predictions, and prior against posterior."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ..core.dimensions import FROM, SAMPLE, TIME, TO, format_transition
from ..core.seeds import Seed
from ..core.validation import validate_duration
from ..ctmc.generators import get_state_indices
from ..ctmc.quantities.probabilities import transition_matrix
from ..diagnostics.comparison import fit_point_estimate
from ..diagnostics.identifiability.aliases import differs_between_modes
from ..diagnostics.identifiability.estimands import EstimandDraws
from ..results.estimate import Estimate
from ..results.fit_result import Fit, FitResult
from ..results.model_summary import ModelSummary
from ..results.prediction import generator
from . import style
from .estimates import format_mode

MAX_PAIRS = 8
MAX_PANELS = 64
_MAX_LOG_LIKELIHOOD_GAP = 10.0
_MIN_PROBABILITY = 1e-3
_OPTIMUM_STYLE: dict[str, Any] = {"linestyle": "", "color": style.FOREGROUND, "clip_on": False}


def pairs(
    posterior: Fit,
    rates: Sequence[Any] | None = None,
    *,
    optima: Estimate | bool = True,
    random_seed: Seed = 0,
) -> Figure:
    """Plot pairs of rates, with draws coloured by mode and the likelihood's optima marked.

    Parameters
    ----------
    rates : sequence, optional
        Two to eight transitions, as ``(from, to)`` or by their labels in `verdicts`, which may
        also name effects. By default, the four least determined rates, aliased ones first.
    optima : Estimate or bool
        A result of `fit_em` or `fit_mle`, or False for none. By default EM is run, or `fit_mle`
        where EM does not apply. Optima within 10 log-likelihood units of the best are marked, and
        those off the scale are triangles at its edge.
    """
    result = FitResult.from_posterior(posterior)
    estimands = EstimandDraws.from_result(result)
    selected = _select_parameters(estimands, result.mode_labels, rates, 4, MAX_PAIRS)
    if len(selected) < 2:
        raise ValueError("pairs needs at least two parameters. Use bc.plots.prior_posterior.")
    estimate = fit_point_estimate(result.model, random_seed) if optima is True else optima
    rows = list(selected.values())
    # Labels that share a parameter share a row of `estimands`, but not of an estimate's summary.
    label_indices = [estimands.rows.tolist().index(row) for row in rows]
    points = np.empty((0, len(rows)))
    if estimate is not False:
        points = _get_optima(result, estimate)[:, label_indices]
    margins = np.ptp(estimands.draws, axis=1, keepdims=True) * [-0.1, 0.1]
    limits = estimands.to_natural_scale(np.quantile(estimands.draws, [0, 1], axis=1).T + margins)[
        rows
    ]
    draws = estimands.to_natural_scale(estimands.draws)[rows]
    colors = [style.get_color(mode) for mode in result.mode_labels]
    side = len(rows) - 1
    size = (2.4, 2.2) if side > 1 else (6.4, 4)
    figure, grid = style.create_panels(side**2, columns=side, size=size)
    names = [style.wrap_text(name, int(12 * size[1])) for name in selected]
    for (row, column), axes in zip(np.ndindex(side, side), grid, strict=True):
        if column > row:
            axes.remove()
            continue
        pair = [column, row + 1]
        _draw_pair(axes, draws[pair], colors, points[:, pair], limits[pair], size[1] - 0.4)
        axes.set_xlabel(names[column] if row == side - 1 else "")
        axes.set_ylabel(names[row + 1] if column == 0 else "")
    handles = _create_mode_handles(result)
    if isinstance(estimate, Estimate):
        handles[f"{estimate.method} optimum"] = Line2D([], [], marker="x", **_OPTIMUM_STYLE)
    if (points != points.clip(*limits.T)).any():
        handles["off the scale"] = Line2D([], [], marker="^", **_OPTIMUM_STYLE)
    style.add_legend(figure, handles.values(), handles)
    unit = ModelSummary.from_source(result).unit
    figure.suptitle(style.escape_text(f"Posterior draws, with rates per {unit}"))
    return figure


def _draw_pair(
    axes: Axes,
    draws: np.ndarray,
    colors: list[str],
    optima: np.ndarray,
    limits: np.ndarray,
    inches: float,
) -> None:
    axes.scatter(draws[0], draws[1], s=4, c=colors, alpha=0.35, linewidths=0, rasterized=True)
    for optimum in optima:
        clipped = optimum.clip(*limits.T)
        axes.plot(*clipped, marker="x" if (clipped == optimum).all() else "^", **_OPTIMUM_STYLE)
    axes.set(xlim=limits[0], ylim=limits[1])
    style.set_log_scale(axes, "x", inches=inches)
    style.set_log_scale(axes, "y", inches=inches)


def mode_curves(
    posterior: Fit,
    *,
    start: Hashable | None = None,
    horizon: float | None = None,
    **profile: Any,
) -> Figure:
    """Plot each mode's P(t) from one state, with 95% bands. Aliases meet at the observed interval.

    States whose bands stay under 0.001 have no panel.

    Parameters
    ----------
    start : state, optional
        By default, the first that can be left.
    horizon : float, optional
        By default, one and a half times the longest observed interval or, with irregular visits,
        twice the median.
    **profile
        One covariate profile as `at`, and `start_time` or `new_group`, as for `generator`.
    """
    result = FitResult.from_posterior(posterior)
    model = ModelSummary.from_source(result)
    start = model.states[model.transition_indices[:, 0].min()] if start is None else start
    origins = get_state_indices(model.states, start)
    if len(origins) != 1 or isinstance(profile.get("at"), pd.DataFrame):
        raise ValueError("mode_curves needs one state in start=, and one profile as a dict in at=.")
    intervals, interval_label, horizon = _select_intervals(model, horizon)
    times = np.union1d(np.linspace(0, horizon, 80), intervals)
    generators = generator(result, **profile).stack(sample=SAMPLE, create_index=False)
    modes = np.unique(result.mode_labels)
    by_mode = (generators.isel(sample=result.mode_labels == mode) for mode in modes)
    bands = np.array([_compute_bands(draws, origins[0], times) for draws in by_mode])
    destinations = np.flatnonzero(bands.max((0, 1, 3)) >= _MIN_PROBABILITY)
    figure, grid = style.create_panels(len(destinations), sharex=True)
    for axes, destination in zip(grid, destinations, strict=True):
        for mode, (median, *band) in zip(modes, bands[:, :, destination], strict=True):
            style.draw_band(axes, times, band, mode)
            axes.plot(times, median, **style.get_line_style(mode))
        title = format_transition(model.states[origins[0]], model.states[destination])
        style.set_panel_title(axes, title)
        for interval in intervals:
            axes.axvline(interval, color=style.GREY, linestyle="dotted")
    handles = _create_mode_handles(result)
    handles[interval_label] = Line2D([], [], color=style.GREY, linestyle="dotted")
    style.add_legend(figure, handles.values(), handles)
    figure.supxlabel(style.format_time_label(model.unit), fontsize=10)
    figure.supylabel("Probability (median and 95% band)", fontsize=10)
    return figure


def _select_intervals(model: ModelSummary, horizon: float | None) -> tuple[np.ndarray, str, float]:
    """Return the interval lengths to mark, their legend label, and the resolved `horizon`."""
    durations = model.fitted_data.intervals["duration"]
    intervals = np.unique(durations.round(9))
    is_regular = len(intervals) <= 4
    if not is_regular:
        intervals = np.array([durations.median()])
    if horizon is None:
        horizon = intervals.max() * (1.5 if is_regular else 2)
    horizon = validate_duration(horizon, "horizon")
    label = "observed interval" if is_regular else "median interval"
    return intervals[intervals <= horizon], label, horizon


def _compute_bands(generators: xr.DataArray, origin: int, times: np.ndarray) -> np.ndarray:
    """Return the median, lower and upper curves from about 200 draws, by state and time."""
    thinned = generators.isel(sample=slice(None, None, max(generators.sizes["sample"] // 200, 1)))
    curves = transition_matrix(thinned.transpose("sample", ...), times).isel({FROM: origin})
    return np.quantile(curves.transpose("sample", TO, TIME), [0.5, 0.025, 0.975], axis=0)


def prior_posterior(posterior: Fit, rates: Sequence[Any] | None = None) -> Figure:
    """Plot each rate's prior and posterior, both scaled to the same height.

    Parameters
    ----------
    rates : sequence, optional
        As for `pairs`, up to 64. By default every rate, or the 64 least determined.
    """
    result = FitResult.from_fit(posterior)
    estimands = EstimandDraws.from_result(result)
    selected = _select_parameters(estimands, result.mode_labels, rates, MAX_PANELS, MAX_PANELS)
    columns = 4 if len(selected) <= 24 else 7
    figure, grid = style.create_panels(len(selected), columns=columns, size=(2.3, 1.5))
    fills: list[dict[str, Any]] = [
        {"facecolor": style.GREY, "alpha": 0.3},
        {"facecolor": style.get_color(0), "alpha": 0.75},
    ]
    for axes, (name, row) in zip(grid, selected.items(), strict=True):
        samples = (estimands.prior[row], estimands.draws[row])
        for draws, bin_count, fill_style in zip(samples, (30, 50), fills, strict=True):
            counts, edges = np.histogram(draws, bin_count, tuple(np.quantile(draws, [2e-3, 0.998])))
            edges = estimands.links[row].invert(edges)
            axes.stairs(counts / counts.max(), edges, fill=True, **fill_style)
        axes.set(yticks=[], ylim=(0, 1.05))
        style.set_panel_title(axes, name)
        if estimands.links[row].support[0] == 0:
            style.set_log_scale(axes, "x", inches=1.8)
    style.add_legend(figure, [Patch(**fill_style) for fill_style in fills], ["prior", "posterior"])
    unit = ModelSummary.from_source(result).unit
    figure.supxlabel(style.escape_text(f"Rates are per {unit}"), fontsize=10)
    figure.supylabel("Density, scaled to its peak", fontsize=10)
    return figure


def _select_parameters(
    estimands: EstimandDraws, modes: np.ndarray, rates: Any, default_count: int, max_count: int
) -> dict[str, int]:
    """Return the row of each label in `rates`, or else of the least determined rates."""
    rows = dict(zip(estimands.index, estimands.rows.tolist(), strict=True))
    if rates is None:
        variance_ratio = estimands.draws.var(1) / estimands.prior.var(1)
        order = np.lexsort((-variance_ratio, ~differs_between_modes(estimands.draws, modes)))
        selected = {}
        for row in np.sort(order[estimands.kinds[order] == "rate"][:default_count]):
            label, *shared_labels = estimands.index[estimands.rows == row]
            selected[f"{label} (shared)" if shared_labels else label] = row
        return selected
    rates = [rates] if isinstance(rates, str) else rates
    labels = [format_transition(*x) if isinstance(x, tuple | list) else x for x in rates]
    if unknown := [label for label in labels if label not in rows]:
        raise ValueError(f"There is no parameter {unknown[0]!r}; choose from {list(rows)}.")
    if not 0 < len(labels) <= max_count:
        raise ValueError(f"rates must name 1 to {max_count} parameters; got {len(labels)}.")
    return {label: rows[label] for label in labels}


def _get_optima(result: FitResult, estimate: Any) -> np.ndarray:
    """Return a row for each optimum near the maximum, with a column for each row of `verdicts`."""
    labels = _get_labels(result)
    if not isinstance(estimate, Estimate) or _get_labels(FitResult.from_fit(estimate)) != labels:
        raise ValueError("optima must be bc.fit_em or bc.fit_mle of the same model, or False.")
    optima = estimate.optima or (estimate,)
    cutoff = optima[0].log_likelihood - _MAX_LOG_LIKELIHOOD_GAP
    return np.array([x.summary()["estimate"] for x in optima if x.log_likelihood > cutoff])


def _get_labels(result: FitResult) -> list[list[str]]:
    """Return the reported parameters' labels, which exclude a prior's hyperparameters."""
    return [x[x.dims[-1]].values.tolist() for x in result.reported_variables.values()]


def _create_mode_handles(result: FitResult) -> dict[str, Any]:
    """Return a legend handle for each mode that has draws, by label."""
    if result.modes["mass"].size == 1:
        return {"posterior": Patch(facecolor=style.get_color(0))}
    return {
        format_mode(result, mode): Patch(facecolor=style.get_color(mode))
        for mode in np.unique(result.mode_labels)
    }
