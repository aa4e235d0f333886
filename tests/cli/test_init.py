import re
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from tests.cli.helpers import run_command


def fill_in_examples():
    path = Path("study.toml")
    path.write_text(re.sub(r"(# FILL IN .*\n)# ", r"\1", path.read_text("utf-8")), "utf-8")


@pytest.mark.parametrize(
    ("reader", "text", "missing_keys", "durations"),
    [
        ("visits", "Trial\n\nPatient ID;Date;Stage\n1;2020-01-01;a\n1;2024-01-01;b\n",
         "", [4]),
        ("visits", "PTNUM,age,years,state\n1,50,0,1\n1,52,2,2\n", "", [2]),
        ("visits", "id,t,s\n1,0,1\n1,2,2\n", "unit", [2]),
        ("counts", ",a,b\na,6,4\nb,0,8\n", "unit, interval", [1, 1, 1]),
        ("counts", "6,4\n0,8\n", "unit, interval", [1, 1, 1]),
        ("counts", "from,to,n,gap\na,a,6,2\na,b,4,3\n", "unit", [2, 3]),
        ("waves", "id,s2010,s2014,bmi2010,bmi2014\n1,a,b,20,21\n2,a,a,25,23\n", "", [4, 4]),
        ("waves", "id,state1,age1,state2,age2\n1,a,60,b,63\n2,a,70,a,72\n", "", [3, 2]),
        ("waves", "id,wave0,wave1\n1,a,b\n2,a,a\n", "unit, times", [1, 1]),
        ("episodes", "id,from,to,Tstart,Tstop,status\n1,1,2,0,3,1\n1,1,3,0,3,0\n", "unit", [3]),
        ("events", "id,onset,last,died\n1,2,5,1\n2,,4,0\n", "unit", [2, 3, 4]),
        ("rating_matrix", ",AA,BB,D,NR\nAA,0,5,0,0\nBB,0,0,3,0\n",
         "unit, interval, withdrawn", [1, 1]),
        ("rating_histories",
         "issuer,date,rating\nX,2012-12-31,AA\nX,2014-12-31,BBB\nX,2016-12-31,BB\n",
         "end", [2, 2, 4]),
    ],
)  # fmt: skip
def test_layout_is_recognized(capture_model, reader, text, missing_keys, durations):
    Path("data.csv").write_text(text)
    output = run_command("init", "data.csv").stdout
    assert tomllib.loads(Path("study.toml").read_text())["data"]["reader"] == reader
    assert re.findall(r"Fill in: (.*)\.", output) == ([missing_keys] if missing_keys else [])
    if missing_keys:
        assert "Fill in" in run_command("run", "study.toml").stderr
    fill_in_examples()
    model = capture_model("study.toml", command="run")
    assert model.data.intervals["duration"].tolist() == pytest.approx(durations, abs=0.01)


def test_names_and_labels_stay_text(capture_model):
    label = 'a"\n[decision]\nx = \\ \x7f # ]'
    columns = {"id": [1, 1, 2, 2], "years": [0, 1, 0, 1], "state": ["007", label, "007", "007"]}
    pd.DataFrame(columns | {label: [1, 2, 3, 4]}).to_parquet("it's #1.parquet")
    Path("studies").mkdir()
    run_command("init", "it's #1.parquet", "--output", "studies/s.toml")
    document = tomllib.loads(Path("studies/s.toml").read_text("utf-8"))
    assert document.keys() == {"title", "data", "model", "sampling", "report"}
    assert capture_model("studies/s.toml", command="run").absorbing == (label,)


def test_censoring_code_is_not_taken_for_a_state(capture_model):
    Path("v.csv").write_text("id,age,state\n1,60,1\n1,62,2\n1,63,99\n2,60,2\n2,61,3\n")
    assert "99 for censoring" in run_command("init", "v.csv").stdout
    model = capture_model("study.toml", command="run")
    assert (model.data.censored, model.absorbing) == ({99: (1, 2)}, (3,))


def test_ambiguous_dates_are_named_in_the_study_file():
    Path("v.csv").write_text("id,date,state\n1,01/02/2020,a\n1,03/04/2021,b\n")
    assert "date_format" in run_command("init", "v.csv").stdout
    assert "FILL IN what this error asks for" in Path("study.toml").read_text()


def test_existing_files_are_kept():
    Path("study.toml").write_text("mine")
    assert "--overwrite" in run_command("init", "table.csv").stderr
    assert (
        "data file" in run_command("init", "table.csv", "--output=table.csv", "--overwrite").stderr
    )
    assert Path("study.toml").read_text() == "mine"
