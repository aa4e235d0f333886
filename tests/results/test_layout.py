import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_ctmc as bc
from tests.results.posterior_cases import SAMPLE_OPTIONS, save_and_load

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@settings(max_examples=6, deadline=None, derandomize=True)
@given(
    st.sampled_from([[1, 3], ["NA", "None"], ["007", "7"], ["é/1", "=1+1"], [0.5, 2.5], [10, "D"]])
)
def test_state_labels_round_trip(tmp_path_factory, states):
    posterior = bc.sample(
        bc.Model(bc.read_counts([[6, 4], [2, 8]], interval=1, unit="cycle", states=states)),
        **SAMPLE_OPTIONS,
    )
    generator = bc.generator(save_and_load(posterior, tmp_path_factory.mktemp("labels") / "fit.nc"))
    assert [(s, type(s)) for s in generator["from_state"].values.tolist()] == [
        (s, type(s)) for s in states
    ]
    xr.testing.assert_identical(generator, bc.generator(posterior))
