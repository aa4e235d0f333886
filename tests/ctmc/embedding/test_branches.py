import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag, expm

import bayes_ctmc as bc
from tests.ctmc.cases import build_generator, build_ring


def enumerate_branches(P, max_winding):
    eigenvalues, vectors = np.linalg.eig(P)
    upper = np.flatnonzero(eigenvalues.imag > 0)
    for counts in itertools.product(range(-max_winding, max_winding + 1), repeat=len(upper)):
        logs = np.log(eigenvalues.astype(complex))
        logs[upper] += 2j * np.pi * np.array(counts)
        logs[upper + 1] -= 2j * np.pi * np.array(counts)
        Q = (vectors * logs @ np.linalg.inv(vectors)).real
        if Q[~np.eye(len(P), dtype=bool)].min() > -1e-7:
            yield Q


def contains_generator(actual, Q):
    return any(np.allclose(one, Q, atol=1e-5) for one in actual)


def test_find_generators_matches_brute_force():
    rng, multiple_count = np.random.default_rng(0), 0
    for n in rng.integers(3, 7, 40):
        Q = build_ring(
            n, rng.uniform(4, 7) * rng.uniform(0.98, 1.02, n), rng.uniform(0.2, 0.4, (n, n))
        )
        actual, expected = bc.find_generators(expm(Q), 2), list(enumerate_branches(expm(Q), 4))
        assert (
            actual.complete and len(actual) == len(expected) and contains_generator(actual, Q / 2)
        )
        assert all(contains_generator(actual, one / 2) for one in expected)
        multiple_count += len(actual) > 1
    assert multiple_count >= 5


@pytest.mark.parametrize(
    "Q",
    [
        build_ring(6, 5.0),
        build_ring(24, np.linspace(5, 7, 24), 0.02),
        build_generator(np.eye(5, k=1) * 6),
        build_generator([[0, 1, 2], [0, 0, 0], [0, 0, 0]]),
        build_generator([[0, 49, 1], [0, 0, 1], [0, 0, 0]]),
        np.zeros((3, 3)),
    ],
    ids=["bound", "large", "defective", "two absorbing", "stiff", "identity"],
)
def test_find_generators_preserves_zeros_in_edge_cases(Q):
    actual = bc.find_generators(bc.transition_matrix(Q, 1))
    assert actual.complete
    (match,) = (one.values for one in actual if contains_generator([one], Q))
    assert not match[Q == 0].any()


@pytest.mark.parametrize(
    "Q",
    [
        build_ring(3, 2 * np.pi / np.sqrt(3), 0.1),
        block_diag(build_ring(3, 4.0), build_ring(3, 4.0)),
    ],
)
def test_find_generators_with_repeated_eigenvalues(Q):
    with pytest.warns(UserWarning, match="repeated"):
        assert contains_generator(bc.find_generators(expm(Q)), Q)


def test_find_generators_with_elliptical_rotation():
    Q = build_generator(np.roll(np.eye(3), 1, 1) * [1.0, 1.5, 2.5] + 0.01)
    Q *= np.pi / np.linalg.eigvals(Q).imag.max()
    with pytest.warns(UserWarning, match="repeated"):
        actual = bc.find_generators(expm(Q))
    assert len(actual) > 0
    assert_allclose([expm(one.values) for one in actual], [expm(Q)] * len(actual), atol=1e-9)


def test_find_generators_with_small_eigenvalues():
    rng = np.random.default_rng(1)
    for n in rng.integers(4, 9, 8):
        Q = build_ring(
            n, rng.uniform(0.8, 1.2, n), rng.uniform(0, 0.3, (n, n)) * (rng.random((n, n)) < 0.3)
        )
        Q *= 24 / -np.linalg.eigvals(Q).real.min()
        actual = bc.find_generators(bc.transition_matrix(Q, 1))
        assert actual.complete and min(abs(one.values - Q).max() for one in actual) < 1e-3


def test_rounded_matrix_needs_larger_tolerance():
    Q = build_generator([[0, 0.3, 0], [0.2, 0, 0.1], [0, 0, 0]])
    P = expm(Q) + [[1e-5, 0, -1e-5], [0, 0, 0], [0, 0, 0]]
    assert len(bc.find_generators(P)) == 0
    assert_allclose(bc.find_generators(P, tolerance=1e-4)[0], Q, atol=1e-4)
