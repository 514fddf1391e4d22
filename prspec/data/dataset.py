"""A table split into features and a target. One that is read whole is a source's only piece."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from prspec.arrays import Vector
from prspec.data import screening
from prspec.data.cells import MISSING, marks_no_number, match_values, sorted_values
from prspec.data.choice import Choice
from prspec.data.columns import as_numbers, as_typed, interpret, missing_spellings
from prspec.data.matching import Schema, lookup
from prspec.data.notes import MOST_EXAMPLES, Notes
from prspec.data.parsed import Parsed
from prspec.data.readers import read_table
from prspec.data.streaming.tables import tables
from prspec.data.survey import ColumnSurvey, survey
from prspec.data.table import Column, Indices, Numbers, Table, Text, row_indices
from prspec.data.target import (
    checked_labels,
    checked_values,
    in_order,
    labelled,
    no_target,
    row_weights,
)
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
    #: How many times each row counts, and the column that says so.
    weight: Numbers | None = None
    weight_name: str | None = None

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
        weight = None if self.weight is None else self.weight[chosen]
        return replace(self, features=features, target_column=target, weight=weight)


class Reading:
    """The passes over parsed cells that settle the classes, and the kind of each column.

    Kinds are settled on all the rows, so that all folds agree on them.
    """

    def __init__(self, parsed: Parsed, choice: Choice, standardize: bool = False) -> None:
        self._parsed, self.notes, outline = parsed, parsed.notes, parsed.outline
        if outline.sparse is not None and (choice.drop or choice.keep or choice.weights):
            raise DataError(
                f"{choice.source} is a LIBSVM file, whose features cannot be chosen by name."
            )
        self.target_name = target = choice.target_in(outline.origin, self.notes)
        self.origin = replace(outline.origin, target=target, missing=tuple(choice.missing))
        self.weight_name = choice.weights_in(self.origin)
        if target in (unwanted := choice.unwanted(self.origin)):
            raise DataError(f"{quoted(target)} is the target, so it cannot be dropped or a weight.")
        self._typed = choice.find(choice.categorical, self.origin)
        self._kept = choice.find(choice.keep, self.origin)
        self.classes = self._settle_target(choice)
        wanted = [name for name in self.origin.names if name != target and name not in unwanted]
        self.columns = self._settle([ColumnSurvey(parsed, name, standardize) for name in wanted])
        units = ((column.name, column.unit) for column in (*self.columns, self._target))
        self.origin = replace(self.origin, units=tuple(pair for pair in units if pair[1]))

    def _labelled(self, names: Iterable[str], notes: Notes) -> Iterator[Table]:
        for piece in self._parsed.pieces({self.target_name, *names}):
            if len(piece := labelled(piece, self.target_name, self._unlabelled, notes)):
                yield piece

    def _settle_target(self, choice: Choice) -> list[str]:
        parsed, name = self._parsed, self.target_name
        typed = name in self._typed
        if choice.regression and choice.classes:
            raise DataError("--classes needs classes, and this is a regression.")
        self._unlabelled: Collection[str] = MISSING
        if name in parsed.texts:
            survey(parsed.pieces({name}), [every_row := ColumnSurvey(parsed, name)])
            assert every_row.texts
            values = every_row.texts.column().values
            marks = missing_spellings(values, typed)
            if choice.regression:
                marks = {*filter(marks_no_number, values)}
            self._unlabelled = (marks if every_row.is_complete else marks | MISSING) - {
                *choice.classes
            }
        self._target = ColumnSurvey(parsed, name)
        self.rows = survey(self._labelled([], self.notes), [self._target])
        if not self.rows:
            raise no_target(parsed.outline.source, name)
        as_labels = partial(checked_labels, typed=typed, listed_by_user=bool(choice.classes))
        judge = checked_values if choice.regression else as_labels
        if not isinstance(labels := self._target.settle(partial(judge, notes=self.notes)), Text):
            return []
        if not self._target.is_complete:
            raise DataError(f"the target, {quoted(name)}, has too many values to be classes.")
        if choice.classes:
            return in_order(labels.values, choice.classes, self.notes)
        return sorted_values(labels.values)

    def _settle(self, columns: list[ColumnSurvey]) -> list[ColumnSurvey]:
        survey(self._labelled((column.name for column in columns), Notes()), columns)
        reasons = {column.name: self._why_unused(column) for column in columns}
        left_out = [
            f"Left out {quoted(name)}, which {reason}; --keep uses it all the same."
            for name, reason in reasons.items()
            if reason
        ]
        self.notes.add(*left_out)
        used, outline = [c for c in columns if not reasons[c.name]], self._parsed.outline
        if not used and not (outline.sparse is not None and outline.sparse.shape[1]):
            sentences = [*left_out, f"{outline.source} has no features besides the target."]
            if len(self.origin.names) == 1:
                sentences.append("Is its separator a comma, semicolon, tab or bar?")
            raise DataError(" ".join(sentences))
        numeric = [column for column in used if not isinstance(column.judged, Text)]
        spelled = [column for column in numeric if column.texts]
        for piece in self._labelled((c.name for c in spelled), Notes()) if spelled else ():
            for column in spelled:
                column.numbers.add(np.asarray(column.read(piece)), piece.places)
        for column in (column for column in numeric if column.name not in self._kept):
            name = quoted(column.name)
            if screening.has_date_name(column.name):
                self.notes.add(f"{name} is used as a number. If it holds dates, --drop it.")
            if column.numbers.counts_up and self.rows >= screening.ROWS_FOR_A_PATTERN:
                self.notes.add(f"{name} goes up by one in each row. If it is a row id, --drop it.")
        return used

    def _why_unused(self, column: ColumnSurvey) -> str | None:
        if column.name in self._typed:
            column.settle(partial(as_typed, notes=self.notes))
        elif column.name in self._kept:
            column.settle(partial(interpret, notes=self.notes))
        elif column.name in self.origin.index:
            return "is a data frame's stored index"
        else:
            return column.screen(self.notes)
        return None

    def pieces(self) -> Iterator[Dataset]:
        weights = self.weight_name
        names = [column.name for column in self.columns] + ([weights] if weights else [])
        for piece in self._labelled(names, Notes()):
            columns = {column.name: column.read(piece) for column in self.columns}
            features = replace(piece, columns=columns, origin=self.origin)
            target = self._target.read(piece)
            weight = row_weights(piece, weights) if weights else None
            yield Dataset(features, self.target_name, target, self.classes, [], weight, weights)


def read_dataset(
    source: str | Path,
    *,
    target: str | None = None,
    drop: Sequence[str] = (),
    regression: bool = False,
    categorical: Sequence[str] = (),
    keep: Sequence[str] = (),
    weights: str | None = None,
    classes: Sequence[str] = (),
    missing: Sequence[str] = (),
    encoding: str | None = None,
) -> Dataset:
    """Read training data. Columns are given by name or by number, counting from 1.

    `categorical` columns are categories exactly as typed, even if they look like numbers.
    `keep` columns are features even if they look like row ids, dates or free text.
    `classes` gives their order, and `missing` holds more marks for a missing value.
    """
    choice = Choice(
        str(source),
        target,
        drop,
        regression,
        categorical,
        keep,
        weights,
        classes,
        missing,
        encoding,
    )
    table = read_table(source, keep_text=choice.texts, encoding=encoding)
    reading = Reading(Parsed(table, missing), choice)
    (dataset,) = reading.pieces()
    return replace(dataset, notes=list(reading.notes))


def read_test_dataset(
    source: str | Path, training: Dataset, encoding: str | None = None
) -> Dataset:
    """Read labelled rows to score a model on, with the training data's columns and classes."""
    table, notes = training.features, Notes()
    schema = Schema(table.origin, table.names, table.texts, table.sparse is not None)
    (dataset,) = pieces_to_score(
        str(source),
        schema,
        training.classes,
        training.weight_name,
        notes,
        streamed=False,
        encoding=encoding,
    )
    return replace(dataset, notes=list(notes))


