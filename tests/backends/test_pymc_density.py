"""bc.sample on PyMC code, against quadrature and against the same model as a bc.Model."""

import pickle

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.linalg import expm
from scipy.stats import norm

import bayes_ctmc as bc
from bayes_ctmc import decision
from bayes_ctmc.backends.pymc_density import PyMCDensity
from bayes_ctmc.core.errors import MissingCodeError
from tests.cases import ILLNESS, cohort, count_model, load_case, read_cohort

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")
OPTIONS = {"random_seed": 1, "progressbar": False}


def create_illness_generator(rates):
    return pt.zeros((*rates.shape[:-1], 3, 3))[..., [0, 0, 1, 1], [1, 2, 0, 2]].set(rates)


def create_correlated_rates(transitions):
    level = pm.Normal("level", -1.5, 1)
    return pt.exp(level + pm.Normal("deviation", 0, 0.7, shape=len(transitions)))


@pytest.fixture(scope="module")
def function_fit():
    data = read_cohort(cohort(150))
    options = {"covariates": "sex", "misclassification": {("well", "ill"): 0.02}}
    model = bc.Model(data, ILLNESS, rate_prior=create_correlated_rates, **options)
    return bc.sample(model, draws=500, **OPTIONS)


@pytest.fixture(scope="module")
def own_fit():
    data = read_cohort(cohort(150))
    dose = ((data.covariates["dose"] - 5) / 2).to_numpy()
    with pm.Model(coords={"move": ["a", "b", "c", "d"]}) as model:
        baseline = pm.LogNormal("rate", -1.5, 1, dims="move")
        slope = pm.Normal("slope", 0, 1)
        rates = baseline * pt.exp(slope * dose[:, None] * np.array([1, 0, 0, 0]))
        bc.observe("visits", create_illness_generator(rates), data)
    return bc.sample(model, draws=500, **OPTIONS)


@pytest.mark.parametrize("name", ["ring3_plateau", "ring5_decoy", "ring6_free"])
def test_own_model_meets_the_reference_rings(reference, name):
    case = load_case(reference, "posteriors.json", name)
    native, groups = count_model(case), np.unique(case["rate_groups"], return_inverse=True)[1]
    prior, size = case["prior"], case["n_states"]
    with pm.Model() as model:
        log_rates = pm.Normal(
            "x", prior["log_rate_mean"], prior["log_rate_sd"], shape=len(set(groups))
        )
        origins, destinations = np.transpose(case["transitions"]) - 1
        generator = pt.zeros((size, size))[origins, destinations].set(pt.exp(log_rates)[groups])
        bc.observe("moves", generator, native.data)
    draws = bc.sample(model, **OPTIONS).posterior["x"].values.reshape(4000, -1)
    forward, backward = np.split(np.exp(draws)[:, groups], 2, axis=1)
    is_forward = forward.sum(1) > backward.sum(1)
    assert is_forward.mean() == pytest.approx(case["p_forward"], abs=0.03)
    assert (abs(draws.mean(0) - case["log_rate_mean"]) < 0.2 * np.array(case["log_rate_sd"])).all()
    np.testing.assert_allclose(draws.std(0), case["log_rate_sd"], rtol=0.2)


@pytest.mark.parametrize("power", [1.0, 4.0])
def test_two_observed_variables_match_quadrature(power):
    tables = {"control": [[70, 30], [0, 0]], "active": [[85, 15], [0, 0]]}
    with pm.Model() as model:
        rate, ratio = pm.LogNormal("base", -1, 0.3), pm.LogNormal("ratio", 0, 0.3)
        for (name, table), scale in zip(tables.items(), [1, ratio], strict=True):
            data = bc.read_counts(table, interval=1, unit="year")
            bc.observe(name, [[0, rate * scale], [0, 0]], data)
    posterior = bc.sample(model, prior_power=power, **OPTIONS)

    x, y = np.meshgrid(np.linspace(-3, 1, 300), np.linspace(-2, 2, 300))
    log_density = power * (norm.logpdf(x, -1, 0.3) + norm.logpdf(y, 0, 0.3))
    for (survivors, deaths), hazard in zip(
        (t[0] for t in tables.values()), np.exp([x, x + y]), strict=True
    ):
        log_density += deaths * np.log(-np.expm1(-hazard)) - survivors * hazard
    expected = np.average(np.exp(x + y), weights=np.exp(log_density - log_density.max()))
    active = bc.generator(posterior, at={"observed": "active"})[..., 0, 1]
    np.testing.assert_allclose(active, posterior.posterior["base"] * posterior.posterior["ratio"])
    assert float(active.mean()) == pytest.approx(expected, rel=0.015)


def test_covariates_of_an_own_model_are_recovered(own_fit):
    assert dict(bc.model_of(own_fit).covariates) == {("well", "ill"): "dose"}
    draws = own_fit.posterior
    assert draws["rate"].dims == ("chain", "draw", "move")
    onset = bc.generator(own_fit, at={"dose": 9}).sel(from_state="well", to_state="ill")
    np.testing.assert_allclose(onset, draws["rate"][..., 0] * np.exp(2 * draws["slope"]))
    assert len(bc.verdicts(own_fit)) == 5


