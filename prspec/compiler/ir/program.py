"""Statements, and the questions that every stage asks of a list of them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import sympy as sp

from prspec.compiler.ir.symbols import Index, Read, Where, arrays, indices, reindex

#: The inputs that differ from one sample to the next.
SAMPLE_INPUTS = frozenset({"x", "y", "z", "t", "label", "#rival", "#weight"})


@dataclass(frozen=True)
class Statement:
    """`name[indices] = body`, reduced over the `reduced` indices if there are any.

    A name is assigned once. Names that the compiler makes hold a character that an author's cannot:
    `g#sum` is a part of `g`; `∂g` is the derivative by `g`; `∇w` is that by the weight `w`; and
    `~g` is the change in `g` along a direction.
    """

    name: str
    indices: tuple[Index, ...]
    body: sp.Expr
    reduced: tuple[Index, ...] = ()
    #: `argmax` gives the lowest index at which the body is largest, or -1 if it is always -oo.
    reducer: Literal["sum", "argmax"] = "sum"

    @property
    def target(self) -> Read:
        return Read(self.name, *self.indices)

    @cached_property
    def inputs(self) -> set[str]:
        return arrays(self.body)

    def at(self, subscripts: Sequence[Any]) -> sp.Expr:
        """The body of an element-wise statement, for one element."""
        return reindex(self.body, dict(zip(self.indices, subscripts, strict=True)))

    def with_body(self, body: sp.Expr) -> "Statement":
        return replace(self, body=body)


Program = Sequence[Statement]


def needed_for(program: Program, outputs: Iterable[str], given: Iterable[str] = ()) -> Program:
    """The statements that `outputs` need, if the `given` arrays are known already."""
    wanted, known, kept = set(outputs), set(given), []
    for statement in reversed(program):
        if statement.name in wanted and statement.name not in known:
            kept.append(statement)
            wanted |= statement.inputs
    return kept[::-1]


def inputs_of(program: Program) -> set[str]:
    """The arrays that a program reads and does not assign."""
    return set().union(*(s.inputs for s in program)) - {s.name for s in program}


def dependents(program: Program, roots: Iterable[str]) -> set[str]:
    """`roots`, and everything that is computed from them."""
    names = set(roots)
    for statement in program:
        if statement.inputs & names:
            names.add(statement.name)
    return names


def merged_sums(program: Program, varying: set[str]) -> Program:
    """A sum of a sum of products, each with one factor from the sample, as one contraction."""
    readers = Counter(name for statement in program for name in statement.inputs)
    merged: dict[str, Statement] = {}
    for statement in program:
        test, body = (
            statement.body.args[:2] if _is_masked(statement.body) else (sp.true, statement.body)
        )
        inner = merged.get(body.array) if isinstance(body, Read) and "#" in body.array else None
        if (
            inner
            and inner.reduced
            and statement.reduced
            and statement.reducer == inner.reducer == "sum"
            and (readers[inner.name], body) == (1, inner.target)
            and not {*inner.reduced} & {*statement.reduced, *statement.indices}
            and _is_linear_in_one(inner.body, varying)
        ):
            del merged[inner.name]
            reduced = *statement.reduced, *inner.reduced
            statement = replace(statement, body=Where(test, inner.body, 0), reduced=reduced)
        merged[statement.name] = statement
    return [*merged.values()]


def shared_exponentials(program: Program) -> Program:
    """The exponential of an array is stored, if several statements take it."""
    taken = [{e for e in s.body.atoms(sp.exp) if isinstance(e.args[0], Read)} for s in program]
    readers = Counter(name for own in taken for name in {e.args[0].array for e in own})
    stored: dict[str, str] = {}
    result = []
    for statement, own in zip(program, taken, strict=True):
        reads = {e: e.args[0] for e in own if e.args[0].array in stored}
        known = {e: Read(stored[read.array], *read.subscripts) for e, read in reads.items()}
        result.append(statement.with_body(statement.body.xreplace(known)))
        if statement.indices and readers[statement.name] > 1:
            stored[statement.name] = name = f"{statement.name}#exp"
            result.append(Statement(name, statement.indices, sp.exp(statement.target)))
    return result


def _is_masked(body: sp.Expr) -> bool:
    return isinstance(body, Where) and body.args[2] == 0


def _is_linear_in_one(body: sp.Expr, varying: set[str]) -> bool:
    moving = [read for read in body.atoms(Read) if read.array in varying]
    return len(moving) == 1 and not body.diff(moving[0]).has(moving[0])


def inline(expression: sp.Basic, definitions: dict[str, Statement]) -> sp.Basic:
    """Replace reads of element-wise statements by their bodies."""
    known = (read for read in expression.atoms(Read) if read.array in definitions)
    return expression.xreplace({r: definitions[r.array].at(r.subscripts) for r in known})


def written_out(program: Program, most_operations: int) -> sp.Expr | None:
    """The last statement as one formula of the inputs. None if it needs a sum, or is too long.

    The length is checked on the way, since a chain of formulas could double at every link.
    """
    known: dict[str, Statement] = {}
    for statement in program:
        body = inline(statement.body, known)
        if statement.reduced or sp.count_ops(body) > most_operations:
            return None
        known[statement.name] = statement.with_body(body)
    return body


class Builder:
    """Collects statements, and names the parts that are lifted out of them."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.statements: list[Statement] = []
        self._taken = set(taken)
        self._parts: dict[Statement, Read] = {}

    def add(self, statement: Statement) -> Read:
        self.statements.append(statement)
        self._taken.add(statement.name)
        return statement.target

    def lift(
        self,
        owner: str,
        role: str,
        scope: Sequence[Index],
        body: sp.Expr,
        reduced: tuple[Index, ...] = (),
        reducer: Literal["sum", "argmax"] = "sum",
    ) -> Read:
        """Make `body` a statement over those indices in `scope` that it uses, and read it."""
        used = indices(body) - set(reduced)
        part = Statement("", tuple(i for i in scope if i in used), body, reduced, reducer)
        if part not in self._parts:
            stem = name = f"{owner.partition('#')[0]}#{role}"
            count = 1
            while name in self._taken:
                count += 1
                name = f"{stem}{count}"
            self._parts[part] = self.add(replace(part, name=name))
        return self._parts[part]
