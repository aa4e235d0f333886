"""A whole study, validated as far as it can be before sampling."""

import copy
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

import bayes_ctmc as bc

from ...core.errors import InputError, Option
from ...core.seeds import resolve_seed
from ...diagnostics.identifiability.estimands import MIN_DRAWS
from ...fitting.sampling import sample
from ...report.options import ReportOptions
from ...results.fit_result import FitResult
from ...results.model_summary import ModelSummary
from ..output import STUDY_PREAMBLE
from .data import list_file_nodes, read_datasets, resolve_path
from .decisions import DecisionParser, DecisionPlan
from .document import Node, locate_errors
from .models import create_model, list_model_options
from .profiles import parse_profile
from .signatures import get_parameters, get_values, validate_keys, validate_options, validate_type

TABLES = ("title", "output", "data", "model", "models", "sampling", "report", "decision")
_SAMPLING_PARAMETERS = get_parameters(sample, ["model", "executor", "progressbar"])
_VALIDATION_DRAWS = 101


@dataclass(frozen=True)
class Study:
    """The models to fit by name, and the options for sampling and output. A lone model is ""."""

    root: Node
    title: str
    models: dict[str, Any]
    sampling: dict[str, Any]
    report: ReportOptions
    decision: DecisionPlan | None

    @classmethod
    def from_document(cls, root: Node) -> Study:
        """Read the data, and create and validate the models, profiles and decision."""
        sampling = _parse_sampling(root.get_table("sampling"))
        title = validate_type(root.table["title"], str).value if "title" in root.value else None
        models = _create_models(root)
        summaries = {name: ModelSummary.from_model(model) for name, model in models.items()}
        report = _parse_report(root, summaries)
        plan = None
        if "decision" in root.value:
            states = list(dict.fromkeys(state for x in summaries.values() for state in x.states))
            covariates = {name: x.fitted_data.covariates for name, x in summaries.items()}
            parser = DecisionParser(root.table["decision"], states, covariates)
            plan = parser.parse_plan(sampling["random_seed"])
            _validate_decision(plan, models)
        return cls(root, title or (root.file or Path()).stem, models, sampling, report, plan)

    def sample_model(self, name: str) -> Any:
        """Return the posterior of the model `name`."""
        table = self.root.get_table("sampling")
        with locate_errors(table, table.table):
            return bc.sample(self.models[name], **self.sampling)

    def format_toml(self, directory: Path) -> str:
        """Return the study file that gives the same draws when it is run from `directory`."""
        document = {"title": self.title} | copy.deepcopy(self.root.value)
        document.pop("output", None)
        document["sampling"] = self.sampling
        for node in list_file_nodes(self.root.table["data"]):
            table = document
            for key in node.path[:-1]:
                table = table[key]
            table["file"] = format_relative_path(resolve_path(node), directory)
        comment = f"{STUDY_PREAMBLE} {bc.__version__}. To repeat it: bayes-ctmc run study.toml"
        return f"{comment}\n\n{tomli_w.dumps(document)}"


def format_relative_path(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory`, or absolute if they share only a root."""
    path = path.parent.resolve() / path.name
    directory = directory.resolve()
    if path.parts[:2] != directory.parts[:2]:
        return path.as_posix()
    return Path(os.path.relpath(path, directory)).as_posix()


def validate_tables(root: Node) -> None:
    """Reject an unknown table, and a study without data."""
    validate_keys(root.table, TABLES)
    if "data" not in root.value:
        raise root.create_error("Add a [data] table, or write a study file with bayes-ctmc init.")


def _parse_sampling(table: Node) -> dict[str, Any]:
    """Return the arguments of `sample`, with the seed and the defaults that fix the draws."""
    options = validate_options(table, table.table, _SAMPLING_PARAMETERS)
    defaults = {name: _SAMPLING_PARAMETERS[name].default for name in ("draws", "chains")}
    sampling = defaults | get_values(options)
    seed = sampling.setdefault("random_seed", resolve_seed(None))
    if type(seed) is not int or not 0 <= seed < 2**63:
        raise options["random_seed"].create_error(f"Expected a non-negative integer; got {seed!r}.")
    with locate_errors(options.get("draws", table), {}):
        if sampling["draws"] * sampling["chains"] < MIN_DRAWS:
            raise InputError(
                t"Verdicts need at least {MIN_DRAWS} draws in all. Raise {Option('draws')}."
            )
    return sampling


def _create_models(root: Node) -> dict[str, Any]:
    model_options = list_model_options(root)
    datasets = read_datasets(root.table["data"])
    if len(datasets) > 1 and len(model_options) > 1:
        raise root.table["models"].create_error(
            "Several models need one data set. Combine the sources with `by` under [data], or "
            "fit one model to each source."
        )
    return {
        data_name or model_name: create_model(table, options, data)
        for data_name, data in datasets.items()
        for model_name, (table, options) in model_options.items()
    }


def _parse_report(root: Node, models: dict[str, ModelSummary]) -> ReportOptions:
    table = root.get_table("report")
    options = validate_options(table, table.table, get_parameters(ReportOptions))
    covariates = pd.concat([x.fitted_data.covariates for x in models.values()])
    arguments = get_values(options)
    if "at" in options:
        arguments["at"] = parse_profile(options["at"], covariates)
    if isinstance(arguments.get("profiles"), dict):
        profiles = options["profiles"].table.items()
        arguments["profiles"] = {name: parse_profile(x, covariates) for name, x in profiles}
    data = root.table["data"].value
    if data.get("by") in covariates:
        arguments.setdefault("profiles", data["by"])
    elif len(models) > 1 and "sources" in data and "by" not in data:
        arguments.setdefault("reference", next(iter(models)))
    with locate_errors(table, options, covariates):
        report = ReportOptions(**arguments)
        report.resolve_fits(models)
    return report


def _validate_decision(plan: DecisionPlan, models: dict[str, Any]) -> None:
    """Evaluate the strategies and scenarios at the priors' medians, to fail before sampling."""
    fits = {}
    for name, model in models.items():
        prior = FitResult.from_fit(bc.sample_prior(model, draws=_VALIDATION_DRAWS, random_seed=0))
        fits[name] = prior.with_values(np.tile(np.median(prior.value_rows, axis=0), (2, 1)))
    with warnings.catch_warnings(action="ignore"):
        for changes in [{}, *plan.scenarios.values()]:
            plan.evaluate(fits, **changes | {"draws": 2})
