import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayes_ctmc as bc
from tests.ctmc.cases import build_mortality_generator, build_random_generator, integrate_expm


@pytest.mark.parametrize("n", [3, 10, 17])
@pytest.mark.parametrize("discount", [0, 0.035])
def test_totals_match_block_expm(n, discount):
    Q, horizons = build_random_generator(n), [40, 0, 0.01, 1.5]
    rates, start = Q.values * (1 - np.eye(n)), np.full(n, 1 / n)
    time = np.array([integrate_expm(Q.values, h, np.log1p(discount)) for h in horizons])
    for quantity, expected in (
        (bc.time_in_state, time),
        (bc.expected_visits, time @ rates),
        (bc.expected_transitions, time[..., None] * rates),
    ):
        assert_allclose(quantity(Q, horizons, discount=discount), expected, rtol=1e-9, atol=1e-13)
        actual = quantity(Q, horizons, discount=discount, start=start)
        assert_allclose(actual, expected.mean(1), rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize(("unit", "per_year"), [("year", 1), ("month", 12), ("day", 365.25)])
@pytest.mark.parametrize("horizon", [np.inf, 1e9])
def test_discount_is_annual_in_any_unit(unit, per_year, horizon):
    time = bc.time_in_state(
        build_mortality_generator(0.1 / per_year, unit), horizon, discount=0.035
    )
    assert round(float(time[0, 0]) / per_year, 4) == 7.4404
    assert_allclose(time.sum("to_state"), per_year / np.log(1.035), rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bc.time_in_state(build_mortality_generator(1), discount=3.5), "like 0.035"),
        (
            lambda: bc.time_in_state(build_mortality_generator(1).values, discount=0.03),
            "needs a time unit",
        ),
        (
            lambda: bc.time_in_state(build_mortality_generator(1, "cycle"), discount=0.03),
            "only a label",
        ),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
