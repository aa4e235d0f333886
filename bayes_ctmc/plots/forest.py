"""The forest plot of rates, hazard ratios and other parameters."""

import math
from collections.abc import Collection, Mapping
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..core.dimensions import format_transition
from ..core.text import format_interval
from ..results.estimate import Estimate
from ..results.fit_result import FitResult
from ..results.model_summary import ModelSummary
from . import style
from .effect_groups import group_effects
from .estimates import BOUNDS, QUARTILES, find_caveats, tabulate_estimate, tabulate_modes

MAX_ROWS = 1000
_ROWS_PER_PANEL = 60
_AXIS_INCHES = 3.0
_RATIO_VARIABLES = ("hazard_ratio", "odds_ratio")
# An interval with a caveat, or whose bounds have a ratio over _MAX_INTERVAL_RATIO, may extend the
# axis by _MAX_EXTENSION. Beyond that it ends in an arrow.
_MAX_INTERVAL_RATIO = 1e4
_MAX_EXTENSION = 30.0


def rates(
    posterior: Any,
    *,
    variable: str = "rate",
    probability: float = 0.95,
    increments: Mapping[str, float] | None = None,
    select: Collection[Any] | None = None,
    verdicts: pd.DataFrame | bool = True,
) -> Figure:
    """Draw a forest plot, with each estimate and its interval printed beside it.

    A posterior gives the median, the central half and an equal-tailed interval, with a row for each
    mode where modes disagree. An open symbol marks an estimate that rests on the prior, or that
    maximum likelihood flags, and a footnote says why. An interval off the scale ends in an arrow.

    Parameters
    ----------
    posterior : DataTree or Estimate
        A posterior, or the result of `sample_prior`, `fit_mle` or `fit_em`.
    variable : str
        "rate", "hazard_ratio", "odds_ratio", "probability", "sojourn", "heterogeneity" or
        "group_sd". Ratios are grouped by covariate.
    probability : float
        Of the interval.
    increments : dict, optional
        By numeric covariate, the increase to which its ratios refer, such as ``{"age": 10}``.
    select : list, optional
        The transitions or covariates to show. By default, all.
    verdicts : DataFrame or bool
        The result of `bc.verdicts`, if already computed, or False to mark nothing.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    >>> figure = bc.plots.rates(bc.sample_prior(bc.Model(counts), random_seed=1))
    >>> [label.get_text() for label in figure.axes[0].get_yticklabels()]
    ['0 -> 1', '1 -> 0']
    """
    result = FitResult.from_fit(posterior)
    model = ModelSummary.from_source(result)
    _validate_variable(result, variable, increments)
    if "draw" in result.values.dims:
        table = tabulate_modes(result, variable, probability)
        caveats = find_caveats(result, variable, verdicts)
        table["caveat"] = [caveats.get(label, "") for label in table.index]
        summary = "Median" if "mode" in result.sample_stats else "Prior median"
        header = f"{summary} ({100 * probability:g}% CrI)"
        footnote_title = "Open symbols rest on the prior"
    elif isinstance(posterior, Estimate):
        table = tabulate_estimate(posterior, variable, probability)
        has_intervals = posterior.covariance is not None
        header = f"Estimate ({100 * probability:g}% CI)" if has_intervals else "Estimate"
        footnote_title = "Not at an interior maximum"
    else:
        raise ValueError("posterior must be a posterior, a prior sample or an Estimate.")
    table = table.assign(column="", heading="")
    if variable in _RATIO_VARIABLES:
        table = group_effects(table, model, increments or {})
    table = _select_rows(table, select)
    letters = dict(zip(filter(None, table["caveat"].unique()), ascii_lowercase, strict=False))
    table["letter"] = [letters.get(caveat, "") for caveat in table["caveat"]]
    figure = _draw_figure(table, variable, header, _format_axis_label(model, variable))
    if letters:
        notes = "; ".join(
            f"[{letter}]\N{NO-BREAK SPACE}{caveat}" for caveat, letter in letters.items()
        )
        style.add_footnote(figure, f"{footnote_title}: {notes}.")
    return figure


def _validate_variable(result: FitResult, variable: str, increments: Any) -> None:
    variables = list(result.reported_variables)
    if variable not in variables:
        raise ValueError(f"variable must be one of {variables}; got {variable!r}.")
    if variable == "outcome":
        raise ValueError("Outcome parameters have no common scale; use az.plot_forest.")
    if increments is not None and not isinstance(increments, Mapping):
        raise ValueError(f"increments must be a dict such as {{'age': 10}}; got {increments!r}.")
    if increments and variable not in _RATIO_VARIABLES:
        raise ValueError(f"increments needs variable='hazard_ratio'; got {variable!r}.")


def _select_rows(table: pd.DataFrame, select: Collection[Any] | None) -> pd.DataFrame:
    """Keep the rows that match a selected label, if any, and a selected covariate, if any."""
    keys = [select] if isinstance(select, str) else select or ()
    names = {format_transition(*x) if isinstance(x, tuple | list) else x for x in keys}
    covariates = table["column"].str.partition("[")[0]
    choices = [x for x in dict.fromkeys([*covariates, *table.index]) if x]
    if unknown := names - set(choices):
        raise ValueError(f"select names {unknown.pop()!r}; choose from {choices}.")
    masks = [table.index.isin(names), covariates.isin(names).to_numpy()]
    table = table[np.all([mask | ~mask.any() for mask in masks], axis=0)]
    if not 0 < len(table) <= MAX_ROWS:
        raise ValueError(
            f"A forest plot needs 1 to {MAX_ROWS:,} rows; got {len(table):,}. Change select=."
        )
    return table


