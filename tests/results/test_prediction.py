import numpy as np
import pandas as pd
import pytest

import bayes_ctmc as bc
from tests.cases import ILLNESS, cohort, read_cohort
from tests.results.posterior_cases import PROFILE, fit_all_options

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@pytest.fixture(scope="module")
def full_posterior():
    return fit_all_options()


@pytest.mark.parametrize(
    ("at", "message"),
    [
        (None, r"missing the covariates \['age', 'sex', 'centre'\]"),
        (PROFILE | {"Sex": 1}, "no covariate 'Sex'.*'sex'"),
        (PROFILE | {"centre": "Z"}, r"one of \['A', 'B', 'C', 'D'\]"),
        (PROFILE | {"age": "old"}, "must be a number"),
    ],
)
def test_invalid_profile_error_lists_valid_values(full_posterior, at, message):
    with pytest.raises(ValueError, match=message):
        bc.generator(full_posterior, at=at)


def test_time_and_age_advance(full_posterior):
    generator = bc.generator(full_posterior, at=PROFILE, start_time=0.5, max_age=75)
    assert generator["period"].values == pytest.approx([0, 1.5, 4.75, 9.75])
    older = bc.generator(full_posterior, at=PROFILE | {"age": 66}, start_time=3)
    assert generator.isel(period=2).values == pytest.approx(older.isel(period=0).values)
    table = bc.generator(
        full_posterior, at=pd.DataFrame([PROFILE, PROFILE | {"age": 47}], index=["old", "young"])
    )
    alone = bc.generator(full_posterior, at=PROFILE)
    assert bc.transition_matrix(table, 30).sel(profile="old").values == pytest.approx(
        bc.transition_matrix(alone, 30).values
    )


def test_population_average_averages_predictions():
    frame = cohort(30)
    prior = bc.sample_prior(
        bc.Model(read_cohort(frame), ILLNESS, covariates="C(sex) + dose"), draws=20, random_seed=0
    )
    risk = lambda generator: bc.transition_matrix(generator, 5).sel(
        from_state="well", to_state="dead"
    )
    people = frame.groupby("id").first()
    each = [risk(bc.generator(prior, at={"sex": 1, "dose": dose})) for dose in people.dose]
    assert bc.population_average(prior, risk, at={"sex": 1}).values == pytest.approx(
        np.mean(each, axis=0)
    )
    both = risk(
        bc.generator(
            prior,
            at=pd.DataFrame({"sex": [0, 1], "dose": people.dose.iloc[0]}, index=["men", "women"]),
        )
    )
    assert bc.contrast(both, "men", ratio=True).values[..., 0] == pytest.approx(
        (each[0] / both.sel(profile="men")).values
    )
    with pytest.raises(ValueError, match=r"one of \[0, 1\]"):
        bc.generator(prior, at={"sex": 2, "dose": 1})
