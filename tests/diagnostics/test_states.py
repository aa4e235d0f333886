import pandas as pd
import pytest

import bayes_ctmc as bc
from tests.cases import ILLNESS, read_cohort
from tests.diagnostics.predictive_cases import ERRORS, simulate_frame

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


def test_state_probabilities_are_calibrated():
    frame = simulate_frame(exact_entry=["dead"], misclassification=ERRORS)
    model = bc.Model(
        read_cohort(frame), ILLNESS, misclassification=[ILLNESS[0], ILLNESS[2]], initial={"well": 1}
    )
    result = bc.state_probabilities(bc.fit_mle(model))
    assert result.index.get_level_values("time").to_numpy() == pytest.approx(frame.t.to_numpy())
    by_chance = pd.DataFrame(
        {"chance": result["ill"].to_numpy(), "ill": frame.hidden_state == "ill"}
    )
    means = by_chance.groupby(pd.cut(by_chance.chance, [-1, 0.1, 0.9, 2]), observed=True).mean()
    assert means.ill.to_numpy() == pytest.approx(means.chance.to_numpy(), abs=0.07)
