"""Hidden Markov models, against sums over enumerated paths."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from scipy.special import expit, logit

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from benchmarks.latent_cohorts import create_outcome_distribution

from .cases import (
    PARAMETERS,
    assert_gradient_matches,
    create_estimate,
    create_hidden_model,
    get_parameters,
    read_frame,
    simulate_hidden,
)


def enumerate_paths(rows, initial, matrix, densities):
    """Return the joint probability of a subject's outcomes with each path."""
    return {
        path: initial[path[0]] * matrix[path[:-1], path[1:]].prod() * densities[rows, path].prod()
        for path in itertools.product(range(2), repeat=len(rows))
    }


@pytest.mark.parametrize("family", PARAMETERS)
def test_likelihood_and_decoding_match_enumeration(family):
    frame = simulate_hidden(family, 12, 4)
    model = create_hidden_model(frame, family, "x")
    values = np.random.default_rng(2).normal(-0.3, 0.5, len(model.layout.names))
    a, b, second, *parameters = get_parameters(model, values)
    location, effects, *others = np.reshape(parameters, (-1, 2))
    x = (frame["x"] - frame["x"][frame["y"].notna()].mean()).to_numpy()[:, None]
    if family in ("normal", "student_t"):
        location = location + effects * x
    elif family in ("beta", "binomial", "categorical"):
        location = expit(logit(location) + np.log(effects) * x)
    else:
        location = location * effects**x
    distribution = create_outcome_distribution(family, location, *others)
    y = frame[["y"]].to_numpy()
    densities = distribution.pdf(y) if hasattr(distribution.dist, "pdf") else distribution.pmf(y)
    densities[np.isnan(y[:, 0])] = 1
    paths = [
        enumerate_paths(rows, [1 - second, second], expm([[-a, a], [b, -b]]), densities)
        for rows in np.arange(len(frame)).reshape(-1, 4)
    ]
    density = NumbaDensity(model)
    expected = sum(np.log(sum(joint.values())) for joint in paths)
    assert density.compute_log_likelihood(values) == pytest.approx(expected, rel=1e-10)
    first_visits = np.log(densities[::4] @ [1 - second, second]).sum()
    total = model.compute_interval_log_likelihoods(values).sum()
    assert total == pytest.approx(expected - first_visits, rel=1e-10)
    assert_gradient_matches(density, values)
    decoded = bc.decode_states(create_estimate(model, values))["state"]
    assert decoded.tolist() == [state for joint in paths for state in max(joint, key=joint.get)]


def test_categorical_probabilities_are_state_frequencies():
    frame = simulate_hidden("poisson", 150, 4)
    frame["y"] = pd.cut(frame["y"], [-1, 2, 3, 99], labels=["low", "mid", "high"])
    outcomes = {"y": bc.Outcome("categorical")}
    model = bc.Model(read_frame(frame, state="truth"), outcomes=outcomes)
    estimates = bc.fit_mle(model).summary()["estimate"].filter(like="outcome")
    expected = pd.crosstab(frame["truth"], frame["y"], normalize="index")[["mid", "high"]]
    np.testing.assert_allclose(estimates, expected.to_numpy().ravel(), atol=1e-5)


@pytest.mark.parametrize(
    ("family", "value"),
    [("gamma", 0), ("beta", 1), ("poisson", 1.5), ("binomial", 7), ("normal", np.inf)],
)
def test_value_outside_support_is_refused_by_row(family, value):
    frame = simulate_hidden(family, 5, 4)
    frame.loc[7, "y"] = value
    row = read_frame(frame, states=[0, 1]).intervals["destination_row"][5]
    with pytest.raises(
        ValueError, match=rf"'y' is {value}.* in row {row}, of subject 1 .*{family}"
    ):
        create_hidden_model(frame, family)


def test_hidden_data_need_states_and_outcomes():
    frame = simulate_hidden("normal", 5, 4)
    with pytest.raises(ValueError, match="list them in"):
        read_frame(frame)
    with pytest.raises(ValueError, match="needs outcomes="):
        bc.Model(read_frame(frame, states=[0, 1]))


def test_dropped_visits_keep_outcomes_aligned():
    frame = simulate_hidden("normal", 20, 5)
    frame.loc[[2, 5, 13], "x"] = np.nan
    outcomes = {"y": bc.Outcome("normal")}
    models = [
        bc.Model(read_frame(rows, states=[0, 1]), covariates="x", missing="drop", outcomes=outcomes)
        for rows in (frame, frame.dropna(subset="x"))
    ]
    pd.testing.assert_frame_equal(*(model.fitted_data.visit_values for model in models))


