"""Hidden and two-phase models against msm, on the cases of msm_extended.json."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayes_ctmc as bc

from .cases import compute_min_ess, measure_time
from .peers import run_msm_script
from .speed import Rows

_OTHER_KINDS = ("pearson", "viterbi", "subject_weights")


def create_model(case: dict[str, Any], directory: Path) -> bc.Model:
    """Return the model of one case of msm_extended.json."""
    frame = pd.read_csv(directory / case["file"])
    observation, fixed = case["observation"], case["fixed"]
    states = list(range(1, case["n_states"] + 1))
    reader = {"state": "state", "true_state": observation["true_state_column"], **case["columns"]}
    options: dict[str, Any] = {}
    if outcomes := case.get("outcomes"):
        is_dead = frame[outcomes[0]["column"]] == observation["death_code"]
        frame["state"] = np.where(is_dead, states[-1], 99)
        reader["censored"] = {99: states[:-1]}
        options["initial"] = fixed["initial_probs"]
        options["outcomes"] = {
            outcome["column"]: bc.Outcome(
                outcome["family"],
                covariates=" + ".join(outcome["effect_groups"]) or None,
                shared_effects=True,
                size=outcome.get("size"),
            )
            for outcome in outcomes
        }
    if observation["misclassification"]:
        errors = np.argwhere(np.array(fixed["misclassification"]) * (1 - np.eye(len(states))))
        options["misclassification"] = (errors + 1).tolist()
    for name in ("misclassification_covariates", "initial_covariates"):
        options[name] = " + ".join(case.get(name, ())) or None
    if "phases" in case:
        options["sojourn"] = dict.fromkeys(case["phases"]["states"], bc.Coxian(2))
        options["initial_phase"] = "first"
    exact_entry = observation["exact_death_states"]
    data = bc.read_visits(frame, **reader, states=states, exact_entry=exact_entry, unit="year")
    return bc.Model(data, case["transitions"], **options)


def latent(data: Path, seeds: int) -> Rows:
    """Seconds for msm's estimate from a start near it, and for ours from no start."""
    cases = json.loads((data / "msm_extended.json").read_text())
    cases = [case for case in cases if case["kind"] not in _OTHER_KINDS]
    measure_time(lambda: bc.sample(create_model(cases[0], data), draws=20, progressbar=False))
    bc.fit_mle(create_model(cases[0], data)).summary()
    for seed in range(seeds):
        for case in cases:
            peer = run_msm_script("msm_latent.R", data, case["name"]) or np.nan
            model, model_seconds, _ = measure_time(lambda: create_model(case, data))
            _, estimate_seconds, _ = measure_time(
                lambda: bc.fit_mle(model, random_seed=seed).summary()
            )
            posterior, seconds, _ = measure_time(
                lambda: bc.sample(create_model(case, data), random_seed=seed, progressbar=False)
            )
            yield {
                "work": case["name"],
                "msm": peer,
                "fit_mle": estimate_seconds,
                "msm / fit_mle": peer / estimate_seconds,
                "reading and Model": model_seconds,
                "msm / both": peer / (model_seconds + estimate_seconds),
                "posterior": seconds,
                "its ESS": compute_min_ess(posterior),
                "msm / posterior": peer / seconds,
            }
