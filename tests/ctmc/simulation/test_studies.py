import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.linalg import expm

import bayes_ctmc as bc
from tests.ctmc.cases import CHANGING, STATES, Q

SUBJECT_COUNT = 20_000


def assert_proportions(counts, expected):
    size = np.sum(counts, axis=-1, keepdims=True)
    assert (abs(counts - size * expected) <= 4 * np.sqrt(size * expected * (1 - expected))).all()


def count_final_states(visits, column="state"):
    return visits.groupby("subject")[column].last().value_counts().reindex(STATES).fillna(0).values


def test_simulate_counts_matches_expm_through_periods():
    table = bc.simulate_counts(CHANGING, {"well": SUBJECT_COUNT, "ill": 5000}, 1.5, random_seed=1)
    assert table.sum(axis=1).tolist() == [SUBJECT_COUNT, 5000, 0]
    assert_proportions(table.values[:2], expm(2.5 * Q.values)[:2])
    assert bc.read_counts(table, interval=1.5, unit="year").states == tuple(STATES)


def test_simulate_paths_matches_discounted_totals():
    paths = bc.simulate_paths(CHANGING, 3, subjects=SUBJECT_COUNT, random_seed=2)
    following = paths.groupby("subject").shift(-1)
    sojourns = (1.2**-paths.time - 1.2 ** -following.time.fillna(3)) / np.log(1.2)
    entries = 1.2**-paths.time * (paths.state != paths.state.shift()) * (paths.time > 0)
    for values, quantity in (sojourns, bc.time_in_state), (entries, bc.expected_visits):
        by_subject = (
            values.groupby([paths.subject, paths.state]).sum().unstack(fill_value=0)[STATES]
        )
        expected = quantity(CHANGING, 3, discount=0.2, start="well").values
        assert (abs(by_subject.mean() - expected) < 4 * by_subject.sem()).all()


def test_exact_entry_ends_follow_up_at_time_of_death():
    visits = bc.simulate_visits(
        Q, [0, 1, 4], subjects=SUBJECT_COUNT, exact_entry=["dead"], random_seed=3
    )
    deaths = visits[visits.state == "dead"]
    assert deaths.subject.is_unique and not deaths.time.isin([1, 4]).any()
    early = (deaths.time < 0.4).sum()
    assert_proportions(
        np.array([early, SUBJECT_COUNT - early]), np.array([p := expm(0.4 * Q.values)[0, 2], 1 - p])
    )
    assert_proportions(count_final_states(visits), expm(4 * Q.values)[0])
    columns = {name: name for name in ("subject", "time", "state")}
    panel = bc.read_visits(visits, **columns, unit="year", exact_entry=["dead"])
    assert len(panel.intervals) == len(visits) - SUBJECT_COUNT


def test_delayed_entry_uses_later_period():
    visits = bc.simulate_visits(
        CHANGING, [2, 2.5], subjects=SUBJECT_COUNT, start=[0.5, 0.5, 0], random_seed=4
    )
    assert_proportions(count_final_states(visits), np.array([0.5, 0.5, 0]) @ expm(1.5 * Q.values))


def test_misclassification_is_matched_by_label():
    errors = pd.DataFrame([[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]], index=STATES, columns=STATES)
    shuffled = errors.iloc[::-1, [1, 0, 2]]
    visits = bc.simulate_visits(
        Q, [0, 1], subjects=SUBJECT_COUNT, misclassification=shuffled, random_seed=5
    )
    assert_proportions(
        pd.crosstab(visits.hidden_state, visits.state).loc[STATES, STATES].values, errors.values
    )
    assert_proportions(count_final_states(visits), expm(Q.values)[0] @ errors.values)


def test_each_data_set_uses_one_posterior_draw():
    posterior = bc.as_generator([[np.zeros((2, 2)), [[-99, 99], [0, 0]]]])
    observed_counts = set()
    for seed in range(8):
        table = bc.simulate_counts(posterior, 50, random_seed=seed)
        assert table.loc[0, 1] == 50 * table.attrs["draw"]["draw"]
        observed_counts.add(table.loc[0, 1])
    assert observed_counts == {0, 50}


def test_random_seed_is_reproducible():
    first, again, other = (bc.simulate_paths(Q, 5, subjects=9, random_seed=s) for s in (1, 1, 2))
    assert_array_equal(first, again)
    assert not first.equals(other)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bc.simulate_visits(Q.expand_dims(arm=2), [[0, 1]]), "Select from"),
        (lambda: bc.simulate_visits(Q.expand_dims(profile=2), [[0, 1]] * 3), "2 has no generator"),
        (
            lambda: bc.simulate_visits(
                Q, [[0, 1]], exact_entry="dead", misclassification=np.full((3, 3), 1 / 3)
            ),
            "cannot be misclassified",
        ),
        (lambda: bc.simulate_counts(Q, 2.5), "whole numbers"),
        (lambda: bc.simulate_counts([[-1e12, 1e12], [1e12, -1e12]], 1), "jumps for one subject"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
