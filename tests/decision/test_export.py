import resource
import tempfile
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayes_ctmc as bc
from bayes_ctmc import decision

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")
OPTIONS = {"start": 0, "horizon": 5, "discount": 0.03, "random_seed": 1}


@pytest.mark.parametrize(
    ("suffix", "read"), [("csv", pd.read_csv), ("xlsx", partial(pd.read_excel, engine="openpyxl"))]
)
def test_exports_are_aligned_and_labels_stay_text(posterior, tmp_path, suffix, read):
    treated = decision.Strategy(
        posterior,
        hazard_ratios={(0, 1): decision.Parameter("hr", stats.lognorm(0.2))},
        costs={1: 5},
    )
    analysis = decision.evaluate(
        {"=1+1": treated, "B": decision.Strategy(posterior)}, draws=30, **OPTIONS
    )
    inputs, cost, _, long, _, key = map(
        read, decision.export_analysis(analysis, tmp_path, format=suffix)
    )
    assert list(inputs) == ["rate_0_to_1", "rate_1_to_0", "hr"]
    inputs = inputs.rename(columns=key.set_index("name")["label"])
    assert list(cost) == ["'=1+1" if suffix == "csv" else "=1+1", "B"]
    assert_allclose(cost, analysis.cost)
    assert_allclose(long.pivot(index="sample", columns="strategy", values="cost"), cost)
    decision.export_matrices(
        analysis, tmp_path / f"P.{suffix}", strategy="=1+1", cycle=1, cycle_unit="month"
    )
    table = read(tmp_path / f"P.{suffix}")
    up = inputs["hr"] * inputs["rate[0 -> 1]"]
    down = inputs["rate[1 -> 0]"]
    assert_allclose(table["P[0 -> 1]"], -np.expm1(-(up + down) / 12) * up / (up + down))
    assert table.loc[0, ["unit", "random_seed"]].tolist() == ["month", 1]
    if suffix == "xlsx":
        assert openpyxl.load_workbook(tmp_path / "long.xlsx").active["B2"].data_type == "s"


def test_exported_matrices_match_draws_and_periods(posterior, tmp_path):
    table = decision.export_matrices(posterior, tmp_path / "Q.csv").sort_values("draw")
    assert_allclose(table.filter(like="Q["), bc.generator(posterior).values.reshape(-1, 4))
    rates = bc.piecewise_generator(
        [bc.as_generator([[-r, r], [0, 0]], unit="year") for r in (1, 3)], [0, 1.5]
    )
    table = decision.export_matrices(rates, tmp_path / "P.csv", cycle=1, cycles=3)
    assert_allclose(table["P[0 -> 0]"], np.exp([-1, -2, -3]))


def test_export_analysis_requires_overwrite(tmp_path):
    analysis = decision.Analysis(pd.DataFrame({"A": [10]}), pd.DataFrame({"A": [1]}))
    (tmp_path / "effect.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        decision.export_analysis(analysis, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert len(decision.export_analysis(analysis, tmp_path, overwrite=True)) == 6


@pytest.mark.parametrize("name", ["Q.csv", "Q.xlsx"])
def test_export_matrices_requires_overwrite(tmp_path, name):
    rates = bc.as_generator([[-1, 1], [0, 0]], unit="year")
    path = tmp_path / name
    path.write_bytes(b"unrelated")
    with pytest.raises(FileExistsError):
        decision.export_matrices(rates, path)
    assert path.read_bytes() == b"unrelated"
    decision.export_matrices(rates, path, overwrite=True)
    assert path.read_bytes() != b"unrelated"


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("size_limit", [2_000, 30_000])
def test_file_size_limit_raises_and_leaves_no_file(tmp_path, monkeypatch, suffix, size_limit):
    draws = pd.DataFrame({"A": np.random.default_rng(1).random(1000)})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            decision.export_analysis(
                decision.Analysis(draws, draws), tmp_path / "a/b", format=suffix
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == []


def test_labels_stay_text_under_any_separator(tmp_path):
    labels = ["＝1+1", "a;=1+1;", "b\t@x", 'c;"+1+1', "-1", "a - b"]
    draws = pd.DataFrame(1.0, [0], labels)
    path = decision.export_analysis(decision.Analysis(draws, draws), tmp_path)[1]
    expected = {"'＝1+1", "a;'=1+1;", "b\t'@x", "c;'\"+1+1", "-1", "a - b"}
    assert set(pd.read_csv(path)) == expected
