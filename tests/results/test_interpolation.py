"""Averages over many people, against the closed form of a Gompertz life table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import exp1

import bayes_ctmc as bc


def create_people(count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"age": rng.uniform(60, 85, count), "bmi": rng.normal(27, 4, count)})


@pytest.fixture(scope="module")
def estimate():
    people = create_people(3000, 1).assign(subject=range(3000), state=0)
    is_dead = np.random.default_rng(2).random(3000) < 0.05 * np.exp(0.08 * (people["age"] - 60))
    frame = pd.concat([people, people.assign(age=people["age"] + 2, state=is_dead.astype(int))])
    data = bc.read_visits(frame, subject="subject", time="age", state="state", unit="year")
    options = {"covariates": "bmi + I(bmi > 36)", "time_dependence": "gompertz"}
    return bc.fit_mle(bc.Model(data, [(0, 1)], **options))


def compute_gompertz_parameters(estimate, people):
    """Return each person's hazard over its slope, and that slope."""
    rates = bc.predict_rates(estimate, [70, 71], at=people[["bmi"]]).values[..., 0]
    slope = np.log(rates[0, 1] / rates[0, 0])
    return rates[:, 0] * np.exp(slope * (people["age"].to_numpy() - 70)) / slope, slope


def test_population_is_interpolated_from_few_people(estimate):
    people, times = create_people(2000, 3), np.array([0.7, 5, 18.3])
    sizes = []

    def compute_survival(generator):
        sizes.append(generator.sizes["profile"])
        return bc.survival(generator, times, start=0)

    actual = bc.population_average(estimate, compute_survival, population=people)
    scales, slope = compute_gompertz_parameters(estimate, people)
    assert_allclose(actual, np.exp(-np.outer(scales, np.expm1(slope * times))).mean(0), atol=2e-6)
    assert sum(sizes) < 300


def test_discontinuous_quantity_is_projected_exactly(estimate):
    people = create_people(300, 4)
    actual = bc.population_average(
        estimate, lambda generator: bc.survival(generator, 8, start=0) > 0.5, population=people
    )
    scales, slope = compute_gompertz_parameters(estimate, people)
    assert float(actual) == pytest.approx(np.mean(scales * np.expm1(8 * slope) < np.log(2)))


def test_life_expectancy_of_a_population_with_a_continuous_covariate(estimate):
    people = create_people(2000, 5).assign(age=65)
    scales, slope = compute_gompertz_parameters(estimate, people)
    expected = np.mean(np.exp(scales) * exp1(scales)) / slope
    assert_allclose(bc.compute_life_expectancy(estimate, age=65, population=people), expected, 1e-5)
    times = bc.population_average(
        estimate, lambda x: bc.time_in_state(x, start=0), population=people
    )
    assert_allclose(times, [expected, np.inf], 1e-5)
