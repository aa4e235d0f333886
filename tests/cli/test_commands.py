import json
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import bayes_ctmc as bc
from bayes_ctmc.cli.output import RESULT_FILES, STUDY_PREAMBLE
from bayes_ctmc.report import context, page
from tests.cases import cohort
from tests.cli.helpers import TABLE, run_command

COUNTS = ["--interval", "1", "--unit", "year"]
VISITS = ["--subject", "id", "--time", "t", "--state", "state", "--unit", "year"]
QUICK = ["--seed", "1", "--draws", "200"]


def test_help_imports_no_numerical_library():
    script = (
        "import sys; from bayes_ctmc.cli import app; app(['fit', '--help'], standalone_mode=False);"
        "print({'pymc', 'numpy', 'numba', 'matplotlib'} & set(sys.modules))"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "--interval" in process.stdout
    assert process.stdout.endswith("set()\n")


def test_demo_writes_all_result_files(tmp_path):
    result = run_command("demo", "--draws", "200")
    assert result.exit_code == 0
    assert {path.name for path in (tmp_path / "asthma-fit").iterdir()} == set(RESULT_FILES)
    verdicts = pd.read_csv("asthma-fit/verdicts.csv", index_col=0)["verdict"]
    assert verdicts["STW -> UTW"] == "determined only in combination"
    assert verdicts["Hex -> TF"] == "set by the prior"
    assert "Warning: " in result.stderr


def test_fit_matches_library_draws(stub_page):
    assert run_command("fit", "table.csv", *COUNTS, *QUICK).exit_code == 0
    model = bc.Model(bc.read_counts("table.csv", interval=1, unit="year"))
    expected = bc.sample(model, random_seed=1, draws=200, progressbar=False).posterior["rate"]
    assert bc.load_posterior("table-fit/posterior.nc").posterior["rate"].equals(expected)
    means = pd.read_csv("table-fit/summary.csv")["mean"]
    assert means.tolist() == pytest.approx(expected.mean(("chain", "draw")).values)


@pytest.mark.parametrize("labels", [(1, 3, 10), (1.0, 2.5, 4.0), ("01", "a->b", "c, d")])
def test_labels_match_file_labels_of_any_type(capture_model, labels):
    frame = cohort()
    frame["state"] = frame["state"].map(dict(zip(("well", "ill", "dead"), labels, strict=True)))
    frame.to_parquet("visits.parquet")
    a, b, c = labels
    model = capture_model(
        "visits.parquet", *VISITS, "--exact-entry", f'"{c}"', "--absorbing", f'"{c}"',
        "--transitions", f'{a}->{b}, "{b} -> {c}"', "--transitions", f"{b}->{a}",
        "--misclassification", f"{a}->{b}",
    )  # fmt: skip
    assert list(model.state_space.transitions) == [(a, b), (b, c), (b, a)]
    assert (model.data.exact_entry, list(model.misclassification)) == ((c,), [(a, b)])


def test_model_options_are_passed_to_model(capture_model):
    frame = cohort()
    frame.loc[1, ["state", "dose"]] = "99", None
    frame.to_csv("visits.csv", sep=";", decimal=",", index=False)
    model = capture_model(
        "visits.csv", *VISITS, "--decimal", ",", "--states", "well,ill,dead", "--exact-entry",
        "dead", "--censored", "99=well,ill", "--covariates", "sex + dose", "--missing", "drop",
        "--change-points", "1,2.5", "--pooling", "centre", "--rate-prior", "0.01,2",
        "--shared-rates", "well->dead,ill->dead", "--at", "sex=1", "--at", "centre=B",
    )  # fmt: skip
    assert (model.data.states, model.data.censored) == (
        ("well", "ill", "dead"),
        {99: ("well", "ill")},
    )
    assert (model.change_points, model.pooling, model.missing) == ((1, 2.5), "centre", "drop")
    assert model.shared_rates == ((("well", "dead"), ("ill", "dead")),)
    assert model.priors.iloc[0][["2.5%", "97.5%"]].tolist() == pytest.approx([0.01, 2])


def test_rating_matrix_is_read_with_row_sizes(capture_model, tmp_path):
    (tmp_path / "m.csv").write_text(",A,B,D,NR\nA,80,10,0,10\nB,10,70,10,10\n")
    model = capture_model("m.csv", *COUNTS, "--row-sizes", "200,50", "--withdrawn", "censor")
    assert model.data.counts().values[:2].tolist() == [[160, 20, 0], [5, 35, 5]]


def test_numeric_sheet_option_is_a_name(capture_model):
    with pd.ExcelWriter("book.xlsx") as book:
        for name, count in {"2020": 60, "0": 70}.items():
            pd.DataFrame([[count, 4], [2, 8]], list("ab"), list("ab")).to_excel(
                book, sheet_name=name
            )
    assert "Choose one with --sheet." in run_command("fit", "book.xlsx", *COUNTS).stderr
    assert capture_model("book.xlsx", *COUNTS, "--sheet", "0").data.counts().loc["a", "a"] == 70


def test_suggested_flags_fix_reader_errors(capture_model, tmp_path):
    text = "id,t,state\n1,01/02/2020,état\n1,03/04/2021,b\n2,01/02/2020,b\n2,05/04/2021,état\n"
    (tmp_path / "v.csv").write_text(text, encoding="cp1252")
    arguments = ["v.csv", *VISITS, "--encoding", "cp1252"]
    assert "--date-format %d/%m/%Y" in run_command("fit", *arguments).stderr
    model = capture_model(*arguments, "--date-format", "%d/%m/%Y")
    assert model.data.intervals["duration"][0] == pytest.approx(427 / 365.25)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv", *COUNTS], "absent.csv: No such file"),
        (["table.csv", "--unit", "year"], "Give --interval"),
        (["table.csv", *COUNTS, "--subject", "id"], "--subject for visit records"),
        (
            ["table.csv", *COUNTS, "--absorbing", "[/red]sheet="],
            "--absorbing: Unknown state '[/red]",
        ),
        (["table.csv", *COUNTS, "--transitions", "well-"], "FROM->TO"),
        (["table.csv", *COUNTS, "--change-points", "soon"], "takes numbers"),
        (["table.csv", *COUNTS, "--at", "sex=1"], "no covariate 'sex'"),
        (["table.csv", *COUNTS, "--horizon", "-1"], "--horizon must be"),
        (["table.csv", *COUNTS, "--start-time", "nan"], "--start-time must be finite"),
        (["table.csv", *COUNTS, "--age", "x", "--no-age"], "--age and --no-age"),
        (["table.csv", *COUNTS, "--draws", "5"], "at least 200 draws"),
        (["table.csv", *COUNTS, "--output", "table.csv"], "not a directory"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(
    capture_model, tmp_path, arguments, message
):
    result = run_command("fit", *arguments)
    assert result.exit_code == 1
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


def test_existing_results_are_rejected_before_sampling(capture_model, tmp_path):
    (tmp_path / "table-fit").mkdir()
    (tmp_path / "table-fit/summary.csv").write_text(TABLE)
    assert "--overwrite" in run_command("fit", "table.csv", *COUNTS).stderr
    result = run_command(
        "fit", "table-fit/summary.csv", *COUNTS, "--output", "table-fit", "--overwrite"
    )
    assert "the data file" in result.stderr
    assert (tmp_path / "table-fit/summary.csv").read_text() == TABLE


def test_overwrite_replaces_only_result_files(stub_page, tmp_path):
    (tmp_path / "report.html").write_text("old")
    assert (
        run_command("fit", "table.csv", *COUNTS, *QUICK, "--output", ".", "--overwrite").exit_code
        == 0
    )
    assert (tmp_path / "report.html").read_text() == "<p>page</p>"
    assert {path.name for path in tmp_path.iterdir()} == {"table.csv", *RESULT_FILES}


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_keeps_previous_results(monkeypatch, tmp_path, signal_number):
    monkeypatch.setattr(page, "render_page", lambda *_, **__: signal.raise_signal(signal_number))
    (tmp_path / "posterior.nc").write_text("old")
    result = run_command("fit", "table.csv", *COUNTS, *QUICK, "--output", ".", "--overwrite")
    assert result.exit_code == 128 + signal_number
    assert {path.name for path in tmp_path.iterdir()} == {"table.csv", "posterior.nc"}
    assert (tmp_path / "posterior.nc").read_text() == "old"


def test_cell_text_is_not_evaluated(stub_page, tmp_path):
    code, frame = "{open('ran','w')}", cohort()
    frame["centre"] = frame["centre"].map(lambda name: code if name == "B" else "a")
    frame["state"] = frame["state"].replace({"well": "=1+1", "ill": "[bold]ill[/]"})
    frame.assign(**{code: code}).to_csv("visits.csv", index=False)
    result = run_command(
        "fit", "visits.csv", *VISITS, *QUICK, "--exact-entry=dead", "--covariates=centre"
    )
    assert result.exit_code == 0 and not (tmp_path / "ran").exists()
    assert "=1+1 -> [bold]ill[/]" in result.stdout
    names = pd.read_csv("visits-fit/verdicts.csv")["parameter"]
    assert names.str.contains(code, regex=False).any() and not names.str.startswith("=").any()


def test_saved_formula_with_call_is_rejected_without_evaluation(tmp_path):
    visits = bc.read_visits(cohort(), subject="id", time="t", state="state", unit="year")
    saved = bc.sample_prior(bc.Model(visits, covariates="sex"), draws=5, random_seed=1)
    formula = json.dumps("sex + I(open('ran', 'w').write('x') + sex)")
    edited = saved.attrs["model"].replace('"text": "sex"', f'"text": {formula}')
    saved.attrs |= {"model": edited, "fingerprint": "edited"}
    saved.to_netcdf("edited.nc", engine="h5netcdf")
    with pytest.raises(ValueError, match="may not contain"):
        bc.load_posterior("edited.nc")
    assert not (tmp_path / "ran").exists()


def test_rating_table_requires_withdrawal_rule(tmp_path):
    (tmp_path / "ratings.csv").write_text(",AA,BBB,D,NR\nAA,180,10,0,10\nBBB,5,160,5,30\n")
    result = run_command("fit", "ratings.csv", *COUNTS)
    assert result.exit_code == 1
    assert "--withdrawn censor" in result.stderr
    options = ["--withdrawn", "censor", "--absorbing", "D", "--rate-prior", "ordered"]
    assert run_command("fit", "ratings.csv", *COUNTS, *options, *QUICK).exit_code == 0
    posterior = bc.load_posterior("ratings-fit/posterior.nc")
    assert bc.model_of(posterior).rate_prior == bc.OrderedPrior()
    assert "Default within one year" in (tmp_path / "ratings-fit" / "report.html").read_text()


def test_censoring_code_may_contain_comma(capture_model):
    frame = cohort(20)
    frame.loc[frame.index[frame["state"] == "ill"][0], "state"] = "alive, unseen"
    frame.to_csv("visits.csv", index=False)
    model = capture_model("visits.csv", *VISITS, "--censored", "alive, unseen=well,ill")
    assert model.data.censored == {"alive, unseen": ("well", "ill")}


@pytest.mark.parametrize(
    ("module", "function", "expected_files"),
    [(page, "render_page", RESULT_FILES[:-1]), (context, "verdicts", RESULT_FILES[:3])],
)
def test_failure_after_sampling_keeps_posterior(monkeypatch, module, function, expected_files):
    output_directory = Path("results")
    output_directory.mkdir()
    for name in RESULT_FILES:
        (output_directory / name).write_text(STUDY_PREAMBLE)
    monkeypatch.setattr(module, function, lambda *_: 1 / 0)
    result = run_command("fit", "table.csv", *COUNTS, *QUICK, "--output=results", "--overwrite")
    assert result.exit_code == 1
    assert f"results holds {', '.join(expected_files)}, but" in result.stderr
    assert "ZeroDivisionError" in result.stderr
    assert {path.name for path in output_directory.iterdir()} == set(expected_files)
    assert bc.load_posterior("results/posterior.nc").posterior.sizes["draw"] == 200


def test_file_created_during_fit_loses_neither_result(monkeypatch):
    def create_conflict(*_):
        Path("table-fit/summary.csv").write_text("unrelated")
        return "page"

    monkeypatch.setattr(page, "render_page", create_conflict)
    result = run_command("fit", "table.csv", *COUNTS, *QUICK)
    (saved_path,) = Path("table-fit").glob(".*/posterior.nc")
    assert result.exit_code == 1
    assert saved_path.parent.name in result.stderr
    assert Path("table-fit/summary.csv").read_text() == "unrelated"


def test_no_age_is_passed_as_false(capture_model):
    cohort().to_csv("visits.csv", index=False)
    assert capture_model("visits.csv", *VISITS, "--covariates=age", "--no-age").age is False


def test_skip_missing_states(capture_model):
    Path("visits.csv").write_text("id,t,state\n1,0,a\n1,1,NA\n1,3,b\n2,0,b\n2,3,a\n")
    assert "--skip-missing-states" in run_command("fit", "visits.csv", *VISITS).stderr
    model = capture_model("visits.csv", *VISITS, "--skip-missing-states")
    assert model.data.intervals["duration"].tolist() == [3, 3]


def test_withdrawal_rules_are_passed_to_reader(capture_model):
    Path("m.csv").write_text(",A,B,D,NR\nA,180,10,0,10\nB,10,50,10,10\n")
    options = {"interval": 1, "unit": "year", "withdrawn": "rescale"}
    expected = bc.read_rating_matrix("m.csv", **options).intervals
    assert capture_model("m.csv", *COUNTS, "--withdrawn=rescale").data.intervals.equals(expected)


def test_report_options_are_passed_to_report():
    cohort().to_csv("visits.csv", index=False)
    model_options = ["--exact-entry=dead", "--change-points=1.5", "--covariates=sex"]
    report_options = ["--start-time=2", "--at=sex=1", "--horizon=7"]
    run_command("fit", "visits.csv", *VISITS, *QUICK, *model_options, *report_options)
    report = Path("visits-fit/report.html").read_text(encoding="utf-8")
    assert "after 7 years, with 95% intervals. Profile: sex = 1, starting at time 2," in report
