"""The data against the model's replicates, and the posterior against point estimates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..core.dimensions import STATE, TIME, format_transition
from ..diagnostics.comparison import compare_estimates
from ..diagnostics.predictive import is_outside_interval
from ..results.fit_result import Fit, FitResult
from ..results.model_summary import ModelSummary
from . import style
from .effect_groups import find_column

MAX_ROWS = 60
_AXIS_INCHES = 4.6
_MAX_RATIO_PANELS = 8
_RATIO_LABEL = "Hazard ratio"
_INTERVAL_STYLE: dict[str, Any] = {"color": style.get_color(5), "linewidth": 6}


def counts(table: pd.DataFrame) -> Figure:
    """Plot observed transition counts against their replicates, from `bc.predictive_counts`.

    Of a long table, the 60 counts that fit worst are shown.
    """
    worst = table.iloc[np.sort(np.argsort(table["p_value"].to_numpy(), kind="stable")[:MAX_ROWS])]
    figure, axes = style.create_figure()
    labels = [
        format_transition(*pair) + (", exact" if "exact" in scheme else "")
        for scheme, *pair in worst.index
    ]
    rows, height = style.set_grouped_rows(axes, labels)
    handles: dict[str, Any] = {}
    handles["replicated"] = axes.hlines(rows, worst["lower"], worst["upper"], **_INTERVAL_STYLE)
    is_outlier = is_outside_interval(worst)
    for label, mask, color, marker in (
        ("observed", ~is_outlier, style.FOREGROUND, "o"),
        ("observed, outside", is_outlier, style.get_color(1), "X"),
    ):
        if mask.any():
            observed = worst["observed"][mask]
            handles[label] = axes.scatter(observed, rows[mask], 22, color, marker=marker, zorder=3)
    axes.grid(axis="y", color=style.GRID, linestyle="dotted")
    _set_square_root_scale(axes, max(worst["upper"].max(), worst["observed"].max(), 1))
    axes.set_xlabel("Number of transitions (square-root scale)")
    if len(worst) < len(table):
        axes.set_title(f"The {len(worst)} of {len(table)} counts that fit worst", fontsize=10)
    style.fit_figure(figure, [axes], _AXIS_INCHES, height)
    style.add_legend(figure, handles.values(), handles, reserved_inches=0)
    return figure


def _set_square_root_scale(axes: Axes, maximum: float) -> None:
    functions = (lambda x: np.sign(x) * np.sqrt(abs(x)), lambda x: x * abs(x))
    axes.set_xscale("function", functions=functions)
    ticks = np.round(maximum * np.linspace(0, 0.95, 5) ** 2)
    axes.set_xticks(np.unique([float(f"{tick:.1g}") for tick in ticks]))
    axes.set_xlim(-0.0005 * maximum, 1.08 * maximum)


def prevalence(table: pd.DataFrame) -> Figure:
    """Plot observed prevalence against its replicates, from `bc.predictive_prevalence`."""
    states = table.index.unique(STATE)
    figure, panels = style.create_panels(len(states), sharex=True)
    for state, axes in zip(states, panels, strict=True):
        rows = table[table.index.get_level_values(STATE) == state]
        times = rows.index.get_level_values(TIME)
        band = axes.vlines(times, rows["lower"], rows["upper"], **_INTERVAL_STYLE)
        (line,) = axes.plot(times, rows["expected"], color=style.get_color(0), linewidth=1)
        points = axes.scatter(times, rows["observed"], color=style.FOREGROUND, s=16, zorder=3)
        style.set_panel_title(axes, state)
    figure.supxlabel(style.format_time_label(table.attrs.get("unit")), fontsize=10)
    figure.supylabel("Proportion of the cohort", fontsize=10)
    style.add_legend(figure, [band, line, points], ["replicated", "expected", "observed"])
    return figure


def survival(table: pd.DataFrame) -> Figure:
    """Plot the Kaplan-Meier estimate against its replicates, from `bc.predictive_survival`."""
    figure, axes = style.create_figure(size=(7.5, 4))
    times = table.index.to_numpy()
    band = axes.fill_between(
        times, table["lower"], table["upper"], color=style.get_color(5), alpha=0.5, linewidth=0
    )
    (line,) = axes.plot(times, table["expected"], color=style.get_color(0), linewidth=1)
    points = axes.scatter(times, table["observed"], color=style.FOREGROUND, s=16, zorder=3)
    axes.set_xlabel(style.format_time_label(table.attrs.get("unit")))
    axes.set_ylabel("Proportion not absorbed")
    style.add_legend(figure, [band, line, points], ["replicated", "expected", "Kaplan-Meier"])
    return figure


def comparison(
    posterior: Fit, estimates: Mapping[str, Any] | None = None, **options: Any
) -> Figure:
    """Plot posterior intervals beside point estimates; the arguments are `bc.compare_estimates`'s.

    Rates have one panel, and each covariate's hazard ratios another. A thin line spans the
    estimates from other starts. An estimate off the scale is an arrow.
    """
    table = compare_estimates(posterior, estimates, **options)
    entries = table.index.unique("entry")
    if len(entries) > 10 * MAX_ROWS:
        raise ValueError(f"{len(entries):,} entries are too many; select some with quantity=.")
    groups = _group_entries(FitResult.from_fit(posterior), entries, bool(options.get("quantity")))
    figure = style.DetachedFigure()
    grid = figure.add_gridspec(len(groups))
    heights = []
    for index, (label, group) in enumerate(groups.items()):
        axes = style.apply_axes_style(figure.add_subplot(grid[index]))
        rows, height = style.set_grouped_rows(axes, group)
        handles = _draw_comparison(axes, table.loc[group], rows, label.startswith(_RATIO_LABEL))
        axes.set_xlabel(style.wrap_text(label, 60))
        heights.append(height)
    grid.set_height_ratios(heights)
    style.fit_figure(figure, figure.axes, _AXIS_INCHES, sum(heights), is_stacked=True)
    interval = f"posterior {100 * options.get('probability', 0.95):g}%"
    labels = [interval, "posterior median", *table.index.unique("estimate")]
    if table["depends_on_start"].any():
        handles.append(Line2D([], [], color=style.GREY, linewidth=1))
        labels.append("range over starts")
    style.add_legend(figure, handles, labels, reserved_inches=0)
    return figure


def _group_entries(result: FitResult, entries: pd.Index, is_quantity: bool) -> dict[str, pd.Index]:
    """Return the entries of each panel, by its axis label."""
    model = ModelSummary.from_source(result)
    if is_quantity:
        return {f"Value (any time is in {model.unit}s)": entries}
    count = result.variables["rate"].shape[-1]
    groups = {f"Rate per {model.unit} {model.baseline_description}".strip(): entries[:count]}
    ratios = entries[count:]
    covariates = pd.Index([find_column(label, model).partition("[")[0] for label in ratios])
    if covariates.nunique() > _MAX_RATIO_PANELS:
        return groups | {_RATIO_LABEL: ratios}
    return groups | {f"{_RATIO_LABEL} for {x}": ratios[covariates == x] for x in covariates}


def _draw_comparison(axes: Axes, table: pd.DataFrame, rows: np.ndarray, is_ratio: bool) -> list:
    """Draw entries that share a scale, and return the legend's handles."""
    names = list(table.index.unique("estimate"))
    intervals = table.xs(names[0], level="estimate")
    handles: list[Any] = [
        axes.hlines(rows, intervals["lower"], intervals["upper"], color="#c9c9c9", linewidth=9),
        axes.scatter(intervals["median"], rows, color=style.FOREGROUND, marker="|", s=90, zorder=3),
    ]
    bounds = intervals[["lower", "upper"]].to_numpy()
    if is_ratio:
        axes.axvline(1, color=style.GREY, linewidth=1, zorder=1)
    _set_comparison_scale(axes, np.append(bounds, 1) if is_ratio else bounds, is_ratio)
    for index, name in enumerate(names):
        offset = 0.08 * (index - (len(names) - 1) / 2) / max(len(names) - 1, 1)
        handles.append(_draw_estimate(axes, table.xs(name, level="estimate"), rows + offset, index))
    return handles


