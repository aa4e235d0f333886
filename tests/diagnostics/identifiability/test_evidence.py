"""The shortcuts behind the columns of evidence, against direct computations."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy.special import softmax

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import create_likelihood_density
from bayes_ctmc.diagnostics.identifiability import likelihood_evidence, maxima
from bayes_ctmc.diagnostics.identifiability.power_scaling import compute_sensitivities
from tests.cases import ILLNESS, cohort, read_cohort

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


def test_sensitivities_match_arviz():
    normal = np.random.default_rng(0).normal(size=(2, 2000))
    draws = np.array([normal[0], np.exp(normal[0]), -np.exp(normal[1]), normal.sum(0).round()])
    log_densities = np.array([-(normal**2).sum(0) / 2, 10 * normal[0]])
    results = compute_sensitivities(draws, log_densities)
    for log_density, result in zip(log_densities, results, strict=True):
        weights = [softmax(change * log_density)[None] for change in (-0.01, 0.01)]
        expected = [array_stats.power_scale_sense(x[None], *weights, 0.99, 1.01) for x in draws]
        np.testing.assert_allclose(result, expected, rtol=0.01)


def test_pooled_information_matches_the_dense_hessian():
    model = bc.Model(read_cohort(cohort(60)), ILLNESS, covariates="dose", pooling="centre")
    density = create_likelihood_density(model)
    rows = np.random.default_rng(0).normal(-0.5, 0.4, (2, density.dimension))
    results = likelihood_evidence._compute_information(density, rows)
    for values, result in zip(rows, results, strict=True):
        gradient = density.evaluate(values).gradient
        expected = density.compute_precision(values) + np.diag(gradient * density.is_log_rate)
        np.testing.assert_allclose(result, expected, atol=1e-5)


def test_verdicts_reuse_the_search_of_the_fit_and_release_the_model(monkeypatch, tmp_path):
    model = bc.Model(bc.load_asthma("Seretide"), absorbing=["TF"])
    posterior = bc.fit_laplace(model, draws=200, random_seed=0)
    bc.save_posterior(posterior, tmp_path / "fit.nc")
    expected = bc.verdicts(bc.load_posterior(tmp_path / "fit.nc"))
    monkeypatch.delattr(maxima, "MaximumSearch")
    pd.testing.assert_frame_equal(bc.verdicts(posterior), expected)
    reference = weakref.ref(model)
    del model, posterior
    gc.collect()
    assert reference() is None
