import pytest

import bayes_ctmc as bc


@pytest.fixture(scope="session")
def posterior():
    counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    return bc.sample(bc.Model(counts), random_seed=1, progressbar=False)
