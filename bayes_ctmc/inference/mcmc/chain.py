"""The settings and the output of one chain, whichever sampler runs it."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..preconditioning import MixturePreconditioner


@dataclass(frozen=True)
class ChainConfig:
    """One chain on one mode. One transition in `thin`, on average, is kept as a draw."""

    preconditioner: MixturePreconditioner
    start: np.ndarray
    seed: int
    draws: int
    tune: int
    target_accept: float
    thin: float = 1
    mode: int = 0
    max_steps: int | None = None
    """The budget of gradients for a transition of split HMC; None selects NUTS."""

    @property
    def transition_count(self) -> int:
        """The number of transitions after the warm-up."""
        return math.ceil(self.draws * self.thin)


class Chain(NamedTuple):
    """Draws of z, and the sampler's statistics for each."""

    z: np.ndarray
    statistics: dict[str, np.ndarray]

    def thin(self, stride: float) -> Self:
        """Keep one draw in `stride`, with the steps and any divergence since the one before."""
        starts = np.flatnonzero(np.diff(np.arange(len(self.z)) // stride, prepend=-1))
        ends = np.r_[starts[1:], len(self.z)] - 1
        statistics = {
            name: np.logical_or.reduceat(values, starts) if values.dtype == bool else values[ends]
            for name, values in self.statistics.items()
        }
        statistics["n_steps"] = np.add.reduceat(self.statistics["n_steps"].astype(int), starts)
        return type(self)(self.z[ends], statistics)

    def append(self, other: Self) -> Self:
        """Return this chain followed by `other`."""
        statistics = {name: np.r_[x, other.statistics[name]] for name, x in self.statistics.items()}
        return type(self)(np.vstack([self.z, other.z]), statistics)


def draw_seed(rng: np.random.Generator) -> int:
    """Return a seed for a chain."""
    return int(rng.integers(2**62))
