"""A source's cells, parsed but not yet interpreted: in memory, or on disk by column."""

import pickle
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np

from prspec.data.choice import Choice
from prspec.data.matching import Schema
from prspec.data.notes import Notes
from prspec.data.screening import without_totals
from prspec.data.streaming.scratch import Scratch, ahead
from prspec.data.streaming.tables import tables
from prspec.data.table import Column, Indices, KeepText, Origin, Table, Text
from prspec.errors import DataError
from prspec.wording import listed

#: A row's place holds the number of its piece above these bits.
_PIECE_SHIFT = 32


class Parsed:
    """Cells that can be gone through again and again. A table in memory is its only piece."""

    #: Whether what is gathered about the columns must fit in bounded memory.
    streamed = False

    def __init__(self, table: Table, missing: Collection[str] = ()) -> None:
        self.notes = Notes()
        self.notes.add(*table.notes)
        #: Tells the source's name and columns, and how it writes its numbers.
        self.outline = without_totals(table, self.notes).blanked(missing)
        self.texts = set(table.texts)

    def pieces(self, names: Collection[str]) -> Iterator[Table]:
        """The named columns."""
        yield replace(self.outline, columns={name: self.outline.columns[name] for name in names})

    def address(self, place: int, name: str) -> str:
        return self.outline.address(place, name)


class ParsedOnDisk(Parsed):
    streamed = True

    def __init__(self, choice: Choice, file: Scratch, progress: Callable[[float], None]) -> None:
        self._choice, self._file, self._progress = choice, file, progress
        # A column that turns out to hold words needs its numbers as they were typed.
        if mixed := self._parse(choice.texts):
            file.clear()
            self._parse(lambda origin: {*choice.texts(origin), *mixed})
        self.outline = replace(self._outlines[0], source=choice.source)

    def _parse(self, keep_text: KeepText) -> set[str]:
        """Returns the columns that are numbers in some pieces and text in others."""
        self._outlines: list[Table] = []
        #: For each piece, its length and where the bytes of each column start and end.
        self._extents: list[tuple[int, Indices]] = []
        self.notes, self.texts, numbers = Notes(), set(), set[str]()

        def first_file(found: Origin) -> Schema:
            first = self._outlines[0].origin if self._outlines else found
            return Schema(first, first.names, list(keep_text(first)))

        def as_in_the_first_file(found: Origin) -> Collection[str]:
            return first_file(found).keep_text(found)

        source, encoding = self._choice.source, self._choice.encoding
        for table, ends_file in tables(
            source, as_in_the_first_file, True, encoding, self._progress
        ):
            if table.sparse is not None:
                raise DataError(f"{table.source} is a LIBSVM file, which cannot be streamed.")
            self.notes.add(*table.notes)
            table = without_totals(table, self.notes) if ends_file else table
            # The units that cells show are compared when their column is surveyed.
            piece = replace(first_file(table.origin), texts=table.texts).aligned(table)
            if len(table.columns) > len(piece.columns):
                raise DataError(
                    f"{table.source} has columns that {self._outlines[0].source} lacks: "
                    f"{listed(name for name in table.names if name not in piece.columns)}."
                )
            self.texts.update(piece.texts)
            numbers.update(piece.columns.keys() - piece.texts)
            self._store(piece.blanked(self._choice.missing))
        return self.texts & numbers

    def _store(self, table: Table) -> None:
        starts = [
            self._file.append(pickle.dumps(c) if isinstance(c, Text) else np.ascontiguousarray(c))
            for c in table.columns.values()
        ]
        self._outlines.append(replace(table, columns={}, places=np.empty(0, np.intp)))
        self._extents.append((len(table), np.array([*starts, self._file.size])))

    def pieces(self, names: Collection[str]) -> Iterator[Table]:
        wanted = [(j, name) for j, name in enumerate(self.outline.origin.names) if name in names]

        def load(number: int) -> Table:
            outline, (length, extents) = self._outlines[number], self._extents[number]
            columns: dict[str, Column] = {}
            for j, name in wanted:
                content = np.empty(extents[j + 1] - extents[j], np.uint8)
                self._file.read_into(extents[j], content)
                is_text = name in self.texts
                columns[name] = pickle.loads(content.data) if is_text else content.view(np.float64)
            first = number << _PIECE_SHIFT
            return replace(
                outline,
                columns=columns,
                places=np.arange(first, first + length),
                row_number=lambda place: outline.row_number(place - first),
            )

        return ahead(load, [number for number, (rows, _) in enumerate(self._extents) if rows])

    def address(self, place: int, name: str) -> str:
        number, within = divmod(place, 1 << _PIECE_SHIFT)
        return self._outlines[number].address(within, name)
