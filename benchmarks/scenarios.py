"""For calibration: draw a truth from the prior, and simulate data from it by exact paths.

Each scenario returns the model, and the true theta in the order of the model's parameters.
"""

import numpy as np
import pandas as pd
import xarray as xr

import bayes_ctmc as bc
from bayes_ctmc.model.priors.scalar import ScalarPrior, create_normal_prior

type Replicate = tuple[bc.Model, np.ndarray]

ILLNESS = [(0, 1), (0, 2), (1, 0), (1, 2)]
BOTH_WAYS = [(0, 1), (1, 0)]
RATE = create_normal_prior(-1.3, 0.8, "LogNormal")
SUBJECTS = 60


def _create_generator(pairs: list[tuple[int, int]], log_rates: np.ndarray) -> xr.DataArray:
    rates = np.zeros((*log_rates.shape[:-1], *(np.max(pairs) + 1,) * 2))
    rates[..., *np.transpose(pairs)] = np.exp(log_rates)
    return bc.as_generator(rates, unit="year", fill_diagonal=True)


def _draw_prior(rng: np.random.Generator, prior: ScalarPrior, count: int) -> np.ndarray:
    return rng.normal(prior.mean, prior.scale, count)


def _simulate_visits(
    rng: np.random.Generator, generator: xr.DataArray, subjects: int = SUBJECTS, **options: object
) -> pd.DataFrame:
    times = np.cumsum(np.c_[np.zeros(subjects), rng.uniform(0.3, 1.7, (subjects, 4))], axis=1)
    start = np.eye(generator.shape[-1])[:2].mean(0)
    return bc.simulate_visits(generator, times, start=start, random_seed=rng, **options)


def _read_visits(frame: pd.DataFrame, states: int, **options: object) -> bc.Panel:
    return bc.read_visits(
        frame,
        subject="subject",
        time="time",
        state="state",
        unit="year",
        states=range(states),
        **options,
    )


def _simulate_table(rng: np.random.Generator, generator: xr.DataArray, size: int) -> bc.Panel:
    return bc.read_counts(
        bc.simulate_counts(generator, size, 1, random_seed=rng), interval=1, unit="year"
    )


def counts(rng: np.random.Generator) -> Replicate:
    pairs = [(i, j) for i in range(3) for j in range(3) if i != j]
    truth = _draw_prior(rng, RATE, 6)
    return bc.Model(
        _simulate_table(rng, _create_generator(pairs, truth), 100), pairs, rate_prior=RATE
    ), truth


def exact_deaths(rng: np.random.Generator, read_as: tuple[int, ...] = (2,)) -> Replicate:
    truth = _draw_prior(rng, RATE, 4)
    frame = _simulate_visits(rng, _create_generator(ILLNESS, truth), exact_entry=[2])
    return bc.Model(_read_visits(frame, 3, exact_entry=read_as), ILLNESS, rate_prior=RATE), truth


def deaths_as_snapshots(rng: np.random.Generator) -> Replicate:
    """Deliberately wrong: exact times of death are taken for scheduled visits."""
    return exact_deaths(rng, read_as=())


def covariates(rng: np.random.Generator, subjects: int = SUBJECTS) -> Replicate:
    effect = create_normal_prior(0.0, 0.5)
    truth = np.r_[_draw_prior(rng, RATE, 2), _draw_prior(rng, effect, 4)]
    dose = rng.normal(50, 10, subjects)
    x = pd.DataFrame({"sex": np.arange(subjects) % 2, "dose": dose})
    scaled = np.c_[x["sex"] - 0.5, (dose - dose.mean()) / dose.std()]
    generator = _create_generator(BOTH_WAYS, truth[:2] + scaled @ truth[2:].reshape(2, 2))
    frame = _simulate_visits(rng, generator.rename({generator.dims[0]: "subject"}), subjects)
    frame = pd.concat([frame, x.loc[x.index.repeat(5)].reset_index(drop=True)], axis=1)
    return bc.Model(
        _read_visits(frame, 2),
        BOTH_WAYS,
        rate_prior=RATE,
        covariates="sex + dose",
        effect_prior=effect,
    ), truth


