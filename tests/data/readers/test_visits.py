import numpy as np
import pandas as pd
import polars as pl
import pytest

from bayes_ctmc.data import limits
from tests.data.readers.helpers import read_panel

CLEAN = "id,t,s,x\n007,0,1,2.5\n007,1.5,3,\n007,2.25,10,4\n7,0,3,1\n7,1,1,1\n"


def assert_clean(panel):
    assert (panel.states, panel.subjects.tolist()) == ((1, 3, 10), ["007", "7"])
    rows = panel.intervals[["subject", "start", "duration", "origin", "destination"]]
    assert rows.to_numpy().tolist() == [[0, 0, 1.5, 0, 1], [0, 1.5, 0.75, 1, 2], [1, 0, 1, 1, 0]]
    np.testing.assert_array_equal(panel.covariates["x"], [2.5, np.nan, 1])
    np.testing.assert_array_equal(panel.covariates.iloc[:, 0], [0, 1.5, 0])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace("1.5", '"1,5"').replace("2.25", '"2,25"'),
        CLEAN.replace(",", " , "),
        CLEAN.replace("3,\n", "3\n"),
        CLEAN.replace("3,\n", "3,NA\n"),
        CLEAN.replace("3,\n", "3,NA\n").replace(",", " "),
        CLEAN.replace("id,t,s", "ID,T, S"),
        CLEAN.replace("\n7,0", "\n\n,,,\nid,t,s,x\n# second site\n7,0"),
        "Cohort, exported 2020\n\n" + CLEAN + "Total,,,8.5\n",
        CLEAN + "Total,4.75,18,8.5\n",
        CLEAN + "\nSource: the clinic's register\n",
        "id,t,s,x\n" + "".join(f'"{i}",{row}\n' for i, row in enumerate(CLEAN.split()[1:])),
        "id,t,s,x\n" + "\n".join(CLEAN.split()[:0:-1]),
    ],
)
def test_read_visits_accepts_text_layouts(text, write_file):
    assert_clean(read_panel(write_file(text)))


def test_read_visits_accepts_frames_and_binary_files(write_file, write_workbook, tmp_path):
    frame = pd.read_csv(write_file(CLEAN), dtype={"id": str})
    frame.to_parquet(tmp_path / "v.parquet")
    rows = [["Cohort"], [], list(frame), *frame.astype(object).fillna("").to_numpy().tolist()]
    workbook = write_workbook(about=[["notes", 1]], visits=rows)
    polars = pl.from_pandas(frame)
    for source in (frame, frame.set_index(["id", "t"]), polars, polars.lazy(), workbook):
        assert_clean(read_panel(source))
    assert_clean(read_panel(tmp_path / "v.parquet"))
    assert_clean(read_panel(workbook, decimal=","))


def test_rows_are_numbered_as_in_the_file(write_file):
    panel = read_panel(
        write_file("Title of the study\n\n" + CLEAN.replace("\n007,1.5", "\n\n007,1.5"))
    )
    assert panel.describe_interval(0) == "subject '007' goes from 1 to 3 in rows 4 and 6"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "7,1,3,1\n", "Subject '7' has two visits at time '1', in rows 6 and 7.*state"),
        (CLEAN + "7,1,1,9\n", "differ in x"),
        (CLEAN.replace("1.5", "soon"), "Row 3 has 'soon' in column 't'"),
        (CLEAN.replace("1.5", "inf"), "Row 3 .*finite"),
        (CLEAN.replace("1.5,3", "1.5,"), "Row 3 has nothing in column 's'"),
        (CLEAN.replace("1.5,3", "1.5,NA"), "Row 3 .*missing value"),
        (CLEAN.replace("1.5,3", "1.5,3?"), "Row 3 .*only such row"),
        (CLEAN.replace("2.25", "2,25"), "Row 4 has more cells"),
        (CLEAN.replace("2.5", '"2.5'), "quote"),
        (CLEAN.replace("id,t,", "id,when,"), "no column 't'. The columns are 'id', 'when'"),
        (CLEAN.replace(",x", ",s"), "2 columns are named 's'"),
        ("id;t;s\n1;1,250;1\n1;2,500;2\n", "decimal="),
        ("id,t,s\n1,0,1\n2,1,2\n", "No subject is seen at two times"),
        ("id,t,s\n1,43831,1\n1,43900,2\n", "date_format='excel'"),
        ("id,t,s\n1,03-04-2020,1\n1,05-06-2020,2\n", "ambiguous.*'%d-%m-%Y' or .*'%m-%d-%Y'"),
        ("id,t,s\n1,13/04/2020,1\n1,05/16/2020,2\n", "Row 3 .*not a date"),
        ("id,t,s\n1,2020-02-30,1\n1,2020-03-01,2\n", "Row 2 .*not a date"),
        ("id,t,s\n1,2020-04-03,1\n1,25/03/2020,2\n", "swapped"),
        ("id,t,s\n1,31/12/65,1\n1,31/12/75,2\n", "four digits"),
        ("id,t,s\n", "no rows"),
    ],
)
def test_invalid_input_error_names_cause(text, message, write_file):
    with pytest.raises(ValueError, match=message):
        read_panel(write_file(text))


