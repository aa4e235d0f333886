"""The findings and sections of the report on a decision analysis."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .. import decision, plots
from ..decision.outcomes import validate_threshold
from ..decision.scenarios import BASE_CASE, summarize_decision
from ..decision.sensitivity import find_refittable_sources
from ..decision.sources import list_failed_checks
from ..plots.decision import format_money
from .blocks import Block, Finding, Image, Section, Table, format_cell

TITLE = "Cost-effectiveness analysis"
_MAX_TRACE_STRATEGIES = 12
_MIN_EVPPI_DRAWS = 80
_INCREMENTAL_HEADINGS = {
    "cost": "cost", "effect": "effect", "status": "status", "comparator": "against",
    "incremental_cost": "added cost", "incremental_effect": "added effect", "icer": "ICER",
    "net_benefit": "net benefit", "probability": "probability best",
}  # fmt: skip
_SETTINGS = (
    "start", "horizon", "horizon_unit", "discount", "effect_discount", "costs_per", "effect_unit",
    "cycle", "random_seed",
)  # fmt: skip


@dataclass
class AnalysisReport:
    """An analysis at one threshold, with the results that its findings and sections share."""

    analysis: decision.Analysis
    threshold: float
    scenarios: Mapping[Any, Mapping[str, Any]] | None
    random_seed: int | None

    def __post_init__(self) -> None:
        self.threshold = validate_threshold(self.threshold)
        if self.analysis.cost.shape[1] < 2:
            raise ValueError("A report on an analysis needs two or more strategies.")
        self.table = summarize_decision(self.analysis, self.threshold)
        ranking = self.table["net_benefit"].sort_values(ascending=False, kind="stable").index
        self.best, self.runner_up = ranking[:2]

    @cached_property
    def ambiguity(self) -> pd.DataFrame | str:
        """The table of `decision.ambiguity`, or the reason that there is none."""
        try:
            find_refittable_sources(self.analysis)
        except ValueError as error:
            return str(error)
        table = decision.ambiguity(self.analysis, self.threshold, random_seed=self.random_seed)
        return table.droplevel("threshold")

    @cached_property
    def uncertain_parameters(self) -> pd.DataFrame:
        table = self.analysis.parameters
        return table.loc[:, table.nunique() > 1]

    @cached_property
    def tornado(self) -> pd.DataFrame | None:
        if not self.analysis.sampled_strategies or self.uncertain_parameters.empty:
            return None
        return decision.compute_tornado(self.analysis, self.threshold)

    @cached_property
    def scenario_table(self) -> pd.DataFrame | None:
        if not self.scenarios:
            return None
        return decision.compare_scenarios(self.analysis, self.threshold, self.scenarios)

    def format_money(self, amount: float) -> str:
        return format_money(format_cell(float(amount)), self.analysis.currency)

    def format_threshold(self, amount: float) -> str:
        return f"{self.format_money(amount)} per {self.analysis.effect_name or 'unit of effect'}"

    def format_subtitle(self) -> str:
        draw_count, count = self.analysis.cost.shape
        threshold = self.format_threshold(self.threshold)
        return f"{count} strategies and {draw_count:,} draws, at a threshold of {threshold}."


def list_findings(report: AnalysisReport) -> list[Finding]:
    """Return the decision, how sure it is, and what would change it."""
    return [
        *_describe_decision(report),
        *_describe_fits(report),
        *_describe_ambiguity(report),
        *_describe_inputs(report),
    ]


def _describe_decision(report: AnalysisReport) -> list[Finding]:
    analysis, threshold, best = report.analysis, report.threshold, report.best
    gain = decision.net_benefit(analysis, threshold, reference=report.runner_up)
    margin = gain.xs(best, level="strategy").iloc[0]
    icers = report.table["icer"].dropna()
    bounds = {"above": icers[icers <= threshold].max(), "below": icers[icers > threshold].min()}
    limits = [f"{side} {report.format_threshold(x)}" for side, x in bounds.items() if pd.notna(x)]
    scope = f"at thresholds {' and '.join(limits)}" if limits else "at every threshold"
    text = (
        f"Its expected net benefit exceeds that of {report.runner_up} by "
        f"{report.format_money(margin['mean'])} per person. It is preferred {scope}."
    )
    findings = [Finding("good", f"Choose {best}.", text)]
    probability = report.table.loc[best, "probability"]
    text = (
        f"The 95% interval of its gain runs from {report.format_money(margin['lower'])} to "
        f"{report.format_money(margin['upper'])}. Removing all uncertainty is worth "
        f"{report.format_money(decision.evpi(analysis, threshold).item())} per person."
    )
    severity = "good" if probability >= 0.95 else "warning"
    findings.append(Finding(severity, f"It is best in {probability:.0%} of draws.", text))
    if margin["mean"] <= 2 * margin["mcse"]:
        text = f"The gain's Monte Carlo error is {report.format_money(margin['mcse'])}."
        findings.append(Finding("bad", "These draws do not separate the best two.", text))
    return findings


def _describe_fits(report: AnalysisReport) -> list[Finding]:
    findings = []
    for source in report.analysis.sources:
        if failures := list_failed_checks(source):
            title = f"The model of {source.label} does not reproduce its data."
            findings.append(Finding("bad", title, "Costs and effects may be biased.", failures))
        if source.result is not None and source.result.problems:
            title = f"The computation for {source.label} is in doubt."
            findings.append(Finding("bad", title, " ".join(source.result.problems)))
    if not findings and any(source.has_posterior for source in report.analysis.sources):
        findings.append(Finding("good", "No check of fit fails.", "That does not prove the model."))
    return findings


def _describe_ambiguity(report: AnalysisReport) -> list[Finding]:
    table = report.ambiguity
    if isinstance(table, str):
        has_posterior = any(source.has_posterior for source in report.analysis.sources)
        text = table if has_posterior else "No strategy takes its rates from a posterior."
        return [Finding("warning", "Modes, priors and the EM estimate were not varied.", text)]
    table = table.drop("posterior")
    findings = [
        Finding("warning", f"Not tried: {name}.", note)
        for name, note in table.loc[table["changes"].isna(), "note"].items()
    ]
    table = table[table["changes"].notna()]
    if table["changes"].any():
        labels = [
            f"{name}: {row['preferred']}, by {report.format_money(row['loss'])}"
            for name, row in table[table["changes"]].iterrows()
        ]
        title = "Another reading of the same data changes the decision."
        return [Finding("bad", title, "These prefer another strategy:", labels), *findings]
    title = "Other readings of the same data leave the decision unchanged."
    return [Finding("good", title, "These were tried:", list(table.index)), *findings]


def _describe_inputs(report: AnalysisReport) -> list[Finding]:
    findings = []
    if (tornado := report.tornado) is not None:
        labels = [
            f"{name} at {format_cell(row[side])}: {row[f'preferred_{side}']}"
            for name, row in tornado.iterrows()
            for side in ("low", "high")
            if row[f"preferred_{side}"] != report.best
        ]
        text = "Each was set to the ends of its 95% interval, with the others at their means."
        title = f"{'A' if labels else 'No'} single parameter changes the decision."
        findings.append(Finding("warning" if labels else "good", title, text, labels))
    if (table := report.scenario_table) is not None:
        preferred = table[table["preferred"]].drop(BASE_CASE).index
        labels = [f"{x}: {name}" for x, name in preferred if (x, report.best) not in preferred]
        title = f"{'A' if labels else 'No'} named scenario changes the decision."
        findings.append(Finding("warning" if labels else "good", title, "", labels))
    return findings


def build_sections(report: AnalysisReport) -> list[Section]:
    """Return the sections that have content."""
    sections = {
        "Costs and effects": _build_results(report),
        "Modes, priors and EM": _build_ambiguity(report),
        "Sensitivity": _build_sensitivity(report),
        "Value of information": _build_information(report),
        "Breakdown and trace": _build_breakdown(report),
        "Inputs": _build_inputs(report),
    }
    return [Section(title, blocks) for title, blocks in sections.items() if blocks]


def _format_incremental(table: pd.DataFrame, caption: str) -> Table:
    table = table.assign(comparator=table["comparator"].fillna(""))
    return Table.from_frame(
        table[list(_INCREMENTAL_HEADINGS)].rename(columns=_INCREMENTAL_HEADINGS), caption
    )


def _replace_underscores(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns=lambda x: x.replace("_mcse", " error").replace("_", " "))


def _get_threshold_grid(report: AnalysisReport) -> np.ndarray:
    return np.linspace(0, 2.5 * (report.threshold or 1), 26)


def _build_results(report: AnalysisReport) -> list[Block]:
    analysis = report.analysis
    errors = _replace_underscores(report.table.filter(like="_mcse"))
    return [
        _format_incremental(report.table, "Discounted means per person, from the cheapest up."),
        Table.from_frame(errors, "Monte Carlo standard errors", is_collapsed=True),
        Image.from_figure(
            plots.plane(analysis, threshold=report.threshold), "Draws, and their means."
        ),
        Image.from_figure(
            plots.acceptability(analysis, _get_threshold_grid(report)),
            "Rings mark the strategy with the highest expected net benefit.",
        ),
    ]


def _build_ambiguity(report: AnalysisReport) -> list[Block]:
    if isinstance(report.ambiguity, str):
        return []
    caption = (
        "The preferred strategy under each mode, under other priors and at the EM estimate. The "
        "loss is the cost of keeping the main choice, and the margin is over the next best."
    )
    return [Table.from_frame(_replace_underscores(report.ambiguity), caption)]


def _build_sensitivity(report: AnalysisReport) -> list[Block]:
    blocks: list[Block] = []
    if report.tornado is not None:
        caption = "The most influential parameters, with the others at their means."
        if report.analysis.parameter_sources:
            caption += " The rates of a fit follow their regression on the one that is set."
        figure = plots.plot_tornado(report.analysis, report.threshold)
        blocks.append(Image.from_figure(figure, caption))
        blocks.append(
            Table.from_frame(_replace_underscores(report.tornado), "One-way analysis", True)
        )
    if report.scenario_table is not None:
        blocks.append(_format_incremental(report.scenario_table, "Scenarios, with common draws."))
    return blocks


def _build_information(report: AnalysisReport) -> list[Block]:
    if report.uncertain_parameters.empty or len(report.analysis.cost) < _MIN_EVPPI_DRAWS:
        return []
    groups = {name: [name] for name in report.uncertain_parameters}
    table = decision.summarize_information(report.analysis, report.threshold, groups)
    table = table.droplevel("threshold").sort_values("value", ascending=False, kind="stable")
    caption = "The value per person of learning each parameter exactly, before deciding."
    return [Table.from_frame(_replace_underscores(table), caption)]


def _build_breakdown(report: AnalysisReport) -> list[Block]:
    analysis = report.analysis
    if not analysis.sampled_strategies:
        return []
    table = decision.compute_breakdown(analysis)
    means = table[["discounted", "undiscounted"]]
    blocks: list[Block] = [
        Table.from_frame(
            means.groupby(level=["strategy", "outcome", level], sort=False).sum(),
            f"Means per person, by {level}.",
            is_collapsed=level == "state",
        )
        for level in ("component", "state")
    ]
    caption = "By component and state, with Monte Carlo errors"
    blocks.append(Table.from_frame(_replace_underscores(table), caption, is_collapsed=True))
    if analysis.cost.shape[1] <= _MAX_TRACE_STRATEGIES:
        blocks.append(Image.from_figure(plots.plot_trace(analysis), "The mean cohort trace."))
    return blocks


def _build_inputs(report: AnalysisReport) -> list[Block]:
    analysis = report.analysis
    blocks: list[Block] = []
    settings = {name: analysis.settings.get(name) for name in _SETTINGS}
    for strategy in analysis.sampled_strategies.values():
        settings["time unit"] = strategy.unit
        if strategy.interval is not None:
            settings |= {"cycle": strategy.interval, "correction": analysis.settings["correction"]}
        if strategy.mortality is not None:
            settings["age"] = strategy.mortality.age
    if values := {name: str(value) for name, value in settings.items() if value is not None}:
        table = pd.DataFrame({"value": values}).rename_axis("setting")
        blocks.append(Table.from_frame(table, "Settings."))
    if not (draws := analysis.parameters).empty:
        columns = {
            "mean": draws.mean(),
            "2.5%": draws.quantile(0.025),
            "97.5%": draws.quantile(0.975),
        }
        blocks.append(
            Table.from_frame(pd.DataFrame(columns).rename_axis("parameter"), "Parameters.")
        )
    return blocks
