from itertools import permutations

import pandas as pd

from bayes_ctmc import decision


def create_analysis(items):
    return decision.Analysis(*(pd.DataFrame({name: [p[k]] for name, p in items}) for k in (0, 1)))


def test_dominance_is_independent_of_order():
    for items in permutations({"Z": (100, 1), "M": (90, 2), "A": (120, 2)}.items()):
        table = decision.incremental(create_analysis(items))
        assert list(table["status"].items()) == [
            ("M", "frontier"),
            ("Z", "dominated"),
            ("A", "dominated"),
        ]
        assert table["icer"].isna().all()


def test_extended_dominance_and_ties():
    analysis = create_analysis(
        {"A": (0, 0), "B": (50, 1), "C": (110, 2), "D": (120, 4), "E": (120, 4)}.items()
    )
    table = decision.incremental(analysis)
    assert list(table.index[table["status"] == "extendedly dominated"]) == ["B", "C"]
    assert table.loc[["D", "E"], ["comparator", "icer"]].values.tolist() == [["A", 30]] * 2
    assert decision.acceptability(analysis, 40)["probability"].tolist() == [0, 0, 0, 0.5, 0.5]
