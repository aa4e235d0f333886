"""The default prior of a rare level: its three forms, its summary and its posteriors."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from bayes_ctmc.model.parameters import Role

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


def create_model(sizes, deaths=1, **options):
    rows = [
        (f"L{level}", "a", state, count)
        for level, (size, dead) in enumerate(np.broadcast(sizes, deaths))
        for state, count in (("a", size - dead), ("b", dead))
    ]
    frame = pd.DataFrame(rows, columns=["x", "from", "to", "count"])
    data = bc.read_counts(frame, interval=1, unit="year")
    return bc.Model(data, [("a", "b")], covariates="x", **options)


def get_prior_means(model):
    return np.log(model.priors["median"].to_numpy()[1:])


def test_mean_decreases_smoothly_to_zero_with_the_share():
    sizes = np.geomspace(5, 50_000, 30).astype(int)
    means = np.array([get_prior_means(create_model([100_000 - x, x]))[0] for x in sizes])
    assert ((np.diff(means) < 0) & (np.diff(means) > -0.35)).all()
    assert 0.45 < means[0] / 2.5**2 < 0.5
    assert means[-1] == pytest.approx(0, abs=1e-4)
    assert get_prior_means(create_model([600, 400])) < 0.15
    assert set(create_model([70] * 3).priors["prior"][1:]) == {"Normal(0, 2.5)"}


def test_density_draws_summary_and_pymc_form_agree():
    model = create_model([10, 2000, 60, 10])
    means = get_prior_means(model)
    assert means[0] < means[1] < -0.1
    assert means[2] == pytest.approx(0, abs=1e-12)
    assert model.priors["prior"].iloc[1] == f"Normal({round(means[0], 2)}, 2.5)"
    expected = stats.multivariate_normal(means, 2.5**2 * (np.eye(3) + 1) / 2)

    theta = np.random.default_rng(0).normal(-1, 1, (5, 4))
    theta[:, 0] = -3
    log_density = expected.logpdf(model.layout.compute_reported(theta)[:, 1:])
    density = NumbaDensity(model)
    log_prior = density.compute_log_density(theta) - density.compute_log_likelihood(theta)
    assert np.ptp(log_prior - log_density) < 1e-9

    variable = model.to_pymc()[model.layout.blocks[Role.EFFECT].variable_name]
    for draws in (
        bc.sample_prior(model, draws=4000, random_seed=0).prior["log_hazard_ratio"][0],
        pm.draw(variable, 4000, random_seed=0, mode="FAST_COMPILE"),
    ):
        assert_allclose(np.mean(draws, axis=0), means, atol=0.15)
        assert_allclose(np.cov(draws, rowvar=False), expected.cov, atol=0.5)


@pytest.mark.parametrize("prior", [pm.Normal.dist(0, 2.5), {"x": pm.Normal.dist(0, 2.5)}])
def test_explicit_prior_is_not_shifted(prior):
    assert_allclose(get_prior_means(create_model([2000, 20, 5], effect_prior=prior)), 0, atol=1e-9)


def test_one_event_in_a_rare_level_does_not_exclude_a_large_ratio():
    posterior = bc.sample(create_model([2000, 20], [10, 1]), random_seed=0, progressbar=False)
    # The Jeffreys prior for two Poisson rates gives a beta prime posterior for their ratio.
    expected = stats.betaprime(1.5, 10.5, scale=1995 / 19.5).ppf([0.5, 0.975])
    assert_allclose(posterior.posterior["hazard_ratio"].quantile([0.5, 0.975]), expected, rtol=0.3)


@pytest.mark.parametrize(
    ("deaths", "verdict"), [(0, "bounded above only"), (20, "bounded below only")]
)
def test_separation_gives_a_finite_posterior(deaths, verdict):
    posterior = bc.sample(create_model([2000, 20], [40, deaths]), random_seed=0, progressbar=False)
    assert abs(posterior.posterior["log_hazard_ratio"]).max() < 15
    assert bc.verdicts(posterior)["verdict"].iloc[1] == verdict
