"""The expected value of sample information, and the sample size that maximises its net benefit."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..core.seeds import Seed, resolve_seed
from ..core.validation import validate_count, validate_duration
from .amounts import create_named_rng
from .analysis import Analysis
from .discounting import Discount, DiscountRates
from .information import ValueEstimator
from .outcomes import validate_threshold
from .studies import PanelStudy

type Study = Callable[[Analysis, int, np.random.Generator], Any]


def parse_sizes(sizes: int | Sequence[int]) -> list[int]:
    """Return the distinct sample sizes in increasing order."""
    if not np.size(sizes):
        raise ValueError("sizes must not be empty.")
    return sorted({validate_count(size, "Each size") for size in np.ravel(sizes)})


def get_study_seed(analysis: Analysis, random_seed: Seed) -> int:
    """Return `random_seed` as an integer, by default the analysis's own."""
    return resolve_seed(
        analysis.settings.get("random_seed") if random_seed is None else random_seed
    )


def estimate_evsi(
    analysis: Analysis,
    thresholds: ArrayLike,
    study: Study,
    sizes: int | Sequence[int],
    *,
    random_seed: Seed = None,
) -> pd.DataFrame:
    """The expected value of sample information per person, with its standard error.

    The study is simulated once for each draw, and net benefit is regressed on its statistics as
    `evppi` regresses it on parameters.

    Parameters
    ----------
    study : NormalStudy, BinomialStudy, PanelStudy or function
        A function takes the analysis, a size and a NumPy generator, and returns the simulated
        study's summary statistics, with a row for each row of ``analysis.parameters``.
    random_seed : int, optional
        By default the analysis's own.

    Returns
    -------
    DataFrame
        By size and threshold, the `value` and its `standard_error`.
    """
    seed = get_study_seed(analysis, random_seed)
    estimator = ValueEstimator(analysis, thresholds)
    tables = {}
    for size in parse_sizes(sizes):
        # Common random numbers make the differences between sizes more precise.
        statistics = np.asarray(study(analysis, size, create_named_rng(seed, "study")), dtype=float)
        if statistics.shape[:1] != (len(analysis.cost),) or not np.isfinite(statistics).all():
            raise ValueError(
                f"The study must return finite statistics with {len(analysis.cost):,} rows, one "
                f"for each draw; got shape {statistics.shape}."
            )
        tables[size] = estimator.summarize_values(statistics.reshape(len(statistics), -1))
    return pd.concat(tables, names=["size"])


def compute_population(
    incidence: float, years: int, *, discount: DiscountRates, delay: float = 0.0
) -> float:
    """The discounted number of people whom a decision affects.

    Parameters
    ----------
    incidence : float
        The new patients in each year, counted at its start.
    years : int
        How long the decision stays relevant, from now.
    delay : float
        The years until a study reports. Patients before then gain nothing from it.

    Examples
    --------
    >>> round(compute_population(1000, 10, discount=0.035))
    8608
    """
    times = np.arange(validate_count(years, "years"))
    if not 0 <= delay < np.inf:
        raise ValueError(f"delay must be a finite number of years, zero or more; got {delay!r}.")
    factors = np.exp(Discount.from_annual(discount, "year").compute_log_factors(times))
    shares = np.clip(times + 1 - delay, 0, 1)
    return float(validate_duration(incidence, "incidence") * shares @ factors)


def optimize_sample_size(
    analysis: Analysis,
    threshold: float,
    study: Study,
    sizes: Sequence[int],
    *,
    population: float,
    cost_per_subject: float,
    fixed_cost: float = 0.0,
    random_seed: Seed = None,
) -> pd.DataFrame:
    """The expected net benefit of sampling at each size, and which size is best.

    Parameters
    ----------
    population : float
        The people who gain from the study; see `compute_population`.
    cost_per_subject, fixed_cost : float
        A `PanelStudy` pays for `size` subjects in each arm.

    Returns
    -------
    DataFrame
        By size: `evsi` per person, `population_evsi`, `study_cost`, `net_benefit` with its
        `standard_error`, and whether `best`. Size 0, for no study, is always included.
    """
    validate_duration(population, "population")
    if not (0 <= cost_per_subject < np.inf and 0 <= fixed_cost < np.inf):
        raise ValueError(
            f"cost_per_subject and fixed_cost must be finite, zero or more; got "
            f"{cost_per_subject!r} and {fixed_cost!r}."
        )
    threshold = validate_threshold(threshold)
    values = estimate_evsi(analysis, threshold, study, sizes, random_seed=random_seed)
    values = values.droplevel("threshold")
    arm_count = len(study.get_arms(analysis)) if isinstance(study, PanelStudy) else 1
    table = pd.DataFrame({"evsi": values["value"], "population_evsi": population * values["value"]})
    table["study_cost"] = fixed_cost + cost_per_subject * arm_count * table.index
    table["net_benefit"] = table["population_evsi"] - table["study_cost"]
    table["standard_error"] = population * values["standard_error"]
    table = table.reindex([0, *table.index], fill_value=0.0)
    return table.assign(best=table.index == table["net_benefit"].idxmax())
