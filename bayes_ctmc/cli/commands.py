"""The commands and their options. An option's help panel determines which function receives it."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from .console import handle_errors, print_message

app = typer.Typer(
    help="Fit continuous-time Markov models to panel data, and say which rates can be trusted.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


class OptionGroup:
    """Options that share a help panel."""

    def __init__(self, title: str) -> None:
        self.title = title

    def __call__(self, description: str, metavar: str | None = None, flag: str = "") -> Any:
        flags = [flag] if flag else []
        return typer.Option(*flags, help=description, metavar=metavar, rich_help_panel=self.title)

    def get_values(self, context: typer.Context) -> dict[str, Any]:
        """Return the group's options that are set, by name."""
        panels = {x.name: getattr(x, "rich_help_panel", None) for x in context.command.params}
        return {
            name: value
            for name, value in context.params.items()
            if panels[name] == self.title and value is not False and value not in (None, (), [])
        }


_file = OptionGroup("Any file")
_counts = OptionGroup("Count tables")
_visits = OptionGroup("Visit records")
_model = OptionGroup("Model")
_run = OptionGroup("Fitting and output")

_UNIT_HELP = "The unit of time: day, week, month, quarter or year."
Text = str | None
Texts = list[str] | None
DataFile = Annotated[
    Path, typer.Argument(help="A CSV, workbook, Parquet, Stata, SPSS or SAS file.", metavar="FILE")
]
Sheet = Annotated[Text, _file("A workbook's sheet.", "NAME")]
Decimal = Annotated[Text, _file("The decimal mark, '.' or ','.", "MARK")]
Encoding = Annotated[Text, _file("The text encoding, such as cp1252.", "NAME")]
Overwrite = Annotated[bool, _run("Replace earlier results.", flag="--overwrite")]
Seed = Annotated[int | None, _run("The random seed; by default one is chosen and reported.")]
Draws = Annotated[int, _run("Draws kept from each chain.")]


@app.command(no_args_is_help=True)
def fit(
    context: typer.Context,
    file: DataFile,
    unit: Annotated[str, _file(_UNIT_HELP)],
    states: Annotated[Texts, _file("Every state in order, observed or not.", "A,B,...")] = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    interval: Annotated[Text, _counts("The time that the table spans, or its column.")] = None,
    start: Annotated[Text, _counts("The interval's start time, or its column.")] = None,
    row_sizes: Annotated[Texts, _counts("Row sizes for proportions, or a column.", "N,...")] = None,
    columns: Annotated[Texts, _counts("A long table's columns.", "FROM,TO,COUNT")] = None,
    withdrawn: Annotated[Text, _counts("One of censor, rescale, stay or state.", "RULE")] = None,
    withdrawn_labels: Annotated[Texts, _counts("Their columns, if not NR or WR.", "A,...")] = None,
    subject: Annotated[Text, _visits("The subject's label.", "COLUMN")] = None,
    time: Annotated[Text, _visits("Visit times: numbers in the unit, or dates.", "COLUMN")] = None,
    state: Annotated[Text, _visits("The observed state.", "COLUMN")] = None,
    exact_entry: Annotated[Texts, _visits("States with exact entry times.", "A,...")] = None,
    exact_times: Annotated[bool, _visits("All times are exact.", flag="--exact-times")] = False,
    censored: Annotated[Texts, _visits("A code for a set of states.", "CODE=A,B")] = None,
    scheme: Annotated[Text, _visits("Each row's observation scheme.", "COLUMN")] = None,
    true_state: Annotated[Text, _visits("1 for rows with no misclassification.", "COLUMN")] = None,
    skip_missing_states: Annotated[
        bool, _visits("Skip visits whose state is blank or NA.", flag="--skip-missing-states")
    ] = False,
    ties: Annotated[Text, _visits("For two states at one time: last, or a gap.", "RULE")] = None,
    origin: Annotated[Text, _visits("Time zero: a number, a date or a column.")] = None,
    date_format: Annotated[Text, _visits("Such as %d/%m/%Y, or excel.", "FORMAT")] = None,
    transitions: Annotated[Texts, _model("Those allowed; by default all.", "'A->B,...'")] = None,
    absorbing: Annotated[Texts, _model("States that cannot be left.", "A,...")] = None,
    shared_rates: Annotated[Texts, _model("A group with one rate.", "'A->B,...'")] = None,
    rate_prior: Annotated[Texts, _model("A 95% interval, or 'ordered'.", "LOW,HIGH")] = None,
    covariates: Annotated[Text, _model("A formula, such as 'sex + age'.", "FORMULA")] = None,
    missing: Annotated[
        Literal["error", "drop", "carry_forward"], _model("For a visit that lacks a covariate.")
    ] = "error",
    age: Annotated[Text, _model("A covariate in years that advances.", "COLUMN")] = None,
    no_age: Annotated[bool, _model("No covariate advances with time.", flag="--no-age")] = False,
    change_points: Annotated[Texts, _model("Times at which rates change.", "T,...")] = None,
    misclassification: Annotated[Texts, _model("Possible errors.", "'TRUE->READ,...'")] = None,
    initial: Annotated[Texts, _model("Known initial state probabilities.", "P,...")] = None,
    pooling: Annotated[Text, _model("Groups, such as centres, whose rates vary.", "COLUMN")] = None,
    output: Annotated[Path | None, _run("The directory; by default FILE's name and -fit.")] = None,
    overwrite: Overwrite = False,
    seed: Seed = None,
    draws: Draws = 1000,
    chains: Annotated[int, _run("The number of chains.")] = 4,
    cores: Annotated[int | None, _run("Chains run at once; by default one for each core.")] = None,
    at: Annotated[Texts, _run("A covariate's value in the report's curves.", "NAME=VALUE")] = None,
    start_time: Annotated[float | None, _run("The time at which the curves start.")] = None,
    horizon: Annotated[float | None, _run("The time span of the curves.")] = None,
) -> None:
    """Fit a count table or a visit file, and write the posterior, tables and a report.

    A count table needs --interval. Visit records need --subject, --time and --state.
    """
    with handle_errors(context.params):
        from .options import create_data_table, create_model_table

        reader_options = (group.get_values(context) for group in (_file, _counts, _visits))
        data = create_data_table(file, *reader_options)
        model = create_model_table(_model.get_values(context))
        tables = {"title": file.name, "data": data, "model": model}
        _run_options(context, tables, output or Path(f"{file.stem}-fit"))