def large_cohort(rng: np.random.Generator) -> Replicate:
    return covariates(rng, 1200)


def censored(rng: np.random.Generator) -> Replicate:
    truth = _draw_prior(rng, RATE, 4)
    frame = _simulate_visits(rng, _create_generator(ILLNESS, truth), exact_entry=[2])
    frame["state"] = (
        frame["state"]
        .astype(int)
        .mask((frame["state"] != 2) & (frame["time"] > 0) & (rng.random(len(frame)) < 0.35), 9)
    )
    return bc.Model(
        _read_visits(frame, 3, exact_entry=[2], censored={9: [0, 1]}), ILLNESS, rate_prior=RATE
    ), truth


def misclassification(rng: np.random.Generator) -> Replicate:
    error = create_normal_prior(-2.3, 0.6, "LogitNormal")
    pairs = [(0, 1), (0, 2), (1, 2)]
    truth = np.r_[_draw_prior(rng, RATE, 3), _draw_prior(rng, error, 2)]
    up, down = 1 / (1 + np.exp(-truth[3:]))
    matrix = np.array([[1 - up, up, 0], [down, 1 - down, 0], [0, 0, 1]])
    frame = _simulate_visits(
        rng, _create_generator(pairs, truth[:3]), exact_entry=[2], misclassification=matrix
    )
    options = {"misclassification": dict.fromkeys(BOTH_WAYS, error), "initial": [0.5, 0.5, 0]}
    return bc.Model(
        _read_visits(frame, 3, exact_entry=[2]), pairs, rate_prior=RATE, **options
    ), truth


def changing_rates(rng: np.random.Generator) -> Replicate:
    effect = create_normal_prior(0.0, 0.5)
    truth = np.r_[_draw_prior(rng, RATE, 4), _draw_prior(rng, effect, 4)]
    periods = [_create_generator(ILLNESS, truth[:4] + later * truth[4:]) for later in (0, 1)]
    # Deaths are seen only at visits, so subjects may well be dead at the change point.
    frame = _simulate_visits(rng, bc.piecewise_generator(periods, [0, 1.2]))
    return bc.Model(
        _read_visits(frame, 3), ILLNESS, rate_prior=RATE, change_points=[1.2], effect_prior=effect
    ), truth


def pooling(rng: np.random.Generator) -> Replicate:
    log_rates = _draw_prior(rng, RATE, 2)
    group_sds = abs(rng.normal(size=2))
    effects = group_sds * rng.normal(size=(5, 2))
    tables = {
        k: _simulate_table(rng, _create_generator(BOTH_WAYS, log_rates + effects[k]), 40)
        for k in range(5)
    }
    model = bc.Model(bc.combine(tables, by="centre"), BOTH_WAYS, rate_prior=RATE, pooling="centre")
    return model, np.r_[log_rates, effects.ravel(), np.log(group_sds)]


def aliased_ring(rng: np.random.Generator) -> Replicate:
    prior = create_normal_prior(0.3, 1.0, "LogNormal")
    groups = [[(i, (i + step) % 8) for i in range(8)] for step in (1, -1)]
    truth = _draw_prior(rng, prior, 2)
    pairs = [*groups[0], *groups[1]]
    generator = _create_generator(pairs, np.repeat(truth, 8))
    table = bc.simulate_counts(generator, 1500, 2, random_seed=rng)
    data = bc.read_counts(table, interval=2, unit="year")
    return bc.Model(data, pairs, shared_rates=groups, rate_prior=prior), truth


SCENARIOS = (
    counts,
    exact_deaths,
    covariates,
    censored,
    misclassification,
    changing_rates,
    pooling,
    aliased_ring,
)
# Scenarios for which "auto" chooses split HMC, with a method that reaches another route.
ROUTED_SCENARIOS = (
    (large_cohort, "independence"),
    (large_cohort, "surrogate"),
    (exact_deaths, "independence"),
    (aliased_ring, "independence"),
    (covariates, "nuts"),
    (pooling, "nuts"),
)
