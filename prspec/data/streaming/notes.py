"""Notes about blocks, added up into notes about the whole."""

import re
from collections.abc import Iterable, Iterator

from prspec.wording import counted

_COUNT = re.compile(r"(Filled|In|Left out) ([\d,]+) (missing value|row)s?(.*)", re.DOTALL)
#: Each block lists the first few categories that it did not know.
_EXAMPLES = re.compile(r"never saw \(.*", re.DOTALL)


class Notes:
    def __init__(self) -> None:
        self._notes: dict[object, str] = {}

    def add(self, notes: Iterable[str]) -> None:
        for note in notes:
            found = _COUNT.fullmatch(note)
            key = (found[1], _EXAMPLES.sub("", found[4])) if found else note
            if found and (first := _COUNT.fullmatch(self._notes.get(key, ""))):
                total = sum(int(match[2].replace(",", "")) for match in (first, found))
                note = f"{first[1]} {counted(total, first[3])}{first[4]}"
            self._notes[key] = note

    def __iter__(self) -> Iterator[str]:
        return iter(self._notes.values())
