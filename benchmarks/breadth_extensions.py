"""The calls of `breadth` that need other data: layouts, hidden and ageing fits, and submissions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import bayes_ctmc as bc
from bayes_ctmc import decision, plots

type Calls = dict[str, Callable[[], Any]]

COLUMNS = {"subject": "subject", "time": "time", "unit": "year"}
STATES = ["well", "ill", "dead"]
RATES = np.array([[-0.15, 0.1, 0.05], [0.2, -0.35, 0.15], [0, 0, 0]])
THRESHOLD = 30_000


def bind_calls(functions: list[Any], *arguments: Any, **options: Any) -> Calls:
    """Return each function, by name, with the same arguments."""
    return {function.__name__: partial(function, *arguments, **options) for function in functions}


def add_rendering(calls: Calls) -> Calls:
    """Return calls of plots that also draw their figures."""
    return {f"plots.{name}": lambda f=f: f().savefig(BytesIO()) for name, f in calls.items()}


def _simulate_visits(row_count: int) -> pd.DataFrame:
    generator = bc.as_generator(RATES, STATES, "year")
    start = [0.8, 0.2, 0]
    return bc.simulate_visits(
        generator, range(5), subjects=row_count // 5, start=start, random_seed=1
    )


def create_layout_calls(row_count: int) -> Calls:
    """Return the readers of wide, start/stop and event-time tables."""
    visits = _simulate_visits(row_count)
    waves = visits.pivot(index="subject", columns="time", values="state").add_prefix("wave")
    times = dict(zip(waves.columns, range(5), strict=True))
    episodes = visits.join(visits.groupby("subject").shift(-1), rsuffix="_end").dropna()
    ends = {"start": "time", "stop": "time_end", "from_state": "state", "to_state": "state_end"}
    onsets = np.random.default_rng(1).exponential(size=row_count)
    events = pd.DataFrame({"subject": range(row_count), "onset": onsets, "last": onsets + 1})
    options = {"subject": "subject", "unit": "year"}
    table = bc.read_counts([[70, 30], [0, 0]], interval=1, unit="year", states=STATES[:2])
    return (
        bind_calls([bc.read_waves], waves.reset_index(), times=times, **options)
        | bind_calls([bc.read_episodes], episodes, **ends, **options)
        | bind_calls(
            [bc.read_events],
            events,
            initial_state="well",
            events={"ill": "onset"},
            end="last",
            **options,
        )
        | bind_calls([bc.mark_merged_states], table, {"ill": ["mild", "severe"]})
    )


def create_hidden_calls(row_count: int) -> Calls:
    """Return the functions of a fit with an outcome and classes, and of one with Weibull stays."""
    visits = _simulate_visits(row_count)
    scores = np.random.default_rng(1).normal(4 * visits["state"].map(STATES.index).astype(int))
    hidden = visits.drop(columns="state").assign(score=scores)
    data = bc.read_visits(hidden, states=STATES, **COLUMNS)
    options: dict[str, Any] = {"absorbing": ["dead"], "outcomes": {"score": bc.Outcome("normal")}}
    posterior = bc.fit_laplace(bc.Model(data, classes="mover-stayer", **options), random_seed=1)
    observed = bc.read_visits(visits, state="state", states=STATES, **COLUMNS)
    stays = bc.Model(observed, absorbing=["dead"], sojourn={"ill": "weibull"})
    generator = bc.generator(bc.fit_laplace(stays, random_seed=1))
    return (
        bind_calls([bc.decode_states, bc.compute_class_probabilities], posterior)
        | bind_calls([bc.predict_states], posterior, hidden.head(row_count // 20), times=[1, 5])
        | bind_calls([bc.simulate_outcomes], posterior, visits, random_seed=1)
        | bind_calls([bc.compute_stay_hazards], generator, np.linspace(0, 6, 50))
        | bind_calls([bc.compute_stay_quantiles], generator)
    )


def create_ageing_calls(row_count: int) -> Calls:
    """Return the functions of a weighted fit with Gompertz rates."""
    visits = _simulate_visits(row_count)
    entry_ages = np.random.default_rng(1).uniform(60, 85, row_count)[visits["subject"]]
    visits = visits.assign(age=entry_ages + visits["time"], weight=1 + visits["subject"] % 3)
    data = bc.read_visits(visits, state="state", states=STATES, weights="weight", **COLUMNS)
    model = bc.Model(data, absorbing=["dead"], age="age", time_dependence="gompertz")
    posterior = bc.fit_laplace(model, random_seed=1)
    ages = [65, 75, 85]
    generator = bc.generator(posterior, at={"age": 65})
    occupancy = bc.occupancy(generator, np.linspace(0, 30, 50), start="well")
    return (
        bind_calls([bc.compute_life_expectancy], posterior, age=ages)
        | bind_calls([bc.predict_rates, bc.predictive_survival], posterior)
        | add_rendering(
            bind_calls([plots.plot_rate_curves], posterior)
            | bind_calls([plots.survival], bc.predictive_survival(posterior, random_seed=1))
            | bind_calls([plots.plot_occupancy], occupancy)
            | bind_calls(
                [plots.plot_life_expectancy], bc.compute_life_expectancy(posterior, age=ages)
            )
        )
    )


def create_submission_calls(generators: Any) -> Calls:
    """Return the analyses of a submission, on draws of a generator whose last state absorbs."""
    living = range(generators.shape[-1] - 1)
    costs = {state: stats.gamma(9, scale=100 * (state + 1)) for state in living}
    usual = decision.Strategy(generators, costs=costs, utilities={0: stats.beta(8, 2), 1: 0.5})
    treated = replace(
        usual,
        hazard_ratios={(0, 1): decision.Parameter("ratio", stats.lognorm(0.2, scale=0.7))},
        start_cost=decision.Parameter("price", 900),
    )
    strategies = {"usual": usual, "treated": treated}
    options: dict[str, Any] = {"start": 0, "horizon": 30, "discount": 0.035, "random_seed": 1}
    analysis = decision.evaluate(strategies, **options)
    matrix = decision.TransitionMatrix(
        bc.transition_matrix(generators, 1).values, interval=1, unit="year"
    )
    in_cycles = decision.evaluate({"usual": replace(usual, rates=matrix)}, **options)
    grid = {"price": [500, 1000, 2000], "ratio": [0.6, 0.8]}
    trial = decision.PanelStudy([1, 2], arms=list(strategies))
    sizes = [50, 200]
    budget = {"population": 5000, "cost_per_subject": 100}
    calls = (
        bind_calls([decision.compute_breakdown, decision.compute_trace], analysis)
        | bind_calls(
            [decision.compute_tornado, decision.summarize_information], analysis, THRESHOLD
        )
        | bind_calls([decision.vary_parameters], analysis, THRESHOLD, grid)
        | bind_calls([decision.compare_scenarios], analysis, THRESHOLD, {"short": {"horizon": 10}})
        | bind_calls([decision.find_threshold_price], analysis, THRESHOLD, "price", "treated")
        | bind_calls([decision.estimate_evsi], analysis, THRESHOLD, trial, sizes)
        | bind_calls([decision.optimize_sample_size], analysis, THRESHOLD, trial, sizes, **budget)
        | bind_calls(
            [decision.estimate_power], analysis, trial, 150, transitions=[(0, 1)], replicates=4
        )
        | bind_calls([decision.explain_cycle_gap], in_cycles, {"usual": usual})
        | bind_calls([decision.compute_population], 500, 10, discount=0.035)
    )
    figures = (
        bind_calls([plots.plot_tornado], analysis, THRESHOLD)
        | bind_calls([plots.plot_sensitivity], analysis, THRESHOLD, grid)
        | bind_calls([plots.plot_trace], analysis)
    )
    return {f"decision.{name}": call for name, call in calls.items()} | add_rendering(figures)


def create_credit_calls(generators: Any, loan_count: int) -> Calls:
    """Return the credit cycle of 15 yearly tables, and the expected loss of a portfolio."""
    rng, grade_count = np.random.default_rng(1), generators.shape[-1] - 1
    tables = {}
    for year, shock in enumerate(rng.lognormal(0, 0.25, 15)):
        counts = bc.simulate_counts(
            shock * generators[0], [500] * grade_count + [0], random_seed=year
        )
        tables[year] = bc.read_counts(counts, interval=1, unit="year")
    ratings = rng.integers(grade_count, size=loan_count)
    loans = pd.DataFrame(
        {"rating": ratings, "exposure": 100, "years": rng.uniform(1, 10, loan_count)}
    )
    terms = {"loss_given_default": 0.45, "discount": 0.05, "maturity": "years"}
    calls = bind_calls(
        [decision.fit_credit_cycle],
        bc.combine(tables, by="year"),
        default=grade_count,
        random_seed=1,
    )
    calls |= bind_calls([decision.compute_expected_credit_loss], generators, loans, **terms)
    return {f"decision.{name}": call for name, call in calls.items()}
