import datetime
import os
import zipfile
from pathlib import Path

import pandas as pd
import pyreadstat
import pytest
import xlsxwriter

import bayes_ctmc as bc
from bayes_ctmc.data import limits
from tests.data.readers.helpers import read_panel

VISITS = pd.DataFrame({"id": [1, 1, 1], "t": [0, 1.5, 4], "s": [1, 2, 3]})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("label", ["décédé", "Größe", "€5–10", "±", "año", "µ"])
def test_encoding_is_detected(label, encoding, write_file):
    panel = read_panel(write_file(f"id,t,s\n1,0,a\n1,1,{label}\n", encoding))
    assert set(panel.states) == {"a", label}
    assert bool(panel.notes) == (encoding == "cp1252")


def test_explicit_encoding_is_used(write_file):
    path = write_file("id,t,s\n1,0,a\n1,1,болен\n", "cp1251")
    assert read_panel(path, encoding="cp1251").states == ("a", "болен")
    with pytest.raises(ValueError, match="not utf-8 text"):
        read_panel(path, encoding="utf-8")


@pytest.mark.parametrize("extension", ["gz", "bz2", "xz", "zip"])
def test_compressed_csv_is_read(extension, tmp_path):
    path = tmp_path / f"visits.csv.{extension}"
    VISITS.to_csv(path, index=False)
    assert read_panel(path).intervals["duration"].tolist() == [1.5, 2.5]
    path.write_bytes(path.read_bytes()[:30])
    with pytest.raises(ValueError, match="cannot be decompressed"):
        read_panel(path)


def test_pipe_above_limit_raises(monkeypatch):
    monkeypatch.setitem(limits.LIMITS, "bytes in a pipe", 10)
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, VISITS.to_csv().encode())
    os.close(write_descriptor)
    with os.fdopen(read_descriptor), pytest.raises(ValueError, match="bytes in a pipe"):
        read_panel(f"/dev/fd/{read_descriptor}")


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.rds", "R data"), ("a.RData", "R data"), ("a.dta", "Stata"), ("a.sas7bdat", "SAS")],
)
def test_unreadable_file_error_names_format(name, message, write_file):
    with pytest.raises(ValueError, match=message):
        read_panel(write_file("text", name=name))


def test_stata_value_labels_name_states_in_code_order(tmp_path):
    labels = {"s": {1: "well", 2: "ill", 3: "dead", 9: "lost"}, "t": {0: "a", 2: "b", 5: "c"}}
    labels["age"] = {-9: "Refused"}
    frame = VISITS.assign(t=[0, 2, 5], age=[60, -9, 65])
    frame.to_stata(tmp_path / "v.dta", write_index=False, value_labels=labels)
    panel = read_panel(tmp_path / "v.dta")
    assert panel.states == ("well", "ill", "dead")
    assert panel.intervals["duration"].tolist() == [2, 3]
    assert panel.covariates["age"].isna().tolist() == [False, True]


def test_spss_missing_codes_are_missing(tmp_path):
    pyreadstat.write_sav(VISITS, tmp_path / "v.sav", missing_ranges={"s": [2]})
    with pytest.raises(ValueError, match="Row 2 .*missing value"):
        read_panel(tmp_path / "v.sav")
    panel = read_panel(tmp_path / "v.sav", skip_missing_states=True)
    assert panel.intervals["duration"].tolist() == [4]


def test_sas_dates_are_read(tmp_path):
    dates = [datetime.date(2020, 1, day) for day in (1, 3, 9)]
    pyreadstat.write_xport(VISITS.assign(t=dates), tmp_path / "v.xpt")
    assert read_panel(tmp_path / "v.xpt", unit="day").intervals["duration"].tolist() == [2, 6]


