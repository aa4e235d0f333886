"""Draws from the posterior or the prior of a `Model` or of a PyMC model."""

import math
import zlib
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, get_args

# arviz_base inspects the call stack as it loads, which takes 0.3 s from within nested imports.
import arviz_base  # noqa: F401
import numpy as np
import xarray as xr

from ..backends.log_density import LogDensity
from ..backends.numba_density import NumbaDensity
from ..core.errors import InputError, Option
from ..core.fit_warnings import emit_fit_warning
from ..core.progress import show_progress
from ..core.seeds import Seed, resolve_seed
from ..core.threads import limit_blas_threads
from ..core.validation import validate_count
from ..diagnostics.identifiability.warning import format_identifiability_warning
from ..inference.design_adjustment import adjust_for_design, validate_design
from ..inference.laplace import sample_laplace
from ..inference.mcmc.adaptive_sampling import SamplerConfig
from ..inference.mcmc.remote import RemoteRunner
from ..inference.routing import Method, sample_posterior
from ..model.model import Model
from ..results.fit_result import FitResult
from ..results.layout import create_posterior_tree, create_prior_tree

MAX_STORED_NUMBERS = 500_000_000


def create_density(model: Any, *, prior_power: float = 1.0, cores: int | None = None) -> LogDensity:
    """Return the density of a `Model`, or of a PyMC model. PyMC is imported only if needed."""
    if isinstance(model, Model) and not model.external_prior:
        return NumbaDensity(model, prior_power=prior_power, cores=cores)
    if not isinstance(model, Model) and not hasattr(model, "free_RVs"):
        raise TypeError(
            f"This needs a bc.Model or a pm.Model, not a {type(model).__name__}; "
            "use bc.Model(data)."
        )
    from ..backends.pymc_density import PyMCDensity

    pymc_model = model.to_pymc() if isinstance(model, Model) else model
    return PyMCDensity(pymc_model, prior_power=prior_power, cores=cores)


