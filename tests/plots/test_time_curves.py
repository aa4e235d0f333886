import numpy as np
import pytest
import xarray as xr

import bayes_ctmc as bc


def test_curves_show_median_and_band_for_unsorted_times():
    times = np.array([2.0, 0.0, 1.0])
    slopes = np.arange(101.0)
    quantity = xr.DataArray(np.outer(times, slopes), {"time": times}, ("time", "draw"))
    (axes,) = bc.plots.curves(quantity, probability=0.8, unit="week").axes
    assert axes.lines[0].get_xydata().tolist() == [[0, 0], [1, 50], [2, 100]]
    corners = axes.collections[0].get_paths()[0].vertices.round(9)
    assert set(corners[corners[:, 0] == 2, 1]) == {20, 180}
    assert axes.get_xlabel() == "Time (weeks)"


def test_default_curves_have_panel_per_kind_and_line_per_rating():
    Q = bc.as_generator(
        [[-0.1, 0.1, 0], [0, -0.2, 0.2], [0, 0, 0]], states=list("ABD"), unit="year"
    )
    figure = bc.plots.curves(bc.default_curve(Q, 5), log=True)
    assert [axes.get_title() for axes in figure.axes] == ["cumulative", "marginal"]
    assert figure.axes[0].lines[1].get_ydata()[-1] == pytest.approx(1 - np.exp(-1))


def test_curves_reject_invalid_input():
    Q = bc.as_generator([[-1, 1], [0, 0]])
    with pytest.raises(ValueError, match="several times"):
        bc.plots.curves(bc.transition_matrix(Q, 1))
    with pytest.raises(ValueError, match="from_state"):
        bc.plots.curves(bc.transition_matrix(Q, [1, 2]), by="arm")


def test_curves_show_confidence_band_of_estimate():
    estimate = bc.fit_mle(
        bc.Model(bc.read_counts([[60, 40], [0, 0]], interval=1, unit="day"), [(0, 1)])
    )
    limits = bc.compute_confidence_interval(estimate, lambda Q: bc.survival(Q, [0, 1], start=0))
    (axes,) = bc.plots.curves(limits).axes
    assert axes.lines[0].get_ydata() == pytest.approx([1, 0.6], abs=1e-4)
    corners = axes.collections[0].get_paths()[0].vertices
    assert np.unique(corners[corners[:, 0] == 1, 1]) == pytest.approx([0.5, 0.69], abs=0.01)
    assert axes.get_xlabel() == "Time (days)"


def test_life_expectancy_band_of_total_is_from_summed_draws():
    healthy = np.outer(np.arange(101.0), [0.1, 0.05])
    values = np.stack([healthy, [12, 6] - healthy], axis=-1)
    coords = {"draw": range(101), "age": [65, 80], "state": [1, 2]}
    (axes,) = bc.plots.plot_life_expectancy(xr.DataArray(values, coords)).axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["Total", "1", "2"]
    assert axes.lines[1].get_xydata().tolist() == [[65, 5], [80, 2.5]]
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1].round(9)) == {12, 6}
    with pytest.raises(ValueError, match="several ages"):
        bc.plots.plot_life_expectancy(xr.DataArray(values, coords).sel(age=65))
