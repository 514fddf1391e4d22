import pytest

from prspec.data import delimited


@pytest.fixture
def file(tmp_path):
    """Write text to a file, byte for byte."""

    def write(text, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(text.encode())
        return path

    return write


@pytest.fixture(params=["short", "long"])
def either_reader(request, monkeypatch):
    """Run once with the reader of short files, and once with DuckDB for all past the sixth row."""
    if request.param == "long":
        monkeypatch.setattr(delimited, "HEAD_ROWS", 6)
        monkeypatch.setattr(delimited, "HEAD_CELLS", 0)
