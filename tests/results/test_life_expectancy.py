"""Life expectancies against closed forms, and against the true values of simulated surveys."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_ctmc as bc
from benchmarks.ageing import STATES, TRANSITIONS, read_sample

RATES = [[-0.19, 0.15, 0.04], [0.2, -0.45, 0.25], [0, 0, 0]]
SEXES = pd.DataFrame({"female": [0, 1]}, index=["men", "women"])


@pytest.fixture(scope="module")
def frame():
    generator = bc.as_generator(RATES, STATES, "year")
    options = {"subjects": 600, "start": [0.7, 0.3, 0], "exact_entry": ["dead"], "random_seed": 1}
    visits = bc.simulate_visits(generator, np.arange(4.0), **options)
    return visits.assign(x=visits["subject"] % 2, weight=1 + 3 * (visits["subject"] % 4 == 1))


@pytest.fixture(scope="module")
def estimate(frame):
    return bc.fit_mle(bc.Model(read_sample(frame, weights="weight"), TRANSITIONS, covariates="x"))


def compute_times(estimate, x):
    return np.linalg.inv(-bc.generator(estimate, at={"x": x}).values[:2, :2])


def sum_entry_weights(frame):
    """Return the share of the weights by `x` and first state."""
    entries = frame[frame["time"] == 0]
    table = entries.pivot_table("weight", "x", "state", "sum", observed=True)
    return table[STATES[:2]].to_numpy() / entries["weight"].sum()


def test_one_call_covers_the_true_years_of_the_reference_survey(reference):
    data = bc.read_visits(
        reference / "ageing.csv",
        subject="id",
        time="age",
        state="state",
        unit="year",
        states=["healthy", "disabled", "dead"],
        censored={"alive": ["healthy", "disabled"]},
        exact_entry=["dead"],
        weights="weight",
    )
    model = bc.Model(data, covariates="age + female + education")
    years = bc.compute_life_expectancy(
        bc.fit_laplace(model, draws=400, random_seed=1), age=65, at=SEXES
    )
    assert years.dims == ("chain", "draw", "profile", "state")
    assert years.attrs["averaged_over"] == ["education"]
    lower, upper = years.quantile([0.025, 0.975], ("chain", "draw")).values
    truth = np.array([[13.80, 2.59], [13.97, 4.70]])
    assert ((lower < truth) & (truth < upper) & (upper - lower < 1.6)).all()


def test_given_state_matches_the_fundamental_matrix(estimate):
    years = bc.compute_life_expectancy(estimate, at={"x": 1}, start="ill")
    assert years.indexes["state"].tolist() == ["well", "ill"]
    assert_allclose(years, compute_times(estimate, 1)[1])


def test_default_averages_over_weighted_states_and_covariates(frame, estimate):
    expected = sum(
        row @ compute_times(estimate, x) for x, row in enumerate(sum_entry_weights(frame))
    )
    assert_allclose(bc.compute_life_expectancy(estimate), expected, 1e-3)
    average = bc.population_average(estimate, bc.time_in_state, own_state=True)
    assert_allclose(average[:2], expected)


def test_population_takes_its_own_weights_and_states(estimate):
    people = pd.DataFrame({"x": [0, 1], "w": [3, 1], "now": ["ill", "well"]})
    times = [compute_times(estimate, x) for x in (0, 1)]
    options = {"population": people, "weights": "w"}
    years = bc.compute_life_expectancy(estimate, start="well", **options)
    assert_allclose(years, 0.75 * times[0][0] + 0.25 * times[1][0])
    average = bc.population_average(estimate, bc.time_in_state, own_state="now", **options)
    assert_allclose(average[:2], 0.75 * times[0][1] + 0.25 * times[1][0])


def test_draws_carry_the_uncertainty_of_prevalence(frame):
    fixed = dict(zip(TRANSITIONS[1:], [0.04, 0.2, 0.25], strict=True))
    prior = {TRANSITIONS[0]: bc.interval_prior(0.14999, 0.15001)}
    model = bc.Model(read_sample(frame), TRANSITIONS, fixed_rates=fixed, rate_prior=prior)
    years = bc.compute_life_expectancy(bc.sample_prior(model, random_seed=1))
    share = (frame.loc[frame["time"] == 0, "state"] == "ill").mean()
    times = np.linalg.inv(-np.array(RATES)[:2, :2])
    expected = abs(times[0] - times[1]) * np.sqrt(share * (1 - share) / 600)
    assert_allclose(years.std(("chain", "draw")), expected, 0.05)


def test_prevalence_is_carried_past_the_oldest_first_visit(frame, estimate):
    shares = sum_entry_weights(frame)
    living = [
        shares[x] @ bc.transition_matrix(bc.generator(estimate, at={"x": x}), 3).values[:2, :2]
        for x in (0, 1)
    ]
    expected = sum(living[x] @ compute_times(estimate, x) for x in (0, 1)) / np.sum(living)
    assert_allclose(bc.compute_life_expectancy(estimate, age=[0, 3]).sel(age=3), expected, 1e-3)


def test_partial_expectancy_is_in_years_for_data_in_months(frame, estimate):
    columns = {"subject": "subject", "time": "time", "state": "state", "states": STATES}
    months = frame.assign(time=12 * frame["time"])
    data = bc.read_visits(months, **columns, unit="month", exact_entry=["dead"], weights="weight")
    monthly = bc.fit_mle(bc.Model(data, TRANSITIONS, covariates="x"))
    years = bc.compute_life_expectancy(monthly, at={"x": 0}, start="well", end_age=60)
    expected = bc.time_in_state(bc.generator(estimate, at={"x": 0}), 5, start="well")[:2]
    assert_allclose(years, expected, 1e-4)


def test_max_age_is_raised_or_reported():
    ages = np.arange(50, 100, 10)
    deaths = np.round(1e6 * -np.expm1(-0.01 * np.exp(0.02 * (ages - 49.5))))
    tables = [
        bc.read_counts([[1e6 - x, x], [0, 0]], interval=1, unit="year", covariates={"age": age})
        for age, x in zip(ages, deaths, strict=True)
    ]
    estimate = bc.fit_mle(bc.Model(bc.combine(tables), [(0, 1)], covariates="age", age="age"))
    times = np.linspace(0, 400, 40001)
    expected = np.trapezoid(np.exp(-0.5 * np.expm1(0.02 * times)), times)
    assert_allclose(bc.compute_life_expectancy(estimate, age=50), expected, 1e-3)
    with pytest.warns(bc.FitWarning, match="beyond max_age=120"):
        bc.compute_life_expectancy(estimate, age=50, max_age=120)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"age": 65}, "far outside 'time'"),
        ({"age": "old"}, "must be a number"),
        ({"age": 2, "end_age": 1}, "below end_age"),
        ({"at": {"X": 1}}, "no covariate 'X'"),
        ({"at": {"time": 1}}, "in age="),
        ({"prevalence": "height"}, "only the model's columns"),
        ({"start": "well", "prevalence": "x"}, "not both"),
        ({"population": pd.DataFrame({"y": [1]})}, "missing the covariates"),
        ({"population": pd.DataFrame({"x": [0, 1], "w": [1, -1]}), "weights": "w"}, "Row 1"),
    ],
)
def test_invalid_options_are_refused(estimate, options, message):
    with pytest.raises(ValueError, match=message):
        bc.compute_life_expectancy(estimate, **options)
