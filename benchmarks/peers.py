"""Run the peers. Each function returns None, with a message, if its peer is not installed."""

import logging
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import bayes_ctmc as bc
from bayes_ctmc.core.threads import limit_blas_threads

from .cases import compute_min_ess, measure_time
from .stock import pool, stock_model

HERE = Path(__file__).parent
type Sampler = Callable[[int], tuple[float, int]]
"""From a seed, the least ESS per CPU second and the number of divergences."""


@cache
def _skip(peer: str, remedy: str) -> None:
    print(f"Skipping {peer}: {remedy}.", file=sys.stderr)


def _get_covariates(model: bc.Model) -> np.ndarray:
    segments = model.likelihood.segments
    return segments.design[segments.pattern, 1:]


def as_stock(model: bc.Model, prior: tuple[float, float]) -> Any:
    """The same posterior in stock PyMC."""
    state_space = model.state_space
    return stock_model(
        len(state_space.states),
        state_space.pairs,
        model.fitted_data.intervals,
        _get_covariates(model),
        prior,
    )


def _get_sampler_sizes(model: bc.Model) -> tuple[int, int, int]:
    """Chains, warm-up and draws. On visit records a peer's chain takes minutes, so it runs one."""
    return 1 if len(model.fitted_data.subjects) else 4, 400, 1000


def stock_sampler(model: bc.Model, prior: tuple[float, float]) -> Sampler:
    """Stock PyMC under nutpie, compiled beforehand."""
    import nutpie

    compiled = nutpie.compile_pymc_model(as_stock(model, prior))
    chains, tune, draws = _get_sampler_sizes(model)

    def run(seed: int) -> tuple[float, int]:
        options = {"chains": chains, "tune": tune, "draws": draws, "seed": seed, "cores": 1}
        with limit_blas_threads():  # idle BLAS threads would spin, and be counted against the peer
            posterior, _, cpu = measure_time(
                lambda: nutpie.sample(compiled, progress_bar=False, **options)
            )
        return compute_min_ess(posterior) / cpu, int(posterior.sample_stats["diverging"].sum())

    return run


@cache
def _stan_program() -> Any:
    try:
        import cmdstanpy

        cmdstanpy.cmdstan_path()
    except ImportError, ValueError:
        return _skip("Stan", "install cmdstanpy, and set CMDSTAN")
    logging.getLogger("cmdstanpy").disabled = True
    source = shutil.copy(HERE / "panel.stan", tempfile.mkdtemp())
    return cmdstanpy.CmdStanModel(stan_file=source, stanc_options={"O1": True})


def stan_sampler(model: bc.Model, prior: tuple[float, float]) -> Sampler | None:
    """Our own Stan model, compiled beforehand."""
    import arviz as az

    if (program := _stan_program()) is None:
        return None
    keys, cells, weight = pool(model.fitted_data.intervals, _get_covariates(model))
    patterns, pattern = np.unique(keys[:, 1:], axis=0, return_inverse=True)
    state_space = model.state_space
    chains, tune, draws = _get_sampler_sizes(model)
    data = {
        "states": len(state_space.states),
        "moves": len(state_space.pairs),
        "columns": patterns.shape[1],
        "patterns": len(patterns),
        "keys": len(keys),
        "cells": len(cells),
        "origins": state_space.origins + 1,
        "destinations": state_space.destinations + 1,
        "covariates": patterns,
        "pattern": pattern + 1,
        "duration": keys[:, 0],
        "key": cells[:, 0] + 1,
        "origin": cells[:, 1] + 1,
        "destination": cells[:, 2] + 1,
        "exact": cells[:, 3],
        "weight": weight,
        "prior": list(prior),
    }

    def run(seed: int) -> tuple[float, int]:
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        fit = program.sample(
            data,
            chains=chains,
            parallel_chains=1,
            iter_warmup=tune,
            iter_sampling=draws,
            seed=seed,
            inits={"log_rate": [prior[0]] * data["moves"]},
            show_progress=False,
        )
        cpu = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
        return min(az.ess(values) for values in fit.draws().T[7:]) / cpu, int(fit.divergences.sum())

    return run


def measure_msm_seconds(name: str, data: Path) -> float | None:
    """The time that msm takes for a point estimate with intervals, from a start near it."""
    return run_msm_script("msm.R", data / "cav.csv", name)


def run_msm_script(script: str, data: Path, name: str) -> float | None:
    """Return the seconds that an R script prints for the case `name`."""
    if shutil.which("Rscript") is None:
        return _skip("msm", "put an Rscript that has msm on the PATH")
    process = subprocess.run(["Rscript", HERE / script, data, name], capture_output=True, text=True)
    return (
        _skip("msm", process.stderr.strip())
        if process.returncode
        else float(process.stdout.split()[0])
    )
