"""The choice of sampler: the cheapest that suits the posterior, with NUTS as the last resort."""

from dataclasses import replace
from typing import Literal

import numpy as np

from ..backends.log_density import LogDensity
from ..core.progress import StageCallback
from ..kernels.split_hmc import MAX_STEPS
from ..results.layout import PosteriorDraws
from .independence.mixture import MAX_MIXTURE_DIMENSION, generate_mixture_proposals
from .independence.normal import create_normal_proposal
from .independence.sampler import sample_from_proposals
from .mcmc.adaptive_sampling import SamplerConfig, sample_modes
from .mcmc.pilots import run_pilot_chains
from .mode_search.optimization import LocalOptimum
from .mode_search.search import find_optima
from .preconditioning import MAX_DENSE_DIMENSION

type Method = Literal["auto", "independence", "hmc", "nuts"]

# Below this cost, split HMC gives nearly independent draws in about a second.
MIN_INDEPENDENCE_COST = 10_000
# The gradients in a transition of split HMC are this budget over the cost, within STEP_LIMITS.
_WORK_PER_TRANSITION = 2e5
STEP_LIMITS = (2, MAX_STEPS)


def sample_posterior(
    target: LogDensity,
    config: SamplerConfig,
    method: Method,
    rng: np.random.Generator,
    start_stage: StageCallback,
) -> PosteriorDraws:
    """Find the modes, and try each sampler from `method` on until one passes its checks."""
    search = find_optima(target, rng, start_stage)
    draws = _sample_optima(search.optima, config, method, rng, start_stage)
    return draws._replace(
        problems=draws.problems + search.problems, details={**draws.details, **search.evidence}
    )


def _sample_optima(
    optima: list[LocalOptimum],
    config: SamplerConfig,
    method: Method,
    rng: np.random.Generator,
    start_stage: StageCallback,
) -> PosteriorDraws:
    target, shape = optima[0].density.target, (config.chains, config.draws)
    is_costly = target.cost >= MIN_INDEPENDENCE_COST or target.dimension > MAX_DENSE_DIMENSION
    is_independent = method == "independence" or (method == "auto" and is_costly)
    if is_independent and len(optima) == 1 and (normal := create_normal_proposal(optima[0], rng)):
        proposal, details = normal
        if draws := sample_from_proposals([proposal], shape, rng, start_stage("Sampling")):
            return draws._replace(details={**draws.details, **details})
    if method != "nuts":
        max_steps = int(np.clip(_WORK_PER_TRANSITION / target.cost, *STEP_LIMITS))
        config = replace(config, max_steps=max_steps)
    # The long trajectories of NUTS show better whether several optima lie on one ridge.
    pilot_steps = config.max_steps if is_independent or len(optima) == 1 else None
    mode_draws = run_pilot_chains(optima, pilot_steps, rng, start_stage("Exploring"), config.remote)
    # Chains are slow on a curved ridge, however cheap the likelihood.
    has_ridge = method == "auto" and len(mode_draws) < len(optima)
    if (is_independent or has_ridge) and target.dimension <= MAX_MIXTURE_DIMENSION:
        for proposals in generate_mixture_proposals(target, mode_draws, rng):
            if draws := sample_from_proposals(proposals, shape, rng, start_stage("Sampling")):
                return draws
    return sample_modes(target, mode_draws, config, rng, start_stage)
