"""Pilot chains, which show which local optima belong to one mode, and what shape it has."""

from dataclasses import replace

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.sparse.csgraph import connected_components
from scipy.special import log_softmax, logsumexp

from ...backends.log_density import LogDensity
from ...core.progress import ProgressCallback
from ...model.parameters import Role
from ..mode_search.optimization import LocalOptimum
from ..mode_search.search import LOG_MASS_MARGIN
from ..preconditioning import MAX_DENSE_DIMENSION, MixturePreconditioner
from ..rate_marginals import redraw_stuck_rates
from ..reparameterization import ReparameterizedDensity, compress_tails
from .chain import ChainConfig, draw_seed
from .remote import RemoteRunner
from .runner import run_chains

# Two sets of draws are one mode unless their means differ by this many summed standard deviations.
MIN_SEPARATION = 1.6
# The halves of a uniform distribution are 1.73 apart, so one set is split only beyond this.
_MIN_SPLIT_SEPARATION = 2.2
_MIN_SPLIT_DRAWS = 50
_MIN_PILOT_STEPS = 4


def are_modes_separated(
    first: np.ndarray, second: np.ndarray, limit: float = MIN_SEPARATION
) -> bool:
    """Whether one parameter, or the diagonal discriminant, separates two sets of draws."""
    difference = first.mean(0) - second.mean(0)
    spread = first.std(0) + second.std(0) + 1e-12
    direction = difference / spread**2
    joint_spread = (first @ direction).std() + (second @ direction).std() + 1e-300
    return bool(max(abs(difference / spread).max(), difference @ direction / joint_spread) > limit)


def _append_group_rates(target: LogDensity, theta: np.ndarray) -> np.ndarray:
    """Append each pooled group's log rates, which are far better determined than their terms."""
    if not target.model.components.groups:
        return theta
    values, slices = target.compute_values(theta), target.model.layout.slices
    baselines = np.tile(values[:, slices[Role.RATE]], len(target.model.components.groups))
    return np.hstack([theta, baselines + values[:, slices[Role.GROUP_EFFECT]]])


def merge_overlapping_draws(target: LogDensity, draw_sets: list[np.ndarray]) -> list[np.ndarray]:
    """Join the sets of draws that overlap, directly or through others."""
    features = [_append_group_rates(target, theta) for theta in draw_sets]
    overlaps = np.zeros((len(draw_sets),) * 2, bool)
    for i, j in zip(*np.triu_indices(len(draw_sets), 1), strict=True):
        overlaps[i, j] = not are_modes_separated(features[i], features[j])
    count, labels = connected_components(overlaps, directed=False)
    return [
        np.vstack([draw_sets[k] for k in np.flatnonzero(labels == mode)]) for mode in range(count)
    ]


def split_separated_draws(theta: np.ndarray) -> list[np.ndarray]:
    """Split draws in two if they form two modes, as when a pilot chain crossed between them."""
    centered = theta - theta.mean(0)
    scores = centered @ np.linalg.svd(centered, full_matrices=False).Vh[0]
    labels = kmeans2(scores, np.quantile(scores, [0.05, 0.95]), minit="matrix")[1]
    parts = [theta[labels == label] for label in range(2)]
    if min(map(len, parts)) < _MIN_SPLIT_DRAWS:
        return [theta]
    return parts if are_modes_separated(parts[0], parts[1], _MIN_SPLIT_SEPARATION) else [theta]


def fit_weighted_preconditioner(
    target: LogDensity, mode_draws: list[np.ndarray]
) -> tuple[MixturePreconditioner, list[np.ndarray]]:
    """Return a preconditioner for the modes that may carry mass, and the draws of those modes.

    Each log weight is the mode's mean log density plus the entropy of its Gaussian.
    """
    log_weights = np.zeros(len(mode_draws))
    if len(mode_draws) == 1:
        return MixturePreconditioner.fit(target, mode_draws, log_weights), mode_draws
    preconditioner = MixturePreconditioner.fit(target, mode_draws, log_weights, fits_splines=False)
    density = preconditioner.density
    means = [
        density.compute_log_density(density.compute_positions(theta)).mean() for theta in mode_draws
    ]
    log_masses = preconditioner.log_determinants + means
    count = np.count_nonzero(log_masses > log_masses.max() - 0.75 * LOG_MASS_MARGIN)
    kept = np.argsort(-log_masses)[:count]
    mode_draws = [mode_draws[mode] for mode in kept]
    return MixturePreconditioner.fit(
        target, mode_draws, log_masses[kept] - logsumexp(log_masses[kept])
    ), mode_draws


def run_pilot_chains(
    optima: list[LocalOptimum],
    max_steps: int | None,
    rng: np.random.Generator,
    report_progress: ProgressCallback,
    remote: RemoteRunner | None,
) -> list[np.ndarray]:
    """Run a short chain from each optimum, and return each mode's draws of theta."""
    rough = optima[0].density
    centers = rough.compute_theta(np.array([optimum.position for optimum in optima]))
    offsets = compress_tails(rough.target, rough.offsets, centers.max(0))
    density = ReparameterizedDensity(rough.target, offsets)
    laplace = MixturePreconditioner(
        density,
        density.compute_positions(centers),
        np.array([optimum.factor for optimum in optima]),
        log_softmax([optimum.log_mass for optimum in optima]),
    )
    configs = [_create_config(laplace, mode, max_steps, rng) for mode in range(len(optima))]
    free = [replace(x, preconditioner=laplace.select_mode(x.mode), mode=0) for x in configs]
    chains = run_chains(free, report_progress, remote)
    draw_sets = [_compute_theta(laplace, mode, chain.z) for mode, chain in enumerate(chains)]
    # A chain can jump to another mode while it adapts. It is then run again, within its own part.
    if lost := [x for x in configs if _is_unvisited(laplace, x.mode, draw_sets)]:
        for config, chain in zip(lost, run_chains(lost, report_progress, remote), strict=True):
            draw_sets[config.mode] = _compute_theta(laplace, config.mode, chain.z)
    if density.dimension > MAX_DENSE_DIMENSION:
        draw_sets = [redraw_stuck_rates(density.target, theta, rng) for theta in draw_sets]
    return merge_overlapping_draws(density.target, draw_sets)


def _create_config(
    laplace: MixturePreconditioner, mode: int, max_steps: int | None, rng: np.random.Generator
) -> ChainConfig:
    dimension = laplace.density.dimension
    draws = int(np.clip(10 * dimension, 200, 300 if max_steps else 500))
    max_steps = max_steps and max(max_steps, _MIN_PILOT_STEPS)
    # In many dimensions the optimum is far from typical draws, and would drag the scales down.
    start = rng.normal(0, 1.0 if dimension > MAX_DENSE_DIMENSION else 0.1, dimension)
    return ChainConfig(
        laplace, start, draw_seed(rng), draws, 100, 0.8, mode=mode, max_steps=max_steps
    )


def _compute_theta(laplace: MixturePreconditioner, mode: int, z: np.ndarray) -> np.ndarray:
    return laplace.density.compute_theta(laplace.unwhiten(z, mode))


def _is_unvisited(laplace: MixturePreconditioner, mode: int, draw_sets: list[np.ndarray]) -> bool:
    """Whether an optimum of appreciable mass lies apart from the draws of every chain."""
    if len(draw_sets) == 1 or laplace.log_weights[mode] < -LOG_MASS_MARGIN / 2:
        return False
    z = np.random.default_rng(0).normal(size=(200, laplace.density.dimension))
    nearby = _compute_theta(laplace, mode, z)
    return all(are_modes_separated(nearby, theta) for theta in draw_sets)
