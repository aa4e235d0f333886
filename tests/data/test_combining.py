import numpy as np
import pandas as pd
import pytest

import bayes_ctmc as bc


def create_visits(unit="year", s=("ill", "well"), **options):
    frame = pd.DataFrame({"id": 7, "t": [6, 18], "s": s, "x": 2})
    return bc.read_visits(frame, subject="id", time="t", state="s", unit=unit, **options)


def create_table(states=("well", "ill", "dead"), unit="year"):
    return bc.read_counts(np.diag([1, 2, 3]), interval=1, unit=unit, states=states)


def test_states_units_subjects_and_covariates_are_aligned():
    censored = create_visits(s=["ill", "?"], censored={"?": ["ill"]})
    panel = bc.combine([create_table(), create_visits("month"), censored])
    assert panel.codes == ("well", "ill", "dead", "?")
    assert panel.counts().loc["ill"].tolist() == [1, 2, 0, 1]
    assert panel.intervals["subject"].tolist() == [-1, -1, -1, 0, 1]
    assert panel.subjects.is_unique
    np.testing.assert_allclose(panel.intervals["duration"], [1, 1, 1, 1, 12])
    np.testing.assert_allclose(panel.covariates["t"], [np.nan] * 3 + [0.5, 6])
    np.testing.assert_array_equal(panel.covariates["x"], [np.nan] * 3 + [2, 2])


def test_combine_by_preserves_key_order():
    arm = bc.combine({"z": create_table(), "a": create_visits()}, by="arm").covariates["arm"]
    assert (arm.tolist(), arm.cat.categories.tolist()) == (["z"] * 3 + ["a"], ["z", "a"])


def test_combine_rejects_incompatible_panels():
    for panels, message in [
        ([], "list or dict"),
        ([create_table(), create_table(unit="cycle")], "only a label"),
        ([create_table(), create_table((1, 2, 3))], "shares none"),
        ([create_table(), create_table(("Well", "ill", "dead"))], "'well' and 'Well'"),
        (
            [create_visits(censored={9: ["ill"]}), create_visits(censored={9: ["well"]})],
            "different codes",
        ),
        ([create_table(), create_visits(censored={"dead": ["ill"]})], "'dead' appears twice"),
    ]:
        with pytest.raises(ValueError, match=message):
            bc.combine(panels)
