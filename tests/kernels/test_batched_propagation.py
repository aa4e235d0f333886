import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayes_ctmc.kernels.batched_propagation import allocate_workspace, integrate_batched
from bayes_ctmc.kernels.propagation import TIME, TRANSITIONS

from .chains import DISCOUNT_RATE, STEPS, TOTAL_KINDS, build_chains, compute_expected_totals


def integrate(chains, total_kind):
    batch_size, _, n = chains[2].shape
    out = np.empty((batch_size, 2, n if total_kind == TRANSITIONS else 1, n))
    needs_squaring = np.zeros(batch_size, dtype=bool)
    options = total_kind, DISCOUNT_RATE, needs_squaring, np.empty((batch_size, 1, 1, n))
    integrate_batched(allocate_workspace(n), chains, STEPS, options, out)
    return out, needs_squaring


@pytest.mark.parametrize(("n", "batch_size"), [(2, 1), (5, 8), (6, 11)])
@pytest.mark.parametrize("total_kind", TOTAL_KINDS)
def test_integrate_batched_matches_block_expm(n, batch_size, total_kind):
    chains = build_chains(n, batch_size, row_count=1)
    out, needs_squaring = integrate(chains, total_kind)
    assert not needs_squaring.any()
    expected = compute_expected_totals(chains, total_kind, DISCOUNT_RATE)
    assert_allclose(out.ravel(), expected.ravel(), rtol=1e-11)


def test_stiff_generator_is_flagged_without_affecting_other_lanes():
    generators, is_stopped, initial = build_chains(3, batch_size=3, row_count=1)
    generators = generators * np.reshape([1, 1e6, 1], (3, 1, 1, 1))
    generators.flags.writeable = False
    chains = generators, is_stopped, initial
    out, needs_squaring = integrate(chains, TIME)
    assert needs_squaring.tolist() == [False, True, False]
    assert_allclose(out[::2], compute_expected_totals(chains, TIME, DISCOUNT_RATE)[::2], rtol=1e-11)
