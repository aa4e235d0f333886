"""Decisions from fits with stays, classes or frailty, against exact paths and closed forms."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import bayes_ctmc as bc
from bayes_ctmc import decision
from bayes_ctmc.model.parameters import Role
from bayes_ctmc.results.fit_result import FitResult
from benchmarks.latent_cohorts import create_stay_sampler, simulate_states
from tests.model.latent.cases import create_estimate

TRANSITIONS = [(0, 1), (1, 0), (1, 2)]
RATES = np.array([[0, 0.5, 0], [0.3, 0, 0.1], [0, 0, 0]])
DATA = bc.read_counts([[5, 3, 1], [2, 4, 1], [0, 0, 0]], interval=1, unit="year")
SUBJECT_COUNT = 100_000


def create_stay_fit(family, shape):
    model = bc.Model(DATA, TRANSITIONS, sojourn={1: family}, initial_phase="first")
    value = model.layout.blocks[Role.SOJOURN].compute_values(np.array([shape]))
    return create_estimate(model, [*np.log([0.5, 0.3, 0.1]), *value])


def create_frailty_draws(count=200):
    """Return draws of a rate of death and of the standard deviation of its log frailty."""
    data = bc.read_counts([[5, 3], [0, 0]], interval=1, unit="year")
    model = bc.Model(data, [(0, 1)], frailty=True)
    values = np.random.default_rng(1).normal(np.log([0.3, 0.7]), 0.2, (count, 2))
    return FitResult.from_fit(create_estimate(model, values[0])).with_values(values)


def compute_frailty_survival(time, rate, sd):
    return stats.norm.expect(lambda z: np.exp(-rate * np.exp(sd * z) * time), lb=-9, ub=9)


def simulate_first_years(draw_stays, recovery_probability, rng):
    """Return each path's discounted time in the first year of a stay in state 1, up to time 10."""
    entry = np.zeros(SUBJECT_COUNT)
    totals = np.zeros(SUBJECT_COUNT)
    while entry.min() < 10:
        entry += rng.exponential(2, SUBJECT_COUNT)
        stays = draw_stays(SUBJECT_COUNT)
        since, until = np.minimum([entry, entry + np.minimum(stays, 1)], 10)
        totals += (1.05**-since - 1.05**-until) / np.log(1.05)
        entry += np.where(rng.random(SUBJECT_COUNT) < recovery_probability, stays, np.inf)
    return totals


@pytest.mark.parametrize(
    ("family", "shape", "ratio"), [("gamma", 3, 1), ("weibull", 1.8, 1), ("weibull", 1.8, 3)]
)
def test_first_year_cost_matches_exact_paths(family, shape, ratio):
    rng = np.random.default_rng(1)
    mean_ratio = 0.75 * ratio + 0.25
    sampler = create_stay_sampler(family, shape, rng)
    mean_stay = 2.5 * mean_ratio ** (-1 / shape)
    paths = simulate_first_years(lambda n: mean_stay * sampler(n), 0.75 * ratio / mean_ratio, rng)
    strategy = decision.Strategy(
        create_stay_fit(family, shape),
        costs=decision.During({1: 1}, until=1, clock="state"),
        hazard_ratios={(1, 0): ratio},
    )
    for cycle in (None, 1 / 48):
        options = {"start": 0, "horizon": 10, "discount": 0.05, "cycle": cycle, "draws": 1}
        cost = decision.evaluate({"a": strategy}, **options).cost["a"].item()
        assert cost == pytest.approx(paths.mean(), rel=0.01)


@pytest.mark.parametrize(("family", "shape"), [("weibull", 0.7), ("weibull", 2), ("gamma", 4)])
@pytest.mark.parametrize("ratio", [0.5, 2])
def test_hazard_ratio_is_proportional_by_time_in_state(family, shape, ratio):
    distribution = {"weibull": stats.weibull_min, "gamma": stats.gamma}[family]
    stay = distribution(shape, scale=2.5 / distribution.mean(shape))
    ratios = {(1, 0): 0.0, (1, 2): 4 * ratio}
    strategy = decision.Strategy(
        create_stay_fit(family, shape), utilities={1: 1}, hazard_ratios=ratios
    )
    analysis = decision.evaluate({"a": strategy}, start=1, horizon=np.inf, discount=0, draws=1)
    expected = integrate.quad(lambda time: stay.sf(time) ** ratio, 0, np.inf)[0]
    # Five phases have a heavier tail than a Weibull of shape 2, which a ratio below 1 magnifies.
    assert analysis.effect["a"].item() == pytest.approx(expected, rel=0.03)


