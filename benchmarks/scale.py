"""How time and memory grow. Run as a module, it is one measured process."""

import json
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity

from .cases import (
    compute_min_ess,
    create_cohort_model,
    list_banded_pairs,
    measure_time,
    simulate_cohort,
)
from .speed import Rows, warm


def rows(data: Path, seeds: int) -> Rows:
    """From a CSV file to the summary of `fit_laplace`: 6 states and 4 continuous covariates."""
    with tempfile.TemporaryDirectory() as directory:
        for seed, intervals in product(range(seeds), (30_000, 300_000, 3_000_000)):
            path = Path(directory) / "visits.csv"
            simulate_cohort(intervals, list_banded_pairs(6), 4, seed).to_csv(
                path, index=False, float_format="%.4f"
            )
            process = subprocess.run(
                [sys.executable, "-m", __name__, path], check=True, capture_output=True
            )
            yield {"work": f"{intervals:,} intervals"} | json.loads(process.stdout)


def laplace(data: Path, seeds: int) -> Rows:
    """`fit_laplace` and `sample` by default; gaps are in posterior deviations."""
    warm(data)
    model = create_cohort_model(
        simulate_cohort(300_000, list_banded_pairs(6), 4, 0), list_banded_pairs(6), 4
    )
    fast, fast_time, _ = measure_time(lambda: bc.fit_laplace(model, random_seed=0))
    slow, slow_time, _ = measure_time(lambda: bc.sample(model, random_seed=0, progressbar=False))
    a, b = (fit["unconstrained_posterior/theta"].values for fit in (fast, slow))
    yield {
        "work": "300,000 intervals",
        "Laplace": fast_time,
        "sample": slow_time,
        "sample / Laplace": slow_time / fast_time,
        "its ESS": fast.attrs["importance_ess"],
        "sample ESS": compute_min_ess(slow),
        "Pareto k": fast.attrs["pareto_k"],
        "largest gap in means": abs((a.mean((0, 1)) - b.mean((0, 1))) / b.std((0, 1))).max(),
        "largest gap in deviations": abs(a.std((0, 1)) / b.std((0, 1)) - 1).max(),
    }


def states(data: Path, seeds: int) -> Rows:
    """The posterior of a table of 2,000 pairs a state, and a gradient on 30,000 intervals."""
    warm(data)
    for seed, n in product(range(seeds), (5, 10, 20, 50)):
        dense = [(i, j) for i in range(n) for j in range(n) if i != j]
        for shape, pairs in {"banded": list_banded_pairs(n), "dense": dense}.items():
            frame = simulate_cohort(2000 * n, pairs, 0, seed)
            counts = bc.read_visits(
                frame, subject="subject", time="time", state="state", unit="year"
            ).counts()
            model = bc.Model(bc.read_counts(np.asarray(counts), interval=1, unit="year"), pairs)
            posterior, seconds, _ = measure_time(
                lambda: bc.sample(model, random_seed=seed, progressbar=False)
            )
            density = NumbaDensity(
                create_cohort_model(simulate_cohort(30_000, pairs, 0, seed), pairs, 0)
            )
            theta = np.tile([prior.mean for prior in density.model.layout.priors], (20, 1))
            yield {
                "work": f"{n} states, {shape}",
                "rates": len(pairs),
                "posterior": seconds,
                "its ESS": compute_min_ess(posterior),
                "gradient, ms": measure_time(lambda: density.evaluate(theta))[2] * 50,
            }


if __name__ == "__main__":
    import arviz as az

    cohort, reading, _ = measure_time(
        lambda: create_cohort_model(sys.argv[1], list_banded_pairs(6), 4)
    )
    _, fitting, _ = measure_time(lambda: az.summary(bc.fit_laplace(cohort, random_seed=0)))
    # Unlike getrusage, this leaves out the memory of the process that started this one.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    peak = int(status["VmHWM"].split()[0]) / 1000
    print(
        json.dumps(
            {
                "read and describe": reading,
                "fit and summarise": fitting,
                "total": reading + fitting,
                "peak MB": peak,
            }
        )
    )
