"""The distributions of outcomes. Each has a location on a link scale, and positive parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, gammaln, logit

from ...core.links import IDENTITY, LOG, LOGIT, Link
from .graph import Graph, Nodes


class Dispersion(NamedTuple):
    """A positive parameter of each state, with its prior's median and its log's sd."""

    name: str
    compute_median: Callable[[np.ndarray], float]
    sd: float
    bounds: tuple[float, float] | None = None
    """Limits for a parameter whose log-gamma terms would lose precision as it grows."""
    collapse_value: float = math.inf
    """The log ratio to the prior's median beyond which the distribution is a point mass."""


@dataclass(frozen=True)
class Family:
    """In the functions, `y` is the data, and `size` the number of trials or of categories."""

    location_name: str
    link: Link
    support: str
    is_supported: Callable[[np.ndarray, Any], np.ndarray]
    standardize: Callable[[np.ndarray, Any], tuple[float, float]]
    """From `y` and `size`, the centre and the unit of the location's prior."""
    create_log_density: Callable[..., Nodes]
    """From a graph, `y`, `size`, the location and the log of each dispersion."""
    create_distribution: Callable[..., Any]
    """From `scipy.stats`, `size`, the location and each dispersion."""
    dispersions: tuple[Dispersion, ...] = ()

    @property
    def is_discrete(self) -> bool:
        return self.is_supported is _is_count


def _create_squared_score(graph: Graph, y: np.ndarray, mean: Nodes, log_sd: Nodes) -> Nodes:
    precision = graph.exp(graph.subtract(graph.zero, log_sd))
    score = graph.add_terms((y, precision), (-1, graph.multiply(mean, precision)))
    return graph.multiply(score, score)


def _create_normal(graph: Graph, y: np.ndarray, size: Any, mean: Nodes, log_sd: Nodes) -> Nodes:
    return graph.create_normal(y, mean, log_sd, 0.0)


def _create_lognormal(graph: Graph, y: np.ndarray, size: Any, mean: Nodes, log_sd: Nodes) -> Nodes:
    return graph.create_normal(np.log(y), mean, log_sd, -np.log(y))


def _create_student_t(
    graph: Graph, y: np.ndarray, size: Any, mean: Nodes, log_scale: Nodes, log_df: Nodes
) -> Nodes:
    log_width = graph.add_terms((1, log_scale), (0.5, log_df))
    square = _create_squared_score(graph, y, mean, log_width)
    half_df = graph.add_terms((0.5, graph.exp(log_df)))
    power = graph.add_terms((1, half_df), offsets=0.5)
    normalizer = graph.add_terms(
        (1, graph.log_gamma(power)), (-1, graph.log_gamma(half_df)), (-1, log_width)
    )
    tail = graph.multiply(power, graph.log(graph.add_terms((1, square), offsets=1.0)))
    return graph.add_terms((1, normalizer), (-1, tail), offsets=-math.log(math.pi) / 2)


def _create_gamma(
    graph: Graph, y: np.ndarray, size: Any, log_mean: Nodes, log_shape: Nodes
) -> Nodes:
    shape = graph.exp(log_shape)
    log_rate = graph.subtract(log_shape, log_mean)
    normalizer = graph.subtract(graph.multiply(shape, log_rate), graph.log_gamma(shape))
    terms = (1, normalizer), (np.log(y), shape), (-y, graph.exp(log_rate))
    return graph.add_terms(*terms, offsets=-np.log(y))


def _create_beta(
    graph: Graph, y: np.ndarray, size: Any, log_odds: Nodes, log_precision: Nodes
) -> Nodes:
    log_beta = graph.subtract(log_precision, graph.softplus(log_odds))
    alpha, beta = graph.exp(graph.add(log_beta, log_odds)), graph.exp(log_beta)
    normalizer = graph.add_terms(
        (1, graph.log_gamma(graph.exp(log_precision))),
        (-1, graph.log_gamma(alpha)),
        (-1, graph.log_gamma(beta)),
    )
    terms = (1, normalizer), (np.log(y), alpha), (np.log1p(-y), beta)
    return graph.add_terms(*terms, offsets=-np.log(y) - np.log1p(-y))


def _create_poisson(graph: Graph, y: np.ndarray, size: Any, log_mean: Nodes) -> Nodes:
    return graph.add_terms((y, log_mean), (-1, graph.exp(log_mean)), offsets=-gammaln(y + 1))


def _create_negative_binomial(
    graph: Graph, y: np.ndarray, size: Any, log_mean: Nodes, log_shape: Nodes
) -> Nodes:
    shape = graph.exp(log_shape)
    log_odds = graph.subtract(log_mean, log_shape)
    log_total = graph.softplus(log_odds)
    return graph.add_terms(
        (1, graph.log_gamma(graph.add_terms((1, shape), offsets=y))),
        (-1, graph.add(graph.log_gamma(shape), graph.multiply(shape, log_total))),
        (y, graph.subtract(log_odds, log_total)),
        offsets=-gammaln(y + 1),
    )


def _create_binomial(graph: Graph, y: np.ndarray, size: int, log_odds: Nodes) -> Nodes:
    log_count = gammaln(size + 1) - gammaln(y + 1) - gammaln(size - y + 1)
    return graph.add_terms((y, log_odds), (-size, graph.softplus(log_odds)), offsets=log_count)


