"""What reading has skipped, filled in or left out, added up over the pieces of a source."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from prspec.wording import counted, listed

#: A column of ids has a new value in each row, and a note shows only the first few.
MOST_EXAMPLES = 10_000


class _Counted(NamedTuple):
    template: str
    noun: str
    fields: tuple[tuple[str, str], ...]


class Notes:
    """Iterating gives the sentences, each once and in the order in which they first arose."""

    def __init__(self) -> None:
        self._examples: dict[str | _Counted, dict[str, None]] = {}
        self._counts = Counter[_Counted]()

    def add(self, *sentences: str) -> None:
        self._examples |= {sentence: {} for sentence in sentences}

    def count(
        self, template: str, count: int, noun: str, examples: Iterable[str] = (), **fields: str
    ) -> None:
        """The template has the `fields`, `{count}` with its noun, and perhaps `{examples}`."""
        if count:
            note = _Counted(template, noun, tuple(fields.items()))
            self._counts[note] += count
            if len(known := self._examples.setdefault(note, {})) < MOST_EXAMPLES:
                known |= dict.fromkeys(examples)

    def __iter__(self) -> Iterator[str]:
        for note, examples in self._examples.items():
            if isinstance(note, str):
                yield note
            else:
                totals = {
                    "count": counted(self._counts[note], note.noun),
                    "examples": listed(examples),
                }
                yield note.template.format(**totals, **dict(note.fields))
