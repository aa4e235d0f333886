"""Parameters that are standardised for the sampler, and their map to a model's coefficients."""

import math
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np
from scipy.special import expit, logit

from ...core.links import IDENTITY, LOG, LOGIT, Link, MixedLink
from ..parameters import ParameterBlock, Role
from ..priors.scalar import ScalarPrior
from .graph import Graph, Nodes

_LINKS = {link.name: link for link in (IDENTITY, LOG, LOGIT)}


class Activation(IntEnum):
    """The function that is first applied to a parameter value."""

    IDENTITY = 0
    SOFTPLUS = 1
    SIGMOID = 2


@dataclass(frozen=True)
class ParameterTable:
    """The coefficients, on their link scales, are ``offsets + mixing @ activation(values)``."""

    labels: tuple[str, ...]
    priors: tuple[ScalarPrior, ...]
    links: tuple[str, ...]
    activations: np.ndarray
    mixing: np.ndarray
    offsets: np.ndarray
    groups: np.ndarray
    """Log odds against one reference share a number, and are reported as probabilities; or -1."""

    def create_coefficients(self, graph: Graph, values: Nodes) -> Nodes:
        """Return the nodes of the coefficients."""
        if not self.labels:
            return values
        softplus = graph.softplus(values)
        sigmoid = graph.exp(graph.subtract(values, softplus))
        activated = np.choose(self.activations, [values, softplus, sigmoid])
        return graph.compute_dot(activated, self.mixing, self.offsets)

    def compute_coefficients(self, values: np.ndarray) -> np.ndarray:
        """The NumPy form of `create_coefficients`, along the last axis."""
        activated = np.choose(self.activations, [values, np.logaddexp(0, values), expit(values)])
        return self.offsets + activated @ self.mixing.T

    @property
    def _competitors(self) -> np.ndarray:
        is_same = (self.groups[:, None] == self.groups) & (self.groups >= 0)
        return (is_same & ~np.eye(len(self.groups), dtype=bool)).astype(float)

    def compute_reported(self, values: np.ndarray, xp: Any = np) -> np.ndarray:
        """Return the coefficients, with each log odds as the logit of its probability."""
        coefficients = self.compute_coefficients(values)
        return coefficients - np.log1p(LOG.invert(coefficients) @ self._competitors)

    def compute_values(self, reported: np.ndarray, xp: Any = np) -> np.ndarray:
        """The inverse of `compute_reported`."""
        probabilities = expit(reported) * (self.groups >= 0)
        others = probabilities @ self._competitors
        coefficients = reported - np.log1p(-others / np.maximum(1 - probabilities, 1e-300))
        activated = (coefficients - self.offsets) @ np.linalg.inv(self.mixing).T
        with np.errstate(all="ignore"):
            inverses = [activated, activated + np.log(-np.expm1(-activated)), logit(activated)]
        return np.choose(self.activations, inverses)

    def create_block(self, role: Role) -> ParameterBlock:
        """Return the table as a block of the layout."""
        link = MixedLink(tuple(_LINKS[name] for name in self.links))
        coords = {f"{role}_parameter": list(self.labels)}
        entries = np.arange(len(self.labels))
        maps = self.compute_reported, self.compute_values
        return ParameterBlock(role, self.labels, self.priors, link, coords, entries, *maps)


@dataclass
class TableBuilder:
    """Collects the rows of a `ParameterTable`. Each method returns the new parameter's index."""

    rows: list[tuple[Any, ...]] = field(default_factory=list)
    mixing: dict[tuple[int, int], float] = field(default_factory=dict)

    def add_parameter(
        self,
        label: str,
        link: Link,
        prior: ScalarPrior,
        *,
        offset: float = 0.0,
        scale: float = 1.0,
        activation: Activation = Activation.IDENTITY,
        group: int = -1,
    ) -> int:
        """Add a coefficient that is ``offset + scale * activation(value)``."""
        index = len(self.rows)
        self.rows.append((label, prior, link.name, activation, offset, group))
        self.mixing[index, index] = scale
        return index

    def add_normal(
        self, label: str, link: Link, mean: float, sd: float, *, scale: float = 1.0, group: int = -1
    ) -> int:
        """Add a coefficient with a normal prior, whose `sd` is in units of `scale`."""
        name = {IDENTITY: "Normal", LOG: "LogNormal", LOGIT: "LogitNormal"}[link]
        prior = ScalarPrior(f"{name}({mean:.3g}, {sd * scale:.3g})", 0.0, sd)
        return self.add_parameter(label, link, prior, offset=mean, scale=scale, group=group)

    def add_bounded(self, label: str, bounds: tuple[float, float], median: float, sd: float) -> int:
        """Add a positive number within `bounds`. Near its prior `median`, its log has this `sd`."""
        lower, upper = map(math.log, bounds)
        share = (math.log(median) - lower) / (upper - lower)
        slope = (upper - lower) * share * (1 - share)
        description = f"median {median:g}, within {bounds[0]:g} and {bounds[1]:g}"
        prior = ScalarPrior(description, float(logit(share)), sd / slope)
        return self.add_parameter(
            label, LOG, prior, offset=lower, scale=upper - lower, activation=Activation.SIGMOID
        )

    def add_row_to(self, target: int, source: int) -> None:
        """Add the terms of coefficient `source`, without its offset, to coefficient `target`."""
        for (row, column), weight in list(self.mixing.items()):
            if row == source:
                self.mixing[target, column] = self.mixing.get((target, column), 0.0) + weight

    def build(self) -> ParameterTable:
        """Return the table."""
        labels, priors, links, activations, offsets, groups = (
            tuple(row[column] for row in self.rows) for column in range(6)
        )
        mixing = np.zeros((len(labels), len(labels)))
        for cell, weight in self.mixing.items():
            mixing[cell] = weight
        arrays = np.array(activations, int), mixing, np.array(offsets, float), np.array(groups, int)
        return ParameterTable(labels, priors, links, *arrays)
