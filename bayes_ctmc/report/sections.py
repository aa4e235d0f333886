"""The sections on the model, its estimates and the sampler."""

import json
from collections.abc import Iterator

import numpy as np
import pandas as pd

from .. import plots
from ..core.text import format_number
from ..diagnostics.identifiability.bounds import Verdict
from ..results.estimate import Estimate
from ..results.model_summary import ModelSummary
from .blocks import MAX_EXPANDED_ROWS, Block, Image, Section, Table
from .context import ReportContext

_TIME_TERM_NOTES = {
    "gompertz": 'A "gompertz" ratio is for one unit of time or age.',
    "spline": 'A "spline" ratio is only the trend from which that curve departs.',
    "weibull": 'In the plot, a "weibull" ratio is exp(shape - 1).',
}
_MAX_DIAGRAMS = 3
_MAX_FOREST_ROWS = 160


def build_structure_section(context: ReportContext) -> Section:
    """Show the state diagram and the aggregated data."""
    model = context.model
    rates = context.verdicts[context.verdicts["kind"] == "rate"]
    undetermined_labels = set(rates.index[rates["verdict"] != Verdict.DETERMINED])
    transitions = zip(model.transitions, model.transition_labels, strict=True)
    dashed = [transition for transition, label in transitions if label in undetermined_labels]
    caption = "An arrow is an allowed instantaneous transition, and a grey state is absorbing."
    if dashed:
        caption += " The data do not determine the dashed rates."
    blocks: list[Block] = [*_draw_diagrams(context, dashed, caption)]
    blocks += [*_list_assumptions(model), *model.notes]
    data = model.fitted_data
    if (data.intervals[["origin", "destination"]] < len(data.states)).any(axis=None):
        caption = "Pairs of consecutive observations, from each row's state to each column's."
        caption += " These counts are unweighted." if data.is_weighted else ""
        blocks.append(Table.from_frame(data.counts(), caption))
    return Section("States and data", blocks)


def _draw_diagrams(context: ReportContext, dashed: list, caption: str) -> Iterator[Image]:
    """Yield a diagram for each of the most probable modes, since a pooled median may fit none."""
    masses = context.modes.groupby("mode")["mass"].first()
    modes = masses.index.intersection(np.unique(context.result.mode_labels))
    if len(modes) <= 1:
        yield Image.from_figure(plots.diagram(context.result, dashed=dashed), caption)
        return
    for index, mode in enumerate(modes[:_MAX_DIAGRAMS]):
        text = f"Mode {mode}, with probability {masses[mode]:.1%}. {'' if index else caption}"
        yield Image.from_figure(plots.diagram(context.result, dashed=dashed, mode=mode), text)


def _list_assumptions(model: ModelSummary) -> list[str]:
    data = model.fitted_data
    assumptions = {
        "States whose time of entry is exact": data.exact_entry,
        "Censoring codes": [
            f"{code!r} is {' or '.join(map(str, states))}" for code, states in data.censored.items()
        ],
        "Covariates": model.formulas,
        "The covariates' means": [f"{name} {x:.4g}" for name, x in model.covariate_means.items()],
        "Rates change at the times": [f"{time:g}" for time in model.change_points],
    }
    lines = [f"{name}: {'; '.join(map(str, x))}." for name, x in assumptions.items() if x]
    if model.pooling is not None:
        lines.append(f"Rates vary across: {model.pooling} ({model.group_count} groups).")
    if model.outcomes:
        lines.append("Rates and curves are for the hidden states, which the outcomes measure.")
    if data.is_weighted:
        lines.append(f"{data.survey.format_summary()}. Intervals allow for the survey's design.")
    if model.has_misclassification:
        lines.append("States may be misclassified. Rates and curves are for the true states.")
    return [*lines, *model.extension_descriptions]


def _create_captions(context: ReportContext) -> dict[str, str]:
    """Return the caption for each kind of parameter."""
    model = context.model
    captions = {
        "rate": f"Rates per {model.unit} {model.baseline_description}".strip() + ".",
        "hazard ratio": "Hazard ratios: the factor on a rate for one unit of a covariate, or for "
        "a level or period relative to the first.",
        "shape": "Weibull shapes. A rate is proportional to time or age to the power shape - 1.",
        "probability": "The probability of each initial state, and of any misclassification.",
        "group sd": f"The standard deviation of each log rate across {model.pooling}.",
        "ordered prior": "The levels, decays and log spreads that the ordered prior learns.",
        "odds ratio": "Odds ratios of errors and first states, for one unit of a covariate.",
        "outcome": "The distribution of each outcome in each state, at the covariates' means.",
        "sojourn": "The shape of each stay, or the rates of its phases relative to the first.",
        "heterogeneity": "Class probabilities, rate ratios to the first class, and frailty.",
    }
    terms = {label.partition(":")[0] for label in context.verdicts.index}
    for term in sorted(terms & _TIME_TERM_NOTES.keys()):
        captions["hazard ratio"] += f" {_TIME_TERM_NOTES[term]}"
    return captions


