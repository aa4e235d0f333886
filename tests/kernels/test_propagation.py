import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

from bayes_ctmc.kernels import propagation
from bayes_ctmc.kernels.simd import WIDTH, pad_length

from .chains import DISCOUNT_RATE, STEPS, TOTAL_KINDS, build_chains, compute_expected_totals


@pytest.mark.parametrize("n", [2, 9])
def test_propagate_matches_expm(n):
    chains = build_chains(n, batch_size=3, row_count=2)
    expected = compute_expected_totals(chains, propagation.END, 0.0)
    out = np.empty(expected.size + WIDTH)
    assert propagation.propagate(propagation.allocate_workspace(n), chains, STEPS, out)
    assert_allclose(out[:-WIDTH], expected.ravel(), rtol=1e-11)


@pytest.mark.parametrize("n", [2, 9])
@pytest.mark.parametrize("total_kind", TOTAL_KINDS)
def test_integrate_matches_block_expm(n, total_kind):
    chains = build_chains(n, batch_size=3, row_count=2)
    expected = compute_expected_totals(chains, total_kind, DISCOUNT_RATE)
    out = np.empty(expected.size + WIDTH)
    options = total_kind, DISCOUNT_RATE, np.zeros(2 * n * pad_length(n)), np.empty_like(out)
    assert propagation.integrate(propagation.allocate_workspace(n), chains, STEPS, options, out)
    assert_allclose(out[:-WIDTH], expected.ravel(), rtol=1e-11)


def test_eliminate_states_gives_the_fundamental_matrix_and_limit():
    rates = np.random.default_rng(0).uniform(size=(5, 5)) * (1 - np.eye(5))
    rates[3:] = 0
    generator = rates - np.diag(rates.sum(1))
    times = np.eye(5)
    propagation.eliminate_states(rates[None], times[None], np.zeros((1, 5)))
    assert_allclose(times[:3, :3], -np.linalg.inv(generator[:3, :3]), rtol=1e-13)
    assert_allclose(rates, expm(200 * generator), atol=1e-12)


@pytest.mark.parametrize(
    "shapes",
    [
        [(1, 2, 3), (1, 2, 3), (1, 2)],
        [(2, 3, 3), (1, 3, 3), (2, 3)],
        [(2, 3, 3), (2, 3, 3), (2, 2)],
    ],
)
def test_eliminate_states_rejects_mismatched_shapes(shapes):
    with pytest.raises(ValueError, match="need shape"):
        propagation.eliminate_states(*map(np.zeros, shapes))


@pytest.mark.parametrize(
    ("row", "expected"),
    [([2, -2], -1), ([2, -1], 1), ([-2, 2], 1), ([np.nan, 0], 1), ([np.inf, -np.inf], 1)],
)
def test_find_invalid_row(row, expected):
    assert propagation.find_invalid_row(np.array([[-1.0, 1.0], row]), 1e-6) == expected


def test_find_invalid_row_rejects_rows_without_columns():
    with pytest.raises(ValueError, match="at least one column"):
        propagation.find_invalid_row(np.zeros((2, 0)), 1e-6)
