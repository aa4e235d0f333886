from typer.testing import CliRunner

from bayes_ctmc import cli

TABLE = ",well,ill\nwell,60,40\nill,20,80\n"


def run_command(*arguments):
    return CliRunner().invoke(cli.app, list(arguments), catch_exceptions=False)
