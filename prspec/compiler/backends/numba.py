"""Print the loop tree as Python for Numba."""

import keyword
import math
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import mul

from prspec.compiler.ir import tree
from prspec.compiler.ir.tree import Constant, Expression, Variable, variables_in
from prspec.kernels import support
from prspec.kernels.module import Listing

_WIDTH = 100
_CHOICE, _OR, _AND, _NOT, _COMPARE, _SUM, _PRODUCT, _POWER, _ATOM = range(9)
_LEVELS = {"or": _OR, "and": _AND, "+": _SUM, "-": _SUM}
_LEVELS |= dict.fromkeys(("*", "/", "//", "%"), _PRODUCT)
_HELPERS = {
    name
    for name, value in vars(support).items()
    if getattr(value, "__module__", "").startswith(support.__name__)
}
_BUILT_IN = {"integer": "int", "abs": "abs", "min": "min", "max": "max"}
_CASTS = {"real": "float64", "single": "float32", "unsigned": "uint64"}
_METHODS = {"reshape", "copy", "times", "solve"}
_IN_NUMPY = {"abs", "sign", "exp", "log", "log1p", "expm1", "tanh", "sin", "cos", "sinh", "cosh"}
_IN_NUMPY |= {"sqrt", "sum"}
_RESERVED = {*keyword.kwlist, *_BUILT_IN.values(), "__debug__", "_", "len", "range", "math", "np"}
_DECORATORS = {"reordered": "kernel", "ordered": "unreordered_kernel"}


def listing(function: tree.Function | tree.Definition) -> Listing:
    # The first printing finds the functions that are called, whose names no variable may take.
    printer = Printer(function, Printer(function, set()).print()[1])
    text, used = printer.print()
    helpers, libraries = used & _HELPERS, used & {"math", "np"}
    callees = sorted(used - helpers - libraries)
    return Listing(_imports(used), text, [*function.watched], sorted(helpers | libraries), callees)


def module(head: Iterable[str], tables: Mapping[str, object], listings: Sequence[Listing]) -> str:
    """A whole file. `head` holds the lines of its docstring."""
    title, *lines = map(inert, head)
    docstring = "\n".join([*textwrap.wrap(title, _WIDTH - 3), *lines]).rstrip()
    preamble = (
        f'"""{docstring}\n"""',
        _imports({name for part in listings for name in part.imported}),
        "\n".join(_table(name, value) for name, value in tables.items()),
    )
    parts = "\n\n".join(filter(None, preamble)), *(part.text for part in listings)
    return "\n\n\n".join(parts) + "\n"


def _imports(used: set[str]) -> str:
    libraries = {"math": "import math", "np": "import numpy as np"}
    lines = [text for name, text in libraries.items() if name in used]
    if helpers := sorted(used & _HELPERS, key=lambda name: (name[0].islower(), name.lower())):
        start = f"from {support.__name__} import "
        if len(line := start + ", ".join(helpers)) > _WIDTH:
            line = "\n".join([f"{start}(", *(f"    {helper}," for helper in helpers), ")"])
        lines.append(line)
    return "\n\n".join(lines)


def _table(name: str, value: object) -> str:
    if isinstance(value, dict):
        entries = "".join(f"    {key!r}: {item!r},\n" for key, item in value.items())
        return f"{name} = {{\n{entries}}}".replace("'", '"')
    if isinstance(value, tuple) and len(repr(value)) > _WIDTH:
        entries = "".join(f"    {item!r},\n" for item in value)
        return f"{name} = (\n{entries})".replace("'", '"')
    return f"{name} = {value!r}".replace("'", '"')


def inert(text: str) -> str:
    """An author's text on one line, with nothing that could end a comment or a docstring."""
    kept = "".join(c if c.isprintable() else " " for c in text)
    return kept.replace("\\", "∖").replace('"', "'").rstrip()


def _comment(text: str, room: int) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(inert(text), room - 2, subsequent_indent="    ")]


