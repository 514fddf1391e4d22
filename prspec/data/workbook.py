"""Spreadsheet workbooks."""

from pathlib import Path

from prspec.data.cells import evident_decimal_mark, number_text
from prspec.data.layout import Row, data_rows, filled_rows, find_layout
from prspec.data.table import Table, Text
from prspec.errors import DataError
from prspec.extras import import_extra
from prspec.wording import listed, quoted


def read_workbook(path: Path) -> Table:
    """The table on the longest visible sheet: the others are usually notes or summaries."""
    calamine = import_extra("python_calamine", extra="xlsx", purpose=f"Reading {path.name}")
    try:
        with calamine.CalamineWorkbook.from_path(str(path)) as book:
            sheets = {
                sheet.name: book.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(
                    skip_empty_area=False, preserve_errors=True
                )
                for sheet in book.sheets_metadata
                if sheet.visible == calamine.SheetVisibleEnum.Visible
                and sheet.typ == calamine.SheetTypeEnum.WorkSheet
            }
    except calamine.CalamineError as error:
        raise DataError(f"{path} cannot be read as a workbook: {error}") from error
    lengths = {
        name: sum(any(c != "" for c in row) for row in rows) for name, rows in sheets.items()
    }
    if not any(lengths.values()):
        raise DataError(f"{path} is empty.")
    name = max(lengths, key=lengths.__getitem__)
    # Numbers stored as text follow their author's habit. True numbers are written to agree.
    mark = evident_decimal_mark(
        {c.strip() for row in sheets[name] for c in row if isinstance(c, str)}
    )
    rows = _rows(sheets[name], mark or ".")
    layout = find_layout(str(path), rows)
    body = list(data_rows(str(path), rows, layout))
    numbers = [row.number for row in body]
    notes = layout.notes
    if others := [other for other in sheets if other != name and lengths[other]]:
        notes = (f"Read the longest sheet, {quoted(name)}, and not {listed(others)}.", *notes)
    columns = [Text.of(cells) for cells in zip(*(row.cells for row in body), strict=True)]
    return Table.of(
        str(path),
        layout.header,
        columns,
        row_number=numbers.__getitem__,
        notes=notes,
        decimal_mark=mark,
    )


def _rows(sheet: list[list[object]], mark: str) -> list[Row]:
    """The rows that are not empty, without the empty columns to their left."""
    rows = list(
        filled_rows(Row(n, [_text(c, mark) for c in cells]) for n, cells in enumerate(sheet, 1))
    )
    margin = min((next(j for j, c in enumerate(row.cells) if c.strip()) for row in rows), default=0)
    return [Row(row.number, row.cells[margin:]) for row in rows]


def _text(cell: object, mark: str) -> str:
    if isinstance(cell, bool):
        return "TRUE" if cell else "FALSE"
    if isinstance(cell, float):
        return number_text(cell).replace(".", mark)
    return str(getattr(cell, "value", cell))  # An error cell holds its text, such as #DIV/0!.
