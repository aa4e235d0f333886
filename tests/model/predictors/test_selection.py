import numpy as np
import pytest

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from tests.cases import ILLNESS, cohort, read_cohort
from tests.model.cases import DATA, FRAME


def test_missing_covariates_need_a_rule_and_are_counted():
    frame = FRAME.copy()
    frame.loc[
        frame.index[(frame.groupby("id").cumcount() == 1) & (frame.state != "dead")][:3], "dose"
    ] = np.nan
    with pytest.raises(
        ValueError, match="'dose' is missing at the start of 3 intervals.*missing='drop'"
    ):
        bc.Model(read_cohort(frame), ILLNESS, covariates="dose")
    for rule, dropped_count in {"drop": 3, "carry_forward": 0}.items():
        model = bc.Model(read_cohort(frame), ILLNESS, covariates="dose", missing=rule)
        assert len(model.fitted_data.intervals) == len(DATA.intervals) - dropped_count
        assert "3" in model.notes[-1]


def test_a_header_in_another_case_gives_the_same_model():
    frame = cohort(30)
    clean, typed = (
        bc.Model(read_cohort(table), ILLNESS, covariates="sex", pooling="centre")
        for table in (frame, frame.rename(columns={"sex": "SEX", "centre": "Centre "}))
    )
    assert np.array_equal(NumbaDensity(clean).pack.floats, NumbaDensity(typed).pack.floats)
    assert clean.layout.names == typed.layout.names


def test_levels_that_differ_only_in_case_are_refused():
    frame = cohort(30)
    frame["sex"] = np.where(frame["id"] == 3, "m", np.where(frame["sex"], "M", "F"))
    with pytest.raises(ValueError, match="it is 'm' where subject 3"):
        bc.Model(read_cohort(frame), ILLNESS, covariates="sex")
