"""A table split into features and a target. One that is read whole is a source's only piece."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from prspec.arrays import Vector
from prspec.data import screening
from prspec.data.bindings import read, sources_of
from prspec.data.cells import MISSING, marks_no_number, match_values, sorted_values
from prspec.data.choice import Choice
from prspec.data.columns import as_numbers, as_typed, interpret, missing_spellings
from prspec.data.matching import Schema, lookup
from prspec.data.notes import MOST_EXAMPLES, Notes
from prspec.data.parsed import Parsed
from prspec.data.readers import read_table
from prspec.data.rules import Binding
from prspec.data.streaming.tables import tables
from prspec.data.survey import ColumnSurvey, survey
from prspec.data.table import Column, Indices, Numbers, Table, Text, row_indices
from prspec.data.target import (
    checked_labels,
    checked_values,
    in_order,
    is_missing,
    labelled,
    no_target,
    row_groups,
    row_weights,
    with_all_targets,
)
from prspec.errors import DataError
from prspec.wording import counted, listed, quoted


@dataclass(frozen=True, eq=False)
class Dataset:
    features: Table
    target_name: str
    #: A matrix, for several targets.
    target_column: Column
    #: Empty for regression and for several targets.
    classes: list[str]
    notes: list[str] = field(default_factory=list)
    #: How many times each row counts, and the column that says so.
    weight: Numbers | None = None
    weight_name: str | None = None
    #: The spec's columns.
    named: Mapping[str, Numbers] = field(default_factory=dict)
    group: Text | None = None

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
        named = {name: values[chosen] for name, values in self.named.items()}
        group = None if self.group is None else self.group[chosen]
        return replace(
            self, features=features, target_column=target, weight=weight, named=named, group=group
        )


class Reading:
    """The passes over parsed cells that settle the classes, and the kind of each column.

    Kinds are settled on all the rows, so that all folds agree on them.
    """

    def __init__(self, parsed: Parsed, choice: Choice, standardize: bool = False) -> None:
        self._parsed, self.notes, outline = parsed, parsed.notes, parsed.outline
        if outline.sparse is not None and (
            choice.drop
            or choice.keep
            or choice.weights
            or choice.columns
            or choice.group
            or choice.targets
        ):
            raise DataError(
                f"{choice.source} is a LIBSVM file, whose features cannot be chosen by name."
            )
        self._target_name = choice.target_in(origin := outline.origin, self.notes)
        self.origin = origin = replace(
            origin,
            target=self._target_name,
            missing=tuple(choice.missing),
            targets=choice.targets_in(origin),
            bindings=choice.bindings_in(origin),
            group=choice.group_in(origin),
        )
        self.target_name = ", ".join(targets := origin.target_names)
        self.weight_name = choice.weights_in(origin)
        for target in (unwanted := choice.unwanted(origin)) & {*targets}:
            raise DataError(
                f"{quoted(str(target))} is the target, so it cannot be dropped or a weight."
            )
        self._typed = choice.find(choice.categorical, origin)
        self._kept = choice.find(choice.keep, origin)
        unwanted |= {*targets} | (choice.in_other_use(origin) - {*self._kept})
        #: A row is left out unless it has a value in each of these features, and of the others.
        self._required: tuple[Sequence[ColumnSurvey], Sequence[str]] = (), ()
        self._settle_all(
            choice, [name for name in origin.names if name not in unwanted], standardize
        )
        if choice.complete:  # only now is it known what a missing value looks like in each column
            others = [*sources_of(origin.bindings), *filter(None, [origin.group])]
            self._required, rows = (self.columns, others), self.rows
            self._settle_all(choice, [column.name for column in self.columns], standardize)
            self.notes.count("Left out {count} with a missing value.", rows - self.rows, "row")
        units = ((column.name, column.unit) for column in (*self.columns, *self._targets))
        self.origin = replace(origin, units=tuple(pair for pair in units if pair[1]))
        self._check_bindings(origin.bindings)

    def _settle_all(self, choice: Choice, names: list[str], standardize: bool) -> None:
        if choice.classes and (choice.regression or choice.targets):
            what = "a regression" if choice.regression else "several labels"
            raise DataError(f"--classes needs classes, and this is {what}.")
        self.classes = self._settle_targets() if choice.targets else self._settle_target(choice)
        self.columns = self._settle([ColumnSurvey(self._parsed, n, standardize) for n in names])

    def _labelled(self, names: Iterable[str], notes: Notes) -> Iterator[Table]:
        targets, (features, others) = self.origin.target_names, self._required
        for piece in self._parsed.pieces({*targets, *names, *others, *(c.name for c in features)}):
            if self.origin.targets:
                piece = with_all_targets(piece, targets, notes)
            else:
                piece = labelled(piece, self._target_name, self._unlabelled, notes)
            if len(piece) and features:
                gaps = [is_missing(column.read(piece), {""}) for column in features]
                gaps += [is_missing(piece.columns[name], MISSING) for name in others]
                piece = piece.take(~np.any(gaps, axis=0))
            if len(piece):
                yield piece

    def _count_rows(self) -> None:
        # The rows without a target were noted the first time.
        self.rows = survey(
            self._labelled([], Notes() if self._required[0] else self.notes), self._targets
        )
        if not self.rows and self._required[0]:
            raise DataError("every row has a missing value, so --complete leaves none.")
        if not self.rows:
            raise no_target(self._parsed.outline.source, self.target_name)

    def _settle_targets(self) -> list[str]:
        self._targets = [ColumnSurvey(self._parsed, name) for name in self.origin.target_names]
        self._count_rows()
        return []

    def _check_bindings(self, bindings: Iterable[Binding]) -> None:
        classes = self.classes or self.origin.target_names
        for binding in bindings:
            if binding.per_class and len(binding.sources) != len(classes):
                raise DataError(
                    f"`{binding.name}` needs a column for each of {listed(classes)}, in that "
                    f"order, and --column names {len(binding.sources)}."
                )
            if binding.per_class:
                self.notes.add(
                    f"Read `{binding.name}` from {listed(binding.sources)}, for {listed(classes)}."
                )
            unseen = binding.values
            for piece in self._parsed.pieces(binding.sources) if unseen else ():
                cells = [cell for name in binding.sources for cell in piece.text(name).values]
                seen = {*match_values(cells, unseen)}
                unseen = [value for place, value in enumerate(unseen) if place not in seen]
            if unseen:
                raise DataError(
                    f"--column compares {listed(binding.sources)} with {listed(unseen)}, which no "
                    "row has there."
                )

    def _settle_target(self, choice: Choice) -> list[str]:
        parsed, name = self._parsed, self._target_name
        typed = name in self._typed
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
        self._targets = [target := ColumnSurvey(parsed, name)]
        self._count_rows()
        as_labels = partial(checked_labels, typed=typed, listed_by_user=bool(choice.classes))
        judge = checked_values if choice.regression else as_labels
        if not isinstance(labels := target.settle(partial(judge, notes=self.notes)), Text):
            return []
        if not target.is_complete:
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
        weights, group, origin = self.weight_name, self.origin.group, self.origin
        names = [column.name for column in self.columns] + sources_of(origin.bindings)
        for piece in self._labelled([*names, *filter(None, [weights, group])], Notes()):
            columns = {column.name: column.read(piece) for column in self.columns}
            weight = row_weights(piece, weights) if weights else None
            yield Dataset(
                replace(piece, columns=columns, origin=origin),
                self.target_name,
                read(origin.targets, piece) if origin.targets else self._targets[0].read(piece),
                self.classes,
                weight=weight,
                weight_name=weights,
                named={binding.name: read(binding, piece, weight) for binding in origin.bindings},
                group=row_groups(piece, group) if group else None,
            )


def dataset_of(choice: Choice) -> Dataset:
    """Read training data whole."""
    table = read_table(choice.source, keep_text=choice.texts, encoding=choice.encoding)
    reading = Reading(Parsed(table, choice.missing), choice)
    (dataset,) = reading.pieces()
    return replace(dataset, notes=list(reading.notes))


def read_dataset(source: str | Path, **choice: Any) -> Dataset:
    """The keywords are the fields of `Choice`."""
    return dataset_of(Choice(str(source), **choice))


def read_test_dataset(
    source: str | Path, training: Dataset, encoding: str | None = None, *, for_loss: bool = False
) -> Dataset:
    """Read labelled rows to score a model on, with the training data's columns and classes.

    The spec's own loss also needs the groups, and the columns that prediction does not read.
    """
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
        for_loss=for_loss,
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
    for_loss: bool = False,
) -> Iterator[Dataset]:
    """Labelled rows, with the columns and classes of the training data."""
    name, several = features.origin.target, features.origin.targets
    assert name is not None
    bindings = [binding for binding in features.origin.bindings if for_loss or binding.predicts]
    groups = [group] if for_loss and (group := features.origin.group) else []
    targets, sources = features.origin.target_names, sources_of(bindings) + groups
    texts = [*features.texts, *groups, *[name] * bool(classes)]
    wanted = [*dict.fromkeys([*features.wanted, *targets, *sources])]
    schema, rows = replace(features, wanted=wanted, texts=texts), 0
    unchecked = [*texts, weights or "", *({*sources} - {*features.wanted, *targets})]
    unseen, unseen_rows = set[str](), 0
    for table, ends_file in tables(source, schema.keep_text, streamed, encoding):
        schema.check_storage(table)
        notes.add(*table.notes)
        table = screening.without_totals(table, notes) if ends_file else table
        weighted = bool(weights and lookup(weights, table.names))
        if weights and not weighted:
            notes.add(f"There is no column {quoted(weights)}, so each row counts once.")
        present = [*wanted, weights] if weights and weighted else wanted
        table = replace(schema, wanted=present, texts=unchecked).aligned(table)
        values = labels.values if isinstance(labels := table.columns[name], Text) else ()
        marks = missing_spellings([*values, *classes]) | (MISSING & {*values})
        table = with_all_targets(table, targets, notes) if several else table
        if not len(table := labelled(table, name, marks - {*classes}, notes)):
            continue
        weight = row_weights(table, weights) if weights and weighted else None
        piece = Dataset(
            table.without({*present} - {*features.wanted}),
            ", ".join(targets),
            read(several, table)
            if several
            else table.text(name)
            if classes
            else as_numbers(table, name),
            classes,
            weight=weight,
            named={binding.name: read(binding, table, weight) for binding in bindings},
            group=row_groups(table, groups[0]) if groups else None,
        )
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