def pieces_to_score(
    source: str,
    features: Schema,
    classes: list[str],
    weights: str | None,
    notes: Notes,
    *,
    streamed: bool,
    encoding: str | None,
) -> Iterator[Dataset]:
    """Labelled rows, with the columns and classes of the training data."""
    name = features.origin.target
    assert name is not None
    texts = [*features.texts, name] if classes else features.texts
    schema, rows = replace(features, wanted=[*features.wanted, name], texts=texts), 0
    unseen, unseen_rows = set[str](), 0
    for table, ends_file in tables(source, schema.keep_text, streamed, encoding):
        schema.check_storage(table)
        notes.add(*table.notes)
        table = screening.without_totals(table, notes) if ends_file else table
        weighted = bool(weights and lookup(weights, table.names))
        if weights and not weighted:
            notes.add(f"There is no column {quoted(weights)}, so each row counts once.")
        wanted = [*schema.wanted, weights] if weights and weighted else schema.wanted
        table = replace(schema, wanted=wanted, texts=[*texts, weights or ""]).aligned(table)
        values = labels.values if isinstance(labels := table.columns[name], Text) else ()
        marks = missing_spellings([*values, *classes]) | (MISSING & {*values})
        if not len(table := labelled(table, name, marks - {*classes}, notes)):
            continue
        target = table.text(name) if classes else as_numbers(table, name)
        weight = row_weights(table, weights) if weights and weighted else None
        piece = Dataset(table.without({name, weights or name}), name, target, classes, [], weight)
        rows += len(table)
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
