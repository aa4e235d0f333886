"""The chains of every mode: their convergence checks, and their merge into one posterior."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from arviz_stats.base import array_stats

from .bridge_sampling import ModeProbabilities

MAX_RHAT = 1.01
MIN_ESS = 400
MAX_MASS_ERROR = 0.01
MAX_EXTENDED_RHAT = 1.05


def count_mode_draws(draws: int, weight: float) -> int:
    """Return the length of a mode's chains, with a margin for the error of its `weight`."""
    return math.ceil(draws * np.clip(2 * weight, 0.25, 1))


def compute_convergence(draws: np.ndarray) -> tuple[float, float]:
    """Return the largest R-hat and the least effective sample size over the last axis."""
    chain_count, length, _ = draws.shape
    if length < 8:
        return 1.0, float(chain_count * length)
    halves = draws[:, : length // 2 * 2].reshape(2 * chain_count, length // 2, -1)
    axes = {"chain_axis": 0, "draw_axis": 1}
    with np.errstate(all="ignore"):
        # Ranks are expensive, so only the worst parameters by three cheap statistics are checked.
        variance = draws.var((0, 1))
        between_share = halves.mean(1).var(0) / halves.var((0, 1))
        jump_size = (np.diff(draws, axis=1) ** 2).mean((0, 1)) / variance
        kurtosis = np.square(np.square(draws - draws.mean((0, 1)))).mean((0, 1)) / variance**2
        worst = np.unique(
            [np.argsort(score)[:3] for score in (jump_size, -between_share, -kurtosis)]
        )
        ess = np.minimum(
            *(array_stats.ess(draws[..., worst], method=name, **axes) for name in ("bulk", "mean"))
        )
        rhat = array_stats.rhat((draws if chain_count > 1 else halves)[..., worst], **axes)
    return float(np.nan_to_num(rhat, nan=np.inf).max()), float(np.nan_to_num(ess).min())


@dataclass(frozen=True)
class MultimodalTrace:
    """For each mode, arrays by chain and draw. `draws` is the length of the merged chains."""

    theta: list[np.ndarray]
    statistics: list[dict[str, np.ndarray]]
    masses: ModeProbabilities
    draws: int
    thin: float

    @cached_property
    def counts(self) -> np.ndarray:
        """The draws that each chain (row) takes from each mode, by systematic rounding."""
        chain_count = len(self.theta[0])
        offsets = (np.arange(chain_count)[:, None] + 0.5) / chain_count
        ends = np.cumsum(self.masses.probabilities) * self.draws + offsets
        return np.diff(np.minimum(ends.astype(int), self.draws), prepend=0)

    @cached_property
    def active_modes(self) -> np.ndarray:
        """The modes that contribute a draw."""
        return np.flatnonzero(self.counts.any(0))

    def merge_modes(self, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return theta and the statistics, with the modes interleaved at random in each chain.

        Each mode's draws are evenly thinned and keep their order, so its chains can be recovered.
        """
        labels = rng.permuted(
            [np.repeat(np.arange(len(counts)), counts) for counts in self.counts], axis=1
        )

        def merge(arrays: list[np.ndarray]) -> np.ndarray:
            merged = np.empty((*labels.shape, *arrays[0].shape[2:]), arrays[0].dtype)
            for (chain, mode), count in np.ndenumerate(self.counts):
                indices = np.arange(count) * arrays[mode].shape[1] // max(count, 1)
                merged[chain, labels[chain] == mode] = arrays[mode][chain, indices]
            return merged

        statistics = {
            name: merge([mode[name] for mode in self.statistics]) for name in self.statistics[0]
        }
        return merge(self.theta), statistics | {"mode": labels}

    @property
    def divergence_count(self) -> int:
        """The divergences in the active modes."""
        return int(sum(self.statistics[mode]["diverging"].sum() for mode in self.active_modes))

    @cached_property
    def _convergence(self) -> np.ndarray:
        """For each active mode: R-hat, ESS, the draws made and the draws used."""
        rows = [
            (
                *compute_convergence(self.theta[mode]),
                self.theta[mode][..., 0].size,
                self.counts[:, mode].sum(),
            )
            for mode in self.active_modes
        ]
        return np.transpose(rows)

    @property
    def required_length_ratio(self) -> float:
        """The factor by which chains must grow for near-independent draws and precise masses."""
        _, ess, _, used_counts = self._convergence
        for_masses = (self.masses.errors.max() / self._max_mass_error * 1.5) ** 2
        return max((0.65 * used_counts / (ess + 1)).max(), for_masses) if self.draws >= 100 else 0.0

    @property
    def needs_only_length(self) -> bool:
        """Whether the chains agree well enough to be extended, rather than adapted again."""
        return self.max_rhat <= MAX_EXTENDED_RHAT

    @property
    def max_rhat(self) -> float:
        """The largest R-hat in any active mode."""
        return float(self._convergence[0].max())

    @property
    def has_converged(self) -> bool:
        """Whether the chains have mixed, and the masses are precise."""
        return self.has_mixed and self.has_precise_masses

    @property
    def has_mixed(self) -> bool:
        """Whether R-hat and ESS pass."""
        return self.mixing_deficit <= 1

    @property
    def mixing_deficit(self) -> float:
        """The factor by which R-hat or ESS fails. Below 10% of the mass, the limits relax."""
        rhat, ess, draw_counts, _ = self._convergence
        strictness = np.minimum(1, 10 * self.masses.probabilities[self.active_modes])
        rhat_margin = np.maximum(MAX_RHAT - 1, 25 / draw_counts) / strictness
        min_ess = np.minimum(MIN_ESS, draw_counts / 10) * strictness
        return float(np.maximum((rhat - 1) / rhat_margin, min_ess / (ess + 1e-9)).max())

    @property
    def _max_mass_error(self) -> float:
        return MAX_MASS_ERROR * max(1, (4000 / self.counts.sum()) ** 0.5)

    @property
    def has_precise_masses(self) -> bool:
        """Whether each mass is precise, and its mode has enough draws that none repeats."""
        has_enough = self.counts.max(0) <= [theta.shape[1] for theta in self.theta]
        return bool(has_enough.all() and self.masses.errors.max() <= self._max_mass_error)

    @property
    def problems(self) -> list[str]:
        """A message for each failed check."""
        rhat, ess, draw_counts, _ = self._convergence
        problems = []
        if self.divergence_count:
            problems.append(
                f"{self.divergence_count} of {draw_counts.sum():.0f} draws diverged, so the tails "
                "may be cut short. Raise target_accept, use firmer priors, or drop transitions "
                "that the data cannot see."
            )
        if not self.has_mixed:
            problems.append(
                f"The chains have not mixed (R-hat up to {rhat.max():.3f}, effective sample size "
                f"down to {ess.min():.0f}). Ask for more draws, or use firmer priors."
            )
        if not self.has_precise_masses:
            problems.append(
                "The modes' masses cannot be trusted (Monte Carlo error up to "
                f"{self.masses.errors.max():.3f}). Ask for more draws."
            )
        return problems
