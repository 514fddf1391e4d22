"""Reading through DuckDB: Parquet, and CSV files too long to read cell by cell."""

import csv
import glob
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from prspec.data.cells import NO_NUMBER, DecimalMark
from prspec.data.layout import Dialect, Layout, Row
from prspec.data.table import Column, KeepText, Origin, Table, Text, column_names
from prspec.errors import DataError
from prspec.files import writing

_NUMBER_TYPES = ("INT", "FLOAT", "DOUBLE")
# The format is given in full: DuckDB's own guesses take titles and decimal commas for text.
_CSV = """read_csv(
    $path, auto_detect = false, header = false, hive_partitioning = false, compression = 'none',
    delim = $separator, quote = $quote, escape = $quote, skip = $skip, columns = $columns)"""
_PARQUET = "read_parquet($path, hive_partitioning = false)"
_MISSING = ", ".join(f"'{word}'" for word in sorted(NO_NUMBER))
#: DuckDB reads 2023_01 and +-1 as numbers.
_NOT_IN_NUMBERS = "_", "+-"


def connect() -> duckdb.DuckDBPyConnection:
    """A private database that fetches no extensions, prints nothing and leaves no files."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
        }
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


@contextmanager
def _parquet(path: Path) -> Iterator[tuple[Callable[[str], duckdb.DuckDBPyConnection], list[Any]]]:
    """A way to query the file, and the name and type of each of its columns."""
    try:
        with connect() as connection:
            run = partial(connection.execute, parameters={"path": _literal_path(path)})
            yield run, [field[:2] for field in run(f"DESCRIBE FROM {_PARQUET}").fetchall()]
    except duckdb.Error as error:
        raise DataError(f"{path} cannot be read as Parquet: {_first_line(error)}") from error


def parquet_shape(path: Path) -> tuple[int, int, int]:
    """The numbers of rows, of columns, and of columns that are not numbers."""
    with _parquet(path) as (run, schema):
        ((count,),) = run(f"SELECT count(*) FROM {_PARQUET}").fetchall()
    return count, len(schema), sum(not _is_number_type(kind) for _, kind in schema)


def read_parquet(path: Path, keep_text: KeepText, rows: range | None = None) -> Table:
    scan, first = _PARQUET, rows.start if rows else 0
    with _parquet(path) as (run, schema):
        names = column_names([name for name, _ in schema], len(schema))
        stored = run("SELECT value FROM parquet_kv_metadata($path) WHERE key = 'pandas'").fetchall()
        origin = Origin(names, has_header=True, index=_index_among(names, stored))
        origin = replace(origin, units=_durations_among(names, stored))
        as_text = keep_text(origin)
        selected = [
            f"#{j}::DOUBLE AS c{j}"
            if name not in as_text and _is_number_type(kind)
            else f"coalesce(#{j}::VARCHAR, '') AS c{j}"
            for j, (name, (_, kind)) in enumerate(zip(names, schema, strict=True), 1)
        ]
        if rows and any(name.lower() == "file_row_number" for name, _ in schema):
            scan += f" LIMIT {len(rows)} OFFSET {first}"  # the name hides DuckDB's own column
        elif rows:  # the reader then skips whole row groups
            scan = scan.replace("false)", "false, file_row_number = true)")
            scan += f" WHERE file_row_number BETWEEN {first} AND {rows[-1]}"
        arrays = run(f"SELECT {', '.join(selected)} FROM {scan}").fetchnumpy()
    columns = [_column(array) for array in arrays.values()]
    table = Table.of(str(path), names, columns, row_number=lambda place: first + place + 1)
    return replace(table, origin=origin)


def _index_among(names: Sequence[str], metadata: list[tuple[bytes]]) -> tuple[str, ...]:
    """Tools that rewrite a file keep the index's column, and drop the metadata that names it."""
    index = [name for name in names if name.startswith(("__index_level_", "__null_dask_index__"))]
    with suppress(LookupError, ValueError, TypeError):
        index += json.loads(metadata[0][0])["index_columns"]
    return tuple(name for name in names if name in index)


def _durations_among(
    names: Sequence[str], metadata: list[tuple[bytes]]
) -> tuple[tuple[str, str], ...]:
    """Parquet holds a duration as a count of ticks, whose length only pandas' metadata give."""
    kinds: dict[str, str] = {}
    with suppress(LookupError, ValueError, TypeError):
        kinds = {c["name"]: str(c["numpy_type"]) for c in json.loads(metadata[0][0])["columns"]}
    return tuple(
        (name, kinds[name]) for name in names if kinds.get(name, "").startswith("timedelta")
    )


