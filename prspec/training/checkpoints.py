"""What a run has done so far, kept so that a later run can go on from there.

A checkpoint is an SQLite file of named values, and each write is one transaction. Values wait in
memory until a write is due, so a short run never touches the disk.
"""

import json
import logging
import math
import sqlite3
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from prspec.arrays import digest
from prspec.errors import DataError
from prspec.files import cache_folder, cache_root
from prspec.language import Spec

R = TypeVar("R")

_log = logging.getLogger("prspec")
EVERY_SECONDS = 10.0
_FORMAT = "prspec-checkpoint-1"
_MOST_WAITING_BYTES = 64 << 20
#: Writing may take this share of a run's time.
_WRITING_SHARE = 0.05
#: All that decides the weights, but for `epochs`, which only says where to stop.
_OPTIONS = (
    *("tol", "order", "batch_size", "multiclass", "class_weight", "holdout", "patience"),
    *("initial_weights", "seed", "average"),
)


class Checkpoint:
    """Use it as a context: it is written if the block is interrupted, and removed if that ends.

    With no `path` the file is in the cache folder, where `resume` finds it by what it was made for.
    """

    def __init__(
        self,
        path: str | Path | None = None,
        *,
        resume: bool = False,
        every: float = EVERY_SECONDS,
        tell: Callable[[str], None] = lambda sentence: None,
    ) -> None:
        if not 0 <= every < math.inf:
            raise DataError(f"the seconds between checkpoints must be 0 or more, not {every:g}")
        self.path = None if path is None else Path(path)
        self._named, self._resume, self._every, self._tell = path is not None, resume, every, tell
        self._lock = threading.RLock()
        self._waiting: dict[str, Callable[[], Any]] = {}
        self._waiting_bytes, self._failing = 0, False
        self._stored: set[str] = set()
        #: Gives what the run is made for. None until it begins.
        self._describe: Callable[[], dict[str, str]] | None = None
        self._spec_digest, self._epochs = "", 0
        self._began, self._due, self._planned = 0.0, math.inf, 0
        if self.path and (found := _about(self.path)) is None and resume:
            raise DataError(f"there is no checkpoint {self.path} to resume from")
        if self.path and found and not resume:
            raise DataError(
                f"{self.path} holds the progress of an earlier run. Resume it, or delete the file."
            )

    @classmethod
    def continued(cls, path: str | Path) -> "Checkpoint":
        """Resumes if the file holds any progress."""
        if not Path(path).resolve().parent.is_dir():
            raise DataError(f"{path} cannot be written: there is no folder {Path(path).parent}.")
        return cls(path, resume=_about(Path(path)) is not None, tell=_log.warning)

    def begin(self, spec: Spec, options: Mapping[str, Any], data: Callable[[], str]) -> None:
        """Say what the run is, once. `data` gives their hash, if that turns out to be needed."""
        if self._describe is not None:
            return
        self._describe = partial(_identity_of, spec, options, data)
        self._spec_digest, self._began = spec.digest, time.monotonic()
        self._epochs = int(options["epochs"] or getattr(getattr(spec, "update", None), "epochs", 0))
        if self._resume:
            self.path, about = self._to_resume()
            self._began, self._planned = self._began - about["seconds"], about["epochs"]
            with closing(_connect(self.path)) as file, _sound(self.path):
                self._stored = {key for (key,) in file.execute("SELECT key FROM entries")}
            self._tell(f"Resuming from {self.path}.")
        elif not self._named and self._alike():
            self._tell("Starting afresh. --resume would go on from an earlier run like this one.")
        self._due = time.monotonic() + self._every

    @cached_property
    def _identity(self) -> dict[str, Any]:
        assert self._describe is not None
        return self._describe()

    def _differences(self, about: Mapping[str, Any]) -> list[str]:
        return [name for name, value in self._identity.items() if about.get(name) != value]

    def _candidates(self, pattern: str = "*") -> list[tuple[Path, dict[str, Any]]]:
        if self._named:
            assert self.path is not None
            return [(self.path, about)] if (about := _about(self.path)) else []
        found = []
        for path in Path(cache_root(), "checkpoints").glob(f"{pattern}.checkpoint"):
            with suppress(DataError):  # another run's damaged file is no concern of this one
                found += [(path, about)] if (about := _about(path)) else []
        return found

    def _alike(self) -> list[tuple[Path, dict[str, Any]]]:
        same_spec = self._candidates(f"{self._spec_digest}-*")
        return [(path, about) for path, about in same_spec if not self._differences(about)]

    def _to_resume(self) -> tuple[Path, dict[str, Any]]:
        if alike := self._alike():
            return max(alike, key=lambda found: found[1]["seconds"])
        others = [(path, self._differences(about)) for path, about in self._candidates()]
        others = [other for other in others if self._named or {"spec", "data"} - {*other[1]}]
        if not others:
            raise DataError("there is no checkpoint of this spec and these data to resume from")
        path, names = min(others, key=lambda other: len(other[1]))
        words = {"spec": "another spec", "data": "other data", "constants": "other constants"}
        what = " and ".join(words.get(name, f"another `{name}`") for name in names)
        raise DataError(f"cannot resume: the checkpoint {path} was made with {what}.")

    def get(self, key: str) -> Any:
        """What the run that is being resumed stored under `key`, or None."""
        if key not in self._stored:
            return None
        assert self.path is not None
        with self._lock, closing(_connect(self.path)) as file, _sound(self.path):
            rows = file.execute("SELECT value FROM entries WHERE key = ?", [key]).fetchall()
            return _decoded(rows[0][0])

    def put(self, key: str, value: Callable[[], Any], size: int = 0) -> None:
        """`value` is called only if it is written, and must give the same whenever that is."""
        with self._lock:
            self._waiting[key] = value
            self._waiting_bytes += size
            if time.monotonic() >= self._due or self._waiting_bytes > _MOST_WAITING_BYTES:
                self.write()

    def write(self) -> None:
        with self._lock:
            if not self._waiting or self._describe is None:
                return
            start = time.monotonic()
            try:
                self._commit(start - self._began)
                self._failing = False
            except (OSError, sqlite3.Error) as error:  # a full disk must not cost the run itself
                if not self._failing:
                    self._tell(f"The checkpoint {self.path} cannot be written: {error}.")
                self._failing = True
            self._waiting, self._waiting_bytes = {}, 0
            spent = time.monotonic() - start
            pause = max(self._every, spent / _WRITING_SHARE) if self._every else 0
            self._due = time.monotonic() + pause

    def _commit(self, seconds: float) -> None:
        epochs = max(self._epochs, self._planned)
        about = {**self._identity, "format": _FORMAT, "epochs": epochs, "seconds": seconds}
        if self.path is None:
            name = f"{about['spec']}-{uuid.uuid4().hex[:8]}.checkpoint"
            self.path = cache_folder("checkpoints") / name
        self.path.touch(0o600)
        with closing(_connect(self.path)) as file:
            file.execute("BEGIN IMMEDIATE")
            file.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB)")
            insert = "INSERT OR REPLACE INTO entries VALUES (?, ?)"
            file.executemany(insert, ((k, _encoded(v())) for k, v in self._waiting.items()))
            file.execute(insert, ["about", json.dumps(about)])
            file.execute("COMMIT")

    def __enter__(self) -> "Journal":
        return Journal(self)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._describe is None:
            return
        if kind is None:
            # A run that was cut short by a lower `epochs` leaves the longer one its progress.
            for path, about in self._alike():
                if about["epochs"] <= self._epochs:
                    path.unlink(missing_ok=True)
            return
        if not issubclass(kind, Exception) or self._on_disk:
            self.write()
        if self._on_disk:
            self._tell(f"The progress so far is kept in {self.path}.")
            self._tell("To go on, repeat the command with --resume, or the call as it was.")

    @property
    def _on_disk(self) -> bool:
        return self.path is not None and self.path.exists() and self.path.stat().st_size > 0


