"""Saving and loading a posterior."""

import os
from pathlib import Path
from typing import Final

import xarray as xr

from ..core.files import write_atomically
from .layout import model_of, upgrade_tree

_ENGINE: Final = "h5netcdf"


def save_posterior(
    posterior: xr.DataTree, path: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Write a posterior to netCDF. A failure leaves any earlier file whole.

    The file holds the model and the data that it used: subjects' labels, times, states and the
    model's covariates. Share it as you would share those.

    Parameters
    ----------
    overwrite : bool
        Whether to replace a file that is not a saved posterior.
    """
    model_of(posterior)
    with write_atomically(path, overwrite=overwrite or _is_saved_posterior(path)) as temporary_path:
        # HDF5 crashes the process when a write fails, so the file is encoded in memory.
        temporary_path.write_bytes(posterior.to_netcdf(engine=_ENGINE))


def _is_saved_posterior(path: str | os.PathLike[str]) -> bool:
    if not (path := Path(path).expanduser()).is_file():
        return False
    try:
        with xr.open_dataset(path, engine=_ENGINE) as root:
            return {"format_version", "model", "fingerprint"} <= root.attrs.keys()
    except OSError, ValueError:
        return False


def load_posterior(path: str | os.PathLike[str]) -> xr.DataTree:
    """Read a posterior that any release saved into memory. Nothing in the file is run as code."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with xr.open_datatree(path, engine=_ENGINE, decode_timedelta=False) as tree:
            posterior = tree.load()
    except OSError as error:
        raise ValueError(f"{path} is not a saved posterior, or is damaged: {error}") from error
    return upgrade_tree(posterior)
