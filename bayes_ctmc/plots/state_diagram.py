"""The state diagram."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from matplotlib.text import Text

from ..core.text import format_bounds
from ..results.estimate import Estimate
from ..results.fit_result import FitResult
from ..results.model_summary import ModelSummary
from . import style
from .diagram_layout import (
    Layout,
    choose_curvatures,
    place_labels,
    place_rotated_labels,
    resolve_layout,
    scale_layout,
    trace_arrow,
)
from .estimates import BOUNDS, format_mode, tabulate_draws, tabulate_estimate

# Above this number of arrows, and above two a state, their labels would overlap.
MAX_LABELLED = 24
# Above this number of arrows, those with the lowest rates are faint.
MAX_OPAQUE = 60
_LABEL_STYLE: dict[str, Any] = {
    "ha": "center",
    "va": "center",
    "size": 8.5,
    "bbox": {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none"},
    "zorder": 3,
}


def diagram(
    source: Any,
    *,
    layout: Layout = "auto",
    probability: float | None = 0.95,
    mode: int | None = None,
    dashed: Collection[Any] = (),
    ax: Axes | None = None,
) -> Figure:
    """Draw the states, and an arrow for each allowed transition. Absorbing states are grey.

    Parameters
    ----------
    source : Model, posterior or Estimate
        For a fit, an arrow's width follows its baseline rate, and it carries the median or the
        estimate with its interval. Above 24 arrows, and two a state, the numbers are omitted.
    layout : {"auto", "circle"}, list of rows, or dict
        Rows of states, such as ``[["well", "ill"], ["dead"]]``, in which None leaves a gap; or an
        (x, y) for each state. "auto" puts a chain of states in rows, and others on a circle.
    probability : float or None
        Of the intervals; None omits them.
    mode : int, optional
        The one mode of a posterior to show. By default its modes are pooled.
    dashed : list of transitions
        Arrows to draw dashed, such as those that the data leave undetermined.
    ax : Axes, optional
        Where to draw.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> figure = bc.plots.diagram(bc.Model(bc.load_asthma("Seretide"), absorbing=["TF"]))
    >>> len(figure.axes[0].patches)
    16
    """
    result = None if ModelSummary.is_model(source) else FitResult.from_fit(source)
    model = ModelSummary.from_source(result or source)
    dashed_indices = {model.get_transition_index(transition, "dashed") for transition in dashed}
    centers = resolve_layout(model, layout)
    modes = [] if result is None or not result.modes else np.unique(result.mode_labels).tolist()
    if mode is not None and mode not in modes:
        raise ValueError(f"mode must be one of the posterior's modes, {modes}; got {mode!r}.")
    figure, axes = style.create_figure(ax=ax)
    axes.set_axis_off()
    rates = np.full(len(model.transitions), np.nan)
    labels = []
    caption = ""
    if result is not None:
        table = _tabulate_rates(source, result, model, probability, mode)
        rates = table["estimate"].to_numpy()
        if len(rates) <= max(MAX_LABELLED, 2 * len(model.states)):
            labels = [_format_label(*row) for row in table.itertuples(index=False)]
        caption = _format_caption(result, model, table, bool(labels), probability, mode)
    limits = _draw_graph(axes, model, centers, rates, labels, dashed_indices)
    axes.set(xlim=limits[:, 0], ylim=limits[:, 1], aspect="equal")
    width, height = np.ptp(limits, axis=0)
    title = "\n".join(style.wrap_text(x, max(int(14 * width), 52)) for x in caption.splitlines())
    axes.set_title(title, fontsize=9, color=style.FOREGROUND)
    if ax is None:
        figure.set_size_inches(max(width, 3.6) + 0.1, height + 0.17 * len(title.splitlines()) + 0.2)
    return figure


def _tabulate_rates(
    source: Any, result: FitResult, model: ModelSummary, probability: float | None, mode: int | None
) -> pd.DataFrame:
    """Return each transition's baseline rate, its interval or NaN, and a `caveat`."""
    labels = model.transition_labels
    draws = result.baseline_rates[..., : len(labels)].reshape(-1, len(labels))
    if mode is not None:
        draws = draws[result.mode_labels == mode]
    level = 0.95 if probability is None else probability
    table = tabulate_draws(draws, labels, level)[BOUNDS].assign(caveat="")
    is_fixed = ~table.index.isin(result.variables["rate"].get_index("transition"))
    table.loc[is_fixed, "caveat"] = "fixed"
    table.loc[is_fixed | (len(draws) == 1), ["lower", "upper"]] = np.nan
    if isinstance(source, Estimate):
        table.update(tabulate_estimate(source, "rate", level))
    return table if probability is not None else table.assign(lower=np.nan, upper=np.nan)


def _format_label(estimate: float, lower: float, upper: float, caveat: str) -> str:
    cells = format_bounds(estimate, lower, upper, null=0, digits=2)
    if cells[0] in cells[1:]:
        cells = format_bounds(estimate, lower, upper, null=0)
    if not np.isnan(lower):
        return "{}\n({} to {})".format(*cells)
    return f"{cells[0]}\n({caveat})" if caveat and 0 < estimate < np.inf else cells[0]


