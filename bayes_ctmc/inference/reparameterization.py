"""The density of the sampler's position; see kernels/reparameterization.py."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ..backends.log_density import CallbackDensity, LogDensity
from ..kernels import reparameterization as k
from ..kernels.callbacks import Callback, create_callback, evaluate_callback
from ..kernels.packing import pack_fields
from ..kernels.reparameterization import IDENTITY_OFFSET, SOFTPLUS_CUTOFF
from ..kernels.simd import WIDTH
from .couplings import Couplings, fit_couplings
from .noncentering import Noncentering, fit_normal_likelihoods

# Offsets are tried this far below the largest draws. Lower ones stretch the upper tail too much.
_OFFSET_DEPTHS = np.array([0.0, 1.0, 2.0, 3.0])
# A prior's lower tail is compressed to this mean length. One that needs more than
# _MAX_MILD_COMPRESSION stays on the log scale throughout, and its offset is its knee.
_COMPRESSED_TAIL_LENGTH = 2.2
_MAX_MILD_COMPRESSION = 4.0
_MAX_NEWTON_STEPS = 50


class Shear(NamedTuple):
    """The map from x to ``x + x[hubs] @ rows``, where ``rows[:, hubs]`` is strictly triangular."""

    hubs: np.ndarray
    rows: np.ndarray

    def invert(self, x: np.ndarray) -> np.ndarray:
        """Return the vectors, along the last axis, that map to `x`."""
        inverse = np.linalg.inv(np.eye(len(self.hubs)) + self.rows[:, self.hubs])
        return x - x[..., self.hubs] @ inverse @ self.rows if len(self.hubs) else x


class ReparameterizedDensity(CallbackDensity):
    """A `LogDensity` after a change of variables, which by default is the identity."""

    def __init__(
        self,
        target: LogDensity,
        offsets: np.ndarray | None = None,
        estimates: np.ndarray | None = None,
        couplings: Couplings | None = None,
        shear: Shear | None = None,
    ) -> None:
        super().__init__()
        self.target = target
        self.dimension = target.dimension
        self.hierarchy = target.hierarchy
        self.cost = target.cost
        self.cores = target.cores
        self.offsets = np.full(self.dimension, IDENTITY_OFFSET) if offsets is None else offsets
        self.shear = shear or Shear(np.zeros(0, int), np.zeros((0, self.dimension)))
        self.compressions = _compute_compressions(target) * (self.offsets != IDENTITY_OFFSET)
        is_strong = self.compressions > _MAX_MILD_COMPRESSION
        self.knees = self.offsets - np.where(is_strong, 0, np.log1p(self.compressions))
        has_softplus = ~is_strong & (self.hierarchy.parents < 0)
        self.softplus_offsets = np.where(has_softplus, self.offsets, IDENTITY_OFFSET)
        self.estimates = estimates
        self.couplings = couplings or Couplings()
        self.noncentering = Noncentering(target, self.offsets, self.estimates)
        ints, floats = self.noncentering.create_fields()
        ints |= {k.HUBS: self.shear.hubs, k.COUPLINGS: self.couplings.pairs}
        padding = 0, -self.dimension % WIDTH
        floats |= {
            k.OFFSETS: np.pad(self.softplus_offsets, padding, constant_values=IDENTITY_OFFSET),
            k.KNEES: np.pad(self.knees, padding),
            k.COMPRESSIONS: np.pad(self.compressions, padding),
            k.COUPLING_COEFFICIENTS: self.couplings.coefficients,
            k.SHEAR: self.shear.rows,
        }
        sizes = dict.fromkeys(range(k.SHEARED, k.SHIFTS + 1), self.dimension)
        sizes |= dict.fromkeys((k.LEVEL_MEANS, k.LEVEL_SCALES), len(self.noncentering.levels))
        self.pack = pack_fields(ints, floats, sizes | {k.TASK: 1})

    def create_callback(self, *, gradient: bool = True) -> Callback:
        inner = self.target.create_callback(gradient=gradient)
        has_offsets = (self.offsets != IDENTITY_OFFSET).any()
        if not (has_offsets or len(self.couplings.pairs) or len(self.shear.hubs)):
            return inner
        return create_callback(k.evaluate_reparameterized_density, self.pack, inner)

    def _run_task(self, task: int, positions: np.ndarray, inputs: np.ndarray | float) -> np.ndarray:
        """Run the callback without its target, with `inputs` in place of the gradients."""
        callback = create_callback(k.evaluate_reparameterized_density, self.pack)
        self.pack.get_field(callback.work, k.TASK)[0] = task
        positions = np.array(positions, float, order="C")
        rows = np.zeros((*positions.shape[:-1], self.dimension + 1))
        rows[..., 1:] = inputs
        evaluate_callback(*callback.addresses, self.dimension, positions.ravel(), rows.ravel())
        return np.ascontiguousarray(rows[..., 1:])

    def compute_theta(self, positions: np.ndarray) -> np.ndarray:
        """Return the theta of positions along the last axis."""
        return self._run_task(k.MAP_POSITION, positions, 0.0)

    def transform_gradients(self, positions: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """Return this density's gradients at `positions`, from the target's at their theta."""
        return self._run_task(k.MAP_GRADIENT, positions, gradients)

    def transform_draws(
        self, mode_draws: list[np.ndarray], gradients: list[np.ndarray]
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return each mode's positions and their gradients, given theta and its gradients."""
        positions = [self.compute_positions(theta) for theta in mode_draws]
        pairs = zip(positions, gradients, strict=True)
        return positions, [self.transform_gradients(*pair) for pair in pairs]

    def compute_positions(self, theta: np.ndarray) -> np.ndarray:
        """The inverse of `compute_theta`."""
        positions = self.noncentering.standardize(theta)
        self.couplings.remove(positions, self.hierarchy.is_log_scale)
        columns = np.flatnonzero(self.compressions)
        positions[..., columns] = _invert_compression(
            positions[..., columns], self.knees[columns], self.compressions[columns]
        )
        columns = np.flatnonzero(~self.noncentering.is_child)
        positions[..., columns], _ = _invert_softplus(
            positions[..., columns], self.softplus_offsets[columns]
        )
        return self.shear.invert(positions)


