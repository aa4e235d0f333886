import numpy as np
import pandas as pd
import pytest

import bayes_ctmc as bc
from tests.cases import read_cohort
from tests.model.cases import read_subject


def test_intervals_are_split_at_each_age_band():
    frame = pd.DataFrame({"id": 1, "t": [0, 24], "state": ["well", "dead"], "age": [60.5, 62.5]})
    model = bc.Model(
        read_cohort(frame, unit="month"),
        [("well", "dead")],
        covariates="age",
        age="age",
        age_step=1,
    )
    rates = 0.001 * np.exp(0.05 * np.array([60.5, 61.5, 62.5]))
    generator = model.state_space.create_generators(np.array([0.001]))
    assert bc.log_likelihood(model, generator, effects={"age": 0.05}) == pytest.approx(
        np.log(rates[2]) - rates @ [6, 12, 6]
    )


def test_a_subject_need_not_be_alive_at_a_change_point():
    model = bc.Model(read_subject([1, 2]), [(1, 2)], change_points=[0.25])
    actual = bc.log_likelihood(model, [[-1, 1], [0, 0]], effects={"period[from 0.25]": np.log(2)})
    assert actual == pytest.approx(np.log(1 - np.exp(-0.25 - 2 * 0.75)))
