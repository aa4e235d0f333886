import pytest

import bayes_ctmc as bc


@pytest.mark.parametrize(
    ("text", "states"),
    [
        ("1,2,3\n50,8,2\n5,30,5\n", [1, 2, 3]),
        ("1,2,3\n50,8,2\n5,30,5\n", ["well", "ill", "dead"]),
        ("1,2,3\n50,8,2\n5,30,5\n", None),
        ("30,10,20\n50,8,2\n5,30,5\n", [10, 20, 30]),
        ("1,2\n50,8\n", ["1", "2"]),
        ("1,50,8\n2,5,30\n", [1, 2, 3]),
    ],
)
def test_numeric_labels_are_not_read_as_counts(text, states, write_file):
    with pytest.raises(ValueError, match="may be a header"):
        bc.read_counts(write_file(text), interval=1, unit="year", states=states)


def test_file_of_bare_counts_takes_states_by_index(write_file):
    panel = bc.read_counts(write_file("50,8,2\n5,30,5\n"), interval=1, unit="day", states=[1, 2, 3])
    assert panel.counts().to_numpy().tolist() == [[50, 8, 2], [5, 30, 5], [0, 0, 0]]
