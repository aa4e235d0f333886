"""Illustrative generators, and reference results, that several test modules use."""

import numpy as np
from scipy.linalg import expm

import bayes_ctmc as bc

# 0 leads to the absorbing 1 and 2, or to the closed pair 3 and 4.
REDUCIBLE = bc.as_generator(
    [[0, 1, 2, 1, 0], [0] * 5, [0] * 5, [0, 0, 0, 0, 1], [0, 0, 0, 3, 0]], fill_diagonal=True
)


def build_random_generator(*shape, seed=0):
    rates = np.random.default_rng(seed).lognormal(-1.5, 1, (*shape, shape[-1]))
    rates[..., -1, :] = 0
    return bc.as_generator(rates, unit="year", fill_diagonal=True)


def build_mortality_generator(rate, unit="year"):
    return bc.as_generator([[-rate, rate], [0, 0]], ["alive", "dead"], unit)


def integrate_expm(Q, horizon, rate):
    n = len(Q)
    block = np.block([[Q - rate * np.eye(n), np.eye(n)], [np.zeros((n, 2 * n))]])
    return expm(block * horizon)[:n, n:]


PROGRESSIVE = np.array([[0.8, 0.2, 0], [0, 0.7, 0.3], [0, 0, 1]])


def build_generator(rates):
    return bc.as_generator(rates, fill_diagonal=True).values


def build_ring(n, forward, other=0.0):
    return build_generator(np.roll(np.eye(n), 1, 1) * forward + other)


STATES = ["well", "ill", "dead"]

Q = bc.as_generator([[-0.5, 0.4, 0.1], [0.3, -0.9, 0.6], [0, 0, 0]], STATES, "year")

FASTER = (3 * Q).assign_attrs(Q.attrs)

CHANGING = bc.piecewise_generator([Q, FASTER], [0, 1])
