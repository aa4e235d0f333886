import itertools
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from tests.cases import (
    ILLNESS,
    ILLNESS_Q,
)
from tests.model.cases import create_mixed_cohort


def compute_value_and_gradient(model, rates):
    return NumbaDensity(model, prior_power=0).evaluate(np.log(rates))


@pytest.mark.parametrize("algorithm", ["expm", "uniformization"])
@pytest.mark.parametrize("number", range(10))
def test_hard_generators(reference, number, algorithm):
    case = json.loads((reference / "hard_generators.json").read_text())[number]
    states = range(1, case["n_states"] + 1)
    # Six intervals that differ in the last digits select uniformization for the same data.
    scales = [1] if algorithm == "expm" else 1 + 1e-15 * np.arange(6)
    tables = [
        bc.read_counts(case["counts"], interval=case["interval"] * k, unit="year", states=states)
        for k in scales
    ]
    model = bc.Model(bc.combine(tables), case["transitions"])
    value, gradient = compute_value_and_gradient(model, case["rates"])
    expected = np.array(case["gradient_wrt_log_rates"])
    assert value / len(tables) == pytest.approx(case["log_likelihood"], rel=1e-8)
    assert gradient / len(tables) == pytest.approx(expected, abs=1e-8 * max(1, *abs(expected)))


def enumerate_paths(visits, errors, initial, hazard_ratio):
    """Yield each latent path and its probability; `hazard_ratio` applies after time 2."""
    names = {"well": [0], "ill": [1], "dead": [2], "alive": [0, 1]}
    rows = list(visits.itertuples())
    off_diagonal = ILLNESS_Q - np.diag(np.diag(ILLNESS_Q))
    for path in itertools.product(range(3), repeat=len(rows)):
        probability = 1.0 if rows[0].sure and rows[0].state != "alive" else initial[path[0]]
        for k, row in enumerate(rows):
            true = row.sure or (k and row.how == "exact_entry")
            probability *= (np.eye(3) if true else errors)[path[k], names[row.state]].sum()
            if k:
                start = rows[k - 1].t
                multiplier = hazard_ratio if row.t > 2 else 1
                time = max(min(row.t, 2) - start, 0) + hazard_ratio * max(row.t - max(start, 2), 0)
                matrix = {
                    "snapshot": expm(time * ILLNESS_Q),
                    "exact_entry": expm(time * ILLNESS_Q) @ off_diagonal * multiplier,
                    "exact_times": np.exp(time * np.diag(ILLNESS_Q))[:, None]
                    * (off_diagonal * multiplier + np.eye(3)),
                }[row.how]
                probability *= matrix[path[k - 1], path[k]]
        yield path, probability


def test_hidden_states_match_enumeration():
    frame, data = create_mixed_cohort(25)
    errors = np.array([[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]])
    initial = [0.7, 0.3, 0]
    model = bc.Model(
        data, ILLNESS, change_points=[2], initial=initial, shared_effects={"period": "all"},
        misclassification={("well", "ill"): 0.1, ("ill", "well"): 0.2},
    )  # fmt: skip
    by_subject = []
    first = []
    last = []
    for _, visits in frame.groupby("id"):
        paths, probabilities = map(
            np.array, zip(*enumerate_paths(visits, errors, initial, 1.5), strict=True)
        )
        by_subject.append(np.log(probabilities.sum()))
        first.append(np.log(sum(p for _, p in enumerate_paths(visits[:1], errors, initial, 1))))
        last += [
            np.bincount(paths[:, k], probabilities, 3) / probabilities.sum()
            for k in range(1, len(visits))
        ]
    actual = bc.log_likelihood(model, ILLNESS_Q, effects={"period[from 2]": np.log(1.5)})
    assert actual == pytest.approx(sum(by_subject), rel=1e-11)
    values = np.log([0.3, 0.05, 0.2, 0.25, 1.5])
    pointwise = model.compute_interval_log_likelihoods(values)
    given_first = np.subtract(by_subject, first)
    assert np.bincount(data.intervals.subject, pointwise) == pytest.approx(given_first, abs=1e-10)
    inputs = model.compute_likelihood_inputs(values)
    _, at_end = model.likelihood.compute_state_probabilities(*inputs, smoothed=True)
    assert at_end == pytest.approx(np.array(last), abs=1e-10)


def test_ten_thousand_visits_do_not_underflow():
    # Only the last, certain visit shows that the subject never left state 0.
    frame = pd.DataFrame({"id": 1, "t": range(10_000), "state": 1, "sure": 0})
    frame.loc[[0, 9_999], ["state", "sure"]] = 0, 1
    data = bc.read_visits(
        frame, subject="id", time="t", state="state", unit="day", true_state="sure"
    )
    model = bc.Model(data, [(0, 1)], misclassification={(0, 1): 0.1})
    value, gradient = compute_value_and_gradient(model, [0.5])
    assert value == pytest.approx(-0.5 * 9_999 + 9_998 * np.log(0.1), rel=1e-11)
    assert gradient == pytest.approx([-0.5 * 9_999], rel=1e-9)


def test_terms_sum_to_the_unsplit_likelihood(monkeypatch):
    options = {"covariates": "dose", "misclassification": [("ill", "well")]}
    data = create_mixed_cohort(40)[1]
    whole = bc.Model(data, ILLNESS, **options)
    position = np.linspace(-1, 0, len(whole.layout.names))
    expected = NumbaDensity(whole).evaluate(position)
    monkeypatch.setattr("bayes_ctmc.model.likelihood.panel_likelihood.SEGMENTS_PER_TERM", 16)
    split = bc.Model(data, ILLNESS, **options)
    assert len(split.likelihood.terms) > 3
    assert NumbaDensity(split).evaluate(position).log_density == pytest.approx(expected.log_density)
    assert NumbaDensity(split).evaluate(position).gradient == pytest.approx(expected.gradient)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(2, 11), st.integers(1, 9), st.floats(-4, 2.5), st.integers(0, 2**32))
def test_any_structure_matches_scipy(n, tables, log_speed, seed):
    rng = np.random.default_rng(seed)
    allowed = (rng.random((n, n)) < 0.4) | np.eye(n, k=1, dtype=bool)
    np.fill_diagonal(allowed, False)
    generator = allowed * rng.lognormal(2 * log_speed, 1, (n, n))
    generator -= np.diag(generator.sum(1))
    panels = []
    expected = 0
    for interval in rng.lognormal(0, 1, tables):
        matrix = expm(interval * generator)
        counts = rng.integers(1, 5, (n, n)) * (matrix > 1e-5)
        expected += (counts * np.log(np.where(counts, matrix, 1))).sum()
        panels.append(bc.read_counts(counts, interval=interval, unit="day"))
    model = bc.Model(bc.combine(panels), np.argwhere(allowed).tolist())
    assert bc.log_likelihood(model, generator) == pytest.approx(expected, rel=1e-9)