@pytest.fixture
def sas_directory(tmp_path):
    """Files written by ReadStat: `s` is 1, .A, 2, 3 in the format STAGE; `age` 60, 60, .R, 61."""
    with zipfile.ZipFile(Path(__file__).parents[2] / "fixtures" / "sas_files.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_sas_catalog_and_special_missing_codes_are_read(sas_directory):
    path = sas_directory / "visits.sas7bdat"
    with pytest.raises(ValueError, match="Row 2 .*missing value"):
        read_panel(path, unit="day")
    panel = read_panel(path, unit="day", skip_missing_states=True)
    assert panel.states == ("well", "ill", "dead")
    assert panel.intervals["duration"].tolist() == [5, 10]
    assert panel.covariates["age"].isna().tolist() == [False, True]
    (sas_directory / "formats.sas7bcat").unlink()
    assert read_panel(path, unit="day", skip_missing_states=True).states == (1, 2, 3)


def test_sas_transport_format_with_width_finds_its_labels(sas_directory):
    pyreadstat.write_xport(VISITS, sas_directory / "v.xpt", variable_format={"s": "stage8."})
    assert read_panel(sas_directory / "v.xpt").states == ("well", "ill", "dead")
    (sas_directory / "V.SAS7BCAT").write_text("text")
    with pytest.raises(ValueError, match="V.SAS7BCAT cannot be read"):
        read_panel(sas_directory / "v.xpt")


@pytest.mark.parametrize(
    ("name", "first", "is_date"),
    [
        ("t", 43831, True),
        ("VisitDate", 21000, True),
        ("t", 21000, False),
        ("age_days", 33000, False),
    ],
)
def test_serial_dates_in_days_are_told_from_ages(name, first, is_date):
    source = {"id": 1, name: [first, first + 70], "s": [1, 2]}
    if is_date:
        with pytest.raises(ValueError, match="date_format='excel'"):
            read_panel(source, time=name, unit="day")
    else:
        assert read_panel(source, time=name, unit="day").intervals["start"].tolist() == [first]


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", " "])
def test_separator_is_found_among_titles_and_spaces(separator, write_file):
    dates = [f"Jan {day}, 2020 10:00" for day in range(1, 9)]
    frame = pd.DataFrame({"id": 1, "t": dates, "s": ["Crohn's disease, mild", "in remission"] * 4})
    text = frame.to_csv(sep=separator, index=False)
    path = write_file(f"Table 1: visits, by year; 2020\n\n{text}Source: our registry, 2021\n")
    assert read_panel(path, unit="day").intervals["duration"].tolist() == [1] * 7


def test_units_row_and_code_fence_are_dropped_and_counted(write_file):
    panel = read_panel(write_file("```csv\nid,t,s\n,(years),-\n1,0,a\n1,2,b\n```\n"))
    assert panel.intervals["duration"].tolist() == [2]
    assert len(panel.notes) == 3


def test_serial_dates_use_the_workbook_epoch(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "v.xlsx", {"date_1904": True}) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([["id", "t", "s"], [1, 42369, 1], [1, 42379, 2]]):
            sheet.write_row(index, 0, row)
    panel = read_panel(tmp_path / "v.xlsx", unit="day", date_format="excel", origin="2020-01-01")
    assert panel.intervals["start"].tolist() == [0]


def test_wide_file_keeps_covariate_types(write_file):
    extra = pd.DataFrame({f"x{index}": [index, 1, 2] for index in range(300)})
    frame = pd.concat([VISITS, extra], axis=1).assign(site=["a", "b", "a"], dose=[0.5, None, 1])
    covariates = read_panel(write_file(frame.to_csv(index=False))).covariates
    pd.testing.assert_frame_equal(covariates, frame.drop(columns=["id", "s"]).head(2))


@pytest.mark.parametrize(
    ("text", "states"),
    [
        ("from,a,b,Remarks\na,6,4,checked\nb,2,8,\n", ("a", "b")),
        ("from,a,b,\na,6,4,see the text\nb,2,8,\n", ("a", "b")),
        ("a,b,from\n2,8,b\n6,4,a\n", ("a", "b")),
        ("a,b,\n6,4,a\n2,8,b\n", ("a", "b")),
        ("1,2,from\n6,4,1\n2,8,2\n", (1, 2)),
        ("0,1\n6,4\n2,8\n", (0, 1)),
        ("from,to\n" + "a,a\n" * 6 + "a,b\n" * 4 + "b,a\n" * 2 + "b,b\n" * 8, ("a", "b")),
    ],
)
def test_count_layouts_give_the_same_counts(text, states, write_file):
    counts = bc.read_counts(write_file(text), interval=1, unit="year").counts()
    assert counts.loc[list(states), list(states)].to_numpy().tolist() == [[6, 4], [2, 8]]


def test_count_column_with_unknown_name_raises(write_file):
    path = write_file("year,from,to,patients\n1,a,a,6\n1,a,b,4\n2,a,a,7\n2,a,b,3\n")
    with pytest.raises(ValueError, match="could hold counts"):
        bc.read_counts(path, interval=1, unit="year")
