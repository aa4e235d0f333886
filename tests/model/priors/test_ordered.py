import numpy as np

import bayes_ctmc as bc


def test_a_withdrawn_rating_is_excluded_from_the_order():
    counts = bc.read_counts(np.ones((4, 4)), interval=1, unit="year", states=["A", "B", "D", "NR"])
    priors = bc.Model(counts, rate_prior=bc.OrderedPrior()).priors["prior"]
    assert priors[["A -> D", "A -> NR", "NR -> B"]].str.contains("learned").tolist() == [1, 0, 0]
