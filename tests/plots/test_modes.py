"""Plots of modes, and of prior against posterior."""

import io

import numpy as np
import pytest

import bayes_ctmc as bc
from tests.cases import ILLNESS, cohort, count_model, load_case, read_cohort
from tests.families import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


def sample_posterior(model):
    return bc.sample(model, random_seed=1, progressbar=False, cores=1)


@pytest.fixture(scope="module")
def aliased(reference):
    return sample_posterior(count_model(load_case(reference, "posteriors.json", "ring4_aliased")))


def test_pairs_marks_optimum_in_each_mode(aliased):
    (axes,) = bc.plots.pairs(aliased).axes
    optima = np.array([line.get_xydata()[0] for line in axes.lines])
    assert sorted(optima[:, 0] > optima[:, 1]) == [False, True]
    assert len(np.unique(axes.collections[0].get_facecolors(), axis=0)) == 2
    assert not bc.plots.pairs(aliased, [(1, 2), "2 -> 1"], optima=False).axes[0].lines
    with pytest.raises(ValueError, match="no parameter '1 -> 3'"):
        bc.plots.pairs(aliased, [(1, 2), (1, 3)])


def test_mode_curves_agree_only_at_observed_interval(aliased):
    first, second = bc.plots.mode_curves(aliased).axes[1].lines[:2]
    gap = abs(first.get_ydata() - second.get_ydata())
    assert gap[first.get_xdata() == 1].item() < 0.001
    assert gap.max() > 0.2


def test_labels_are_not_parsed_as_mathtext():
    states = [r"$\bad", "b$"]
    data = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year", states=states)
    posterior = sample_posterior(bc.Model(data))
    for plot in (bc.plots.pairs, bc.plots.mode_curves, bc.plots.prior_posterior):
        figure = plot(posterior)
        figure.savefig(io.BytesIO())
    assert figure.axes[0].get_title() == r"\$\bad -> b\$"
    prior_width, posterior_width = (
        np.ptp(np.log(patch.get_data().edges)) for patch in figure.axes[0].patches
    )
    assert posterior_width < prior_width / 5


def test_covariate_model_uses_mle_and_profile():
    posterior = sample_posterior(
        bc.Model(read_cohort(cohort(60)), ILLNESS, covariates={ILLNESS[0]: "sex"})
    )
    assert bc.plots.pairs(posterior, [ILLNESS[0], "sex: well -> ill"]).axes[0].lines
    assert len(bc.plots.mode_curves(posterior, start="ill", at={"sex": 1}).axes) == 3


@pytest.mark.parametrize(
    ("family", "transitions"),
    [
        ("ordered", [("AA", "A"), ("BBB", "D")]),
        ("stated_priors", [("well", "ill"), ("well", "dead")]),
    ],
)
def test_pairs_marks_estimate_under_any_prior(family, transitions):
    model = FAMILIES[family][0]()
    estimate = bc.fit_em(model, random_seed=1)
    (axes,) = bc.plots.pairs(sample_posterior(model), transitions, optima=estimate).axes
    expected = [estimate.generator.loc[transition].item() for transition in transitions]
    assert axes.lines[0].get_xydata()[0] == pytest.approx(expected)


def test_forest_and_diagram_separate_modes(aliased):
    (axes,) = bc.plots.rates(aliased, select=[(1, 2)]).axes
    assert [x.get_text()[:14] for x in axes.get_yticklabels()] == [
        "1 -> 2, mode 0",
        "1 -> 2, mode 1",
    ]
    draws = aliased["posterior"]["rate"].sel(transition="1 -> 2")
    medians = [float(draws.where(aliased["sample_stats"]["mode"] == k).median()) for k in (0, 1)]
    np.testing.assert_allclose(axes.collections[-1].get_offsets()[:, 0], medians)
    assert "2 modes are pooled" in bc.plots.diagram(aliased).axes[0].get_title()
    for mode, median in enumerate(medians):
        label = bc.plots.diagram(aliased, mode=mode).axes[0].texts[4].get_text()
        assert float(label.split()[0]) == pytest.approx(median, rel=0.05)
    with pytest.raises(ValueError, match=r"modes, \[0, 1\]"):
        bc.plots.diagram(aliased, mode=2)
