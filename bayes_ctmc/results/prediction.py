"""Generators for covariate profiles, and contrasts of what follows from them."""

from collections.abc import Callable, Hashable
from dataclasses import replace

import pandas as pd
import xarray as xr

from ..core.dimensions import PROFILE
from ..core.seeds import Seed
from ..model.extension_options import validate_initial_phase
from .fit_result import Fit, FitResult
from .generator_table import GeneratorPredictor
from .profiles import Profiles, resolve_profiles

type Quantity = Callable[[xr.DataArray], xr.DataArray]


def generator(
    fit: Fit,
    *,
    at: Profiles = None,
    start_time: float | None = None,
    max_age: float | None = None,
    new_group: bool = False,
    random_seed: Seed = None,
    initial_phase: str | None = None,
) -> xr.DataArray:
    """The generator in each draw of a posterior or prior, or in a point estimate.

    Parameters
    ----------
    at : dict or DataFrame
        A value for every covariate, and for the pooling column. It may also give the data's time
        column. A DataFrame gives a `profile` dimension, labelled by its index.
    start_time : float, optional
        The time on the data's scale from which to predict. By default the profile's own time, or
        else the data's earliest. If rates depend on it, it is in ``attrs["start_time"]``.
    max_age : float, optional
        The value of an advancing covariate, or else the time, beyond which rates stay as they are:
        by default 120 for an age in years, and otherwise 8 to 16 times the data's range, or 256
        bands of `age_step`, past their least value. It is in ``attrs["max_age"]``.
    new_group : bool
        With pooling, predict for a group that is not in the data. Its effects are drawn anew,
        from `random_seed` or else from the posterior's own seed.
    initial_phase : {"stationary", "first"}, optional
        With `sojourn`, whether the state at time 0 was found or has just been entered. By default
        as in the model.

    Returns
    -------
    DataArray
        With dimensions (chain, draw, [profile], [period], from_state, to_state), in the data's
        unit. If rates change with time or age, `period` gives the time after `start_time` at which
        each generator takes over, and every quantity advances through them. For smooth rates the
        periods are the steps of an integrator, and `predict_rates` gives the rates themselves.
        With `sojourn`, `classes` or `frailty` it is over phases, and has a `component` dimension
        for the mixture. Every quantity sums over those, and is in the user's states.
    """
    result = FitResult.from_fit(fit)
    profiles, start_times = resolve_profiles(
        result.model, at, start_time=start_time, new_group=new_group
    )
    predictor = GeneratorPredictor.from_options(result, max_age, new_group, random_seed)
    predictor = replace(predictor, initial_phase=validate_initial_phase(initial_phase))
    generators = predictor.compute_table(profiles, start_times).get_generators(0)
    return generators if isinstance(at, pd.DataFrame) else generators.isel({PROFILE: 0}, drop=True)


def contrast(
    quantity: xr.DataArray, reference: Hashable, *, dim: str = PROFILE, ratio: bool = False
) -> xr.DataArray:
    """Each profile's difference from, or ratio to, a reference profile, draw by draw.

    >>> risk = xr.DataArray([0.2, 0.3], coords={"profile": ["treated", "control"]})
    >>> contrast(risk, "control").round(2).values
    array([-0.1])
    """
    if dim not in quantity.dims or reference not in quantity.indexes[dim]:
        labels = quantity[dim].values.tolist() if dim in quantity.dims else "none"
        raise ValueError(f"There is no {dim} {reference!r}; the {dim} labels are {labels}.")
    base, others = quantity.sel({dim: reference}, drop=True), quantity.drop_sel({dim: reference})
    return others / base if ratio else others - base
