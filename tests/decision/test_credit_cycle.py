from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import bayes_ctmc as bc
from bayes_ctmc import decision
from bayes_ctmc.decision.credit.factor_regression import FactorRegression
from benchmarks.credit import BASE_RATES, SHOCK_SD, simulate_history


@pytest.fixture(scope="module")
def data():
    return simulate_history(1, effect=-0.4, loading=-0.5)[0]


@pytest.fixture(scope="module")
def cycle(data):
    return decision.fit_credit_cycle(data, covariates="gdp", draws=250, random_seed=1)


def test_factor_model_recovers_parameters(cycle):
    table = cycle.summarize_parameters(0.99)
    truth = {"hazard_ratio[gdp]": np.exp(-0.4), "shock_sd": SHOCK_SD, "upgrade_loading": -0.5}
    for name, value in truth.items():
        assert table.loc[name, "lower"] < value < table.loc[name, "upper"]
    assert table.loc["upgrade_loading", "upper"] < 0
    assert_allclose(cycle.draws["base_rate"].median("draw")[1], BASE_RATES[1], rtol=0.3)


def test_effect_interval_matches_least_squares_when_years_are_exact():
    rng = np.random.default_rng(1)
    gdp, shocks = rng.normal(size=(2, 30))
    factor = 0.3 * gdp + 0.35 * shocks
    effects = factor + rng.normal(0, 0.001, (2000, 1, 30))
    regression = FactorRegression(effects, gdp[:, None], np.arange(30.0))
    draws = regression.sample_latents(regression.sample_hyperparameters(rng), rng)[0]
    expected = stats.linregress(gdp, factor)
    assert draws.mean() == pytest.approx(expected.slope, abs=0.4 * expected.stderr)
    assert draws.std() == pytest.approx(expected.stderr, rel=0.2)


def test_matrices_match_observed_default_shares(data, cycle):
    rows = data.intervals.query("origin == 2 and destination == 3")
    shares = rows["weight"].groupby(data.covariates["year"]).sum() / 500
    for year in (shares.idxmin(), shares.idxmax()):
        matrix = cycle.compute_point_in_time(year).mean("draw")
        assert matrix[2, 3] == pytest.approx(shares[year], abs=0.04)
    assert cycle.compute_through_the_cycle().median("draw")[2, 3] == pytest.approx(
        shares.mean(), rel=0.1
    )


def test_forecast_draws_new_shocks_and_follows_scenario(cycle):
    draws = cycle.draws
    gdp = cycle.macro["gdp"].mean() - 2
    generators = cycle.forecast_generator(8, {"gdp": [gdp] * 8, "shock": [1.5]})
    factors = np.log(generators.values[:, :, 2, 3] / draws["base_rate"].values[:, None, 2, 3])
    shocks = (factors + 2 * draws["effect"].values) / draws["shock_sd"].values[:, None]
    assert_allclose(shocks[:, 0], 1.5)
    assert shocks[:, 7].std() == pytest.approx(1, abs=0.1)
    correlation = np.corrcoef(shocks[:, 6], shocks[:, 7])[0, 1]
    assert correlation == pytest.approx(draws["persistence"].mean().item(), abs=0.1)
    terms = {"loss_given_default": 0.5, "discount": 0, "maturity": 9}
    with pytest.raises(ValueError, match="covers 8 years"):
        decision.compute_expected_credit_loss(generators, {"A": 1}, **terms)


def test_expected_credit_loss_matches_quadrature():
    hazards = {"base": 0.02, "adverse": 0.1}
    weights = {"base": 0.7, "adverse": 0.3}
    rates = {
        name: bc.as_generator([[-x / 12, x / 12], [0, 0]], ["B", "D"], "month")
        for name, x in hazards.items()
    }
    loans = pd.DataFrame({"rating": list("BBD"), "exposure": [100, 50, 10], "term": [4.3, 0.55, 2]})
    table = decision.compute_expected_credit_loss(
        rates, loans, loss_given_default=0.4, discount=0.05, maturity="term", amortizing=True,
        weights=weights,
    )  # fmt: skip

    def compute_density(time, hazard, term):
        return hazard * np.exp(-hazard * time) * 1.05**-time * (1 - time / term)

    for horizon, limit in {"12-month": 1, "lifetime": np.inf}.items():
        expected = 10 + sum(
            weights[name]
            * amount
            * integrate.quad(compute_density, 0, min(term, limit), (x, term))[0]
            for name, x in hazards.items()
            for amount, term in [(100, 4.3), (50, 0.55)]
        )
        assert_allclose(table.loc[("overall", horizon, "total"), "mean"], 0.4 * expected, rtol=2e-4)


def test_uncertain_loss_given_default():
    generator = bc.as_generator([[-0.1, 0.1], [0, 0]], ["B", "D"], "year")
    share = stats.beta(8, 12)
    terms = {"discount": 0, "maturity": 1}
    table = decision.compute_expected_credit_loss(
        generator, {"B": 1}, loss_given_default=share, **terms
    )
    expected = -np.expm1(-0.1) * np.array(share.interval(0.95))
    assert_allclose(table.iloc[0][["lower", "upper"]], expected, rtol=0.04)
    with pytest.raises(ValueError, match="from 0 to 1, but is 45"):
        decision.compute_expected_credit_loss(generator, {"B": 1}, loss_given_default=45, **terms)


def test_invalid_macro_data_raises(data):
    with pytest.raises(ValueError, match="no finite number for 2006"):
        decision.fit_credit_cycle(data, covariates=pd.DataFrame({"gdp": [1.0]}, [2005]))
    noisy = replace(data, covariates=data.covariates.assign(gdp=range(len(data.covariates))))
    with pytest.raises(ValueError, match="constant in a year"):
        decision.fit_credit_cycle(noisy, covariates="gdp")
