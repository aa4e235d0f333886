import numpy as np
import pandas as pd
import pytest

import bayes_ctmc as bc
from bayes_ctmc.core.errors import InputError

DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(range(0, 100, 10), unit="D")


def read_history(ratings, dates=None, **options):
    ratings = ratings.split()
    frame = pd.DataFrame({"id": "X", "on": dates or DAYS[: len(ratings)], "to": ratings})
    options = {"end": "2020-04-10", "unit": "day", **options}
    return bc.read_rating_histories(frame, issuer="id", date="on", rating="to", **options)


def format_intervals(panel):
    rows = panel.intervals[["subject", "origin", "destination", "duration"]].astype(int)
    return ", ".join(f"{s}:{panel.codes[a]}>{panel.codes[b]} {t}" for s, a, b, t in rows.to_numpy())


@pytest.mark.parametrize(
    ("ratings", "options", "expected"),
    [
        ("A NR B D B", {"withdrawn": "censor"}, "0:A>A 10, 1:B>D 10, 2:B>B 60"),
        ("A NR B D B", {"withdrawn": "stay"}, "0:A>B 20, 0:B>D 10, 1:B>B 60"),
        ("A NR B D B", {"withdrawn": "state"}, "0:A>NR 10, 0:NR>B 10, 0:B>D 10, 1:B>B 60"),
        ("A NR B D B", {"withdrawn": "stay", "cures": "ignore"}, "0:A>B 20, 0:B>D 10"),
        ("A NR WR D", {"withdrawn": "censor"}, "0:A>A 10"),
        ("A NR WR D", {"withdrawn": "stay"}, "0:A>D 30"),
        ("NR A SD D NR", {"withdrawn": "state"}, "0:A>D 10"),
        ("A NR", {"withdrawn": "stay"}, "0:A>A 100"),
        ("A NR", {"withdrawn": "state"}, "0:A>NR 10, 0:NR>NR 90"),
        ("A B D", {"end": "2020-01-16"}, "0:A>B 10, 0:B>B 5"),
        ("1 2 9", {"states": ["1", "2", "9"], "default_labels": "9"}, "0:1>2 10, 0:2>9 10"),
    ],
)
def test_histories_apply_withdrawal_and_cure_rules(ratings, options, expected):
    panel = read_history(ratings, **options)
    assert format_intervals(panel) == expected
    assert set(panel.intervals["scheme"]) == {2}


def test_each_rule_counts_its_rows():
    dates = ["01-01-2020", "01-02-2020", "03-04-2020", "03-04-2020", "01-05-2020", "01-06-2020"]
    options = {"withdrawn": "censor", "end": "2020-12-31"}
    with pytest.raises(ValueError, match="ambiguous"):
        read_history("A NR B BB D B", dates, **options)
    options["date_format"] = "%d-%m-%Y"
    panel = read_history("A NR B BB D B", dates, **options)
    assert format_intervals(panel) == "0:A>A 31, 1:B>D 28, 2:B>B 213"
    assert [" ".join(note.split()[:2]) for note in panel.notes] == [
        "1 row",
        "1 withdrawal",
        "1 cure",
        "1 rating",
    ]
    assert "1:BB>D 28" in format_intervals(
        read_history("A NR B BB D B", dates, ties="last", **options)
    )
    with pytest.raises(ValueError, match="rows 2 and 3"):
        read_history("A NR B BB D B", dates, ties="error", **options)


def test_agency_scales_are_sorted_and_others_require_states():
    assert read_history("CCC/C BBB- AA A+ BBB+ AAA").states == (
        "AAA",
        "AA",
        "A+",
        "BBB+",
        "BBB-",
        "CCC/C",
    )
    assert read_history("Caa-C Baa3 Ba1 Aaa Baa1").states == ("Aaa", "Baa1", "Baa3", "Ba1", "Caa-C")
    with pytest.raises(ValueError, match="best to worst"):
        read_history("good bad")


@pytest.mark.parametrize("end", [2024, "2024", "2024-06"])
def test_partial_end_date_raises(end):
    actions = pd.DataFrame({"id": "X", "on": ["2020-01-01", "2024-03-01"], "to": ["A", "BBB"]})
    with pytest.raises(ValueError, match="not a clear date"):
        bc.read_rating_histories(actions, issuer="id", date="on", rating="to", end=end)


def test_withdrawal_rule_is_required():
    with pytest.raises(InputError, match="withdrawn ratings .'NR'.*'censor'"):
        read_history("A NR")
    with pytest.raises(InputError, match="'rescale' is not a rule"):
        read_history("A NR", withdrawn="rescale")


@pytest.mark.parametrize("sentinel", ["9999-12-31", "2999-01-01", "2099-12-31", "1900-01-01"])
def test_sentinel_end_raises(sentinel):
    frame = pd.DataFrame({"id": "X", "on": DAYS[:2], "to": ["A", "B"], "until": sentinel})
    for end in (sentinel, "until"):
        with pytest.raises(InputError, match=f"{sentinel}.*placeholder"):
            bc.read_rating_histories(frame, issuer="id", date="on", rating="to", end=end)
    with pytest.raises(InputError, match=f"Row 2 has '{sentinel}'.*placeholder"):
        read_history("A B B", ["2020-01-01", "2020-02-01", sentinel])


def test_end_of_observation_has_a_time_and_no_other_covariate():
    frame = pd.DataFrame({"id": "X", "t": [0, 2], "to": ["A", "B"], "assets": [5, 6]})
    panel = bc.read_rating_histories(frame, issuer="id", date="t", rating="to", end=7)
    np.testing.assert_equal(panel.get_end_values("t"), [2, 7])
    np.testing.assert_equal(panel.get_end_values("assets"), [6, np.nan])


def test_rating_qualifiers_are_removed():
    frame = pd.DataFrame({"id": 1, "t": range(4), "r": ["A- *-", "A *+", "(P)BBB", "BBB (sf)"]})
    panel = bc.read_rating_histories(frame, issuer="id", date="t", rating="r", end=5)
    assert panel.states == ("A", "A-", "BBB")
    assert panel.intervals["origin"].tolist() == [1, 0, 2, 2]
