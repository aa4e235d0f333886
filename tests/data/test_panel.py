from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal

import bayes_ctmc as bc
from bayes_ctmc.data.missing import carry_forward, drop_visits
from bayes_ctmc.data.storage import panel_from_dataset, panel_to_dataset


def test_repr_shows_sizes_and_notes_escaped():
    states = ["<b>well</b>", "\x1b[2Jill", "<b>well</b>"]
    frame = pd.DataFrame({"id": [1, 1, 2], "t": [0, 2, 0], "s": states, "<i>": 1})
    panel = bc.read_visits(frame, subject="id", time="t", state="s", unit="<u>")
    for text in (repr(panel), panel._repr_html_()):
        assert "2 states, 1 subject, 1 interval" in text
        assert "1 subject with only one row dropped." in text
    assert "\x1b" not in repr(panel)
    assert not any(tag in panel._repr_html_() for tag in ("<b>", "<i>", "<u>"))
    assert "&lt;b&gt;well" in panel._repr_html_()


def read_cohort(labels=("b", "a", "c", "a", "b"), unit="year", **options):
    frame = pd.DataFrame({"id": [2, 1, 1, 2, 1], "t": [0, 3, 1, 6, 9], "s": labels})
    frame["x"] = [10, np.nan, 30, np.nan, 50]
    return bc.read_visits(frame, subject="id", time="t", state="s", unit=unit, **options)


def test_visits_lists_every_source_row_by_subject_and_time():
    table = bc.read_counts([[1, 2], [3, 4]], interval=1, unit="year", states=["a", "b"])
    assert table.visits.empty
    assert bc.combine([table, read_cohort()]).visits.to_dict("list") == {
        "subject": [0, 0, 0, 1, 1],
        "time": [1, 3, 9, 0, 6],
        "code": [2, 0, 1, 1, 0],
        "interval": [4, 5, 5, 6, 6],
        "is_last": [False, False, True, False, True],
    }


def test_get_end_values_through_panel_operations():
    panel = read_cohort()
    assert_equal(panel.get_end_values("x"), [np.nan, 50, np.nan])
    assert_equal(carry_forward(panel, ["x"]).get_end_values("x"), [30, 50, 10])
    assert_equal(drop_visits(panel, [True, True, False]).get_end_values("t"), [6])
    extended = replace(panel, covariates=panel.covariates.assign(y=[1, 2, 3]))
    assert_equal(extended.get_end_values("y"), [2, np.nan, np.nan])
    table = bc.read_counts([[1, 0], [0, 4]], interval=1, unit="month", states=["a", "b"])
    combined = bc.combine([table, panel]).select_covariates({"month": "t"})
    assert_equal(combined.get_end_values("month"), [np.nan, np.nan, 36, 108, 72])
    assert combined.time_columns == ("month",)
    assert list(combined.final_covariates) == ["month"]


@pytest.mark.parametrize(
    ("states", "options", "expected"),
    [
        (list("bacab"), {}, False),
        (list("bacab"), {"states": list("abc")}, True),
        (pd.Categorical(list("bacab")), {}, False),
        (pd.Categorical(list("bacab"), ordered=True), {}, True),
        (pd.Categorical(list("bacab"), list("cab")), {}, True),
        ([10, 1, 2, 1, 2], {}, True),
        (["AAA", "BBB", "D", "A", "A"], {}, True),
    ],
)
def test_has_state_order_of_visits(states, options, expected):
    panel = read_cohort(states, **options)
    assert panel.has_state_order is expected
    assert bc.combine([panel, panel]).has_state_order is expected


@pytest.mark.parametrize(("origins", "expected"), [("xy", False), ([2, 1], False), ([1, 2], True)])
def test_has_state_order_of_long_table(origins, expected):
    frame = pd.DataFrame({"from": list(origins), "to": list(origins), "n": 1})
    assert bc.read_counts(frame, interval=1, unit="year").has_state_order is expected


def test_expand_withdrawals_restores_the_source_matrices():
    counts = pd.DataFrame([[80, 9, 1, 30], [0, 0, 0, 20]], ["A", "B"], ["A", "B", "D", "NR"])
    panels = {
        years: bc.read_rating_matrix(
            counts * years, interval=years, unit="year", withdrawn="censor"
        )
        for years in (1, 5)
    }
    panel = panel_from_dataset(panel_to_dataset(bc.combine(panels, by="horizon")))
    assert panel.withdrawal_label == "NR"
    assert_equal(panel.counts().to_numpy()[:2], 6 * counts.to_numpy()[:, :3])
    expanded = panel.expand_withdrawals()
    assert expanded.expand_withdrawals() is expanded
    assert expanded.counts().loc[["A", "B"]].equals(6 * counts)
    assert_equal(
        expanded.covariates["horizon"].to_numpy(), expanded.intervals["duration"].to_numpy()
    )
    five_years = drop_visits(panel, panel.covariates["horizon"] == 1).expand_withdrawals()
    assert five_years.counts().loc[["A", "B"]].equals(5 * counts)
    with pytest.raises(ValueError, match="withdrawn='rescale'"):
        bc.combine([panel, expanded])
