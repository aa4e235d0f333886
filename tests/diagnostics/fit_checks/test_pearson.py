import numpy as np
import pytest
from scipy import stats

import bayes_ctmc as bc
from bayes_ctmc.diagnostics.fit_checks.pearson import compute_weighted_chi2_tail
from tests.cases import ILLNESS, cohort, load_case, read_cohort


@pytest.mark.parametrize("name", ["example1_pearson", "psor_pearson"])
def test_pearson_test_matches_reference(reference, name):
    case = load_case(reference, "msm_extended.json", name)
    model = bc.Model(
        bc.read_visits(reference / case["file"], **case["columns"], unit="year"),
        [tuple(pair) for pair in case["transitions"]],
        covariates=" + ".join(case["covariates"]) or None,
    )
    groups = {f"{kind}_groups": count for kind, count in case["pearson_groups"].items()}
    result = bc.compute_pearson_test(bc.fit_mle(model, random_seed=1), **groups)
    expected = case["mle"]["pearson"]
    assert result.statistic == pytest.approx(expected["statistic"], rel=1e-5)
    assert result.p_value == pytest.approx(expected["independent_p"], abs=1e-5)


def test_count_tables_match_chi_squared_test():
    counts = np.array([[900, 100], [780, 220]])
    tables = [
        bc.read_counts([row, [0, 0]], interval=length, unit="year")
        for row, length in zip(counts, (1, 2), strict=True)
    ]
    estimate = bc.fit_mle(bc.Model(bc.combine(tables), [(0, 1)]), random_seed=1)
    survival = np.exp(estimate.generator.values[0, 0] * np.array([1, 2]))
    fitted = 1000 * np.c_[survival, 1 - survival]
    expected = stats.chisquare(counts.ravel(), fitted.ravel(), ddof=2)
    result = bc.compute_pearson_test(estimate)
    assert (result.statistic, result.p_value) == pytest.approx(tuple(expected), rel=1e-5)


@pytest.mark.parametrize("statistic", [0.01, 1.0, 8.0, 25.0])
def test_weighted_tail_matches_sum_of_exponentials(statistic):
    expected = (np.exp(-statistic / 2) - 0.25 * np.exp(-statistic / 0.5)) / 0.75
    tail = compute_weighted_chi2_tail(statistic, np.array([1, 1, 0.25, 0.25]))
    assert tail == pytest.approx(expected, abs=1e-7)


def test_exact_deaths_are_unsupported():
    estimate = bc.fit_mle(bc.Model(read_cohort(cohort()), ILLNESS), random_seed=1)
    with pytest.raises(ValueError, match=r"does not support exact_entry=.*bc\.check_fit"):
        bc.compute_pearson_test(estimate)
