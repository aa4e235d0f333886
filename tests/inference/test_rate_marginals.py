import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.integrate import cumulative_trapezoid

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from bayes_ctmc.inference.marginals import create_marginal_splines
from bayes_ctmc.inference.rate_marginals import compute_rate_marginals, redraw_stuck_rates
from bayes_ctmc.inference.reparameterization import ReparameterizedDensity


def create_target(count):
    """The fixed path through state 1 gives a background of about three events."""
    data = bc.read_counts([[9000, 1000 - count, count], [0] * 3, [0] * 3], interval=1, unit="year")
    model = bc.Model(
        data,
        [(0, 1), (1, 2), (0, 2)],
        fixed_rates={(0, 1): 0.105, (1, 2): 0.006},
        rate_prior=pm.Gamma.dist(0.05, 0.05),
    )
    return NumbaDensity(model)


@pytest.mark.parametrize("count", [4, 7, 12])
def test_marginal_has_the_mass_near_zero_that_no_draw_visited(count):
    target = create_target(count)
    density = ReparameterizedDensity(target, np.array([-10.0]))
    draws = np.log(np.linspace(1e-4, 2e-3, 50))[:, None]
    marginals = compute_rate_marginals(density, draws, target.evaluate(draws).gradient)
    assert marginals[0].all()
    scores = np.linspace(-2.5, 2.5, 11)
    theta = density.compute_theta(create_marginal_splines(*marginals).apply(scores[:, None]))
    grid = np.linspace(-300, -4, 60_000)
    log_density = target.compute_log_density(grid[:, None])
    mass = cumulative_trapezoid(np.exp(log_density - log_density.max()), grid, initial=0)
    assert np.interp(theta[:, 0], grid, mass / mass[-1]) == pytest.approx(
        stats.norm.cdf(scores), abs=0.03
    )


STUCK_DRAWS = np.linspace(-25, -15, 200)[:, None]


def test_rate_stuck_in_its_tail_is_redrawn_at_its_peak():
    data = bc.read_counts([[8960, 95, 945], [0] * 3, [0] * 3], interval=1, unit="year")
    target = NumbaDensity(bc.Model(data, [(0, 1), (0, 2)], rate_prior=pm.Gamma.dist(0.05, 0.05)))
    rng = np.random.default_rng(0)
    draws = np.c_[STUCK_DRAWS, rng.normal(np.log(0.1), 0.03, 200)]
    redrawn = redraw_stuck_rates(target, draws, rng)
    assert np.median(redrawn[:, 0]) == pytest.approx(np.log(0.01), abs=0.5)
    assert (redrawn[:, 1] == draws[:, 1]).all()


def test_marginal_that_still_rises_beyond_the_draws_is_not_used():
    target = create_target(30)
    density = ReparameterizedDensity(target, np.array([-17.0]))
    gradients = target.evaluate(STUCK_DRAWS).gradient
    assert not compute_rate_marginals(density, STUCK_DRAWS, gradients)[0].any()
