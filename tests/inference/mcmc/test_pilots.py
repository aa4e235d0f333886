import numpy as np
import pytest

from bayes_ctmc.inference.mcmc.pilots import split_separated_draws


@pytest.mark.parametrize("seed", range(3))
def test_draws_that_cross_between_two_modes_are_split(seed):
    theta = np.random.default_rng(seed).normal(size=(600, 4))
    theta[:150] += [5, -5, 0, 0]
    assert sorted(map(len, split_separated_draws(theta))) == pytest.approx([150, 450], abs=2)


@pytest.mark.parametrize("distribution", ["normal", "uniform", "exponential"])
def test_one_mode_is_not_split(distribution):
    theta = getattr(np.random.default_rng(0), distribution)(size=(600, 3)) * [5, 1, 1]
    assert len(split_separated_draws(theta)) == 1
