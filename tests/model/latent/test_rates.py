"""Semi-Markov stays and heterogeneity, against closed forms and numerical integrals."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.linalg import expm

import bayes_ctmc as bc
from bayes_ctmc import decision
from bayes_ctmc.backends.numba_density import NumbaDensity
from bayes_ctmc.diagnostics.forecasts import Forecaster
from bayes_ctmc.diagnostics.identifiability.likelihood_surface import LikelihoodSurface
from bayes_ctmc.model.parameters import Role
from benchmarks.latent_cohorts import create_stay_sampler, simulate_states

from .cases import RATES, assert_gradient_matches, create_estimate, get_parameters, read_frame

DISTRIBUTIONS = {"weibull": stats.weibull_min, "gamma": stats.gamma}
TIMES = np.array([0.2, 1, 2, 4, 8])


def simulate_cohort(subject_count=15):
    rates = np.tile(RATES, (subject_count, 1, 1))
    return simulate_states(rates, np.arange(4), np.random.default_rng(1))


def create_stay_estimate(family, shape, **options):
    """Return a stay with mean 2.5, which ends in state 1 or, a quarter of the time, in state 2."""
    data = bc.read_counts([[5, 3, 1], [0, 0, 0], [0, 0, 0]], interval=1, unit="year")
    model = bc.Model(data, [(0, 1), (0, 2)], sojourn={0: family}, **options)
    value = model.layout.blocks[Role.SOJOURN].compute_values(np.array([shape]))
    distribution = DISTRIBUTIONS[family](shape, scale=2.5 / DISTRIBUTIONS[family].mean(shape))
    return create_estimate(model, [*np.log([0.3, 0.1]), *value]), distribution


@pytest.mark.parametrize(
    ("family", "shape"),
    [("weibull", 0.5), ("weibull", 1.0), ("weibull", 1.8), ("gamma", 0.4), ("gamma", 4.0)],
)
def test_phases_approximate_the_stay_and_its_residual(family, shape):
    estimate, distribution = create_stay_estimate(family, shape)
    entered = bc.generator(estimate, initial_phase="first")
    tolerance = 1e-12 if shape == 1 else 0.01
    np.testing.assert_allclose(
        bc.survival(entered, TIMES, start=0), distribution.sf(TIMES), atol=tolerance
    )
    residual = [integrate.quad(distribution.sf, time, np.inf)[0] / 2.5 for time in TIMES]
    np.testing.assert_allclose(bc.survival(estimate.generator, TIMES, start=0), residual, atol=0.01)
    assert float(bc.mean_stay(estimate.generator)[0]) == pytest.approx(2.5)
    np.testing.assert_allclose(bc.next_state_probabilities(entered)[0], [0, 0.75, 0.25])
    quantiles = bc.compute_stay_quantiles(estimate.generator, [0.3, 0.9]).sel(state=0)
    np.testing.assert_allclose(bc.survival(entered, quantiles, start=0), [0.7, 0.1], atol=2e-4)
    hazard = bc.compute_stay_hazards(entered, 2.0).sel(state=0)
    assert float(hazard) == pytest.approx(distribution.pdf(2) / distribution.sf(2), rel=0.06)
    probabilities = bc.transition_matrix(estimate.generator, 1)[0]
    density = NumbaDensity(estimate.model)
    assert density.compute_log_likelihood(estimate.values) == pytest.approx(
        np.log(probabilities.values) @ [5, 3, 1]
    )


def read_regular_stays(shape):
    rng = np.random.default_rng(1)
    stays = {0: create_stay_sampler("weibull", shape, rng)}
    frame = simulate_states(np.tile([[0, 0.4], [0, 0]], (400, 1, 1)), np.arange(6), rng, stays)
    options = {"sojourn": {0: "weibull"}, "initial_phase": "first"}
    return bc.Model(read_frame(frame, state="state"), [(0, 1)], **options)


def test_regular_stays_get_more_phases():
    estimate = bc.fit_mle(read_regular_stays(3.0))
    assert estimate.generator.sizes["from_state"] == 17
    assert estimate.summary()["estimate"].tolist() == pytest.approx([0.4, 3.0], rel=0.1)


def test_shape_at_its_limit_is_reported():
    with pytest.warns(bc.FitWarning) as caught:
        bc.fit_mle(read_regular_stays(12.0))
    assert "'weibull shape: 0' presses on 5" in str(caught[0].message)


def test_decision_totals_match_integrals_of_the_stay():
    estimate, distribution = create_stay_estimate("gamma", 3.0, initial_phase="first")
    strategies = {
        name: decision.Strategy(
            estimate, utilities={0: 1}, transition_costs={(0, 2): 100}, hazard_ratios=ratios
        )
        for name, ratios in (("usual", None), ("blocked", {(0, 2): 0.0}))
    }
    analysis = decision.evaluate(strategies, horizon=3, discount=0, start=0, draws=1)
    expected = integrate.quad(distribution.sf, 0, 3)[0]
    assert analysis.effect["usual"].item() == pytest.approx(expected, rel=2e-3)
    assert analysis.cost["usual"].item() == pytest.approx(25 * distribution.cdf(3), rel=3e-3)
    assert analysis.cost["blocked"].item() == 0
    with pytest.raises(ValueError, match="no one matrix"):
        analysis.generator("usual")
    mortality = decision.Mortality(age=60, state="dead", rates={60: 0.2}, ratios={1: 0, 2: 0})
    analysis = decision.evaluate(
        strategies, horizon=3, discount=0, start=0, draws=1, mortality=mortality
    )
    expected = integrate.quad(lambda time: distribution.sf(time) * np.exp(-0.2 * time), 0, 3)[0]
    assert analysis.effect["usual"].item() == pytest.approx(expected, rel=2e-3)


def compute_subject_likelihoods(frame, a, b):
    states = frame["state"].to_numpy().reshape(-1, 4)
    return expm([[-a, a], [b, -b]])[states[:, :-1], states[:, 1:]].prod(1)


def test_frailty_matches_adaptive_quadrature():
    frame = simulate_cohort()
    model = bc.Model(read_frame(frame, state="state"), frailty=True)
    values = np.array([-1, -1.4, 0.6])
    a, b, sd = get_parameters(model, values)

    def compute_integrand(z):
        return stats.norm.pdf(z) * compute_subject_likelihoods(frame, *np.exp(sd * z) * np.r_[a, b])

    expected = np.log(integrate.quad_vec(compute_integrand, -8, 8, epsrel=1e-7)[0]).sum()
    assert NumbaDensity(model).compute_log_likelihood(values) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("classes", [2, 3, "mover-stayer"])
def test_classes_match_the_mixture(classes):
    frame = simulate_cohort()
    model = bc.Model(read_frame(frame, state="state"), classes=classes)
    values = np.random.default_rng(3).normal(-0.5, 0.7, len(model.layout.names))
    parameters = get_parameters(model, values)
    weights = parameters.filter(like="probability").to_numpy()
    weights = np.r_[1 - weights.sum(), weights]
    ratios = np.zeros(2) if classes == "mover-stayer" else parameters.filter(like="ratio")
    ratios = np.r_[1, 1, ratios].reshape(-1, 2)
    assert (np.diff(ratios.prod(1)) < 0).all()
    rates = parameters.to_numpy()[:2] * ratios
    joint = weights * np.transpose([compute_subject_likelihoods(frame, *x) for x in rates])
    log_likelihood = NumbaDensity(model).compute_log_likelihood(values)
    assert log_likelihood == pytest.approx(np.log(joint.sum(1)).sum())
    estimate = create_estimate(model, values)
    probabilities = bc.compute_class_probabilities(estimate)
    np.testing.assert_allclose(probabilities, joint / joint.sum(1, keepdims=True), atol=1e-12)
    expected = np.tensordot(weights, [expm([[-a, a], [b, -b]]) for a, b in 2 * rates], 1)
    np.testing.assert_allclose(bc.transition_matrix(estimate.generator, 2), expected)
    counts = bc.simulate_counts(estimate.generator, 20_000, 2, random_seed=1)
    np.testing.assert_allclose(counts / 20_000, expected, atol=0.012)


def test_likelihood_surface_has_the_class_ratios_as_coordinates():
    model = bc.Model(read_frame(simulate_cohort(), state="state"), classes=3)
    surface = LikelihoodSurface(model, np.zeros(0))
    values = np.random.default_rng(3).normal(-0.5, 0.7, len(model.layout.names))
    position = surface.to_position(values)
    np.testing.assert_allclose(position[4:], np.log(get_parameters(model, values)[4:]))
    np.testing.assert_allclose(surface.to_values(position), values)
    steps = 1e-6 * np.eye(len(values))
    above, below = surface.compute_log_likelihood(np.array([position + steps, position - steps]))
    np.testing.assert_allclose(surface.evaluate(position)[1], (above - below) / 2e-6, atol=1e-6)


def create_combined_model(**options):
    rng = np.random.default_rng(1)
    generator = [[-0.5, 0.4, 0.1], [0.3, -0.6, 0.3], [0, 0, 0]]
    frame = bc.simulate_visits(generator, range(5), subjects=30, exact_entry=[2], random_seed=1)
    frame["y"] = rng.normal(frame["state"])
    frame["x"] = frame["subject"] % 2
    frame.loc[(frame["state"] < 2) & (rng.random(len(frame)) < 0.3), "state"] = 9
    data = read_frame(frame, state="state", censored={9: [0, 1]}, exact_entry=[2])
    options |= {"covariates": "x", "change_points": [1.5, 1.8], "misclassification": [(0, 1)]}
    return bc.Model(data, **options)


def test_latent_kernel_matches_the_fused_kernel():
    model = create_combined_model()
    values = np.random.default_rng(1).normal(-0.5, 0.5, len(model.layout.names))
    np.testing.assert_allclose(
        model.latent_likelihood.compute_by_interval(values),
        model.compute_interval_log_likelihoods(values),
        atol=1e-12,
    )


def test_forecast_of_each_visit_is_its_likelihood():
    options = {"sojourn": {0: bc.Coxian(2)}, "classes": 2, "misclassification_covariates": "x"}
    model = create_combined_model(**options)
    values = np.random.default_rng(1).normal(-0.3, 0.3, len(model.layout.names))
    forecaster = Forecaster(model, None)
    forecast = forecaster.compute_mean_forecast(values[None])
    shown = model.likelihood.membership[forecaster.table["destination"]]
    is_visit = forecaster.is_visit
    np.testing.assert_allclose(
        np.log((forecast.probabilities * shown).sum(1)[is_visit]) - forecast.hazards[is_visit],
        model.compute_interval_log_likelihoods(values)[is_visit],
    )


def test_gradient_with_every_option():
    model = create_combined_model(
        outcomes={"y": bc.Outcome("student_t", covariates="x")},
        misclassification_covariates="x",
        initial_covariates="x",
        sojourn={0: "weibull", 1: bc.Coxian(2)},
        classes=2,
        frailty=True,
        frailty_nodes=5,
    )
    values = np.random.default_rng(1).normal(-0.3, 0.3, len(model.layout.names))
    assert_gradient_matches(NumbaDensity(model), values)
    assert bc.ModelSpec.from_toml(model.to_toml()) == model.spec


def test_decoding_sums_over_states_at_change_points():
    frame = pd.DataFrame({"subject": 1, "time": [0, 2, 3], "state": [0, 9, 9]})
    frame = pd.concat([frame, frame.assign(subject=2, state=[0, 1, 2])])
    data = read_frame(frame, state="state", states=[0, 1, 2], censored={9: [0, 1, 2]})
    model = bc.Model(data, change_points=[0.7, 1.2])
    for values in np.random.default_rng(1).normal(-0.5, 1, (10, len(model.layout.names))):
        estimate = create_estimate(model, values)
        first = bc.transition_matrix(estimate.generator, 2).values[0]
        second = expm(estimate.generator.values[-1])
        expected = np.unravel_index((first[:, None] * second).argmax(), (3, 3))
        assert bc.decode_states(estimate).loc[1, "state"].tolist() == [0, *expected]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sojourn": {0: "lognormal"}}, "must be 'weibull'"),
        ({"sojourn": "weibull"}, "dict by state"),
        ({"initial_phase": "last"}, "initial_phase must be"),
        ({"classes": 0}, "classes must be"),
        ({"frailty": "gamma"}, "True or False"),
        ({"frailty_nodes": 9}, "needs frailty=True"),
        ({"initial_covariates": "time"}, "no estimated probability"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        bc.Model(read_frame(simulate_cohort(), state="state"), **options)


def test_mean_of_latent_generators_is_refused():
    model = bc.Model(read_frame(simulate_cohort(), state="state"), classes=2)
    generators = bc.generator(bc.sample_prior(model, draws=5, random_seed=1))
    with pytest.raises(ValueError, match="Compute the quantity first"):
        bc.mean_stay(generators.mean(("chain", "draw")))


def test_markov_only_functions_refuse_extensions():
    model = bc.Model(read_frame(simulate_cohort(), state="state"), frailty=True)
    for function in (bc.fit_em, bc.fit_discrete, bc.Model.to_pymc):
        with pytest.raises(ValueError, match="does not cover frailty="):
            function(model)
