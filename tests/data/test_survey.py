"""Weights, clusters and strata in the readers, and through subsetting, combining and saving."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_ctmc as bc
from bayes_ctmc.data.missing import drop_visits
from bayes_ctmc.data.storage import panel_from_dataset, panel_to_dataset

SUBJECTS = pd.DataFrame(
    {"id": [4, 3, 2, 1], "w": [4.0, 3.0, 2.0, 1.0], "psu": list("baba"), "area": list("yyxx")}
)
DESIGN = {"weights": "w", "cluster": "psu", "strata": "area"}


def create_visits():
    frame = SUBJECTS.merge(pd.DataFrame({"t": [0, 1, 2], "state": [1, 1, 2]}), how="cross")
    return frame.set_axis(range(len(frame)))


def read_frame(frame, **options):
    return bc.read_visits(frame, subject="id", time="t", state="state", unit="year", **options)


def read_each_layout(layout):
    options = {"subject": "id", "unit": "year", **DESIGN}
    match layout:
        case "waves":
            return bc.read_waves(SUBJECTS.assign(a=1, b=2), times={"a": 0, "b": 1}, **options)
        case "episodes":
            frame = SUBJECTS.assign(t0=0, t1=1, s0=1, s1=2)
            columns = {"start": "t0", "stop": "t1", "from_state": "s0", "to_state": "s1"}
            return bc.read_episodes(frame, **columns, **options)
        case "events":
            frame = SUBJECTS.assign(onset=1)
            return bc.read_events(frame, initial_state=1, events={2: "onset"}, end=2, **options)
    return read_frame(create_visits(), **DESIGN)


@pytest.mark.parametrize("layout", ["visits", "waves", "episodes", "events"])
def test_readers_keep_weights_apart_from_counts(layout):
    data = read_each_layout(layout)
    assert data.survey.raw_weights.tolist() == data.subjects.tolist() == [1, 2, 3, 4]
    assert (data.intervals["weight"] == 1).all()
    assert data.survey.strata.tolist() == [0, 0, 1, 1]
    assert data.survey.weights.sum() == pytest.approx(10**2 / 30)


def test_spells_of_one_subject_are_one_cluster():
    frame = pd.DataFrame({"id": [1, 1, 2], "a": [0, 5, 0], "b": [1, 6, 1], "s": 1, "e": 2, "w": 2})
    columns = {"start": "a", "stop": "b", "from_state": "s", "to_state": "e"}
    data = bc.read_episodes(frame, subject="id", unit="year", weights="w", **columns)
    assert data.survey.clusters.tolist() == [0, 0, 1]


@pytest.mark.parametrize("value", [-1, np.nan, np.inf, "heavy", 7])
def test_invalid_weight_is_refused_by_row(value, tmp_path):
    frame = create_visits().astype({"w": object})
    frame.loc[4, "w"] = value
    frame.to_csv(tmp_path / "visits.csv", index=False)
    with pytest.raises(ValueError, match=r"Row 6 has .* in column 'w'"):
        read_frame(tmp_path / "visits.csv", weights="w")


def test_dominant_weight_is_refused_by_row():
    frame = pd.DataFrame({"id": np.repeat(range(30), 2), "t": [0, 1] * 30, "state": [1, 2] * 30})
    with pytest.raises(ValueError, match="row 6 has 97% of the total weight"):
        read_frame(frame.assign(w=np.where(frame["id"] == 3, 999, 1)), weights="w")


def test_invalid_clusters_are_refused():
    frame = create_visits()
    with pytest.raises(ValueError, match="needs a label"):
        read_frame(frame.assign(psu=frame["psu"].mask(frame["id"] == 2)), cluster="psu")
    with pytest.raises(ValueError, match="one value for each subject"):
        read_frame(frame, cluster="t")
    with pytest.raises(ValueError, match="at least two clusters"):
        read_frame(frame.assign(psu="a"), cluster="psu")


def test_subjects_of_weight_zero_are_dropped_and_counted():
    frame = create_visits()
    data = read_frame(frame.assign(w=frame["w"] - 1), weights="w")
    assert data.subjects.tolist() == [2, 3, 4]
    assert data.notes == ("1 subject with a weight of zero dropped.",)


def test_design_survives_subsetting_and_saving():
    data = drop_visits(read_frame(create_visits(), **DESIGN), np.arange(8) < 3)
    restored = panel_from_dataset(panel_to_dataset(data))
    assert restored.survey.raw_weights.tolist() == [2, 3, 4]
    assert restored.survey.strata.tolist() == [0, 1, 1]


def test_combine_keeps_relative_weights_and_distinct_clusters():
    frame = create_visits()
    parts = [read_frame(frame.assign(w=frame["w"] * k), **DESIGN) for k in (1, 10)]
    survey = bc.combine(parts).survey
    assert survey.raw_weights.tolist() == [1, 2, 3, 4, 10, 20, 30, 40]
    assert (len(survey.strata), survey.strata.max()) == (8, 3)


@pytest.mark.parametrize("factor", [1, 1e250])
def test_combine_with_unweighted_data_uses_the_effective_size(factor):
    frame = create_visits()
    weighted = read_frame(frame.assign(w=frame["w"] * factor), weights="w")
    table = bc.read_counts([[5, 2], [0, 0]], interval=1, unit="year", states=[1, 2])
    survey = bc.combine([weighted, table, read_frame(frame)]).survey
    assert_allclose(survey.weights, [1 / 3, 2 / 3, 1, 4 / 3, 5, 2, 1, 1, 1, 1])


def test_variance_is_the_stratified_cluster_formula():
    survey = read_frame(create_visits(), **DESIGN).survey
    factor = survey.compute_variance_factor(np.array([[1.0], [5.0], [2.0], [7.0]]))
    # With two clusters in each stratum, the variance is the sum of their squared differences.
    expected = (1 * 1 - 2 * 5) ** 2 + (3 * 2 - 4 * 7) ** 2
    assert (factor**2).sum() / survey.scale**2 == pytest.approx(expected)


@pytest.mark.parametrize("is_long", [False, True])
def test_weighted_table_fits_as_its_effective_counts(is_long):
    counts = np.array([[60, 40], [20, 80]])
    totals = counts * 1234.567
    if is_long:
        totals = pd.DataFrame({"from": [0, 0, 1, 1], "to": [0, 1, 0, 1], "count": totals.ravel()})
    options = {"interval": 1, "unit": "year"}
    with pytest.raises(ValueError, match="effective_size"):
        bc.read_counts(totals, **options)
    actual = bc.fit_mle(bc.Model(bc.read_counts(totals, effective_size=12.5, **options))).summary()
    expected = bc.fit_mle(bc.Model(bc.read_counts(counts, **options))).summary()
    assert_allclose(actual["estimate"], expected["estimate"], 1e-4)
    assert_allclose(actual["se"], 4 * expected["se"], 1e-3)
