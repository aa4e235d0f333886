import numpy as np
import pytest
import xarray as xr

import bayes_ctmc as bc


def create_generator(rate):
    return bc.as_generator([[-rate, rate], [0, 0]], states=["$well", "_dead$"], unit="month")


def test_stack_shows_mean_over_draws_against_age():
    generators = xr.concat([create_generator(rate) for rate in (0.01, 0.02, 0.2)], "draw")
    shares = bc.occupancy(generators, [24, 0, 12], start="$well")
    figure = bc.plots.plot_occupancy(shares, start_age=60)
    figure.draw_without_rendering()
    (axes,) = figure.axes
    top = axes.collections[1].get_paths()[0].vertices
    alive = np.exp(-12 * np.array([0.01, 0.02, 0.2])).mean()
    assert np.unique(top[np.isclose(top[:, 0], 61), 1]) == pytest.approx([alive, 1])
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [r"_dead\$", r"\$well"]


def test_transition_matrix_has_panel_per_start_state():
    figure = bc.plots.plot_occupancy(bc.transition_matrix(create_generator(0.1), [0, 1]))
    assert [axes.get_title() for axes in figure.axes] == [r"From \$well", r"From _dead\$"]


def test_other_quantities_are_refused():
    Q = create_generator(0.1)
    for quantity in (bc.survival(Q, [0, 1]), 2 * bc.occupancy(Q, [0, 1], start="$well")):
        with pytest.raises(ValueError, match="sum to at most 1"):
            bc.plots.plot_occupancy(quantity)
