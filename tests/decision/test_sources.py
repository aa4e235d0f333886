import pytest
from numpy.testing import assert_allclose

import bayes_ctmc as bc
from bayes_ctmc import decision
from tests.families import create_change_points

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")
OPTIONS = {"start": 0, "horizon": 5, "discount": 0.03, "random_seed": 1}


def test_same_posterior_is_paired_and_others_are_independent(posterior, tmp_path):
    bc.save_posterior(posterior, tmp_path / "fit.nc")
    counts = bc.read_counts([[60, 41], [20, 80]], interval=1, unit="year")
    fits = {
        "A": posterior,
        "B": bc.sample(bc.Model(counts), random_seed=1, progressbar=False),
        "C": bc.load_posterior(tmp_path / "fit.nc"),
    }
    analysis = decision.evaluate(
        {k: decision.Strategy(v, utilities={0: 1}) for k, v in fits.items()}, **OPTIONS
    )
    assert analysis.effect["A"].equals(analysis.effect["C"])
    assert abs(analysis.effect.corr().loc["A", "B"]) < 0.06
    assert_allclose(analysis.generator("B")[:, 0, 1], analysis.parameters["B: rate[0 -> 1]"])


def test_profiles_share_posterior_draws():
    tables = {"old": [[60, 40], [20, 80]], "new": [[80, 20], [20, 80]]}
    data = bc.combine(
        {k: bc.read_counts(v, interval=1, unit="year") for k, v in tables.items()}, by="arm"
    )
    both = bc.sample(bc.Model(data, covariates="arm"), draws=300, random_seed=1, progressbar=False)
    strategies = {arm: decision.Strategy(both, at={"arm": arm}, utilities={0: 1}) for arm in tables}
    analysis = decision.evaluate(strategies, **OPTIONS)
    for arm in tables:
        times = bc.time_in_state(bc.generator(both, at={"arm": arm}), 5, discount=0.03, start=0)
        assert_allclose(analysis.effect[arm], times[..., 0].values.ravel())
    table = decision.ambiguity(analysis, 1).loc[1]
    assert set(table["preferred"]) == {"new"}
    assert "maximum likelihood" in table.loc["EM estimate", "note"]


def test_parameters_include_posterior_variables_of_any_shape(posterior):
    extended = posterior.copy(deep=True)
    rates = extended["posterior"]["rate"]
    extended["posterior"]["total"] = rates.sum("transition")
    extended["posterior"]["grid"] = rates.expand_dims(site=["x"], axis=2)
    table = decision.evaluate({"A": decision.Strategy(extended)}, **OPTIONS).parameters
    assert_allclose(table["total"], table["rate[0 -> 1]"] + table["grid[x, 1 -> 0]"])


def test_start_time_selects_period(tmp_path):
    prior = bc.sample_prior(create_change_points(), draws=20, random_seed=1)
    expected = bc.generator(prior, start_time=0).isel(period=-1).values[0, :, 0, 1]
    strategies = {"A": decision.Strategy(prior, start_time=2)}
    analysis = decision.evaluate(strategies, **OPTIONS | {"start": "well"})
    assert_allclose(analysis.generator("A")[:, 0, 1], expected)
    table = decision.export_matrices(prior, tmp_path / "Q.csv", start_time=2)
    assert_allclose(table.sort_values("draw")["Q[well -> ill]"], expected)
