"""The syntax tree of a formula."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial, reduce

from prspec.language.source import NOWHERE, Place

_ONE_ARGUMENT = (
    "exp log log1p expm1 sqrt abs sign sin cos atan sinh cosh tanh erf lgamma Phi sigmoid softplus"
)
#: These names are not reserved: an author may have used them for formulas.
SOFT_FUNCTIONS = ("tan", "asin", "acos", "atanh", "digamma")
#: Each function's number of arguments. The parser folds a longer `max` or `min` into pairs.
FUNCTIONS = dict.fromkeys((*_ONE_ARGUMENT.split(), *SOFT_FUNCTIONS), 1)
FUNCTIONS |= {"max": 2, "min": 2, "where": 3}
VECTOR_FUNCTIONS = {"dot": 2, "norm": 1, "solve": 2}
#: Of a whole matrix. The parser makes one name of the call, as in `inverse(Sigma)[i,j]`.
MATRIX_FUNCTIONS = ("inverse", "logdet")
RANDOM_FUNCTIONS = {"uniform": 2, "normal": 2}
NOISE_FUNCTIONS = RANDOM_FUNCTIONS | {"bernoulli": 1}
REDUCERS = ("sum", "max_over", "min_over", "logsumexp")
AVERAGES = ("mean", "total")
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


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
class Position:
    """A computed subscript, which is affine in the index letters."""

    formula: Expr
    #: Whether it stands under a condition, and so may lie outside the array where that fails.
    guarded: bool = False

    def __str__(self) -> str:
        return unparse(self.formula)


#: What stands between square brackets: an index letter or `label`, a fixed position, or a formula.
Subscript = str | int | Position


@dataclass(frozen=True)
class Name(Expr):
    """A scalar, or an element of an array."""

    name: str
    subscripts: tuple[Subscript, ...] = ()
    #: The array's own, once the formula is checked.
    axes: tuple[Axis, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True)
class Size(Expr):
    """`size(index)`."""

    index: str
    axis: Axis = field(default_factory=Axis, compare=False, repr=False)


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
class Mean(Expr):
    """`mean` or `total` over the rows. In a checked spec, it is the whole body of a formula."""

    reducer: str
    condition: Expr | None
    body: Expr


@dataclass(frozen=True)
class OverGroup(Expr):
    """A reduction over the rows of the sample's group. It too is the whole body of a formula."""

    reducer: str
    index: str
    condition: Expr | None
    body: Expr


@dataclass(frozen=True)
class OfRow(Expr):
    """`value[index]`: a scalar as another row of the group has it."""

    value: Expr
    index: str


#: The sample's own position. `q` as a number is `row[q]`.
ROW = "row"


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
        return Name(self.name, self.indices, self.axes, at=self.at)


def call(function: str, *arguments: Expr) -> Call:
    return Call(function, arguments, at=arguments[0].at)


def number(value: int) -> Number:
    return Number(Fraction(value))


def total(terms: Sequence[Expr]) -> Expr:
    return reduce(partial(call, "+"), terms) if terms else number(0)


def summed(body: Expr, indices: Iterable[tuple[str, str]]) -> Expr:
    """The sum over each index, given with its size."""
    for index, size in reversed([*indices]):
        body = Reduction("sum", index, None, body, Axis(size), at=body.at)
    return body


def formula_of(subscript: Subscript) -> Expr:
    if isinstance(subscript, Position):
        return subscript.formula
    return Name(subscript) if isinstance(subscript, str) else number(subscript)


def children(node: Expr) -> tuple[Expr, ...]:
    if isinstance(node, Call):
        return node.arguments
    if isinstance(node, OfRow):
        return (node.value,)
    if isinstance(node, Reduction | Mean | OverGroup):
        return (node.body,) if node.condition is None else (node.condition, node.body)
    return ()


def walk(node: Expr) -> Iterator[Expr]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending.extend(reversed(children(node)))


def names_in(*nodes: Expr | None) -> set[str]:
    """Also `label` and the constants within subscripts."""
    names = set()
    for part in (part for node in nodes if node for part in walk(node) if isinstance(part, Name)):
        names.add(part.name)
        for subscript in part.subscripts:
            if subscript == "label" or isinstance(subscript, Position):
                names |= names_in(formula_of(subscript))
    return names


def letters_in(*nodes: Expr | None) -> set[str]:
    """All that may be an index in the formulas."""
    names = (part for node in nodes if node for part in walk(node) if isinstance(part, Name))
    return {
        letter
        for name in names
        for letter in (
            names_in(*map(formula_of, name.subscripts)) if name.subscripts else [name.name]
        )
    }


def calls_in(*nodes: Expr) -> set[str]:
    """The functions, operators and reducers that the formulas use."""
    parts = (
        part
        for node in nodes
        for part in walk(node)
        if isinstance(part, Call | Reduction | OverGroup)
    )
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
    if isinstance(node, OfRow):
        return replace(node, value=change(node.value))
    if isinstance(node, Reduction | Mean | OverGroup):
        condition = node.condition and change(node.condition)
        return replace(node, condition=condition, body=change(node.body))
    return node


def renamed(node: Expr, names: Mapping[str, str]) -> Expr:
    if isinstance(node, Name):
        return replace(node, name=names.get(node.name, node.name))
    return map_children(node, lambda child: renamed(child, names))


def leading_index(condition: Expr) -> str | None:
    """The index that a reduction's first argument starts with, as `i` in `0 < i < 5`."""
    while isinstance(condition, Call) and condition.function in (*COMPARISONS, "and", "or"):
        left, right = condition.arguments
        condition = right if isinstance(left, Number) else left
    return condition.name if isinstance(condition, Name) and not condition.subscripts else None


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
        case Size(index):
            return f"size({index})"
        case Reduction(reducer, index, None, body):
            return f"{reducer}({index}, {unparse(body)})"
        case Reduction(reducer, index, Expr() as condition, body):
            start = "" if leading_index(condition) == index else f"{index} if "
            return f"{reducer}({start}{unparse(condition)}, {unparse(body)})"
        case OfRow(value, index):
            return index if value == Name(ROW) else f"{unparse(value)}[{index}]"
        case OverGroup(reducer, index, condition, body):
            rows = f"{index} in group if {unparse(condition)}" if condition else f"{index} in group"
            return f"{reducer}({rows}, {unparse(body)})"
        case Mean(reducer, condition, body):
            return f"{reducer}({unparse(body)}{f' if {unparse(condition)}' if condition else ''})"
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
