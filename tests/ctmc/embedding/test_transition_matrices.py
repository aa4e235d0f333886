import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayes_ctmc as bc
from bayes_ctmc.ctmc.embedding.transition_matrices import compute_reachability


def test_check_embeddable_reads_panel_interval_and_unit():
    counts = bc.read_counts(np.array([[60, 40], [20, 80]]), interval=12, unit="month")
    closest = bc.check_embeddable(counts).closest
    assert (round(12 * float(closest[0, 1]), 4), closest.attrs["unit"]) == (0.6109, "month")
    with pytest.raises(ValueError, match="all 3 apart"):
        bc.check_embeddable(counts, 3)


def test_rounded_rows_are_rescaled_with_warning():
    with pytest.warns(UserWarning, match="sums to 0.999"):
        Q = bc.two_state_generator([[0.666, 0.333], [0, 1]])
    assert_allclose(Q[0, 1], np.log(1.5))


def test_panel_gives_proportions_and_interval():
    data = bc.read_counts([[60, 40], [0, 0]], interval=2, unit="year")
    for actual in (
        bc.principal_generator(data),
        *bc.find_generators(data),
        bc.two_state_generator(data),
    ):
        assert actual.values[0, 1] == pytest.approx(-np.log(0.6) / 2)
        assert (actual.values[1, 0], actual.attrs["unit"]) == (0, "year")


@pytest.mark.parametrize("order", ["C", "F"])
def test_reachability_follows_paths_of_tiny_entries(order):
    matrix = np.array(1e-300 * np.eye(6, k=1), order=order)
    assert_array_equal(compute_reachability(matrix), np.triu(np.ones((6, 6))))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bc.find_generators([[60, 40], [20, 80]]), "row totals"),
        (lambda: bc.find_generators([[0.6, 0.4], [0, 0]]), "absorbing state has 1"),
        (lambda: bc.find_generators(np.eye(2), 0), "positive"),
        (lambda: bc.find_generators([np.eye(2)] * 2), "one matrix"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
