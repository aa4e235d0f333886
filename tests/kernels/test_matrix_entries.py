import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import expm

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import create_likelihood_density

from .terms import assert_matches_reference, build_generator, build_interval_pack, run_kernel

PAIRS = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2)]


def test_snapshots_at_one_interval_match_expm():
    pack = build_interval_pack([(i, j, 1.5) for i, j in PAIRS])

    def compute_expected(rates):
        return np.log(expm(1.5 * build_generator(rates))[:2]).sum()

    assert_matches_reference(pack, compute_expected)


def test_exact_entry_gives_the_entry_density():
    pack = build_interval_pack([(0, 2, 1.5), (1, 2, 1.5)], exact_entry=[2])

    def compute_expected(rates):
        generator = build_generator(rates)
        return np.log((expm(1.5 * generator) @ generator)[:2, 2]).sum()

    assert_matches_reference(pack, compute_expected)


def test_sojourns_match_the_closed_form():
    pack = build_interval_pack([(0, 1, 2.0), (1, 2, 0.5), (0, 0, 3.0)], exact_times=True)

    def compute_expected(rates):
        return np.log(rates[0] * rates[3]) - 5 * rates[:2].sum() - 0.5 * rates[2:].sum()

    assert_matches_reference(pack, compute_expected)


def test_underflowing_probability_is_rescaled():
    pack = build_interval_pack([(0, 0, 1000.0)])
    log_likelihood, gradient, _, _ = run_kernel(pack, [2, 3, 0, 1])
    assert_allclose(log_likelihood, -5000, rtol=1e-12)
    assert_allclose(gradient[0, :2], -1000, rtol=1e-9)


@pytest.mark.parametrize("rate", [1e-3, 0.3, 2.0])
def test_large_and_tiny_entries_of_one_matrix_keep_relative_accuracy(rate):
    counts = np.zeros((14, 14))
    counts[0, :13] = 1
    pairs = [(state, state + 1) for state in range(13)]
    density = create_likelihood_density(
        bc.Model(bc.read_counts(counts, interval=1, unit="year"), pairs)
    )
    value, gradient = density.evaluate(np.full(13, np.log(rate)))
    assert_allclose(value, stats.poisson.logpmf(np.arange(13), rate).sum(), rtol=0, atol=1e-10)
    assert_allclose(gradient.sum(), (np.arange(13) - rate).sum(), rtol=1e-10)
