"""The options for large data and long runs: streaming, a cluster and checkpoints."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prspec.cli import destinations
from prspec.cli.common import tell
from prspec.errors import DataError
from prspec.progress import progress_bar

if TYPE_CHECKING:
    from prspec.api.experiment.fitting import AnyDataset
    from prspec.data.dataset import Choice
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
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Train on this Dask cluster; `local` starts one."),
]
Average = Annotated[
    bool,
    typer.Option("--average", help="Run a rule on all blocks at once, and average the weights."),
]
Resume = Annotated[bool, typer.Option("--resume", help="Go on from an interrupted run.")]
CheckpointFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Where to keep the progress. Default: the cache folder."),
]
CheckpointEvery = Annotated[
    float, typer.Option(metavar="SECONDS", help="How often to write the progress.")
]


def is_streamed(source: str, stream: bool | None) -> bool:
    from prspec.data.streaming.sizes import is_large

    return is_large(source) if stream is None else stream


@dataclass(frozen=True)
class Reader:
    """Reads whole or in blocks. What it sets up lasts as long as `stack`."""

    stack: ExitStack
    stream: bool | None
    scheduler: str | None
    average: bool

    def training(
        self, spec: "Spec", choice: "Choice", *, standardize: bool, needs_rows: str
    ) -> "AnyDataset":
        """`needs_rows` names an option that needs all the rows in memory, if there is one."""
        source = choice.source
        if not self._streams(source, spec, needs_rows):
            from prspec.data import read_dataset

            return read_dataset(**vars(choice))
        from prspec.data.streaming.dataset import stream_dataset
        from prspec.data.streaming.spill import Spill

        if self.scheduler:  # a wrong address should not wait for the file
            from prspec.data.distributed import cluster

            client = self.stack.enter_context(cluster.connected(self.scheduler))
        with progress_bar(f"reading {source}") as progress:
            rows = self.stack.enter_context(
                stream_dataset(choice, standardize=standardize, progress=progress)
            )
        assert isinstance(rows.parts, Spill)
        if self.scheduler:
            return replace(rows, parts=cluster.SentSpill(client, rows.parts))
        tell("note", [f"Streaming {len(rows):,} rows."])
        return rows

    def _streams(self, source: str, spec: "Spec", needs_rows: str) -> bool:
        if self.stream is False and (self.scheduler or self.average):
            raise DataError("--scheduler and --average work on blocks, which --no-stream forbids")
        asked = self.stream or self.scheduler or self.average
        if not (asked or is_streamed(source, self.stream)):
            return False
        from prspec.training import partitioned

        if asked or Path(source).is_dir():
            partitioned.check_supported(spec)
            if needs_rows:
                raise DataError(
                    f"{needs_rows} needs all the rows in memory, so it cannot be used with a "
                    "folder, --stream or --scheduler. --test and --holdout can."
                )
        elif needs_rows or not partitioned.is_supported(spec):
            who = needs_rows or f"`{spec.name}`"
            tell("note", [f"{source} is large, but is read whole, because {who} needs all rows."])
            return False
        return True

    def test(self, source: str, training: "AnyDataset", standardize: bool, *, whole: bool) -> Any:
        """Labelled rows to score on."""
        from prspec.data import Dataset, read_test_dataset

        if isinstance(training, Dataset):
            whole = whole or training.features.sparse is not None
            if whole or not is_streamed(source, self.stream):
                return read_test_dataset(source, training)
        from prspec.api.experiment.fitting import encoder_for
        from prspec.data.streaming.dataset import stream_test_dataset

        encoder = encoder_for(training, standardize)
        return self.stack.enter_context(
            stream_test_dataset(source, encoder, training.target_name, training.classes)
        )


def checkpointing(
    path: Path | None, resume: bool, every: float, others: destinations.Inputs
) -> "Checkpoint":
    """`others` are the files that the command reads and writes."""
    from prspec.training.checkpoints import Checkpoint

    if path:
        if any(other and Path(other).resolve() == path.resolve() for other in others):
            raise DataError(f"--checkpoint names {path}, which this command also uses.")
        destinations.check(path, others)
    return Checkpoint(path, resume=resume, every=every, tell=lambda s: tell("note", [s]))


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
