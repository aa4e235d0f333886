"""The likelihood of a hierarchy's own parameters, with random effects integrated out.

The integral is by Laplace's method at the joint mode, as in `fit_mle`. The random effects are the
group effects and the rates under an `OrderedPrior`, whose coordinates are deviations from their
prior means.
"""

import math
from functools import cache, cached_property

import numpy as np

from ...backends.log_density import ZERO_DENSITY_LOSS
from ...backends.numba_density import NumbaDensity
from ...model.model import Model
from ...model.parameters import Role
from .bounds import CRITICAL_DROP, LOWER, UPPER
from .curvature import DECISIVE_STANDARD_ERROR
from .likelihood_surface import MAX_LOG_RATIO
from .optimization import Point, compute_block_information, estimate_scales, maximize

# These standard deviations of a log rate represent zero and infinity.
LOG_SCALE_LIMITS = (math.log(0.01), math.log(5))
_MAX_ALTERNATIONS = 12
_MACKAY_ITERATIONS = 10
_LOG_SCALE_TOLERANCE = 0.01
_MIN_IMPROVEMENT = 0.02
# The largest increase in a log scale for which the quadratic at one mode is trusted.
_MAX_SCALE_INCREASE = 0.5
# Laplace's method fails near a saddle, so eigenvalues of the standardised precision have a floor.
_MIN_EIGENVALUE = 0.5
# A drop this large in the quadratic approximation closes the upper side of a standard deviation.
_DECISIVE_DROP = 20.0


