"""Each kind of extension, from sampling to the report."""

import numpy as np
import pandas as pd
import pytest

import bayes_ctmc as bc
from bayes_ctmc import decision
from benchmarks.latent_cohorts import create_stay_sampler, simulate_states

from .cases import RATES, create_hidden_model, read_frame, simulate_hidden

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


def create_case(name):
    """Return a model, and the true values of some of its parameters."""
    rng = np.random.default_rng(2)
    rates = np.tile(RATES, (250, 1, 1))
    if name == "outcomes":
        frame = simulate_hidden("normal", 80, 6)
        frame["reader"] = np.where(frame["x"] > 0, "b", "a")
        return create_hidden_model(frame, "normal", "reader"), {"y mean: 0": 10, "y sd: 1": 2}
    if name == "sojourn":
        stays = {0: create_stay_sampler("weibull", 1.8, rng)}
        data = read_frame(simulate_states(rates, np.arange(20, 26), rng, stays), state="state")
        return bc.Model(data, sojourn={0: "weibull"}), {"weibull shape: 0": 1.8}
    rates[:75] = 0
    data = read_frame(simulate_states(rates, np.arange(8), rng), state="state")
    return bc.Model(data, classes="mover-stayer"), {"stayer probability": 0.3}


@pytest.mark.parametrize("name", ["outcomes", "sojourn", "classes"])
def test_workflow(name, tmp_path):
    model, truth = create_case(name)
    posterior = bc.sample(model, draws=150, chains=2, random_seed=1, progressbar=False)
    bc.save_posterior(posterior, tmp_path / "fit.nc")
    loaded = bc.load_posterior(tmp_path / "fit.nc")
    verdicts = bc.verdicts(loaded, probability=0.99)
    for label, value in (truth | {"0 -> 1": 0.4, "1 -> 0": 0.25}).items():
        assert verdicts.loc[label, "lower"] < value < verdicts.loc[label, "upper"]
    assert verdicts.loc["0 -> 1", "verdict"] == "determined"
    pd.testing.assert_frame_equal(bc.decode_states(loaded), bc.decode_states(posterior))
    assert bc.loo(loaded).p == pytest.approx(len(model.layout.names), rel=0.5)
    assert bc.state_probabilities(loaded, draws=5).sum(axis=1).round(9).eq(1).all()
    strategies = {"usual": decision.Strategy(loaded, utilities={0: 1})}
    analysis = decision.evaluate(strategies, horizon=5, discount=0, start=0)
    expected = bc.time_in_state(bc.generator(posterior), 5, start=0).sel(to_state=0)
    assert analysis.effect["usual"].mean() == pytest.approx(float(expected.mean()))
    page = bc.write_report(loaded, tmp_path / "report.html").read_text()
    assert "No check of fit fails" in page
    assert all(label in page for label in truth)
