"""The stability rewrite of a whole program, applied before it is differentiated."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import sympy as sp

from prspec.compiler.derive.cases import split_cases
from prspec.compiler.derive.logdomain import Positive, Rewriter
from prspec.compiler.ir import functions as f
from prspec.compiler.ir.lower import largest
from prspec.compiler.ir.program import Builder, Program, Statement, inline
from prspec.compiler.ir.symbols import (
    LABEL,
    Index,
    Read,
    Where,
    arrays,
    equal,
    indices,
    reads,
    reindex,
    size_of,
    target_cases,
)
from prspec.language.schema import Task

#: Functions that saturate or overflow, and so lose digits when something is done to their value.
SATURATING = (sp.exp, sp.tanh, sp.cosh, sp.erf, f.Sigmoid, f.Phi, f.Expm1, f.Tanh)
#: Inlining stops at this many operations, or functions within functions: a chain of formulas could
#: double at every link, and second derivatives grow with the cube of the nesting.
_LARGEST_INLINED, _DEEPEST_INLINED = 120, 3


def stabilise(
    program: Program,
    transparent: Collection[str],
    *,
    task: Task = "regression",
    positive: Positive = lambda node: False,
) -> Program:
    """An equivalent program, with the same names, that stays accurate at extreme inputs.

    The `transparent` formulas are seen through, and see through the activations that they read.
    The `task` says what values `t` can have.
    """
    rewrite = _Rewrite(program, transparent, task, positive)
    for statement in program:
        rewrite.add(statement)
    return rewrite.builder.statements


@dataclass(frozen=True)
class _Shift:
    """Terms `u` of a sum of exponentials, as the largest, `leader`, plus each one's `gap`."""

    leader: Read
    index: Index
    u: sp.Expr
    gap: Read


class _Rewrite:
    def __init__(
        self, program: Program, transparent: Collection[str], task: Task, positive: Positive
    ) -> None:
        self._rewriter = Rewriter(self._log_of, self._identities, positive)
        self.builder = Builder(statement.name for statement in program)
        self._transparent = transparent
        self._task = task
        self._helpers: dict[str, Statement] = {}
        self._activations: dict[str, Statement] = {}
        self._sums: dict[str, Statement] = {}
        self._logs: dict[str, Statement | None] = {}
        self._shifts: dict[str, _Shift] = {}

    def add(self, statement: Statement) -> None:
        transparent = statement.name.partition("#")[0] in self._transparent
        opened = inline(statement.body, self._helpers | self._activations)
        if transparent:
            statement = statement.with_body(opened)
            statement = _pick_label(statement) if self._task == "multiclass" else statement
            opened = statement.body
        if statement.reducer == "sum" and len(statement.reduced) == 1:
            self._sums[statement.name] = statement.with_body(opened)
        elif not statement.reduced and _is_small(opened):
            if transparent and not statement.name.endswith("#net"):
                self._helpers[statement.name] = statement.with_body(opened)
            elif opened.has(*SATURATING):
                self._activations[statement.name] = statement.with_body(opened)
        # Elsewhere an activation stays an array, for the matrix products that read it.
        if transparent or _takes_logs(statement.body):
            statement = statement.with_body(opened)
        else:
            statement = self._hoist_activation(statement)
        self.builder.add(statement.with_body(self._stable(statement.body)))

    def _hoist_activation(self, statement: Statement) -> Statement:
        """In `sum(j, v[c,j]*tanh(net[j]))`, compute the tanh once, not once for each c."""
        scope = (*statement.indices, *statement.reduced)
        factors = sp.Mul.make_args(statement.body)
        partial = [factor for factor in factors if indices(factor) < set(scope)]
        part = sp.Mul(*partial)
        if not statement.reduced or not part.has(sp.Function, Where) or arrays(part) & {"x", "y"}:
            return statement
        if indices(part) == set(scope):
            return statement
        hoisted = self.builder.lift(statement.name, "factor", scope, self._stable(part))
        return statement.with_body(sp.Mul(hoisted, *(u for u in factors if u not in partial)))

    def _stable(self, body: sp.Expr) -> sp.Expr:
        if self._task != "regression" and body.has(*SATURATING, f.Softplus):
            body = _split_targets(body, self._task)
        return self._rewriter.stable_form(split_cases(body))

    def _log_of(self, read: Read) -> sp.Expr | None:
        if read.array in self._sums and read.array not in self._logs:
            self._logs[read.array] = None
            self._logs[read.array] = self._log_sum_exp(self._sums[read.array])
        log = self._logs.get(read.array)
        return log and log.at(read.subscripts)

    def _log_sum_exp(self, total: Statement) -> Statement | None:
        """log(sum(exp(u))) as leader + log1p(the sum of the other terms' exp(gap)).

        The leader's own gap is exactly 0 and has no slope, so no derivative holds 1 - (1 - tiny).
        """
        condition, term = sp.true, total.body
        if isinstance(term, Where) and term.args[2] == 0:
            condition, term = term.args[:2]
        lift, name, (index,) = self.builder.lift, total.name, total.reduced
        scope = [*total.indices]
        u = self._rewriter.stable_log(term)
        if u is None or index not in indices(u):
            return None
        top, leader = largest(self.builder, name, scope, index, condition, u)
        is_top = equal(index, top)
        gap = lift(name, "gap", [*scope, index], Where(is_top | ~condition, 0, u - leader))
        others = lift(name, "others", scope, Where(~is_top & condition, sp.exp(gap), 0), (index,))
        if condition == sp.true:
            self._shifts[leader.array] = _Shift(leader, index, u, gap)
        return Statement(name, total.indices, leader + f.Log1p(others))

    def _identities(self, atom: sp.Expr, total: sp.Expr) -> Iterator[sp.Expr]:
        """leader = u[k] - gap[k], for each k that `total` reads: its own u[k] then cancels."""
        shift = self._shifts.get(atom.array) if isinstance(atom, Read) else None
        if shift is None:
            return
        index = shift.index
        outer = dict(zip(shift.leader.subscripts, atom.subscripts, strict=True))
        used = (s for read in reads(total) for s in read.subscripts if size_of(s) == index.size)
        for subscript in dict.fromkeys(used):
            identity = reindex(shift.u - shift.gap, outer | {index: subscript})
            yield identity.xreplace({Read("t", LABEL): sp.S.One})


