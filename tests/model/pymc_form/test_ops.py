import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytest

import bayes_ctmc as bc
from bayes_ctmc.model.pymc_form.ops import LogLikelihood, PointwiseLogLikelihood
from tests.cases import ILLNESS, cohort, count_model, load_case, read_cohort
from tests.model.cases import TABLE

OPTIONS = {"progressbar": False, "random_seed": 1}


@pytest.mark.parametrize("sampler", ["nutpie", "pymc", "smc"])
def test_every_sampler_matches_quadrature(reference, sampler):
    case = load_case(reference, "posteriors.json", "two_state")
    with count_model(case).to_pymc(), warnings.catch_warnings():
        warnings.filterwarnings("error", ".*object mode.*")
        if sampler == "smc":
            posterior = pm.sample_smc(1000, chains=2, cores=2, **OPTIONS)
        else:
            posterior = pm.sample(600, tune=300, chains=2, cores=1, nuts_sampler=sampler, **OPTIONS)
    logs = np.log(posterior.posterior["rate"].values)
    assert logs.mean((0, 1)) == pytest.approx(
        case["log_rate_mean"], abs=0.2 * min(case["log_rate_sd"])
    )
    assert logs.std((0, 1)) == pytest.approx(case["log_rate_sd"], rel=0.2)


def test_loo_sensitivity_and_predictive_draws():
    with bc.Model(TABLE).to_pymc():
        posterior = pm.sample(300, tune=200, chains=2, cores=1, nuts_sampler="nutpie", **OPTIONS)
        pm.compute_log_likelihood(posterior, progressbar=False)
        pm.stats.compute_log_prior(posterior, progressbar=False)
        predicted = pm.sample_posterior_predictive(posterior, **OPTIONS).posterior_predictive[
            "state"
        ]
        prior = pm.sample_prior_predictive(50, random_seed=1)
    loo = az.loo(posterior)
    assert loo.n_data_points == 200
    assert loo.p == pytest.approx(2, abs=0.5)
    assert (az.psense_summary(posterior, var_names=["rate"])["prior"] < 0.05).all()
    assert predicted.values.reshape(-1, 2, 100).mean((0, 2)) == pytest.approx([0.4, 0.8], abs=0.02)
    assert set(np.unique(prior.prior_predictive["state"])) == {0, 1}


def test_value_and_gradient_come_from_one_compiled_call():
    model = bc.Model(read_cohort(cohort(20)), ILLNESS).to_pymc()
    function = model.logp_dlogp_function(ravel_inputs=True, mode="FAST_RUN")._pytensor_function
    ops = [type(node.op) for node in function.maker.fgraph.apply_nodes]
    assert (ops.count(LogLikelihood), ops.count(PointwiseLogLikelihood)) == (1, 0)
