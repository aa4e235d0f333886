"""Many fits, on any executor."""

import hashlib
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..core.fit_warnings import collect_fit_warnings, emit_fit_warning
from ..core.seeds import Seed, resolve_seed
from .sampling import sample


@dataclass(frozen=True)
class Fits:
    """What `fit_many` returns: by key, in the order given, each result or its exception."""

    results: dict[Hashable, Any]
    failures: dict[Hashable, BaseException]
    random_seed: int

    def __repr__(self) -> str:
        failed = "".join(f"\n  {key!r} failed: {error}" for key, error in self.failures.items())
        return f"Fits with {len(self.results)} results and {len(self.failures)} failures{failed}"


def fit_many(
    jobs: Mapping[Hashable, Any] | Iterable[Any],
    fit: Callable[..., Any] = sample,
    *,
    executor: Executor | None = None,
    random_seed: Seed = None,
    **options: Any,
) -> Fits:
    """Run ``fit(job, random_seed=..., **options)`` for every job. One failure loses no other.

    Each job's seed comes from `random_seed` and its key alone, so the results depend on neither
    the executor nor the other jobs. Each job's `FitWarning` is raised here, with its key.

    Parameters
    ----------
    jobs : dict or list
        Usually models. A list's keys are its indices.
    fit : function
        `sample`, `fit_laplace`, `fit_mle`, `fit_em`, or a function of your own that takes
        `random_seed`, for instance to build each model and return only a summary.
    executor : concurrent.futures.Executor, optional
        A pool of threads or processes, or a Dask client's ``get_executor()``. By default the jobs
        run here, one after another.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> tables = [[[60, 40], [20, 80]], [[90, 10], [5, 95]]]
    >>> models = [bc.Model(bc.read_counts(t, interval=1, unit="year")) for t in tables]
    >>> bc.fit_many(models, bc.fit_mle)
    Fits with 2 results and 0 failures
    """
    jobs = dict(jobs) if isinstance(jobs, Mapping) else dict(enumerate(jobs))
    fits = Fits({}, {}, resolve_seed(random_seed))
    defaults = {"progressbar": False} | ({} if executor is None else {"cores": 1})
    parameters = inspect.signature(fit).parameters
    options = {name: value for name, value in defaults.items() if name in parameters} | options
    calls = {
        key: partial(
            _run_job, fit, job, options | {"random_seed": _derive_seed(fits.random_seed, key)}
        )
        for key, job in jobs.items()
    }
    futures = (
        {} if executor is None else {key: executor.submit(call) for key, call in calls.items()}
    )
    messages = []
    try:
        for key, call in calls.items():
            try:
                fits.results[key], job_messages = futures[key].result() if futures else call()
                messages += [f"Fit {key!r}: {message}" for message in job_messages]
            except Exception as error:
                fits.failures[key] = error
    finally:
        for future in futures.values():
            future.cancel()
    if fits.failures:
        key, failure = next(iter(fits.failures.items()))
        messages.append(
            f"{len(fits.failures)} of {len(jobs)} fits failed; see .failures. "
            f"The first, {key!r}: {failure}"
        )
    for message in messages:
        emit_fit_warning(message)
    return fits


def _run_job(
    fit: Callable[..., Any], job: Any, options: Mapping[str, Any]
) -> tuple[Any, list[str]]:
    with collect_fit_warnings() as messages:
        return fit(job, **options), messages


def _derive_seed(seed: int, key: Hashable) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed} {key}".encode()).digest()[:7])
