import pytest

import bayes_ctmc as bc

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@pytest.mark.parametrize("fit", [bc.fit_em, bc.fit_mle])
def test_boundary_estimates_are_flagged(fit):
    with pytest.warns(bc.FitWarning, match="no finite maximum"):
        unbounded = fit(bc.Model(bc.read_counts([[4, 6], [6, 4]], interval=1, unit="year")))
    assert not unbounded.converged
    assert set(unbounded.flags.values()) == {"runs to infinity"}
    counts = bc.read_counts([[8, 2], [0, 5]], interval=1, unit="year")
    assert -2 * fit(bc.Model(counts, [(0, 1)])).log_likelihood == pytest.approx(10.008, abs=5e-4)
    assert fit(bc.Model(counts)).flags == {"1 -> 0": "runs to zero"}
    assert fit(bc.Model(counts)).converged
