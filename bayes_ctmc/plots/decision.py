"""Plots of a cost-effectiveness analysis."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter
from numpy.typing import ArrayLike

from .. import decision
from ..decision.outcomes import get_strategy_index, validate_thresholds
from . import style

_MAX_POINTS = 2000
_MAX_CURVES = 7
_VALUE_LABEL = "Value of information per person"


def label_axes(axes: Axes, x: str, y: str, handles: list, labels: list) -> None:
    """Set the labels, number format and legend of a panel."""
    axes.set(xlabel=style.escape_text(x), ylabel=style.escape_text(y))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.locator_params(nbins=6)
    style.add_legend(axes, handles, labels)


def draw_line(axes: Axes, curve: Any, index: int) -> Any:
    """Draw a Series in the style of series `index`, and return its line."""
    marker = "o" if len(curve) == 1 else ""
    return axes.plot(curve.index, curve, marker=marker, **style.get_line_style(index))[0]


def format_money(amount: str, currency: str | None) -> str:
    """Put a currency's symbol before a formatted amount, or its name after it.

    >>> format_money("-1,200", "£"), format_money("1,200", "CHF")
    ('-£1,200', '1,200 CHF')
    """
    if not currency or currency[-1].isalpha():
        return f"{amount} {currency or ''}".rstrip()
    return f"-{currency}{amount[1:]}" if amount.startswith("-") else currency + amount


def format_cost_unit(analysis: decision.Analysis) -> str:
    """Return the currency as the suffix of an axis label."""
    return f" ({analysis.currency})" if analysis.currency else ""


def _format_threshold_label(analysis: decision.Analysis) -> str:
    effect = analysis.effect_name or "unit of effect"
    return f"Threshold ({analysis.currency or 'cost'} per {effect})"


def _format_effect_unit(analysis: decision.Analysis) -> str:
    if analysis.effect_name:
        return f" ({analysis.effect_name})"
    unit = analysis.settings.get("effect_unit")
    return f" (utility-weighted {unit}s)" if unit else ""


def _find_inliers(draws: np.ndarray) -> np.ndarray:
    """Mark the values within half the central 98% range of that range."""
    low = np.quantile(draws, 0.01, axis=0).min()
    high = np.quantile(draws, 0.99, axis=0).max()
    return (draws >= low - (high - low) / 2) & (draws <= high + (high - low) / 2)


def plane(
    analysis: decision.Analysis,
    *,
    reference: Hashable | None = None,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the cost-effectiveness plane: draws and means against a `reference` strategy.

    The reference is by default the cheapest. A `threshold` is drawn as a line through it. Far
    outliers are counted in the title and not drawn, but are part of the means.
    """
    reference = decision.incremental(analysis).index[0] if reference is None else reference
    reference_index = get_strategy_index(analysis, reference)
    cost, effect = (
        t.sub(t.iloc[:, reference_index], axis=0) for t in (analysis.cost, analysis.effect)
    )
    figure, axes = style.create_figure(ax=ax)
    handles: list[Any] = []
    labels = list(cost)
    stride = len(cost) // _MAX_POINTS + 1
    is_inlier = _find_inliers(cost.to_numpy()) & _find_inliers(effect.to_numpy())
    if not is_inlier.all():
        outlier_count = (~is_inlier.all(1)).sum()
        axes.set_title(f"Draws off the scale: {outlier_count:,} of {len(cost):,}", fontsize=10)
    for index, name in enumerate(labels):
        x = effect[name].to_numpy()
        y = cost[name].to_numpy()
        marker_style = style.get_marker_style(index)
        indices = np.flatnonzero(is_inlier[:, index])[::stride]
        axes.scatter(x[indices], y[indices], s=7, alpha=0.25, linewidths=0, **marker_style)
        handles.append(
            axes.scatter(
                x.mean(), y.mean(), s=60, edgecolors=style.FOREGROUND, zorder=4, **marker_style
            )
        )
    axes.axhline(0, color=style.GREY, linewidth=0.8)
    axes.axvline(0, color=style.GREY, linewidth=0.8)
    if threshold is not None:
        slope = validate_thresholds(threshold).item()
        handles.append(axes.axline((0, 0), slope=slope, color=style.FOREGROUND, linestyle="dashed"))
        labels.append(f"Threshold {format_money(f'{slope:,.10g}', analysis.currency)}")
    xlabel = f"Effect gained over {reference}{_format_effect_unit(analysis)}"
    label_axes(
        axes, xlabel, f"Cost added to {reference}{format_cost_unit(analysis)}", handles, labels
    )
    return figure


def frontier(analysis: decision.Analysis, *, ax: Axes | None = None) -> Figure:
    """Plot the incremental table: mean costs and effects, with the efficient ones joined."""
    table = decision.incremental(analysis)
    figure, axes = style.create_figure(ax=ax)
    efficient = table[table["status"] == "frontier"]
    axes.plot(efficient["effect"], efficient["cost"], color=style.GREY)
    handles = []
    labels = []
    for name, row in table.iterrows():
        marker_style = style.get_marker_style(get_strategy_index(analysis, name))
        marker_style["fillstyle"] = "full" if row["status"] == "frontier" else "none"
        handles += axes.plot(row["effect"], row["cost"], linestyle="", markersize=8, **marker_style)
        icer = f"{row['icer']:,.{0 if row['icer'] > 100 else 2}f}"
        icer = f"ICER {format_money(icer, analysis.currency)}"
        detail = row["status"] if np.isnan(row["icer"]) else icer
        labels.append(f"{name} ({detail})")
    label_axes(
        axes,
        f"Mean effect{_format_effect_unit(analysis)}",
        f"Mean cost{format_cost_unit(analysis)}",
        handles,
        labels,
    )
    return figure


