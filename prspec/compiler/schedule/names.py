"""Python identifiers for the names in a program. An author's name is kept wherever it can be."""

import keyword
import re
import unicodedata
from collections.abc import Iterable

from prspec.compiler.ir.symbols import Index
from prspec.compiler.schedule.text import HELPERS

_PYTHON = frozenset(
    {*keyword.kwlist, "__debug__", "abs", "int", "len", "max", "min", "range", "math", "np"}
)
_PREFIXES = {"∂": "d", "∇": "grad_", "~": "delta_", "!": "", "#": "", "@": ""}


class Names:
    """One module's identifiers.

    `fixed` are those that the generator writes out itself. The program's name `@word` stands for
    the identifier `word` among them.
    """

    def __init__(self, authors: Iterable[str], fixed: Iterable[str]) -> None:
        self._taken = {*_PYTHON, *HELPERS, *fixed}
        self._known: dict[str, str] = {}
        for name in authors:
            self(name)

    def __call__(self, name: str) -> str:
        if name.startswith("@"):
            return name[1:]
        if name not in self._known:
            self._known[name] = self._claim(_spell(name))
        return self._known[name]

    def index(self, index: Index) -> str:
        key = f"index {index.letter}"
        if key not in self._known:
            self._known[key] = self._claim(_spell(index.letter))
        return self._known[key]

    def _claim(self, wish: str) -> str:
        # Python itself identifies names that differ only before this normalisation.
        identifier = unicodedata.normalize("NFKC", wish)
        while identifier in self._taken:
            identifier += "_"
        self._taken.add(identifier)
        return identifier


def _spell(name: str) -> str:
    if name[0] in _PREFIXES:
        return _PREFIXES[name[0]] + _spell(name[1:])
    return re.sub("'+", lambda primes: str(len(primes[0]) + 1), name.replace("#", "_"))
