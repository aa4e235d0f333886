import functools

import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayes_ctmc as bc
from tests.ctmc.cases import build_mortality_generator, build_random_generator


@pytest.mark.parametrize(
    ("quantity", "arguments", "dims"),
    [
        (bc.transition_matrix, [1], ("from_state", "to_state")),
        (bc.transition_matrix, [[1]], ("time", "from_state", "to_state")),
        (bc.survival, [[1, 2]], ("time", "from_state")),
        (bc.expected_transitions, [], ("from_state", "origin", "destination")),
        (bc.default_curve, [1], ("curve", "time", "from_state")),
        (bc.mean_stay, [], ("state",)),
        (bc.time_to_absorption, [], ("from_state",)),
    ],
)
def test_results_keep_leading_dimensions_and_coordinates(quantity, arguments, dims):
    Q = build_random_generator(2, 3, 4).rename(chain="profile")
    Q = Q.assign_coords(profile=["a", "b"], sex=("profile", [0, 1]), arm="new")
    result = quantity(Q.transpose("to_state", "profile", "from_state", "draw"), *arguments)
    assert (result.dims, result.attrs["unit"]) == (("profile", "draw", *dims), "year")
    xr.testing.assert_allclose(result[1, 2], quantity(Q[1, 2], *arguments))
    assert result.sex.values.tolist() == [0, 1]


def test_start_accepts_mapping_vector_series_and_dataarray():
    Q = bc.as_generator(build_random_generator(2, 3).values, ["a", "b", "c"])
    P = bc.transition_matrix(Q, 2).values
    for start in {"b": 0.75, "a": 0.25}, [0.25, 0.75, 0], pd.Series({"b": 0.75, "a": 0.25}):
        assert_allclose(bc.occupancy(Q, 2, start=start), [0.25, 0.75, 0] @ P)
    halfway = bc.occupancy(Q, 1, start="b")
    assert_allclose(bc.occupancy(Q, 1, start=halfway), P[:, 1])


@pytest.mark.parametrize(
    ("quantity", "arguments"),
    [
        (bc.transition_matrix, [1]),
        (functools.partial(bc.occupancy, start=0), [1]),
        (bc.survival, [1]),
        (bc.default_curve, [1]),
        (bc.first_passage_probabilities, []),
        (bc.first_passage_times, []),
        (bc.time_in_state, []),
        (bc.expected_visits, []),
        (bc.expected_transitions, []),
        (bc.fundamental_matrix, []),
        (bc.time_to_absorption, []),
        (bc.absorption_probabilities, []),
        (bc.mean_stay, []),
        (bc.next_state_probabilities, []),
        (bc.stationary_distribution, []),
    ],
)
def test_results_keep_start_time(quantity, arguments):
    Q = bc.piecewise_generator([build_random_generator(2, 3)] * 2, [0, 1])
    assert "start_time" not in quantity(Q, *arguments).attrs
    assert quantity(Q.assign_attrs(start_time=65.0), *arguments).attrs["start_time"] == 65


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bc.occupancy(build_mortality_generator(1), 1, start="Alive"), "'alive', 'dead'"),
        (lambda: bc.occupancy(build_mortality_generator(1), 1, start=[0.5, 0.4]), "sum to one"),
        (
            lambda: bc.survival(build_mortality_generator(1).expand_dims(period=[5]), 1),
            "first being 0",
        ),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
