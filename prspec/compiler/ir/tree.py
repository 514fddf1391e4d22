"""The loop tree: what schedules build, and back ends print.

Operations stand in the order in which they are done, and every variable has a type.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

#: A `feature` is stored as X is, in float32 or float64.
Scalar = Literal["real", "integer", "boolean", "feature"]
Operator = Literal[
    "+", "-", "*", "/", "//", "%", "**", "<", "<=", "==", "!=", ">=", ">", "and", "or", "not"
]
Operand: TypeAlias = "Expression | float"


class Expression:
    def __add__(self, other: Operand) -> "Operation":
        return operation(self, "+", other)

    def __sub__(self, other: Operand) -> "Operation":
        return operation(self, "-", other)

    def __mul__(self, other: Operand) -> "Operation":
        return operation(self, "*", other)

    def __getitem__(self, subscripts: "Operand | tuple[Operand, ...]") -> "Element":
        several = subscripts if isinstance(subscripts, tuple) else (subscripts,)
        return Element(self, tuple(map(expression, several)))


@dataclass(frozen=True)
class Variable(Expression):
    name: str
    scalar: Scalar = field(default="real", compare=False)
    rank: int = field(default=0, compare=False)
    #: The name comes from the spec, and so gives way to any other.
    stated: bool = False


@dataclass(frozen=True)
class Constant(Expression):
    value: float


@dataclass(frozen=True)
class Element(Expression):
    """A view, if there are spans among the subscripts or fewer of them than axes."""

    array: Expression
    subscripts: tuple[Expression, ...]


@dataclass(frozen=True)
class Span(Expression):
    start: Expression | None = None
    stop: Expression | None = None


@dataclass(frozen=True)
class Operation(Expression):
    operator: Operator
    operands: tuple[Expression, ...]


@dataclass(frozen=True)
class Choice(Expression):
    condition: Expression
    yes: Expression
    no: Expression


@dataclass(frozen=True)
class Call(Expression):
    """Of a mathematical function, a shared helper, or another function of the module.

    Back ends also know `real`, `single`, `integer`, `unsigned`, `min`, `max`, `size`, `reshape`,
    `copy` and `sum`, and a Hessian's `times` and `solve`.
    """

    function: str
    arguments: tuple[Expression, ...]


@dataclass(frozen=True)
class Reference(Expression):
    """A function as a value."""

    function: str


@dataclass(frozen=True)
class NewArray(Expression):
    shape: tuple[Expression, ...]
    scalar: Scalar = "real"
    zeroed: bool = False
    #: It starts on a cache line, and may be read a little past its end.
    lined_up: bool = False


@dataclass(frozen=True)
class Group(Expression):
    """Several values that are assigned, passed or returned together. A parameter has a `name`."""

    items: tuple[Expression, ...]
    name: str = ""


def expression(value: Operand) -> Expression:
    return value if isinstance(value, Expression) else Constant(value)


def operation(left: Operand, operator: Operator, right: Operand) -> Operation:
    return Operation(operator, (expression(left), expression(right)))


def negation(condition: Expression) -> Operation:
    return Operation("not", (condition,))


def call(function: str, *arguments: Operand) -> Call:
    return Call(function, tuple(map(expression, arguments)))


def group(*items: Operand) -> Group:
    return Group(tuple(map(expression, items)))


def size(array: Expression, axis: int = 0) -> Call:
    return call("size", array, axis)


def scalar_of(leaf: Expression) -> Scalar:
    """The type of a variable, or of an element of one. Anything else counts as real."""
    array = leaf.array if isinstance(leaf, Element) else leaf
    return array.scalar if isinstance(array, Variable) else "real"


@dataclass(frozen=True)
class Assign:
    target: Expression
    value: Expression
    #: With an operator, the value is combined with what the target holds.
    operator: Operator | None = None


@dataclass(frozen=True)
class For:
    variable: Variable
    start: Expression
    stop: Expression
    step: Expression
    body: "Body"


@dataclass(frozen=True)
class If:
    condition: Expression
    body: "Body"


@dataclass(frozen=True)
class Jump:
    kind: Literal["break", "continue"]


@dataclass(frozen=True)
class Return:
    value: Expression


@dataclass(frozen=True)
class Paragraph:
    """Starts a new paragraph of code, under these comments."""

    comments: tuple[str, ...]


@dataclass(frozen=True)
class _IfUsed:
    results: Expression
    body: "Body"


Node = Assign | Call | For | If | Jump | Return | Paragraph | _IfUsed
Body: TypeAlias = Sequence[Node]


@dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[Expression, ...]
    doc: str
    body: Body
    #: Whether sums may be reordered. Under `vectors`, whole arrays are operands, and nothing
    #: is compiled.
    arithmetic: Literal["reordered", "ordered", "vectors"] = "reordered"
    #: The formulas whose largest size it returns.
    watched: tuple[str, ...] = ()
    #: That of its new arrays.
    precision: str = "float64"


@dataclass(frozen=True)
class Definition:
    """A function that shared code provides, or makes from others of the module."""

    name: str
    doc: str
    value: Expression
    watched: tuple[str, ...] = ()


@dataclass(frozen=True)
class Module:
    """All that can be generated for a spec. Each part is made when it is called for."""

    #: The lines of the file's head comment.
    header: Callable[[], Iterable[str]]
    #: Callees before a `Definition` of them. None if the spec turns out to have no such function.
    functions: Mapping[str, Callable[[], Function | Definition | None]]
    tables: Mapping[str, Callable[[], object]]
    #: The functions and tables that the spec's own update uses on dense rows, and what predicts.
    usual: Collection[str] | None = None


def variables_in(node: object) -> Iterator[Variable]:
    if isinstance(node, Variable):
        yield node
    elif isinstance(node, tuple | list):
        for part in node:
            yield from variables_in(part)
    elif isinstance(node, Expression | Node):
        yield from variables_in([*vars(node).values()])


def pruned(body: Body, live: set[Variable]) -> list[Node]:
    """Without the code whose results nothing later reads. Adds to `live` what the rest reads."""
    kept: list[Node] = []
    for node in reversed(body):
        if isinstance(node, _IfUsed):
            if not live.isdisjoint(variables_in(node.results)):
                kept += reversed(pruned(node.body, live))
        elif isinstance(node, For | If):
            if inner := pruned(node.body, live):
                kept.append(replace(node, body=inner))
                live.update(variables_in(replace(node, body=())))
        else:
            kept.append(node)
            live.update(variables_in(node))
    return kept[::-1]


class Code:
    """Builds a body."""

    def __init__(self) -> None:
        self.body: list[Node] = []

    def add(self, *nodes: Node) -> None:
        self.body += nodes

    def assign(self, target: Expression, value: Operand, operator: Operator | None = None) -> None:
        self.add(Assign(target, expression(value), operator))

    def let(self, target: Expression, value: Operand) -> None:
        """An assignment that `pruned` drops unless its target is read later."""
        with self.if_used(target.array if isinstance(target, Element) else target):
            self.assign(target, value)

    def paragraph(self, *comments: str) -> None:
        self.add(Paragraph(comments))

    def skip_if(self, condition: Expression) -> None:
        self.add(If(condition, [Jump("continue")]))

    def loop(
        self, variable: Variable, stop: Operand, start: Operand = 0, step: Operand = 1
    ) -> AbstractContextManager[None]:
        bounds = expression(start), expression(stop), expression(step)
        return self._block(lambda body: For(variable, *bounds, body))

    def when(self, condition: Expression) -> AbstractContextManager[None]:
        return self._block(lambda body: If(condition, body))

    def if_used(self, results: Expression) -> AbstractContextManager[None]:
        return self._block(lambda body: _IfUsed(results, body))

    @contextmanager
    def _block(self, make: Callable[[Body], Node]) -> Iterator[None]:
        outer, self.body = self.body, []
        yield
        self.body = [*outer, make(self.body)]
