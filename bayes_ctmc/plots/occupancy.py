"""The stacked plot of state occupancy."""

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..core.dimensions import DRAW_DIMENSIONS, STATE, TIME, TO
from ..core.units import get_unit_ratio
from . import style
from .panel_grid import PanelGrid, format_elapsed_label, validate_axis

_SUM_TOLERANCE = 1e-6


def plot_occupancy(
    occupancy: xr.DataArray, *, start_age: float | None = None, ax: Axes | None = None
) -> Figure:
    """Stack the proportion in each state over time, with the first state at the bottom.

    Draws are averaged, since means sum to one and medians do not; `curves` shows their spread.

    Parameters
    ----------
    occupancy : DataArray
        From `bc.occupancy` or `bc.transition_matrix`, or a `bc.population_average` of either. Each
        profile or start state has a panel. Reorder the stack with ``.sel(state=[...])``.
    start_age : float, optional
        The age in years at time 0, to plot against age.
    ax : Axes, optional
        Where to draw a quantity that needs one panel.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> Q = bc.as_generator([[-0.4, 0.4], [0.2, -0.2]], states=["well", "ill"], unit="year")
    >>> shares = bc.occupancy(Q, np.linspace(0, 5, 50), start="well")
    >>> bc.plots.plot_occupancy(shares, start_age=65).axes[0].get_xlim()[1].item()
    70.0
    """
    validate_axis(occupancy, TIME, "plot_occupancy")
    draws = [name for name in DRAW_DIMENSIONS if name in occupancy.dims]
    means = occupancy.mean(draws, skipna=False).sortby(TIME)
    by = STATE if STATE in means.dims else TO
    if (
        by not in means.dims
        or means.min() < -_SUM_TOLERANCE
        or means.sum(by).max() > 1 + _SUM_TOLERANCE
    ):
        raise ValueError(
            "occupancy must hold proportions by state that sum to at most 1, as from bc.occupancy; "
            f"got {occupancy.name!r} with dimensions {occupancy.dims}. Use bc.plots.curves."
        )
    times = means[TIME].values
    xlabel = format_elapsed_label(occupancy)
    if start_age is not None:
        times = start_age + times * get_unit_ratio(occupancy.attrs.get("unit", "year"), "year")
        xlabel = "Age (years)"
    grid = PanelGrid.from_quantity(means, [x for x in means.dims if x not in (TIME, by)], ax=ax)
    colors = _get_fill_colors(means.sizes[by])
    for axes, panel in grid.select_panels(means):
        values = panel.transpose(by, TIME).values
        handles = axes.stackplot(times, values, colors=colors, edgecolor="white", linewidth=0.5)
        axes.set(xlim=(times[0], times[-1]), ylim=(0, 1))
        axes.grid(visible=False)
    grid.label_axes(xlabel, "Mean proportion in state" if draws else "Proportion in state")
    grid.add_legend(handles[::-1], means[by].values.tolist()[::-1], "State")
    return grid.figure


def _get_fill_colors(count: int) -> list:
    """Return the palette of `curves`, or a sequence in which neighbours alternate in lightness."""
    if count < len(style.PALETTE):
        return list(style.PALETTE[:count])
    colors = colormaps["viridis"](np.linspace(0, 1, count))[:, :3]
    colors[1::2] = 0.35 + 0.65 * colors[1::2]
    return colors.tolist()
