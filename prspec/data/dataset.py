"""A table split into features and a target. One that is read whole is a source's only piece."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from prspec.arrays import Vector
from prspec.data import screening
from prspec.data.cells import MISSING, match_values, sorted_values
from prspec.data.columns import as_numbers, as_typed, interpret, missing_spellings
from prspec.data.matching import Schema, find_column
from prspec.data.notes import MOST_EXAMPLES, Notes
from prspec.data.parsed import Parsed
from prspec.data.readers import read_table
from prspec.data.streaming.tables import tables
from prspec.data.survey import ColumnSurvey
from prspec.data.table import Column, Indices, Origin, Table, Text, row_indices
from prspec.data.target import checked_labels, checked_values, labelled, no_target
from prspec.errors import DataError
from prspec.wording import counted, listed, quoted


@dataclass(frozen=True, eq=False)
class Dataset:
    features: Table
    target_name: str
    target_column: Column
    #: Empty for regression.
    classes: list[str]
    notes: list[str] = field(default_factory=list)

    @property
    def regression(self) -> bool:
        return not self.classes

    def __len__(self) -> int:
        return len(self.features)

    @cached_property
    def codes(self) -> Indices:
        """Each row's class, or -1 for a label that training never saw. Empty for regression."""
        if not isinstance(labels := self.target_column, Text):
            return np.empty(0, np.intp)
        return np.array(match_values(labels.values, self.classes), np.intp)[labels.codes]

    @cached_property
    def y(self) -> Vector:
        """Numbers for regression; otherwise the labels as they were typed in training."""
        if not isinstance(labels := self.target_column, Text):
            return labels
        as_read = np.array(labels.values, object)[labels.codes]
        return np.where(self.codes < 0, as_read, np.array(self.classes, object)[self.codes])

    @property
    def target(self) -> Vector:
        """As training takes it."""
        return self.y if self.regression else self.codes

    def take(self, rows: ArrayLike) -> Dataset:
        """Some of the rows, with the classes of the whole."""
        chosen = row_indices(rows, len(self))
        features, target = self.features.take(chosen), self.target_column[chosen]
        return replace(self, features=features, target_column=target)


@dataclass(frozen=True)
class Choice:
    """The columns of a source as the user named them; see `read_dataset`."""

    source: str
    target: str | None = None
    drop: Sequence[str] = ()
    regression: bool = False
    categorical: Sequence[str] = ()
    keep: Sequence[str] = ()

    def find(self, wanted: Sequence[str], origin: Origin) -> list[str]:
        return [find_column(self.source, name, origin.names) for name in wanted]

    def target_in(self, origin: Origin) -> str:
        if self.target is not None:
            return self.find([self.target], origin)[0]
        # pandas stores a frame's index after its columns.
        unwanted = {*self.find(self.drop, origin), "__index_level_0__"}
        return next((n for n in reversed(origin.names) if n not in unwanted), origin.names[-1])

    def texts(self, origin: Origin) -> list[str]:
        typed = self.find(self.categorical, origin)
        return typed if self.regression else [*typed, self.target_in(origin)]


