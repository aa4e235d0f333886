"""What a model has beyond a Markov chain with one matrix of error probabilities."""

from dataclasses import dataclass, field

import numpy as np

from ...data.panel import Panel, Scheme
from ..likelihood.constraints import EXACT, StateConstraints
from ..parameters import ParameterBlock, Role
from ..state_space import StateSpace
from .mixture import Mixture
from .observation_effects import OddsEffects
from .outcomes import OutcomeTerm
from .sojourns import PhaseSpace, Sojourn
from .table import ParameterTable


@dataclass(frozen=True)
class Extensions:
    """The resolved options. The defaults describe a model with none of them."""

    tables: dict[str, ParameterTable] = field(default_factory=dict)
    """The parameters, by the value of their `Role`."""
    outcomes: tuple[OutcomeTerm, ...] = ()
    error_effects: OddsEffects | None = None
    initial_effects: OddsEffects | None = None
    sojourns: tuple[Sojourn, ...] = ()
    initial_phase: str = "stationary"
    mixture: Mixture = field(default_factory=Mixture)

    @property
    def has_latent_rates(self) -> bool:
        """Whether no one generator over the user's states describes a subject."""
        return bool(self.sojourns) or len(self.mixture.class_indices) > 1

    def create_blocks(self) -> list[ParameterBlock]:
        """Return the blocks of the layout."""
        return [table.create_block(Role(role)) for role, table in self.tables.items()]

    def create_phase_space(self, state_space: StateSpace) -> PhaseSpace:
        """Return the latent states."""
        return PhaseSpace(state_space, {sojourn.state: sojourn for sojourn in self.sojourns})


@dataclass(frozen=True)
class VisitConstraints:
    """`StateConstraints` with a row for each visit. A cell of a count table has two."""

    states: np.ndarray
    codes: np.ndarray
    is_first: np.ndarray
    initial_rows: np.ndarray
    """For a first visit whose state is uncertain, its row of initial probabilities; or -1."""
    is_exact_entry: np.ndarray

    @classmethod
    def from_intervals(cls, constraints: StateConstraints) -> VisitConstraints:
        """Insert each subject's first visit before the ends of their intervals."""
        first = np.flatnonzero(constraints.is_first_interval)
        origins, codes = constraints.origins[first], constraints.origin_codes[first]
        is_uncertain = (origins.sum(1) > 1) | (codes != EXACT)
        initial_rows = np.where(is_uncertain, constraints.initial_rows[first], -1)
        count = len(constraints.schemes)
        return cls(
            np.insert(constraints.destinations, first, origins, axis=0),
            np.insert(constraints.destination_codes, first, codes),
            np.insert(np.zeros(count, bool), first, True),
            np.insert(np.full(count, -1), first, initial_rows),
            np.insert(constraints.schemes == Scheme.EXACT_ENTRY, first, False),
        )


def find_emitting_states(data: Panel) -> np.ndarray:
    """Whether each state can have outcomes, as all can but those with exact entry."""
    return np.array([state not in data.exact_entry for state in data.states])
