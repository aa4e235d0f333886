"""Speed against the peers. Each section yields rows of measurements for one seed after another."""

import compileall
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numba.core import event

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from bayes_ctmc.core.threads import limit_blas_threads
from bayes_ctmc.fitting.sampling import create_density
from bayes_ctmc.inference.mode_search.search import find_optima

from .cases import (
    compute_min_ess,
    create_cohort_model,
    create_real_model,
    get_prior,
    list_banded_pairs,
    measure_time,
    simulate_cohort,
)
from .peers import HERE, as_stock, measure_msm_seconds, stan_sampler, stock_sampler

type Rows = Iterator[dict[str, Any]]

OUR_SCRIPT = """
import bayes_ctmc as bc
model = bc.Model(bc.load_asthma("Seretide"), absorbing=["TF"])
posterior = bc.sample(model, random_seed=1, progressbar=False)
print(posterior.posterior["rate"].median(("chain", "draw")).values)
"""


def _sample(model: bc.Model, seed: int, **options: Any) -> tuple[Any, float, float]:
    return measure_time(lambda: bc.sample(model, random_seed=seed, progressbar=False, **options))


def warm(data: Path) -> None:
    """Load the compiled kernels and the libraries."""
    _sample(create_real_model("asthma", data), 0, draws=100)


def efficiency(data: Path, seeds: int) -> Rows:
    """Least bulk ESS per CPU second, with the mode search and warm-up but not compilation."""
    warm(data)
    for name in ("cav", "cav_covariates", "asthma", "sp2000"):
        model = create_real_model(name, data)
        peers = {
            "stock": stock_sampler(model, get_prior(name)),
            "Stan": stan_sampler(model, get_prior(name)),
        }
        for seed in range(1, seeds + 1):
            posterior, _, cpu = _sample(create_real_model(name, data), seed)
            ours = compute_min_ess(posterior) / cpu
            row = {
                "work": name,
                "ours": ours,
                "our divergences": int(posterior.sample_stats["diverging"].sum()),
            }
            for peer, run in peers.items():
                if run is not None:
                    theirs, divergences = run(seed)
                    row |= {
                        peer: theirs,
                        f"{peer} divergences": divergences,
                        f"times {peer}": ours / theirs,
                    }
            yield row


def _create_own_pymc_model(model: bc.Model, prior: tuple[float, float]) -> Any:
    """Write `model`, which has no covariates, as a user would in PyMC."""
    import pymc as pm
    import pytensor.tensor as pt

    states = list(model.data.states)
    transitions = model.state_space.transitions
    origins, destinations = np.transpose([list(map(states.index, pair)) for pair in transitions])
    with pm.Model() as pymc_model:
        rate = pm.LogNormal("rate", *prior, shape=len(transitions))
        jumps = pt.zeros((len(states), len(states)))[origins, destinations].set(rate)
        bc.observe("state", jumps - pt.diag(jumps.sum(1)), model.data, transitions=transitions)
    return pymc_model


def own_pymc(data: Path, seeds: int) -> Rows:
    """Least bulk ESS per CPU second of a user's PyMC model, and of the same `bc.Model`.

    The disk caches are filled first. The time to build PyTensor's graphs and to load their code is
    measured by a separate call, and the ratio is given with and without it.
    """
    warm(data)
    for name in ("asthma", "cav"):
        model = create_real_model(name, data)
        pymc_model = _create_own_pymc_model(model, get_prior(name))
        _sample(pymc_model, 0, draws=100)
        for seed in range(1, seeds + 1):
            posterior, _, cpu = _sample(create_real_model(name, data), seed)
            reference = compute_min_ess(posterior) / cpu
            compile_cpu = measure_time(lambda: create_density(pymc_model))[2]
            posterior, _, cpu = _sample(pymc_model, seed)
            ess = compute_min_ess(posterior)
            yield {
                "work": name,
                "bc.Model": reference,
                "PyMC model": ess / (cpu - compile_cpu),
                "compile seconds": compile_cpu,
                "ratio": ess / (cpu - compile_cpu) / reference,
                "ratio with compile": ess / cpu / reference,
            }


