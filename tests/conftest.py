import os
from pathlib import Path

import pytest

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(scope="session")
def reference():
    """The directory of real data and independent results, which is not part of this repository."""
    if not REFERENCE.is_dir():
        stop = pytest.fail if os.environ.get("REQUIRE_REFERENCE") else pytest.skip
        stop("../shared/reference is absent: its data cannot be shipped under this licence")
    return REFERENCE
