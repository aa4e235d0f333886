"""Normal priors whose mean and scale are other parameters: pooling and the ordered prior."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ...kernels.jit import inner_kernel
from ...kernels.reparameterization import add_prior_mean_gradient, compute_prior_mean
from .normal import LOG_NORMALIZER
from .term import Family, ScoreSampler


@dataclass(frozen=True)
class Hierarchy:
    """How the priors of some parameters depend on other parameters, their parents."""

    parents: np.ndarray
    """For each parameter, the index of the log scale of its prior, or -1."""
    loadings: np.ndarray
    """For each parameter, the coefficients of the last few parameters in its prior mean."""

    @classmethod
    def create_empty(cls, dimension: int) -> Hierarchy:
        """Return the hierarchy in which no parameter has a parent."""
        return cls(np.full(dimension, -1), np.zeros((dimension, 0)))

    @cached_property
    def is_log_scale(self) -> np.ndarray:
        """Whether each parameter is the log scale of others."""
        return np.isin(np.arange(len(self.parents)), self.parents)

    def compute_means(self, theta: Any) -> Any:
        """Return each parameter's prior mean; zero without loadings."""
        count = self.loadings.shape[1]
        return theta[..., -count:] @ self.loadings.T if count else np.zeros(len(self.parents))


@dataclass(frozen=True)
class HierarchicalTerm:
    """A `PriorTerm` for parameters with parents. A power on the prior does not apply to it."""

    family: ClassVar[Family] = Family.HIERARCHICAL
    indices: np.ndarray
    hierarchy: Hierarchy

    def pack(self) -> tuple[np.ndarray, np.ndarray]:
        indices = self.indices[np.argsort(self.hierarchy.parents[self.indices], kind="stable")]
        pairs = np.c_[indices, self.hierarchy.parents[indices]]
        return pairs.ravel(), self.hierarchy.loadings[indices].ravel()

    def compute_moments(self, theta: Any) -> tuple[Any, Any]:
        """Return the conditional means and log scales."""
        means = self.hierarchy.compute_means(theta)[..., self.indices]
        return means, theta[..., self.hierarchy.parents[self.indices]]

    def compute_log_density(self, theta: Any, xp: Any = np) -> Any:
        means, log_scales = self.compute_moments(theta)
        z = (theta[..., self.indices] - means) * xp.exp(-log_scales)
        return -0.5 * z**2 - log_scales - LOG_NORMALIZER

    def draw(self, theta: Any, draw_scores: ScoreSampler, xp: Any = np) -> Any:
        means, log_scales = self.compute_moments(theta)
        return means + xp.exp(log_scales) * draw_scores(len(self.indices))


@inner_kernel
def add_log_density(
    indices: np.ndarray,
    constants: np.ndarray,
    theta: np.ndarray,
    power: float,
    gradient: np.ndarray,
) -> float:
    """The numba form of `HierarchicalTerm`; `indices` pairs each parameter with its parent."""
    loading_count = 2 * len(constants) // len(indices)
    log_density = inverse_scale = 0.0
    for k in range(len(indices) // 2):
        child, parent = indices[2 * k], indices[2 * k + 1]
        if k == 0 or parent != indices[2 * k - 1]:
            inverse_scale = math.exp(-theta[parent])
        z = (theta[child] - compute_prior_mean(constants, loading_count, k, theta)) * inverse_scale
        log_density -= 0.5 * z * z + theta[parent] + LOG_NORMALIZER
        gradient[child] -= z * inverse_scale
        gradient[parent] += z * z - 1
        add_prior_mean_gradient(constants, loading_count, k, z * inverse_scale, gradient)
    return log_density
