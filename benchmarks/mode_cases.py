"""Models whose modes follow from a symmetry, on simulated or expected data."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats
from scipy.linalg import block_diag, expm
from scipy.special import logsumexp, softmax

import bayes_ctmc as bc


def create_hidden_model() -> bc.Model:
    """Return two hidden states whose error priors allow either labelling."""
    rng = np.random.default_rng(0)
    matrix = expm(np.array([[-0.2, 0.2], [0.5, -0.5]]))
    states = [rng.integers(2, size=300)]
    for _ in range(7):
        states.append((rng.random(300) < matrix[states[-1], 1]).astype(int))
    readings = np.transpose(states) ^ (rng.random((300, 8)) < 0.1)
    subjects, times = np.indices(readings.shape).reshape(2, -1)
    frame = pd.DataFrame({"subject": subjects, "time": times, "state": readings.ravel()})
    visits = bc.read_visits(frame, subject="subject", time="time", state="state", unit="year")
    errors = dict.fromkeys([(0, 1), (1, 0)], pm.Beta.dist(2, 2))
    return bc.Model(visits, misclassification=errors)


def create_stage_model(subject_count: int = 10_000) -> bc.Model:
    """Return three stages in a row, of which only the entry and the death are seen."""
    rng = np.random.default_rng(0)
    lifetimes = rng.exponential(1 / np.array([0.1, 0.4, 1.6]), (subject_count, 3)).sum(1)
    frame = pd.DataFrame(
        {
            "subject": np.repeat(np.arange(subject_count), 2),
            # Rounding leaves few distinct intervals, which keeps the likelihood cheap.
            "time": np.c_[np.zeros(subject_count), np.round(lifetimes * 4) / 4 + 1e-3].ravel(),
            "state": ["A", "dead"] * subject_count,
        }
    )
    visits = bc.read_visits(
        frame,
        subject="subject",
        time="time",
        state="state",
        states=["A", "B", "C", "dead"],
        exact_entry=["dead"],
        unit="year",
    )
    return bc.Model(visits, [("A", "B"), ("B", "C"), ("C", "dead")])


def create_mixture_prior_model() -> bc.Model:
    """Return one rate with a prior of two narrow peaks."""
    prior = pm.Mixture.dist([0.5, 0.5], pm.LogNormal.dist(np.log([0.15, 1]), 0.1))
    data = bc.read_counts([[6, 3], [0, 0]], interval=1, unit="year")
    return bc.Model(data, [(0, 1)], rate_prior=prior)


def _compute_ring_matrices(log_rates: np.ndarray) -> np.ndarray:
    """Return the ring's transition matrix for each pair of forward and backward log rates."""
    shift = np.roll(np.eye(6), 1, axis=1)
    moves = np.array([shift, shift.T]) - np.eye(6)
    return expm(np.tensordot(np.exp(log_rates), moves, 1))


_RING_TABLE = np.round(6000 * _compute_ring_matrices(np.log([3.9, 0.5])))


@cache
def compute_ring_masses() -> np.ndarray:
    """Return the masses of two pooled rings: both backward, the two opposite pairs, both forward.

    Each group's likelihood is replaced by a normal at each alias, and the rest is integrated.
    """
    aliases = []
    for start in np.log([[0.3, 4.0], [3.9, 0.5]]):
        grid = start + np.mgrid[-0.4:0.4:161j, -0.4:0.4:161j].reshape(2, -1).T
        log_likelihoods = (_RING_TABLE * np.log(_compute_ring_matrices(grid))).sum((1, 2))
        weights = softmax(log_likelihoods)
        covariance = np.cov(grid.T, aweights=weights, ddof=0)
        aliases.append((logsumexp(log_likelihoods), weights @ grid, covariance))
    sds = np.geomspace(1e-4, 5, 60)
    sd_pairs = np.array(list(product(sds, sds)))
    log_weights = (stats.halfnorm.logpdf(sd_pairs) + np.log(sd_pairs)).sum(1)
    log_masses = []
    for pair in product(aliases, aliases):
        log_evidences, means, covariances = zip(*pair, strict=True)
        shared = block_diag(*covariances) + 1.5**2 * np.tile(np.eye(2), (2, 2))
        log_densities = [
            stats.multivariate_normal.logpdf(
                np.ravel(means), cov=shared + np.diag(np.tile(sd**2, 2))
            )
            for sd in sd_pairs
        ]
        log_masses.append(sum(log_evidences) + logsumexp(log_weights + log_densities))
    return softmax(log_masses)


def create_ring_model(group_count: int = 1) -> bc.Model:
    """Return an aliased ring of six states, with the same table in each pooled group."""
    directions = [[(k, (k + step) % 6) for k in range(6)] for step in (1, -1)]
    data = bc.read_counts(_RING_TABLE, interval=1, unit="year")
    if group_count > 1:
        data = bc.combine(dict.fromkeys(range(group_count), data), by="centre")
    return bc.Model(
        data,
        [*directions[0], *directions[1]],
        shared_rates=directions,
        rate_prior=pm.LogNormal.dist(0, 1.5),
        pooling="centre" if group_count > 1 else None,
    )
