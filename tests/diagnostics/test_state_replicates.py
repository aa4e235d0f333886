"""Replicated states, against SciPy's matrix exponential."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm

import bayes_ctmc as bc
from bayes_ctmc.diagnostics.forecasts import Forecaster
from bayes_ctmc.diagnostics.state_replicates import replicate_states

TRANSITIONS = [(0, 1), (0, 2), (1, 0), (1, 2)]


@pytest.mark.parametrize("exact_entry", [[], [2]])
@pytest.mark.parametrize(
    "rates",
    [[0.6, 0.2, 0.3, 0.5], [90, 0.2, 30, 0.5], [0.6, 3, 0.3, 3]],
    ids=["slow", "fast", "rare survival"],
)
def test_frequencies_match_the_transition_matrix(rates, exact_entry):
    rng = np.random.default_rng(0)
    count = 2400
    origins, treated = rng.integers(2, size=(2, count))
    durations = rng.choice([0.5, 1.5], count)
    frame = pd.DataFrame(
        {
            "subject": np.repeat(np.arange(count), 2),
            "time": np.c_[np.zeros(count), durations].ravel(),
            "state": np.c_[origins, rng.choice(3, count, p=[0.47, 0.47, 0.06])].ravel(),
            "treated": np.repeat(treated, 2),
        }
    )
    columns = {name: name for name in ("subject", "time", "state")}
    data = bc.read_visits(frame, **columns, unit="year", exact_entry=exact_entry)
    model = bc.Model(data, TRANSITIONS, covariates={(0, 1): "treated"})
    forecaster = Forecaster(model, None)
    visits = np.flatnonzero(forecaster.is_visit)
    value_rows = np.tile([*np.log(rates), 1.0], (40, 1))
    states = np.array(list(replicate_states(forecaster, visits, value_rows, rng)))
    cells = pd.DataFrame({"origin": origins, "treated": treated, "time": durations}).take(visits)
    for (origin, level, duration), rows in cells.groupby(list(cells)).indices.items():
        generator = np.zeros((3, 3))
        generator[*np.transpose(TRANSITIONS)] = rates
        generator[0, 1] *= np.exp(level - treated.mean())
        expected = expm((generator - np.diag(generator.sum(1))) * duration)[origin]
        expected[exact_entry] = 0
        frequencies = np.bincount(states[:, rows].ravel(), minlength=3) / states[:, rows].size
        np.testing.assert_allclose(frequencies, expected / expected.sum(), atol=0.018)