def _is_small(body: sp.Expr) -> bool:
    def nesting(node: sp.Basic) -> int:
        return isinstance(node, sp.Function) + max(map(nesting, node.args), default=0)

    return bool(sp.count_ops(body) <= _LARGEST_INLINED) and nesting(body) <= _DEEPEST_INLINED


def _takes_logs(body: sp.Expr) -> bool:
    powers = (power for power in body.atoms(sp.Pow) if power.base.has(Read))
    return bool(body.has(sp.log)) or any(not (p.exp.is_Integer and p.exp > 0) for p in powers)


def _pick_label(statement: Statement) -> Statement:
    """sum(c, t[c]*u[c]) is u[label], and must be even where another u[c] is infinite."""
    if statement.reducer != "sum" or len(statement.reduced) != 1:
        return statement
    (index,) = statement.reduced
    t = Read("t", index)
    if not statement.body.has(t) or statement.body.xreplace({t: sp.S.Zero}) != 0:
        return statement
    body = reindex(statement.body.xreplace({t: sp.S.One}), {index: LABEL})
    return Statement(statement.name, statement.indices, body)


def _split_targets(body: sp.Expr, task: Task) -> sp.Expr:
    """Treat the two values of a target as cases, so that 1 - p is seen in t - p."""
    cases = target_cases(body, task)
    outside = body.replace(lambda part: isinstance(part, sp.Function), lambda part: sp.Dummy())
    for z in (read for read in body.atoms(Read) if read.array == "z"):
        in_sums = any(total.has(z) for total in outside.atoms(sp.Add))
        multiplies = any(
            z in product.args and product.has(*SATURATING) for product in body.atoms(sp.Mul)
        )
        if Read("t", *z.subscripts) in cases or in_sums or multiplies:
            cases[z] = Where(z > 0, 1, -1)
    return body.xreplace(cases)
