from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayes_ctmc as bc
from bayes_ctmc.core.text import format_interval

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")
TABLE = [[60, 40], [20, 80]]


def get_labels(axes):
    return [label.get_text() for label in axes.get_yticklabels()]


def get_numbers(axes):
    return [text.get_text() for text in axes.texts[:-1]]


@pytest.fixture(scope="module")
def model():
    """One rate, with an effect of a factor and of a number whose name has a colon."""
    rng = np.random.default_rng(1)
    people = pd.DataFrame({"age: entry": rng.normal(60, 8, 300), "arm": ["$a", "b_c"] * 150})
    has_died = rng.exponential(np.exp((60 - people["age: entry"]) / 20)) < 1
    visits = pd.concat([people.assign(t=0, s=0), people.assign(t=1, s=has_died.astype(int))])
    data = bc.read_visits(visits.reset_index(), subject="index", time="t", state="s", unit="year")
    return bc.Model(data, [(0, 1)], covariates="`age: entry` + arm")


@pytest.fixture(scope="module")
def posterior(model):
    return bc.fit_laplace(model, draws=400, random_seed=1)


def test_effects_are_grouped_scaled_and_printed(posterior):
    options = {"variable": "hazard_ratio", "increments": {"age: entry": 10}}
    (axes,) = bc.plots.rates(posterior, **options).axes
    assert get_labels(axes) == ["age: entry, per 10", "0 -> 1", r"arm: b_c vs \$a", "0 -> 1"]
    draws = posterior["posterior"]["hazard_ratio"].values.reshape(-1, 2) ** [10, 1]
    expected = np.quantile(draws, [0.5, 0.025, 0.975], axis=0).T
    assert get_numbers(axes) == [format_interval(*row) for row in expected]
    np.testing.assert_allclose(axes.collections[-1].get_offsets()[:, 0], expected[:, 0], 1e-4)
    assert get_labels(bc.plots.rates(posterior, select="arm", **options).axes[0])[0].startswith(
        "arm"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"increments": {"age": 10}}, r"numeric covariates are \['age: entry'\]"),
        ({"increments": {"arm[T.b_c]": 2}}, "numeric covariates"),
        ({"increments": {"age: entry": 0}}, "positive number"),
        ({"increments": {"age: entry": 10}, "variable": "rate"}, "needs variable="),
        ({"select": [(1, 0)]}, "select names '1 -> 0'"),
        ({"verdicts": "no"}, "verdicts must be"),
    ],
)
def test_invalid_options_are_refused(posterior, options, message):
    with pytest.raises(ValueError, match=message):
        bc.plots.rates(posterior, **{"variable": "hazard_ratio"} | options)


def test_estimate_shows_wald_interval():
    estimate = bc.fit_mle(
        bc.Model(bc.read_counts([[60, 40], [0, 0]], interval=1, unit="year"), [(0, 1)])
    )
    rate = -np.log(0.6)
    factor = np.exp(1.959964 * np.sqrt(0.4 / 60) / rate)
    (axes,) = bc.plots.rates(estimate).axes
    assert get_numbers(axes) == [f"{rate:.3f} ({rate / factor:.3f} to {rate * factor:.3f})"]


def test_rate_without_events_is_marked():
    model = bc.Model(bc.read_counts([[60, 40], [0, 80]], interval=1, unit="year"), [(0, 1), (1, 0)])
    posterior = bc.sample(model, draws=200, random_seed=1, progressbar=False, cores=1)
    for fit, reason in ((posterior, "bounded above only"), (bc.fit_mle(model), "runs to zero")):
        figure = bc.plots.rates(fit)
        assert [text.endswith("[a]") for text in get_numbers(figure.axes[0])] == [False, True]
        assert reason in figure.texts[0].get_text().replace("\n", " ")
    faces = bc.plots.rates(posterior).axes[0].collections[-1].get_facecolors()
    assert (faces == 1).all(axis=1).tolist() == [False, True]
    assert not bc.plots.rates(posterior, verdicts=False).texts
    assert "200 draws" in bc.plots.rates(posterior.isel(draw=slice(20))).texts[0].get_text()


def test_long_labels_stay_inside_figure():
    states = [f"{name} " * 12 for name in ("well $", "_ill $")]
    model = bc.Model(bc.read_counts(TABLE, interval=1, unit="year", states=states))
    for plot in (bc.plots.rates, bc.plots.diagram):
        figure = plot(bc.fit_mle(model))
        figure.draw_without_rendering()
        box = figure.get_tightbbox()
        assert (box.min >= 0).all() and (box.max <= figure.get_size_inches()).all()
        assert figure.get_figwidth() < 9


def test_comparison_separates_rates_from_hazard_ratios(posterior):
    figure = bc.plots.comparison(posterior)
    assert [axes.get_xlabel() for axes in figure.axes] == [
        "Rate per year at the covariates' means",
        "Hazard ratio for age: entry",
        "Hazard ratio for arm",
    ]
    assert get_labels(figure.axes[0]) == ["0 -> 1"]


def test_estimate_repr_keeps_small_effects_apart_from_one(model):
    frame = model.data.covariates.assign(seconds=lambda x: x["age: entry"] * 3.15e7)
    estimate = bc.fit_mle(
        bc.Model(replace(model.data, covariates=frame), [(0, 1)], covariates="seconds")
    )
    _, _, _, value, lower, upper, _ = repr(estimate).splitlines()[-1].split()[1:]
    assert 1 < float(lower) <= float(value) <= float(upper)
