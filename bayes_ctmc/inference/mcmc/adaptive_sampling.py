"""Chains in each mode, extended or adapted again until the convergence checks pass."""

import json
import math
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from ...backends.log_density import LogDensity
from ...core.progress import StageCallback
from ...results.layout import PosteriorDraws
from ..preconditioning import MAX_DENSE_DIMENSION
from .bridge_sampling import estimate_mode_probabilities
from .chain import Chain, ChainConfig, draw_seed
from .pilots import fit_weighted_preconditioner, merge_overlapping_draws, split_separated_draws
from .remote import RemoteRunner
from .runner import run_chains
from .trace import MultimodalTrace, count_mode_draws

# Extensions of chains do not count as attempts; MAX_THIN bounds them.
MAX_ATTEMPTS = 5
MAX_THIN = 16
# Work is leapfrog steps times the density's cost, so that draws never depend on a clock. The
# budgets are about a second for more precision, and a few minutes for convergence.
PRECISION_WORK_BUDGET = 2e8
CONVERGENCE_WORK_BUDGET = 2e10
_SAMPLER_STEP_COST = 300
# Below this cost of a step, adaptation runs are made longer.
_MAX_CHEAP_STEP_COST = 1500
# The preconditioner is fitted to at most this many draws of a mode, each of which needs a gradient.
_MAX_FIT_DRAWS = 3000
_MIN_FIT_DRAWS = 600
_FIT_WORK_BUDGET = 2e8
MAX_ADAPTATION_RUNS = 4
_HMC_ADAPTATION_DRAWS = 150
_NUTS_ADAPTATION_DRAWS = 500
_MAX_ADAPTED_RHAT = 1.15
# Chains are extended by this multiple of the factor by which they fail a check.
_EXTENSION_MARGIN = 1.3
# Chains grow by at most this factor at a time, and by twice if they need nothing but length.
_MAX_GROWTH = 3.0
# Chains that pass the checks are extended for precision only if they would nearly double.
_MIN_OPTIONAL_GROWTH = 1.9
_TARGET_ACCEPT = 0.85
# NUTS cannot divide a step, so its draws aim higher than its adaptation, by default.
_NUTS_TARGET_ACCEPT = 0.9
# A posterior on which split HMC has failed is stiff, so NUTS then starts with small steps.
_FALLBACK_TARGET_ACCEPT = 0.95
# After divergences in NUTS's adaptation, the rejection rate at which it aims is divided by this.
_REJECTION_DIVISOR = 3


@dataclass(frozen=True)
class SamplerConfig:
    """How chains are run."""

    chains: int
    draws: int
    tune: int
    target_accept: float | None = None
    """None leaves the choice to the adaptation."""
    thin: float = 1
    """A multiple of a quarter, which is exact in binary."""
    max_steps: int | None = None
    """As in `ChainConfig`."""
    refines_masses: bool = True
    remote: RemoteRunner | None = None

    def increase_thinning(self, trace: MultimodalTrace, step_cost: int) -> SamplerConfig:
        """Return the configuration with the chain length that `trace` needs, within budget."""
        step_count = (
            sum(mode["n_steps"].sum() for mode in trace.statistics) * self.draws / trace.draws
        )
        work = step_count / trace.thin * step_cost
        thin: float = min(
            math.ceil(trace.thin * min(trace.required_length_ratio, _MAX_GROWTH)),
            int(PRECISION_WORK_BUDGET / work),
        )
        if not trace.has_converged and trace.draws == self.draws:
            growth = 2.0 if trace.needs_only_length else _MAX_GROWTH
            if trace.needs_only_length and trace.has_precise_masses:
                growth = min(_EXTENSION_MARGIN * trace.mixing_deficit, growth)
            limit = max(int(CONVERGENCE_WORK_BUDGET / work), 2)
            thin = max(thin, min(math.ceil(4 * growth * self.thin) / 4, limit))
        return replace(self, thin=float(np.clip(thin, self.thin, MAX_THIN)))


