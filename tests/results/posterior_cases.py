from pathlib import Path

import pymc as pm

import bayes_ctmc as bc
from tests.cases import ILLNESS, cohort, read_cohort

SAMPLE_OPTIONS = {"draws": 30, "chains": 2, "random_seed": 1, "progressbar": False}


PROFILE = {"sex": 1, "age": 60.25, "centre": "B"}


FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format_1" / "all_options.nc"


def fit_all_options():
    """A posterior of a model that uses every kind of option."""
    model = bc.Model(
        read_cohort(cohort(24).assign(secret="private")),
        ILLNESS,
        covariates="sex + age",
        age="age",
        age_step=5,
        shared_effects={"age": "all", "period": [ILLNESS[:2]]},
        effect_prior={"age": pm.Normal.dist(0.05, 0.02)},
        rate_prior={ILLNESS[0]: pm.Gamma.dist(2, 5)},
        fixed_rates={ILLNESS[1]: 0.05},
        stay_prior={"ill": bc.interval_prior(1, 5)},
        change_points=[2],
        pooling="centre",
        misclassification={ILLNESS[0]: pm.Beta.dist(2, 30), ILLNESS[2]: 0.05},
    )
    return bc.sample(model, **SAMPLE_OPTIONS)


def save_and_load(posterior, path):
    bc.save_posterior(posterior, path)
    return bc.load_posterior(path)
