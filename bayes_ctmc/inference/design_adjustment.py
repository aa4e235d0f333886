"""The correction of a weighted posterior's spread for the sampling design.

The sampled density has weights that sum to the effective sample size, which is right on average
over parameters. Each mode's draws are then mapped linearly, so that the likelihood's information H
becomes the sandwich's, H inv(J) H, while the prior's precision stays as it is. Where H is small
beside the prior, the map is the identity.
"""

from typing import NamedTuple

import numpy as np

from ..backends.log_density import LogDensity
from ..backends.numba_density import NumbaDensity
from ..core.errors import UnsupportedModelError
from ..core.linalg import compute_matrix_power
from ..data.survey import SurveyDesign
from ..results.layout import PosteriorDraws
from .sandwich import has_weighted_subjects
from .scores import STEP, compute_scores, create_neighbors

MAX_PARAMETERS = 1500
# A direction with fewer than about this many events takes its variance from the model.
_SPARSE_EVENT_COUNT = 2.0
# The model's own variance counts as this many clusters, and as this many contributing subjects.
_PRIOR_CLUSTER_COUNT = 2.0
_PRIOR_CONTRIBUTOR_COUNT = 3.0
_CHECK_DRAW_COUNT = 100
# The shares of the correction that are tried in turn.
_STRENGTHS = (1.0, 0.5, 0.25, 0.0)
# An uncorrected factor in a standard deviation is reported if it exceeds this.
_MAX_UNCORRECTED_RATIO = 1.25


class _Curvature(NamedTuple):
    """The likelihood at a point, in coordinates where the posterior's precision is the identity."""

    whitening: np.ndarray
    """The matrix that maps those coordinates to theta."""
    information: np.ndarray
    metric: np.ndarray
    """The squared change in the model's link-scale parameters: about one event's information."""
    scores: np.ndarray


def validate_design(density: LogDensity) -> None:
    """Refuse, before sampling, a model that is too large to correct."""
    if has_weighted_subjects(density.model) and density.dimension > MAX_PARAMETERS:
        raise UnsupportedModelError(
            f"With weights=, a posterior can have up to {MAX_PARAMETERS:,} parameters; this has "
            f"{density.dimension:,}. Merge groups, or replace pooling= with the reader's cluster=."
        )


def adjust_for_design(density: LogDensity, draws: PosteriorDraws) -> PosteriorDraws:
    """Return the draws with the spread that the design gives them; unchanged without weights."""
    if not has_weighted_subjects(density.model):
        return draws
    density = density.refine_model(draws.theta)
    theta, modes = draws.theta.copy(), draws.statistics["mode"]
    uncorrected_ratio = 1.0
    for mode in np.unique(modes):
        theta[modes == mode], ratio = _adjust_mode(density, theta[modes == mode])
        if np.mean(modes == mode) > 0.01:
            uncorrected_ratio = max(uncorrected_ratio, ratio)
    problems = list(draws.problems)
    if uncorrected_ratio > _MAX_UNCORRECTED_RATIO:
        problems.append(
            "The posterior is too far from normal for a full design correction, so a standard "
            f"deviation may be wrong by a factor of {uncorrected_ratio:.1f}. Simplify the model, "
            "or give its undetermined parameters informative priors."
        )
    effective_size = float(density.model.fitted_data.survey.weights.sum())
    details = {**draws.details, "effective_sample_size": effective_size}
    return draws._replace(theta=theta, problems=problems, details=details)


