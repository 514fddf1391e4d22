"""Names for the long parts that an equation repeats."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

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
    map_children,
    walk,
)

#: In symbols: the longest formula left whole, the shortest part named, and what a name must save.
_LONGEST_WHOLE, _SHORTEST_NAMED, _LEAST_SAVED = 18, 5, 2
_OPERATORS = ("+", "-", "*", "/", "^", "neg", "where")
_UNNAMED = (*COMPARISONS, "and", "or", "not", "neg", "indicator")


def length(node: Expr) -> int:
    """The number of names, numbers, functions and reductions that a reader sees."""
    return sum(not (isinstance(u, Call) and u.function in _OPERATORS) for u in walk(node))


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


def _candidates(node: Expr) -> Iterator[Expr]:
    # A name is a formula of one row, and so cannot hold another's.
    foreign = (OfRow, OverGroup, Mean)
    for part in walk(node):
        is_value = isinstance(part, Call) and part.function not in _UNNAMED
        is_value |= isinstance(part, Reduction) and part.reducer != "argmax"
        if (
            is_value
            and length(part) >= _SHORTEST_NAMED
            and not any(isinstance(inner, foreign) for inner in walk(part))
        ):
            yield part


class Parts:
    def __init__(self, unused: Callable[..., str]) -> None:
        self._unused = unused
        self._names: dict[Expr, str] = {}
        #: The head and the formula of each name.
        self.definitions: dict[str, tuple[Name, Expr]] = {}

    def define(self, head: Name, body: Expr) -> None:
        self.definitions[head.name] = head, self.shortened(body, set(map(str, head.subscripts)))

    def shortened(self, node: Expr, letters: set[str], whole: str | None = None) -> Expr:
        """`letters` are the free indices. No part has `whole`, which is shown as a vector."""
        letters = letters | {u.index for u in walk(node) if isinstance(u, Reduction | OverGroup)}
        while length(node) > _LONGEST_WHOLE:
            found = {part: _pattern(part, letters) for part in _candidates(node)}
            found = {part: pair for part, pair in found.items() if whole not in pair[1]}
            uses = Counter(found[part][0] for part in walk(node) if part in found)
            saved = {
                part: (uses[key] - (key not in self._names)) * (length(part) - 1) - 2
                for part, (key, _) in found.items()
            }
            best = max(saved, key=saved.__getitem__, default=None)
            if best is None or saved[best] < _LEAST_SAVED:
                break
            key, free = found[best]
            if key not in self._names:
                self._names[key] = name = self._unused(*"ABCEGUVW")
                self.definitions[name] = Name(name, free), best
            names = {u: Name(self._names[key], at) for u, (k, at) in found.items() if k == key}
            node = _replaced(node, names)
        return node


def _replaced(node: Expr, names: Mapping[Expr, Expr]) -> Expr:
    return names.get(node) or map_children(node, lambda child: _replaced(child, names))
