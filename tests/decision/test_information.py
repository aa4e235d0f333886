import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayes_ctmc import decision
from benchmarks.information import estimate_case


def test_value_of_information_in_linear_normal_model():
    inputs = pd.DataFrame(np.random.default_rng(1).normal(size=(100_000, 4)), columns=list("abcd"))
    cost = pd.DataFrame({"old": 0.0, "new": 90 + 30 * inputs["a"] + 20 * inputs["c"]})
    effect = pd.DataFrame({"old": 0.0, "new": 1 + 0.4 * inputs["b"]})
    analysis = decision.Analysis(cost, effect, inputs)
    spread = np.sqrt([900, 1600, 2500, 2900])
    exact = spread * stats.norm.pdf(10 / spread) - 10 * stats.norm.sf(10 / spread)
    table = decision.evppi(analysis, 100, {"a": "a", "b": "b", "ab": ["a", "b"], "d": "d"}).iloc[0]
    assert_allclose([*table[:3], decision.evpi(analysis, 100).item()], exact, rtol=0.03)
    assert table["d"] < 0.01
    assert_allclose(
        decision.acceptability(analysis, 100).loc[(100, "new"), "probability"],
        stats.norm.cdf(10 / spread[3]),
        atol=0.006,
    )
    gain = decision.net_benefit(analysis, 100, reference="old").loc[(100, "new")]
    assert_allclose(gain["mcse"], spread[3] / np.sqrt(100_000), rtol=0.05)
    assert_allclose(gain[:3], 10 + spread[3] * np.array([0, -1.96, 1.96]), atol=1.5)


def test_evppi_captures_nonlinearity_and_interactions():
    inputs = pd.DataFrame(np.random.default_rng(2).normal(size=(40_000, 3)), columns=list("abc"))
    effect = pd.DataFrame({"old": 0.0, "new": inputs["a"] * inputs["b"] + inputs["c"] ** 2 - 1})
    table = decision.evppi(
        decision.Analysis(0 * effect, effect, inputs), 1, {"ab": ["a", "b"], "c": "c"}
    )
    assert_allclose(table.iloc[0], [1 / np.pi, 2 * stats.norm.pdf(1)], rtol=0.05)


@pytest.mark.parametrize(
    ("name", "seed_count"),
    [
        ("The sum of 16, over 4", 4),
        ("x1 - 0.5", 4),
        ("exp(x1) - 10", 40),
        ("x1 x2 x3", 6),
        ("2 if x1 > 1, else -1", 40),
        ("The same, in a group", 4),
    ],
)
def test_evppi_is_unbiased_under_noise(name, seed_count):
    exact, values, errors = pd.DataFrame(
        [estimate_case(name, x) for x in range(seed_count)]
    ).values.T
    assert values.mean() == pytest.approx(exact.mean(), rel=0.1)
    if seed_count > 20:
        assert errors.mean() == pytest.approx(values.std(), rel=0.3)