def _adjust_mode(density: LogDensity, theta: np.ndarray) -> tuple[np.ndarray, float]:
    """Return one mode's adjusted draws, and the largest factor that was left uncorrected."""
    checked = slice(None, None, len(theta) // _CHECK_DRAW_COUNT + 1)
    log_densities = density.compute_log_density(theta[checked])
    center = theta.mean(0)
    if not density.compute_log_density(center) >= np.median(log_densities):
        center = theta[checked][log_densities.argmax()]
    curvature = _compute_curvature(density, center)
    precision, shift = _compute_target(curvature, density)
    whitening, parents = curvature.whitening, density.hierarchy.parents
    # An effect drawn with a small group scale moves in proportion, or it would leave its funnel.
    damping = np.where(parents >= 0, np.exp(np.minimum(theta - center, 0))[:, parents], 1)
    for strength in _STRENGTHS:
        stretch = compute_matrix_power(precision, -strength / 2)
        matrix = np.linalg.solve(whitening, stretch @ whitening) - np.eye(len(center))
        adjusted = theta + damping * ((theta - center) @ matrix + strength * shift @ whitening)
        # A linear map moves draws off a curved ridge, which costs more density than it should.
        loss = np.median(log_densities - density.compute_log_density(adjusted[checked]))
        expected = ((stretch**2).sum() - len(center) + strength**2 * shift @ shift) / 2
        if loss <= expected + 1 + abs(np.linalg.eigvalsh(stretch) ** 2 - 1).sum() / 4:
            break
    log_ratio = abs(np.log(np.linalg.eigvalsh(precision))).max() / 2
    return adjusted, float(np.exp((1 - strength) * log_ratio))


def _clip_negative(matrix: np.ndarray) -> np.ndarray:
    return compute_matrix_power((matrix + matrix.T) / 2, 1, 0)


def _compute_curvature(density: LogDensity, center: np.ndarray) -> _Curvature:
    model = density.model
    values = density.compute_values(create_neighbors(center))
    points = model.layout.unconstrain(values)
    jacobian = (points[1] - points[0]) / (2 * STEP)
    likelihood = NumbaDensity(model, cores=density.cores).copy_with(includes_prior=False)
    below, above = likelihood.evaluate(points).gradient
    information = (below - above) @ jacobian.T / (2 * STEP)
    # The scales of a hierarchy are uncoupled from the rest, so the correction holds them fixed.
    is_coupled = np.outer(*[~density.hierarchy.is_log_scale] * 2)
    prior_precision = _clip_negative((density.compute_precision(center) - information) * is_coupled)
    # A prior has no curvature in an exponential tail, so its width supplies a floor.
    prior_precision += np.diag(0.1 / density.prior_tail_widths.clip(1e-6, 1e3) ** 2)
    # Below its maximum, a small rate's likelihood is convex on the log scale, which would pass for
    # a large design effect. The curvature for the rate itself does not have that term.
    slopes = np.maximum((below + above).mean(0) / 2, 0) * likelihood.is_log_rate
    information = _clip_negative(information + (jacobian * slopes) @ jacobian.T)
    whitening = compute_matrix_power(information + prior_precision, -0.5)
    return _Curvature(
        whitening,
        whitening @ information @ whitening,
        whitening @ jacobian @ jacobian.T @ whitening,
        compute_scores(model, values) @ whitening,
    )


def _compute_target(curvature: _Curvature, density: LogDensity) -> tuple[np.ndarray, np.ndarray]:
    """Return the corrected posterior's precision, and the shift in its mean."""
    survey, information = density.model.fitted_data.survey, curvature.information
    identity = np.eye(len(information))
    sparse = _project_on_sparse_directions(curvature)
    ridge = 0.01 * sparse.T @ curvature.metric @ sparse + 1e-4 * identity
    root = compute_matrix_power(information + ridge, -0.5)
    effects, directions = _estimate_design_effects(curvature, survey, root, ridge, sparse)
    if density.model.pooling is not None and survey.has_clusters:
        # A group's effect absorbs its own clusters' scores, whose variance is then too low.
        effects = np.maximum(effects, 1)
    effects *= survey.compute_inflation() ** 2
    contraction = root @ (directions / np.sqrt(effects)) @ directions.T @ np.linalg.inv(root)
    change = contraction.T @ information @ contraction - information
    to_maximum = root @ root @ (survey.weights @ curvature.scores)
    precision = _clip_negative(identity + change) + 1e-9 * identity
    return precision, np.linalg.solve(precision, change @ to_maximum)


def _project_on_sparse_directions(curvature: _Curvature) -> np.ndarray:
    """Return a map that keeps the directions with few events, whatever those events' weights."""
    threshold = _SPARSE_EVENT_COUNT * curvature.metric + 1e-6 * np.eye(len(curvature.metric))
    return np.linalg.solve(curvature.scores.T @ curvature.scores + threshold, threshold)


def _estimate_design_effects(
    curvature: _Curvature,
    survey: SurveyDesign,
    root: np.ndarray,
    ridge: np.ndarray,
    sparse: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues and vectors of J against H, where `root` whitens H plus `ridge`."""
    scores = curvature.scores
    factor = survey.compute_variance_factor(scores) @ root
    variance = factor.T @ factor + root @ ridge @ root
    # Without events the scores vanish, so their outer product falls short of the information.
    deficit = curvature.information - (scores.T * survey.weights) @ scores
    variance += _clip_negative(root @ sparse.T @ deficit @ sparse @ root)
    effects, directions = np.linalg.eigh(variance)
    weight = _PRIOR_CLUSTER_COUNT / (_PRIOR_CLUSTER_COUNT + survey.degrees_of_freedom)
    effects = np.maximum((1 - weight) * effects + weight, 1e-6)
    # A few events of low weight do not show that the next would have a low weight.
    squares = (factor @ directions) ** 2
    contributors = squares.sum(0) ** 2 / ((squares**2).sum(0) + 1e-300)
    exponent = 1 - (_PRIOR_CONTRIBUTOR_COUNT / (contributors + _PRIOR_CONTRIBUTOR_COUNT)) ** 2
    return np.where(effects < 1, effects**exponent, effects), directions
