"""Calibration of smooth rates: python -m benchmarks.smooth_calibration [--replicates 200].

Each scenario draws a truth from a model's prior, and simulates exact paths by thinning. Default
priors are scaled by the data's times, so each replicate is bound to a template's components.
"""

import argparse
from functools import partial, update_wrapper
from typing import Any

import numpy as np
import pandas as pd

import bayes_ctmc as bc
from bayes_ctmc.model.predictors.time_dependence import AXIS
from bayes_ctmc.model.priors.scalar import create_normal_prior

from .calibration import calibrate
from .scenarios import Replicate
from .smooth_cohorts import RateFunction, advance_states, simulate_cohort

SUBJECTS = 120
TRANSITIONS = [(0, 1), (1, 0), (0, 2), (1, 2)]
DEAD = 2
RATE_PRIOR = {
    transition: create_normal_prior(-2.8 if DEAD in transition else -1.2, 0.5, "LogNormal")
    for transition in TRANSITIONS
}
ERRORS = np.array([[0.9, 0.1, 0], [0.15, 0.85, 0], [0, 0, 1]])
OPTIONS: dict[str, dict[str, Any]] = {
    "gompertz": {"time_dependence": "gompertz"},
    "weibull": {
        "time_dependence": {(0, 1): "weibull", (0, 2): "weibull", (1, 2): "weibull"},
        "shared_effects": {"time_dependence": [[(0, 2), (1, 2)]]},
        # Thinning starts at 2^-64 of an interval, which needs a shape well above zero.
        "effect_prior": {"weibull": create_normal_prior(0.3, 0.25)},
    },
    "spline": {"time_dependence": {(0, 1): "spline"}},
    "late_entry": {
        "time_dependence": {(0, 1): "gompertz"},
        "misclassification": {(0, 1): ERRORS[0, 1], (1, 0): ERRORS[1, 0]},
        "initial": [1, 0, 0],
        "initial_time": 0,
    },
}


def _read_frame(frame: pd.DataFrame) -> bc.Panel:
    columns = {"subject": "subject", "time": "time", "state": "state"}
    return bc.read_visits(frame, **columns, states=range(3), exact_entry=[DEAD], unit="year")


def _draw_times(name: str, rng: np.random.Generator) -> np.ndarray:
    entry = np.zeros(SUBJECTS) if name == "weibull" else rng.uniform(0.1, 4, SUBJECTS)
    return np.c_[entry, rng.uniform(0.5, 1.5, (SUBJECTS, 4))].cumsum(1)


def _create_template(name: str) -> bc.Model:
    times = _draw_times(name, np.random.default_rng(0))
    subjects = np.repeat(np.arange(SUBJECTS), times.shape[1])
    frame = pd.DataFrame({"subject": subjects, "time": times.ravel(), "state": subjects % 2})
    return bc.Model(_read_frame(frame), TRANSITIONS, rate_prior=RATE_PRIOR, **OPTIONS[name])


def _create_rate_function(model: bc.Model, theta: np.ndarray) -> RateFunction:
    components, values = model.components, model.layout.constrain(theta)

    def compute_rates(subjects: np.ndarray, times: np.ndarray) -> np.ndarray:
        design = components.design.evaluate(pd.DataFrame({AXIS: times}), np.zeros(len(times), int))
        return model.state_space.create_rate_matrices(
            components.rate_predictor.predict(values, design)
        )

    return compute_rates


def _draw_survivors(
    compute_rates: RateFunction, entry: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the states at `entry` of subjects who start in state 0, drawn again until alive."""
    states = np.full(len(entry), DEAD)
    while len(rows := np.flatnonzero(states == DEAD)):
        start = np.zeros(len(rows))
        states[rows], _ = advance_states(compute_rates, start.astype(int), start, entry[rows], rng)
    return states


def simulate_replicate(name: str, rng: np.random.Generator) -> Replicate:
    """An illness-death cohort with recovery and exact deaths."""
    template = _create_template(name)
    theta = template.layout.draw_prior(1, rng)[0]
    compute_rates, times = _create_rate_function(template, theta), _draw_times(name, rng)
    states = rng.integers(0, 2, SUBJECTS)
    if name == "late_entry":
        states = _draw_survivors(compute_rates, times[:, 0], rng)
    frame = simulate_cohort(compute_rates, states, times, rng, DEAD)
    if name == "late_entry":
        frame["state"] = rng.multinomial(1, ERRORS[frame["state"]]).argmax(1)
    data = _read_frame(frame).select_covariates({})
    return bc.Model.from_spec(data, template.spec, template.components), theta


def _create_scenario(name: str) -> partial:
    scenario = update_wrapper(partial(simulate_replicate, name), simulate_replicate)
    scenario.__name__ = name
    return scenario


SCENARIOS = {name: _create_scenario(name) for name in OPTIONS}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=SCENARIOS)
    parser.add_argument("--replicates", type=int, default=200)
    arguments = parser.parse_args()
    for each in arguments.names or SCENARIOS:
        print(calibrate(SCENARIOS[each], arguments.replicates), flush=True)
