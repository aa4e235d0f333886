"""Subsets of a result, its attached model, and safe saving."""

import subprocess
import sys
import warnings

import numpy as np
import pytest

import bayes_ctmc as bc
from tests.results.test_migrations import FIXTURES


@pytest.fixture
def posterior():
    return bc.load_posterior(FIXTURES / "ring.nc")


@pytest.mark.parametrize(
    "selection", [{"draw": slice(10, 40)}, {"chain": [1]}, {"draw": [9, 3]}, {"chain": 1}]
)
def test_subset_of_the_posterior_group_is_used(posterior, selection):
    expected = bc.generator(posterior).isel(selection)
    posterior["posterior"] = posterior["posterior"].to_dataset().isel(selection)
    np.testing.assert_array_equal(bc.generator(posterior), expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda draws: draws.isel(draw=slice(50, None)).assign_coords(draw=range(50)),
        lambda draws: draws.stack(sample=("chain", "draw")).isel(sample=slice(20)),
        lambda draws: draws * 2,
        lambda draws: draws.mean("draw"),
    ],
)
def test_changed_posterior_group_is_refused(posterior, change):
    posterior["posterior"] = change(posterior["posterior"].to_dataset())
    with pytest.raises(ValueError, match="no longer matches"):
        bc.generator(posterior)


def test_copies_share_the_model_and_files_do_not_hold_it(posterior, tmp_path):
    model = bc.model_of(posterior)
    assert bc.model_of(posterior.copy(deep=True).isel(draw=slice(5))) is model
    posterior.to_netcdf(tmp_path / "fit.nc")
    assert bc.model_of(bc.load_posterior(tmp_path / "fit.nc")) is not model


def test_population_average_of_a_new_group_is_reproducible():
    posterior, filters = bc.load_posterior(FIXTURES / "combined.nc"), list(warnings.filters)
    quantity = lambda generators: bc.survival(generators, 2, start="well")
    first, second = (
        bc.population_average(posterior, quantity, new_group=True, max_age=80) for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)
    assert warnings.filters == filters


def test_save_posterior_replaces_only_a_posterior(posterior, tmp_path):
    path = tmp_path / "notes.nc"
    path.write_text("notes")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        bc.save_posterior(posterior, path)
    assert path.read_text() == "notes"
    bc.save_posterior(posterior, path, overwrite=True)
    bc.save_posterior(posterior.isel(draw=slice(5)), path)
    assert bc.load_posterior(path).posterior.sizes["draw"] == 5


def test_save_posterior_under_a_file_size_limit_raises_and_leaves_nothing(tmp_path):
    script = f"""
import resource, bayes_ctmc as bc
posterior = bc.load_posterior({str(FIXTURES / "ring.nc")!r})
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
bc.save_posterior(posterior, {str(tmp_path / "fit.nc")!r})
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, "OSError" in process.stderr) == (1, True)
    assert not list(tmp_path.iterdir())
