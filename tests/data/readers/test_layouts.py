import pandas as pd
import pytest

import bayes_ctmc as bc

WAVES = "id,w0,w1,w2,x0,x1,x2,sex\n1,well,ill,dead,1,2,3,f\n2,well,,ill,4,,6,m\n"
WAVE_TIMES = {"w0": 0, "w1": 1.5, "w2": 4}
EPISODES = "id,t0,t1,s0,s1,x\n1,2,5,ill,dead,7\n1,0,2,well,ill,6\n2,0,4,well,well,8\n"
EPISODE_COLUMNS = {"start": "t0", "stop": "t1", "from_state": "s0", "to_state": "s1"}
MSTATE = (
    "id,s0,s1,trans,t0,t1,status,x\n1,well,ill,1,0,2,1,6\n1,well,dead,2,0,2,0,6\n"
    "1,ill,dead,3,2,5,1,7\n2,well,ill,1,0,4,0,8\n2,well,dead,2,0,4,0,8\n"
)
EVENTS = "id,onset,last,died,x\n1,2,5,1,6\n2,,4,0,8\n"
EVENT_COLUMNS = {"ill": "onset", "dead": ("last", "died")}
EXPECTED = [(1, 0, 2, "well", "ill"), (1, 2, 3, "ill", "dead"), (2, 0, 4, "well", "well")]


def get_intervals(panel):
    return [
        (
            panel.subjects[row.subject],
            row.start,
            row.duration,
            panel.codes[row.origin],
            panel.codes[row.destination],
        )
        for row in panel.intervals.itertuples()
    ]


def read_episodes(source, **options):
    return bc.read_episodes(source, subject="id", unit="day", **EPISODE_COLUMNS, **options)


def read_events(source, events=EVENT_COLUMNS, **options):
    return bc.read_events(
        source, subject="id", initial_state="well", events=events, unit="day", **options
    )


@pytest.fixture(params=["file", "frame"])
def create_source(request, write_file):
    return write_file if request.param == "file" else lambda text: pd.read_csv(write_file(text))


def test_waves_skip_missing_states(create_source):
    options = {"times": WAVE_TIMES, "covariates": {"x": ["x0", "x1", "x2"]}}
    panel = bc.read_waves(create_source(WAVES), subject="id", unit="year", **options)
    assert get_intervals(panel) == [
        (1, 0, 1.5, "well", "ill"),
        (1, 1.5, 2.5, "ill", "dead"),
        (2, 0, 4, "well", "ill"),
    ]
    expected = {"time": [0, 1.5, 0], "sex": ["f", "f", "m"], "x": [1, 2, 4]}
    assert panel.covariates.to_dict("list") == expected
    assert panel.notes[0].startswith("1 visit with a missing state")


def test_waves_take_dates_and_exact_entry(create_source):
    text = "id,a,b,on,died\n1,1,3,,2020-01-04\n2,1,2,2020-01-11,\n"
    options = {"times": {"a": "2020-01-01", "b": "on"}, "entry_times": {3: "died"}}
    panel = bc.read_waves(create_source(text), subject="id", unit="day", **options)
    assert get_intervals(panel) == [(1, 0, 3, 1, 3), (2, 0, 10, 1, 2)]
    assert panel.intervals["scheme"].tolist() == [1, 0]


def test_waves_keep_the_order_of_value_labels(tmp_path):
    labels = dict.fromkeys("ab", {1: "well", 2: "ill", 3: "dead"})
    frame = pd.DataFrame({"id": [1, 2], "a": [1, 2], "b": [3, 2]})
    frame.to_stata(tmp_path / "w.dta", write_index=False, value_labels=labels)
    panel = bc.read_waves(tmp_path / "w.dta", subject="id", times={"a": 0, "b": 1}, unit="day")
    assert panel.states == ("well", "ill", "dead")
    frame.to_stata(tmp_path / "w.dta", write_index=False, value_labels={"a": labels["a"]})
    panel = bc.read_waves(tmp_path / "w.dta", subject="id", times={"a": 0, "b": 1}, unit="day")
    assert panel.states == (1, 2, 3)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (EPISODES, {}),
        (EPISODES.replace("well,well", "well,censored"), {}),
        (EPISODES.replace("well,well", "well,0"), {"censored_label": 0}),
        (EPISODES + "2,0,4,well,well,8\n", {}),
        (MSTATE, {"status": "status"}),
    ],
)
def test_episode_forms_give_the_same_intervals(text, options, create_source):
    panel = read_episodes(create_source(text), **options)
    assert get_intervals(panel) == EXPECTED
    assert panel.states == ("dead", "ill", "well")
    assert panel.covariates.to_dict("list") == {"t0": [0, 2, 0], "x": [6, 7, 8]}
    assert set(panel.intervals["scheme"]) == {2}


def test_gap_between_episodes_adds_no_exposure(write_file):
    panel = read_episodes(write_file(EPISODES + "2,6,9,ill,dead,8\n"))
    assert get_intervals(panel) == [*EXPECTED, ("2 (spell 2)", 6, 3, "ill", "dead")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MSTATE, "rows 2 and 3 overlap.*status="),
        (EPISODES.replace("ill,dead", "well,dead"), "rows 3 and 2 disagree"),
        (EPISODES.replace("2,5", "2,1"), "Row 2 .*before the episode's start"),
        (EPISODES.replace("2,5", "2,2"), "Row 2 .*ties="),
    ],
)
def test_inconsistent_episodes_raise(text, message, write_file):
    with pytest.raises(ValueError, match=message):
        read_episodes(write_file(text))


def test_events_give_the_intervals_of_episodes(create_source):
    assert get_intervals(read_events(create_source(EVENTS))) == EXPECTED
    text = "id,entry,onset,death,last\n1,2020-01-01,2020-01-03,2020-01-06,\n"
    text += "2,2021-01-01,,,2021-01-05\n"
    events = {"ill": "onset", "dead": "death"}
    panel = read_events(create_source(text), events, start="entry", end="last")
    assert get_intervals(panel) == EXPECTED


def test_tied_events_keep_their_order(write_file):
    panel = read_events(write_file(EVENTS.replace("1,2,5", "1,5,5")), ties=0.5)
    assert get_intervals(panel)[:2] == [(1, 0, 4.5, "well", "ill"), (1, 4.5, 0.5, "ill", "dead")]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (EVENTS.replace("1,2,5", "1,-2,5"), {}, "Row 2 has a time before start="),
        (EVENTS, {"end": 4.5}, "Row 2 has an event after end="),
        (EVENTS.replace(",,4", ",,"), {}, "Row 3 ends in 'well'"),
        (EVENTS.replace("5,1", "5,2"), {}, "Row 2 has '2' in column 'died'"),
        (EVENTS + "2,1,4,0,8\n", {}, "Row 4 .*same subject"),
    ],
)
def test_inconsistent_events_raise(text, options, message, write_file):
    with pytest.raises(ValueError, match=message):
        read_events(write_file(text), **options)


@pytest.mark.parametrize(
    ("text", "time", "state", "reader"),
    [
        (WAVES, "time", "state", "read_waves"),
        (WAVES, "x0", "w0", "read_waves"),
        (EPISODES, "time", "state", "read_episodes"),
        (MSTATE, "t1", "s1", "read_episodes"),
        (EVENTS, "last", "died", "read_events"),
    ],
)
def test_read_visits_error_names_the_reader(text, time, state, reader, create_source):
    with pytest.raises(ValueError, match=f"use {reader}\\.$"):
        bc.read_visits(create_source(text), subject="id", time=time, state=state, unit="day")
