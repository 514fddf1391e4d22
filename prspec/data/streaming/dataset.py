"""Training and test data from a source of any length, with the encoding that it would get whole."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prspec.data import Encoder, Table, Text, screening
from prspec.data import dataset as whole
from prspec.data.batch import Batch
from prspec.data.cells import MISSING, sorted_values
from prspec.data.columns import as_numbers, blank_missing
from prspec.data.matching import aligned, text_keeper
from prspec.data.source import Source
from prspec.data.streaming.columns import StreamedColumn
from prspec.data.streaming.notes import Notes
from prspec.data.streaming.parsed import Parsed
from prspec.data.streaming.scratch import check_room
from prspec.data.streaming.spill import Spill, batch_rows
from prspec.data.streaming.tables import tables
from prspec.data.table import Column, Origin
from prspec.data.target import (
    checked_labels,
    checked_values,
    class_codes,
    no_target,
    unseen_labels,
    without_unlabelled,
)
from prspec.errors import DataError
from prspec.language import Spec
from prspec.training import Fitted, Options, partitioned
from prspec.wording import counted, quoted


@dataclass(frozen=True)
class StreamedDataset:
    """Rows that are encoded already."""

    parts: Source
    rows: int
    encoder: Encoder
    target_name: str
    notes: list[str]
    classes: list[str]

    @property
    def regression(self) -> bool:
        return not self.classes

    def __len__(self) -> int:
        return self.rows

    def fit(self, spec: Spec, options: Options) -> Fitted:
        return partitioned.fit(spec, self.parts, options)

    def score(self, fitted: Fitted) -> float:
        return partitioned.score(fitted, self.parts)


@contextmanager
def stream_dataset(
    choice: whole.Choice,
    *,
    standardize: bool = False,
    progress: Callable[[float], None] = lambda share: None,
) -> Iterator[StreamedDataset]:
    """`read_dataset` and `Encoder.fit` in bounded memory. The spill lasts as long as the block."""
    with ExitStack() as stack:
        with closing(
            Parsed(choice.source, choice.texts, lambda share: progress(0.7 * share))
        ) as parsed:
            reading = _Reading(parsed, choice, standardize)
            encoder = reading.encoder()
            spill = stack.enter_context(closing(Spill(len(encoder.feature_names), reading.classes)))
            check_room(8 * reading.rows * (spill.width + 1))
            for features, target in reading.pieces():
                _append(spill, encoder, features, target, Notes())
                progress(0.7 + 0.3 * spill.rows / reading.rows)
        name = reading.target.name
        yield StreamedDataset(spill, spill.rows, encoder, name, reading.notes, reading.classes)


def _append(spill: Spill, encoder: Encoder, features: Table, target: Any, notes: Notes) -> None:
    done = 0
    for some in slices_of(features, batch_rows(spill.width)):
        said: list[str] = []
        own = target[done : (done := done + len(some))]
        spill.append(Batch.of(encoder.transform(some, said), target=own))
        notes.add(said)


def _is_missing(target: Column, words: Collection[str]) -> Any:
    return target.among(words) if isinstance(target, Text) else np.isnan(target)


def slices_of(table: Table, length: int) -> Iterator[Table]:
    """One-hot columns can make a piece many times larger."""
    if len(table) <= length:
        return iter([table])
    starts = range(0, len(table), length)
    return (table.take(np.arange(start, min(start + length, len(table)))) for start in starts)


class _Reading:
    """The passes over the parsed cells that settle the classes and each column's rule."""

    def __init__(self, parsed: Parsed, choice: whole.Choice, standardize: bool) -> None:
        self._parsed, self._standardize = parsed, standardize
        self.notes, names = list(parsed.notes), parsed.origin.names
        target_name, dropped, self._typed, self._kept = choice.among(names)
        self.target = StreamedColumn(parsed, target_name, standardize=False)
        self._unlabelled: Collection[str] = ()
        self.classes = self._settle_target(choice.regression)
        wanted = [name for name in names if name not in (target_name, *dropped)]
        self._features = self._settle([StreamedColumn(parsed, n, standardize) for n in wanted])

    def _labelled(self, columns: Sequence[StreamedColumn]) -> Iterator[Table]:
        name = self.target.name
        for piece in self._parsed.pieces({name, *(column.name for column in columns)}):
            missing = _is_missing(piece.columns[name], self._unlabelled)
            if not missing.all():
                yield piece.take(~missing) if missing.any() else piece

    def _settle_target(self, regression: bool) -> list[str]:
        target, name, rows = self.target, self.target.name, 0
        for piece in self._parsed.pieces({name}):
            target.add(piece)
            rows += len(piece)
        if texts := target.texts:
            column = texts.column()[0]
            blanks = zip(column.values, blank_missing(column).tolist(), strict=True)
            self._unlabelled = (
                {v for v, blank in blanks if not blank} if texts.complete else MISSING
            )
            texts.entries = {v: e for v, e in texts.entries.items() if v not in self._unlabelled}
        self.rows = sum(map(len, self._labelled([])))
        if not self.rows:
            raise no_target(self._parsed.source, name)
        if rows > self.rows:
            self.notes.append(
                f"Left out {counted(rows - self.rows, 'row')} with no {quoted(name)}."
            )
        if regression:
            target.settle(checked_values(target.summary(), name))
            return []
        labels = checked_labels(target.summary(), name, name in self._typed, self.notes)
        if texts and not texts.complete:
            raise DataError(f"the target, {quoted(name)}, has too many values to be classes.")
        target.settle(labels)
        return sorted_values(labels.values)

    def _settle(self, columns: list[StreamedColumn]) -> list[StreamedColumn]:
        for piece in self._labelled(columns):
            for column in columns:
                column.add(piece)
        used = []
        for column in columns:
            name, how = column.name, (self._typed, self._kept, self.notes, column.is_row_id)
            if (judged := whole.feature(column.summary(), name, *how)) is not None:
                column.settle(judged)
                used.append(column)
        if not used:
            raise whole.no_features(self._parsed.outline, self.notes)
        spelled = [column for column in used if column.texts and not column.categories]
        for piece in self._labelled(spelled) if spelled else ():
            for column in spelled:
                column.numbers.add(np.asarray(column.read(piece)), piece.places)
        for column in used:
            counts = column.numbers.counts_up and not column.categories
            if (
                counts
                and self.rows >= screening.ROWS_FOR_A_PATTERN
                and column.name not in self._kept
            ):
                self.notes.append(whole.counter_note(column.name))
        return used

    @property
    def _origin(self) -> Origin:
        return replace(self._parsed.origin, target=self.target.name)

    def encoder(self) -> Encoder:
        notes: list[str] = []
        rules = [column.rule(notes) for column in self._features]
        return Encoder.of(self._origin, rules, None, self._standardize, notes)

    def pieces(self) -> Iterator[tuple[Table, Any]]:
        for piece in self._labelled(self._features):
            columns = {column.name: column.read(piece) for column in self._features}
            target = self.target.read(piece)
            values = class_codes(target, self.classes) if isinstance(target, Text) else target
            yield replace(piece, columns=columns, origin=self._origin), values


