"""CSV and its relatives: find the format from the first rows, then read the whole file."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from prspec.data.cells import (
    MISSING,
    PLAIN_NUMBER,
    DecimalMark,
    any_number,
    evident_decimal_mark,
)
from prspec.data.layout import Layout, Row, data_rows, filled_rows, find_layout, usual_width
from prspec.data.table import Column, KeepText, Origin, Table, Text
from prspec.errors import DataError

# The head of a file ends when it has both so many rows and so many cells.
HEAD_ROWS = 200
HEAD_CELLS = 50_000

# On a tie the earlier wins: commas also occur in numbers and in prose.
_SEPARATORS = "\t;|,"

_Rows = Callable[[], Iterator[Row]]


@dataclass(frozen=True)
class CsvFormat:
    """All that is needed to read a file, or any block of its rows."""

    separator: str
    layout: Layout
    decimal_mark: DecimalMark | None
    # The columns that hold only plain numbers in the head of the file.
    number_columns: frozenset[int]
    # Whether the file ends within its head.
    is_short: bool


def detect_format(path: Path) -> CsvFormat:
    separator = _find_separator(path)
    rows = _rows(path, separator)
    head = list(islice(rows, HEAD_ROWS))
    head += islice(rows, max(0, HEAD_CELLS // usual_width(head) - HEAD_ROWS))
    layout = find_layout(str(path), head)
    body = (row.cells for row in data_rows(str(path), head, layout))
    columns = [set(map(str.strip, cells)) - MISSING for cells in zip(*body, strict=True)]
    mark = evident_decimal_mark(cell for column in columns for cell in column)
    if mark == separator:
        mark = None  # A quoted "1,2" may be a list, and says nothing of the other columns.
    is_plain = PLAIN_NUMBER[_plain_mark(separator, mark)].fullmatch
    numbers = frozenset(
        j
        for j, cells in enumerate(columns)
        if all(is_plain(cell) and (mark or "," not in cell) for cell in cells)
    )
    return CsvFormat(separator, layout, mark, numbers, is_short=next(rows, None) is None)


def csv_rows(path: Path, form: CsvFormat) -> Iterator[Row]:
    """The file's rows of data, one at a time."""
    return data_rows(str(path), _rows(path, form.separator), form.layout)


def rows_in(source: str, lines: Iterable[str], form: CsvFormat, first_line: int) -> Iterator[Row]:
    """The rows of data in some lines of a file."""
    rows = filled_rows(_split(source, lines, form.separator, first_line))
    return data_rows(source, rows, form.layout)


def read_delimited(path: Path, keep_text: KeepText) -> Table:
    form = detect_format(path)
    rows = partial(csv_rows, path, form)
    if form.is_short:
        body = (row.cells for row in rows())
        return _table(path, form, [Text.of(cells) for cells in zip(*body, strict=True)], rows)
    return _table(path, form, _in_bulk(path, form, form.layout, keep_text, rows), rows)


def read_piece(path: Path, piece: Path, form: CsvFormat, keep_text: KeepText, rows: _Rows) -> Table:
    """Some `rows` of `path`, whose lines have been copied to the file `piece`."""
    columns = _in_bulk(piece, form, replace(form.layout, first_row=1), keep_text, rows)
    return _table(path, form, columns, rows)


def _in_bulk(
    path: Path, form: CsvFormat, layout: Layout, keep_text: KeepText, rows: _Rows
) -> Sequence[Column]:
    from prspec.data.bulk import read_csv_columns

    origin = Origin.of(layout.header, layout.width)
    names, as_text = origin.names, keep_text(origin)
    return read_csv_columns(
        path,
        separator=form.separator,
        layout=layout,
        decimal_mark=_plain_mark(form.separator, form.decimal_mark),
        numbers={j for j in form.number_columns if names[j] not in as_text},
        rows=rows,
    )


def _table(path: Path, form: CsvFormat, columns: Sequence[Column], rows: _Rows) -> Table:
    layout = form.layout
    return Table.of(
        str(path),
        layout.header,
        columns,
        row_number=lambda place: next(islice(rows(), place, None)).number,
        notes=layout.notes
        + (("Read commas as decimal marks.",) if form.decimal_mark == "," else ()),
        decimal_mark=form.decimal_mark,
        points_may_group=form.separator == ";",
    )


def _plain_mark(separator: str, evident: DecimalMark | None) -> DecimalMark:
    """Spreadsheets write semicolons where the comma is the decimal mark."""
    return evident or ("," if separator == ";" else ".")


def text_lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as stream:
            yield from stream
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error


def not_utf8(path: Path) -> DataError:
    return DataError(
        f'{path} is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8" in a spreadsheet), or '
        "unpack it if it is compressed."
    )


def _rows(path: Path, separator: str) -> Iterator[Row]:
    return filled_rows(_split(str(path), text_lines(path), separator))


def _split(source: str, lines: Iterable[str], separator: str, first: int = 1) -> Iterator[Row]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    else:
        # Strict parsing finds unclosed quotes, but would also refuse padding after a closed one.
        padding = re.compile(rf'" +(?=[{separator}]|$)')
        lines = (padding.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = first
    try:
        for cells in reader:
            if number > 1 or not re.fullmatch(r"sep=.?", "".join(cells)):
                yield Row(number, cells)
            number = reader.line_num + first
    except csv.Error as error:
        raise DataError(
            f"{source}, row {number}: a quoted cell does not end where it should ({error}). "
            'Close the quote, and write a quote inside a cell as "".'
        ) from error


def _find_separator(path: Path) -> str:
    """The separator that gives rows of one width, and cells that are numbers."""
    lines = list(islice((line for line in text_lines(path) if line.strip()), 50))

    def score(separator: str) -> float:
        rows: list[Row] = []
        with suppress(DataError):  # Quotes make no sense with the wrong separator.
            rows.extend(filled_rows(_split(str(path), lines, separator)))
        width = usual_width(rows)
        if width == 1:
            return 0
        regular = [row.cells for row in rows if len(row.cells) == width]
        cells = [cell.strip() for row in regular[-10:] for cell in row]
        numbers = sum(any_number(cell) is not None for cell in cells)
        return len(regular) / len(lines) + numbers / len(cells)

    scores = {separator: score(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if scores[best]:
        return best
    # Spaces also part the words of a single column of text, which has no numbers to score with.
    return " " if score(" ") > 1 else ","
