"""A log-normal prior on a state's total exit rate, with a Dirichlet split among its exits."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import gammaincinv

from ...core.links import LOG
from ...kernels.jit import inner_kernel
from .term import Family, ScoreSampler, transform_scores


@dataclass(frozen=True)
class MeanStayTerm:
    """A `PriorTerm`, up to a constant. `mean` and `scale` are those of the log total rate."""

    family: ClassVar[Family] = Family.MEAN_STAY
    indices: np.ndarray
    mean: float
    scale: float

    @property
    def concentration(self) -> float:
        """The Dirichlet weight of each exit."""
        return min(1.0, 2 / len(self.indices))

    def pack(self) -> tuple[np.ndarray, np.ndarray]:
        return self.indices, np.array([self.mean, self.scale, self.concentration])

    def compute_log_density(self, theta: Any, xp: Any = np) -> Any:
        log_rates = theta[..., self.indices]
        log_total = _compute_log_total(log_rates, xp)
        z = (log_total - self.mean) / self.scale
        return self.concentration * (log_rates - log_total) - 0.5 * z**2 / len(self.indices)

    def draw(self, theta: Any, draw_scores: ScoreSampler, xp: Any = np) -> Any:
        log_gammas = transform_scores(
            draw_scores(len(self.indices)),
            lambda probabilities: LOG.apply(gammaincinv(self.concentration, probabilities)),
            xp,
        )
        log_shares = log_gammas - _compute_log_total(log_gammas, xp)
        return self.mean + self.scale * draw_scores(1) + log_shares


def _compute_log_total(log_values: Any, xp: Any) -> Any:
    return xp.log(xp.exp(log_values).sum(-1, keepdims=True))


@inner_kernel
def add_log_density(
    indices: np.ndarray,
    constants: np.ndarray,
    theta: np.ndarray,
    power: float,
    gradient: np.ndarray,
) -> float:
    """The numba form of `MeanStayTerm`."""
    mean, scale, concentration = constants[0], constants[1], constants[2]
    total_rate = 0.0
    for k in range(len(indices)):
        total_rate += math.exp(theta[indices[k]])
    log_total = math.log(total_rate)
    z = (log_total - mean) / scale
    log_density = -0.5 * z * z
    for k in range(len(indices)):
        log_share = theta[indices[k]] - log_total
        log_density += concentration * log_share
        total_derivative = concentration * len(indices) + z / scale
        gradient[indices[k]] += power * (concentration - total_derivative * math.exp(log_share))
    return power * log_density
