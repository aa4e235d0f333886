"""Checks that span the strategies of one analysis."""

import warnings
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from ..core.text import normalize_name
from ..core.units import normalize_unit
from ..core.validation import validate_duration
from ..ctmc.generator_batch import GeneratorBatch
from ..ctmc.generators import get_state_indices
from .sampled_strategy import SampledStrategy

_DEATH_NAMES = {"dead", "death", "died", "deceased"}

type SampledStrategies = Mapping[Hashable, SampledStrategy]


def validate_times(settings: Mapping[str, Any]) -> None:
    """Check `horizon`, `cycle` and `time_in_state`."""
    if not isinstance(horizon := settings["horizon"], Real) or not float(horizon) > 0:
        raise ValueError(f"horizon must be a positive time, or np.inf; got {horizon!r}.")
    if settings["cycle"] is not None:
        validate_duration(settings["cycle"], "cycle")
    elapsed = settings["time_in_state"]
    if not isinstance(elapsed, Real) or not 0 <= float(elapsed) < np.inf:
        raise ValueError(f"time_in_state must be a finite time, zero or more; got {elapsed!r}.")


def validate_units(batches: Mapping[Hashable, GeneratorBatch]) -> None:
    """Check that the strategies share a time unit."""
    first, reference = next(iter(batches.items()))
    expected = reference.frame.attrs.get("unit", "")
    for name, generators in batches.items():
        unit = generators.frame.attrs.get("unit")
        if unit is None:
            raise ValueError(f"The rates of {name!r} need a unit: as_generator(..., unit='year').")
        if normalize_unit(unit) != normalize_unit(expected):
            raise ValueError(
                f"The rates of {first!r} are per {expected} and those of {name!r} per {unit}. "
                "Every strategy needs the same time unit."
            )


def validate_states(strategies: SampledStrategies, start: Any) -> None:
    """Check that the strategies share their states, in one order if `start` is a vector."""
    reference = next(iter(strategies.values()))
    is_positional = isinstance(start, list | tuple | np.ndarray)
    for strategy in strategies.values():
        is_reordered = is_positional and strategy.states != reference.states
        if is_reordered or set(strategy.states) != set(reference.states):
            raise ValueError(
                f"Every strategy needs the same states, but {reference.name!r} has "
                f"{reference.states} and {strategy.name!r} has {strategy.states}."
            )


def validate_rewards(strategies: SampledStrategies, settings: Mapping[str, Any]) -> None:
    """Reject an amount for a transition that has no rate, and a running cost after death."""
    terms = [
        (name, term, sampled.is_allowed[term.selector].any())
        for name, sampled in strategies.items()
        for term in (*sampled.cost.transitions, *sampled.effect.transitions)
    ]
    possible = {term.label for _, term, is_allowed in terms if is_allowed}
    for name, term, _ in terms:
        if term.label not in possible:
            raise ValueError(
                f"{name!r} has an amount for {term.label}, which has no rate. Name a transition "
                "that the model allows, or a state alone for every transition into it."
            )
    dead_states = find_dead_states(strategies, settings)
    for name, strategy in strategies.items():
        for term in strategy.cost.states:
            state = strategy.states[term.selector[0]]
            if state in dead_states and term.draws.any() and not settings["costs_after_death"]:
                raise ValueError(
                    f"{name!r} has a running cost in {state!r}, which is taken as death, so it "
                    f"would accrue until the horizon. For a cost at death, use transition_costs="
                    f"{{{state!r}: ...}}. If people in {state!r} are alive, leave it out of "
                    "dead_states=[...]. To confirm the cost, pass costs_after_death=True."
                )
        if labels := [term.label for term in strategy.effect.states if term.draws.mean() > 1]:
            message = f"The utility of {labels[0]} in {name!r} is above 1, which is full health."
            warnings.warn(f"{message} Divide a score out of 100 by 100.", stacklevel=3)


def find_dead_states(strategies: SampledStrategies, settings: Mapping[str, Any]) -> list[Hashable]:
    """Return `dead_states`, or else the absorbing states that have no utility or a death's name."""
    states = next(iter(strategies.values())).states
    if settings["dead_states"] is not None:
        return [states[index] for index in get_state_indices(states, settings["dead_states"])]
    transient: set[Hashable] = set()
    valued: set[Hashable] = set()
    for x in strategies.values():
        transient |= {x.states[index] for index in np.flatnonzero(x.is_allowed.any(1))}
        valued |= {x.states[term.selector[0]] for term in x.effect.states if term.draws.any()}
    return [
        state
        for state in states
        if state not in transient and (state not in valued or normalize_name(state) in _DEATH_NAMES)
    ]
