"""Reading the model of a posterior that was saved in an earlier format.

Format 1 stored options, and recomputed the rest on loading. Its rules are reproduced here, so that
the stored draws keep their meaning: transforms are fitted to distinct covariate patterns in the
columns' own dtypes, intervals after absorption count in the centring, only a declared age advances,
each state of a censored first visit has a weight of one, default priors have normal tails, and a
factor's contrasts are independent.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..core.units import get_unit_ratio
from ..data.panel import Panel
from ..model.components import ModelComponents
from ..model.model import Model
from ..model.predictors.clocks import Clocks
from ..model.predictors.design import Patterns
from ..model.predictors.formulas import FittedFormula
from ..model.predictors.timeline import Timeline
from ..model.priors.defaults import create_rate_prior
from ..model.priors.ordered import OrderedPrior
from ..model.priors.scalar import ScalarPrior, create_normal_prior
from ..model.rates import BaselineRates
from ..model.resolution import create_components, group_transitions_by_formula
from ..model.spec import ModelSpec
from ..model.state_space import StateSpace


def read_format_1_model(text: str, data: Panel) -> Model:
    """Return the model that a format 1 description meant."""
    spec = _read_format_1_spec(text)
    state_space = StateSpace.from_options(data, spec.transitions)
    clocks = Clocks()
    if isinstance(spec.age, str):
        clocks = Clocks((spec.age,), (get_unit_ratio(data.unit, "year"),), spec.age_step or 1.0)
    timeline = Timeline(tuple(spec.change_points), clocks, data.time_columns)
    patterns = Patterns.from_data(data, timeline)
    formulas = [
        FittedFormula.fit_uncast(text, patterns.covariates)
        for text in group_transitions_by_formula(spec, state_space)
    ]
    rates = BaselineRates.from_spec(
        spec, data, state_space, partial(create_rate_prior, max_slope=np.inf)
    )
    counts = data.intervals["weight"].to_numpy()
    components, _ = create_components(
        spec, data, state_space, rates, timeline, patterns, formulas, counts, mixes_levels=False
    )
    if isinstance(spec.effect_prior, Mapping):
        spec, components = _restore_effect_priors(spec, components)
    return Model.from_spec(data, spec, components)


def _read_format_1_spec(text: str) -> ModelSpec:
    stored = json.loads(text)
    priors = []
    for description, mean, scale, *table in stored["priors"]:
        fields: list[Any] = [tuple(field) if isinstance(field, list) else field for field in table]
        priors.append(ScalarPrior(description, mean, scale, *fields))

    def decode(value: Any) -> Any:
        match value:
            case {"prior": number}:
                return priors[number]
            case {"ordered": states}:
                return OrderedPrior(decode(states))
            case {"items": items}:
                return dict(decode(items))
            case list():
                return tuple(map(decode, value))
        return value

    options = {name: decode(value) for name, value in stored["options"].items()}
    options["age"] = options["age"] or False
    if options["misclassification"] is None and options["initial"] is None:
        options["initial"] = False
    return ModelSpec(**options)


def _restore_effect_priors(
    spec: ModelSpec, components: ModelComponents
) -> tuple[ModelSpec, ModelComponents]:
    """Format 1 stored a column's prior on its scaled column, where a spec has the original unit."""
    design, effects = components.design, components.effects
    names = [name for name, _ in design.column_names]
    default = create_normal_prior(0.0, 1.0)
    priors = tuple(spec.effect_prior.get(names[column], default) for column in effects.cells[0])
    scales = dict(zip(names, np.diag(design.scaling).tolist(), strict=True))
    option = {name: prior.rescale(scales[name]) for name, prior in spec.effect_prior.items()}
    return replace(spec, effect_prior=option), replace(
        components, effects=replace(effects, priors=priors)
    )
