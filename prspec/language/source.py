"""Text that remembers where in a file it stood, so that an error can point at it."""

import unicodedata
from dataclasses import dataclass
from typing import Self

from prspec.errors import SpecError

_SHOWN_WIDTH = 100


def without_marks(word: str) -> str:
    """Without combining accents and vowel signs, which `\\w` does not count as parts of a word."""
    return "".join(c for c in word if not unicodedata.category(c).startswith("M"))


def composed(word: str) -> str:
    """One spelling for an accented letter, whether it came as one character or as two."""
    return word if without_marks(word) == word else unicodedata.normalize("NFC", word)


@dataclass(frozen=True)
class Source:
    name: str
    content: str

    def error(self, position: int, problem: str, advice: str = "") -> SpecError:
        """An error that shows the line around `position` with a caret under it."""
        start = self.content.rfind("\n", 0, position) + 1
        line = self.content[start:].partition("\n")[0].replace("\t", " ")
        column = position - start
        hidden = max(0, column - _SHOWN_WIDTH + 20) if len(line) > _SHOWN_WIDTH else 0
        shown = "".join(c if c.isprintable() else "?" for c in line[hidden : hidden + _SHOWN_WIDTH])
        number = self.content.count("\n", 0, position) + 1
        lines = [
            f"{self.name}:{number}:{column + 1}: {problem}",
            f"    {shown}",
            f"    {' ' * (column - hidden)}^",
        ]
        return SpecError("\n".join([*lines, advice] if advice else lines))


class Text(str):
    """A YAML scalar, with the position at which it starts."""

    source: Source
    start: int

    def __new__(cls, value: str, source: Source | None = None, start: int = 0) -> Self:
        text = super().__new__(cls, value)
        text.source = source or Source("<formula>", value)
        text.start = start
        return text

    def error(self, problem: str, advice: str = "") -> SpecError:
        return Place(self, 0).error(problem, advice)


@dataclass(frozen=True)
class Place:
    """A character of a scalar."""

    text: Text
    offset: int

    def error(self, problem: str, advice: str = "") -> SpecError:
        # Quotes and folded lines shift a scalar's characters, so find each again in the file.
        content, position = self.text.source.content, self.text.start - 1
        for character in "".join(self.text[: self.offset + 1].split()):
            position = max(position, content.find(character, position + 1))
        if self.offset >= len(self.text):
            position += 1
        return self.text.source.error(max(position, self.text.start), problem, advice)


NOWHERE = Place(Text(""), 0)
