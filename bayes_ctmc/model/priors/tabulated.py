"""Independent priors with any tabulated density."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...kernels.jit import inner_kernel
from ...kernels.packing import get_slice
from .scalar import KNOT_COUNT, ScalarPrior
from .term import Family, ScoreSampler, transform_scores

# Indices in the constants of the numba form. The spline's coefficients come last.
_MEAN, _SCALE, _FIRST_KNOT, _KNOT_SPACING, _MIN_Z, _MAX_Z, _COEFFICIENTS = range(7)


@dataclass(frozen=True)
class TabulatedTerm:
    """A `PriorTerm` under which every parameter has the same tabulated `prior`."""

    family: ClassVar[Family] = Family.TABULATED
    indices: np.ndarray
    prior: ScalarPrior

    def pack(self) -> tuple[np.ndarray, np.ndarray]:
        prior = self.prior
        header = [prior.mean, prior.scale, prior.span[0], prior.knot_spacing, *np.sinh(prior.span)]
        return self.indices, np.r_[header, prior.spline_coefficients.ravel()]

    def compute_log_density(self, theta: Any, xp: Any = np) -> Any:
        return self.prior.compute_log_density(theta[..., self.indices], xp)

    def draw(self, theta: Any, draw_scores: ScoreSampler, xp: Any = np) -> Any:
        return transform_scores(draw_scores(len(self.indices)), self.prior.compute_quantiles, xp)


@inner_kernel
def add_log_density(
    indices: np.ndarray,
    constants: np.ndarray,
    theta: np.ndarray,
    power: float,
    gradient: np.ndarray,
) -> float:
    """The numba form of `TabulatedTerm`."""
    log_density = 0.0
    inverse_scale = 1 / constants[_SCALE]
    inverse_spacing = 1 / constants[_KNOT_SPACING]
    for k in range(len(indices)):
        z = (theta[indices[k]] - constants[_MEAN]) * inverse_scale
        inside = min(max(z, constants[_MIN_Z]), constants[_MAX_Z])
        root = math.sqrt(1 + inside * inside)
        # This is asinh(inside), at a third of its cost.
        position = math.copysign(math.log(abs(inside) + root), inside)
        knot = (position - constants[_FIRST_KNOT]) * inverse_spacing
        interval = int(knot) if 0 < knot < KNOT_COUNT - 1 else (KNOT_COUNT - 2 if knot > 0 else 0)
        c = get_slice(constants, _COEFFICIENTS + 4 * interval, 4)
        x = knot - interval
        slope = ((3 * c[0] * x + 2 * c[1]) * x + c[2]) * inverse_spacing / root
        log_density += ((c[0] * x + c[1]) * x + c[2]) * x + c[3] + slope * (z - inside)
        gradient[indices[k]] += power * slope * inverse_scale
    return power * log_density
