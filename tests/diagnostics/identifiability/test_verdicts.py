"""Verdicts on data whose likelihood has a known shape."""

import re

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayes_ctmc as bc
from bayes_ctmc.diagnostics.identifiability.warning import format_identifiability_warning
from bayes_ctmc.results.fit_result import FitResult
from tests.cases import ILLNESS, cohort, count_model, load_case, msm_model, read_cohort

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")
FLAT = [[4, 6], [6, 4]]
UNIT_PRIOR = pm.Normal.dist(0, 1)


def fit(model, seed=1, **options):
    return bc.sample(model, random_seed=seed, progressbar=False, cores=1, **options)


def counts(table, **options):
    return bc.read_counts(table, interval=1, unit="year", **options)


def create_paired_model(rows, **options):
    """Visits from rows of (first state, second state, how many, group)."""
    people = [row for row in rows for _ in range(row[2])]
    visits = [(k, t, row[t], row[3]) for k, row in enumerate(people) for t in (0, 1)]
    frame = pd.DataFrame(visits, columns=["id", "t", "state", "g"])
    return bc.read_visits(frame, subject="id", time="t", state="state", unit="year", **options)


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("table", [FLAT, [[45, 55], [55, 45]], [[20, 80], [25, 75]]])
def test_no_finite_maximum_leaves_a_lower_bound_and_a_split(table, seed):
    result = bc.verdicts(fit(bc.Model(counts(table)), seed))
    assert set(result["verdict"]) == {"bounded below only"}
    assert "with 1 -> 0 is bounded below only, and the split" in result["explanation"].iloc[0]


def test_quantities_can_be_determined_where_rates_are_not():
    posterior = fit(bc.Model(counts(FLAT)))
    expected = {
        (lambda Q: Q[..., 0, 1] + Q[..., 1, 0]): "bounded below only",
        (lambda Q: bc.transition_matrix(Q, 1)): "determined",
        bc.stationary_distribution: "determined",
        bc.mean_stay: "bounded above only",
    }
    for quantity, verdict in expected.items():
        assert set(bc.verdicts(posterior, quantity)["verdict"]) == {verdict}


def test_universal_transition_is_bounded_below():
    result = bc.verdicts(fit(bc.Model(counts([[0, 50], [0, 0]]), [(0, 1)])))
    assert result["verdict"].tolist() == ["bounded below only"]
    assert result["prior_sensitivity"].item() > 0.05


def test_separation_is_prior_dependent():
    rows = [(0, 0, 8, 0), (0, 1, 2, 0), (1, 0, 2, 0), (1, 1, 8, 0), (0, 0, 10, 1), (1, 1, 10, 1)]
    model = bc.Model(create_paired_model(rows), covariates="g", effect_prior=UNIT_PRIOR)
    effects = bc.verdicts(fit(model)).iloc[2:]
    assert effects["verdict"].tolist() == ["bounded above only"] * 2
    assert effects["explanation"].str.contains("rests on the prior").all()
    assert (effects["lower"] > 0.01).all()


def test_empty_row_leaves_exits_undetermined():
    result = bc.verdicts(fit(bc.Model(counts([[7, 3, 0], [0, 0, 0], [0, 0, 0]]))))
    assert set(result["verdict"].iloc[2:]) == {"set by the prior"}
    assert "starts in 2, so nothing is known of its exits" in result.loc["2 -> 0", "explanation"]
    # Nobody is seen in state 2, but any rate into it fits if subjects return at once.
    assert result.loc["0 -> 2", "verdict"] not in ("determined", "bounded above only")


@pytest.mark.parametrize("centre", [-1, -5])
def test_indistinguishable_exits_have_a_known_sum(centre):
    rows = [("a", "a", 50, 0), ("a", "x", 50, 0)]
    visits = create_paired_model(rows, states=list("abc"), censored={"x": ["b", "c"]})
    model = bc.Model(visits, [("a", "b"), ("a", "c")], rate_prior=pm.LogNormal.dist(centre, 2))
    result = bc.verdicts(fit(model))
    assert set(result["verdict"]) == {"determined only in combination"}
    assert "sum with a -> c is determined" in result.loc["a -> b", "explanation"]


def test_collinear_effects_name_each_other():
    frame = cohort(200)
    frame["twin"] = frame["dose"] + np.random.default_rng(0).normal(0, 0.02, len(frame))
    model = bc.Model(read_cohort(frame), ILLNESS, covariates={ILLNESS[0]: "dose + twin"})
    row = bc.verdicts(fit(model)).loc["dose: well -> ill"]
    assert row["verdict"] == "determined only in combination"
    assert "twin: well -> ill" in row["explanation"]
    assert row["flat_share"] == pytest.approx(0.5, abs=0.05)