def _format_caption(
    result: FitResult,
    model: ModelSummary,
    table: pd.DataFrame,
    is_labelled: bool,
    probability: float | None,
    mode: int | None,
) -> str:
    has_draws = result.values.ndim > 1
    subject = "Rates" if not has_draws else "Median rates" if result.modes else "Prior median rates"
    caption = f"{subject} per {model.unit} {model.baseline_description}".strip()
    if not is_labelled:
        rates = table["estimate"]
        caption += f", from {rates.min():.2g} (thinnest) to {rates.max():.2g} (thickest)"
    elif probability is not None and table["lower"].notna().any():
        kind = "credible" if has_draws else "confidence"
        caption += f", with {100 * probability:g}% {kind} intervals"
    if len(table) > MAX_OPAQUE and not is_labelled:
        caption += f"; all but the {MAX_OPAQUE} fastest are faint"
    if mode is not None:
        return f"{caption}\nin {format_mode(result, mode)}"
    mode_count = len(np.unique(result.mode_labels))
    return caption if mode_count == 1 else f"{caption}\n{mode_count} modes are pooled"


def _draw_graph(
    axes: Axes,
    model: ModelSummary,
    centers: np.ndarray,
    rates: np.ndarray,
    labels: list[str],
    dashed: set[int],
) -> np.ndarray:
    """Draw the states, arrows and labels in inches, and return the corners that hold them."""
    pairs = model.transition_indices
    boxes = _draw_states(axes, model, zorder=1)
    # With over two arrows a state, arrows cross, and each label runs along its own in one line.
    density = max(len(pairs) / len(centers) - 2, 0) if labels else 0
    labels = [label.replace("\n", " ") if density else label for label in labels]
    texts = [axes.text(0, 0, label, **_LABEL_STYLE) for label in labels]
    box_sizes = _measure_texts(boxes) + 0.16
    label_sizes = _measure_texts(texts) + 0.05
    largest = label_sizes.max(0, initial=0)
    gap = np.full(2, largest[0] + 0.9 + 0.4 * density) if density else largest + 0.75
    centers = scale_layout(centers, box_sizes, gap)
    curvatures = choose_curvatures(centers, box_sizes, pairs, separation=0.16 + 0.7 * largest[1])
    # Arrows are clipped only by a box drawn before them; a second copy hides crossing arrows.
    for box, copy, center in zip(boxes, _draw_states(axes, model, zorder=4), centers, strict=True):
        box.set_position(center)
        copy.set_position(center)
    _draw_arrows(axes, boxes, pairs, curvatures, rates, dashed, is_labelled=bool(labels))
    arrows = np.array(list(map(trace_arrow, centers[pairs], curvatures, strict=True)))
    corners = [*arrows, centers - box_sizes / 2, centers + box_sizes / 2]
    if labels:
        if density:
            positions, angles = place_rotated_labels(arrows, label_sizes[:, 0])
        else:
            positions = place_labels(arrows, label_sizes, np.c_[centers, box_sizes])
            angles = np.zeros(len(labels))
            corners += [positions - label_sizes / 2, positions + label_sizes / 2]
        for text, position, angle in zip(texts, positions, angles, strict=True):
            text.set(position=position, rotation=angle)
    points = np.vstack(corners)
    return np.array([points.min(0) - 0.1, points.max(0) + 0.1])


def _measure_texts(texts: list[Text]) -> np.ndarray:
    """Return the width and height of each text in inches."""
    sizes = [text.get_window_extent(dpi=100).size for text in texts]
    return np.reshape(sizes, (-1, 2)) / 100


def _draw_states(axes: Axes, model: ModelSummary, zorder: int) -> list[Text]:
    boxes = []
    size = 11 if len(model.states) <= 10 else 9
    for state in model.states:
        box = {
            "boxstyle": "round,pad=0.5",
            "facecolor": style.GRID if state in model.absorbing else "white",
            "edgecolor": style.FOREGROUND,
        }
        text_style: dict[str, Any] = {"ha": "center", "va": "center", "size": size, "bbox": box}
        boxes.append(axes.text(0, 0, style.wrap_text(state, 20), zorder=zorder, **text_style))
    return boxes


def _draw_arrows(
    axes: Axes,
    boxes: list[Text],
    pairs: np.ndarray,
    curvatures: np.ndarray,
    rates: np.ndarray,
    dashed: set[int],
    *,
    is_labelled: bool,
) -> None:
    """Draw the arrows in increasing order of rate. `rates` is NaN for a model without a fit."""
    weights = _compute_weights(rates)
    is_dense = len(pairs) > MAX_LABELLED and not is_labelled
    faint_count = len(pairs) if np.isnan(rates).all() else len(pairs) - MAX_OPAQUE
    for rank, index in enumerate(np.argsort(rates, kind="stable")):
        origin, destination = (boxes[state] for state in pairs[index])
        arrow = FancyArrowPatch(
            origin.get_position(),
            destination.get_position(),
            patchA=origin.get_bbox_patch(),
            patchB=destination.get_bbox_patch(),
            connectionstyle=f"arc3,rad={curvatures[index]}",
            **_get_arrow_style(weights[index], index in dashed, is_dense),
        )
        if is_dense and len(pairs) > MAX_OPAQUE and rank < faint_count:
            arrow.set(linewidth=0.4, alpha=0.2)
        axes.add_patch(arrow)


def _compute_weights(rates: np.ndarray) -> np.ndarray:
    """Map the three orders of magnitude below the highest finite rate to [0, 1]."""
    highest = rates[np.isfinite(rates)].max(initial=1e-300)
    weights = np.clip(1 + np.log10(np.maximum(rates / highest, 1e-9)) / 3, 0, 1)
    return np.nan_to_num(weights, nan=0.45)


def _get_arrow_style(weight: float, dashed: bool, is_dense: bool) -> dict[str, Any]:
    return {
        "arrowstyle": "-|>",
        "mutation_scale": 11 if is_dense else 15,
        "shrinkA": 3,
        "shrinkB": 4,
        "linewidth": (0.4 if is_dense else 0.8) + 2 * weight**2,
        "color": style.get_color(int(dashed)),
        "linestyle": (0, (3, 2)) if dashed else "solid",
        "zorder": 2,
    }
