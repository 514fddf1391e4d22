"""The leaves of a statement's body. Each array element is one symbol, so SymPy sees scalars."""

from collections.abc import Mapping
from typing import Any

import sympy as sp

from prspec.language.schema import Task
from prspec.language.sizes import CLASSES, FEATURES


class Index(sp.Symbol):
    """A letter that counts from 0 to a named size."""

    letter: str
    size: str

    def __new__(cls, letter: str, size: str) -> "Index":
        index: Index = sp.Symbol.__xnew__(cls, f"{letter}<{size}", integer=True, nonnegative=True)
        index.letter, index.size = letter, size
        return index

    def fresh(self, taken: Any) -> "Index":
        """This index, primed until its letter is none of the letters in `taken`."""
        letters, letter = {index.letter for index in taken}, self.letter
        while letter in letters:
            letter += "'"
        return Index(letter, self.size)


class Read(sp.Symbol):
    """A scalar, or one element of an array."""

    array: str
    subscripts: tuple[sp.Expr, ...]

    def __new__(cls, array: str, *subscripts: Any) -> "Read":
        name = f"{array}[{','.join(map(_label, subscripts))}]" if subscripts else array
        read: Read = sp.Symbol.__xnew__(cls, name, real=True)
        read.array, read.subscripts = array, tuple(map(sp.sympify, subscripts))
        return read

    def _eval_power(self, exponent: sp.Expr) -> sp.Expr | None:
        if self.array == "z" and exponent.is_Integer:
            return self if exponent.is_odd else sp.S.One
        return None


def _label(subscript: Any) -> str:
    return str(getattr(subscript, "name", subscript))


Z = Read("z")
LABEL = Read("label")
#: In Kesler's construction, the class that the sample's own is compared with.
RIVAL = Read("#rival")
#: What a sample's loss is multiplied by, and the share of the penalty that a step takes.
WEIGHT, SHARE = Read("#weight"), Read("#share")


class Clip(sp.Function):
    """A subscript, held below a size. Rewrites may move a read out of the condition around it."""

    is_integer = True


class Within(Clip):
    """A computed subscript that is proved, before any kernel runs, to need no clipping."""


def size_read(size: str) -> Read:
    """A size as a number."""
    return Read(size if size == FEATURES else f"|{size}|")


def size_named(read: Read) -> str | None:
    """The inverse of `size_read`."""
    return read.array.strip("|") if read.array == FEATURES or read.array[0] == "|" else None


def size_of(subscript: sp.Expr) -> str | None:
    if isinstance(subscript, Clip):
        return size_named(subscript.args[1])
    return CLASSES if subscript in (LABEL, RIVAL) else getattr(subscript, "size", None)


def reads(expression: sp.Basic) -> list[Read]:
    """The reads in an expression, those inside subscripts included, in a fixed order."""
    found = expression.atoms(Read)
    found |= {inner for read in found for s in read.subscripts for inner in reads(s)}
    return sorted(found, key=lambda read: read.name)


def arrays(*expressions: sp.Basic) -> set[str]:
    return {read.array for expression in expressions for read in reads(expression)}


def indices(expression: sp.Basic) -> set[Index]:
    subscripts = (s for read in expression.atoms(Read) for s in read.subscripts)
    return set(expression.atoms(Index)).union(*map(indices, subscripts))


def reindex(expression: sp.Basic, mapping: Mapping[Index, Any]) -> sp.Basic:
    """Replace indices, all at once, as values and inside subscripts."""
    changes = {index: sp.sympify(value) for index, value in mapping.items() if index != value}
    if not changes:
        return expression
    for read in expression.atoms(Read):
        if read.subscripts:
            changes[read] = Read(read.array, *(reindex(s, mapping) for s in read.subscripts))
    return expression.xreplace(changes)


class Where(sp.Expr):
    """`a` if the condition holds, else `b`.

    SymPy's Piecewise and Max rewrite their conditions and halve slopes at ties. This does neither,
    so the derivative at a kink is that of the branch that the condition picks.
    """

    is_commutative = True
    is_extended_real = True

    def __new__(cls, condition: Any, a: Any, b: Any) -> Any:
        condition, a, b = sp.sympify(condition), sp.sympify(a), sp.sympify(b)
        if condition in (sp.true, sp.false):
            return a if condition else b
        if isinstance(a, Where) and a.args[0] == condition:
            a = a.args[1]
        if isinstance(b, Where) and b.args[0] == condition:
            b = b.args[2]
        return a if a == b else sp.Expr.__new__(cls, condition, a, b)

    def _eval_derivative(self, symbol: sp.Symbol) -> Any:
        condition, a, b = self.args
        return Where(condition, a.diff(symbol), b.diff(symbol))

    def _eval_evalf(self, precision: int) -> None:
        return None


def equal(left: Any, right: Any) -> sp.Basic:
    """`left == right`. SymPy's own Eq spends long on trying to decide it."""
    left, right = sp.sympify(left), sp.sympify(right)
    if left == right or (left.is_number and right.is_number):
        return sp.Eq(left, right)
    return sp.Eq(left, right, evaluate=False)


def target_cases(expression: sp.Basic, task: Task) -> dict[Read, sp.Expr]:
    """Each `t` or `t[c]` of a classification, as a choice between 1 and 0."""

    def holds(t: Read) -> sp.Basic:
        return (
            equal(t.subscripts[0], LABEL) if task == "multiclass" else Read("z", *t.subscripts) > 0
        )

    targets = [
        read for read in expression.atoms(Read) if read.array == "t" and task != "regression"
    ]
    return {t: Where(holds(t), 1, 0) for t in targets}


def has_computed(body: sp.Basic) -> bool:
    """Whether it holds a computed subscript."""
    return bool(body.has(Clip)) or any(s.has(Clip) for read in reads(body) for s in read.subscripts)
