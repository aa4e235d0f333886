"""A Gaussian mixture, under whose components each mode is close to a standard normal."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from ..backends.log_density import LogDensity
from ..core.linalg import compute_matrix_power
from ..kernels import whitened_density as k
from ..kernels.callbacks import Callback, create_callback
from ..kernels.packing import pack_fields
from ..model.priors.hierarchical import Hierarchy
from .marginals import IDENTITY, MarginalSplines, create_marginal_splines, fit_marginal_splines
from .rate_marginals import compute_rate_marginals, has_mostly_sparse_rates
from .reparameterization import ReparameterizedDensity, Shear, fit_reparameterization

# With more parameters, a dense factor costs more than the likelihood and cannot be estimated.
MAX_DENSE_DIMENSION = 200


@dataclass(frozen=True)
class MixturePreconditioner:
    """For each mode, a weight and a map ``position = center + factor @ z``.

    With many parameters the factors are vectors, which stand for diagonal matrices.
    """

    density: ReparameterizedDensity
    centers: np.ndarray
    factors: np.ndarray
    log_weights: np.ndarray
    splines: tuple[MarginalSplines, ...] = ()
    """For each mode, if there are any, the map from the sampler's coordinates to z."""

    @classmethod
    def fit(
        cls,
        target: LogDensity,
        mode_draws: list[np.ndarray],
        log_weights: np.ndarray,
        *,
        fits_splines: bool = True,
    ) -> MixturePreconditioner:
        """Fit the change of variables and the components to each mode's draws of theta."""
        gradients = [target.evaluate(theta).gradient for theta in mode_draws]
        density = fit_reparameterization(target, mode_draws, gradients)
        positions, scores = density.transform_draws(mode_draws, gradients)
        if target.dimension > MAX_DENSE_DIMENSION and target.hierarchy.is_log_scale.any():
            shear = _fit_shear(target.hierarchy, positions, scores)
            density = ReparameterizedDensity(
                target, density.offsets, density.estimates, density.couplings, shear
            )
            positions, scores = density.transform_draws(mode_draws, gradients)
        factors = [_fit_factor(*pair) for pair in zip(positions, scores, strict=True)]
        centers = np.array([draws.mean(0) for draws in positions])
        linear = cls(density, centers, np.array(factors), log_weights)
        if not fits_splines:
            return linear
        if len(factors) == 1 and factors[0].ndim == 1 and has_mostly_sparse_rates(density):
            is_known, grid, log_density = compute_rate_marginals(
                density, mode_draws[0], gradients[0]
            )
            z = linear.whiten(grid.T, 0).T
            return replace(linear, splines=(create_marginal_splines(is_known, z, log_density),))
        splines = tuple(
            fit_marginal_splines(linear.whiten(draws, mode), apply_factor(factors[mode].T, score))
            for mode, (draws, score) in enumerate(zip(positions, scores, strict=True))
        )
        return replace(linear, splines=splines)

    @cached_property
    def inverse_factors(self) -> np.ndarray:
        """The inverse of each factor."""
        return np.linalg.inv(self.factors) if self.factors.ndim == 3 else 1 / self.factors

    @cached_property
    def log_determinants(self) -> np.ndarray:
        """The log determinant of each factor."""
        return np.array([compute_log_determinant(factor) for factor in self.factors])

    def select_mode(self, mode: int) -> MixturePreconditioner:
        """Return one component alone, under which a chain is free to leave that mode."""
        return MixturePreconditioner(
            self.density, self.centers[[mode]], self.factors[[mode]], np.zeros(1)
        )

    def get_splines(self, mode: int) -> MarginalSplines:
        """Return the map from the sampler's coordinates to z in one mode."""
        return self.splines[mode] if self.splines else IDENTITY

    def unwhiten(self, z: np.ndarray, mode: int) -> np.ndarray:
        """Return the positions of `z` in one mode."""
        return self.centers[mode] + apply_factor(self.factors[mode], z)

    def whiten(self, positions: np.ndarray, mode: int) -> np.ndarray:
        """The inverse of `unwhiten`."""
        return apply_factor(self.inverse_factors[mode], positions - self.centers[mode])

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw positions from the mixture, and return them with their components."""
        components = rng.choice(len(self.centers), count, p=softmax(self.log_weights))
        positions = rng.normal(size=(count, self.centers.shape[1]))
        for mode in np.unique(components):
            positions[components == mode] = self.unwhiten(positions[components == mode], mode)
        return positions, components

    def compute_log_components(self, positions: np.ndarray) -> np.ndarray:
        """Return each component's weighted log density, up to a constant, along a last axis."""
        squares = [(self.whiten(positions, mode) ** 2).sum(-1) for mode in range(len(self.centers))]
        return self.log_weights - self.log_determinants - 0.5 * np.stack(squares, axis=-1)

    def create_callback(self, mode: int) -> Callback:
        """Return the callback for one mode's part of the posterior, before its splines."""
        floats = {
            k.CENTERS: self.centers,
            k.FACTORS: self.factors,
            k.INVERSE_FACTORS: self.inverse_factors,
            k.LOG_NORMALIZERS: self.log_weights - self.log_determinants,
            k.SPLINES: self.get_splines(mode).coefficients,
        }
        regions = range(k.POSITION, k.SPLINE_SCORES + 1)
        pack = pack_fields({k.MODE: mode}, floats, dict.fromkeys(regions, self.density.dimension))
        return create_callback(k.evaluate_whitened_density, pack, self.density.create_callback())


