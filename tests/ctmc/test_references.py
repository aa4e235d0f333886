"""Agreement with msm, ctmcd and the asthma post."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_ctmc as bc


@pytest.fixture(scope="module")
def ctmcd(reference):
    return json.loads((reference / "ctmcd.json").read_text())


def assert_close(actual, expected, tolerance=1e-7):
    assert_allclose(actual, np.array(expected, dtype=float), rtol=tolerance, atol=1e-12)


def test_msm_derived_quantities(reference):
    cases = json.loads((reference / "msm.json").read_text())
    (case,) = (case for case in cases if "derived" in case)
    Q, derived = bc.as_generator(case["mle"]["Q"], [1, 2, 3, 4], "year"), case["derived"]
    assert_close(bc.transition_matrix(Q, 10), derived["pmatrix"]["value"])
    assert_close(bc.mean_stay(Q), [*derived["sojourn"]["value"], np.inf])
    assert_close(bc.next_state_probabilities(Q), derived["pnext"])
    assert_close(bc.first_passage_probabilities(Q, 10), derived["ppass"]["value"])
    for quantity, name in (bc.time_in_state, "totlos"), (bc.expected_visits, "envisits"):
        assert_close(quantity(Q, 10)[:3], derived[name]["value"])
        assert_close(quantity(Q, 10, discount=np.expm1(0.035))[:3], derived[name]["discounted"])
    for passage in derived["efpt"]:
        assert_close(bc.first_passage_times(Q, passage["to_states"]), passage["value"])
    prevalence = derived["prevalence"]
    assert_close(
        100 * bc.occupancy(Q, prevalence["times"], start=1), prevalence["expected_percent"]
    )


@pytest.mark.parametrize(
    ("arm", "printed"),
    [
        ("seretide", [[77, 22, 0, 0, 0], [12, 86, 0, 1, 2], [28, 69, 0, 0, 2], [43, 11, 0, 0, 46]]),
        ("fluticasone", [[66, 32, 0, 0, 2], [5, 92, 0, 1, 2], [8, 88, 0, 1, 3], [5, 92, 0, 1, 2]]),
    ],
)
def test_asthma_tables_match_published_values(ctmcd, arm, printed):
    case = ctmcd[f"asthma_{arm}"]
    Q = bc.as_generator(case["em_default"]["Q"], case["states"], "week")
    assert_close((100 * bc.transition_matrix(Q, 1))[:4].round(), printed)
    for name, actual in {
        "fundamental_matrix": bc.fundamental_matrix(Q),
        "sojourn": bc.mean_stay(Q)[:4],
        "time_to_absorption": bc.time_to_absorption(Q)[:4],
    }.items():
        assert_close(actual.round(2), case["published"][name])
        assert_close(actual, case["em_default"][name])
    assert_close(bc.survival(Q, 1, start="STW"), 1 - case["em_default"]["P"][0][4])


@pytest.mark.parametrize(
    ("repair", "name"),
    [("diagonal", "DA"), ("weighted", "WA"), ("nearest", "independent_exact_projection")],
)
def test_repairs_on_sp2000(ctmcd, repair, name):
    case = ctmcd["sp2000"]
    assert_close(bc.principal_generator(case["empirical_P"], repair=repair), case[name]["Q"])


def test_sp2000_verdict_is_sampling_noise(reference, ctmcd):
    counts = pd.read_csv(reference / "sp2000.csv", index_col=0)
    check = bc.check_embeddable(counts, absorbing=["D"])
    assert (check.verdict, check.notes) == ("sampling noise", ())
    assert_allclose(check.closest, ctmcd["sp2000"]["em_tight"]["Q"], atol=1e-5)
    assert "Nothing is known of the exits from ['D']" in repr(bc.check_embeddable(counts))


def test_hard_generators_keep_relative_accuracy(reference):
    for case in json.loads((reference / "hard_generators.json").read_text()):
        rates, counts = np.zeros((case["n_states"],) * 2), np.array(case["counts"])
        rates[tuple(np.array(case["transitions"]).T - 1)] = case["rates"]
        Q, t = bc.as_generator(rates, fill_diagonal=True), case["interval"]
        for P in (
            bc.transition_matrix(Q, t).values,
            bc.transition_matrix(Q, [0.3 * t, t, 7 * t, 1e3 * t]).values[1],
        ):
            if P[counts > 0].min() > 0:
                assert_close(
                    counts[counts > 0] @ np.log(P[counts > 0]), case["log_likelihood"], 1e-8
                )
            else:
                assert case["log_likelihood"] < np.log(1e-300), case["name"]
