import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayes_ctmc as bc
from bayes_ctmc.diagnostics.fit_checks.cells import Cells, run_deviance_test
from benchmarks.fit_checks import CORRECT_MODELS, WRONG_MODELS, simulate_yearly_tables
from tests.cases import msm_model

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


def check_model(model):
    return bc.check_fit(bc.fit_laplace(model, random_seed=1), draws=10, random_seed=1)


@pytest.mark.parametrize("scenario", CORRECT_MODELS)
def test_correct_model_passes(scenario):
    checks = check_model(CORRECT_MODELS[scenario](np.random.default_rng(0)))
    assert len(checks) >= 4
    assert checks["passed"].all()
    assert (checks["remedy"] == "").all()


@pytest.mark.parametrize(
    ("scenario", "check", "option"),
    [
        ("omitted_change_point", "counts by time", "change_points="),
        ("omitted_change_point", "survival", "change_points="),
        ("two_horizons", "counts by table", "covariates="),
        ("two_horizons", "counts by interval length", "change_points="),
        ("stayers", "subjects who never move", "covariates="),
        ("weibull_4", "prevalence", "change_points="),
        ("weibull_0.5", "dependence on earlier states", "covariates="),
        ("common_shock", "overdispersion between tables", "pooling="),
    ],
)
def test_wrong_model_fails_and_names_option(scenario, check, option):
    checks = check_model(WRONG_MODELS[scenario](np.random.default_rng(0)))
    assert not checks.loc[check, "passed"]
    assert option in checks.loc[check, "remedy"]


def test_pooling_removes_overdispersion():
    model = simulate_yearly_tables(np.random.default_rng(0), 0.35, pooling="year")
    assert check_model(model)["passed"].all()


def test_nonlinear_effect_fails_by_covariate():
    tables = [
        bc.read_counts([[1000 - deaths, deaths], [0, 0]], interval=1, unit="year").assign_constants(
            {"dose": dose}
        )
        for dose, deaths in enumerate([100, 300, 100])
    ]
    checks = check_model(bc.Model(bc.combine(tables), [(0, 1)], covariates="dose"))
    assert not checks.loc["counts by covariate", "passed"]
    assert checks.loc["counts by covariate", "detail"].startswith("dose 1, from 0, to 1: 300 obs")


@pytest.mark.parametrize(
    ("counts", "options", "is_embeddable"),
    [
        ([[30, 70], [80, 20]], {}, False),
        ([[90, 10], [40, 60]], {"shared_rates": [[(0, 1), (1, 0)]]}, True),
    ],
)
def test_embeddability_is_independent_of_model_constraints(counts, options, is_embeddable):
    checks = check_model(bc.Model(bc.read_counts(counts, interval=1, unit="year"), **options))
    assert not checks.loc["counts by transition", "passed"]
    assert checks.loc["embeddability", "passed"] == is_embeddable


@pytest.mark.parametrize("name", ["cav_panel", "cav_exact_death", "cav_covariates"])
def test_cav_fails_with_constant_rates(reference, name):
    assert not check_model(msm_model(reference, name)[1])["passed"].all()


def test_deviance_test_matches_g_test():
    observed, expected = np.array([[330.0, 290, 380]]), np.array([[300.0, 300, 400]])
    cells = Cells(observed, expected, "abc", is_multinomial=True, row_labels=["all"])
    outcome = run_deviance_test([cells], np.random.default_rng(0))
    g_test = stats.power_divergence(observed[0], expected[0], lambda_="log-likelihood")
    assert outcome.p_value == pytest.approx(g_test.pvalue, abs=0.03)


def test_invalid_significance_level_raises():
    with pytest.raises(ValueError, match="significance_level must be between 0 and 1; got 5"):
        bc.check_fit(None, significance_level=5)


@pytest.mark.parametrize("exact_times", [False, True])
@pytest.mark.parametrize(("late_rates", "passes"), [([0.02, 0.1], False), ([0.1, 0.02], True)])
def test_survival_check_separates_absorbing_states(exact_times, late_rates, passes):
    states = ["alive", "first", "second"]
    early, late = (
        bc.as_generator([[-0.12, *rates], [0, 0, 0], [0, 0, 0]], states, "year")
        for rates in ([0.1, 0.02], late_rates)
    )
    truth = bc.piecewise_generator([early, late], [0, 3])
    simulate = bc.simulate_paths if exact_times else bc.simulate_visits
    frame = simulate(truth, 6 if exact_times else range(7), subjects=500, random_seed=1)
    visits = bc.read_visits(
        frame, subject="subject", time="time", state="state", unit="year",
        states=states, exact_times=exact_times,
    )  # fmt: skip
    checks = bc.check_fit(bc.fit_mle(bc.Model(visits, absorbing=states[1:])), random_seed=1)
    assert checks.loc["survival", "passed"] == passes


@pytest.mark.parametrize("is_long", [False, True])
def test_tables_with_equal_times_are_checked_separately(is_long):
    options = {"interval": 1, "unit": "year"}
    deaths = [50, 100, 200]
    if is_long:
        rows = [(x, 0, to, count) for x in deaths for to, count in enumerate([1000 - x, x])]
        data = bc.read_counts(pd.DataFrame(rows, columns=["site", "from", "to", "n"]), **options)
    else:
        data = bc.combine([bc.read_counts([[1000 - x, x], [0, 0]], **options) for x in deaths])
    checks = check_model(bc.Model(data, [(0, 1)]))
    assert checks.loc["counts by transition", "passed"]
    assert not checks.loc["overdispersion between tables", "passed"]
    assert "table with length 1.0, number 3" in checks.loc["counts by table", "detail"]


@pytest.mark.parametrize("factor", [1, 3])
def test_prevalence_is_checked_with_exact_times(factor):
    early = bc.as_generator([[-0.25, 0.2, 0.05], [0.2, -0.4, 0.2], [0, 0, 0]])
    late = bc.as_generator(early.values * [[factor], [1], [1]])
    paths = bc.simulate_paths(
        bc.piecewise_generator([early, late], [0, 3]), 6, subjects=800, random_seed=1
    )
    columns = {"subject": "subject", "time": "time", "state": "state"}
    data = bc.read_visits(paths, **columns, unit="year", exact_times=True)
    assert check_model(bc.Model(data, absorbing=[2])).loc["prevalence", "passed"] == (factor == 1)