def net_benefit(
    analysis: decision.Analysis,
    thresholds: ArrayLike,
    *,
    reference: Hashable | None = None,
    probability: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """Plot mean net benefit and its band, or the gain over a `reference` strategy."""
    table = decision.net_benefit(analysis, thresholds, reference=reference, probability=probability)
    figure, axes = style.create_figure(ax=ax)
    handles = []
    for index, name in enumerate(analysis.cost):
        rows = table.xs(name, level="strategy")
        handles.append(draw_line(axes, rows["mean"], index))
        style.draw_band(axes, rows.index, (rows["lower"], rows["upper"]), index)
    ylabel = "Net benefit" + ("" if reference is None else f" over {reference}")
    ylabel += f"{format_cost_unit(analysis)}\n(mean and {100 * probability:g}% band)"
    label_axes(axes, _format_threshold_label(analysis), ylabel, handles, list(analysis.cost))
    return figure


def acceptability(
    analysis: decision.Analysis, thresholds: ArrayLike, *, ax: Axes | None = None
) -> Figure:
    """Plot acceptability curves, and mark the frontier: the highest expected net benefit."""
    table = decision.acceptability(analysis, thresholds)
    figure, axes = style.create_figure(ax=ax)
    handles = [
        draw_line(axes, table["probability"].xs(name, level="strategy"), index)
        for index, name in enumerate(analysis.cost)
    ]
    best = table[table["frontier"]].reset_index()
    handles += axes.plot(
        best["threshold"],
        best["probability"],
        "o",
        color=style.FOREGROUND,
        fillstyle="none",
        markersize=5,
    )
    axes.set_ylim(-0.03, 1.03)
    label_axes(
        axes,
        _format_threshold_label(analysis),
        "Probability of being best",
        handles,
        [*analysis.cost, "Frontier"],
    )
    return figure


def evpi(analysis: decision.Analysis, thresholds: ArrayLike, *, ax: Axes | None = None) -> Figure:
    """Plot the expected value of perfect information."""
    figure, axes = style.create_figure(ax=ax)
    handle = draw_line(axes, decision.evpi(analysis, thresholds), 0)
    axes.set_ylim(bottom=0)
    label_axes(
        axes,
        _format_threshold_label(analysis),
        _VALUE_LABEL + format_cost_unit(analysis),
        [handle],
        ["EVPI"],
    )
    return figure


def _shorten_label(name: Any) -> str:
    return str(name) if len(str(name)) < 60 else f"{str(name)[:57]}..."


def _plot_information_bars(
    analysis: decision.Analysis, threshold: ArrayLike, parameters: Any, ax: Axes | None
) -> Figure:
    table = decision.summarize_information(analysis, threshold, parameters).droplevel("threshold")
    table = table.sort_values("value", ascending=False, kind="stable")
    if parameters is None:
        table = table.head(_MAX_CURVES + 1)
    figure, axes = style.create_figure(size=(8.0, 1.2 + 0.33 * len(table)), ax=ax)
    rows = style.set_row_labels(axes, list(map(_shorten_label, table.index)))
    colors = [style.get_color(0) if row else style.GREY for row in rows]
    axes.barh(rows, table["value"], 0.7, xerr=2 * table["standard_error"], color=colors)
    axes.set_xlim(left=0)
    axes.set_xlabel(style.escape_text(_VALUE_LABEL + format_cost_unit(analysis)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.locator_params(axis="x", nbins=5)
    return figure


def evppi(
    analysis: decision.Analysis,
    thresholds: ArrayLike,
    parameters: Any = None,
    *,
    ax: Axes | None = None,
) -> Figure:
    """Plot EVPPI beneath EVPI, for `parameters` or else for the seven with the highest values.

    One threshold gives bars, with two standard errors on each side.
    """
    if np.size(thresholds) == 1:
        return _plot_information_bars(analysis, thresholds, parameters, ax)
    table = decision.evppi(analysis, thresholds, parameters)
    if parameters is None:
        table = table[table.max().nlargest(_MAX_CURVES).index]
    figure, axes = style.create_figure(size=(8.0, 4.2), ax=ax)
    evpi_line = draw_line(axes, decision.evpi(analysis, thresholds), 0)
    evpi_line.set(color=style.GREY, linestyle="dashed")
    handles = [draw_line(axes, table[name], index) for index, name in enumerate(table)]
    axes.set_ylim(bottom=0)
    labels = list(map(_shorten_label, table))
    label_axes(
        axes,
        _format_threshold_label(analysis),
        _VALUE_LABEL + format_cost_unit(analysis),
        [evpi_line, *handles],
        ["EVPI", *labels],
    )
    return figure
