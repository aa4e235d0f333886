"""The steps over which predictions integrate smooth rates; see ctmc/magnus.py."""

import math
from collections.abc import Callable

import numpy as np

from ..ctmc.generators import make_read_only
from ..ctmc.magnus import GAUSS_NODES
from ..ctmc.quantities.projection import Projection
from ..model.state_space import StateSpace

type RateFunction = Callable[[np.ndarray], np.ndarray]
"""From elapsed times to positive rates, by example, time and transition."""

# This many steps have the typical width, and later ones grow geometrically.
UNIFORM_STEP_COUNT = 64
_GROWTH = 1.125
_TOLERANCE = 2e-6
_MAX_ROUNDS = 24
# An inaccurate first step is halved this often at once, since a rate may be singular at its start.
_FIRST_STEP_HALVINGS = 3
_FINE_NODES, _FINE_WEIGHTS = np.polynomial.legendre.leggauss(3)
_POSITIONS = np.r_[GAUSS_NODES, (_FINE_NODES + 1) / 2]


def create_initial_edges(width: float, horizon: float) -> np.ndarray:
    """Return the edges of steps from 0 to at least `horizon`, before any refinement."""
    count = max(math.ceil(horizon / width - 1e-9), 1)
    growth_count = math.ceil(math.log(max(count / UNIFORM_STEP_COUNT, 1), _GROWTH))
    later = UNIFORM_STEP_COUNT * _GROWTH ** np.arange(1, growth_count + 1)
    return width * np.r_[np.arange(min(count, UNIFORM_STEP_COUNT) + 1), np.ceil(later)]


def refine_edges(
    edges: np.ndarray, compute_rates: RateFunction, state_space: StateSpace, max_count: int
) -> np.ndarray:
    """Bisect steps until each has a small error in probability, or there are `max_count`.

    The uniform steps come first, so that remote extrapolation cannot use up that limit.
    """
    near_end = edges[min(UNIFORM_STEP_COUNT, len(edges) - 1)]
    for _ in range(_MAX_ROUNDS):
        failed = np.flatnonzero(_estimate_errors(edges, compute_rates, state_space) > _TOLERANCE)
        if (edges[failed] < near_end).any():
            failed = failed[edges[failed] < near_end]
        failed = failed[: max(max_count - len(edges), 0)]
        if not len(failed):
            break
        halvings = np.arange(_FIRST_STEP_HALVINGS if failed[0] == 0 else 0)
        midpoints = (edges[failed] + edges[failed + 1]) / 2
        edges = np.union1d(edges, np.r_[midpoints, edges[1] / 2 ** (halvings + 1)])
    return edges


def _estimate_errors(
    edges: np.ndarray, compute_rates: RateFunction, state_space: StateSpace
) -> np.ndarray:
    """Return each step's error, as a mean over examples, for subjects who are not yet absorbed."""
    lengths = np.diff(edges)
    rates = compute_rates((edges[:-1, None] + lengths[:, None] * _POSITIONS).ravel())
    hazards = rates.reshape(len(rates), len(lengths), len(_POSITIONS), -1) * lengths[:, None, None]
    early, late, first, middle, last = np.moveaxis(hazards, 2, 0)
    totals = np.tensordot(_FINE_WEIGHTS / 2, [first, middle, last], 1)
    quadrature_error = abs((early + late) / 2 - totals).sum(-1)
    # Times inside a step are reached by interpolating each rate as an exponential.
    curvature = abs(np.log(first / middle) + np.log(last / middle)) / 0.15
    interpolation_error = 1e-3 * (totals * curvature).sum(-1)
    generators = state_space.create_generators(totals / lengths[:, None])
    event_counts = -np.einsum("...ii->...i", generators).min(-1) * lengths
    variation = math.sqrt(3) * abs(np.log(late / early)).max(-1)
    commutator_error = (
        math.sqrt(3) * abs(late - early).sum(-1) * (event_counts + variation) ** 3 / 2880
    )
    errors = quadrature_error + interpolation_error + np.minimum(commutator_error, variation / 6)
    is_transient = state_space.is_transient
    initial = (is_transient / is_transient.sum())[None, None]
    projection = Projection(make_read_only(generators), edges[:-1], initial, ~is_transient)
    survival = projection.distributions(edges[:-1])[:, :, 0] @ is_transient
    return (np.minimum(errors, 1) * survival).mean(0)
