"""Whether each group's own data bound its effects, with the shared parameters at their maximum."""

from typing import NamedTuple

import numpy as np

from .bounds import CRITICAL_DROP, DECISIVE_DROP, LOWER, UPPER
from .marginal_likelihood import LOG_SCALE_LIMITS
from .optimization import compute_block_information, maximize
from .profile_likelihood import ProfileLikelihood

# The optimiser runs in rounds of this many iterations, for as long as a side could still open.
_MAX_ITERATIONS = 15
_MAX_ROUNDS = 10
# A group's further gain is taken as at most its slopes times this distance on the log scale.
_MAX_DISTANCE = 3.0
# A rate is first tried this many times below its upper limit, where the likelihood costs less.
_TRIAL_RATE_RATIO = 20


class _GroupMaxima(NamedTuple):
    """Each group's best log-likelihood, and its effect on the judged rate there."""

    log_likelihoods: np.ndarray
    effects: np.ndarray


def find_closed_group_sides(profile: ProfileLikelihood) -> np.ndarray:
    """Return whether each side of each group effect is closed, in the order of the parameters.

    Groups are independent given the shared parameters, so all are profiled at once.
    """
    surface, position = profile.surface, profile.maximum.position
    is_closed = np.empty((*surface.blocks.shape, 2), bool)
    for rate in range(surface.blocks.shape[1]):
        maxima = _maximize_groups(profile, rate, position)
        limits = np.log(np.sinh(surface.limits[rate]) / np.sinh(position[rate]))
        lower_drops = _compute_drops(profile, rate, maxima, limits[LOWER])
        upper_drops = _compute_upper_drops(profile, rate, maxima, limits[UPPER])
        for side, drops in ((LOWER, lower_drops), (UPPER, upper_drops)):
            # An effect is a difference from the baseline, and is open wherever that is.
            is_closed[:, rate, side] = (drops > CRITICAL_DROP) & profile.is_closed(rate, 1 - side)
    return is_closed.reshape(-1, 2)


def _compute_drops(
    profile: ProfileLikelihood, rate: int, maxima: _GroupMaxima, effects: np.ndarray
) -> np.ndarray:
    """Return each group's loss of log-likelihood, with its effect on `rate` held at `effects`."""
    start = profile.maximum.position.copy()
    start[profile.surface.blocks[:, rate]] = effects
    held = _maximize_groups(profile, rate, start, maxima.log_likelihoods - CRITICAL_DROP)
    return maxima.log_likelihoods - held.log_likelihoods


def _compute_upper_drops(
    profile: ProfileLikelihood, rate: int, maxima: _GroupMaxima, limit: np.ndarray
) -> np.ndarray:
    """Return each group's drop at `limit`, or at a smaller effect if it is decisive there."""
    trial = limit - np.log(_TRIAL_RATE_RATIO)
    drops = _compute_drops(profile, rate, maxima, trial)
    is_decided = (drops > DECISIVE_DROP) & (maxima.effects < trial - np.log(_TRIAL_RATE_RATIO) / 2)
    if is_decided.all():
        return drops
    fitted = profile.maximum.position[profile.surface.blocks[:, rate]]
    effects = np.where(is_decided, fitted, limit)
    return np.where(is_decided, drops, _compute_drops(profile, rate, maxima, effects))


def _maximize_groups(
    profile: ProfileLikelihood, rate: int, start: np.ndarray, thresholds: np.ndarray | None = None
) -> _GroupMaxima:
    """Maximise each group's log-likelihood, with no penalty on its effect on `rate`.

    With `thresholds`, that effect is held, and the search ends once no group can rise past its own.
    """
    is_judged = np.arange(profile.surface.blocks.shape[1]) == rate
    log_sds = np.where(is_judged, LOG_SCALE_LIMITS[UPPER], profile.surface.log_group_sds)
    surface = profile.surface.replace_group_sds(log_sds)
    held = [
        *range(surface.parameter_count),
        *(surface.blocks[:, rate] if thresholds is not None else ()),
    ]
    scales = np.ones(len(start))
    diagonals = np.diagonal(compute_block_information(surface, start), axis1=1, axis2=2)
    scales[surface.blocks] = np.maximum(abs(diagonals), 1) ** -0.5
    segments = surface.model.likelihood.segments
    weights = surface.model.likelihood.constraints.weights
    first_segments = np.searchsorted(segments.interval, np.arange(len(weights)))
    groups = segments.groups[segments.pattern[first_segments]]

    def compute_group_totals(position: np.ndarray) -> np.ndarray:
        terms = weights * surface.model.compute_interval_log_likelihoods(
            surface.to_values(position)
        )
        scores = (position[surface.blocks] / np.exp(log_sds))[:, ~is_judged]
        return np.bincount(groups, terms, len(scores)) - (scores**2).sum(1) / 2

    end = start
    totals = compute_group_totals(start)
    for _ in range(_MAX_ROUNDS):
        end = maximize(surface, end, scales, held=held, max_iterations=_MAX_ITERATIONS).position
        totals = np.maximum(totals, compute_group_totals(end))
        if thresholds is None:
            break
        slopes = abs(surface.evaluate(end)[1][surface.blocks[:, ~is_judged]]).sum(1)
        if not ((totals < thresholds) & (totals + _MAX_DISTANCE * slopes > thresholds)).any():
            break
    return _GroupMaxima(totals, end[surface.blocks[:, rate]])
