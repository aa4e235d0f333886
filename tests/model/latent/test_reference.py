"""The hidden, two-phase and Viterbi cases of msm."""

import numpy as np
import pandas as pd
import pytest

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import create_likelihood_density
from bayes_ctmc.results.estimate import Estimate
from benchmarks.latent_speed import create_model
from tests.cases import load_case

from .reference_cases import create_values

CASES = [
    "fev_normal",
    "normal_and_poisson",
    "markers_poisson",
    "markers_binomial",
    "markers_gamma",
    "cav_misclassification_dage",
    "screening_initial_covariates",
    "psor_two_phase",
    "psor_two_phase_unbounded",
]


@pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")
@pytest.mark.parametrize("name", CASES)
def test_likelihood_and_maximum_match_msm(reference, name):
    case = load_case(reference, "msm_extended.json", name)
    model = create_model(case, reference)
    log_likelihood = create_likelihood_density(model).compute_log_density(
        create_values(model, case)
    )
    assert -2 * log_likelihood == pytest.approx(case["fixed"]["minus2loglik"], rel=1e-10)
    estimate = bc.fit_mle(model)
    assert -2 * estimate.log_likelihood == pytest.approx(case["mle"]["minus2loglik"], abs=1e-3)
    assert estimate.parameter_count == case["mle"]["n_parameters"]
    assert estimate.converged == (name != "psor_two_phase_unbounded")
    if "phases" not in case:
        errors = estimate.summary()["se"][: len(case["transitions"])]
        np.testing.assert_allclose(errors, case["mle"]["log_rate_se"], rtol=2e-3)


def test_viterbi_path_matches_independent_decoder(reference):
    case = load_case(reference, "msm_extended.json", "cav_viterbi")
    model = create_model(case, reference)
    estimate = Estimate(model, "Fixed", create_values(model, case), 0.0, True, 0, np.zeros(0))
    expected = pd.read_csv(reference / "cav_viterbi_paths.csv")
    decoded = bc.decode_states(estimate)
    assert decoded.index.get_level_values("subject").tolist() == expected["PTNUM"].tolist()
    assert decoded["state"].tolist() == expected["independent_path"].tolist()
    smoothed = model.latent_likelihood.compute_smoothed(estimate.values)[0]
    np.testing.assert_allclose(smoothed, expected.filter(regex=r"independent_p\d"), atol=1e-8)
