"""The modes' masses over many seeds: python -m benchmarks.modes [SEEDS] [NAME ...].

It exits with status 1 if any seed's mass is further than MAX_ERROR from the exact one.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import bayes_ctmc as bc
from bayes_ctmc.core.fit_warnings import collect_fit_warnings

from . import mode_cases

MAX_ERROR = 0.03


def measure_label_error(posterior: xr.DataTree) -> float:
    """By symmetry, the two error probabilities sum to more than 1 with probability 1/2."""
    errors = posterior.posterior["probability"].values[..., :2]
    return abs((errors.sum(-1) > 1).mean() - 1 / 2)


def measure_order_error(posterior: xr.DataTree) -> float:
    """By symmetry, each order of the three rates has probability 1/6."""
    orders = np.argsort(posterior.posterior["rate"].values.reshape(-1, 3))
    return max(abs((orders == order).all(1).mean() - 1 / 6) for order in permutations(range(3)))


def measure_peak_error(posterior: xr.DataTree) -> float:
    """The masses of the prior's peaks follow by quadrature."""
    scores = stats.norm.ppf(np.linspace(0.0005, 0.9995, 1000))
    rates = np.outer([0.15, 1], np.exp(0.1 * scores))
    masses = (np.exp(-6 * rates) * (1 - np.exp(-rates)) ** 3).sum(1)
    return abs(float((posterior.posterior["rate"] > 0.4).mean()) - masses[1] / masses.sum())


def measure_direction_error(posterior: xr.DataTree) -> float:
    """The masses follow by quadrature. A missing mode counts as an error of 1."""
    masses = posterior["modes/mass"].values
    generators = [bc.generator(posterior, at={"centre": group}).values for group in (0, 1)]
    is_forward = np.array([rates[..., 0, 1] > rates[..., 1, 0] for rates in generators])
    shares = np.bincount(2 * is_forward[0].ravel() + is_forward[1].ravel(), minlength=4)
    expected = mode_cases.compute_ring_masses()
    return abs(shares / shares.sum() - expected).max() if len(masses) == 4 else 1.0


CASES: dict[str, tuple[Callable[[], bc.Model], Callable[[xr.DataTree], float]]] = {
    "hidden": (mode_cases.create_hidden_model, measure_label_error),
    "stages": (mode_cases.create_stage_model, measure_order_error),
    "mixture": (mode_cases.create_mixture_prior_model, measure_peak_error),
    "ring": (partial(mode_cases.create_ring_model, 2), measure_direction_error),
}


def fit_case(name: str, seed: int) -> tuple[float, bool]:
    """Return the largest error in a mass, and whether the sampler warned."""
    create_model, measure_error = CASES[name]
    with collect_fit_warnings():
        posterior = bc.sample(create_model(), cores=1, random_seed=seed, progressbar=False)
    return measure_error(posterior), posterior.attrs["problems"] != "[]"


def main(seed_count: str = "50", *names: str) -> None:
    """Print a row for each case."""
    rows = {}
    with ProcessPoolExecutor() as executor:
        for name in names or CASES:
            results = executor.map(partial(fit_case, name), range(int(seed_count)))
            errors, has_warned = np.transpose(list(results))
            rows[name] = {"largest error": errors.max(), "sampler warnings": has_warned.sum()}
            print(name, rows[name], file=sys.stderr, flush=True)
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(table.round(4).to_string())
    sys.exit(int(table["largest error"].max() > MAX_ERROR))


if __name__ == "__main__":
    main(*sys.argv[1:])
