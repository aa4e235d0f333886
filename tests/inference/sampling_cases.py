import numpy as np
from scipy.linalg import expm
from scipy.special import softmax

import bayes_ctmc as bc

TABLE = [[60, 40], [20, 80]]


def fit(model, seed=1, **options):
    return bc.sample(model, random_seed=seed, progressbar=False, **options)


def get_log_rates(posterior):
    return posterior["unconstrained_posterior/theta"].values.reshape(4000, -1)


def create_ring(n):
    return [(i, (i + 1) % n) for i in range(n)], [(i, (i - 1) % n) for i in range(n)]


def create_two_rate_generator(n, groups, rates):
    generator = np.zeros((*np.shape(rates[0]), n, n))
    for group, rate in zip(groups, rates, strict=True):
        generator[..., *np.transpose(group)] = np.asarray(rate)[..., None]
    return generator - generator.sum(-1)[..., None] * np.eye(n)


def compute_quadrature(counts, interval, build, prior=(0, 1.5)):
    """The grid and its posterior weights, for two rates and SciPy's exponential."""
    axis = np.r_[np.geomspace(0.002, 0.2, 25), np.linspace(0.22, 7, 260)]
    rates = np.meshgrid(axis, axis, indexing="ij")
    log_likelihood = (counts * np.log(np.maximum(expm(interval * build(rates)), 1e-300))).sum(
        (-1, -2)
    )
    cell = np.log(np.gradient(np.log(axis))) - 0.5 * ((np.log(axis) - prior[0]) / prior[1]) ** 2
    return rates, softmax(log_likelihood + cell + cell[:, None])
