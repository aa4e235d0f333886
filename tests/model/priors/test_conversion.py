import numpy as np
import pymc as pm
import pytest

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from tests.model.cases import TABLE


@pytest.mark.parametrize(
    "prior",
    [
        pm.Gamma.dist(0.3, 2),
        pm.Gamma.dist(400, 1000),
        pm.Exponential.dist(3),
        pm.HalfCauchy.dist(0.5),
        pm.Weibull.dist(3, 0.4),
        pm.InverseGamma.dist(2, 1),
        pm.Uniform.dist(0.1, 0.5),
        pm.Beta.dist(2, 3),
        pm.Pareto.dist(2, 0.1),
        pm.TruncatedNormal.dist(0.3, 0.2, lower=0),
        pm.Truncated.dist(pm.LogNormal.dist(0, 1), upper=0.6),
        pm.Mixture.dist([0.5, 0.5], [pm.LogNormal.dist(-2, 0.3), pm.LogNormal.dist(0, 0.3)]),
    ],
    ids=lambda prior: type(prior.owner.op).__name__,
)
def test_positive_prior_matches_the_pymc_density(prior):
    model = bc.Model(TABLE, rate_prior=prior)
    density = NumbaDensity(model)
    theta = np.linspace(-2.5, 0.5, 13)[:, None] * np.ones(2)
    below, rate, above = (np.exp(density.compute_values(theta + h)[:, 0]) for h in (-1e-5, 0, 1e-5))
    expected = pm.logp(prior, rate).eval(mode="FAST_COMPILE") + np.log((above - below) / 2e-5)
    kernel_log_prior = density.compute_log_density(theta) - density.compute_log_likelihood(theta)
    for actual in (model.layout.compute_log_prior(theta)[:, 0], kernel_log_prior / 2):
        assert actual == pytest.approx(expected, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (pm.Normal.dist(10, 0.1), "only positive numbers"),
        (pm.HalfFlat.dist(), "proper distribution"),
        (pm.Poisson.dist(3), "continuous distribution"),
        (pm.LogNormal.dist([0, 1]), "one number"),
        (pm.LogNormal.dist(pm.Normal.dist()), "another random variable"),
        (0.3, "fixed_rates"),
    ],
)
def test_unusable_priors_are_refused(prior, message):
    with pytest.raises(ValueError, match=message):
        bc.Model(TABLE, rate_prior=prior)
