import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm

import bayes_ctmc as bc
from tests.ctmc.cases import PROGRESSIVE, build_generator, build_ring


def test_singular_matrix_is_undecided():
    P = expm(build_generator([[0, 90, 1], [70, 0, 2], [0, 0, 0]])) + [
        [1e-15, -1e-15, 0],
        [0] * 3,
        [0] * 3,
    ]
    check = bc.check_embeddable(P)
    assert check.verdict == "undecided" and check.misfit < 1e-4


def test_reasons_name_state_labels():
    states = ["well", "ill", "dead"]
    table = pd.DataFrame(PROGRESSIVE, index=states, columns=states)
    check = bc.check_embeddable(table)
    assert check.verdict == "not embeddable"
    assert all("from 'well' to 'dead'" in reason for reason in check.reasons)
    with pytest.raises(ValueError, match="-0.0439, from 'well' to 'dead'"):
        bc.principal_generator(table)


@pytest.mark.parametrize(
    ("size", "verdict"), [(20, "sampling noise"), (300, "misfit"), (1e5, "misfit")]
)
def test_verdict_depends_on_sample_size(size, verdict):
    assert bc.check_embeddable((PROGRESSIVE * size).round()).verdict == verdict


@pytest.mark.parametrize(
    "Q", [build_generator(np.eye(4, k=1) + np.eye(4, k=-1)) / 4, build_ring(5, 4.5)]
)
def test_simulated_counts_are_not_misfit(Q):
    tables = [bc.simulate_counts(Q, 2000, random_seed=seed) for seed in range(4)]
    verdicts = {bc.check_embeddable(table).verdict for table in tables}
    assert "sampling noise" in verdicts and "misfit" not in verdicts


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bc.check_embeddable([[5, 1], [2, 3]], absorbing=[1]), "transitions out"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
