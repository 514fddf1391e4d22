"""Choose the reader for a source."""

from dataclasses import replace
from pathlib import Path

from prspec.data.arff import read_arff
from prspec.data.arrays import read_arrays
from prspec.data.delimited import read_delimited
from prspec.data.libsvm import looks_like_libsvm, read_libsvm
from prspec.data.samples import SAMPLE_NAMES, read_sample
from prspec.data.table import KeepText, Table
from prspec.data.text import TextFile, plain_suffix
from prspec.data.workbook import read_workbook
from prspec.errors import DataError, did_you_mean

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_NOT_READ = {
    suffix: name
    for name, suffixes in {
        "Stata": ".dta",
        "SPSS": ".sav .zsav .por",
        "SAS": ".sas7bdat .xpt",
        "R": ".rds .rda .rdata",
        "MATLAB": ".mat",
        "HDF5": ".h5 .hdf5",
        "Arrow": ".feather .arrow",
        "pickle": ".pkl .pickle",
        "database": ".db .sqlite .duckdb",
        "JSON": ".json .jsonl .ndjson",
        "markup": ".xml .html .htm",
        "archive": ".zip .7z .tar .tgz .zst",
    }.items()
    for suffix in suffixes.split()
}
_WHAT_IS_READ = "Save the table as CSV, Parquet, xlsx, ARFF, LIBSVM or NumPy."


def read_table(
    source: str | Path, *, keep_text: KeepText = lambda origin: (), encoding: str | None = None
) -> Table:
    """Read a data file or `sample:NAME`. A column is only interpreted, or faulted, when used."""
    if isinstance(source, str) and source.startswith("sample:"):
        table = read_sample(source.removeprefix("sample:"))
    else:
        try:
            table = _read_file(Path(source), keep_text, encoding)
        except OSError as error:
            raise DataError(f"{source} cannot be read: {error.strerror or error}.") from error
    if table.sparse is not None:  # its only column is text already
        return table
    texts = {name: table.text(name) for name in keep_text(table.origin)}
    return replace(table, columns={**table.columns, **texts})


def _read_file(path: Path, keep_text: KeepText, encoding: str | None) -> Table:
    match kind_of(path):
        case "parquet":
            from prspec.data.bulk import read_parquet

            return read_parquet(path, keep_text)
        case "arrays":
            return read_arrays(path)
        case "workbook":
            return read_workbook(path)
    match kind_of_text(file := TextFile(path, encoding)):
        case "arff":
            return read_arff(file)
        case "libsvm":
            return read_libsvm(file)
    return read_delimited(file, keep_text)


def kind_of(path: Path) -> str:
    if not path.exists():
        hint = did_you_mean(path.name, (other.name for other in path.parent.glob("*")))
        if str(path) in SAMPLE_NAMES:
            hint = f"Did you mean `sample:{path}`?"
        raise DataError(f"There is no file {path}. {hint}".strip())
    if not path.is_file():
        raise DataError(f"{path} is a folder or a pipe. Give a file.")
    with path.open("rb") as stream:
        start = stream.read(6)
    if not start:
        raise DataError(f"{path} is empty.")
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq") or start.startswith(b"PAR1\x15"):
        return "parquet"
    if suffix in (".npy", ".npz") or start == b"\x93NUMPY":
        return "arrays"
    if suffix in _WORKBOOKS:
        return "workbook"
    if name := _NOT_READ.get(suffix := plain_suffix(path)):
        raise DataError(f"{path}: prspec does not read {name} files ({suffix}). {_WHAT_IS_READ}")
    return "text"


def kind_of_text(file: TextFile) -> str:
    first, suffix = next(file.lines(), "").lstrip(), plain_suffix(Path(file.name))
    if "\0" in first.strip("\0\n"):
        raise DataError(
            f"{file.name} is a binary file of a format that prspec does not read. {_WHAT_IS_READ} "
            "If it is text, name its encoding with --encoding."
        )
    if suffix == ".arff" or first.lower().startswith("@relation"):
        return "arff"
    if suffix in (".libsvm", ".svm", ".svmlight") or (
        suffix not in (".csv", ".tsv") and looks_like_libsvm(file)
    ):
        return "libsvm"
    return "csv"
