import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from scipy.linalg import expm

import bayes_ctmc as bc
from tests.cases import read_cohort
from tests.inference.estimate_cases import property_settings, tables

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@property_settings
@given(tables)
def test_counts_and_visits_have_equal_likelihoods(counts):
    moves = np.repeat(np.arange(9), np.ravel(counts))
    frame = pd.DataFrame(
        {
            "id": np.repeat(range(len(moves)), 2),
            "t": [0, 2] * len(moves),
            "state": np.c_[moves // 3, moves % 3].ravel(),
        }
    )
    visits = bc.Model(read_cohort(frame, states=range(3), exact_entry=[]))
    table = bc.Model(bc.read_counts(counts, interval=2, unit="year"))
    generator = table.state_space.create_generators(np.linspace(0.1, 0.6, 6))
    pd.testing.assert_frame_equal(visits.priors, table.priors)
    for model in (visits, table):
        assert bc.log_likelihood(model, generator) == pytest.approx(
            (counts * np.log(expm(2 * generator))).sum()
        )
