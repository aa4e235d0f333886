import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_ctmc as bc
from benchmarks.cases import create_cohort_model, list_banded_pairs, simulate_cohort

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([0, 0, 1, 3, 50, 10**6]), min_size=9, max_size=9).filter(any),
    st.floats(-9, 9),
)
def test_extreme_counts_give_a_finite_posterior(counts, log_interval):
    model = bc.Model(
        bc.read_counts(np.reshape(counts, (3, 3)), interval=10**log_interval, unit="day")
    )
    assert np.isfinite(bc.generator(bc.sample(model, draws=20, chains=2, random_seed=0))).all()
    assert np.isfinite(bc.fit_mle(model).log_likelihood)


def test_sharded_fit_is_independent_of_core_count():
    model = create_cohort_model(
        simulate_cohort(30_000, list_banded_pairs(3), 1, 0, varying=True), list_banded_pairs(3), 1
    )
    assert len(model.likelihood.terms) > 2
    one, two = (bc.fit_laplace(model, draws=300, cores=k, random_seed=1) for k in (1, 2))
    assert one["posterior"].equals(two["posterior"])
    assert one.attrs["importance_ess"] > 280
    gaps = np.log(
        one.posterior["rate"].mean(("chain", "draw"))
        / bc.fit_mle(model).summary()["estimate"].values[:4]
    )
    assert abs(gaps).max() < 0.005
