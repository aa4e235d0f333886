"""The covariance of a point estimate: the inverse information or, under weights, the sandwich."""

from dataclasses import replace

import numpy as np

from ..backends.numba_density import NumbaDensity
from ..model.model import Model
from ..results.estimate import Estimate
from .boundary_checks import MIN_CURVATURE
from .scores import compute_scores, create_neighbors


def has_weighted_subjects(model: Model) -> bool:
    """Return whether the model needs a sandwich. A table's effective size needs none."""
    return model.fitted_data.is_weighted and len(model.fitted_data.subjects) > 0


def invert_information(
    density: NumbaDensity, values: np.ndarray, precision: np.ndarray | None = None
) -> np.ndarray:
    """Return the inverse information, with flat directions and the groups' scales held fixed."""
    precision = density.compute_precision(values) if precision is None else precision
    free = np.ix_(*[~density.hierarchy.is_log_scale] * 2)
    eigenvalues, eigenvectors = np.linalg.eigh(precision[free])
    covariance = np.zeros((len(values), len(values)))
    covariance[free] = (
        eigenvectors / np.where(eigenvalues > MIN_CURVATURE, eigenvalues, np.inf)
    ) @ eigenvectors.T
    return covariance


def compute_score_variance(density: NumbaDensity, values: np.ndarray) -> np.ndarray:
    """Return the design-based variance of the gradient, plus that of any group effects' prior."""
    model = density.model
    scores = compute_scores(model, create_neighbors(values))
    factor = model.fitted_data.survey.compute_variance_factor(scores)
    parents = density.hierarchy.parents
    return factor.T @ factor + np.diag(np.where(parents >= 0, np.exp(-2 * values[parents]), 0))


def compute_covariance(
    density: NumbaDensity, values: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    """Return the covariance of the estimate `values`, given the density's `precision` there."""
    inverse = invert_information(density, values, precision)
    if not has_weighted_subjects(density.model):
        return inverse
    return inverse @ compute_score_variance(density, values) @ inverse


def apply_design(density: NumbaDensity, estimate: Estimate) -> Estimate:
    """Return the estimate with its `design_effect`, and log-likelihoods for the given weights."""
    model = density.model
    if not has_weighted_subjects(model):
        return estimate
    inverse = invert_information(density, estimate.values)
    effects = (inverse * compute_score_variance(density, estimate.values)).sum(1)
    is_regular = np.array([name not in estimate.flags for name in model.layout.names])
    is_counted = density.hierarchy.parents < 0
    is_regular &= ~density.hierarchy.is_log_scale
    design_effect = float(np.where(is_regular, effects, 1)[is_counted].mean())
    scale = model.fitted_data.survey.scale

    def rescale(optimum: Estimate) -> Estimate:
        return replace(
            optimum,
            log_likelihood=optimum.log_likelihood / scale,
            trace=optimum.trace / scale,
            design_effect=design_effect,
        )

    return replace(rescale(estimate), optima=tuple(map(rescale, estimate.optima)))
