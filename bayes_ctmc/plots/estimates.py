"""The estimates, intervals and caveats that the forest plot and the state diagram show."""

import numpy as np
import pandas as pd

from ..core.dimensions import SAMPLE
from ..core.links import LOG, SHAPE
from ..core.validation import compute_tail_quantiles
from ..diagnostics.identifiability.aliases import differs_between_modes, find_major_modes
from ..diagnostics.identifiability.bounds import Verdict
from ..diagnostics.identifiability.estimands import MIN_DRAWS
from ..diagnostics.identifiability.verdicts import verdicts as compute_verdicts
from ..results.estimate import Estimate
from ..results.fit_result import FitResult

BOUNDS = ["estimate", "lower", "upper"]
QUARTILES = ["first_quartile", "third_quartile"]
_MAX_PRIOR_SHARE = 0.5


def tabulate_draws(draws: np.ndarray, labels: list[str], probability: float) -> pd.DataFrame:
    """Return the median, interval and quartiles of each column of `draws`."""
    levels = [0.5, *compute_tail_quantiles(probability), 0.25, 0.75]
    # Interpolation would give NaN between infinite draws.
    method: str = "linear" if np.isfinite(draws).all() else "nearest"
    quantiles = pd.DataFrame(draws).quantile(levels, interpolation=method)
    return pd.DataFrame(quantiles.to_numpy().T, labels, [*BOUNDS, *QUARTILES])


def tabulate_estimate(estimate: Estimate, variable: str, probability: float) -> pd.DataFrame:
    """Return each entry of `variable` with its Wald interval, if any, and its flag as `caveat`."""
    summary = estimate.summary(probability=probability)
    # A plot of hazard ratios shows a Weibull shape as the ratio for one unit of log time.
    is_shape = summary.index.str.startswith(f"{SHAPE.name}[")
    columns = summary.columns.intersection(BOUNDS)
    summary.loc[is_shape, columns] = LOG.invert(SHAPE.apply(summary.loc[is_shape, columns].values))
    summary.index = summary.index.str.replace(f"^{SHAPE.name}", "hazard_ratio", regex=True)
    table = summary[summary.index.str.startswith(f"{variable}[")]
    table = table.set_axis(table.index.str.slice(len(variable) + 1, -1))
    limits = table["flag"].map({"runs to zero": 0.0, "runs to infinity": np.inf})
    table = table.assign(estimate=limits.fillna(table["estimate"]))
    return table.reindex(columns=[*BOUNDS, *QUARTILES]).assign(caveat=table["flag"], mode="")


def tabulate_modes(result: FitResult, variable: str, probability: float) -> pd.DataFrame:
    """Return a row for each entry of `variable`, or one for each mode where modes disagree."""
    values = result.variables[variable].transpose(*SAMPLE, ...)
    labels = values[values.dims[-1]].values.tolist()
    draws = values.values.reshape(-1, len(labels))
    modes = result.mode_labels
    is_split = differs_between_modes(draws.T, modes)
    pooled = tabulate_draws(draws, labels, probability).assign(mode="", order=range(len(labels)))
    tables = [pooled[~is_split]]
    for mode in find_major_modes(modes) if is_split.any() else ():
        table = tabulate_draws(draws[modes == mode], labels, probability)
        table = table.assign(mode=format_mode(result, mode), order=pooled["order"])
        tables.append(table[is_split])
    return pd.concat(tables).sort_values("order", kind="stable").drop(columns="order")


def format_mode(result: FitResult, mode: int) -> str:
    """Return the label of a mode, with its posterior probability."""
    return f"mode {mode} ({result.modes['mass'].to_series()[mode]:.1%})"


def find_caveats(result: FitResult, variable: str, verdicts: pd.DataFrame | bool) -> pd.Series:
    """Return why each entry of `variable` rests on the prior, for those that do."""
    if verdicts is False or "mode" not in result.sample_stats:
        return pd.Series(dtype=str)
    if verdicts is True:
        if len(result.value_rows) < MIN_DRAWS:
            labels = result.variables[variable].get_index(result.variables[variable].dims[-1])
            return pd.Series(f"possibly, as verdicts need {MIN_DRAWS} draws", labels)
        verdicts = compute_verdicts(result)
    if not {"kind", "verdict", "prior_share"} <= set(getattr(verdicts, "columns", ())):
        raise ValueError("verdicts must be True, False or the result of bc.verdicts(posterior).")
    rows = verdicts[
        verdicts["kind"].replace(SHAPE.name, "hazard ratio") == variable.replace("_", " ")
    ]
    if variable == "group_sd":
        rows = rows.set_axis(rows.index.str.removeprefix("sd: "))
    is_determined = rows["verdict"] == Verdict.DETERMINED
    caveats = rows["verdict"].mask(is_determined, "over half of the information is the prior's")
    return caveats[~is_determined | (rows["prior_share"] > _MAX_PRIOR_SHARE)]
