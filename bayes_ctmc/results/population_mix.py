"""The distribution, at an age, of the covariates that a profile leaves unspecified."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..core.errors import InputError, Option
from ..data.survey import SurveyDesign
from ..model.model import Model
from .age_scale import AgeScale
from .entry_states import find_living_entries
from .generator_table import find_distinct_rows


def read_population_weights(population: pd.DataFrame | None, weights: Hashable | None) -> Any:
    """Return the weight of each row of a user's population; None without a population."""
    if population is None:
        if weights is not None:
            raise InputError(
                t"{Option('weights')} names a column of {Option('population')}. The fitted "
                t"subjects take their weights from the reader."
            )
        return None
    if not isinstance(population, pd.DataFrame) or not len(population):
        raise InputError(t"{Option('population')} must be a DataFrame with a row for each person.")
    if weights is None:
        return np.ones(len(population))
    if not pd.api.types.is_scalar(weights) or weights not in population:
        raise InputError(t"{Option('weights')} must name one of the columns {list(population)}.")
    values = pd.to_numeric(population[weights], errors="coerce").to_numpy(float, na_value=np.nan)
    is_invalid = ~(np.isfinite(values) & (values >= 0))
    if is_invalid.any() or not values.any():
        index = is_invalid.argmax()
        raise ValueError(
            f"Row {population.index.tolist()[index]!r} of the population has the weight "
            f"{values[index]:g}. Weights must be finite and zero or more, and not all zero."
        )
    return values / values.max()


@dataclass(frozen=True, eq=False)
class PopulationMix:
    """Distinct rows of covariates, and the people who have them.

    The fitted subjects entered at different ages, and older ones are selected by survival. A
    mean at one age is therefore read from its weighted linear regression on the age at entry.
    """

    rows: pd.DataFrame
    row_indices: np.ndarray
    """For each person, an index into `rows`."""
    weights: np.ndarray
    """For each person; they sum to one."""
    ages: np.ndarray
    survey: SurveyDesign | None = None
    """The design of the fitted subjects, of whose units those in `is_living` are the people."""
    is_living: np.ndarray | None = None

    @classmethod
    def from_options(
        cls,
        model: Model,
        scale: AgeScale,
        specified: Collection[Hashable],
        population: pd.DataFrame | None,
        weights: Hashable | None,
    ) -> PopulationMix:
        """Take the covariates outside `specified` from `population`, or else from the data."""
        person_weights = read_population_weights(population, weights)
        names = [name for name in scale.covariates if name not in {*specified, scale.column}]
        survey = is_living = None
        ages = np.zeros(0 if population is None else len(population))
        if population is None:
            survey, is_living = model.fitted_data.survey, find_living_entries(model)
            population = scale.covariates.take(survey.starts[is_living])
            person_weights = survey.weights[is_living]
            ages = np.nan_to_num(scale.entry_ages)
        if absent := [name for name in names if name not in population]:
            raise InputError(t"{Option('population')} is missing the covariates {absent}.")
        people = population[names]
        if (is_missing := people.isna().any(axis=1)).any():
            raise ValueError(f"Row {is_missing.idxmax()!r} of the population lacks a covariate.")
        first_rows, codes = find_distinct_rows(people, np.zeros(len(people)))
        rows = people.take(first_rows).reset_index(drop=True)
        return cls(rows, codes, person_weights / person_weights.sum(), ages, survey, is_living)

    def assign_values(self, profile: pd.DataFrame) -> pd.DataFrame:
        """Return `rows` with the columns of the one row of `profile`."""
        repeated = profile.take([0] * len(self.rows)).reset_index(drop=True)
        return pd.concat([self.rows, repeated], axis=1)

    def _standardize(self, ages: Any) -> np.ndarray:
        if not np.ptp(self.ages):
            return np.zeros(np.shape(ages))
        mean = self.weights @ self.ages
        deviations = np.clip(ages, self.ages.min(), self.ages.max()) - mean
        return deviations / np.sqrt(self.weights @ (self.ages - mean) ** 2)

    def _compute_adjustments(self, age: float) -> np.ndarray:
        return 1 + self._standardize(age) * self._standardize(self.ages)

    def compute_shares(self, age: float) -> np.ndarray:
        """Return each row's coefficient in a mean at `age`. They sum to one."""
        return np.bincount(self.row_indices, self.weights * self._compute_adjustments(age))

    def compute_influence(self, values: np.ndarray, age: float) -> np.ndarray:
        """Return each person's score for the mean at `age` of `values`, which is by row."""
        standardized = self._standardize(self.ages)
        residuals = values[self.row_indices]
        residuals -= self.weights @ residuals
        residuals -= np.outer(standardized, (self.weights * standardized) @ residuals)
        return self._compute_adjustments(age)[:, None] * residuals

    def draw_errors(
        self, influences: list[np.ndarray], count: int, rng: np.random.Generator
    ) -> np.ndarray | float:
        """Draw the joint sampling error of several means; a user's population has none."""
        if self.survey is None or len(self.rows) == 1:
            return 0.0
        scores = np.zeros((len(self.survey.starts), len(influences) * influences[0].shape[1]))
        scores[self.is_living] = np.hstack(influences) / self.survey.weights[self.is_living].sum()
        factor = np.linalg.qr(self.survey.compute_variance_factor(scores), mode="r")
        errors = rng.normal(size=(count, len(factor))) @ factor * self.survey.compute_inflation()
        return errors.reshape(count, len(influences), -1)
