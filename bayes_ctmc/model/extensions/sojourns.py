"""Semi-Markov sojourns, as phases whose rates are multiples of the rates between states.

A Weibull or gamma sojourn keeps the mean and the next-state probabilities that those rates imply.
In a Coxian sojourn they are the rates out of the first phase.
"""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...core.links import LOG
from ..extension_options import Coxian
from ..state_space import StateSpace, get_state_index
from .graph import Graph, Nodes, stack_nodes
from .phase_tables import LONG_TABLES, SHORT_TABLES
from .table import TableBuilder

# The prior sd of a log shape, as a share of its range.
_LOG_SHAPE_SD = 0.3
_LOG_RATIO_SD = 1.5


@dataclass(frozen=True)
class Sojourn:
    """The phases of one state."""

    state: int
    family_name: str
    indices: np.ndarray
    """The shape's coefficient or, for each later Coxian phase, those of its entry and exits."""
    table: np.ndarray | None = None
    """The coefficients of a `PhaseTable`."""

    @classmethod
    def from_option(
        cls,
        builder: TableBuilder,
        state_space: StateSpace,
        label: Hashable,
        option: Any,
        long_states: Collection[int],
    ) -> Sojourn:
        """Resolve one entry of `sojourn`, and add its parameters.

        The states in `long_states` use LONG_TABLES.
        """
        state = get_state_index(state_space.states, label, "sojourn")
        exits = np.flatnonzero(state_space.origins == state)
        if not len(exits):
            raise ValueError(f"sojourn names {label!r}, which is absorbing; remove it.")
        if isinstance(option, str) and option in SHORT_TABLES:
            name = f"{option} shape: {label}"
            table = (LONG_TABLES if state in long_states else SHORT_TABLES)[option]
            sd = _LOG_SHAPE_SD * np.ptp(np.log(table.bounds))
            index = builder.add_bounded(name, table.bounds, table.prior_median, sd)
            return cls(state, option, np.array([index]), np.array(table.coefficients))
        if not isinstance(option, Coxian):
            raise ValueError(
                f"sojourn for {label!r} must be 'weibull', 'gamma' or bc.Coxian(phases); "
                f"got {option!r}."
            )
        indices = []
        for phase in range(2, option.phases + 1):
            names = [f"phase {phase} entry ratio: {label}"]
            names += [f"phase {phase} rate ratio: {state_space.labels[k]}" for k in exits]
            indices.append([builder.add_normal(name, LOG, 0.0, _LOG_RATIO_SD) for name in names])
        return cls(state, "coxian", np.array(indices))

    @property
    def phase_count(self) -> int:
        return len(self.indices) + 1 if self.table is None else (len(self.table) + 1) // 2

    def create_log_ratios(self, graph: Graph, coefficients: Nodes) -> tuple[Nodes, Nodes]:
        """Return the log multiples: of the total rate for each advance, and by phase and exit."""
        nodes = coefficients[self.indices]
        if self.table is None:
            return nodes[:, 0], np.insert(nodes[:, 1:], 0, graph.zero, axis=0)
        powers = [graph.create_constant(1.0)]
        for _ in self.table.T[1:]:
            powers.append(graph.multiply(powers[-1], nodes[0]))
        log_rates = graph.compute_dot(stack_nodes(*powers), self.table)
        exits, advances = np.split(log_rates, [self.phase_count])
        log_mean = graph.log_sum_exp(_create_log_durations(graph, advances, exits))
        return graph.add(advances, log_mean), graph.add(exits, log_mean)[:, None]


def _create_log_durations(graph: Graph, advances: Nodes, exits: Nodes) -> Nodes:
    """Return the log expected time in each phase of one sojourn, from log rates by phase."""
    totals = graph.log_sum_exp(stack_nodes(advances, exits[..., :-1]))
    totals = np.concatenate([totals, exits[..., -1:]], axis=-1)
    log_reach = graph.zero
    durations = []
    for phase in range(exits.shape[-1]):
        durations.append(graph.subtract(log_reach, totals[..., phase]))
        if phase < advances.shape[-1]:
            log_reach = graph.add(durations[-1], advances[..., phase])
    return stack_nodes(*durations)


@dataclass(frozen=True)
class PhaseSpace:
    """The latent states. Each state's phases are adjacent, and it is entered at the first."""

    user_space: StateSpace
    sojourns: Mapping[int, Sojourn]

    @cached_property
    def phase_counts(self) -> np.ndarray:
        """The number of phases of each state."""
        states = range(len(self.user_space.states))
        return np.array([self.sojourns[k].phase_count if k in self.sojourns else 1 for k in states])

    @cached_property
    def state_indices(self) -> np.ndarray:
        """The state of each latent state."""
        return np.repeat(np.arange(len(self.phase_counts)), self.phase_counts)

    @cached_property
    def first_phases(self) -> np.ndarray:
        """The latent state at which each state is entered."""
        return np.cumsum(self.phase_counts) - self.phase_counts

    @cached_property
    def phases(self) -> np.ndarray:
        """The phase of each latent state, from zero."""
        return np.arange(len(self.state_indices)) - self.first_phases[self.state_indices]

    @cached_property
    def latent_space(self) -> StateSpace:
        """The latent transitions, by state: its exits by phase, and then its advances."""
        space, pairs = self.user_space, []
        for state, first in enumerate(self.first_phases.tolist()):
            phases = range(first, first + self.phase_counts[state])
            entries = self.first_phases[space.destinations[space.origins == state]].tolist()
            pairs += [(phase, entry) for phase in phases for entry in entries]
            pairs += [(phase, phase + 1) for phase in phases[:-1]]
        labels = tuple(
            f"{space.states[state]}, phase {phase + 1}"
            if state in self.sojourns
            else str(space.states[state])
            for state, phase in zip(self.state_indices.tolist(), self.phases, strict=True)
        )
        return StateSpace(labels, tuple(pairs), len(labels))

    def create_log_rates(
        self, graph: Graph, coefficients: Nodes, log_rates: Nodes, initial_phase: str
    ) -> tuple[Nodes, Nodes]:
        """Return the latent log rates, and each phase's log probability at a first visit.

        A subject found in a state is in each phase in proportion to the time spent there.
        """
        leading = log_rates.shape[:-1]
        parts = []
        log_shares = graph.create_log_constant(np.tile(self.phases == 0, (*leading, 1)) * 1.0)
        for state in range(len(self.phase_counts)):
            exits = log_rates[..., self.user_space.origins == state]
            if state not in self.sojourns:
                parts.append(exits)
                continue
            advance_ratios, exit_ratios = self.sojourns[state].create_log_ratios(
                graph, coefficients
            )
            advances = graph.add(graph.log_sum_exp(exits)[..., None], advance_ratios)
            exits = graph.add(exits[..., None, :], exit_ratios)
            parts += [exits.reshape(*leading, -1), advances]
            if initial_phase == "stationary":
                durations = _create_log_durations(graph, advances, graph.log_sum_exp(exits))
                log_shares[..., self.state_indices == state] = graph.log_softmax(durations)
        return np.concatenate(parts, axis=-1), log_shares
