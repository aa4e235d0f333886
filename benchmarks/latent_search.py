"""How often `fit_mle` finds a latent model's maximum: python -m benchmarks.latent_search [SEEDS].

Each row is one simulated data set. Its reference is the best of all seeds and of 60 further starts.
"""

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import create_likelihood_density
from bayes_ctmc.inference.mle import maximize_likelihood
from bayes_ctmc.inference.mode_search.starts import StartProposer

from .latent_cohorts import create_stay_sampler, simulate_states

COLUMNS = {"subject": "subject", "time": "time", "unit": "year"}
SUBJECT_COUNT = 200
REFERENCE_START_COUNT = 60
DATA_SEEDS = (1, 2)
CHAIN = np.array([[0, 0.3, 0], [0.15, 0, 0.3], [0, 0.1, 0]])
PROGRESSIVE = np.diag([0.3, 0.25, 0.3], 1)


def simulate_cohort(rates: np.ndarray, rng: np.random.Generator, **options: Any) -> Any:
    """Return six irregular visits of each subject, given rates for all or for each."""
    times = np.c_[np.zeros(SUBJECT_COUNT), rng.uniform(0.5, 1.5, (SUBJECT_COUNT, 5))].cumsum(1)
    rates = np.broadcast_to(rates, (SUBJECT_COUNT, *rates.shape[-2:]))
    first_states = rng.integers(2, size=SUBJECT_COUNT)
    return simulate_states(rates, times, rng, first_states=first_states, **options)


def create_outcome_model(
    rates: np.ndarray, means: list[float], family: str, rng: np.random.Generator
) -> bc.Model:
    """Return hidden states whose `means` need not follow the order of the transitions."""
    frame = simulate_cohort(rates, rng)
    locations = np.array(means)[frame.pop("state")]
    frame["y"] = rng.normal(locations) if family == "normal" else rng.poisson(locations)
    data = bc.read_visits(frame, states=list(range(len(rates))), **COLUMNS)
    return bc.Model(data, np.argwhere(rates).tolist(), outcomes={"y": bc.Outcome(family)})


def create_class_model(rng: np.random.Generator) -> bc.Model:
    """Return two classes, each of which is faster in one direction."""
    is_second = rng.random((SUBJECT_COUNT, 1, 1)) < 0.4
    frame = simulate_cohort(np.where(is_second, 2.5 * CHAIN.T, CHAIN), rng)
    data = bc.read_visits(frame, state="state", **COLUMNS)
    return bc.Model(data, np.argwhere(CHAIN).tolist(), classes=2)


def create_stay_model(option: Any, rng: np.random.Generator) -> bc.Model:
    """Return Weibull stays in the first two states, fitted as `option`."""
    stays = {
        0: create_stay_sampler("weibull", 0.6, rng),
        1: create_stay_sampler("weibull", 1.6, rng),
    }
    data = bc.read_visits(
        simulate_cohort(PROGRESSIVE, rng, draw_stays=stays), state="state", **COLUMNS
    )
    options = {"sojourn": dict.fromkeys(stays, option), "initial_phase": "first"}
    return bc.Model(data, np.argwhere(PROGRESSIVE).tolist(), **options)


CASES: dict[str, Callable[[np.random.Generator], bc.Model]] = {
    "ordered means": partial(create_outcome_model, CHAIN, [0, 2.5, 5], "normal"),
    "unordered means": partial(create_outcome_model, CHAIN, [2.5, 0, 5], "normal"),
    "four unordered means": partial(create_outcome_model, PROGRESSIVE, [3, 9, 0, 6], "normal"),
    "cycle of counts": partial(
        create_outcome_model, 0.3 * np.roll(np.eye(3), 1, 1), [1, 12, 5], "poisson"
    ),
    "two classes": create_class_model,
    "Coxian stays": partial(create_stay_model, bc.Coxian(2)),
    "Weibull stays": partial(create_stay_model, "weibull"),
}


def measure_case(model: bc.Model, seed_count: int) -> str:
    """Describe how many seeds come within 0.001 of the reference, and their CPU time."""
    start = time.process_time()
    maxima = np.array([bc.fit_mle(model, random_seed=k).log_likelihood for k in range(seed_count)])
    seconds = (time.process_time() - start) / seed_count
    density = create_likelihood_density(model)
    proposer = StartProposer(model, np.random.default_rng(seed_count))
    starts = [proposer.draw_dispersed() for _ in range(REFERENCE_START_COUNT)]
    best = max(*maxima, *(maximize_likelihood(density, x).log_likelihood for x in starts))
    shortfalls = best - maxima
    return (
        f"{(shortfalls < 1e-3).sum()} of {seed_count} seeds, {seconds:.2f} s each, "
        f"largest shortfall {shortfalls.max():.3f}"
    )


def main(seed_count: str = "20") -> None:
    """Print a row for each data set."""
    warnings.simplefilter("ignore", bc.FitWarning)
    for name, create_model in CASES.items():
        for data_seed in DATA_SEEDS:
            model = create_model(np.random.default_rng(data_seed))
            print(f"{name}, data {data_seed}: {measure_case(model, int(seed_count))}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
