import re

import numpy as np
import pytest

from bayes_ctmc.core.text import format_interval, format_number


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((1.534, 0.8612, 2.641), "1.53 (0.861 to 2.64)"),
        ((0.9, 0.8, 0.99996), "0.900 (0.800 to 0.99996)"),
        ((1.00012, 1.00003, 1.00021), "1.0001 (1.00003 to 1.0002)"),
        ((1.5, 1.0, 2.0), "1.50 (1.00 to 2.00)"),
        ((2.0003, 2.0001, 2.0007), "2.000 (2.000 to 2.001)"),
        ((-1520.4, -30000.0, 0.004), "-1,520 (-30,000 to 0.00400)"),
        ((99.96, 0.0, np.inf), "100 (0 to inf)"),
        ((3e-7, 1e-12, 4e11), "3.00e-07 (1.00e-12 to 4.00e+11)"),
        ((0.25, np.nan, np.nan), "0.250"),
        ((0.25, 0.25, 0.25), "0.250 (0.250 to 0.250)"),
    ],
)
def test_format_interval(values, expected):
    assert format_interval(*values) == expected


@pytest.mark.parametrize("null", [0.0, 1.0, 0.05, 20_000.0])
def test_rounding_keeps_each_number_on_its_side_of_null(null):
    rng = np.random.default_rng(1)
    offsets = rng.choice([-1, 1], (300, 3)) * 10 ** rng.uniform(-16, 2, (300, 3))
    for lower, estimate, upper in np.sort(null + offsets):
        text = format_interval(estimate, lower, upper, null=null)
        printed = np.array(re.findall(r"-?\d[\d.e+-]*", text.replace(",", "")), float)
        expected = np.array([estimate, lower, upper])
        np.testing.assert_array_equal(np.sign(printed - null), np.sign(expected - null))
        np.testing.assert_allclose(printed, expected, rtol=5e-3)


def test_format_number_separates_adjacent_floats():
    assert float(format_number(np.nextafter(1, 2))) > 1
    assert float(format_number(np.nextafter(1, 0))) < 1
