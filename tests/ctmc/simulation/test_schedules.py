import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_ctmc as bc
from tests.ctmc.cases import Q


def test_schedule_is_matched_by_subject():
    rates = xr.concat([0 * Q, 1e6 * Q], pd.Index(["still", "fast"], name="subject"))
    schedule = pd.DataFrame(
        {
            "subject": ["fast", "still", "fast", "still"],
            "time": [2, 0, 1, 5],
            "age": [52, 30, 51, 35],
        }
    ).assign(state=["well", "ill", "well", None])
    visits = bc.simulate_visits(rates, schedule, exact_entry="dead", random_seed=6)
    assert visits.round(3).values.tolist() == [
        ["fast", 1, "well", 51],
        ["fast", 1, "dead", 51],
        ["still", 0, "ill", 30],
        ["still", 5, "ill", 35],
    ]
    ragged = bc.simulate_visits(rates, [[0, 1, 2], [0, 3]], random_seed=6)
    assert ragged.state.tolist() == ["well"] * 4 + ["dead"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bc.simulate_visits(Q, [0, 1]), "subjects="),
        (lambda: bc.simulate_visits(Q, {"a": [0, 1, 1]}), "subject 'a' has 1"),
        (lambda: bc.simulate_visits(Q, [[0, np.nan]]), "finite"),
        (lambda: bc.simulate_visits(Q, [0, 1], subjects=10**8), "limit"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