def _set_comparison_scale(axes: Axes, bounds: np.ndarray, is_ratio: bool) -> None:
    """Set the x limits around the finite `bounds`, on a log scale if wide or ratios."""
    low = bounds[np.isfinite(bounds)].min()
    high = bounds[np.isfinite(bounds)].max()
    if low > 0 and (is_ratio or high > 20 * low):
        factor = min((high / low) ** 0.2, 5)
        axes.set_xlim(low / factor, high * factor)
        style.set_log_scale(axes, "x")
    else:
        margin = 0.2 * (high - low or 1)
        axes.set_xlim(max(low - margin, 0) if low > 0 else low - margin, high + margin)


def _draw_estimate(axes: Axes, table: pd.DataFrame, rows: np.ndarray, index: int) -> Any:
    """Draw one estimate's values within the x limits, and return its legend handle."""
    low, high = axes.get_xlim()
    marker_style = style.get_marker_style(index)
    values = table["value"].to_numpy()
    clipped = values.clip(low, high)
    spans = (table[column].clip(low, high) for column in ("lowest", "highest"))
    axes.hlines(rows, *spans, color=marker_style["color"], linewidth=1)
    for mask, arrow in ((values < low, "<"), (values > high, ">")):
        arrow_style: dict[str, Any] = marker_style | {"marker": arrow}
        axes.scatter(clipped[mask], rows[mask], s=30, clip_on=False, zorder=4, **arrow_style)
    inside = np.where(values == clipped, values, np.nan)
    return axes.scatter(inside, rows, s=24, zorder=4, **marker_style)
