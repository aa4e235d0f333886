"""The sections that compare the posterior with a point estimate and with the data."""

from .. import plots
from ..data.panel import Scheme
from ..diagnostics.comparison import compare_estimates, fit_point_estimate
from ..diagnostics.fit_checks.suite import format_failures
from ..diagnostics.predictive import predictive_counts
from ..diagnostics.prevalence import predictive_prevalence
from ..plots.checks import MAX_ROWS
from ..results.estimate import Estimate
from .blocks import Block, Finding, Image, Section, Table
from .context import INTERVAL_COLUMNS, ReportContext


def compare_point_estimate(context: ReportContext) -> tuple[Estimate | None, Section]:
    """Return the estimate from EM, or else from maximum likelihood, and its section."""
    try:
        estimate = fit_point_estimate(context.result.model, context.seed)
    except ValueError as error:
        return None, Section("The posterior against EM", [str(error)])
    headings = {
        "median": "posterior median",
        **INTERVAL_COLUMNS,
        "value": estimate.method,
        "quantile": "posterior below it",
        "depends_on_start": "depends on the start",
    }
    table = compare_estimates(context.result, estimate).droplevel("estimate")
    table = table[list(headings)].rename(columns=headings).rename_axis("parameter")
    table["remark"] = estimate.summary()["flag"].to_numpy()[: len(table)]
    method = estimate.method.replace("Maximum", "maximum")
    status = "converged" if estimate.converged else "did not converge to a finite maximum"
    blocks: list[Block] = [
        f"{estimate.method} uses no prior. It {status}, at a log-likelihood of "
        f"{estimate.log_likelihood:,.3f}. Where the two differ much, the data alone say little."
    ]
    has_plot = len(table) <= MAX_ROWS
    if has_plot:
        figure = plots.comparison(context.result, {estimate.method: estimate})
        caption = "A thin line spans the estimates from other starts; an arrow is off the scale."
        blocks.append(Image.from_figure(figure, caption))
    blocks.append(Table.from_frame(table, f"Rates are per {context.model.unit}.", has_plot))
    return estimate, Section(f"The posterior against {method}", blocks)


def run_predictive_checks(context: ReportContext) -> tuple[Finding, Section]:
    """Return the finding of the fit checks, and their section."""
    checks = context.checks
    text = "Together the checks reject a correct model at most 5% of the time."
    if checks.attrs["share_checked"] < 1:
        text += f" They used a random {checks.attrs['share_checked']:.1%} of the data."
    table = checks.assign(passed=checks["passed"].map({True: "yes", False: "no"}))
    table = table.rename(columns={"p_value": "p-value"})
    subject = "Outcomes" if context.model.outcomes else "Observed counts"
    blocks: list[Block] = [
        f"{subject} were compared with the model's predictions at the actual visit times. {text}",
        Table.from_frame(table, "Each check, its adjusted p-value and the count that fits worst."),
    ]
    if context.model.outcomes:
        blocks.append("Replicated counts and prevalence are skipped, since the states are hidden.")
    else:
        counts = predictive_counts(context.result, random_seed=context.seed)
        caption = "Observed counts, and 95% predictive intervals."
        blocks += [
            Image.from_figure(plots.counts(counts), caption),
            Table.from_frame(counts, "Observed and replicated transitions.", is_collapsed=True),
        ]
    has_visits = (context.model.fitted_data.intervals["scheme"] == Scheme.SNAPSHOT).any()
    if "prevalence" in checks.index and has_visits and not context.model.outcomes:
        prevalence = predictive_prevalence(context.result, random_seed=context.seed)
        caption = (
            "The proportion of the cohort in each state, predicted from first visits. Absorbing "
            "states have Aalen-Johansen estimates."
        )
        blocks.append(Image.from_figure(plots.prevalence(prevalence), caption))
    section = Section("Checks of fit", blocks)
    if failures := format_failures(checks):
        text = f"It fails {len(failures)} of {len(checks)} checks, so its estimates may be biased."
        return Finding("bad", "The model does not reproduce the data.", text, failures), section
    text = f"Passed: {', '.join(checks.index)}. That does not prove the model correct."
    return Finding("good", "No check of fit fails.", text), section
