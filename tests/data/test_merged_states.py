import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm

import bayes_ctmc as bc

STATES = ["well", "mild", "severe"]


def test_merged_column_sums_over_its_states():
    coarse = pd.DataFrame([[70, 30]], ["well"], ["well", "ill"])
    coarse = bc.mark_merged_states(
        bc.read_counts(coarse, interval=2, unit="year"), {"ill": ["mild", "severe"]}
    )
    fine = pd.DataFrame([[80, 15, 5]], ["well"], STATES)
    data = bc.combine([bc.read_counts(fine, interval=1, unit="year"), coarse])
    generator = np.array([[-0.2, 0.2, 0], [0, -0.5, 0.5], [0, 0, 0]])
    expected = np.log(expm(generator)[0]) @ [80, 15, 5] - 70 * 0.4 + 30 * np.log(-np.expm1(-0.4))
    model = bc.Model(data, [("well", "mild"), ("mild", "severe")])
    assert bc.log_likelihood(model, generator) == pytest.approx(expected)


def test_unknown_merged_label_raises():
    data = bc.read_counts([[1, 2], [3, 4]], interval=1, unit="year")
    with pytest.raises(ValueError, match="got 'ill'"):
        bc.mark_merged_states(data, {"ill": STATES[1:]})
