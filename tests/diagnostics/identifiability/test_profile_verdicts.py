"""Verdicts that depend on the likelihood alone, whatever the prior and the seed."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayes_ctmc as bc
from tests.cases import msm_model

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


def fit_counts(table, transitions=None, **options):
    model = bc.Model(bc.read_counts(table, interval=1, unit="year"), transitions, **options)
    return bc.sample(model, draws=200, random_seed=1, progressbar=False, cores=1)


def fit_groups(tables, **options):
    panels = {name: bc.read_counts(x, interval=1, unit="year") for name, x in tables.items()}
    model = bc.Model(bc.combine(panels, by="group"), [(0, 1)], **options)
    return bc.sample(model, draws=200, random_seed=1, progressbar=False, cores=1)


def test_prior_that_excludes_the_estimate_is_a_conflict():
    with pytest.warns(bc.FitWarning, match="The prior conflicts with the data for 1"):
        posterior = fit_counts([[600, 400], [0, 0]], [(0, 1)], rate_prior=pm.Uniform.dist(0, 0.1))
    row = bc.verdicts(posterior).iloc[0]
    assert row["verdict"] == "prior conflicts with the data"
    assert f"The data alone give {-np.log(0.6):.3g}" in row["explanation"]


def test_firm_compatible_prior_changes_the_prior_share_and_not_the_verdict():
    prior = pm.LogNormal.dist(np.log(0.5), 0.05)
    row = bc.verdicts(fit_counts([[60, 40], [0, 0]], [(0, 1)], rate_prior=prior)).iloc[0]
    assert (row["verdict"], row["basis"]) == ("determined", "likelihood")
    # The data's precision for the log rate is about the 40 events; the prior's is 400.
    assert row["prior_share"] == pytest.approx(400 / 440, abs=0.15)


def test_few_events_on_the_only_route_determine_the_rate():
    table = [[9000, 1000, 0], [1000, 9000, 8], [0, 0, 0]]
    verdicts = bc.verdicts(fit_counts(table, [(0, 1), (1, 0), (1, 2)]))["verdict"]
    assert set(verdicts) == {"determined"}


def test_asthma_verdicts_do_not_depend_on_the_seed():
    model = bc.Model(bc.load_asthma("seretide"), absorbing=["TF"])
    tables = []
    for seed in range(6):
        posterior = bc.fit_laplace(model, draws=200, random_seed=seed)
        weekly = bc.verdicts(posterior, lambda Q: bc.transition_matrix(Q, 1))
        tables.append(pd.concat([bc.verdicts(posterior), weekly])[["verdict", "explanation"]])
    assert all(table.equals(tables[0]) for table in tables)
    assert tables[0].loc["UTW -> Pex", "verdict"] != "determined"


def test_small_counts_in_two_arms_determine_the_ratio():
    arms = {"control": [[1900, 100], [0, 0]], "treated": [[19990, 10], [0, 0]]}
    assert set(bc.verdicts(fit_groups(arms, covariates="group"))["verdict"]) == {"determined"}


def test_trial_ratio_is_determined_under_a_sceptical_prior():
    arms = {"control": [[900, 100], [0, 0]], "treated": [[943, 57], [0, 0]]}
    prior = {"group": bc.interval_prior(0.6, 1 / 0.6)}
    row = bc.verdicts(fit_groups(arms, covariates="group", effect_prior=prior)).iloc[1]
    assert row["verdict"] == "determined"
    prior_precision = (1.96 / np.log(0.6)) ** 2
    expected = prior_precision / (prior_precision + 1 / (1 / 100 + 1 / 57))
    assert row["prior_share"] == pytest.approx(expected, abs=0.08)


def test_rate_that_can_vanish_in_one_period_is_not_determined(reference):
    posterior = bc.fit_laplace(msm_model(reference, "cav_piecewise")[1], draws=200, random_seed=1)
    verdicts = bc.verdicts(posterior)["verdict"]
    assert verdicts["2 -> 4"] != "determined"
    assert verdicts["1 -> 2"] == "determined"


@pytest.mark.parametrize("rate_prior", [None, {("A", "B"): pm.Uniform.dist(0, 0.4)}])
def test_unobserved_stages_are_aliased_whatever_the_prior(rate_prior):
    deaths = np.random.default_rng(0).exponential([5, 1], (1500, 2)).sum(1).round(1) + 0.05
    entries = pd.DataFrame({"id": range(len(deaths)), "time": 0.0, "state": "A"})
    visits = bc.read_visits(
        pd.concat([entries, entries.assign(time=deaths, state="dead")]),
        subject="id", time="time", state="state", unit="year",
        states=["A", "B", "dead"], exact_entry=["dead"],
    )  # fmt: skip
    model = bc.Model(visits, [("A", "B"), ("B", "dead")], rate_prior=rate_prior)
    posterior = bc.fit_laplace(model, draws=200, random_seed=1)
    table = bc.verdicts(posterior)
    assert set(zip(table["verdict"], table["basis"], strict=True)) == {("aliased", "likelihood")}
    assert not table["explanation"].str.contains("another interval").any()
    stays = bc.verdicts(posterior, lambda Q: bc.mean_stay(Q).sel(state=["A", "B"]))
    assert set(stays["verdict"]) == {"aliased"}
    total = bc.verdicts(posterior, lambda Q: bc.mean_stay(Q).sel(state=["A", "B"]).sum("state"))
    assert total["verdict"].item() == "determined"


def test_prior_with_two_peaks_does_not_change_the_verdict():
    prior = pm.Mixture.dist([0.5, 0.5], pm.LogNormal.dist(np.log([0.15, 1]), 0.1))
    table = bc.verdicts(fit_counts([[6, 3], [0, 0]], [(0, 1)], rate_prior=prior))
    assert table["verdict"].item() == "determined"


def test_quantity_verdicts_do_not_depend_on_a_firm_prior():
    table = [[60, 40, 0], [0, 0, 0], [0, 0, 0]]
    prior = {(0, 1): pm.LogNormal.dist(np.log(0.5), 0.02), (0, 2): pm.LogNormal.dist(-6, 0.02)}
    posterior = fit_counts(table, [(0, 1), (0, 2)], rate_prior=prior)
    risks = bc.verdicts(posterior, lambda Q: bc.transition_matrix(Q, 1).sel(from_state=0))
    assert risks["verdict"].tolist() == ["determined", "determined", "bounded above only"]
    assert set(risks["basis"]) == {"likelihood"}


def test_stay_with_no_observed_exit_is_bounded_below_only():
    posterior = fit_counts([[50, 0, 0], [0, 0, 0], [0, 0, 0]], [(0, 1), (0, 2)])
    stay = bc.verdicts(posterior, lambda Q: bc.mean_stay(Q).sel(state=0))
    assert stay["verdict"].item() == "bounded below only"


def test_quantity_is_open_only_for_the_separated_group():
    arms = {"control": [[80, 20], [0, 0]], "treated": [[100, 0], [0, 0]]}
    posterior = fit_groups(arms, covariates="group")
    for group, expected in {"control": "determined", "treated": "bounded above only"}.items():
        table = bc.verdicts(posterior, lambda Q: Q[..., 0, 1], at={"group": group})
        assert table["verdict"].item() == expected


def test_quantity_inherits_a_conflict_only_if_it_depends_on_the_parameter():
    table = [[600, 280, 120], [0, 500, 500], [0, 0, 0]]
    posterior = fit_counts(table, [(0, 1), (1, 2)], rate_prior={(0, 1): pm.Uniform.dist(0, 0.1)})
    stays = bc.verdicts(posterior, lambda Q: bc.mean_stay(Q).sel(state=[0, 1]))
    assert stays["verdict"].tolist() == ["prior conflicts with the data", "determined"]


def test_rare_event_in_a_cohort_of_several_terms_is_judged_on_all_subjects():
    rng = np.random.default_rng(0)
    count = 17_000
    ends = np.where(rng.random(count) < 0.3, "ill", "well").astype(object)
    # The first likelihood term holds every third subject, and so none of these deaths.
    ends[1:19:3] = "dead"
    entries = pd.DataFrame({"id": range(count), "time": 0, "state": "well", "x": rng.random(count)})
    visits = bc.read_visits(
        pd.concat([entries, entries.assign(time=1, state=ends)]),
        subject="id", time="time", state="state", unit="year",
        states=["well", "ill", "dead", "lost"],
    )  # fmt: skip
    transitions = [("well", state) for state in ("ill", "dead", "lost")]
    model = bc.Model(visits, transitions, covariates={("well", "ill"): "x"})
    assert len(model.likelihood.terms) == 3
    verdicts = bc.verdicts(bc.fit_laplace(model, draws=200, random_seed=1))["verdict"]
    assert verdicts.tolist() == ["determined", "determined", "bounded above only", "determined"]


@pytest.mark.parametrize(
    ("deaths", "verdict"), [(9, "determined"), (10, "bounded below only")], ids=str
)
def test_ratio_of_over_100_000_is_determined_unless_it_can_be_infinite(deaths, verdict):
    tables = {"a": [[10**6, 3], [0, 0]], "b": [[10 - deaths, deaths], [0, 0]]}
    assert bc.verdicts(fit_groups(tables, covariates="group"))["verdict"].iloc[1] == verdict
