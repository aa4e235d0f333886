import numpy as np
import pytest
from scipy.linalg import expm

from bayes_ctmc.kernels import fields

from .terms import RATES, assert_matches_reference, build_generator, build_interval_pack


# With the largest scale, long intervals exceed MAX_EVENTS and fall back to full matrices.
@pytest.mark.parametrize("scale", [[1e-3] * 4, [1] * 4, [30, 1, 30, 1], [300, 1, 300, 1]])
@pytest.mark.parametrize("exact_entry", [[], [2]])
def test_distinct_intervals_match_expm(scale, exact_entry):
    rng = np.random.default_rng(0)
    intervals = [(rng.integers(2), rng.integers(3), rng.uniform(0.1, 4)) for _ in range(20)]
    pack = build_interval_pack(intervals, exact_entry=exact_entry)
    assert len(pack.get_field(pack.ints, fields.SOURCE_DEPTH)) == 2

    def compute_expected(rates):
        generator = build_generator(rates)
        final_factor = np.eye(3)
        final_factor[:, exact_entry] = generator[:, exact_entry]
        return sum(np.log((expm(t * generator) @ final_factor)[i, j]) for i, j, t in intervals)

    assert_matches_reference(pack, compute_expected, RATES * scale)
