"""From a saved model and a table to columns of predictions."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TextIO

import numpy as np

from prspec import training
from prspec.api.experiment.metrics import rows_at_once
from prspec.api.modelfile import SavedModel
from prspec.arrays import Matrix, Vector
from prspec.data import Encoder, Table, write_predictions
from prspec.data.batch import Batch
from prspec.data.bindings import read, wanted_by
from prspec.data.cells import match_values
from prspec.data.choice import TARGET_NAMES
from prspec.data.columns import as_numbers
from prspec.data.matching import Schema, find_column
from prspec.data.notes import Notes
from prspec.data.rules import Rules, SparseRule
from prspec.data.streaming.tables import tables
from prspec.data.table import Numbers, Origin, column_names
from prspec.errors import DataError
from prspec.wording import counted, quoted


@dataclass(frozen=True)
class Predictor:
    model: SavedModel
    probabilities: bool = False
    scores: bool = False
    #: What `--column` says.
    entries: Sequence[str] = ()

    def __post_init__(self) -> None:
        spec = self.model.fitted.spec
        if self.probabilities and not training.has_probabilities(spec):
            raise DataError(f"`{spec.name}` states no probabilities. --scores gives its scores.")
        wanted_by([spec], self.entries)

    @property
    def _labels(self) -> list[str]:
        """Of the classes, or of several targets."""
        count, encoder = self.model.fitted.n_targets, self.model.encoder
        if count and encoder:
            return encoder.schema.origin.target_names
        return [*map(str, self.model.classes)] or [f"target{k + 1}" for k in range(count)]

    @property
    def header(self) -> list[str]:
        rules = self.model.encoder.rules if self.model.encoder else None
        names = [rules.target if rules and rules.has_header and rules.target else "prediction"]
        several = self.model.fitted.n_targets
        names = self._labels if several else names
        if self.probabilities:
            names += [f"P({label})" for label in self._labels]
        if self.scores:
            names += (
                [f"g({label})" for label in self._labels]
                if several or len(self._labels) > 2
                else ["g"]
            )
        return names

    @property
    def _rows_at_once(self) -> int:
        fitted, encoder = self.model.fitted, self.model.encoder
        if encoder and encoder.is_sparse(sys.maxsize):
            return rows_at_once(fitted, 2 * len(encoder.rules.columns))
        return rows_at_once(fitted, fitted.n_features)

    def write(
        self,
        stream: TextIO,
        source: str,
        drop: Sequence[str],
        streamed: bool,
        encoding: str | None,
        missing: Sequence[str],
    ) -> Notes:
        """Write CSV. If `streamed`, each piece is predicted while the next is parsed."""

        def dropped(origin: Origin) -> set[str]:
            return {find_column(source, name, origin.names) for name in drop}

        def keep_text(origin: Origin) -> list[str]:
            unwanted = dropped(origin)
            rest = replace(origin, names=tuple(n for n in origin.names if n not in unwanted))
            return self.model.encoder.schema.keep_text(rest) if self.model.encoder else []

        notes, done = Notes(), 0
        for table, _ in tables(source, keep_text, streamed, encoding):
            notes.add(*table.notes)
            length = self._rows_at_once if streamed else len(table)
            for _, some in table.without(dropped(table.origin)).blanked(missing).slices(length):
                rest, named = self._named(some)
                batch = Batch.of(self._features(rest, notes), done).with_named(named)
                columns = batch.given_to(self._columns)
                write_predictions(stream, None if done else self.header, columns)
                done += len(batch)
        return notes

    def _named(self, table: Table) -> tuple[Table, dict[str, Numbers]]:
        """The table to take the features from, and the spec's columns that prediction reads."""
        encoder, named, taken = self.model.encoder, dict[str, Numbers](), set[str]()
        for wanted in wanted_by([self.model.fitted.spec], self.entries):
            name = wanted.column.name
            earlier = self.model.frame_columns.get(name, [name])
            taken.update(earlier)
            if encoder and wanted.text is None:
                named |= encoder.named(table, [name] if wanted.predicts else [])
            elif wanted.predicts or wanted.text:
                if wanted.text is None and name in self.model.frame_columns:
                    wanted = wanted._replace(text=",".join(earlier))
                binding = wanted.found_in(table.source, table.origin)
                taken.update(binding.sources)
                named |= {name: read(binding, table)} if wanted.predicts else {}
        return table if encoder or self.model.feature_names else table.without(taken), named

    def _columns(self, batch: Batch) -> list[Vector]:
        """The values under `header`."""
        fitted = self.model.fitted
        decided = training.decide(fitted, batch)
        decided = np.array(self._labels, object)[decided] if fitted.n_classes else decided
        columns = list(np.atleast_2d(decided.T))
        if self.probabilities:
            columns += list(np.exp(training.log_probabilities(fitted, batch)).T)
        if self.scores:
            columns += list(np.atleast_2d(training.scores(fitted, batch).T))
        return columns

    def _features(self, table: Table, notes: Notes) -> Matrix:
        if self.model.encoder:
            return self.model.encoder.transform(table, notes)
        # A model that was fitted in Python has learned no preprocessing.
        if table.sparse is not None:
            width = self.model.fitted.n_features
            rule = SparseRule(width=width, first_index=table.first_index, scales=None)
            rules = Rules(file_columns=[], has_header=False, target=None, columns=[], sparse=rule)
            return Encoder(rules).transform(table, notes)
        if self.model.feature_names and table.origin.has_header:
            names = column_names(self.model.feature_names, self.model.fitted.n_features)
            table = Schema(Origin(names, has_header=True), names).aligned(table)
        else:
            table = self._by_position(table, notes)
        columns = [as_numbers(table, name) for name in table.names]
        for name, values in zip(table.names, columns, strict=True):
            if (missing := np.isnan(values)).any():
                raise DataError(
                    f"{table.locate(missing.argmax(), name)}: the value is missing, and a model "
                    "that was fitted in Python has learned none to fill in."
                )
        return np.column_stack(columns)

    def _by_position(self, table: Table, notes: Notes) -> Table:
        width, names = self.model.fitted.n_features, table.without(table.origin.index).names
        if len(names) == width + 1 and self._is_target(table, names[-1]):
            notes.add(f"Took the last column, {quoted(names[-1])}, for the target.")
            names = names[:-1]
        if len(names) != width:
            raise DataError(
                f"{table.source} has {counted(len(names), 'column')}, and the model takes "
                f"{counted(width, 'feature')} by position. Name any others with --drop."
            )
        return replace(table, columns={name: table.columns[name] for name in names})

    def _is_target(self, table: Table, name: str) -> bool:
        """One column too many could as well be a row id in front, so this needs evidence."""
        if name.lower() in TARGET_NAMES:
            return True
        labels = self._labels if self.model.fitted.n_classes else []
        return bool(labels) and min(match_values(table.text(name).values, labels)) >= 0
