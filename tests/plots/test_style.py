import matplotlib
import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.text import Text

import bayes_ctmc as bc
from bayes_ctmc.plots import style

LABELS = [r"$\unknown$ to $10", "_ill"]


@pytest.fixture(scope="module")
def prior():
    counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year", states=LABELS)
    return bc.sample_prior(bc.Model(counts), draws=200, random_seed=1)


def get_rendered_texts(figure):
    """Render the figure, which fails on invalid mathtext, and return its texts."""
    figure.draw_without_rendering()
    return [text.get_text().replace(r"\$", "$") for text in figure.findobj(Text)]


def test_twenty_series_have_distinct_styles():
    for get_style in (style.get_line_style, style.get_marker_style):
        assert len({tuple(get_style(k).values()) for k in range(20)}) == 20


def test_plots_keep_labels_and_global_settings(prior):
    settings = dict(matplotlib.rcParams)
    figure_numbers = pyplot.get_fignums()
    P = bc.transition_matrix(bc.generator(prior), [0, 1, 2])
    assert set(LABELS) <= set(get_rendered_texts(bc.plots.curves(P)))
    assert "_ill" in get_rendered_texts(bc.plots.diagram(prior))
    assert " -> ".join(LABELS) in get_rendered_texts(bc.plots.rates(prior))
    assert pyplot.get_fignums() == figure_numbers
    assert dict(matplotlib.rcParams) == settings


def test_notebook_displays_one_image():
    from IPython.core.formatters import DisplayFormatter

    formats, _ = DisplayFormatter().format(style.create_figure()[0])
    assert set(formats) == {"text/plain", "image/png"}


def test_rates_are_aligned_with_labels(prior):
    (axes,) = bc.plots.rates(prior).axes
    points = axes.collections[-1].get_offsets()
    medians = prior["prior"]["rate"].median(("chain", "draw")).values
    np.testing.assert_allclose(points, np.c_[medians, axes.get_yticks()])


def test_wide_legend_preserves_panel_width():
    names = [f"a state with a long name, number {k}" for k in range(20)]
    figure = bc.plots.curves(xr.DataArray(np.ones((2, 20)), {"time": [0, 1], "state": names}))
    figure.draw_without_rendering()
    assert figure.axes[0].get_window_extent().width / figure.dpi > 4
