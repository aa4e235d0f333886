"""Calibration of outcomes, stays and heterogeneity: python -m benchmarks.latent_calibration.

Each scenario draws a truth from a model's prior, and simulates it by exact paths: true Weibull and
gamma stays, and a continuous frailty. The default priors of outcomes are scaled by the data, so
the replicate is bound to the components of a template, which fixes them.
"""

import argparse
from dataclasses import replace
from functools import partial, update_wrapper

import numpy as np
import pandas as pd

import bayes_ctmc as bc
from bayes_ctmc.model.extension_options import FAMILY_NAMES
from bayes_ctmc.model.priors.scalar import create_normal_prior
from bayes_ctmc.results.estimate import Estimate

from .calibration import calibrate
from .latent_cohorts import create_outcome_distribution, create_stay_sampler, simulate_states
from .scenarios import Replicate

SUBJECTS = 80
TIMES = np.arange(6.0)
RATE_PRIOR = create_normal_prior(-1.3, 0.5, "LogNormal")
TEMPLATE_PARAMETERS = {
    "student_t": (0.0, 1.0, 8.0),
    "beta": (0.5, 20.0),
    "poisson": (3.0,),
    "binomial": (0.5,),
    "categorical": (0.5,),
}


def _read_frame(frame: pd.DataFrame, **options: object) -> bc.Panel:
    columns = {"subject": "subject", "time": "time"}
    return bc.read_visits(frame, **columns, states=[0, 1], unit="year", **options)


def _create_rates(forward: np.ndarray, backward: np.ndarray) -> np.ndarray:
    rates = np.zeros((SUBJECTS, 2, 2))
    rates[:, 0, 1] = forward
    rates[:, 1, 0] = backward
    return rates


def _create_template(**options: object) -> bc.Model:
    frame = simulate_states(_create_rates(0.3, 0.3), TIMES, np.random.default_rng(0))
    return bc.Model(_read_frame(frame, state="state"), rate_prior=RATE_PRIOR, **options)


def _draw_truth(template: bc.Model, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return theta, and the parameters on their natural scales."""
    theta = template.layout.draw_prior(1, rng)[0]
    table = Estimate(template, "Truth", theta, 0.0, True, 0, np.zeros(0)).summary()
    return theta, table["estimate"].to_numpy()


def _bind_states(template: bc.Model, frame: pd.DataFrame) -> bc.Model:
    data = _read_frame(frame, state="state").select_covariates({})
    return bc.Model.from_spec(data, template.spec, template.components)


def simulate_outcome(family: str, rng: np.random.Generator) -> Replicate:
    """Two hidden states, of which the first is known at the first visit and at every third."""
    frame = simulate_states(_create_rates(0.3, 0.3), TIMES, np.random.default_rng(0))
    parameters = TEMPLATE_PARAMETERS.get(family, (3.0, 0.7 if family == "lognormal" else 4.0))
    distribution = create_outcome_distribution(family, *parameters)

    def read_outcomes(states: pd.DataFrame, values: np.ndarray) -> bc.Panel:
        codes = states["state"].where(states["time"] % 3 == 0, 9)
        return _read_frame(
            states.assign(state=codes, y=values), state="state", censored={9: [0, 1]}
        )

    outcome = bc.Outcome(family, size=6 if family == "binomial" else None)
    data = read_outcomes(frame, distribution.rvs(len(frame), random_state=0))
    template = bc.Model(data, rate_prior=RATE_PRIOR, outcomes={"y": outcome})
    theta, natural = _draw_truth(template, rng)
    frame = simulate_states(_create_rates(*natural[:2]), TIMES, rng)
    by_visit = natural[2:].reshape(-1, 2)[:, frame["state"]]
    values = create_outcome_distribution(family, *by_visit).rvs(random_state=rng)
    if family == "beta":
        values = values.clip(1e-300, 1 - 1e-16)
    data = read_outcomes(frame, values)
    data = replace(data.select_covariates({}), visit_values=data.get_visit_covariates()[["y"]])
    return bc.Model.from_spec(data, template.spec, template.components), theta


def simulate_stays(family: str, rng: np.random.Generator) -> Replicate:
    """Subjects are found in their first state, long after the process began."""
    template = _create_template(sojourn={0: family})
    theta, (forward, backward, shape) = _draw_truth(template, rng)
    stays = {0: create_stay_sampler(family, shape, rng)}
    frame = simulate_states(_create_rates(forward, backward), 300 + TIMES, rng, stays)
    return _bind_states(template, frame), theta


def simulate_heterogeneity(kind: str, rng: np.random.Generator) -> Replicate:
    """A log-normal frailty, two classes, or movers and stayers."""
    options = {"frailty": {"frailty": True}, "classes": {"classes": 2}}
    template = _create_template(**options.get(kind, {"classes": kind}))
    theta, (forward, backward, parameter, *ratios) = _draw_truth(template, rng)
    if kind == "frailty":
        factors = rng.lognormal(0, parameter, SUBJECTS).clip(max=1e3) * np.ones((2, 1))
    else:
        factors = np.where(rng.random(SUBJECTS) < parameter, np.c_[ratios or [0, 0]], 1)
    frame = simulate_states(_create_rates(forward * factors[0], backward * factors[1]), TIMES, rng)
    return _bind_states(template, frame), theta


def _create_scenario(simulate: object, name: str) -> partial:
    scenario = update_wrapper(partial(simulate, name), simulate)
    scenario.__name__ = name if simulate is not simulate_stays else f"{name} stays"
    return scenario


SCENARIOS = [
    *(_create_scenario(simulate_outcome, name) for name in FAMILY_NAMES),
    *(_create_scenario(simulate_stays, name) for name in ("weibull", "gamma")),
    *(_create_scenario(simulate_heterogeneity, x) for x in ("frailty", "classes", "mover-stayer")),
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=200)
    count = parser.parse_args().replicates
    for each in SCENARIOS:
        print(calibrate(each, count), flush=True)