@pytest.mark.parametrize(
    ("transitions", "expected"),
    [
        (None, ["above that of 0", "above that of 1"]),
        ([(0, 1), (1, 0), (1, 2), (2, 1)], ["above that of 0"]),
        ([(0, 1), (1, 2)], []),
    ],
)
def test_only_interchangeable_states_are_ordered(transitions, expected):
    data = read_frame(simulate_hidden("normal", 5, 4), states=[0, 1, 2])
    priors = bc.Model(data, transitions, outcomes={"y": bc.Outcome("normal")}).priors["prior"]
    assert priors[priors.str.startswith("above")].tolist() == expected


def test_default_prior_does_not_depend_on_the_unit():
    frame = simulate_hidden("normal", 20, 4)
    models = [
        create_hidden_model(x, "normal") for x in (frame, frame.assign(y=9 + 1e3 * frame["y"]))
    ]
    values = np.random.default_rng(1).normal(size=(2, len(models[0].layout.names)))
    first, second = (np.diff(NumbaDensity(x).compute_log_density(values)) for x in models)
    np.testing.assert_allclose(first, second)


def test_predict_states_matches_bayes_rule():
    frame = simulate_hidden("poisson", 30, 4)
    model = create_hidden_model(frame, "poisson")
    estimate = create_estimate(model, [-1, -1.5, 0.2, -1, 1])
    a, b, second, *means = estimate.summary()["estimate"]
    generator = np.array([[-a, a], [b, -b]])
    likelihoods = create_outcome_distribution("poisson", np.array(means)).pmf([[2], [6]])
    present = ([1 - second, second] * likelihoods[0]) @ expm(1.5 * generator) * likelihoods[1]
    expected = [present @ expm(time * generator) / present.sum() for time in (0, 1, 5)]
    history = pd.DataFrame({"subject": "new", "time": [3, 4.5], "y": [2, 6]})
    for visits in (history, read_frame(history, states=[0, 1])):
        predicted = bc.predict_states(estimate, visits, times=[1, 5])
        np.testing.assert_allclose(predicted.loc["new", "probability"], np.ravel(expected))
    single = bc.predict_states(estimate, history[:1])["probability"].to_numpy()
    assert single[1] / single[0] == pytest.approx(
        second / (1 - second) * likelihoods[0, 1] / likelihoods[0, 0]
    )


def test_check_fit_rejects_the_wrong_family():
    frame = simulate_hidden("negative_binomial", 200, 8)
    right, wrong = (
        bc.check_fit(bc.fit_mle(create_hidden_model(frame, family)), random_seed=1)
        for family in ("negative_binomial", "poisson")
    )
    assert right["passed"].to_dict() == dict.fromkeys(
        ["distribution of outcomes", "outcomes by time", "dependence between outcomes"], True
    )
    assert not wrong.loc["distribution of outcomes", "passed"]


@pytest.mark.parametrize("family", ["gamma", "categorical"])
def test_simulated_outcomes_have_the_fitted_means(family):
    estimate = bc.fit_mle(create_hidden_model(simulate_hidden(family, 100, 6), family))
    visits = bc.simulate_visits(estimate.generator, range(6), subjects=3000, random_seed=1)
    means = bc.simulate_outcomes(estimate, visits, random_seed=1).groupby("state")["y"].mean()
    expected = estimate.summary()["estimate"].filter(like="outcome")[:2]
    np.testing.assert_allclose(means, expected, rtol=0.02, atol=0.01)


@pytest.mark.parametrize("fit", [bc.fit_mle, bc.sample])
@pytest.mark.parametrize("family", ["normal", "gamma"])
def test_outcome_at_a_detection_limit_is_refused(fit, family):
    frame = simulate_hidden("normal", 60, 5)
    model = create_hidden_model(frame.assign(y=np.maximum(frame["y"], 12.5)), family)
    with pytest.raises(ValueError, match="'y' has no spread in one state.* 12.5 occurs"):
        fit(model, random_seed=1)


def test_coarse_outcome_keeps_its_regular_maximum():
    frame = simulate_hidden("normal", 100, 5)
    model = create_hidden_model(frame.assign(y=3 * (frame["y"] / 3).round()), "normal")
    with pytest.warns(bc.FitWarning, match="This fit ignores such points"):
        estimates = bc.fit_mle(model).summary()["estimate"]
    np.testing.assert_allclose(estimates.filter(like="y mean"), [10, 16], atol=0.5)
