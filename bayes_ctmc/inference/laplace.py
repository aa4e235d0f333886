"""Laplace's approximation at each optimum, corrected by Pareto-smoothed importance sampling."""

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import logsumexp, softmax

from ..backends.log_density import LogDensity
from ..core.linalg import compute_matrix_power
from ..results.layout import PosteriorDraws
from .mode_search.optimization import MIN_PRECISION, LocalOptimum
from .mode_search.search import find_optima
from .preconditioning import MAX_DENSE_DIMENSION, MixturePreconditioner

MAX_PARETO_K = 0.7
MIN_ESS_FRACTION = 0.2
MAX_PARAMETERS = 3000


def sample_laplace(target: LogDensity, draws: int, rng: np.random.Generator) -> PosteriorDraws:
    """Return one chain of resampled draws."""
    if draws < 100 or target.dimension > MAX_PARAMETERS:
        raise ValueError(
            f"fit_laplace needs at least 100 draws and at most {MAX_PARAMETERS:,} parameters; "
            f"got {draws} and {target.dimension:,}."
        )
    search = find_optima(target, rng)
    proposal = _create_proposal(search.optima)
    positions, components = proposal.draw(draws, rng)
    weights, pareto_k = _compute_importance_weights(proposal, positions)
    quantiles = (rng.random() + np.arange(draws)) / draws
    resampled = rng.permutation(np.searchsorted(np.cumsum(weights)[:-1], quantiles))
    is_member = components == np.arange(len(proposal.centers))[:, None]
    masses = is_member @ weights
    errors = np.sqrt((is_member - masses[:, None]) ** 2 @ weights**2)
    ess = float(1 / (weights**2).sum())
    problems = search.problems
    # Nearly equal weights need no tail estimate, and give a noisy one.
    if ess < MIN_ESS_FRACTION * draws or not (pareto_k <= MAX_PARETO_K or ess > 0.9 * draws):
        problems.append(
            f"The Laplace fit cannot be trusted: Pareto k is {pareto_k:.2f}, and its {draws} draws "
            f"are worth {ess:.0f}. The posterior is not close to normal; use bc.sample."
        )
    if not search.optima[0].converged:
        problems.append(
            "The optimiser stopped before reaching the posterior's maximum; use bc.sample."
        )
    details = {
        "method": "Laplace",
        "pareto_k": pareto_k,
        "importance_ess": ess,
        **search.evidence,
    }
    statistics = {"mode": components[resampled][None], "diverging": np.zeros((1, draws), bool)}
    theta = proposal.density.compute_theta(positions[resampled])
    return PosteriorDraws(theta[None], statistics, masses, errors, problems, details)


def _create_proposal(optima: list[LocalOptimum]) -> MixturePreconditioner:
    density = optima[0].density
    if density.dimension <= MAX_DENSE_DIMENSION:
        factors = [optimum.factor for optimum in optima]
    else:
        factors = [
            compute_matrix_power(density.compute_precision(x.position), -0.5, MIN_PRECISION)
            for x in optima
        ]
    # Every optimum gets some draws, in case its Laplace mass is far too low.
    weights = 0.9 * softmax([optimum.log_mass for optimum in optima]) + 0.1 / len(optima)
    centers = np.array([optimum.position for optimum in optima])
    return MixturePreconditioner(density, centers, np.array(factors), np.log(weights))


def _compute_importance_weights(
    proposal: MixturePreconditioner, positions: np.ndarray
) -> tuple[np.ndarray, float]:
    log_ratios = proposal.density.compute_log_density(positions)
    log_ratios -= logsumexp(proposal.compute_log_components(positions), axis=1)
    return smooth_importance_weights(log_ratios)


def smooth_importance_weights(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """Return Pareto-smoothed weights, which sum to one, and their Pareto k."""
    # ArviZ's function is written for leave-one-out, and so takes the negative log ratios.
    log_weights, pareto_k = array_stats.psislw(-np.maximum(log_ratios - log_ratios.max(), -700))
    return softmax(log_weights), float(pareto_k)
