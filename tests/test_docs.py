"""The manual's examples and the worked studies run."""

import pkgutil
import re
import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE_PATTERN = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@pytest.fixture(autouse=True)
def restore_display_options():
    with pd.option_context("display.float_format", None):
        yield


def extract_examples(page):
    return EXAMPLE_PATTERN.findall(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", list(filter(extract_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(extract_examples(page)), page.name, "exec"), {"__name__": "example"})
    assert "Traceback" not in capsys.readouterr().err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#\s]+)", EXAMPLE_PATTERN.sub("", page.read_text(encoding="utf-8"))
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_documented_thresholds_match_the_constants():
    page = (ROOT / "docs" / "method.md").read_text(encoding="utf-8")
    rows = re.findall(r"\| ([\d.]+) \| `([\w.]+)` \|", page)
    documented = {name: float(value) for value, name in rows}
    assert documented
    assert documented == {name: pkgutil.resolve_name(f"bayes_ctmc.{name}") for name in documented}


def test_api_reference_matches_docstrings():
    expected = runpy.run_path(ROOT / "docs" / "build_api.py")["render_page"]()
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == expected, (
        "run docs/build_api.py"
    )


@pytest.mark.parametrize(
    ("study", "expected_text"),
    [
        ("asthma", "Fluticasone"),
        ("aliasing", "aliased"),
        ("progression", "imulated"),
        ("cost_effectiveness", "llustrative"),
        ("credit", "imulated"),
        ("ageing", "imulated"),
    ],
)
def test_studies_run(study, expected_text, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [study])
    runpy.run_path(str(ROOT / "models" / f"{study}.py"), run_name="__main__")
    assert expected_text in capsys.readouterr().out
