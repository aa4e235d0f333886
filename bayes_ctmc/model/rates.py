"""The baseline rates: which are fixed, which are shared, and the prior of each."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from ..core.links import LOG
from ..data.panel import Panel, Scheme
from .priors.defaults import create_rate_prior
from .priors.external import ExternalPrior
from .priors.ordered import OrderedPrior, OrderedTrends
from .priors.scalar import ScalarPrior
from .spec import ModelSpec, validate_prior
from .state_space import StateSpace, get_state_index


@dataclass(frozen=True)
class BaselineRates:
    """The rates at the covariates' means, in the first period and an average group."""

    indices: np.ndarray
    """For each transition, the index of its parameter, or -1 if it is fixed."""
    fixed: np.ndarray
    priors: tuple[ScalarPrior, ...]
    stay_states: np.ndarray
    """For each parameter, the state whose total exit rate its prior describes, or -1."""
    trends: OrderedTrends
    typical_rate: float

    @classmethod
    def from_spec(
        cls,
        spec: ModelSpec,
        data: Panel,
        state_space: StateSpace,
        create_default: Callable[[float, int], ScalarPrior] = create_rate_prior,
    ) -> BaselineRates:
        """Resolve `shared_rates`, `fixed_rates`, `rate_prior` and `stay_prior`."""
        representatives = state_space.get_representatives(spec.shared_rates, "shared_rates")
        fixed = _get_fixed_rates(state_space, representatives, spec.fixed_rates or {})
        free = np.unique(representatives[fixed == 0])
        if not len(free):
            raise ValueError("Every rate is fixed; leave at least one to estimate.")
        indices = np.where(fixed == 0, np.searchsorted(free, representatives), -1)
        typical_rate = compute_typical_rate(data, state_space)
        if spec.outcomes:
            typical_rate = max(typical_rate, _compute_resolvable_rate(data))
        priors = _get_priors(
            spec.rate_prior,
            state_space,
            representatives,
            free,
            partial(create_default, typical_rate),
        )

        stay_states = np.full(len(free), -1)
        for label, prior in (spec.stay_prior or {}).items():
            state = get_state_index(state_space.states, label, "stay_prior")
            exits = _get_stay_exits(spec, state_space, indices, state)
            stay_states[indices[exits]] = state
            total_prior = _convert_stay_prior(prior, label)
            for index in indices[exits]:
                priors[index] = total_prior
        is_ordered = isinstance(spec.rate_prior, OrderedPrior)
        order = spec.rate_prior.get_order(data, state_space) if is_ordered else ()
        candidates = np.where(stay_states < 0, free, -1)
        trends = OrderedTrends.from_order(state_space, order, candidates, typical_rate)
        return cls(indices, fixed, tuple(priors), stay_states, trends, typical_rate)

    @property
    def is_free(self) -> np.ndarray:
        """Whether each transition's rate is estimated."""
        return self.indices >= 0

    def average_by_parameter(self, rates: np.ndarray) -> np.ndarray:
        """Return the mean of `rates` over the transitions of each parameter."""
        indices = self.indices[self.is_free]
        return np.bincount(indices, rates[self.is_free]) / np.bincount(indices)


def compute_typical_rate(data: Panel, state_space: StateSpace) -> float:
    """Return the exit rate that, in every transient state, would give the observed changes."""
    table, state_count = data.intervals, len(data.states)
    origin, destination = table["origin"].to_numpy(), table["destination"].to_numpy()
    weight = table["weight"].to_numpy() * (data.membership @ state_space.is_transient)[origin]
    if not weight.any():
        raise ValueError(
            "Every interval starts in an absorbing state, so no rate can be estimated."
        )
    has_changed = (origin != destination) & (origin < state_count) & (destination < state_count)
    share = (weight @ has_changed + 0.5) / (weight.sum() + 1)
    is_exact = (table["scheme"] == Scheme.EXACT_TIMES).all()
    event_count = share if is_exact else -math.log1p(-share)
    return float(event_count / np.average(table["duration"], weights=weight))


def _compute_resolvable_rate(data: Panel) -> float:
    """Return a typical rate for hidden changes: between one in an interval and one a subject."""
    durations = data.intervals["duration"]
    return 0.5 / math.sqrt(durations.mean() * durations.sum() / max(len(data.subjects), 1))


def _group_by_representative(
    state_space: StateSpace, representatives: np.ndarray, values: Mapping[Any, Any], option: str
) -> dict[int, Any]:
    grouped: dict[int, Any] = {}
    for transition, value in values.items():
        index = int(representatives[state_space.get_transition_index(transition, option)])
        if grouped.setdefault(index, value) != value:
            raise ValueError(
                f"{option} differs between {state_space.labels[index]} and a transition that "
                "shares its rate; give it for one of them."
            )
    return grouped


def _get_fixed_rates(
    state_space: StateSpace, representatives: np.ndarray, option: Mapping[Any, Any]
) -> np.ndarray:
    fixed = np.zeros(len(state_space.pairs))
    grouped = _group_by_representative(state_space, representatives, option, "fixed_rates")
    for index, value in grouped.items():
        if not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise ValueError(
                f"fixed_rates needs positive numbers; got {value!r} for "
                f"{state_space.labels[index]}. For a rate of zero, leave the transition out."
            )
        fixed[representatives == index] = value
    return fixed


def _get_priors(
    option: Any,
    state_space: StateSpace,
    representatives: np.ndarray,
    free: np.ndarray,
    create_default: Callable[[int], ScalarPrior],
) -> list[ScalarPrior]:
    stated: dict[int, Any] = {}
    if isinstance(option, Mapping):
        stated = _group_by_representative(state_space, representatives, option, "rate_prior")
    elif not isinstance(option, OrderedPrior | ExternalPrior):
        stated = dict.fromkeys(free.tolist(), option)
    if conflicts := stated.keys() - set(free.tolist()):
        label = state_space.labels[min(conflicts)]
        raise ValueError(f"{label} is both fixed and given a prior; choose one.")
    exit_counts = np.zeros(len(representatives), int)
    np.maximum.at(exit_counts, representatives, state_space.adjacency.sum(1)[state_space.origins])
    return [
        create_default(int(exit_counts[index]))
        if stated.get(index) is None
        else validate_prior(stated[index], LOG, "rate_prior")
        for index in free.tolist()
    ]


def _get_stay_exits(
    spec: ModelSpec, state_space: StateSpace, indices: np.ndarray, state: int
) -> np.ndarray:
    is_user_state = state_space.destinations < state_space.user_state_count
    exits = np.flatnonzero((state_space.origins == state) & is_user_state)
    is_taken = (indices < 0) | (np.bincount(indices + 1)[indices + 1] > 1)
    for transition in spec.rate_prior if isinstance(spec.rate_prior, Mapping) else ():
        is_taken[state_space.get_transition_index(transition, "rate_prior")] = True
    if not len(exits) or is_taken[exits].any() or isinstance(spec.rate_prior, ExternalPrior):
        raise ValueError(
            f"stay_prior for {state_space.states[state]!r} needs exits from it, none of them "
            "shared, fixed or with a prior of its own."
        )
    return exits


def _convert_stay_prior(prior: Any, label: Any) -> ScalarPrior:
    """Return the prior of the log total exit rate, which is minus the log mean stay."""
    prior = validate_prior(prior, LOG, "stay_prior")
    if prior.table is not None:
        raise ValueError(f"stay_prior for {label!r} needs bc.interval_prior or pm.LogNormal.dist.")
    return replace(prior, description=f"mean stay: {prior.description}", mean=-prior.mean)
