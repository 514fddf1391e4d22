"""A spill's batches, sent to the workers of a cluster."""

from typing import TYPE_CHECKING

from prspec.data.distributed.source import DaskSource
from prspec.data.source import Source
from prspec.data.streaming.scratch import ahead
from prspec.data.streaming.spill import Spill
from prspec.errors import TrainingError

if TYPE_CHECKING:
    from distributed import Client

_WAIT_SECONDS = 60


def wait_for_a_worker(client: "Client") -> None:
    try:
        client.wait_for_workers(1, _WAIT_SECONDS)
    except (TimeoutError, OSError):
        raise TrainingError(f"the cluster has had no worker for {_WAIT_SECONDS} seconds") from None


class SentSpill(DaskSource):
    """The workers need not see the file. Batches that one of them loses are sent again."""

    def __init__(self, client: "Client", spill: Spill) -> None:
        super().__init__([None] * len(spill), spill.width, spill.labels)
        self._client, self._spill = client, spill
        self._recover()

    def _recover(self) -> bool:
        if self._client.status != "running":
            return False
        wait_for_a_worker(self._client)
        places = self._client.who_has()
        lost = [n for n, batch in enumerate(self._batches) if not (batch and places.get(batch.key))]
        workers = sorted(self._client.nthreads())
        for number, batch in zip(lost, ahead(self._spill.batch, lost), strict=True):
            turn = [workers[number % len(workers)]]
            try:
                self._batches[number] = self._client.scatter(batch, turn, hash=False, timeout=5)
            except (TimeoutError, OSError):  # that worker has gone too
                wait_for_a_worker(self._client)
                workers = sorted(self._client.nthreads())
                self._batches[number] = self._client.scatter(batch, hash=False)
        return True

    def mixed(self) -> Source:
        """The mixed batches take the place of these, so that the cluster holds the rows once."""
        self._spill, self._batches = self._spill.mixed(), [None] * len(self)
        self._recover()
        return self

    def fingerprint(self) -> str:
        return f"sent {self._spill.fingerprint()}"
