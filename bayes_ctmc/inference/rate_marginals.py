"""The marginals of many weakly coupled rates whose priors have long lower tails.

Such a rate can have a little mass near zero, which short chains seldom visit. Its likelihood is
close to that of a Poisson count with a background, and that form extends to where no draw lies.
"""

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.special import softmax

from ..backends.log_density import LogDensity
from .reparameterization import ReparameterizedDensity

_GRID_SIZE = 700
# A likelihood of that form must explain this share of the variance of its slope.
_MIN_EXPLAINED_SHARE = 0.5
# The backgrounds that are tried, as multiples of the mean rate.
_BACKGROUNDS = np.geomspace(0.02, 20, 12)
# The grid reaches this many of the prior's tail widths below the mean log rate.
_TAIL_WIDTH_COUNT = 4.0
_LOG_HEADROOM = 1.5
# A marginal must have fallen by this much at the top of its grid, or it would confine the chains.
_MIN_TOP_DECLINE = 3.0
# A chain has not reached a rate's peak if the density falls with the rate in fewer of its draws.
_MIN_FALLING_SHARE = 0.02
# The cells in which such a rate is redrawn, as depths below the highest log rate.
_CELL_EDGES = 40 * np.linspace(1, 0, 41) ** 2 - 1


def has_mostly_sparse_rates(density: ReparameterizedDensity) -> bool:
    """Whether most parameters are log rates with compressed lower tails, under a known prior."""
    return density.target.can_subsample and bool((density.compressions > 0).mean() > 0.5)


def redraw_stuck_rates(
    target: LogDensity, theta: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a pilot chain's draws, with any rate that never left its lower tail drawn anew.

    That tail is nearly flat, so among many rates a few do not cross it in time. Each is drawn from
    its conditional density at the last draw.
    """
    is_rate = target.is_log_rate & (target.hierarchy.parents < 0)
    if not is_rate.any():
        return theta
    falling_shares = (target.evaluate(theta).gradient < 0).mean(0)
    edges = theta[:, is_rate].max() - _CELL_EDGES
    widths = np.diff(edges)
    redrawn = theta.copy()
    for index in np.flatnonzero(is_rate & (falling_shares < _MIN_FALLING_SHARE)):
        probes = np.tile(theta[-1], (len(widths), 1))
        probes[:, index] = edges[:-1] + widths / 2
        log_masses = target.compute_log_density(probes) + np.log(widths)
        if np.isfinite(log_masses).any():
            cells = rng.choice(len(widths), len(theta), p=softmax(log_masses))
            redrawn[:, index] = edges[cells] + widths[cells] * rng.random(len(theta))
    return redrawn


def compute_rate_marginals(
    density: ReparameterizedDensity, theta: np.ndarray, gradients: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return whether each marginal is known, and rows of positions and of log densities there.

    `gradients` are the target's at the draws `theta`.
    """
    target = density.target
    prior = target.subsample(0)
    lowest = theta.mean(0) - _TAIL_WIDTH_COUNT * target.prior_tail_widths
    ends = np.where(density.compressions > 0, [lowest, theta.max(0) + _LOG_HEADROOM], [[0], [1]])
    lower, upper = density.compute_positions(ends)
    # The upper end is on the natural scale and far away, so the grid is finer below.
    grid = lower + (upper - lower) * np.linspace(0, 1, _GRID_SIZE)[:, None] ** 1.5
    scores = ReparameterizedDensity(prior, density.offsets).evaluate(grid).gradient
    log_density = cumulative_trapezoid(scores, grid, axis=0, initial=0)
    rates = np.exp(theta.clip(-100, 100))
    slopes = (gradients - prior.evaluate(theta).gradient) / rates
    counts, backgrounds, constants, shares = _fit_poisson_slopes(rates, slopes)
    grid_theta = density.compute_theta(grid)
    grid_rates = np.exp(grid_theta.clip(max=100))
    log_density += counts * np.log(backgrounds + grid_rates) + constants * grid_rates
    # Where the rate was always near zero, its likelihood is flat and there is nothing to explain.
    is_coupled = (shares < _MIN_EXPLAINED_SHARE) & ((slopes * rates).std(0) > 1)
    is_known = (density.compressions > 0) & np.isfinite(log_density).all(0) & ~is_coupled
    slopes = np.diff(grid_theta, axis=0) / np.diff(grid, axis=0)
    theta_log_density = log_density[1:] - np.log(slopes.clip(1e-300))
    is_known &= theta_log_density[-1] < theta_log_density.max(0) - _MIN_TOP_DECLINE
    return is_known, grid.T, log_density.T


def _fit_poisson_slopes(rates: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Fit each column as ``count / (background + rate) + constant``.

    Returns those three, and the share of the variance that they explain.
    """
    # Below this rate, rounding error dominates the difference of gradients.
    weights = (rates > 1e-9 * rates.max(0)).astype(float)
    weights /= weights.sum(0)
    mean_slopes = (weights * slopes).sum(0)
    variances = (weights * (slopes - mean_slopes) ** 2).sum(0) + 1e-300
    fits = []
    for multiple in _BACKGROUNDS:
        backgrounds = multiple * rates.mean(0)
        x = 1 / (backgrounds + rates)
        means = (weights * x).sum(0)
        weighted = weights * (x - means)
        covariances = (weighted * slopes).sum(0)
        counts = covariances / ((weighted * x).sum(0) + 1e-300)
        constants = mean_slopes - counts * means
        fits.append([counts, backgrounds, constants, counts * covariances / variances])
    table = np.array(fits)
    return table[table[:, -1].argmax(0), :, np.arange(rates.shape[1])].T
