"""`train --scheduler`: reach a cluster, and hand it the blocks of a spill."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask

from prspec.data.distributed.source import DaskSource
from prspec.data.source import Source
from prspec.data.streaming.scratch import ahead
from prspec.data.streaming.spill import Spill
from prspec.errors import DataError, TrainingError
from prspec.extras import import_extra
from prspec.kernels import cache
from prspec.kernels.threads import thread_count

_LOOPBACK = "127.0.0.1"
_WAIT_SECONDS = 60
_NO_PAGES: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


def _distributed() -> Any:
    return import_extra("distributed", extra="dask", purpose="Training on a cluster")


@contextmanager
def local_cluster(workers: int | None = None) -> Iterator[Any]:
    """A process for each core. It listens on loopback only, and serves no pages."""
    with (
        tempfile.TemporaryDirectory(prefix="prspec-", ignore_cleanup_errors=True) as folder,
        dask.config.set({**_NO_PAGES, "temporary-directory": folder}),
        _distributed().LocalCluster(
            n_workers=thread_count(workers),
            threads_per_worker=1,
            host=_LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A client of the scheduler at `address`, or for "local" of a cluster that lasts the block."""
    with ExitStack() as stack:
        target = stack.enter_context(local_cluster()) if address == "local" else address
        try:
            client = stack.enter_context(_distributed().Client(target))
        except (OSError, ValueError) as error:
            raise DataError(
                f"no Dask scheduler answers at {address} ({error}). Give its address, as in "
                "tcp://HOST:8786, or `local` to start one."
            ) from None
        _wait_for_a_worker(client)
        _check_installations(client)
        yield client


def _check_installations(client: Any) -> None:
    """Sums from different versions of the kernels must not be mixed."""
    packages = "language", "compiler", "kernels", "training"
    found = client.run(cache.fingerprint, *packages, on_error="return")
    for worker, version in found.items():
        if version != cache.fingerprint(*packages):
            raise DataError(f"the worker at {worker} needs the same version of prspec as is here")


def _wait_for_a_worker(client: Any) -> None:
    try:
        client.wait_for_workers(1, _WAIT_SECONDS)
    except (TimeoutError, OSError):
        raise TrainingError(f"the cluster has had no worker for {_WAIT_SECONDS} seconds") from None


class SentSpill(DaskSource):
    """The workers need not see the file. Blocks that one of them loses are sent again."""

    def __init__(self, client: Any, spill: Spill) -> None:
        super().__init__([None] * len(spill), spill.width, spill.labels)
        self._client, self._spill = client, spill
        self._recover()

    def _recover(self) -> bool:
        if self._client.status != "running":
            return False
        _wait_for_a_worker(self._client)
        places = self._client.who_has()
        lost = [n for n, block in enumerate(self._batches) if not (block and places.get(block.key))]
        workers = sorted(self._client.nthreads())
        for number, block in zip(lost, ahead(self._spill.batch, lost), strict=True):
            turn = [workers[number % len(workers)]]
            try:
                self._batches[number] = self._client.scatter(block, turn, hash=False, timeout=5)
            except (TimeoutError, OSError):  # that worker has gone too
                _wait_for_a_worker(self._client)
                workers = sorted(self._client.nthreads())
                self._batches[number] = self._client.scatter(block, hash=False)
        return True

    def mixed(self) -> Source:
        """The mixed blocks take the place of these, so that the cluster holds the rows once."""
        self._spill, self._batches = self._spill.mixed(), [None] * len(self)
        self._recover()
        return self

    def fingerprint(self) -> str:
        return f"sent {self._spill.fingerprint()}"
