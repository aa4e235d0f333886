"""Gaussian mixture proposals, which follow the curved ridges of a posterior in few dimensions."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from ...backends.log_density import LogDensity
from ..laplace import smooth_importance_weights
from ..mcmc.bridge_sampling import compute_log_ratios, fit_mixture
from ..mcmc.pilots import fit_weighted_preconditioner
from ..preconditioning import MixturePreconditioner
from .sampler import Proposal

MAX_MIXTURE_DIMENSION = 6
# The proposals in each round of adaptation, before each attempt.
_ROUND_SIZES = ((1500,) * 4, (4000,), (4000,), (4000,))
# Each component is joined by wider copies, with these scales and weights, to bound the weights.
_WIDENINGS = np.array([1.0, 2.0, 5.0])
_WIDENING_WEIGHTS = np.array([0.75, 0.2, 0.05])


def generate_mixture_proposals(
    target: LogDensity, mode_draws: list[np.ndarray], rng: np.random.Generator
) -> Iterator[list[Proposal]]:
    """Yield a proposal for each mode, and better ones for as long as the caller rejects them.

    Each is a mixture fitted to the pilot draws, and refitted to its own resampled proposals.
    """
    preconditioner, mode_draws = fit_weighted_preconditioner(target, mode_draws)
    proposals = [_fit_proposal(preconditioner, *pair, rng) for pair in enumerate(mode_draws)]
    for sizes in _ROUND_SIZES:
        for size, mode in product(sizes, range(len(proposals))):
            candidates, log_ratios = proposals[mode].draw(size)
            weights, _ = smooth_importance_weights(log_ratios)
            theta = rng.choice(candidates, size, p=weights)
            proposals[mode] = _fit_proposal(preconditioner, mode, theta, rng)
        yield proposals


def _fit_proposal(
    preconditioner: MixturePreconditioner, mode: int, theta: np.ndarray, rng: np.random.Generator
) -> Proposal:
    fitted = fit_mixture(preconditioner, mode, theta, rng)
    mixture = replace(
        fitted,
        centers=np.tile(fitted.centers, (len(_WIDENINGS), 1)),
        factors=np.concatenate([scale * fitted.factors for scale in _WIDENINGS]),
        log_weights=np.add.outer(np.log(_WIDENING_WEIGHTS), fitted.log_weights).ravel(),
    )

    def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
        z, _ = mixture.draw(count, rng)
        theta = preconditioner.density.compute_theta(preconditioner.unwhiten(z, mode))
        return theta, compute_log_ratios(preconditioner, mode, z, mixture)

    return Proposal(draw, preconditioner.density.cost, np.exp(preconditioner.log_weights[mode]))
