import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.linalg import expm

import bayes_ctmc as bc
from bayes_ctmc.backends.pymc_density import PyMCDensity

COUNTS = np.array([[60, 40], [20, 80]])


def test_density_reads_shared_variables_of_any_dtype_and_rank():
    means = np.array([[-1, -2], [0, 1]], np.int16)
    with pm.Model() as model:
        mean = pt.sum(pm.Data("means", means) * pm.Data("mask", np.array([True, False])), axis=1)
        rate = pt.exp(pm.Normal("log_rate", mean, pm.Data("scale", 2.0), shape=2))
        generator = [[-rate[0], rate[0]], [rate[1], -rate[1]]]
        bc.observe("state", generator, bc.read_counts(COUNTS, interval=1, unit="year"))

    def compute_expected(theta, scale):
        a, b = np.exp(theta)
        log_likelihood = (COUNTS * np.log(expm([[-a, a], [b, -b]]))).sum()
        return log_likelihood + stats.norm(means[:, 0], scale).logpdf(theta).sum()

    first = PyMCDensity(model)
    pm.set_data({"scale": 0.5}, model=model)
    second = PyMCDensity(model)
    positions = np.array([[-1.0, -2.0], [3.0, 1.0], [-1.0, -2.0]])
    for density, scale in [(first, 2.0), (second, 0.5)]:
        expected = [compute_expected(theta, scale) for theta in positions]
        np.testing.assert_allclose(density.evaluate(positions).log_density, expected, rtol=1e-10)
        np.testing.assert_allclose(density.compute_log_density(positions), expected, rtol=1e-10)
    assert second.create_callback().function.cache_hits == 1
