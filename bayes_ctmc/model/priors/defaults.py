"""The default priors."""

import math
from functools import cache, lru_cache

import numpy as np

from .scalar import ScalarPrior, create_normal_prior, tabulate_prior, unconstrain

SLOPE_PRIOR = create_normal_prior(0.0, 1.0)
CONTRAST_PRIOR = create_normal_prior(0.0, 2.5)
ERROR_PRIOR = create_normal_prior(-2.5, 1.0, "LogitNormal")
INITIAL_PRIOR = create_normal_prior(0.0, 2.0, "LogitNormal")
JEFFREYS_SLOPE = 0.5


@lru_cache(maxsize=256)
def create_rate_prior(
    typical_rate: float, exit_count: int, max_slope: float = JEFFREYS_SLOPE
) -> ScalarPrior:
    """Return the default for one of a state's exits, given the data's typical total exit rate.

    The log rate has its mode at an equal share of that total, and standard deviation 2. With more
    than four exits most are negligible, so the lower side widens. Otherwise each empty cell of a
    large table would add a fraction of a transition that was never observed.

    The slope of the log density acts as a number of extra events. In the lower tail it is at most
    `max_slope`, so that a rate far below the typical one is not biased upwards.
    """
    mode = math.log(typical_rate / exit_count)
    lower_scale = min(max(exit_count**2 / 8, 2.0), 10.0)
    if lower_scale == 2 and max_slope == math.inf:
        return create_normal_prior(mode, 2.0, "LogNormal")
    # The lower tail is exponential beyond this many standard deviations.
    cutoff = max_slope * lower_scale
    lower_mass = (
        math.sqrt(math.pi / 2) * math.erf(cutoff / math.sqrt(2))
        + math.exp(-(cutoff**2) / 2) / cutoff
    )
    log_normalizer = math.log(lower_scale * lower_mass + 2 * math.sqrt(math.pi / 2))

    def compute_log_density(theta: np.ndarray) -> np.ndarray:
        z = (theta - mode) / np.where(theta < mode, lower_scale, 2)
        clipped = np.maximum(z, -cutoff)
        return -clipped * (z - clipped / 2) - log_normalizer

    description = f"LogNormal({mode:.3g}, {lower_scale:.3g} below and 2 above)"
    if lower_scale == 2:
        description = f"LogNormal({mode:.3g}, 2) with a longer lower tail"
    return tabulate_prior(description, compute_log_density, mode, 2.0)


def create_weibull_prior(log_time_sd: float) -> ScalarPrior:
    """Return the default for ``(shape - 1) * log_time_sd``: positive shapes, with median one."""
    mean = float(unconstrain(0.0, -log_time_sd, math.inf))
    return ScalarPrior("Normal(0, 1), bent to positive shapes", mean, 1.0, lower=-log_time_sd)


@cache
def create_group_sd_prior() -> ScalarPrior:
    """Return the default for the log standard deviation between groups."""
    constant = 0.5 * math.log(2 / math.pi)
    return tabulate_prior("HalfNormal(1)", lambda x: x - 0.5 * np.exp(2 * x) + constant, -0.5, 1.0)
