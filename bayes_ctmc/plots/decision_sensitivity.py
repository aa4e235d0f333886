"""Plots of deterministic sensitivity analysis, and of the cohort trace."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import StrMethodFormatter
from numpy.typing import ArrayLike

from .. import decision
from ..core.validation import validate_count
from ..decision.breakdown import compute_mean_trace
from . import style
from .decision import draw_line, format_cost_unit, label_axes


def plot_tornado(
    analysis: decision.Analysis,
    threshold: float,
    ranges: Any = None,
    *,
    strategy: Hashable | None = None,
    comparator: Hashable | None = None,
    max_rows: int = 12,
    ax: Axes | None = None,
) -> Figure:
    """Plot the `max_rows` most influential parameters of `decision.compute_tornado`.

    A bar that crosses zero reverses the choice between the two strategies.
    """
    table = decision.compute_tornado(
        analysis, threshold, ranges, strategy=strategy, comparator=comparator
    ).head(validate_count(max_rows, "max_rows"))
    base = table.attrs["base"]
    figure, axes = style.create_figure(size=(8.5, 1.4 + 0.33 * len(table)), ax=ax)
    labels = [
        f"{name} ({_format_number(row['low'])} to {_format_number(row['high'])})"
        for name, row in table.iterrows()
    ]
    rows = style.set_row_labels(axes, labels)
    handles = []
    for index, side in enumerate(("low", "high")):
        widths = table[f"benefit_{side}"] - base
        color = style.get_color(index)
        handles.append(axes.barh(rows, widths, 0.7 - 0.2 * index, left=base, color=color))
    axes.axvline(base, color=style.FOREGROUND, linewidth=0.8)
    axes.axvline(0, color=style.GREY, linestyle="dashed", linewidth=1)
    axes.use_sticky_edges = False
    label = f"Net benefit of {table.attrs['strategy']}\nover {table.attrs['comparator']}"
    axes.set_xlabel(style.escape_text(label + format_cost_unit(analysis)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.locator_params(axis="x", nbins=5)
    style.add_legend(axes, handles, ["Low value", "High value"])
    return figure


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def plot_sensitivity(
    analysis: decision.Analysis,
    threshold: float,
    values: Mapping[str, ArrayLike | None],
    *,
    ax: Axes | None = None,
) -> Figure:
    """Plot `decision.vary_parameters`: net benefit against one, or the best strategy over two."""
    table = decision.vary_parameters(analysis, threshold, values)
    if len(values) > 2:
        raise ValueError(f"A plot takes one or two parameters; got {list(values)}.")
    names = list(analysis.cost)
    benefit = table["net_benefit"].to_numpy().reshape(-1, len(names))
    grids = [table.index.unique(level) for level in range(len(values))]
    figure, axes = style.create_figure(ax=ax)
    if len(values) == 1:
        handles = [draw_line(axes, pd.Series(x, grids[0]), k) for k, x in enumerate(benefit.T)]
        ylabel = f"Net benefit{format_cost_unit(analysis)}"
    else:
        colors = [style.get_color(index) for index in range(len(names))]
        best = benefit.argmax(1).reshape(len(grids[0]), -1).T
        limits: dict[str, Any] = {"vmin": -0.5, "vmax": len(names) - 0.5}
        axes.pcolormesh(*grids, best, cmap=ListedColormap(colors), shading="nearest", **limits)
        handles = [Patch(color=colors[index]) for index in np.unique(best)]
        names = [f"{names[index]} preferred" for index in np.unique(best)]
        ylabel = str(grids[1].name)
    label_axes(axes, str(grids[0].name), ylabel, handles, names)
    return figure


def plot_trace(analysis: decision.Analysis, times: ArrayLike | None = None) -> Figure:
    """Plot the mean of `decision.compute_trace`, with a panel for each strategy."""
    trace = compute_mean_trace(analysis, times)
    figure, panels = style.create_panels(len(trace), columns=3, sharex=True, sharey=True)
    for axes, name, values in zip(panels, analysis.cost, trace.values, strict=True):
        curves = (pd.Series(column, trace["time"].values) for column in values.T)
        handles = [draw_line(axes, curve, index) for index, curve in enumerate(curves)]
        axes.set_title(style.escape_text(name), fontsize=10)
    figure.supxlabel(style.format_time_label(trace.attrs["unit"]), fontsize=10)
    figure.supylabel("Share of the cohort", fontsize=10)
    style.add_legend(figure, handles, trace["state"].values)
    return figure
