import numpy as np
import pytest

from bayes_ctmc.ctmc.simulation.jump_paths import draw_states


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("generators", np.zeros((1, 1, 2, 3))),
        ("period_starts", np.array([0.0, 1.0])),
        ("recorded", np.ones(3, dtype=bool)),
        ("chains", np.array([0, 1])),
        ("chains", np.array([0])),
        ("first_states", np.array([0, 2])),
        ("first_states", np.array([-1, 0])),
        ("offsets", np.array([0, 2, 5])),
        ("offsets", np.array([0, 5, 4])),
        ("times", np.array([0, np.nan, 0, 1])),
        ("times", np.array([0, 1, np.inf, np.inf])),
    ],
)
def test_draw_states_rejects_invalid_arrays(name, value):
    arguments = {
        "generators": np.zeros((1, 1, 2, 2)),
        "first_states": np.array([0, 1]),
        "times": np.array([0.0, 1, 0, 1]),
        "offsets": np.array([0, 2, 4]),
        "rng": np.random.default_rng(0),
    }
    assert draw_states(**arguments).states.tolist() == [0, 0, 1, 1]
    with pytest.raises(ValueError, match=f"`{name}`"):
        draw_states(**arguments | {name: value})
