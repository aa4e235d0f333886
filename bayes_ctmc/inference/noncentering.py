"""The coordinates of parameters with hierarchical priors; see kernels/reparameterization.py."""

from typing import Any

import numpy as np

from ..backends.log_density import LogDensity
from ..kernels import reparameterization as k
from ..model.parameters import Role


class Noncentering:
    """Standard scores under each prior times a normal approximation of the likelihood.

    `offsets` are that normal's log standard deviations, and `estimates` its means.
    """

    def __init__(
        self, target: LogDensity, offsets: np.ndarray, estimates: np.ndarray | None
    ) -> None:
        self.hierarchy = target.hierarchy
        self.parents = np.where(offsets == k.IDENTITY_OFFSET, -1, self.hierarchy.parents)
        self.is_child = self.parents >= 0
        self.data_precisions = np.exp(-2 * np.maximum(offsets, -300)) * self.is_child
        self.estimates = self.estimate_precisions = np.zeros(target.dimension)
        if estimates is not None:
            self.estimates = estimates
            self.estimate_precisions = self.data_precisions
        levels = _list_levels(target)
        self.levels = levels[self.is_child[levels[:, 1:]].all(1)]
        self.level_precisions = self.data_precisions[self.levels[:, 1:]].mean(1)

    def create_fields(self) -> tuple[dict[int, Any], dict[int, Any]]:
        """Return the kernel's fields of integers and of doubles."""
        ints = {
            k.PARENTS: self.parents,
            k.IS_PARENT: self.hierarchy.is_log_scale,
            k.LEVELS: self.levels,
        }
        floats = {
            k.LOADINGS: self.hierarchy.loadings,
            k.DATA_PRECISIONS: self.data_precisions,
            k.ESTIMATES: self.estimates,
            k.ESTIMATE_PRECISIONS: self.estimate_precisions,
            k.LEVEL_PRECISIONS: self.level_precisions,
        }
        return ints, floats

    def standardize(self, theta: np.ndarray) -> np.ndarray:
        """Return theta with a level for each pooled baseline, and a score for each child."""
        variances = np.exp(2 * theta[..., self.parents[self.levels[:, 1]]])
        theta = _merge_levels(theta, self.levels, np.sqrt(1 + self.level_precisions * variances))
        if not self.is_child.any():
            return theta
        precisions = self.data_precisions + _compute_prior_precisions(theta, self.parents)
        means = self.hierarchy.compute_means(theta)
        shifts = (self.estimates - means) * self.estimate_precisions / precisions
        return np.where(self.is_child, (theta - means - shifts) * np.sqrt(precisions), theta)


def fit_normal_likelihoods(
    target: LogDensity, mode_draws: list[np.ndarray], gradients: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each parameter's log standard error from the data alone, and its estimate.

    The data's information is the likelihood score's standard deviation over that of theta. A group
    effect is measured from the groups' mean, of which the data say nothing. With several modes
    there are no estimates, since those of one mode would make a funnel of another.
    """
    hierarchy, levels = target.hierarchy, _list_levels(target)
    if not hierarchy.is_log_scale.any():
        return np.full(target.dimension, k.IDENTITY_OFFSET), None
    score_variance = theta_variance = np.zeros(target.dimension)
    for theta, gradient in zip(mode_draws, gradients, strict=True):
        prior_precisions = _compute_prior_precisions(theta, hierarchy.parents)
        score = gradient + (theta - hierarchy.compute_means(theta)) * prior_precisions
        deviations = _merge_levels(theta, levels, np.inf)
        score_variance = score_variance + score.var(0)
        theta_variance = theta_variance + deviations.var(0)
    information = np.sqrt(score_variance / (theta_variance + 1e-300)) + 1e-6
    offsets = np.where(hierarchy.parents < 0, k.IDENTITY_OFFSET, -0.5 * np.log(information))
    if len(mode_draws) > 1:
        return offsets, None
    return offsets, deviations.mean(0) + score.mean(0) / information


def _compute_prior_precisions(theta: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """Return each parameter's prior precision, or one if it has no parent."""
    return np.exp(-2 * np.where(parents < 0, 0, theta[..., parents]))


def _list_levels(density: LogDensity) -> np.ndarray:
    """Return a row for each pooled rate: the index of its baseline, then those of its effects."""
    group_count = len(density.model.components.groups)
    if not group_count or not density.hierarchy.is_log_scale.any():
        return np.zeros((0, 2), int)
    indices, slices = np.arange(density.dimension), density.model.layout.slices
    effects = indices[slices[Role.GROUP_EFFECT]].reshape(group_count, -1)
    return np.vstack([indices[slices[Role.RATE]], effects]).T


def _merge_levels(theta: np.ndarray, levels: np.ndarray, scales: np.ndarray | float) -> np.ndarray:
    """Add each mean effect to its baseline, and divide it by its scale among the effects."""
    merged = np.array(theta, float)
    means = merged[..., levels[:, 1:]].mean(-1)
    merged[..., levels[:, 0]] += means
    merged[..., levels[:, 1:]] -= (means * (1 - 1 / scales))[..., None]
    return merged
