"""The likelihood of smooth rates, against nhm and against SciPy's ODE solver."""

import numpy as np
import pandas as pd
import pytest

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import create_likelihood_density
from tests.cases import ILLNESS, cohort, load_case, read_cohort

from .cases import (
    STATES,
    compute_log_likelihood,
    create_estimate,
    create_generator,
    create_rate_function,
    solve_forward,
)

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")

RATES = np.array([0.3, 0.05, 0.2, 0.25])
SLOPES = np.array([0.3, 0.1, -0.4, 0.0])
SHAPES = np.array([0.4, 2.5, 1.0, 1.4])
ERRORS = np.array([[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]])
ERROR_RATES = {("well", "ill"): 0.1, ("ill", "well"): 0.2}


def assert_gradient_matches_differences(model, values, tolerance=2e-5):
    density, steps = create_likelihood_density(model), 1e-6 * np.eye(len(values))
    above, below = (density.compute_log_density(values + x) for x in (steps, -steps))
    gradient = density.evaluate(values).gradient
    np.testing.assert_allclose(gradient, (above - below) / 2e-6, tolerance, tolerance)


def compute_value(estimate):
    density = create_likelihood_density(estimate.model).copy_with(includes_prior=False)
    return float(density.compute_log_density(estimate.values))


@pytest.mark.parametrize("family", ["gompertz", "weibull"])
def test_likelihood_and_maximum_match_nhm(reference, family):
    case = load_case(reference, "nhm.json", f"example1_{family}")
    data = bc.read_visits(reference / case["file"], **case["columns"], unit="year")
    model = bc.Model(data, case["transitions"], covariates="cov1", time_dependence=family)
    fixed, mle = case["fixed"], case["mle"]
    shapes = np.array(fixed.get("shape", 1))
    generator = np.diag(shapes * np.array(fixed["rate"]) ** shapes, 1)
    effects = {**fixed["log_hr"], family: fixed.get("slope", shapes - 1)}
    value = bc.log_likelihood(model, generator - np.diag(generator.sum(1)), effects=effects)
    assert -2 * value == pytest.approx(fixed["minus2loglik"], rel=1e-7)
    estimate = bc.fit_mle(model)
    assert estimate.converged
    assert -2 * estimate.log_likelihood == pytest.approx(mle["minus2loglik"], abs=1e-3)
    table = estimate.summary().filter(like=f"[{family}", axis=0)
    shapes = np.array(mle.get("shape", 1))
    actual = table["estimate"] if family == "weibull" else np.log(table["estimate"])
    np.testing.assert_allclose(actual, mle.get("slope", shapes), atol=1e-4)
    expected_errors = shapes * (mle.get("slope_se") or mle["log_shape_se"])
    np.testing.assert_allclose(table["se"], expected_errors, rtol=1e-3)


@pytest.mark.parametrize("scheme", ["deaths", "censored", "misclassified", "exact_times"])
def test_mixed_families_match_the_ode_solver(scheme):
    frame = cohort(9)
    if scheme == "censored":
        frame.loc[(frame.index % 3 == 1) & (frame["state"] != "dead"), "state"] = "alive"
        frame.loc[frame["t"] == 0, "state"] = "well"
    data = read_cohort(frame, censored={"alive": STATES[:2]}, exact_times=scheme == "exact_times")
    options, expected_options = {}, {"exact_times": scheme == "exact_times"}
    if scheme == "misclassified":
        options = {"misclassification": ERROR_RATES, "initial": [0.7, 0.3, 0]}
        expected_options = {"errors": ERRORS, "first": lambda row: np.array([0.7, 0.3, 0])}
    families = dict(zip(ILLNESS, ["weibull", "weibull", "gompertz", "weibull"], strict=True))
    model = bc.Model(
        data, ILLNESS, covariates="sex", change_points=[1.5], time_dependence=families, **options
    )
    effects = {"weibull": SHAPES - 1, "gompertz": SLOPES, "sex": 0.5, "period[from 1.5]": -0.7}

    def compute_rates(row, time):
        log_ratios = [0, 0, SLOPES[2] * time, 0] + np.array(0.5 * row.sex - 0.7 * (time >= 1.5))
        return RATES * time ** (SHAPES - 1) * np.exp(log_ratios)

    value = bc.log_likelihood(model, create_generator(RATES), effects=effects)
    expected = compute_log_likelihood(frame, compute_rates, **expected_options)
    assert value == pytest.approx(expected, rel=1e-6)
    assert_gradient_matches_differences(model, create_estimate(model).values)


