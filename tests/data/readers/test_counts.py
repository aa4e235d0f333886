import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayes_ctmc as bc
from bayes_ctmc.data.panel import INTERVAL_COLUMNS

STATES = ("well", "très ill", "dead")
COUNTS = [[1210, 60, 3], [88, 641, 13], [0, 0, 0]]
CLEAN = "from,well,très ill,dead\nwell,1210,60,3\ntrès ill,88,641,13\ndead,0,0,0\n"
LONG = "from,to,count\n" + "".join(
    f"{a},{b},{COUNTS[i][j]}\n" for i, a in enumerate(STATES) for j, b in enumerate(STATES)
)
TOTALS = (
    "from,well,très ill,dead,Total\nwell,1210,60,3,1273\ntrès ill,88,641,13,742\n"
    "Total,1298,701,16,2015\n"
)


def read_panel(source, **options):
    return bc.read_counts(source, **{"interval": 1, "unit": "year", **options})


def get_counts(panel):
    return panel.counts().to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        LONG,
        TOTALS,
        TOTALS.replace("Total", "All"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("1210", "1 210"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("1210", '"1,210"'),
        CLEAN.replace("from", ""),
        CLEAN.replace("from,", ""),
        CLEAN.replace("from", "from\\to"),
        CLEAN.replace(",0", ",-"),
        CLEAN.replace("è", "e\u0300", 1),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("dead,0,0,0\n", ""),
        CLEAN.replace("from,well", "From,WELL"),
        "Table 2, moves in 2020\n\n" + CLEAN.replace("\nt", "\n,,,\nt") + "\nSource: a clinic\n",
        ",to,,\n" + CLEAN,
        "Moves by year\n" + LONG.replace("from,to,count", "From,To,N") + "Total,,2015\n",
        "from,dead,très ill,well\nwell,3,60,1210\ntrès ill,13,641,88\ndead,0,0,0\n",
        "well,très ill,dead\n1210,60,3\n88,641,13\n0,0,0\n",
        ' well "très ill" dead\nwell  1210  60 3\n"très ill" 88 641 13\ndead 0 0 0\n',
    ],
)
def test_read_counts_accepts_text_layouts(text, write_file):
    panel = read_panel(write_file(text))
    assert panel.states == STATES
    assert get_counts(panel) == COUNTS


def test_read_counts_accepts_frames_and_binary_files(write_file, write_workbook, tmp_path):
    frame = pd.DataFrame(COUNTS, STATES, STATES)
    frame.to_parquet(tmp_path / "t.parquet")
    rows = [["Moves"], [], ["", *STATES], *([s, *n] for s, n in zip(STATES, COUNTS, strict=True))]
    long = pd.read_csv(write_file(LONG))
    sources = [
        frame,
        frame.reset_index(),
        frame.reset_index(drop=True),
        pl.read_csv(write_file(CLEAN)),
        long,
        long.set_index(["from", "to"]),
        tmp_path / "t.parquet",
        write_file(CLEAN.replace(",", "\t"), "utf-16", "t.txt"),
        write_workbook(notes=[["About these data"]], moves=rows),
    ]
    for source in sources:
        panel = read_panel(source)
        assert (panel.states, get_counts(panel)) == (STATES, COUNTS)
        assert panel.intervals.dtypes.astype(str).to_dict() == INTERVAL_COLUMNS


def test_read_counts_requires_sheet_for_two_tables(write_workbook):
    path = write_workbook(a=[[1, 2], [3, 4]], b=[[5, 6], [7, 8]])
    with pytest.raises(ValueError, match="sheet="):
        read_panel(path)
    assert get_counts(read_panel(path, sheet="b")) == [[5, 6], [7, 8]]


@pytest.mark.parametrize(
    ("a", "b", "states"),
    [("10", "3", (10, 3)), ("007", "7", ("007", "7")), ("NA", "None", ("NA", "None"))],
)
def test_labels_preserve_order_and_type(a, b, states, write_file):
    for text in (f",{a},{b}\n{a},6,4\n{b},2,8\n", f"from,to,n\n{a},{b},4\n{b},{b},8\n"):
        assert repr(read_panel(write_file(text)).states) == repr(states)


def test_integer_and_text_labels_are_aligned(write_file):
    path = write_file("from,1,0,10\n0,4,6,0\n1,8,2,1\n")
    for source in (path, pd.read_csv(path), pd.read_csv(path, index_col=0)):
        panel = read_panel(source)
        assert (panel.states, get_counts(panel)[:2]) == ((0, 1, 10), [[6, 4, 0], [2, 8, 1]])


