"""Distinct identifiers for the names in a program. An author's name is kept wherever it can be."""

import re
import unicodedata
from collections.abc import Iterable

from prspec.compiler.ir.symbols import Index

_PREFIXES = {"∂": "d", "∇": "grad_", "~": "delta_", "!": "", "#": "", "@": ""}


class Names:
    def __init__(self, authors: Iterable[str]) -> None:
        self._known: dict[str, str] = {}
        for name in authors:
            self(name)

    def __call__(self, name: str) -> str:
        return self._identifier(name, name)

    def index(self, index: Index) -> str:
        return self._identifier(f"index {index.letter}", index.letter)

    def _identifier(self, key: str, name: str) -> str:
        if key not in self._known:
            # Python itself identifies names that differ only before this normalisation.
            identifier = unicodedata.normalize("NFKC", _spell(name))
            while identifier in self._known.values():
                identifier += "_"
            self._known[key] = identifier
        return self._known[key]


def _spell(name: str) -> str:
    """`∂g#sum` is dg_sum, `j'` is j2, and `inverse(Sigma)` is inverse_Sigma."""
    if name[0] in _PREFIXES:
        return _PREFIXES[name[0]] + _spell(name[1:])
    plain = re.sub("[#(,]", "_", name).replace(")", "")
    return re.sub("'+", lambda primes: str(len(primes[0]) + 1), plain)
