"""Print a loss as a Python file that runs on NumPy, JAX and PyTorch arrays."""

import textwrap
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from prspec.compiler.backends.numba import Printer, inert
from prspec.compiler.derive.loss import Loss
from prspec.compiler.ir import tree
from prspec.compiler.ir.tree import Expression
from prspec.language.syntax import unparse

_WIDTH = 100
_STANDARD = {"exp", "log", "log1p", "expm1", "sqrt", "sign", "sin", "cos", "tan", "asin", "acos"}
_STANDARD |= {"atan", "sinh", "cosh", "atanh", "arange", "broadcast_to", "clip"}
#: Not digamma, whose slope has only nine digits in PyTorch.
_SPECIAL = {"erf": "erf", "erfc": "erfc", "lgamma": "gammaln"}
_PLAIN = {
    "real": "real",
    "whole": "whole",
    "integer": "whole",
    "shaped": "shaped",
    "round": "round",
}
_SUPPORT = {
    "namespace": '''\
def namespace(u):
    """The array's library."""
    torch = sys.modules.get("torch")
    if torch and isinstance(u, torch.Tensor):
        return torch
    return u.__array_namespace__() if hasattr(u, "__array_namespace__") else np''',
    "converters": '''\
def converters(g):
    """To arrays of g's own type, and to integers, in its library and on its device."""
    xp = namespace(g)
    if xp.__name__ == "torch":
        return [partial(xp.as_tensor, dtype=t, device=g.device) for t in (g.dtype, xp.int64)]
    return [partial(xp.asarray, dtype=t) for t in (g.dtype, xp.int32)]''',
    "shaped": '''\
def shaped(u, shape, name):
    """Broadcasting would take a column for a matrix, and give wrong losses in silence."""
    if u.ndim == 0:
        return namespace(u).broadcast_to(u, shape)
    if tuple(u.shape) not in (shape, (*shape, 1)):
        raise ValueError(f"{name} must have the shape {shape}, not {tuple(u.shape)}")
    return namespace(u).reshape(u, shape)''',
    "special": """\
def special(xp):
    homes = {"torch": "torch.special", "jax.numpy": "jax.scipy.special"}
    return import_module(homes.get(xp.__name__, "scipy.special"))""",
    "place_of_largest": '''\
def place_of_largest(u):
    """The lowest place on the last axis, or -1 if there is no term."""
    xp = namespace(u)
    return xp.where(xp.any(u != -math.inf, axis=-1), xp.argmax(u, axis=-1), -1)''',
}


class _Printer(Printer):
    def __init__(self, body: tree.Body) -> None:
        super().__init__(tree.Function("", (), "", body, "vectors"), set())
        #: The functions that the file must define.
        self.called: dict[str, None] = {}
        self.lines = self._body(body, _WIDTH - 4)

    def _statement(self, node: tree.Node, room: int) -> list[str]:
        match node:
            case tree.Return(value):
                return self._assignment("return", value, room)
        return super()._statement(node, room)

    def _assignment(self, left: str, value: Expression, room: int) -> list[str]:
        if len(f"{left} {self._text(value)}") > room and (lines := self._spread(value, room)):
            return [f"{left} {lines[0]}", *lines[1:]]
        return super()._assignment(left, value, room)

    def _broken(self, node: Expression, room: int, context: int = 0) -> list[str]:
        spread = self._spread(node, room) if len(self._text(node)) >= room else None
        return spread or super()._broken(node, room, context)

    def _spread(self, node: Expression, room: int) -> list[str] | None:
        """A call, with each argument on lines of its own."""
        arguments: Sequence[Expression]
        match node:
            case tree.Call("sum", (terms, axes)):
                head, arguments = "xp.sum", (terms, tree.Variable(f"axis={self._text(axes)}"))
            case tree.Choice(condition, yes, no):
                head, arguments = "xp.where", (condition, yes, no)
            case tree.Call(function, operands) if function not in (*_SPECIAL, "size"):
                head, arguments = self._callable(function), operands
            case _:
                return None
        each = ("\n".join(self._broken(argument, room - 4)) + "," for argument in arguments)
        return [f"{head}(", *(f"    {line}" for text in each for line in text.split("\n")), ")"]

    def _atom(self, node: Expression) -> str:
        match node:
            case tree.Call("sum", (terms, axes)):
                return f"xp.sum({self._text(terms)}, axis={self._text(axes)})"
            case tree.Call(function, (argument,)) if function in _SPECIAL:
                self.called["special"] = None
                return f"special(xp).{_SPECIAL[function]}({self._text(argument)})"
        return super()._atom(node)

    def _callable(self, name: str) -> str:
        if name in _STANDARD or name in _PLAIN:
            return _PLAIN.get(name, f"xp.{name}")
        self.called[name] = None
        return name

    def _from(self, library: str, text: str) -> str:
        return f"{'xp' if library == 'np' else library}.{text}"


