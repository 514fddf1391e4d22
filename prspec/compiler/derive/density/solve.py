"""Solve the score equations, one parameter at a time.

SymPy's `solve` can run for ever and returns roots outside a parameter's domain. So an equation
counts as solved only if, over a common denominator, it reads a·θᵏ + b = 0.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import sympy as sp

from prspec.compiler.derive.density.terms import Flattener, Intractable, Term, bounded
from prspec.compiler.ir.program import Builder, Program, Statement, dependents, inline
from prspec.compiler.ir.symbols import Index, Read, arrays, indices, reads, reindex
from prspec.language.density import MATRIX, SIMPLEX, Parameter, matrix_views, split_view
from prspec.language.sizes import CLASSES

CLASS = Index("c", CLASSES)
#: The summed weight of a class's samples.
TOTAL_WEIGHT = Read("n")


def views_of(parameter: Parameter) -> tuple[str, ...]:
    return parameter.name, *(matrix_views(parameter.name) if parameter.domain == MATRIX else ())


class _Masks:
    """Stands one symbol for each part without unknowns, which thus keeps the author's form."""

    def __init__(self, unknown: Collection[str]) -> None:
        self._unknown = set(unknown)
        self.parts: dict[sp.Dummy, sp.Expr] = {}

    def is_known(self, node: sp.Expr) -> bool:
        return not arrays(node) & self._unknown

    def hide(self, node: sp.Expr) -> sp.Expr:
        if node.is_Rational:
            return node
        if self.is_known(node):
            self.parts[dummy := sp.Dummy()] = node
            return dummy
        if node.is_Add or node.is_Mul:
            known = node.func(*filter(self.is_known, node.args))
            others = (self.hide(part) for part in node.args if not self.is_known(part))
            return node.func(self.hide(known), *others)
        if node.is_Pow and node.exp.is_Integer:
            return self.hide(node.base) ** node.exp
        if isinstance(node, Read):
            return node
        raise Intractable


