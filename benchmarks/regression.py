"""Time the same public calls on the working tree and on a release, each in a worker process."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import bayes_ctmc as bc

from .cases import (
    create_cohort_model,
    create_real_model,
    list_banded_pairs,
    measure_time,
    simulate_cohort,
)

ROOT = Path(__file__).resolve().parents[1]
REPEAT_COUNT = 3

type Workload = Callable[[], Any]


def _prepare_sampling(create_model: Callable[[], bc.Model]) -> Workload:
    return lambda: bc.sample(create_model(), cores=1, random_seed=1, progressbar=False)


def _prepare_real_data(name: str, data: Path) -> Workload:
    return _prepare_sampling(partial(create_real_model, name, data))


def _prepare_ring(data: Path) -> Workload:
    groups = [[(i, (i + step) % 4) for i in range(4)] for step in (1, -1)]
    counts = np.array([np.roll([24383, 25001, 25587, 25029], k) for k in range(4)])
    table = bc.read_counts(counts, interval=1, unit="year")
    options = {"shared_rates": groups, "rate_prior": bc.interval_prior(0.05, 20)}
    return _prepare_sampling(partial(bc.Model, table, [*groups[0], *groups[1]], **options))


def _prepare_cohort(data: Path) -> Workload:
    frame = simulate_cohort(30_000, list_banded_pairs(4), 2, 0)
    return lambda: bc.fit_laplace(
        create_cohort_model(frame, list_banded_pairs(4), 2), cores=1, random_seed=1
    )


def _prepare_decision(data: Path) -> Workload:
    rates = np.random.default_rng(1).lognormal(-3, 0.5, (3, 20_000, 10, 10))
    rates[..., -1, :] = 0
    values = {"costs": {1: 1000, 2: 3000}, "utilities": {0: 1, 1: 0.7, 2: 0.4}}
    strategies = {
        name: bc.decision.Strategy(
            bc.as_generator(stack, unit="year", fill_diagonal=True), **values
        )
        for name, stack in enumerate(rates)
    }
    return partial(
        bc.decision.evaluate, strategies, start=0, horizon=30, discount=0.035, paired=True
    )


WORKLOADS: dict[str, Callable[[Path], Workload]] = {
    **{
        name: partial(_prepare_real_data, name)
        for name in ("asthma", "cav", "cav_covariates", "sp2000")
    },
    "ring": _prepare_ring,
    "fit_laplace, 30,000 intervals": _prepare_cohort,
    "decision.evaluate": _prepare_decision,
}


def _start_worker(source_directory: Path, data: Path) -> subprocess.Popen[str]:
    """Start a worker that imports `bayes_ctmc` from `source_directory`, and these benchmarks."""
    if not (source_directory / "bayes_ctmc" / "__init__.py").is_file():
        raise ValueError(f"{source_directory} has no bayes_ctmc package; unpack a release there.")
    # A release has its own `benchmarks` package, so this one is imported before the path changes.
    code = (
        "import sys, benchmarks; sys.path.insert(0, sys.argv[1]); "
        "from benchmarks.regression import run_worker; run_worker(sys.argv[2])"
    )
    return subprocess.Popen(
        [sys.executable, "-c", code, source_directory.resolve(), data.resolve()],
        cwd=ROOT,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def _time_workload(workers: list[Any], name: str) -> list[float]:
    """Run one workload on all of `workers` concurrently, and return their CPU seconds."""
    for worker in workers:
        print(name, file=worker.stdin, flush=True)
    lines = [worker.stdout.readline() for worker in workers]
    if not all(lines):
        raise RuntimeError(f"A worker exited during {name!r}; its traceback is on stderr.")
    return [float(line) for line in lines]


def compare_with_baseline(data: Path, seeds: int, *, baseline: Path) -> Iterator[dict[str, Any]]:
    """Warm CPU seconds on one core with one seed: the minimum of three interleaved repeats."""
    with _start_worker(baseline, data) as released, _start_worker(ROOT, data) as current:
        workers = [released, current]
        for name in WORKLOADS:
            _time_workload(workers, name)  # compiles or loads the kernels
            seconds = [
                [_time_workload([worker], name)[0] for worker in workers]
                for _ in range(REPEAT_COUNT)
            ]
            baseline_seconds, current_seconds = np.min(seconds, axis=0).tolist()
            yield {
                "work": name,
                "baseline": baseline_seconds,
                "current": current_seconds,
                "current / baseline": current_seconds / baseline_seconds,
            }


def run_worker(data: str) -> None:
    """Print the CPU seconds of the workload named on each line of stdin."""
    print(f"Timing {Path(bc.__file__).parent}", file=sys.stderr)
    for line in sys.stdin:
        workload = WORKLOADS[line.strip()](Path(data))
        print(measure_time(workload)[2], flush=True)
