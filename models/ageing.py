"""Healthy and disabled life expectancy from a simulated, weighted survey of ageing.

python models/ageing.py
"""

from functools import cache

import numpy as np
import pandas as pd
import xarray as xr
from scipy.integrate import solve_ivp
from scipy.special import expit

import bayes_ctmc as bc

STATES = ["healthy", "disabled", "dead"]
# Illustrative: the rate at 65, then log hazard ratios for a year of age, `female` and `rural`.
PARAMETERS = {
    (0, 1): (0.035, 0.07, 0.25, 0.45),
    (0, 2): (0.010, 0.10, -0.50, 0.30),
    (1, 0): (0.300, -0.05, 0.00, -0.30),
    (1, 2): (0.070, 0.06, -0.40, 0.20),
}
RURAL_SHARE = 0.25
# Rural residents are sampled at this multiple of the others' rate.
OVERSAMPLING = 3.0
PROFILES = pd.DataFrame({"female": [0, 1]}, index=["men", "women"])


def compute_true_generator(age: float, female: int, rural: int) -> np.ndarray:
    matrix = np.zeros((3, 3))
    for pair, (rate, *effects) in PARAMETERS.items():
        matrix[pair] = rate * np.exp(np.dot(effects, [age - 65, female, rural]))
    return matrix - np.diag(matrix.sum(1))


def compute_true_prevalence(female: int, rural: int) -> np.ndarray:
    """Return the probability of each state at 65."""
    disabled = expit(-2.4 + 0.25 * female + 0.6 * rural)
    return np.array([1 - disabled, disabled, 0])


def compute_true_years(female: int) -> np.ndarray:
    """Return the healthy and disabled years at 65, by solving the forward equation."""

    def compute_derivative(age: float, values: np.ndarray, rural: int) -> np.ndarray:
        return np.r_[values[:3] @ compute_true_generator(age, female, rural), values[:2]]

    years = np.zeros(2)
    for rural, share in enumerate([1 - RURAL_SHARE, RURAL_SHARE]):
        initial = np.r_[compute_true_prevalence(female, rural), 0, 0]
        solution = solve_ivp(compute_derivative, (65, 125), initial, args=(rural,), rtol=1e-8)
        years += share * solution.y[3:, -1]
    return years


@cache
def create_true_generator(female: int, rural: int) -> xr.DataArray:
    """Return the true rates from 65, in steps of an eighth of a year."""
    starts = np.arange(65, 105, 0.125)
    matrices = [compute_true_generator(age + 0.0625, female, rural) for age in starts]
    return bc.piecewise_generator(
        [bc.as_generator(matrix, STATES, "year") for matrix in matrices], starts=starts, origin=65
    )


def simulate_group(size: int, female: int, rural: int, rng: np.random.Generator) -> pd.DataFrame:
    """Follow people from 65, and keep six two-yearly waves of those alive at their first."""
    generator = create_true_generator(female, rural)
    gaps = np.c_[np.zeros(size), rng.uniform(0.01, 20, size), rng.uniform(1.6, 2.4, (size, 5))]
    start = compute_true_prevalence(female, rural)
    visits = bc.simulate_visits(
        generator, gaps.cumsum(1), start=start, exact_entry=["dead"], random_seed=rng
    )
    visits = visits[visits["time"] > 0]
    visits = visits[visits.groupby("subject")["time"].transform("size") > 1]
    return visits.assign(age=65 + visits["time"], female=female, rural=rural).drop(columns="time")


def simulate_survey(size: int, rng: np.random.Generator) -> bc.Panel:
    """Simulate `size` people at 65, of whom those who die before their first wave are not seen."""
    shares = np.tile([1 - RURAL_SHARE, RURAL_SHARE * OVERSAMPLING], 2)
    groups = []
    for index, count in enumerate(rng.multinomial(size, shares / shares.sum())):
        group = simulate_group(count, *divmod(index, 2), rng)
        groups.append(group.assign(subject=group["subject"] + index * size))
    frame = pd.concat(groups, ignore_index=True)
    frame["weight"] = 1200 / OVERSAMPLING ** frame["rural"]
    return bc.read_visits(
        frame,
        subject="subject",
        time="age",
        state="state",
        unit="year",
        states=STATES,
        exact_entry=["dead"],
        weights="weight",
    )


def summarize_years(years: xr.DataArray) -> pd.DataFrame:
    """Return the median and 95% interval of each state's years, and of their total."""
    total = years.sum("state").expand_dims(state=["total"])
    quantiles = xr.concat([years, total], "state").quantile([0.5, 0.025, 0.975], ("chain", "draw"))
    table = quantiles.to_series().unstack("quantile", sort=False)
    return table.set_axis(["median", "lower", "upper"], axis=1).round(2)


def main() -> None:
    survey = simulate_survey(2000, np.random.default_rng(1))
    print("A simulated survey that oversamples rural residents", survey, sep="\n")
    posterior = bc.fit_laplace(bc.Model(survey, covariates="age + female + rural"), random_seed=1)

    years = bc.compute_life_expectancy(posterior, age=65, at=PROFILES)
    table = summarize_years(years)
    true_years = [compute_true_years(female) for female in PROFILES["female"]]
    table["true"] = np.c_[true_years, np.sum(true_years, axis=1)].ravel().round(2)
    print("\nYears at 65, with 95% intervals", table, sep="\n")
    print("\nWomen less men", summarize_years(bc.contrast(years, "men")), sep="\n")

    later = bc.compute_life_expectancy(posterior, age=[70, 80, 90], start="healthy")
    print("\nYears of those who are healthy at each age", summarize_years(later), sep="\n")
    print("\nChecks of fit", bc.check_fit(posterior, random_seed=1)["passed"], sep="\n")


if __name__ == "__main__":
    main()
