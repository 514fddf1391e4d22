"""Which files a source stands for, and whether it is too large to read whole."""

import re
from pathlib import Path

from prspec.data.delimited import detect_format
from prspec.data.readers import kind_of, kind_of_text
from prspec.data.text import PACKED, TextFile, plain_suffix
from prspec.errors import DataError

#: Reading so many numbers at once stays well under 1 GB. A cell of text counts as several.
MOST_CELLS, _TEXT_COST = 12_000_000, 5
_MOST_BYTES = 256 << 20
DATA_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq")


def files_of(source: str) -> list[Path]:
    """A folder's data files, with part.2 before part.10. Names such as _SUCCESS are no data."""
    folder = Path(source)
    if not folder.is_dir():
        return [folder]
    entries = [path for path in folder.iterdir() if not path.name.startswith((".", "_"))]
    for path in entries:
        packed = {*map(str.lower, path.suffixes[:-1])} & {*DATA_SUFFIXES}
        if path.is_dir() or (packed and plain_suffix(path) not in DATA_SUFFIXES):
            raise DataError(
                f"{source} holds {path.name}, whose rows would be missed: only the CSV, TSV and "
                "Parquet files directly in a folder are read. Move it, or unpack it."
            )
    files = [path for path in entries if plain_suffix(path) in DATA_SUFFIXES]
    if twice := {*files} & {path.with_suffix("") for path in files}:
        raise DataError(f"{source} holds {min(twice).name} both packed and unpacked. Move one.")
    if not files:
        raise DataError(f"{source} is a folder without any .csv, .tsv or .parquet file.")
    return sorted(files, key=lambda p: (re.sub(r"\d+", lambda n: n[0].zfill(30), p.name), p.name))


def typical_line(path: Path) -> float:
    """In bytes, from the start of the file."""
    with path.open("rb") as file:
        head = file.read(1 << 20)
    return len(head) / max(head.count(b"\n"), head.count(b"\r"), 1)


def is_large(source: str, encoding: str | None) -> bool:
    """Whether a source should be streamed. A small file is not even opened twice."""
    path = Path(source)
    if source.startswith("sample:") or not path.is_file():
        return path.is_dir()
    size, kind = path.stat().st_size, kind_of(path)
    if kind == "parquet":
        from prspec.data.bulk import parquet_shape

        rows, width, texts = parquet_shape(path)
    elif kind == "text" and (size * _TEXT_COST > MOST_CELLS or path.suffix.lower() in PACKED):
        if kind_of_text(file := TextFile(path, encoding)) != "csv":
            return False
        size, form = file.path.stat().st_size, detect_format(file)
        rows, width = int(size / typical_line(file.path)), form.layout.width
        texts = width - len(form.number_columns)
    else:
        return False
    return size > _MOST_BYTES or rows * (width + _TEXT_COST * (texts + 1)) > MOST_CELLS
