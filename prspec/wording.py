"""Phrases for notes and errors, and tables for a terminal."""

from collections.abc import Iterable, Mapping


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _spelled_out(text: str) -> str:
    """A terminal would obey the control characters in a user's text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def printable(text: str) -> str:
    """An author's text on one line, with no control characters."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def quoted(text: str) -> str:
    """A cell or a name, cut short."""
    return f"`{_spelled_out(text[:50])}{'…' if len(text) > 50 else ''}`"


def listed(texts: Iterable[str], limit: int = 8) -> str:
    items = list(texts)
    shown = ", ".join(map(quoted, items[:limit]))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def assignments(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {value:g}" for name, value in values.items())


def in_columns(rows: Iterable[Iterable[str]]) -> list[str]:
    """A line for each row, with the cells aligned."""
    cells = [[*map(_spelled_out, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
