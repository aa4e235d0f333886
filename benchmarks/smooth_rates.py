"""Smooth rates against nhm and msm: python -m benchmarks.smooth_rates DATA_DIRECTORY.

nhm's stored CPU times are multiples of msm's stored time for `fev_normal`. If Rscript has msm,
that fit is timed here, and nhm's times are rescaled to this machine.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayes_ctmc as bc

from .peers import run_msm_script
from .workloads import create_ageing_model, measure_fit

MLE_SPEEDUP_TARGET = 20
POSTERIOR_SPEEDUP_TARGET = 2


def measure_seconds(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return the CPU seconds of the second call, when everything is compiled, and its result."""
    function()
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def load_cases(path: Path) -> dict[str, Any]:
    """Return a reference file's cases by name."""
    return {case["name"]: case for case in json.loads(path.read_text())}


def compare_case(data: Path, case: dict[str, Any], machine_factor: float) -> dict[str, Any]:
    """Return the errors and times for one case of nhm.json."""
    visits = bc.read_visits(data / case["file"], **case["columns"], unit="year")
    model = bc.Model(visits, case["transitions"], covariates="cov1", time_dependence=case["kind"])
    fixed = case["fixed"]
    shapes = np.array(fixed.get("shape", 1))
    generator = np.diag(shapes * np.array(fixed["rate"]) ** shapes, 1)
    effects = {**fixed["log_hr"], case["kind"]: fixed.get("slope", shapes - 1)}
    value = bc.log_likelihood(model, generator - np.diag(generator.sum(1)), effects=effects)
    mle_seconds, estimate = measure_seconds(partial(bc.fit_mle, model))
    measure_fit(model, 0)
    posterior = measure_fit(model, 1)
    nhm_seconds = machine_factor * case["nhm_default_fit"]["cpu_seconds"]
    return {
        "relative error at fixed values": abs(-2 * value / fixed["minus2loglik"] - 1),
        "error of the maximum": abs(-2 * estimate.log_likelihood - case["mle"]["minus2loglik"]),
        "nhm seconds": nhm_seconds,
        "fit_mle seconds": mle_seconds,
        f"fit_mle speedup (target {MLE_SPEEDUP_TARGET})": nhm_seconds / mle_seconds,
        "sample seconds": posterior["seconds"],
        f"sample speedup (target {POSTERIOR_SPEEDUP_TARGET})": nhm_seconds / posterior["seconds"],
        "least ESS": posterior["least ESS"],
    }


def measure_predictions(data: Path) -> None:
    """Print the time to project 4,000 draws from age 65 to 120."""
    posterior = bc.sample(create_ageing_model(data), cores=1, random_seed=1, progressbar=False)

    def compute_years() -> Any:
        generators = bc.generator(posterior, at={"age": 65, "female": 1, "education": 0})
        return bc.time_in_state(generators, start="healthy")

    print(
        f"Years in each state from 65, for 4,000 draws: {measure_seconds(compute_years)[0]:.2f} s"
    )


def main() -> None:
    """Print a column for each case."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    stored = load_cases(data / "msm_extended.json")["fev_normal"]["msm_default_fit"]["cpu_seconds"]
    seconds = run_msm_script("msm_latent.R", data, "fev_normal") or stored
    print(f"msm's fev_normal: {seconds:.2f} s, against the stored {stored:.2f} s.")
    cases = load_cases(data / "nhm.json")
    table = pd.DataFrame(
        {name: compare_case(data, case, seconds / stored) for name, case in cases.items()}
    )
    print(table.to_string(float_format="{:.3g}".format))
    measure_predictions(data)


if __name__ == "__main__":
    main()
