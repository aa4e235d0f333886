"""Amounts that depend on the time since a state was entered."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import bayes_ctmc as bc
from bayes_ctmc import decision
from bayes_ctmc.decision import During, Waning

RATES = {("well", "ill"): 0.4, ("ill", "well"): 0.7, ("ill", "dead"): 0.2}
STATES = ["well", "ill", "dead"]
MATRIX = np.array([[0.7, 0.25, 0.05], [0.3, 0.6, 0.1], [0, 0, 1]])


def compute_cost(rates, costs, strategy_options=None, **options):
    strategy = decision.Strategy(rates, costs=costs, **(strategy_options or {}))
    return decision.evaluate({"a": strategy}, draws=1, **options).cost["a"].item()


@pytest.mark.parametrize("speed", [0.01, 1, 500])
@pytest.mark.parametrize("horizon", [np.inf, 5000])
def test_first_year_cost_matches_renewal_formula(speed, horizon):
    rates = decision.Rates({pair: speed * rate for pair, rate in RATES.items()}, unit="year")
    discount_rate = np.log(1.035)
    exit_rate = 0.9 * speed + discount_rate
    onset = 0.4 * speed / (0.4 * speed + discount_rate)
    entries = onset / (1 - onset * 0.7 * speed / exit_rate)
    costs = During({"ill": 1}, until=12 / speed, unit="month", clock="state")
    actual = compute_cost(rates, costs, start="well", horizon=horizon, discount=0.035)
    assert actual == pytest.approx(entries * -np.expm1(-exit_rate / speed) / exit_rate, rel=1e-7)


@pytest.mark.parametrize("horizon", [9.3, np.inf])
def test_window_with_changing_rates_matches_delay_integral(horizon):
    def get_rates(time):
        return 0.4 * (0.5 if time < 2.5 else 1), 0.05 if time < 4 else 0.3

    def compute_gradient(time, y):
        onset, death = get_rates(time)
        return [0.7 * y[1] - (onset + death) * y[0], onset * y[0] - (0.9 + 2 * death) * y[1]]

    end = min(horizon, 80)
    path = integrate.solve_ivp(
        compute_gradient, (0, end), [0.8, 0.2], dense_output=True, rtol=1e-12, atol=1e-14
    ).sol

    def compute_long_stays(duration):
        def compute_integrand(time):
            late = np.clip(time - 4, 0, duration)
            survival = np.exp(-0.9 * duration - 2 * (0.3 * late + 0.05 * (duration - late)))
            factor = 1.05 ** -min(time, 3) * 1.01 ** -max(time - 3, 0)
            return path(time - duration)[1] * survival * factor

        points = [3, 4, 2.5 + duration, 4 + duration]
        return integrate.quad(compute_integrand, duration, end, points=points)[0]

    life_table = {60: 0.05, 64: 0.3}
    mortality = decision.Mortality(age=60, state="dead", rates=life_table, ratios={"ill": 2})
    actual = compute_cost(
        decision.Rates(RATES, unit="year"),
        During({"ill": 1}, since=0.5, until=1.7, clock="state"),
        {"hazard_ratios": During({("well", "ill"): 0.5}, until=2.5)},
        start={"well": 0.8, "ill": 0.2}, horizon=horizon, discount={0: 0.05, 3: 0.01},
        mortality=mortality,
    )  # fmt: skip
    assert actual == pytest.approx(compute_long_stays(0.5) - compute_long_stays(1.7), rel=1e-7)


@pytest.mark.parametrize("cycle", [None, 0.5])
@pytest.mark.parametrize("horizon", [10, np.inf])
def test_windows_sum_to_constant_amount(cycle, horizon):
    rates = decision.Rates(RATES, unit="year")
    options = {"start": "ill", "horizon": horizon, "discount": 0.03, "cycle": cycle}
    windows = [
        During({"ill": 1}, until=1.2, clock="state"),
        During({"ill": 1}, since=1.2, clock="state"),
    ]
    expected = compute_cost(rates, {"ill": 1}, **options)
    assert compute_cost(rates, windows, **options) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("options", [{"cycle": 1, "correction": "end"}, {"cycle": 0.25}])
def test_clocks_agree_in_state_without_reentry(options):
    rates = decision.Rates({("ill", "dead"): 0.2}, unit="year")
    options = {"start": "ill", "horizon": 20, "discount": 0.03, **options}
    expected = compute_cost(rates, Waning({"ill": 1}, since=1, until=4), **options)
    costs = Waning({"ill": 1}, since=3, until=6, clock="state")
    assert compute_cost(rates, costs, time_in_state=2, **options) == pytest.approx(expected)


@pytest.mark.parametrize("decline", [{"half_life": 0.5}, {"until": 3}])
@pytest.mark.parametrize("elapsed", [0, 0.2, 2])
def test_waning_amount_matches_quadrature(decline, elapsed):
    def compute_weight(time):
        if "until" in decline:
            return np.interp(time, [1, 3], [1, 0])
        return min(0.5 ** ((time - 1) / 0.5), 1)

    def compute_stay_value(entry, age):
        kinks = np.clip([1 - age, 3 - age], 0, 6 - entry)
        return integrate.quad(
            lambda time: np.exp(-0.9 * time) * compute_weight(age + time),
            0,
            6 - entry,
            points=kinks,
        )[0]

    later = integrate.quad(
        lambda time: 0.4 * np.exp(-0.4 * time) * compute_stay_value(time, 0), 0, 6, points=[3, 5]
    )[0]
    actual = compute_cost(
        decision.Rates({("well", "ill"): 0.4, ("ill", "dead"): 0.9}, unit="year"),
        Waning({"ill": 1}, since=1, clock="state", **decline),
        start={"well": 0.5, "ill": 0.5}, time_in_state=elapsed, horizon=6, discount=0,
    )  # fmt: skip
    assert actual == pytest.approx((later + compute_stay_value(0, elapsed)) / 2, rel=1e-7)


@pytest.mark.parametrize("cycle", [None, 1])
def test_undiscounted_window_in_absorbing_state_is_finite(cycle):
    rates = decision.Rates({("well", "cured"): 0.3}, unit="year")
    costs = During({"cured": 100}, until=2, clock="state")
    options = {"start": "well", "horizon": np.inf, "discount": 0, "dead_states": []}
    assert compute_cost(rates, costs, cycle=cycle, **options) == pytest.approx(200)


@pytest.mark.parametrize(
    ("correction", "horizon"), [("half", 12), ("simpson", 12), ("end", np.inf)]
)
def test_cycles_match_explicit_tunnel_states(correction, horizon):
    tunnels = np.zeros((5, 5))
    tunnels[0, [0, 1, 4]] = MATRIX[0]
    for index in (1, 2, 3):
        tunnels[index, [0, min(index + 1, 3), 4]] = MATRIX[1]
    tunnels[4, 4] = 1
    options = {"horizon": horizon, "discount": {0: 0.05, 3: 0.02}, "correction": correction}
    expected = compute_cost(
        decision.TransitionMatrix(tunnels, 1, "year"), {1: 90, 2: 40, 3: 10}, start=0, **options
    )
    costs = [
        {"ill": 10},
        *(During({"ill": x}, until=t, clock="state") for x, t in ((50, 1), (30, 2))),
    ]
    matrix = decision.TransitionMatrix(MATRIX, 1, "year", states=STATES)
    assert compute_cost(matrix, costs, start="well", **options) == pytest.approx(expected)


def test_each_draw_has_its_own_rates():
    rates = decision.Rates({("well", "ill"): 0.4, ("ill", "dead"): stats.gamma(2)}, unit="year")
    strategy = decision.Strategy(rates, utilities=During({"ill": 1}, until=1, clock="state"))
    analysis = decision.evaluate({"a": strategy}, start="well", horizon=200, discount=0, draws=50)
    rate = analysis.parameters.iloc[:, 0]
    assert_allclose(analysis.effect["a"], -np.expm1(-rate) / rate, rtol=1e-7)
    breakdown = decision.compute_breakdown(analysis, "state")
    assert breakdown.loc[("a", "effect", "ill"), "discounted"] == pytest.approx(
        analysis.effect["a"].mean()
    )


def test_state_clock_is_refused_for_transitions():
    rates = bc.as_generator([[-1, 1], [0, 0]], unit="year")
    ratios = {"hazard_ratios": During({(0, 1): 0.5}, until=1, clock="state")}
    with pytest.raises(ValueError, match="hazard_ratios cannot have clock='state'"):
        compute_cost(rates, None, ratios, start=0, horizon=1, discount=0)
    with pytest.raises(ValueError, match="clock must be"):
        During({}, clock="reset")