@pytest.mark.parametrize("shape", ["product", "factor", "nonlinear"])
def test_implied_model_has_the_likelihood_of_the_graph(shape):
    frame = cohort(40).assign(grade=lambda rows: rows["id"] % 5)
    data = read_cohort(frame)
    sex, dose, grade = (data.covariates[name].to_numpy() for name in ("sex", "dose", "grade"))
    with pm.Model() as model:
        baseline, beta = pm.LogNormal("baseline", -1.5, 1, shape=4), pm.Normal("beta", shape=5)
        effect = {
            "product": beta[0] * sex + beta[1] * sex * dose / 5,
            "factor": beta[grade],
            "nonlinear": beta[0] * pt.tanh(beta[1] * (dose - 5) / 4),
        }[shape]
        generator = create_illness_generator(baseline * pt.exp(effect)[:, None])
        errors = pm.Beta("error", 2, 20)
        matrix = [[1 - errors, errors, 0], [0.05, 0.95, 0], [0, 0, 1]]
        bc.observe("visits", generator, data, misclassification=matrix, initial=[0.7, 0.3, 0])
    density = PyMCDensity(model)
    theta = density.draw_prior(5, np.random.default_rng(3)) / 2
    (expected,) = density.graph.create_function([model.observedlogp])(theta)
    np.testing.assert_allclose(density.compute_log_likelihood(theta), expected, rtol=1e-6)


def test_function_prior_matches_the_same_native_prior():
    data = read_cohort(cohort(100))
    options = {
        "covariates": {("well", "ill"): "sex"},
        "change_points": [2],
        "shared_effects": {"period": "all"},
    }
    native = bc.sample(
        bc.Model(data, ILLNESS, rate_prior=pm.Gamma.dist(2, 5), **options), **OPTIONS
    )
    function = lambda transitions: pm.Gamma("rate", 2, 5, shape=len(transitions))
    external = bc.sample(bc.Model(data, ILLNESS, rate_prior=function, **options), **OPTIONS)
    expected, actual = (bc.verdicts(fit) for fit in (native, external))
    widths = np.log(expected["upper"] / expected["lower"])
    assert (abs(np.log(actual["median"] / expected["median"])) < 0.04 * widths).all()


@pytest.mark.parametrize("fit_name", ["function_fit", "own_fit"])
def test_results_round_trip_without_the_code(fit_name, request, tmp_path):
    posterior = request.getfixturevalue(fit_name)
    at = {"sex": 1} if fit_name == "function_fit" else {"dose": 5}
    bc.save_posterior(posterior, tmp_path / "fit.nc")
    loaded = bc.load_posterior(tmp_path / "fit.nc")
    assert loaded["posterior"].equals(posterior["posterior"])
    assert bc.verdicts(loaded).equals(bc.verdicts(posterior))
    assert bc.mode_summary(loaded).equals(bc.mode_summary(posterior))
    assert bc.loo(loaded).elpd == pytest.approx(bc.loo(posterior).elpd)
    generators = bc.generator(loaded, at=at)
    np.testing.assert_allclose(
        bc.transition_matrix(generators, 2)[0, 0], expm(2 * generators[0, 0].values)
    )
    assert "Rates and verdicts" in bc.write_report(loaded, tmp_path / "report.html").read_text()
    for fit in (loaded, pickle.loads(pickle.dumps(posterior))):
        with pytest.raises(MissingCodeError, match="not saved"):
            bc.sample(bc.model_of(fit))


def test_ambiguity_refits_with_the_code_and_says_when_it_is_missing(function_fit, tmp_path):
    def evaluate(fit):
        values = {"costs": {"ill": 1000}, "utilities": {"well": 1, "ill": 0.6}}
        strategies = {str(sex): decision.Strategy(fit, at={"sex": sex}, **values) for sex in (0, 1)}
        analysis = decision.evaluate(
            strategies, start="well", horizon=5, discount=0.03, random_seed=1
        )
        return decision.ambiguity(analysis, 20_000)

    assert "not saved" not in evaluate(function_fit).to_string()
    bc.save_posterior(function_fit, tmp_path / "fit.nc")
    notes = evaluate(bc.load_posterior(tmp_path / "fit.nc"))["note"]
    assert "not saved" in notes[20_000, "weaker prior"]


def test_arviz_compares_prior_and_posterior(own_fit):
    assert az.plot_prior_posterior(own_fit, var_names=["slope"]).viz["figure"].item().axes
    assert float(own_fit.prior["slope"].std()) == pytest.approx(1, abs=0.06)


def test_sample_refuses_unsupported_pymc_models():
    with pm.Model() as model:
        rate = pm.Exponential("x", 1)
    with pytest.raises(ValueError, match="calls bc.observe"):
        bc.sample(model)
    with model:
        data = bc.read_counts([[7, 3], [0, 0]], interval=1, unit="year")
        bc.observe("moves", [[0, rate * (1 + pm.Bernoulli("switch", 0.5))], [0, 0]], data)
    with pytest.raises(ValueError, match="discrete"):
        bc.sample(model)
    model = bc.Model(data, rate_prior=lambda transitions: pm.Exponential("x", 1, shape=3))
    with pytest.raises(ValueError, match="one rate for each of the 2"):
        bc.sample(model)
