"""The interface of a prior family."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, ClassVar, Protocol

import numpy as np
from scipy.special import ndtr

type ScoreSampler = Callable[[int], Any]
"""Returns that many independent standard normal scores, along a last axis."""

_SCORE_GRID = np.linspace(-6, 6, 1025)


class Family(IntEnum):
    """Selects the numba form of a term in `backends/numba_kernel.py`."""

    NORMAL = 0
    TABULATED = 1
    MEAN_STAY = 2
    HIERARCHICAL = 3


class PriorTerm(Protocol):
    """The joint prior of the entries of theta at `indices`.

    The methods take theta along a last axis, and `xp` is NumPy or `pytensor.tensor`. The module
    of each family also has the numba form, ``add_log_density(indices, constants, theta, power,
    gradient)``, which returns the log density times `power` and adds its gradient.
    """

    family: ClassVar[Family]

    @property
    def indices(self) -> np.ndarray:
        """The parameters that the term covers."""

    def pack(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the `indices` and `constants` of the numba form."""

    def compute_log_density(self, theta: Any, xp: Any = np) -> Any:
        """Return each parameter's contribution to the log density."""

    def draw(self, theta: Any, draw_scores: ScoreSampler, xp: Any = np) -> Any:
        """Draw the parameters, given the values of their parents in `theta`."""


def transform_scores(scores: Any, quantile: Callable[[np.ndarray], np.ndarray], xp: Any) -> Any:
    """Convert standard normal scores to draws from the distribution with this quantile function."""
    return xp.interp(scores, _SCORE_GRID, quantile(ndtr(_SCORE_GRID)))
