"""The notebooks run from top to bottom, and are committed with clean outputs."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).resolve().parents[1] / "notebooks").glob("*.ipynb"))
LOCAL_PATH_PATTERN = re.compile(r"site-packages|/(home|Users|tmp|work|root)/")
parametrize_notebooks = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def get_cells(notebook, kind):
    return [cell for cell in notebook.cells if cell.cell_type == kind]


def get_outputs(notebook):
    return [output for cell in get_cells(notebook, "code") for output in cell.outputs]


def count_figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in get_outputs(notebook))


def test_notebooks_are_numbered_consecutively():
    assert [path.name[0] for path in NOTEBOOKS] == list("12345678")


@parametrize_notebooks
def test_stored_outputs_have_no_errors_or_local_paths(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in get_cells(notebook, "code")]
    assert counts == list(range(1, len(counts) + 1))
    assert count_figures(notebook) > 0
    for output in get_outputs(notebook):
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
        text = {kind: value for kind, value in output.get("data", {}).items() if "text" in kind}
        assert not LOCAL_PATH_PATTERN.search(f"{output.get('text')} {text}")
    for cell in get_cells(notebook, "markdown"):
        for link in re.findall(r"\]\(([^)]+)\)", cell.source):
            assert (path.parent / link).exists()


@parametrize_notebooks
def test_notebook_runs_and_leaves_no_files(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # let the kernel draw inline, as for a user
    notebook = nbformat.read(path, as_version=4)
    expected_count = count_figures(notebook)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert count_figures(notebook) == expected_count
    assert not list(tmp_path.iterdir())
