"""A source's cells, parsed but not yet interpreted, on disk by column."""

import pickle
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prspec.data import Table, Text
from prspec.data.dataset import without_totals
from prspec.data.matching import aligned, text_keeper
from prspec.data.streaming.notes import Notes
from prspec.data.streaming.scratch import Scratch, ahead
from prspec.data.streaming.tables import tables
from prspec.data.table import KeepText, Origin
from prspec.errors import DataError
from prspec.wording import listed


@dataclass(frozen=True)
class _Stored:
    #: The piece without its columns and places.
    outline: Table
    length: int
    #: Where the bytes of each column start and end.
    extents: np.ndarray


class Parsed:
    origin: Origin

    def __init__(self, source: str, keep_text: KeepText, progress: Callable[[float], None]) -> None:
        self.source, self._file = source, Scratch()
        try:
            # A column that turns out to hold words needs its numbers as they were typed.
            if mixed := self._parse(keep_text, progress):
                self._file.close()
                self._file = Scratch()
                self._parse(lambda origin: {*keep_text(origin), *mixed}, progress)
        except BaseException:
            self.close()
            raise

    def _parse(self, keep_text: KeepText, progress: Callable[[float], None]) -> set[str]:
        """Returns the columns that are numbers in some pieces and text in others."""
        self._pieces: list[_Stored] = []
        self.notes, self.texts, numbers = Notes(), set[str](), set[str]()

        def as_in_the_first_file(found: Origin) -> Collection[str]:
            first = self.origin if self._pieces else found
            return text_keeper(first, first.names, list(keep_text(first)))(found)

        for table, ends_file in tables(self.source, as_in_the_first_file, progress):
            if table.sparse is not None:
                raise DataError(f"{table.source} is a LIBSVM file, which cannot be streamed.")
            self.origin = self.origin if self._pieces else table.origin
            notes = list(table.notes)
            table = self._aligned(without_totals(table, notes) if ends_file else table)
            self.notes.add(notes)
            for name, column in table.columns.items():
                (self.texts if isinstance(column, Text) else numbers).add(name)
            if len(table):
                self._store(table)
        return self.texts & numbers

    def _aligned(self, table: Table) -> Table:
        result = aligned(table, self.origin, self.origin.names)
        if len(table.columns) > len(result.columns):
            raise DataError(
                f"{table.source} has columns that {self._pieces[0].outline.source} lacks: "
                f"{listed(name for name in table.names if name not in self.origin.names)}."
            )
        return result

    def _store(self, table: Table) -> None:
        starts = [
            self._file.append(pickle.dumps(c) if isinstance(c, Text) else np.ascontiguousarray(c))
            for c in table.columns.values()
        ]
        outline = replace(table, columns={}, places=np.empty(0, np.intp))
        self._pieces.append(_Stored(outline, len(table), np.array([*starts, self._file.size])))

    def pieces(self, names: Collection[str]) -> Iterator[Table]:
        """The named columns. A row's place tells its piece too, for `locate`."""
        wanted = [(j, name) for j, name in enumerate(self.origin.names) if name in names]

        def load(number: int) -> Table:
            piece = self._pieces[number]
            columns: dict[str, Any] = {}
            for j, name in wanted:
                content = np.empty(piece.extents[j + 1] - piece.extents[j], np.uint8)
                self._file.read_into(piece.extents[j], content)
                is_text = name in self.texts
                columns[name] = pickle.loads(content.data) if is_text else content.view(np.float64)
            places = np.arange(piece.length) + (number << 32)
            return replace(piece.outline, columns=columns, places=places, row_number=self._number)

        return ahead(load, range(len(self._pieces)))

    def _number(self, place: int) -> int:
        return self._pieces[place >> 32].outline.row_number(place & 0xFFFFFFFF)

    def locate(self, place: int, name: str) -> str:
        outline = self._pieces[place >> 32].outline
        return replace(outline, places=np.array([place]), row_number=self._number).locate(0, name)

    @property
    def outline(self) -> Table:
        """How the source writes its numbers."""
        return replace(self._pieces[0].outline, source=self.source)

    def close(self) -> None:
        self._file.close()
