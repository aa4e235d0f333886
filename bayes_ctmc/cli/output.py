"""The output directory, which never mixes the files of two runs."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..decision.table_files import create_directory

POSTERIOR_FILE = "posterior.nc"
REPORT_FILE = "report.html"
STUDY_FILE = "study.toml"
# A study file that starts with this text was written by a run, and a later run may replace it.
STUDY_PREAMBLE = "# This study was run by bayes-ctmc"
FITS_DIRECTORY = "fits"
PSA_DIRECTORY = "psa"
RESULT_FILES = (STUDY_FILE, POSTERIOR_FILE, "summary.csv", "verdicts.csv", "modes.csv", REPORT_FILE)
_FIT_FILES = (*RESULT_FILES[1:], "contrasts.csv", "life_expectancy.csv")
_PSA_TABLES = ("parameters", "cost", "effect", "long", "settings", "key")
_RESULT_PATTERNS = (
    STUDY_FILE,
    *_FIT_FILES,
    "comparison.csv",
    "decision.csv",
    "decision.html",
    *(f"{FITS_DIRECTORY}/*/{name}" for name in _FIT_FILES),
    *(f"{PSA_DIRECTORY}/{name}.csv" for name in _PSA_TABLES),
)


def create_fit_directories(names: Sequence[str]) -> dict[str, Path]:
    """Return each fit's relative directory, with a name that any file system accepts."""
    if len(names) == 1:
        return {names[0]: Path()}
    stems = (re.sub(r"\W+", "-", name)[:40].strip("-") for name in names)
    return {
        name: Path(FITS_DIRECTORY, f"{number}-{stem}".rstrip("-"))
        for number, (name, stem) in enumerate(zip(names, stems, strict=True), 1)
    }


def list_results(directory: Path) -> list[Path]:
    """Return the relative paths in `directory` that have the name of a result."""
    paths = (path for pattern in _RESULT_PATTERNS for path in sorted(directory.glob(pattern)))
    return [path.relative_to(directory) for path in paths]


def is_same_file(path: Path, others: Iterable[Path]) -> bool:
    """Return whether `path` exists and is one of `others`, under any name."""
    return path.exists() and any(other.exists() and path.samefile(other) for other in others)


@contextmanager
def stage_results(directory: Path, *, overwrite: bool, inputs: Sequence[Path]) -> Iterator[Path]:
    """Yield a staging directory, whose files replace the results in `directory` on success."""
    _validate_directory(directory, overwrite, inputs)
    with create_directory(directory):
        staging_directory = Path(tempfile.mkdtemp(prefix=".staging-", dir=directory))
        try:
            yield staging_directory
        except BaseException:
            shutil.rmtree(staging_directory)
            raise
    new_results = list_results(staging_directory)
    try:
        _validate_directory(directory, overwrite, inputs)
        _move_results(staging_directory, directory, new_results)
    except KeyboardInterrupt:
        _move_results(staging_directory, directory, new_results)
        raise
    except OSError as error:
        raise OSError(f"{error} The new results are in {staging_directory}.") from error


def _validate_directory(directory: Path, overwrite: bool, inputs: Sequence[Path]) -> None:
    remedy = "Choose another directory with --output"
    if directory.exists() and not directory.is_dir():
        raise NotADirectoryError(f"{directory} is not a directory. {remedy}.")
    paths = [directory / name for name in list_results(directory)]
    for path in paths:
        if path.is_dir():
            raise FileExistsError(f"{path} is a directory. {remedy}.")
        if is_same_file(path, inputs):
            role = "study" if path.name == STUDY_FILE else "data"
            raise FileExistsError(f"{path} is the {role} file. {remedy}.")
        if path.name == STUDY_FILE and not _is_written_by_run(path):
            raise FileExistsError(f"{path} was not written by an earlier run. {remedy}.")
    if paths and not overwrite:
        raise FileExistsError(f"{paths[0]} exists. {remedy}, or replace it with --overwrite.")


def _is_written_by_run(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(STUDY_PREAMBLE.encode())


def _move_results(source: Path, destination: Path, new_results: list[Path]) -> None:
    """Move `new_results`, and delete an earlier run's others. A second call resumes the work."""
    for name in set(list_results(destination)) - set(new_results):
        (destination / name).unlink()
        for parent in name.parents[:-1]:
            with suppress(OSError):
                os.rmdir(destination / parent)
    for name in new_results:
        if (source / name).exists():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            if (destination / name).exists():
                shutil.copymode(destination / name, source / name)
            (source / name).replace(destination / name)
    shutil.rmtree(source, ignore_errors=True)