def against_msm(data: Path, seeds: int) -> Rows:
    """Seconds on the wall, once compiled: the default posterior, and `fit_mle` with intervals."""
    warm(data)
    for name in ("cav", "cav_covariates", "cav_misclassification"):
        for seed in range(seeds):
            posterior, sampling, _ = _sample(create_real_model(name, data), seed)
            model = create_real_model(name, data)
            fitting = measure_time(lambda: bc.fit_mle(model, random_seed=seed).summary())[1]
            row = {
                "work": name,
                "posterior": sampling,
                "its ESS": compute_min_ess(posterior),
                "fit_mle": fitting,
            }
            if (theirs := measure_msm_seconds(name, data)) is not None:
                row |= {
                    "msm": theirs,
                    "msm / posterior": theirs / sampling,
                    "msm / fit_mle": theirs / fitting,
                }
            yield row


def whole_process(data: Path, seeds: int) -> Rows:
    """Seconds for a script that fits the Seretide table, with empty and with filled disk caches."""
    # An installed package has byte code, as PyMC has.
    compileall.compile_dir(Path(bc.__file__).parent, quiet=1)
    for _ in range(seeds):
        with tempfile.TemporaryDirectory() as caches:
            settings = os.environ | {
                "NUMBA_CACHE_DIR": caches,
                "PYTENSOR_FLAGS": f"base_compiledir={caches}",
            }
            for work in ("cold", "warm"):
                ours, stock = (
                    measure_time(
                        lambda: subprocess.run(
                            [sys.executable, *script], env=settings, check=True, capture_output=True
                        )
                    )[1]
                    for script in (["-c", OUR_SCRIPT], ["-P", HERE / "stock.py"])
                )
                yield {"work": work, "ours": ours, "stock": stock, "stock / ours": stock / ours}


def modes(data: Path, seeds: int) -> Rows:
    """What the search for modes costs: its share of a cav fit, and a ring against plain NUTS."""
    import nutpie
    import pymc as pm

    warm(data)
    cav = create_real_model("cav", data)
    pairs = [(i, (i + step) % 6) for step in (1, -1) for i in range(6)]
    generator = np.zeros((6, 6))
    generator[*np.transpose(pairs)] = np.repeat([3.9, 0.45], 6)
    table = bc.simulate_counts(
        bc.as_generator(generator, fill_diagonal=True), 20_000, 1, random_seed=0
    )
    ring = bc.Model(
        bc.read_counts(table, interval=1, unit="year"), pairs, rate_prior=pm.LogNormal.dist(0, 1.5)
    )
    plain = nutpie.compile_pymc_model(ring.to_pymc())
    for seed in range(1, seeds + 1):
        with event.install_recorder("numba:compile") as compiled:
            whole = _sample(cav, seed)[1]
        with limit_blas_threads():
            search = measure_time(
                lambda: find_optima(NumbaDensity(cav), np.random.default_rng(seed))
            )[1]
        yield {
            "work": "cav",
            "ours": whole,
            "without search": whole - search,
            "ratio": whole / (whole - search),
            "compilations": len(compiled.buffer),
        }
        theirs = measure_time(
            lambda: nutpie.sample(plain, chains=4, seed=seed, progress_bar=False)
        )[1]
        ours = _sample(ring, seed)[1]
        yield {
            "work": "six-state ring, free rates",
            "ours": ours,
            "without search": theirs,
            "ratio": ours / theirs,
        }


def gradient(data: Path, seeds: int) -> Rows:
    """CPU seconds for one gradient: 300,000 intervals, 6 states, 4 covariates new at each visit."""
    for seed in range(seeds):
        model = create_cohort_model(
            simulate_cohort(300_000, list_banded_pairs(6), 4, seed, varying=True),
            list_banded_pairs(6),
            4,
        )
        density = NumbaDensity(model, cores=1)
        theta = np.array([prior.mean for prior in model.layout.priors])
        stock = as_stock(model, (-2, 2)).logp_dlogp_function(ravel_inputs=True)
        stock.set_extra_values({})
        density.evaluate(theta)
        stock(theta)
        with limit_blas_threads():
            ours = measure_time(lambda: density.evaluate(np.tile(theta, (5, 1))))[2] / 5
            theirs = measure_time(lambda: stock(theta))[2]
        arrays = density.create_callback().work, density.pack.ints, density.pack.floats
        megabytes = sum(array.nbytes for array in arrays) / 1e6
        yield {
            "work": "gradient",
            "ours": ours,
            "stock": theirs,
            "times stock": theirs / ours,
            "our MB": megabytes,
        }
