"""Simulation-based calibration: python -m benchmarks.calibration [--replicates 500]."""

import argparse
import multiprocessing
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import binom

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from bayes_ctmc.core.fit_warnings import collect_fit_warnings
from bayes_ctmc.inference.independence import normal
from bayes_ctmc.inference.mcmc.chain import ChainConfig, draw_seed
from bayes_ctmc.inference.mcmc.runner import run_chains
from bayes_ctmc.inference.preconditioning import MixturePreconditioner
from bayes_ctmc.inference.reparameterization import ReparameterizedDensity
from bayes_ctmc.model.likelihood import panel_likelihood
from bayes_ctmc.results.fit_result import FitResult

from .scenarios import ROUTED_SCENARIOS, SCENARIOS, Replicate, aliased_ring, deaths_as_snapshots

DRAW_COUNT = 99
type Scenario = Callable[[np.random.Generator], Replicate]


def _sample_plain_nuts(model: bc.Model, rng: np.random.Generator) -> np.ndarray:
    """Four chains from the prior's centre plus jitter, as PyMC starts them, and no search."""
    centers = np.array([[prior.mean for prior in model.layout.priors]])
    density = ReparameterizedDensity(NumbaDensity(model, cores=1))
    preconditioner = MixturePreconditioner(density, centers, np.ones_like(centers), np.zeros(1))
    configs = [
        ChainConfig(preconditioner, start, draw_seed(rng), draws=250, tune=400, target_accept=0.8)
        for start in rng.uniform(-1, 1, (4, centers.size))
    ]
    return centers + np.array([chain.z for chain in run_chains(configs, lambda fraction: None)])


def _sample_by_method(model: bc.Model, method: str, rng: np.random.Generator) -> xr.DataTree:
    """Fit with a short run. "surrogate" treats a small cohort as a large one, in many terms."""
    with ExitStack() as stack:
        stack.enter_context(collect_fit_warnings())
        if method == "surrogate":
            stack.enter_context(patch.object(panel_likelihood, "SEGMENTS_PER_TERM", 150))
            stack.enter_context(patch.object(normal, "MIN_SURROGATE_COST", 0))
            method = "independence"
        return bc.sample(
            model, chains=2, draws=250, cores=1, method=method, random_seed=rng, progressbar=False
        )


def run_replicate(
    scenario: Scenario, *, random_seed: int, plain: bool = False, method: str = "auto"
) -> dict[str, Any]:
    """The rank of each true parameter, and of its log-likelihood, among thinned draws."""
    rng = np.random.default_rng(random_seed)
    model, truth = scenario(rng)
    diagnostics = {"modes": 1, "problems": 0, "route": "NUTS"}
    if plain:
        theta = _sample_plain_nuts(model, rng)
    else:
        posterior = _sample_by_method(model, method, rng)
        theta = posterior["unconstrained_posterior/theta"].values
        result = FitResult.from_posterior(posterior)
        diagnostics = {
            "modes": result.modes.sizes["mode"],
            "problems": len(result.problems),
            "route": posterior.attrs["method"],
        }
    theta = theta.reshape(-1, len(truth))
    theta = np.vstack([truth, theta[np.linspace(0, len(theta) - 1, DRAW_COUNT).astype(int)]])
    quantities = np.c_[theta, NumbaDensity(model).compute_log_likelihood(theta)]
    ranks = (quantities[1:] < quantities[0]).sum(0)
    return diagnostics | dict(
        zip([*model.layout.names, "log-likelihood"], ranks.tolist(), strict=True)
    )


def _compute_min_tail_probability(counts: np.ndarray) -> np.ndarray:
    """The least binomial tail probability along the ranks' ECDF (Säilynoja and others, 2022)."""
    total = int(counts.sum(-1).max())
    below = counts.cumsum(-1)[..., :-1]
    share = np.arange(1, DRAW_COUNT + 1)[:, None] / (DRAW_COUNT + 1)
    possible = np.arange(total + 1)
    tails = np.minimum(binom.cdf(possible, total, share), binom.sf(possible - 1, total, share))
    return tails[np.arange(DRAW_COUNT), below].min(-1)


@cache
def _simulate_null_distribution(replicates: int) -> np.ndarray:
    uniform = np.full(DRAW_COUNT + 1, 1 / (DRAW_COUNT + 1))
    return _compute_min_tail_probability(
        np.random.default_rng(0).multinomial(replicates, uniform, 50_000)
    )


def compute_p_value(ranks: np.ndarray) -> float:
    """The level of the narrowest simultaneous band that these ranks' ECDF just leaves."""
    null = _simulate_null_distribution(len(ranks))
    return (
        1
        + (
            null <= _compute_min_tail_probability(np.bincount(ranks, minlength=DRAW_COUNT + 1))
        ).sum()
    ) / (1 + len(null))


def calibrate(
    scenario: Scenario,
    replicates: int,
    executor: Executor | None = None,
    *,
    plain: bool = False,
    method: str = "auto",
) -> dict[str, object]:
    """Run a scenario, and report its least uniform quantity."""
    jobs = {f"{scenario.__name__} {k}": scenario for k in range(replicates)}
    fits = bc.fit_many(
        jobs, run_replicate, executor=executor, random_seed=1, plain=plain, method=method
    )
    table = pd.DataFrame(fits.results.values())
    p_values = table.drop(columns=["modes", "problems", "route"]).apply(compute_p_value)
    return {
        "scenario": f"{scenario.__name__} (plain NUTS)" if plain else scenario.__name__,
        "method": method,
        "routes": table["route"].value_counts().to_dict(),
        "failed": len(fits.failures),
        "warned": (table["problems"] > 0).sum(),
        "multimodal": (table["modes"] > 1).sum(),
        "tests": len(p_values),
        "min p": p_values.min(),
        "for": p_values.idxmin()[:24],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=500)
    count = parser.parse_args().replicates
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        rows = [calibrate(scenario, count, pool) for scenario in SCENARIOS]
        rows += [calibrate(x, count, pool, method=method) for x, method in ROUTED_SCENARIOS]
        level = 0.05 / sum(row["tests"] for row in rows)
        rows += [
            calibrate(deaths_as_snapshots, count, pool),
            calibrate(aliased_ring, count, pool, plain=True),
        ]
    results = pd.DataFrame(rows).set_index("scenario")
    results["within bands"] = results["min p"] > level
    print(f"{count} replicates each; the bands' level is {level:.2g}.\n{results.to_string()}")
    within = results["within bands"]
    raise SystemExit(0 if within.iloc[:-2].all() and not within.iloc[-2] else 1)
