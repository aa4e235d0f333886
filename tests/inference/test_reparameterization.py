import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.differentiate import jacobian

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from bayes_ctmc.inference.couplings import Couplings
from bayes_ctmc.inference.reparameterization import ReparameterizedDensity, Shear


def test_density_has_jacobian_gradient_and_inverse_of_its_map():
    rng = np.random.default_rng(0)
    tables = {k: bc.read_counts([[9, k], [3, 8]], interval=1, unit="year") for k in range(3)}
    arms = {arm: bc.combine(tables, by="centre") for arm in "ab"}
    model = bc.Model(
        bc.combine(arms, by="arm"),
        covariates="arm",
        pooling="centre",
        rate_prior={(0, 1): pm.Gamma.dist(0.1, 0.1)},
    )
    target = NumbaDensity(model)
    hubs = np.flatnonzero(target.hierarchy.parents < 0)
    rows = rng.normal(0, 0.2, (len(hubs), target.dimension))
    rows[:, hubs] = np.triu(rows[:, hubs], 1)
    couplings = Couplings(np.c_[hubs[-3:], [0, 0, 1]], rng.normal(size=(3, 2)))
    density = ReparameterizedDensity(
        target, *rng.normal(-1, 0.3, (2, target.dimension)), couplings, Shear(hubs, rows)
    )
    assert density.compressions.any()
    assert len(density.noncentering.levels)
    position = rng.normal(0, 0.3, target.dimension)
    theta = density.compute_theta(position)

    def differentiate(function):
        return jacobian(lambda x: np.moveaxis(function(np.moveaxis(x, 0, -1)), -1, 0), position).df

    log_determinant = np.linalg.slogdet(differentiate(density.compute_theta))[1]
    value, gradient = density.evaluate(position)
    assert value == pytest.approx(target.compute_log_density(theta) + log_determinant)
    expected = differentiate(lambda x: density.compute_log_density(x)[..., None])[0]
    assert gradient == pytest.approx(expected, rel=1e-4, abs=1e-5)
    assert density.compute_positions(theta) == pytest.approx(position)


@pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")
@pytest.mark.parametrize("seed", range(3))
def test_few_large_groups_match_quadrature_without_divergences(seed):
    rates = np.array([0.2, 0.3, 0.45])
    deaths = np.round(-1e5 * np.expm1(-rates))
    tables = {
        k: bc.read_counts([[1e5 - count, count], [0, 0]], interval=1, unit="year")
        for k, count in enumerate(deaths)
    }
    model = bc.Model(
        bc.combine(tables, by="centre"),
        [(0, 1)],
        pooling="centre",
        rate_prior=pm.LogNormal.dist(-1, 1),
    )
    posterior = bc.sample(model, random_seed=seed, progressbar=False)
    assert posterior.attrs["divergences_by_attempt"] == "[0]"
    # The groups' log rates are as good as known, and jointly normal given their sd.
    sds = np.linspace(0.01, 5, 1000)
    weights = stats.halfnorm.pdf(sds) * [
        stats.multivariate_normal.pdf(np.log(rates), [-1] * 3, 1 + sd**2 * np.eye(3)) for sd in sds
    ]
    expected = np.interp([0.1, 0.5, 0.9], weights.cumsum() / weights.sum(), sds)
    quantiles = posterior.posterior["group_sd"].quantile([0.1, 0.5, 0.9]).values
    assert quantiles == pytest.approx(expected, rel=0.07)
