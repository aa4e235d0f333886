import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm

import bayes_ctmc as bc
from tests.cases import ILLNESS, ILLNESS_Q, read_cohort
from tests.diagnostics.predictive_cases import (
    ERRORS,
    STATES,
    TRUTH,
    compute_max_z,
    create_correct_model,
    fit,
    simulate_frame,
)

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@pytest.mark.parametrize(
    "kind", ["exact deaths", "deaths at visits, with a change", "exact times", "hidden"]
)
def test_correct_model_passes_checks(kind):
    posterior = fit(create_correct_model(kind))
    counts, table = (
        bc.predictive_counts(posterior, draws=100, random_seed=1),
        bc.model_of(posterior).fitted_data.intervals,
    )
    assert counts.observed.sum() == pytest.approx(
        (table.origin != table.destination).sum() if kind == "exact times" else len(table)
    )
    assert compute_max_z(counts) < 3
    if kind != "exact times":
        assert compute_max_z(bc.predictive_prevalence(posterior, draws=100, random_seed=1)) < 3.3


def test_misspecified_model_fails_checks(tmp_path):
    frame = simulate_frame(
        bc.piecewise_generator([0.4 * TRUTH, 2.5 * TRUTH], [0, 2]), exact_entry=["dead"]
    )
    shares = bc.predictive_prevalence(
        fit(bc.Model(read_cohort(frame), ILLNESS)), draws=100, random_seed=1
    )
    tied = fit(
        bc.Model(
            read_cohort(simulate_frame(exact_entry=["dead"])), ILLNESS, shared_rates=[ILLNESS[1::2]]
        )
    )
    counts = bc.predictive_counts(tied, draws=100, random_seed=1)
    assert (
        min(
            compute_max_z(shares.loc["dead"]),
            compute_max_z(shares.loc["ill"]),
            compute_max_z(counts),
        )
        > 4
    )
    assert [axes.get_title() for axes in bc.plots.prevalence(shares).axes] == STATES
    assert "ill -> dead, exact" in [
        label.get_text() for label in bc.plots.counts(counts).axes[0].get_yticklabels()
    ]


def test_replicates_propagate_hidden_states():
    frame = pd.DataFrame(
        {"id": np.repeat(range(20_000), 3), "t": [0, 1, 3] * 20_000, "state": "well"}
    )
    model = bc.Model(
        read_cohort(frame, exact_entry=[]),
        ILLNESS,
        misclassification=[ILLNESS[0]],
        change_points=[2],
    )
    rates, readings = np.outer([1, 2], [0.3, 0.05, 0.2, 0.25]), np.vstack([ERRORS, [0.6, 0.4, 0]])
    codes = model.likelihood.simulate_codes(rates, readings, np.random.default_rng(0))
    assert np.bincount(codes[1::2]) / 20_000 == pytest.approx(
        readings[-1] @ expm(4 * ILLNESS_Q) @ ERRORS, abs=0.012
    )


@pytest.mark.parametrize("kind", ["counts", "exact deaths", "hidden"])
def test_arviz_accepts_posterior_predictive(kind):
    if kind == "counts":
        model = bc.Model(bc.read_counts([[600, 400], [200, 800]], interval=1, unit="year"))
    else:
        model = create_correct_model(kind)
    extended = bc.sample_posterior_predictive(fit(model), random_seed=1)
    pit = az.loo_pit(extended)["state"].values.ravel()
    assert np.quantile(pit, [0.1, 0.3, 0.5, 0.7, 0.9]) == pytest.approx(
        [0.1, 0.3, 0.5, 0.7, 0.9], abs=0.05
    )
    assert az.plot_ppc_dist(extended).viz["figure"].item().axes
    assert az.plot_prior_posterior(extended, var_names=["rate"]).viz["figure"].item().axes
