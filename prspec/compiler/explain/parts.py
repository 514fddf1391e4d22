"""Names for the long parts that an equation repeats."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from prspec.language.syntax import (
    COMPARISONS,
    Call,
    Expr,
    Mean,
    Name,
    OfRow,
    OverGroup,
    Position,
    Reduction,
    Subscript,
    children,
    map_children,
    walk,
)

#: In symbols: the longest formula that is left whole, and a part that is short enough to repeat.
_LONGEST_WHOLE, _SHORT = 18, 4
#: The symbols that a name must save, for a long part and for a short one.
_LEAST_SAVED = 2, 6
_OPERATORS = ("+", "-", "*", "/", "^", "neg", "where")
_UNNAMED = (*COMPARISONS, "and", "or", "not", "neg", "indicator")


def length(node: Expr) -> int:
    """The number of names, numbers, functions and reductions that a reader sees."""
    return sum(map(_is_seen, walk(node)))


def _is_seen(node: Expr) -> bool:
    return not (isinstance(node, Call) and node.function in _OPERATORS)


def _renamed(node: Expr, letter: Callable[[str], str], bound: Mapping[str, str]) -> Expr:
    """With `letter` of each free index, and the bound ones numbered by their depth."""

    def script(s: Subscript) -> Subscript:
        if isinstance(s, Position):
            return Position(_renamed(s.formula, letter, bound))
        return s if isinstance(s, int) else bound.get(s) or letter(s)

    if isinstance(node, Name):
        name = node.name if node.subscripts else str(script(node.name))
        return Name(name, tuple(map(script, node.subscripts)))
    if isinstance(node, Reduction):
        bound = {**bound, node.index: f"#bound{len(bound)}"}
        node = replace(node, index=bound[node.index])
    return map_children(node, lambda child: _renamed(child, letter, bound))


def _pattern(node: Expr, letters: set[str]) -> tuple[Expr, tuple[str, ...]]:
    """What is the same wherever a part stands, and the free indices that it has here."""
    free: dict[str, str] = {}

    def letter(name: str) -> str:
        return free.setdefault(name, f"#free{len(free)}") if name in letters else name

    return _renamed(node, letter, {}), tuple(free)


class _Outline(NamedTuple):
    """Equal for parts that may have one pattern, and far cheaper to find."""

    shape: int
    length: int
    #: A name is a formula of one row, and so cannot hold another's.
    of_one_row: bool


def _gather(node: Expr, letters: set[str], found: dict[_Outline, list[Expr]]) -> _Outline:
    """Put each part that could have a name in `found`."""
    inner = [_gather(child, letters, found) for child in children(node)]
    word = getattr(node, "function", None) or getattr(node, "name", None)
    outline = _Outline(
        hash((word not in letters and word, *inner)),
        _is_seen(node) + sum(u.length for u in inner),
        not isinstance(node, OfRow | OverGroup | Mean) and all(u.of_one_row for u in inner),
    )
    is_value = isinstance(node, Call) and node.function not in _UNNAMED
    is_value |= isinstance(node, Reduction) and node.reducer != "argmax"
    if is_value and outline.of_one_row:
        found.setdefault(outline, []).append(node)
    return outline


class Parts:
    def __init__(self, unused: Callable[..., str]) -> None:
        self._unused = unused
        self._names: dict[Expr, str] = {}
        self._outlines: set[_Outline] = set()
        #: The head and the formula of each name.
        self.definitions: dict[str, tuple[Name, Expr]] = {}

    def define(self, head: Name, body: Expr) -> None:
        self.definitions[head.name] = head, self.shortened(body, set(map(str, head.subscripts)))

    def shortened(self, node: Expr, letters: set[str], whole: str | None = None) -> Expr:
        """`letters` are the free indices. No part has `whole`, which is shown as a vector."""
        letters = letters | {u.index for u in walk(node) if isinstance(u, Reduction | OverGroup)}
        while length(node) > _LONGEST_WHOLE and (names := self._best(node, letters, whole)):
            node = _replaced(node, names)
        return node

    def _best(self, node: Expr, letters: set[str], whole: str | None) -> dict[Expr, Expr]:
        """The name for each use of the part that saves most."""
        found: dict[_Outline, list[Expr]] = {}
        _gather(node, letters, found)

        def spare(outline: _Outline, uses: int, is_named: bool) -> int:
            saved = (uses - 1 + is_named) * (outline.length - 1) - 2
            return saved - _LEAST_SAVED[outline.length <= _SHORT]

        at_most = {u: spare(u, len(parts), u in self._outlines) for u, parts in found.items()}
        for outline in sorted((u for u in found if at_most[u] >= 0), key=lambda u: -at_most[u]):
            uses = [(part, *_pattern(part, letters)) for part in found[outline]]
            counts = Counter(key for _, key, free in uses if whole not in free)
            for key, count in counts.most_common(1):
                if spare(outline, count, key in self._names) < 0:
                    continue
                alike = {part: free for part, own, free in uses if own == key and whole not in free}
                if key not in self._names:
                    self._names[key] = name = self._unused(*"ABCEGUVW")
                    self._outlines.add(outline)
                    part, free = next(iter(alike.items()))
                    self.definitions[name] = Name(name, free), part
                return {part: Name(self._names[key], free) for part, free in alike.items()}
        return {}


def _replaced(node: Expr, names: Mapping[Expr, Expr]) -> Expr:
    return names.get(node) or map_children(node, lambda child: _replaced(child, names))
