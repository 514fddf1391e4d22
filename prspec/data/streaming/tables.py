"""A file, or a folder of files, as one table after another.

Each piece goes through the reader that a whole file would, so cells mean the same in both.
"""

import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from prspec.data.delimited import CsvFormat, detect_format, read_piece, rows_in
from prspec.data.layout import Dialect, Row
from prspec.data.readers import kind_of, kind_of_text, read_table
from prspec.data.streaming.scratch import ahead
from prspec.data.streaming.sizes import files_of, typical_line
from prspec.data.table import KeepText, Table
from prspec.data.text import TextFile
from prspec.errors import DataError
from prspec.files import writing

#: A piece is no larger than either.
PIECE_BYTES, PIECE_CELLS = 24 << 20, 1 << 21
#: What a cell of text costs while it is parsed, in cells of numbers.
_TEXT_COST = 4
_PARSERS = 2


def tables(
    source: str,
    keep_text: KeepText,
    streamed: bool,
    encoding: str | None,
    progress: Callable[[float], None] = lambda share: None,
) -> Iterator[tuple[Table, bool]]:
    """Each piece, and whether its file ends with it. Unless `streamed`, there is only one."""
    if not streamed or source.startswith("sample:") or not Path(source).exists():
        yield read_table(source, keep_text=keep_text, encoding=encoding), True
        return
    found, files = False, files_of(source)
    for number, path in enumerate(files):
        last = None
        for table, share in _pieces(path, keep_text, encoding):
            if last:
                yield last, False
            last = table
            progress((number + share) / len(files))
        if last:
            found = True
            yield last, True
    if not found:
        raise DataError(f"{source} has no rows of data.")


def _pieces(path: Path, keep_text: KeepText, encoding: str | None) -> Iterator[tuple[Table, float]]:
    """Each with the share of the file that has then been read."""
    if (kind := kind_of(path)) == "parquet":
        return _parquet_pieces(path, keep_text)
    if kind == "text" and kind_of_text(file := TextFile(path, encoding)) == "csv":
        return _csv_pieces(file, keep_text)
    return iter([(read_table(path, keep_text=keep_text, encoding=encoding), 1)])


def _parquet_pieces(path: Path, keep_text: KeepText) -> Iterator[tuple[Table, float]]:
    from prspec.data.bulk import parquet_shape, read_parquet

    rows, width, texts = parquet_shape(path)
    length = max(1, PIECE_CELLS // (width + _TEXT_COST * (texts + 1)))
    pieces = [range(start, min(start + length, rows)) for start in range(0, rows, length)]
    shares = (piece.stop / rows for piece in pieces)
    return zip(ahead(partial(read_parquet, path, keep_text), pieces), shares, strict=True)


@dataclass(frozen=True)
class _Piece:
    """Whole records of a text file."""

    file: TextFile
    form: CsvFormat
    start: int
    size: int
    first_line: int

    def rows(self) -> Iterator[Row]:
        with self.file.path.open("rb") as stream:
            stream.seek(self.start)
            return rows_in(self.file, self.form, stream.read(self.size), self.first_line)


def _csv_pieces(file: TextFile, keep_text: KeepText) -> Iterator[tuple[Table, float]]:
    form, total = detect_format(file), file.path.stat().st_size
    with tempfile.TemporaryDirectory(prefix="prspec-") as folder:

        def parse(cut: tuple[_Piece, memoryview]) -> tuple[Table, float] | None:
            piece, content = cut
            if next(piece.rows(), None) is None:
                return None
            copy = Path(folder, f"{piece.start}.csv")
            with writing(copy):
                copy.write_bytes(content)
            try:
                table = read_piece(file, copy, form, keep_text, piece.rows)
                return table, (piece.start + piece.size) / total
            finally:
                copy.unlink()

        yield from filter(None, ahead(parse, _cut(file, form), _PARSERS))


def _cut(source: TextFile, form: CsvFormat) -> Iterator[tuple[_Piece, memoryview]]:
    path, layout, line = source.path, form.layout, form.layout.first_row
    cells = layout.width + _TEXT_COST * (layout.width - len(form.number_columns) + 1)
    wanted = min(PIECE_BYTES, int(max(1, PIECE_CELLS / cells) * typical_line(path)))
    with path.open(encoding="latin-1", newline="") as text:
        start = sum(map(len, islice(text, line - 1)))  # a character for each byte
    total = path.stat().st_size
    with path.open("rb") as file:
        size = wanted
        while start < total:
            file.seek(start)
            # A short rest stays with the rows before it, beside which a row of totals is judged.
            at_end = total - start <= size + size // 4
            content = file.read(total - start if at_end else size)
            end = len(content) if at_end else _end_of_records(content, form.dialect)
            if not end and size <= PIECE_BYTES and content:
                size *= 2
                continue
            end = end or len(content)  # a quote is never closed, which the parser will say
            if not end:
                raise DataError(f"{source.name} was cut short while it was being read.")
            yield _Piece(source, form, start, end, line), memoryview(content)[:end]
            feeds = int(np.count_nonzero(np.frombuffer(content, np.uint8, end) == ord("\n")))
            start, size, line = start + end, wanted, line + (feeds or content.count(b"\r", 0, end))


def _end_of_records(content: bytes, dialect: Dialect) -> int:
    """Just past the last line break that is not inside a quoted cell."""
    separator, q = dialect
    if q.encode() not in content:
        return (content.rfind(b"\n") + 1) or content.rfind(b"\r", 0, -1) + 1
    between = r" \t" if separator == " " else re.escape(separator)
    # A quote opens a cell only at its start; elsewhere it is a character, as in 5" nails.
    cell = rf"(?: *+{q}[^{q}]*+(?:{q}{q}[^{q}]*+)*{q}(?!{q})|(?! *+{q}))[^{between}\r\n]*+"
    # Python 3.11.2 gets possessive groups wrong, and others keep each turn for backtracking.
    records = re.compile(rf"(?:{cell}(?:[{between}]{cell})*(?:\r?\n|\r(?!\Z))){{1,16}}".encode())
    end = 0
    while found := records.match(content, end):
        end = found.end()
    return end
