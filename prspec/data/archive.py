"""The container: an uncompressed ZIP file of `model.json` and NumPy arrays.

ZIP brings a checksum for each member. With no compression, reading a file cannot take much more
memory than its size.
"""

import io
import math
import zipfile
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from prspec.arrays import Vector

MANIFEST = "model.json"
_SUFFIX = ".npy"
#: Booleans, numbers, text, bytes and times: all but objects and records.
_KINDS = "biufUSMm"
_SIGNATURE = b"PK\x03\x04"
_LOCAL_HEADER_BYTES = 30


def pack(manifest: bytes, arrays: Mapping[str, ArrayLike]) -> bytes:
    """The same content gives the same bytes: members carry no time."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), manifest)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name + _SUFFIX), "w", force_zip64=True) as member:
                npy.write_array(member, np.array(array, order="C", copy=None), (1, 0), False)
    return buffer.getvalue()


def starts_like_one(stream: BinaryIO) -> bool:
    """Tells a model file that was cut short from a file that never was one."""
    start = stream.read(_LOCAL_HEADER_BYTES + len(MANIFEST))
    return start.startswith(_SIGNATURE) and start.endswith(MANIFEST.encode())


def members(stream: BinaryIO) -> dict[str, bytes]:
    """Each member's bytes. Raises ValueError if the archive is unsound."""
    size = stream.seek(0, io.SEEK_END)
    try:
        with zipfile.ZipFile(stream) as archive:
            entries = archive.infolist()
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
                raise ValueError("it has compressed parts, which prspec never writes")
            if sum(max(entry.file_size, entry.compress_size) for entry in entries) > size:
                raise ValueError("its parts claim to be larger than the file")
            return {entry.filename: archive.read(entry) for entry in entries}
    except (zipfile.BadZipFile, EOFError, OSError, RuntimeError, OverflowError) as error:
        raise ValueError(f"it is cut short or altered ({error})") from None


def arrays_in(parts: Mapping[str, bytes]) -> dict[str, Vector]:
    return {
        name.removesuffix(_SUFFIX): _array(name, content)
        for name, content in parts.items()
        if name.endswith(_SUFFIX)
    }


def _array(name: str, content: bytes) -> Vector:
    """`numpy.load` would allocate whatever the header claims before it looks at the data."""
    stream = io.BytesIO(content)
    try:
        npy.read_magic(stream)
        shape, fortran_order, dtype = npy.read_array_header_1_0(stream)
    except Exception:  # NumPy lets the errors of Python's tokenizer and parser through
        raise ValueError(f"{name} is not a NumPy array") from None
    if dtype.kind not in _KINDS or not dtype.itemsize:
        raise ValueError(f"{name} holds neither numbers nor text")
    data = memoryview(content)[stream.tell() :]
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(data):
        raise ValueError(f"{name} does not have the size that its header states")
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")
    return array.astype(dtype.newbyteorder("="), order="C")
