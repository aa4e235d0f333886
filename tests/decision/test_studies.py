"""The value and the power of proposed studies."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayes_ctmc as bc
from bayes_ctmc import decision
from bayes_ctmc.decision import Parameter, Strategy


def create_analysis(gain, inputs):
    effect = pd.DataFrame({"old": 0.0, "new": gain})
    return decision.Analysis(0 * effect, effect, pd.DataFrame(inputs))


def test_evsi_and_sample_size_in_normal_model():
    mean, noise = np.random.default_rng(1).normal(size=(2, 60_000))
    analysis = create_analysis(0.2 + mean + noise, {"mean": mean})
    sizes = np.array([5, 50, 500])
    spread = np.sqrt(sizes / (sizes + 25))
    exact = spread * stats.norm.pdf(0.2 / spread) - 0.2 * stats.norm.sf(0.2 / spread)
    table = decision.optimize_sample_size(
        analysis, 1, decision.NormalStudy("mean", sd=5), sizes,
        population=1000, cost_per_subject=1, fixed_cost=20, random_seed=1,
    )  # fmt: skip
    errors = table["net_benefit"][1:] - (1000 * exact - sizes - 20)
    assert (abs(errors) < 3 * table["standard_error"][1:]).all()
    assert table["standard_error"].max() < 4
    assert table["best"].tolist() == [False, False, True, False]


def test_evsi_in_beta_binomial_model():
    risk = np.random.default_rng(1).beta(3, 7, 40_000)
    events = np.arange(21)
    exact = stats.betabinom.pmf(events, 20, 3, 7) @ np.maximum((3 + events) / 30 - 0.35, 0)
    analysis = create_analysis(risk - 0.35, {"risk": risk})
    table = decision.estimate_evsi(analysis, 1, decision.BinomialStudy("risk"), 20, random_seed=1)
    assert_allclose(table["value"], exact, rtol=0.04)


def test_panel_evsi_matches_nested_simulation():
    entries = {
        ("well", "ill"): stats.gamma(6, scale=0.05),
        ("ill", "well"): stats.gamma(4, scale=0.05),
        ("ill", "dead"): stats.gamma(5, scale=0.04),
    }
    usual = Strategy(decision.Rates(entries, unit="year"), utilities={"well": 1, "ill": 0.5})
    ratio = Parameter("ratio", bc.interval_prior(0.4, 1.1))
    treated = replace(usual, hazard_ratios={"ill": ratio}, start_cost=1.2)
    analysis = decision.evaluate(
        {"usual": usual, "treated": treated},
        start="well", horizon=20, discount=0.03, draws=6000, random_seed=1,
    )  # fmt: skip
    times = [0, 0.5, 2, 4]
    table = decision.estimate_evsi(analysis, 1, decision.PanelStudy(times), 30)

    rng = np.random.default_rng(2)
    log_likelihood = 0
    for name in analysis.cost:
        occupants = np.array([30, 0, 0])
        for duration in np.diff(times):
            matrices = bc.transition_matrix(analysis.generator(name), duration).values
            counts = rng.multinomial(occupants, matrices[:2500])
            occupants = counts.sum(1)
            log_likelihood += counts.reshape(-1, 9) @ np.log(matrices + 1e-300).reshape(-1, 9).T
    gain = (analysis.effect - analysis.cost).eval("treated - usual").to_numpy()
    means = special.softmax(log_likelihood, axis=1) @ gain
    assert_allclose(table["value"], np.maximum(means, 0).mean() - max(means.mean(), 0), rtol=0.1)


def test_power_and_assurance_match_normal_approximation():
    usual = Strategy(decision.Rates({("well", "dead"): 0.3}, unit="year"), utilities={"well": 1})
    treated = replace(
        usual, hazard_ratios={"dead": Parameter("ratio", stats.lognorm(0.4, scale=0.6))}
    )
    analysis = decision.evaluate(
        {"usual": usual, "treated": treated}, start="well", horizon=5, discount=0, random_seed=1
    )
    study = decision.PanelStudy([1, 2], arms=["usual", "treated"])
    row = decision.estimate_power(
        analysis, study, 250, transitions=[("well", "dead")], parameters={"ratio": 0.6},
        replicates=80,
    ).loc[250]  # fmt: skip
    ratios = np.append(analysis.parameters["ratio"], 0.6)
    variances = (1 / -np.expm1(-0.6) + 1 / -np.expm1(-0.6 * ratios)) / 250
    powers = stats.norm.cdf(-np.log(ratios) / np.sqrt(variances) - 1.96)
    assert row["power"] == pytest.approx(powers[-1], abs=0.08)
    assert row["assurance"] == pytest.approx(powers[:-1].mean(), abs=0.14)
    assert row["failed_fits"] == 0