class Solver:
    def __init__(
        self, parameters: Sequence[Parameter], statistics: Collection[str], flattener: Flattener
    ) -> None:
        self._parameters = {parameter.name: parameter for parameter in parameters}
        self._flattener = flattener
        self._unknown = {view for parameter in parameters for view in views_of(parameter)}
        own = (view for p in parameters if not p.shared for view in views_of(p))
        self._roots = {TOTAL_WEIGHT.array, *statistics, *own}
        self._builder = Builder()
        self._inlined: dict[str, Statement] = {}

    def solve(self, equations: dict[Read, list[Term]]) -> Program:
        """Statements for one class; a sum over `CLASS` gives a shared parameter.

        Each equation says that the sum of its terms is 0, and is keyed by its unknown.
        """
        waiting = dict(equations)
        while waiting:
            solved = next((u for u, terms in waiting.items() if self._try(u, terms)), None)
            if solved is None:
                raise Intractable
            del waiting[solved]
        return self._builder.statements

    def _differs(self, node: sp.Expr) -> bool:
        """Whether this can differ between the classes."""
        own = [s for s in self._builder.statements if CLASS not in s.reduced]
        return bool(arrays(node) & dependents(own, self._roots))

    def _try(self, unknown: Read, terms: list[Term]) -> bool:
        parameter = self._parameters[split_view(unknown.array)[1]]
        terms = [Term(t.summed, inline(t.body, self._inlined)) for t in terms]
        terms = self._without_matrix(self._flattener.collected(terms, unknown.subscripts), unknown)
        try:
            if parameter.domain == SIMPLEX:
                self._builder.add(self._counts(unknown, terms, parameter))
                return True
            power, a, b = self._binomial(unknown, terms, parameter)
        except Intractable:
            return False
        free, lift = unknown.subscripts, self._builder.lift
        if parameter.shared:
            if not self._differs(a):
                a, b = sp.S.One, b / a
            above = lift(parameter.name, "total", free, -TOTAL_WEIGHT * b, (CLASS,))
            ratio = above / lift(parameter.name, "weight", free, TOTAL_WEIGHT * a, (CLASS,))
        else:
            ratio = -b / a
        statement = Statement(unknown.array, free, ratio ** sp.Rational(1, power))
        self._builder.add(statement)
        self._unknown.remove(unknown.array)
        if not parameter.shared:
            self._inlined[unknown.array] = statement
        return True

    def _counts(self, unknown: Read, terms: list[Term], parameter: Parameter) -> Statement:
        """A simplex θ, up to a factor. It stays unknown to the other equations.

        At its maximum all its scores are equal. If they are c/θ, then θ is proportional to c.
        """
        masks = _Masks(self._unknown)
        total = sp.Add(*(self._summed(term, masks, unknown) for term in terms))
        share = sp.cancel(bounded(masks.hide(total) * unknown))
        if reads(share) or share == 0:
            raise Intractable
        counts = sp.expand_mul(TOTAL_WEIGHT * share.xreplace(masks.parts))
        return Statement(unknown.array, unknown.subscripts, counts, (CLASS,) * parameter.shared)

    def _without_matrix(self, terms: list[Term], unknown: Read) -> list[Term]:
        """M·e = 0 means e = 0, if M is positive definite."""
        if len(terms) != 1 or len(terms[0].summed) != 1 or len(unknown.subscripts) != 1:
            return terms
        ((inner,), body), (outer,) = terms[0], unknown.subscripts
        shared = self._parameters[unknown.array].shared
        for read in reads(body):
            matrix = self._parameters.get(split_view(read.array)[1])
            if matrix and matrix.domain == MATRIX and {*read.subscripts} == {inner, outer}:
                rest = body.diff(read)
                alone = body.xreplace({read: sp.S.Zero}) == 0 and outer not in indices(rest)
                if alone and (matrix.shared or not shared):
                    return [Term((), reindex(rest, {inner: outer}))]
        return terms

    def _binomial(
        self, unknown: Read, terms: list[Term], parameter: Parameter
    ) -> tuple[int, sp.Expr, sp.Expr]:
        """k, a and b, such that the equation is a·unknownᵏ + b = 0."""
        masks = _Masks(self._unknown)
        total = sp.Add(*(self._summed(term, masks, unknown) for term in terms))
        top, bottom = sp.fraction(sp.together(bounded(masks.hide(total))))
        others = [read for read in reads(top) if read != unknown]
        common, polynomial = sp.Poly(bounded(top), unknown, *others).terms_gcd()
        cancelled = [read for read, power in zip((unknown, *others), common, strict=True) if power]
        for read in cancelled:
            if self._parameters[split_view(read.array)[1]].domain not in ("positive", "unit"):
                raise Intractable  # it could be 0
        if parameter.shared and self._differs(sp.Mul(bottom.xreplace(masks.parts), *cancelled)):
            raise Intractable
        match polynomial.terms():
            case [((int(power), *high), a), ((0, *low), b)] if power and not any([*high, *low]):
                if power == 1 or parameter.domain in ("positive", "unit"):
                    return power, a.xreplace(masks.parts), b.xreplace(masks.parts)
        raise Intractable

    def _summed(self, term: Term, masks: _Masks, unknown: Read) -> sp.Expr:
        """A term with its unknowns taken out of its sums, and the sums given names."""
        if not term.summed:
            return term.body
        expanded = sp.expand(bounded(masks.hide(term.body)))
        inside: dict[sp.Expr, sp.Expr] = {}
        for addend in sp.Add.make_args(expanded):
            known, outside = addend.as_independent(*reads(addend), as_Add=False)
            if indices(outside) & {*term.summed} or outside.has(sp.Dummy):
                raise Intractable
            inside[outside] = inside.get(outside, 0) + known.xreplace(masks.parts)
        owner, total = split_view(unknown.array)[1], sp.S.Zero
        for outside, body in inside.items():
            factor, body = sp.factor_terms(body).as_coeff_Mul()
            lifted = self._builder.lift(owner, "sum", unknown.subscripts, body, term.summed)
            total += factor * outside * lifted
        return total


def for_each_class(program: Program, per_class: Collection[str]) -> Program:
    """The program for all classes at once: what differs between them gets a first index."""
    varying, found = set(per_class), []
    for statement in program:
        own = (read for read in statement.body.atoms(Read) if read.array in varying)
        body = statement.body.xreplace({r: Read(r.array, CLASS, *r.subscripts) for r in own})
        if statement.inputs & varying and CLASS not in statement.reduced:
            varying.add(statement.name)
            statement = replace(statement, indices=(CLASS, *statement.indices))
        found.append(statement.with_body(body))
    return found
