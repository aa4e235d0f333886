"""Whether the likelihood rejects both the prior's 95% interval and the posterior median.

The second condition exempts a diffuse prior whose tail the data override.
"""

from collections.abc import Callable, Iterable

import numpy as np

from ...results.fit_result import FitResult
from .marginal_likelihood import MarginalLikelihood
from .profile_likelihood import ProfileLikelihood

_DRAW_COUNT = 1000


def find_parameter_conflicts(result: FitResult, profile: ProfileLikelihood) -> list[int]:
    """Return the rates, effects and probabilities whose priors conflict with the data."""
    surface = profile.surface
    count = surface.parameter_count
    prior, draws = (
        surface.to_position(rows)[:, :count]
        for rows in (result.draw_prior_values(_DRAW_COUNT), result.get_spaced_rows(_DRAW_COUNT))
    )
    estimate = profile.maximum.position[:count]
    candidates = _list_candidates(estimate, surface.limits, prior, draws)
    return _select_rejected(candidates.items(), profile.rejects_value)


def find_hierarchy_conflicts(
    result: FitResult, marginal: MarginalLikelihood, rows: slice
) -> list[int]:
    """Return the parameters in `rows` of a hierarchy whose priors conflict with the data."""
    candidates = _list_candidates(
        marginal.maximum.position[rows],
        marginal.limits[rows],
        result.draw_prior_values(_DRAW_COUNT)[:, rows],
        result.get_spaced_rows(_DRAW_COUNT)[:, rows],
    )
    shifted = ((rows.start + index, values) for index, values in candidates.items())
    return _select_rejected(shifted, marginal.rejects_value)


def _list_candidates(
    estimate: np.ndarray, limits: np.ndarray, prior: np.ndarray, draws: np.ndarray
) -> dict[int, np.ndarray]:
    """Return, for each estimate outside its prior's interval, the two values to be tested."""
    estimate = estimate.clip(*limits.T)
    nearest = estimate.clip(*np.quantile(prior, [0.025, 0.975], axis=0)).clip(*limits.T)
    indices = np.flatnonzero(nearest != estimate)
    pairs = np.c_[np.median(draws[:, indices], axis=0), nearest[indices]]
    return dict(zip(indices.tolist(), pairs, strict=True))


def _select_rejected(
    candidates: Iterable[tuple[int, np.ndarray]], rejects_value: Callable[[int, float], bool]
) -> list[int]:
    return [row for row, values in candidates if all(rejects_value(row, x) for x in values)]
