"""The user's cache folder. Entries are named by the hash of all that they depend on."""

import hashlib
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from filelock import FileLock

from prspec.files import cache_folder, cache_root, write_atomically

root, folder = cache_root, cache_folder
_PACKAGE = Path(__file__).resolve().parent.parent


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


def load_code(code: str) -> ModuleType:
    """Run a module's text, so that Numba keeps what it compiles in the cache.

    The module is compiled from `code` itself. The file is there only for Numba to find.
    """
    name = f"prspec_kernels_{digest(code)}"
    place = folder("kernels", digest(code))
    path = place / "kernels.py"
    with lock(place):
        if name in sys.modules:
            return sys.modules[name]
        if not path.is_file() or path.read_bytes() != code.encode():
            write_atomically(path, code.encode())
        module = ModuleType(name)
        module.__file__ = str(path)
        exec(compile(code, str(path), "exec"), module.__dict__)
        for function in vars(module).values():
            if hasattr(function, "py_func"):
                function.compile = _guarded(function, place)
        sys.modules[name] = module
    return module


def _guarded(function: Any, place: Path) -> Callable[[Any], Any]:
    """Numba's cache is neither safe across processes nor proof against a truncated file."""
    unguarded = function.compile

    @wraps(unguarded)
    def compile_signature(signature: Any) -> Any:
        with lock(place):
            try:
                return unguarded(signature)
            except Exception:
                stale = [*Path(function.stats.cache_path or place).glob("*.nb[ic]")]
                if not stale:
                    raise
                for file in stale:
                    file.unlink(missing_ok=True)
                return unguarded(signature)

    return compile_signature


@cache
def native(name: str) -> ModuleType:
    """One of prspec's own Numba modules, by its dotted name, cached like a generated one."""
    found = importlib.util.find_spec(name)
    assert found is not None and found.origin is not None
    return load_code(Path(found.origin).read_text(encoding="utf-8"))
