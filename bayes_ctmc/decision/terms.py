"""A strategy's amounts as draws, each with its state or transition and its schedule."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..core.dimensions import format_transition
from ..ctmc.generators import get_state_indices
from .amounts import ParameterDrawCache
from .schedules import During, Schedule, Waning

_ALWAYS = During({})


class Term(NamedTuple):
    """Draws of an amount for a state or a transition, with its schedule and its component's name.

    An origin of ``slice(None)`` stands for every state.
    """

    selector: tuple[Any, ...]
    draws: np.ndarray
    schedule: Schedule
    label: str
    component: Hashable

    @property
    def has_state_clock(self) -> bool:
        """Whether the schedule counts from each entry to the state."""
        return self.schedule.clock == "state"


type Terms = list[Term]


@dataclass(frozen=True)
class TermReader:
    """Reads the options of the strategy `name`."""

    name: Hashable
    states: list[Hashable]
    cache: ParameterDrawCache

    def read_terms(
        self, amounts: Any, option: str, *, by_transition: bool, allow_diagonal: bool = False
    ) -> Terms:
        """Return the terms of `amounts`. Unnamed distributions are named after `option`."""
        terms = []
        for component, schedule, entries in _flatten_amounts(amounts, option.split(": ")[-1]):
            if not isinstance(entries, Mapping | pd.Series):
                key_kind = "(from, to) pair" if by_transition else "state"
                raise ValueError(f"{option} must be a dict by {key_kind}; got {entries!r}.")
            for key, value in sorted(entries.items(), key=lambda item: str(item[0])):
                selector, label = self._parse_key(key, option, by_transition, allow_diagonal)
                draws = self.cache.get_draws(value, f"{option}[{label}]")
                terms.append(Term(selector, draws, schedule, label, component))
        if by_transition and any(term.has_state_clock for term in terms):
            raise ValueError(
                f"{option} cannot have clock='state', which is for costs and utilities of states. "
                "For rates that depend on time in state, fit a model with sojourn=."
            )
        return terms

    def read_ratios(self, amounts: Any, option: str, *, by_transition: bool = True) -> Terms:
        """Return terms that must not be negative."""
        terms = self.read_terms(amounts, option, by_transition=by_transition)
        if labels := [term.label for term in terms if (term.draws < 0).any()]:
            raise ValueError(
                f"{option}[{labels[0]}] is negative in some draws. Give the value and not its "
                "logarithm, with a positive distribution such as a log-normal."
            )
        return terms

    def _parse_key(
        self, key: Any, option: str, by_transition: bool, allow_diagonal: bool
    ) -> tuple[tuple, str]:
        is_pair = by_transition and isinstance(key, tuple) and key not in self.states
        if is_pair and not (len(key) == 2 and (allow_diagonal or key[0] != key[1])):
            raise ValueError(f"{option} needs (from, to) pairs of two states; got {key!r}.")
        try:
            indices = tuple(get_state_indices(self.states, list(key) if is_pair else [key]))
        except ValueError as error:
            raise ValueError(f"{option}: {error}") from None
        if by_transition and not is_pair:
            return (slice(None), *indices), format_transition("any", key)
        return indices, format_transition(*key) if is_pair else str(key)


def _is_nested(value: Any) -> bool:
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first, Mapping | During | Waning)


def _flatten_amounts(amounts: Any, component: Hashable) -> Iterator[tuple[Hashable, Schedule, Any]]:
    """Yield each dict by state or transition, with its component's name and its schedule."""
    if isinstance(amounts, list | tuple):
        for item in amounts:
            yield from _flatten_amounts(item, component)
    elif isinstance(amounts, During | Waning):
        yield component, amounts, amounts.amounts
    elif isinstance(amounts, Mapping) and all(map(_is_nested, amounts.values())):
        for name, item in amounts.items():
            yield from _flatten_amounts(item, name)
    elif amounts is not None:
        yield component, _ALWAYS, amounts
