"""Every worked figure of "Recovering Transition Intensities From Panel Observations"."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayes_ctmc as bc

SPLIT = 4 * np.pi / np.sqrt(3)
FORWARD, BACKWARD = (8 + SPLIT) / 2, (8 - SPLIT) / 2


def build_cycle(r, s):
    return np.array([[-r - s, r, s], [s, -r - s, r], [r, s, -r - s]])


def test_two_state_probabilities_over_two_years():
    P = bc.transition_matrix([[-0.4, 0.4], [0.2, -0.2]], 2).values
    assert_array_equal(P.round(4), [[0.5341, 0.4659], [0.2329, 0.7671]])
    assert round(1 - P[0, 1] - P[1, 0], 4) == 0.3012


@pytest.mark.parametrize(
    ("p01", "p10", "a", "b", "total"),
    [(0.4, 0.2, 0.6109, 0.3054, 0.9163), (0.3, 0.2, 0.4159, 0.2773, 0.6931)],
)
def test_two_state_rates_are_recovered(p01, p10, a, b, total):
    P = [[1 - p01, p01], [p10, 1 - p10]]
    for Q in bc.two_state_generator(P), bc.principal_generator(P), *bc.find_generators(P):
        assert_array_equal(Q.values.round(4), [[-a, a], [b, -b]])
        assert round(-np.trace(Q.values), 4) == total


def test_example_counts_are_embeddable():
    check = bc.check_embeddable([[60, 40], [20, 80]])
    assert check.verdict == "embeddable"
    assert_array_equal(check.closest.values.round(4), [[-0.6109, 0.6109], [0.3054, -0.3054]])


def test_two_state_boundary_cases():
    assert not bc.two_state_generator(np.eye(2)).values.any()
    for P in [[0.5, 0.5], [0.5, 0.5]], [[0.3, 0.7], [0.3, 0.7]]:
        with pytest.raises(ValueError, match="infinite total rate"):
            bc.two_state_generator(P)
        assert bc.check_embeddable(P).verdict == "not embeddable"
        assert len(bc.find_generators(P)) == 0


def test_short_interval_matches_first_order_expansion():
    P = bc.transition_matrix([[-0.4, 0.4], [0.2, -0.2]], 1e-9).values
    assert_allclose([P[0, 1], P[1, 0]], [0.4e-9, 0.2e-9], rtol=1e-9)


def test_aliased_cycles_agree_at_one_interval_only():
    assert (round(FORWARD, 3), round(BACKWARD, 4)) == (7.628, 0.3724)
    expected = 1 / 3 + np.exp(-12) * (np.eye(3) - 1 / 3)
    even, uneven = bc.transition_matrix(
        [build_cycle(4, 4), build_cycle(FORWARD, BACKWARD)], [1, 0.5]
    ).values
    assert_allclose([even[0], uneven[0]], [expected] * 2, rtol=1e-13)
    assert round(even[0, 0, 0] - even[0, 0, 1], 9) == 0.000006144
    assert (even[0].round(4) == 0.3333).all()
    assert abs(even[1] - uneven[1]).max() > 1e-3


@pytest.mark.parametrize("source", [build_cycle(4, 4), build_cycle(FORWARD, BACKWARD)])
def test_find_generators_returns_aliased_cycles(source):
    with pytest.warns(UserWarning, match="may not be complete"):
        actual = bc.find_generators(bc.transition_matrix(source, 1), interval=1)
    assert not actual.complete
    for expected_generator in (
        build_cycle(4, 4),
        build_cycle(FORWARD, BACKWARD),
        build_cycle(BACKWARD, FORWARD),
    ):
        assert min(abs(Q.values - expected_generator).max() for Q in actual) < 1e-8
    frequencies = sorted(np.linalg.eigvals(Q.values).imag.max() for Q in actual)
    assert_allclose(frequencies, [0, 2 * np.pi, 2 * np.pi], atol=1e-8)


def test_permutation_matrix_is_not_embeddable():
    swap = [[0, 1], [1, 0]]
    check = bc.check_embeddable(swap)
    assert not check and "diagonal is zero" in check.reasons[0]
    assert len(actual := bc.find_generators(swap)) == 0 and actual.complete
    with pytest.raises(ValueError, match="not embeddable"):
        bc.two_state_generator(swap)