def test_cycles_export_and_study_match_exact_paths(tmp_path):
    rng = np.random.default_rng(2)
    stays = {1: create_stay_sampler("gamma", 3, rng)}
    visits = simulate_states(np.tile(RATES, (SUBJECT_COUNT, 1, 1)), np.arange(7), rng, stays)
    paths = visits["state"].to_numpy().reshape(-1, 7)
    fit = create_stay_fit("gamma", 3)
    onsets = ((paths[:, :-1] == 0) & (paths[:, 1:] == 1)).sum(1)
    strategy = decision.Strategy(fit, utilities={1: 1}, transition_costs={(0, 1): 1})
    analysis = decision.evaluate(
        {"a": strategy}, start=0, horizon=6, discount=0, cycle=1, correction="end", draws=1
    )
    assert analysis.effect["a"].item() == pytest.approx((paths == 1).sum(1).mean(), rel=0.01)
    assert analysis.cost["a"].item() == pytest.approx(onsets.mean(), rel=0.01)
    options = {"cycle": 1, "cycles": 6}
    table = decision.export_matrices(analysis, tmp_path / "a.csv", strategy="a", **options)
    matrices = table.filter(like="P[").to_numpy().reshape(6, 3, 3)
    direct = decision.export_matrices(fit, tmp_path / "b.csv", start=0, **options)
    assert_allclose(direct.filter(like="P["), table.filter(like="P["), atol=1e-12)
    expected = pd.crosstab(paths[:, 2], paths[:, 3]).to_numpy()
    assert_allclose(matrices[2], expected / expected.sum(1, keepdims=True), atol=0.01)
    trace = decision.compute_trace(analysis).values[0, 0]
    assert_allclose(np.linalg.multi_dot(matrices)[0], trace[-1])
    study = decision.PanelStudy(range(7))
    counts = study.simulate_counts(
        analysis.get_strategy("a"), analysis.settings, SUBJECT_COUNT, rng
    )
    assert_allclose(counts[0, 2] / SUBJECT_COUNT, expected / SUBJECT_COUNT, atol=0.01)
    with pytest.raises(ValueError, match="pass start="):
        decision.export_matrices(fit, tmp_path / "c.csv", **options)
    with pytest.raises(ValueError, match="pass cycle="):
        decision.export_matrices(analysis, tmp_path / "c.csv", strategy="a")


def test_frailty_in_cycles_and_one_way_analysis_match_quadrature():
    usual = decision.Strategy(create_frailty_draws(), utilities={0: 1})
    strategies = {"usual": usual, "treated": replace(usual, hazard_ratios={(0, 1): 0.5})}
    analysis = decision.evaluate(
        strategies, start=0, horizon=4, discount=0, cycle=2, correction="end"
    )
    rate_name, sd_name = analysis.parameters

    def compute_effect(rate, sd):
        return 2 * sum(compute_frailty_survival(time, rate, sd) for time in (2, 4))

    assert analysis.effect["usual"].iloc[7] == pytest.approx(
        compute_effect(*analysis.parameters.iloc[7]), rel=1e-4
    )
    table = decision.vary_parameters(analysis, 1, {rate_name: [0.2], sd_name: [1.1]})
    assert_allclose(
        table["effect"], [compute_effect(0.1, 1.1), compute_effect(0.2, 1.1)], rtol=1e-3
    )
    rate, sd = analysis.parameters.mean()
    expected = compute_effect(rate / 2, sd) - compute_effect(rate, sd)
    assert decision.compute_tornado(analysis, 1).attrs["base"] == pytest.approx(expected, rel=1e-3)
    generators = bc.generator(usual.rates)
    arrays = {name: replace(x, rates=generators) for name, x in strategies.items()}
    analysis = decision.evaluate(arrays, start=0, horizon=4, discount=0, cycle=2, correction="end")
    assert decision.compute_tornado(analysis, 1).attrs["base"] == pytest.approx(expected, rel=0.03)


def test_stayers_keep_their_first_stay():
    model = bc.Model(
        DATA, TRANSITIONS, classes="mover-stayer", sojourn={0: "gamma"}, initial_phase="first"
    )
    shape = model.layout.blocks[Role.SOJOURN].compute_values(np.array([1.0]))
    fit = create_estimate(model, [*np.log([0.5, 0.3, 0.1]), *shape, special.logit(0.3)])
    options = {
        "utilities": decision.During({0: 1}, until=2, clock="state"),
        "hazard_ratios": {(0, 1): 0.5},
    }
    markov = bc.as_generator(RATES, unit="year", fill_diagonal=True)
    strategies = {
        "mixture": decision.Strategy(fit, **options),
        "movers": decision.Strategy(markov, **options),
    }
    effect = decision.evaluate(strategies, start=0, horizon=9, discount=0, draws=1).effect.iloc[0]
    assert effect["mixture"] == pytest.approx(0.3 * 2 + 0.7 * effect["movers"], rel=1e-4)
