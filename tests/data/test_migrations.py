from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from bayes_ctmc.data.storage import panel_from_dataset

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_1"


def load_dataset(path):
    return xr.load_dataset(path, group="constant_data", engine="h5netcdf")


@pytest.mark.parametrize("path", sorted(FIXTURE_DIRECTORY.glob("*.nc")), ids=lambda path: path.stem)
def test_format_1_intervals_match_stored_variables(path):
    dataset = load_dataset(path)
    panel = panel_from_dataset(dataset)
    for name, column in panel.intervals.rename(columns={"subject": "subject_position"}).items():
        np.testing.assert_array_equal(column.to_numpy(), dataset[name].to_numpy(), strict=True)
    assert len(panel.covariates) == len(panel.intervals)
    assert panel.has_state_order
    assert panel.withdrawal_label is None


def test_format_1_keeps_int8_and_has_no_final_covariates():
    panel = panel_from_dataset(load_dataset(FIXTURE_DIRECTORY / "small_integers.nc"))
    (name,) = panel.covariates.select_dtypes("int8").columns
    np.testing.assert_array_equal(np.isnan(panel.get_end_values(name)), panel.is_last_interval)
