import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import bayes_ctmc as bc
from tests.ctmc.cases import PROGRESSIVE, build_generator, build_ring


def test_two_state_generator_accepts_batches_and_extreme_rates():
    Q = build_generator([[[0, 1e-12], [3e-12, 0]], [[0, 50], [0, 0]], [[0, 0], [50, 0]]])
    assert_allclose(bc.two_state_generator(bc.transition_matrix(Q, 2), 2), Q, rtol=1e-10)


def test_convert_cycle_returns_valid_matrix_and_misfit():
    with pytest.warns(UserWarning, match="off by up to 0.031"):
        monthly = bc.convert_cycle(PROGRESSIVE, "year", "month")
    assert monthly.min() >= 0 and not np.tril(monthly, -1).any()
    error = abs(np.linalg.matrix_power(monthly.values, 12) - PROGRESSIVE).max()
    assert_allclose(monthly.attrs["misfit"], error)
    for repair in "diagonal", "weighted", "nearest":
        assert error < bc.principal_generator(PROGRESSIVE, repair=repair).attrs["misfit"]


def test_convert_cycle_is_exact_when_possible():
    squared = bc.convert_cycle(PROGRESSIVE, 1, 2)
    assert_allclose(squared, PROGRESSIVE @ PROGRESSIVE)
    assert_allclose(bc.convert_cycle(squared, 2, 1), PROGRESSIVE, atol=1e-14)
    off_principal = np.array([3.0, 4.0, 5.0, 6.0, 7.0])
    tenth = bc.convert_cycle(expm(build_ring(5, off_principal)), 10, 1)
    assert_allclose(tenth, expm(build_ring(5, off_principal / 10)), atol=1e-9)


def test_convert_cycle_warns_when_ambiguous():
    with pytest.warns(UserWarning, match="Several generators"):
        bc.convert_cycle(expm(build_ring(6, 5.0)), 10, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bc.principal_generator(np.eye(2), repair="DA"), "'diagonal', 'weighted'"),
        (lambda: bc.principal_generator([[0.4, 0.6], [0.6, 0.4]]), "negative eigenvalue"),
        (lambda: bc.two_state_generator(np.eye(3)), "two states"),
        (lambda: bc.convert_cycle(np.eye(2), 1, "month"), "both cycle lengths"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
