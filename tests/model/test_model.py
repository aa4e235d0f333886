import pytest

import bayes_ctmc as bc
from tests.cases import ILLNESS
from tests.model.cases import DATA


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transitions": [("well", "Ill")]}, r"'Ill'.*\['well', 'ill', 'dead'\]"),
        ({"transitions": ILLNESS * 2}, "twice"),
        ({"transitions": [("ill", "ill")]}, "with itself"),
        ({"absorbing": ["ill"]}, "leaves an absorbing state"),
        ({"shared_rates": [[("dead", "ill"), ILLNESS[0]]]}, "does not allow"),
        ({"shared_rates": [ILLNESS[:2], ILLNESS[1:]]}, "twice"),
        ({"fixed_rates": {ILLNESS[0]: 0}}, "leave the transition out"),
        ({"fixed_rates": dict.fromkeys(ILLNESS, 1)}, "Every rate is fixed"),
        ({"covariates": "gender"}, "no column 'gender'.*'sex'"),
        ({"covariates": "BMI (kg/m2)"}, "between backticks"),
        ({"change_points": ["2020-01-01"]}, "must be numbers.*origin="),
        ({"covariates": "0 + sex"}, "intercept"),
        ({"covariates": "log(sex)"}, "not finite where subject"),
        ({"covariates": "I(0 * dose)"}, "never varies"),
        ({"covariates": "I(open('x', 'w'))"}, "may not contain"),
        ({"covariates": "I(dose.sum())"}, "may not contain"),
        ({"covariates": "I([x for x in dose])"}, "may not contain"),
        ({"covariates": "sex", "shared_effects": {"dose": "all"}}, r"terms are \['sex'\]"),
        ({"covariates": "dose", "age": "dose"}, "age in years at each visit"),
        ({"age": "age"}, "in a formula"),
        ({"change_points": [2, 1]}, "increasing"),
        ({"change_points": [50]}, "inside the data's times"),
        ({"misclassification": {ILLNESS[0]: 1.2}}, "less than 1"),
        ({"initial": [0.5, 0.2, 0]}, "sum to 1"),
    ],
)
def test_invalid_options_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        bc.Model(DATA, **{"transitions": ILLNESS} | options)


def test_an_empty_row_is_not_absorbing():
    counts = bc.read_counts(
        [[7, 3, 0], [0, 0, 0], [0, 0, 0]], interval=1, unit="year", states=["a", "<b>", "c"]
    )
    model = bc.Model(counts, absorbing=["c"])
    assert "No interval starts in '<b>'" in repr(model)
    assert "<b>" not in model._repr_html_()
    assert "'c'" not in "".join(model.notes)


def test_an_exact_entry_state_without_exits_is_absorbing_by_default():
    assert bc.Model(DATA).state_space.transitions == ILLNESS
