"""Several fits together: models of the same data, or the arms of a trial."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..core.text import format_interval, format_number
from ..diagnostics.cohort_loo import LooScores, compute_loo_scores
from ..diagnostics.identifiability.bounds import Verdict
from ..results.fit_result import FitResult
from ..results.model_summary import ModelSummary
from .blocks import Block, Finding, Link, Section, Table
from .context import ReportContext
from .contrasts import Contrasts
from .options import ReportOptions, has_same_observations

# The standard error of a smaller difference in elpd is unreliable.
_MIN_ELPD_DIFFERENCE = 4


class FitComparison:
    """Fits by name. Those of the same observations are ranked, and arms are contrasted."""

    def __init__(
        self, posteriors: Mapping[Any, Any], options: ReportOptions, seed: int | None = None
    ) -> None:
        results = {str(name): FitResult.from_posterior(x) for name, x in posteriors.items()}
        models = {name: ModelSummary.from_source(result) for name, result in results.items()}
        predictions = options.resolve_fits(models)
        self.reference = options.find_reference_fit(models)
        self.contexts = {
            name: ReportContext(result, predictions[name], seed) for name, result in results.items()
        }

    @cached_property
    def contrasts(self) -> Contrasts | None:
        """The contrasts between the fits, if they are arms."""
        if self.reference is None:
            return None
        control = self.contexts[self.reference]
        contexts = {self.reference: control} | self.contexts
        arms = {name: (x.result, x.profile) for name, x in contexts.items()}
        return Contrasts(arms, control.predictions.start, control.seed)

    @cached_property
    def _scores(self) -> dict[str, LooScores] | str:
        """Each model's scores, or the reason that they cannot be compared."""
        first, *others = (context.model for context in self.contexts.values())
        if not all(has_same_observations(first, other) for other in others):
            return (
                "They were fitted to different observations. If they are independent arms, name "
                "the control arm in `reference`; if rows with missing covariates were dropped, "
                "drop them for every model."
            )
        if any(set(other.outcomes) != set(first.outcomes) for other in others):
            return "They have different outcomes."
        intervals = first.fitted_data.intervals
        if not all(intervals["scheme"].equals(x.fitted_data.intervals["scheme"]) for x in others):
            return "They differ in which times are exact."
        if any(model.fitted_data.is_weighted for model in (first, *others)):
            return "The data have survey weights. Compare the checks of fit and the estimates."
        try:
            return {name: compute_loo_scores(x.result) for name, x in self.contexts.items()}
        except ValueError as error:
            return str(error)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each fit. If LOO applies it has their scores, and the best is first."""
        rows = {
            name: {
                "parameters": len(x.verdicts),
                "undetermined": int((x.verdicts["verdict"] != Verdict.DETERMINED).sum()),
                "modes": x.modes.index.unique("mode").size,
                "failed_checks": int((~x.checks["passed"]).sum()),
            }
            for name, x in self.contexts.items()
        }
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("fit")
        if self.reference is not None or isinstance(self._scores, str):
            return table
        best = max(self._scores.values(), key=lambda score: score.elpd.sum())
        scores = [_compare_scores(score, best) for score in self._scores.values()]
        table = pd.DataFrame(scores, table.index).join(table)
        return table.sort_values("elpd", ascending=False, kind="stable")

    def describe_ranking(self) -> Finding:
        """Return which model predicts best, and whether the others are clearly worse."""
        if isinstance(self._scores, str):
            return Finding("warning", "LOO cannot compare these fits.", self._scores)
        best = self.table.index[0]
        others = self.table.iloc[1:]
        margin = np.maximum(2 * others["difference_se"], _MIN_ELPD_DIFFERENCE)
        tied = others.index[-others["elpd_difference"] < margin].tolist()
        rule = f"by more than {_MIN_ELPD_DIFFERENCE} and by more than two standard errors"
        if tied:
            title = f"LOO does not separate {' and '.join([best, *tied])}."
            return Finding("info", title, f"A model is clearly better if its elpd leads {rule}.")
        return Finding("good", f"{best} predicts best.", f"Its elpd leads every other {rule}.")

    def list_findings(self) -> list[Finding]:
        """Return the contrast or the ranking, and then what is wrong with each fit."""
        findings = [
            Finding("bad", f"The computation for {name} is in doubt.", problem)
            for name, context in self.contexts.items()
            for problem in context.result.problems
        ]
        contrasts = self.contrasts
        findings.append(contrasts.describe_differences() if contrasts else self.describe_ranking())
        counts = self.table.get("unreliable_units", pd.Series())
        if labels := [f"{name}: {count}" for name, count in counts.items() if count]:
            text = "These fits have subjects whose importance weights vary too much:"
            findings.append(Finding("warning", "LOO may be unreliable.", text, labels))
        for name in self.table.index:
            findings += _describe_fit(name, self.contexts[name])
        return findings

    def build_sections(self, links: Mapping[str, str]) -> list[Section]:
        """Return the sections. `links` has the address of each fit's own report, if any."""
        headings = {
            "elpd_difference": "difference from best",
            "difference_se": "its standard error",
            "p_loo": "effective parameters",
            "unreliable_units": "unreliable subjects",
            "failed_checks": "failed checks",
        }
        caption = "Each fit's number of parameters, of those undetermined, and of failed checks."
        table = self.table.rename(columns=headings)
        if "elpd" in table:
            table["elpd"] = table["elpd"].map("{:,.1f}".format)
            caption = (
                "elpd is the log predictive density of a subject left out, summed over subjects "
                "and estimated by importance sampling; higher is better. The best model can "
                "still fit badly."
            )
        blocks: list[Block] = [Table.from_frame(table, caption)]
        blocks += [Link(f"The full report on {name}", address) for name, address in links.items()]
        sections = [Section("Fits", blocks), self._build_checks(), self._build_estimates()]
        return [self.contrasts.build_section(), *sections] if self.contrasts else sections

    def _build_checks(self) -> Section:
        columns = {
            name: x.checks["passed"].map({True: "passed", False: "failed"})
            + x.checks["p_value"].map(lambda p: f" (p = {format_number(p, null=0.05, digits=2)})")
            for name, x in self.contexts.items()
        }
        table = pd.concat(columns, axis=1).fillna("").rename_axis("check")
        caption = "Adjusted p-values. An empty cell is a check that does not apply."
        return Section("Checks of fit", [Table.from_frame(table, caption)])

    def _build_estimates(self) -> Section:
        columns = {name: _format_estimates(x.verdicts) for name, x in self.contexts.items()}
        table = pd.concat(columns, axis=1).fillna("")
        kinds = table.index.get_level_values("kind")
        table = table.iloc[np.argsort(pd.factorize(kinds)[0], kind="stable")]
        blocks: list[Block] = [
            f"{name}: rates are {x.model.baseline_description}."
            for name, x in self.contexts.items()
            if x.model.baseline_description
        ]
        caption = "Medians and 95% intervals. † marks one that the data do not determine."
        return Section("Estimates", [*blocks, Table.from_frame(table, caption)])


