"""A column is tallied piece by piece, judged on its tally, and then read as it was judged."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from prspec.data import screening
from prspec.data.cells import evident_decimal_mark
from prspec.data.columns import WAYS_OUT, as_numbers, as_typed, interpret
from prspec.data.encoder import fill_for, fit_categories
from prspec.data.notes import Notes
from prspec.data.parsed import Parsed
from prspec.data.rules import CategoryRule, NumberRule
from prspec.data.table import Column, Table, Text
from prspec.data.tallies import IdTally, NumberTally, TextTally
from prspec.data.units import unit_of
from prspec.errors import DataError
from prspec.wording import quoted

#: Over all streamed columns: the distinct texts that are counted, and the numbers for medians.
MOST_TEXTS, MOST_KEPT = 500_000, 8_000_000
_LEAST_EACH = 2000
_FREE_TEXT = "has different text in most rows, like free text or a row id"


@dataclass(frozen=True, eq=False)
class _Summary(Table):
    """A column with an entry for each distinct value, at the place where that first occurs."""

    rows: int = field(kw_only=True)
    cells: Parsed = field(kw_only=True)

    def __len__(self) -> int:
        return self.rows

    def address(self, place: int, name: str) -> str:
        return self.cells.address(place, name)


def survey(pieces: Iterable[Table], columns: Sequence["ColumnSurvey"]) -> int:
    """Tally the columns, and count the rows."""
    rows, tallies = 0, [column.texts for column in columns if column.texts]
    for piece in pieces:
        rows += len(piece)
        # Once there are too many distinct texts, the columns with the most are counted no further.
        if sum(tally.size for tally in tallies) > MOST_TEXTS:
            for tally in tallies:
                tally.complete &= tally.size <= max(_LEAST_EACH, MOST_TEXTS // len(tallies))
        for column in columns:
            column.add(piece)
    return rows


class ColumnSurvey:
    #: The summary's column, as it is to be read.
    judged: Column = np.empty(0)

    def __init__(self, parsed: Parsed, name: str, standardize: bool = False) -> None:
        self._parsed, self.name, origin = parsed, name, parsed.outline.origin
        # Rows in memory get their rules fold by fold.
        most_kept = max(_LEAST_EACH, MOST_KEPT // len(origin.names)) if parsed.streamed else 0
        self.texts = TextTally() if name in parsed.texts else None
        self.numbers = NumberTally(most_kept, standardize)
        self._ids = IdTally() if screening.has_id_name(origin, name) else None

    def add(self, piece: Table) -> None:
        column = piece.columns[self.name]
        if self._ids:
            self._ids.add(column)
        if isinstance(column, Text):
            assert self.texts is not None
            self.texts.add(column, piece.places)
        else:
            self.numbers.add(column, piece.places)

    @cached_property
    def _summary(self) -> Table:
        """A short table on which the column is judged as if it were whole, once all is added."""
        column: Column
        if self.texts:
            column, places = self.texts.column(), self.texts.first_places
            rows = int(column.repeats.sum())
        else:
            tally = self.numbers
            value = tally.least if tally.present else np.nan
            column = np.array([value if tally.first_infinite is None else np.inf])
            places, rows = np.array([tally.first_infinite or 0]), tally.present + tally.missing
        fields = {**vars(self._parsed.outline), "columns": {self.name: column}, "places": places}
        return _Summary(**fields, rows=rows, cells=self._parsed)

    def settle(self, judge: Callable[[Table, str], Column]) -> Column:
        """Have the column be what `judge` makes of its summary."""
        self.judged = judge(self._summary, self.name)
        return self.judged

    def screen(self, notes: Notes) -> str | None:
        """Settle the column as numbers or categories, or say why it is nothing to learn from."""
        if self.numbers.present and self.numbers.first_infinite is None and not self._ids:
            return None  # plain numbers, of which there may be thousands of columns
        raw = self._summary.columns[self.name]
        if screening.is_empty(raw):
            return "is empty"
        if self._ids and self._ids.names_rows(self.name):
            return "looks like a row id"
        if screening.holds_dates(raw):
            return "holds dates"
        if isinstance(raw, Text) and raw.categorical:  # the file says so
            self.settle(partial(as_typed, notes=notes, typed=False))
            return None
        # Interpreting a column of ids would take longer than reading the whole file.
        if screening.is_free_text(raw) and screening.holds_only_words(raw):
            return _FREE_TEXT
        if screening.is_free_text(self.settle(partial(interpret, notes=(own := Notes())))):
            return _FREE_TEXT
        notes.add(*own)
        return None

    @property
    def unit(self) -> str:
        if isinstance(self.judged, Text):
            return ""
        cells = self.texts.column() if self.texts else self.judged
        return unit_of(cells, self._parsed.outline.origin, self.name)

    @property
    def is_complete(self) -> bool:
        """Whether every distinct text was tallied."""
        return not self.texts or self.texts.complete

    def read(self, piece: Table) -> Column:
        column = piece.columns[self.name]
        if not (self.texts and isinstance(column, Text)):
            return column
        if self.texts.complete:
            return self.judged[self.texts.positions(column.values)[column.codes]]
        mark = piece.decimal_mark or evident_decimal_mark(self.texts.column().values)
        return as_numbers(replace(piece, decimal_mark=mark), self.name, ways_out=WAYS_OUT)

    def rule(self, notes: Notes) -> NumberRule | CategoryRule:
        """How to encode a streamed column."""
        if isinstance(self.judged, Text):
            if self.texts and not self.is_complete:
                raise DataError(
                    f"{quoted(self.name)} has more than {self.texts.size:,} categories, too many "
                    "to stream. Group them, or leave the column out with --drop."
                )
            return fit_categories(self.name, self.judged, notes)
        tally = self.numbers
        fill = fill_for(
            self.name, tally.median, tally.least == tally.greatest, tally.missing, notes
        )
        center, scale = tally.standard(fill)
        return NumberRule(name=self.name, fill=fill, center=center, scale=scale)
