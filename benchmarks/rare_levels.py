"""The exact coverage of a rare level's hazard ratio, under the default prior and a centred one.

The events in the rare level and in all the others are Poisson. Each pair of counts is weighted by
its probability, so nothing is simulated. The other levels have equal shares and one known ratio.

Usage: python -m benchmarks.rare_levels
"""

import itertools

import numpy as np
import pandas as pd
from scipy import stats

from bayes_ctmc.model.priors.defaults import CONTRAST_PRIOR
from bayes_ctmc.model.priors.rare_levels import compute_level_means

RATIOS = (0.1, 0.3, 1, 3, 10, 30)
EXPECTED_EVENTS = (0.03, 0.1, 0.2, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 8)
SHARES = {2: (0.001, 0.01, 0.02, 0.05, 0.1, 0.2), 3: (0.01, 0.05), 20: (0.001, 0.005)}
MIN_OTHER_EVENTS = 2
# A typical slope of the baseline rate's log prior density, which is from 0 to 1/2 for rare events.
BASELINE_SLOPE = 0.3
OFFSETS = np.arange(-25, 25, 0.025) + 0.0125


def compute_coverage(share: float, ratio: float, events: float, prior: stats.Normal) -> float:
    """Return the probability that the 95% interval covers `ratio`, given the expected `events`."""
    odds = share / (1 - share)
    log_ratios = np.log(ratio) + OFFSETS
    counts = np.arange(stats.poisson.ppf(0.9995, events) + 1)
    other_counts = stats.poisson.ppf((np.arange(40) + 0.5) / 40, events / odds / ratio)
    totals = np.add.outer(counts, other_counts)[..., None] + BASELINE_SLOPE
    log_density = (counts[:, None, None] + BASELINE_SLOPE * share) * log_ratios
    log_density = log_density - totals * np.log1p(odds * np.exp(log_ratios))
    density = np.exp(log_density - log_density.max(-1, keepdims=True)) * prior.pdf(log_ratios)
    mass_below = density[..., OFFSETS < 0].sum(-1) / density.sum(-1)
    return float(stats.poisson.pmf(counts, events) @ (abs(mass_below - 0.5) < 0.475).mean(1))


def measure_design(level_count: int, share: float) -> dict[str, float]:
    """Return the least coverage over the truths, and the number of truths under 90%."""
    shares = np.r_[share, np.full(level_count - 1, (1 - share) / (level_count - 1))]
    rare_mean, other_mean = compute_level_means(shares)[:2]
    sd = CONTRAST_PRIOR.scale * np.sqrt(level_count / (level_count - 1) / 2)
    truths = [
        (ratio, events)
        for ratio, events in itertools.product(RATIOS, EXPECTED_EVENTS)
        if events * (1 - share) / share / ratio >= MIN_OTHER_EVENTS
    ]
    row = {"prior mean": rare_mean - other_mean, "truths": len(truths)}
    for name, mean in {"default": row["prior mean"], "centred": 0.0}.items():
        prior = stats.Normal(mu=mean, sigma=sd)
        coverage = np.array([compute_coverage(share, *truth, prior) for truth in truths])
        row |= {f"{name}: least": coverage.min(), f"{name}: under 90%": (coverage < 0.9).sum()}
    return row


def main() -> None:
    """Print a row for each number of levels and each share of the rare level."""
    rows = {(k, share): measure_design(k, share) for k in SHARES for share in SHARES[k]}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["levels", "share"])
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
