import numpy as np

import bayes_ctmc as bc
from tests.cases import ILLNESS, ILLNESS_Q, read_cohort

STATES = ["well", "ill", "dead"]


TRUTH = bc.as_generator(ILLNESS_Q, STATES, "year")


ERRORS = np.array([[0.9, 0.1, 0], [0.15, 0.85, 0], [0, 0, 1]])


def fit(model, draws=150):
    return bc.sample(model, draws=draws, chains=2, random_seed=1, progressbar=False)


def simulate_frame(generator=TRUTH, subjects=1200, **options):
    times = np.cumsum(
        np.c_[np.zeros(subjects), np.random.default_rng(0).choice([0.5, 1, 2.5], (subjects, 4))],
        axis=1,
    )
    frame = bc.simulate_visits(generator, times, random_seed=1, **options)
    return frame.rename(columns={"subject": "id", "time": "t"})


def create_correct_model(kind):
    if kind == "exact deaths":
        return bc.Model(read_cohort(simulate_frame(exact_entry=["dead"])), ILLNESS)
    if kind == "deaths at visits, with a change":
        frame = simulate_frame(bc.piecewise_generator([TRUTH, 2 * TRUTH], [0, 1.7]))
        return bc.Model(read_cohort(frame, exact_entry=[]), ILLNESS, change_points=[1.7])
    if kind == "exact times":
        frame = bc.simulate_paths(TRUTH, 6, subjects=800, random_seed=1).rename(
            columns={"subject": "id", "time": "t"}
        )
        return bc.Model(read_cohort(frame, exact_entry=[], exact_times=True), ILLNESS)
    frame = simulate_frame(exact_entry=["dead"], misclassification=ERRORS, subjects=800)
    frame["state"] = (
        frame["state"]
        .astype(str)
        .mask((frame["state"] != "dead") & (frame.index % 7 == 0), "alive")
    )
    data = read_cohort(frame, censored={"alive": STATES[:2]})
    return bc.Model(
        data, ILLNESS, misclassification={ILLNESS[0]: 0.1, ILLNESS[2]: None}, initial={"well": 1}
    )


def compute_max_z(table):
    return (
        abs(table.observed - table.expected) / ((table.upper - table.lower) / 3.92 + 1e-9)
    ).max()
