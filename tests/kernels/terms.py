"""Simulated likelihood terms, and their log-likelihood from SciPy's matrix exponential."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.differentiate import jacobian

import bayes_ctmc as bc
from bayes_ctmc.kernels.likelihood import compute_log_likelihood_from_rates

TRANSITIONS = [(0, 1), (0, 2), (1, 0), (1, 2)]
RATES = np.array([0.4, 0.1, 0.3, 0.6])
# Emission probabilities without errors, then initial probabilities.
EMISSIONS = np.vstack([np.eye(3), np.full(3, 1 / 3)])


def build_generator(rates):
    generator = np.zeros((3, 3))
    generator[tuple(np.transpose(TRANSITIONS))] = rates
    return generator - np.diag(generator.sum(1))


def build_pack(visits, model_options=None, **read_options):
    """Pack visits given as (subject, time, state) into one term."""
    frame = pd.DataFrame(visits, columns=["subject", "time", "state"])
    columns = {name: name for name in frame}
    data = bc.read_visits(frame, **columns, states=[0, 1, 2], unit="year", **read_options)
    (term,) = bc.Model(data, TRANSITIONS, **(model_options or {})).likelihood.terms
    return term.pack


def build_interval_pack(intervals, **read_options):
    """Pack intervals given as (origin, destination, duration), one for each subject."""
    visits = [(k, 0.0, origin) for k, (origin, _, _) in enumerate(intervals)]
    visits += [(k, time, destination) for k, (_, destination, time) in enumerate(intervals)]
    return build_pack(visits, **read_options)


def run_kernel(pack, rates, emissions=EMISSIONS, needs_gradient=True):
    return compute_log_likelihood_from_rates(
        pack.ints,
        pack.floats,
        np.array([rates], dtype=float),
        emissions,
        needs_gradient,
        np.empty(0),
    )


def differentiate(function, point):
    """Return the finite-difference gradient of a scalar function of a positive vector."""
    vectorized = lambda points: np.apply_along_axis(function, 0, points)
    return jacobian(vectorized, point, initial_step=0.01 * point, maxiter=1).df


def assert_matches_reference(pack, compute_expected, rates=RATES):
    log_likelihood, gradient, _, _ = run_kernel(pack, rates)
    assert_allclose(log_likelihood, compute_expected(rates), rtol=1e-10)
    assert_allclose(gradient[0], differentiate(compute_expected, rates), rtol=1e-7)
