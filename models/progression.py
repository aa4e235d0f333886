"""Disease progression from clinic visits: a simulated cohort, or your own file.

    python models/progression.py
    python models/progression.py visits.csv --subject id --time years --state stage \\
        --death 4 --covariates "sex + age"

States are taken in sorted order. Each can worsen or improve by one step, or lead to death.
"""

import argparse
from collections.abc import Hashable
from itertools import pairwise

import numpy as np
import pandas as pd
import xarray as xr

import bayes_ctmc as bc

READER_DEFAULTS = {"subject": "subject", "time": "time", "state": "state", "unit": "year"}


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", help="a row for each visit; by default, simulated")
    for option, default in READER_DEFAULTS.items():
        parser.add_argument(f"--{option}", default=default)
    parser.add_argument("--death", default="4", help="the state whose entry time is exact")
    parser.add_argument("--covariates", help="a formula")
    return parser


def simulate_cohort() -> pd.DataFrame:
    """Simulate 600 people seen about yearly. Treatment halves the rate from stage 1 to stage 2."""
    rng = np.random.default_rng(1)
    arms = []
    for treated in (0, 1):
        rates = [[0, 0.3 / (1 + treated), 0, 0.03], [0.2, 0, 0.3, 0.08], [0, 0.1, 0, 0.3], [0] * 4]
        generator = bc.as_generator(rates, [1, 2, 3, 4], "year", fill_diagonal=True)
        times = np.cumsum(np.c_[np.zeros(300), rng.uniform(0.5, 1.5, (300, 6))], axis=1)
        arm = bc.simulate_visits(generator, times, exact_entry=[4], random_seed=rng)
        arms.append(arm.assign(subject=arm["subject"] + 300 * treated, treated=treated))
    return pd.concat(arms, ignore_index=True)


def print_survival(posterior: xr.DataTree, visits: bc.Panel, start: Hashable) -> None:
    """Print the cohort's average survival from `start`, at about the median follow-up."""
    horizon = float(f"{visits.intervals.groupby('subject')['duration'].sum().median():.1g}")
    survival = bc.population_average(
        posterior.isel(draw=slice(None, None, 4)),
        lambda generator: bc.survival(generator, horizon, start=start),
    )
    median, lower, upper = survival.quantile([0.5, 0.025, 0.975]).values
    print(f"\nAlive {horizon:g} {visits.unit}s after state {start}, averaged over the cohort:")
    print(f"{median:.3f} (95% interval {lower:.3f} to {upper:.3f})")


def main() -> None:
    parser = create_parser()
    arguments = parser.parse_args()
    pd.set_option("display.float_format", "{:.3g}".format)

    source = arguments.file or simulate_cohort()
    reader_options = {name: getattr(arguments, name) for name in READER_DEFAULTS}
    states = {str(state): state for state in bc.read_visits(source, **reader_options).states}
    if arguments.death not in states:
        parser.error(f"--death must be one of {list(states)}; got {arguments.death!r}")
    death = states.pop(arguments.death)
    living_states = list(states.values())
    visits = bc.read_visits(source, **reader_options, exact_entry=[death])
    print(arguments.file or "A simulated cohort", visits, sep="\n")

    transitions = list(pairwise(living_states))
    transitions += [(destination, origin) for origin, destination in transitions]
    transitions += [(state, death) for state in living_states]
    covariates = arguments.covariates or (None if arguments.file else "treated")
    posterior = bc.sample(bc.Model(visits, transitions, covariates=covariates), random_seed=1)
    print(f"\nRates per {visits.unit} and hazard ratios, with 95% intervals")
    print(bc.verdicts(posterior)[["median", "lower", "upper", "verdict"]].to_string())
    print_survival(posterior, visits, living_states[0])
    print("\nObserved transitions against the model's")
    print(bc.predictive_counts(posterior, random_seed=1).to_string(float_format="{:.2f}".format))


if __name__ == "__main__":
    main()
