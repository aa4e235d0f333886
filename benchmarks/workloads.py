"""The default fit on ordinary models of many shapes, in units of msm's time on cav.

Usage: python -m benchmarks.workloads DATA_DIRECTORY [--seed N] [NAME ...]. Except for the files
in DATA_DIRECTORY and the asthma table, the data are simulated.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
from scipy.linalg import expm

import bayes_ctmc as bc

from .peers import measure_msm_seconds

type Pairs = list[tuple[int, int]]

ILLNESS_DEATH = [(0, 1), (0, 2), (1, 0), (1, 2)]
CAV = [(1, 2), (1, 4), (2, 1), (2, 3), (2, 4), (3, 2), (3, 4)]


def list_pairs(state_count: int, bandwidth: int) -> Pairs:
    """Return the transitions between states at most `bandwidth` apart."""
    states = range(state_count)
    return [(i, j) for i in states for j in states if 0 < abs(i - j) <= bandwidth]


def create_generators(pairs: Pairs, rates: np.ndarray) -> np.ndarray:
    """Return a generator for each row of rates."""
    state_count = np.max(pairs) + 1
    generators = np.zeros((len(rates), state_count, state_count))
    generators[:, *np.transpose(pairs)] = rates
    generators[:, range(state_count), range(state_count)] = -generators.sum(-1)
    return generators


def simulate_cohort(pairs: Pairs, rates: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Simulate five irregular intervals for each subject, who has one row of `rates`."""
    generator = bc.as_generator(create_generators(pairs, rates), unit="year")
    is_transient = np.isin(np.arange(generator.shape[-1]), np.transpose(pairs)[0])
    times = np.c_[np.zeros(len(rates)), rng.uniform(0.5, 1.5, (len(rates), 5))].cumsum(1)
    return bc.simulate_visits(
        generator.rename({generator.dims[0]: "subject"}),
        times,
        start=is_transient / is_transient.sum(),
        random_seed=rng,
    )


def read_cohort(frame: pd.DataFrame, **options: Any) -> Any:
    """Read a simulated cohort."""
    return bc.read_visits(
        frame, subject="subject", time="time", state="state", unit="year", **options
    )


def create_covariate_model(
    pairs: Pairs, subject_count: int, covariate_count: int, rng: np.random.Generator
) -> bc.Model:
    """Return a cohort's model with continuous covariates on every transition."""
    x = rng.normal(size=(subject_count, covariate_count)).round(4)
    effects = rng.normal(0, 0.3 / covariate_count**0.5, (covariate_count, len(pairs)))
    frame = simulate_cohort(pairs, rng.uniform(0.12, 0.36, len(pairs)) * np.exp(x @ effects), rng)
    subject = pd.factorize(frame["subject"])[0]
    columns = {f"x{k}": x[subject, k] for k in range(covariate_count)}
    return bc.Model(read_cohort(frame.assign(**columns)), pairs, covariates=" + ".join(columns))


def create_pooled_model(group_count: int, group_size: int, rng: np.random.Generator) -> bc.Model:
    """Return a cohort's model with log rates that vary between groups."""
    rates = np.array([0.3, 0.05, 0.2, 0.15]) * rng.lognormal(0, 0.4, (group_count, 4))
    frame = simulate_cohort(ILLNESS_DEATH, rates.repeat(group_size, axis=0), rng)
    frame["centre"] = pd.factorize(frame["subject"])[0] // group_size
    return bc.Model(read_cohort(frame), ILLNESS_DEATH, pooling="centre")


def create_table_model(pairs: Pairs, rng: np.random.Generator) -> bc.Model:
    """Return the model of a table with 2,000 pairs for each state."""
    rates = rng.uniform(0.2, 0.6, (1, len(pairs))) * (np.max(pairs) + 1) / len(pairs)
    counts = rng.multinomial(2000, expm(create_generators(pairs, rates)[0]).clip(0))
    return bc.Model(bc.read_counts(counts, interval=1, unit="year"), pairs)


def create_chain_model(rng: np.random.Generator) -> bc.Model:
    """Return a chain of three stages, seen only at entry and at death or 12 years."""
    deaths = rng.exponential(1 / np.array([0.1, 0.4, 1.6]), (4000, 3)).sum(1)
    entries = pd.DataFrame({"subject": range(4000), "time": 0.0, "state": "A"})
    exits = entries.assign(time=deaths.clip(0, 12), state=np.where(deaths < 12, "dead", "alive"))
    visits = read_cohort(
        pd.concat([entries, exits]),
        states=["A", "B", "C", "dead"],
        censored={"alive": ["A", "B", "C"]},
        exact_entry=["dead"],
    )
    return bc.Model(visits, [("A", "B"), ("B", "C"), ("C", "dead")])


def create_ageing_model(data: Path) -> bc.Model:
    """Return the model of ageing.csv, in which age advances."""
    visits = bc.read_visits(
        data / "ageing.csv", subject="id", time="age", state="state", unit="year",
        exact_entry=["dead"], censored={"alive": ["healthy", "disabled"]},
    )  # fmt: skip
    return bc.Model(visits, covariates="age + female + education")


