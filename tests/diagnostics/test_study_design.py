from dataclasses import replace

import numpy as np
import pytest

import bayes_ctmc as bc
from tests.diagnostics.ring_cases import fit, fit_ring

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@pytest.fixture(scope="module")
def aliased(reference):
    return fit_ring(reference, "ring4_aliased")


@pytest.mark.parametrize("mode", [0, 1])
def test_only_the_recommended_interval_resolves_the_alias(aliased, mode):
    model, ranking = bc.model_of(aliased), bc.rank_intervals(aliased, [1, 0.25, 2], sample_size=200)
    assert ranking["right_mode"].iloc[0] > 0.99
    assert ranking.loc[1, "right_mode"] == pytest.approx(0.56, abs=0.04)
    truth = (
        bc.generator(aliased).where(aliased.sample_stats["mode"] == mode).mean(["chain", "draw"])
    )

    def chance_of_truth(interval, size):
        table = bc.simulate_counts(truth, size, interval, random_seed=mode)
        data = bc.combine([model.data, bc.read_counts(table, interval=interval, unit="week")])
        rates = bc.generator(fit(replace(model, data=data))).values
        return ((rates[..., 0, 1] > 1) == (truth.values[0, 1] > 1)).mean()

    assert chance_of_truth(ranking.index[0], 50) > 0.99
    assert chance_of_truth(1, 100_000) == pytest.approx([0.56, 0.44][mode], abs=0.05)


def test_narrowing_matches_fisher_information():
    data = bc.read_counts([[600, 400], [0, 0]], interval=1, unit="year")
    posterior, rate = fit(bc.Model(data, [(0, 1)])), -np.log(0.6)
    result = bc.rank_intervals(posterior, [0.1, 1, 3, 12], sample_size=2000, quantity=lambda Q: Q)

    def information(t):
        return t**2 / np.expm1(rate * t)

    expected = (1 + 2 * information(result.index.values) / information(1)) ** -0.5
    np.testing.assert_allclose(result["sd_ratio"], expected, rtol=0.05)
    assert result.index[0] == 3
    assert not bc.mode_summary(posterior)["exact_alias"].any()
    for bad in ([], [0], [np.nan]):
        with pytest.raises(ValueError, match="interval"):
            bc.rank_intervals(posterior, bad, sample_size=10)
