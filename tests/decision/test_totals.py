from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import bayes_ctmc as bc
from bayes_ctmc.decision import During, Mortality, Parameter, Strategy, Waning, evaluate


def create_generator(rate=0.1, unit="year", states=("alive", "dead")):
    return bc.as_generator([[-rate, rate], [0, 0]], states, unit)


def run_analysis(strategies, **options):
    strategies = strategies if isinstance(strategies, dict) else {"A": strategies}
    defaults = {"start": "alive", "horizon": np.inf, "discount": 0, "random_seed": 1}
    return evaluate(strategies, **defaults | options)


LIFE = Strategy(create_generator(), utilities={"alive": 1})
DRAWS = bc.as_generator(
    np.linspace(0.5, 2, 50)[:, None, None] * create_generator().values, ["alive", "dead"], "year"
)


@pytest.mark.parametrize(("unit", "year"), [("year", 1), ("month", 12), ("day", 365.25)])
def test_discounting_is_annual_in_any_unit(unit, year):
    strategy = replace(LIFE, rates=create_generator(0.1 / year, unit), costs={"alive": 1})
    analysis = run_analysis(strategy, discount=0.06, effect_discount=0.035, costs_per="month")
    assert_allclose(analysis.effect, 7.4404, atol=5e-5)
    assert_allclose(analysis.cost, 12 / (0.1 + np.log(1.06)))


def test_event_costs():
    death = Strategy(create_generator(), transition_costs={("alive", "dead"): 1000})
    analysis = run_analysis(
        {"death": death, "entry": Strategy(create_generator(), start_cost=10)}, horizon=1
    )
    assert_allclose(analysis.cost["death"], 95.16, atol=5e-3)
    assert (analysis.cost["entry"] == 10).all()


@pytest.mark.parametrize(("unit", "year"), [("year", 1), ("week", 365.25 / 7)])
def test_age_dependent_mortality(unit, year):
    mortality = Mortality(
        age=0, state="dead", rates=lambda age: 0.01 * np.exp(0.09 * age), ratios={"alive": 1}
    )
    assert_allclose(
        run_analysis(replace(LIFE, rates=create_generator(0, unit)), mortality=mortality).effect,
        21.46,
        atol=5e-3,
    )
    ages = np.arange(0, 100, 0.25)
    bands = [create_generator(0.01 * np.exp(0.09 * (age + 0.125)) / year, unit) for age in ages]
    ageing = bc.piecewise_generator(bands, ages * year)
    assert_allclose(run_analysis(replace(LIFE, rates=ageing)).effect, 21.46, atol=5e-3)


def test_life_table_adds_state_and_ignores_hazard_ratio():
    ratio = Parameter("smr", stats.uniform(1, 1))
    table = Mortality(
        age=65, state="other", probabilities={60: 0.02, 70: 0.1}, ratios={"alive": ratio, "dead": 0}
    )
    analysis = run_analysis(replace(LIFE, hazard_ratios={("alive", "dead"): 0.5}), mortality=table)
    early, late = (0.05 - analysis.parameters["smr"] * np.log1p(-q) for q in (0.02, 0.1))
    assert_allclose(analysis.effect["A"], -np.expm1(-5 * early) / early + np.exp(-5 * early) / late)


def test_totals_agree_with_simulated_paths():
    rates = bc.as_generator([[-0.5, 0.4, 0.1], [0.6, -0.9, 0.3], [0, 0, 0]], unit="year")
    strategy = Strategy(
        rates,
        costs={0: 10, 1: 200},
        transition_costs={(0, 1): 300},
        utilities={0: 0.9, 1: 0.5},
        transition_utilities={(0, 1): -0.2},
    )
    analysis = run_analysis(strategy, start=0, horizon=8, discount=0.06, effect_discount=0.015)
    paths = bc.simulate_paths(rates, 8, subjects=100_000, start=0, random_seed=1)
    after = paths.groupby("subject").shift(-1)
    for total, discount, state_rewards, event_reward in [
        (analysis.cost, 0.06, [10, 200, 0], 300),
        (analysis.effect, 0.015, [0.9, 0.5, 0], -0.2),
    ]:
        first, last = (1 + discount) ** -paths["time"], (1 + discount) ** -after["time"]
        earned = np.take(state_rewards, paths["state"]) * (first - last) / np.log1p(discount)
        earned += event_reward * last * ((paths["state"] == 0) & (after["state"] == 1))
        subject_totals = earned.groupby(paths["subject"]).sum()
        assert abs(subject_totals.mean() - total.iloc[0, 0]) < 4 * subject_totals.sem()


