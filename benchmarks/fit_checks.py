"""Measure the size and power of `bc.check_fit` on simulated data.

python -m benchmarks.fit_checks [--replicates N] [--method sample|laplace] [scenario ...]
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import bayes_ctmc as bc

STATES = ["well", "ill", "dead"]
TRANSITIONS = [("well", "ill"), ("well", "dead"), ("ill", "well"), ("ill", "dead")]
RATES = np.array([[-0.35, 0.3, 0.05], [0.2, -0.45, 0.25], [0, 0, 0]])
GENERATOR = bc.as_generator(RATES, STATES, "year")
SUBJECT_COUNT = 600
VISIT_TIMES = np.arange(7.0)

type Rng = np.random.Generator


def read_frame(frame: pd.DataFrame, **options: Any) -> bc.Panel:
    return bc.read_visits(
        frame, subject="subject", time="time", state="state", unit="year", **options
    )


def simulate_cohort(
    rng: Rng,
    generator: Any = GENERATOR,
    exact_entry: tuple[str, ...] = ("dead",),
    errors: Any = None,
    subject_count: int = SUBJECT_COUNT,
    **model_options: Any,
) -> bc.Model:
    """Return a model of irregular visits, with a covariate `dose` that has no effect."""
    gaps = rng.uniform(0.3, 2, (subject_count, 5))
    times = np.c_[np.zeros(subject_count), gaps.cumsum(1)]
    frame = bc.simulate_visits(
        generator, times, exact_entry=exact_entry, misclassification=errors, random_seed=rng
    )
    frame["dose"] = rng.normal(size=subject_count)[pd.factorize(frame["subject"])[0]]
    data = read_frame(frame, states=STATES, exact_entry=exact_entry)
    return bc.Model(data, TRANSITIONS, **model_options)


def simulate_exact_times(rng: Rng) -> bc.Model:
    frame = bc.simulate_paths(GENERATOR, 6, subjects=SUBJECT_COUNT, random_seed=rng)
    return bc.Model(read_frame(frame, states=STATES, exact_times=True), TRANSITIONS)


def simulate_yearly_tables(rng: Rng, shock_sd: float, **model_options: Any) -> bc.Model:
    """Return a model of 15 tables whose rates share a yearly shock; `gdp` has no effect."""
    tables = []
    for year in range(15):
        generator = GENERATOR.copy(data=RATES * np.exp(shock_sd * rng.normal()))
        counts = bc.simulate_counts(generator, [300, 200, 0], random_seed=rng)
        table = bc.read_counts(counts, interval=1, start=year, unit="year")
        tables.append(table.assign_constants({"gdp": rng.normal(), "year": str(year)}))
    return bc.Model(bc.combine(tables), TRANSITIONS, covariates="gdp", **model_options)


def simulate_two_horizons(rng: Rng) -> bc.Model:
    """Return a model of two tables, in which 10% have died at 1 year and at 10 years."""
    tables = [
        bc.read_counts([rng.multinomial(1000, [0.9, 0.1]), [0, 0]], interval=length, unit="year")
        for length in (1, 10)
    ]
    return bc.Model(bc.combine(tables), [(0, 1)])


def simulate_alternating_states(
    rng: Rng, shape: float = 1.0, stayer_share: float = 0.0
) -> bc.Model:
    """Return a two-state model of yearly visits, for Weibull stays with a scale of 3 years."""
    jump_times = (3 * rng.weibull(shape, (SUBJECT_COUNT, 60))).cumsum(1)
    jump_times[rng.random(SUBJECT_COUNT) < stayer_share] = np.inf
    columns = {
        "subject": np.repeat(np.arange(SUBJECT_COUNT), len(VISIT_TIMES)),
        "time": np.tile(VISIT_TIMES, SUBJECT_COUNT),
        "state": (jump_times[:, None] < VISIT_TIMES[:, None]).sum(-1).ravel() % 2,
    }
    return bc.Model(read_frame(pd.DataFrame(columns)))


_CHANGING_GENERATOR = bc.piecewise_generator([GENERATOR, 2 * GENERATOR], [0, 2.5])
CORRECT_MODELS: dict[str, Callable[[Rng], bc.Model]] = {
    "exact_deaths": partial(simulate_cohort, covariates="dose"),
    "deaths_at_visits": partial(simulate_cohort, exact_entry=()),
    "small_cohort": partial(simulate_cohort, subject_count=30),
    "change_point": partial(simulate_cohort, generator=_CHANGING_GENERATOR, change_points=[2.5]),
    "misclassification": partial(
        simulate_cohort,
        errors=[[1, 0, 0], [0.2, 0.8, 0], [0, 0, 1]],
        misclassification=[("ill", "well")],
        initial={"well": 1},
    ),
    "exact_times": simulate_exact_times,
    "exponential_stays": simulate_alternating_states,
    "yearly_tables": partial(simulate_yearly_tables, shock_sd=0.0),
}
WRONG_MODELS: dict[str, Callable[[Rng], bc.Model]] = {
    "omitted_change_point": partial(simulate_cohort, generator=_CHANGING_GENERATOR),
    "two_horizons": simulate_two_horizons,
    "stayers": partial(simulate_alternating_states, stayer_share=0.5),
    "weibull_4": partial(simulate_alternating_states, shape=4.0),
    "weibull_0.5": partial(simulate_alternating_states, shape=0.5),
    "common_shock": partial(simulate_yearly_tables, shock_sd=0.35),
}
FIT_METHODS: dict[str, Callable[..., Any]] = {
    "sample": partial(bc.sample, draws=200, chains=2, cores=1, progressbar=False),
    "laplace": bc.fit_laplace,
}


def count_failures(scenario: str, replicate_count: int, method: str) -> Counter[str]:
    """Return how many replicates fail each check and, under "any", at least one."""
    failures = Counter(any=0)
    for seed in range(replicate_count):
        model = (CORRECT_MODELS | WRONG_MODELS)[scenario](np.random.default_rng([1, seed]))
        checks = bc.check_fit(FIT_METHODS[method](model, random_seed=seed), random_seed=seed)
        failures.update(checks.index[~checks["passed"]])
        failures["any"] += int(not checks["passed"].all())
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", choices=[*CORRECT_MODELS, *WRONG_MODELS])
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--method", choices=FIT_METHODS, default="sample")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bc.FitWarning)
    for scenario in arguments.scenarios or [*CORRECT_MODELS, *WRONG_MODELS]:
        failures = count_failures(scenario, arguments.replicates, arguments.method)
        kind = "correct" if scenario in CORRECT_MODELS else "wrong"
        total = f"{failures.pop('any')} of {arguments.replicates} fail"
        print(f"{scenario} ({kind}): {total} {dict(failures)}", flush=True)


if __name__ == "__main__":
    main()
