"""Where a table starts and what its columns are called, judged from a file's first rows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from prspec.data.cells import MISSING, any_amount, any_number, are_plain, clean, marks_no_number
from prspec.errors import DataError
from prspec.wording import counted, quoted

# Titles and headers are looked for in so many rows, and judged against the rest.
_ROWS_JUDGED = 200


class Dialect(NamedTuple):
    separator: str
    quote: str


class Row(NamedTuple):
    number: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    header: tuple[str, ...] | None
    width: int
    first_row: int
    notes: tuple[str, ...]


def filled_rows(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(map(str.strip, row.cells)))


def data_rows(source: str, rows: Iterable[Row], layout: Layout) -> Iterator[Row]:
    """The rows below the header, each exactly as wide as the table."""
    width = layout.width
    for row in rows:
        if row.number < layout.first_row:
            continue
        if len(row.cells) == width:
            yield row
        elif len(row.cells) > width and not "".join(row.cells[width:]).strip():
            yield Row(row.number, row.cells[:width])
        elif not _is_remark(row):
            raise DataError(
                f"{source}, row {row.number} (it starts with {quoted(row.cells[0])}) has "
                f"{counted(len(row.cells), 'cell')}, but the table has {counted(width, 'column')}. "
                "Give each row a cell for each column, and quote cells that hold the separator."
            )


def usual_width(rows: Sequence[Row]) -> int:
    """The number of cells in a row of the table. Lone cells above it are titles."""
    widths = [len(row.cells) for row in rows if not _is_remark(row)] or [1]
    if widths[-1] > 1:
        widths = [width for width in widths if width > 1]
    return Counter(reversed(widths)).most_common(1)[0][0]


def find_layout(source: str, head: Sequence[Row]) -> Layout:
    """Find the header, if any, and the first row of data among rows that are not empty."""
    if not head:
        raise DataError(f"{source} is empty.")
    rows = [Row(row.number, [clean(cell) for cell in row.cells]) for row in head[:_ROWS_JUDGED]]
    usual = usual_width(rows)
    body = [row for row in rows if len(row.cells) == usual]
    if not body:
        raise DataError(f"{source} has no rows of data.")
    used = [j for j in range(usual) if any(row.cells[j] for row in body[len(body) // 2 :])]
    width = max(_filled_width(row.cells) for row in head if len(row.cells) == usual)

    start, header = _find_start(rows, used or [0], usual)
    if header is None and start > 0:
        header = _header_of_other_width(source, rows[start - 1], rows[start:], width)
        start -= header is not None
    notes = [f"Skipped {counted(start, 'row')} above the table."] if start else []
    if header is None:
        notes.append(f"Found no header, so the columns are called column1 to column{width}.")
        return Layout(None, width, rows[start].number, tuple(notes))

    width = max(width, _filled_width(header))
    if len(rows) > start + 2 and _continues_header(rows[start + 1].cells, rows[start + 2 :], usual):
        start += 1
        if len(set(rows[start].cells)) == len(header) > len(set(header)):
            header = rows[start].cells
        notes.append(f"Took row {rows[start].number} for a second row of the header.")
    names = [re.sub(r"^# +", "", header[0]), *header[1:], *[""] * width][:width]
    first_row = rows[start + 1].number if len(rows) > start + 1 else rows[start].number + 1
    return Layout(tuple(names), width, first_row, tuple(notes))


class _Evidence:
    """How a row compares with the rows below it."""

    def __init__(self, cells: Sequence[str], below: Sequence[Row], width: int) -> None:
        # Of the cells above columns of numbers:
        self.words = 0
        self.numbers: list[float] = []
        self.out_of_range = 0
        self.wholes_above_fractions = 0
        # Of the cells above columns of text:
        self.recurring = 0
        self.new = 0
        self.new_among_categories = 0
        columns = zip(*(row.cells for row in below if len(row.cells) == width), strict=True)
        for cell, column in zip(cells, columns, strict=False):
            present = [value for value in column if value not in MISSING]
            if cell not in MISSING and present:
                self._weigh(cell, present)

    def _weigh(self, cell: str, column: Sequence[str]) -> None:
        # Above plain numbers, 10% or 8:00 is a name.
        plain = all(any_number(value) == any_amount(value) for value in column[:5])
        read = any_number if plain else any_amount
        numbers = [x for x in map(float if are_plain(column) else read, column) if x is not None]
        if not numbers or 2 * len(numbers) < len(column) - sum(map(marks_no_number, column)):
            self.recurring += cell in column
            self.new += cell not in column
            self.new_among_categories += cell not in column and len(column) >= 5 * len(set(column))
        elif (value := read(cell)) is None:
            self.words += not (marks_no_number(cell) and (cell in column or not cell.isalpha()))
        else:
            self.numbers.append(value)
            self.out_of_range += not min(numbers) <= value <= max(numbers)
            self.wholes_above_fractions += cell.isdigit() and sum(x % 1 > 0 for x in numbers) > 4


def _find_start(
    rows: Sequence[Row], used: Sequence[int], width: int
) -> tuple[int, list[str] | None]:
    """The index of the table's first row, and its cells if it is a header."""

    def filled(row: Row) -> int:
        return sum(j < len(row.cells) and bool(row.cells[j]) for j in used)

    def aligned(row: Row) -> bool:
        if len(row.cells) != width and _is_remark(row):
            return False
        return len(row.cells) > used[-1] and _filled_width(row.cells) <= width

    def fits(row: Row) -> bool:
        # pandas and R leave the first name empty, above the row ids.
        return aligned(row) and filled(row) >= len(used) - (
            len(used) > 2 and not row.cells[used[0]]
        )

    # The first row without gaps is the header or a row of data; titles have gaps.
    full = next((i for i, row in enumerate(rows) if fits(row)), len(rows) - 1)
    for i, row in enumerate(rows[: full + 1]):
        if not aligned(row) or (i < full and 2 * filled(row) <= len(used)):
            continue
        if not _is_header(row.cells, rows[i + 1 :], width):
            break
        next_is_data = i < full and not _is_header(rows[i + 1].cells, rows[i + 2 :], width)
        if i == full or next_is_data:
            return i, row.cells
    for i, row in enumerate(rows[:full]):
        if aligned(row):
            evidence = _Evidence(row.cells, rows[full:], width)
            if evidence.words and evidence.words + evidence.new > 1 and not evidence.numbers:
                return i, row.cells
            if evidence.numbers or evidence.recurring or MISSING.issuperset(row.cells):
                return i, None
    return full, None


