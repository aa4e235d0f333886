"""The style of every plot, applied without changing Matplotlib's global settings."""

import io
import math
import re
import textwrap
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import (
    FixedLocator,
    LogFormatterSciNotation,
    MaxNLocator,
    NullFormatter,
    NullLocator,
    StrMethodFormatter,
)

from ..core.units import DAYS_PER_UNIT

FOREGROUND = "#222222"
GREY = "#767676"
GRID = "#e6e6e6"
BAND_ALPHA = 0.18
_LINE_INCHES = 0.15
_ROW_GAP_INCHES = 0.08
_ROW_LABEL_WIDTH = 42
# A log axis that spans a larger ratio has ticks only at powers of ten.
_WIDE_RATIO = 300
_PADDING_INCHES = 0.08
_WHOLE_FIGURE = GridSpec(1, 1)[0]

# Okabe and Ito's palette for colour blindness, without the yellow, which has low contrast on white.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
DASHES = ("solid", "dashed", "dotted", "dashdot")
MARKERS = ("o", "s", "^", "D")


class DetachedFigure(Figure):
    """A Matplotlib figure that pyplot does not hold, and that a notebook shows as a value."""

    def __init__(self, figsize: tuple[float, float] | None = None) -> None:
        layout = ConstrainedLayoutEngine(w_pad=_PADDING_INCHES)
        super().__init__(figsize, layout=layout, facecolor="white")

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()

    def show(self, warn: bool = True) -> None:
        """Show the figure in a window, or in the notebook, and wait until it is closed."""
        from matplotlib import pyplot

        pyplot.figure(self)
        pyplot.show()
        pyplot.close(self)


def get_color(index: int) -> str:
    """Return the colour of a series. Colours repeat after seven."""
    return PALETTE[index % len(PALETTE)]