def test_shared_parameter_is_drawn_once_in_any_order():
    import pymc as pm

    shared, fee = stats.gamma(4), Parameter("fee", pm.Gamma.dist(4, 1))
    strategies = {
        "A": Strategy(create_generator(), costs={"alive": shared}),
        "B": Strategy(create_generator(), costs=[{"alive": shared}, {"alive": 2 * fee}]),
        "C": Strategy(create_generator(), costs={"alive": stats.gamma(4)}, start_utility=-fee),
    }
    analysis, reversed_analysis = (
        run_analysis(strategies),
        run_analysis(dict(reversed(strategies.items()))),
    )
    assert_allclose(analysis.cost["B"] - analysis.cost["A"], -20 * analysis.effect["C"])
    assert abs(analysis.cost.corr().loc["A", "C"]) < 0.06
    for table in ("cost", "effect", "parameters"):
        pd.testing.assert_frame_equal(getattr(analysis, table), getattr(reversed_analysis, table))


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"rates": create_generator(states=["alive", "gone"])}, {}, "same states"),
        ({"rates": create_generator(unit="week")}, {}, "same time unit"),
        ({"rates": DRAWS[:20]}, {"paired": True}, "same number of draws"),
        ({"rates": [[0.9, 0.1], [0, 1]]}, {}, "TransitionMatrix"),
        ({"costs": {"dead": 1}}, {"horizon": 5}, "running cost in 'dead'"),
        ({"risk_ratios": {"dead": 2}}, {}, "need a TransitionMatrix"),
        ({}, {"discount": {30: 0.03}}, "starting at 0"),
        ({}, {"discount": [(0, 0.03)]}, "starting at 0"),
        ({}, {"parameters": {"price": 1}}, "'price' is not a Parameter"),
        ({"rates": DRAWS[::-1]}, {}, "paired=True"),
        ({"utilities": {"dead": 1}}, {}, "effect of 'B' is infinite"),
        ({"costs": {"Alive": 1}}, {}, "'Alive' is not a state"),
        ({"start_cost": np.ones(3)}, {}, "has 3 draws"),
        ({"start_cost": np.nan}, {}, "finite"),
        ({"hazard_ratios": {("dead", "alive"): 2}}, {}, "has no rate"),
        ({"hazard_ratios": {("alive", "dead"): stats.norm()}}, {}, "negative"),
        ({}, {"discount": 3.5}, "annual rate"),
        ({}, {"mortality": Mortality(age=1, state="other", rates={0: 1})}, "'dead' is absorbing"),
    ],
)
def test_invalid_input_raises(changes, options, message):
    with pytest.raises(ValueError, match=message):
        run_analysis({"A": replace(LIFE, rates=DRAWS), "B": replace(LIFE, **changes)}, **options)


def test_during_limits_amounts_and_ratios():
    def compute_life_years(rate, years):
        return -np.expm1(-rate * years) / rate

    treated = Strategy(
        create_generator(),
        hazard_ratios=[During({("alive", "dead"): 0.5}, until=24, unit="month")],
        costs=[During({"alive": 100}, until=2), During({"alive": 10}, since=5)],
        utilities={"alive": 1},
    )
    analysis, survivors = run_analysis(treated), np.exp(-0.05 * 2)
    assert_allclose(analysis.effect, compute_life_years(0.05, 2) + survivors / 0.1)
    assert_allclose(
        analysis.cost, 100 * compute_life_years(0.05, 2) + 10 * survivors * np.exp(-0.3) / 0.1
    )
    short = run_analysis(treated, horizon=12, horizon_unit="month")
    assert_allclose(short.cost, 100 * compute_life_years(0.05, 1))
    assert analysis.generator("A").period.values.tolist() == [0, 2]
    with pytest.raises(ValueError, match="since < until"):
        During({}, since=3, until=2)


def test_state_key_matches_all_incoming_transitions():
    rates = bc.as_generator([[-3, 2, 1], [0, -1, 1], [0, 0, 0]], ["alive", "ill", "dead"], "year")
    analysis = run_analysis(
        Strategy(rates, transition_costs={"dead": 7, "ill": 3}, hazard_ratios={"dead": 2})
    )
    assert_allclose(analysis.cost, 7 + 3 * 2 / 4)
    with pytest.raises(ValueError, match="ill -> alive, which has no rate"):
        run_analysis(Strategy(rates, transition_costs={("ill", "alive"): 1}))


def test_interval_prior_is_log_normal_amount():
    analysis = run_analysis(
        Strategy(create_generator(), start_cost=bc.interval_prior(0.5, 0.95)), draws=100_000
    )
    assert_allclose(analysis.cost["A"].quantile([0.025, 0.975]), [0.5, 0.95], rtol=0.005)


