"""A spec's columns, and several targets, from a table: as they stand, and never filled in."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from prspec.data.cells import MISSING, marks_no_number, match_values, spelling_key
from prspec.data.columns import as_numbers
from prspec.data.domains import in_words, outside
from prspec.data.matching import Schema, find_column, lookup
from prspec.data.rules import Binding
from prspec.data.table import Numbers, Origin, Table, Text
from prspec.errors import DataError, did_you_mean
from prspec.language.model import Column, Spec
from prspec.wording import quoted

_YES, _NO = ("1", "yes", "y", "true", "t"), ("0", "no", "n", "false", "f")
_FLAGS = dict.fromkeys(_YES, 1.0) | dict.fromkeys(_NO, 0.0)


class Wanted(NamedTuple):
    column: Column
    #: What follows `--column NAME=`, if that was given.
    text: str | None
    predicts: bool

    def found_in(self, source: str, origin: Origin) -> Binding:
        column, text = self.column, self.text
        if text is None and (column.per_class or not lookup(column.name, origin.names)):
            raise DataError(
                f"{source} has no column {quoted(column.name)} that the spec could read. "
                f"Say where it is, as in {_example(column)}."
            )
        text, values, negated = column.name if text is None else text, [], False
        if not lookup(text, origin.names) and (test := re.fullmatch("(.+?)([=!])=(.+)", text)):
            text, values, negated = test[1].strip(), _parts(test[3]), test[2] == "!"
        sources = found(source, [text], origin)
        if len(sources) > 1 and not column.per_class:
            raise DataError(f"`{column.name}` has one value for each row, so name one column.")
        own = {"sources": sources, "values": values, "negated": negated, "predicts": self.predicts}
        return Binding.model_validate(vars(column) | own)


def _example(column: Column) -> str:
    if column.per_class:
        return f"--column {column.name}=A,B,C, with a column for each class in their order"
    coded = f", or for a code, --column {column.name}=COL==VALUE" * (column.domain == "flag")
    return f"--column {column.name}=COL{coded}"


def _parts(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def found(source: str, texts: Iterable[str], origin: Origin) -> list[str]:
    """Each text names a column, or several with commas between them."""
    lists = ([text] if lookup(text, origin.names) else _parts(text) for text in texts)
    return [find_column(source, name, origin.names) for names in lists for name in names]


def wanted_by(specs: Sequence[Spec], entries: Iterable[str]) -> list[Wanted]:
    """The specs' columns, with what the `--column` entries say of them."""
    columns = dict.fromkeys(column for spec in specs for column in spec.columns)
    names, texts = list(dict.fromkeys(column.name for column in columns)), dict[str, str]()
    for entry in entries:
        name, _, text = (part.strip() for part in entry.partition("="))
        if not text or name in texts:
            raise DataError(f"--column takes NAME=COL, once for each name, not {quoted(entry)}")
        if name not in names:
            who = " or ".join(dict.fromkeys(f"`{spec.name}`" for spec in specs))
            advice = did_you_mean(name, names) or f"It has: {', '.join(names) or 'none'}."
            raise DataError(f"{quoted(name)} is not among the `columns` of {who}. {advice}")
        texts[name] = text
    predicting = {column for spec in specs for column in spec.prediction_columns}
    return [Wanted(column, texts.get(column.name), column in predicting) for column in columns]


def sources_of(bindings: Iterable[Binding]) -> list[str]:
    return list(dict.fromkeys(name for binding in bindings for name in binding.sources))


def in_later_table(bindings: Sequence[Binding], schema: Schema, table: Table) -> dict[str, Numbers]:
    """From a table whose columns are yet to be matched with those of training."""
    if not bindings:
        return {}
    sources = sources_of(bindings)
    wanted = [*dict.fromkeys([*schema.wanted, *sources])]
    table = replace(schema, wanted=wanted, texts=wanted).aligned(table)
    return {binding.name: read(binding, table) for binding in bindings}


def read(binding: Binding, table: Table, weight: Numbers | None = None) -> Numbers:
    """A row of weight 0 is no part of the data, and may hold anything."""
    columns = [_numbers(binding, table, name) for name in binding.sources]
    for name, values in zip(binding.sources, columns, strict=True):
        wrong = outside(binding.domain, values) & (True if weight is None else weight > 0)
        if wrong.any():
            raise _refusal(binding, table, name, int(wrong.argmax()))
    return np.column_stack(columns) if binding.per_class else columns[0]


def _numbers(binding: Binding, table: Table, name: str) -> Numbers:
    if binding.values:
        text = table.text(name)
        listed = np.array(match_values(text.values, binding.values)) >= 0
        absent = ~listed & [value in MISSING for value in text.values]
        return np.where(absent, np.nan, listed != binding.negated)[text.codes]
    if binding.domain == "flag" and isinstance(column := table.columns[name], Text):
        return np.array([_FLAGS.get(spelling_key(v), np.nan) for v in column.values])[column.codes]
    return as_numbers(table, name, ways_out="or choose another column")


def _refusal(binding: Binding, table: Table, name: str, row: int) -> DataError:
    text, where = table.take([row]).text(name).values[0], table.locate(row, name)
    if marks_no_number(text):
        return DataError(
            f"{where}: the value is missing, and `{binding.name}` is never filled in. "
            "Fill it in, or leave the row out, as --complete does in training."
        )
    advice = ""
    if binding.domain == "flag" and not binding.per_class:
        example = shlex.quote(f"{binding.name}={name}=={text}")
        advice = f" Name the value that counts as 1, as in --column {example}."
    return DataError(
        f"{where}: `{binding.name}` must be {in_words(binding.domain)}, not {quoted(text)}.{advice}"
    )
