"""One self-contained HTML page about a fit or a decision analysis."""

import os
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import xarray as xr
from jinja2 import Environment, StrictUndefined

from ..core.files import write_atomically
from ..core.text import format_count
from ..decision.analysis import Analysis
from ..diagnostics.identifiability.bounds import Verdict
from ..results.model_summary import ModelSummary
from . import analysis, checks, predictions, sections
from .blocks import Finding
from .comparison import FitComparison
from .context import ReportContext
from .options import ReportOptions

type Report = ReportContext | FitComparison | analysis.AnalysisReport

TITLE = "Continuous-time Markov model"
# A file that starts with these bytes is a report, which `write_report` may replace.
_PREAMBLE = b"<!doctype html><!-- bayes-ctmc report -->"
_VERDICT_ADVICE = {
    Verdict.DETERMINED: ("good", "The data bound these on both sides, if the model is right."),
    Verdict.ALIASED: (
        "bad",
        "Separate values fit the data, so quote each mode and not one estimate.",
    ),
    Verdict.CONFLICT: ("bad", "The data rule out these estimates. Check their priors and refit."),
    Verdict.PRIOR: ("bad", "The data say little about these. Do not quote them as findings."),
    Verdict.COMBINED: ("warning", "The data fix a sum or ratio of these, but not each one alone."),
    Verdict.BELOW: (
        "warning",
        "Trust the lower limit. The estimate and upper limit rest on the prior.",
    ),
    Verdict.ABOVE: (
        "warning",
        "Trust the upper limit. The estimate and lower limit rest on the prior.",
    ),
}


def write_report(
    posterior: xr.DataTree | Mapping[Any, xr.DataTree] | Analysis,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    threshold: float | None = None,
    scenarios: Mapping[Any, Mapping[str, Any]] | None = None,
    at: Mapping[str, Any] | None = None,
    start_time: float | None = None,
    horizon: float | None = None,
    profiles: str | Mapping[str, Mapping[str, Any]] | None = None,
    reference: Hashable | None = None,
    start: Hashable | None = None,
    ages: Sequence[float] | None = None,
    overwrite: bool = False,
    random_seed: int | None = None,
) -> Path:
    """Write a page that says what a fit found and what can be trusted, and return its path.

    For a `decision.Analysis`, the page opens with the decision, how sure it is and what would
    change it, for which each posterior is refitted as by `decision.ambiguity`.

    The page needs no Python, runs no script, makes no network request, and holds no subject's
    label or row.

    Parameters
    ----------
    posterior : DataTree, dict or Analysis
        From `sample`, `fit_laplace` or `load_posterior`, with at least 200 draws. A dict of them
        by name compares models of the same data by LOO and by their checks, or contrasts the arms
        of a trial.
    threshold, scenarios
        For an analysis: the willingness to pay, which is required, and any scenarios for
        `decision.compare_scenarios`.
    at : dict, optional
        The covariates for the curves. Omitted ones take their mean, or most frequent level,
        at first visits; with pooling, the group is a new one. The page states the profile.
    start_time : float, optional
        The time on the data's scale at which the curves start, as for `generator`.
    horizon : float, optional
        The time span of the curves, in the data's unit. By default, about the length of follow-up.
    profiles : str or dict, optional
        A covariate whose levels to contrast, or each profile's name and its changes to `at`. By
        default a covariate named "arm" or "treatment", if the model has one.
    reference : label, optional
        The profile, level or fit against which the others are contrasted; by default the first.
        Fits are arms if one is named here, or if they have one model and no subject in common.
    start : state, optional
        The state at time 0 in contrasts; by default the most frequent first state.
    ages : sequence of float, optional
        The ages for life expectancies. If rates change with age, a few are chosen by default.
    overwrite : bool
        Replace any existing file. An earlier report is replaced without it.
    random_seed : int, optional
        For EM's starts and the predictive checks. By default the posterior's own seed.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    >>> posterior = bc.sample(bc.Model(counts), random_seed=1, progressbar=False)
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     bc.write_report(posterior, f"{directory}/report.html").name
    'report.html'
    """
    path = Path(path).expanduser()
    options = ReportOptions(
        at=at,
        start_time=start_time,
        horizon=horizon,
        profiles=profiles,
        reference=reference,
        start=start,
        ages=ages,
    )
    report: Report
    if isinstance(posterior, Analysis):
        if threshold is None or any(x is not None for x in vars(options).values()):
            raise ValueError(
                "A report on an analysis needs threshold=, the willingness to pay for one unit of "
                "effect. It takes at=, start_time= and horizon= from the analysis."
            )
        report = analysis.AnalysisReport(posterior, threshold, scenarios, random_seed)
    elif threshold is not None or scenarios is not None:
        raise ValueError("threshold= and scenarios= apply only to a decision.Analysis.")
    else:
        report = _create_fit_report(posterior, options, random_seed)
    write_page(report, path, title=title, overwrite=overwrite)
    return path