@pytest.mark.parametrize(
    ("formula", "column", "transform"),
    [
        ("age", "age", lambda age: age),
        ("log(age)", "log(age)", np.log),
        ("I(age > 55)", "I(age > 55)", lambda age: age > 55),
    ],
)
def test_a_covariate_advances_continuously(formula, column, transform):
    frame = cohort(20)
    model = bc.Model(read_cohort(frame), ILLNESS, covariates=formula, age="age")
    slopes = SLOPES / (10 if formula == "age" else 0.5)
    rates = RATES * np.exp(-slopes * transform(55))
    expected = compute_log_likelihood(
        frame, lambda row, time: rates * np.exp(slopes * transform(row.age + time - row.t))
    )
    value = bc.log_likelihood(model, create_generator(rates), effects={column: slopes})
    assert value == pytest.approx(expected, rel=1e-6)


def test_age_step_holds_a_covariate_at_the_midpoints_of_bands():
    frame = cohort(8)
    options = {"age": "age", "age_step": 2, "covariates": {ILLNESS[0]: "age"}}
    model = bc.Model(
        read_cohort(frame), ILLNESS, time_dependence={ILLNESS[1]: "weibull"}, **options
    )

    def compute_rates(row, time):
        age = row.age + time - row.t
        return RATES * [np.exp(0.02 * (age // 2 * 2 + 1)), age**0.5, 1, 1]

    effects = {"age": 0.02, "weibull": 0.5}
    value = bc.log_likelihood(model, create_generator(RATES), effects=effects)
    assert value == pytest.approx(compute_log_likelihood(frame, compute_rates), rel=1e-6)


def test_a_pooled_spline_on_age_matches_the_ode_solver():
    frame = cohort(12)
    model = bc.Model(
        read_cohort(frame), ILLNESS, age="age", time_dependence="spline", pooling="sex"
    )
    estimate = create_estimate(model)
    curves = [create_rate_function(estimate, sex=sex) for sex in range(2)]
    expected = compute_log_likelihood(frame, lambda row, t: curves[row.sex](row.age + t - row.t))
    assert compute_value(estimate) == pytest.approx(expected, rel=1e-6)
    assert_gradient_matches_differences(model, estimate.values)


@pytest.mark.parametrize("rate", [1e-3, 1e-30])
def test_tiny_probabilities_keep_their_relative_accuracy(rate):
    frame = pd.DataFrame({"id": [0, 0, 1, 1], "t": [0, 2, 1, 3], "state": [0, 6, 0, 6]})
    data = bc.read_visits(frame, subject="id", time="t", state="state", states=range(7), unit="day")
    model = bc.Model(data, [(k, k + 1) for k in range(6)], time_dependence="gompertz")
    generator = np.diag([rate] * 6, 1) - np.diag([rate] * 6 + [0])
    # With equal rates the number of jumps is Poisson, with the cumulative hazard as its mean.
    hazards = rate * np.diff(np.exp(0.8 * np.array([[0, 2], [1, 3]]))) / 0.8
    counts = np.arange(6, 16)
    terms = np.exp(-hazards) * hazards ** (counts - 6) / np.cumprod(np.arange(1.0, 16))[5:]
    expected = (6 * np.log(hazards[:, 0]) + np.log(terms.sum(1))).sum()
    value = bc.log_likelihood(model, generator, effects={"gompertz": 0.8})
    assert value == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize(("speed", "tolerance"), [(60, 1e-6), (1e4, 1e-4), (1e9, 1e-4)])
def test_fast_rates_approach_their_equilibrium(speed, tolerance):
    frame = cohort(8).assign(t=lambda rows: rows["t"] + 1)
    model = bc.Model(read_cohort(frame), ILLNESS, time_dependence="gompertz")
    rates, slopes = RATES * [speed, 1, speed, 1], SLOPES / 4
    value = bc.log_likelihood(model, create_generator(rates), effects={"gompertz": slopes})
    expected = 0.0
    for row, following in zip(frame.itertuples(), frame[1:].itertuples(), strict=False):
        if row.id == following.id:
            compute_generator = lambda time: create_generator(rates * np.exp(slopes * time))
            matrix = solve_forward(compute_generator, row.t, following.t, "LSODA")
            if following.state == "dead":
                matrix = matrix @ compute_generator(following.t)
            expected += np.log(matrix[STATES.index(row.state), STATES.index(following.state)])
    assert value == pytest.approx(expected, rel=tolerance)
    values = np.r_[np.log(rates), slopes]
    assert_gradient_matches_differences(model, values, 1e-4)


def test_latent_classes_mix_smooth_likelihoods():
    frame = cohort(10)
    model = bc.Model(read_cohort(frame), ILLNESS, time_dependence="weibull", classes=2)
    estimate = create_estimate(model)
    share, *ratios = estimate.summary().filter(like="heterogeneity", axis=0)["estimate"]
    curve, expected = create_rate_function(estimate), 0.0
    for _, visits in frame.groupby("id"):
        fast = compute_log_likelihood(visits, lambda row, time: curve(time))
        slow = compute_log_likelihood(visits, lambda row, time: curve(time) * ratios)
        expected += np.log((1 - share) * np.exp(fast) + share * np.exp(slow))
    assert compute_value(estimate) == pytest.approx(expected, rel=1e-6)
    assert_gradient_matches_differences(model, estimate.values)


@pytest.mark.parametrize("options", [{"sojourn": {"ill": bc.Coxian(2)}}, {"frailty": True}])
def test_latent_models_without_a_trend_match_constant_rates(options):
    data = read_cohort(cohort(10))
    constant = create_estimate(bc.Model(data, ILLNESS, **options))
    model = bc.Model(data, ILLNESS, time_dependence="gompertz", **options)
    values = np.insert(constant.values, 4, np.zeros(4))
    value = create_likelihood_density(model).compute_log_density(values)
    assert value == pytest.approx(compute_value(constant), rel=1e-7)
    assert_gradient_matches_differences(model, create_estimate(model).values)


@pytest.mark.parametrize("family", [None, "weibull"])
def test_late_entry_conditions_on_being_alive(family):
    frame = cohort(8).assign(t=lambda rows: rows["t"] + rows["id"] % 4 * 0.7)
    options = {"misclassification": ERROR_RATES, "initial": [1, 0, 0], "initial_time": 0}
    model = bc.Model(read_cohort(frame), ILLNESS, time_dependence=family, **options)
    estimate = create_estimate(model)
    curve = create_rate_function(estimate)

    def compute_first(row):
        matrix = (
            solve_forward(lambda t: create_generator(curve(t)), 0, row.t) if row.t else np.eye(3)
        )
        return matrix[0] * [1, 1, 0] / matrix[0, :2].sum()

    expected = compute_log_likelihood(
        frame, lambda row, t: curve(t), errors=ERRORS, first=compute_first
    )
    assert compute_value(estimate) == pytest.approx(expected, rel=1e-6)
    assert_gradient_matches_differences(model, estimate.values)
    decoded = bc.decode_states(estimate)
    assert len(decoded) == len(frame)
    with pytest.raises(ValueError, match="initial_time=1 must not be after a first visit"):
        bc.Model(read_cohort(frame), ILLNESS, **options | {"initial_time": 1})


def test_weights_multiply_each_subject():
    frame = cohort(6).assign(w=lambda rows: 1.0 + rows["id"])
    model = bc.Model(read_cohort(frame, weights="w"), ILLNESS, time_dependence="gompertz")
    expected = sum(
        (1 + index) * compute_log_likelihood(visits, lambda row, t: RATES * np.exp(SLOPES * t))
        for index, visits in frame.groupby("id")
    )
    value = bc.log_likelihood(model, create_generator(RATES), effects={"gompertz": SLOPES})
    assert value == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("family", ["gompertz", "weibull", "spline"])
def test_default_priors_depend_on_no_unit_or_origin(family):
    frame = cohort(15)
    shift = 0 if family == "weibull" else 7000
    days = read_cohort(frame.assign(t=frame["t"] * 365 + shift), unit="day")
    years, days = (bc.Model(x, ILLNESS, time_dependence=family) for x in (read_cohort(frame), days))
    priors = (bc.sample_prior(x, draws=20, random_seed=0) for x in (years, days))
    times = np.array([0.1, 1, 3, 9])
    expected = bc.predict_rates(next(priors), times)
    np.testing.assert_allclose(
        365 * bc.predict_rates(next(priors), 365 * times + shift), expected, 1e-6
    )


def test_a_rate_that_runs_to_zero_is_flagged():
    frame = cohort(60).query("state != 'dead'")
    model = bc.Model(read_cohort(frame), ILLNESS, time_dependence={ILLNESS[0]: "gompertz"})
    expected = dict.fromkeys(["well -> dead", "ill -> dead"], "runs to zero")
    assert bc.fit_mle(model).flags == expected


def test_shared_time_dependence_is_one_parameter():
    shared = {"time_dependence": [[ILLNESS[1], ILLNESS[3]]]}
    model = bc.Model(
        read_cohort(cohort(15)), ILLNESS, time_dependence="spline", shared_effects=shared
    )
    ratios = bc.predict_rates(create_estimate(model), [0.5, 2, 4])
    ratios = (ratios / ratios[0]).values
    np.testing.assert_allclose(ratios[:, 1], ratios[:, 3])
    assert not np.allclose(ratios[:, 0], ratios[:, 2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_dependence": "linear"}, "must be one of"),
        ({"time_dependence": {("dead", "well"): "spline"}}, "time_dependence"),
        ({"time_dependence": "gompertz", "covariates": "t"}, "has the same slope"),
        ({"time_dependence": "weibull"}, "needs times of zero or more"),
        ({"initial_time": -5}, "needs one distribution for uncertain first states"),
        (
            {
                "time_dependence": {ILLNESS[0]: "gompertz", ILLNESS[1]: "spline"},
                "shared_effects": {"time_dependence": [ILLNESS[:2]]},
            },
            "give them one family",
        ),
    ],
)
def test_invalid_options_are_refused(options, message):
    data = read_cohort(cohort(5).assign(t=lambda rows: rows["t"] - 1))
    with pytest.raises(ValueError, match=message):
        bc.Model(data, ILLNESS, **options)


@pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")
def test_tables_give_a_weibull_term_as_its_shape():
    model = bc.Model(read_cohort(cohort(40)), ILLNESS, time_dependence={ILLNESS[0]: "weibull"})
    label = "weibull: well -> ill"
    estimate, posterior = bc.fit_mle(model), bc.fit_laplace(model, draws=401, random_seed=1)
    median = 1 + float(posterior.posterior["log_hazard_ratio"].median())
    shape = estimate.summary().loc[f"shape[{label}]", "estimate"]
    verdict = bc.verdicts(posterior).loc[label]
    assert (verdict["kind"], verdict["median"]) == ("shape", pytest.approx(median))
    row = bc.compare_estimates(posterior, estimate).loc[label].iloc[0]
    assert row[["value", "median"]].tolist() == pytest.approx([shape, median])
    assert model.priors.loc[label, "median"] == pytest.approx(1, abs=0.02)
