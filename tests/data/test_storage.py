import uuid
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_ctmc as bc
from bayes_ctmc.data.storage import panel_from_dataset, panel_to_dataset


def assert_round_trip(panel, tmp_path):
    dataset = panel_to_dataset(panel)
    assert not {"chain", "draw", "subject", "covariates", "groups"} & {*dataset.dims, *dataset}
    xr.DataTree.from_dict({"data": dataset}).to_netcdf(tmp_path / "p.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "p.nc", engine="h5netcdf") as tree:
        loaded = panel_from_dataset(tree["data"].to_dataset())
    pd.testing.assert_frame_equal(loaded.intervals, panel.intervals)
    pd.testing.assert_frame_equal(loaded.covariates, panel.covariates, check_column_type=False)
    pd.testing.assert_index_equal(loaded.subjects, panel.subjects)
    pd.testing.assert_frame_equal(
        loaded.final_covariates, panel.final_covariates, check_column_type=False
    )
    np.testing.assert_array_equal(loaded.withdrawal_counts, panel.withdrawal_counts, strict=True)
    assert panel_to_dataset(loaded).identical(dataset)
    labels = ("states", "unit", "censored", "exact_entry", "notes", "time_columns")
    for name in (*labels, "has_state_order", "withdrawal_label"):
        assert repr(getattr(loaded, name)) == repr(getattr(panel, name))


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7"],
        [7, 2**60 + 1],
        [7, "7"],
        [uuid.UUID(int=1), uuid.UUID(int=2)],
        [(1, "a"), (1, "b")],
    ],
)
def test_visits_round_trip(ids, tmp_path):
    frame = pd.DataFrame(
        {
            "id": [ids[0]] * 3 + [ids[1]] * 2,
            "t": [0, 1, 2, 0, 1],
            "s": [1, "NA", 2.5, 1, "?"],
            "a/b \n é": ["x", None, "", "ü\0", "NA"],
            3: pd.Categorical(["z", None, "a", "z", "a"], ["z", "q", "a"], ordered=True),
            "chain": [1.5, np.nan, 1, np.inf, 2],
            "band": pd.cut([1, 5, 9, 2, 3], [0, 4, 10]),
            "small": np.int8([1, 2, 3, 4, 5]),
            "grade": pd.Categorical([3, 1, 3, 1, 1], [3, 2, 1]),
            "mixed": pd.Categorical([7, "7", None, 7, 7], ["7", 7]),
            "flag": [True, False, True, True, False],
            "when": pd.to_datetime(["2020-01-01", None, "2021-01-01", "2020-06-01", None]),
            "zoned": pd.date_range("2020-01-01", periods=5, tz="Europe/Paris"),
            "gap": pd.to_timedelta([1, None, 2, 3, 4], unit="D"),
            "none": pd.Series([None] * 5, dtype="str"),
            "nullable": pd.array([1, None, 2, 3, 4], dtype="Int64"),
        }
    )
    options = {"censored": {"?": [1, "NA"]}, "exact_entry": [2.5]}
    panel = bc.read_visits(frame, subject="id", time="t", state="s", unit="year", **options)
    assert_round_trip(panel, tmp_path)


@pytest.mark.parametrize("arm", [None, "Seretide"])
def test_counts_round_trip(arm, tmp_path):
    assert_round_trip(bc.load_asthma(arm), tmp_path)


def test_unknown_format_raises():
    dataset = panel_to_dataset(bc.load_asthma()).assign_attrs(panel='{"format": 99}')
    with pytest.raises(ValueError, match="format 99"):
        panel_from_dataset(dataset)


def test_unserializable_label_raises():
    with pytest.raises(ValueError, match="cannot be saved"):
        panel_to_dataset(replace(bc.load_asthma(), exact_entry=(object(),)))
