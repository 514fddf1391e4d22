"""A derivation as sections of sentences and equations, in no particular format."""

from dataclasses import dataclass

from prspec.language.syntax import Expr


@dataclass(frozen=True)
class Sentence:
    #: Plain text, and mathematics to set in line.
    parts: tuple[str | Expr, ...]


@dataclass(frozen=True)
class Equation:
    shown: Expr
    #: For programs: a key and its value as a spec would state them, such as `diff(loss, g)`.
    key: str | None = None
    formula: str | None = None
    #: What later formulas call this value, if not by its key.
    name: str | None = None


@dataclass(frozen=True)
class Bullets:
    items: tuple[Sentence, ...]


Block = Sentence | Equation | Bullets


@dataclass(frozen=True)
class Section:
    title: str
    blocks: tuple[Block, ...]


@dataclass(frozen=True)
class Document:
    title: str
    description: str
    sections: tuple[Section, ...]


def say(template: str, *values: Expr | str) -> Sentence:
    """A sentence with a value in place of each `{}`."""
    first, *rest = template.split("{}")
    later = (part for pair in zip(values, rest, strict=True) for part in pair)
    return Sentence(tuple(part for part in (first, *later) if part != ""))


def listing(count: int, last: str = "and") -> str:
    """A template for `count` values, such as "{}, {} and {}"."""
    return "{}" if count == 1 else ", ".join(["{}"] * (count - 1)) + f" {last} {{}}"