@app.command(no_args_is_help=True)
def run(
    file: Annotated[Path, typer.Argument(help="A study file, in TOML.", metavar="FILE")],
    output: Annotated[Path | None, _run("The directory; by default beside FILE.")] = None,
    overwrite: Overwrite = False,
    check: Annotated[bool, _run("Validate the study, and fit nothing.", flag="--check")] = False,
) -> None:
    """Run a study file: data, one or several models, contrasts and a decision analysis."""
    with handle_errors(()):
        from .fitting import check_study, run_study
        from .study.document import Node

        root = Node.from_file(file.expanduser())
        if check:
            check_study(root)
        else:
            run_study(root, output, overwrite=overwrite)


@app.command(no_args_is_help=True)
def init(
    context: typer.Context,
    file: DataFile,
    unit: Annotated[Text, _file(_UNIT_HELP)] = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    interval: Annotated[float | None, _file("The time that a count table spans.")] = None,
    output: Annotated[Path, _run("The study file to write.")] = Path("study.toml"),
    overwrite: Annotated[bool, _run("Replace that file.", flag="--overwrite")] = False,
) -> None:
    """Write a commented study file for a data file, whose layout is recognised."""
    with handle_errors(context.params):
        from .study.template import write_template

        options = _file.get_values(context)
        print_message(write_template(file.expanduser(), output.expanduser(), options, overwrite))


@app.command()
def demo(
    context: typer.Context,
    arm: Annotated[Literal["Seretide", "Fluticasone"], _model("The trial's arm.")] = "Seretide",
    output: Annotated[Path, _run("The output directory.")] = Path("asthma-fit"),
    overwrite: Overwrite = False,
    seed: Seed = 1,
    draws: Draws = 1000,
) -> None:
    """Fit the asthma trial that ships with the package."""
    tables = {
        "title": f"Asthma trial, {arm} arm",
        "data": {"reader": "asthma", "arm": arm},
        "model": {"absorbing": ["TF"]},
    }
    with handle_errors(context.params):
        _run_options(context, tables, output, horizon=12)


def main() -> None:
    """Run the command line."""
    app(prog_name="bayes-ctmc")


def _run_options(
    context: typer.Context, tables: dict[str, Any], output: Path, **defaults: Any
) -> None:
    """Run the study that a command's options describe."""
    from .fitting import run_study
    from .options import create_run_tables
    from .study.document import Node

    options = defaults | _run.get_values(context)
    root = Node(tables | create_run_tables(options))
    run_study(root, output, overwrite=options.get("overwrite", False))
