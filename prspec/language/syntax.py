"""The syntax tree of a formula."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction

from prspec.language.source import NOWHERE, Place

_ONE_ARGUMENT = (
    "exp log log1p expm1 sqrt abs sign sin cos atan sinh cosh tanh erf lgamma Phi sigmoid softplus"
)
#: Each function's number of arguments. The parser folds a longer `max` or `min` into pairs.
FUNCTIONS = dict.fromkeys(_ONE_ARGUMENT.split(), 1) | {"max": 2, "min": 2, "where": 3}
VECTOR_FUNCTIONS = {"dot": 2, "norm": 1, "solve": 2}
#: Of a whole matrix. The parser makes one name of the call, as in `inverse(Sigma)[i,j]`.
MATRIX_FUNCTIONS = ("inverse", "logdet")
RANDOM_FUNCTIONS = {"uniform": 2, "normal": 2}
REDUCERS = ("sum", "max_over", "min_over", "logsumexp")
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")

#: What stands between square brackets: an index letter, `label`, or a fixed position.
Subscript = str | int


class Axis:
    """The range of an index. Indices that meet in a subscript are joined, and share a size.

    A size is a name, such as `d`, whose value is known only when the data are.
    """

    def __init__(self, size: str | None = None) -> None:
        self._size = size
        self._parent: Axis | None = None

    def _root(self) -> "Axis":
        axis = self
        while axis._parent is not None:
            axis = axis._parent
        return axis

    @property
    def known(self) -> bool:
        return self._root()._size is not None

    @property
    def size(self) -> str:
        size = self._root()._size
        assert size is not None, "a checked formula has no open sizes"
        return size

    def join(self, other: "Axis") -> bool:
        """Give both axes one size. False if they already have different ones."""
        if self.known and other.known:
            return self.size == other.size
        kept, merged = (self, other) if self.known else (other, self)
        if kept._root() is not merged._root():
            merged._root()._parent = kept._root()
        return True


@dataclass(frozen=True)
class Expr:
    at: Place = field(default=NOWHERE, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Number(Expr):
    value: Fraction


@dataclass(frozen=True)
class Name(Expr):
    """A scalar, or an element of an array."""

    name: str
    subscripts: tuple[Subscript, ...] = ()


@dataclass(frozen=True)
class Call(Expr):
    """A function or an operator. Unary minus is `neg`, and both spellings of a power are `^`."""

    function: str
    arguments: tuple[Expr, ...]


@dataclass(frozen=True)
class Reduction(Expr):
    reducer: str
    index: str
    condition: Expr | None
    body: Expr
    axis: Axis = field(default_factory=Axis, compare=False, repr=False)


@dataclass(frozen=True)
class Formula:
    """`name[indices]: body`, with the range of each index."""

    name: str
    indices: tuple[str, ...]
    body: Expr
    axes: tuple[Axis, ...] = ()
    at: Place = field(default=NOWHERE, compare=False, repr=False)

    @property
    def shape(self) -> tuple[str, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def head(self) -> Name:
        return Name(self.name, self.indices, at=self.at)


def call(function: str, *arguments: Expr) -> Call:
    return Call(function, arguments, at=arguments[0].at)


def number(value: int) -> Number:
    return Number(Fraction(value))


def children(node: Expr) -> tuple[Expr, ...]:
    if isinstance(node, Call):
        return node.arguments
    if isinstance(node, Reduction):
        return (node.body,) if node.condition is None else (node.condition, node.body)
    return ()


def walk(node: Expr) -> Iterator[Expr]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending.extend(reversed(children(node)))


def names_in(*nodes: Expr | None) -> set[str]:
    return {part.name for node in nodes if node for part in walk(node) if isinstance(part, Name)}


def calls_in(*nodes: Expr) -> set[str]:
    """The functions, operators and reducers that the formulas use."""
    parts = (part for node in nodes for part in walk(node) if isinstance(part, Call | Reduction))
    return {part.function if isinstance(part, Call) else part.reducer for part in parts}


def needed_for(formulas: Iterable[Formula], *names: str, given: Collection[str] = ()) -> set[str]:
    """`names`, and all that their formulas read, directly or not, without looking into `given`."""
    needed = set(names)
    for formula in reversed([*formulas]):
        if formula.name in needed and formula.name not in given:
            needed |= names_in(formula.body)
    return needed


def map_children(node: Expr, change: Callable[[Expr], Expr]) -> Expr:
    if isinstance(node, Call):
        return replace(node, arguments=tuple(change(argument) for argument in node.arguments))
    if isinstance(node, Reduction):
        condition = node.condition and change(node.condition)
        return replace(node, condition=condition, body=change(node.body))
    return node


def is_condition(node: Expr) -> bool:
    return isinstance(node, Call) and node.function in (*COMPARISONS, "and", "or", "not")


#: How tightly each operator binds.
PRECEDENCE = (
    {"or": 1, "and": 2, "not": 3}
    | dict.fromkeys(COMPARISONS, 4)
    | {"+": 5, "-": 5, "*": 6, "/": 6, "@": 6, "neg": 7, "^": 8}
)


def unparse(node: Expr, context: int = 0) -> str:
    """The formula in the spec language, in brackets if it binds more loosely than `context`."""
    match node:
        case Number(value):
            return str(value) if value.denominator == 1 and value < 1e16 else repr(float(value))
        case Name(name, subscripts):
            return f"{name}[{','.join(map(str, subscripts))}]" if subscripts else name
        case Reduction(reducer, index, condition, body):
            return f"{reducer}({unparse(condition) if condition else index}, {unparse(body)})"
        case Call(function, arguments) if function not in PRECEDENCE:
            return f"{function}({', '.join(map(unparse, arguments))})"
    assert isinstance(node, Call)
    operator, level = node.function, PRECEDENCE[node.function]
    if len(node.arguments) == 1:
        text = ("-" if operator == "neg" else "not ") + unparse(node.arguments[0], level)
    else:
        left = unparse(node.arguments[0], level + (operator == "^"))
        right = unparse(node.arguments[1], level + (operator != "^"))
        text = left + (operator if operator in "*/^" else f" {operator} ") + right
    return f"({text})" if level < context else text
