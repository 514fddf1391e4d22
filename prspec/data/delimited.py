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
    PLAIN_NUMBER,
    DecimalMark,
    any_amount,
    evident_decimal_mark,
    marks_no_number,
)
from prspec.data.layout import (
    Dialect,
    Layout,
    Row,
    data_rows,
    filled_rows,
    find_layout,
    usual_width,
)
from prspec.data.table import Column, KeepText, Origin, Table, Text
from prspec.data.text import TextFile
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

    dialect: Dialect
    layout: Layout
    decimal_mark: DecimalMark | None
    # The columns that hold only plain numbers in the head of the file.
    number_columns: frozenset[int]
    # Whether the file ends within its head.
    is_short: bool


def detect_format(file: TextFile) -> CsvFormat:
    separator, _ = dialect = _find_dialect(file)
    rows = _rows(file, dialect)
    head = list(islice(rows, HEAD_ROWS))
    head += islice(rows, max(0, HEAD_CELLS // usual_width(head) - HEAD_ROWS))
    layout = find_layout(file.name, head)
    body = (row.cells for row in data_rows(file.name, head, layout))
    columns = [set(map(str.strip, cells)) for cells in zip(*body, strict=True)]
    mark = evident_decimal_mark(cell for column in columns for cell in column)
    if mark == separator:
        mark = None  # A quoted "1,2" may be a list, and says nothing of the other columns.
    is_plain = PLAIN_NUMBER[_plain_mark(separator, mark)].fullmatch
    numbers = frozenset(
        j
        for j, cells in enumerate(columns)
        if all((is_plain(c) and (mark or "," not in c)) or marks_no_number(c) for c in cells)
    )
    return CsvFormat(dialect, layout, mark, numbers, is_short=next(rows, None) is None)


def rows_in(
    file: TextFile, form: CsvFormat, part: bytes | None = None, first_line: int = 1
) -> Iterator[Row]:
    """The rows of data, one at a time: all of them, or those in some of the file's lines."""
    return data_rows(file.name, _rows(file, form.dialect, part, first_line), form.layout)


def read_delimited(file: TextFile, keep_text: KeepText) -> Table:
    form = detect_format(file)
    rows = partial(rows_in, file, form)
    if form.is_short:
        body = (row.cells for row in rows())
        return _table(file, form, [Text.of(cells) for cells in zip(*body, strict=True)], rows)
    return _table(file, form, _in_bulk(file.path, form, form.layout, keep_text, rows), rows)


def read_piece(
    file: TextFile, piece: Path, form: CsvFormat, keep_text: KeepText, rows: _Rows
) -> Table:
    """Some `rows` of `file`, whose lines have been copied to the file `piece`."""
    columns = _in_bulk(piece, form, replace(form.layout, first_row=1), keep_text, rows)
    return _table(file, form, columns, rows)


def _in_bulk(
    path: Path, form: CsvFormat, layout: Layout, keep_text: KeepText, rows: _Rows
) -> Sequence[Column]:
    from prspec.data.bulk import read_csv_columns

    origin = Origin.of(layout.header, layout.width)
    names, as_text = origin.names, keep_text(origin)
    return read_csv_columns(
        path,
        dialect=form.dialect,
        layout=layout,
        decimal_mark=_plain_mark(form.dialect.separator, form.decimal_mark),
        numbers={j for j in form.number_columns if names[j] not in as_text},
        rows=rows,
    )


def _table(file: TextFile, form: CsvFormat, columns: Sequence[Column], rows: _Rows) -> Table:
    layout = form.layout
    return Table.of(
        file.name,
        layout.header,
        columns,
        row_number=lambda place: next(islice(rows(), place, None)).number,
        notes=file.notes
        + layout.notes
        + (("Read commas as decimal marks.",) if form.decimal_mark == "," else ()),
        decimal_mark=form.decimal_mark,
        points_may_group=form.dialect.separator == ";",
    )


def _plain_mark(separator: str, evident: DecimalMark | None) -> DecimalMark:
    """Spreadsheets write semicolons where the comma is the decimal mark."""
    return evident or ("," if separator == ";" else ".")


def _rows(
    file: TextFile, dialect: Dialect, part: bytes | None = None, first_line: int = 1
) -> Iterator[Row]:
    return filled_rows(_split(file.name, file.lines(part), dialect, first_line))


def _split(source: str, lines: Iterable[str], dialect: Dialect, first: int = 1) -> Iterator[Row]:
    separator, quote = dialect
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    else:
        # Strict parsing finds unclosed quotes, but would also refuse padding after a closed one.
        padding = re.compile(rf"{quote} +(?=[{separator}]|$)")
        lines = (padding.sub(quote, line) if f"{quote} " in line else line for line in lines)
    reader = csv.reader(
        lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True
    )
    number = first
    try:
        for cells in reader:
            if number > 1 or not re.fullmatch(r"sep=.?", "".join(cells)):
                yield Row(number, cells)
            number = reader.line_num + first
    except csv.Error as error:
        raise DataError(
            f"{source}, row {number}: a quoted cell does not end where it should ({error}). "
            f"Close the quote, and write a quote inside a cell as {quote}{quote}."
        ) from error


def _find_dialect(file: TextFile) -> Dialect:
    """The separator that gives rows of one width, and cells that are numbers."""
    lines = list(islice((line for line in file.lines() if line.strip()), 50))
    quote = "'" if _in_single_quotes("".join(lines)) else '"'

    def score(separator: str) -> float:
        rows: list[Row] = []
        with suppress(DataError):  # Quotes make no sense with the wrong separator.
            rows.extend(filled_rows(_split(file.name, lines, Dialect(separator, quote))))
        width = usual_width(rows)
        if width == 1:
            return 0
        regular = [row.cells for row in rows if len(row.cells) == width]
        cells = [cell.strip() for row in regular[-10:] for cell in row]
        # By digits, since a cut at a decimal comma leaves half of a number in a word.
        numbers = [cell for cell in cells if any_amount(cell) is not None]
        inside, digits = (sum(map(str.isdigit, "".join(some))) for some in (numbers, cells))
        return len(regular) / len(lines) + inside / (digits or 1)

    scores = {separator: score(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if scores[best]:
        return Dialect(best, quote)
    fields, words = ({len(re.split(gap, line.strip())) for line in lines} for gap in ("  +", " +"))
    if len(fields) == 1 < min(fields) and len(words) > 1 and quote not in "".join(lines):
        raise DataError(
            f"{file.name} has columns of fixed width, and spaces inside its cells, so spaces "
            "cannot part them. Save it with commas or tabs between the cells, or quote them."
        )
    # Spaces also part the words of a single column of text, which has no numbers to score with.
    return Dialect(" " if score(" ") > 1 else ",", quote)


def _in_single_quotes(text: str) -> bool:
    """Whether whole cells are, and no other cell starts with an apostrophe or a double quote."""
    start, end = rf"(?:^|(?<=[\n{_SEPARATORS}])) *", rf"(?= *[\n{_SEPARATORS}]| *$)"
    if not any(separator in text for separator in _SEPARATORS):
        start, end = r"(?<!\S)", r"(?!\S)"
    rest, count = re.subn(rf"{start}'(?:[^'\n]|'')*'{end}", "_", text) if "'" in text else ("", 0)
    return count > 0 and not re.search(rf"{start}['\"]", rest)