def test_states_align_by_index_or_label(write_file):
    assert read_panel(np.array(COUNTS)).states == (0, 1, 2)
    assert get_counts(read_panel(COUNTS[:2], states=STATES)) == COUNTS
    panel = read_panel(write_file(CLEAN), states=["lost", *STATES[::-1]])
    assert get_counts(panel)[3] == [0, 3, 60, 1210]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([[5, -1], [1, 1]], "-1 from 0 to 1: a count cannot be negative"),
        ([[0.6, 0.4], [0.2, 0.8]], "row_sizes"),
        ([[33.33] * 3] * 3, "row_sizes"),
        ([[5, np.nan], [1, 1]], "nothing from 0 to 1"),
        ([[5, np.inf], [1, 1]], "cannot exceed"),
        ([[0, 0], [0, 0]], "no count above zero"),
        ([[1, 2], [3]], "equal length"),
        ([[6, 4, 10], [2, 8, 10], [8, 12, 20]], "looks like totals"),
        ([[6, 4, 10], [2, 8, 10]], "looks like totals"),
        (np.ones((300, 300)), "limit is 200"),
        (",a,b\na,60%,40%\nb,20%,80%\n", "percentage"),
        (TOTALS.replace("742", "743"), "not the sum"),
        (TOTALS.replace("Total", "Suma"), "looks like totals"),
        (CLEAN.replace("641", "641*"), r"Row 3 has '641\*' from 'très ill' to 'très ill'"),
        (CLEAN.replace("\nwell", "\nwel"), "Only the rows have 'wel'"),
        (CLEAN.replace("\ndead", "\nwell"), "'well' appears twice"),
        (CLEAN.replace("from", "to\\from"), "Transpose"),
        (CLEAN.replace(",", ";").replace("1210", "1.210"), "decimal="),
        (CLEAN.replace("641,13", "641"), "Row 3 has nothing"),
        (CLEAN.split("\n", 1)[1], "header row"),
        (LONG.replace("641", "6.5"), "Row 6 has '6.5'"),
        ("", "empty"),
        ("1,60,40\n2,20,80\n", "looks like labels"),
        ("0,1,2\n1,60,40\n2,20,80\n", "looks like labels"),
        ("a,b,k\n1,1,5\n1,2,6\n2,1,7\n2,2,8\n", "columns="),
    ],
)
def test_invalid_input_error_names_cause(source, message, write_file):
    with pytest.raises(ValueError, match=message):
        read_panel(write_file(source) if isinstance(source, str) else source)


@pytest.mark.parametrize("interval", [0, -1, np.nan, np.inf, "1", None, True])
def test_read_counts_rejects_invalid_interval(interval):
    with pytest.raises(ValueError, match="interval= must be a positive number"):
        read_panel(COUNTS, interval=interval)


def test_proportions_round_to_row_sizes(write_file):
    assert get_counts(read_panel([[33.33] * 3] * 3, row_sizes=[300, 30, 0]))[:2] == [
        [100] * 3,
        [10] * 3,
    ]
    assert sum(get_counts(read_panel([[33.33] * 3] * 3, row_sizes=100))[0]) == 100
    assert get_counts(read_panel([[0.6, 0.4], [0.2, 0.8]], row_sizes={1: 5, 0: 10})) == [
        [6, 4],
        [1, 4],
    ]
    path = write_file("from;n;a;b;Total\na;200;60,5 %;39,5 %;100 %\nb;10;20 %;80 %;100 %\n")
    assert get_counts(read_panel(path, row_sizes="n")) == [[121, 79], [2, 8]]
    with pytest.raises(ValueError, match="adds up to 90, not 100"):
        read_panel([[60, 30], [20, 80]], row_sizes=[50, 50])
    with pytest.raises(ValueError, match="for row 1"):
        read_panel([[60, 40], [20, 80]], row_sizes={0: 50})


def test_long_table_reads_covariates_and_times(write_file):
    path = write_file("a,b,k,gap,year,sector\n1,2,5,0.5,2001,x\n1,1,0,1,2001,x\n2,1,7,2,2002,y\n")
    options = {"interval": "gap", "start": "year", "covariates": {"arm": "A"}}
    panel = read_panel(path, columns=("a", "b", "k"), **options)
    rows = panel.intervals[["start", "duration", "weight", "origin_row"]].to_numpy().tolist()
    assert rows == [[2001, 0.5, 5, 2], [2002, 2, 7, 4]]
    assert panel.covariates.to_dict("list") == {"sector": ["x", "y"], "arm": ["A", "A"]}


def test_conflicting_interval_column_raises(write_file):
    with pytest.raises(ValueError, match="interval='interval'"):
        read_panel(write_file("from,to,n,interval\n1,2,5,1\n1,2,5,4\n"))


def test_reference_tables_match_pandas(reference):
    for name in ("sp2000", "asthma_seretide"):
        expected = pd.read_csv(reference / f"{name}.csv", index_col=0)
        assert get_counts(read_panel(reference / f"{name}.csv")) == expected.to_numpy().tolist()


def test_ambiguous_workbook_text_requires_decimal(write_workbook):
    path = write_workbook(moves=[["", "a", "b"], ["a", "1.000", 4], ["b", 2, 8]])
    with pytest.raises(ValueError, match="decimal="):
        read_panel(path)
    assert get_counts(read_panel(path, decimal=",")) == [[1000, 4], [2, 8]]