class MarginalLikelihood:
    """The maximum of the marginal likelihood, and the profiles of the hierarchy's parameters."""

    def __init__(self, model: Model, starts: np.ndarray) -> None:
        """Maximise from the row of `starts` that fits best without random effects."""
        self.density = NumbaDensity(model, prior_power=0).copy_with(includes_prior=False)
        self.hierarchy = hierarchy = model.layout.hierarchy
        block_count = 1 if hierarchy.loadings.size else len(model.components.groups)
        is_random = (hierarchy.parents >= 0) & (model.layout.roles != Role.SPLINE)
        self.blocks = np.flatnonzero(is_random).reshape(block_count, -1)
        self.parents = hierarchy.parents[self.blocks]
        self.scale_rows = np.unique(self.parents)
        self.bounds = np.tile([-60.0, 60.0], (starts.shape[1], 1))
        means = np.array([prior.mean for prior in model.layout.priors])[:, None]
        self.limits = np.where(
            hierarchy.is_log_scale[:, None],
            LOG_SCALE_LIMITS,
            means + [-MAX_LOG_RATIO, MAX_LOG_RATIO],
        )
        positions = starts.copy()
        positions[:, self.blocks] = 0
        positions[:, self.scale_rows] = math.log(0.5)
        self.maximum = self._maximize(positions[self.evaluate(positions)[0].argmax()])
        self.threshold = self.maximum.log_likelihood - CRITICAL_DROP
        self.is_closed = cache(self._examine_side)

    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the joint log density without its normaliser, and its gradient at fixed scales."""
        loadings = self.hierarchy.loadings
        theta = positions + self.hierarchy.compute_means(positions)
        log_density, gradient = self.density.evaluate(theta)
        gradient[..., len(loadings) - loadings.shape[1] :] += gradient @ loadings
        sds = np.exp(positions[..., self.parents])
        scores = positions[..., self.blocks] / sds
        gradient[..., self.blocks] -= scores / sds
        log_density = log_density - (scores**2).sum((-2, -1)) / 2
        return np.fmax(log_density, -ZERO_DENSITY_LOSS), gradient

    def _maximize(
        self, position: np.ndarray, held: tuple[int, ...] = (), threshold: float = np.inf
    ) -> Point:
        """Alternate between the joint mode and the scales, until `threshold` is decided."""
        best = Point(position, -np.inf)
        for _ in range(_MAX_ALTERNATIONS):
            scales = estimate_scales(self, position)
            mode = maximize(
                self, position, scales, held=[*held, *np.flatnonzero(self.hierarchy.is_log_scale)]
            )
            information = self._compute_information(mode.position)
            eigenvalues, _ = _decompose_precision(information, np.exp(mode.position[self.parents]))
            point = Point(mode.position, mode.log_likelihood - np.log(eigenvalues).sum() / 2)
            gain = point.log_likelihood - best.log_likelihood
            best = point if gain > 0 else best
            gap = threshold - best.log_likelihood
            if gain < _MIN_IMPROVEMENT or gap <= 0 or 5 * gain < gap < np.inf:
                break
            position = self._update_scales(mode.position, information, held)
        return best

    def _compute_information(self, position: np.ndarray) -> np.ndarray:
        """Return the data's information about each block of random effects."""
        prior_precisions = np.exp(-2 * position[self.parents])[..., None]
        identity = np.eye(self.blocks.shape[1])
        return compute_block_information(self, position) - prior_precisions * identity

    def _update_scales(
        self, mode: np.ndarray, information: np.ndarray, held: tuple[int, ...]
    ) -> np.ndarray:
        """Iterate MacKay's update on the quadratic approximation of the likelihood at `mode`."""
        position = mode.copy()
        effects = mode[self.blocks]
        gradients = effects * np.exp(-2 * mode[self.parents]) + np.matvec(information, effects)
        free = np.setdiff1d(self.scale_rows, held)
        upper = np.minimum(mode[free] + _MAX_SCALE_INCREASE, LOG_SCALE_LIMITS[UPPER])
        for _ in range(_MACKAY_ITERATIONS):
            sds = np.exp(position[self.parents])
            eigenvalues, axes = _decompose_precision(information, sds)
            scores = np.matvec(axes, np.vecmat(sds * gradients, axes) / eigenvalues)
            shrinkages = 1 - np.matvec(axes**2, 1 / eigenvalues)
            squares, counts = (
                np.bincount(self.parents.ravel(), x.ravel())[free].clip(1e-12)
                for x in (scores**2, shrinkages)
            )
            steps = np.clip(np.log(squares / counts) / 2, -0.5, 0.5)
            position[free] = np.clip(position[free] + steps, LOG_SCALE_LIMITS[LOWER], upper)
            position[self.blocks] = scores * np.minimum(sds, np.exp(position[self.parents]))
            if abs(position[self.parents] - np.log(sds)).max() < _LOG_SCALE_TOLERANCE:
                break
        # A Newton step overshoots in the log rate of a rare transition.
        starts = np.array([position, position])
        starts[1, self.blocks] = effects
        return starts[self.evaluate(starts)[0].argmax()]

    def _examine_side(self, row: int, side: int) -> bool:
        """Whether the data rule out the limit of parameter `row` on `side`."""
        limit = self.limits[row, side]
        sign = 1 if side == UPPER else -1
        if sign * (self.maximum.position[row] - limit) >= 0:
            return False
        if side == UPPER and row in self.scale_rows and self._is_upper_limit_remote(row):
            return True
        if row not in self.scale_rows:
            # The trends of an ordered prior are the last parameters.
            error = self._trend_standard_errors[row - len(self.limits)]
            if error <= DECISIVE_STANDARD_ERROR * min(
                abs(limit - self.maximum.position[row]) / 2, 1
            ):
                return True
        return self.rejects_value(row, limit)

    @cached_property
    def _information(self) -> np.ndarray:
        """The data's information about the random effects, at the maximum."""
        return self._compute_information(self.maximum.position)

    @cached_property
    def _trend_standard_errors(self) -> np.ndarray:
        """Those of an ordered prior's levels and decays, with the rates integrated out."""
        (sds,) = np.exp(self.maximum.position[self.parents])
        (eigenvalues,), (axes,) = _decompose_precision(self._information, sds[None])
        loadings = axes.T @ (self.hierarchy.loadings[self.blocks[0]] / sds[:, None])
        precision = (loadings.T * np.maximum(1 - 1 / eigenvalues, 0)) @ loadings
        return np.sqrt(np.diag(np.linalg.inv(precision + 1e-6 * np.eye(len(precision)))))

    def _is_upper_limit_remote(self, row: int) -> bool:
        """Whether the quadratic approximation suffices to rule out the largest scale."""
        position = self.maximum.position
        is_child = self.parents == row
        sds = np.exp(position[self.parents])
        current, widest = (
            np.log(_decompose_precision(self._information, x)[0]).sum() / 2
            for x in (sds, np.where(is_child, math.exp(LOG_SCALE_LIMITS[UPPER]), sds))
        )
        return bool(widest - current - is_child.sum() / 2 > _DECISIVE_DROP)

    def rejects_value(self, row: int, coordinate: float) -> bool:
        """Whether `coordinate` lies outside the 95% likelihood region of parameter `row`."""
        position = self.maximum.position.copy()
        position[row] = coordinate
        shrinkage = np.exp(np.minimum(position - self.maximum.position, 0)[self.parents])
        position[self.blocks] *= shrinkage
        return self._maximize(position, (row,), self.threshold).log_likelihood < self.threshold

    def select_log_scales(self) -> np.ndarray:
        """Return each log scale's estimate, or its upper limit if the data allow that."""
        is_bounded = [self.is_closed(row, UPPER) for row in self.scale_rows.tolist()]
        return np.where(is_bounded, self.maximum.position[self.scale_rows], LOG_SCALE_LIMITS[UPPER])


def _decompose_precision(information: np.ndarray, sds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues and eigenvectors of the standardised effects' precision, by block."""
    eigenvalues, axes = np.linalg.eigh(sds[:, :, None] * information * sds[:, None])
    return np.maximum(1 + eigenvalues, _MIN_EIGENVALUE), axes
