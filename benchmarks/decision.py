"""Decision totals and transition matrices, against scipy.linalg.expm."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats
from scipy.linalg import expm

import bayes_ctmc as bc
from bayes_ctmc import decision
from bayes_ctmc.core.threads import limit_blas_threads

from .cases import measure_time
from .speed import Rows

STATES, HORIZON, DISCOUNT = 10, 30.0, 0.035


def generators(draws: int, rng: np.random.Generator) -> np.ndarray:
    rates = rng.lognormal(-3, 0.5, (draws, STATES, STATES))
    rates[:, -1] = 0
    return bc.as_generator(rates, fill_diagonal=True).values


def looped_totals(stack: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """One exponential a draw, of the generator bordered by its rewards (Van Loan 1978)."""
    block = np.zeros((STATES + 2, STATES + 2))
    result = np.empty((len(stack), 2))
    block[:STATES, STATES:] = rewards.T
    shift = np.log1p(DISCOUNT) * np.eye(STATES)
    for draw, rates in enumerate(stack):
        block[:STATES, :STATES] = rates - shift
        result[draw] = expm(HORIZON * block)[0, STATES:]
    return result


def looped_times(stack: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """The commoner loop: border the generator by the identity, for the time in each state."""
    block = np.eye(2 * STATES, k=STATES)
    result = np.empty((len(stack), STATES))
    shift = np.log1p(DISCOUNT) * np.eye(STATES)
    for draw, rates in enumerate(stack):
        block[:STATES, :STATES] = rates - shift
        result[draw] = expm(HORIZON * block)[0, STATES:]
    return result @ rewards.T


def _compare_timings(
    work: str, ours: Callable[[], Any], theirs: Callable[[], Any], rounds: int
) -> dict:
    """The least time of each, taking turns, for answers that are checked to agree."""
    seconds = []
    for _ in range(rounds):
        result, _, mine = measure_time(ours)
        expected, _, other = measure_time(theirs)
        np.testing.assert_allclose(result[::7], expected[::7], rtol=1e-9, atol=1e-12)
        seconds.append((mine, other))
        del result, expected
    mine, other = np.min(seconds, axis=0)
    return {"work": work, "ours": mine, "SciPy": other, "ratio": other / mine}


def _decisions(rng: np.random.Generator) -> Rows:
    stacks = [generators(10_000, rng) for _ in range(3)]
    rewards = rng.uniform(size=(2, STATES)) * [[1000], [1]]
    costs, utilities = (dict(enumerate(row)) for row in rewards)
    strategies = {
        name: decision.Strategy(
            bc.as_generator(stack, unit="year"), costs=costs, utilities=utilities
        )
        for name, stack in enumerate(stacks)
    }

    def ours() -> np.ndarray:
        result = decision.evaluate(
            strategies, start=0, horizon=HORIZON, discount=DISCOUNT, paired=True
        )
        return np.stack([result.cost, result.effect], -1)

    for name, loop in (("leanest", looped_totals), ("usual", looped_times)):

        def theirs(loop: Callable = loop) -> np.ndarray:
            return np.stack([loop(stack, rewards) for stack in stacks], 1)

        yield _compare_timings(f"3 strategies, 10,000 draws, {name} loop", ours, theirs, 3)


def _matrices(rng: np.random.Generator) -> dict:
    stack = generators(4000, rng)
    times = np.linspace(0.3, HORIZON, 100)
    scaled = stack[:, None] * times[:, None, None]
    return _compare_timings(
        "P(t), 4,000 draws, 100 times",
        lambda: bc.transition_matrix(stack, times).values,
        lambda: expm(scaled),
        2,
    )


def totals(data: Path, seeds: int) -> Rows:
    """CPU seconds on one core with 10 states, without compilation."""
    for seed in range(1, seeds + 1):
        rng = np.random.default_rng(seed)
        with limit_blas_threads():
            rows = [*_decisions(rng), _matrices(rng)]
        yield from rows


SUBMISSION_STATES, SUBMISSION_DRAWS, AGE = 20, 10_000, 60
# The loop is timed on every tenth draw, and its time multiplied by ten.
LOOP_STRIDE = 10


def _create_submission(rng: np.random.Generator) -> dict[str, decision.Strategy]:
    """Return four strategies over 19 stages and death, with every input uncertain."""
    living = range(SUBMISSION_STATES - 1)
    rates = np.zeros((SUBMISSION_DRAWS, SUBMISSION_STATES, SUBMISSION_STATES))
    for state in living:
        for target in {max(state - 1, 0), state + 1, min(state + 2, len(living)), len(living)}:
            median = 0.02 if target == len(living) else 0.15
            rates[:, state, target] = rng.lognormal(np.log(median), 0.3, SUBMISSION_DRAWS)
    care = {state: stats.gamma(25, scale=20 * (state + 1)) for state in living}
    usual = decision.Strategy(
        bc.as_generator(rates, unit="year", fill_diagonal=True),
        costs=care,
        utilities={state: stats.beta(90 - 3 * state, 10 + 3 * state) for state in living},
    )
    strategies = {"usual": usual}
    for index, median in enumerate((0.8, 0.65, 0.5), 1):
        ratio = stats.lognorm(0.15, scale=median)
        strategies[f"drug {index}"] = replace(
            usual,
            hazard_ratios={(state, state + 1): ratio for state in living[:-1]},
            costs=[care, dict.fromkeys(living, 500 * index)],
        )
    return strategies


def _loop_over_life_table(analysis: decision.Analysis, life_table: dict, horizon: int) -> Any:
    """The totals alone, with one bordered exponential for each strategy, draw and age band."""
    n = SUBMISSION_STATES
    durations = np.diff([*life_table, AGE + horizon])
    shift = np.log1p(DISCOUNT) * np.eye(n)
    death = np.zeros((n, n))
    death[:-1, -1] = 1
    death -= np.diag(death.sum(1))
    totals = []
    for strategy in analysis.sampled_strategies.values():
        stack = strategy.baseline.generators.values[::LOOP_STRIDE, 0].copy()
        for term in strategy.hazard_ratios:
            stack[:, *term.selector] *= term.draws[::LOOP_STRIDE]
        blocks = np.zeros((len(stack), n + 2, n + 2))
        blocks[:, :n, :n] = bc.as_generator(stack, fill_diagonal=True).values - shift
        for column, rewards in enumerate((strategy.cost, strategy.effect), n):
            for term in rewards.states:
                blocks[:, *term.selector, column] += term.draws[::LOOP_STRIDE]
        for block in blocks:
            row = np.eye(1, n + 2)[0]
            for duration, rate in zip(durations, life_table.values(), strict=True):
                band = block.copy()
                band[:n, :n] += rate * death
                row = row @ expm(duration * band)
            totals.append(row[n:])
    return np.reshape(totals, (len(analysis.sampled_strategies), -1, 2)).T


def submission(data: Path, seeds: int) -> Rows:
    """CPU seconds for totals, tornado and every EVPPI, against a SciPy loop for totals alone."""
    horizon = 40
    for seed in range(1, seeds + 1):
        strategies = _create_submission(np.random.default_rng(seed))
        for band_years in (1, 5):
            ages = range(AGE, AGE + horizon, band_years)
            life_table = {age: 0.007 * np.exp(0.095 * (age - AGE)) for age in ages}
            mortality = decision.Mortality(age=AGE, state=SUBMISSION_STATES - 1, rates=life_table)
            options = {"start": 0, "horizon": horizon, "discount": DISCOUNT, "random_seed": seed}
            seconds = {}
            with limit_blas_threads():
                decision.evaluate(strategies, mortality=mortality, draws=8, **options)
                analysis, _, seconds["totals"] = measure_time(
                    lambda: decision.evaluate(strategies, mortality=mortality, **options)
                )
                seconds["tornado"] = measure_time(
                    lambda: decision.compute_tornado(analysis, 20_000)
                )[2]
                seconds["EVPPI"] = measure_time(lambda: decision.evppi(analysis, 20_000))[2]
                expected, _, loop = measure_time(
                    lambda: _loop_over_life_table(analysis, life_table, horizon)
                )
            result = np.stack([analysis.cost, analysis.effect])[:, ::LOOP_STRIDE]
            np.testing.assert_allclose(result, expected, rtol=1e-9)
            work = f"{len(life_table)} age bands, {analysis.parameters.shape[1]} parameters"
            loop *= LOOP_STRIDE
            yield {"work": work, **seconds, "SciPy": loop, "ratio": loop / sum(seconds.values())}
