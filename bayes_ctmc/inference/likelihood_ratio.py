"""The likelihood-ratio test between nested models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from ..backends.numba_density import create_likelihood_density
from ..core.linalg import compute_matrix_power
from ..model.model import Model
from ..results.estimate import Estimate
from .boundary_checks import LOG_LIKELIHOOD_TOLERANCE
from .sandwich import has_weighted_subjects, invert_information
from .scores import compute_scores, create_neighbors


@dataclass(frozen=True)
class LikelihoodRatioTest:
    """Twice the gain in log-likelihood, the count of added parameters, and the p-value."""

    statistic: float
    degrees_of_freedom: int
    p_value: float


def compute_likelihood_ratio_test(reduced: Estimate, full: Estimate) -> LikelihoodRatioTest:
    """Test a model against one that contains it, fitted to the same data.

    The statistic is referred to a chi-squared distribution. If the one added parameter is a rate
    or a standard deviation, whose null value of zero is on the boundary, the p-value is halved
    (Self and Liang, 1987); with several such parameters it is conservative. Transitions, covariate
    columns, change points and pooling are checked for nesting; formulas and constraints are not.

    With survey weights, the statistic is divided by the mean design effect of the added parameters
    and referred to Satterthwaite's approximation, as in Rao and Scott's second-order test.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    >>> shared = bc.fit_mle(bc.Model(counts, shared_rates=[[(0, 1), (1, 0)]]))
    >>> round(bc.compute_likelihood_ratio_test(shared, bc.fit_mle(bc.Model(counts))).p_value, 3)
    0.002
    """
    for name, estimate in {"reduced": reduced, "full": full}.items():
        if not isinstance(estimate, Estimate):
            raise TypeError(
                f"{name} must come from bc.fit_mle or bc.fit_em; got {type(estimate).__name__}. "
                "For posteriors, use bc.compare."
            )
    degrees_of_freedom = full.parameter_count - reduced.parameter_count
    if degrees_of_freedom <= 0:
        raise ValueError(
            f"full must have more parameters than reduced; they have {full.parameter_count} and "
            f"{reduced.parameter_count}. Pass the smaller model first."
        )
    _validate_nesting(reduced.model, full.model)
    gain = full.scaled_log_likelihood - reduced.scaled_log_likelihood
    if gain < -10 * LOG_LIKELIHOOD_TOLERANCE:
        raise ValueError(
            f"The log-likelihood of full is {-gain:.3g} below that of reduced, so the models are "
            "not nested or full is not at its maximum. Compare `aic`, or refit full."
        )
    statistic = 2 * gain if gain > LOG_LIKELIHOOD_TOLERANCE else 0.0
    p_value = float(chdtrc(degrees_of_freedom, statistic))
    if has_weighted_subjects(full.model) and statistic > 0:
        statistic, p_value = _correct_for_design(reduced, full, statistic, degrees_of_freedom)
    is_on_boundary = (
        len(full.model.state_space.transitions) > len(reduced.model.state_space.transitions)
        or full.model.pooling != reduced.model.pooling
    )
    if is_on_boundary and degrees_of_freedom == 1 and statistic > 0:
        p_value /= 2
    return LikelihoodRatioTest(statistic, degrees_of_freedom, p_value)


def _correct_for_design(
    reduced: Estimate, full: Estimate, statistic: float, added_count: int
) -> tuple[float, float]:
    """Return the corrected statistic and its p-value."""
    model, survey = full.model, full.model.fitted_data.survey
    inverse = invert_information(create_likelihood_density(model), full.values)
    root = compute_matrix_power(inverse, 0.5, 0)
    reduced_scores, scores = (
        compute_scores(x.model.with_default_priors, create_neighbors(x.values))
        for x in (reduced, full)
    )
    scores = scores @ root
    # Under the null hypothesis the reduced model's scores are linear in the full model's, so their
    # regression gives its tangent space. The tested directions are orthogonal to that.
    weights = np.sqrt(survey.weights)[:, None]
    tangents = np.linalg.lstsq(weights * scores, weights * reduced_scores, rcond=1e-6)[0]
    is_regular = [
        name not in reduced.flags for name in reduced.model.with_default_priors.layout.names
    ]
    tested = np.linalg.svd(tangents[:, is_regular])[0][:, sum(is_regular) :]
    effects = np.linalg.svdvals(survey.compute_variance_factor(scores) @ tested)[:added_count] ** 2
    # An added parameter that is flat or at a boundary has no scores, and so no estimate.
    effects = effects[effects > 1e-6] if (effects > 1e-6).any() else np.ones(1)
    statistic /= float(effects.mean())
    shape = added_count * effects.mean() ** 2 / (effects**2).mean()
    if not survey.has_clusters:
        return statistic, float(chdtrc(shape, statistic * shape / added_count))
    return statistic, float(fdtrc(shape, survey.degrees_of_freedom, statistic / added_count))


def _validate_nesting(reduced: Model, full: Model) -> None:
    if full.pooling is not None:
        full.data.reject_weights("With pooling=, the likelihood-ratio test", "use bc.sample")
    if not _have_equal_designs(reduced, full):
        raise ValueError(
            "reduced and full have different weights, clusters or strata. Fit both to one panel."
        )
    if not _summarize_observations(reduced).equals(_summarize_observations(full)):
        raise ValueError(
            "reduced and full were fitted to different observations. Fit both to the same data; "
            'missing="drop" removes other rows when the covariates differ.'
        )
    if bool(reduced.misclassification) != bool(full.misclassification) or (
        reduced.initial != full.initial
    ):
        raise ValueError(
            "reduced and full treat the first visit differently, so their likelihoods are not "
            "comparable. Give both misclassification= or neither, and the same initial=."
        )
    available = _list_features(full)
    for name, features in _list_features(reduced).items():
        if extra := [feature for feature in features if feature not in available[name]]:
            raise ValueError(
                f"The models are not nested: only reduced has the {name} {extra}. Compare `aic`."
            )


def _have_equal_designs(reduced: Model, full: Model) -> bool:
    first, second = reduced.fitted_data, full.fitted_data
    if not first.is_weighted or not second.is_weighted:
        return first.is_weighted == second.is_weighted
    weights = first.survey.weights, second.survey.weights
    return len(weights[0]) == len(weights[1]) and np.allclose(*weights)


def _list_features(model: Model) -> dict[str, list[Any]]:
    dependence = model.components.design.timeline.dependence
    return {
        "transitions": list(model.state_space.transitions),
        "covariates": list(model.fitted_data.covariates),
        "time dependence": dependence.list_terms(model.state_space) if dependence else [],
        "change points": list(model.change_points or ()),
        "pooling column": [] if model.pooling is None else [model.pooling],
    }


def _summarize_observations(model: Model) -> pd.Series:
    """Return the count of intervals by origin, destination and duration."""
    intervals = model.fitted_data.intervals
    return intervals.groupby(["origin", "destination", "duration"], observed=True)["weight"].sum()
