"""Deterministic analysis, scenarios, breakdowns and the report, against a closed form."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_ctmc as bc
from bayes_ctmc import decision
from bayes_ctmc.decision import Parameter, Strategy

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")
DISCOUNT_RATE = np.log(1.03)
RATE = "rate[alive -> dead]"


def compute_gain(rate, ratio, price):
    """Net benefit of treatment at a threshold of 1,000, with care at 100 a year."""
    return (900 - price) / (rate * ratio + DISCOUNT_RATE) - 50 - 900 / (rate + DISCOUNT_RATE)


@pytest.fixture(scope="module")
def analysis():
    rates = np.random.default_rng(1).gamma(50, 0.002, (2000, 1, 1)) * [[-1, 1], [0, 0]]
    care = {"care": {"alive": 100}}
    usual = Strategy(
        bc.as_generator(rates, ["alive", "dead"], "year"), costs=care, utilities={"alive": 1}
    )
    treated = replace(
        usual,
        costs=care | {"drug": {"alive": Parameter("price", 150)}},
        hazard_ratios={"dead": Parameter("ratio", bc.interval_prior(0.5, 0.95))},
        start_cost=50,
    )
    return decision.evaluate(
        {"usual": usual, "treated": treated},
        start="alive", horizon=np.inf, discount=0.03, currency="$", effect_name="QALY",
        random_seed=1,
    )  # fmt: skip


def test_tornado(analysis):
    ranges = {"ratio": None, RATE: None, "price": (100, 200)}
    table = decision.compute_tornado(analysis, 1000, ranges)
    means = analysis.parameters.mean()[[RATE, "ratio", "price"]]
    assert table.attrs["base"] == pytest.approx(compute_gain(*means))
    assert list(table.index) == ["ratio", "price", RATE]
    for name, row in table.iterrows():
        for side in ("low", "high"):
            expected = compute_gain(*means.mask(means.index == name, row[side]))
            assert row[f"benefit_{side}"] == pytest.approx(expected)
            assert row[f"preferred_{side}"] == ("treated" if expected > 0 else "usual")


def test_named_expression_follows_its_operands():
    price = Parameter("price", 100)
    rates = bc.as_generator([[-1, 1], [0, 0]], unit="year")
    strategy = Strategy(rates, start_cost=Parameter("net price", 0.8 * price))
    result = decision.evaluate({"A": strategy}, start=0, horizon=1, discount=0)
    for name, expected in {"price": 40, "net price": 50}.items():
        assert decision.vary_parameters(result, 0, {name: [50]})["cost"].item() == expected


def test_two_way_analysis(analysis):
    table = decision.vary_parameters(analysis, 1000, {RATE: [0.08, 0.12], "price": [0, 50, 400]})
    benefit = table["net_benefit"].unstack("strategy")
    expected = [compute_gain(x, analysis.parameters["ratio"].mean(), y) for x, y in benefit.index]
    assert_allclose(benefit["treated"] - benefit["usual"], expected)


def test_threshold_price_and_scenarios(analysis):
    rate, ratio = analysis.parameters[[RATE, "ratio"]].to_numpy().T
    expected = compute_gain(rate, ratio, 0).mean() / np.mean(1 / (rate * ratio + DISCOUNT_RATE))
    price = decision.find_threshold_price(analysis, 1000, "price", "treated")["price"]
    assert price == pytest.approx(expected)
    scenarios = {"dear": {"parameters": {"price": 1.01 * price}}, "flat": {"discount": 0}}
    table = decision.compare_scenarios(analysis, 1000, scenarios)
    assert table.loc[("dear", "usual"), "preferred"]
    assert table.loc[("flat", "usual"), "effect"] == pytest.approx(np.mean(1 / rate))
    with pytest.raises(ValueError, match="not preferred at every value"):
        decision.find_threshold_price(analysis, 0, "price", "treated")
    with pytest.raises(ValueError, match="Scenario 'typo': 'price' is not an argument"):
        decision.compare_scenarios(analysis, 1000, {"typo": {"price": 1}})


def test_breakdown_and_trace(analysis):
    rate = analysis.parameters[RATE] * analysis.parameters["ratio"]
    years = np.array([np.mean(1 / (rate + DISCOUNT_RATE)), np.mean(1 / rate)])
    table = decision.compute_breakdown(analysis, "component").loc["treated"]
    expected = [100 * years, 150 * years, [50, 50], years, years]
    assert_allclose(table[["discounted", "undiscounted"]], expected)
    assert list(table.loc["cost"].index) == ["care", "drug", "start_cost"]
    trace = decision.compute_trace(analysis, [0, 5])
    assert_allclose(trace.sel(strategy="treated", time=5, state="alive"), np.exp(-5 * rate))
    line = bc.plots.plot_trace(analysis, [0, 5]).axes[0].lines[0]
    assert_allclose(line.get_ydata(), [1, np.exp(-5 * rate).mean()])


def test_icer_error_matches_spread_over_replicates():
    draws = np.random.default_rng(1).normal([100, 2], [60, 1], (4000, 1000, 2))
    icers = draws[..., 0].mean(1) / draws[..., 1].mean(1)
    tables = (pd.DataFrame({"old": 0.0, "new": x}) for x in draws[0].T)
    row = decision.incremental(decision.Analysis(*tables)).loc["new"]
    assert row["icer_mcse"] == pytest.approx(icers.std(), rel=0.12)


def test_plots_carry_currency_and_effect_name(analysis):
    labels = [
        bc.plots.acceptability(analysis, [0, 1000]).axes[0].get_xlabel(),
        bc.plots.plot_sensitivity(analysis, 1000, {"ratio": None}).axes[0].get_ylabel(),
    ]
    assert labels == [r"Threshold (\$ per QALY)", r"Net benefit (\$)"]
    figure = bc.plots.plot_sensitivity(analysis, 1000, {"ratio": None, "price": [0, 900]})
    assert figure.axes[0].collections[0].get_array()[:, 0].tolist() == [0, 1]


def test_report_opens_with_decision_and_what_changes_it(tmp_path):
    counts = bc.read_counts([[10, 0], [0, 0]], interval=1, unit="year")
    posterior = bc.sample(bc.Model(counts, [(0, 1)]), draws=200, random_seed=1, progressbar=False)
    strategies = {
        "<wait>": Strategy(posterior, transition_costs={(0, 1): 1000}),
        "prevent": Strategy(posterior, start_cost=Parameter("price", 5)),
    }
    result = decision.evaluate(strategies, start=0, horizon=5, discount=0.03, currency="£")
    scenarios = {"dear": {"parameters": {"price": 900}}}
    path = bc.write_report(result, tmp_path / "report.html", threshold=100, scenarios=scenarios)
    opening = path.read_text().split('<section id="section-1">')[0]
    for text in ("Choose prevent.", "EM estimate: &lt;wait&gt;, by £5", "dear: &lt;wait&gt;"):
        assert text in opening
    with pytest.raises(ValueError, match="needs threshold="):
        bc.write_report(result, path)
