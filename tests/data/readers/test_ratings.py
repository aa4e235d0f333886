import pytest

import bayes_ctmc as bc

MATRIX = "From/To,Issuers,A,B,D,NR\nA,200,85.0,5.0,0.0,10.0\nB,100,5.0,70.0,5.0,20.0\n"


def read_matrix(path, **options):
    return bc.read_rating_matrix(path, interval=1, unit="year", row_sizes="issuers", **options)


@pytest.mark.parametrize(
    ("rule", "rows"),
    [
        ("censor", [[170, 10, 0], [5, 70, 5]]),
        ("rescale", [[170, 10, 0], [5, 70, 5]]),
        ("stay", [[190, 10, 0], [5, 90, 5]]),
        ("state", [[170, 10, 0, 20], [5, 70, 5, 20]]),
    ],
)
def test_matrix_applies_withdrawal_rule(rule, rows, write_file):
    for options in ({}, {"states": ["A", "B", "D"]}):
        panel = read_matrix(write_file(MATRIX), withdrawn=rule, **options)
        assert panel.counts().to_numpy()[:2].tolist() == rows
        assert panel.notes[-1].startswith("40 withdrawals")
    renamed = write_file(MATRIX.replace("NR", "gone"))
    panel = read_matrix(renamed, withdrawn=rule, withdrawn_labels="gone")
    assert panel.counts().to_numpy()[:2].tolist() == rows


def test_withdrawal_rule_is_required(write_file):
    with pytest.raises(ValueError, match="withdrawn ratings .'NR'.*'censor'"):
        read_matrix(write_file(MATRIX))
    with pytest.raises(ValueError, match="'gone'.*withdrawn_labels="):
        read_matrix(write_file(MATRIX.replace("NR", "gone")), withdrawn="censor")


def test_whole_percentages_are_not_read_as_counts():
    with pytest.raises(ValueError, match="look like percentages"):
        bc.read_rating_matrix([[90, 9, 0], [5, 80, 15]], interval=1, unit="year")
