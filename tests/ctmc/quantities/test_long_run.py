import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayes_ctmc as bc
from tests.ctmc.cases import REDUCIBLE, build_mortality_generator


def test_absorbing_state_needs_zero_exit_rate_in_every_period():
    Q = bc.piecewise_generator(
        [build_mortality_generator(0), build_mortality_generator(0.5)], [0, 4]
    )
    assert_allclose(bc.time_to_absorption(Q), [6, 0])
    cured = bc.piecewise_generator(
        [build_mortality_generator(0.5), build_mortality_generator(0)], [0, 4]
    )
    assert_allclose(bc.absorption_probabilities(cured, start="alive"), [1 - np.exp(-2)])
    assert_array_equal(bc.time_to_absorption(cured), [np.inf, 0])


def test_reducible_chain_matches_closed_form():
    Q = REDUCIBLE
    assert_allclose(bc.time_in_state(Q)[[0, 3]], [[0.25] + [np.inf] * 4, [0, 0, 0, np.inf, np.inf]])
    assert_allclose(bc.expected_visits(Q, start=0), [0, 0.25, 0.5, np.inf, np.inf])
    assert_allclose(bc.expected_transitions(Q, start=0)[3], [0, 0, 0, 0, np.inf])
    assert_allclose(bc.absorption_probabilities(Q), [[0.25, 0.5], [1, 0], [0, 1], [0, 0], [0, 0]])
    assert_array_equal(bc.time_to_absorption(Q), [np.inf, 0, 0, np.inf, np.inf])
    assert bc.time_to_absorption(Q, start=1) == 0
    assert_allclose(bc.first_passage_probabilities(Q, start=0), [1, 0.25, 0.5, 0.25, 0.25])
    assert_allclose(bc.first_passage_times(Q)[:, 4], [np.inf, np.inf, np.inf, 1, 0])
    assert_allclose(bc.first_passage_times(Q, [1, 2, 3]), [0.25, 0, 0, 0, 1 / 3])
    assert_allclose(bc.stationary_distribution(Q, start=0), [0, 0.25, 0.5, 3 / 16, 1 / 16])
    with pytest.raises(ValueError, match="differs between 1 and 2"):
        bc.stationary_distribution(Q)


def test_limits_use_each_draws_zero_pattern():
    Q = bc.as_generator([[[-1, 1], [0, 0]], [[-1, 1], [3, -3]], [[0, 0], [2, -2]]])
    assert_allclose(bc.time_to_absorption(Q), [[1, 0], [np.inf, np.inf], [0, 0.5]])
    assert_allclose(bc.absorption_probabilities(Q, start=0), [[0, 1], [0, 0], [1, 0]])
    assert_allclose(bc.stationary_distribution(Q), [[0, 1], [0.75, 0.25], [1, 0]])
    assert_allclose(bc.survival(Q, 1, start=0), [np.exp(-1), 1, 0])
