"""Resolution of a `ModelSpec` against data, which sets every default and fitted transform."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..core.errors import InputError, Option
from ..core.links import LOG
from ..data.panel import Panel
from .components import ModelComponents
from .extensions.records import find_emitting_states
from .extensions.resolution import find_visit_covariates, resolve_extensions, select_visit_values
from .observation.misclassification import MisclassificationModel
from .predictors.clocks import Clocks
from .predictors.design import Design, Patterns
from .predictors.effects import Effects, get_stated_terms, is_coding_invariant
from .predictors.formula_syntax import ParsedFormula, parse_formula
from .predictors.formulas import FittedFormula
from .predictors.scaling import compute_contrast_means, compute_scaling
from .predictors.selection import select_covariates, set_reference_levels
from .predictors.time_dependence import GOMPERTZ, SPLINE, TimeDependence
from .predictors.timeline import Timeline
from .priors.defaults import create_group_sd_prior
from .priors.scalar import ScalarPrior
from .rates import BaselineRates
from .spec import ModelSpec, validate_prior
from .state_space import StateSpace, get_state_pair

MAX_PARAMETERS = 20_000


def resolve_spec(
    spec: ModelSpec, data: Panel
) -> tuple[Panel, ModelComponents, Patterns, list[np.ndarray]]:
    """Return the selected data, the components, and each formula's columns for each pattern."""
    if spec.pooling == "subject":
        data.reject_weights('pooling="subject"', "use frailty=True")
    state_space = StateSpace.from_options(
        data, spec.transitions, _find_absorbing_states(spec, data)
    )
    texts = list(group_transitions_by_formula(spec, state_space))
    parsed = [_parse_new_formula(text) for text in texts]
    columns = set().union(*(formula.columns for formula in parsed))
    if (spec.time_dependence or spec.initial_time is not None) and isinstance(spec.age, str):
        columns.add(spec.age)
    is_code_at_risk = _find_codes_at_risk(spec, data, state_space)
    selected = select_covariates(data, columns, spec.pooling, spec.missing, is_code_at_risk)
    selected = select_visit_values(spec, selected, data)
    references = spec.reference_levels or {}
    selected = set_reference_levels(selected, references, columns, find_visit_covariates(spec))
    fitted = selected.expand_withdrawals()
    rates = BaselineRates.from_spec(spec, fitted, state_space)

    is_at_risk = np.append(is_code_at_risk, False)[fitted.intervals["origin"].to_numpy()]
    categorical = set().union(*(formula.categorical_columns for formula in parsed))
    candidates = columns - categorical - {spec.pooling}
    clocks = Clocks.from_data(fitted, candidates, is_at_risk, spec.age, spec.age_step)
    time_columns = tuple(dict.fromkeys([*selected.time_columns, *data.time_columns]))
    counts = fitted.intervals["weight"].to_numpy() * is_at_risk
    dependence = None
    if spec.time_dependence:
        dependence = TimeDependence.from_spec(
            spec, fitted, state_space, clocks, counts, rates.is_free
        )
    timeline = Timeline(tuple(spec.change_points), clocks, time_columns, dependence)
    timeline.validate_data(fitted, is_at_risk)
    patterns = Patterns.from_data(fitted, timeline)
    formulas = _fit_formulas(texts, fitted, patterns, clocks, counts)
    components, blocks = create_components(
        spec, fitted, state_space, rates, timeline, patterns, formulas, counts
    )
    return selected, components, patterns, blocks