def source(
    title: str,
    loss: Loss,
    parameters: Sequence[str],
    body: tree.Body,
    helper: Callable[[str], tree.Function],
) -> str:
    printer = _Printer(body)
    keywords = [
        name if argument.default is None else f"{name}={np.asarray(argument.default).tolist()!r}"
        for name, argument in zip(parameters, loss.arguments, strict=True)
    ]
    header = f"def loss({', '.join(['g', 'y', *['*'] * bool(keywords), *keywords])}):"
    lines = [*_docstring(loss, parameters), *_opening(loss), *printer.lines]
    decorator = '@np.errstate(all="ignore")  # both branches of each `where` are computed'
    functions = [_function(f"{decorator}\n{header}", lines)]
    called = [*printer.called, "namespace", "converters", "shaped"]
    for name in called:  # it grows
        if name in _SUPPORT:
            functions.append(_SUPPORT[name])
            continue
        function = helper(name)
        inner, names = (
            _Printer(function.body),
            [v.name for v in tree.variables_in(function.parameters)],
        )
        called += [callee for callee in inner.called if callee not in called]
        opening = [f"xp = namespace({names[0]})"] * any("xp" in line for line in inner.lines)
        if any("real(" in line for line in inner.lines):
            opening.append(f"real = converters({names[0]})[0]")
        functions.append(_function(f"def {name}({', '.join(names)}):", opening + inner.lines))
    read = loss.spec.needed_for("loss", given=["g"]) - {"g"} | {"loss"}
    stated = [f for f in (*loss.spec.statistics, *loss.spec.formulas.values()) if f.name in read]
    head = [*textwrap.wrap(title, _WIDTH - 3), ""]
    head += [f"    {unparse(formula.head)} = {unparse(formula.body)}" for formula in stated]
    imports = "import math\nimport sys\nfrom functools import partial\n"
    imports += "from importlib import import_module\n" * ("special" in called)
    preamble = '"""' + "\n".join(map(inert, head)) + f'\n"""\n\n{imports}\nimport numpy as np'
    return "\n\n\n".join([preamble, *functions]) + "\n"


def _function(header: str, lines: Sequence[str]) -> str:
    return header + "\n" + textwrap.indent("\n".join(lines), "    ")


def _docstring(loss: Loss, parameters: Sequence[str]) -> Iterator[str]:
    spec = loss.spec
    targets = {"regression": "the targets", "multilabel": "0 or 1 for each label"}
    yield from ('"""The loss of each row.', "")
    yield f"g: the scores, with the shape {'(rows, classes)' if spec.per_class else '(rows,)'}"
    yield f"y: {targets.get(spec.task, 'the class of each row, counted from 0')}"
    for name, argument in zip(parameters, loss.arguments, strict=True):
        yield inert(f"{name}: {argument.meaning}")
    yield '"""'


def _opening(loss: Loss) -> Iterator[str]:
    spec = loss.spec
    yield 'g = 1.0 * (g if hasattr(g, "shape") else np.asarray(g))'
    yield "xp, (real, whole) = namespace(g), converters(g)"
    yield "n_rows, n_classes = g.shape[0], g.shape[-1]" if spec.per_class else "n_rows = g.shape[0]"
    shape = "(n_rows, n_classes)" if spec.per_class else "(n_rows,)"
    yield f'g = shaped(g, {shape}, "g")'
    if spec.task == "multiclass":
        yield 'label = shaped(whole(y), (n_rows,), "y")'
        yield "is_whole = real(label) == xp.reshape(real(y), (-1,))"
        yield "valid = is_whole & (label >= 0) & (label < n_classes)"
        yield "label = xp.where(valid, label, 0)"
        return
    yield f't = shaped(real(y), {shape}, "y")'
    if spec.task != "regression":
        valid = "(t == 0) | (t == 1)"
        yield f"z, valid = 2.0 * t - 1.0, {f'xp.all({valid}, axis=1)' if spec.per_class else valid}"