class Printer:
    def __init__(self, function: tree.Function | tree.Definition, called: set[str]) -> None:
        self._function, self._used = function, set[str]()
        parts = (
            (*function.parameters, *function.body) if isinstance(function, tree.Function) else ()
        )
        self._vectors = isinstance(function, tree.Function) and function.arithmetic == "vectors"
        self._mentions = Counter(variables_in(parts))
        taken = {
            *_RESERVED,
            *called,
            *(part.name for part in parts if isinstance(part, tree.Group)),
        }
        taken |= {variable.name for variable in self._mentions if not variable.stated}
        everything = taken | {variable.name for variable in self._mentions}
        self._renamed: dict[Variable, str] = {}
        for variable in self._mentions:
            if variable.stated and (name := variable.name) in taken:
                while name in everything:
                    name += "_"
                everything.add(name)
                self._renamed[variable] = name

    def print(self) -> tuple[str, set[str]]:
        """The text, and the names that it needs from outside."""
        function = self._function
        if isinstance(function, tree.Definition):
            lines = _comment(function.doc, _WIDTH)
            lines += self._assignment(f"{function.name} =", function.value, _WIDTH)
            return "\n".join(lines), self._used
        names = [
            p.name if isinstance(p, tree.Group) else self._text(p) for p in function.parameters
        ]
        header = f"def {function.name}({', '.join(names)}):"
        if len(header) > _WIDTH:
            header = f"def {function.name}(\n    {', '.join(names)}\n):"
        if decorator := _DECORATORS.get(function.arithmetic):
            self._used.add(decorator)
            header = f"@{decorator}\n{header}"
        summary, *details = map(inert, function.doc.split("\n"))
        lines = [f'"""{summary}', *details, '"""'] if details else [f'"""{summary}"""']
        lines += self._body([*self._unpacked(function.parameters), *function.body], _WIDTH - 4)
        return header + "\n" + textwrap.indent("\n".join(lines), "    "), self._used

    def _unpacked(self, parameters: Iterable[Expression]) -> Iterator[tree.Assign]:
        for part in parameters:
            if isinstance(part, tree.Group):
                items = (Variable(i.name) if isinstance(i, tree.Group) else i for i in part.items)
                yield tree.Assign(tree.group(*items), Variable(part.name))
                yield from self._unpacked(part.items)

    def _body(self, body: tree.Body, room: int) -> list[str]:
        lines: list[str] = []
        for node in body:
            if isinstance(node, tree.Paragraph) and lines and lines[-1]:
                lines.append("")
            lines += self._statement(node, room)
        return lines if lines[-1] else lines[:-1]

    def _statement(self, node: tree.Node, room: int) -> list[str]:
        match node:
            case tree.Assign(tree.Group(items) as target, value) if not isinstance(
                value, tree.Group
            ):
                items = tuple(self._unless_unread(item) for item in items)
                return [f"{self._bare(replace(target, items=items))} = {self._bare(value)}"]
            case tree.Assign(target, value, operator):
                sign = "|" if operator == "or" else operator or ""
                return self._assignment(f"{self._bare(target)} {sign}=", value, room)
            case tree.For(variable, start, stop, step, body):
                bounds = [start, stop, step][: 2 if step == Constant(1) else 3]
                bounds = [stop] if bounds == [Constant(0), stop] else bounds
                unused = "" if variable in variables_in(body) else "_"
                header = f"for {unused}{self._text(variable)} in range({self._list(bounds)}):"
            case tree.If(tree.Operation("not", (condition,)), body):
                header = f"if not {self._text(condition, _ATOM)}:"
            case tree.If(condition, body):
                header = f"if {self._text(condition)}:"
            case tree.Paragraph(comments):
                return [line for comment in comments for line in _comment(comment, room - 4)]
            case tree.Return(value):
                return [f"return {self._bare(value)}"]
            case tree.Jump(kind):
                return [kind]
            case _:
                assert isinstance(node, tree.Call)
                return [self._text(node)]
        return [header, *(line and f"    {line}" for line in self._body(body, room - 4))]

    def _unless_unread(self, target: Expression) -> Expression:
        is_unread = isinstance(target, Variable) and self._mentions[target] == 1
        return Variable("_") if is_unread else target

    def _assignment(self, left: str, value: Expression, room: int) -> list[str]:
        if len(line := f"{left} {self._bare(value)}") <= room:
            return [line]
        return [f"{left} (", *(f"    {part}" for part in self._broken(value, room - 4)), ")"]

    def _broken(self, node: Expression, room: int, context: int = _CHOICE) -> list[str]:
        """Over several lines if need be, each of which starts with one of the loosest operators."""
        text, level = self._print(node)
        if len(text) > room and level < context:
            return ["(", *(f"    {line}" for line in self._broken(node, room - 4)), ")"]
        parts = self._infix(node) if len(text) > room else None
        if parts is None:
            return [self._bare(node) if context == _CHOICE else self._text(node, context)]
        lines: list[str] = []
        for sign, operand, inner in parts:
            first, *rest = self._broken(operand, room - len(sign), inner)
            if lines and not rest and len(joined := f"{lines[-1]} {sign}{first}") <= room:
                lines[-1] = joined
            else:
                lines += [sign + first, *rest]
        return lines

    def _infix(self, node: Expression) -> list[tuple[str, Expression, int]] | None:
        """Each operand, after its operator, with the loosest level that needs no brackets."""
        match node:
            case tree.Choice(condition, yes, no) if not self._vectors:
                return [("", yes, _OR), ("if ", condition, _OR), ("else ", no, _OR)]
            case tree.Operation("and" | "or" as word, (left, right)) if self._vectors:
                return [("", left, _ATOM), ("& " if word == "and" else "| ", right, _ATOM)]
            case tree.Operation(operator, (left, right)) if operator in _LEVELS:
                level = _LEVELS[operator]
                return [("", left, level), (f"{operator} ", right, level + 1)]
            case tree.Operation(operator, (left, right)) if operator != "**":
                return [("", left, _SUM), (f"{operator} ", right, _SUM)]
        return None

    def _bare(self, node: Expression) -> str:
        several = isinstance(node, tree.Group) and len(node.items) > 1
        return self._text(node)[1:-1] if several else self._text(node)

    def _list(self, nodes: Iterable[Expression]) -> str:
        return ", ".join(map(self._text, nodes))

    def _text(self, node: Expression, context: int = _CHOICE) -> str:
        text, level = self._print(node)
        return f"({text})" if level < context else text

    def _print(self, node: Expression) -> tuple[str, int]:
        if parts := self._infix(node):
            text = " ".join(sign + self._text(operand, inner) for sign, operand, inner in parts)
            if isinstance(node, tree.Operation):
                return text, _LEVELS.get(node.operator, _COMPARE)
            return text, _CHOICE
        match node:
            case Constant(value):
                size = repr(abs(value)) if value < 0 else repr(value)
                if abs(value) == math.pi or not math.isfinite(value):
                    size = self._from("math", "pi" if math.isfinite(value) else size)
                return (f"-{size}", _SUM) if value < 0 else (size, _ATOM)
            case tree.Operation("**", (base, exponent)):
                sign = "**" if isinstance(exponent, Constant) else " ** "
                return self._text(base, _ATOM) + sign + self._text(exponent, _ATOM), _POWER
            case tree.Operation("-", (operand,)):
                return f"-{self._text(operand, _PRODUCT)}", _SUM
            case tree.Operation("not", (operand,)) if not self._vectors:
                return f"not {self._text(operand, _NOT)}", _NOT
        return self._atom(node), _ATOM

    def _atom(self, node: Expression) -> str:
        match node:
            case Variable(name):
                return self._renamed.get(node, name)
            case tree.Element(array, subscripts):
                return f"{self._text(array, _ATOM)}[{self._list(subscripts)}]"
            case tree.Span(start, stop):
                return ":".join("" if end is None else self._text(end) for end in (start, stop))
            case tree.Group(items):
                return f"({self._list(items)}{',' if len(items) == 1 else ''})"
            case tree.NewArray(shape, scalar, zeroed, lined_up):
                assert isinstance(self._function, tree.Function)
                kind = self._from(
                    "np", "int32" if scalar == "integer" else self._function.precision
                )
                if lined_up:
                    room = f"{self._callable('lined_up')}({self._text(reduce(mul, shape))}, {kind})"
                    return f"{room}.reshape({self._list(shape)})"
                sizes = self._text(shape[0] if len(shape) == 1 else tree.Group(shape))
                arguments = sizes if kind == "np.float64" else f"{sizes}, {kind}"
                return f"np.{'zeros' if zeroed else 'empty'}({arguments})"
            case tree.Choice(condition, yes, no):
                return self._from("np", f"where({self._list((condition, yes, no))})")
            case tree.Operation("not", operands):
                return self._from("np", f"logical_not({self._list(operands)})")
            case tree.Call("size", (array, Constant(axis))):
                return f"{self._text(array)}.shape[{axis}]" if axis else f"len({self._text(array)})"
            case tree.Call(method, (owner, *given)) if method in _METHODS:
                return f"{self._text(owner, _ATOM)}.{method}({self._list(given)})"
            case tree.Call(function, given):
                return f"{self._callable(function)}({self._list(given)})"
        assert isinstance(node, tree.Reference)
        return self._callable(node.function)

    def _callable(self, name: str) -> str:
        if self._vectors and name in _IN_NUMPY:
            return self._from("np", name)
        if name in _CASTS:
            return self._from("np", _CASTS[name])
        if name in _BUILT_IN:
            return _BUILT_IN[name]
        if name not in _HELPERS and hasattr(math, name):
            name = self._from("math", name)
        else:
            self._used.add(name)
        return self._from("np", f"vectorize({name})") if self._vectors else name

    def _from(self, library: str, text: str) -> str:
        self._used.add(library)
        return f"{library}.{text}"
