import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy.linalg import expm
from scipy.special import logsumexp

import bayes_ctmc as bc
from tests.cases import ILLNESS, cohort, read_cohort
from tests.diagnostics.predictive_cases import fit

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


def test_loo_of_counts_matches_exact_leave_one_out():
    model = bc.Model(
        bc.read_counts([[14, 6], [0, 5]], interval=1, unit="year"),
        [(0, 1)],
        rate_prior=pm.LogNormal.dist(-1, 1),
    )
    posterior, grid = fit(model, 2000), np.linspace(-7, 3, 2001)
    each = np.array([-np.exp(grid), np.log(-np.expm1(-np.exp(grid)))])
    log_likelihood = [14, 6] @ each - (grid + 1) ** 2 / 2
    exact = [14, 6] @ (logsumexp(log_likelihood) - logsumexp(log_likelihood - each, axis=1))
    ours = bc.loo(posterior)
    assert (ours.elpd, ours.n_data_points) == pytest.approx((exact, 25), abs=0.08)
    expanded = bc.compute_log_likelihood(posterior)
    assert expanded["log_likelihood/state"].shape == (2, 2000, 25)
    expected = az.loo(expanded)
    assert (expected.elpd, expected.se, expected.p) == pytest.approx(
        (ours.elpd, ours.se, ours.p), abs=0.01
    )
    assert "log_likelihood" not in posterior


def test_subjects_and_intervals_match_scipy():
    frame = cohort(15)
    posterior = fit(bc.Model(read_cohort(frame, exact_entry=[]), ILLNESS), 20)
    generator, table = (
        bc.generator(posterior).values[1, 7],
        bc.model_of(posterior).fitted_data.intervals,
    )
    expected = [
        np.log(expm(row.duration * generator)[row.origin, row.destination])
        for row in table.itertuples()
    ]
    by = {
        unit: bc.compute_log_likelihood(posterior, by=unit)["log_likelihood/state"].values[1, 7]
        for unit in ("interval", "subject")
    }
    assert by["interval"] == pytest.approx(expected)
    assert by["subject"] == pytest.approx(np.bincount(table.subject, expected))
