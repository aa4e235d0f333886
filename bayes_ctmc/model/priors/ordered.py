"""The prior for ordered states, under which log rates decrease linearly with distance."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.errors import InputError, Option
from ...data.panel import Panel
from ...data.rating_scales import sort_ratings
from ..state_space import StateSpace, get_state_index
from .scalar import ScalarPrior, create_normal_prior

_TREND_NAMES = ("later states", "earlier states", "absorbing states less others")


@dataclass(frozen=True)
class OrderedPrior:
    """A `rate_prior` for ordered states, such as ratings, that learns how rates fall with distance.

    A move of `k` steps has ``log rate ~ Normal(level - decay * (k - 1), spread)``, and all these
    numbers are estimated. Upward and downward moves each have a level and a decay. Moves into an
    absorbing state can depart from both, and have their own spread, since a sudden default need not
    behave like a long downgrade.

    Parameters
    ----------
    states : sequence, optional
        The states in order. By default the data's order, if that is known, less a withdrawn rating
        such as NR. An agency's ratings are put in its order. Moves to or from any other state keep
        the default prior.
    """

    states: Sequence[Hashable] | None = None

    def __post_init__(self) -> None:
        if self.states is not None:
            object.__setattr__(self, "states", tuple(self.states))

    def get_order(self, data: Panel, state_space: StateSpace) -> Sequence[Hashable]:
        """Return the ordered states."""
        if self.states is not None:
            return self.states
        if not data.has_state_order:
            raise InputError(
                t"OrderedPrior needs the order of the states, but {list(data.states)} is only the "
                t"order of their text. List them in order in the reader's {Option('states')}."
            )
        return sort_ratings(state_space.user_states)


@dataclass(frozen=True)
class OrderedTrends:
    """The linear trends that give free rates their prior means under an `OrderedPrior`."""

    membership: np.ndarray
    """For each rate, whether each of `_TREND_NAMES` contributes to its mean."""
    distances: np.ndarray
    """For each rate, the number of steps of its transition."""
    hyperpriors: tuple[tuple[str, ScalarPrior], ...]
    """The names and priors of the log spreads, and then of each trend's level and decay."""

    @classmethod
    def from_order(
        cls,
        state_space: StateSpace,
        order: Sequence[Hashable],
        transitions: np.ndarray,
        typical_rate: float,
    ) -> OrderedTrends:
        """Find the trends. `transitions` has each rate's index, or -1 if it has another prior."""
        rank = np.full(len(state_space.states), np.nan)
        indices = [get_state_index(state_space.states, state, "OrderedPrior") for state in order]
        rank[indices] = range(len(order))
        destinations = state_space.destinations[transitions]
        steps = np.nan_to_num(rank[destinations] - rank[state_space.origins[transitions]])
        steps = np.where(transitions >= 0, steps, 0).astype(int)
        is_absorbed = ~state_space.is_transient[destinations] & (steps != 0)
        membership = np.c_[steps > 0, steps < 0, is_absorbed]

        hyperpriors = [
            (
                "log spread, absorbing states" if absorbed else "log spread",
                create_normal_prior(0, 0.5),
            )
            for absorbed in np.unique(is_absorbed[steps != 0])
        ]
        directed = create_normal_prior(math.log(typical_rate / 2), 2), create_normal_prior(1, 1)
        absorbing = create_normal_prior(0, 1), create_normal_prior(0, 0.5)
        for trend in np.flatnonzero(membership.any(0)):
            level, decay = (directed, directed, absorbing)[trend]
            name = _TREND_NAMES[trend]
            hyperpriors += [(f"level, {name}", level), (f"decay, {name}", decay)]
        return cls(membership, abs(steps), tuple(hyperpriors))

    @property
    def is_ordered(self) -> np.ndarray:
        """Whether each rate is under the ordered prior."""
        return self.membership.any(1)

    @property
    def spread_indices(self) -> np.ndarray:
        """For each ordered rate, the index of its log spread in `hyperpriors`."""
        return np.unique(self.membership[self.is_ordered, -1], return_inverse=True)[1]

    @property
    def loadings(self) -> np.ndarray:
        """The coefficients of the levels and decays in each rate's prior mean."""
        levels = self.membership[:, self.membership.any(0)]
        decays = levels * (1.0 - self.distances[:, None])
        return np.stack([levels, decays], axis=-1).reshape(len(levels), -1)
