import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from tests.results.posterior_cases import FORMAT_1, PROFILE, fit_all_options, save_and_load

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@pytest.fixture(scope="module")
def full_posterior():
    return fit_all_options()


def test_saved_posterior_round_trips(full_posterior, tmp_path):
    before, generator = bc.model_of(full_posterior), bc.generator(full_posterior, at=PROFILE)
    again = save_and_load(full_posterior, tmp_path / "fit.nc")
    theta = full_posterior["unconstrained_posterior/theta"].values
    assert again.identical(full_posterior)
    assert bc.model_of(again) is not before
    assert NumbaDensity(bc.model_of(again)).compute_log_density(theta) == pytest.approx(
        NumbaDensity(before).compute_log_density(theta), rel=1e-12
    )
    xr.testing.assert_allclose(bc.generator(again, at=PROFILE), generator)
    assert b"private" not in (tmp_path / "fit.nc").read_bytes()


def test_format_1_loads_in_a_new_process():
    script = (
        f"import bayes_ctmc as bc; fit = bc.load_posterior({str(FORMAT_1)!r}); "
        f"print(bc.generator(fit, at={PROFILE})[0, 0, 1, 0, 1].item())"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    # Computed by version 0.1.0, which wrote the file.
    assert float(result.stdout) == pytest.approx(0.6271879422544542)


def test_failed_save_preserves_the_existing_file(full_posterior, tmp_path):
    bc.save_posterior(full_posterior, tmp_path / "fit.nc")
    earlier, broken = (tmp_path / "fit.nc").read_bytes(), full_posterior.copy()
    broken["sample_stats"]["unsaveable"] = ("x", np.array([object()]))
    with pytest.raises((ValueError, TypeError)):
        bc.save_posterior(broken, tmp_path / "fit.nc")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]


def test_load_rejects_unsupported_files(full_posterior, tmp_path):
    (tmp_path / "text.nc").write_text("a,b")
    with pytest.raises(ValueError, match="not a saved posterior"):
        bc.load_posterior(tmp_path / "text.nc")
    later = full_posterior.copy()
    later.attrs["format_version"] = 99
    later.to_netcdf(tmp_path / "later.nc")
    with pytest.raises(ValueError, match="Upgrade"):
        bc.load_posterior(tmp_path / "later.nc")
