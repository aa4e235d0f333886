import numpy as np
import pytest
from scipy import stats

import bayes_ctmc as bc
from tests.cases import ILLNESS, cohort, read_cohort


@pytest.fixture(scope="module", params=[["dead"], []], ids=["exact deaths", "deaths at visits"])
def frame_and_estimate(request):
    frame = cohort(subjects=300)
    model = bc.Model(read_cohort(frame, exact_entry=request.param), ILLNESS)
    return frame, bc.fit_mle(model, random_seed=1)


def test_observed_survival_matches_scipy_kaplan_meier(frame_and_estimate):
    frame, estimate = frame_and_estimate
    table = bc.predictive_survival(estimate, random_seed=1)
    last = frame.groupby("id").last()
    sample = stats.CensoredData.right_censored(last["t"], last["state"] != "dead")
    assert table.index[-1] == pytest.approx(frame["t"].max())
    assert table["observed"].to_numpy() == pytest.approx(
        stats.ecdf(sample).sf.evaluate(table.index.to_numpy())
    )
    assert bc.plots.survival(table).axes[0].get_xlim()[1] >= frame["t"].max()


def test_prevalence_sums_to_one_until_end_of_follow_up(frame_and_estimate):
    frame, estimate = frame_and_estimate
    table = bc.predictive_prevalence(estimate, random_seed=1)
    totals = table.groupby("time")[["observed", "expected"]].sum()
    assert totals.index[-1] == pytest.approx(frame["t"].max())
    assert totals.to_numpy() == pytest.approx(np.ones(totals.shape))
