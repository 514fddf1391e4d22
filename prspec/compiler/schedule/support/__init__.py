"""Functions that generated modules carry with them, so that each is self-contained.

The files here are ordinary modules, which the tests import. The generator copies their text.
"""

import ast
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_FILES = ("machine", "lanes", "products", "teams", "elementary", "special", "moments", "logsums")


@cache
def definitions() -> dict[str, tuple[str, frozenset[str]]]:
    """Each top-level name, in order, with its text and the names that it mentions."""
    found = {}
    for file in _FILES:
        source = (Path(__file__).parent / f"{file}.py").read_text(encoding="utf-8")
        lines = source.splitlines()
        for node in ast.parse(source).body:
            if isinstance(node, ast.FunctionDef):
                name, first = node.name, node.lineno - len(node.decorator_list)
            elif isinstance(node, ast.Assign):
                name, first = ast.unparse(node.targets[0]), node.lineno
            else:
                continue
            while lines[first - 2].startswith("#"):
                first -= 1
            mentioned = frozenset(n.id for n in ast.walk(node) if isinstance(n, ast.Name))
            found[name] = "\n".join(lines[first - 1 : node.end_lineno]), mentioned
    return found


def source_of(names: Iterable[str]) -> list[str]:
    """The text of those `names` that are defined here, and of all that they need."""
    known, wanted = definitions(), set(names)
    for name in reversed(known):
        if name in wanted:
            wanted |= known[name][1]
    return [text for name, (text, _) in known.items() if name in wanted]
