"""Chains from a fixed proposal in each mode, and the checks of their importance weights."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ...core.progress import ProgressCallback
from ...results.layout import PosteriorDraws
from ..laplace import MAX_PARETO_K, smooth_importance_weights
from ..mcmc.bridge_sampling import ModeProbabilities
from ..mcmc.trace import MultimodalTrace, count_mode_draws

MIN_WEIGHT_ESS_FRACTION = 0.5
MAX_WEIGHT = 0.005
# The proposals for each draw are this budget over the cost, within PROPOSAL_RATIO_LIMITS.
_WORK_PER_DRAW = 3e5
PROPOSAL_RATIO_LIMITS = (1 / 3, 3)
_MIN_CHAIN_LENGTH = 250
_MAX_EXTENSIONS = 2
_BATCH_COUNT = 20


class Proposal(NamedTuple):
    """A source of theta in one mode, with the log of target over proposal density at each."""

    draw: Callable[[int], tuple[np.ndarray, np.ndarray]]
    cost: int
    weight: float = 1.0
    """The mode's approximate probability."""


def sample_from_proposals(
    proposals: Sequence[Proposal],
    shape: tuple[int, int],
    rng: np.random.Generator,
    report_progress: ProgressCallback,
) -> PosteriorDraws | None:
    """Return draws of `shape` (chains, draws), or None if more proposals do not pass the checks."""
    chain_count, draw_count = shape
    ratio = float(np.clip(_WORK_PER_DRAW / (proposals[0].cost + 1), *PROPOSAL_RATIO_LIMITS))
    draw_counts = [count_mode_draws(draw_count, proposal.weight) for proposal in proposals]
    lengths = [max(math.ceil(ratio * count), _MIN_CHAIN_LENGTH) for count in draw_counts]
    batches: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in proposals]
    for extension in range(_MAX_EXTENSIONS + 1):
        for index in range(_BATCH_COUNT):
            for proposal, length, drawn in zip(proposals, lengths, batches, strict=True):
                batch_length = math.ceil(length / _BATCH_COUNT / (2 if extension == 1 else 1))
                drawn.append(proposal.draw(chain_count * batch_length))
            report_progress((index + 1) / _BATCH_COUNT)
        thetas = [np.vstack([theta for theta, _ in drawn]) for drawn in batches]
        log_weights = [np.concatenate([weights for _, weights in drawn]) for drawn in batches]
        pareto_ks, are_reliable = zip(*map(_check_weights, log_weights), strict=True)
        if not all(are_reliable):
            return None
        runs = [
            _run_chains(theta, weights, (chain_count, count), rng)
            for theta, weights, count in zip(thetas, log_weights, draw_counts, strict=True)
        ]
        theta, statistics = map(list, zip(*runs, strict=True))
        trace = MultimodalTrace(theta, statistics, _estimate_masses(log_weights), draw_count, 1)
        if not trace.problems:
            details = {
                "method": "Independence sampling",
                "pareto_k": max(pareto_ks),
                "proposals": sum(map(len, log_weights)),
            }
            return PosteriorDraws(*trace.merge_modes(rng), *trace.masses, [], details)
    return None


def _check_weights(log_weights: np.ndarray) -> tuple[float, bool]:
    """Return Pareto k, and whether the weights are even enough for their chains to be trusted."""
    weights, pareto_k = smooth_importance_weights(log_weights)
    ess_fraction = 1 / (weights**2).sum() / len(weights)
    # Pareto k is noisy when most weights are nearly equal, so a small largest weight also passes.
    has_light_tail = pareto_k <= MAX_PARETO_K or softmax(log_weights).max() <= MAX_WEIGHT
    return pareto_k, bool(has_light_tail and ess_fraction >= MIN_WEIGHT_ESS_FRACTION)


def _estimate_masses(log_weights: list[np.ndarray]) -> ModeProbabilities:
    log_masses = [logsumexp(values) - math.log(len(values)) for values in log_weights]
    variances = [softmax(values).var() * len(values) for values in log_weights]
    return ModeProbabilities.from_log_masses(np.array(log_masses), np.array(variances))


def _run_chains(
    theta: np.ndarray, log_weights: np.ndarray, shape: tuple[int, int], rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Accept or reject each proposal in turn. With fewer proposals than draws, states repeat."""
    chain_count, draw_count = shape
    length = len(log_weights) // chain_count
    states = np.empty(len(log_weights), int)
    log_ratios = np.empty(len(log_weights))
    log_uniforms = -rng.exponential(size=len(log_weights))
    for first in range(0, len(log_weights), length):
        current = first + rng.choice(length, p=softmax(log_weights[first : first + length]))
        for index in range(first, first + length):
            log_ratios[index] = log_weights[index] - log_weights[current]
            if log_ratios[index] > log_uniforms[index]:
                current = index
            states[index] = current
    kept = length * np.arange(chain_count)[:, None] + np.arange(draw_count) * length // draw_count
    statistics = {
        "acceptance_rate": np.exp(np.minimum(log_ratios[kept], 0)),
        "diverging": np.zeros(shape, bool),
    }
    return theta[states[kept]], statistics
