"""Any quantity over time, with credible bands."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..core.dimensions import DRAW_DIMENSIONS, PROFILE, TIME
from ..core.validation import compute_tail_quantiles
from . import style
from .estimates import BOUNDS
from .panel_grid import DIMENSION_LABELS, PanelGrid, format_elapsed_label, validate_axis

MAX_LINES = 100
AGE = "age"
LEVEL = "level"
_QUANTITY_LABELS = {
    "transition_matrix": "Probability",
    "occupancy": "Proportion in state",
    "first_passage_probabilities": "Probability of having entered",
    "default_curve": "Probability of default",
}


def curves(
    quantity: xr.DataArray | xr.Dataset,
    *,
    by: Hashable | None = None,
    probability: float = 0.95,
    ylabel: str | None = None,
    unit: str | None = None,
    log: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """Plot a quantity over time or age: the median of its draws, and an equal-tailed band.

    Parameters
    ----------
    quantity : DataArray
        With a `time` dimension, as from `transition_matrix`, `occupancy`, `survival` or
        `default_curve`, or else an `age` dimension, as from `compute_life_expectancy`. Without
        draws it gives lines alone. A result of `compute_confidence_interval` gives its own band.
    by : str, optional
        The dimension that has a line for each label: by default `profile`, or else the last. Every
        combination of the other dimensions has a panel.
    probability : float
        The band's posterior probability.
    ylabel, unit : str, optional
        By default from the quantity's name and ``attrs["unit"]``.
    log : bool
        Use a log scale, as for default probabilities that span several orders of magnitude.
    ax : Axes, optional
        Where to draw a quantity that needs one panel.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> Q = bc.as_generator([[-0.4, 0.4], [0.2, -0.2]], states=["well", "ill"], unit="year")
    >>> figure = bc.plots.curves(bc.occupancy(Q, np.linspace(0, 5, 50), start="well"))
    >>> figure.axes[0].get_xlabel()
    'Time (years)'
    """
    quantiles, band = compute_quantiles(quantity, probability)
    x = AGE if AGE in quantiles.dims and TIME not in quantiles.dims else TIME
    validate_axis(quantiles, x, "curves")
    by, panel_dimensions = _select_dimensions(quantiles, x, by)
    sharey = "curve" not in panel_dimensions
    grid = PanelGrid.from_quantity(quantiles, panel_dimensions, ax=ax, sharey=sharey)
    draw_curves(grid, quantiles.sortby(x), x, by, log=log)
    name = str(quantiles.name or "value")
    default_label = _QUANTITY_LABELS.get(name, name.replace("_", " ").capitalize())
    if name == "hazard_of_leaving" and (rate_unit := unit or quantiles.attrs.get("unit")):
        default_label += f", per {rate_unit}"
    xlabel = "Age" if x == AGE else format_elapsed_label(quantiles, unit)
    grid.label_axes(xlabel, f"{ylabel or default_label}\n{band}".strip())
    return grid.figure


def _select_dimensions(
    quantiles: xr.DataArray, x: str, by: Hashable | None
) -> tuple[Hashable | None, list[Hashable]]:
    """Return the dimension of the lines, and those of the panels."""
    dimensions = [name for name in quantiles.dims if name not in (x, LEVEL)]
    if by is None:
        choices = [name for name in dimensions if name != "curve"]
        by = PROFILE if PROFILE in choices else next(reversed(choices), None)
    elif by not in dimensions:
        raise ValueError(f"by= must be one of the dimensions {dimensions}, not {by!r}.")
    return by, [name for name in dimensions if name != by]


def compute_quantiles(quantity: Any, probability: float) -> tuple[xr.DataArray, str]:
    """Return the central value and any bounds along `LEVEL`, and a description of the band."""
    tails = compute_tail_quantiles(probability)
    if isinstance(quantity, xr.Dataset) and set(BOUNDS) <= set(quantity):
        return quantity[BOUNDS].to_dataarray(LEVEL), "(estimate and confidence band)"
    if not isinstance(quantity, xr.DataArray):
        raise ValueError(
            "quantity must be a DataArray at several times, or a result of "
            f"bc.compute_confidence_interval; got {type(quantity).__name__}."
        )
    draws = [name for name in DRAW_DIMENSIONS if name in quantity.dims]
    if not draws:
        return quantity.expand_dims(LEVEL), ""
    quantiles = quantity.quantile([0.5, *tails], draws, skipna=False, keep_attrs=True)
    return quantiles.rename(quantile=LEVEL), f"(median and {100 * probability:g}% band)"


def draw_curves(
    grid: PanelGrid, quantiles: xr.DataArray, x: str, by: Hashable | None, *, log: bool
) -> None:
    """Draw a line and band against `x` for each label of `by` in each panel, with a legend."""
    if quantiles.sizes.get(by, 1) > MAX_LINES:
        raise ValueError(
            f"A panel holds up to {MAX_LINES} lines, but {by!r} has {quantiles.sizes[by]:,} "
            "labels. Select some with .sel()."
        )
    for axes, panel in grid.select_panels(quantiles):
        lines = panel.transpose(by, LEVEL, x).values if by else [panel.transpose(LEVEL, x).values]
        handles = _draw_lines(axes, panel[x].values, lines)
    for axes in grid.panels if log else ():
        style.set_log_scale(axes, "y", inches=3.5 if len(grid.panels) == 1 else 2.2)
    if by is not None:
        grid.add_legend(handles, quantiles[by].values.tolist(), DIMENSION_LABELS.get(by, by))


def _draw_lines(axes: Axes, x: np.ndarray, lines: Any) -> list:
    handles = []
    for index, (median, *band) in enumerate(lines):
        handles += axes.plot(x, median, linewidth=1.6, **style.get_line_style(index))
        if band:
            alpha = style.BAND_ALPHA / (1 if len(lines) <= len(style.PALETTE) else 2)
            style.draw_band(axes, x, band, index, alpha)
    axes.margins(x=0)
    return handles
