import pytest

import bayes_ctmc as bc


def test_load_asthma_matches_published_totals():
    both = bc.load_asthma()
    weeks = both.intervals["weight"].groupby(both.covariates["arm"]).sum()
    assert weeks.to_dict() == {"Seretide": 1101, "Fluticasone": 1080}
    assert (both.unit, set(both.intervals["duration"])) == ("week", {1})
    with pytest.raises(ValueError, match="Seretide"):
        bc.load_asthma("placebo")
