"""Frequentist coverage of the default 95% intervals, on fixed truths and simulated count tables.

Counts are drawn from SciPy's matrix exponential, so they do not depend on the package's kernels.
"""

import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import expm

import bayes_ctmc as bc
from bayes_ctmc.core.fit_warnings import collect_fit_warnings

MIN_COVERAGE = 0.9
DEATH = {(0, 1): 0.05}
ILLNESS = {(0, 1): 0.3, (0, 2): 0.05, (1, 0): 0.2, (1, 2): 0.25}


@dataclass(frozen=True)
class Truth:
    """Rates, and for each level of a covariate its subjects a row and its hazard ratio."""

    rates: Mapping[tuple[int, int], float]
    sizes: tuple[int, ...]
    ratios: tuple[float, ...] = (1.0,)
    intervals: tuple[float, ...] = (1.0,)
    is_numeric: bool = False


def create_switching(size: int) -> Truth:
    """Return fast switching, with a death rate under which about eight deaths are expected."""
    return Truth({(0, 1): 1.0, (1, 0): 1.5, (1, 2): 10 / size}, (size,))


TRUTHS = {
    "illness-death": Truth(ILLNESS, (200,)),
    "small sample": Truth(ILLNESS, (25,)),
    "three expected events": Truth({(0, 1): 0.003}, (1000,)),
    "rare death beside switching, 1,000": create_switching(1000),
    "rare death beside switching, 1,000,000": create_switching(1_000_000),
    "fast state in a slow cohort": Truth(
        {(0, 1): 1e-4, (1, 2): 10.0}, (300,), intervals=(0.1, 500.0)
    ),
    "rating grades": Truth(
        {(0, 1): 0.08, (1, 0): 0.03, (1, 2): 0.06, (2, 1): 0.09, (1, 3): 0.002, (2, 3): 0.15},
        (1500,),
    ),
    "rare covariate, ratio 10": Truth({(0, 1): 0.01}, (2000, 30), (1, 10)),
    "rare covariate, ratio 30": Truth({(0, 1): 0.005}, (2000, 20), (1, 30)),
    "protective effect, ratio 0.05": Truth({(0, 1): 0.2}, (300, 300), (1, 0.05)),
    "no effect": Truth(DEATH, (200, 200), (1, 1)),
    "20 levels, the first rare": Truth({(0, 1): 0.01}, (500,) * 20, (1, *[4.06] * 19)),
    "12 levels, 50-fold apart": Truth({(0, 1): 0.02}, (200,) * 12, tuple(np.geomspace(1, 50, 12))),
    "steep dose response": Truth(
        {(0, 1): 0.002}, (150,) * 7, tuple(np.exp(np.arange(7))), is_numeric=True
    ),
}


def simulate_model(truth: Truth, rng: np.random.Generator) -> bc.Model:
    """Simulate the tables, and return their model with default priors."""
    state_count = np.max(list(truth.rates)) + 1
    generator = np.zeros((state_count, state_count))
    generator[*np.transpose(list(truth.rates))] = list(truth.rates.values())
    generator -= np.diag(generator.sum(1))
    rows = []
    for level, (size, ratio) in enumerate(zip(truth.sizes, truth.ratios, strict=True)):
        for interval in truth.intervals:
            matrix = expm(generator * ratio * interval).clip(0)
            for origin in np.flatnonzero(np.diag(generator)):
                counts = rng.multinomial(size, matrix[origin] / matrix[origin].sum())
                label = level if truth.is_numeric else f"L{level:02}"
                rows += [(origin, *cell, interval, label) for cell in enumerate(counts)]
    frame = pd.DataFrame(rows, columns=["from", "to", "count", "interval", "x"])
    data = bc.read_counts(frame, interval="interval", unit="year", states=range(state_count))
    return bc.Model(data, list(truth.rates), covariates="x" if len(truth.sizes) > 1 else None)


def check_coverage(truth: Truth, seed: int) -> np.ndarray:
    """Return whether each interval covers: the hazard ratios, or else the rates."""
    with collect_fit_warnings():
        model = simulate_model(truth, np.random.default_rng(seed))
        draws = bc.sample(
            model, draws=500, chains=2, cores=1, random_seed=seed, progressbar=False
        ).posterior
    expected: Any = list(truth.rates.values())
    if len(truth.sizes) > 1:
        expected = truth.ratios[1:2] if truth.is_numeric else truth.ratios[1:]
    lower, upper = np.quantile(
        draws.get("hazard_ratio", draws["rate"]), [0.025, 0.975], axis=(0, 1)
    )
    return (lower <= expected) & (expected <= upper)


def measure_coverage(replicates: int, map_seeds: Callable[..., Any] = map) -> pd.DataFrame:
    """Return each truth's mean and least coverage over its parameters."""
    rows = {}
    for name, truth in TRUTHS.items():
        coverage = np.mean(
            list(map_seeds(partial(check_coverage, truth), range(replicates))), axis=0
        )
        rows[name] = {"parameters": len(coverage), "mean": coverage.mean(), "least": coverage.min()}
    return pd.DataFrame.from_dict(rows, orient="index")


def main(replicates: int = 200) -> None:
    """Print the table, and exit with status 1 if any parameter's coverage is too low."""
    with ProcessPoolExecutor() as executor:
        table = measure_coverage(replicates, executor.map)
    print(table.round(3).to_string())
    sys.exit(int(table["least"].min() < MIN_COVERAGE))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