def read_csv_columns(
    path: Path,
    *,
    dialect: Dialect,
    layout: Layout,
    decimal_mark: DecimalMark,
    numbers: set[int],
    rows: Callable[[], Iterable[Row]],
) -> list[Column]:
    """The columns of `rows()`, read straight from the file where that is sure to be the same."""
    skip = layout.first_row - 1
    with path.open(encoding="utf-8", errors="replace") as stream:
        # DuckDB skips records, not lines, so a name with a line break would cost a row of data.
        skips_whole_records = all(
            line.count(dialect.quote) % 2 == 0 for line in islice(stream, skip)
        )
    if dialect.separator != " " and skips_whole_records:
        try:
            columns = _read_csv(path, dialect, skip, layout.width, decimal_mark, numbers)
            if not _needs_tidying(columns, dialect.quote):
                return columns
        except duckdb.Error:
            pass  # The pass below mends the fault, or names its row.
    with tempfile.TemporaryDirectory(prefix="prspec-") as folder:
        tidy = Path(folder, "tidy.csv")
        with writing(tidy), tidy.open("w", encoding="utf-8", newline="") as stream:
            writer = csv.writer(stream, delimiter=";", lineterminator="\n")
            writer.writerows(map(str.strip, row.cells) for row in rows())
        try:
            return _read_csv(tidy, Dialect(";", '"'), 0, layout.width, decimal_mark, numbers)
        except duckdb.Error as error:
            raise DataError(f"{path} cannot be read: {_first_line(error)}") from error


def _read_csv(
    path: Path,
    dialect: Dialect,
    skip: int,
    width: int,
    mark: DecimalMark,
    numbers: set[int],
) -> list[Column]:
    parameters = {
        "path": _literal_path(path),
        "separator": dialect.separator,
        "quote": dialect.quote,
        "skip": skip,
        "columns": {f"c{j}": "VARCHAR" for j in range(width)},
    }

    def run(selected: dict[int, str]) -> dict[str, Any]:
        fields = ", ".join(f"{expression} AS r{j}" for j, expression in selected.items())
        with connect() as connection:
            return connection.execute(f"SELECT {fields} FROM {_CSV}", parameters).fetchnumpy()

    strays = _strays_in(path, skip)

    def digits(j: int) -> str:
        cell = f"c{j}" if mark == "." else f"translate(c{j}, ',.', '.,')"
        for stray in strays:
            cell = f"CASE WHEN contains(c{j}, '{stray}') THEN 'word' ELSE {cell} END"
        return cell

    def number_or_missing(j: int, cast: str) -> str:
        # Not the reader's `nullstr`, which would also erase NA from columns of text.
        is_missing = f"c{j} IS NULL OR lower(trim(c{j})) IN ({_MISSING})"
        rest = f"CASE WHEN {is_missing} THEN 'nan'::DOUBLE ELSE {cast}({digits(j)} AS DOUBLE) END"
        return f"coalesce(TRY_CAST({digits(j)} AS DOUBLE), {rest})"

    def read(doubles: dict[int, str]) -> list[Column]:
        arrays = run({j: doubles.get(j, f"c{j}") for j in range(width)})
        return [_column(array) for array in arrays.values()]

    # The simplest query comes first, since planning the others takes seconds on wide tables.
    with suppress(duckdb.ConversionException):
        return read({j: f"({digits(j)})::DOUBLE" for j in numbers})
    with suppress(duckdb.ConversionException):
        return read({j: number_or_missing(j, "CAST") for j in numbers})
    # Some columns hold more than plain numbers further down. Only those become text.
    plain = run({j: f"bool_and({number_or_missing(j, 'TRY_CAST')} IS NOT NULL)" for j in numbers})
    return read({j: number_or_missing(j, "CAST") for j in numbers if plain[f"r{j}"][0]})


def _strays_in(path: Path, skip: int) -> set[str]:
    """Looking for them in the file's bytes costs far less than in each cell."""
    found = set[str]()
    with path.open("rb") as file:
        block = file.read(1 << 20)
        block = block.split(b"\n", skip)[-1] + file.readline(1 << 20)
        while block:
            found.update(s for s in _NOT_IN_NUMBERS if ord(s[0]) in block and s.encode() in block)
            block = file.read(1 << 20) + file.readline(1 << 20)
    return found


def _needs_tidying(columns: Sequence[Column], quote: str) -> bool:
    """Whether DuckDB may have kept rows of bare separators, or the quotes of padded cells."""
    blank: Any = True
    for column in columns:
        if isinstance(column, Text) and any(value.startswith(quote) for value in column.values):
            return True
        blank = blank & (column.among({""}) if isinstance(column, Text) else np.isnan(column))
    return bool(np.any(blank))


def _column(array: Any) -> Column:
    if array.dtype == np.float64:
        return np.asarray(np.ma.filled(array, np.nan), np.float64)
    return Text.of(np.ma.filled(array, "").tolist())


def _is_number_type(kind: str) -> bool:
    is_scalar = not kind.endswith("]")
    return is_scalar and (
        kind.startswith("DECIMAL") or kind.removesuffix("EGER").endswith(_NUMBER_TYPES)
    )


def _literal_path(path: Path) -> str:
    """DuckDB would expand `*` and `[1]` in a name, and treat `s3:` as an address."""
    return glob.escape(str(path.resolve()))


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
