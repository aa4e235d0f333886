"""Default curves from a one-year migration matrix, and expected losses over the credit cycle.

The ratings are simulated unless --table gives yours, with ratings from best to worst. Run
`python models/credit.py [OUTPUT_DIRECTORY]` to print the study and save its tables and figures.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import bayes_ctmc as bc
from bayes_ctmc import decision

RATINGS = ["AAA", "AA", "A", "BBB", "BB", "B", "CCC", "D"]
ROW_SIZES = [200, 800, 1500, 1500, 900, 900, 120, 0]


def create_true_generator() -> xr.DataArray:
    """Return rates that fall with distance, and rise as ratings worsen."""
    origin, destination = np.indices((8, 8))
    level = np.where(destination > origin, 0.07 * 1.25**origin, 0.04)
    rates = level * 0.15 ** (abs(destination - origin) - 1.0) * (origin < 7)
    return bc.as_generator(rates, RATINGS, "year", fill_diagonal=True)


def simulate_ratings() -> bc.Panel:
    return bc.read_counts(
        bc.simulate_counts(create_true_generator(), ROW_SIZES, random_seed=1),
        interval=1,
        unit="year",
    )


def simulate_history() -> bc.Panel:
    """Return 15 yearly tables, in which a point of growth multiplies downgrade rates by 0.82.

    The shocks are made uncorrelated with growth, so that the ratio holds in this very history.
    """
    rng = np.random.default_rng(1)
    base = create_true_generator().values
    growth = rng.normal(2, 1.5, 15)
    shocks = rng.normal(0, 0.25, 15)
    shocks -= np.polyval(np.polyfit(growth, shocks, 1), growth)
    tables = {}
    for year, gdp, shock in zip(range(2005, 2020), growth, shocks, strict=True):
        factor = -0.2 * (gdp - 2) + shock
        rates = np.triu(base) * np.exp(factor) + np.tril(base) * np.exp(-0.5 * factor)
        generator = bc.as_generator(rates, RATINGS, "year", fill_diagonal=True)
        counts = bc.simulate_counts(generator, ROW_SIZES, random_seed=year)
        tables[year] = bc.read_counts(counts, interval=1, unit="year", covariates={"gdp": gdp})
    return bc.combine(tables, by="year")


def print_credit_cycle() -> None:
    cycle = decision.fit_credit_cycle(
        simulate_history(), covariates="gdp", rate_prior=bc.OrderedPrior(), random_seed=1
    )
    print("\nA simulated credit cycle, with a true hazard ratio of 0.82 and a shock_sd of 0.25:")
    print(cycle.summarize_parameters().round(2).to_string())
    worst_year = cycle.macro["gdp"].idxmin()
    matrices = {
        "through the cycle": cycle.compute_through_the_cycle(),
        f"in {worst_year}": cycle.compute_point_in_time(worst_year),
    }
    defaults = {name: x.sel(to_state="D").mean("draw").to_series() for name, x in matrices.items()}
    print("\nDefault within one year, in per cent:")
    print((100 * pd.DataFrame(defaults)).drop("D").round(3).to_string())
    paths = {"base": None, "recession": {"gdp": [-2, -1, 1]}}
    losses = decision.compute_expected_credit_loss(
        {name: cycle.forecast_generator(5, path) for name, path in paths.items()},
        {"A": 4000, "BBB": 3000, "BB": 2000, "B": 1000},
        loss_given_default=0.45,
        discount=0.05,
        maturity=5,
        weights={"base": 0.8, "recession": 0.2},
    )
    print("\nExpected credit loss on an illustrative portfolio of 10,000:")
    print(losses.xs("total", level="rating").round(1).to_string())


def main(
    output_directory: Path | None = None, data: bc.Panel | None = None, default_state: str = "D"
) -> None:
    columns = {}
    if data is None:
        print("The ratings are simulated.")
        data = simulate_ratings()
        columns["truth"] = (
            bc.default_curve(create_true_generator(), 10)
            .sel(curve="cumulative", time=10)
            .to_series()
        )
    ordered = bc.OrderedPrior(data.states[: data.states.index(default_state) + 1])
    for name, prior in {"default": None, "ordered": ordered}.items():
        model = bc.Model(data, absorbing=[default_state], rate_prior=prior)
        posterior = bc.sample(model, random_seed=1, progressbar=False)
        curves = bc.default_curve(bc.generator(posterior), 10, default=default_state)
        ten_year_default = curves.sel(curve="cumulative", time=10)
        for label, level in {"2.5%": 0.025, "median": 0.5, "97.5%": 0.975}.items():
            columns[f"{name} {label}"] = ten_year_default.quantile(
                level, ("chain", "draw")
            ).to_series()
        if output_directory is not None:
            output_directory.mkdir(parents=True, exist_ok=True)
            bc.plots.curves(curves, log=True).savefig(
                output_directory / f"{name}_curves.png", dpi=150
            )
            decision.export_matrices(
                posterior,
                output_directory / f"{name}_monthly.csv",
                cycle=1,
                cycle_unit="month",
                overwrite=True,
            )
    print("Default within ten years, in per cent, under each prior:")
    print((100 * pd.DataFrame(columns)).round(2).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", nargs="?", type=Path)
    parser.add_argument("--table", type=Path, help="a one-year matrix of counts or percentages")
    parser.add_argument("--row-sizes", type=int, nargs="+", help="issuers in each row")
    parser.add_argument("--withdrawn", help="how withdrawn ratings are treated")
    parser.add_argument("--default", default="D", help="the label of default")
    arguments = parser.parse_args()
    table = arguments.table and bc.read_rating_matrix(
        arguments.table,
        interval=1,
        unit="year",
        withdrawn=arguments.withdrawn,
        row_sizes=arguments.row_sizes,
    )
    if table is not None and arguments.default not in table.states:
        parser.error(f"--default must be one of {table.states}")
    main(arguments.output_directory, table, arguments.default)
    if table is None:
        print_credit_cycle()
