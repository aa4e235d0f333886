"""A weighted multinomial logistic model of the state at the first visit, among the living."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from ..core.errors import InputError, Option
from ..core.linalg import compute_matrix_power
from ..data.survey import SurveyDesign
from ..model.predictors.formula_syntax import parse_formula
from ..model.predictors.formulas import FittedFormula
from .entry_states import compute_entry_probabilities, find_living_entries
from .fit_result import FitResult

# Every state has its own coefficients, so no state is a reference. The difference between two
# states' slopes then has a prior standard deviation of 2.5 for each standardised column.
_SLOPE_PRECISION = 2 / 2.5**2
_INTERCEPT_PRECISION = 2 / 10**2


@dataclass(frozen=True, eq=False)
class EntryPrevalence:
    """The fitted model, with a matrix of coefficients for each draw of the fit."""

    formula: FittedFormula
    means: np.ndarray
    scales: np.ndarray
    is_observed: np.ndarray
    """Whether each user state is transient and can be a first state."""
    coefficients: np.ndarray
    """By draw, design column and observed state."""

    @classmethod
    def fit(
        cls, result: FitResult, covariates: pd.DataFrame, text: str, rng: np.random.Generator
    ) -> EntryPrevalence:
        """Fit the formula `text`; `covariates` has a row for each interval of the data."""
        model, survey = result.model, result.model.fitted_data.survey
        if unknown := set(parse_formula(text).columns) - set(covariates):
            raise InputError(
                t"{Option('prevalence')} names {sorted(unknown)}, but can use only the model's "
                t"columns, {list(covariates)}."
            )
        is_living = find_living_entries(model)
        rows = covariates.take(survey.starts[is_living])
        formula, columns = FittedFormula.fit(text, rows, np.ones(len(rows))).bind(covariates)
        living_columns = columns[survey.starts[is_living]]
        if not np.isfinite(living_columns).all():
            raise InputError(t"{Option('prevalence', text)} is not finite at every first visit.")
        probabilities = compute_entry_probabilities(result)
        is_transient = model.state_space.is_transient[: probabilities.shape[-1]]
        is_observed = is_transient & probabilities.any((0, 1))
        scales = np.where(np.ptp(living_columns, axis=0) > 0, living_columns.std(0), np.inf)
        prevalence = cls(formula, living_columns.mean(0), scales, is_observed, np.empty(0))
        design = prevalence._standardize(np.where(is_living[:, None], columns[survey.starts], 0))
        regression = _Regression(design, probabilities[..., is_observed], survey)
        coefficients = regression.find_maximum()[None]
        if result.values.ndim > 1:
            coefficients = regression.draw(coefficients[0], len(result.value_rows), rng)
        return replace(prevalence, coefficients=coefficients)

    def _standardize(self, columns: np.ndarray) -> np.ndarray:
        return np.c_[np.ones(len(columns)), (columns - self.means) / self.scales]

    def predict(self, profiles: pd.DataFrame) -> np.ndarray:
        """Return the probabilities by draw, profile and user state."""
        design = self._standardize(self.formula.evaluate(profiles))
        probabilities = np.zeros((len(self.coefficients), len(profiles), len(self.is_observed)))
        probabilities[..., self.is_observed] = softmax(design @ self.coefficients, axis=-1)
        return probabilities


class _Regression:
    """Penalised weighted likelihood. `outcomes` is by imputation, unit and state."""

    def __init__(self, design: np.ndarray, outcomes: np.ndarray, survey: SurveyDesign) -> None:
        self.design = design
        self.outcomes = outcomes
        self.mean_outcomes = outcomes.mean(0)
        self.survey = survey
        self.shape = design.shape[1], outcomes.shape[-1]
        precision = np.full(self.shape, _SLOPE_PRECISION)
        precision[0] = _INTERCEPT_PRECISION
        self.prior_precision = precision.ravel()

    def _compute_probabilities(self, coefficients: np.ndarray) -> np.ndarray:
        return softmax(self.design @ coefficients.reshape(self.shape), axis=1)

    def _expand(self, by_state: np.ndarray) -> np.ndarray:
        """Return each unit's outer product of its design row and its row of `by_state`."""
        return (self.design[:, :, None] * by_state[:, None]).reshape(len(self.design), -1)

    def _compute_scores(self, coefficients: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        expected = outcomes.sum(1, keepdims=True) * self._compute_probabilities(coefficients)
        return self._expand(outcomes - expected)

    def _compute_loss(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(self.design @ coefficients.reshape(self.shape), axis=1)
        penalty = self.prior_precision * coefficients
        loss = penalty @ coefficients / 2 - self.survey.weights @ (self.mean_outcomes * logs).sum(1)
        scores = self._compute_scores(coefficients, self.mean_outcomes)
        return loss, penalty - self.survey.weights @ scores

    def _compute_precision(self, coefficients: np.ndarray) -> np.ndarray:
        probabilities = self._compute_probabilities(coefficients)
        weights = self.survey.weights * self.mean_outcomes.sum(1)
        weighted = self._expand(weights[:, None] * probabilities)
        states = np.tile(np.arange(self.shape[1]), self.shape[0])
        within = weighted.T @ self._expand(np.ones_like(probabilities))
        between = weighted.T @ self._expand(probabilities)
        return within * (states[:, None] == states) - between + np.diag(self.prior_precision)

    def find_maximum(self) -> np.ndarray:
        """Return the coefficients, which are unique because the loss is strictly convex."""
        start = np.zeros(len(self.prior_precision))
        options = {"jac": True, "hess": self._compute_precision, "method": "trust-exact"}
        return minimize(self._compute_loss, start, **options).x.reshape(self.shape)

    def draw(self, center: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw from the sandwich covariance. Uncertain states are imputed, by Rubin's rules."""
        variance = np.zeros((center.size, center.size))
        totals = []
        for probabilities in self.outcomes:
            with_absorbed = np.c_[probabilities, np.zeros(len(probabilities))]
            imputed = rng.multinomial(1, with_absorbed * (1 - 1e-12))[:, :-1]
            scores = self._compute_scores(center, imputed)
            factor = self.survey.compute_variance_factor(scores)
            variance += factor.T @ factor / len(self.outcomes)
            totals.append(self.survey.weights @ scores)
        variance += np.cov(totals, rowvar=False, bias=True)
        variance = variance * self.survey.compute_inflation() ** 2 + np.diag(self.prior_precision)
        noise = rng.normal(size=(count, center.size)) @ compute_matrix_power(variance, 0.5)
        steps = np.linalg.solve(self._compute_precision(center), noise.T).T
        return center + steps.reshape(count, *self.shape)