def _create_categorical(graph: Graph, y: np.ndarray, size: int, log_odds: Nodes) -> Nodes:
    """Here `log_odds` has a last axis, for each category after the first."""
    log_probabilities = graph.log_softmax(np.insert(log_odds, 0, graph.zero, axis=-1))
    return np.take_along_axis(log_probabilities, y.astype(int)[..., None], axis=-1)[..., 0]


@dataclass(frozen=True)
class _Categorical:
    """The part of a frozen SciPy distribution that outcomes use."""

    log_odds: np.ndarray

    @property
    def _cumulative(self) -> np.ndarray:
        sums = LOG.invert(np.insert(self.log_odds, 0, 0.0, axis=-1)).cumsum(-1)
        return sums / sums[..., -1:]

    def cdf(self, y: np.ndarray) -> np.ndarray:
        cumulative = self._cumulative
        return (cumulative * (np.arange(cumulative.shape[-1]) <= y[..., None])).max(-1)

    def ppf(self, probability: np.ndarray) -> np.ndarray:
        return (self._cumulative < probability[..., None]).sum(-1)


def _is_count(y: np.ndarray, size: Any) -> np.ndarray:
    return (y >= 0) & (y == np.floor(y)) & (y <= (size or np.inf))


def _compute_robust_sd(y: np.ndarray) -> float:
    """Return a scale that one outlier does not set, and that is the sd of normal data."""
    return float(np.ptp(np.quantile(y, [0.05, 0.95])) / 3.29 or y.std())


def _standardize_real(y: np.ndarray, size: Any) -> tuple[float, float]:
    return float(np.median(y)), _compute_robust_sd(y)


def _standardize_count(y: np.ndarray, size: Any) -> tuple[float, float]:
    return math.log(y.mean()), 1.0


def _standardize_proportion(y: np.ndarray, size: Any) -> tuple[float, float]:
    return float(logit(y.mean() / (size or 1))), 1.0


def _standardize_positive(y: np.ndarray, size: Any) -> tuple[float, float]:
    return _standardize_real(np.log(y), size)


_SD = Dispersion("sd", lambda y: _compute_robust_sd(y) / 2, 1.0, collapse_value=-15.0)
_MAX_LOG_PRECISION_RATIO = 18.0

FAMILIES = {
    "normal": Family(
        "mean",
        IDENTITY,
        "a finite number",
        lambda y, size: np.isfinite(y),
        _standardize_real,
        _create_normal,
        lambda stats, size, mean, sd: stats.norm(mean, sd),
        (_SD,),
    ),
    "student_t": Family(
        "location",
        IDENTITY,
        "a finite number",
        lambda y, size: np.isfinite(y),
        _standardize_real,
        _create_student_t,
        lambda stats, size, mean, scale, df: stats.t(df, mean, scale),
        (_SD._replace(name="scale"), Dispersion("df", lambda y: 8.0, 1.0, (0.5, 1000.0))),
    ),
    "lognormal": Family(
        "median",
        LOG,
        "a positive number",
        lambda y, size: y > 0,
        _standardize_positive,
        _create_lognormal,
        lambda stats, size, mean, sd: stats.lognorm(sd, scale=np.exp(mean)),
        (_SD._replace(name="sd of log", compute_median=lambda y: _SD.compute_median(np.log(y))),),
    ),
    "gamma": Family(
        "mean",
        LOG,
        "a positive number",
        lambda y, size: y > 0,
        lambda y, size: (math.log(y.mean()), _compute_robust_sd(np.log(y))),
        _create_gamma,
        lambda stats, size, mean, shape: stats.gamma(shape, scale=np.exp(mean) / shape),
        (
            Dispersion(
                "shape",
                lambda y: 4 * y.mean() ** 2 / y.var(),
                1.5,
                collapse_value=_MAX_LOG_PRECISION_RATIO,
            ),
        ),
    ),
    "beta": Family(
        "mean",
        LOGIT,
        "a number strictly between 0 and 1",
        lambda y, size: (y > 0) & (y < 1),
        lambda y, size: (float(logit(y.mean())), _compute_robust_sd(logit(y))),
        _create_beta,
        lambda stats, size, x, precision: stats.beta(expit(x) * precision, expit(-x) * precision),
        (
            Dispersion(
                "precision",
                lambda y: 3 * y.mean() * (1 - y.mean()) / y.var(),
                1.5,
                collapse_value=_MAX_LOG_PRECISION_RATIO,
            ),
        ),
    ),
    "poisson": Family(
        "mean",
        LOG,
        "a whole number, zero or more",
        _is_count,
        _standardize_count,
        _create_poisson,
        lambda stats, size, mean: stats.poisson(np.exp(mean)),
    ),
    "negative_binomial": Family(
        "mean",
        LOG,
        "a whole number, zero or more",
        _is_count,
        _standardize_count,
        _create_negative_binomial,
        lambda stats, size, mean, shape: stats.nbinom(shape, shape / (shape + np.exp(mean))),
        (Dispersion("shape", lambda y: 4.0, 1.5, (1e-3, 1e5)),),
    ),
    "binomial": Family(
        "probability",
        LOGIT,
        "a whole number from 0 to its size",
        _is_count,
        _standardize_proportion,
        _create_binomial,
        lambda stats, size, log_odds: stats.binom(size, expit(log_odds)),
    ),
    "categorical": Family(
        "probability",
        LOGIT,
        "one of the fitted categories",
        _is_count,
        lambda y, size: (0.0, 1.0),
        _create_categorical,
        lambda stats, size, log_odds: _Categorical(log_odds),
    ),
}