def test_evidence_agrees_with_arviz_and_closed_forms():
    table = np.array([[60, 40], [20, 80]])
    posterior = fit(bc.Model(counts(table), rate_prior=pm.LogNormal.dist(0, 0.5)))
    result, logs = bc.verdicts(posterior), np.log(posterior.posterior["rate"])
    rates, total = np.exp(logs), np.exp(logs).sum("transition")
    moved = rates / total * -np.expm1(-total)
    terms = {
        "log_prior": -2 * logs**2,
        "log_likelihood": np.log(moved) * [40, 20] + np.log1p(-moved) * [60, 80],
        "posterior": logs,
    }
    tree = xr.DataTree.from_dict({name: x.to_dataset(name="x") for name, x in terms.items()})
    for group in ("prior", "likelihood"):
        expected = az.psense(tree, group=group)["x"].values
        np.testing.assert_allclose(result[f"{group}_sensitivity"], expected, rtol=0.02)
    np.testing.assert_allclose(result["contraction"], 1 - logs.var(["chain", "draw"]) / 0.25, 1e-3)
    np.testing.assert_allclose(result["upper"], rates.quantile(0.975, ["chain", "draw"]), 1e-4)


def test_error_probabilities_and_pooled_models_get_rows():
    model = bc.Model(
        read_cohort(cohort(60)), ILLNESS, misclassification=[("well", "ill")], pooling="centre"
    )
    posterior = fit(model, draws=250)
    result = bc.verdicts(posterior)
    median = float(posterior.posterior["probability"].sel(reading="well read as ill").median())
    assert result.loc["well read as ill", "median"] == pytest.approx(median, rel=1e-3)
    assert np.isfinite(result.loc[:, "median":]).all(axis=None)


@pytest.mark.parametrize(
    ("name", "verdict"),
    [("ring3_plateau", "determined only in combination"), ("ring4_aliased", "aliased")],
)
def test_ring_verdicts(reference, name, verdict):
    posterior = fit(count_model(load_case(reference, "posteriors.json", name)))
    assert set(bc.verdicts(posterior)["verdict"]) == {verdict}
    observed = bc.verdicts(posterior, lambda Q: bc.transition_matrix(Q, 1))
    assert set(observed["verdict"]) == {"determined"}


def test_hex_is_unobserved():
    posterior = fit(bc.Model(bc.load_asthma("seretide"), absorbing=["TF"]))
    result = bc.verdicts(posterior)
    assert set(result.filter(like="Hex ->", axis=0)["verdict"]) == {"set by the prior"}
    weekly = bc.verdicts(posterior, lambda Q: bc.transition_matrix(Q, 1))["verdict"]
    assert weekly["STW", "UTW"] == "determined"
    assert "determined" not in set(weekly["Hex"])


def test_a_default_that_never_happened_is_bounded_above(reference):
    posterior = fit(bc.Model(counts(reference / "sp2000.csv"), absorbing=["D"]))
    result = bc.verdicts(posterior)["verdict"]
    assert (result["AAA -> D"], result["B -> D"]) == ("bounded above only", "determined")
    warning = format_identifiability_warning(FitResult.from_posterior(posterior))
    assert re.search(f"{(result != 'determined').sum()}( or more)? of 49", warning)


def test_rate_informed_by_pooling_is_not_determined(reference):
    data = counts(reference / "sp2000.csv")
    result = bc.verdicts(
        fit(bc.Model(data, absorbing=["D"], rate_prior=bc.OrderedPrior()), draws=400)
    )
    assert result.loc["AAA -> D", "verdict"] in ("set by the prior", "bounded above only")
    assert result.loc["B -> D", "verdict"] == "determined"


def test_cav_rates_are_determined(reference):
    posterior = fit(msm_model(reference, "cav_panel")[1])
    assert bc.verdicts(posterior)["verdict"].tolist() == ["determined"] * 7
    assert format_identifiability_warning(FitResult.from_posterior(posterior)) is None


def test_an_effect_that_runs_to_infinity_is_finite_and_flagged(reference):
    result = bc.verdicts(fit(msm_model(reference, "cav_covariates", effect_prior=UNIT_PRIOR)[1]))
    assert "rests on the prior" in result.loc["sex: 2 -> 4", "explanation"]
    assert result.loc["sex: 2 -> 4", "lower"] > 0.01
    assert result.loc["dage: 1 -> 2", "verdict"] == "determined"


def test_invalid_arguments_raise():
    model = bc.Model(counts(FLAT))
    posterior = fit(model)
    with pytest.raises(ValueError, match="not the prior"):
        bc.verdicts(bc.sample_prior(model))
    with pytest.raises(ValueError, match="function of a generator"):
        bc.verdicts(posterior, bc.generator(posterior))
    with pytest.raises(ValueError, match="keeps the generator's chain"):
        bc.verdicts(posterior, lambda Q: Q.mean("draw"))
    with pytest.raises(ValueError, match="at least 200 draws"):
        bc.verdicts(fit(model, draws=20))


def test_a_one_sided_sum_does_not_determine_its_members():
    table = bc.verdicts(fit(bc.Model(bc.load_asthma("Fluticasone"), absorbing=["TF"])))
    assert table.loc["Pex -> Hex", "verdict"] == "set by the prior"