def _is_header(cells: Sequence[str], below: Sequence[Row], width: int) -> bool:
    if not below:
        return all(any_number(cell) is None for cell in cells)
    evidence = _Evidence(cells, below, width)
    numbers = evidence.numbers
    if not numbers:
        if evidence.words:
            return evidence.words + evidence.new > evidence.recurring
        return evidence.new > evidence.recurring
    if evidence.recurring:
        return False
    if evidence.words > len(numbers):
        return True
    # Numbers can be names too: 0, 1, 2 from pandas, or years, or wavelengths.
    labelled = bool(evidence.words or evidence.new_among_categories)
    counting = len(numbers) > 1 and numbers == list(range(len(numbers)))
    if counting and (labelled or not cells[0] or evidence.wholes_above_fractions > 1):
        return True
    steps = [b - a for a, b in pairwise(numbers)]
    ordered = all(step > 0 for step in steps) or all(step < 0 for step in steps)
    enough = evidence.words or len(numbers) > 2
    return bool(labelled and ordered and enough and evidence.out_of_range > 0.75 * len(numbers))


def _continues_header(cells: Sequence[str], below: Sequence[Row], width: int) -> bool:
    """Whether this is a row of units, or of names under a row of group names."""
    if any(cell[:1].isdigit() for cell in cells) or not any(map(str.isalpha, "".join(cells))):
        return False
    evidence = _Evidence(cells, below, width)
    return not evidence.numbers and not evidence.recurring and evidence.words > 1


def _header_of_other_width(
    source: str, above: Row, body: Sequence[Row], width: int
) -> list[str] | None:
    """The header that `above` is, or None for a title. A misfit must not pass for a title."""
    names = above.cells[: _filled_width(above.cells)]
    if _is_remark(above):
        # NumPy writes its header as a comment.
        return names[1:] if names[0] == "#" and len(names) == width + 1 else None
    if sum(map(bool, names)) < 2 and all(any_number(name) is None for name in names):
        adjoins = len(above.cells) == 1 and above.number + 1 == body[0].number
        if adjoins and width == 2 and all("".join(row.cells).lstrip("-").isdigit() for row in body):
            raise DataError(
                f"{source}: {quoted(names[0])} may name one column with decimal commas, or be a "
                "title above two columns. Use decimal points, or name both columns."
            )
        return None
    if all(any_number(name) is None for name in names):
        first = [row.cells[0] for row in body]
        is_row_id = all(any_number(c) in (None, i) for i, c in enumerate(first, 1))
        if len(names) == width - 1 and is_row_id and len(set(first)) == len(first):
            return ["", *names]  # R's write.table gives the row ids no name.
    raise DataError(
        f"{source}, row {above.number} (it starts with {quoted(names[0])}) has "
        f"{counted(len(names), 'cell')}, but the rows below it have {width}. Give each row a cell "
        "for each column, and quote cells that hold the separator. Delete the row if it is a title."
    )


def _filled_width(cells: Sequence[str]) -> int:
    return next((j for j in range(len(cells), 0, -1) if cells[j - 1].strip()), 0)


def _is_remark(row: Row) -> bool:
    return row.cells[0].startswith(("# ", "##", "```")) or row.cells[0] == "#"