def create_components(
    spec: ModelSpec,
    data: Panel,
    state_space: StateSpace,
    rates: BaselineRates,
    timeline: Timeline,
    patterns: Patterns,
    formulas: Sequence[FittedFormula],
    counts: np.ndarray,
    *,
    mixes_levels: bool = True,
) -> tuple[ModelComponents, list[np.ndarray]]:
    """Scale the design over intervals with these `counts`, and resolve the remaining options."""
    formulas, blocks = bind_formulas(formulas, data, patterns)
    stated_terms = get_stated_terms(spec.effect_prior)
    unmixed_names = {*(spec.shared_effects or ()), *stated_terms}
    # A prior for a term is for each of its own columns. A shared term's columns can still mix.
    unmixed_names |= {
        name for x in formulas for name, term in x.column_names if term in stated_terms
    }
    weights = patterns.compute_weights(data, counts)
    covariates = (
        patterns.covariates if mixes_levels and is_coding_invariant(spec.effect_prior) else None
    )
    scale_columns = partial(
        compute_scaling, weights=weights, unmixed_names=unmixed_names, covariates=covariates
    )
    design = Design.fit(formulas, timeline, spec.pooling, blocks, scale_columns, weights)
    if formulas and covariates is not None:
        pairs = zip(formulas, blocks, strict=True)
        means = np.concatenate([compute_contrast_means(*pair, weights) for pair in pairs])
        design = replace(design, contrast_means=np.pad(means, (0, len(design.means) - len(means))))

    free = np.flatnonzero(rates.is_free).tolist()
    transitions = group_transitions_by_formula(spec, state_space)
    column_transitions = [transitions[f.text] or free for f in formulas for _ in f.column_names]
    column_transitions += [free] * len(timeline.change_points)
    column_transitions += timeline.dependence.column_transitions if timeline.dependence else []
    effects = Effects.from_spec(spec, state_space, design, column_transitions)
    _reject_repeated_trends(design, effects, state_space)
    groups = tuple(find_groups(patterns.covariates, spec.pooling)[1])
    count = len(rates.priors) * (1 + len(groups)) + len(effects.labels)
    if count > MAX_PARAMETERS:
        raise ValueError(
            f"The model has {count:,} parameters, over the limit of {MAX_PARAMETERS:,}. "
            "List the transitions that can happen, share rates or effects, or merge groups."
        )
    can_start = find_emitting_states(data) if spec.outcomes else None
    observation = MisclassificationModel.from_options(
        data, state_space, spec.misclassification, spec.initial, can_start
    )
    observation = replace(observation, initial_time=spec.initial_time)
    extensions = resolve_extensions(spec, data, state_space, rates, effects, observation)
    sd_prior = _get_group_sd_prior(spec)
    return ModelComponents(
        state_space, rates, design, effects, observation, groups, sd_prior, extensions
    ), blocks


def _reject_repeated_trends(design: Design, effects: Effects, state_space: StateSpace) -> None:
    """Refuse a transition whose formula and time dependence both have a slope on one axis."""
    if (dependence := design.timeline.dependence) is None:
        return
    axis_names = [dependence.age] if dependence.age else design.timeline.time_columns
    is_axis = [name in axis_names for name, _ in design.column_names]
    for index in np.flatnonzero((effects.indices[is_axis] >= 0).any(0)):
        if dependence.families[index] in (GOMPERTZ, SPLINE):
            raise ValueError(
                f"{state_space.labels[index]} has {axis_names[0]!r} in covariates and "
                f"{dependence.families[index]!r} in time_dependence, which has the same slope. "
                "Remove one of them."
            )


def bind_formulas(
    formulas: Sequence[FittedFormula], data: Panel, patterns: Patterns
) -> tuple[list[FittedFormula], list[np.ndarray]]:
    """Return the formulas with their factor levels, and their columns for each pattern."""
    pairs = [formula.bind(patterns.covariates) for formula in formulas]
    for formula, block in pairs:
        if not np.isfinite(block).all():
            pattern, column = np.argwhere(~np.isfinite(block))[0]
            interval = patterns.segments.interval[patterns.first_segment[pattern]]
            raise ValueError(
                f"{formula.column_names[column][0]!r} is not finite where "
                f"{data.describe_interval(int(interval))}. Correct the value or the formula."
            )
    return [formula for formula, _ in pairs], [block for _, block in pairs]


def find_groups(covariates: pd.DataFrame, pooling: str | None) -> tuple[np.ndarray, list[Any]]:
    """Return each row's group index, and the sorted groups."""
    if pooling is None:
        return np.zeros(len(covariates), int), []
    indices, groups = pd.factorize(covariates[pooling], sort=True)
    return indices, list(groups)