def _create_fit_report(posterior: Any, options: ReportOptions, seed: int | None) -> Report:
    # A DataTree is itself a mapping.
    is_named = isinstance(posterior, Mapping) and not isinstance(posterior, xr.DataTree)
    if isinstance(posterior, list | tuple) or (is_named and not posterior):
        raise ValueError("For several fits, pass a dict with a posterior for each name.")
    comparison = FitComparison(posterior if is_named else {"": posterior}, options, seed)
    context, *others = comparison.contexts.values()
    return comparison if others else context


def write_page(
    report: Report,
    path: Path,
    *,
    title: str | None,
    overwrite: bool = False,
    links: Mapping[str, str] | None = None,
) -> None:
    """Render `report` and write it atomically. `links` has the address of each fit's report."""
    with write_atomically(path, overwrite=overwrite or _is_report(path)) as temporary_path:
        if isinstance(report, analysis.AnalysisReport):
            text = _render_analysis(report, title)
        elif isinstance(report, FitComparison):
            text = _render_comparison(report, TITLE if title is None else title, links or {})
        else:
            text = render_page(report, TITLE if title is None else title)
        temporary_path.write_text(text, encoding="utf-8")


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_PREAMBLE)) == _PREAMBLE


def render_page(context: ReportContext, title: str) -> str:
    """Return the report as HTML."""
    # Sampler problems come first, because they affect every other finding.
    findings = [Finding("bad", "The computation is in doubt.", x) for x in context.result.problems]
    findings += _summarize_verdicts(context)
    estimate, comparison_section = checks.compare_point_estimate(context)
    predictive_finding, predictive_section = checks.run_predictive_checks(context)
    contrasts = context.contrasts
    body = [
        contrasts.build_section() if contrasts else None,
        sections.build_structure_section(context),
        sections.build_rates_section(context),
        predictions.build_rate_curves_section(context),
        sections.build_modes_section(context, estimate),
        comparison_section,
        predictions.build_curves_section(context),
        predictions.build_stays_section(context),
        predictions.build_expectancy_section(context),
        predictions.build_default_section(context),
        predictive_section,
        sections.build_priors_section(context),
        sections.build_convergence_section(context),
        sections.build_provenance_section(context),
    ]
    findings.append(predictive_finding)
    if contrasts:
        findings.append(contrasts.describe_differences())
    return _render_template(
        summary_title="What can be trusted",
        title=title,
        subtitle=f"{_format_sizes(context.model)}. The unit of time is the {context.model.unit}.",
        findings=findings,
        sections=[section for section in body if section is not None],
    )


def _render_comparison(comparison: FitComparison, title: str, links: Mapping[str, str]) -> str:
    names_by_sizes = defaultdict(list)
    for name, context in comparison.contexts.items():
        names_by_sizes[_format_sizes(context.model)].append(name)
    return _render_template(
        summary_title="What can be trusted",
        title=title,
        subtitle=" ".join(f"{', '.join(x)}: {sizes}." for sizes, x in names_by_sizes.items()),
        findings=comparison.list_findings(),
        sections=comparison.build_sections(links),
    )


def _render_analysis(report: analysis.AnalysisReport, title: str | None) -> str:
    return _render_template(
        summary_title="The decision",
        title=analysis.TITLE if title is None else title,
        subtitle=report.format_subtitle(),
        findings=analysis.list_findings(report),
        sections=analysis.build_sections(report),
    )


def _render_template(**content: Any) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(preamble=_PREAMBLE.decode(), **content)


def _format_sizes(model: ModelSummary) -> str:
    counts = {
        "state": len(model.states),
        "transition": len(model.transitions),
        "subject": len(model.fitted_data.subjects),
        "observed interval": int(model.fitted_data.intervals["weight"].sum()),
    }
    return ", ".join(format_count(count, noun) for noun, count in counts.items() if count)


def _summarize_verdicts(context: ReportContext) -> list[Finding]:
    verdicts = context.verdicts["verdict"]
    findings = [
        Finding(
            severity, f"{verdict.capitalize()}: {len(labels)} of {len(verdicts)}.", advice, labels
        )
        for verdict, (severity, advice) in _VERDICT_ADVICE.items()
        if (labels := verdicts.index[verdicts == verdict].tolist())
    ]
    masses = context.modes.groupby("mode")["mass"].first()
    if len(masses) > 1:
        text = f"Their probabilities are {', '.join(f'{mass:.1%}' for mass in masses[:6])}"
        text += " and less." if len(masses) > 6 else "."
        if context.modes["exact_alias"].any():
            text += " More data at the same intervals cannot tell the aliased ones apart."
        findings.append(Finding("warning", f"{len(masses)} separate sets of rates fit.", text))
    return findings
