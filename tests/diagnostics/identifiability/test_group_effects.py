import numpy as np
import xarray as xr

import bayes_ctmc as bc
from bayes_ctmc.diagnostics.identifiability import group_effects
from bayes_ctmc.diagnostics.identifiability.profile_likelihood import ProfileLikelihood
from bayes_ctmc.results.fit_result import FitResult

# Simulated tables, in which one group's other effects are slow to make up for a rate at its limit.
TABLES = [
    [[2, 1, 0, 0], [28, 31, 97, 44], [11, 30, 129, 30], [0, 1, 2, 0]],
    [[71, 18, 88, 23], [0, 0, 1, 2], [0, 1, 1, 1], [1, 0, 15, 4]],
    [[5, 3, 12, 0], [2, 26, 164, 8], [2, 17, 173, 8], [0, 0, 2, 1]],
    [[7, 3, 8, 2], [6, 2, 12, 0], [20, 30, 144, 6], [24, 32, 136, 8]],
    [[2, 0, 1, 0], [1, 0, 2, 0], [1, 1, 17, 1], [15, 9, 170, 6]],
    [[10, 1, 8, 1], [1, 0, 19, 0], [2, 9, 187, 2], [3, 7, 186, 4]],
]
PAIRS = [(0, 1), (0, 2), (0, 3), (1, 0), (1, 2), (1, 3), (2, 1), (2, 3), (3, 1), (3, 2)]


def test_sides_are_those_of_an_optimiser_run_to_convergence(monkeypatch):
    groups = {k: bc.read_counts(table, interval=1, unit="year") for k, table in enumerate(TABLES)}
    model = bc.Model(bc.combine(groups, by="group"), PAIRS, pooling="group")
    draws = model.layout.draw_prior(40, np.random.default_rng(0))[None]
    profile = ProfileLikelihood(
        FitResult(model, xr.DataArray(draws, dims=("chain", "draw", "parameter")))
    )
    actual = group_effects.find_closed_group_sides(profile)
    monkeypatch.setattr(group_effects, "_MAX_ITERATIONS", 1000)
    assert actual.any()
    assert (actual == group_effects.find_closed_group_sides(profile)).all()