def _compare_scores(scores: LooScores, best: LooScores) -> dict[str, float]:
    differences = scores.elpd - best.elpd
    return {
        "elpd": scores.elpd.sum(),
        "elpd_difference": differences.sum(),
        "difference_se": differences.std(ddof=1) * len(differences) ** 0.5,
        "p_loo": scores.effective_parameter_count,
        "unreliable_units": scores.unreliable_count,
    }


def _format_estimates(verdicts: pd.DataFrame) -> pd.Series:
    rows = verdicts[["verdict", "median", "lower", "upper"]].values
    cells = [
        format_interval(*bounds) + ("" if verdict == Verdict.DETERMINED else " †")
        for verdict, *bounds in rows
    ]
    return pd.Series(cells, [verdicts["kind"].astype(str), verdicts.index.rename("parameter")])


def _describe_fit(name: str, context: ReportContext) -> list[Finding]:
    checks = context.checks
    if failed := checks.index[~checks["passed"]].tolist():
        text = f"It fails {len(failed)} of {len(checks)} checks, so its estimates may be biased."
        findings = [Finding("bad", f"{name} does not reproduce the data.", text, failed)]
    else:
        findings = [Finding("good", f"{name} passes every check of fit.", "")]
    verdicts = context.verdicts["verdict"]
    if labels := verdicts.index[verdicts != Verdict.DETERMINED].tolist():
        title = f"{name}: the data do not determine {len(labels)} of {len(verdicts)} parameters."
        findings.append(Finding("warning", title, "", labels))
    return findings
