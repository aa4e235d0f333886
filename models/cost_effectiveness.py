"""Is Seretide worth its price? The asthma trial's rates, with illustrative costs and utilities.

The costs and utilities are invented, so the result says nothing about either drug. To print the
study and save its tables and figures, run `python models/cost_effectiveness.py [OUTPUT_DIRECTORY]`.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import bayes_ctmc as bc
from bayes_ctmc import decision

THRESHOLD = 20_000
WEEKLY_PRICE = {"Seretide": decision.Parameter("price of Seretide", 12), "Fluticasone": 5}
WEEKS_IN_HOSPITAL = decision.Parameter("weeks in hospital", stats.gamma(16, scale=1 / 16))
ON_TREATMENT = ["STW", "UTW", "Hex", "Pex"]
CARE_COSTS = {
    "UTW": decision.Parameter("cost of a poor week", stats.gamma(16, scale=0.5)),
    "TF": decision.Parameter("cost of a week after failure", stats.gamma(16, scale=0.6)),
}
ADMISSION_COST = decision.Parameter("cost of an admission", stats.gamma(25, scale=70))
POOR_WEEK_UTILITY = decision.Parameter("utility of a poor week", stats.beta(80, 20))
UTILITIES = {
    "STW": 0.92,
    "UTW": POOR_WEEK_UTILITY,
    "TF": POOR_WEEK_UTILITY,
    "Pex": 0.6,
    "Hex": 0.35,
}


def create_strategy(arm: str) -> decision.Strategy:
    # A week with an admission is recorded as Hex, so no admission can hide between two records.
    # Fitting Hex as absorbing says so. The trial saw no discharge, so that rate comes from outside.
    model = bc.Model(bc.load_asthma(arm), absorbing=["Hex", "TF"])
    return decision.Strategy(
        bc.sample(model, random_seed=1, progressbar=False),
        external_rates={("Hex", "UTW"): 1 / WEEKS_IN_HOSPITAL},
        costs={"care": CARE_COSTS, "drug": dict.fromkeys(ON_TREATMENT, WEEKLY_PRICE[arm])},
        transition_costs={"admissions": {"Hex": ADMISSION_COST}},
        utilities=UTILITIES,
    )


def evaluate_arms() -> decision.Analysis:
    return decision.evaluate(
        {arm: create_strategy(arm) for arm in WEEKLY_PRICE},
        start="STW", horizon=52, discount=0.035, costs_per="week", currency="£",
        effect_name="QALY", random_seed=1,
    )  # fmt: skip


def count_trial_admissions(analysis: decision.Analysis, arm: str) -> float:
    """Return the admissions that the posterior expects in the trial's own patient-weeks."""
    weeks = bc.load_asthma(arm).counts().sum(axis=1)
    visits = bc.expected_visits(analysis.generator(arm), 1).sel(to_state="Hex").mean("draw")
    return float(visits.to_series() @ weeks)


def print_table(title: str, table: pd.DataFrame | pd.Series) -> None:
    print(f"\n{title}\n{table.round(3).to_string()}")


def main(output_directory: Path | None = None) -> None:
    analysis = evaluate_arms()
    admissions = pd.Series({arm: count_trial_admissions(analysis, arm) for arm in WEEKLY_PRICE})
    print_table("Admissions expected in the trial's own weeks, where none was seen:", admissions)
    print_table("One year, with illustrative costs and utilities:", decision.incremental(analysis))
    print_table("By component:", decision.compute_breakdown(analysis, "component"))
    print_table(
        f"The weekly price at which Seretide breaks even, at £{THRESHOLD:,} per QALY:",
        decision.find_threshold_price(analysis, THRESHOLD, "price of Seretide", "Seretide"),
    )
    inputs = analysis.parameters
    groups = {
        "admission rates": list(inputs.filter(like="Hex")),
        "other rates": [name for name in inputs.filter(like="rate[") if "Hex" not in name],
        "costs": list(inputs.filter(like="cost")),
        "utility": [POOR_WEEK_UTILITY.name],
    }
    thresholds = [5_000, THRESHOLD]
    print_table(
        "The value of information per person:",
        decision.summarize_information(analysis, thresholds, groups),
    )
    print_table("Does the ambiguity change the decision?", decision.ambiguity(analysis, thresholds))
    if output_directory is not None:
        save_results(analysis, groups, output_directory)


def save_results(analysis: decision.Analysis, groups: dict, output_directory: Path) -> None:
    decision.export_analysis(analysis, output_directory, overwrite=True)
    for arm in WEEKLY_PRICE:
        decision.export_matrices(
            analysis, output_directory / f"{arm}.xlsx", strategy=arm, cycle=4, overwrite=True
        )
    bc.write_report(analysis, output_directory / "report.html", threshold=THRESHOLD)
    threshold_grid = np.linspace(0, 30_000, 41)
    figures = {
        "plane": bc.plots.plane(analysis, threshold=THRESHOLD),
        "tornado": bc.plots.plot_tornado(analysis, THRESHOLD),
        "frontier": bc.plots.frontier(analysis),
        "net_benefit": bc.plots.net_benefit(analysis, threshold_grid, reference="Fluticasone"),
        "acceptability": bc.plots.acceptability(analysis, threshold_grid),
        "evpi": bc.plots.evpi(analysis, threshold_grid),
        "evppi": bc.plots.evppi(analysis, threshold_grid, groups),
    }
    for name, figure in figures.items():
        figure.savefig(output_directory / f"{name}.png", dpi=150)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else None)
