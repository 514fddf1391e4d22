"""Lines of Python, and the frame of a generated module."""

import ast
import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from prspec.kernels import support
from prspec.language import Spec
from prspec.language.provenance import MARK

_WIDTH = 100
HELPERS = frozenset(
    name
    for name, value in vars(support).items()
    if getattr(value, "__module__", "").startswith(support.__name__)
)


class Code:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 0

    def add(self, *lines: str) -> None:
        room = _WIDTH - 4 - 4 * self._depth
        wrapped = (part for line in lines for part in _wrapped(line, room))
        self.lines += ["    " * self._depth + part if part else "" for part in wrapped]

    def comment(self, *texts: str) -> None:
        """Comments that head a new paragraph of code."""
        if self.lines and self.lines[-1] and not self.lines[-1].endswith(":"):
            self.add("")
        width = _WIDTH - 6 - 4 * self._depth
        for text in texts:
            wrapped = textwrap.wrap(printable(text), width, subsequent_indent="    ")
            self.add(*(f"# {line}" for line in wrapped))

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1


def _wrapped(line: str, room: int) -> list[str]:
    """A long assignment in brackets, broken before its loosest operators."""
    match = re.fullmatch(r"([\w\[\], +]+ \+?=) ([^#\"]*)", line) if len(line) > room else None
    if match is None:
        return [line]
    return [f"{match[1]} (", *(f"    {part}" for part in _broken(match[2], room - 4)), ")"]


def _broken(text: str, room: int) -> list[str]:
    if len(text) <= room:
        return [text]
    depths = list(itertools.accumulate((c in "([") - (c in ")]") for c in text))
    breaks = [
        (depths[found.start()], level, found.start())
        for level, operators in enumerate((" (if|else) ", " [-+] ", " [*/] "))
        for found in re.finditer(operators + r"(?![^\[]*\])", text)
    ]
    if not breaks:
        return [text]
    loosest = [place for *rank, place in breaks if rank == [*min(breaks)[:2]]]
    place = max((place for place in loosest if place <= room), default=loosest[0])
    return [*_broken(text[:place], room), *_broken(text[place + 1 :], room)]


def printable(text: str) -> str:
    """An author's text on one line, with nothing that could end a comment or a docstring."""
    kept = "".join(c if c.isprintable() else " " for c in text)
    return kept.replace("\\", "∖").replace('"', "'").rstrip()


def function(
    decorator: str, name: str, parameters: Iterable[str], doc: str, body: Iterable[str]
) -> str:
    header = f"def {name}({', '.join(parameters)}):"
    if len(header) > _WIDTH:
        header = header.replace("(", "(\n    ", 1).replace("):", "\n):")
    summary, *details = doc.split("\n")
    docstring = [f'"""{summary}', *details, '"""'] if details else [f'"""{summary}"""']
    lines = "\n".join([*docstring, *body]).rstrip()
    return f"@{decorator}\n" * bool(decorator) + header + "\n" + textwrap.indent(lines, "    ")


def module(
    spec: Spec, header: Iterable[str], tables: Mapping[str, Any], functions: Iterable[str]
) -> str:
    """A whole module: the docstring, plain-data `tables`, `functions` and what they call.

    The docstring alone holds the spec's name and default constants, and the cache ignores it, so
    editing those compiles nothing.
    """
    functions = list(functions)
    title = f"{spec.name}: {spec.description}" if spec.description else spec.name
    docstring = [*textwrap.wrap(printable(title), _WIDTH - 3), "", f"{MARK} {spec.digest}.", ""]
    docstring += map(printable, header)
    preamble = [
        '"""' + "\n".join(docstring).rstrip() + '\n"""',
        _imports(_mentioned(functions)),
        "\n".join(_table(name, value) for name, value in tables.items()),
    ]
    return "\n\n\n".join(["\n\n".join(filter(None, preamble)), *functions]) + "\n"


def _mentioned(sources: Iterable[str]) -> set[str]:
    nodes = (node for source in sources for node in ast.walk(ast.parse(source)))
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def _imports(used: set[str]) -> str:
    helpers = sorted(used & HELPERS, key=lambda name: (name[0].islower(), name.lower()))
    line = f"from {support.__name__} import {', '.join(helpers)}"
    if len(line) > _WIDTH:
        line = "\n".join(
            [f"from {support.__name__} import (", *(f"    {h}," for h in helpers), ")"]
        )
    libraries = {"math": "import math", "np": "import numpy as np"}
    return "\n\n".join([*(text for name, text in libraries.items() if name in used), line])


def _table(name: str, value: Any) -> str:
    if isinstance(value, dict):
        entries = "".join(f"    {key!r}: {item!r},\n" for key, item in value.items())
        return f"{name} = {{\n{entries}}}".replace("'", '"')
    return f"{name} = {value!r}".replace("'", '"')
