"""The multi-start search for every local optimum that may carry posterior mass."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ...backends.log_density import ZERO_DENSITY_LOSS, LogDensity
from ...core.progress import ProgressCallback, StageCallback, ignore_progress
from ..reparameterization import ReparameterizedDensity
from .bfgs import MAX_ITERATIONS, should_use_bfgs
from .collapse import create_collapse_test, describe_collapse
from .optimization import LocalOptimum, maximize_latent, maximize_log_density, maximize_whitened
from .starts import StartProposer

# An optimum is kept if its log Laplace mass is within this margin of the largest. The margin is
# wide, since the approximation is rough.
LOG_MASS_MARGIN = 12.0
MAX_STARTS = 500
# Random starts continue until `estimate_unseen_share` is below this limit. The strict limit applies
# to models with a known source of modes: a long cycle, a hidden state or a multimodal prior.
MAX_UNSEEN_SHARE = 0.05
STRICT_MAX_UNSEEN_SHARE = 0.02
MAX_OPTIMA = 32
# The search ends after this many starts if all have ended where an outcome has no spread.
_MAX_COLLAPSED_STARTS = 20
# Large data are searched on this many likelihood terms, and the optima refined on all of them.
SEARCH_TERM_COUNT = 2
# The guess at each standard deviation before any optimum is known.
_FIRST_SD = 0.125
_STALL_WINDOW = 40
# Refining an optimum takes about this many gradients, and one for each parameter's curvature.
_REFINEMENT_GRADIENTS = 10


class SearchResult(NamedTuple):
    """Up to MAX_OPTIMA optima, by decreasing mass, and each limit that the search reached."""

    optima: list[LocalOptimum]
    problems: list[str]
    evidence: dict[str, float]
    """The counts of starts and optima, and the unseen share, as attributes of a result."""


def estimate_unseen_share(optimum_count: int, start_count: int) -> float:
    """Return the expected share of random starts that would reach an optimum not yet found.

    It is the posterior mean of Boender and Rinnooy Kan (1987), under uniform priors on the number
    of optima and on the sizes of their basins.
    """
    if not optimum_count or start_count < optimum_count + 2:
        return 1.0
    return optimum_count * (optimum_count + 1) / (start_count * (start_count - 1))


class _OptimumSet:
    """The distinct optima found so far."""

    def __init__(self) -> None:
        self.optima: list[LocalOptimum] = []
        self.start_count = 0
        self.random_start_count = 0
        self.collapse: str | None = None
        """The description of a degenerate optimum, which is not among `optima`."""

    @property
    def unseen_share(self) -> float:
        """`estimate_unseen_share`, for the optima that may carry mass."""
        optimum_count = len(self.get_credible()) if self.optima else 0
        return estimate_unseen_share(optimum_count, self.random_start_count)

    def _compute_threshold(self, margin: float = LOG_MASS_MARGIN) -> float:
        """Return the log density below which not even a far wider optimum carries mass."""
        thresholds = (x.log_density - margin - 4 * len(x.position) for x in self.optima)
        return max(thresholds, default=-np.inf)

    def get_credible(self, margin: float = LOG_MASS_MARGIN) -> list[LocalOptimum]:
        """Return the optima that may carry mass, by decreasing mass."""
        threshold = self._compute_threshold(margin)
        near = [optimum for optimum in self.optima if optimum.log_density > threshold]
        largest = max(optimum.log_mass for optimum in near)
        return sorted((x for x in near if x.log_mass > largest - margin), key=lambda x: -x.log_mass)

    def contains(self, point: LocalOptimum) -> bool:
        """Whether `point` is as good as at a known optimum."""
        return any(known.is_same_as(point) for known in self.optima)

    def add(self, optimum: LocalOptimum) -> bool:
        """Add an optimum, unless it has zero density or is already known."""
        is_new = optimum.log_density > -ZERO_DENSITY_LOSS
        if is_new := is_new and not self.contains(optimum):
            self.optima.append(optimum)
        return is_new

    def _maximize(
        self,
        density: ReparameterizedDensity,
        start: np.ndarray,
        is_finished: Callable[[LocalOptimum], bool],
    ) -> LocalOptimum:
        """Optimise with the coordinates' units taken from the highest optimum so far.

        Its whole covariance would draw every start towards it, so only the diagonal is used.
        """
        sds = np.full(len(start), _FIRST_SD)
        if self.optima:
            sds = max(self.optima, key=lambda optimum: optimum.log_density).conditional_sds
        if should_use_bfgs(density.target.model):
            return maximize_latent(density, start, sds, is_finished, self._compute_threshold())
        trace: list[float] = []

        def should_stop(point: LocalOptimum) -> bool:
            trace.append(point.log_density)
            return is_finished(point) or self._is_stalled(trace)

        return maximize_whitened(density, start, sds / np.median(sds), 1e-3, should_stop)

    def _is_stalled(self, trace: list[float]) -> bool:
        """Whether a long run would, at its recent pace, end far below the highest optimum."""
        if not self.optima or len(trace) <= 2 * _STALL_WINDOW:
            return False
        pace = (trace[-1] - trace[-1 - _STALL_WINDOW]) / _STALL_WINDOW
        highest = max(self.optima, key=lambda optimum: optimum.log_density)
        gap = highest.log_density - trace[-1] - pace * (MAX_ITERATIONS - len(trace))
        return gap > LOG_MASS_MARGIN + len(highest.position)

    def optimize_from(
        self, density: ReparameterizedDensity, starts: Iterable[np.ndarray]
    ) -> list[LocalOptimum]:
        """Optimise from each theta, and return the new optima that may carry mass."""
        new = []
        find_collapse = create_collapse_test(density.target.model)

        def is_finished(point: LocalOptimum) -> bool:
            return self.contains(point) or find_collapse(point.position) is not None

        for theta in starts:
            position = density.compute_positions(theta)
            start = LocalOptimum(density, position, float(density.compute_log_density(position)))
            if self.contains(start):
                continue
            self.start_count += 1
            optimum = self._maximize(density, position, is_finished)
            if column := find_collapse(optimum.position):
                self.collapse = describe_collapse(density.target.model, column)
            elif self.add(optimum):
                new.append(optimum)
        return [optimum for optimum in self.get_credible() if optimum in new] if new else []


def find_optima(
    target: LogDensity,
    rng: np.random.Generator,
    start_stage: StageCallback = ignore_progress,
) -> SearchResult:
    """Search from random starts, and from each optimum's images under the model's symmetries."""
    report_progress = start_stage("Finding modes")
    proposer = StartProposer(target.model, rng)
    offsets = None
    if target.hierarchy.is_log_scale.any():
        offsets, proposer.default = _estimate_hierarchy_scales(target, proposer.default)
    density = ReparameterizedDensity(target.subsample(SEARCH_TERM_COUNT), offsets)
    search, is_complete = _run_search(density, proposer, rng, report_progress)
    if search.collapse and not search.optima:
        raise ValueError(search.collapse)
    if not search.optima:
        raise ValueError(
            "The data have zero probability at every starting point tried. Check that the fixed "
            "rates and the bounds of the priors are in the data's time unit."
        )
    optima = (
        search.get_credible()
        if target.term_count <= SEARCH_TERM_COUNT
        else _refine_optima(ReparameterizedDensity(target, offsets), search, start_stage)
    )
    evidence = {
        "search_starts": search.start_count,
        "search_random_starts": search.random_start_count,
        "search_optima": len(optima),
        "search_unseen_share": search.unseen_share,
    }
    return SearchResult(
        optima[:MAX_OPTIMA], _describe_limits(optima, search, is_complete), evidence
    )


def _run_search(
    density: ReparameterizedDensity,
    proposer: StartProposer,
    rng: np.random.Generator,
    report_progress: ProgressCallback,
) -> tuple[_OptimumSet, bool]:
    """Return the optima, and whether the stopping rule was met within MAX_STARTS."""
    search = _OptimumSet()
    max_share = STRICT_MAX_UNSEEN_SHARE if proposer.expects_modes else MAX_UNSEEN_SHARE

    def optimize(proposals: Iterable[np.ndarray]) -> list[LocalOptimum]:
        return search.optimize_from(
            density, (density.target.find_theta(values, rng) for values in proposals)
        )

    pending = optimize([proposer.default, *proposer.propose_empirical()])
    while pending or search.unseen_share > max_share:
        if search.collapse and not search.optima and search.start_count >= _MAX_COLLAPSED_STARTS:
            break
        if max(search.start_count, search.random_start_count) >= MAX_STARTS:
            return search, False
        report_progress(min(max_share / search.unseen_share, 1) ** 0.5)
        if pending:
            pending += optimize(proposer.propose_images(pending.pop(0).values))
        else:
            is_cyclic = proposer.can_alias and search.random_start_count % 2
            pending = optimize([proposer.draw_cyclic() if is_cyclic else proposer.draw_dispersed()])
            search.random_start_count += 1
    return search, True


def _describe_limits(
    optima: list[LocalOptimum], search: _OptimumSet, is_complete: bool
) -> list[str]:
    problems = [f"{search.collapse} This fit ignores such points."] if search.collapse else []
    if not is_complete:
        problems.append(
            f"The mode search was still finding optima at its limit, after {search.start_count} "
            f"starts, so modes may be missing: an estimated {search.unseen_share:.0%} of random "
            "starts would reach a new one. Reduce the number of parameters with shared_rates, "
            "shared_effects or fixed_rates, or drop transitions that the data cannot determine."
        )
    if (
        len(optima) > MAX_OPTIMA
        and optima[MAX_OPTIMA].log_mass > optima[0].log_mass - LOG_MASS_MARGIN / 2
    ):
        problems.append(
            f"Only the {MAX_OPTIMA} optima with the most mass, of {len(optima)}, were used, so "
            "modes may be missing. Share rates or effects."
        )
    return problems


def _refine_optima(
    density: ReparameterizedDensity, search: _OptimumSet, start_stage: StageCallback
) -> list[LocalOptimum]:
    """Optimise on all the data from each optimum of the subsample, in whitened coordinates."""
    refined = _OptimumSet()
    scale = (SEARCH_TERM_COUNT / density.target.term_count) ** 0.5
    rough_optima = search.get_credible(3 * LOG_MASS_MARGIN)
    expected_count = len(rough_optima) * (density.dimension + _REFINEMENT_GRADIENTS)
    report_progress = start_stage("Refining modes on all data")
    counts: list[int] = []

    def report_evaluations(count: int) -> None:
        counts.append(count)
        report_progress(min(sum(counts) / expected_count, 0.99))

    density.report_evaluations = report_evaluations
    for rough in rough_optima:
        refined.add(maximize_whitened(density, rough.position, rough.factor * scale, 1e-2))
    optima = refined.get_credible()
    density.report_evaluations = None
    return optima


def _estimate_hierarchy_scales(
    target: LogDensity, theta: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return non-centring offsets, and theta with the priors' log scales after a few EM steps."""
    hierarchy, density = target.hierarchy, ReparameterizedDensity(target)
    is_child, is_log_scale = hierarchy.parents >= 0, hierarchy.is_log_scale
    parents = hierarchy.parents[is_child]
    theta = np.where(is_log_scale, -0.5, theta)
    for _ in range(3):
        theta = maximize_log_density(density, theta, tolerance=0.1).x
        factor = LocalOptimum(density, theta, 0.0).factor
        variances = (
            1 / np.diag(np.linalg.inv(factor @ factor)) if factor.ndim == 2 else factor**2
        )[is_child]
        information = np.maximum(1 / variances - np.exp(-2 * theta[parents]), 1e-6)
        squares = (theta - hierarchy.compute_means(theta))[is_child] ** 2 + variances
        indices = np.flatnonzero(is_log_scale)
        theta[indices] = 0.5 * np.log(
            np.bincount(parents, squares)[indices] / np.bincount(parents)[indices]
        )
    offsets = density.offsets.copy()
    offsets[is_child] = -0.5 * np.log(information)
    return offsets, theta
