"""The sensitivity of estimands to a power on the prior or on the likelihood."""

import numpy as np
from scipy.special import softmax

from ...results.fit_result import FitResult
from .likelihood_evidence import MAX_EXACT_COST, compute_log_likelihood
from .profile_likelihood import ProfileLikelihood

_POWERS = np.array([0.99, 1.01])
# A costly likelihood is replaced by its quadratic if, over a few draws, the standard deviation of
# the error is at most this fraction of its own. Otherwise the draws are thinned.
_MAX_QUADRATIC_ERROR = 0.25
_TRIAL_DRAW_COUNT = 30
_THINNED_DRAW_COUNT = 1000


def compute_power_scaling(
    result: FitResult, draws: np.ndarray, profile: ProfileLikelihood
) -> dict[str, np.ndarray]:
    """Return the sensitivity of each row of `draws` to the prior, and to the likelihood."""
    stride = 1
    if profile.surface.density.cost <= MAX_EXACT_COST:
        log_likelihood = compute_log_likelihood(result, result.value_rows)
    elif _is_quadratic_accurate(result, profile):
        log_likelihood = _compute_quadratic(profile, result.value_rows)
    else:
        stride = max(draws.shape[1] // _THINNED_DRAW_COUNT, 1)
        log_likelihood = compute_log_likelihood(result, result.value_rows[::stride])
    log_prior = result.compute_log_prior().values.reshape(draws.shape[1], -1).sum(1)
    prior, likelihood = compute_sensitivities(
        draws[:, ::stride], np.array([log_prior[::stride], log_likelihood])
    )
    return {"prior_sensitivity": prior, "likelihood_sensitivity": likelihood}


def _compute_quadratic(profile: ProfileLikelihood, rows: np.ndarray) -> np.ndarray:
    """Return the quadratic approximation of the log-likelihood, up to a constant."""
    offsets = profile.surface.to_position(rows) - profile.maximum.position
    return -np.vecdot(offsets @ profile.curvature.information, offsets) / 2


def _is_quadratic_accurate(result: FitResult, profile: ProfileLikelihood) -> bool:
    if profile.marginal is not None or len(profile.maxima) > 1:
        return False
    rows = result.get_spaced_rows(_TRIAL_DRAW_COUNT)
    exact = compute_log_likelihood(result, rows)
    error = exact - _compute_quadratic(profile, rows)
    return bool(error.std() < _MAX_QUADRATIC_ERROR * exact.std())


def compute_sensitivities(draws: np.ndarray, log_densities: np.ndarray) -> np.ndarray:
    """Return the statistic of ``arviz.psense``, by row of `log_densities` and row of `draws`.

    ArviZ sorts each row eight times. Here it is sorted once, and the Jensen-Shannon divergence
    of distribution functions p and q takes its leading term, ``(p - q)**2 / (2 * (p + q))``.
    """
    count = draws.shape[1]
    # Powers this near one need no Pareto smoothing, which fails where the likelihood is flat.
    weights = softmax((_POWERS[:, None] - 1) * log_densities[:, None], axis=-1)
    uniform = np.arange(1, count) / count
    distances = np.zeros((len(draws), *weights.shape[:2]))
    for row in np.flatnonzero(np.ptp(draws, axis=1) > 1e-9):
        order = np.argsort(draws[row])
        widths = np.diff(draws[row, order])
        weighted = weights.take(order[:-1], axis=-1).cumsum(-1)
        squares = (weighted - uniform) ** 2
        below = weighted + uniform
        # The larger of the distances for the distribution function and for its complement.
        for total in (below, np.maximum(2 - below, 1 / count)):
            distances[row] = np.maximum(distances[row], squares / total @ widths / (total @ widths))
    sensitivities = np.sqrt(distances / (2 * np.log(2))) / abs(np.log2(_POWERS))
    return sensitivities.mean(-1).T * (np.ptp(log_densities, axis=1, keepdims=True) > 1e-9)