@contextmanager
def stream_test_dataset(
    source: str, encoder: Encoder, target_name: str, classes: list[str]
) -> Iterator[StreamedDataset]:
    """`read_test_dataset`, encoded as the training data were."""
    wanted = [*encoder.columns, target_name]
    texts = encoder.categorical + [target_name] * bool(classes)
    keep_text = text_keeper(encoder.origin, wanted, texts)
    notes, unseen, unseen_rows = Notes(), set[str](), 0
    with closing(Spill(len(encoder.feature_names), classes)) as spill:
        for piece, ends_file in tables(source, keep_text):
            said = list(piece.notes)
            piece = whole.without_totals(piece, said) if ends_file else piece
            piece = aligned(piece, encoder.origin, wanted)
            missing = _is_missing(piece.columns[target_name], MISSING - {*classes})
            piece = without_unlabelled(piece, target_name, missing, said)
            notes.add(said)
            if not len(piece):
                continue
            if classes:
                labels = piece.text(target_name)
                target: Any = class_codes(labels, classes)
                unseen_rows += int((target < 0).sum())
                if len(unseen) < 10_000:
                    unseen.update(labels[np.flatnonzero(target < 0)].values)
            else:
                target = as_numbers(piece, target_name)
            _append(spill, encoder, piece.without({target_name}), target, notes)
        if not spill.rows:
            raise no_target(source, target_name)
        notes.add(unseen_labels(source, unseen, classes, unseen_rows, spill.rows))
        yield StreamedDataset(spill, spill.rows, encoder, target_name, list(notes), classes)
