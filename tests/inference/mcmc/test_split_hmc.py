import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from bayes_ctmc.inference.mcmc.split_hmc import SplitHamiltonianChain
from bayes_ctmc.inference.preconditioning import MixturePreconditioner
from bayes_ctmc.inference.reparameterization import ReparameterizedDensity
from bayes_ctmc.kernels import split_hmc


@pytest.mark.parametrize("seed", range(5))
def test_divided_steps_sample_a_wall_exactly_and_without_divergences(seed):
    # The rate's posterior is exponential with mean 0.1. The sampler sees a quarter of its log.
    data = bc.read_counts([[9, 0], [0, 0]], interval=1, unit="year")
    target = NumbaDensity(bc.Model(data, [(0, 1)], rate_prior=pm.Exponential.dist(1)))
    preconditioner = MixturePreconditioner(
        ReparameterizedDensity(target), np.log([[0.1]]), np.array([[4.0]]), np.zeros(1)
    )
    chain = SplitHamiltonianChain(preconditioner.create_callback(0), np.zeros(1), 1, seed)
    chain.settings[split_hmc.STEP_SIZE] = 1.0
    rows = chain.advance(100_000)
    assert not rows[:, split_hmc.DIVERGING].any()
    assert (rows[:, split_hmc.GRADIENT_COUNT] > 1).mean() > 0.1
    probabilities = np.linspace(0.05, 0.95, 10)
    shares = (np.exp(4 * rows[:, -1:]) < stats.expon.ppf(probabilities)).mean(0)
    assert shares == pytest.approx(probabilities, abs=0.01)
