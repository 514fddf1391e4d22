"""Labelled tables as sources to train or score on: in memory, or in a spill of any length."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import numpy as np

from prspec.data.batch import Batch
from prspec.data.choice import Choice
from prspec.data.dataset import Dataset, Reading, pieces_to_score
from prspec.data.encoder import Encoder
from prspec.data.notes import Notes
from prspec.data.parsed import ParsedOnDisk
from prspec.data.source import InMemory, Source
from prspec.data.streaming.scratch import Scratch, check_room
from prspec.data.streaming.spill import Spill
from prspec.data.table import Indices

#: Of the time that reading takes; encoding takes the rest.
_PARSING_SHARE = 0.7


@dataclass(frozen=True)
class Encoded:
    source: Source
    rows: int
    encoder: Encoder
    target_name: str
    #: On reading the rows, and on encoding them if they did not teach the encoder.
    notes: list[str]
    weight_name: str | None
    #: The rows before they were encoded, unless they are streamed.
    table: Dataset | None = None

    @classmethod
    def for_training(cls, table: Dataset, standardize: bool) -> "Encoded":
        encoder = Encoder.fit(table.features, standardize=standardize)
        source = _in_memory(table, encoder, Notes())
        return cls(
            source, len(table), encoder, table.target_name, table.notes, table.weight_name, table
        )

    @classmethod
    def for_scoring(cls, table: Dataset, encoder: Encoder) -> "Encoded":
        source = _in_memory(table, encoder, notes := Notes())
        return cls(
            source, len(table), encoder, table.target_name, [*table.notes, *notes], None, table
        )


def _batch(table: Dataset, encoder: Encoder, notes: Notes, group: Indices | None = None) -> Batch:
    X = encoder.transform(table.features, notes)
    columns = {"target": table.target, "weight": table.weight, "group": group}
    return Batch.of(X, 0, **columns).with_named(table.named)


def _in_memory(table: Dataset, encoder: Encoder, notes: Notes) -> InMemory:
    group = None if table.group is None else table.group.codes
    return InMemory(_batch(table, encoder, notes, group), table.classes)


def _append(spill: Spill, piece: Dataset, encoder: Encoder, notes: Notes) -> None:
    # One-hot columns can make a piece many times larger.
    for start in range(0, len(piece), length := spill.batch_rows):
        rows = np.arange(start, min(start + length, len(piece)))
        spill.append(_batch(piece if len(piece) <= length else piece.take(rows), encoder, notes))


def _spill(encoder: Encoder, rows: int, classes: list[str]) -> closing[Spill]:
    stored = len(encoder.rules.columns) if encoder.is_sparse(rows) else 0
    return closing(Spill(len(encoder.feature_names), classes, stored))


@contextmanager
def streamed_for_training(
    choice: Choice, standardize: bool, progress: Callable[[float], None] = lambda share: None
) -> Iterator[Encoded]:
    """In bounded memory. The spill lasts as long as the block."""
    with ExitStack() as stack:
        with closing(Scratch()) as cells:
            parsed = ParsedOnDisk(choice, cells, lambda share: progress(_PARSING_SHARE * share))
            reading, notes = Reading(parsed, choice, standardize), Notes()
            rules = [column.rule(notes) for column in reading.columns]
            encoder = Encoder.of(reading.origin, rules, None, standardize, notes)
            spill = stack.enter_context(_spill(encoder, reading.rows, reading.classes))
            check_room(8 * reading.rows * (spill.row_values + 1))
            for piece in reading.pieces():
                _append(spill, piece, encoder, Notes())
                progress(_PARSING_SHARE + (1 - _PARSING_SHARE) * spill.rows / reading.rows)
        yield Encoded(
            spill,
            spill.rows,
            encoder,
            reading.target_name,
            list(reading.notes),
            reading.weight_name,
        )


@contextmanager
def streamed_for_scoring(
    source: str, training: Encoded, encoding: str | None, *, for_loss: bool = False
) -> Iterator[Encoded]:
    encoder, classes, notes = training.encoder, list(training.source.labels), Notes()
    with _spill(encoder, sys.maxsize, classes) as spill:
        for piece in pieces_to_score(
            source,
            encoder.schema,
            classes,
            training.weight_name,
            notes,
            streamed=True,
            encoding=encoding,
            for_loss=for_loss,
        ):
            _append(spill, piece, encoder, notes)
        yield Encoded(spill, spill.rows, encoder, training.target_name, list(notes), None)
