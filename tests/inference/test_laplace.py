import json

import numpy as np
import pytest

import bayes_ctmc as bc
from tests.cases import count_model, load_case
from tests.inference.sampling_cases import TABLE, fit, get_log_rates

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


def test_laplace_matches_nuts_when_no_problem_is_reported():
    model = bc.Model(bc.read_counts(np.multiply(TABLE, 100), interval=1, unit="year"))
    fast, slow = bc.fit_laplace(model, draws=4000, random_seed=1), get_log_rates(fit(model))
    assert json.loads(fast.attrs["problems"]) == []
    assert get_log_rates(fast).mean(0) == pytest.approx(slow.mean(0), abs=0.1 * slow.std(0).min())
    assert get_log_rates(fast).std(0) == pytest.approx(slow.std(0), rel=0.06)
    assert bc.generator(fast).dims == ("chain", "draw", "from_state", "to_state")


def test_laplace_weights_modes_and_reports_failure(reference):
    case = load_case(reference, "posteriors.json", "ring4_aliased")
    logs = get_log_rates(bc.fit_laplace(count_model(case), draws=4000, random_seed=1))
    assert (logs[:, 0] > logs[:, 1]).mean() == pytest.approx(case["p_forward"], abs=0.03)
    with pytest.warns(bc.FitWarning, match="cannot be trusted"):
        bc.fit_laplace(bc.Model(bc.load_asthma("Seretide"), absorbing=["TF"]), random_seed=1)
