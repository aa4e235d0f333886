"""Files saved by release 0.1.0, against the numbers that the same release gave for them."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from tests.families import FAMILIES, FORMAT_1_FAMILIES

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


def load_theta(name):
    with xr.open_datatree(FIXTURES / f"{name}.nc") as tree:
        return tree["unconstrained_posterior"]["theta"].values[:, 0]


def assert_density_matches(model, name):
    expected, theta, density = EXPECTED[name], load_theta(name), NumbaDensity(model)
    evaluation = density.evaluate(theta)
    assert model.layout.names == expected["parameters"]
    np.testing.assert_allclose(evaluation.log_density, expected["log_density"], rtol=1e-11)
    np.testing.assert_allclose(evaluation.gradient, expected["gradient"], rtol=1e-7, atol=1e-8)
    log_likelihood = density.compute_log_likelihood(theta)
    np.testing.assert_allclose(log_likelihood, expected["log_likelihood"], rtol=1e-11)


def assert_prediction_matches(fit, name, options):
    matrix = bc.transition_matrix(bc.generator(fit, **options), 5).values[0, 0]
    np.testing.assert_allclose(matrix, EXPECTED[name]["transition_matrix_at_5"], atol=1e-11)


@pytest.mark.parametrize("is_resaved", [False, True])
@pytest.mark.parametrize("name", FORMAT_1_FAMILIES)
def test_format_1_gives_the_released_numbers(name, is_resaved, tmp_path):
    posterior = bc.load_posterior(FIXTURES / f"{name}.nc")
    if is_resaved:
        bc.save_posterior(posterior, tmp_path / "fit.nc")
        posterior = bc.load_posterior(tmp_path / "fit.nc")
    assert posterior.attrs["format_version"] == 2
    assert_density_matches(bc.model_of(posterior), name)
    pointwise = bc.compute_log_likelihood(posterior.isel(draw=[0]), by="interval")
    np.testing.assert_allclose(
        pointwise["log_likelihood"]["state"].values[0, 0, :20],
        EXPECTED[name]["first_interval_log_likelihoods"],
        atol=1e-11,
    )
    if (options := FORMAT_1_FAMILIES[name][1]) is not None:
        assert_prediction_matches(posterior.isel(draw=[0]), name, options)


@pytest.mark.parametrize("name", FORMAT_1_FAMILIES)
def test_format_1_keeps_every_saved_draw(name):
    posterior = bc.load_posterior(FIXTURES / f"{name}.nc")
    with xr.open_datatree(FIXTURES / f"{name}.nc") as saved:
        for group in ("posterior", "sample_stats", "modes", "unconstrained_posterior"):
            xr.testing.assert_identical(posterior[group].to_dataset(), saved[group].to_dataset())
        layout = bc.model_of(saved).layout
        variables = layout.compute_variables(layout.constrain(load_theta(name)))
        for variable, values in saved["posterior"].items():
            np.testing.assert_allclose(variables[variable], values[:, 0], rtol=1e-9)


@pytest.mark.parametrize(("name", "family"), [("prior_draws", "covariates"), ("laplace", "counts")])
def test_format_1_opens_prior_and_laplace_results(name, family):
    fit = bc.load_posterior(FIXTURES / f"{name}.nc")
    assert_prediction_matches(fit, name, FAMILIES[family][1])


@pytest.mark.parametrize("name", FAMILIES)
def test_new_models_give_the_released_likelihood_and_predictions(name):
    create_model, options = FAMILIES[name]
    model = create_model()
    with xr.open_datatree(FIXTURES / f"{name}.nc") as saved:
        values = model.layout.compute_values(
            {key: x.values[0, 0] for key, x in saved["posterior"].items()}
        )
    log_likelihood = NumbaDensity(model, prior_power=0).compute_log_likelihood(values)
    assert log_likelihood == pytest.approx(EXPECTED[name]["log_likelihood"][0], rel=1e-11)
    estimate = bc.Estimate(model, "pinned", values, 0.0, True, 0, np.empty(0))
    matrix = bc.transition_matrix(bc.generator(estimate, **options), 5)
    np.testing.assert_allclose(matrix, EXPECTED[name]["transition_matrix_at_5"], atol=1e-11)
