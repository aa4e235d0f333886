"""A small, seeded run of what `python -m benchmarks.calibration` does in full."""

import pytest

from benchmarks.calibration import calibrate
from benchmarks.scenarios import SCENARIOS, deaths_as_snapshots

REPLICATES = 50
SIGNIFICANCE_LEVEL = 0.05 / 60


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_ranks_are_uniform(scenario):
    result = calibrate(scenario, REPLICATES)
    assert result["failed"] == 0
    assert result["min p"] > SIGNIFICANCE_LEVEL


def test_a_wrong_likelihood_is_detected():
    assert calibrate(deaths_as_snapshots, 3 * REPLICATES)["min p"] < SIGNIFICANCE_LEVEL
