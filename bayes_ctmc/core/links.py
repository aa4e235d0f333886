"""Link functions. `xp` is the array module: NumPy, or `pytensor.tensor` in a PyMC model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_LOG_VALUE = 300.0
"""Exponentials are clipped here, so that their squares and sums stay finite."""
MIN_POSITIVE = 1e-300


@dataclass(frozen=True)
class Link:
    """A bijection from a parameter's natural range, `support`, to the real line."""

    name: str
    support: tuple[float, float]
    _forward: Callable[[Any, Any], Any]
    _inverse: Callable[[Any, Any], Any]
    compute_log_jacobian: Callable[[np.ndarray], np.ndarray]
    """The log derivative of the inverse."""

    def apply(self, natural: Any, xp: Any = np) -> Any:
        """Map natural values to the link scale."""
        return self._forward(natural, xp)

    def invert(self, values: Any, xp: Any = np) -> Any:
        """Map values on the link scale to the natural scale."""
        return self._inverse(values, xp)

    def __reduce__(self) -> str:
        return self.name.upper()


def _compute_log(x: Any, xp: Any) -> Any:
    return xp.log(xp.maximum(x, MIN_POSITIVE))


IDENTITY = Link("identity", (-np.inf, np.inf), lambda x, xp: x, lambda x, xp: x, np.zeros_like)
LOG = Link(
    "log", (0, np.inf), _compute_log, lambda x, xp: xp.exp(xp.minimum(x, MAX_LOG_VALUE)), np.asarray
)
# A Weibull rate's log is linear in log time, with the shape minus one as its coefficient.
SHAPE = Link("shape", (-np.inf, np.inf), lambda x, xp: x - 1, lambda x, xp: x + 1, np.zeros_like)
LOGIT = Link(
    "logit",
    (0, 1),
    lambda p, xp: _compute_log(p, xp) - xp.log(xp.maximum(1 - p, 1e-16)),
    lambda x, xp: xp.exp(-xp.logaddexp(0, -x)),
    lambda x: -np.logaddexp(0, -x) - np.logaddexp(0, x),
)


@dataclass(frozen=True)
class MixedLink:
    """A link for each entry along the last axis of a NumPy array."""

    links: tuple[Link, ...]

    def apply(self, natural: Any, xp: Any = np) -> Any:
        """Map natural values to the link scales."""
        return np.stack([link.apply(natural[..., k]) for k, link in enumerate(self.links)], -1)

    def invert(self, values: Any, xp: Any = np) -> Any:
        """Map values on the link scales to the natural scale."""
        return np.stack([link.invert(values[..., k]) for k, link in enumerate(self.links)], -1)
