"""A failed check reaches the report, the command's output and decision analyses."""

import pytest
from typer.testing import CliRunner

import bayes_ctmc as bc
from bayes_ctmc.cli.commands import app


def test_failed_check_reaches_command_report_and_decision(tmp_path):
    path = tmp_path / "counts.csv"
    path.write_text(
        "from,to,n,years\nalive,alive,900,1\nalive,dead,100,1\nalive,alive,900,10\nalive,dead,100,10\n"
    )
    options = (
        "--unit year --interval years --columns from,to,n --absorbing dead --draws 100 --seed 1"
    )
    output = tmp_path / "fit"
    result = CliRunner().invoke(app, ["fit", str(path), *options.split(), "--output", str(output)])
    assert result.exit_code == 0, result.output
    assert "- Counts by table (" in result.stdout
    assert "The model does not reproduce the data." in (output / "report.html").read_text()

    posterior = bc.load_posterior(output / "posterior.nc")
    strategy = bc.decision.Strategy(posterior, costs={"alive": 1}, utilities={"alive": 1})
    with pytest.warns(bc.FitWarning, match=r"'usual' fails bc\.check_fit.*Counts by table"):
        bc.decision.evaluate({"usual": strategy}, start="alive", horizon=5, discount=0)
