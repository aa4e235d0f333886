"""Compare verdicts with an independent SciPy profile likelihood, on random simulated models.

The models have two to four states, sparse cells, sometimes a state that starts no interval, and
sometimes a binary covariate on one transition. The reference uses `scipy.linalg.expm` and SLSQP.

With --overhead, it instead times the verdicts of models of several shapes against their fits.

Usage: python -m benchmarks.verdicts [--count 200] [--first-seed 0] [--overhead DATA_DIRECTORY]
"""

import argparse
import time
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy.linalg import expm
from scipy.optimize import OptimizeResult, minimize

import bayes_ctmc as bc
from bayes_ctmc.diagnostics.identifiability.warning import format_identifiability_warning
from bayes_ctmc.fitting import sampling
from bayes_ctmc.results.fit_result import FitResult

from .workloads import WORKLOADS

TIMED_WORKLOADS = (
    "asthma",
    "vague_gamma",
    "ageing",
    "cav_age",
    "notches",
    "covariates_30",
    "groups_50",
    "groups_500",
    "banded_100",
    "rows_30k",
)
CRITICAL_DROP = 1.92
RATE_LIMITS = (1e-6, 200.0)
EFFECT_LIMITS = (-10.0, 10.0)
CLOSED_SIDES = {
    "determined": (True, True),
    "bounded below only": (True, False),
    "bounded above only": (False, True),
    "set by the prior": (False, False),
}


