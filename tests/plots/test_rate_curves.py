import numpy as np
import pandas as pd
import pytest

import bayes_ctmc as bc
from tests.cases import ILLNESS, cohort, read_cohort


@pytest.fixture(scope="module")
def estimate():
    """Two yearly tables, whose rates have the closed forms -log(0.8) and -log(0.5)."""
    tables = [
        bc.read_counts([[1000 - deaths, deaths], [0, 0]], interval=1, unit="year", start=start)
        for start, deaths in enumerate([200, 500])
    ]
    return bc.fit_mle(bc.Model(bc.combine(tables), [(0, 1)], change_points=[1]))


def test_rate_steps_at_change_point(estimate):
    (axes,) = bc.plots.plot_rate_curves(estimate).axes
    times, rates = axes.lines[0].get_xydata().T
    np.testing.assert_allclose(rates, -np.log(np.where(times < 1, 0.8, 0.5)), 1e-4)
    assert times[times < 1].max() == pytest.approx(1)
    corners = axes.collections[0].get_paths()[0].vertices
    factor = np.exp(1.96 * np.sqrt(0.5 / 500) / np.log(2))
    expected = np.log(2) * np.array([1 / factor, factor])
    assert np.unique(corners[corners[:, 0] == times[-1], 1]) == pytest.approx(expected, rel=0.02)
    assert axes.get_xlabel() == "Time (years)"
    assert not axes.patches


def test_times_beyond_data_are_shaded(estimate):
    (axes,) = bc.plots.plot_rate_curves(estimate, [0, 1, 5], log=False).axes
    (span,) = axes.patches
    assert (span.get_x(), span.get_width()) == (2, 3)
    assert axes.get_ylim()[0] == 0


def test_profiles_have_lines_against_age():
    model = bc.Model(read_cohort(cohort(100)), ILLNESS, covariates="age + sex")
    prior = bc.sample_prior(model, draws=51, random_seed=1)
    at = pd.DataFrame({"sex": [0, 1]}, index=["$men", "_women$"])
    figure = bc.plots.plot_rate_curves(prior, [60.5, 70.5], transitions=[("ill", "dead")], at=at)
    figure.draw_without_rendering()
    (axes,) = figure.axes
    assert (axes.get_title(), axes.get_xlabel()) == ("ill -> dead", "Age")
    Q = bc.generator(prior, at={"sex": 1, "age": 70.5}).isel(period=0)
    expected = Q.sel(from_state="ill", to_state="dead").median().item()
    assert axes.lines[1].get_ydata()[1] == pytest.approx(expected, rel=0.05)
