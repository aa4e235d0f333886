import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import logsumexp

import bayes_ctmc as bc
from tests.cases import ILLNESS, MSM_CASES, cohort, msm_model, read_cohort
from tests.inference.estimate_cases import TABLES, load_ctmcd_case, property_settings

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@pytest.mark.parametrize("fit", [bc.fit_em, bc.fit_mle])
@pytest.mark.parametrize("name", TABLES)
def test_default_options_reach_the_maximum(reference, name, fit):
    case, model = load_ctmcd_case(reference, name)
    best = case.get("independent_mle_without_hex", case["em_tight"])["loglik"]
    for seed in range(3):
        result = fit(model, random_seed=seed)
        assert result.log_likelihood == pytest.approx(best, abs=1e-5)
        assert bc.log_likelihood(model, result.generator) == pytest.approx(best, abs=1e-5)
        exits = [move for move in model.state_space.labels if move.startswith("Hex")]
        assert set(exits) <= set(result.flags)


@pytest.mark.parametrize("name", MSM_CASES)
def test_mle_matches_msm(reference, name):
    case, model = msm_model(reference, name)
    result, expected = bc.fit_mle(model), case["mle"]
    table = result.summary()
    assert -2 * result.log_likelihood == pytest.approx(expected["minus2loglik"], abs=1e-3)
    assert result.converged == (not expected["poorly_identified"])
    if name == "cav_covariates":
        assert result.flags["sex: 2 -> 4"] == "runs to minus infinity"
        ratios = table.filter(like="dage", axis=0)
        assert np.log(ratios["estimate"].values) == pytest.approx(
            expected["log_hr"]["dage"], abs=1e-5
        )
        assert ratios["se"].values == pytest.approx(expected["log_hr_se"]["dage"], rel=1e-3)
    elif case["covariates"]:
        zero = bc.generator(result, at=dict.fromkeys(case["covariates"], 0))
        assert zero.values == pytest.approx(np.array(expected["Q"]), rel=1e-3)
        assert table.filter(like="hieffusn", axis=0)["se"].item() == pytest.approx(
            expected["log_hr_se"]["hieffusn"][0], rel=1e-3
        )
    else:
        for ours, column in {
            "estimate": "rate",
            "lower": "rate_lower",
            "upper": "rate_upper",
        }.items():
            assert table.filter(like="rate[", axis=0)[ours].values == pytest.approx(
                expected[column], rel=1e-3
            )
    if "misclassification" in expected:
        upper = np.array(expected["misclassification_upper"])[[0, 1, 1, 2], [1, 0, 2, 1]]
        assert table.filter(like="read as", axis=0)["upper"].values == pytest.approx(
            upper, rel=1e-3
        )


def test_pooled_maximum_matches_quadrature():
    moved = np.array([4, 9, 15, 22, 30, 12, 18, 7]) * 3
    tables = {
        k: bc.read_counts([[150 - m, m], [0, 0]], interval=1, unit="year")
        for k, m in enumerate(moved)
    }
    result = bc.fit_mle(bc.Model(bc.combine(tables, by="centre"), [(0, 1)], pooling="centre"))
    z = np.linspace(-7, 7, 1401)[:, None]

    def loss(x):
        rate = np.exp(x[0] + x[1] * z)
        each = moved * np.log(-np.expm1(-rate)) - (150 - moved) * rate - z**2 / 2
        return -(logsumexp(each, axis=0) + np.log(0.01 / np.sqrt(2 * np.pi))).sum()

    exact = minimize(loss, [-1, 0.5])
    assert result.log_likelihood == pytest.approx(-exact.fun, abs=0.02)
    assert result.summary()["estimate"].values == pytest.approx(
        [np.exp(exact.x[0]), exact.x[1]], rel=0.02
    )


@property_settings
@given(
    st.integers(0, 2**32), st.permutations(["well", "ill", "dead"]), st.sampled_from([7, 365.25])
)
def test_mle_is_invariant_to_order_and_unit(seed, states, days):
    frame = cohort(80, seed=1)
    plain = bc.Model(read_cohort(frame), ILLNESS)
    other = frame.sample(frac=1, random_state=seed % 2**31).assign(t=lambda f: f.t * days)
    other = bc.Model(read_cohort(other, states=states, unit="day"), ILLNESS)
    assert other.priors["median"].values * days == pytest.approx(plain.priors["median"].values)
    assert bc.fit_mle(other).summary()["upper"].values * days == pytest.approx(
        bc.fit_mle(plain).summary()["upper"].values, rel=1e-4
    )
