"""Weighted estimates, tests and posteriors follow the design, whatever the weights' scale."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import create_likelihood_density
from bayes_ctmc.inference.scores import compute_scores, create_neighbors
from benchmarks.ageing import TRANSITIONS, read_sample, simulate_sample
from benchmarks.latent_cohorts import simulate_states
from tests.cases import load_case

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")
OPTIONS = {"draws": 500, "random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def frame():
    sample = simulate_sample(np.random.default_rng(1))
    return sample.assign(x=sample["subject"] % 2)


@pytest.fixture(scope="module")
def model(frame):
    return bc.Model(read_sample(frame, weights="weight"), TRANSITIONS)


def compute_log_sds(draws):
    return np.log(draws).std(("chain", "draw")).values


def repeat_subjects(frame, count):
    """Return copies of each subject, which are one cluster and so add no information."""
    copies = [frame.assign(subject=frame["subject"] * count + k) for k in range(count)]
    return pd.concat(copies, ignore_index=True)


@pytest.mark.parametrize("fit", [bc.fit_mle, bc.fit_em])
def test_estimate_matches_msm_and_the_sandwich(reference, fit):
    case = load_case(reference, "msm_extended.json", "cav_weighted")
    columns = {"subject": "PTNUM", "time": "years", "state": "state", "weights": "weight"}
    data = bc.read_visits(reference / case["file"], unit="year", exact_entry=[4], **columns)
    model = bc.Model(data, list(map(tuple, case["transitions"])))
    fixed, mle = case["fixed"], case["mle"]
    assert -2 * bc.log_likelihood(model, fixed["Q"]) == pytest.approx(fixed["minus2loglik"], 1e-9)
    estimate = fit(model)
    assert -2 * estimate.log_likelihood == pytest.approx(mle["minus2loglik"], abs=1e-3)
    if fit is bc.fit_mle:
        assert_allclose(estimate.summary()["se"], mle["sandwich"]["log_rate_se"], 2e-4)
    limits = bc.compute_confidence_interval(estimate, lambda generator: generator[..., 0, 1])
    width = float(np.log(limits["upper"] / limits["lower"]))
    assert width == pytest.approx(3.92 * mle["sandwich"]["log_rate_se"][0], rel=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"covariates": "x + time"},
        {"time_dependence": "gompertz", "misclassification": [("well", "ill"), ("ill", "well")]},
        {"misclassification": [("well", "ill"), ("ill", "well")]},
        {"misclassification": [("well", "ill"), ("ill", "well")], "frailty": True},
    ],
)
def test_scores_sum_to_the_gradient(frame, options):
    data = read_sample(frame[frame["subject"] < 200], weights="weight")
    model = bc.Model(data, TRANSITIONS, **options)
    values = np.linspace(-1.5, -0.2, len(model.layout.names))
    expected = create_likelihood_density(model).evaluate(values).gradient
    actual = data.survey.weights @ compute_scores(model, create_neighbors(values))
    assert_allclose(actual, expected, 1e-5, 1e-6)


def test_results_do_not_depend_on_the_scale_of_the_weights(frame, model):
    data = read_sample(frame.assign(weight=1000 * frame["weight"]), weights="weight")
    models = model, bc.Model(data, TRANSITIONS)
    first, second = (bc.sample(x, **OPTIONS).posterior["rate"] for x in models)
    assert_allclose(first, second, 1e-9)
    first, second = map(bc.fit_mle, models)
    assert second.log_likelihood == pytest.approx(1000 * first.log_likelihood)
    assert second.aic == pytest.approx(first.aic)


@pytest.mark.parametrize("method", ["nuts", "independence", "laplace", "pymc"])
def test_posterior_spread_is_the_sandwich(model, method):
    if method == "laplace":
        posterior = bc.fit_laplace(model, draws=2000, random_seed=1)
    elif method == "pymc":
        with pm.Model() as pymc_model:
            a, b, c, d = pm.LogNormal("rate", -2, 2, shape=4)
            rows = [[-a - b, a, b], [c, -c - d, d], [0, 0, 0]]
            bc.observe("state", rows, model.data, transitions=TRANSITIONS)
        posterior = bc.sample(pymc_model, **OPTIONS)
    else:
        posterior = bc.sample(model, method=method, **OPTIONS)
    expected = bc.fit_mle(model).summary()["se"].to_numpy()
    assert_allclose(compute_log_sds(posterior.posterior["rate"]), expected, 0.1)
    # The effective sample size alone would give these rates a far wider interval.
    density = create_likelihood_density(model)
    unadjusted = np.diag(np.linalg.inv(density.compute_precision(bc.fit_mle(model).values))) ** 0.5
    assert (unadjusted[2:] > 1.4 * expected[2:]).all()


def test_copies_in_one_cluster_add_no_information(frame):
    frame = frame.assign(cluster=frame["subject"])
    fits = []
    for table in (frame, repeat_subjects(frame, 4)):
        data = read_sample(table, weights="weight", cluster="cluster")
        reduced, full = (bc.fit_mle(bc.Model(data, TRANSITIONS, covariates=x)) for x in (None, "x"))
        posterior = bc.fit_laplace(reduced.model, draws=2000, random_seed=1)
        test = bc.compute_likelihood_ratio_test(reduced, full)
        sds = compute_log_sds(posterior.posterior["rate"])
        fits.append([*reduced.summary()["se"], *sds, test.statistic, test.p_value, full.aic])
    assert_allclose(*fits, 0.07)


def test_likelihood_ratio_test_agrees_with_the_sandwich_wald_test(frame, model):
    reduced = bc.fit_mle(model)
    full = bc.fit_mle(bc.Model(model.data, TRANSITIONS, covariates={("ill", "dead"): "x"}))
    effect = full.summary().iloc[-1]
    expected = (np.log(effect["estimate"]) / effect["se"]) ** 2
    assert bc.compute_likelihood_ratio_test(reduced, full).statistic == pytest.approx(
        expected, 0.05
    )
    with pytest.raises(ValueError, match="different weights"):
        bc.compute_likelihood_ratio_test(
            bc.fit_mle(bc.Model(read_sample(frame), TRANSITIONS)), full
        )


def test_tight_prior_keeps_its_share(model):
    estimate = bc.fit_mle(model).summary().iloc[3]
    prior_mean, se = np.log(estimate["estimate"]) + 3 * estimate["se"], estimate["se"]
    priors = {("ill", "dead"): pm.LogNormal.dist(prior_mean, se)}
    posterior = bc.sample(bc.Model(model.data, TRANSITIONS, rate_prior=priors), **OPTIONS)
    draws = np.log(posterior.posterior["rate"][..., 3])
    assert float(draws.std()) == pytest.approx(se / np.sqrt(2), rel=0.1)
    assert float(draws.mean()) == pytest.approx(prior_mean - 1.5 * se, abs=0.2 * se)


def test_rate_without_events_keeps_its_spread():
    frame = simulate_sample(np.random.default_rng(2), (0.15, 0.04, 0, 0.25))
    rates = []
    for weights in (None, "one"):
        data = read_sample(frame.assign(one=1), weights=weights)
        rates.append(bc.sample(bc.Model(data, TRANSITIONS), **OPTIONS).posterior["rate"][..., 2])
    assert_allclose(*map(compute_log_sds, rates), 0.15)
    assert_allclose(*(np.log(x.quantile(0.975)) for x in rates), atol=0.3)


def test_each_mode_is_adjusted_about_its_own_centre():
    rng = np.random.default_rng(3)
    deaths = rng.exponential(10, 3000) + rng.exponential(2, 3000)
    starts = pd.DataFrame({"subject": range(3000), "time": 0.0, "state": "well"})
    frame = pd.concat([starts, starts.assign(time=deaths, state="dead")], ignore_index=True)
    data = read_sample(frame.assign(weight=1 + frame["subject"] % 3), weights="weight")
    model = bc.Model(data, [("well", "ill"), ("ill", "dead")])
    rates = np.log(bc.sample(model, **OPTIONS).posterior["rate"].values.reshape(-1, 2))
    assert np.mean(rates[:, 0] < rates[:, 1]) == pytest.approx(0.5, abs=0.1)
    expected = bc.fit_mle(model).summary().sort_values("estimate")["se"]
    assert_allclose(np.sort(rates).std(0), expected, 0.12)


def test_pooled_posterior_is_adjusted_in_full(frame):
    data = read_sample(frame.assign(site=frame["subject"] % 4), weights="weight")
    posterior = bc.sample(bc.Model(data, TRANSITIONS, pooling="site"), chains=1, **OPTIONS)
    assert "design correction" not in posterior.attrs["problems"]
    with pytest.raises(ValueError, match="use frailty=True"):
        bc.Model(data, TRANSITIONS, pooling="subject")


def test_saved_posterior_keeps_the_design(model, tmp_path):
    posterior = bc.fit_laplace(model, random_seed=1)
    bc.save_posterior(posterior, tmp_path / "fit.nc")
    restored = bc.load_posterior(tmp_path / "fit.nc")
    assert_allclose(bc.model_of(restored).data.survey.weights, model.data.survey.weights)
    for function in (bc.loo, bc.compute_pearson_test, bc.sample_posterior_predictive):
        with pytest.raises(ValueError, match="does not cover weights="):
            function(restored)


@pytest.mark.parametrize("cluster_size", [1, 50])
def test_checks_pass_a_correct_model_and_fail_a_wrong_one(cluster_size):
    frame = simulate_sample(np.random.default_rng(4), cluster_size=cluster_size)
    data = read_sample(frame, weights="weight", cluster="cluster")
    posterior = bc.fit_laplace(bc.Model(data, TRANSITIONS), random_seed=1)
    assert bc.check_fit(posterior, random_seed=1)["passed"].all()
    prevalence = bc.predictive_prevalence(posterior, draws=100, random_seed=1)
    is_ill = (frame["state"] == "ill") & (frame["time"] == 1)
    expected = frame["weight"][is_ill].sum() / frame["weight"][frame["time"] == 0].sum()
    assert prevalence.loc[("ill", 1.0), "observed"] == pytest.approx(expected, 1e-6)
    assert prevalence["p_value"].min() > 0.01
    wrong = bc.fit_mle(bc.Model(data, TRANSITIONS, fixed_rates={("ill", "dead"): 0.12}))
    assert not bc.check_fit(wrong, random_seed=1).loc["counts by transition", "passed"]


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_mild_weights_keep_the_upper_limit_of_a_rate_near_zero(seed):
    rng = np.random.default_rng(seed)
    rates = np.tile([[0, 0.4, 0.02], [0.25, 0, 0.2], [0, 0, 0]], (50, 1, 1))
    frame = simulate_states(rates, np.arange(7), rng)
    frame["weight"] = 1 + frame["subject"] % 3
    columns = {"subject": "subject", "time": "time", "state": "state", "unit": "year"}

    def compute_limit(**options):
        model = bc.Model(bc.read_visits(frame, **columns, **options), absorbing=[2])
        return float(
            bc.sample(model, chains=2, **OPTIONS).posterior["rate"][..., 1].quantile(0.975)
        )

    assert 0.7 < compute_limit(weights="weight") / compute_limit() < 1.6
