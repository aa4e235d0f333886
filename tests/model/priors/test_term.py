"""Each prior family's NumPy density, numba kernel and sampler, against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.differentiate import jacobian

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from bayes_ctmc.model.priors.scalar import create_normal_prior, tabulate_prior
from bayes_ctmc.model.priors.term import Family
from tests.model.cases import TABLE

NORMAL = stats.norm(-1, 0.7)
LOG_GAMMA = stats.loggamma(2, loc=-1.5)
RATE_PRIOR = create_normal_prior(-1, 0.7)
STAY_PRIOR = bc.interval_prior(*np.exp(-NORMAL.ppf([0.975, 0.025])))

# Each case returns a model, and a function from theta (along a first axis) to a log Jacobian and
# pairs of a distribution and a value. The values are independent under the prior.


def create_normal_case():
    model = bc.Model(TABLE, rate_prior=RATE_PRIOR)
    return model, lambda theta: (0, [(NORMAL, x) for x in theta])


def create_tabulated_case():
    model = bc.Model(TABLE, rate_prior=tabulate_prior("Gamma", LOG_GAMMA.logpdf, -1, 0.8))
    return model, lambda theta: (0, [(LOG_GAMMA, x) for x in theta])


def create_mean_stay_case():
    def factorize(theta):
        # Stick-breaking fractions of a Dirichlet with weight 2/3 on each of three exits.
        rates = np.exp(theta)
        total = rates.sum(0)
        first = rates[0] / total
        second = rates[1] / rates[1:].sum(0)
        log_jacobian = np.log(first * (1 - first) * second * (1 - second))
        return log_jacobian, [
            (NORMAL, np.log(total)),
            (stats.beta(2 / 3, 4 / 3), first),
            (stats.beta(2 / 3, 2 / 3), second),
        ]

    data = bc.read_counts([[5, 1, 2, 3], *np.zeros((3, 4))], interval=1, unit="year")
    return bc.Model(data, absorbing=[1, 2, 3], stay_prior={0: STAY_PRIOR}), factorize


def create_hierarchical_case():
    def factorize(theta):
        log_rates, effects, log_sds = np.split(theta, [2, 6])
        sds = np.exp(np.concatenate([log_sds, log_sds]))
        return -log_sds.sum(0), [
            *((NORMAL, x) for x in log_rates),
            *((stats.norm(), x) for x in effects / sds),
            *((stats.halfnorm(), x) for x in np.exp(log_sds)),
        ]

    data = bc.combine({"a": TABLE, "b": TABLE}, by="centre")
    return bc.Model(data, rate_prior=RATE_PRIOR, pooling="centre"), factorize


CASES = {
    Family.NORMAL: create_normal_case,
    Family.TABULATED: create_tabulated_case,
    Family.MEAN_STAY: create_mean_stay_case,
    Family.HIERARCHICAL: create_hierarchical_case,
}


@pytest.mark.parametrize("family", Family, ids=lambda family: family.name)
def test_density_gradient_and_draws_match_scipy(family):
    model, factorize = CASES[family]()
    assert family in {term.family for _, term in model.layout.prior_terms}

    def compute_expected(theta):
        log_jacobian, factors = factorize(theta)
        return log_jacobian + sum(distribution.logpdf(x) for distribution, x in factors)

    rng = np.random.default_rng(0)
    theta = rng.normal(-0.7, 0.6, (10, len(model.layout.names)))
    expected = compute_expected(theta.T)
    numpy_value = model.layout.compute_log_prior(theta).sum(-1)
    # MeanStayTerm omits its normalising constant.
    constant = (expected - numpy_value)[0] if family is Family.MEAN_STAY else 0
    assert_allclose(numpy_value + constant, expected, rtol=0, atol=1e-6)

    density = NumbaDensity(model)
    posterior = density.evaluate(theta)
    likelihood = density.copy_with(includes_prior=False).evaluate(theta)
    kernel_value = posterior.log_density - likelihood.log_density
    assert_allclose(kernel_value + constant, expected, rtol=0, atol=1e-6)
    expected_gradient = jacobian(compute_expected, theta.T).df.T
    assert_allclose(posterior.gradient - likelihood.gradient, expected_gradient, rtol=0, atol=1e-4)

    _, factors = factorize(model.layout.draw_prior(20_000, rng).T)
    for distribution, draws in factors:
        assert stats.kstest(draws, distribution.cdf).pvalue > 1e-3