def create_cav_model(data: Path) -> bc.Model:
    """Return the model of cav in which age advances."""
    visits = bc.read_visits(
        data / "cav.csv", subject="PTNUM", time="years", state="state", unit="year", exact_entry=[4]
    )
    return bc.Model(visits, CAV, covariates="age", age="age")


def create_notch_model(data: Path) -> bc.Model:
    """Return the model of 17 rating notches."""
    table = bc.read_rating_matrix(
        data / "sp_notches.csv", interval=1, unit="year", row_sizes=8000, withdrawn="censor"
    )
    return bc.Model(table, absorbing=["D"], rate_prior=bc.OrderedPrior())


def create_vague_model() -> bc.Model:
    """Return a model with a vague gamma prior on a rate with no events."""
    import pymc as pm

    counts = bc.read_counts([[80, 20, 0], [10, 70, 20], [0, 0, 0]], interval=1, unit="year")
    return bc.Model(counts, ILLNESS_DEATH, rate_prior={(0, 2): pm.Gamma.dist(0.001, 0.001)})


# Each workload's target in units, and a function of the data directory and a generator.
WORKLOADS: dict[str, tuple[float, Callable[[Path, np.random.Generator], bc.Model]]] = {
    "asthma": (1, lambda data, rng: bc.Model(bc.load_asthma("Seretide"), absorbing=["TF"])),
    "vague_gamma": (2, lambda data, rng: create_vague_model()),
    "ageing": (4, lambda data, rng: create_ageing_model(data)),
    "cav_age": (8, lambda data, rng: create_cav_model(data)),
    "notches": (10, lambda data, rng: create_notch_model(data)),
    "chain": (10, lambda data, rng: create_chain_model(rng)),
    "covariates_30": (10, lambda data, rng: create_covariate_model(ILLNESS_DEATH, 500, 30, rng)),
    "groups_50": (np.nan, lambda data, rng: create_pooled_model(50, 10, rng)),
    "groups_500": (15, lambda data, rng: create_pooled_model(500, 10, rng)),
    "subjects_60": (np.nan, lambda data, rng: create_pooled_model(60, 1, rng)),
    "subjects_600": (15, lambda data, rng: create_pooled_model(600, 1, rng)),
    "banded_100": (15, lambda data, rng: create_table_model(list_pairs(100, 1), rng)),
    "dense_50": (15, lambda data, rng: create_table_model(list_pairs(50, 50), rng)),
    "rows_30k": (np.nan, lambda data, rng: create_covariate_model(list_pairs(6, 1), 6000, 4, rng)),
    "rows_300k": (10, lambda data, rng: create_covariate_model(list_pairs(6, 1), 60_000, 4, rng)),
    "rows_3m": (40, lambda data, rng: create_covariate_model(list_pairs(6, 1), 600_000, 4, rng)),
}


def measure_fit(model: bc.Model, seed: int) -> dict[str, Any]:
    """Return the CPU seconds of the default fit on one core, and its diagnostics."""
    with warnings.catch_warnings(action="ignore", category=bc.FitWarning):
        start = time.process_time()
        posterior = bc.sample(model, cores=1, random_seed=seed, progressbar=False)
        seconds = time.process_time() - start
    ess = az.ess(posterior["unconstrained_posterior"].to_dataset(), var_names="theta")["theta"]
    return {
        "seconds": seconds,
        "least ESS": float(ess.min()),
        "method": posterior.attrs["method"],
        "modes": posterior["modes"]["mass"].size,
        "sampler warning": posterior.attrs["problems"] != "[]",
    }


def measure_population_average(data: Path, seed: int) -> float:
    """Return the CPU seconds of ten-year survival over 3,000 people's own ages, with 200 draws."""
    with warnings.catch_warnings(action="ignore", category=bc.FitWarning):
        posterior = bc.fit_laplace(create_ageing_model(data), draws=200, random_seed=seed)
    for _ in range(2):
        start = time.process_time()
        bc.population_average(posterior, lambda Q: bc.survival(Q, 10, start="healthy"))
    return time.process_time() - start


def main() -> None:
    """Print a row for each workload."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", choices=WORKLOADS)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    measure_fit(WORKLOADS["asthma"][1](arguments.data, np.random.default_rng(0)), 0)
    unit = np.median([measure_msm_seconds("cav", arguments.data) or np.nan for _ in range(3)])
    print(f"One unit is {unit:.2f} s.")
    rows = {}
    for name in arguments.names or WORKLOADS:
        target, create_model = WORKLOADS[name]
        model = create_model(arguments.data, np.random.default_rng(arguments.seed))
        result = measure_fit(model, arguments.seed)
        rows[name] = {"target": target, "units": result["seconds"] / unit, **result}
        print(name, rows[name], flush=True)
    print(pd.DataFrame.from_dict(rows, orient="index").round(1).to_string())
    if not arguments.names:
        units = measure_population_average(arguments.data, arguments.seed) / unit
        print(f"population_average takes {units:.1f} units, against a target of 1.")


if __name__ == "__main__":
    main()
