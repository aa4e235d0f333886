"""Life expectancies by age, state and profile."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from .. import plots
from ..core.dimensions import PROFILE, SAMPLE, STATE
from ..core.text import format_interval, normalize_name
from ..results.age_scale import AgeScale
from ..results.fit_result import FitResult
from ..results.life_expectancy import AGE, compute_life_expectancy
from ..results.model_summary import ModelSummary
from ..results.prediction import contrast
from .blocks import Block, Image, Section, Table
from .contrasts import QUANTILES
from .options import Predictions

_MAX_DRAWS = 400
_MAX_AGE_COUNT = 4
_TOTAL = "total"
_POPULATION = "all"


@dataclass(frozen=True, eq=False)
class LifeExpectancies:
    """The years in each living state, averaged over the covariates that no option sets."""

    years: xr.DataArray
    absorbing: list[str]

    @classmethod
    def from_fit(
        cls, result: FitResult, predictions: Predictions, seed: int
    ) -> LifeExpectancies | None:
        """Return None unless ages were given, or rates change with age and a state is absorbing."""
        model = ModelSummary.from_source(result)
        scale = AgeScale.from_model(result.model)
        is_age = "age" in normalize_name(scale.column).split() or scale.column == result.model.age
        is_ageing = is_age and scale.is_advancing and model.is_time_varying and model.absorbing
        if not (predictions.ages or (is_ageing and scale.column is not None)):
            return None
        profiles = predictions.contrasted or {_POPULATION: predictions.profile}
        names = [name for name in predictions.stated_covariates if name != scale.column]
        at = pd.DataFrame([x.at for x in profiles.values()], list(profiles)).filter(names)
        if at.empty or len(at.drop_duplicates()) == 1:
            at = at.head(1).set_axis([_POPULATION])
        years = compute_life_expectancy(
            result.with_values(result.get_spaced_rows(_MAX_DRAWS)),
            age=list(predictions.ages or _select_ages(scale.entry_ages)),
            at=at,
            random_seed=seed,
        )
        return cls(years, list(map(str, model.absorbing)))

    @cached_property
    def table(self) -> pd.DataFrame:
        """The median and 95% interval by age, profile or difference, and state or total."""
        years = self.years.assign_coords({STATE: list(map(str, self.years.get_index(STATE)))})
        if years.sizes[STATE] > 1:
            years = xr.concat([years.sum(STATE).expand_dims({STATE: [_TOTAL]}), years], STATE)
        reference, *others = years.get_index(PROFILE)
        if others:
            labels = {PROFILE: [f"{name} − {reference}" for name in others]}
            years = xr.concat([years, contrast(years, reference).assign_coords(labels)], PROFILE)
        years = years.transpose(AGE, PROFILE, STATE, ...)
        return pd.DataFrame(
            {name: years.quantile(level, SAMPLE).to_series() for name, level in QUANTILES.items()}
        )

    def format_table(self) -> pd.DataFrame:
        """Return the intervals as text, with a column for each state."""
        cells = pd.Series([format_interval(*row) for row in self.table.values], self.table.index)
        table = cells.unstack(STATE, sort=False).rename(index="{:g}".format, level=AGE)
        return table.droplevel(PROFILE) if self.years.sizes[PROFILE] == 1 else table

    @property
    def caption(self) -> str:
        attrs = self.years.attrs
        averaged = ", ".join(["the state at that age", *attrs["averaged_over"]])
        return (
            f"Expected {attrs['unit']}s before entering {' or '.join(self.absorbing)}, with 95% "
            f"intervals, averaged over: {averaged}."
        )

    def build_section(self) -> Section:
        """Show the table, and a plot if there are several ages."""
        blocks: list[Block] = [
            "The state at each age follows a model of prevalence at first visits, whose "
            "uncertainty the intervals include. Years beyond the oldest ages in the data rest on "
            "the model's extrapolation.",
            Table.from_frame(self.format_table(), self.caption),
        ]
        if self.years.sizes[AGE] > 1:
            has_profiles = self.years.sizes[PROFILE] > 1
            years = self.years if has_profiles else self.years.squeeze(PROFILE, drop=True)
            blocks.append(Image.from_figure(plots.plot_life_expectancy(years), ""))
        return Section("Life expectancy", blocks)


def _select_ages(entry_ages: np.ndarray) -> list[float]:
    """Return a few round ages within the range of first visits."""
    low, high = np.quantile(entry_ages, [0, 0.99])
    first = np.ceil(np.floor(low) / 5) * 5
    step = 5 * np.ceil((high - first) / (5 * _MAX_AGE_COUNT))
    return np.arange(first, high, step).tolist() if first < high else [round(float(low), 1)]
