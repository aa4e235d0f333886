"""Defaults that the data resolve: absorption, censored first visits, withdrawals and order."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.linalg import expm

import bayes_ctmc as bc
from tests.cases import ILLNESS, cohort, read_cohort

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@pytest.mark.parametrize(
    ("options", "later_values"),
    [
        ({"covariates": "dose"}, {"dose": 400.0}),
        ({"covariates": "bs(dose, df=4) + centre"}, {"dose": 400.0, "centre": "closed"}),
        ({"covariates": "dose"}, {"dose": np.nan}),
        ({"covariates": "scale(age)"}, {"age": 0.0}),
        ({"pooling": "centre"}, {"centre": "closed"}),
    ],
)
def test_rows_after_absorption_change_nothing(options, later_values):
    frame = cohort()
    deaths = frame[frame["state"] == "dead"]
    extended = pd.concat(
        [frame, *(deaths.assign(t=deaths["t"] + k, **later_values) for k in (1, 2))]
    )
    expected, actual = (
        bc.Model(read_cohort(rows), ILLNESS, **options) for rows in (frame, extended)
    )
    pd.testing.assert_frame_equal(actual.priors, expected.priors)
    values = expected.layout.draw_prior(1, np.random.default_rng(0))[0]
    totals = [model.compute_interval_log_likelihoods(values).sum() for model in (expected, actual)]
    assert totals[0] == pytest.approx(totals[1], rel=1e-12)


def simulate_censored_starts(splits, seed):
    """Return yearly visits whose first state is censored, with this true split for each code."""
    rng, rows = np.random.default_rng(seed), []
    matrix = expm(
        np.array([[-0.3, 0.2, 0, 0.1], [0, -0.3, 0.2, 0.1], [0, 0, -0.5, 0.5], [0, 0, 0, 0]])
    )
    for code, split in splits.items():
        for subject in range(4000):
            state = rng.choice(4, p=split)
            rows.append((f"{code}{subject}", 0, code))
            for time in (1, 2):
                state = rng.choice(4, p=matrix[state])
                rows.append((f"{code}{subject}", time, STATES[state]))
    censored = {
        code: np.array(STATES)[np.array(split) > 0].tolist() for code, split in splits.items()
    }
    frame = pd.DataFrame(rows, columns=["id", "t", "state"])
    return read_cohort(frame, states=STATES, exact_entry=[], censored=censored)


STATES = ["well", "mild", "severe", "dead"]
PROGRESSION = [
    ("well", "mild"),
    ("well", "dead"),
    ("mild", "severe"),
    ("mild", "dead"),
    ("severe", "dead"),
]


@pytest.mark.parametrize("fit", [bc.fit_mle, bc.fit_em])
def test_each_censored_first_visit_has_its_own_estimated_split(fit):
    data = simulate_censored_starts({"ill": [0, 0.8, 0.2, 0], "alive": [0.2, 0.2, 0.6, 0]}, 0)
    estimates = fit(bc.Model(data, PROGRESSION)).summary()["estimate"]
    assert estimates["rate[severe -> dead]"] == pytest.approx(0.5, abs=0.03)
    assert estimates["probability[starts in severe if ill]"] == pytest.approx(0.2, abs=0.05)
    assert estimates["probability[starts in severe if alive]"] == pytest.approx(0.6, abs=0.05)


def test_observe_estimates_the_split_of_a_censored_first_visit():
    data = read_cohort(
        cohort().pipe(lambda x: x.assign(state=x["state"].mask(x["t"] == 0, "alive"))),
        censored={"alive": ["well", "ill"]},
    )
    with pm.Model() as model:
        rate = pm.Exponential("x", 1)
        bc.observe("visits", [[0, rate, rate], [rate, 0, rate], [0, 0, 0]], data)
    assert [variable.name for variable in model.free_RVs] == ["x", "visits_initial_log_odds"]


@pytest.mark.parametrize("interval", [1, 5])
@pytest.mark.parametrize("fit", [bc.fit_mle, bc.fit_em, bc.fit_laplace])
def test_censored_withdrawals_give_the_true_default_probability(interval, fit):
    truth = np.array([[-0.45, 0.1, 0.05, 0.3], [0, -0.55, 0.35, 0.2], [0] * 4, [0] * 4])
    counts = pd.DataFrame(
        (1e6 * expm(interval * truth)[:2]).round(), ["A", "B"], ["A", "B", "D", "NR"]
    )
    data = bc.read_rating_matrix(counts, interval=interval, unit="year", withdrawn="censor")
    model = bc.Model(data, [("A", "B"), ("A", "D"), ("B", "D")])
    matrix = bc.transition_matrix(bc.generator(fit(model)), 1)
    without_withdrawal = np.array([[-0.15, 0.1, 0.05], [0, -0.35, 0.35], [0, 0, 0]])
    np.testing.assert_allclose(
        matrix.values.reshape(-1, 3, 3).mean(0), expm(without_withdrawal), atol=1e-3
    )
    assert bc.log_likelihood(model, without_withdrawal) == pytest.approx(
        bc.fit_mle(model).log_likelihood, abs=0.01
    )


def test_leaving_a_state_with_exact_entry_needs_transitions():
    frame = pd.concat(
        [cohort(), pd.DataFrame({"id": 999, "t": [0, 1, 2], "state": ["well", "dead", "well"]})]
    )
    with pytest.raises(ValueError, match="subject 999 goes from 'dead' to 'well'"):
        bc.Model(read_cohort(frame))
    assert bc.Model(read_cohort(frame), [*ILLNESS, ("dead", "well")]).state_space.is_transient.all()


@pytest.mark.parametrize("labels", [["G1", "G2", "G10"], ["none", "mild", "severe"]])
def test_ordered_prior_needs_a_known_order(labels):
    frame = cohort().replace({"state": dict(zip(["well", "ill", "dead"], labels, strict=True))})
    data = read_cohort(frame, states=None, exact_entry=[])
    with pytest.raises(ValueError, match="states="):
        bc.Model(data, rate_prior=bc.OrderedPrior())
    by_prior = bc.Model(data, rate_prior=bc.OrderedPrior(labels)).priors
    by_reader = bc.Model(
        read_cohort(frame, states=labels, exact_entry=[]), rate_prior=bc.OrderedPrior()
    ).priors
    np.testing.assert_allclose(
        np.log(by_prior["median"][:6].sort_index()),
        np.log(by_reader["median"][:6].sort_index()),
        atol=0.15,
    )