def test_duplicates_and_single_visits_are_counted(write_file):
    panel = read_panel(write_file(CLEAN + "007,1.5,3,\n8,0,1,1\n"))
    assert_clean(panel)
    assert panel.notes == (
        "1 exact duplicate row dropped.",
        "1 subject with only one row dropped.",
    )


def test_schemes_mix_row_by_row(write_file):
    path = write_file(
        "id,t,s,how,sure\n1,0,1,,1\n1,1,2,Exact times,0\n1,2,?,panel,0\n1,3,2,exact_entry,1\n"
        "1,4,3,,0\n1,5,3,,\n"
    )
    panel = read_panel(path, scheme="how", true_state="sure", exact_entry=3, censored={"?": [1, 2]})
    assert panel.codes == (1, 2, 3, "?")
    assert panel.intervals["scheme"].tolist() == [2, 0, 1, 1, 0]
    assert panel.intervals["origin_known"].tolist() == [True, False, False, True, False]
    assert panel.intervals["destination_known"].tolist() == [False, False, True, False, False]
    assert set(read_panel(path, exact_times=True, censored={"?": [1, 2]}).intervals["scheme"]) == {
        2
    }
    with pytest.raises(ValueError, match="Row 3 has '0' .*'exact_entry'"):
        read_panel(path, scheme="sure", censored={"?": [1, 2]})


@pytest.mark.parametrize("limit", ["rows", "bytes in a file", "states", "columns"])
def test_input_above_limit_raises(limit, write_file, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, limit, 2)
    with pytest.raises(ValueError, match=f"{limit}; the limit is 2"):
        read_panel(write_file(CLEAN * 100))


def test_cav_matches_a_direct_count(reference):
    options = {"subject": "PTNUM", "time": "years", "state": "state", "exact_entry": [4]}
    panel, frame = read_panel(reference / "cav.csv", **options), pd.read_csv(reference / "cav.csv")
    expected = pd.crosstab(frame.groupby("PTNUM")["state"].shift(), frame["state"])
    np.testing.assert_array_equal(panel.counts()[:3], expected)
    assert (len(panel.subjects), panel.intervals["scheme"].sum()) == (622, 251)


def test_scheme_accepts_obstype_codes():
    frame = {"id": 1, "t": range(4), "s": [1, 2, 1, 3], "obstype": [1, 1, 2, 3]}
    assert read_panel(frame, scheme="obstype").intervals["scheme"].tolist() == [0, 2, 1]


def test_duplicate_with_another_row_name_is_dropped(write_file):
    path = write_file('"","id","t","s"\n"1",1,0,1\n"2",1,1,2\n"3",1,1,2\n')
    for source in (path, pd.read_csv(path)):
        assert read_panel(source).notes == ("1 exact duplicate row dropped.",)


def test_ties_follow_the_chosen_rule():
    frame = {"id": 1, "t": [0, 2, 2], "s": [1, 2, 3]}
    with pytest.raises(ValueError, match="ties='last'"):
        read_panel(frame, exact_times=True)
    assert read_panel(frame, ties="last").intervals["destination"].tolist() == [2]
    assert read_panel(frame, ties=0.5).intervals["duration"].tolist() == [1.5, 0.5]
    with pytest.raises(ValueError, match="shorter than the interval"):
        read_panel(frame, ties=3)