def group_transitions_by_formula(spec: ModelSpec, state_space: StateSpace) -> dict[str, list[int]]:
    """Return each distinct formula with the transitions named for it; none if it is for all."""
    if not isinstance(spec.covariates, Mapping):
        return {} if spec.covariates is None else {spec.covariates: []}
    formulas: dict[str, list[int]] = {}
    for transition, text in spec.covariates.items():
        formulas.setdefault(text, []).append(
            state_space.get_transition_index(transition, "covariates")
        )
    return {text: sorted(indices) for text, indices in formulas.items()}


def _parse_new_formula(text: str) -> ParsedFormula:
    parsed = parse_formula(text)
    if parsed.ambiguity:
        raise ValueError(f"In the formula {text!r}, {parsed.ambiguity}.")
    return parsed


def _fit_formulas(
    texts: Sequence[str], data: Panel, patterns: Patterns, clocks: Clocks, counts: np.ndarray
) -> list[FittedFormula]:
    """Fit transforms to the intervals at risk, and for clocks to their range over follow-up."""
    if not any(parse_formula(text).is_stateful for text in texts):
        return [FittedFormula(text, {}) for text in texts]
    rows = data.covariates[counts > 0]
    is_at_risk = counts[patterns.segments.interval] > 0
    for name in clocks.columns:
        values = np.sort(patterns.covariates[name].to_numpy()[patterns.pattern[is_at_risk]])
        quantiles = values[np.linspace(0, len(values) - 1, len(rows)).astype(int)]
        rows = rows.assign(**{name: quantiles[rows[name].rank(method="first").astype(int) - 1]})
    return [FittedFormula.fit(text, rows, counts[counts > 0]) for text in texts]


def _find_absorbing_states(spec: ModelSpec, data: Panel) -> list[Any]:
    """Without `transitions`, a state with exact entry is absorbing; no subject may leave it."""
    if spec.transitions is not None:
        return list(spec.absorbing)
    table = data.intervals
    exact_entry = [data.states.index(state) for state in data.exact_entry]
    is_exit = table["origin"].isin(exact_entry) & (table["origin"] != table["destination"])
    if is_exit.any():
        interval = int(is_exit.argmax())
        raise InputError(
            t"A state with exact entry is absorbing by default, but "
            t"{data.describe_interval(interval)} ({is_exit.sum()} such intervals in all). Correct "
            t"the data or, if the state can be left, list the allowed {Option('transitions')}."
        )
    return [*spec.absorbing, *data.exact_entry]


def _find_codes_at_risk(spec: ModelSpec, data: Panel, state_space: StateSpace) -> np.ndarray:
    """Return whether each code can be recorded for a subject in a transient state."""
    is_transient = state_space.is_transient[: len(data.states)]
    is_at_risk = is_transient.copy()
    for pair in spec.misclassification or ():
        true_state, observed = get_state_pair(data.states, pair, "misclassification")
        is_at_risk[observed] |= is_transient[true_state]
    return data.membership @ is_at_risk


def _get_group_sd_prior(spec: ModelSpec) -> ScalarPrior | None:
    if spec.pooling is None:
        return None
    if spec.group_sd_prior is None:
        return create_group_sd_prior()
    prior = validate_prior(spec.group_sd_prior, LOG, "group_sd_prior")
    if prior.is_bounded:
        raise ValueError("group_sd_prior must allow every positive number, as HalfNormal does.")
    return prior


def restore_components(
    components: ModelComponents, data: Panel
) -> tuple[ModelComponents, Patterns, list[np.ndarray]]:
    """Bind stored components to their data, without fitting anything again."""
    design = components.design
    patterns = Patterns.from_data(data, design.timeline)
    formulas, blocks = bind_formulas(design.formulas, data, patterns)
    components = replace(
        components,
        state_space=replace(components.state_space, states=data.states),
        design=replace(design, formulas=tuple(formulas)),
        groups=tuple(find_groups(patterns.covariates, design.pooling)[1]),
    )
    return components, patterns, blocks
