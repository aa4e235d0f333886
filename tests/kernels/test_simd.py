import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayes_ctmc.kernels import simd
from bayes_ctmc.kernels.simd import WIDTH, load, store


def apply_operation(operation, values):
    @numba.njit
    def apply(values, out):
        for index in range(0, len(values), WIDTH):
            store(out, index, operation(load(values, index)))
        return out

    return apply(values, np.empty_like(values))


def test_exp_matches_numpy():
    values = np.linspace(-700, 700, 500 * WIDTH)
    assert_allclose(apply_operation(simd.exp, values), np.exp(values), rtol=1e-15)


def test_log_matches_numpy():
    values = np.r_[np.geomspace(1e-300, 1e300, 500 * WIDTH), 1 + np.linspace(-1e-9, 1e-9, WIDTH)]
    assert_allclose(apply_operation(simd.log, values), np.log(values), rtol=1e-15)


def test_vector_operations_match_numpy():
    @numba.njit
    def compute(values, out):
        a = load(values, 0)
        b = simd.load_strided(values, 1, 2)
        store(out[0], 0, (a + 1) * b - 2 / b)
        store(out[1], 0, simd.maximum(a, b))
        store(out[2], 0, simd.minimum(a, 0.0))
        store(out[3], 0, simd.reduce_sum(a))
        store(out[4], 0, simd.compute_powers(3.0))
        simd.add_at(out[5], 0, a)
        return out

    values = np.random.default_rng(0).normal(size=2 * WIDTH)
    a, b = values[:WIDTH], values[1::2]
    expected = [
        (a + 1) * b - 2 / b,
        np.maximum(a, b),
        np.minimum(a, 0),
        np.full(WIDTH, a.sum()),
        3.0 ** np.arange(WIDTH),
        1 + a,
    ]
    assert_allclose(compute(values, np.ones((6, WIDTH))), expected, rtol=1e-14)


@pytest.mark.parametrize(("length", "expected"), [(0, 0), (1, 8), (8, 8), (9, 16)])
def test_pad_length_rounds_up(length, expected):
    assert simd.pad_length(length) == expected


@pytest.mark.parametrize("length", [1, 13, 1000])
def test_allocate_aligned_starts_on_a_cache_line(length):
    array = simd.allocate_aligned(length)
    assert array.ctypes.data % 64 == 0
    assert_array_equal(array, np.zeros(length))
