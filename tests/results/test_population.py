from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_ctmc as bc
from bayes_ctmc.results import population_sum
from tests.cases import ILLNESS, cohort, read_cohort

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")

QUANTITIES = {
    "infinite_entries": lambda q: bc.time_in_state(q),
    "whole_years": lambda q: bc.occupancy(q, [0, 1, 10], start="well"),
    "kink_within_band": lambda q: bc.survival(q, 2.3, start="well"),
    "step_in_age": lambda q: q["period"][1] * xr.ones_like(q["profile"]) > 0.37,
}


@cache
def create_case(time_scale):
    """Return a fit, a population within two bands of age, and each person's generator."""
    frame = cohort(80)
    if time_scale == "age":
        data = read_cohort(frame.assign(t=frame["age"]).drop(columns="age"))
        model = bc.Model(data, ILLNESS, covariates="t + sex", change_points=[61.6], age_step=1)
    else:
        options = {"age": "age", "age_step": None if time_scale == "smooth" else 1}
        model = bc.Model(
            read_cohort(frame), ILLNESS, covariates="age + sex", change_points=[2], **options
        )
    fit = bc.fit_laplace(model, draws=100, random_seed=0).isel(draw=slice(8))
    ages = np.r_[60, np.random.default_rng(0).uniform(60, 62, 46), 75.5]
    people = pd.DataFrame({"t" if time_scale == "age" else "age": ages, "sex": np.arange(48) % 2})
    return fit, people, [bc.generator(fit, at=person) for _, person in people.iterrows()]


@pytest.mark.parametrize("time_scale", ["age", "follow_up"])
@pytest.mark.parametrize("name", QUANTITIES)
def test_average_equals_mean_of_individual_predictions(name, time_scale, monkeypatch):
    monkeypatch.setattr(population_sum, "_MIN_INTERPOLATED_PROFILES", 6)
    fit, people, generators = create_case(time_scale)
    quantity = QUANTITIES[name]
    expected = np.mean([quantity(q.expand_dims(profile=[0])).values[0] for q in generators], axis=0)
    actual = bc.population_average(fit, quantity, population=people)
    np.testing.assert_allclose(actual.values, expected, rtol=1e-10)


@pytest.mark.parametrize("name", ["infinite_entries", "kink_within_band"])
def test_average_of_smooth_rates_is_within_the_integration_error(name, monkeypatch):
    monkeypatch.setattr(population_sum, "_MIN_INTERPOLATED_PROFILES", 6)
    fit, people, generators = create_case("smooth")
    expected = np.mean([QUANTITIES[name](q) for q in generators], axis=0)
    actual = bc.population_average(fit, QUANTITIES[name], population=people)
    np.testing.assert_allclose(actual.values, expected, rtol=1e-6)


@pytest.mark.parametrize("time_scale", ["follow_up", "smooth"])
@pytest.mark.parametrize("decimals", [0, 8])
def test_call_count_does_not_grow_with_population(decimals, time_scale):
    fit, _, _ = create_case(time_scale)
    ages = np.random.default_rng(0).uniform(60, 70, 5000).round(decimals)
    calls = []

    def compute_survival(generator):
        calls.append(generator.sizes["profile"])
        return bc.survival(generator, 5, start="well")

    bc.population_average(fit, compute_survival, population=pd.DataFrame({"age": ages, "sex": 1}))
    assert len(calls) < 25
    assert sum(calls) < 100


def test_quantity_by_period_is_refused_for_different_ages():
    fit, people, _ = create_case("follow_up")
    with pytest.raises(ValueError, match="differs by period"):
        bc.population_average(fit, lambda generator: generator, population=people)


def test_many_kinks_waste_few_calls():
    fit, _, _ = create_case("follow_up")
    people = pd.DataFrame({"age": np.random.default_rng(0).uniform(60, 61, 150), "sex": 1})
    calls = []

    def compute_survival(generator):
        calls.append(generator.sizes["profile"])
        return bc.survival(generator, np.linspace(0, 20, 50), start="well")

    bc.population_average(fit, compute_survival, population=people)
    assert len(calls) < 1.25 * len(people)
