"""One small simulated model of each family, with the profiles at which to predict."""

import numpy as np
import pandas as pd

import bayes_ctmc as bc
from tests.cases import ILLNESS, cohort, read_cohort

RATINGS = ["AAA", "AA", "A", "BBB", "D"]
RATING_COUNTS = [[90, 8, 1, 1, 0], [3, 85, 9, 2, 1], [0, 6, 80, 11, 3], [0, 1, 9, 70, 20]]
ERRORS = [("well", "ill"), ("ill", "well")]
MAX_AGE = {"max_age": 75}


def read_table():
    counts = [[60, 30, 10], [15, 60, 25], [0, 0, 7]]
    return bc.read_counts(counts, interval=1, unit="year", states=["well", "ill", "dead"])


def create_stated_priors():
    import pymc as pm

    priors = {("well", "ill"): pm.Gamma.dist(2, 5), ("well", "dead"): pm.Uniform.dist(0.01, 0.3)}
    stays = {"ill": bc.interval_prior(1, 5)}
    return bc.Model(read_table(), ILLNESS, rate_prior=priors, stay_prior=stays)


def create_constraints():
    shared = [[("well", "dead"), ("ill", "dead")]]
    return bc.Model(read_table(), ILLNESS, shared_rates=shared, fixed_rates={("ill", "well"): 0.2})


def create_dense():
    counts = np.random.default_rng(0).poisson(3, (6, 6)) + 60 * np.eye(6, dtype=int)
    return bc.Model(bc.read_counts(counts, interval=1, unit="year"))


def create_ordered():
    counts = bc.read_counts(RATING_COUNTS, interval=1, unit="year", states=RATINGS)
    return bc.Model(counts, absorbing=["D"], rate_prior=bc.OrderedPrior())


def create_ring():
    forward = [(k, (k + 1) % 4) for k in range(4)]
    backward = [(b, a) for a, b in forward]
    counts = [np.roll([24383, 25001, 25587, 25029], k) for k in range(4)]
    data = bc.read_counts(np.array(counts), interval=1, unit="year")
    return bc.Model(data, forward + backward, shared_rates=[forward, backward])


def create_covariates():
    return bc.Model(
        read_cohort(cohort()),
        ILLNESS,
        covariates="sex * dose + centre",
        shared_effects={"centre": "all"},
        effect_prior={"sex": bc.interval_prior(0.5, 2)},
    )


def create_advancing_age():
    return bc.Model(read_cohort(cohort()), ILLNESS, covariates="age", age="age", age_step=2)


def create_change_points():
    return bc.Model(read_cohort(cohort()), ILLNESS, change_points=[1.5])


def create_misclassification():
    import pymc as pm

    errors = {("well", "ill"): pm.Beta.dist(2, 20), ("ill", "well"): None}
    return bc.Model(read_cohort(cohort()), ILLNESS, misclassification=errors)


def create_censored():
    frame = cohort()
    is_censored = (frame.index % 5 == 1) & (frame["t"] > 0) & (frame["state"] != "dead")
    frame["state"] = frame["state"].mask(is_censored, "alive")
    return bc.Model(read_cohort(frame, censored={"alive": ["well", "ill"]}), ILLNESS)


def create_exact_times():
    return bc.Model(read_cohort(cohort(), exact_times=True), ILLNESS)


def create_pooling():
    return bc.Model(read_cohort(cohort()), ILLNESS, covariates="sex", pooling="centre")


def create_combined():
    return bc.Model(
        read_cohort(cohort()),
        ILLNESS,
        covariates={("ill", "dead"): "age"},
        age="age",
        age_step=5,
        change_points=[2],
        misclassification={("ill", "well"): None, ("well", "ill"): 0.02},
        initial={"well": 0.7, "ill": 0.3},
        pooling="centre",
    )


# By name: the function that creates the model, and the options of bc.generator.
FAMILIES = {
    "counts": (lambda: bc.Model(read_table(), ILLNESS), {}),
    "stated_priors": (create_stated_priors, {}),
    "constraints": (create_constraints, {}),
    "dense": (create_dense, {}),
    "ordered": (create_ordered, {}),
    "ring": (create_ring, {}),
    "covariates": (create_covariates, {"at": {"sex": 1, "dose": 6.5, "centre": "C"}}),
    "advancing_age": (create_advancing_age, {"at": {"age": 61.3}, **MAX_AGE}),
    "change_points": (create_change_points, {"start_time": 0.5}),
    "misclassification": (create_misclassification, {}),
    "censored": (create_censored, {}),
    "exact_times": (create_exact_times, {}),
    "pooling": (create_pooling, {"at": {"sex": 0, "centre": "B"}}),
    "combined": (create_combined, {"at": {"age": 58, "centre": "D"}, "start_time": 0, **MAX_AGE}),
}


def read_skewed_cohort():
    frame = cohort()
    frame["score"] = np.array([0, 0, 0, 0, 1, 1, 2, 3, 5, 12])[frame["id"] % 10]
    frame["entry_age"] = (40 + frame["id"] % 31).astype("int8")
    return read_cohort(frame)


def create_after_absorption():
    frame = cohort()
    later = frame[frame["state"] == "dead"]
    later = pd.concat(
        [later.assign(t=later["t"] + k, dose=40.0, centre="closed") for k in (1, 2, 3)]
    )
    return bc.Model(read_cohort(pd.concat([frame, later])), ILLNESS, covariates="dose + centre")


def create_censored_first_visit():
    frame = cohort()
    frame["state"] = frame["state"].mask((frame["t"] == 0) & (frame["id"] % 3 == 0), "alive")
    return bc.Model(read_cohort(frame, censored={"alive": ["well", "ill"]}), ILLNESS)


def create_text_order():
    frame = cohort().replace({"state": {"well": "none", "ill": "mild", "dead": "severe"}})
    visits = bc.read_visits(frame, subject="id", time="t", state="state", unit="year")
    return bc.Model(visits, rate_prior=bc.OrderedPrior())


def create_withdrawals():
    counts = pd.DataFrame([[80, 9, 1, 10], [6, 60, 14, 20]], ["A", "B"], ["A", "B", "D", "NR"])
    options = {"row_sizes": [100, 100], "withdrawn": "censor"}
    ratings = bc.read_rating_matrix(counts, interval=1, unit="year", **options)
    return bc.Model(ratings, absorbing=["D"])


def with_formula(formula):
    return lambda: bc.Model(read_skewed_cohort(), ILLNESS, covariates={("well", "ill"): formula})


# Models that release 0.1.0 resolved differently, which its saved files must go on reproducing.
FORMAT_1_FAMILIES = FAMILIES | {
    "transforms": (
        with_formula("scale(score) + poly(dose, 2) + center(entry_age)"),
        {"at": {"score": 2, "dose": 4.0, "entry_age": 50}},
    ),
    "splines": (
        with_formula("bs(score, df=4) + cr(dose, df=3) + C(sex)"),
        {"at": {"score": 2, "dose": 4.0, "sex": 1}},
    ),
    "small_integers": (with_formula("entry_age + I(entry_age**2)"), {"at": {"entry_age": 60}}),
    "caret": (with_formula("entry_age + entry_age^2"), {"at": {"entry_age": 60}}),
    "bitwise_xor": (with_formula("sex + I(score^2)"), None),
    "frozen_age": (with_formula("age"), {"at": {"age": 60}}),
    "after_absorption": (create_after_absorption, {"at": {"dose": 5, "centre": "B"}}),
    "censored_first_visit": (create_censored_first_visit, {}),
    "text_order": (create_text_order, {}),
    "withdrawals": (create_withdrawals, {}),
}