def _invert_softplus(theta: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of parameters without parents, and ``exp(theta - offsets)``."""
    softplus = np.exp(np.clip(theta - offsets, SOFTPLUS_CUTOFF, 300))
    positions = offsets + softplus + np.log(-np.expm1(-softplus))
    return np.where(theta - offsets > SOFTPLUS_CUTOFF, positions, theta), softplus


def _compute_compressions(density: LogDensity) -> np.ndarray:
    """Return the compression of each log rate's lower tail, taken as exponential."""
    is_rate = density.is_log_rate & (density.hierarchy.parents < 0) & (density.prior_power > 0)
    widths = np.where(is_rate, density.prior_tail_widths, 0) / (density.prior_power or 1)
    return np.maximum(widths / np.log(10) / _COMPRESSED_TAIL_LENGTH - 1, 0)


def compress_tails(density: LogDensity, offsets: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    """Return `offsets`, with each strong compression ending just below the `maxima` of theta."""
    compressions = _compute_compressions(density)
    is_strong = compressions > _MAX_MILD_COMPRESSION
    return np.where(is_strong, maxima - np.log1p(compressions) - 1, offsets)


def _invert_compression(
    theta: np.ndarray, offsets: np.ndarray, compressions: np.ndarray
) -> np.ndarray:
    """Solve by Newton's method, which converges from below since the map is concave."""
    positions = np.maximum(theta, (theta + compressions * offsets) / (1 + compressions))
    for _ in range(_MAX_NEWTON_STEPS):
        residuals = theta - positions + compressions * np.logaddexp(0, offsets - positions)
        steps = residuals / (1 + compressions * expit(offsets - positions))
        positions = positions + steps
        if not (abs(steps) > 1e-7).any():
            break
    return positions


def _find_vanishing_rates(density: LogDensity, theta: np.ndarray) -> np.ndarray:
    """Return the rates a few standard deviations from zero, under a prior with a long lower tail.

    On the log scale their posterior has a thin tail that a pilot chain seldom finds, and only the
    lowest offset lets chains enter and leave it.
    """
    rates = np.exp(theta - theta.max(0))
    variation = rates.std(0) / rates.mean(0)
    is_candidate = (variation > 0.17) & (variation < 0.73) & density.is_log_rate
    return is_candidate & (density.prior_tail_widths > 4 * density.prior_power**0.5)


def _compute_nonnormality(
    theta: np.ndarray, gradient: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Return the log of each position's standard deviation times the size of its gradient.

    That is least for a normal. The size is a fourth moment, since rare steep regions cause
    divergences.
    """
    positions, softplus = _invert_softplus(theta, offsets)
    sigmoid = -np.expm1(-softplus)
    position_gradient = (gradient - 1) * sigmoid / softplus + 1 - sigmoid
    gradient_size = np.mean(np.square(position_gradient**2), axis=0) ** 0.25
    return np.log(positions.std(0) * gradient_size + 1e-300)


def fit_reparameterization(
    target: LogDensity, mode_draws: list[np.ndarray], gradients: list[np.ndarray]
) -> ReparameterizedDensity:
    """Return the density, without a shear, under which each mode's draws are closest to normal."""
    is_child = target.hierarchy.parents >= 0
    log_errors, estimates = fit_normal_likelihoods(target, mode_draws, gradients)
    density = ReparameterizedDensity(target, log_errors, estimates)
    positions, scores = density.transform_draws(mode_draws, gradients)
    # A coupling is shared by all modes, and one that suits the first would distort the others.
    if len(mode_draws) == 1:
        couplings = fit_couplings(target, positions[0], scores[0])
        if len(couplings.pairs):
            density = ReparameterizedDensity(target, density.offsets, estimates, couplings)
            positions, scores = density.transform_draws(mode_draws, gradients)
    offsets = np.where(is_child, log_errors, _select_offsets(target, positions, scores))
    return ReparameterizedDensity(target, offsets, estimates, density.couplings)


def _select_offsets(
    density: LogDensity, mode_draws: list[np.ndarray], gradients: list[np.ndarray]
) -> np.ndarray:
    """Return the offsets of the parameters without parents."""
    parents = density.hierarchy.parents
    maxima = np.sort([np.quantile(theta, 0.98, axis=0) for theta in mode_draws], axis=0)
    anchors = maxima if len(maxima) < 3 else maxima[[0, -1]]
    candidates = np.vstack(
        [np.full(len(parents), IDENTITY_OFFSET), *(x - _OFFSET_DEPTHS[:, None] for x in anchors)]
    )
    losses = np.zeros(candidates.shape)
    roots = np.flatnonzero(parents < 0)
    for theta, gradient in zip(mode_draws, gradients, strict=True):
        losses[:, roots] += [
            _compute_nonnormality(theta[:, roots], gradient[:, roots], offsets[roots])
            for offsets in candidates
        ]
    losses[1:] += 0.05 * len(mode_draws)
    losses[0, (_compute_compressions(density) > 1) & (mode_draws[0].std(0) > 0.5)] = np.inf
    losses[: len(_OFFSET_DEPTHS), _find_vanishing_rates(density, mode_draws[0])] = np.inf
    offsets = candidates[losses.argmin(0), np.arange(len(parents))]
    return compress_tails(density, offsets, np.vstack(mode_draws).max(0))
