"""Independent normal priors on the link scale."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...kernels.jit import inner_kernel
from .term import Family, ScoreSampler

LOG_NORMALIZER = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True)
class NormalTerm:
    """A `PriorTerm` with a mean and a scale for each parameter."""

    family: ClassVar[Family] = Family.NORMAL
    indices: np.ndarray
    means: np.ndarray
    scales: np.ndarray

    def pack(self) -> tuple[np.ndarray, np.ndarray]:
        log_normalizer = (np.log(self.scales) + LOG_NORMALIZER).sum()
        return self.indices, np.r_[np.c_[self.means, 1 / self.scales].ravel(), log_normalizer]

    def compute_log_density(self, theta: Any, xp: Any = np) -> Any:
        z = (theta[..., self.indices] - self.means) / self.scales
        return -0.5 * z**2 - np.log(self.scales) - LOG_NORMALIZER

    def draw(self, theta: Any, draw_scores: ScoreSampler, xp: Any = np) -> Any:
        return self.means + self.scales * draw_scores(len(self.indices))


@inner_kernel
def add_log_density(
    indices: np.ndarray,
    constants: np.ndarray,
    theta: np.ndarray,
    power: float,
    gradient: np.ndarray,
) -> float:
    """The numba form of `NormalTerm`."""
    log_density = -constants[2 * len(indices)]
    for k in range(len(indices)):
        z = (theta[indices[k]] - constants[2 * k]) * constants[2 * k + 1]
        log_density -= 0.5 * z * z
        gradient[indices[k]] -= power * z * constants[2 * k + 1]
    return power * log_density