def _format_axis_label(model: ModelSummary, variable: str) -> str:
    labels = {
        "rate": f"Rate per {model.unit} {model.baseline_description}".strip(),
        "sojourn": "Shape, or relative rate of a phase",
        "heterogeneity": "Probability, rate ratio or frailty sd",
        "group_sd": f"Standard deviation of log rates across {model.pooling}",
    }
    return labels.get(variable, variable.replace("_", " ").capitalize())


def _draw_figure(table: pd.DataFrame, variable: str, header: str, axis_label: str) -> Figure:
    """Draw the table in one panel, or in up to four if it is long."""
    labels = [", ".join(filter(None, x)) for x in zip(table.index, table["mode"], strict=True)]
    numbers = [
        format_interval(*bounds, null=float(variable != "rate")) + (letter and f" [{letter}]")
        for *bounds, letter in table[[*BOUNDS, "letter"]].itertuples(index=False)
    ]
    table = table.assign(label=labels, number=numbers)
    is_log = variable != "probability" and not (table[BOUNDS] < 0).any(axis=None)
    limits = _compute_limits(table, is_log, includes_one=variable in _RATIO_VARIABLES)
    count = min(math.ceil(len(table) / _ROWS_PER_PANEL), 4)
    figure, grid = style.create_panels(count)
    heights = []
    for axes, rows in zip(grid, np.array_split(np.arange(len(table)), count), strict=True):
        heights.append(_draw_panel(axes, table.iloc[rows], limits, header))
        if variable in _RATIO_VARIABLES:
            axes.axvline(1, color=style.GREY, linewidth=1, zorder=1)
        axes.set_xlim(*limits)
        axes.set_xlabel(style.wrap_text(axis_label, 45), fontsize=9)
        if is_log:
            style.set_log_scale(axes, "x", inches=_AXIS_INCHES)
    for axes in grid:
        axes.set_ylim(max(heights), 0)
    # The gap keeps one panel's numbers apart from the next one's labels.
    style.update_layout(figure, wspace=0.1)
    style.fit_figure(figure, grid, _AXIS_INCHES + (0.5 if count > 1 else 0), max(heights))
    return figure


def _compute_limits(table: pd.DataFrame, is_log: bool, includes_one: bool) -> np.ndarray:
    """Return x limits for each informative interval, and each estimate that has an interval."""
    values = table[BOUNDS].to_numpy(float)
    if not is_log:
        low, high = min(np.nanmin(values), 0), np.nanmax(values)
        return np.array([low - 0.02 * (high - low), high + 0.04 * (high - low)])
    logs = np.log(np.where((values > 0) & np.isfinite(values), values, np.nan))
    is_wide = logs[:, 2] - logs[:, 1] > np.log(_MAX_INTERVAL_RATIO)
    is_required = np.repeat(((table["caveat"] == "").to_numpy() & ~is_wide)[:, None], 3, axis=1)
    is_required[:, 0] |= table["lower"].notna()
    required = logs[is_required & np.isfinite(logs)]
    if includes_one or not required.size:
        required = np.append(required, 0)
    reach = np.log(_MAX_EXTENSION)
    shown = np.r_[required, logs[np.isfinite(logs)]]
    shown = shown.clip(required.min() - reach, required.max() + reach)
    margin = 0.05 * np.ptp(shown) or 0.5
    return np.exp([shown.min() - margin, shown.max() + margin])


def _draw_panel(axes: Axes, table: pd.DataFrame, limits: np.ndarray, header: str) -> float:
    """Draw the rows with their headings and numbers, and return their height in inches."""
    positions, height = style.set_grouped_rows(axes, table["label"], table["heading"])
    _draw_intervals(axes, table, positions, limits)
    text_style: dict[str, Any] = {"textcoords": "offset points", "size": 9, "va": "center"}
    for text, position in zip(table["number"], positions, strict=True):
        axes.annotate(text, (1, position), (10, 0), axes.get_yaxis_transform(), **text_style)
    axes.annotate(header, (1, 1), (10, 7), "axes fraction", weight="bold", **text_style)
    return height


def _draw_intervals(
    axes: Axes, table: pd.DataFrame, positions: np.ndarray, limits: np.ndarray
) -> None:
    color = style.get_color(0)
    estimate, lower, upper = table[BOUNDS].to_numpy(float).T
    axes.hlines(positions, lower.clip(*limits), upper.clip(*limits), color=color, linewidth=1.1)
    quartiles = table[QUARTILES].to_numpy(float).T.clip(*limits)
    axes.hlines(positions, *quartiles, color=color, linewidth=2.8)
    faces = np.where(table["caveat"] == "", color, "white").tolist()
    axes.scatter(estimate, positions, 28, faces, edgecolors=color, zorder=3)
    for limit, is_beyond, marker in (
        (limits[0], np.fmin(estimate, lower) < limits[0], "<"),
        (limits[1], np.fmax(estimate, upper) > limits[1], ">"),
    ):
        rows = positions[is_beyond]
        if rows.size:
            axes.plot(np.full(rows.size, limit), rows, marker, ms=5, color=color, clip_on=False)
