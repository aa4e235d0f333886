"""The models that are timed, and the clock."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayes_ctmc as bc

CAV = [(1, 2), (1, 4), (2, 1), (2, 3), (2, 4), (3, 2), (3, 4)]
PRIORS = {"sp2000": (-4.0, 2.0)}


def get_prior(name: str) -> tuple[float, float]:
    """The mean and standard deviation of every log rate, for us and for the peers."""
    return PRIORS.get(name, (-2.0, 2.0))


def create_real_model(name: str, data: Path) -> bc.Model:
    """One of asthma, sp2000, cav, cav_covariates and cav_misclassification."""
    import pymc as pm

    prior = pm.LogNormal.dist(*get_prior(name))
    if name == "asthma":
        return bc.Model(bc.load_asthma("Seretide"), absorbing=["TF"], rate_prior=prior)
    if name == "sp2000":
        table = bc.read_counts(data / "sp2000.csv", interval=1, unit="year")
        return bc.Model(table, absorbing=["D"], rate_prior=prior)
    visits = bc.read_visits(
        data / "cav.csv", subject="PTNUM", time="years", state="state", unit="year",
        exact_entry=[4], true_state="firstobs",
    )  # fmt: skip
    if name == "cav_misclassification":
        errors, onward = [(1, 2), (2, 1), (2, 3), (3, 2)], [(a, b) for a, b in CAV if a < b]
        return bc.Model(visits, onward, misclassification=errors, rate_prior=prior)
    covariates = "sex + dage" if name == "cav_covariates" else None
    return bc.Model(visits, CAV, covariates=covariates, rate_prior=prior)


def list_banded_pairs(states: int) -> list[tuple[int, int]]:
    """Moves to the neighbouring states only."""
    return [(i, j) for i in range(states) for j in range(states) if abs(i - j) == 1]


def simulate_cohort(
    intervals: int,
    pairs: list[tuple[int, int]],
    covariates: int,
    seed: int,
    *,
    varying: bool = False,
) -> pd.DataFrame:
    """Five irregular intervals for each subject. `varying` covariates drift between visits."""
    rng, subjects, states = np.random.default_rng(seed), intervals // 5, np.max(pairs) + 1
    x = rng.normal(size=(subjects, covariates))
    effects = rng.normal(0, 0.15, (covariates, len(pairs)))
    rates = rng.uniform(0.2, 0.6, len(pairs)) * states / len(pairs) * np.exp(x @ effects)
    generators = np.zeros((subjects if covariates else 1, states, states))
    generators[:, *np.transpose(pairs)] = rates[: len(generators)]
    generators[:, range(states), range(states)] = -generators.sum(-1)
    generator = bc.as_generator(generators, unit="year")
    generator = generator.rename({generator.dims[0]: "subject"}) if covariates else generator[0]
    times = np.cumsum(np.c_[np.zeros(subjects), rng.uniform(0.5, 1.5, (subjects, 5))], axis=1)
    frame = bc.simulate_visits(generator, times, start=np.full(states, 1 / states), random_seed=rng)
    rows = np.repeat(x, 6, axis=0) + varying * rng.normal(0, 0.1, (len(frame), covariates))
    return frame.assign(**{f"x{k}": rows[:, k].round(4) for k in range(covariates)})


def create_cohort_model(source: Any, pairs: list[tuple[int, int]], covariates: int) -> bc.Model:
    """The model of a simulated cohort."""
    visits = bc.read_visits(source, subject="subject", time="time", state="state", unit="year")
    return bc.Model(
        visits, pairs, covariates=" + ".join(f"x{k}" for k in range(covariates)) or None
    )


def measure_time(work: Callable[[], Any]) -> tuple[Any, float, float]:
    """The result, the seconds on the wall and the seconds of CPU."""
    wall, cpu = time.perf_counter(), time.process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = work()
    return result, time.perf_counter() - wall, time.process_time() - cpu


def compute_min_ess(posterior: Any) -> float:
    """The least bulk effective sample size of any rate or effect."""
    import arviz as az

    ess = az.ess(posterior, group="posterior")
    return min(float(values.min()) for name, values in ess.data_vars.items() if name != "generator")
