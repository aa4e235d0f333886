import pytest
from scipy.linalg import expm

import bayes_ctmc as bc
from tests.cases import ILLNESS, cohort, read_cohort
from tests.diagnostics.predictive_cases import fit

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


def test_asthma_matches_em_and_discrete_model():
    model = bc.Model(bc.load_asthma("Seretide"), absorbing=["TF"])
    posterior, em = fit(model, 500), bc.fit_em(model)
    table = bc.compare_estimates(posterior, {"EM": em, "slow": em.generator / 12})
    assert table.loc[("Hex -> STW", "EM"), "depends_on_start"]
    assert not table.loc[("STW -> UTW", "EM"), "depends_on_start"]
    assert (
        table.loc[("STW -> UTW", "slow"), "quantile"]
        < 0.1
        < table.loc[("STW -> UTW", "EM"), "quantile"]
    )
    assert table.loc[("STW -> UTW", "EM"), "log_likelihood"] == pytest.approx(-516.807, abs=1e-3)
    failure = lambda generator: bc.transition_matrix(generator, 12).sel(
        from_state="STW", to_state="TF"
    )
    (row,) = bc.compare_estimates(posterior, quantity=failure).itertuples()
    assert row.value == pytest.approx(expm(12 * em.generator.values)[0, 4], rel=1e-4)
    assert row.lower < row.value < row.upper
    assert len(bc.plots.comparison(posterior).axes[0].get_yticklabels()) == 16
    # Welton and others' published row, which is the mean of this Dirichlet.
    discrete = bc.fit_discrete(model, steps=[1, 12], random_seed=1).mean(("chain", "draw"))
    assert discrete.sel(time=1, from_state="STW").values == pytest.approx(
        [0.762, 0.220, 0.004, 0.007, 0.007], abs=0.002
    )
    assert row.lower < discrete.sel(time=12, from_state="STW", to_state="TF") < row.upper
    with pytest.raises(ValueError, match="one interval"):
        bc.fit_discrete(bc.Model(read_cohort(cohort(5)), ILLNESS))
