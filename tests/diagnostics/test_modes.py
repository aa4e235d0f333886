import arviz as az
import numpy as np
import pytest

import bayes_ctmc as bc
from tests.diagnostics.ring_cases import fit_ring

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@pytest.fixture(scope="module")
def aliased(reference):
    return fit_ring(reference, "ring4_aliased")


def test_mode_summaries_use_their_own_ordered_chains(aliased):
    row = bc.mode_summary(aliased).loc[1, "rate[1 -> 2]"]
    rates, inside = (
        aliased.posterior["rate"].values[..., 0],
        aliased.sample_stats["mode"].values == 1,
    )
    runs = np.array([r[keep][: inside.sum(1).min()] for r, keep in zip(rates, inside, strict=True)])
    assert row["mean"] == pytest.approx(rates[inside].mean())
    assert row["r_hat"] == pytest.approx(az.rhat(runs, chain_axis=0, draw_axis=1))
    assert row["ess_bulk"] == pytest.approx(az.ess(runs, chain_axis=0, draw_axis=1))
    assert row["mass"] == pytest.approx(0.4408, abs=0.03)
    assert row["exact_alias"]


@pytest.mark.parametrize("name", ["ring6_uneven", "ring6_free"])
def test_separable_modes_are_not_exact_aliases(reference, name):
    posterior = fit_ring(reference, name)
    assert not bc.mode_summary(posterior)["exact_alias"].any()
    assert bc.rank_intervals(posterior, [0.9, 1], sample_size=10**6)["right_mode"].min() > 0.9
