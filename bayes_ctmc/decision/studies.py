"""Proposed studies, each able to simulate its results under every draw of an analysis."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from ..core.validation import validate_duration
from .analysis import Analysis
from .cohorts import create_cohort
from .information import select_parameters
from .sampled_strategy import SampledStrategy

_MAX_STATISTICS = 24


@dataclass(frozen=True)
class NormalStudy:
    """A study that measures a parameter in each subject, with a normal error.

    Parameters
    ----------
    parameter : str
        A column of ``analysis.parameters``.
    sd : float
        The standard deviation for one subject.
    log : bool
        Whether the parameter's logarithm is measured. For a hazard ratio in a balanced trial, `sd`
        is then about 2 and the size is the number of events.
    """

    parameter: str
    sd: float
    log: bool = field(default=False, kw_only=True)

    def __call__(self, analysis: Analysis, size: int, rng: np.random.Generator) -> np.ndarray:
        means = select_parameters(analysis.parameters, [self.parameter]).to_numpy()
        if self.log and means.min() <= 0:
            raise ValueError(f"log=True needs {self.parameter!r} to be positive in every draw.")
        standard_error = validate_duration(self.sd, "sd") / np.sqrt(size)
        return rng.normal(np.log(means) if self.log else means, standard_error)


@dataclass(frozen=True)
class BinomialStudy:
    """A study that counts the subjects with an event, whose probability is `parameter`."""

    parameter: str

    def __call__(self, analysis: Analysis, size: int, rng: np.random.Generator) -> np.ndarray:
        probabilities = select_parameters(analysis.parameters, [self.parameter]).to_numpy()
        if probabilities.min() < 0 or probabilities.max() > 1:
            raise ValueError(f"{self.parameter!r} must be a probability in every draw.")
        return rng.binomial(size, probabilities)


@dataclass(frozen=True, eq=False)
class PanelStudy:
    """A study that records each subject's state at fixed visits. Its size is per arm.

    Parameters
    ----------
    times : sequence of float
        The visits, in the rates' unit. Subjects enter at time 0, which need not be listed.
    arms : list, optional
        The strategies that subjects follow; by default all.
    start : state, or mapping of probabilities, optional
        The subjects' state at entry; by default that of the analysis.
    dropout : float
        The probability of leaving the study before each visit, independently of the state.
    """

    times: Sequence[float]
    _: KW_ONLY
    arms: Sequence[Hashable] | None = None
    start: Any = None
    dropout: float = 0.0

    def __post_init__(self) -> None:
        times = np.asarray(self.times, dtype=float)
        if times.ndim != 1 or not times.any() or not (np.isfinite(times) & (times >= 0)).all():
            raise ValueError(f"times must be finite visit times from 0 on; got {self.times!r}.")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"dropout must be in [0, 1); got {self.dropout!r}.")

    @property
    def visits(self) -> np.ndarray:
        """The distinct visit times, from 0."""
        return np.union1d(0.0, self.times)

    def get_arms(self, analysis: Analysis) -> list[Hashable]:
        """Return the names of the strategies in the study."""
        names = analysis.get_strategies() if self.arms is None else self.arms
        return [
            analysis.get_strategy(x).name for x in ([names] if isinstance(names, str) else names)
        ]

    def simulate_counts(
        self,
        strategy: SampledStrategy,
        settings: Mapping[str, Any],
        size: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return one arm's transition counts, with shape (draws, intervals, n, n)."""
        cohort = create_cohort(strategy, settings, self.visits[-1], self.visits)
        initial = cohort.initial if self.start is None else cohort.parse_start(self.start)
        n = len(strategy.states)
        counts = np.empty((strategy.draw_count, len(self.visits) - 1, n, n), dtype=np.int64)
        for block, rate_block in cohort.split_draws(len(self.visits)):
            chain = cohort.compute_chain(rate_block)
            shape = (-1, chain.component_count, chain.size)
            shares = chain.distribute_start(initial).reshape(-1, shape[1] * shape[2])
            shares = shares / shares.sum(1, keepdims=True)
            occupants = rng.multinomial(size, shares, len(counts[block])).reshape(shape)
            for index, (since, until) in enumerate(pairwise(self.visits)):
                matrix = np.maximum(cohort.compute_transition_matrix(chain, since, until), 0)
                matrix = (matrix / matrix.sum(-1, keepdims=True)).reshape(*shape, chain.size)
                moves = rng.multinomial(rng.binomial(occupants, 1 - self.dropout), matrix)
                counts[block, index] = chain.sum_phases(chain.sum_phases(moves.sum(1)), -2)
                occupants = moves.sum(2)
        return counts

    def __call__(self, analysis: Analysis, size: int, rng: np.random.Generator) -> np.ndarray:
        statistics = []
        for name in self.get_arms(analysis):
            strategy = analysis.get_strategy(name)
            counts = self.simulate_counts(strategy, analysis.settings, size, rng)
            has_changes = len(strategy.create_rate_edges(self.visits[-1], strategy.interval)) > 2
            if not has_changes and not strategy.is_latent:
                counts = _pool_equal_intervals(counts, np.diff(self.visits))
            statistics.append(_compute_proportions(counts))
        values = np.hstack(statistics)
        values -= values.mean(0)
        variances, components = np.linalg.eigh(values.T @ values)
        is_varying = variances > 1e-10 * variances[-1]
        if not is_varying.any():
            raise ValueError("No subject of the study changes state. Check its start= and times.")
        # The noise is about equal in all directions, so the leading components hold the signal.
        return values @ components[:, is_varying][:, -min(_MAX_STATISTICS, len(values) // 80 + 1) :]


def _pool_equal_intervals(counts: np.ndarray, durations: np.ndarray) -> np.ndarray:
    groups = np.unique(np.round(durations / durations.max(), 9), return_inverse=True)[1]
    return np.stack([counts[:, groups == k].sum(1) for k in range(groups.max() + 1)], axis=1)


def _compute_proportions(counts: np.ndarray) -> np.ndarray:
    """Return each move's share of its row, on a scale where its sampling variance is constant."""
    row_sizes = counts.sum(-1, keepdims=True)
    mean_counts = counts.mean(0)
    mean_sizes = mean_counts.sum(-1, keepdims=True)
    # One pseudo-observation gives an empty row the mean proportions.
    proportions = (counts + mean_counts / np.maximum(mean_sizes, 1e-9)) / (row_sizes + 1)
    scaled = np.arcsin(np.sqrt(np.minimum(proportions, 1))) * np.sqrt(mean_sizes)
    return scaled[:, (mean_counts > 0) & ~np.eye(counts.shape[-1], dtype=bool)]
