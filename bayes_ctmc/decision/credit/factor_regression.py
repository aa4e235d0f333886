"""The hierarchical regression of yearly effects on macro covariates, given their likelihood.

In year t, downgrades have the log hazard ratio F[t] = x[t] @ effect + shock[t], where the shocks
are a stationary AR(1) process. Upgrades have upgrade_loading * F[t] plus independent noise. The
likelihood of the yearly effects is taken as normal, so that all but four hyperparameters can be
integrated out. Those four are drawn by adaptive importance sampling.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special, stats

from ...core.fit_warnings import emit_fit_warning

_PROPOSAL_COUNT = 3000
_MAX_ROUNDS = 15
_TARGET_ESS = 750
# Weights are tempered to this effective size before a proposal is fitted to them.
_ADAPTATION_ESS = 150
_SD_PRIOR_SCALE = 0.5


class Hyperparameters(NamedTuple):
    """Draws of the parameters that are not integrated out."""

    shock_sd: np.ndarray
    upgrade_sd: np.ndarray
    persistence: np.ndarray
    upgrade_loading: np.ndarray

    @classmethod
    def from_unconstrained(cls, theta: np.ndarray) -> Hyperparameters:
        """Convert rows of two log standard deviations, a logit and the loading."""
        shock_sd, upgrade_sd = np.exp(theta[:, :2].T)
        return cls(shock_sd, upgrade_sd, special.expit(theta[:, 2]), theta[:, 3])


def _compute_log_prior(theta: np.ndarray) -> np.ndarray:
    """HalfNormal standard deviations, Beta(1, 2) persistence and a standard normal loading."""
    sds = theta[:, :2] - 0.5 * (np.exp(theta[:, :2]) / _SD_PRIOR_SCALE) ** 2
    persistence = special.log_expit(theta[:, 2]) + 2 * special.log_expit(-theta[:, 2])
    return sds.sum(1) + persistence - 0.5 * theta[:, 3] ** 2


@dataclass(frozen=True, eq=False)
class FactorRegression:
    """Draws of yearly effects under a wide prior, with shape (draws, directions, years).

    The directions are downgrades and, if there are any, upgrades. `design` is standardised, and
    its coefficients have standard normal priors.
    """

    effects: np.ndarray
    design: np.ndarray
    years: np.ndarray

    @cached_property
    def _contrasts(self) -> np.ndarray:
        """Orthonormal contrasts between years; the mean over years belongs to the base rates."""
        return linalg.helmert(len(self.years))

    def compute_contrasts(self, effects: np.ndarray) -> np.ndarray:
        """Return a row of contrasts for each draw of yearly effects."""
        return (effects @ self._contrasts.T).reshape(len(effects), -1)

    @cached_property
    def _likelihood(self) -> tuple[np.ndarray, np.ndarray]:
        draws = self.compute_contrasts(self.effects)
        return draws.mean(0), np.cov(draws.T)

    def _compute_shock_covariance(self, hyper: Hyperparameters) -> np.ndarray:
        lags = abs(np.subtract.outer(self.years, self.years))
        return hyper.shock_sd[:, None, None] ** 2 * hyper.persistence[:, None, None] ** lags

    def _get_loadings(self, hyper: Hyperparameters) -> np.ndarray:
        loadings = np.column_stack([np.ones(len(hyper.shock_sd)), hyper.upgrade_loading])
        return loadings[:, : self.effects.shape[1]]

    def _compute_covariance(self, hyper: Hyperparameters) -> np.ndarray:
        """Return the marginal covariance of the estimated contrasts."""
        factor = self._compute_shock_covariance(hyper) + self.design @ self.design.T
        factor = self._contrasts @ factor @ self._contrasts.T
        loadings = self._get_loadings(hyper)
        noise = self._likelihood[1]
        covariance = np.einsum("da,db,dij->daibj", loadings, loadings, factor)
        covariance = covariance.reshape(-1, *noise.shape) + noise
        upgrades = np.arange(len(self._contrasts), len(noise))
        covariance[:, upgrades, upgrades] += hyper.upgrade_sd[:, None] ** 2
        return covariance

    def _compute_log_posterior(self, theta: np.ndarray) -> np.ndarray:
        covariance = self._compute_covariance(Hyperparameters.from_unconstrained(theta))
        mean = self._likelihood[0]
        distance = np.linalg.solve(covariance, mean) @ mean
        return _compute_log_prior(theta) - 0.5 * (distance + np.linalg.slogdet(covariance)[1])

    def sample_hyperparameters(self, rng: np.random.Generator) -> Hyperparameters:
        """Return a posterior draw of the hyperparameters for each draw of `effects`."""
        proposal: Any = stats.multivariate_t([-1.5, -1.5, -1, 0], np.eye(4), df=5)
        for _ in range(_MAX_ROUNDS):
            theta = proposal.rvs(_PROPOSAL_COUNT, random_state=rng)
            # Beyond these bounds the covariance is singular, or the prior is negligible.
            theta = theta[(theta[:, :2] < 2).all(1) & (abs(theta) < 15).all(1)]
            log_weights = self._compute_log_posterior(theta) - proposal.logpdf(theta)
            if _compute_ess(log_weights) > _TARGET_ESS:
                break
            tempered = log_weights.copy()
            while _compute_ess(tempered) < _ADAPTATION_ESS:
                tempered *= 0.7
            weights = special.softmax(tempered)
            proposal = stats.multivariate_t(
                weights @ theta, np.cov(theta.T, aweights=weights), df=5
            )
        else:
            emit_fit_warning(
                f"The credit factor's importance sampling kept {_compute_ess(log_weights):.0f} "
                f"effective draws, under {_TARGET_ESS}, so its intervals are imprecise."
            )
        resampled = rng.choice(theta, len(self.effects), p=special.softmax(log_weights))
        return Hyperparameters.from_unconstrained(resampled)

    def sample_latents(
        self, hyper: Hyperparameters, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return coefficients, shocks and yearly effects, as prior draws conditioned on data."""
        count, direction_count, year_count = self.effects.shape
        shock_covariance = self._compute_shock_covariance(hyper)
        loadings = self._get_loadings(hyper)
        noise_sds = hyper.upgrade_sd[:, None, None] * np.arange(direction_count)[:, None]
        coefficients = rng.normal(size=(count, self.design.shape[1]))
        shocks = np.matvec(
            np.linalg.cholesky(shock_covariance), rng.normal(size=(count, year_count))
        )
        noise = noise_sds * rng.normal(size=self.effects.shape)

        def compute_effects() -> np.ndarray:
            return loadings[..., None] * (coefficients @ self.design.T + shocks)[:, None] + noise

        residuals = rng.multivariate_normal(*self._likelihood, count)
        residuals -= self.compute_contrasts(compute_effects())
        scores = np.linalg.solve(self._compute_covariance(hyper), residuals[..., None])
        scores = scores.reshape(count, direction_count, -1) @ self._contrasts
        factor_scores = np.vecmat(loadings, scores)
        coefficients += factor_scores @ self.design
        shocks += np.matvec(shock_covariance, factor_scores)
        noise += noise_sds**2 * scores
        return coefficients, shocks, compute_effects()


def _compute_ess(log_weights: np.ndarray) -> float:
    return 1 / np.sum(special.softmax(log_weights) ** 2)
