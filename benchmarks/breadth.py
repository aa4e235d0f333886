"""Every public function and command, on a small and a large input. Samplers are timed elsewhere."""

import subprocess
import sysconfig
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import bayes_ctmc as bc
from bayes_ctmc import decision, plots

from . import breadth_extensions as extensions
from .breadth_extensions import Calls, add_rendering, bind_calls
from .cases import create_cohort_model, list_banded_pairs, measure_time, simulate_cohort
from .speed import Rows

THRESHOLDS = np.linspace(0, 50_000, 51)


@dataclass(frozen=True)
class Size:
    """`states` and `draws` describe generators, `rows` files, and the rest a fitted cohort."""

    states: int
    draws: int
    rows: int
    fitted_states: int
    intervals: int


SIZES = {"small": Size(3, 200, 500, 3, 200), "large": Size(20, 4000, 500_000, 6, 10_000)}


def _generators(size: Size) -> Any:
    shape = size.draws, size.states, size.states
    rates = np.random.default_rng(1).lognormal(-1, 0.7, shape) / size.states
    rates[:, -1] = 0
    return bc.as_generator(rates, unit="year", fill_diagonal=True)


def _chain(size: Size) -> Calls:
    stack, times = _generators(size), np.linspace(0.5, 10, 20)
    one, people = stack[0], {"subjects": size.rows // 5, "start": 0, "random_seed": 1}
    matrix, sizes = bc.transition_matrix(one, 1), [size.rows] * size.states
    alone = [
        bc.as_generator, bc.mean_stay, bc.next_state_probabilities, bc.stationary_distribution,
        bc.absorption_probabilities, bc.fundamental_matrix, bc.time_to_absorption,
        bc.first_passage_times, bc.first_passage_probabilities,
    ]  # fmt: skip
    totals = [bc.time_in_state, bc.expected_visits, bc.expected_transitions]
    return (
        bind_calls(alone, stack)
        | bind_calls([bc.transition_matrix, bc.survival], stack, times)
        | bind_calls([bc.occupancy], stack, times, start=0)
        | bind_calls(totals, stack, 30, discount=0.035, start=0)
        | bind_calls([bc.default_curve], stack, 10)
        | bind_calls([bc.piecewise_generator], [stack] * 3, [0, 1, 2])
        | bind_calls([bc.contrast], bc.mean_stay(stack)[:, :-1], 0, dim="state")
        | bind_calls([bc.principal_generator, bc.find_generators, bc.check_embeddable], matrix)
        | bind_calls([bc.convert_cycle], matrix, interval=1, to=1 / 12)
        | bind_calls(
            [bc.two_state_generator], np.tile([[0.9, 0.1], [0.2, 0.8]], (size.draws, 1, 1))
        )
        | bind_calls([bc.simulate_paths], one, 5, **people)
        | bind_calls([bc.simulate_visits], one, np.arange(5), **people)
        | bind_calls([bc.simulate_counts], stack, sizes, random_seed=1)
    )


def _readers(size: Size, directory: Path) -> Calls:
    visits, file = (
        simulate_cohort(size.rows, list_banded_pairs(size.states), 0, 1),
        directory / "visits.csv",
    )
    visits.to_csv(file, index=False)
    read = partial(bc.read_visits, file, subject="subject", time="time", state="state", unit="year")
    actions = visits.assign(time=pd.Timestamp("2000") + pd.to_timedelta(visits["time"] * 365, "D"))
    history: dict[str, Any] = {
        "issuer": "subject",
        "date": "time",
        "rating": "state",
        "end": "2010-01-01",
    }
    history["states"] = list(range(size.states))
    panel, yearly = read(), {"interval": 1, "unit": "year"}
    matrix = bc.transition_matrix(_generators(size)[0], 1).to_pandas()
    sizes = [size.rows] * size.states
    return (
        {"read_visits": read, "load_asthma": bc.load_asthma}
        | bind_calls([bc.read_rating_histories], actions, **history)
        | bind_calls([bc.read_counts], (matrix * size.rows).round(), **yearly)
        | bind_calls([bc.read_rating_matrix], matrix, row_sizes=sizes, **yearly)
        | bind_calls([bc.combine], {"a": panel, "b": panel}, by="centre")
        | bind_calls([bc.Model], panel, list_banded_pairs(size.states))
        | bind_calls([bc.interval_prior], 0.01, 1)
    )


def _observe(model: bc.Model, rates: np.ndarray) -> None:
    import pymc as pm

    with pm.Model():
        bc.observe("visits", pm.LogNormal("speed") * rates, model.data)


def _fits(posterior: Any, directory: Path) -> Calls:
    model, file = bc.model_of(posterior), directory / "posterior.nc"
    rates = bc.generator(posterior).mean(("chain", "draw"))
    seeded = [
        bc.predictive_counts, bc.predictive_prevalence, bc.check_fit,
        bc.sample_posterior_predictive,
    ]  # fmt: skip
    estimate = bc.fit_mle(model)
    reduced = bc.fit_mle(replace(model, shared_rates=[model.state_space.pairs[:2]]))
    summaries = [
        bc.model_of, bc.generator, bc.verdicts, bc.mode_summary, bc.compare_estimates, bc.loo,
        bc.compute_log_likelihood, bc.state_probabilities,
    ]  # fmt: skip
    return (
        bind_calls([bc.fit_mle, bc.fit_em, bc.fit_laplace, bc.sample_prior], model, random_seed=1)
        | bind_calls([bc.fit_many], [model] * 2, bc.fit_mle, random_seed=1)
        | bind_calls([bc.compute_pearson_test, bc.draw_estimates], estimate)
        | bind_calls([bc.compute_confidence_interval], estimate, bc.mean_stay)
        | bind_calls([bc.compute_likelihood_ratio_test], reduced, estimate)
        | bind_calls([bc.log_likelihood], model, rates)
        | {"observe": partial(_observe, model, rates.values)}
        | {f.__name__: lambda f=f: f(posterior.copy()) for f in summaries}
        | bind_calls(seeded, posterior, random_seed=1)
        | bind_calls([bc.population_average], posterior, bc.mean_stay)
        | bind_calls([bc.rank_intervals], posterior, [0.5, 1, 2], sample_size=500, random_seed=1)
        | bind_calls([bc.save_posterior], posterior, file)
        | bind_calls([bc.load_posterior], file)
        | bind_calls([bc.write_report], posterior, directory / "report.html", overwrite=True)
    )


def _discrete(size: Size) -> Calls:
    matrix = bc.transition_matrix(_generators(size)[0], 1).values
    table = bc.read_counts((matrix * size.rows).round(), interval=1, unit="year")
    return bind_calls([bc.fit_discrete], bc.Model(table, absorbing=table.states[-1:]))


def _evaluate(rates: Any, states: int) -> decision.Analysis:
    costs = {state: stats.gamma(9, scale=100 * (state + 1)) for state in range(states - 1)}
    usual = decision.Strategy(rates, costs=costs, utilities={0: stats.beta(8, 2), 1: 0.5})
    treated = replace(usual, hazard_ratios={(0, 1): stats.lognorm(0.2, scale=0.7)}, start_cost=900)
    strategies = {"usual": usual, "treated": treated}
    return decision.evaluate(strategies, start=0, horizon=30, discount=0.035, random_seed=1)


def _decisions(size: Size, posterior: Any, directory: Path) -> Calls:
    stack = _generators(size)
    analysis, fitted = _evaluate(stack, size.states), _evaluate(posterior, size.fitted_states)
    by_threshold = [decision.net_benefit, decision.acceptability, decision.evpi, decision.evppi]
    calls = (
        {"evaluate": partial(_evaluate, stack, size.states)}
        | bind_calls([decision.incremental], analysis)
        | bind_calls(by_threshold, analysis, THRESHOLDS)
        | bind_calls([decision.ambiguity], fitted, 30_000, random_seed=1)
        | bind_calls(
            [decision.export_matrices], stack, directory / "matrices.csv", cycle=1, overwrite=True
        )
        | {
            "export_analysis": lambda: decision.export_analysis(
                analysis, tempfile.mkdtemp(dir=directory)
            )
        }
    )
    return {f"decision.{name}": call for name, call in calls.items()}


def _plots(size: Size, posterior: Any) -> Calls:
    stack = _generators(size)
    analysis = _evaluate(stack, size.states)
    by_threshold = [plots.net_benefit, plots.acceptability, plots.evpi, plots.evppi]
    fitted = [
        plots.diagram, plots.rates, plots.pairs, plots.mode_curves, plots.prior_posterior,
        plots.comparison,
    ]  # fmt: skip
    calls = (
        bind_calls([plots.plane, plots.frontier], analysis)
        | bind_calls(by_threshold, analysis, THRESHOLDS)
        | bind_calls(fitted, posterior)
        | bind_calls([plots.curves], bc.occupancy(stack, np.linspace(0, 10, 50), start=0))
        | bind_calls([plots.counts], bc.predictive_counts(posterior, random_seed=1))
        | bind_calls([plots.prevalence], bc.predictive_prevalence(posterior, random_seed=1))
    )
    return add_rendering(calls)


def _command(*words: Any) -> None:
    program = Path(sysconfig.get_path("scripts")) / "bayes-ctmc"
    subprocess.run([program, *map(str, words), "--overwrite"], check=True, capture_output=True)


def _everything(size: Size, directory: Path) -> Calls:
    pairs, file = list_banded_pairs(size.fitted_states), directory / "cohort.csv"
    simulate_cohort(size.intervals, pairs, 0, 1).to_csv(file, index=False)
    model = create_cohort_model(file, pairs, 0)
    posterior = measure_time(lambda: bc.sample(model, random_seed=1, progressbar=False))[0]
    fit = [
        "--unit",
        "year",
        "--subject",
        "subject",
        "--time",
        "time",
        "--state",
        "state",
        "--seed",
        "1",
        "--transitions",
    ]
    moves = ",".join(f"{a}->{b}" for a, b in pairs)
    commands = {
        "bayes-ctmc fit": partial(
            _command, "fit", file, *fit, moves, "--output", directory / "fit"
        ),
        "bayes-ctmc run": partial(
            _command, "run", directory / "fit" / "study.toml", "--output", directory / "run"
        ),
        "bayes-ctmc init": partial(_command, "init", file, "--output", directory / "init.toml"),
        "bayes-ctmc demo": partial(
            _command, "demo", "--draws", size.draws // 4 + 200, "--output", directory / "demo"
        ),
    }
    return (
        _chain(size)
        | _readers(size, directory)
        | _fits(posterior, directory)
        | _discrete(size)
        | _decisions(size, posterior, directory)
        | _plots(size, posterior)
        | extensions.create_layout_calls(size.rows)
        | extensions.create_hidden_calls(size.intervals)
        | extensions.create_ageing_calls(size.intervals)
        | extensions.create_submission_calls(_generators(size))
        | extensions.create_credit_calls(_generators(size), size.intervals)
        | commands
    )


def breadth(data: Path, seeds: int) -> Rows:
    """Seconds on the wall, once each. Functions are first called untimed; plots are drawn."""
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        small = _everything(SIZES["small"], Path(first))
        large = _everything(SIZES["large"], Path(second))
        for name, call in small.items():
            if not name.startswith("bayes-ctmc"):
                measure_time(call)
            yield {
                "work": name,
                "small": measure_time(call)[1],
                "large": measure_time(large[name])[1],
            }
