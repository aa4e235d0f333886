import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

from bayes_ctmc.kernels import expm
from bayes_ctmc.kernels.simd import allocate_aligned, pad_length


@numba.njit
def run_both_passes(work, n, time, is_subgenerator):
    slot, log_factor = expm.compute_expm(work, n, time, is_subgenerator, n - 1)
    if slot >= 0:
        expm.backpropagate_expm(work, n, slot, False)
    return slot, log_factor


def exponentiate(generator, time, cotangent=0.0, is_subgenerator=False):
    """Return the scaled exponential (None if out of range), its log factor and the gradient."""
    n = len(generator)
    work = allocate_aligned(expm.get_expm_workspace_size(n))
    slots = work[: expm.SLOT_COUNT * n * pad_length(n)].reshape(expm.SLOT_COUNT, n, -1)[..., :n]
    slots[expm.GENERATOR] = generator
    slots[expm.ADJOINT] = np.transpose(cotangent)
    slot, log_factor = run_both_passes(work, n, time, is_subgenerator)
    return slots[slot] if slot >= 0 else None, log_factor, slots[expm.GRADIENT].T


@pytest.mark.parametrize("n", [2, 4, 7, 8, 9, 17, 25])
@pytest.mark.parametrize("time", [1e-3, 2.0])
def test_value_and_gradient_match_scipy(n, time):
    rates, cotangent = np.random.default_rng(n).uniform(size=(2, n, n))
    generator = rates - np.diag(rates.sum(1))
    matrix, _, gradient = exponentiate(generator, time, cotangent)
    assert_allclose(matrix, linalg.expm(time * generator), rtol=1e-11)
    expected = linalg.expm_frechet(time * generator.T, time * cotangent, compute_expm=False)
    assert_allclose(gradient, expected, rtol=1e-10)


def test_tiny_probabilities_keep_relative_accuracy():
    rates = np.eye(20, k=1)
    matrix, _, _ = exponentiate(rates - np.diag(rates.sum(1)), 1e-6)
    assert_allclose(matrix[0, :-1], stats.poisson.pmf(np.arange(19), 1e-6), rtol=1e-11)


def test_subgenerator_is_rescaled():
    matrix, log_factor, _ = exponentiate([[-2, 1], [0, -2]], 1e3, is_subgenerator=True)
    assert_allclose(np.log(matrix[0]) + log_factor, [-2e3, np.log(1e3) - 2e3], rtol=1e-12)


@pytest.mark.parametrize("rate", [1e61, np.inf, np.nan])
def test_out_of_range_rate_gives_no_result(rate):
    assert exponentiate([[-rate, rate], [0, 0]], 1.0)[0] is None
