"""Resolution of the options that `Extensions` holds."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...core.text import format_count
from ...data.panel import Panel, Scheme
from ..extension_options import INITIAL_PHASES, Outcome, validate_initial_phase
from ..likelihood.constraints import EXACT, StateConstraints
from ..observation.misclassification import MisclassificationModel
from ..parameters import Role
from ..predictors.effects import Effects
from ..predictors.formula_syntax import parse_formula
from ..priors.external import ExternalPrior
from ..rates import BaselineRates
from ..spec import ModelSpec
from ..state_space import StateSpace
from .mixture import Mixture
from .observation_effects import OddsEffects
from .ordering import describe_states, describe_transitions, find_ordering_parents
from .outcomes import OutcomeResolver, OutcomeTerm
from .records import Extensions, VisitConstraints, find_emitting_states
from .sojourns import Sojourn
from .table import TableBuilder
from .visits import VisitDesign, VisitRows, attach_visit_values


def select_visit_values(spec: ModelSpec, selected: Panel, data: Panel) -> Panel:
    """Return `selected` with the outcomes and the covariates of visits that `spec` names."""
    outcomes = spec.outcomes or {}
    if not isinstance(outcomes, Mapping) or not all(
        isinstance(outcome, Outcome) for outcome in outcomes.values()
    ):
        raise ValueError(
            "outcomes must map each column to a bc.Outcome, as {'score': bc.Outcome('normal')} "
            f"does; got {outcomes!r}."
        )
    selected = attach_visit_values(selected, data, find_visit_covariates(spec) | set(outcomes))
    return clear_entry_outcomes(selected, list(outcomes)) if outcomes else selected


def find_visit_covariates(spec: ModelSpec) -> set[str]:
    """Return the columns in the formulas of outcomes, misclassification and first states."""
    texts = [spec.misclassification_covariates, spec.initial_covariates]
    texts += [outcome.covariates for outcome in (spec.outcomes or {}).values()]
    return {name for text in texts if text is not None for name in parse_formula(text).columns}


def clear_entry_outcomes(data: Panel, names: list[str]) -> Panel:
    """Return the data without outcomes in the rows of states with exact entry, and note that."""
    can_emit = (data.membership @ find_emitting_states(data))[data.visits["code"]]
    is_ignored = data.visit_values[names].notna().to_numpy().any(1) & ~can_emit
    if not is_ignored.any():
        return data
    values = data.visit_values.assign(**{x: data.visit_values[x].mask(is_ignored) for x in names})
    count = format_count(int(is_ignored.sum()), "row")
    note = f"The outcomes of {count} in a state with exact entry are ignored."
    return replace(data, visit_values=values, notes=(*data.notes, note))


def resolve_extensions(
    spec: ModelSpec,
    data: Panel,
    state_space: StateSpace,
    rates: BaselineRates,
    effects: Effects,
    observation: MisclassificationModel,
) -> Extensions | None:
    """Return the extensions, or None if `spec` has none."""
    _validate_options(spec, data, state_space)
    if not spec.extension_names:
        return None
    constraints = StateConstraints.from_data(data, state_space, observation)
    visits = VisitConstraints.from_intervals(constraints)
    if spec.initial_time is not None and set(visits.initial_rows) - {-1} != {0}:
        raise ValueError(
            "initial_time needs one distribution for uncertain first states, as outcomes= or "
            "misclassification= gives. A known first state is conditioned on; remove initial_time."
        )
    builders = {role: TableBuilder() for role in Role}
    sojourns = tuple(
        Sojourn.from_option(builders[Role.SOJOURN], state_space, label, option, ())
        for label, option in (spec.sojourn or {}).items()
    )
    _validate_sojourn_schemes(sojourns, data, constraints)
    outcomes: tuple[OutcomeTerm, ...] = ()
    if spec.outcomes:
        states = describe_states(observation, data.membership[np.unique(data.visits["code"])])
        states = [(*x, y) for x, y in zip(states, find_emitting_states(data), strict=True)]
        for sojourn in sojourns:
            states[sojourn.state] += (sojourn.family_name, sojourn.phase_count)
        parents = find_ordering_parents(describe_transitions(state_space, rates, effects), states)
        outcomes = _resolve_outcomes(builders[Role.OUTCOME], spec.outcomes, data, visits, parents)
    odds_effects = _resolve_odds_effects(builders[Role.ODDS_RATIO], spec, data, observation, visits)
    mixture = Mixture.from_options(builders[Role.HETEROGENEITY], spec, state_space, rates)
    tables = {role.value: builder.build() for role, builder in builders.items() if builder.rows}
    initial_phase = spec.initial_phase or INITIAL_PHASES[0]
    return Extensions(tables, outcomes, *odds_effects, sojourns, initial_phase, mixture)


def _validate_options(spec: ModelSpec, data: Panel, state_space: StateSpace) -> None:
    if not isinstance(spec.sojourn or {}, Mapping):
        raise ValueError(
            f"sojourn must be a dict by state, such as {{'ill': 'weibull'}}; got {spec.sojourn!r}."
        )
    validate_initial_phase(spec.initial_phase)
    is_hidden = data.membership.all(1)
    ends = (data.intervals[name] for name in ("origin", "destination"))
    if not spec.outcomes and is_hidden.any() and all(is_hidden[codes].all() for codes in ends):
        raise ValueError(
            "No visit shows a state, so the model needs outcomes=, such as "
            "{'score': bc.Outcome('normal')}. Or give read_visits the state= column."
        )
    if not spec.extension_names:
        return
    if state_space.user_state_count < len(state_space.states):
        raise ValueError(
            f"{spec.extension_names[0]}= does not cover withdrawn='censor'; read the matrix with "
            "another rule for withdrawals."
        )
    if isinstance(spec.rate_prior, ExternalPrior):
        raise ValueError(
            f"{spec.extension_names[0]}= has no PyMC form, so rate_prior cannot be a function; "
            "give a distribution for each rate."
        )


def _validate_sojourn_schemes(
    sojourns: tuple[Sojourn, ...], data: Panel, constraints: StateConstraints
) -> None:
    is_invalid = constraints.origins[:, [sojourn.state for sojourn in sojourns]].any(1)
    is_invalid &= constraints.schemes == Scheme.EXACT_TIMES
    if is_invalid.any():
        raise ValueError(
            f"sojourn= does not cover exactly timed stays, but "
            f"{data.describe_interval(int(is_invalid.argmax()))} with exact times. Read the data "
            "as snapshots with exact_entry=, or remove that state from sojourn."
        )


def _resolve_outcomes(
    builder: TableBuilder,
    options: Mapping[str, Outcome],
    data: Panel,
    visits: VisitConstraints,
    parents: dict[int, int],
) -> tuple[OutcomeTerm, ...]:
    """The first outcome orders the interchangeable states."""
    rows = VisitRows(data.visit_values, data)
    can_emit = visits.states & find_emitting_states(data)
    for name in options:
        is_impossible = rows.values[name].notna().to_numpy() & ~can_emit.any(1)
        rows.reject_rows(is_impossible, name, "Only a state with exact entry is possible there.")
    resolver = OutcomeResolver(builder, rows, data.states, can_emit)
    return tuple(
        resolver.create_term(name, option, {} if index else parents)
        for index, (name, option) in enumerate(options.items())
    )


def _resolve_odds_effects(
    builder: TableBuilder,
    spec: ModelSpec,
    data: Panel,
    observation: MisclassificationModel,
    visits: VisitConstraints,
) -> tuple[OddsEffects | None, OddsEffects | None]:
    def resolve(option: str, rows: slice, is_needed: np.ndarray, remedy: str) -> OddsEffects | None:
        if (text := getattr(spec, option)) is None:
            return None
        if not (observation.indices[rows] >= 0).any() or not is_needed.any():
            raise ValueError(f"{option} has no estimated probability to act on; {remedy}.")
        design = VisitDesign.fit(text, VisitRows(data.visit_values, data).select_rows(is_needed))
        return OddsEffects.from_formula(builder, design, observation, rows)

    count = len(data.states)
    return (
        resolve(
            "misclassification_covariates",
            slice(count),
            visits.codes != EXACT,
            "list the pairs that can be confused in misclassification",
        ),
        resolve(
            "initial_covariates",
            slice(count, None),
            visits.initial_rows >= 0,
            "it needs uncertain first states, and no initial=",
        ),
    )