@dataclass(frozen=True)
class Journal:
    """The part of a checkpoint that belongs to one fit, or to one vector of weights in it."""

    checkpoint: Checkpoint
    scope: str = ""

    def within(self, *names: Any) -> "Journal":
        return Journal(self.checkpoint, digest(self.scope, *names))

    def remembered(self, compute: Callable[[], R], *inputs: Any) -> R:
        """What `compute` gave for these inputs before the interruption, or gives now.

        A solver that is deterministic thus retraces its steps without reading the data. The
        result must be plain data, and tuples come back as lists.
        """
        key = digest(self.scope, *inputs)
        result: list[R] = self.checkpoint.get(key)
        if result is None:
            result = [compute()]
            copy = deepcopy(result)
            self.checkpoint.put(key, lambda: copy, _size(copy))
        return result[0]

    def mark(self, position: Callable[[], Any]) -> None:
        """Replace the place from which this part of the run would go on."""
        self.checkpoint.put(self.scope, position)

    def marked(self) -> Any:
        return self.checkpoint.get(self.scope)


def _identity_of(spec: Spec, options: Mapping[str, Any], data: Callable[[], str]) -> dict[str, str]:
    named = {name: digest(options[name]) for name in _OPTIONS}
    named["constants"] = digest(spec.constants_with(options["constants"]))
    return {"spec": spec.digest, "data": data(), **named}


def _size(value: Any) -> int:
    if isinstance(value, dict | list | tuple):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return 100 + getattr(value, "nbytes", 0)


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path.resolve(), isolation_level=None)


@contextmanager
def _sound(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, ValueError, LookupError) as error:
        raise DataError(f"{path} is damaged, or is not a checkpoint ({error}).") from None


def _about(path: Path) -> dict[str, Any] | None:
    """What a checkpoint was made for. None if nothing has been written there."""
    if not path.exists():
        return None
    with _sound(path), closing(_connect(path)) as file:
        file.execute("PRAGMA page_count")  # undoes a write that was cut short
        if not path.stat().st_size:
            return None
        rows = file.execute("SELECT value FROM entries WHERE key = 'about'").fetchall()
        about: dict[str, Any] = json.loads(rows[0][0])
        if about["format"] != _FORMAT:
            raise ValueError("another version of prspec wrote it")
        return about


def _encoded(value: Any) -> bytes:
    from prspec.data import archive

    arrays: dict[str, Any] = {}

    def plain(item: Any) -> Any:
        if isinstance(item, np.generic):
            return item.item()
        arrays[name := str(len(arrays))] = item
        return {"#": name}

    return archive.pack(json.dumps(value, default=plain).encode(), arrays)


def _decoded(content: bytes) -> Any:
    from prspec.data import archive

    parts = archive.members(BytesIO(content))
    arrays = archive.arrays_in(parts)
    return json.loads(
        parts[archive.MANIFEST], object_hook=lambda item: arrays[item["#"]] if "#" in item else item
    )