@dataclass
class Case:
    """Yearly count tables, one per group. The group's effect acts on the first transition."""

    transitions: list[tuple[int, int]]
    tables: np.ndarray

    def create_generators(self, parameters: np.ndarray) -> np.ndarray:
        """Return each group's generator, from the square roots of the rates and then any effect."""
        generators = np.zeros(self.tables.shape, parameters.dtype)
        generators[:, *np.transpose(self.transitions)] = parameters[: len(self.transitions)] ** 2
        if len(self.tables) == 2:
            # Rates are reported at the mean of the covariate.
            mean = self.tables[1].sum() / self.tables.sum()
            generators[:, *self.transitions[0]] *= np.exp(parameters[-1] * (np.arange(2) - mean))
        return generators - generators.sum(2, keepdims=True) * np.eye(self.tables.shape[1])

    def compute_probabilities(self, parameters: np.ndarray) -> np.ndarray:
        """Return each group's transition matrix."""
        return expm(self.create_generators(parameters)).clip(1e-100, 1)

    def compute_loss(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log-likelihood and its gradient."""
        generators = self.create_generators(parameters)
        probabilities = self.compute_probabilities(parameters)
        weights = self.tables / probabilities
        scale = weights.max()
        # The upper right block is the adjoint of the exponential's derivative.
        blocks = np.block([[generators.mT, weights / scale], [0 * weights, generators.mT]])
        size = weights.shape[-1]
        adjoint = scale * expm(blocks)[:, :size, size:]
        shifted = parameters + 1e-20j * np.eye(len(parameters))
        gradient = [1e20 * (adjoint * self.create_generators(x).imag).sum() for x in shifted]
        return -float((self.tables * np.log(probabilities)).sum()), -np.array(gradient)

    def minimize_loss(self, start: np.ndarray, bounds: list[tuple[float, float]]) -> OptimizeResult:
        """Return a local minimum within `bounds`."""
        start = start.clip(*np.transpose(bounds))
        return minimize(self.compute_loss, start, jac=True, method="SLSQP", bounds=bounds)


def simulate_case(rng: np.random.Generator) -> Case:
    """Draw a chain of states with random extra transitions, and simulate its tables."""
    state_count = int(rng.integers(2, 5))
    transitions = [
        (i, j)
        for i, j in np.ndindex(state_count, state_count)
        if j == i + 1 or (i != j and rng.random() < 0.3)
    ]
    group_count = 1 + int(rng.random() < 0.4)
    case = Case(transitions, np.ones((group_count, state_count, state_count)))
    truth = np.r_[np.sqrt(rng.lognormal(-1.5, 1.3, len(transitions))), rng.normal()]
    sizes = rng.choice([8, 30, 200], state_count)
    if state_count > 2 and rng.random() < 0.25:
        sizes[1] = 0
    probabilities = case.compute_probabilities(truth)
    case.tables = rng.multinomial(sizes, probabilities / probabilities.sum(2, keepdims=True))
    case.tables[:, [k not in dict(transitions) for k in range(state_count)]] = 0
    return case


def create_model(case: Case) -> bc.Model:
    """Return the package's model of `case`."""
    panels = [bc.read_counts(table, interval=1, unit="year") for table in case.tables]
    if len(panels) == 1:
        return bc.Model(panels[0], case.transitions)
    data = bc.combine(dict(zip("ab", panels, strict=True)), by="group")
    return bc.Model(data, case.transitions, covariates={case.transitions[0]: "group"})


def compute_reference_sides(case: Case, rng: np.random.Generator) -> list[tuple[bool, ...]]:
    """Return whether the profile at each parameter's two limits is below the threshold."""
    effect_count = len(case.tables) - 1
    limits = [np.sqrt(RATE_LIMITS)] * len(case.transitions) + [EFFECT_LIMITS] * effect_count
    bounds = [(1e-6, 200.0)] * len(case.transitions) + [(-40.0, 40.0)] * effect_count
    starts = [np.full(len(bounds), 0.5), *rng.lognormal(-0.5, 1, (7, len(bounds)))]
    optima = [case.minimize_loss(x, bounds) for x in starts]
    best = min(optima, key=lambda optimum: optimum.fun)

    def is_closed(index: int, limit: float) -> bool:
        held = [(limit, limit) if k == index else pair for k, pair in enumerate(bounds)]
        scaled = best.x * max(limit / max(abs(best.x[index]), 0.1), 1)
        return all(
            case.minimize_loss(x, held).fun > best.fun + CRITICAL_DROP
            for x in (best.x, scaled, *starts[1:4])
        )

    return [tuple(is_closed(k, limit) for limit in pair) for k, pair in enumerate(limits)]


def compare_case(seed: int) -> Counter[str]:
    """Count the verdicts of one model by outcome, and print each disagreement."""
    rng = np.random.default_rng(seed)
    case = simulate_case(rng)
    posterior = bc.fit_laplace(create_model(case), draws=200, random_seed=seed)
    verdicts = bc.verdicts(posterior)["verdict"]
    reference = compute_reference_sides(case, rng)
    counts = Counter(models=1)
    for (label, verdict), sides in zip(verdicts.items(), reference, strict=True):
        # The other verdicts name no side, and claim only that the parameter is not determined.
        agrees = CLOSED_SIDES[verdict] == sides if verdict in CLOSED_SIDES else not all(sides)
        counts["verdicts"] += 1
        counts["agreements"] += agrees
        counts["determined with an open side"] += verdict == "determined" and not agrees
        if not agrees:
            print(f"Seed {seed}, {label}: {verdict}; the reference's closed sides are {sides}")
    return counts


def measure_overhead(model: bc.Model) -> dict[str, float]:
    """Return the CPU seconds of the default fit, its warning and its table of verdicts."""
    times = [time.process_time()]
    with mock.patch.object(sampling, "format_identifiability_warning", return_value=None):
        posterior = bc.sample(model, cores=1, random_seed=0, progressbar=False)
    times.append(time.process_time())
    format_identifiability_warning(FitResult.from_posterior(posterior))
    times.append(time.process_time())
    bc.verdicts(posterior)
    fit, warning, table = np.diff([*times, time.process_time()])
    return {
        "fit": fit,
        "warning": warning,
        "table": table,
        "warning / fit": warning / fit,
        "both / fit": (warning + table) / fit,
    }


def print_overheads(data_directory: Path) -> None:
    """Print a row for each model, after two runs that load the kernels."""
    models = {"2 by 2": bc.Model(bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year"))}
    for name in TIMED_WORKLOADS:
        models[name] = WORKLOADS[name][1](data_directory, np.random.default_rng(0))
    for name in ("asthma", "groups_50"):
        measure_overhead(WORKLOADS[name][1](data_directory, np.random.default_rng(1)))
    rows = {name: measure_overhead(model) for name, model in models.items()}
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string())


def main() -> None:
    """Run the comparison and print the running totals."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--overhead", type=Path, metavar="DATA_DIRECTORY")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bc.FitWarning)
    if arguments.overhead:
        print_overheads(arguments.overhead)
        return
    totals: Counter[str] = Counter()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        totals.update(compare_case(seed))
        print(f"{time.process_time():.0f} CPU seconds: {dict(totals)}", flush=True)


if __name__ == "__main__":
    main()
