"""The table of a model's priors."""

import numpy as np
import pandas as pd

from .components import ModelComponents
from .parameters import EXTENSION_ROLES, Role
from .priors.external import ExternalPrior

_QUANTILES = np.array([0.5, 0.025, 0.975])
_COLUMNS = ["parameter", "prior", "scale", "median", "2.5%", "97.5%"]


def summarize_priors(
    components: ModelComponents, unit: str, external: ExternalPrior | None
) -> pd.DataFrame:
    """Return each prior, with its median and 95% interval on the scale that users read.

    The quantiles are missing under an `external` prior, for which `sample_prior` gives draws.
    """
    layout, rates = components.layout, components.rates
    theta = np.transpose([prior.compute_quantiles(_QUANTILES) for prior in layout.priors])
    joint = np.flatnonzero((rates.stay_states >= 0) | rates.trends.is_ordered)
    if len(joint):
        draws = layout.draw_prior(4000, np.random.default_rng(0), stratified=True)
        theta[:, joint] = np.quantile(draws[:, joint], _QUANTILES, axis=0)
    theta[:, layout.slices[Role.EFFECT]] += _compute_effect_offsets(components)
    values = layout.constrain(theta)
    if components.extensions:
        draws = layout.draw_prior(4000, np.random.default_rng(0), stratified=True)
        quantiles = np.quantile(layout.compute_reported(draws), _QUANTILES, axis=0)
        values = np.where(np.isin(layout.roles, EXTENSION_ROLES), quantiles, values)
    units = components.design.column_units[components.effects.cells[0]]
    effect_scales = [f"hazard ratio per {size:.3g}" for size in units]
    for index in layout.blocks[Role.EFFECT].shapes if len(units) else ():
        values[:, layout.slices[Role.EFFECT].start + index] /= units[index]
        effect_scales[index] = "shape"
    scales = {
        Role.RATE: f"rate per {unit}",
        Role.EFFECT: effect_scales,
        Role.OBSERVATION: "probability",
        Role.GROUP_SD: "sd of log rates",
        Role.SPLINE_SD: "sd of log rate about a line",
        **dict.fromkeys((*EXTENSION_ROLES, Role.HYPERPARAMETER), "as named"),
    }
    tables = []
    for role, block in layout.blocks.items():
        if role in (Role.GROUP_EFFECT, Role.SPLINE):
            continue
        descriptions = [prior.description for prior in block.priors]
        quantiles = block.table_link.invert(values[:, layout.slices[role]])
        if external and (role is Role.RATE or external.is_whole_model):
            descriptions = [f"PyMC: {external.name}"] * len(descriptions)
            quantiles = quantiles * np.nan
        columns = [block.labels, descriptions, scales[role], *quantiles]
        tables.append(pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True))))
    labelled_rates = zip(components.state_space.labels, rates.fixed, strict=True)
    fixed = [(label, "fixed", scales[Role.RATE], x, x, x) for label, x in labelled_rates if x]
    if fixed:
        tables.append(pd.DataFrame(fixed, columns=_COLUMNS))
    return pd.concat(tables).set_index("parameter")


def _compute_effect_offsets(components: ModelComponents) -> np.ndarray:
    """Return the prior mean of each reported contrast, less that of its scaled column's effect."""
    design, effects = components.design, components.effects
    means = np.array([prior.mean for prior in effects.priors])
    if not means.any():
        return means
    return effects.transform(means, design.term_scaling * design.column_units[:, None]) - means
