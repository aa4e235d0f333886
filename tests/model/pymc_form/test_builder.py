"""Model.to_pymc against the numba density, and under PyMC's predictive functions."""

import numpy as np
import pymc as pm
import pytest

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from bayes_ctmc.backends.pymc_graph import PyMCGraph
from tests.cases import ILLNESS, cohort, read_cohort
from tests.families import FAMILIES
from tests.model.cases import create_mixed_cohort

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


def create_smooth_model():
    families = dict(zip(ILLNESS, ["spline", "weibull", "gompertz"], strict=False))
    return bc.Model(read_cohort(cohort(20)), ILLNESS, time_dependence=families)


@pytest.mark.parametrize("name", [*FAMILIES, "smooth"])
def test_pymc_model_has_the_same_prior_and_likelihood(name):
    model = FAMILIES[name][0]() if name in FAMILIES else create_smooth_model()
    pymc_model, layout, density = model.to_pymc(), model.layout, NumbaDensity(model)
    graph = PyMCGraph(pymc_model)
    variables = pymc_model.replace_rvs_by_values(pymc_model.free_RVs)
    function = graph.create_function(
        [pymc_model.logp(jacobian=False), pymc_model.observedlogp, *variables]
    )
    points = graph.initial_theta + np.random.default_rng(0).normal(0, 0.4, (3, density.dimension))
    log_density, log_likelihood, *values = function(points)
    names = [variable.name for variable in pymc_model.free_RVs]
    theta = layout.unconstrain(layout.compute_values(dict(zip(names, values, strict=True))))
    np.testing.assert_allclose(log_density, density.compute_log_density(theta), rtol=1e-9)
    np.testing.assert_allclose(log_likelihood, density.compute_log_likelihood(theta), rtol=1e-9)


@pytest.mark.parametrize("name", ["stated_priors", "ordered", "combined"])
def test_pymc_prior_draws_follow_the_numpy_prior(name):
    model = FAMILIES[name][0]()
    pymc_model = model.to_pymc()
    draws = pm.draw(pymc_model.free_RVs, 1500, random_seed=0, mode="FAST_COMPILE")
    expected = bc.sample_prior(model, draws=20_000, random_seed=0).prior
    for variable, values in zip(pymc_model.free_RVs, draws, strict=True):
        for level in (0.2, 0.5, 0.8):
            quantiles = np.quantile(expected[variable.name][0], level, axis=0)
            np.testing.assert_allclose((values < quantiles).mean(0), level, atol=0.05)


@pytest.mark.parametrize("name", ["counts", "pooling"])
def test_pymc_posterior_predictive_uses_the_posterior(name):
    model = FAMILIES[name][0]()
    posterior = bc.sample(model, draws=50, random_seed=1, progressbar=False)
    # Rates this slow leave everyone where they started, which no prior draw would.
    posterior["posterior"]["rate"] = posterior.posterior["rate"] * 1e-12
    with model.to_pymc():
        predictive = pm.sample_posterior_predictive(posterior, random_seed=1, progressbar=False)
    intervals = model.data.intervals
    origins = np.repeat(intervals["origin"], intervals["weight"]).to_numpy()
    assert (predictive.posterior_predictive["state"].values == origins).all()


@pytest.mark.parametrize("row_count", [1, 3, 50_000])
def test_set_data_with_another_row_count_is_refused(row_count):
    pymc_model = bc.Model(read_cohort(cohort()), ILLNESS, covariates="sex").to_pymc()
    with pytest.raises(ValueError, match="row"), pymc_model:
        pm.set_data({"covariates": np.ones((row_count, 2))})
        pymc_model.compile_logp()(pymc_model.initial_point())


@pytest.mark.parametrize(
    "options",
    [
        {"rate_prior": {ILLNESS[0]: pm.Gamma.dist(2, 4), ILLNESS[1]: pm.Uniform.dist(0.01, 0.2)}},
        {"covariates": "sex * dose", "pooling": "centre", "change_points": [1]},
        {"misclassification": {ILLNESS[0]: pm.Beta.dist(2, 20), ILLNESS[2]: None}},
        {"stay_prior": {"ill": bc.interval_prior(1, 5)}, "rate_prior": bc.OrderedPrior()},
    ],
)
def test_pymc_prior_quantiles_match_sample_prior(options):
    model = bc.Model(create_mixed_cohort(15)[1], ILLNESS, **options)
    pymc_model = model.to_pymc()
    expected = bc.sample_prior(model, random_seed=0).prior
    names = [name for name in expected.data_vars if name != "hazard_ratio"]
    draws = pm.draw([pymc_model[name] for name in names], 1500, random_seed=0, mode="FAST_COMPILE")
    for name, actual in zip(names, draws, strict=True):
        below = (
            actual[None] < np.quantile(expected[name].values[0], [0.1, 0.5, 0.9], axis=0)[:, None]
        )
        assert abs(below.mean(1).T - [0.1, 0.5, 0.9]).max() < 0.055, name