def sample_modes(
    target: LogDensity,
    mode_draws: list[np.ndarray],
    config: SamplerConfig,
    rng: np.random.Generator,
    start_stage: StageCallback,
) -> PosteriorDraws:
    """Sample each mode, and weigh them by bridge sampling. NUTS takes over if split HMC fails."""
    sampler = _AdaptiveSampler(target, mode_draws, rng, start_stage)
    trace = None
    if config.max_steps and sampler.adapt_split_hmc(config):
        target_accept = config.target_accept or _TARGET_ACCEPT
        trace, last_config = sampler.sample_until_converged(
            replace(config, target_accept=target_accept)
        )
        if not trace.has_converged:
            sampler.update_preconditioner(trace, splits_modes=False)
    if trace is None or not trace.has_converged:
        trace, last_config = sampler.sample_until_converged(sampler.adapt_nuts(config))
    details = {
        "method": "Split HMC" if last_config.max_steps else "NUTS",
        "attempts": len(sampler.divergence_counts),
        "divergences_by_attempt": json.dumps(sampler.divergence_counts),
        "thin": last_config.thin,
        "target_accept": last_config.target_accept,
    }
    return PosteriorDraws(*trace.merge_modes(rng), *trace.masses, trace.problems, details)


class _AdaptiveSampler:
    """The current preconditioner, and the draws of theta to which it was fitted."""

    def __init__(
        self,
        target: LogDensity,
        mode_draws: list[np.ndarray],
        rng: np.random.Generator,
        start_stage: StageCallback,
    ) -> None:
        self.target = target
        self.rng = rng
        self.start_stage = start_stage
        self.step_cost = target.cost + _SAMPLER_STEP_COST
        self.divergence_counts: list[int] = []
        self.has_disagreed = False
        self.configs: list[ChainConfig] = []
        self.chains: list[Chain] = []
        self.preconditioner, self.mode_draws = fit_weighted_preconditioner(target, mode_draws)

    def _run_adaptation(self, config: SamplerConfig, draws: int) -> MultimodalTrace:
        """Refit the preconditioner to a short run, whose draws are then discarded."""
        short = replace(
            config,
            draws=min(config.draws, draws),
            thin=3 if self.step_cost < _MAX_CHEAP_STEP_COST else 1,
            refines_masses=False,
        )
        trace = self.run_modes(short, "Exploring")
        self.update_preconditioner(trace, splits_modes=not config.max_steps)
        return trace

    def adapt_split_hmc(self, config: SamplerConfig) -> bool:
        """Adapt until the chains agree, and return whether they do."""
        config = replace(config, target_accept=_TARGET_ACCEPT)
        return any(
            self._run_adaptation(config, _HMC_ADAPTATION_DRAWS).max_rhat <= _MAX_ADAPTED_RHAT
            for _ in range(MAX_ADAPTATION_RUNS)
        )

    def adapt_nuts(self, config: SamplerConfig) -> SamplerConfig:
        """Return a configuration for NUTS, adapted until its chains agree and none diverges."""
        target_accept = config.target_accept or _TARGET_ACCEPT
        if config.max_steps:
            target_accept = max(target_accept, _FALLBACK_TARGET_ACCEPT)
        for _ in range(MAX_ADAPTATION_RUNS):
            nuts = replace(config, max_steps=None, target_accept=target_accept)
            trace = self._run_adaptation(nuts, _NUTS_ADAPTATION_DRAWS)
            if trace.divergence_count:
                target_accept = 1 - (1 - target_accept) / _REJECTION_DIVISOR
            elif trace.max_rhat <= _MAX_ADAPTED_RHAT:
                break
        target_accept = max(target_accept, config.target_accept or _NUTS_TARGET_ACCEPT)
        return replace(nuts, target_accept=target_accept).increase_thinning(trace, self.step_cost)

    def sample_until_converged(
        self, config: SamplerConfig
    ) -> tuple[MultimodalTrace, SamplerConfig]:
        """Return the last trace and its configuration.

        Divergences have no part in this, or the kept run would be selected for avoiding a region.
        """
        trace = self.run_modes(config, "Sampling")
        self.divergence_counts.append(trace.divergence_count)
        attempt_count = 1
        while not trace.has_converged or trace.required_length_ratio > _EXTENSION_MARGIN:
            longer = config.increase_thinning(trace, self.step_cost)
            growth = longer.thin / config.thin
            min_growth = _MIN_OPTIONAL_GROWTH if trace.has_converged else 1
            if trace.needs_only_length and growth > min_growth:
                trace = self.extend_chains(longer, growth)
                self.divergence_counts[-1] = trace.divergence_count
            elif not trace.has_converged and growth > 1 and attempt_count < MAX_ATTEMPTS:
                self.update_preconditioner(trace, splits_modes=not config.max_steps)
                trace = self.run_modes(longer, "Sampling again")
                self.divergence_counts.append(trace.divergence_count)
                attempt_count += 1
            else:
                break
            config = longer
        return trace, config

    def run_modes(self, config: SamplerConfig, stage: str) -> MultimodalTrace:
        """Start new chains in each mode, with fewer draws for one of low weight."""
        preconditioner, density = self.preconditioner, self.preconditioner.density
        self.configs = []
        for mode, weight in enumerate(np.exp(preconditioner.log_weights)):
            draws = count_mode_draws(config.draws, weight)
            starts = density.compute_positions(
                self.rng.choice(self.mode_draws[mode], config.chains)
            )
            target_accept = config.target_accept or _TARGET_ACCEPT
            settings = draws, config.tune, target_accept, config.thin, mode
            self.configs += [
                ChainConfig(preconditioner, z, draw_seed(self.rng), *settings, config.max_steps)
                for z in preconditioner.whiten(starts, mode)
            ]
        self.chains = run_chains(self.configs, self.start_stage(stage), config.remote)
        return self._create_trace(config)

    def extend_chains(self, config: SamplerConfig, growth: float) -> MultimodalTrace:
        """Continue each chain to `growth` times its length, and thin the whole of it."""
        kept = [chain.thin(growth) for chain in self.chains]
        continuations = [
            replace(
                old,
                start=chain.z[-1],
                seed=draw_seed(self.rng),
                draws=max(old.draws - len(chain.z), 1),
                thin=config.thin,
            )
            for old, chain in zip(self.configs, kept, strict=True)
        ]
        added = run_chains(continuations, self.start_stage("Extending chains"), config.remote)
        self.chains = [first.append(second) for first, second in zip(kept, added, strict=True)]
        return self._create_trace(config)

    def _create_trace(self, config: SamplerConfig) -> MultimodalTrace:
        preconditioner, density = self.preconditioner, self.preconditioner.density
        by_mode = list(batched(self.chains, config.chains, strict=True))
        z = [np.array([chain.z for chain in members]) for members in by_mode]
        theta = [
            density.compute_theta(preconditioner.unwhiten(draws, mode))
            for mode, draws in enumerate(z)
        ]
        statistics = [
            {
                name: np.array([chain.statistics[name] for chain in members])
                for name in members[0].statistics
            }
            for members in by_mode
        ]
        draw_count = config.draws * config.chains * config.thin
        max_proposals = 15 * draw_count if config.refines_masses else 0
        masses = estimate_mode_probabilities(
            preconditioner, z, self.mode_draws, self.rng, max_proposals=max_proposals
        )
        return MultimodalTrace(theta, statistics, masses, config.draws, config.thin)

    def update_preconditioner(self, trace: MultimodalTrace, *, splits_modes: bool = True) -> None:
        """Refit with a run's draws. With `splits_modes`, a chain in a new region becomes a mode.

        Short chains of few steps lie apart only because they are slow, so they must not split.
        """
        if splits_modes:
            chains = [chain for theta in trace.theta for chain in theta if len(chain) >= 100]
            draw_sets = [*self.mode_draws, *chains]
        else:
            pairs = zip(self.mode_draws, trace.theta, strict=True)
            draw_sets = [np.vstack([draws, *theta]) for draws, theta in pairs]
        merged = merge_overlapping_draws(self.target, draw_sets)
        # Chains that disagree once may only be slow, and in many dimensions they always cluster.
        disagrees = trace.max_rhat > _MAX_ADAPTED_RHAT
        if disagrees and self.has_disagreed and self.target.dimension <= MAX_DENSE_DIMENSION:
            merged = [part for theta in merged for part in split_separated_draws(theta)]
        self.has_disagreed |= disagrees
        count = np.clip(_FIT_WORK_BUDGET / self.step_cost, _MIN_FIT_DRAWS, _MAX_FIT_DRAWS)
        thinned = [theta[:: math.ceil(len(theta) / count)] for theta in merged]
        self.preconditioner, self.mode_draws = fit_weighted_preconditioner(self.target, thinned)
