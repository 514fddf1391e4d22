"""The options for large data and long runs: streaming, a cluster and checkpoints."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prspec.cli import destinations
from prspec.cli.common import Shared, tell
from prspec.errors import DataError
from prspec.progress import progress_bar

if TYPE_CHECKING:
    from prspec.data.encoded import Encoded
    from prspec.language import Spec
    from prspec.training.checkpoints import Checkpoint

Stream = Annotated[
    bool | None,
    typer.Option(
        "--stream/--no-stream",
        help="Read the data in blocks. Default: if they are large, or a folder.",
        show_default=False,
    ),
]


def is_streamed(source: str, stream: bool | None, encoding: str | None) -> bool:
    from prspec.data.streaming.sizes import is_large

    return is_large(source, encoding) if stream is None else stream


@dataclass(frozen=True)
class Scale:
    """What these options set up lasts as long as the command."""

    context: typer.Context
    stream: Stream = None
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Train on this Dask cluster; `local` starts one."),
    ] = None
    average: Annotated[
        bool,
        typer.Option(
            "--average", help="Run a rule on all blocks at once, and average the weights."
        ),
    ] = False
    resume: Annotated[bool, typer.Option("--resume", help="Go on from an interrupted run.")] = False
    checkpoint: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where to keep the progress. Default: the cache folder."),
    ] = None
    checkpoint_every: Annotated[
        float, typer.Option(metavar="SECONDS", help="How often to write the progress.")
    ] = 10

    def training_rows(
        self, source: str, spec: "Spec", shared: Shared, needs_rows: str | None
    ) -> "Encoded":
        """`needs_rows` names an option that needs all the rows in memory, if there is one."""
        from prspec.data.encoded import Encoded, streamed_for_training
        from prspec.data.streaming.spill import Spill

        if not self._streams(source, spec, needs_rows, shared.encoding):
            return Encoded.for_training(shared.dataset(source, spec), shared.standardize)
        if self.scheduler:  # a wrong address should not wait for the file
            from prspec.api.cluster import connected
            from prspec.data.distributed.sent import SentSpill

            client = self.context.with_resource(connected(self.scheduler))
        with progress_bar(f"reading {source}") as progress:
            reading = streamed_for_training(
                shared.choice(source, spec), shared.standardize, progress
            )
            rows = self.context.with_resource(reading)
        if self.scheduler and isinstance(rows.source, Spill):
            rows = replace(rows, source=SentSpill(client, rows.source))
        else:
            tell("note", [f"Streaming {rows.rows:,} rows."])
        tell("note", rows.notes)
        shared.check_order(rows.source.labels, spec)
        return rows

    def _streams(
        self, source: str, spec: "Spec", needs_rows: str | None, encoding: str | None
    ) -> bool:
        from prspec.training import check_streams, streams

        if self.stream is False and (self.scheduler or self.average):
            raise DataError("--scheduler and --average work on blocks, which --no-stream forbids")
        asked = self.stream or self.scheduler or self.average
        if not (asked or is_streamed(source, self.stream, encoding)):
            return False
        if asked or Path(source).is_dir():
            check_streams(spec)
            if needs_rows:
                raise DataError(
                    f"{needs_rows} needs all the rows in memory, so it cannot be used with a "
                    "folder, --stream or --scheduler. --test and --holdout alone can."
                )
        elif needs_rows or not streams(spec):
            who = needs_rows or f"`{spec.name}`"
            tell("note", [f"{source} is large, but is read whole, because {who} needs all rows."])
            return False
        return True

    def test_rows(
        self, source: str, training: "Encoded", encoding: str | None, *, whole: bool, for_loss: bool
    ) -> "Encoded":
        """Labelled rows to score on."""
        from prspec.data import read_test_dataset
        from prspec.data.encoded import Encoded, streamed_for_scoring

        whole = (
            whole
            or for_loss
            or training.encoder.schema.sparse
            or not is_streamed(source, self.stream, encoding)
        )
        if training.table and whole:
            return Encoded.for_scoring(
                read_test_dataset(source, training.table, encoding, for_loss=for_loss),
                training.encoder,
            )
        return self.context.with_resource(
            streamed_for_scoring(source, training, encoding, for_loss=for_loss)
        )

    def checkpointing(self, others: Sequence[str | Path | None]) -> "Checkpoint":
        """`others` are the files that the command reads and writes."""
        from prspec.training.checkpoints import Checkpoint

        if path := self.checkpoint:
            if any(other and Path(other).resolve() == path.resolve() for other in others):
                raise DataError(f"--checkpoint names {path}, which this command also uses.")
            destinations.check(path, others)
        self.context.with_resource(termination_interrupts())
        every = self.checkpoint_every
        return Checkpoint(path, resume=self.resume, every=every, tell=lambda s: tell("note", [s]))


@contextmanager
def termination_interrupts() -> Iterator[None]:
    """A batch system ends a job with SIGTERM, which should save and tidy up as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
