import pandas as pd
import pytest

from bayes_ctmc.core.errors import InputError
from tests.data.readers.helpers import read_panel


def test_state_order_and_unknown_states():
    frame = {"id": 1, "t": [0, 1], "s": ["NA", "None"]}
    assert read_panel({**frame, "s": ["None", "Mild"]}).states == ("Mild", "None")
    assert read_panel(frame, states=["z", "None", "NA"]).intervals["origin"].tolist() == [2]
    ordered = pd.Categorical(frame["s"], ["None", "z", "NA"])
    assert read_panel({**frame, "s": ordered}).states == ("None", "z", "NA")
    for options in ({"states": ["NA"]}, {"exact_entry": ["dead"]}, {"censored": {9: ["dead"]}}):
        with pytest.raises(ValueError, match="not one of the states 'NA'"):
            read_panel(frame, **{"states": ["NA", "None"], **options})


@pytest.mark.parametrize("marker", ["NA", ".", "#N/A", "NULL", "n/a", "NaN", "?", "#VALUE!", "-"])
def test_missing_marker_is_a_state_only_if_listed(marker, write_file):
    frame = pd.DataFrame({"id": 1, "t": [0, 1, 3, 4], "s": ["well", marker, "ill", marker]})
    frame.index += 2
    path = write_file(frame.to_csv(index=False))
    for source in (path, frame, frame.astype({"s": "category"})):
        with pytest.raises(InputError, match="Row 3 .*skip_missing_states=True.*row 5"):
            read_panel(source)
        assert read_panel(source, states=["well", "ill", marker]).codes[-1] == marker
        assert read_panel(source, censored={marker: ["well", "ill"]}).codes[-1] == marker
        panel = read_panel(source, skip_missing_states=True)
        assert panel.states == ("ill", "well")
        assert panel.intervals["duration"].tolist() == [3]
        assert panel.notes == (f"2 visits with a missing state ({marker!r}) dropped.",)


def test_skip_missing_states_drops_empty_cells(write_file):
    path = write_file("id,t,s\n1,0,1\n1,,\n1,2,NA\n1,3,2\n")
    for source in (path, pd.read_csv(path)):
        panel = read_panel(source, skip_missing_states=True)
        assert panel.states == (1, 2)
        assert panel.intervals["duration"].tolist() == [3]


def test_minus_is_a_state_beside_plus():
    assert read_panel({"id": 1, "t": [0, 1], "s": ["-", "+"]}).states == ("+", "-")


def test_missing_marker_among_subject_codes_raises():
    frame = {"id": ["P1", "P1", "NA", "NA"], "t": [0, 1, 0, 1], "s": [1, 2, 1, 2]}
    with pytest.raises(InputError, match="Row 2 has 'NA' in column 'id'"):
        read_panel(frame)
    assert read_panel({**frame, "id": ["ZA", "ZA", "NA", "NA"]}).subjects.tolist() == ["NA", "ZA"]


def test_spellings_merge_unless_both_are_states(write_file):
    path = write_file("id,t,s\n1,0,Well\n1,1,well\n1,2,well\n1,3,ill.\n1,4,ill\n1,5,ill\n")
    for source in (path, pd.read_csv(path), pd.read_csv(path, dtype={"s": "category"})):
        panel = read_panel(source)
        assert panel.counts().loc["well", ["well", "ill"]].tolist() == [2, 1]
        assert len(panel.states) == 2
        assert "1 cell with 'Well' read as 'well'." in panel.notes
    assert read_panel(path, states=["Well", "well", "ill"]).intervals["origin"][0] == 0


def test_no_break_space_does_not_split_a_subject(write_file):
    panel = read_panel(write_file("id,t,s\nA 1,0,1\nA\xa01,1,2\nA 1,2,1\n"))
    assert panel.intervals["duration"].tolist() == [1, 1]
