"""Validation of the covariate profiles, and the start times, for which a prediction is made."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..core.errors import InputError, Option
from ..model.model import Model

type Profiles = Mapping[str, Any] | pd.DataFrame | pd.Series | None


def validate_covariate_names(model: Model, names: Iterable[str]) -> None:
    """Refuse a name that is neither a covariate of the model nor the data's time column."""
    known = list(model.fitted_data.covariates)
    for name in names:
        if name not in known and name not in model.components.design.timeline.time_columns:
            raise ValueError(f"The model has no covariate {name!r}; its covariates are {known}.")


def get_earliest_time(model: Model) -> float:
    """Return the time at which the data's first interval at risk starts; 0 without times."""
    is_at_risk = model.likelihood.constraints.origins @ model.state_space.is_transient
    earliest = model.fitted_data.intervals["start"][is_at_risk].min()
    return 0.0 if np.isnan(earliest) else float(earliest)


def resolve_profiles(
    model: Model, at: Profiles, *, start_time: float | None = None, new_group: bool = False
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a row for each profile, typed as the data are, and the time at which each starts.

    That is `start_time`, or else the profile's value of the time column, or else the data's
    earliest time. A time column that is a covariate takes `start_time` if the profile lacks it.
    """
    if new_group and model.pooling is None:
        raise ValueError("new_group needs a model with pooling.")
    if start_time is not None and not (
        isinstance(start_time, int | float | np.number) and np.isfinite(start_time)
    ):
        raise ValueError(
            f"start_time must be a finite number on the data's time scale; got {start_time!r}."
        )
    frame, data = convert_to_frame(model, at), model.fitted_data.covariates
    design = model.components.design
    time_columns = design.timeline.time_columns
    if start_time is not None:
        frame = frame.assign(**{name: start_time for name in time_columns if name not in frame})
    required = [name for name in data if not (new_group and name == model.pooling)]
    if absent := [name for name in required if name not in frame]:
        hint = (
            " For a group that is not in the data, pass new_group=True."
            if model.pooling in absent
            else ""
        )
        raise InputError(
            t"{Option('at')} is missing the covariates {absent}; the model requires {required}."
            t"{hint} For a whole population, use bc.population_average."
        )
    factors = {model.pooling, *design.factors}
    profiles = frame[required].assign(
        **{name: _convert_column(frame[name], data[name], name in factors) for name in required}
    )
    if start_time is None and (own := [name for name in time_columns if name in frame]):
        return profiles, _convert_column(frame[own[0]], pd.Series(dtype=float), False).to_numpy()
    return profiles, np.full(
        len(frame), get_earliest_time(model) if start_time is None else float(start_time)
    )


def convert_to_frame(model: Model, at: Profiles) -> pd.DataFrame:
    """Return `at` with a row for each profile."""
    if isinstance(at, pd.DataFrame):
        if not len(at):
            raise ValueError("The table of profiles has no rows.")
        return at
    if not (at is None or isinstance(at, Mapping | pd.Series)):
        raise ValueError(f"at= is a dict of covariates, or a DataFrame of them; got {at!r}.")
    values = {} if at is None else dict(at)
    validate_covariate_names(model, values)
    if any(np.ndim(value) for value in values.values()):
        raise ValueError(
            "A dict in at= is one profile. For several, give a DataFrame with a row each."
        )
    return pd.DataFrame([values])


def _convert_column(column: pd.Series, fitted: pd.Series, is_factor: bool) -> pd.Series:
    if is_factor or not pd.api.types.is_numeric_dtype(fitted):
        is_categorical = isinstance(fitted.dtype, pd.CategoricalDtype)
        levels = fitted.cat.categories if is_categorical else np.unique(fitted)
        is_invalid = ~column.isin(levels)
        expected = f"one of {levels.tolist()}"
        converted = column if is_invalid.any() else column.astype(object).astype(fitted.dtype)
    else:
        converted = pd.to_numeric(column, errors="coerce").astype(float)
        is_invalid = ~np.isfinite(converted)
        expected = "a number"
    if is_invalid.any():
        raise ValueError(
            f"{column.name!r} must be {expected}, not {column[is_invalid].tolist()[0]!r}."
        )
    return converted
