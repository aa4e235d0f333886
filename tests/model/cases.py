"""Simulated data for the tests of models."""

import numpy as np
import pandas as pd

import bayes_ctmc as bc
from tests.cases import cohort, read_cohort

FRAME = cohort(120)
DATA = read_cohort(FRAME)
TABLE = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")


def create_mixed_cohort(subjects):
    frame = cohort(subjects)
    rng = np.random.default_rng(1)
    frame.loc[(frame.state != "dead") & (rng.random(len(frame)) < 0.2), "state"] = "alive"
    frame["sure"] = (rng.random(len(frame)) < 0.2).astype(int)
    frame["how"] = np.where(frame.state == "dead", "exact_entry", "snapshot")
    frame.loc[rng.random(len(frame)) < 0.2, "how"] = "exact_times"
    options = {"censored": {"alive": ["well", "ill"]}, "true_state": "sure", "scheme": "how"}
    return frame, read_cohort(frame, exact_entry=[], **options)


def read_subject(observed_states, **options):
    frame = pd.DataFrame({"id": "p7", "t": range(len(observed_states)), "state": observed_states})
    return bc.read_visits(frame, subject="id", time="t", state="state", unit="year", **options)