def sample(
    model: Model | Any,
    *,
    draws: int = 1000,
    chains: int = 4,
    tune: int = 150,
    target_accept: float | None = None,
    method: Method = "auto",
    prior_power: float = 1.0,
    cores: int | None = None,
    executor: Executor | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Draw from the posterior, with every mode in its true proportion.

    Optimisers find the local optima, a pilot chain from each learns its shape, chains sample each
    mode, and bridge sampling weighs them. A run with slow mixing or imprecise masses is extended
    or repeated, but none is discarded for its divergences. A `FitWarning` says what is still
    wrong, and whether any rate is left undetermined. With survey weights, each mode's draws are
    then rescaled so that their spread follows the design.

    Parameters
    ----------
    model : Model or pm.Model
        A PyMC model must call `observe`, and have only continuous free variables.
    draws, chains : int
        The draws kept from each chain, and the number of chains.
    tune : int
        Warm-up draws. Few are needed, since the chains start in the posterior with its shape known.
    target_accept : float, optional
        The acceptance rate at which the chains aim. NUTS raises it if its adaptation diverges.
    method : {"auto", "independence", "hmc", "nuts"}
        The first sampler to try; if its checks fail, the next takes over. "auto" starts a costly
        likelihood with independence sampling, and a cheap one with split Hamiltonian Monte Carlo.
        ``attrs["method"]`` names the sampler that gave the draws.
    prior_power : float
        Raise the prior, on the log scale, to this power: 0.25 doubles a log-normal's spread.
    cores : int, optional
        How many chains run at once. The draws do not depend on it.
    executor : concurrent.futures.Executor, optional
        Its workers run the chains of every mode; the search and independence sampling stay here.
        The draws do not depend on it, and if it fails the remaining chains run here.
    random_seed : int, optional
        If there is none, one is chosen and stored in ``attrs["random_seed"]``.

    Returns
    -------
    DataTree
        `posterior` holds `rate` and, if the model has them, `hazard_ratio`, `probability`,
        `group_effect`, `group_sd` and the variables of your own PyMC code. `prior` holds the same
        under the prior, and `observed_data` the state that ends each observation. `sample_stats`
        holds each draw's `mode`, and `modes` each mode's `mass` and its Monte Carlo error. The
        model and data are stored with it. Modes are interleaved at random within each chain, so
        any slice is a fair sample; `mode_summary` gives the convergence of each mode's own chains.
        ``attrs["divergences_by_attempt"]`` counts the divergences of every run, repeated or not.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    >>> posterior = bc.sample(bc.Model(counts), random_seed=1, progressbar=False)
    >>> posterior.posterior["rate"].median(("chain", "draw")).round(1).values
    array([0.6, 0.3])
    """
    config = SamplerConfig(
        validate_count(chains, "chains"),
        validate_count(draws, "draws"),
        validate_count(tune, "tune"),
        target_accept,
    )
    if method not in (methods := get_args(Method.__value__)):
        raise ValueError(f"`method` must be one of {methods}; got {method!r}.")
    if not 0 < prior_power < math.inf:
        raise ValueError(f"`prior_power` must be positive and finite; got {prior_power}.")
    if target_accept is not None and not 0 < target_accept < 1:
        raise ValueError(f"`target_accept` must be in (0, 1); got {target_accept}.")
    if not (executor is None or isinstance(executor, Executor)):
        raise TypeError(
            f"`executor` must be a concurrent.futures.Executor, not a {type(executor).__name__}. "
            "For a Dask client, pass client.get_executor()."
        )
    seed = resolve_seed(random_seed)
    with limit_blas_threads(), show_progress(progressbar) as start_stage:
        start_stage("Preparing (a first fit compiles for up to 30 s)")
        density = create_density(model, prior_power=prior_power, cores=cores)
        _validate_size(config.chains * config.draws, density)
        validate_design(density)
        density.get_callback(gradient=True)
        if executor is not None:
            config = replace(config, remote=RemoteRunner(executor, density))
        result = sample_posterior(
            density, config, method, _create_rng(density.model, seed), start_stage
        )
        posterior = create_posterior_tree(density, adjust_for_design(density, result), seed)
        # The verdicts pack the data again, and a large cohort's pack takes hundreds of megabytes.
        del density, config
        start_stage("Checking what the data determine")
        return _emit_fit_warnings(posterior)


def fit_laplace(
    model: Model | Any, *, draws: int = 1000, cores: int | None = None, random_seed: Seed = None
) -> xr.DataTree:
    """Approximate the posterior by Laplace's method, with Pareto-smoothed importance sampling.

    It costs one likelihood for each draw, against some tens of gradients for NUTS, and suits
    cohorts so large that every parameter is well determined. A `FitWarning` says when the
    correction cannot be trusted; use `sample` then.

    Returns
    -------
    DataTree
        As from `sample`, with one chain of resampled draws in which some repeat. Judge it by
        ``attrs["pareto_k"]`` and ``attrs["importance_ess"]``, not by R-hat.
    """
    seed = resolve_seed(random_seed)
    with limit_blas_threads():
        density = create_density(model, cores=cores)
        _validate_size(validate_count(draws, "draws"), density)
        validate_design(density)
        result = sample_laplace(density, draws, _create_rng(density.model, seed))
        result = adjust_for_design(density, result)
        return _emit_fit_warnings(create_posterior_tree(density, result, seed))


def sample_prior(model: Model | Any, *, draws: int = 4000, random_seed: Seed = None) -> xr.DataTree:
    """Draw from the prior, into the group `prior`.

    `generator` takes the result as it takes a posterior, so every quantity and every simulation
    can be seen under the prior.
    """
    density, seed = create_density(model), resolve_seed(random_seed)
    _validate_size(validate_count(draws, "draws"), density)
    theta = density.draw_prior(draws, np.random.default_rng(seed))
    return create_prior_tree(density, theta[None], seed)


def _validate_size(draw_count: int, density: LogDensity) -> None:
    # A draw also holds the sampler's statistics, which dominate in a small model.
    if draw_count > (limit := MAX_STORED_NUMBERS // (density.dimension + 20)):
        raise InputError(
            t"{draw_count:,} draws in all chains exceed the limit of {limit:,} for "
            t"{density.dimension:,} parameters. Reduce {Option('draws')}."
        )


def _create_rng(model: Model, seed: int) -> np.random.Generator:
    """Key the stream by the observations too, so that fits to different data are independent."""
    observations = model.fitted_data.intervals[["origin", "destination", "weight"]]
    return np.random.default_rng([seed, zlib.crc32(observations.to_numpy("<f8").tobytes())])


def _emit_fit_warnings(posterior: xr.DataTree) -> xr.DataTree:
    result = FitResult.from_posterior(posterior)
    for message in filter(None, [*result.problems, format_identifiability_warning(result)]):
        emit_fit_warning(message)
    return posterior
