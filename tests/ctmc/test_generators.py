import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_ctmc as bc
from tests.ctmc.cases import build_mortality_generator


def test_piecewise_generator_matches_gompertz_survival():
    ages = np.arange(0, 100, 0.25)
    Q = bc.piecewise_generator(
        [build_mortality_generator(0.01 * np.exp(0.09 * (age + 0.125))) for age in ages], ages
    )
    assert round(float(bc.time_to_absorption(Q, start="alive")), 2) == 21.46
    assert_allclose(bc.survival(Q, 20, start="alive"), np.exp(-np.expm1(1.8) / 9), rtol=1e-4)
    older = bc.piecewise_generator(Q, origin=10.1)
    alive = bc.survival(Q, [10.1, 20], start="alive").values
    assert_allclose(bc.survival(older, 9.9, start="alive"), alive[1] / alive[0])


def test_as_generator_aligns_columns_by_label():
    table = pd.DataFrame({"10": [0.4, -0.2], "3": [-0.4, 0.2]}, index=[3, 10])
    assert bc.as_generator(table).sel(from_state=3, to_state=10) == 0.4


def test_piecewise_origin_advances_start_time():
    parts = [build_mortality_generator(0.1).assign_attrs(start_time=t) for t in (50, 70)]
    at_65 = bc.piecewise_generator(parts, [50, 70], origin=65)
    assert bc.piecewise_generator(at_65, origin=15).attrs["start_time"] == 80
    assert at_65.attrs["start_time"] == 65


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bc.mean_stay([[0.9, 0.1], [0, 1]]), "principal_generator"),
        (lambda: bc.mean_stay([[-1, 0.9], [0, 0]]), "fill_diagonal"),
        (lambda: bc.mean_stay([[1, -1], [0, 0]]), "from 0 to 1 is -1"),
        (lambda: bc.mean_stay([np.zeros((2, 2)), [[0, 0], [np.nan, 0]]]), "at draw 1 is nan"),
        (lambda: bc.mean_stay([[-np.inf, np.inf], [0, 0]]), "finite"),
        (lambda: bc.mean_stay([[-1, 1, 0], [0, 0, 0]]), "2 rows and 3 columns"),
        (lambda: bc.mean_stay("Q"), "square matrix of numbers"),
        (lambda: bc.as_generator(build_mortality_generator(1), unit="day"), "already 'year'"),
        (lambda: bc.as_generator(np.zeros((2, 2)), ["a", "a"]), "distinct"),
        (
            lambda: bc.piecewise_generator(
                [build_mortality_generator(1), build_mortality_generator(1, "day")], [0, 1]
            ),
            "same time unit",
        ),
        (lambda: bc.piecewise_generator([build_mortality_generator(1)] * 2, [50, 60]), "origin="),
        (lambda: bc.piecewise_generator([build_mortality_generator(1)] * 2, [0, 0]), "increasing"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
