"""The user's cache folder. Entries are named by the hash of all that they depend on."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from filelock import FileLock

from prspec.files import cache_folder, write_atomically

_PACKAGE = Path(__file__).resolve().parent.parent
_COPY = "__cached_copy__"


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


@cache
def fingerprint(*packages: str) -> str:
    """A hash of prspec's own source in `packages`: a version number would miss an edit."""
    files = sorted(file for package in packages for file in (_PACKAGE / package).rglob("*.py"))
    return digest(*(file.read_text(encoding="utf-8") for file in files))


@cache
def lock(place: Path) -> FileLock:
    return FileLock(place / "lock")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lock.cache_clear)


def remembered(place: Path, key: str, compute: Callable[[], Any]) -> Any:
    """The JSON value stored under `key`. A missing or damaged one is computed and stored."""
    path = place / f"{key}.json"

    def stored() -> Any:
        try:
            checksum, _, text = path.read_text(encoding="utf-8").partition("\n")
        except (OSError, UnicodeDecodeError):
            return None
        return json.loads(text) if checksum == digest(key, text) else None

    if (value := stored()) is not None:
        return value
    with lock(place):
        if (value := stored()) is None:
            text = json.dumps(value := compute())
            write_atomically(path, f"{digest(key, text)}\n{text}".encode())
    return value


def _stored_copy(code: str, name: str, namespace: Mapping[str, Any]) -> Path:
    """The file for a module's text, in a folder named after all that its machine code holds.

    That includes the compiled functions in `namespace`, whose own files are named in this way.
    """
    callees = (value.py_func for value in namespace.values() if hasattr(value, "py_func"))
    files = sorted({Path(callee.__code__.co_filename).parent.name for callee in callees})
    path = (
        cache_folder("kernels", digest(code, name, fingerprint("kernels/support"), *files))
        / "kernels.py"
    )
    if not path.is_file() or path.read_bytes() != code.encode():
        with lock(path.parent):
            write_atomically(path, code.encode())
    return path


def copy_of_module(namespace: dict[str, Any]) -> Path:
    """The file beside which Numba is to keep what it compiles of the module with these globals."""
    if _COPY not in namespace:
        code = Path(namespace["__file__"]).read_text(encoding="utf-8")
        namespace[_COPY] = _stored_copy(code, namespace["__name__"], namespace)
    copy: Path = namespace[_COPY]
    return copy


def load_code(code: str, callees: Mapping[str, Any] = {}) -> ModuleType:
    """Run a module's text, which may use `callees`. The file is there only for Numba to find."""
    path = _stored_copy(code, "", callees)
    name = f"prspec_kernels_{path.parent.name}"
    if name not in sys.modules:
        module = ModuleType(name)
        vars(module).update(callees, __file__=str(path), **{_COPY: path})
        exec(compile(code, str(path), "exec"), vars(module))
        sys.modules.setdefault(name, module)
    return sys.modules[name]
