"""Chains on the workers of any `concurrent.futures` executor.

An executor cannot address a worker. A task therefore carries only a key, and a worker that lacks
the key's density says so, upon which the task is sent again with the density. That worker is then
idle, while those with the density are busy, so it is the likeliest to receive it.
"""

import io
import os
import pickle
import socket
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait
from functools import cached_property
from typing import Any, NamedTuple

from ...backends.log_density import LogDensity
from ...core.fit_warnings import emit_fit_warning
from ...core.threads import limit_blas_threads
from .chain import Chain, ChainConfig
from .samplers import run_chain

# On a worker: the densities of the latest fits, by key.
_WORKER_DENSITIES: dict[str, LogDensity] = {}
_MAX_WORKER_DENSITIES = 4
_RETRY_SECONDS = 0.2


class _Reply(NamedTuple):
    """A task's outcome. `chain` is None if the worker lacks the density."""

    chain: Chain | None
    worker: str
    had_density: bool


class _Submission(NamedTuple):
    """The index of a task's chain, and the worker for which it carries the density, if any."""

    chain_index: int
    recipient: str | None = None


class RemoteRunner:
    """Submits one fit's chains. After an executor fails, it submits nothing more."""

    def __init__(self, executor: Executor, target: LogDensity) -> None:
        self.executor = executor
        self.target = target
        self.key = uuid.uuid4().hex
        self.has_failed = False
        self.supplied_workers: set[str] = set()

    def run_chains(self, configs: Sequence[ChainConfig]) -> Iterator[tuple[int, Chain]]:
        """Yield each chain with its index as it finishes; after a failure, some are missing."""
        if self.has_failed:
            return
        futures: dict[Future[_Reply], _Submission] = {}
        try:
            yield from self._run_tasks([self._serialize(config) for config in configs], futures)
        except (Exception, CancelledError) as error:
            self.has_failed = True
            emit_fit_warning(
                f"`executor` failed with {error!r}, so the remaining chains ran in this process. "
                "The draws are unaffected."
            )
        finally:
            for future in futures:
                future.cancel()

    def _run_tasks(
        self, tasks: list[bytes], futures: dict[Future[_Reply], _Submission]
    ) -> Iterator[tuple[int, Chain]]:
        """Submit tasks until each has a chain, keeping those in progress in `futures`."""
        pending = [_Submission(index) for index in range(len(tasks))]
        deferred: list[_Submission] = []
        while pending or futures or deferred:
            for submission in pending:
                payload = self._payload if submission.recipient else None
                futures[self._submit(tasks[submission.chain_index], payload)] = submission
            pending = []
            done = wait(futures, _RETRY_SECONDS, FIRST_COMPLETED).done
            has_idle_worker = not done
            for future in done:
                index, recipient = futures.pop(future)
                chain, worker, had_density = future.result()
                if chain is not None:
                    has_idle_worker = True
                    if recipient and recipient != worker and had_density:
                        self.supplied_workers.discard(recipient)
                    yield index, chain
                elif worker in self.supplied_workers and (futures or pending):
                    deferred.append(_Submission(index))
                else:
                    self.supplied_workers.add(worker)
                    pending.append(_Submission(index, worker))
            if has_idle_worker:
                pending += deferred
                deferred = []

    @cached_property
    def _payload(self) -> bytes:
        return pickle.dumps(self.target)

    def _submit(self, task: bytes, payload: bytes | None) -> Future[_Reply]:
        # Dask reuses the result of a call with equal arguments, so each has its own identifier.
        return self.executor.submit(_run_task, self.key, task, payload, uuid.uuid4().hex)

    def _serialize(self, config: ChainConfig) -> bytes:
        """Pickle a chain's settings, with a reference in place of the density."""
        buffer = io.BytesIO()
        pickler: Any = pickle.Pickler(buffer)
        pickler.persistent_id = lambda value: self.key if value is self.target else None
        pickler.dump(config)
        return buffer.getvalue()


def _run_task(key: str, task: bytes, payload: bytes | None, call_id: str) -> _Reply:
    """On a worker, store any density, and run the chain if the density is there."""
    worker = f"{socket.gethostname()}:{os.getpid()}"
    had_density = key in _WORKER_DENSITIES
    if payload is not None and not had_density:
        _WORKER_DENSITIES[key] = pickle.loads(payload)
        for old_key in list(_WORKER_DENSITIES)[:-_MAX_WORKER_DENSITIES]:
            _WORKER_DENSITIES.pop(old_key, None)
    density = _WORKER_DENSITIES.get(key)
    if density is None:
        return _Reply(None, worker, had_density)
    unpickler: Any = pickle.Unpickler(io.BytesIO(task))
    unpickler.persistent_load = lambda key: density
    with limit_blas_threads():
        return _Reply(run_chain(unpickler.load(), lambda fraction: None), worker, had_density)
