import numpy as np
import pymc as pm
import pytest
from scipy.linalg import expm
from scipy.optimize import minimize

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from bayes_ctmc.inference.mode_search import search
from bayes_ctmc.model.likelihood import panel_likelihood
from benchmarks.workloads import create_covariate_model
from tests.inference.sampling_cases import create_ring, create_two_rate_generator

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")
GROUPS = create_ring(6)
COUNTS = np.round(6000 * expm(create_two_rate_generator(6, GROUPS, (3.9, 0.5))))


@pytest.fixture(scope="module")
def model():
    data = bc.read_counts(COUNTS, interval=1, unit="year")
    return bc.Model(
        data, [*GROUPS[0], *GROUPS[1]], shared_rates=GROUPS, rate_prior=pm.LogNormal.dist(0, 1.5)
    )


def compute_loss(log_rates):
    matrix = expm(create_two_rate_generator(6, GROUPS, np.exp(log_rates)))
    return (log_rates**2).sum() / 4.5 - (COUNTS * np.log(matrix)).sum()


@pytest.mark.parametrize("seed", range(5))
def test_search_finds_the_optima_of_scipy(model, seed):
    result = search.find_optima(NumbaDensity(model), np.random.default_rng(seed))
    values = np.array([optimum.values for optimum in result.optima])
    assert result.problems == []
    for start in ([3.9, 0.5], [0.5, 3.9]):
        expected = minimize(compute_loss, np.log(start), method="Nelder-Mead").x
        assert abs(values - expected).max(1).min() < 2e-3


@pytest.mark.parametrize("fit", [bc.sample, bc.fit_laplace, bc.fit_mle, bc.fit_em])
@pytest.mark.parametrize(
    ("limit", "message"),
    [("MAX_STARTS", "still finding optima"), ("MAX_OPTIMA", "Only the 1 optima")],
)
def test_search_limits_are_reported(model, monkeypatch, fit, limit, message):
    monkeypatch.setattr(search, limit, 1)
    with pytest.warns(bc.FitWarning, match=message):
        fit(model, random_seed=0)


def test_refinement_on_all_data_reports_its_progress(monkeypatch):
    monkeypatch.setattr(panel_likelihood, "SEGMENTS_PER_TERM", 100)
    model = create_covariate_model([(0, 1), (1, 0)], 400, 3, np.random.default_rng(0))
    stages = {}
    search.find_optima(
        NumbaDensity(model),
        np.random.default_rng(0),
        lambda stage: stages.setdefault(stage, []).append,
    )
    fractions = stages["Refining modes on all data"]
    assert fractions == sorted(fractions)
    assert fractions[0] < 0.1 < 0.7 < fractions[-1] < 1
