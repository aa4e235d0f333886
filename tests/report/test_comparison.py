import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayes_ctmc as bc
from bayes_ctmc.diagnostics import cohort_loo
from bayes_ctmc.report.blocks import Table
from bayes_ctmc.report.comparison import FitComparison
from bayes_ctmc.report.options import ReportOptions

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")
DEATHS = {"control": 400, "treated": 200}


def read_deaths(count):
    table = [[1000 - count, count], [0, 0]]
    return bc.read_counts(table, interval=1, unit="year", states=["alive", "dead"])


def sample_posterior(data, **options):
    model = bc.Model(data, absorbing=["dead"], **options)
    return bc.sample(model, draws=500, chains=2, random_seed=1, progressbar=False)


@pytest.fixture(scope="module")
def models():
    data = bc.combine({arm: read_deaths(count) for arm, count in DEATHS.items()}, by="arm")
    return {"pooled": sample_posterior(data), "by arm": sample_posterior(data, covariates="arm")}


@pytest.mark.parametrize("max_smoothed", [0, 100])
def test_loo_difference_matches_likelihood_ratio(models, tmp_path, monkeypatch, max_smoothed):
    monkeypatch.setattr(cohort_loo, "MAX_SMOOTHED_SUBJECTS", max_smoothed)
    table = FitComparison(models, ReportOptions()).table
    counts = np.array(list(DEATHS.values()))
    ratio = stats.binom.logpmf(counts, 1000, counts / 1000) - stats.binom.logpmf(counts, 1000, 0.3)
    assert table.index.tolist() == ["by arm", "pooled"]
    assert table.loc["pooled", "elpd_difference"] == pytest.approx(1 - ratio.sum(), abs=0.5)
    assert table["p_loo"].tolist() == pytest.approx([2, 1], rel=0.25)
    assert "by arm predicts best." in bc.write_report(models, tmp_path / "r.html").read_text()


def test_arm_covariate_is_contrasted_by_default(models):
    options = ReportOptions(horizon=1, reference="treated")
    contexts = FitComparison(models, options).contexts
    table = contexts["by arm"].contrasts.table.sort_index()
    row = table.loc["probability after 1 year", "control − treated"]
    expected = stats.norm(0.2, np.sqrt((0.24 + 0.16) / 1000)).ppf([0.5, 0.025, 0.975])
    assert row.loc["dead"].tolist() == pytest.approx(expected, abs=0.006)
    assert contexts["pooled"].contrasts is None


def test_fits_of_other_data_and_models_are_not_ranked(models):
    fits = {"all": models["by arm"], "control": sample_posterior(read_deaths(400))}
    comparison = FitComparison(fits, ReportOptions())
    assert "elpd" not in comparison.table and comparison.contrasts is None
    assert "different observations" in comparison.describe_ranking().text


def test_life_expectancy_follows_rates_that_change_with_age(tmp_path):
    rows = []
    for age, death_count in {60: 100, 70: 500}.items():
        for index in range(1000):
            state = "dead" if index < death_count else "alive"
            rows += [(f"{age}-{index}", age, "alive"), (f"{age}-{index}", age + 10, state)]
    frame = pd.DataFrame(rows, columns=["id", "age", "state"])
    data = bc.read_visits(frame, subject="id", time="age", state="state", unit="year")
    posterior = sample_posterior(data, change_points=[70])
    table = FitComparison({"": posterior}, ReportOptions()).contexts[""].life_expectancies.table
    early, late = -np.log([0.9, 0.5]) / 10
    survival = np.exp(-early * np.array([10, 5]))
    assert table.index.unique("age").tolist() == [60, 65]
    assert table["median"].tolist() == pytest.approx((1 - survival) / early + survival / late, 0.02)
    assert (
        "Rates against time or age" in bc.write_report(posterior, tmp_path / "r.html").read_text()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"profiles": "sex"}, "covariates are"),
        ({"profiles": {"a": {"arm": "control"}}}, "two or more"),
        ({"reference": "placebo"}, "must be one of"),
        ({"start": "well"}, "must be one of"),
        ({"ages": ["old"]}, "finite numbers"),
    ],
)
def test_invalid_option_is_rejected(models, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        bc.write_report(models["by arm"], tmp_path / "r.html", **options)


def test_bound_near_one_keeps_its_side():
    table = Table.from_frame(pd.DataFrame({"lower": [1.0004, 0.9996]}), "")
    assert [row[1] for row in table.rows] == ["1.0004", "0.9996"]
