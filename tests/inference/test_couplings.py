from types import SimpleNamespace

import numpy as np
import pytest

from bayes_ctmc.inference.couplings import fit_couplings
from bayes_ctmc.model.priors.hierarchical import Hierarchy

TARGET = SimpleNamespace(
    hierarchy=Hierarchy.create_empty(3), is_log_rate=np.array([True, True, False])
)


def draw_ridge(linear, quadratic, seed):
    """Return draws and gradients where the second rate is normal about a quadratic."""
    first, residual, effect = np.random.default_rng(seed).normal(size=(3, 500))
    theta = np.c_[first, 0.3 * residual + effect * (linear + quadratic * effect), effect]
    slopes = linear + 2 * quadratic * effect
    return theta, np.c_[-first, -residual / 0.3, slopes * residual / 0.3 - effect]


@pytest.mark.parametrize("seed", range(3))
def test_curved_ridge_is_recovered(seed):
    couplings = fit_couplings(TARGET, *draw_ridge(0.2, -0.5, seed))
    assert couplings.pairs.tolist() == [[2, 1]]
    assert couplings.coefficients[0] == pytest.approx([0.2, -0.5])


@pytest.mark.parametrize("seed", range(3))
def test_straight_ridge_gets_no_coupling(seed):
    theta, gradients = draw_ridge(0.2, 0, seed)
    gradients[:, 2] += np.random.default_rng(seed + 10).normal(0, 0.3, len(theta))
    assert not len(fit_couplings(TARGET, theta, gradients).pairs)
