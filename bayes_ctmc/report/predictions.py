"""The sections with predictions."""

import numpy as np
import pandas as pd
import xarray as xr

from .. import plots
from ..core.dimensions import FROM, SAMPLE, STATE, TO
from ..core.text import format_interval, normalize_name
from ..core.units import DAYS_PER_UNIT, get_unit_ratio
from ..ctmc.quantities.probabilities import default_curve, transition_matrix
from ..ctmc.quantities.stays import compute_stay_hazards, compute_stay_quantiles
from ..data.rating_scales import DEFAULT_WORDS, are_ratings
from ..diagnostics.identifiability.verdicts import verdicts
from .blocks import Block, Image, Section, Table
from .context import INTERVAL_COLUMNS, ReportContext
from .contrasts import QUANTILES

_MAX_ORIGINS = 20
_MAX_RATE_PANELS = 24
_MAX_INTERVAL_COLUMNS = 5
_STAY_THINNING = 2


def build_curves_section(context: ReportContext) -> Section:
    """Show the transition probabilities from each transient state."""
    horizon = context.profile.horizon
    span = context.profile.format_horizon(context.model)
    origins = np.unique(context.model.transition_indices[:, 0])
    probabilities = transition_matrix(context.generators, np.linspace(0, horizon, 61))
    probabilities = probabilities.isel({FROM: origins[:_MAX_ORIGINS]})
    caption = "The probability of being in each state, by the state at the start."
    if len(origins) > _MAX_ORIGINS:
        caption += f" The first {_MAX_ORIGINS} starting states are shown."
    image = Image.from_figure(plots.curves(probabilities), f"{caption} {context.profile_caption}")
    quantiles = probabilities.isel(time=-1).quantile(list(QUANTILES.values()), SAMPLE)
    quantiles = quantiles.transpose(FROM, TO, ...).rename({FROM: "from", TO: "to"})
    bounds = quantiles.to_series().unstack("quantile", sort=False)
    caption = f"The same after {span}, with 95% intervals. {context.profile_caption}"
    if len(context.model.states) <= _MAX_INTERVAL_COLUMNS:
        cells = bounds.apply(lambda row: _format_probabilities(*row), axis=1)
        return Section("Curves", [image, Table.from_frame(cells.unstack(sort=False), caption)])
    percentages = (100 * quantiles.isel(quantile=0).to_pandas()).map("{:.1f}".format)
    bounds = bounds.set_axis(["median", *INTERVAL_COLUMNS.values()], axis=1)
    tables = [
        Table.from_frame(percentages, f"Medians after {span}, in per cent."),
        Table.from_frame(bounds, caption, is_collapsed=True),
    ]
    return Section("Curves", [image, *tables])


def _format_probabilities(median: float, lower: float, upper: float) -> str:
    return format_interval(median, lower, upper) if upper > 0 else "0"


def build_rate_curves_section(context: ReportContext) -> Section | None:
    """Show each rate against time or age, if any changes, with a line for each profile."""
    if not context.model.is_time_varying:
        return None
    profiles = context.predictions.contrasted
    options = context.profile.generator_options
    caption = context.profile_caption
    if profiles and len({x.new_group for x in profiles.values()}) == 1:
        at = pd.DataFrame([x.at for x in profiles.values()], list(profiles))
        options = next(iter(profiles.values())).generator_options | {"at": at}
        caption = "The profiles are those of the contrasts."
    transitions = context.model.transitions[:_MAX_RATE_PANELS]
    if len(transitions) < len(context.model.transitions):
        caption += f" The first {_MAX_RATE_PANELS} transitions are shown."
    figure = plots.plot_rate_curves(context.thinned_result, transitions=transitions, **options)
    return Section("Rates against time or age", [Image.from_figure(figure, caption)])


def build_stays_section(context: ReportContext) -> Section | None:
    """Show the distribution of a stay, if phases, classes or a frailty make it non-exponential."""
    is_exponential = not context.verdicts["kind"].isin(["sojourn", "heterogeneity"]).any()
    if is_exponential or context.model.is_time_varying:
        return None
    generators = context.generators.isel(draw=slice(None, None, _STAY_THINNING))
    hazards = compute_stay_hazards(generators, np.linspace(0, context.profile.horizon, 61)[1:])
    caption = "The rate of leaving each state by the time since entry, among those still in it."
    stays = compute_stay_quantiles(generators).transpose(STATE, "probability", ...)
    # Interpolation between infinite stays would give NaN.
    rows = np.quantile(stays, list(QUANTILES.values()), axis=(2, 3), method="nearest")
    cells = [[format_interval(*x) for x in row] for row in rows.transpose(1, 2, 0).tolist()]
    columns = [f"{level:.0%} have left" for level in stays["probability"].values]
    table = pd.DataFrame(cells, stays.get_index(STATE), columns)
    blocks: list[Block] = [
        Image.from_figure(plots.curves(hazards), f"{caption} {context.profile_caption}"),
        Table.from_frame(table, f"Time since entry ({context.model.unit}), with 95% intervals."),
    ]
    return Section("Length of stay", blocks)


def build_expectancy_section(context: ReportContext) -> Section | None:
    """Show the life expectancies, or why there are none."""
    expectancies = context.life_expectancies
    if isinstance(expectancies, str):
        return Section("Life expectancy", [expectancies])
    return expectancies.build_section() if expectancies else None


def build_default_section(context: ReportContext) -> Section | None:
    """Show each rating's default curve and its verdict, if the states are an agency's ratings."""
    model = context.model
    default_states = [state for state in model.absorbing if normalize_name(state) in DEFAULT_WORDS]
    if not (default_states and are_ratings(model.states) and model.unit in DAYS_PER_UNIT):
        return None
    year = get_unit_ratio("year", model.unit)

    def compute_risk(generators: xr.DataArray, years: int = 1, step: float = 1) -> xr.DataArray:
        curves = default_curve(generators, years * year, default=default_states, step=step * year)
        return curves.sel(curve="cumulative", drop=True)

    figure = plots.curves(compute_risk(context.generators, years=10, step=0.25), log=True)
    caption = f"By the rating at time 0. {context.profile_caption}"
    blocks: list[Block] = [Image.from_figure(figure, caption)]
    if not context.profile_caption:
        risks = verdicts(context.result, lambda Q: compute_risk(Q).isel(time=0))
        table = (100 * risks[["median", "lower", "upper"]]).assign(verdict=risks["verdict"])
        table = table.rename(columns=INTERVAL_COLUMNS).rename_axis("rating")
        blocks.append(Table.from_frame(table, "Default within one year, in per cent."))
    return Section("Default", blocks)
