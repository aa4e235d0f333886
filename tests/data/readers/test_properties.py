import os

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_ctmc as bc
from bayes_ctmc.data.panel import INTERVAL_COLUMNS

fast_settings = settings(
    max_examples=int(os.environ.get("EXAMPLES", "40")),
    derandomize=True,
    deadline=None,
    database=None,
)
WORDS = ["", "0", "1", "2", "007", "-1", "1.5", "1,234", "1e400", "50%", "-", "NA", "A", "B", "D"]
WORDS += ["NR", "Total", "from", "to", "n", '"', " ", "é", "2020-01-02", "3/4/2020", "13 Jan 20"]
cell = st.sampled_from(WORDS) | st.integers(0, 3).map(str)
value = cell | st.integers(-1, 3) | st.floats() | st.none() | st.dates() | st.booleans()
READERS = [
    lambda source: bc.read_counts(source, interval=1, unit="year"),
    lambda source: bc.read_counts(source, interval=1, unit="year", row_sizes=10),
    lambda source: bc.read_rating_matrix(source, interval=1, unit="year", withdrawn="stay"),
    lambda source: bc.read_visits(source, subject="from", time="n", state="to", unit="year"),
    lambda source: bc.read_rating_histories(
        source, issuer="from", date="n", rating="to", end=5, withdrawn="censor"
    ),
]


def assert_valid(panel):
    intervals = panel.intervals
    assert intervals.dtypes.astype(str).to_dict() == INTERVAL_COLUMNS
    assert len(intervals) == len(panel.covariates) > 0
    assert np.isfinite(intervals["duration"]).all()
    assert (intervals[["duration", "weight"]] > 0).all(axis=None)
    assert intervals[["origin", "destination"]].isin(range(len(panel.codes))).all(axis=None)
    assert repr(panel).startswith("Panel")


def assert_result_or_clear_error(source):
    for reader in READERS:
        try:
            panel = reader(source)
        except ValueError as error:
            # A clear error is one that this package wrote, and not a library's.
            trace = error.__traceback__
            while trace.tb_next:
                trace = trace.tb_next
            assert trace.tb_frame.f_globals["__name__"].startswith("bayes_ctmc")
            assert str(error).endswith(".")
        else:
            assert_valid(panel)


@fast_settings
@given(
    st.sampled_from([[], ["from", "to", "n"], ["", "A", "B"], ["from", "to", "n", "x"]]),
    st.lists(st.lists(cell, min_size=3, max_size=3) | st.lists(cell, max_size=5), max_size=4),
    st.sampled_from(",;\t "),
)
def test_any_text_returns_panel_or_package_error(tmp_path_factory, header, rows, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("\n".join(separator.join(row) for row in [header, *rows]), encoding="utf-8")
    assert_result_or_clear_error(path)


@fast_settings
@given(st.binary(max_size=40), st.sampled_from(["csv", "xlsx", "parquet"]))
def test_any_bytes_return_panel_or_package_error(tmp_path_factory, data, extension):
    path = tmp_path_factory.getbasetemp() / f"any.{extension}"
    path.write_bytes(data)
    assert_result_or_clear_error(path)


@fast_settings
@given(
    st.sampled_from([None, ["from", "to", "n"], ["", "A", "B"]]),
    st.lists(st.lists(value, min_size=3, max_size=3), max_size=4),
)
def test_any_frame_returns_panel_or_package_error(columns, rows):
    assert_result_or_clear_error(pd.DataFrame(rows, columns=columns))


@fast_settings
@given(st.integers(0, 10_000), st.sampled_from([None, "censor", "stay", "state"]))
def test_result_is_invariant_to_row_order(seed, withdrawn):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"id": rng.integers(4, size=30), "t": rng.integers(20, size=30)})
    frame["s"] = rng.choice(["A", "B", "D", "NR"], 30)
    frame = frame.drop_duplicates(None if withdrawn else ["id", "t"]).assign(x=lambda f: f.index)

    def read_panel(rows):
        if withdrawn is None:
            return bc.read_visits(rows, subject="id", time="t", state="s", unit="day")
        options = {"end": 18, "withdrawn": withdrawn}
        return bc.read_rating_histories(rows, issuer="id", date="t", rating="s", **options)

    ordered, shuffled = read_panel(frame), read_panel(frame.sample(frac=1, random_state=seed))
    assert_valid(ordered)
    assert (ordered.states, ordered.notes) == (shuffled.states, shuffled.notes)
    pd.testing.assert_frame_equal(ordered.intervals, shuffled.intervals)
    pd.testing.assert_frame_equal(ordered.covariates, shuffled.covariates)
