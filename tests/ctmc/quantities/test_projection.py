import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.linalg import expm

import bayes_ctmc as bc
from bayes_ctmc.ctmc.quantities.projection import Projection, compute_expm, propagate_distributions
from tests.ctmc.cases import build_mortality_generator, build_random_generator, integrate_expm


def test_quantities_advance_through_periods():
    first, second = build_random_generator(4, seed=1), build_random_generator(4, seed=2)
    Q, a, b = bc.piecewise_generator([first, second], [0, 3]), first.values, second.values
    rate, midpoint_matrix = np.log(1.05), expm(3 * a)
    expected = [expm(a), midpoint_matrix, midpoint_matrix @ expm(4 * b), np.eye(4)[[3] * 4]]
    assert_allclose(bc.transition_matrix(Q, [1, 3, 7, np.inf]), expected, atol=1e-13)
    assert_allclose(bc.occupancy(Q, 7, start=1), expected[2][1], atol=1e-13)
    early = integrate_expm(a, 3, rate)
    late = (
        np.exp(-3 * rate)
        * midpoint_matrix
        @ np.array([integrate_expm(b, h, rate) for h in (4, 2000)])
    )
    assert_allclose(bc.time_in_state(Q, [7, np.inf], discount=0.05), early + late, atol=1e-11)
    counts = early[..., None] * a.clip(0) + late[..., None] * b.clip(0)
    assert_allclose(bc.expected_transitions(Q, [7, np.inf], discount=0.05), counts, atol=1e-12)
    assert_allclose(bc.expected_visits(Q, [7, np.inf], discount=0.05), counts.sum(-2), atol=1e-12)
    fundamental = integrate_expm(a, 3, 0)[:3, :3] - midpoint_matrix[:3, :3] @ np.linalg.inv(
        b[:3, :3]
    )
    assert_allclose(bc.fundamental_matrix(Q), fundamental)
    assert_allclose(bc.first_passage_times(Q, 3)[:3], fundamental.sum(1))
    stop = np.array([1, 0, 1, 1])[:, None]
    passage = expm(3 * a * stop) @ expm(4 * b * stop)
    assert_allclose(bc.first_passage_probabilities(Q, 7)[:, 1], passage[:, 1], atol=1e-13)
    for quantity in bc.mean_stay, bc.next_state_probabilities, bc.stationary_distribution:
        assert_array_equal(quantity(Q).sel(period=3), quantity(second))


def test_stiff_generator_keeps_relative_accuracy():
    Q = bc.as_generator([[0, 1e9, 0], [1e9, 0, 1e-9], [0, 0, 0]], fill_diagonal=True)
    assert_allclose(bc.time_to_absorption(Q)[:2], 2e9, rtol=1e-13)
    times = np.array([1e8, 1e9, 3.3e9])
    assert_allclose(bc.survival(Q, times, start=0), np.exp(-times / 2e9), rtol=1e-12)
    assert_allclose(bc.time_in_state(Q, 2e9, start=0)[:2], 1e9 * (1 - np.exp(-1)), rtol=1e-12)


@pytest.mark.parametrize("n", [2, 5, 11])
def test_batch_mixes_slow_and_stiff_generators(n):
    rng = np.random.default_rng(n)
    scales = rng.permutation(np.geomspace(1e-3, 300, 21))[:, None, None]
    rates = scales * rng.uniform(size=(21, n, n)) / n
    generator = bc.as_generator(rates, unit="year", fill_diagonal=True)
    block = np.tile(np.eye(2 * n, k=n), (21, 1, 1))
    block[:, :n, :n] = generator.values - np.log1p(0.04) * np.eye(n)
    times_in_state = np.stack([expm(time * block)[:, 1, n:] for time in (0.5, 9)], 1)
    counts = times_in_state[..., None] * (rates * (1 - np.eye(n)))[:, None]
    for quantity, expected in (
        (bc.time_in_state, times_in_state),
        (bc.expected_transitions, counts),
        (bc.expected_visits, counts.sum(-2)),
    ):
        actual = quantity(generator, [0.5, 9], discount=0.04, start=1)
        np.testing.assert_allclose(actual, expected, rtol=1e-11)


@pytest.mark.parametrize("events", [1e-6, 0.3, 20, 127.9, 128.1])
def test_tiny_probabilities_keep_relative_accuracy(events):
    generator = bc.as_generator(events * np.eye(30, k=1), fill_diagonal=True)
    actual = bc.occupancy(generator, 1, start=0)[:-1]
    np.testing.assert_allclose(actual, stats.poisson.pmf(np.arange(29), events), rtol=1e-12)


@pytest.mark.parametrize(
    ("generators_shape", "period_count", "initial_shape", "state_count"),
    [
        ((2, 1, 3, 4), 1, (1, 1, 3), 3),
        ((2, 1, 3, 3), 2, (1, 1, 3), 3),
        ((2, 0, 3, 3), 0, (1, 1, 3), 3),
        ((2, 1, 3, 3), 1, (1, 1, 3), 2),
        ((2, 1, 3, 3), 1, (1, 1, 4), 3),
        ((3, 1, 3, 3), 1, (2, 1, 3), 3),
        ((2, 1, 3, 3), 1, (1, 4, 3), 3),
        ((2, 1, 3, 3), 1, (1, 3), 3),
    ],
)
def test_projection_rejects_mismatched_shapes(
    generators_shape, period_count, initial_shape, state_count
):
    arrays = map(np.zeros, (generators_shape, period_count, initial_shape))
    with pytest.raises(ValueError, match="shape"):
        Projection(*arrays, np.zeros(state_count, dtype=bool))


@pytest.mark.parametrize("shape", [(3, 2, 2), (2, 4, 4), (2, 2, 3)])
def test_propagate_distributions_rejects_mismatched_rates(shape):
    with pytest.raises(ValueError, match="shape"):
        propagate_distributions(np.eye(2), np.zeros(shape))


def test_compute_expm_rejects_non_square_matrix():
    with pytest.raises(ValueError, match="shape"):
        compute_expm(np.zeros((3, 2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bc.transition_matrix(build_mortality_generator(1), [1, -1]), "zero or more"),
        (lambda: bc.transition_matrix(build_mortality_generator(1), np.nan), "zero or more"),
        (lambda: bc.transition_matrix(build_mortality_generator(1), 1e80), "np.inf"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "quantity",
    [
        lambda q: bc.transition_matrix(q, [0.5, 2.5]),
        lambda q: bc.survival(q, 2.5, target=1),
        lambda q: bc.time_in_state(q, [1.5, np.inf], discount=0.03),
        lambda q: bc.expected_transitions(q, 2.5),
    ],
)
def test_rowwise_batch_equals_matrix_products_for_each_draw(quantity):
    rates = np.random.default_rng(0).lognormal(-1, 1, (3, 9, 3, 3))
    rates[:, :, 2] = 0
    rates[:2, :, 1] = 0
    rates[1, 4, 0, 1] = 1e4
    periods = [bc.as_generator(values, unit="year", fill_diagonal=True) for values in rates]
    generator = bc.piecewise_generator(periods, [0, 1, 2])
    expected = [quantity(generator.isel(draw=draw)).values for draw in range(9)]
    np.testing.assert_allclose(quantity(generator).values, expected, rtol=1e-11, atol=1e-300)
