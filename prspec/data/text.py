"""A text file as plain UTF-8, which is all that the readers take."""

import bz2
import codecs
import gzip
import io
import lzma
import math
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from prspec.errors import DataError
from prspec.files import scratch_folder, writing

PACKED = (".gz", ".xz", ".bz2")
_UNPACKERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
}
#: In order of preference. A few accents in a table are too little to tell code pages apart.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
_BLOCK_BYTES = 1 << 16


def plain_suffix(path: Path) -> str:
    """`.csv` for `a.csv.gz` too."""
    return (path.with_suffix("") if path.suffix.lower() in PACKED else path).suffix.lower()


class TextFile:
    """A file that is compressed or in another encoding gets a copy, which lasts as long as this."""

    def __init__(self, source: Path, encoding: str | None = None) -> None:
        self._source, self.name, self.path = source, str(source), source
        with source.open("rb") as stream:
            start = stream.read(8)
        self._open = next((f for sign, f in _UNPACKERS.items() if start.startswith(sign)), open)
        try:
            self._encoding = codecs.lookup(encoding or self._detected()).name
            is_utf8 = self._encoding in ("utf-8", "utf-8-sig")
            if self._open is not open or not is_utf8:
                self._copy()
        except LookupError:
            raise DataError(f"--encoding takes a name such as cp1250, not `{encoding}`.") from None
        except UnicodeError as error:
            raise self._undecodable() from error
        except (EOFError, zlib.error, lzma.LZMAError) as error:
            raise DataError(f"{source} is cut short or damaged: {error}.") from error
        guess = f"Read {source.name} as {self._encoding}; --encoding names another encoding."
        self.notes = () if encoding or is_utf8 else (guess,)

    def _detected(self) -> str:
        """From the first block that is not ASCII, since the only accent may come late."""
        with self._open(self._source, "rb") as stream:
            while (block := stream.read(_BLOCK_BYTES)).isascii():
                if not block:
                    return "utf-8"
            while not block[-2:].isascii() and (rest := stream.read(4)):  # of a character
                block += rest
        from charset_normalizer import from_bytes

        found = from_bytes(block, steps=1, threshold=math.inf, cp_isolation=_ENCODINGS)
        return min((match.encoding for match in found), key=_ENCODINGS.index, default="utf-8")

    def _copy(self) -> None:
        folder = tempfile.mkdtemp(prefix="prspec-", dir=scratch_folder())
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.path = Path(folder, "text")
        with (
            io.TextIOWrapper(self._open(self._source, "rb"), self._encoding, newline="") as text,
            writing(self.path),
            self.path.open("w", encoding="utf-8", newline="") as copy,
        ):
            shutil.copyfileobj(text, copy)

    def lines(self, part: bytes | None = None) -> Iterator[str]:
        """Those of the whole, or of a part of it."""
        content = self.path.open("rb") if part is None else io.BytesIO(part)
        try:
            with io.TextIOWrapper(content, "utf-8-sig") as text:
                yield from text
        except UnicodeError as error:
            raise self._undecodable() from error

    def _undecodable(self) -> DataError:
        return DataError(
            f"{self.name} is not {self._encoding} text. If it is text, name its encoding with "
            "--encoding."
        )
