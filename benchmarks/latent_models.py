"""The figures of docs/hidden.md: python -m benchmarks.latent_models [bias] [cohort] [real]."""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_ctmc as bc

from .latent_cohorts import create_stay_sampler, simulate_states

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"
COLUMNS = {"subject": "subject", "time": "time", "state": "state", "unit": "year"}


def measure_bias() -> None:
    """Fit 20,000 subjects with Weibull stays of mean 2.5, under each `initial_phase`."""
    rng = np.random.default_rng(1)
    rates = np.tile([[0, 0.4], [0.4, 0]], (20_000, 1, 1))
    for shape in (0.6, 1.8):
        for design, start in (("just entered", 0), ("found", 200)):
            stays = {0: create_stay_sampler("weibull", shape, rng)}
            frame = simulate_states(rates, start + np.arange(4), rng, stays)
            data = bc.read_visits(frame, **COLUMNS)
            for initial_phase in ("stationary", "first"):
                model = bc.Model(data, sojourn={0: "weibull"}, initial_phase=initial_phase)
                rate, _, estimate = bc.fit_mle(model).summary()["estimate"]
                print(f"{shape} {design} {initial_phase}: shape {estimate:.2f} mean {1 / rate:.2f}")


def measure_cohort() -> None:
    """Sample 1,000 people, over 4,500 irregular intervals and 21 latent states."""
    rng = np.random.default_rng(1)
    rates = np.diag([0.25, 0.3, 0.3, 0.0], 1) + np.diag([0.15, 0.15, 0.1, 0.0], -1)
    rates[:4, 4] = [0.01, 0.02, 0.04, 0.15]
    shapes = dict(enumerate([0.8, 1.3, 1.6, 1.0]))
    stays = {state: create_stay_sampler("weibull", shape, rng) for state, shape in shapes.items()}
    times = np.c_[np.zeros(1000), rng.uniform(1.5, 2.5, (1000, 6))].cumsum(1)
    frame = simulate_states(
        np.tile(rates, (1000, 1, 1)), times, rng, stays, rng.integers(0, 4, 1000)
    )
    is_dead = frame["state"] == 4
    data = bc.read_visits(frame[is_dead.groupby(frame["subject"]).cumsum() < 2], **COLUMNS)
    wall, cpu = time.perf_counter(), time.process_time()
    options = {"sojourn": dict.fromkeys(shapes, "weibull"), "initial_phase": "first"}
    model = bc.Model(data, np.argwhere(rates).tolist(), **options)
    posterior = bc.sample(model, cores=2, random_seed=1, progressbar=False)
    print(len(data.intervals), "intervals;", int(model.generator_size**0.5), "latent states")
    print(f"wall {time.perf_counter() - wall:.0f} s, CPU {time.process_time() - cpu:.0f} s")
    print(posterior.posterior["sojourn"].quantile([0.025, 0.975], ("chain", "draw")).to_pandas())


def compare_real_data() -> None:
    """Print LOO and the failed checks of each model of psor and cav."""
    psor = bc.read_visits(
        REFERENCE / "psor.csv", **COLUMNS | {"subject": "ptnum", "time": "months"}
    )
    cav = bc.read_visits(
        REFERENCE / "cav.csv", **COLUMNS | {"subject": "PTNUM", "time": "years"}, exact_entry=[4]
    )
    chain = [(1, 2), (2, 3), (3, 4)]
    options = {
        "Markov": {},
        "mover-stayer": {"classes": "mover-stayer"},
        "two classes": {"classes": 2},
        "frailty": {"frailty": True},
        "Weibull": {"sojourn": dict.fromkeys([1, 2, 3], "weibull")},
    }
    for name, data, transitions in (
        ("psor", psor, chain),
        ("cav", cav, [*chain, (2, 1), (3, 2), (1, 4), (2, 4)]),
    ):
        for label, option in options.items():
            if name == "cav" and "sojourn" in option:
                option = option | {"initial_phase": "first"}
            model, cpu = bc.Model(data, transitions, **option), time.process_time()
            posterior = bc.sample(model, draws=250, chains=2, random_seed=1, progressbar=False)
            seconds, loo = time.process_time() - cpu, bc.loo(posterior)
            checks = bc.check_fit(posterior, random_seed=1)
            failed = checks.index[~checks["passed"]].tolist()
            print(
                f"{name} {label}: elpd {loo.elpd:.1f}, {seconds:.0f} s, fails {failed}", flush=True
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore", bc.FitWarning)
    pd.set_option("display.width", 200)
    tasks = {"bias": measure_bias, "cohort": measure_cohort, "real": compare_real_data}
    for task in sys.argv[1:] or tasks:
        tasks[task]()
