"""Evidence from the likelihood itself: its flat directions and its valleys."""

import numpy as np
from scipy import linalg

from ...backends.numba_density import NumbaDensity, create_likelihood_density
from ...model.parameters import Role
from ...results.fit_result import FitResult
from .estimands import EstimandDraws
from .profile_likelihood import ProfileLikelihood

# The cost of the information matrix is cubic in the number of parameters.
MAX_INFORMATION_DIMENSION = 3000
# Above this `cost`, a likelihood may be replaced by its quadratic.
MAX_EXACT_COST = 20_000
_MAX_QUADRATIC_STANDARD_ERROR = 0.1
# Flat shares are averaged over as many draws as this total `cost` of gradients allows.
_FLAT_SHARE_BUDGET = 10_000_000
_DIFFERENCE_STEP = 1e-5


def compute_log_likelihood(result: FitResult, values: np.ndarray) -> np.ndarray:
    """Return the log-likelihood of values along the last axis."""
    density = create_likelihood_density(result.model)
    return density.compute_log_likelihood(values[..., : density.dimension])


def _compute_information(density: NumbaDensity, rows: np.ndarray) -> np.ndarray:
    """Return the observed information at each row of values; zero for an ordered prior's own.

    It is taken in the rates, where a known sum or ratio is a straight ridge, and then scaled to
    their logarithms. Groups do not interact, so one difference serves an effect in every group.
    """
    layout, count = density.model.layout, density.dimension
    is_shared = layout.roles != Role.GROUP_EFFECT
    rate_count = layout.slices[Role.RATE].stop
    offsets = np.arange(count) - layout.slices[Role.GROUP_EFFECT].start
    groups, rates = np.divmod(offsets, rate_count)
    colors = np.unique(np.where(is_shared, np.arange(count), -1 - rates), return_inverse=True)[1]
    steps = _DIFFERENCE_STEP * (np.arange(colors.max() + 1)[:, None] == colors)
    points = rows[:, None, :count]
    below, above = density.evaluate(np.array([points - steps, points + steps])).gradient
    products = np.nan_to_num((below - above) / (2 * _DIFFERENCE_STEP), posinf=0, neginf=0)
    is_exact = is_shared[:, None] | ((groups[:, None] == groups) & ~is_shared)
    products = products[:, colors] * is_exact
    information = (products + products.mT) / np.where(is_exact & is_exact.T, 2, 1)
    gradients = density.evaluate(rows[:, :count]).gradient
    information[:, range(count), range(count)] += gradients * density.is_log_rate
    padding = (0, rows.shape[1] - count)
    return np.pad(information, ((0, 0), padding, padding))


def _is_quadratic(profile: ProfileLikelihood) -> bool:
    """Whether the likelihood is costly, and is described well by its curvature at the maximum."""
    return bool(
        profile.surface.density.cost > MAX_EXACT_COST
        and profile.marginal is None
        and len(profile.maxima) == 1
        and profile.curvature.standard_errors.max() < _MAX_QUADRATIC_STANDARD_ERROR
    )


def _convert_curvature(profile: ProfileLikelihood, values: np.ndarray) -> np.ndarray:
    """Return the information at the maximum, for the parameter values near `values`."""
    shifted = values + _DIFFERENCE_STEP * np.eye(len(values))
    surface = profile.surface
    jacobian = (surface.to_position(shifted) - surface.to_position(values)) / _DIFFERENCE_STEP
    return jacobian @ profile.curvature.information @ jacobian.T


def compute_flat_shares(
    result: FitResult, estimands: EstimandDraws, profile: ProfileLikelihood
) -> np.ndarray:
    """Return each estimand's share of gradient where the likelihood is flatter than the prior.

    It is averaged over a few draws, with parameters in prior standard deviations.
    """
    dimension = result.value_rows.shape[1]
    if dimension > MAX_INFORMATION_DIMENSION:
        return np.full(len(estimands.draws), np.nan)
    density = profile.surface.density
    draw_count = min(600, _FLAT_SHARE_BUDGET // density.cost) // dimension
    rows = result.get_spaced_rows(min(max(draw_count, 1), 40))
    if _is_quadratic(profile):
        information = np.array([_convert_curvature(profile, values) for values in rows])
    else:
        information = _compute_information(density, rows)
    prior_sds = result.draw_prior_values().std(0)
    steps = 1e-4 * np.diag(prior_sds)
    shares = []
    for values, matrix in zip(rows, information * np.outer(prior_sds, prior_sds), strict=True):
        flat_axes = linalg.eigh(matrix, subset_by_value=(-np.inf, 1), check_finite=False)[1]
        if not flat_axes.size:
            shares.append(np.zeros(len(estimands.draws)))
            continue
        above, below = np.split(estimands.evaluate(values + np.r_[steps, -steps]), 2, axis=1)
        gradients = above - below
        total = np.maximum((gradients**2).sum(1), 1e-300)
        shares.append(np.minimum(((gradients @ flat_axes) ** 2).sum(1) / total, 1))
    return np.mean(shares, axis=0)


def are_modes_connected(result: FitResult, modes: np.ndarray) -> bool:
    """Whether the modes are the ends of one ridge: the rates halfway between them fit as well."""
    is_rate = result.model.layout.roles == Role.RATE
    mode_draws = (result.value_rows[result.mode_labels == mode] for mode in modes)
    first, *others = (rows[np.linspace(0, len(rows) - 1, 20).astype(int)] for rows in mode_draws)
    for other in others:
        midpoint = np.where(is_rate, np.logaddexp(first, other) - np.log(2), (first + other) / 2)
        *ends, middle = np.median(
            compute_log_likelihood(result, np.array([first, other, midpoint])), axis=1
        )
        if middle < min(ends) - 1:
            return False
    return True
