"""Small simulated cohorts for the models with extensions."""

import numpy as np

import bayes_ctmc as bc
from bayes_ctmc.results.estimate import Estimate
from benchmarks.latent_cohorts import create_outcome_distribution, simulate_states

RATES = np.array([[0, 0.4], [0.25, 0]])
# For each family, its parameters in the two states.
PARAMETERS = {
    "normal": [[10, 16], [1.5, 2]],
    "student_t": [[-3, 3], [1, 1.5], [4, 6]],
    "lognormal": [[2, 9], [0.3, 0.5]],
    "gamma": [[2, 9], [6, 8]],
    "beta": [[0.2, 0.7], [12, 9]],
    "poisson": [[1, 7]],
    "negative_binomial": [[1, 12], [3, 5]],
    "binomial": [[0.15, 0.75]],
    "categorical": [[0.1, 0.85]],
}


def read_frame(frame, **options):
    return bc.read_visits(frame, subject="subject", time="time", unit="year", **options)


def simulate_hidden(family, subject_count, visit_count, seed=1):
    rng = np.random.default_rng(seed)
    rates = np.tile(RATES, (subject_count, 1, 1))
    first_states = rng.integers(2, size=subject_count)
    frame = simulate_states(rates, np.arange(visit_count), rng, first_states=first_states)
    parameters = np.array(PARAMETERS[family])[:, frame["state"]]
    values = create_outcome_distribution(family, *parameters).rvs(random_state=rng)
    frame["y"] = np.where(rng.random(len(frame)) < 0.1, np.nan, values)
    frame["x"] = rng.normal(size=len(frame))
    return frame.rename(columns={"state": "truth"})


def create_hidden_model(frame, family, covariates=None, **options):
    outcome = bc.Outcome(family, covariates=covariates, size=6 if family == "binomial" else None)
    return bc.Model(read_frame(frame, states=[0, 1]), outcomes={"y": outcome}, **options)


def create_estimate(model, values):
    return Estimate(model, "Fixed", np.asarray(values, float), 0.0, True, 0, np.zeros(0))


def get_parameters(model, values):
    return create_estimate(model, values).summary()["estimate"]


def assert_gradient_matches(density, values):
    steps = 1e-6 * np.eye(len(values))
    above, below = density.compute_log_density(np.array([values + steps, values - steps]))
    np.testing.assert_allclose(
        density.evaluate(values).gradient, (above - below) / 2e-6, rtol=1e-5, atol=1e-5
    )
