import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.special import digamma, polygamma

import bayes_ctmc as bc
from bayes_ctmc.inference.independence import normal
from bayes_ctmc.model.likelihood import panel_likelihood
from benchmarks import workloads
from tests.cases import count_model, load_case
from tests.inference.sampling_cases import fit, get_log_rates

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")

INDEPENDENCE = "Independence sampling"


def get_theta(posterior):
    theta = posterior["unconstrained_posterior/theta"].values
    return theta.reshape(-1, theta.shape[-1])


@pytest.mark.parametrize("method", ["independence", "hmc"])
@pytest.mark.parametrize(
    "name",
    ["two_state", "two_state_flat", "asthma_seretide"]
    + [f"ring{x}" for x in ("3_plateau", "3_second_interval", "4_aliased", "6_uneven", "5_decoy")],
)
def test_each_route_matches_reference_posteriors(reference, name, method):
    case = load_case(reference, "posteriors.json", name)
    posterior = fit(count_model(case), method=method)
    logs, spread = get_log_rates(posterior), np.array(case["log_rate_sd"])
    assert posterior.attrs["problems"] == "[]"
    assert abs((logs.mean(0) - case["log_rate_mean"]) / spread).max() < 0.2
    assert logs.std(0) == pytest.approx(spread, rel=0.2)
    if "p_forward" in case:
        forward, backward = np.split(posterior.posterior["rate"].values, 2, axis=-1)
        share = (forward.sum(-1) > backward.sum(-1)).mean()
        assert share == pytest.approx(case["p_forward"], abs=0.03)


@pytest.mark.parametrize(
    ("method", "count", "expected"),
    [
        ("independence", 30, INDEPENDENCE),
        ("independence", 1, INDEPENDENCE),
        ("hmc", 3, "Split HMC"),
    ],
)
def test_exact_deaths_give_conjugate_gamma_posterior(method, count, expected):
    rows = [(k, time, state) for k in range(count) for time, state in ((0, "a"), (2, "b"))]
    frame = pd.DataFrame(rows, columns=["subject", "time", "state"])
    visits = workloads.read_cohort(frame, exact_entry=["b"])
    model = bc.Model(visits, rate_prior=pm.Gamma.dist(1, 1))
    posteriors = [fit(model, seed, method=method) for seed in range(5)]
    assert {posterior.attrs["method"] for posterior in posteriors} == {expected}
    logs, sd = np.vstack([get_log_rates(x) for x in posteriors]), polygamma(1, count + 1) ** 0.5
    assert logs.mean() == pytest.approx(digamma(count + 1) - np.log(2 * count + 1), abs=0.03 * sd)
    assert logs.std() == pytest.approx(sd, rel=0.03)


def test_surrogate_matches_exact_independence_sampling(monkeypatch):
    monkeypatch.setattr(panel_likelihood, "SEGMENTS_PER_TERM", 250)
    model = workloads.create_covariate_model([(0, 1), (1, 0)], 1000, 1, np.random.default_rng(0))
    exact = fit(model, method="independence")
    monkeypatch.setattr(normal, "MIN_SURROGATE_COST", 0)
    surrogate = fit(model, method="independence")
    assert exact.attrs["method"] == INDEPENDENCE
    assert surrogate.attrs["surrogate_data_share"] < 1
    first, second = get_theta(exact), get_theta(surrogate)
    assert abs((first.mean(0) - second.mean(0)) / first.std(0)).max() < 0.08
    assert second.std(0) == pytest.approx(first.std(0), rel=0.06)


def test_surrogate_is_rejected_when_subsample_lacks_rare_level(monkeypatch):
    monkeypatch.setattr(panel_likelihood, "SEGMENTS_PER_TERM", 250)
    monkeypatch.setattr(normal, "MIN_SURROGATE_COST", 0)
    rng = np.random.default_rng(0)
    frame = workloads.simulate_cohort([(0, 1), (1, 0)], np.full((1000, 2), 0.3), rng)
    subject = pd.factorize(frame["subject"])[0]
    frame = frame.assign(x=rng.normal(size=1000)[subject], rare=subject % 50 == 3)
    posterior = fit(bc.Model(workloads.read_cohort(frame), covariates="x + rare"), draws=300)
    assert "surrogate" not in posterior.attrs["method"]


def test_large_pooled_model_matches_nuts():
    model = workloads.create_pooled_model(60, 5, np.random.default_rng(0))
    default, nuts = fit(model), fit(model, method="nuts")
    assert default.attrs["method"] == "Split HMC"
    first, second = get_theta(default), get_theta(nuts)
    assert abs((first.mean(0) - second.mean(0)) / first.std(0)).max() < 0.2
    assert np.median(first.std(0) / second.std(0)) == pytest.approx(1, abs=0.03)


def test_vague_gamma_prior_without_events_gives_gamma_posterior():
    counts = bc.read_counts([[100, 0], [0, 0]], interval=1, unit="year")
    model = bc.Model(counts, absorbing=[1], rate_prior=pm.Gamma.dist(0.001, 0.001))
    posterior = fit(model)
    assert posterior.attrs["problems"] == "[]"
    assert get_theta(posterior).mean() == pytest.approx(digamma(0.001) - np.log(100), rel=0.1)


def test_unknown_method_is_rejected():
    with pytest.raises(ValueError, match="`method` must be one of"):
        fit(workloads.create_vague_model(), method="laplace")
