import numpy as np
import pytest
from scipy import stats

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from bayes_ctmc.inference.marginals import IDENTITY, fit_marginal_splines
from bayes_ctmc.inference.preconditioning import MixturePreconditioner
from bayes_ctmc.kernels.callbacks import evaluate_callback


@pytest.mark.parametrize("seed", range(5))
def test_splines_recover_skewed_quantiles_and_leave_normal_coordinates(seed):
    rng = np.random.default_rng(seed)
    skewed = stats.loggamma(2)
    z = np.c_[skewed.rvs(1000, rng), rng.normal(size=1000)]
    scores = np.c_[2 - np.exp(z[:, 0]), -z[:, 1]] + rng.normal(0, 0.1, z.shape)
    splines = fit_marginal_splines(z, scores)
    u = np.tile(np.linspace(-2, 2, 9)[:, None], 2)
    images = splines.apply(u)
    assert images[:, 0] == pytest.approx(skewed.ppf(stats.norm.cdf(u[:, 0])), abs=0.1)
    assert images[:, 1] == pytest.approx(u[:, 1])
    assert splines.approximate_inverse(images[1]) == pytest.approx(u[1], abs=0.02)
    assert (np.diff(splines.apply(np.tile(np.linspace(-9, 9, 999)[:, None], 2)), axis=0) > 0).all()


def test_normal_draws_need_no_splines():
    z = np.random.default_rng(0).normal(size=(500, 3))
    assert fit_marginal_splines(z, -z) is IDENTITY


@pytest.mark.parametrize("point", [[0.3, -1.1], [-5.2, 4.6]])
def test_callback_has_the_jacobian_and_gradient_of_the_splines(point):
    model = bc.Model(bc.read_counts([[6, 2], [1, 5]], interval=1, unit="year"))
    theta = np.random.default_rng(0).normal(-1, 1, (400, 2))
    preconditioner = MixturePreconditioner.fit(NumbaDensity(model), [theta], np.zeros(1))
    splines, callback = preconditioner.get_splines(0), preconditioner.create_callback(0)
    assert splines.coefficients.size

    def evaluate(u):
        row = np.empty(3)
        evaluate_callback(*callback.addresses, 2, np.array(u), row)
        return row

    u, steps = np.array(point), 1e-6 * np.eye(2)
    slopes = np.diag(splines.apply(u + steps) - splines.apply(u - steps)) / 2e-6
    log_density = preconditioner.density.compute_log_density(
        preconditioner.unwhiten(splines.apply(u), 0)
    )
    assert evaluate(u)[0] == pytest.approx(log_density + np.log(slopes).sum())
    gradient = [(evaluate(u + step)[0] - evaluate(u - step)[0]) / 2e-6 for step in steps]
    assert evaluate(u)[1:] == pytest.approx(gradient, rel=1e-5, abs=1e-6)
