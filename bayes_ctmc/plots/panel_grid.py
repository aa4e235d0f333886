"""A figure with a panel for each combination of a quantity's labels."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..core.dimensions import FROM, PROFILE, STATE, TO, TRANSITION
from . import style

MAX_PANELS = 100
DIMENSION_LABELS: dict[Hashable, str] = {
    FROM: "From",
    TO: "To",
    STATE: "State",
    PROFILE: "Profile",
    TRANSITION: "",
    "curve": "",
}


@dataclass(frozen=True)
class PanelGrid:
    """The panels of a figure, in the order of `dimensions` with the last varying fastest."""

    figure: Figure
    panels: list[Axes]
    dimensions: Sequence[Hashable]

    @classmethod
    def from_quantity(
        cls,
        quantity: xr.DataArray,
        dimensions: Sequence[Hashable],
        *,
        ax: Axes | None = None,
        sharey: bool = True,
    ) -> PanelGrid:
        count = math.prod(quantity.sizes[name] for name in dimensions)
        if count > MAX_PANELS:
            raise ValueError(
                f"A figure holds up to {MAX_PANELS} panels, but {dimensions} need {count:,}. "
                "Select some of their labels."
            )
        if count == 1:
            figure, axes = style.create_figure(ax=ax)
            return cls(figure, [axes], dimensions)
        if ax is not None:
            raise ValueError(
                f"ax= is one panel, but {dimensions} need {count}. Select one with .sel()."
            )
        columns, size = (3, (3.3, 2.6)) if count <= 9 else (4 if count <= 24 else 6, (2.5, 2.0))
        figure, panels = style.create_panels(count, columns=columns, size=size, sharey=sharey)
        return cls(figure, panels, dimensions)

    def select_panels(self, quantity: xr.DataArray) -> Iterator[tuple[Axes, xr.DataArray]]:
        """Title each panel, and yield it with its part of `quantity`."""
        keys = np.ndindex(*(quantity.sizes[name] for name in self.dimensions))
        for axes, key in zip(self.panels, keys, strict=True):
            part = quantity.isel(dict(zip(self.dimensions, key, strict=True)))
            titles = (_format_title(name, part[name].item()) for name in self.dimensions)
            style.set_panel_title(axes, ", ".join(titles))
            yield axes, part

    def label_axes(self, xlabel: str, ylabel: str) -> None:
        """Label the one panel, or the figure. Only `xlabel` is already escaped."""
        if len(self.panels) == 1:
            self.panels[0].set(xlabel=xlabel, ylabel=style.escape_text(ylabel))
            return
        self.figure.supxlabel(xlabel, fontsize=10)
        fits = len(ylabel) < 12 * self.figure.get_figheight()
        text = ylabel.replace("\n", " ") if fits else ylabel
        self.figure.supylabel(style.escape_text(text), fontsize=10, ma="center")

    def add_legend(self, handles: Iterable[Any], labels: Iterable[Any], title: object) -> None:
        owner = self.figure if len(self.panels) > 1 else self.panels[0]
        style.add_legend(owner, handles, labels, title=title)


def _format_title(dimension: Hashable, label: object) -> str:
    """Name the dimension, unless the label is the user's own name for a profile or state."""
    if dimension in (PROFILE, STATE) and isinstance(label, str):
        return label
    return f"{DIMENSION_LABELS.get(dimension, dimension)} {label}".strip()


def validate_axis(quantity: Any, dimension: Hashable, function_name: str) -> None:
    """Check that `quantity` has several finite values along `dimension`."""
    if not isinstance(quantity, xr.DataArray) or dimension not in quantity.dims:
        raise ValueError(
            f"{function_name} needs a quantity at several times, such as "
            "bc.occupancy(bc.generator(posterior), np.linspace(0, 10, 50), start=...)."
        )
    if not np.isfinite(quantity[dimension]).all():
        raise ValueError(f"An infinite {dimension} cannot be plotted; omit it.")


def format_elapsed_label(quantity: xr.DataArray, unit: str | None = None) -> str:
    """Return the label of a quantity's time axis, with its origin unless that is 0."""
    start_time = quantity.attrs.get("start_time")
    name = f"Time since {start_time:g}" if isinstance(start_time, Real) and start_time else "Time"
    if quantity.name == "hazard_of_leaving":
        name = "Time in state"
    return style.format_time_label(unit or quantity.attrs.get("unit"), name)
