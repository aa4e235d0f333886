import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from bayes_ctmc.inference.reparameterization import ReparameterizedDensity
from tests.cases import ILLNESS
from tests.model.cases import create_mixed_cohort

MISCLASSIFIED_MODEL = bc.Model(
    create_mixed_cohort(10)[1],
    ILLNESS,
    covariates="dose",
    misclassification=[ILLNESS[0], ILLNESS[2]],
)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"covariates": "sex * dose + age", "age": "age", "change_points": [1, 2.5]},
        {"misclassification": [("well", "ill"), ("ill", "well")], "covariates": "dose"},
        {"misclassification": {("well", "ill"): 0.1, ("well", "dead"): None}, "pooling": "centre"},
        {"rate_prior": bc.OrderedPrior(), "pooling": "centre", "shared_rates": [ILLNESS[1::2]]},
        {"stay_prior": {"ill": bc.interval_prior(1, 5)}, "fixed_rates": {ILLNESS[1]: 0.05}},
    ],
)
def test_gradient_matches_finite_differences(options):
    model = bc.Model(create_mixed_cohort(30)[1], ILLNESS, **options)
    rng = np.random.default_rng(0)
    parents = model.layout.hierarchy.parents
    offsets = np.where(parents < 0, rng.normal(-1, 1, len(parents)), rng.random(len(parents)))
    density = ReparameterizedDensity(NumbaDensity(model, prior_power=0.7), offsets)
    position = rng.normal(-0.7, 0.4, len(parents))
    numeric = (
        sum(approx_fprime(position, density.compute_log_density, h) for h in (1e-5, -1e-5)) / 2
    )
    assert density.evaluate(position).gradient == pytest.approx(numeric, rel=1e-6, abs=1e-6)
    assert density.compute_positions(density.compute_theta(position)) == pytest.approx(position)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.floats(-800, 800), min_size=11, max_size=11))
def test_extreme_parameters_never_give_nan(position):
    actual = NumbaDensity(MISCLASSIFIED_MODEL).evaluate(np.array(position))
    assert actual.log_density < np.inf
    assert actual.log_density == -np.inf or np.isfinite(actual.gradient).all()
