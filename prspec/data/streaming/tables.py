"""A file, or a folder of files, as one table after another.

Each piece goes through the reader that a whole file would, so cells mean the same in both.
"""

import io
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from prspec.data.delimited import CsvFormat, detect_format, not_utf8, read_piece, rows_in
from prspec.data.layout import Row
from prspec.data.readers import kind_of, read_table
from prspec.data.streaming.scratch import ahead
from prspec.data.streaming.sizes import files_of, typical_line
from prspec.data.table import KeepText, Table
from prspec.errors import DataError

#: A piece is no larger than either.
PIECE_BYTES, PIECE_CELLS = 24 << 20, 1 << 21
#: What a cell of text costs while it is parsed, in cells of numbers.
_TEXT_COST = 4
_PARSERS = 2


def tables(
    source: str,
    keep_text: KeepText,
    streamed: bool,
    progress: Callable[[float], None] = lambda share: None,
) -> Iterator[tuple[Table, bool]]:
    """Each piece, and whether its file ends with it. Unless `streamed`, there is only one."""
    if not streamed or source.startswith("sample:") or not Path(source).exists():
        yield read_table(source, keep_text=keep_text), True
        return
    found, files = False, files_of(source)
    for number, path in enumerate(files):
        reader = {"csv": _csv_pieces, "parquet": _parquet_pieces}.get(kind_of(path))
        last = None
        pieces = reader(path, keep_text) if reader else [(read_table(path, keep_text=keep_text), 1)]
        for table, share in pieces:
            if last:
                yield last, False
            last = table
            progress((number + share) / len(files))
        if last:
            found = True
            yield last, True
    if not found:
        raise DataError(f"{source} has no rows of data.")


def _parquet_pieces(path: Path, keep_text: KeepText) -> Iterator[tuple[Table, float]]:
    """Each with the share of the file that has then been read."""
    from prspec.data.bulk import parquet_shape, read_parquet

    rows, width, texts = parquet_shape(path)
    length = max(1, PIECE_CELLS // (width + _TEXT_COST * (texts + 1)))
    pieces = [range(start, min(start + length, rows)) for start in range(0, rows, length)]
    shares = (piece.stop / rows for piece in pieces)
    return zip(ahead(partial(read_parquet, path, keep_text), pieces), shares, strict=True)


@dataclass(frozen=True)
class _Piece:
    """Whole records of a text file."""

    path: Path
    form: CsvFormat
    start: int
    size: int
    first_line: int

    def content(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.start)
            return file.read(self.size)

    def rows(self) -> Iterator[Row]:
        try:
            lines = io.TextIOWrapper(io.BytesIO(self.content()), encoding="utf-8-sig")
            yield from rows_in(str(self.path), lines, self.form, self.first_line)
        except UnicodeDecodeError as error:
            raise not_utf8(self.path) from error


def _csv_pieces(path: Path, keep_text: KeepText) -> Iterator[tuple[Table, float]]:
    form, total = detect_format(path), path.stat().st_size
    with tempfile.TemporaryDirectory(prefix="prspec-") as folder:

        def parse(cut: tuple[_Piece, memoryview]) -> tuple[Table, float] | None:
            piece, content = cut
            if next(piece.rows(), None) is None:
                return None
            copy = Path(folder, f"{piece.start}.csv")
            copy.write_bytes(content)
            try:
                table = read_piece(path, copy, form, keep_text, piece.rows)
                return table, (piece.start + piece.size) / total
            finally:
                copy.unlink()

        yield from filter(None, ahead(parse, _cut(path, form), _PARSERS))


def _cut(path: Path, form: CsvFormat) -> Iterator[tuple[_Piece, memoryview]]:
    layout, line = form.layout, form.layout.first_row
    cells = layout.width + _TEXT_COST * (layout.width - len(form.number_columns) + 1)
    wanted = min(PIECE_BYTES, int(max(1, PIECE_CELLS / cells) * typical_line(path)))
    with path.open(encoding="utf-8", newline="") as text:
        start = sum(len(above.encode()) for above in islice(text, line - 1))
    total = path.stat().st_size
    with path.open("rb") as file:
        size = wanted
        while start < total:
            file.seek(start)
            # A short rest stays with the rows before it, beside which a row of totals is judged.
            at_end = total - start <= size + size // 4
            content = file.read(total - start if at_end else size)
            end = len(content) if at_end else _end_of_records(content, form.separator)
            if not end and size <= PIECE_BYTES and content:
                size *= 2
                continue
            end = end or len(content)  # a quote is never closed, which the parser will say
            if not end:
                raise DataError(f"{path} was cut short while it was being read.")
            yield _Piece(path, form, start, end, line), memoryview(content)[:end]
            feeds = int(np.count_nonzero(np.frombuffer(content, np.uint8, end) == ord("\n")))
            start, size, line = start + end, wanted, line + (feeds or content.count(b"\r", 0, end))


def _end_of_records(content: bytes, separator: str) -> int:
    """Just past the last line break that is not inside a quoted cell."""
    if b'"' not in content:
        return (content.rfind(b"\n") + 1) or content.rfind(b"\r", 0, -1) + 1
    between = r" \t" if separator == " " else re.escape(separator)
    # A quote opens a cell only at its start; elsewhere it is a character, as in 5" nails.
    cell = rf'(?: *+"[^"]*+(?:""[^"]*+)*"(?!")|(?! *+"))[^{between}\r\n]*+'
    # Python 3.11.2 gets possessive groups wrong, and others keep each turn for backtracking.
    records = re.compile(rf"(?:{cell}(?:[{between}]{cell})*(?:\r?\n|\r(?!\Z))){{1,16}}".encode())
    end = 0
    while found := records.match(content, end):
        end = found.end()
    return end
