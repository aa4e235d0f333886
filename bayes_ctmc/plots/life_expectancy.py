"""Life expectancy against age."""

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from ..core.dimensions import STATE
from ..core.units import DAYS_PER_UNIT
from . import style
from .time_curves import AGE, curves

_TOTAL = "Total"


def plot_life_expectancy(
    expectancy: xr.DataArray,
    *,
    by: str | None = None,
    probability: float = 0.95,
    ylabel: str | None = None,
) -> Figure:
    """Plot the remaining years in each state, and their total, against age.

    Parameters
    ----------
    expectancy : DataArray
        From `bc.compute_life_expectancy` at several ages. For its differences from
        `bc.contrast`, also give `ylabel`.
    by, probability, ylabel
        As for `curves`. With profiles, each has a line and each state a panel by default.
    """
    if not isinstance(expectancy, xr.DataArray) or not {AGE, STATE} <= set(expectancy.dims):
        raise ValueError(
            "expectancy needs several ages and every living state, as from "
            "bc.compute_life_expectancy(fit, age=[65, 70, 75])."
        )
    if expectancy.sizes[STATE] > 1:
        labels = pd.Index([_TOTAL, *map(str, expectancy.get_index(STATE))], name=STATE)
        states = [expectancy.isel({STATE: k}, drop=True) for k in range(len(labels) - 1)]
        expectancy = xr.concat(
            [expectancy.sum(STATE, skipna=False, keep_attrs=True), *states], labels
        )
    unit = expectancy.attrs.get("unit", "year")
    ylabel = ylabel or f"Life expectancy in {unit}{'s' if unit in DAYS_PER_UNIT else ''}"
    figure = curves(expectancy.transpose(..., STATE), by=by, probability=probability, ylabel=ylabel)
    for axes in figure.axes:
        axes.axhline(0, color=style.GREY, linewidth=0.8)
    return figure
