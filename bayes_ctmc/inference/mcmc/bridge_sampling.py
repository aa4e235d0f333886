"""The probability of each mode, by bridge sampling between its draws and a Gaussian mixture.

Meng and Wong (1996) give the estimator, and Frühwirth-Schnatter (2004) its error.
"""

from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy.optimize import brentq
from scipy.special import expit, log_softmax, logsumexp, softmax

from ..preconditioning import MAX_DENSE_DIMENSION, MixturePreconditioner

TARGET_ERROR = 0.005
_INITIAL_PROPOSAL_COUNT = 3000
_MAX_COMPONENTS = 16
_EM_STEPS = 12


class ModeProbabilities(NamedTuple):
    """Each mode's posterior probability, and its Monte Carlo standard error."""

    probabilities: np.ndarray
    errors: np.ndarray

    @classmethod
    def from_log_masses(cls, log_masses: np.ndarray, variances: np.ndarray) -> ModeProbabilities:
        """Normalise independent estimates of the modes' log masses."""
        probabilities = softmax(log_masses)
        relative_variances = (np.eye(len(log_masses)) - probabilities) ** 2 @ variances
        return cls(probabilities, probabilities * np.sqrt(relative_variances))


def estimate_log_normalizer(
    target_ratios: np.ndarray, proposal_ratios: np.ndarray
) -> tuple[float, float]:
    """Return the target's log normalising constant and its variance.

    The arguments are the log of target over proposal density, at the target's draws (by chain)
    and at the proposal's.
    """
    log_odds = np.log(_compute_ess(target_ratios) / len(proposal_ratios))

    def compute_terms(log_normalizer: float) -> tuple[np.ndarray, np.ndarray]:
        return expit(log_normalizer - log_odds - target_ratios), expit(
            proposal_ratios + log_odds - log_normalizer
        )

    def compute_score(log_normalizer: float) -> float:
        target_terms, proposal_terms = compute_terms(log_normalizer)
        return target_terms.mean() * np.exp(log_odds) - proposal_terms.mean()

    lowest = min(target_ratios.min(), proposal_ratios.max())
    highest = max(target_ratios.max(), proposal_ratios.max())
    log_normalizer = brentq(compute_score, lowest - 50, highest + 50, xtol=1e-6, maxiter=2000)
    target_terms, proposal_terms = compute_terms(log_normalizer)
    with np.errstate(all="ignore"):
        variance = target_terms.var() / target_terms.mean() ** 2 / _compute_ess(target_terms)
        variance += proposal_terms.var() / proposal_terms.mean() ** 2 / len(proposal_terms)
    return log_normalizer, float(np.nan_to_num(variance, nan=100, posinf=100))


def estimate_mode_probabilities(
    preconditioner: MixturePreconditioner,
    chains: list[np.ndarray],
    mode_draws: list[np.ndarray],
    rng: np.random.Generator,
    *,
    max_proposals: float,
) -> ModeProbabilities:
    """Weigh the modes, from `chains` of z in each; `mode_draws` are earlier draws of theta.

    The proposal is first each mode's own Gaussian, and then a mixture with more draws.
    """
    if len(chains) == 1:
        return ModeProbabilities(np.ones(1), np.zeros(1))
    mode_count, dimension = preconditioner.centers.shape
    standard = MixturePreconditioner(
        preconditioner.density, np.zeros((1, dimension)), np.ones((1, dimension)), np.zeros(1)
    )
    proposals = [standard] * mode_count
    count = _INITIAL_PROPOSAL_COUNT
    while True:
        estimates = []
        for mode, (z, proposal) in enumerate(zip(chains, proposals, strict=True)):
            samples = z, proposal.draw(count, rng)[0]
            estimates.append(
                estimate_log_normalizer(
                    *(compute_log_ratios(preconditioner, mode, x, proposal) for x in samples)
                )
            )
        masses = ModeProbabilities.from_log_masses(*np.transpose(estimates))
        if masses.errors.max() <= TARGET_ERROR or 4 * count > max_proposals:
            return masses
        if count == _INITIAL_PROPOSAL_COUNT and dimension <= MAX_DENSE_DIMENSION:
            proposals = [
                fit_mixture(preconditioner, mode, x, rng) for mode, x in enumerate(mode_draws)
            ]
        count *= 4


def fit_mixture(
    preconditioner: MixturePreconditioner, mode: int, theta: np.ndarray, rng: np.random.Generator
) -> MixturePreconditioner:
    """Fit a Gaussian mixture for z to one mode's draws, by EM."""
    density = preconditioner.density
    z = preconditioner.whiten(density.compute_positions(theta), mode)
    count, dimension = z.shape
    centers = z[
        rng.choice(count, min(count // (15 * dimension) + 1, _MAX_COMPONENTS), replace=False)
    ]
    mixture = MixturePreconditioner(
        density, centers, np.tile(np.eye(dimension), (len(centers), 1, 1)), np.zeros(len(centers))
    )
    for _ in range(_EM_STEPS):
        responsibilities = softmax(mixture.compute_log_components(z), axis=1).T + 1e-9
        sizes = responsibilities.sum(1)
        centers = responsibilities @ z / sizes[:, None]
        residuals = z - centers[:, None]
        scatter = (responsibilities[..., None] * residuals).mT @ residuals + 0.3 * np.eye(dimension)
        factors = np.linalg.cholesky(scatter / (sizes[:, None, None] + 0.3))
        mixture = MixturePreconditioner(density, centers, factors, np.log(sizes / count))
    return mixture


def compute_log_ratios(
    preconditioner: MixturePreconditioner, mode: int, z: np.ndarray, proposal: MixturePreconditioner
) -> np.ndarray:
    """Return the log of one mode's part of the posterior over the proposal's density."""
    rows = z.reshape(-1, z.shape[-1])
    positions = preconditioner.unwhiten(rows, mode)
    log_responsibility = log_softmax(preconditioner.compute_log_components(positions), axis=1)[
        :, mode
    ]
    log_target = np.maximum(
        preconditioner.density.compute_log_density(positions) + log_responsibility, -1e300
    )
    log_proposal = (
        logsumexp(proposal.compute_log_components(rows), axis=1)
        - preconditioner.log_determinants[mode]
    )
    return (log_target - log_proposal).reshape(z.shape[:-1])


def _compute_ess(values: np.ndarray) -> float:
    if values.shape[1] < 8:
        return values.size
    ess = array_stats.ess(values, chain_axis=0, draw_axis=1, method="mean")
    return float(np.clip(np.nan_to_num(ess, nan=1.0), 1, values.size))
