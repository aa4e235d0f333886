"""Models for the reference cases, and small simulated cohorts."""

import json

import numpy as np
import pandas as pd

import bayes_ctmc as bc

MSM_CASES = [
    "cav_panel",
    "cav_exact_death",
    "cav_covariates",
    "cav_censored",
    "cav_misclassification",
    "cav_misclassification_initprobs",
    "cav_piecewise",
    "cav_exact_times",
    "psor_shared_effects",
    "psor_shared_rates",
]
ILLNESS = [("well", "ill"), ("well", "dead"), ("ill", "well"), ("ill", "dead")]
ILLNESS_Q = np.array([[-0.35, 0.3, 0.05], [0.2, -0.45, 0.25], [0, 0, 0]])


def load_case(reference, file, name):
    return next(case for case in json.loads((reference / file).read_text()) if case["name"] == name)


def shared(transitions, numbers):
    return [[t for t, k in zip(transitions, numbers, strict=True) if k == n] for n in set(numbers)]


def msm_model(reference, name, **options):
    """A case of msm.json, and its model."""
    case = load_case(reference, "msm.json", name)
    seen, transitions = case["observation"], [tuple(pair) for pair in case["transitions"]]
    visits = bc.read_visits(
        reference / case["file"],
        **case["columns"],
        unit="year",
        exact_entry=seen["exact_death_states"],
        exact_times=seen["scheme"] == "exact_times",
        censored={int(code): states for code, states in seen["censor_codes"].items()},
        true_state=seen["true_state_column"],
    )
    if seen["misclassification"]:
        options["misclassification"] = [(1, 2), (2, 1), (2, 3), (3, 2)]
        options["initial"] = case["fixed"]["initial_probs"]
    return case, bc.Model(
        visits,
        transitions=transitions,
        shared_rates=shared(transitions, case["rate_groups"]),
        covariates=" + ".join(case["covariates"]) or None,
        shared_effects={k: shared(transitions, v) for k, v in case["effect_groups"].items()},
        change_points=case["change_points"],
        missing="drop",
        **options,
    )


def count_model(case, **options):
    """The model of a case of posteriors.json."""
    import pymc as pm

    states, transitions = range(1, case["n_states"] + 1), [tuple(t) for t in case["transitions"]]
    tables = [
        bc.read_counts(table["counts"], interval=table["interval"], unit="week", states=states)
        for table in case["tables"]
    ]
    prior = pm.LogNormal.dist(case["prior"]["log_rate_mean"], case["prior"]["log_rate_sd"])
    groups = shared(transitions, case["rate_groups"])
    return bc.Model(
        bc.combine(tables), transitions, shared_rates=groups, rate_prior=prior, **options
    )


def cohort(subjects=60, visits=4, seed=0):
    """Simulated illness-death records with exact deaths, and covariates that have no effect."""
    rng, rows = np.random.default_rng(seed), []
    for subject in range(subjects):
        times = np.r_[0, np.cumsum(rng.uniform(0.3, 1.8, visits - 1))]
        extra = {"sex": subject % 2, "centre": "ABCD"[subject // 2 % 4], "dose": rng.normal(5, 2)}
        entry, state = rng.uniform(40, 70), int(rng.random() < 0.3)
        jump = rng.exponential(-1 / ILLNESS_Q[state, state])
        for time in times:
            while jump < time and state != 2:
                rates = np.maximum(ILLNESS_Q[state], 0)
                state = rng.choice(3, p=rates / rates.sum())
                jump += 0 if state == 2 else rng.exponential(-1 / ILLNESS_Q[state, state])
            time = jump if state == 2 else time
            label = ("well", "ill", "dead")[state]
            rows.append({"id": subject, "t": time, "state": label, "age": entry + time, **extra})
            if state == 2:
                break
    return pd.DataFrame(rows)


def read_cohort(frame, **options):
    options = {"unit": "year", "exact_entry": ["dead"], "states": ["well", "ill", "dead"]} | options
    return bc.read_visits(frame, subject="id", time="t", state="state", **options)
