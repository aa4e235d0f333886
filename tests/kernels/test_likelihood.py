import numpy as np
import pytest

from bayes_ctmc.kernels.likelihood import compute_log_likelihood_from_rates

from .terms import EMISSIONS, RATES, build_interval_pack, run_kernel


@pytest.fixture(scope="module")
def pack():
    return build_interval_pack([(0, 1, 1.0), (1, 2, 2.0)])


@pytest.mark.parametrize("rate", [-1, np.nan, np.inf, 1e200, 0])
def test_invalid_rate_or_impossible_data_gives_minus_infinity(pack, rate):
    log_likelihood, gradient, _, _ = run_kernel(pack, [rate, 0.1, 0.3, 0.6])
    assert log_likelihood == -np.inf
    assert not gradient.any()


def test_value_does_not_depend_on_needs_gradient(pack):
    assert run_kernel(pack, RATES, needs_gradient=False)[0] == run_kernel(pack, RATES)[0]


@pytest.mark.parametrize("shape", [(0, 4), (2, 4), (1, 3), (1, 5)])
def test_mismatched_rates_raise(pack, shape):
    with pytest.raises(ValueError, match="`rates`"):
        compute_log_likelihood_from_rates(
            pack.ints, pack.floats, np.ones(shape), EMISSIONS, True, np.empty(0)
        )


@pytest.mark.parametrize("shape", [(3, 3), (5, 3), (4, 2)])
def test_mismatched_emissions_raise(pack, shape):
    with pytest.raises(ValueError, match="emission and initial probabilities"):
        run_kernel(pack, RATES, np.ones(shape))


@pytest.mark.parametrize(("name", "length"), [("ints", 3), ("ints", -1), ("floats", -1)])
def test_truncated_pack_raises(pack, name, length):
    with pytest.raises(ValueError, match=f"`{name}`"):
        run_kernel(pack._replace(**{name: getattr(pack, name)[:length]}), RATES)
