"""Conversion of a PyMC distribution to a `ScalarPrior`."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import rvs_in_graph
from pytensor.tensor.random.op import RandomVariable

from ...core.links import IDENTITY, LOG, MAX_LOG_VALUE, Link
from .scalar import MAX_THETA, LogDensityFunction, ScalarPrior, tabulate_bounded_prior

# Each graph runs only a few times, so it is interpreted.
_MODE = "FAST_COMPILE"
_NORMAL_ON_LINK_SCALE = {("lognormal", LOG): "LogNormal", ("normal", IDENTITY): "Normal"}


def convert_distribution(distribution: Any, link: Link, option: str) -> ScalarPrior:
    """Return the prior that `distribution` implies on the scale of `link`."""
    op: Any = getattr(distribution.owner, "op", None)
    is_scalar = hasattr(op, "ndim_supp") and not distribution.ndim
    if not is_scalar or not distribution.dtype.startswith("float"):
        raise ValueError(
            f"{option} needs a continuous distribution for one number, such as "
            "pm.LogNormal.dist(-2, 2). Use a dict to give each parameter its own."
        )
    name = getattr(op, "_print_name", [type(op).__name__])[0]
    parameters = op.dist_params(distribution.owner) if isinstance(op, RandomVariable) else []
    if rvs_in_graph(parameters):
        raise ValueError(
            f"{option} depends on another random variable. For a hierarchical prior, give "
            "rate_prior a function that creates the rates, or use bc.observe."
        )
    if parameters and (family := _NORMAL_ON_LINK_SCALE.get((name.lower(), link))):
        mean, scale = (float(np.ravel(value.eval(mode=_MODE))[0]) for value in parameters)
        if not (math.isfinite(mean) and 0 < scale < math.inf):
            raise ValueError(
                f"{option} needs a finite mean and positive sigma; got {mean}, {scale}."
            )
        return ScalarPrior(f"{family}({mean:g}, {scale:g})", mean, scale)
    with np.errstate(all="ignore"):
        return _tabulate_distribution(distribution, name, link, option)


def _tabulate_distribution(distribution: Any, name: str, link: Link, option: str) -> ScalarPrior:
    x = pt.vector("x")
    try:
        logp = pytensor.function([x], pm.logp(distribution, x), mode=_MODE)
        draws = pm.draw(change_dist_size(distribution, 400), random_seed=0, mode=_MODE)
    except (NotImplementedError, ValueError) as error:
        raise ValueError(f"{option} needs a proper distribution; {name} gave: {error}") from error
    lowest, highest = link.support
    outside = np.array([lowest - 1, lowest - 1e-9, highest + 1e-9])
    has_outside_draws = ((draws < lowest) | (draws > highest)).any()
    if has_outside_draws or np.isfinite(logp(outside[np.isfinite(outside)])).any():
        allowed = "positive numbers" if link is LOG else "probabilities"
        raise ValueError(f"{option} must allow only {allowed}; {name} does not. Truncate it.")

    def compute_log_density(value: np.ndarray) -> np.ndarray:
        return logp(link.invert(value)) + link.compute_log_jacobian(value)

    quantiles = np.clip(link.apply(np.quantile(draws, [0.16, 0.5, 0.84])), -MAX_THETA, MAX_THETA)
    lower = _find_bound(compute_log_density, quantiles[1], -MAX_THETA)
    upper = _find_bound(compute_log_density, quantiles[1], MAX_LOG_VALUE)
    if link is IDENTITY and draws.min() >= 0 and not np.isfinite(logp([-1e-9])[0]):
        is_decreasing = logp([1e-9])[0] >= logp(draws).max()
        if not ("truncated" in name.lower() and is_decreasing):
            raise ValueError(
                f"{option} is for the log hazard ratio, but {name} allows only positive values, "
                "like a prior for the hazard ratio itself. For the hazard ratio, use "
                "bc.interval_prior(0.6, 1.67); for its logarithm, pm.Normal.dist(0, 0.26). To rule "
                "out hazard ratios below 1, use pm.TruncatedNormal.dist(0, 0.26, lower=0)."
            )
    description = f"{name}, median {np.median(draws):.2g}"
    return tabulate_bounded_prior(description, compute_log_density, quantiles, (lower, upper))


def _find_bound(log_density: LogDensityFunction, median: float, limit: float) -> float:
    """Return the end of the support towards `limit`; infinite if the density only underflows."""
    unbounded = math.copysign(math.inf, limit - median)
    inside, outside = median, limit
    for _ in range(7):
        grid = np.linspace(inside, outside, 257)
        is_finite = np.isfinite(log_density(grid))
        if is_finite.all():
            return unbounded
        inside, outside = grid[is_finite.argmin() - 1], grid[is_finite.argmin()]
    at_edge, at_median = log_density(np.array([inside + 1e-3 * (median - inside), median]))
    return float(inside) if at_edge > at_median - 30 else unbounded
