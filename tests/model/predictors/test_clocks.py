"""Covariates that advance with time, and the time from which predictions start."""

import numpy as np
import pandas as pd
import pytest

import bayes_ctmc as bc
from tests.cases import ILLNESS, cohort, read_cohort

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


def get_clock_columns(frame, formula, unit="year", **options):
    model = bc.Model(read_cohort(frame, unit=unit), ILLNESS, covariates=formula, **options)
    return model.components.design.timeline.clocks.columns


@pytest.mark.parametrize("visits", [2, 5])
@pytest.mark.parametrize(
    "derive",
    [
        lambda age: age,
        np.floor,
        np.round,
        lambda age: age.round(1),
        lambda age: (age - 55) / 10,
        lambda age: age * 12,
        lambda age: (age * 365.25).round(),
        lambda age: age + 1950,
        lambda age: age.mask(age.index == 7, 7.0),
    ],
)
def test_covariates_in_step_with_time_advance(derive, visits):
    frame = cohort(80, visits).assign(x=lambda rows: derive(rows["age"]))
    assert get_clock_columns(frame, "x + sex") == ("x",)
    assert get_clock_columns(frame.assign(t=frame["t"] * 365.25), "x", "day") == ("x",)
    assert get_clock_columns(frame, "x", age=False) == ()


@pytest.mark.parametrize("seed", range(5))
def test_other_covariates_do_not_advance(seed):
    frame, rng = cohort(80, 5, seed), np.random.default_rng(seed)
    by_subject = frame.groupby("id")
    frame = frame.assign(
        entry_age=by_subject["age"].transform("first"),
        events=pd.Series(rng.poisson(by_subject["t"].diff().fillna(0)))
        .groupby(frame["id"])
        .cumsum(),
        treated=(frame["t"] > 1.5).astype(int),
        noisy=frame["t"] + rng.normal(size=len(frame)),
    )
    assert get_clock_columns(frame, "entry_age + events + treated + noisy + dose") == ()


def test_time_in_a_short_trial_advances_in_narrow_bands():
    rng = np.random.default_rng(0)
    # The hazard is 0.02 exp(0.2 t) a week, and subjects are seen at weeks 0, 6 and 12.
    onset = np.log1p(rng.exponential(size=4000) * 0.2 / 0.02) / 0.2
    frame = pd.DataFrame({"id": np.repeat(range(4000), 3), "week": np.tile([0, 6, 12], 4000)})
    frame["state"] = (frame["week"] > onset[frame["id"]]).astype(int)
    data = bc.read_visits(frame, subject="id", time="week", state="state", unit="week")
    estimate = bc.fit_mle(bc.Model(data, [(0, 1)], covariates="week"))
    survival = bc.survival(bc.generator(estimate, start_time=0), 9, start=0)
    assert float(survival) == pytest.approx(np.exp(-0.1 * np.expm1(1.8)), abs=0.02)


def test_age_and_the_time_column_advance_together():
    model = bc.Model(read_cohort(cohort()), ILLNESS, covariates={ILLNESS[0]: "age + t"})
    prior = bc.sample_prior(model, draws=2, random_seed=0)
    onset = bc.generator(prior, at={"age": 60, "t": 0}).sel(from_state="well", to_state="ill")
    slope = np.log(onset.sel(period=3) / onset.sel(period=1)) / 2
    np.testing.assert_allclose(slope, prior.prior["log_hazard_ratio"].sum("effect"))


@pytest.fixture(scope="module")
def ageing(reference):
    options = {"exact_entry": ["dead"], "censored": {"alive": ["healthy", "disabled"]}}
    return bc.read_visits(
        reference / "ageing.csv", subject="id", time="age", state="state", unit="year", **options
    )


def compute_healthy_years(fit, **options):
    years = bc.time_in_state(bc.generator(fit, **options), start="healthy")
    return float(years.sel(to_state="healthy"))


TRANSITIONS = [
    ("healthy", "disabled"),
    ("healthy", "dead"),
    ("disabled", "healthy"),
    ("disabled", "dead"),
]


def test_age_advances_by_default_in_the_ageing_study(ageing):
    estimate = bc.fit_mle(bc.Model(ageing, TRANSITIONS, covariates="age + female + education"))
    profile = {"age": 65, "female": 1, "education": 0}
    assert compute_healthy_years(estimate, at=profile) == pytest.approx(13.4, abs=0.3)


def test_predictions_start_from_the_profile_or_the_earliest_time(ageing):
    options = {"covariates": "female + education", "change_points": [70, 75, 80, 85, 90]}
    estimate, woman = (
        bc.fit_mle(bc.Model(ageing, TRANSITIONS, **options)),
        {"female": 1, "education": 0},
    )
    generators = bc.generator(estimate, at=woman)
    assert generators.attrs["start_time"] == ageing.intervals["start"].min()
    assert float(bc.time_to_absorption(generators).sel(from_state="healthy")) == pytest.approx(
        17.8, abs=0.1
    )
    at_80 = compute_healthy_years(estimate, at=woman, start_time=80)
    assert compute_healthy_years(estimate, at=woman | {"age": 80}) == at_80 < 8
    profiles = bc.generator(estimate, at=pd.DataFrame({"age": [67.5, 80], **woman}))
    years = bc.time_in_state(profiles, start="healthy").sel(profile=1, to_state="healthy")
    assert float(years) == pytest.approx(at_80)


def test_population_average_starts_each_subject_at_entry():
    frame = cohort(40).assign(t=lambda rows: rows["t"] + 3 * (rows["id"] % 2))
    estimate = bc.fit_mle(bc.Model(read_cohort(frame), ILLNESS, change_points=[3.5]))
    quantity = lambda generators: bc.survival(generators, 2, start="well")
    expected = np.mean([quantity(bc.generator(estimate, start_time=time)) for time in (0, 3)])
    assert float(bc.population_average(estimate, quantity)) == pytest.approx(expected)