def apply_factor(factor: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Multiply each row by a matrix, or by the diagonal matrix for which a vector stands."""
    return rows @ factor.T if factor.ndim == 2 else rows * factor


def compute_log_determinant(factor: np.ndarray) -> float:
    """Return the log determinant of a dense or diagonal factor."""
    return np.linalg.slogdet(factor)[1] if factor.ndim == 2 else np.log(factor).sum()


def _fit_shear(
    hierarchy: Hierarchy, positions: list[np.ndarray], gradients: list[np.ndarray]
) -> Shear:
    """Return the shear that decorrelates the parameters without parents from all parameters.

    Each child is regressed on these hubs, with its own gradient as a control variate: by Stein's
    identity that is uncorrelated with the hubs, and it explains most of the child's variance.
    """
    x, gradient = (np.vstack([a - a.mean(0) for a in arrays]) for arrays in (positions, gradients))
    is_hub = hierarchy.parents < 0
    if is_hub.sum() > min(MAX_DENSE_DIMENSION, len(x) / 4):
        is_hub = hierarchy.is_log_scale
    hubs = np.flatnonzero(is_hub)
    projection = np.linalg.pinv(x[:, hubs])
    residual = gradient - x[:, hubs] @ (projection @ gradient)
    slopes = (x * residual).sum(0) / ((residual**2).sum(0) + 1e-300)
    rows = projection @ (x - slopes * gradient)
    rows[:, hubs] = np.eye(len(hubs))
    factor = _fit_factor(x[:, hubs], gradient @ rows.T)
    triangle = np.linalg.cholesky(factor @ factor.T)
    rows = (triangle / triangle.diagonal()).T @ rows
    rows[range(len(hubs)), hubs] = 0
    return Shear(hubs, rows)


def _fit_factor(positions: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Return the factor that minimises the Fisher divergence from a standard normal.

    The covariance is the geometric mean of the draws' covariance and the gradients' inverse one.
    That is exact for a Gaussian from only a few more draws than dimensions.
    """
    count, dimension = positions.shape
    position_sd, gradient_sd = positions.std(0) + 1e-12, gradients.std(0) + 1e-12
    scale = np.sqrt(position_sd / gradient_sd)
    if dimension > MAX_DENSE_DIMENSION:
        return scale
    ridge = np.diag(position_sd * gradient_sd) * 0.02 * dimension / count
    covariance = np.atleast_2d(np.cov(positions / scale, rowvar=False)) + ridge
    root = compute_matrix_power(np.atleast_2d(np.cov(gradients * scale, rowvar=False)) + ridge, 0.5)
    inverse_root = np.linalg.inv(root)
    geometric_mean = (
        inverse_root @ compute_matrix_power(root @ covariance @ root, 0.5) @ inverse_root
    )
    return scale[:, None] * compute_matrix_power(geometric_mean, 0.5)
