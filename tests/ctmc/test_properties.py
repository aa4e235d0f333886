import warnings

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

import bayes_ctmc as bc

property_settings = settings(max_examples=40, derandomize=True, deadline=None, database=None)
rates = st.just(0.0) | st.floats(-7, 5).map(lambda power: 10.0**power)
times = st.just(0.0) | st.floats(1e-6, 1e3)
generators = (
    st.integers(2, 10)
    .flatmap(lambda n: arrays(float, (n, n), elements=rates, fill=rates))
    .map(lambda values: bc.as_generator(values, unit="year", fill_diagonal=True))
)


@property_settings
@given(generators, times, times)
def test_rows_sum_to_one_and_intervals_compose(Q, s, t):
    first, second, both, limit = P = bc.transition_matrix(Q, [s, t, s + t, np.inf]).values
    assert ((P >= 0) & (P <= 1)).all()
    assert_allclose(P.sum(-1), 1, rtol=1e-12)
    assert_allclose(bc.transition_matrix(Q, s).values @ second, both, atol=1e-12)
    assert_allclose(first @ limit, limit, atol=1e-12)
    assert_allclose(bc.time_in_state(Q, t).sum("to_state"), t, rtol=1e-12)


@property_settings
@given(generators, times, st.randoms(use_true_random=False))
def test_quantities_are_invariant_to_state_order_and_time_unit(Q, t, random):
    order = random.sample(range(len(Q)), len(Q))
    other = (Q[order, order] / 12).assign_attrs(unit="month")
    for quantity, options, scale in (
        (bc.transition_matrix, {}, 1),
        (bc.expected_visits, {}, 1),
        (bc.time_in_state, {"discount": 0.03}, 12),
    ):
        expected = quantity(Q, [t, np.inf], **options).values[:, order][..., order] * scale
        assert_allclose(quantity(other, [12 * t, np.inf], **options), expected, 1e-9, 1e-12)


@property_settings
@given(st.integers(2, 5).flatmap(lambda n: arrays(int, (n, n), elements=st.integers(0, 9))))
def test_convert_cycle_always_returns_stochastic_matrix(counts):
    counts = counts + np.diag(counts.sum(1) == 0)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        P = bc.convert_cycle(counts / counts.sum(1, keepdims=True), 3, 1)
    assert P.min() >= 0
    assert_allclose(P.sum("to_state"), 1, rtol=1e-12)
    error = abs(np.linalg.matrix_power(P.values, 3) - counts / counts.sum(1, keepdims=True)).max()
    assert_allclose(error, P.attrs["misfit"], atol=1e-8)
