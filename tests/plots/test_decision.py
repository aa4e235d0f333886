import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_ctmc as bc
from bayes_ctmc import decision


def test_plane_counts_outliers_without_rescaling():
    spread = np.linspace(1, 2, 1000)
    cost = pd.DataFrame({"new": np.append(spread[1:], 1000), "usual": 0.0})
    effect = pd.DataFrame({"new": spread, "usual": 0.0})
    axes = bc.plots.plane(bc.decision.Analysis(cost, effect)).axes[0]
    assert axes.get_title() == "Draws off the scale: 1 of 1,000"
    assert axes.get_ylim()[1] < 3
    assert axes.collections[1].get_offsets()[0, 1] == pytest.approx(cost["new"].mean())


def test_decision_plots_render():
    inputs = pd.DataFrame({"x": np.random.default_rng(1).normal(size=500)})
    effect = pd.DataFrame({"_old": 0.0, r"$\new$": 1 + inputs["x"]})
    analysis = decision.Analysis(effect * 0 + [0, 10], effect, inputs)
    grid = [0, 10, 20]
    figures = [bc.plots.plane(analysis, threshold=10), bc.plots.frontier(analysis)]
    figures += [
        plot(analysis, grid)
        for plot in (bc.plots.net_benefit, bc.plots.acceptability, bc.plots.evpi, bc.plots.evppi)
    ]
    for figure in figures:
        figure.draw_without_rendering()
    assert_allclose(
        figures[-1].axes[0].lines[1].get_ydata(), decision.evpi(analysis, grid), atol=1e-3
    )
