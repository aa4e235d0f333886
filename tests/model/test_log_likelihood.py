import numpy as np
import pytest

import bayes_ctmc as bc
from tests.cases import ILLNESS, ILLNESS_Q, MSM_CASES, cohort, msm_model, read_cohort
from tests.model.cases import DATA


@pytest.mark.parametrize("name", MSM_CASES)
def test_msm_log_likelihoods(reference, name):
    case, model = msm_model(reference, name)
    fixed = case["fixed"]
    effects = fixed.get("log_hr", {})
    if "period_log_hr" in fixed:
        effects = {"period[from 5]": fixed["period_log_hr"][0]}
    actual = bc.log_likelihood(
        model, fixed["Q"], effects=effects, misclassification=fixed.get("misclassification")
    )
    assert -2 * actual == pytest.approx(fixed["minus2loglik"], rel=1e-8)


@pytest.mark.parametrize("rate", [np.nan, np.inf, -0.1, 1e200])
def test_invalid_rates_give_minus_infinity(rate):
    model = bc.Model(read_cohort(cohort(10)), ILLNESS)
    generator = model.state_space.create_generators(np.array([rate, 0.1, 0.1, 0.1]))
    assert bc.log_likelihood(model, generator) == -np.inf


def test_invalid_generators_are_refused():
    model = bc.Model(DATA, ILLNESS)
    with pytest.raises(ValueError, match="from 'dead' to 'well'"):
        bc.log_likelihood(model, ILLNESS_Q.T)
    with pytest.raises(ValueError, match="transition matrix"):
        bc.log_likelihood(model, [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0, 0, 1]])
