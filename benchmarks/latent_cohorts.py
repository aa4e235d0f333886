"""Cohorts with outcomes, semi-Markov stays or heterogeneity, simulated by exact paths.

Nothing here uses the package's phases, quadrature or densities.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special, stats


def simulate_states(
    rates: np.ndarray,
    times: np.ndarray,
    rng: np.random.Generator,
    draw_stays: dict[int, Callable[[int], np.ndarray]] | None = None,
    first_states: np.ndarray | int = 0,
) -> pd.DataFrame:
    """Return visits at `times`, given rates by subject, origin and destination.

    `draw_stays` gives, for a state, stays with a mean of one; by default they are exponential.
    The first state is entered at time 0.
    """
    subjects = np.arange(len(rates))
    times = np.broadcast_to(times, (len(rates), times.shape[-1]))
    state = np.broadcast_to(first_states, len(rates)).copy()
    clock = np.zeros(len(rates))
    observed = np.zeros(times.shape, int)
    while (clock <= times[:, -1]).any():
        observed = np.where(times >= clock[:, None], state[:, None], observed)
        exits = rates[subjects, state].cumsum(1)
        stays = rng.exponential(size=len(rates))
        for index, draw in (draw_stays or {}).items():
            stays = np.where(state == index, draw(len(rates)), stays)
        clock += np.divide(stays, exits[:, -1], np.full(len(rates), np.inf), where=exits[:, -1] > 0)
        state = (exits < rng.random((len(rates), 1)) * exits[:, -1:]).sum(1)
    columns = {"time": times.ravel(), "state": observed.ravel()}
    return pd.DataFrame({"subject": np.repeat(subjects, times.shape[1]), **columns})


def create_stay_sampler(
    family: str, shape: float, rng: np.random.Generator
) -> Callable[[int], np.ndarray]:
    """Return a function that draws true Weibull or gamma stays with a mean of one."""
    if family == "weibull":
        return lambda count: rng.weibull(shape, count) / special.gamma(1 + 1 / shape)
    return lambda count: rng.gamma(shape, 1 / shape, count)


def create_outcome_distribution(family: str, location: np.ndarray, *others: np.ndarray):
    """Return SciPy's distribution, from parameters on their natural scales. A binomial has 6."""
    match family, others:
        case "normal", (sd,):
            return stats.norm(location, sd)
        case "student_t", (scale, df):
            return stats.t(df, location, scale)
        case "lognormal", (sd,):
            return stats.lognorm(sd, scale=location)
        case "gamma", (shape,):
            return stats.gamma(shape, scale=location / shape)
        case "beta", (precision,):
            return stats.beta(location * precision, (1 - location) * precision)
        case "poisson", ():
            return stats.poisson(location)
        case "negative_binomial", (shape,):
            return stats.nbinom(shape, shape / (shape + location))
        case "binomial", ():
            return stats.binom(6, location)
    return stats.bernoulli(location)