class Reading:
    """The passes over parsed cells that settle the classes, and the kind of each column.

    Kinds are settled on all the rows, so that all folds agree on them.
    """

    def __init__(self, parsed: Parsed, choice: Choice, standardize: bool = False) -> None:
        self._parsed, self.notes, outline = parsed, parsed.notes, parsed.outline
        if outline.sparse is not None and (choice.drop or choice.keep):
            raise DataError(
                f"{choice.source} is a LIBSVM file, whose features cannot be chosen by name."
            )
        self.target_name = target = choice.target_in(outline.origin)
        self.origin = replace(outline.origin, target=target)
        if target in (dropped := choice.find(choice.drop, self.origin)):
            raise DataError(f"{quoted(target)} is the target, so it cannot be dropped.")
        self._typed = choice.find(choice.categorical, self.origin)
        self._kept = choice.find(choice.keep, self.origin)
        self.classes = self._settle_target(choice.regression)
        wanted = [name for name in self.origin.names if name != target and name not in dropped]
        self.columns = self._settle([ColumnSurvey(parsed, name, standardize) for name in wanted])

    def _labelled(self, columns: Sequence[ColumnSurvey], notes: Notes) -> Iterator[Table]:
        for piece in self._parsed.pieces({self.target_name, *(c.name for c in columns)}):
            if len(piece := labelled(piece, self.target_name, self._unlabelled, notes)):
                yield piece

    def _settle_target(self, regression: bool) -> list[str]:
        parsed, name = self._parsed, self.target_name
        self._unlabelled: Collection[str] = MISSING
        if name in parsed.texts:
            every_row = ColumnSurvey(parsed, name)
            for piece in parsed.pieces({name}):
                every_row.add(piece)
            if every_row.texts and every_row.is_complete:
                self._unlabelled = missing_spellings(every_row.texts.column().values)
        self._target, self.rows = ColumnSurvey(parsed, name), 0
        for piece in self._labelled([], self.notes):
            self._target.add(piece)
            self.rows += len(piece)
        if not self.rows:
            raise no_target(parsed.outline.source, name)
        as_labels = partial(checked_labels, typed=name in self._typed, notes=self.notes)
        if not isinstance(
            labels := self._target.settle(checked_values if regression else as_labels), Text
        ):
            return []
        if not self._target.is_complete:
            raise DataError(f"the target, {quoted(name)}, has too many values to be classes.")
        return sorted_values(labels.values)

    def _settle(self, columns: list[ColumnSurvey]) -> list[ColumnSurvey]:
        for piece in self._labelled(columns, Notes()):
            for column in columns:
                column.add(piece)
        used, outline = [*filter(self._is_feature, columns)], self._parsed.outline
        if not used and not (outline.sparse is not None and outline.sparse.shape[1]):
            sentences = [f"{outline.source} has no features besides the target.", *self.notes]
            if len(self.origin.names) == 1:
                sentences.append("Is its separator a comma, semicolon, tab or bar?")
            raise DataError(" ".join(sentences))
        numeric = [column for column in used if not isinstance(column.judged, Text)]
        spelled = [column for column in numeric if column.texts]
        for piece in self._labelled(spelled, Notes()) if spelled else ():
            for column in spelled:
                column.numbers.add(np.asarray(column.read(piece)), piece.places)
        for column in (column for column in numeric if column.name not in self._kept):
            name = quoted(column.name)
            if screening.has_date_name(column.name):
                self.notes.add(f"{name} is used as a number. If it holds dates, --drop it.")
            if column.numbers.counts_up and self.rows >= screening.ROWS_FOR_A_PATTERN:
                self.notes.add(f"{name} goes up by one in each row. If it is a row id, --drop it.")
        return used

    def _is_feature(self, column: ColumnSurvey) -> bool:
        if column.name in self._typed:
            column.settle(as_typed)
        elif column.name in self._kept:
            column.settle(partial(interpret, notes=self.notes))
        elif reason := column.screen(self.notes):
            name = quoted(column.name)
            self.notes.add(f"Left out {name}, which {reason}; --keep uses it all the same.")
            return False
        return True

    def pieces(self) -> Iterator[Dataset]:
        for piece in self._labelled(self.columns, Notes()):
            columns = {column.name: column.read(piece) for column in self.columns}
            features = replace(piece, columns=columns, origin=self.origin)
            yield Dataset(features, self.target_name, self._target.read(piece), self.classes)


def read_dataset(
    source: str | Path,
    *,
    target: str | None = None,
    drop: Sequence[str] = (),
    regression: bool = False,
    categorical: Sequence[str] = (),
    keep: Sequence[str] = (),
) -> Dataset:
    """Read training data. Columns are given by name or by number, counting from 1.

    `categorical` columns are categories exactly as typed, even if they look like numbers.
    `keep` columns are features even if they look like row ids, dates or free text.
    """
    choice = Choice(str(source), target, drop, regression, categorical, keep)
    reading = Reading(Parsed(read_table(source, keep_text=choice.texts)), choice)
    (dataset,) = reading.pieces()
    return replace(dataset, notes=list(reading.notes))


def read_test_dataset(source: str | Path, training: Dataset) -> Dataset:
    """Read labelled rows to score a model on, with the training data's columns and classes."""
    table, notes = training.features, Notes()
    schema = Schema(table.origin, table.names, table.texts, table.sparse is not None)
    (dataset,) = pieces_to_score(str(source), schema, training.classes, notes, streamed=False)
    return replace(dataset, notes=list(notes))


def pieces_to_score(
    source: str, features: Schema, classes: list[str], notes: Notes, *, streamed: bool
) -> Iterator[Dataset]:
    """Labelled rows, with the columns and classes of the training data."""
    name = features.origin.target
    assert name is not None
    texts = [*features.texts, name] if classes else features.texts
    schema, rows = replace(features, wanted=[*features.wanted, name], texts=texts), 0
    unseen, unseen_rows = set[str](), 0
    for table, ends_file in tables(source, schema.keep_text, streamed):
        schema.check_storage(table)
        notes.add(*table.notes)
        table = schema.aligned(screening.without_totals(table, notes) if ends_file else table)
        if not len(table := labelled(table, name, MISSING - {*classes}, notes)):
            continue
        target = table.text(name) if classes else as_numbers(table, name)
        piece, rows = Dataset(table.without({name}), name, target, classes), rows + len(table)
        unseen_rows += len(strangers := np.flatnonzero(piece.codes < 0))
        if len(strangers) and len(unseen) < MOST_EXAMPLES:
            unseen.update(piece.y[strangers])
        yield piece
    if not rows:
        raise no_target(source, name)
    shown = listed(sorted_values(unseen))
    if unseen_rows == rows:
        raise DataError(
            f"{source} has the labels {shown}, but the classes in training were "
            f"{listed(classes)}. Spell the labels alike in both files."
        )
    if unseen_rows:
        count = counted(unseen_rows, "row")
        notes.add(f"Labels that training never saw ({shown}) count as errors, in {count}.")
