import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


def test_posterior_expects_few_admissions_in_trial():
    study = runpy.run_path(Path(__file__).parents[2] / "models" / "cost_effectiveness.py")
    analysis = study["evaluate_arms"]()
    for arm in analysis.cost:
        assert 0 < study["count_trial_admissions"](analysis, arm) < 3
