import numpy as np
import pymc as pm
import pytest

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from tests.cases import ILLNESS, read_cohort
from tests.model.cases import DATA, FRAME


@pytest.mark.parametrize("formula", ["x", "sex * x", "x + I(x**2)", "bs(x, df=4)", "centre * x"])
def test_density_is_invariant_to_covariate_unit_and_origin(formula):
    standard = (FRAME.dose - FRAME.dose.mean()) / FRAME.dose.std()
    models = [
        bc.Model(read_cohort(FRAME.assign(x=x)), ILLNESS, covariates=formula)
        for x in (standard, 2020 + 365 * standard)
    ]
    theta = np.random.default_rng(0).normal(-0.3, 0.3, len(models[0].layout.names))
    assert NumbaDensity(models[0]).compute_log_density(theta) == pytest.approx(
        NumbaDensity(models[1]).compute_log_density(theta), rel=1e-9
    )


def test_effects_are_reported_per_original_unit():
    model = bc.Model(DATA, ILLNESS, covariates={ILLNESS[0]: "sex * dose", ILLNESS[3]: "dose"})
    prior = bc.sample_prior(model, draws=5, random_seed=0)
    effect = prior.prior["log_hazard_ratio"]
    compute_log_rates = lambda **profile: np.log(bc.generator(prior, at=profile).clip(1e-300))
    by_sex = compute_log_rates(sex=1, dose=3) - compute_log_rates(sex=0, dose=3)
    by_dose = compute_log_rates(sex=0, dose=4) - compute_log_rates(sex=0, dose=3)
    expected = effect.sel(effect="sex: well -> ill") + 3 * effect.sel(
        effect="sex:dose: well -> ill"
    )
    assert by_sex[..., 0, 1].values == pytest.approx(expected.values)
    assert by_dose[..., 1, 2].values == pytest.approx(effect.sel(effect="dose: ill -> dead").values)
    assert not by_dose[..., 1, 0].any()


@pytest.mark.parametrize(
    "prior",
    [
        bc.interval_prior(np.exp(0.0608), np.exp(0.1392)),
        pm.Normal.dist(0.1, 0.02),
        pm.Logistic.dist(0.1, 0.02 * 3**0.5 / np.pi),
    ],
)
def test_a_named_effect_prior_is_per_original_unit(prior):
    model = bc.Model(
        DATA, ILLNESS, covariates="age", effect_prior={"age": prior}, shared_effects={"age": "all"}
    )
    draws = bc.sample_prior(model, random_seed=0).prior["log_hazard_ratio"]
    assert (draws.mean(), draws.std()) == pytest.approx((0.1, 0.02), abs=0.002)
