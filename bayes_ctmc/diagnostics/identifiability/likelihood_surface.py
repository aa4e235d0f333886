"""The likelihood in coordinates in which each reported parameter can be held at a value.

A rate's coordinate is ``asinh(rate * exposure)``: logarithmic for large rates and linear near
zero, where a log rate would have no gradient and could not replace another rate. An effect's is
its log ratio or its difference, per standard deviation for a numeric covariate. A probability's is
its log odds, and a latent class has its log rate ratios. Any group effects follow these parameters.
"""

import copy
from typing import Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit

from ...backends.log_density import ZERO_DENSITY_LOSS
from ...backends.numba_density import create_likelihood_density
from ...model.extensions.table import Activation
from ...model.model import Model
from ...model.parameters import Role

# A rate is effectively zero at this many expected transitions in the whole follow-up.
MIN_EXPECTED_TRANSITIONS = 0.01
# It is effectively infinite at this many transitions in a short interval.
_MAX_TRANSITIONS_PER_INTERVAL = 200
MAX_LOG_RATIO = 10.0
# Splines are penalised so lightly that their smoothness does not determine other parameters.
_LOG_SPLINE_SD = 0.0
# Classes that would be out of order are given this gap in their mean log rates.
_MIN_GAP = 1e-8


class LikelihoodSurface:
    """The log-likelihood, which depends on no prior and no draw.

    With pooling it includes the density of the group effects, for the given `log_group_sds`.
    """

    def __init__(self, model: Model, log_group_sds: np.ndarray) -> None:
        self.density = create_likelihood_density(model)
        self.model = self.density.model
        self.log_group_sds = log_group_sds
        self.weight = 1.0
        """The factor by which a subsample's log-likelihood is scaled to the whole data."""
        self.evaluation_count = 0
        slices = self.model.layout.slices
        self.rates = slices[Role.RATE]
        self.effects = slices[Role.EFFECT]
        self.parameter_count = slices[Role.GROUP_EFFECT].start
        indices = np.arange(slices[Role.GROUP_EFFECT].stop)
        group_shape = (len(self.model.components.groups), len(log_group_sds))
        self.blocks = indices[self.parameter_count :].reshape(group_shape)
        self.is_rate = indices < self.rates.stop
        intervals = model.fitted_data.intervals
        durations = intervals["duration"].to_numpy()
        self.exposure = float(durations @ intervals["weight"].to_numpy())
        self.short_duration = float(np.quantile(durations, 0.05))
        self.basis_rows, self.basis = _create_effect_basis(self.model)
        self.inverse_basis = np.linalg.inv(self.basis)
        self.class_ratios = _ClassRatios(self.model)
        self.visit_coordinate = np.arcsinh(self.exposure / self.short_duration)
        """The coordinate of a rate of one transition in a short interval."""
        max_rate = np.arcsinh(_MAX_TRANSITIONS_PER_INTERVAL * self.exposure / self.short_duration)
        is_rate = self.is_rate[:, None]
        self.limits = np.where(
            is_rate, [MIN_EXPECTED_TRANSITIONS, max_rate], [-MAX_LOG_RATIO, MAX_LOG_RATIO]
        )[: self.parameter_count]
        """For each parameter, the coordinates that represent minus and plus infinity."""
        # The other parameters may pass their limits, to follow a ridge on which one is held.
        self.bounds = np.where(is_rate, [1e-6, max_rate + 10], [-60.0, 60.0])

    def subsample(self) -> Self:
        """Return the surface of the first likelihood term, or itself if it is small or pooled."""
        if self.density.term_count == 1 or self.blocks.size:
            return self
        other = copy.copy(self)
        other.density = self.density.subsample(1)
        other.weight = self.density.term_count
        return other

    def replace_group_sds(self, log_group_sds: np.ndarray) -> Self:
        """Return the surface for other standard deviations between groups."""
        other = copy.copy(self)
        other.log_group_sds = log_group_sds
        return other

    def to_position(self, values: np.ndarray) -> np.ndarray:
        """Return the coordinates of parameter values, along the last axis."""
        position = values[..., : len(self.bounds)].copy()
        position[..., self.basis_rows] @= self.basis.T
        self.class_ratios.convert_to_position(position)
        rates = np.exp(np.minimum(position[..., self.rates], 100))
        position[..., self.rates] = np.arcsinh(rates * self.exposure)
        return position.clip(*self.bounds.T)

    def to_values(self, position: np.ndarray) -> np.ndarray:
        """The inverse of `to_position`."""
        values = np.empty((*position.shape[:-1], self.density.dimension))
        values[..., : len(self.bounds)] = position
        values[..., len(self.bounds) :] = _LOG_SPLINE_SD
        values[..., self.model.layout.slices[Role.GROUP_SD]] = self.log_group_sds
        values[..., self.basis_rows] @= self.inverse_basis.T
        self.class_ratios.convert_to_values(values)
        values[..., self.rates] = np.log(np.sinh(position[..., self.rates]) / self.exposure)
        return values

    def compute_log_likelihood(self, positions: np.ndarray) -> np.ndarray:
        """Return the log-likelihood at positions along the last axis."""
        self.evaluation_count += positions.size // len(self.bounds)
        log_likelihood = self.density.compute_log_density(self.to_values(positions))
        return np.fmax(self.weight * log_likelihood, -ZERO_DENSITY_LOSS)

    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-likelihood and its gradient."""
        self.evaluation_count += positions.size // len(self.bounds)
        values = self.to_values(positions)
        log_likelihood, gradient = self.density.evaluate(values)
        self.class_ratios.convert_gradient(values, gradient)
        gradient = self.weight * gradient[..., : len(self.bounds)]
        gradient[..., self.basis_rows] @= self.inverse_basis
        gradient[..., self.rates] /= np.tanh(positions[..., self.rates])
        return np.fmax(self.weight * log_likelihood, -ZERO_DENSITY_LOSS), gradient

    def find_rows_at_limits(self, position: np.ndarray) -> np.ndarray:
        """Whether each parameter is at or beyond its lower limit, and its upper limit."""
        return (position[: self.parameter_count, None] - self.limits) * [-1, 1] >= 0


class _ClassRatios:
    """Converts, in place, between the values of latent classes and their log rate ratios."""

    def __init__(self, model: Model) -> None:
        rows = np.setdiff1d(model.extensions.mixture.log_ratios, -1)
        self.indices = model.layout.slices[Role.HETEROGENEITY].start + rows
        if len(rows):
            table = model.extensions.tables[Role.HETEROGENEITY]
            self.mixing = table.mixing[np.ix_(rows, rows)]
            self.inverse = np.linalg.inv(self.mixing)
            self.gaps = self.indices[table.activations[rows] == Activation.SOFTPLUS]

    def convert_to_position(self, array: np.ndarray) -> None:
        if len(self.indices):
            array[..., self.gaps] = np.logaddexp(0, array[..., self.gaps])
            array[..., self.indices] @= self.mixing.T

    def convert_to_values(self, array: np.ndarray) -> None:
        if len(self.indices):
            array[..., self.indices] @= self.inverse.T
            gaps = np.maximum(array[..., self.gaps], _MIN_GAP)
            array[..., self.gaps] = gaps + np.log(-np.expm1(-gaps))

    def convert_gradient(self, values: np.ndarray, gradient: np.ndarray) -> None:
        if len(self.indices):
            slopes = expit(values[..., self.gaps])
            gradient[..., self.gaps] *= (slopes > 2 * _MIN_GAP) / slopes
            gradient[..., self.indices] @= self.inverse


def _create_effect_basis(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of all covariate effects, and the map from their values to reported ones.

    The map is linear, and the largest entry of each row is one.
    """
    layout, extensions = model.layout, model.extensions
    indices, matrices = [], [np.eye(0)]
    for role in (Role.EFFECT, Role.ODDS_RATIO, Role.OUTCOME):
        if (block := layout.blocks.get(role)) is None:
            continue
        rows = np.arange(len(block.labels))
        if role is Role.OUTCOME:
            rows = np.unique(np.concatenate([term.effects.ravel() for term in extensions.outcomes]))
        indices.extend(layout.slices[role].start + rows)
        matrices.append(block.to_reported(np.eye(len(block.labels))[rows], np)[:, rows].T)
    basis = block_diag(*matrices)
    return np.array(indices, int), basis / abs(basis).max(1, keepdims=True, initial=0)
