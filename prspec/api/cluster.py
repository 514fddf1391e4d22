"""`train --scheduler`: reach a Dask cluster, or start one."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import TYPE_CHECKING

from prspec.data.distributed.sent import wait_for_a_worker
from prspec.errors import DataError
from prspec.extras import import_extra
from prspec.kernels import cache
from prspec.kernels.threads import thread_count

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

_LOOPBACK = "127.0.0.1"
_NO_PAGES: dict[str, list[str]] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


def _distributed() -> ModuleType:
    return import_extra("distributed", extra="dask", purpose="Training on a cluster")


@contextmanager
def local_cluster(workers: int | None = None) -> Iterator["LocalCluster"]:
    """A process for each core. It listens on loopback only, and serves no pages."""
    # First, or leaving `config.set` would also remove the defaults that this import adds.
    distributed = _distributed()
    import dask

    with (
        tempfile.TemporaryDirectory(prefix="prspec-", ignore_cleanup_errors=True) as folder,
        dask.config.set({**_NO_PAGES, "temporary-directory": folder}),
        distributed.LocalCluster(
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
def connected(address: str) -> Iterator["Client"]:
    """A client of the scheduler at `address`, or for "local" of a cluster that lasts the block."""
    with ExitStack() as stack:
        target = stack.enter_context(local_cluster()) if address == "local" else address
        try:
            # A client that fails to connect would stay the default, and hang later computations.
            _distributed().Client(target, set_as_default=False).close()
            client = stack.enter_context(_distributed().Client(target))
        except (OSError, ValueError) as error:
            raise DataError(
                f"no Dask scheduler answers at {address} ({error}). Give its address, as in "
                "tcp://HOST:8786, or `local` to start one."
            ) from None
        wait_for_a_worker(client)
        _check_installations(client)
        yield client


def _check_installations(client: "Client") -> None:
    """Sums from different versions of the kernels must not be mixed."""
    packages = "language", "data", "compiler", "kernels", "solvers", "training"
    found = client.run(cache.fingerprint, *packages, on_error="return")
    for worker, version in found.items():
        if version != cache.fingerprint(*packages):
            raise DataError(f"the worker at {worker} needs the same version of prspec as is here")
