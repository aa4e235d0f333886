from itertools import combinations

import numpy as np
import pytest

import bayes_ctmc as bc


def test_diagram_labels_and_dashes_arrows():
    model = bc.Model(bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year"))
    figure = bc.plots.diagram(bc.fit_em(model), dashed=[(1, 0)])
    positions = {text.get_text(): text.get_position() for text in figure.axes[0].texts}
    assert positions["0.61"][1] < 0 < positions["0.31"][1]
    assert [arrow.get_linestyle() == "solid" for arrow in figure.axes[0].patches] == [False, True]


@pytest.fixture(scope="module")
def estimate():
    counts = [[60, 30, 10], [20, 50, 30], [0, 0, 0]]
    data = bc.read_counts(counts, interval=1, unit="year", states=list("abc"))
    return bc.fit_mle(bc.Model(data, absorbing=["c"], fixed_rates={("a", "c"): 0.05}))


def get_positions(figure):
    return {text.get_text(): np.array(text.get_position()) for text in figure.axes[0].texts}


def test_diagram_shows_intervals_and_fixed_rates(estimate):
    row = estimate.summary(probability=0.8).loc["rate[b -> c]"]
    label = f"{row['estimate']:.2f}\n({row['lower']:.2f} to {row['upper']:.2f})"
    assert {label, "0.050\n(fixed)"} < set(
        get_positions(bc.plots.diagram(estimate, probability=0.8))
    )
    assert f"{row['estimate']:.2f}" in get_positions(bc.plots.diagram(estimate, probability=None))


@pytest.mark.parametrize(
    "layout", [[["c", None, "a"], [None, None, "b"]], {"c": (0, 7), "a": (50, 7), "b": (50, -20)}]
)
def test_diagram_follows_layout(estimate, layout):
    positions = get_positions(bc.plots.diagram(estimate, layout=layout))
    assert np.sign(positions["c"] - positions["a"]).tolist() == [-1, 0]
    assert np.sign(positions["b"] - positions["a"]).tolist() == [0, -1]


def test_arrow_bends_around_state_in_its_way(estimate):
    figure = bc.plots.diagram(estimate, layout=[["a", "b", "c"]])
    figure.draw_without_rendering()
    (axes,) = figure.axes
    box = axes.texts[1].get_bbox_patch().get_window_extent()
    slowest = axes.patches[0].get_path().transformed(axes.transData)
    assert not slowest.intersects_bbox(box, filled=False)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("spring", "must be 'auto'"),
        (["a", "b", "c"], "list of rows"),
        ([["a", "b"]], "must have the states"),
        ([["a", "b"], ["c", "a"]], "each state once"),
        ({"a": (0, 0), "b": (0, 0), "c": (1, 0)}, "its own finite"),
        ({"a": (0, 0), "b": 1, "c": (1, 0)}, r"an \(x, y\)"),
    ],
)
def test_invalid_layout_is_refused(estimate, layout, message):
    with pytest.raises(ValueError, match=message):
        bc.plots.diagram(estimate, layout=layout)


def test_labels_of_twenty_states_do_not_overlap():
    counts = 50 * np.eye(20) + 9 * np.eye(20, k=1) + 5 * np.eye(20, k=-1)
    pairs = [(k, k + 1) for k in range(19)] + [(k + 1, k) for k in range(19)]
    model = bc.Model(bc.read_counts(counts.astype(int), interval=1, unit="year"), pairs)
    figure = bc.plots.diagram(bc.sample_prior(model, draws=50, random_seed=1))
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts[20:]]
    assert len(boxes) == 38 + 20
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