def get_line_style(index: int) -> dict[str, Any]:
    """Return the colour and dashes of a line. The first 28 all differ."""
    return {"color": get_color(index), "linestyle": DASHES[index // len(PALETTE) % len(DASHES)]}


def get_marker_style(index: int) -> dict[str, Any]:
    """Return the colour and shape of a point. The first 28 all differ."""
    return {"color": get_color(index), "marker": MARKERS[index // len(PALETTE) % len(MARKERS)]}


def escape_text(label: object) -> str:
    r"""Escape a label so that Matplotlib does not parse it as mathtext.

    Examples
    --------
    >>> print(escape_text("$5 to $10"))
    \$5 to \$10
    """
    return str(label).replace("$", r"\$")


def wrap_text(label: object, width: int) -> str:
    """Escape a label, and break it into lines of at most `width` characters.

    A transition that needs several lines is first broken before its arrow.
    """
    text = str(label)
    parts = re.split(r" (?=-> )", text) if len(text) > width and text.count("->") == 1 else [text]
    return escape_text("\n".join(textwrap.fill(x, width, break_on_hyphens=False) for x in parts))


def format_time_label(unit: str | None, name: str = "Time") -> str:
    """Return the label of a time axis."""
    plural = f"{unit}s" if unit in DAYS_PER_UNIT else unit
    return escape_text(f"{name} ({plural})" if unit else name)


def set_row_labels(axes: Axes, labels: Collection[Any]) -> np.ndarray:
    """Label the y axis from top to bottom, and return each row's coordinate."""
    rows = np.arange(len(labels))
    axes.set_yticks(rows, [escape_text(label) for label in labels])
    axes.set_ylim(len(labels) - 0.4, -0.6)
    return rows


def set_grouped_rows(
    axes: Axes, labels: Iterable[Any], headings: Iterable[str] | None = None
) -> tuple[np.ndarray, float]:
    """Label the y axis with wrapped rows, and a bold heading wherever `headings` changes.

    Return each row's coordinate and the total height, in inches from the top.
    """
    texts = [wrap_text(label, _ROW_LABEL_WIDTH) for label in labels]
    groups = [""] * len(texts) if headings is None else list(headings)
    entries = []
    for text, heading, previous in zip(texts, groups, ["", *groups], strict=False):
        if heading != previous:
            entries.append((wrap_text(heading, _ROW_LABEL_WIDTH - 4), True))
        entries.append((text, False))
    is_heading = np.array([entry[1] for entry in entries])
    line_counts = np.array([entry[0].count("\n") + 1 for entry in entries])
    heights = _LINE_INCHES * line_counts + _ROW_GAP_INCHES * np.minimum(line_counts, 2)
    ends = np.cumsum(heights + _ROW_GAP_INCHES * is_heading)
    positions = ends - heights / 2
    axes.set_yticks(positions, [entry[0] for entry in entries])
    for label, is_bold in zip(axes.get_yticklabels(), is_heading, strict=True):
        label.set(fontweight="bold" if is_bold else "normal", va="center")
    axes.tick_params("y", length=0, pad=8)
    axes.grid(axis="y", visible=False)
    axes.spines["left"].set_visible(False)
    height = float(ends[-1]) + _ROW_GAP_INCHES
    axes.set_ylim(height, 0)
    return positions[~is_heading], height


def fit_figure(
    figure: Figure, grid: Sequence[Axes], width: float, height: float, *, is_stacked: bool = False
) -> None:
    """Resize `figure` so that its panels are `width` by `height` inches, without their labels.

    The panels are side by side, each of that size, or else stacked, with that total height.
    """
    boxes = [np.subtract((axes.get_tightbbox() or axes.bbox).size, axes.bbox.size) for axes in grid]
    widths, heights = np.transpose(boxes) / figure.dpi + 2 * _PADDING_INCHES
    if is_stacked:
        figure.set_size_inches(widths.max() + width, heights.sum() + height)
    else:
        figure.set_size_inches((widths + width).sum(), heights.max() + height)


def set_panel_title(axes: Axes, title: object) -> None:
    """Give a panel a title wrapped to its width, and enlarge the figure for any extra lines."""
    figure: Any = axes.get_figure(root=True)
    row_count, column_count, *_ = (axes.get_subplotspec() or _WHOLE_FIGURE).get_geometry()
    text = wrap_text(title, int(10 * figure.get_figwidth() / column_count))
    previous = max(panel.get_title().count("\n") for panel in figure.axes)
    axes.set_title(text, fontsize=10)
    if isinstance(figure, DetachedFigure):
        extra_lines = max(text.count("\n") - previous, 0)
        figure.set_figheight(figure.get_figheight() + 0.17 * extra_lines * row_count)


def update_layout(figure: Figure, **options: Any) -> None:
    """Change some options of the figure's constrained layout."""
    engine: Any = figure.get_layout_engine()
    engine.set(**options)


def add_footnote(figure: Figure, text: str) -> None:
    """Write `text` beneath the panels, and enlarge the figure to hold it."""
    lines = wrap_text(text, int(15.5 * figure.get_figwidth()))
    inches = 0.135 * (lines.count("\n") + 1) + 0.1
    figure.set_figheight(figure.get_figheight() + inches)
    share = inches / figure.get_figheight()
    update_layout(figure, rect=(0, share, 1, 1 - share))
    figure.text(0.01, share / 2, lines, size=8, color=FOREGROUND, va="center")


def draw_band(axes: Axes, x: Any, band: Any, index: int, alpha: float = BAND_ALPHA) -> None:
    """Fill between the lower and upper curves of `band`, in the colour of series `index`."""
    axes.fill_between(x, *band, color=get_color(index), alpha=alpha, linewidth=0)


def apply_axes_style(axes: Axes) -> Axes:
    """Apply the shared style to `axes`."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(which="both", color=GREY, labelcolor=FOREGROUND, labelsize=9)
    axes.grid(color=GRID, linewidth=0.7)
    axes.set_axisbelow(True)
    axes.set_prop_cycle(color=PALETTE)
    return axes


def set_log_scale(axes: Axes, which: str, *, inches: float = 4.0) -> None:
    """Put the "x" or "y" axis on a log scale with round ticks. Call it after drawing.

    It gets as many ticks as fit in a length of `inches`.
    """
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = np.sort(axis.get_view_interval())
    ticks = _find_log_ticks(low, high, max(int(inches / 0.42), 3))
    axis.set_major_locator(FixedLocator(ticks))
    is_extreme = high > _WIDE_RATIO * low and not all(0.001 <= tick <= 1000 for tick in ticks)
    axis.set_major_formatter(
        LogFormatterSciNotation(minor_thresholds=(np.inf, np.inf))
        if is_extreme
        else StrMethodFormatter("{x:,g}")
    )
    axis.set_minor_formatter(NullFormatter())
    if not 3 < high / low < 1e6 or inches < 2:
        axis.set_minor_locator(NullLocator())


def _find_log_ticks(low: float, high: float, max_count: int) -> list[float]:
    """Return the finest series of round numbers with at most `max_count` in the range."""
    if high < 3 * low:
        ticks = np.asarray(MaxNLocator(max_count - 1, steps=[1, 2, 5, 10]).tick_values(low, high))
        return ticks[(ticks >= low) & (ticks <= high)].tolist()
    exponents = np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1.0)
    multiples = ((1, 1.5, 2, 3, 5, 7), (1, 2, 3, 5), (1, 2, 5), (1, 3))
    series = [np.outer(10**exponents, x).ravel() for x in multiples if high <= _WIDE_RATIO * low]
    series += [10 ** exponents[exponents % step == 0] for step in range(1, len(exponents) + 1)]
    visible = (ticks[(ticks >= low) & (ticks <= high)] for ticks in series)
    return next(ticks.tolist() for ticks in visible if len(ticks) <= max_count)


def create_figure(
    *, size: tuple[float, float] = (7.0, 4.2), ax: Axes | None = None
) -> tuple[Any, Axes]:
    """Return a figure of `size` inches and its one panel, or `ax` and the figure it is in."""
    if ax is not None:
        return ax.get_figure(root=True), ax
    figure = DetachedFigure(figsize=size)
    return figure, apply_axes_style(figure.add_subplot())


def create_panels(
    count: int, *, columns: int = 4, size: tuple[float, float] = (2.8, 2.3), **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its `count` panels of `size` inches, at most `columns` to a row.

    `sharing` takes ``sharex`` and ``sharey``, as ``Figure.subplots`` does.
    """
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    inches = (max(size[0] * columns + 0.6, 6.0), max(size[1] * rows + 0.6, 3.4))
    figure = DetachedFigure(figsize=inches)
    grid = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for index in range(count, len(grid)):
        grid[index].remove()
        grid[index - columns].tick_params(labelbottom=True)
    return figure, [apply_axes_style(axes) for axes in grid[:count]]


def add_legend(
    owner: Figure | Axes,
    handles: Iterable[Any],
    labels: Iterable,
    *,
    title: object = "",
    reserved_inches: float = 1.0,
) -> None:
    """Put a legend to the right of a figure or panel. `labels` are not yet escaped.

    The figure grows by as much as the legend is wider than `reserved_inches`.
    """
    names = [wrap_text(label, 32) for label in labels]
    figure: Any = owner.get_figure(root=True)
    line_limit = max(int(figure.get_figheight() / 0.22) - 5, 8)
    location: dict[str, Any] = {"loc": "outside right center"}
    if isinstance(owner, Axes):
        location = {"loc": "center left", "bbox_to_anchor": (1.01, 0.5)}
    # Labels are set afterwards because Matplotlib may skip those that begin with an underscore.
    legend = owner.legend(
        list(handles),
        ["label"] * len(names),
        title=escape_text(title) or None,
        ncols=math.ceil(sum(name.count("\n") + 1 for name in names) / line_limit),
        frameon=False,
        fontsize=9,
        **location,
    )
    for entry, name in zip(legend.get_texts(), names, strict=True):
        entry.set_text(name)
    if isinstance(figure, DetachedFigure):
        inches = legend.get_window_extent().width / figure.dpi
        figure.set_figwidth(figure.get_figwidth() + max(inches - reserved_inches, 0))
