import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import bayes_ctmc as bc
from tests.ctmc.cases import REDUCIBLE, build_random_generator


@pytest.mark.parametrize("n", [2, 5, 8, 11, 19])
@pytest.mark.parametrize("times", [np.linspace(0, 30, 31), [7, 0, 1e-4, 7, 2.5, 60, 2.6]])
def test_probabilities_match_scipy(n, times):
    Q = build_random_generator(2, n)
    expected = expm(Q.values[:, None] * np.reshape(times, (-1, 1, 1)))
    assert_allclose(bc.transition_matrix(Q, times), expected, rtol=1e-9, atol=1e-14)
    assert_allclose(bc.occupancy(Q, times, start=0), expected[:, :, 0], rtol=1e-9, atol=1e-14)
    assert_allclose(bc.survival(Q, times), expected[..., :-1].sum(-1), rtol=1e-9, atol=1e-14)


def test_default_curve_is_monthly_first_passage():
    Q = bc.as_generator([[-0.1, 0.1], [5, -5]], ["A", "D"], "year")
    curve = bc.default_curve(Q, 10, default="D").sel(from_state="A")
    assert_allclose(curve.time, np.arange(1, 121) / 12)
    assert_allclose(curve.sel(curve="cumulative", time=[1, 7]), 1 - np.exp([-0.1, -0.7]))
    assert_allclose(curve.sel(curve="marginal"), -np.diff(np.exp(-np.arange(121) / 120)))
    with pytest.raises(ValueError, match="default="):
        bc.default_curve(REDUCIBLE, 10, step=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bc.survival([[-1, 1], [1, -1]], 1), "target="),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
