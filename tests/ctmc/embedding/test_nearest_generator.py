import numpy as np
from numpy.testing import assert_allclose

from bayes_ctmc.ctmc.embedding.nearest_generator import minimize_deviance


def test_minimize_deviance_matches_two_state_closed_form():
    counts = np.array([[60.0, 40.0], [20.0, 80.0]])
    generator, deviance = minimize_deviance(counts, np.ones((2, 2), dtype=bool), np.ones((2, 2)))
    assert_allclose([generator[0, 1], generator[1, 0]], -np.log(0.4) * np.array([2, 1]) / 3, 1e-4)
    assert deviance < 1e-8
