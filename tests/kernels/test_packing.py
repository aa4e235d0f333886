import numba
import numpy as np
from numpy.testing import assert_array_equal

from bayes_ctmc.kernels.packing import get_field, get_slice, pack_fields, view_array

PACK = pack_fields({0: [7, 8], 2: [[1, 2], [3, 4]]}, {1: [0.5], 3: [1.5, 2.5]}, {4: 3, 5: 9})


def test_fields_round_trip():
    assert_array_equal(PACK.get_field(PACK.ints, 2), [1, 2, 3, 4])
    assert_array_equal(PACK.get_field(PACK.floats, 3), [1.5, 2.5])


def test_work_regions_start_at_multiples_of_the_vector_width():
    assert PACK.work_size == 24
    assert_array_equal(PACK.get_field(np.arange(24), 5), np.arange(8, 17))


def test_compiled_views_match_python_slices():
    @numba.njit
    def read_views(ints, floats):
        view = view_array(floats.ctypes.data, 2, np.float64)
        return get_field(ints, floats, 3).copy(), get_slice(floats, 1, 1).copy(), view.copy()

    views = read_views(PACK.ints, PACK.floats)
    assert [view.tolist() for view in views] == [[1.5, 2.5], [1.5], [0.5, 1.5]]
