"""The results that the report's sections and the command line share, each computed once."""

from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats import summary

from ..diagnostics.fit_checks.suite import check_fit_cached
from ..diagnostics.identifiability.verdicts import verdicts
from ..diagnostics.modes import mode_summary
from ..results.fit_result import FitResult
from ..results.model_summary import ModelSummary
from ..results.prediction import generator
from .ageing import LifeExpectancies
from .contrasts import Contrasts
from .options import Predictions

INTERVAL_COLUMNS = {"lower": "2.5%", "upper": "97.5%"}
_MAX_CURVE_DRAWS = 1000


class ReportContext:
    """A posterior, with the profile at which the report predicts."""

    def __init__(self, result: FitResult, predictions: Predictions, seed: int | None) -> None:
        self.result = result
        self.predictions = predictions
        self.seed = int(result.attrs["random_seed"]) if seed is None else seed
        self.model = ModelSummary.from_source(self.result)
        self.profile = predictions.profile

    @cached_property
    def checks(self) -> pd.DataFrame:
        return check_fit_cached(self.result, self.seed)

    @cached_property
    def contrasts(self) -> Contrasts | None:
        """The contrasts between the profiles, if there are several."""
        arms = {name: (self.result, x) for name, x in self.predictions.contrasted.items()}
        return Contrasts(arms, self.predictions.start, self.seed) if arms else None

    @cached_property
    def life_expectancies(self) -> LifeExpectancies | str | None:
        """The life expectancies; the reason that they failed; or None if they do not apply."""
        try:
            return LifeExpectancies.from_fit(self.result, self.predictions, self.seed)
        except ValueError as error:
            return f"No life expectancy was computed. {error}"

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """The verdicts, without those of group effects, since a group may be a single subject."""
        table = verdicts(self.result)
        return table[table["kind"] != "group effect"]

    @cached_property
    def modes(self) -> pd.DataFrame:
        return mode_summary(self.result)

    @property
    def arviz_summary(self) -> pd.DataFrame:
        with np.errstate(all="ignore"):
            table = summary(
                self.result.reported_variables, ci_prob=0.95, ci_kind="eti", round_to="none"
            )
        return pd.DataFrame(table).rename_axis("parameter")

    @property
    def estimates(self) -> pd.DataFrame:
        """Each parameter's median, interval and verdict."""
        columns = ["median", "lower", "upper", "verdict", "explanation"]
        return self.verdicts[columns].rename(columns=INTERVAL_COLUMNS)

    @property
    def thinned_result(self) -> FitResult:
        """The draws from which curves are computed."""
        return self.result.with_values(self.result.get_spaced_rows(_MAX_CURVE_DRAWS))

    @cached_property
    def generators(self) -> xr.DataArray:
        """The profile's generators."""
        return generator(self.thinned_result, **self.profile.generator_options)

    @property
    def profile_caption(self) -> str:
        start_time = self.generators.attrs.get("start_time", 0.0)
        return self.profile.format_caption(self.model, start_time)
