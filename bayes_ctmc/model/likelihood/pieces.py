"""Pieces of intervals, over each of which smooth log rates are a polynomial through a few nodes."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ...ctmc.magnus import GAUSS_NODES, MAX_LOG_RATE, mix_node_rates
from ..state_space import StateSpace

# Constant steps keep the change in log rates, times itself plus the expected events, below this.
_MAX_STEP_PRODUCT = 0.05
_MAX_STEP_COUNT = 16
# The constant steps of a singular piece start this far below its end, in log time.
_SINGULAR_SPAN = 40.0


@cache
def get_node_positions(count: int) -> np.ndarray:
    """Return the positions of a piece's nodes. A piece runs from -1 to 0."""
    return (np.polynomial.legendre.leggauss(count)[0] - 1) / 2


def compute_node_bases(count: int) -> np.ndarray:
    """Return each node's weight in the coefficients of the interpolant, and of the closest line."""
    powers = np.vander(get_node_positions(count), increasing=True)
    bases = np.zeros((2, count, 4))
    bases[0, :, :count] = np.linalg.inv(powers).T
    bases[1, :, :2] = np.linalg.pinv(powers[:, :2]).T
    return bases


class ConstantSteps(NamedTuple):
    """The intervals in order, as steps with constant rates."""

    interval: np.ndarray
    duration: np.ndarray
    pattern: np.ndarray
    """For each step, its index along the second last axis of `rates`."""
    rates: np.ndarray


class Pieces(NamedTuple):
    """The pieces, in order. Position is linear in time, or in log time if they have `growth`."""

    interval: np.ndarray
    offset: np.ndarray
    """The time at position -1, from the start of the interval."""
    duration: np.ndarray
    """The time from position -1 to 0."""
    growth: np.ndarray
    """The change in log time from position -1 to 0."""
    is_singular: np.ndarray
    """Whether the piece extends back to time zero, with log rates that are linear in position."""
    nodes: np.ndarray
    """The pattern at each node."""

    def take(self, indices: np.ndarray) -> Pieces:
        """Return the pieces at `indices`, or under a mask."""
        return Pieces(*(array[indices] for array in self))

    def select_intervals(self, intervals: np.ndarray) -> Pieces:
        """Return the pieces of some sorted intervals, which are numbered anew."""
        pieces = self.take(np.isin(self.interval, intervals))
        return pieces._replace(interval=np.searchsorted(intervals, pieces.interval))

    @property
    def log_scales(self) -> np.ndarray:
        """The log derivative of time by position, at the end of each piece."""
        growth = np.maximum(self.growth, 1e-300)
        return np.log(self.duration * (growth / -np.expm1(-growth)))

    def compute_elapsed(self, positions: np.ndarray) -> np.ndarray:
        """Return the time from the start of the interval, by piece and position."""
        growth = np.maximum(self.growth, 1e-100)[:, None]
        shares = np.expm1(growth * (positions + 1)) / np.expm1(growth)
        return self.offset[:, None] + self.duration[:, None] * shares

    def create_steps(self, rates: np.ndarray, state_space: StateSpace) -> ConstantSteps:
        """Return Magnus steps (see ctmc/magnus.py), for `rates` by pattern and transition."""
        log_rates = np.log(np.maximum(rates, 1e-300))[..., self.nodes, :]
        counts = self._count_steps(log_rates, state_space)
        owners = np.repeat(np.arange(len(counts)), counts)
        pieces = self.take(owners)
        ranks = np.arange(len(owners)) - np.searchsorted(owners, owners)
        edges = (ranks[:, None] + np.arange(2)) / counts[owners, None] - 1
        edges[pieces.is_singular] = _SINGULAR_SPAN * edges[pieces.is_singular] ** 3
        lengths = np.diff(edges)
        positions = edges[:, :1] + lengths * GAUSS_NODES
        bases = compute_node_bases(self.nodes.shape[1])[pieces.is_singular.astype(int)]
        weights = positions[..., None] ** np.arange(4) @ bases.mT
        # Each half of a step covers half of its positions, whatever its share of the time.
        growth = np.maximum(pieces.growth, 1e-100)[:, None]
        log_scales = pieces.log_scales[:, None]
        half_starts = edges[:, :1] + lengths * np.array([0, 0.5])
        durations = (
            np.exp(log_scales + growth * half_starts) * np.expm1(growth * lengths / 2) / growth
        )
        scaled = (
            weights @ log_rates[..., owners, :, :] + (log_scales + growth * positions)[..., None]
        )
        hazards = mix_node_rates(np.exp(np.minimum(scaled, MAX_LOG_RATE)), -2)
        step_rates = hazards * (lengths / 2 / durations)[..., None]
        return ConstantSteps(
            np.repeat(pieces.interval, 2),
            durations.ravel(),
            np.arange(durations.size),
            step_rates.reshape(*rates.shape[:-2], durations.size, -1),
        )

    def _count_steps(self, log_rates: np.ndarray, state_space: StateSpace) -> np.ndarray:
        """Return the number of steps for each piece, from log rates by piece and node."""
        log_rates = log_rates.reshape(-1, *log_rates.shape[-3:])
        log_rates = log_rates[:: -(-len(log_rates) // 4)]
        span = np.ptp(get_node_positions(self.nodes.shape[1]))
        variation = np.ptp(log_rates, axis=2).max((0, 2)) / span + self.growth
        is_exit = state_space.origins[:, None] == np.arange(len(state_space.states))
        exits = np.exp(np.minimum(log_rates, MAX_LOG_RATE)) @ is_exit
        product = variation * (variation + exits.max((0, 2, 3)) * self.duration)
        counts = np.ceil(np.sqrt(product / _MAX_STEP_PRODUCT)).clip(1, _MAX_STEP_COUNT)
        return np.where(self.is_singular, _MAX_STEP_COUNT, counts).astype(int)
