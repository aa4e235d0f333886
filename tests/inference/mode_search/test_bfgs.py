import numpy as np
import pytest
from scipy.linalg import logm

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import create_likelihood_density
from bayes_ctmc.inference.mode_search.bfgs import MAX_STEP, maximize_bfgs
from bayes_ctmc.inference.mode_search.starts import StartProposer
from benchmarks import latent_search

EXPECTED = np.log(logm([[0.6, 0.4], [0.2, 0.8]])[[0, 1], [1, 0]])


@pytest.fixture(scope="module")
def density():
    data = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    return create_likelihood_density(bc.Model(data))


@pytest.mark.parametrize("variance", [1e-6, 1, 1e4])
def test_maximum_is_reached_in_limited_steps(density, variance):
    positions = []

    def record(point):
        positions.append(point.position)
        return False

    ascent = maximize_bfgs(density, np.array([-9.0, -6]), variance * np.eye(2), 1e-7, record)
    assert ascent.converged
    np.testing.assert_allclose(ascent.point.position, EXPECTED, atol=1e-6)
    assert abs(np.diff(positions, axis=0)).max() <= MAX_STEP + 1e-9


def test_coordinate_without_variance_is_held(density):
    ascent = maximize_bfgs(density, np.zeros(2), np.diag([1.0, 0]), 1e-7, lambda point: False)
    assert ascent.converged
    assert ascent.point.position[1] == 0
    assert abs(density.evaluate(ascent.point.position).gradient[0]) < 1e-7


def test_run_that_cannot_reach_the_minimum_is_abandoned(density):
    arguments = density, np.array([-3.0, -4]), np.eye(2), 1e-12, lambda point: False
    abandoned = maximize_bfgs(*arguments, min_log_density=1000.0)
    assert not abandoned.converged
    assert len(abandoned.trace) < len(maximize_bfgs(*arguments).trace)


@pytest.fixture(scope="module")
def unordered_model():
    return latent_search.CASES["four unordered means"](np.random.default_rng(2))


def test_images_exchange_the_outcomes_of_each_pair_of_states(unordered_model):
    proposer = StartProposer(unordered_model, np.random.default_rng(0))
    values = proposer.draw_dispersed()
    means = slice(-8, -4)
    images = np.array(list(proposer.propose_images(values)))[:, means]
    assert len(np.unique(images, axis=0)) == 6
    assert ((abs(images - values[means]) > 1e-9).sum(1) == 2).all()
    np.testing.assert_allclose(np.sort(images), np.tile(np.sort(values[means]), (6, 1)))


@pytest.mark.parametrize("seed", range(4))
def test_means_in_any_order_need_no_start(unordered_model, seed):
    estimates = bc.fit_mle(unordered_model, random_seed=seed).summary()["estimate"]
    np.testing.assert_allclose(estimates.filter(like="y mean"), [3, 9, 0, 6], atol=0.3)
