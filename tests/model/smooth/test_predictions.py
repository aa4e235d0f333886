"""Quantities, simulation and fits of smooth rates."""

import numpy as np
import pandas as pd
import pytest

import bayes_ctmc as bc
from bayes_ctmc.diagnostics.forecasts import Forecaster
from benchmarks.smooth_cohorts import simulate_cohort
from tests.cases import ILLNESS, cohort, read_cohort

from .cases import STATES, create_estimate, create_generator, create_rate_function, solve_forward

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@pytest.mark.parametrize("family", ["gompertz", "weibull", "spline"])
@pytest.mark.parametrize(("age", "start"), [(None, 0), (None, 0.77), ("age", 51.3)])
def test_quantities_match_the_ode_solver(family, age, start):
    model = bc.Model(read_cohort(cohort(30)), ILLNESS, time_dependence=family, age=age)
    estimate = create_estimate(model, seed=1, scale=0.3)
    curve = create_rate_function(estimate)
    generators = bc.generator(estimate, at={age or "t": start})
    times = [1e-3, 0.37, 2, 4.4]

    def compute_augmented(time):
        """The lower half of the solution accumulates the time in each state."""
        return np.block([[create_generator(curve(time)), np.eye(3)], [np.zeros((3, 6))]])

    expected = np.array([solve_forward(compute_augmented, start, start + x)[:3] for x in times])
    np.testing.assert_allclose(
        bc.transition_matrix(generators, times), expected[..., :3], atol=2e-5
    )
    np.testing.assert_allclose(bc.time_in_state(generators, times), expected[..., 3:], atol=5e-5)
    if family == "gompertz":
        np.testing.assert_allclose(bc.transition_matrix(generators, 1e-3), expected[0, :, :3], 1e-6)


def test_rates_follow_their_rule_beyond_the_data():
    model = bc.Model(read_cohort(cohort(30)), ILLNESS, time_dependence="spline", age="age")
    estimate = create_estimate(model)
    log_rates = np.log(bc.predict_rates(estimate, [45, 55, 65, 80, 100, 120, 140]).values)
    assert abs(np.diff(log_rates[:3], 2, axis=0)).min() > 1e-3
    np.testing.assert_allclose(np.diff(log_rates[3:6], 2, axis=0), 0, atol=1e-9)
    np.testing.assert_allclose(log_rates[5], log_rates[6])


def test_predicted_rates_have_the_reported_slope_and_labels():
    model = bc.Model(read_cohort(cohort(30)), ILLNESS, time_dependence="gompertz", covariates="sex")
    prior = bc.sample_prior(model, draws=3, random_seed=0)
    rates = bc.predict_rates(prior, [1, 2], at=pd.DataFrame({"sex": [0, 1]}))
    assert rates.dims == ("chain", "draw", "profile", "time", "transition")
    assert rates.attrs["axis"] == "t"
    ratios = prior.prior["hazard_ratio"].values
    np.testing.assert_allclose((rates.sel(time=2) / rates.sel(time=1))[:, :, 0], ratios[..., 4:])
    np.testing.assert_allclose((rates[:, :, 1] / rates[:, :, 0])[:, :, 0], ratios[..., :4])
    with pytest.raises(ValueError, match="finite numbers"):
        bc.predict_rates(prior, [np.nan], at={"sex": 0})


@pytest.mark.parametrize("family", ["gompertz", "weibull"])
def test_forecasts_agree_with_the_likelihood(family):
    frame = cohort(30).query("state != 'dead'")
    model = bc.Model(read_cohort(frame), ILLNESS, time_dependence=family)
    values = create_estimate(model).values
    (forecast,) = Forecaster(model, None).forecast(values[None])
    destinations = model.fitted_data.intervals["destination"]
    probabilities = forecast.probabilities[0, np.arange(len(destinations)), destinations]
    np.testing.assert_allclose(
        np.log(probabilities), model.compute_interval_log_likelihoods(values), atol=3e-4
    )


@pytest.fixture(scope="module")
def bathtub():
    """A simulated cohort whose rate of illness falls and then rises."""
    rng = np.random.default_rng(0)

    def compute_rates(subjects, times):
        rates = np.zeros((len(times), 3, 3))
        rates[:, 0, 1] = 0.1 * np.exp(((times - 5) / 4) ** 2)
        rates[:, 1, 0] = 0.4
        rates[:, :2, 2] = 0.02 * np.exp(0.15 * times)[:, None]
        return rates

    times = np.c_[rng.uniform(0, 6, 350), rng.uniform(0.5, 1.5, (350, 4))].cumsum(1)
    frame = simulate_cohort(compute_rates, np.zeros(350, int), times, rng, 2)
    frame = frame.assign(
        id=frame["subject"], t=frame["time"], state=np.array(STATES)[frame["state"]]
    )
    families = {ILLNESS[0]: "spline", ILLNESS[1]: "gompertz", ILLNESS[3]: "gompertz"}
    shared = {"time_dependence": [[ILLNESS[1], ILLNESS[3]]]}
    return bc.Model(read_cohort(frame), ILLNESS, time_dependence=families, shared_effects=shared)


def test_a_spline_learns_a_curve_and_survives_saving(bathtub, tmp_path):
    times = np.array([1.0, 5, 9])
    expected = 0.1 * np.exp(((times - 5) / 4) ** 2)
    estimate = bc.fit_mle(bathtub)
    assert estimate.converged
    np.testing.assert_allclose(bc.predict_rates(estimate, times)[:, 0], expected, rtol=0.4)
    posterior = bc.fit_laplace(bathtub, draws=200, random_seed=1)
    bc.save_posterior(posterior, tmp_path / "fit.nc")
    loaded = bc.load_posterior(tmp_path / "fit.nc")
    rates = bc.predict_rates(loaded, times)
    np.testing.assert_allclose(rates, bc.predict_rates(posterior, times))
    lower, upper = rates[..., 0].quantile([0.005, 0.995], ("chain", "draw"))
    assert ((lower < expected) & (expected < upper)).all()
    assert bc.check_fit(loaded, random_seed=1)["passed"].all()
    assert (bc.verdicts(loaded)["verdict"] == "determined").all()
