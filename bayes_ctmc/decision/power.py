"""Power and assurance of a planned trial, by simulating and fitting it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..core.fit_warnings import collect_fit_warnings
from ..core.seeds import Seed
from ..core.validation import compute_tail_quantiles, validate_count
from ..data.panel import Panel
from ..data.readers.counts import read_counts
from ..fitting.batch import fit_many
from ..inference.mle import fit_mle
from ..model.model import Model
from .amounts import create_named_rng
from .analysis import Analysis
from .deterministic import sample_at_points
from .sampled_strategy import SampledStrategy
from .sampling_value import get_study_seed, parse_sizes
from .studies import PanelStudy


def estimate_power(
    analysis: Analysis,
    study: PanelStudy,
    sizes: int | Sequence[int],
    *,
    transitions: Sequence[tuple[Hashable, Hashable]] = (),
    parameters: Mapping[str, float] | None = None,
    alternative: str = "less",
    probability: float = 0.95,
    test: Callable[..., bool] | None = None,
    replicates: int = 200,
    executor: Executor | None = None,
    random_seed: Seed = None,
) -> pd.DataFrame:
    """The probability that a two-arm panel trial succeeds, by simulation through `fit_many`.

    Power takes every parameter at its mean, or at its value in `parameters`. Assurance takes a
    random draw of the analysis for each trial. By default a trial is fitted by `fit_mle`, with
    constant rates and one hazard ratio, and succeeds if the Wald interval excludes 1.

    Parameters
    ----------
    study : PanelStudy
        With two `arms`: the control, then the treatment. `sizes` are per arm.
    transitions : list of (from, to)
        The transitions that share the hazard ratio under test.
    alternative : {"less", "greater", "two-sided"}
        The side of 1 on which the interval, of the given `probability`, must lie.
    test : function, optional
        Replaces the default analysis. It takes a trial's `Panel`, with the covariate `treated`, and
        `random_seed`, and returns whether the trial succeeds.
    executor : concurrent.futures.Executor, optional
        As for `fit_many`.

    Returns
    -------
    DataFrame
        By size: `power` and `assurance`, each with its Monte Carlo error, and the number of
        `failed_fits`, which count as unsuccessful trials.
    """
    arms = study.get_arms(analysis)
    if study.arms is None or len(set(arms)) != 2 or len(arms) != 2:
        raise ValueError("The study needs arms=[control, treatment], naming two strategies.")
    validate_count(replicates, "replicates")
    if test is None:
        test = _create_wald_test(analysis, arms, transitions, alternative, probability)
    seed = get_study_seed(analysis, random_seed)
    truths = {
        "power": sample_at_points(analysis, [parameters or {}] * replicates),
        "assurance": analysis.get_strategies(),
    }
    rows = {}
    for size in parse_sizes(sizes):
        row: dict[str, Any] = {}
        failure_count = 0
        for name, truth in truths.items():
            rng = create_named_rng(seed, f"{name} {size}")
            trials = _simulate_trials(
                analysis, study, [truth[x] for x in arms], size, replicates, rng
            )
            fits = fit_many(trials, test, executor=executor, random_seed=rng)
            if not fits.results:
                raise ValueError(f"No trial could be fitted: {fits.failures[0]}")
            row[name] = sum(map(bool, fits.results.values())) / replicates
            row[f"{name}_mcse"] = np.sqrt(row[name] * (1 - row[name]) / replicates)
            failure_count += len(fits.failures)
        rows[size] = row | {"failed_fits": failure_count}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("size")


def _simulate_trials(
    analysis: Analysis,
    study: PanelStudy,
    arms: list[SampledStrategy],
    size: int,
    replicates: int,
    rng: np.random.Generator,
) -> list[Panel]:
    states = arms[0].states
    repeats = range(-(-replicates // arms[0].draw_count))
    arm_counts = []
    for arm in arms:
        order = [arm.states.index(state) for state in states]
        parts = [study.simulate_counts(arm, analysis.settings, size, rng) for _ in repeats]
        arm_counts.append(np.concatenate(parts)[..., order, :][..., order])
    labels = pd.Index(states, tupleize_cols=False)
    trials = []
    for draw in rng.choice(len(arm_counts[0]), replicates, replace=False):
        counts = np.stack([x[draw] for x in arm_counts])
        treated, interval, origin, destination = np.nonzero(counts)
        columns = {
            "from": labels[origin],
            "to": labels[destination],
            "count": counts[counts > 0],
            "start": study.visits[interval],
            "duration": np.diff(study.visits)[interval],
            "treated": treated,
        }
        options: dict[str, Any] = {
            "interval": "duration",
            "start": "start",
            "unit": arms[0].unit,
            "states": states,
        }
        trials.append(read_counts(pd.DataFrame(columns), **options))
    return trials


def _create_wald_test(
    analysis: Analysis, arms: list[Hashable], transitions: Any, alternative: str, probability: float
) -> Callable[..., bool]:
    compute_tail_quantiles(probability)
    if alternative not in ("less", "greater", "two-sided"):
        raise ValueError(
            f"alternative must be 'less', 'greater' or 'two-sided'; got {alternative!r}."
        )
    pairs = (
        (arm.states[i], arm.states[j])
        for arm in map(analysis.get_strategy, arms)
        for i, j in np.argwhere(arm.is_allowed)
    )
    allowed = list(dict.fromkeys(pairs))
    if not transitions or any(pair not in allowed for pair in transitions):
        raise ValueError(f"transitions must list some of {allowed}; got {transitions!r}.")
    options = {
        "transitions": allowed,
        "covariates": dict.fromkeys(transitions, "treated"),
        "shared_effects": {"treated": "all"},
    }
    return partial(_run_wald_test, options=options, alternative=alternative, level=probability)


def _run_wald_test(
    data: Panel, *, options: dict[str, Any], alternative: str, level: float, random_seed: int
) -> bool:
    # A trial with no interval for the hazard ratio is unsuccessful, and needs no warning.
    with collect_fit_warnings():
        estimate = fit_mle(Model(data, **options), random_seed=random_seed)
    row = estimate.summary(probability=level).filter(like="hazard_ratio[", axis=0).iloc[0]
    is_less = row.get("upper", np.nan) < 1 and alternative != "greater"
    return bool(is_less or (row.get("lower", np.nan) > 1 and alternative != "less"))
