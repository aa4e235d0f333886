"""The column of a model's data that holds age, and its relation to time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..core.errors import InputError, Option
from ..core.text import normalize_name
from ..core.units import DAYS_PER_UNIT, get_unit_ratio
from ..model.model import Model
from .entry_states import find_living_entries


@dataclass(frozen=True, eq=False)
class AgeScale:
    """Age is the model's `age`, a column named "age", an advancing covariate, or else time."""

    column: Any
    """None for count tables without times or ages."""
    is_time: bool
    is_advancing: bool
    rate: float
    """The increase in age per unit of the data's time."""
    covariates: pd.DataFrame
    """The model's covariates and `column`, for each interval."""
    entry_ages: np.ndarray
    """For each unit of the survey design that starts in a transient state."""

    @classmethod
    def from_model(cls, model: Model) -> AgeScale:
        """Find the column."""
        data, timeline = model.fitted_data, model.components.design.timeline
        numeric = [*data.covariates.select_dtypes("number"), *timeline.time_columns]
        candidates = [model.age] if isinstance(model.age, str) else []
        candidates += [name for name in numeric if normalize_name(name) == "age"]
        column = next(iter([*candidates, *timeline.clocks.columns, *timeline.time_columns]), None)
        is_time = column is None or column in timeline.time_columns
        rates: dict[Any, float] = dict(
            zip(timeline.clocks.columns, timeline.clocks.rates, strict=True)
        )
        is_annual = not is_time and data.unit in DAYS_PER_UNIT
        rate = rates.get(column, get_unit_ratio(data.unit, "year") if is_annual else 1.0)
        covariates = data.covariates.copy(deep=False)
        ages = data.intervals["start"] if is_time else covariates[column]
        if column is not None:
            covariates[column] = ages
        entry_ages = ages.to_numpy(float)[data.survey.starts[find_living_entries(model)]]
        return cls(column, is_time, is_time or column in rates, rate, covariates, entry_ages)

    def validate_ages(self, ages: np.ndarray, model: Model) -> None:
        """Refuse ages so far from the data's that the column cannot hold ages."""
        if self.column is None:
            raise InputError(t"The model's data have no ages, so omit {Option('age')}.")
        ends = self.covariates[self.column] + self.rate * model.fitted_data.intervals["duration"]
        low, high = self.entry_ages.min(), ends.max()
        is_far = (ages < 2 * low - high) | (ages > 2 * high - low)
        if is_far.any() and normalize_name(self.column) != "age" and self.column != model.age:
            raise InputError(
                t"{Option('age', float(ages[is_far][0]))} is far outside {self.column!r}, which "
                t"runs from {low:g} to {high:g}. If that column is not an age, omit "
                t"{Option('age')}, or add the age to the model as a covariate."
            )

    def assign_age(self, profiles: pd.DataFrame, age: float) -> pd.DataFrame:
        """Return the profiles at `age`."""
        profiles = profiles.copy(deep=False)
        if self.column is not None:
            profiles[self.column] = age
        return profiles
