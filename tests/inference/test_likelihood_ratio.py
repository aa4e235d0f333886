import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2, chi2_contingency

import bayes_ctmc as bc

ROWS = [(0, 0, 80, 0), (0, 1, 20, 0), (0, 0, 65, 1), (0, 1, 35, 1)]
FRAME = pd.DataFrame(ROWS, columns=["from", "to", "count", "x"])
TABLE = [[60, 25, 15], [0, 70, 30], [0, 0, 0]]


def fit_counts(counts, **options):
    return bc.fit_mle(bc.Model(bc.read_counts(counts, interval=1, unit="year"), **options))


def test_covariate_test_and_aic_match_contingency_table():
    reduced = fit_counts(FRAME, absorbing=[1])
    full = fit_counts(FRAME, absorbing=[1], covariates="x")
    expected = chi2_contingency([[80, 20], [65, 35]], correction=False, lambda_="log-likelihood")
    result = bc.compute_likelihood_ratio_test(reduced, full)
    assert (result.statistic, result.p_value) == pytest.approx(expected[:2], rel=1e-5)
    assert reduced.aic == pytest.approx(2 - 2 * (145 * np.log(0.725) + 55 * np.log(0.275)))
    assert reduced.aic - full.aic == pytest.approx(expected.statistic - 2, rel=1e-5)


def test_added_transition_halves_p_value():
    reduced = fit_counts(TABLE, transitions=[(0, 1), (1, 2)])
    full = fit_counts(TABLE, transitions=[(0, 1), (1, 2), (0, 2)])
    result = bc.compute_likelihood_ratio_test(reduced, full)
    assert result.p_value == pytest.approx(chi2.sf(result.statistic, 1) / 2)
    assert 0 < result.p_value < 0.05


@pytest.mark.filterwarnings("ignore:The likelihood has no finite maximum")
def test_models_that_cannot_be_compared_are_rejected():
    reduced = fit_counts(FRAME, absorbing=[1])
    full = fit_counts(FRAME, absorbing=[1], covariates="x")
    with pytest.raises(ValueError, match="smaller model first"):
        bc.compute_likelihood_ratio_test(full, reduced)
    with pytest.raises(ValueError, match="different observations"):
        bc.compute_likelihood_ratio_test(fit_counts(FRAME[:3], absorbing=[1]), full)
    direct = fit_counts(TABLE, transitions=[(0, 1), (1, 2), (0, 2)])
    reversible = fit_counts(TABLE, transitions=[(0, 1), (1, 2), (1, 0), (2, 1)])
    with pytest.raises(ValueError, match=r"only reduced has the transitions \[\(0, 2\)\]"):
        bc.compute_likelihood_ratio_test(direct, reversible)
