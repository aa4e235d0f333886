"""Strategies whose fitted rates are smooth in age, against SciPy's ODE solver."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import bayes_ctmc as bc
from bayes_ctmc import decision
from bayes_ctmc.results.fit_result import FitResult
from tests.cases import ILLNESS, cohort, read_cohort
from tests.model.smooth.cases import create_estimate, create_generator, create_rate_function

AGE = 51.3
LIFE_TABLE = {50: 0.01, 53: 0.04, 57: 0.1}
OPTIONS = {
    "start": "well",
    "discount": {0: 0.05, 4.1: 0.02},
    "mortality": decision.Mortality(age=AGE, state="dead", rates=LIFE_TABLE, ratios={"ill": 2}),
}
TOLERANCE = 5e-5


@pytest.fixture(scope="module", params=["weibull", "spline"])
def estimate(request):
    model = bc.Model(read_cohort(cohort(30)), ILLNESS, time_dependence=request.param, age="age")
    return create_estimate(model, seed=1, scale=0.3)


def create_strategy(fit):
    return decision.Strategy(
        fit,
        at={"age": AGE},
        hazard_ratios=decision.During({("well", "ill"): 0.4}, until=2.2),
        costs=decision.During({"well": 100}, since=0.3, until=3.3),
        transition_costs={"ill": 50},
        utilities={"well": 1, "ill": 0.5},
    )


def compute_discount_factor(time):
    return 1.05 ** -np.minimum(time, 4.1) * 1.02 ** -np.maximum(time - 4.1, 0)


def solve_cohort(fit, end):
    """Return a function of time: the occupancy, cost, effect and cumulative exit rate of "ill"."""
    curve = create_rate_function(fit)

    def compute_gradient(time, y):
        death = [rate for age, rate in LIFE_TABLE.items() if age <= AGE + time][-1]
        rates = curve(min(AGE + time, 120)) * [0.4 if time < 2.2 else 1, 1, 1, 1]
        generator = create_generator(rates + death * np.array([0, 1, 0, 2]))
        rewards = [y[0] * (100 * (0.3 < time < 3.3) + 50 * rates[0]), y[0] + y[1] / 2]
        discounted = compute_discount_factor(time) * np.array(rewards)
        return [*y[:3] @ generator, *discounted, -generator[1, 1]]

    options = {"rtol": 1e-9, "atol": 1e-11, "dense_output": True, "method": "LSODA"}
    return integrate.solve_ivp(compute_gradient, (0, end), np.eye(6)[0], **options).sol


@pytest.mark.parametrize("horizon", [7.77, np.inf])
def test_totals_match_ode_solver(estimate, horizon):
    strategies = {"a": create_strategy(estimate)}
    analysis = decision.evaluate(strategies, horizon=horizon, draws=1, **OPTIONS)
    end = min(horizon, 200)
    actual = [analysis.cost["a"].item(), analysis.effect["a"].item()]
    assert_allclose(actual, solve_cohort(estimate, end)(end)[3:5], rtol=TOLERANCE)


def test_trace_cycles_and_exports_match_ode_solver(estimate, tmp_path):
    strategy = create_strategy(estimate)
    times = 0.7 * np.arange(11)
    expected = solve_cohort(estimate, 7)(times)[:3].T
    analysis = decision.evaluate({"a": strategy}, horizon=7, draws=1, **OPTIONS)
    assert_allclose(decision.compute_trace(analysis, times)[0, 0], expected, atol=TOLERANCE)
    matrices = bc.transition_matrix(analysis.generator("a"), times)
    assert_allclose(matrices[0, :, 0], expected, atol=TOLERANCE)
    options = {"cycle": 0.7, "cycles": 10}
    table = decision.export_matrices(analysis, tmp_path / "a.csv", strategy="a", **options)
    product = np.linalg.multi_dot(table.filter(like="P[").to_numpy().reshape(-1, 3, 3))
    assert_allclose(product[0], expected[-1], atol=TOLERANCE)
    table = decision.export_matrices(estimate, tmp_path / "b.csv", at=strategy.at, **options)
    first = bc.transition_matrix(bc.generator(estimate, at=strategy.at), 0.7)
    assert_allclose(table.filter(like="P[").iloc[0], first.values.ravel(), atol=1e-6)
    analysis = decision.evaluate({"a": strategy}, horizon=7, cycle=0.7, draws=1, **OPTIONS)
    effect = np.trapezoid(expected @ [1, 0.5, 0] * compute_discount_factor(times), times)
    assert analysis.effect["a"].item() == pytest.approx(effect, rel=TOLERANCE)


def test_first_year_cost_matches_ode_solver(estimate):
    path = solve_cohort(estimate, 7)
    times = np.linspace(0, 7, 2801)
    now = path(times)
    before = path(np.maximum(times - 1, 0))
    in_first_year = now[1] - before[1] * np.exp(before[5] - now[5])
    costs = decision.During({"ill": 1}, until=1, clock="state")
    strategy = replace(create_strategy(estimate), costs=costs, transition_costs=None)
    analysis = decision.evaluate({"a": strategy}, horizon=7, draws=1, **OPTIONS)
    expected = np.trapezoid(in_first_year * compute_discount_factor(times), times)
    assert analysis.cost["a"].item() == pytest.approx(expected, rel=3e-4)


def test_one_way_analysis_evaluates_fit_at_parameter_value():
    model = bc.Model(read_cohort(cohort(30)), ILLNESS, time_dependence="gompertz", age="age")
    estimate = create_estimate(model, seed=1, scale=0.3)
    values = np.tile(estimate.values, (50, 1))
    values[:, 4] *= np.linspace(-2, 2, 50)
    draws = FitResult.from_fit(estimate).with_values(values)
    analysis = decision.evaluate({"a": create_strategy(draws)}, horizon=7, **OPTIONS)
    name = analysis.parameters.filter(like="hazard_ratio").columns[0]
    table = decision.vary_parameters(analysis, 1, {name: [analysis.parameters[name].iloc[3]]})
    assert table["effect"].item() == pytest.approx(analysis.effect["a"].iloc[3], rel=TOLERANCE)
