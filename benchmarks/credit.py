"""Coverage of the credit factor's 95% intervals: python -m benchmarks.credit."""

import argparse
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import expm

import bayes_ctmc as bc
from bayes_ctmc import decision

RATINGS = ["A", "B", "C", "D"]
BASE_RATES = np.array([[0, 0.1, 0.01, 0.003], [0.06, 0, 0.1, 0.02], [0.01, 0.12, 0, 0.15], [0] * 4])
SHOCK_SD = 0.35
CASES: dict[str, dict[str, Any]] = {
    "15 years, 2,500 issuers": {"loading": 1.0},
    "The same, autocorrelated": {"loading": -0.5, "persistence": 0.5},
    "5 years, 2,500 issuers": {"loading": -0.5, "year_count": 5},
    "6 years, 40 issuers": {"loading": -0.5, "year_count": 6, "issuer_count": 40},
    "15 years, 20 issuers": {"loading": -0.5, "issuer_count": 20},
    "The same, with an effect": {"loading": -0.5, "issuer_count": 20, "effect": -0.5},
}


def simulate_history(
    seed: int,
    *,
    effect: float = 0.0,
    loading: float = 1.0,
    persistence: float = 0.0,
    year_count: int = 15,
    issuer_count: int = 2500,
) -> tuple[bc.Panel, np.ndarray]:
    """Return yearly tables and their true matrices. The shock and `gdp` are both AR(1)."""
    rng = np.random.default_rng(seed)
    lags = abs(np.subtract.outer(range(year_count), range(year_count)))
    gdp, shocks = rng.multivariate_normal(np.zeros(year_count), persistence**lags, 2)
    loadings = np.triu(np.ones((4, 4))) + loading * np.tril(np.ones((4, 4)), -1)
    row_sizes = issuer_count * np.array([2, 2, 1, 0]) // 5
    tables = {}
    matrices = []
    for index, factor in enumerate(effect * gdp + SHOCK_SD * shocks):
        rates = BASE_RATES * np.exp(loadings * factor)
        generator = bc.as_generator(rates, RATINGS, "year", fill_diagonal=True)
        counts = bc.simulate_counts(generator, row_sizes, random_seed=rng)
        tables[2005 + index] = bc.read_counts(
            counts, interval=1, unit="year", covariates={"gdp": gdp[index]}
        )
        matrices.append(expm(generator.values))
    return bc.combine(tables, by="year"), np.array(matrices)


def measure_coverage(seed: int, **options: Any) -> dict[str, float]:
    """Return whether each interval covers the truth, and the relative default probability."""
    data, matrices = simulate_history(seed, **options)
    cycle = decision.fit_credit_cycle(data, covariates="gdp", draws=200, random_seed=seed)
    table = cycle.summarize_parameters()
    truth = {
        "hazard_ratio[gdp]": np.exp(options.get("effect", 0)),
        "shock_sd": SHOCK_SD,
        "upgrade_loading": options["loading"],
    }
    row = {x: table.loc[x, "lower"] < value < table.loc[x, "upper"] for x, value in truth.items()}
    draws = np.array([cycle.compute_point_in_time(x).values[:, 2, 3] for x in cycle.macro.index])
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=1)
    defaults = matrices[:, 2, 3]
    row["yearly default of C"] = np.mean((lower < defaults) & (defaults < upper))
    return row | {"its mean over the truth": draws.mean() / defaults.mean()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    seeds = range(parser.parse_args().seeds)
    warnings.simplefilter("ignore", bc.FitWarning)
    for name, options in CASES.items():
        coverage = pd.DataFrame([measure_coverage(seed, **options) for seed in seeds]).mean()
        print(name, coverage.round(2).to_dict(), flush=True)
