"""Bias and standard error of EVPPI on known functions: python -m benchmarks.information."""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd

from bayes_ctmc import decision

DRAW_COUNT = 4000
NOISE_SD = 3
# By name, the size of the group and the incremental net benefit given its standard normal draws.
CASES: dict[str, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    "The sum of 16, over 4": (16, lambda x: x.sum(1) / 4),
    "x1 - 0.5": (16, lambda x: x[:, 0] - 0.5),
    "exp(x1) - 10": (1, lambda x: np.exp(x[:, 0]) - 10),
    "x1 x2 x3": (3, lambda x: x.prod(1)),
    "2 if x1 > 1, else -1": (1, lambda x: np.where(x[:, 0] > 1, 2.0, -1.0)),
    "The same, in a group": (8, lambda x: np.where(x[:, 0] > 1, 2.0, -1.0)),
    "1 if abs(x1) < 0.5, else -1": (1, lambda x: np.where(abs(x[:, 0]) < 0.5, 1.0, -1.0)),
    "sin(3 x1) - 0.2": (1, lambda x: np.sin(3 * x[:, 0]) - 0.2),
    "max(x1, x2) - 1": (2, lambda x: x.max(1) - 1),
    "x1 x2 - 0.3": (6, lambda x: x[:, 0] * x[:, 1] - 0.3),
    "Zero": (16, lambda x: np.zeros(len(x))),
}


def estimate_case(name: str, seed: int) -> dict[str, float]:
    """Return the exact value for the same draws without noise, the estimate and its error."""
    parameter_count, compute_benefit = CASES[name]
    rng = np.random.default_rng(seed)
    inputs = pd.DataFrame(rng.normal(size=(DRAW_COUNT, parameter_count))).add_prefix("x")
    benefit = compute_benefit(inputs.to_numpy())
    effect = pd.DataFrame({"old": 0.0, "new": benefit + rng.normal(0, NOISE_SD, DRAW_COUNT)})
    analysis = decision.Analysis(0 * effect, effect, inputs)
    row = decision.summarize_information(analysis, 1, list(inputs)).iloc[1]
    return {"exact": np.maximum(benefit, 0).mean() - max(benefit.mean(), 0), **row}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=60)
    seeds = range(parser.parse_args().seeds)
    tables = {name: pd.DataFrame([estimate_case(name, seed) for seed in seeds]) for name in CASES}
    rows = {name: {**x.mean(), "sd over seeds": x["value"].std()} for name, x in tables.items()}
    print(pd.DataFrame(rows).T.round(3).to_string())
