"""Measure the coverage of weighted fits and of life expectancies on simulated surveys.

python -m benchmarks.ageing [--replicates N] [--method sample|laplace] [scenario ...]
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import bayes_ctmc as bc
from models import ageing

STATES = ["well", "ill", "dead"]
TRANSITIONS = [("well", "ill"), ("well", "dead"), ("ill", "well"), ("ill", "dead")]
RATES = (0.15, 0.04, 0.2, 0.25)

type Rng = np.random.Generator
type Sampler = Callable[..., xr.DataTree]


def simulate_sample(
    rng: Rng, rates: Any = RATES, population_size: int = 2500, cluster_size: int = 1
) -> pd.DataFrame:
    """Sample a population informatively: those ever seen ill are four times as likely to be in it.

    Clusters hold subjects with similar histories, so each subject's rates are still `rates`.
    """
    matrix = np.zeros((3, 3))
    matrix[[0, 0, 1, 1], [1, 2, 0, 2]] = rates
    generator = bc.as_generator(matrix, STATES, "year", fill_diagonal=True)
    subject_count = population_size * min(cluster_size, 5)
    frame = bc.simulate_visits(
        generator, np.arange(5.0), subjects=subject_count, exact_entry=["dead"], random_seed=rng
    )
    subjects = pd.factorize(frame["subject"])[0]
    ill_counts = np.bincount(subjects, frame["state"] == "ill")
    clusters = (ill_counts + rng.normal(0, 1.5, subject_count)).argsort().argsort() // cluster_size
    is_cluster_drawn = rng.random(clusters.max() + 1) < population_size / subject_count
    probabilities = np.where(ill_counts > 0, 0.6, 0.15)
    is_drawn = is_cluster_drawn[clusters] & (rng.random(subject_count) < probabilities)
    frame = frame.assign(weight=1 / probabilities[subjects], cluster=clusters[subjects])
    return frame[is_drawn[subjects]]


def read_sample(frame: pd.DataFrame, **options: Any) -> bc.Panel:
    columns = {"subject": "subject", "time": "time", "state": "state"}
    return bc.read_visits(
        frame, **columns, unit="year", states=STATES, exact_entry=["dead"], **options
    )


def is_covered(draws: xr.DataArray, truth: Any) -> np.ndarray:
    """Return whether each entry's 95% interval holds its true value."""
    lower, upper = draws.quantile([0.025, 0.975], ("chain", "draw")).values
    return ((lower <= truth) & (truth <= upper)).ravel()


def run_rates(rng: Rng, sampler: Sampler, rates: Any = RATES, cluster_size: int = 1) -> pd.Series:
    """Return which rates each fit covers, and whether the weighted fit passes its checks."""
    frame = simulate_sample(rng, rates, cluster_size=cluster_size)
    model = bc.Model(read_sample(frame, weights="weight", cluster="cluster"), TRANSITIONS)
    posterior = sampler(model, random_seed=rng)
    summary, truth = bc.fit_mle(model).summary(), np.array(rates)
    unweighted = sampler(bc.Model(read_sample(frame), TRANSITIONS), random_seed=rng)
    coverage = {
        "weighted posterior": is_covered(posterior.posterior["rate"], truth),
        "sandwich": ~((summary["lower"] > truth) | (summary["upper"] < truth)).to_numpy(),
        "unweighted posterior": is_covered(unweighted.posterior["rate"], truth),
    }
    table = pd.DataFrame(coverage, summary.index, dtype=float).unstack()
    table["checks", "all passed"] = float(bc.check_fit(posterior, random_seed=rng)["passed"].all())
    counts = bc.predictive_counts(posterior, draws=200, random_seed=rng)
    table["checks", "counts inside"] = counts["p_value"].ge(0.05).mean()
    curve = bc.predictive_prevalence(posterior, draws=200, random_seed=rng)
    table["checks", "prevalence inside"] = curve["p_value"].ge(0.05).mean()
    return table


def run_expectancies(rng: Rng, sampler: Sampler) -> pd.Series:
    """Return which of the years at 65, by sex and state, the posterior covers."""
    model = bc.Model(ageing.simulate_survey(2000, rng), covariates="age + female + rural")
    posterior = sampler(model, random_seed=rng)
    years = bc.compute_life_expectancy(posterior, age=65, at=ageing.PROFILES, random_seed=rng)
    truth = np.array([ageing.compute_true_years(female) for female in ageing.PROFILES["female"]])
    labels = pd.MultiIndex.from_product([ageing.PROFILES.index, ageing.STATES[:2]])
    return pd.Series(is_covered(years, truth), labels)


SCENARIOS: dict[str, Callable[[Rng, Sampler], pd.Series]] = {
    "informative": run_rates,
    "clustered": partial(run_rates, cluster_size=50),
    "sparse": partial(run_rates, rates=(0.15, 0.04, 0.003, 0.25)),
    "expectancies": run_expectancies,
}
SAMPLERS: dict[str, Sampler] = {
    "sample": partial(bc.sample, draws=250, progressbar=False),
    "laplace": bc.fit_laplace,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", choices=list(SCENARIOS))
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--method", choices=list(SAMPLERS), default="sample")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bc.FitWarning)
    for name in arguments.scenarios or SCENARIOS:
        rngs = map(np.random.default_rng, range(arguments.replicates))
        table = pd.DataFrame([SCENARIOS[name](rng, SAMPLERS[arguments.method]) for rng in rngs])
        print(f"\n{name}: shares of {len(table)} replicates")
        print(table.astype(float).mean().round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
