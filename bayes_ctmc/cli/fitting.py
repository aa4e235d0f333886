"""The steps of a run: validate, sample, save and report."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bayes_ctmc as bc

from .. import decision
from ..decision.scenarios import summarize_decision
from ..decision.table_files import write_tables
from ..report.ageing import LifeExpectancies
from ..report.comparison import FitComparison
from ..report.context import ReportContext
from ..report.page import write_page
from ..results.model_summary import ModelSummary
from . import output, summaries
from .console import print_message
from .study.data import list_file_nodes, resolve_path
from .study.decisions import DecisionPlan
from .study.document import Node
from .study.plan import Study, validate_tables


def check_study(root: Node) -> None:
    """Validate a study and describe its data, without sampling."""
    validate_tables(root)
    study = Study.from_document(root)
    for name in study.models:
        _print_model(study, name)
    print_message("The study is valid.")


def run_study(root: Node, output_directory: Path | None, *, overwrite: bool) -> None:
    """Fit a study and write its results. A failure after sampling keeps the posteriors."""
    validate_tables(root)
    output_directory = (output_directory or _get_default_directory(root)).expanduser()
    inputs = [resolve_path(node) for node in list_file_nodes(root.table["data"])]
    if root.file is not None:
        inputs.append(root.file)
    failure = None
    with output.stage_results(output_directory, overwrite=overwrite, inputs=inputs) as directory:
        study = Study.from_document(root)
        (directory / output.STUDY_FILE).write_text(study.format_toml(output_directory), "utf-8")
        try:
            posteriors = {name: _fit_model(study, name, directory) for name in study.models}
            print_message("Checking the fit and writing the report", stderr=True)
            paragraphs = list(_write_results(study, posteriors, directory))
        except Exception as error:
            if not any(directory.rglob(output.POSTERIOR_FILE)):
                raise
            failure = error
        file_names = ", ".join(dict.fromkeys(x.name for x in output.list_results(directory)))
    if failure is not None:
        raise ValueError(
            f"{output_directory} holds {file_names}, but the next step failed with "
            f"{type(failure).__name__}: {failure}"
        ) from failure
    report_path = output_directory / output.REPORT_FILE
    paragraphs.append(f"Wrote {output_directory}. Open {report_path} in a browser.")
    print_message("\n\n".join(paragraphs))


def _get_default_directory(root: Node) -> Path:
    if "output" in root.value:
        return resolve_path(root.table["output"])
    file = root.file or Path(output.STUDY_FILE)
    return file.with_name(f"{file.stem}-fit")


def _print_model(study: Study, name: str) -> None:
    summary = ModelSummary.from_model(study.models[name])
    model_notes = [note for note in summary.notes if note not in summary.fitted_data.notes]
    if name:
        print_message(name, style="bold")
    print_message("\n".join([repr(summary.fitted_data), *model_notes, ""]))


def _fit_model(study: Study, name: str, directory: Path) -> Any:
    _print_model(study, name)
    posterior = study.sample_model(name)
    directory /= output.create_fit_directories(list(study.models))[name]
    directory.mkdir(parents=True, exist_ok=True)
    bc.save_posterior(posterior, directory / output.POSTERIOR_FILE)
    return posterior


def _write_results(study: Study, posteriors: dict[str, Any], directory: Path) -> Iterator[str]:
    """Write every table and page, and yield the paragraphs to print."""
    fit_directories = output.create_fit_directories(list(posteriors))
    comparison = FitComparison(posteriors, study.report)
    for name, context in comparison.contexts.items():
        title = f"{study.title}: {name}" if name else study.title
        _write_fit(context, directory / fit_directories[name], title)
        yield "\n".join(filter(None, [name, summaries.format_fit(context)]))
    if len(posteriors) > 1:
        write_tables({directory / "comparison.csv": comparison.table})
        if comparison.contrasts is not None:
            write_tables({directory / "contrasts.csv": comparison.contrasts.table})
        links = {name: (x / output.REPORT_FILE).as_posix() for name, x in fit_directories.items()}
        write_page(comparison, directory / output.REPORT_FILE, title=study.title, links=links)
        yield summaries.format_comparison(comparison)
    if study.decision is not None:
        print_message("Evaluating the decision", stderr=True)
        yield _write_decision(study.decision, posteriors, directory, study.title)


def _write_fit(context: ReportContext, directory: Path, title: str) -> None:
    write_tables({directory / "summary.csv": context.arviz_summary})
    write_tables({directory / "verdicts.csv": context.verdicts})
    write_tables({directory / "modes.csv": context.modes})
    if context.contrasts is not None:
        write_tables({directory / "contrasts.csv": context.contrasts.table})
    if isinstance(context.life_expectancies, LifeExpectancies):
        write_tables({directory / "life_expectancy.csv": context.life_expectancies.table})
    write_page(context, directory / output.REPORT_FILE, title=title)


def _write_decision(
    plan: DecisionPlan, posteriors: dict[str, Any], directory: Path, title: str
) -> str:
    analysis = plan.evaluate(posteriors)
    table = summarize_decision(analysis, plan.threshold)
    write_tables({directory / "decision.csv": table})
    decision.export_analysis(analysis, directory / output.PSA_DIRECTORY)
    bc.write_report(
        analysis,
        directory / "decision.html",
        title=title,
        threshold=plan.threshold,
        scenarios=plan.scenarios or None,
        random_seed=plan.settings["random_seed"],
    )
    return summaries.format_decision(table, plan.threshold)