def test_implausible_input_is_reported():
    with pytest.warns(UserWarning, match="above 1"):
        run_analysis(Strategy(create_generator(), utilities={"alive": 88}))
    with pytest.raises(ValueError, match="row numbers"):
        Mortality(age=65, state="dead", probabilities=pd.Series([0.01, 0.02, 0.05]))
    with pytest.raises(ValueError, match="cannot draw 'A: start_cost'"):
        run_analysis(Strategy(create_generator(), start_cost=stats.lognorm(-1)))


def test_parameter_arithmetic_draws_once():
    risk = Parameter("risk", stats.beta(2, 8))
    price = Parameter("price", 100)
    cost = np.float64(2) * price * 0.8 / (1 - risk) + np.exp(-(risk**0.5)) - 2**risk
    analysis = run_analysis(replace(LIFE, start_cost=cost))
    draws = analysis.parameters["risk"]
    assert list(analysis.parameters) == ["price", "risk"]
    assert_allclose(analysis.cost["A"], 160 / (1 - draws) + np.exp(-np.sqrt(draws)) - 2**draws)


def test_external_rates_replace_and_extend_a_generator():
    other = Parameter("other", stats.gamma(20, scale=0.01))
    rates = {("alive", "dead"): 0.3, ("alive", "lost"): other}
    analysis = run_analysis(replace(LIFE, external_rates=rates, hazard_ratios={"lost": 0.5}))
    assert_allclose(analysis.effect["A"], 1 / (0.3 + 0.5 * analysis.parameters["other"]))


@pytest.mark.parametrize(
    ("options", "compute_remaining"),
    [
        ({"until": 12}, lambda time: np.clip((12 - time) / 10, 0, 1)),
        ({"half_life": 3}, lambda time: 0.5 ** (np.maximum(time - 2, 0) / 3)),
    ],
)
def test_waning_matches_quadrature(options, compute_remaining):
    waning = Waning({"dead": 0.4}, since=2, **options)
    costs = Waning({"alive": 1}, since=2, **options)
    analysis = run_analysis(replace(LIFE, hazard_ratios=waning, costs=costs), draws=1)
    times = np.linspace(0, 300, 300_001)
    remaining = compute_remaining(times)
    survival = np.exp(-integrate.cumulative_trapezoid(0.1 - 0.06 * remaining, times, initial=0))
    assert_allclose(analysis.effect, np.trapezoid(survival, times), rtol=1e-4)
    assert_allclose(analysis.cost, np.trapezoid(survival * remaining, times), rtol=5e-4)


def test_transition_costs_follow_changing_rates():
    table = Mortality(age=0, state="dead", rates={0: 0.01, 3: 0.2})
    strategy = replace(LIFE, transition_costs=During({"dead": 1}, since=1))
    analysis = run_analysis(strategy, mortality=table, horizon=5, draws=1)
    assert_allclose(analysis.cost, np.exp(-0.11) - np.exp(-0.33 - 0.6))


def test_stepped_discount():
    strategy = replace(LIFE, rates=create_generator(0.01 / 12, "month"))
    analysis = run_analysis(strategy, discount={0: 0.035, 30: 0.03})
    early, late = 0.01 + np.log([1.035, 1.03])
    assert_allclose(analysis.effect, -np.expm1(-30 * early) / early + np.exp(-30 * early) / late)


def test_life_table_per_thousand():
    table = {60: 8, 70: 20, 80: 60}
    for rates in (table, {20: 0.4, 50: 3}, lambda age: 0.03 * np.exp(0.09 * age)):
        with pytest.raises(ValueError, match="per=1000"):
            Mortality(age=65, state="dead", rates=rates)
    assert_allclose(
        Mortality(age=65, state="dead", rates=table, per=1000).schedule()[1], [0.008, 0.02, 0.06]
    )


def test_cost_after_death_can_be_confirmed():
    strategy = replace(LIFE, costs={"dead": 1})
    for options in ({"costs_after_death": True}, {"dead_states": []}):
        assert_allclose(run_analysis(strategy, horizon=10, **options).cost, 10 / np.e)


@pytest.mark.parametrize("size", [1000, 10_000])
def test_outside_draws_are_resampled_jointly(size):
    draws = np.arange(size, dtype=float)
    strategy = Strategy(create_generator(), start_cost=draws, start_utility=2 * draws)
    analysis = run_analysis(strategy)
    assert_allclose(analysis.effect, 2 * analysis.cost)
    assert analysis.cost["A"].nunique() == min(size, 4000)
    assert_allclose(analysis.cost.mean(), draws.mean(), rtol=0.03)
    independent = run_analysis(strategy, paired=False)
    assert abs(independent.cost["A"].corr(independent.effect["A"])) < 0.06
