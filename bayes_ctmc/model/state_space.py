"""The latent states, their allowed transitions, and their relation to the user's states."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.csgraph import shortest_path

from ..core.dimensions import format_transition
from ..core.errors import InputError, Option
from ..data.panel import Panel

type Transition = tuple[Hashable, Hashable]


def get_state_index(states: Sequence[Hashable], label: Any, option: str) -> int:
    """Return the index of a state that the user named in `option`."""
    if label in states:
        return states.index(label)
    # A saved specification holds labels such as dates and intervals as text.
    names = [None if isinstance(state, str | int | float) else str(state) for state in states]
    if isinstance(label, str) and label in names:
        return names.index(label)
    raise InputError(
        t"{option} names the state {label!r}, but the data's states are {list(states)}. Correct "
        t"the label, or list every state, observed or not, in the reader's {Option('states')}."
    )


def get_state_pair(states: Sequence[Hashable], pair: Any, option: str) -> tuple[int, int]:
    """Return the indices of two different states, given as a pair or a label such as "1 -> 2"."""
    if isinstance(pair, str):
        pair = {format_transition(a, b): (a, b) for a in states for b in states}.get(pair, pair)
    if not isinstance(pair, tuple) or len(pair) != 2:
        raise ValueError(f"{option} needs (from, to) pairs of states; got {pair!r}.")
    origin, destination = (get_state_index(states, label, option) for label in pair)
    if origin == destination:
        raise ValueError(f"{option} pairs {pair[0]!r} with itself; name two different states.")
    return origin, destination


@dataclass(frozen=True)
class StateSpace:
    """The states on which the likelihood runs, and the transitions as pairs of their indices.

    The user's states come first. A withdrawal state may follow: it competes with the other exits
    in the likelihood, and `convert_to_user_generators` removes it from predictions.
    """

    states: tuple[Hashable, ...]
    pairs: tuple[tuple[int, int], ...]
    user_state_count: int

    @classmethod
    def from_options(
        cls, data: Panel, transitions: Iterable[Any] | None, absorbing: Iterable[Hashable] = ()
    ) -> StateSpace:
        """Allow the listed transitions or, without a list, every exit from a transient state."""
        states = data.states
        absorbing_indices = {get_state_index(states, label, "absorbing") for label in absorbing}
        if transitions is None:
            indices = range(len(states))
            pairs = [
                (i, j) for i in indices for j in indices if i != j and i not in absorbing_indices
            ]
        else:
            pairs = [get_state_pair(states, pair, "transitions") for pair in transitions]
        listed = set()
        for origin, destination in pairs:
            label = format_transition(states[origin], states[destination])
            if (origin, destination) in listed:
                raise ValueError(f"transitions lists {label} twice; list it once.")
            if origin in absorbing_indices:
                raise ValueError(f"{label} leaves an absorbing state; remove one or the other.")
            listed.add((origin, destination))
        if not pairs:
            raise ValueError("The model allows no transition; it needs at least one.")
        if data.withdrawal_label is None:
            return cls(states, tuple(pairs), len(states))
        expanded = data.expand_withdrawals()
        table = expanded.intervals
        origins = {origin for origin, _ in pairs}
        origins.update(table["origin"][table["destination"] == len(states)].tolist())
        pairs += [(origin, len(states)) for origin in sorted(origins)]
        return cls(expanded.states, tuple(pairs), len(states))

    @property
    def user_states(self) -> tuple[Hashable, ...]:
        """The states in which results are reported."""
        return self.states[: self.user_state_count]

    @cached_property
    def origins(self) -> np.ndarray:
        """The origin of each transition."""
        return np.array([origin for origin, _ in self.pairs])

    @cached_property
    def destinations(self) -> np.ndarray:
        """The destination of each transition."""
        return np.array([destination for _, destination in self.pairs])

    @cached_property
    def transitions(self) -> list[Transition]:
        """The transitions, as pairs of labels."""
        return [(self.states[i], self.states[j]) for i, j in self.pairs]

    @cached_property
    def labels(self) -> list[str]:
        """The names of the transitions."""
        return [format_transition(*pair) for pair in self.transitions]

    @cached_property
    def adjacency(self) -> np.ndarray:
        """Whether each state (row) has a transition to each other (column)."""
        matrix = np.zeros((len(self.states),) * 2, bool)
        matrix[self.origins, self.destinations] = True
        return matrix

    @cached_property
    def is_transient(self) -> np.ndarray:
        """Whether each state has an exit."""
        return self.adjacency.any(1)

    @cached_property
    def distances(self) -> np.ndarray:
        """The least number of transitions from each state to each other; infinite with no path."""
        return shortest_path(self.adjacency, method="FW", unweighted=True)

    @cached_property
    def reachability(self) -> np.ndarray:
        """Whether a path, possibly empty, leads from each state to each other."""
        return np.isfinite(self.distances)

    @cached_property
    def _transition_indices(self) -> dict[tuple[int, int], int]:
        return {pair: index for index, pair in enumerate(self.pairs)}

    def get_transition_index(self, transition: Any, option: str) -> int:
        """Return the index of a transition that the user named in `option`."""
        pair = get_state_pair(self.states, transition, option)
        if pair not in self._transition_indices:
            raise ValueError(
                f"{option} names {transition!r}, which the model does not allow. "
                f"Its transitions are {self.transitions}."
            )
        return self._transition_indices[pair]

    def get_representatives(self, groups: Iterable[Iterable[Any]], option: str) -> np.ndarray:
        """Return, for each transition, the lowest index in the group that shares its parameter."""
        representatives = np.arange(len(self.pairs))
        listed = set()
        for group in groups:
            members = [self.get_transition_index(transition, option) for transition in group]
            for member in members:
                if member in listed:
                    raise ValueError(
                        f"{option} lists {self.labels[member]} twice; merge its groups."
                    )
                listed.add(member)
            representatives[members] = min(members, default=0)
        return representatives

    def create_rate_matrices(self, rates: np.ndarray) -> np.ndarray:
        """Return matrices with a zero diagonal, from one number a transition on the last axis."""
        matrices = np.zeros((*rates.shape[:-1], *self.adjacency.shape))
        matrices[..., self.origins, self.destinations] = rates
        return matrices

    def create_generators(self, rates: np.ndarray) -> np.ndarray:
        """Return generators over the latent states."""
        matrices = self.create_rate_matrices(rates)
        np.einsum("...ii->...i", matrices)[:] -= np.einsum("...ij->...i", matrices)
        return matrices

    def convert_to_user_generators(self, rates: np.ndarray) -> np.ndarray:
        """Return generators over the user's states."""
        count = self.user_state_count
        if count == len(self.states):
            return self.create_generators(rates)
        return self.create_generators(rates * (self.destinations < count))[
            ..., :count, :count
        ].copy()
