"""The covariate profile and time span of a report's predictions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..core.errors import InputError, Option
from ..core.units import DAYS_PER_UNIT
from ..results.model_summary import ModelSummary


@dataclass(frozen=True)
class Profile:
    """The arguments of `generator`, and the horizon of the curves."""

    at: dict[str, Any]
    new_group: bool
    start_time: float | None
    horizon: float

    @classmethod
    def from_options(
        cls,
        model: ModelSummary,
        at: Mapping[str, Any] | None = None,
        start_time: float | None = None,
        horizon: float | None = None,
    ) -> Profile:
        """Validate the options, and complete `at` with typical values at entry and a new group."""
        if start_time is not None and not np.isfinite(start_time):
            raise InputError(t"{Option('start_time')} must be finite; got {start_time!r}.")
        if horizon is not None and not 0 < horizon < np.inf:
            raise InputError(t"{Option('horizon')} must be a positive time; got {horizon!r}.")
        values = {
            str(name): _compute_typical_value(column, model.entry_weights, name in model.factors)
            for name, column in model.entry_covariates.items()
            if name != model.pooling
        }
        if start_time is not None:
            values |= dict.fromkeys(map(str, model.fitted_data.time_columns), start_time)
        values |= dict(at or {})
        new_group = model.pooling is not None and model.pooling not in values
        model.validate_profile(values, new_group=new_group)
        return cls(values, new_group, start_time, float(horizon or _compute_horizon(model)))

    @property
    def generator_options(self) -> dict[str, Any]:
        return {"at": self.at, "new_group": self.new_group, "start_time": self.start_time}

    def format_horizon(self, model: ModelSummary) -> str:
        """Return the horizon with its unit, as in "12 weeks"."""
        is_plural = self.horizon != 1 and model.unit in DAYS_PER_UNIT
        return f"{self.horizon:g} {model.unit}{'s' if is_plural else ''}"

    def format_caption(self, model: ModelSummary, start_time: float) -> str:
        """Describe the profile at the resolved `start_time`; empty if the rates are constant."""
        phrases = [
            f"{name} = {value:.10g}" if isinstance(value, float) else f"{name} = {value}"
            for name, value in self.at.items()
        ]
        if self.new_group:
            phrases.append(f"a new {model.pooling}")
        if model.change_points:
            points = ", ".join(f"{point:g}" for point in model.change_points)
            phrases.append(f"starting at time {start_time:g}, with rates that change at {points}")
        elif model.is_time_varying and not model.advancing_covariates:
            phrases.append(f"starting at time {start_time:g}")
        phrases += [f"with {name} advancing" for name in model.advancing_covariates]
        return f"Profile: {', '.join(phrases)}." if phrases else ""


def list_profile_columns(model: ModelSummary) -> list[str]:
    """Return the names to which a profile may give values."""
    return [str(name) for name in (*model.fitted_data.covariates, *model.fitted_data.time_columns)]


def _compute_typical_value(column: pd.Series, weights: np.ndarray, is_factor: bool) -> Any:
    """Return the most frequent level, or the mean rounded to about a tenth of the sd."""
    if is_factor or not pd.api.types.is_numeric_dtype(column) or column.nunique() <= 2:
        totals = pd.Series(weights, column.index).groupby(column, observed=True).sum()
        return totals.index.tolist()[totals.argmax()]
    digits = int(np.ceil(-np.log10(column.std() / 3)))
    return round(float(np.average(column, weights=weights)), digits)


def _compute_horizon(model: ModelSummary) -> float:
    """Return the greater of five median intervals and the 90th percentile of follow-up."""
    intervals = model.fitted_data.intervals
    follow_up = intervals[intervals["subject"] >= 0].groupby("subject")["duration"].sum()
    horizon = np.fmax(5 * intervals["duration"].median(), follow_up.quantile(0.9))
    return float(f"{horizon:.2g}")
