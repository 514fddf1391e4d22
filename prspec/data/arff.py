"""Weka's ARFF. SciPy's reader refuses columns of strings, and names no row in its errors."""

import re

from prspec.data.layout import Layout, Row, data_rows
from prspec.data.table import Table, Text
from prspec.data.text import TextFile
from prspec.errors import DataError

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_CELL = re.compile(rf"(?:^|,)\s*({_QUOTED}|[^,]*)")


def read_arff(file: TextFile) -> Table:
    lines = ((number, line.strip()) for number, line in enumerate(file.lines(), 1))
    lines = ((number, line) for number, line in lines if line and not line.startswith("%"))
    names, nominal = [], []
    for _, line in lines:
        if line.lower().startswith("@data"):
            break
        if attribute := _ATTRIBUTE.match(line):
            names.append(_unquoted(attribute[1]))
            nominal.append(attribute[2].startswith("{"))
    found = [Row(number, [*map(_unquoted, _CELL.findall(line))]) for number, line in lines]
    if any(row.cells[0].startswith("{") for row in found):
        raise DataError(f"{file.name} is sparse ARFF, which is not read. Save it as LIBSVM.")
    rows = list(data_rows(file.name, found, Layout(tuple(names), len(names), 1, ())))
    cells = zip(*(row.cells for row in rows), strict=True)
    return Table.of(
        file.name,
        names,
        [Text.of(column, is_nominal) for column, is_nominal in zip(cells, nominal, strict=False)],
        row_number=[row.number for row in rows].__getitem__,
        notes=file.notes,
        decimal_mark=".",
    )


def _unquoted(cell: str) -> str:
    is_quoted = cell.startswith(("'", '"')) and cell.endswith(cell[0])
    return re.sub(r"\\(.)", r"\1", cell[1:-1]) if is_quoted else cell
