"""Dimension names, and the labelled generator that every quantity takes.

A generator is a DataArray whose last two dimensions are `from_state` and `to_state`, with its
time unit in ``attrs["unit"]``. Rates that change over time add a `period` dimension, whose
coordinate is the time at which each period starts: the first at 0, and the last never ends.
``attrs["start_time"]``, if present, is time 0 on the data's own scale. Results keep it.

The generator of a model with phases or a mixture is over latent states, and has a `component`
dimension. Its coordinate `user_state` gives each latent state's state, and `initial_weight` the
probability of each component and phase given that state at time 0. Results are by user state.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

FROM = "from_state"
TO = "to_state"
STATE = "state"
TIME = "time"
PERIOD = "period"
STEP_HALF = "step_half"
"""With smooth rates, a coordinate of PERIOD: 0 and 1 for the halves of each integration step."""
PROFILE = "profile"
TRANSITION = "transition"
COMPONENT = "component"
USER_STATE = "user_state"
INITIAL_WEIGHT = "initial_weight"
SAMPLE = ("chain", "draw")
DRAW_DIMENSIONS = (*SAMPLE, "sample")
"""Any dimension that runs over draws: a posterior's two, or ArviZ's stack of them."""


def format_transition(origin: Hashable, destination: Hashable) -> str:
    """Return the label of a transition in tables and coordinates."""
    return f"{origin} -> {destination}"


def label_matrix(
    values: np.ndarray,
    states: Sequence[Hashable],
    unit: str | None,
    leading: Mapping[str, Any] | None = None,
) -> xr.DataArray:
    """Label a batch of square matrices; `leading` maps each earlier dimension to its labels."""
    index = pd.Index(list(states), tupleize_cols=False)
    coords = {**(leading or {}), FROM: index.rename(FROM), TO: index.rename(TO)}
    attrs = {} if unit is None else {"unit": unit}
    return xr.DataArray(values, dims=list(coords), coords=coords, attrs=attrs)
