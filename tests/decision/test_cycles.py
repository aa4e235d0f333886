"""Models in cycles, against published results and closed forms."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayes_ctmc as bc
from bayes_ctmc import decision
from bayes_ctmc.decision import During, Parameter, Strategy, TransitionMatrix

SURVIVAL = TransitionMatrix([[0.9, 0.1], [0, 1]], interval=1, unit="year")
TUTORIAL_WEIGHTS = [1 / 3, *[2 / 3, 4 / 3] * 37, 1 / 3]


def evaluate_one(strategy, **options):
    defaults = {"start": 0, "horizon": 10, "discount": 0, "draws": None, "random_seed": 1}
    return decision.evaluate({"A": strategy}, **defaults | options)


def create_sick_sicker(in_cycles):
    strategies = {}
    for name, price, utility, ratio in [
        ("standard", 0, 0.75, 1),
        ("A", 12_000, 0.95, 1),
        ("B", 13_000, 0.75, 0.6),
        ("AB", 25_000, 0.95, 0.6),
    ]:
        deaths = {"H": 0.002, "S1": 0.006, "S2": 0.02}
        moves = {("H", "S1"): 0.15, ("S1", "H"): 0.5, ("S1", "S2"): 0.105 * ratio}
        rates = decision.Rates(moves | {(k, "D"): r for k, r in deaths.items()}, unit="year")
        if in_cycles:
            entries = {pair: -np.expm1(-r) * np.exp(-deaths[pair[0]]) for pair, r in moves.items()}
            entries |= {(state, "D"): -np.expm1(-rate) for state, rate in deaths.items()}
            rates = TransitionMatrix(entries, interval=1, unit="year")
        strategies[name] = Strategy(
            rates,
            costs=[{"H": 2000, "S1": 4000, "S2": 15_000}, {"S1": price, "S2": price}],
            utilities={"H": 1, "S1": utility, "S2": 0.5},
        )
    return strategies


def test_sick_sicker_and_its_gap_to_continuous_time():
    analysis = decision.evaluate(
        create_sick_sicker(True), start="H", horizon=75, discount=0.03, correction=TUTORIAL_WEIGHTS
    )
    assert decision.incremental(analysis).loc["A", "status"] == "dominated"
    table = decision.explain_cycle_gap(analysis, create_sick_sicker(False))
    standard = table.xs("standard", level="strategy").drop("exact matrices")
    assert standard["cost"].round().tolist() == [151_580, 152_262, 147_743]
    assert standard["effect"].round(3).tolist() == [20.711, 21.038, 21.345]
    icers = table["icer"].round().unstack(sort=False)
    assert icers["B"].tolist() == [72_988, 73_134, 62_682, 62_785]
    assert icers["AB"].tolist()[:2] == [125_764, 125_532]
    assert table.loc[("exact matrices", "B"), "icer_change"] == pytest.approx(-10_452, abs=1)


def test_hiv_model():
    counts = np.array([[1251, 350, 116, 17], [0, 731, 512, 15], [0, 0, 1312, 437], [0, 0, 0, 1]])
    matrix = TransitionMatrix(counts / counts.sum(1)[:, None], 1, "year", states=list("ABCD"))
    costs = {"A": 2756 + 2278, "B": 3052 + 2278, "C": 9007 + 2278}
    mono = Strategy(matrix, costs=costs, utilities=dict.fromkeys("ABC", 1))
    combination = replace(
        mono,
        costs=[costs, During(dict.fromkeys("ABC", 2086.5), until=2)],
        risk_ratios=During(dict.fromkeys("BCD", 0.509), until=2),
    )
    analysis = decision.evaluate(
        {"mono": mono, "combination": combination},
        start="A", horizon=20, discount=0.06, effect_discount=0, correction="end",
    )  # fmt: skip
    table = decision.incremental(analysis)
    assert table["cost"].round().tolist() == [44_663, 50_602]
    assert table["effect"].round(3).tolist() == [7.991, 8.937]
    assert round(table.loc["combination", "icer"]) == 6276


@pytest.mark.parametrize(
    ("correction", "horizon", "weights"),
    [
        ("start", 2, [1, 1, 0]),
        ("end", 2, [0, 1, 1]),
        ("half", 2, [0.5, 1, 0.5]),
        ("simpson", 4, np.array([1, 4, 2, 4, 1]) / 3),
        ("simpson", 5, [1 / 3, 4 / 3, 1 / 3 + 3 / 8, 9 / 8, 9 / 8, 3 / 8]),
        ([2, 0, 3], 2, [2, 0, 3]),
        ("half", np.inf, [0.5, *[1] * 500]),
    ],
)
def test_corrections(correction, horizon, weights):
    strategy = Strategy(SURVIVAL, utilities={0: 1}, transition_costs={1: 1})
    analysis = evaluate_one(
        strategy, horizon=horizon, correction=correction, effect_discount={0: 0.05, 1: 0.02}
    )
    times = np.arange(len(weights))
    factors = 1.05 ** -np.minimum(times, 1) * 1.02 ** -np.maximum(times - 1, 0)
    assert_allclose(analysis.effect, (0.9**times * factors) @ weights)
    assert_allclose(analysis.cost, 1 - 0.9**horizon)


def test_matrix_forms_agree():
    risk = Parameter("risk", stats.beta(20, 80))
    labelled = pd.DataFrame([[risk, 1 - risk], [1, 0]], [0, 1], [1, 0])
    for cells in ([[1 - risk, risk], [0, 1]], {(0, 1): risk}, labelled):
        strategy = Strategy(
            TransitionMatrix(cells, 6, "month"), utilities={0: 1}, hazard_ratios={(0, 1): 0.5}
        )
        analysis = evaluate_one(strategy, horizon=1, horizon_unit="year", correction="end")
        survival = np.sqrt(1 - analysis.parameters["risk"])
        assert_allclose(analysis.effect["A"], (survival + survival**2) / 2)


def test_matrices_by_cycle_with_life_table(tmp_path):
    matrices = [[[1 - p, p], [0, 1]] for p in (0.1, 0.2, 0.3)]
    strategy = Strategy(TransitionMatrix(matrices, 1, "year", by_cycle=True), utilities={0: 1})
    mortality = decision.Mortality(age=60.5, state=1, probabilities={60: 0.19, 61: 0.36})
    analysis = evaluate_one(strategy, horizon=4, correction="end", mortality=mortality, draws=2)
    survival = np.array([0.9 * 0.9 * 0.8, 0.8 * 0.64, 0.7 * 0.64, 0.7 * 0.64])
    assert_allclose(analysis.effect, survival.cumprod().sum())
    assert_allclose(decision.compute_trace(analysis)[0, 0, 1:, 0], survival.cumprod())
    table = decision.export_matrices(analysis, tmp_path / "P.csv", strategy="A", cycle=2, cycles=2)
    assert_allclose(table["P[0 -> 0]"][:2], survival.reshape(2, 2).prod(1))


def test_fit_discrete_draws():
    model = bc.Model(bc.read_counts([[80, 20], [0, 0]], interval=1, unit="year"), [(0, 1)])
    draws = bc.fit_discrete(model, random_seed=1)
    strategy = Strategy(TransitionMatrix(draws, interval=1, unit="year"), utilities={0: 1})
    analysis = evaluate_one(strategy, horizon=np.inf, correction="start")
    assert_allclose(analysis.effect["A"], 1 / draws.values[..., 0, 1].ravel())
    assert list(analysis.parameters) == ["probability[0 -> 1]"]


@pytest.mark.parametrize(
    ("cells", "changes", "options", "message"),
    [
        ([[0.9, 0.09], [0, 1]], {}, {}, "fill_diagonal=True"),
        ([[0.5, Parameter("p", 0.1)], [0, 1]], {}, {}, "sums to 0.6"),
        ([np.eye(2), np.eye(2)], {}, {}, "by_cycle=True"),
        ({(0, 1): 0.6}, {"risk_ratios": {(0, 1): 2}}, {}, "cannot exceed one"),
        ({(0, 1): 0.6}, {}, {"horizon": 2.5}, "whole number of cycles"),
        ({(0, 1): 0.6}, {}, {"correction": [1] * 10}, "11 weights"),
        ({(0, 1): 0.6}, {"utilities": {1: 1}}, {"horizon": np.inf}, "infinite"),
    ],
)
def test_invalid_matrix_raises(cells, changes, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate_one(Strategy(TransitionMatrix(cells, 1, "year"), **changes), **options)


def test_matrix_strategy_is_exported_in_its_own_cycle(tmp_path):
    matrix = decision.TransitionMatrix([[0.9, 0.1], [0, 1]], interval=3, unit="month")
    analysis = decision.evaluate(
        {"a": decision.Strategy(matrix)}, start=0, horizon=12, discount=0, draws=1
    )
    row = decision.export_matrices(analysis, tmp_path / "P.csv", strategy="a").iloc[0]
    assert row[["cycle", "P[0 -> 1]"]].tolist() == pytest.approx([3, 0.1])


def test_dirichlet_row_error_names_fit_discrete():
    with pytest.raises(ValueError, match="fit_discrete"):
        decision.TransitionMatrix([stats.dirichlet([8, 2]), [0, 1]], interval=1, unit="year")


def test_life_table_per_thousand_is_refused_at_young_ages():
    with pytest.raises(ValueError, match="per=1000"):
        decision.Mortality(age=20, state="dead", probabilities={20: 0.4, 25: 0.5, 30: 0.7})
