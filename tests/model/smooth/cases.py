"""Simulated cohorts, and the likelihood of smooth rates from SciPy's ODE solver."""

import numpy as np
from scipy.integrate import solve_ivp

import bayes_ctmc as bc
from bayes_ctmc.results.estimate import Estimate

STATES = ["well", "ill", "dead"]


def create_generator(rates):
    """The generator of the rates of ILLNESS."""
    matrix = np.array([[0, rates[0], rates[1]], [rates[2], 0, rates[3]], [0, 0, 0]])
    return matrix - np.diag(matrix.sum(1))


def solve_forward(compute_generator, start, end, method="DOP853"):
    """P(start, end). From time zero it is solved in log time, which removes any singularity."""
    size = len(compute_generator(end))
    is_log = start == 0

    def compute_derivative(x, flat):
        time = np.exp(x) if is_log else x
        return (flat.reshape(size, size) @ compute_generator(time)).ravel() * (
            time if is_log else 1
        )

    span = (np.log(end) - 60, np.log(end)) if is_log else (start, end)
    solution = solve_ivp(
        compute_derivative, span, np.eye(size).ravel(), method, rtol=1e-9, atol=1e-13
    )
    return solution.y[:, -1].reshape(size, size)


def compute_log_likelihood(frame, compute_rates, *, errors=None, first=None, exact_times=False):
    """`compute_rates` takes a row and a time. `first` gives a first row's state probabilities."""
    codes = {state: np.eye(3)[k] for k, state in enumerate(STATES)} | {"alive": np.r_[1.0, 1, 0]}
    errors = np.eye(3) if errors is None else errors
    total = 0.0
    for _, visits in frame.groupby("id"):
        rows = list(visits.itertuples())
        vector = errors @ codes[rows[0].state] * (first(rows[0]) if first else 1)
        for row, following in zip(rows, rows[1:], strict=False):

            def compute_generator(time, row=row):
                generator = create_generator(compute_rates(row, time))
                return np.diag(np.diag(generator)) if exact_times else generator

            vector = vector @ solve_forward(compute_generator, row.t, following.t)
            if following.state == "dead" or (exact_times and following.state != row.state):
                vector = vector @ create_generator(compute_rates(row, following.t))
            vector = vector * (errors @ codes[following.state])
        total += np.log(vector.sum())
    return total


def create_estimate(model, seed=0, scale=0.4):
    """An estimate with random values near the priors' centres."""
    means = np.array([prior.mean for prior in model.layout.priors])
    theta = means + np.random.default_rng(seed).normal(0, scale, len(means))
    return Estimate(model, "Random", model.layout.constrain(theta), 0.0, True, 0, np.zeros(0))


def create_rate_function(estimate, **at):
    """The rates at any time, from their logarithms on a fine grid of log times."""
    from scipy.interpolate import CubicSpline

    grid = np.r_[np.linspace(-70, -3, 200)[:-1], np.linspace(-3, np.log(120), 4000)]
    spline = CubicSpline(
        grid, np.log(bc.predict_rates(estimate, np.exp(grid), at=at).values + 1e-300)
    )
    return lambda time: np.exp(spline(np.log(time)))