def build_rates_section(context: ReportContext) -> Section:
    """Show every estimate with its verdict."""
    model = context.model
    blocks: list[Block] = [
        "Each estimate is the posterior median, with a 95% interval. A rate of 0.1 means one "
        f"transition for every ten units of time ({model.unit}) spent in its origin state."
    ]
    for kind, caption in _create_captions(context).items():
        estimates = context.estimates[context.verdicts["kind"] == kind]
        if kind == "rate" and len(estimates) > MAX_EXPANDED_ROWS:
            blocks.append(_format_rate_matrix(model, estimates, caption))
        if len(estimates):
            blocks.append(Table.from_frame(estimates, caption))
        if 0 < len(estimates) <= _MAX_FOREST_ROWS and kind in (
            "rate",
            "hazard ratio",
            "probability",
        ):
            figure = plots.rates(
                context.result, variable=kind.replace(" ", "_"), verdicts=context.verdicts
            )
            blocks.append(Image.from_figure(figure, ""))
    if model.pooling is not None:
        figure = plots.rates(context.result, variable="group_sd", verdicts=context.verdicts)
        blocks.append(Image.from_figure(figure, f"How far log rates vary across {model.pooling}."))
    statistics = context.verdicts.loc[:, "contraction":]
    statistics = statistics.rename(columns=lambda name: name.replace("_", " "))
    caption = (
        "The evidence for the verdicts. Contraction is the fraction of the prior's variance that "
        "the data remove; prior share, the fraction that remains; flat share, the fraction in "
        "directions where the likelihood is flat; and a sensitivity above 0.05 is notable."
    )
    blocks.append(Table.from_frame(statistics, caption, is_collapsed=True))
    return Section("Rates and verdicts", blocks)


def _format_rate_matrix(model: ModelSummary, estimates: pd.DataFrame, caption: str) -> Table:
    """Return the median rates, with a row for each origin and a column for each destination."""
    cells = np.full((len(model.states),) * 2, "", object)
    for label, indices in zip(model.transition_labels, model.transition_indices, strict=True):
        if label in estimates.index:
            median, verdict = estimates.loc[label, ["median", "verdict"]]
            mark = "" if verdict == Verdict.DETERMINED else "†"
            cells[*indices] = format_number(median, digits=2) + mark
    matrix = pd.DataFrame(cells, pd.Index(model.states, name="from"), model.states)
    return Table.from_frame(matrix, f"{caption} † marks a median that the data do not determine.")


def build_modes_section(context: ReportContext, estimate: Estimate | None) -> Section:
    """Show the posterior's modes, with the likelihood's optima from `estimate`."""
    modes = context.modes.groupby("mode")[["mass", "mass_mcse", "explanation"]].first()
    if len(modes) == 1:
        return Section("Modes", ["One mode was found: no separate set of rates fits the data."])
    modes = modes.rename(columns={"mass": "probability", "mass_mcse": "Monte Carlo error"})
    means = context.modes["mean"].unstack("mode", sort=False).add_prefix("mode ")
    blocks: list[Block] = [
        f"{len(modes)} separate sets of rates, or modes, fit these data. A result that names no "
        "mode mixes them by their probabilities, so a median may describe only one of them.",
        Table.from_frame(modes, "The modes, in decreasing order of probability."),
        Table.from_frame(means, "The posterior mean within each mode."),
    ]
    if context.model.free_rate_count > 1:
        figure = plots.pairs(context.result, optima=estimate or False)
        blocks.append(Image.from_figure(figure, "The least certain rates, coloured by mode."))
    figure = plots.mode_curves(context.result, **context.profile.generator_options)
    caption = "Each mode's predictions. Visits at a time when they differ would separate them."
    blocks.append(Image.from_figure(figure, f"{caption} {context.profile_caption}"))
    return Section("Modes", blocks)


def build_priors_section(context: ReportContext) -> Section:
    """Show each prior beside its posterior."""
    priors = context.model.prior_table
    # A median of one is computed with rounding error, which would be printed in full.
    priors = priors.assign(median=priors["median"].mask(np.isclose(priors["median"], 1), 1))
    caption = "Where the posterior follows the prior, on either side, the data say little."
    blocks: list[Block] = [
        Image.from_figure(plots.prior_posterior(context.result), caption),
        Table.from_frame(priors, "Each prior's median and 95% interval."),
    ]
    if (power := context.result.attrs["prior_power"]) != 1:
        blocks.append(f"These priors were raised to the power {power:g} for this fit.")
    return Section("Priors", blocks)


def build_convergence_section(context: ReportContext) -> Section:
    """Show the diagnostics of MCMC, or of importance resampling."""
    attrs = context.result.attrs
    diverging = context.result.sample_stats["diverging"]
    if "importance_ess" in attrs:
        text = (
            f"{diverging.size:,} draws were resampled from a Laplace approximation. Pareto k is "
            f"{attrs['pareto_k']:.2f} (under 0.7 is reliable), and the effective sample size "
            f"{attrs['importance_ess']:,.0f}."
        )
        return Section("Convergence", [text])
    modes = context.modes
    text = (
        f"{diverging.sizes['chain']} chains of {diverging.sizes['draw']:,} draws, of which "
        f"{int(diverging.sum())} diverged. Within modes, the largest R-hat is "
        f"{modes['r_hat'].max():.3f} (aim for under 1.01), and the smallest bulk effective sample "
        f"size is {modes['ess_bulk'].min():,.0f} (aim for over 400)."
    )
    if "pareto_k" in attrs:
        text += f" The independence sampler's proposal has a Pareto k of {attrs['pareto_k']:.2f}."
    columns = {
        "R-hat": modes["r_hat"].map("{:.3f}".format, na_action="ignore"),
        "bulk ESS": modes["ess_bulk"].round(),
        "tail ESS": modes["ess_tail"].round(),
    }
    table = Table.from_frame(pd.DataFrame(columns), "Each parameter", is_collapsed=True)
    return Section("Convergence", [text, table])


def build_provenance_section(context: ReportContext) -> Section:
    """Show what is needed to reproduce the fit."""
    attrs = context.result.attrs
    versions = ", ".join(" ".join(pair) for pair in json.loads(attrs["versions"]).items())
    method = f"Method: {attrs['method']}, with seed {attrs['random_seed']}."
    return Section("Versions and seed", [method, f"Versions: {versions}."])
