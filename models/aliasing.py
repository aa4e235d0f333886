"""Two generators that yearly visits cannot tell apart, and the sample that can.

The data are simulated from a ring of four states. To print the study, and optionally save its
figures, run `python models/aliasing.py [OUTPUT_DIRECTORY]`.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import bayes_ctmc as bc

STATES = ["A", "B", "C", "D"]
FORWARD = list(zip(STATES, STATES[1:] + STATES[:1], strict=True))
BACKWARD = [(second, first) for first, second in FORWARD]
CYCLIC_SHIFT = np.roll(np.eye(4), 1, axis=1)
TRUE_GENERATOR = pd.DataFrame(
    3.4 * CYCLIC_SHIFT + 0.3 * CYCLIC_SHIFT.T - 3.7 * np.eye(4), STATES, STATES
)


def simulate_panel(subjects_per_state: int, interval: float, seed: int) -> bc.Panel:
    """Simulate a table of subjects who are seen twice."""
    table = bc.simulate_counts(TRUE_GENERATOR, subjects_per_state, interval, random_seed=seed)
    return bc.read_counts(table, interval=interval, unit="year")


def fit_model(model: bc.Model) -> xr.DataTree:
    return bc.sample(model, random_seed=1, progressbar=False)


def compute_forward_probability(posterior: xr.DataTree) -> float:
    """Return the posterior probability that the forward rate exceeds the backward rate."""
    rates = posterior.posterior["rate"]
    return float((rates.sel(transition="A -> B") > rates.sel(transition="B -> A")).mean())


def main(output_directory: Path | None = None) -> None:
    model = bc.Model(
        simulate_panel(100_000, 1, 1), FORWARD + BACKWARD, shared_rates=[FORWARD, BACKWARD]
    )
    posterior = fit_model(model)

    print("The modes:")
    modes = bc.mode_summary(posterior).query("parameter in ['rate[A -> B]', 'rate[B -> A]']")
    print(modes[["mass", "exact_alias", "mean", "sd", "r_hat"]].round(3))
    print("\nThe rate from A to B:", bc.verdicts(posterior).loc["A -> B", "explanation"])
    curve = bc.verdicts(posterior, lambda Q: bc.occupancy(Q, [0.25, 1], start="A").sel(state="B"))
    print("\nThe probability of being in B, from A:")
    print(curve[["verdict", "lower", "upper"]].round(3))

    print("\nWhat 200 more subjects would settle:")
    ranking = bc.rank_intervals(posterior, [0.1, 0.25, 0.5, 1, 2], sample_size=200)
    print(ranking[["right_mode", "sd_ratio"]].round(2))

    probability = compute_forward_probability(posterior)
    print(f"\nThe probability that the ring turns forward is now {probability:.2f}.")
    for subjects_per_state, interval in [(100_000, 1), (50, ranking.index[0])]:
        data = bc.combine([model.data, simulate_panel(subjects_per_state, interval, 2)])
        probability = compute_forward_probability(fit_model(replace(model, data=data)))
        print(f"After {4 * subjects_per_state:,} more at interval {interval:g}: {probability:.2f}.")

    if output_directory is not None:
        output_directory.mkdir(parents=True, exist_ok=True)
        for plot in (bc.plots.pairs, bc.plots.mode_curves, bc.plots.prior_posterior):
            plot(posterior).savefig(output_directory / f"{plot.__name__}.png", dpi=150)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else None)
