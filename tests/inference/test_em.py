import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayes_ctmc as bc
from tests.cases import ILLNESS, cohort, count_model, load_case, msm_model, read_cohort
from tests.inference.estimate_cases import TABLES, load_ctmcd_case, property_settings, tables

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@pytest.mark.parametrize("name", TABLES)
def test_em_reproduces_ctmcd(reference, name):
    case, model = load_ctmcd_case(reference, name)
    plain = {"start": case["start"], "accelerate": False, "tolerance": 1e-6}
    one, whole = bc.fit_em(model, **plain, max_iterations=1), bc.fit_em(model, **plain)
    assert not one.converged
    assert one.generator.values == pytest.approx(np.array(case["one_step"]["Q"]), rel=1e-9)
    assert one.expected_jumps.values == pytest.approx(
        np.array(case["one_step"]["expected_jumps"]), rel=1e-9
    )
    assert one.expected_times.values == pytest.approx(case["one_step"]["expected_time"], rel=1e-9)
    assert whole.iterations == case["em_default"]["iterations"]
    assert whole.trace[:5] == pytest.approx(case["em_default"]["first_logliks"], rel=1e-10)
    assert whole.generator.values == pytest.approx(
        np.array(case["em_default"]["Q"]), rel=1e-6, abs=1e-9
    )


@pytest.mark.parametrize(
    "name", ["cav_exact_death", "cav_censored", "cav_exact_times", "psor_shared_rates"]
)
def test_em_matches_msm_on_visits(reference, name):
    case, model = msm_model(reference, name)
    start = case["fixed"]["Q"]
    for result in (
        bc.fit_em(model),
        bc.fit_em(model, start=start, accelerate=False, tolerance=1e-12),
    ):
        assert -2 * result.log_likelihood == pytest.approx(case["mle"]["minus2loglik"], abs=1e-4)
        assert result.expected_times.sum() == pytest.approx(
            model.fitted_data.intervals["duration"].sum()
        )


def test_em_rejects_covariates():
    with pytest.raises(ValueError, match="does not cover covariates; use bc.fit_mle"):
        bc.fit_em(bc.Model(read_cohort(cohort(10)), ILLNESS, covariates="sex"))


def test_em_reports_both_aliases(reference):
    optima = bc.fit_em(count_model(load_case(reference, "posteriors.json", "ring4_aliased"))).optima
    assert optima[0].log_likelihood == pytest.approx(optima[1].log_likelihood, abs=1e-3)
    assert {bool(o.generator[0, 1] > o.generator[1, 0]) for o in optima[:2]} == {True, False}


@property_settings
@given(tables, st.booleans())
def test_em_log_likelihood_is_monotone(counts, accelerate):
    model = bc.Model(bc.read_counts(counts, interval=1, unit="year"))
    result = bc.fit_em(
        model, start=np.ones((3, 3)) - 3 * np.eye(3), accelerate=accelerate, max_iterations=60
    )
    assert (np.diff(result.trace) > -1e-8).all()
    assert np.isfinite(result.generator).all()


@pytest.mark.parametrize("accelerate", [True, False])
def test_em_matches_mle_with_censored_first_visits(accelerate):
    frame = cohort(200)
    is_censored = (frame.groupby("id").cumcount() == 0) & (frame.index % 3 > 0)
    frame["state"] = frame["state"].astype(str).mask(is_censored, "alive")
    model = bc.Model(read_cohort(frame, censored={"alive": ["well", "ill"]}), ILLNESS)
    expected = bc.fit_mle(model)
    result = bc.fit_em(model, accelerate=accelerate, tolerance=1e-12)
    assert len(expected.values) == len(ILLNESS) + 1
    assert result.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-4)
    assert result.generator.values == pytest.approx(expected.generator.values, abs=1e-3)
