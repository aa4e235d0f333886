import pytest

import bayes_ctmc as bc
from tests.model.cases import read_subject


def test_impossible_transitions_are_refused_by_row_and_label():
    with pytest.raises(
        ValueError, match=r"subject 'p7' goes from 2 to 1 in rows \d and \d.*misclassification"
    ):
        bc.Model(read_subject([1, 2, 1], states=[1, 2, 3]), [(1, 2), (2, 3)])
    model = bc.Model(read_subject([1, 3], states=[1, 2, 3]), [(1, 2), (2, 3)])
    assert model.state_space.is_transient.tolist() == [True, True, False]
    with pytest.raises(ValueError, match="With exact times"):
        bc.Model(read_subject([1, 3], states=[1, 2, 3], exact_times=True), [(1, 2), (2, 3)])
    with pytest.raises(ValueError, match="from 9 to 1"):
        bc.Model(
            read_subject([2, 9, 9, 1], states=[1, 2, 3], censored={9: [1, 2]}), [(1, 2), (2, 3)]
        )
