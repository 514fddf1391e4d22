"""A column of a streamed source: summarised, judged as a whole one is, then read piece by piece."""

from dataclasses import replace

import numpy as np

from prspec.data import Table, Text, screening
from prspec.data.cells import evident_decimal_mark
from prspec.data.columns import WAYS_OUT, as_numbers
from prspec.data.encoder import check_one_hot, fit_categories, note_filled
from prspec.data.rules import CategoryRule, NumberRule
from prspec.data.streaming.parsed import Parsed
from prspec.data.streaming.summaries import IdTally, NumberTally, Summary, TextTally
from prspec.data.table import Column
from prspec.errors import DataError
from prspec.wording import quoted

#: Over all the columns: the distinct texts that are counted, and the numbers kept for medians.
MOST_TEXTS, MOST_KEPT = 500_000, 8_000_000
_LEAST_EACH = 2000
#: So many categories are let through however many rows there are; the spill is on disk.
_FEW_CATEGORIES = 1000


class StreamedColumn:
    def __init__(self, parsed: Parsed, name: str, standardize: bool) -> None:
        self._parsed, self.name, self._standardize = parsed, name, standardize
        most_texts = max(_LEAST_EACH, MOST_TEXTS // (len(parsed.texts) + 1))
        self.texts = TextTally(most_texts) if name in parsed.texts else None
        most_kept = max(_LEAST_EACH, MOST_KEPT // len(parsed.origin.names))
        self.numbers = NumberTally(most_kept, standardize)
        self._ids = IdTally() if screening.has_id_name(parsed.origin, name) else None
        #: For a column of text, once it is settled: what each value stands for.
        self._meanings: dict[str, str | float] = {}
        self.categories: Text | None = None

    def add(self, piece: Table) -> None:
        column = piece.columns[self.name]
        if self._ids:
            self._ids.add(column)
        if isinstance(column, Text):
            assert self.texts is not None
            self.texts.add(column, piece.places)
        else:
            self.numbers.add(column, piece.places)

    def is_row_id(self) -> bool:
        return self._ids is not None and self._ids.evidence.names_rows(self.name)

    def summary(self) -> Table:
        """A short table on which the column is judged as if it were whole."""
        column: Column
        if self.texts:
            column, places = self.texts.column()
            rows = int(column.repeats.sum())
        else:
            tally = self.numbers
            value = tally.least if tally.present else np.nan
            column = np.array([value if tally.first_infinite is None else np.inf])
            places, rows = np.array([tally.first_infinite or 0]), tally.present + tally.missing
        fields = {**vars(self._parsed.outline), "columns": {self.name: column}, "places": places}
        return Summary(**fields, rows=rows, address=self._parsed.locate)

    def settle(self, judged: Column) -> None:
        """Take the summary's column as it was interpreted."""
        if not self.texts:
            return
        values = self.texts.column()[0].values
        self._meanings = dict(zip(values, judged.tolist(), strict=True))
        self._mark = evident_decimal_mark(values)
        if isinstance(judged, Text):
            self.categories = judged
            if not self.texts.complete:
                raise DataError(
                    f"{quoted(self.name)} has more than {len(judged.values)} categories, too many "
                    "to give each a column. Group them, or leave the column out with --drop."
                )

    def read(self, piece: Table) -> Column:
        column = piece.columns[self.name]
        if not isinstance(column, Text):
            return column
        if self.texts and not self.texts.complete:
            marked = replace(piece, decimal_mark=piece.decimal_mark or self._mark)
            return as_numbers(marked, self.name, ways_out=WAYS_OUT)
        meanings = [self._meanings[value] for value in column.values]
        if self.categories:
            return column.respelled(map(str, meanings))
        return np.array(meanings, np.float64)[column.codes]

    def rule(self, notes: list[str]) -> NumberRule | CategoryRule:
        if self.categories:
            if (count := len({*self.categories.values} - {""})) > _FEW_CATEGORIES:
                check_one_hot(self.name, count, int(self.categories.counts().sum()))
            return fit_categories(self.name, self.categories, notes)
        fill = self.numbers.median
        note_filled(self.name, self.numbers.missing, f"the training median, {fill:g}", notes)
        center, scale = self.numbers.standard(fill) if self._standardize else (0.0, 1.0)
        return NumberRule(name=self.name, fill=fill, center=center, scale=scale)
