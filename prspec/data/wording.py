"""Phrases for notes and errors."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def quoted(text: str) -> str:
    """A cell or a name, cut short, with control characters spelled out for the terminal."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:50])
    return f"`{shown}{'…' if len(text) > 50 else ''}`"


def listed(texts: Iterable[str], limit: int = 8) -> str:
    items = list(texts)
    shown = ", ".join(map(quoted, items[:limit]))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"
