import numpy as np
import pandas as pd
import pytest

import bayes_ctmc as bc
from bayes_ctmc.data.missing import carry_forward, drop_visits
from bayes_ctmc.data.panel import Scheme


def read_panel(frame, **options):
    frame = pd.DataFrame(frame)
    return bc.read_visits(frame, subject="id", time="t", state="s", unit="year", **options)


def drop_incomplete_visits(panel):
    return drop_visits(panel, panel.covariates["x"].isna().to_numpy())


def test_dropping_visits_equals_reading_without_those_rows():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"id": np.repeat(np.arange(60), 4), "t": np.tile([0, 1, 3, 7], 60)})
    frame["s"] = np.sort(rng.integers(1, 4, (60, 4))).ravel()
    frame["x"] = np.where(rng.random(240) < 0.5, np.nan, rng.random(240))
    frame.loc[frame.groupby("id")["s"].diff().eq(0) & frame["s"].eq(3), "x"] = 1.0
    frame = frame[~(frame.duplicated(["id", "s"]) & frame["s"].eq(3))]
    last = ~frame["id"].duplicated(keep="last")
    result = drop_incomplete_visits(read_panel(frame, exact_entry=[3]))
    expected = read_panel(frame[frame["x"].notna() | last], exact_entry=[3])
    pd.testing.assert_frame_equal(result.intervals, expected.intervals)
    pd.testing.assert_frame_equal(result.covariates, expected.covariates)
    assert result.subjects.equals(expected.subjects)
    count = (frame["x"].isna() & ~last).sum()
    assert f"{count} visits with a missing covariate dropped." in result.notes


@pytest.mark.parametrize(
    ("states", "scheme"),
    [
        ([1, 1, 2], Scheme.EXACT_TIMES),
        ([1, 2, 3], Scheme.EXACT_ENTRY),
        ([1, 2, 2], Scheme.SNAPSHOT),
    ],
)
def test_drop_visits_weakens_merged_scheme(states, scheme):
    panel = read_panel({"id": 1, "t": [0, 1, 2], "s": states, "x": [1, None, 1]}, exact_times=True)
    assert drop_incomplete_visits(panel).intervals["scheme"].tolist() == [scheme]


def test_flagged_cells_are_dropped_and_never_filled():
    frame = pd.DataFrame({"from": [1, 1, 2], "to": [1, 2, 2], "n": [5, 7, 9], "x": [1, None, 3]})
    panel = bc.read_counts(frame, interval=1, unit="year")
    assert drop_incomplete_visits(panel).intervals[["weight", "duration"]].to_numpy().tolist() == [
        [5, 1],
        [9, 1],
    ]
    assert drop_incomplete_visits(panel).notes == (
        "7 counted transitions with a missing covariate dropped.",
    )
    assert carry_forward(panel, ["x"]).covariates["x"].isna().sum() == 1
    with pytest.raises(ValueError, match="no data"):
        drop_visits(panel, np.ones(3, dtype=bool))


def test_values_are_carried_within_a_subject_only():
    x = [4, None, None, None, 6, None]
    panel = read_panel({"id": [1, 1, 1, 2, 2, 2], "t": [0, 1, 2] * 2, "s": [1, 2] * 3, "x": x})
    filled = carry_forward(panel, ["x"])
    np.testing.assert_array_equal(filled.covariates["x"], [4, 4, np.nan, 6])
    assert filled.notes == ("1 missing value of 'x' carried forward.",)
    assert panel.covariates["x"].isna().sum() == 2
