"""Derivatives as a person works them out: in closed form, and in the author's names.

The kernels' reverse pass names every intermediate. Here a sum is an anonymous array that is
written out in place, and the chain rule runs through all formulas but those that are held fixed.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import sympy as sp

from prspec.compiler.derive.cases import map_branches, split_cases
from prspec.compiler.explain.folds import AIMS, Folds
from prspec.compiler.explain.shares import are_exponential, whole_of
from prspec.compiler.explain.shorten import shorten
from prspec.compiler.explain.tidy import distribute, is_difference, size, tidy, with_sigmoids
from prspec.compiler.explain.tree import SAMPLES
from prspec.compiler.ir import functions as f
from prspec.compiler.ir.program import Builder, Program, Statement, inline
from prspec.compiler.ir.symbols import (
    LABEL,
    Clip,
    Index,
    Read,
    Where,
    arrays,
    equal,
    indices,
    reads,
    reindex,
    size_named,
    size_of,
    size_read,
)
from prspec.language.schema import Task
from prspec.language.sizes import CLASSES

#: The array that is 1 where its two subscripts are equal, and 0 elsewhere.
SAME = "#same"
SAMPLE = Index(SAMPLES, "n")
#: A longer term of a sum is not multiplied out.
_LARGEST_EXPANDED = 16


class _Density(f.Primitive):
    code = "phi"
    slopes = (lambda u: -u * _Density(u),)


class _Normal(f.Phi):
    """Φ, with its slope left as φ."""

    slopes = (_Density,)


class _Log(f.Primitive):
    """A logarithm that is differentiated factor by factor, so that nothing is left to cancel."""

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        def of_factor(u: sp.Expr) -> sp.Expr:
            if isinstance(u, sp.exp):
                return u.args[0].diff(symbol)
            if u.is_Pow:
                return u.exp.diff(symbol) * sp.log(u.base) + u.exp * _Log(u.base).diff(symbol)
            return u.diff(symbol) / u

        def of_product(u: sp.Expr) -> sp.Expr:
            return sp.Add(
                *(of_factor(factor) for factor in sp.Mul.make_args(u) if factor.has(symbol))
            )

        return map_branches(self.args[0], of_product)


def _prepared(node: sp.Expr) -> sp.Expr:
    """To be differentiated. Cases move out of functions, or a branch of 0 would leave 0/0."""
    terms = (
        split_cases(term) if any(u.has(Where) for u in term.atoms(sp.Pow, sp.Function)) else term
        for term in sp.Add.make_args(node)
    )
    return sp.Add(*terms).replace(sp.log, _Log)


def _is_top(node: sp.Basic) -> bool:
    return isinstance(node, Read) and "#top" in node.array


def same(left: sp.Expr, right: sp.Expr) -> sp.Expr:
    if left == right or (left.is_number and right.is_number):
        return sp.S(int(left == right))
    left, right = sorted((left, right), key=lambda side: (not isinstance(side, Index), str(side)))
    if (left - right).is_number:
        return sp.S.Zero
    is_class = isinstance(left, Index) and left.size == CLASSES
    return Read("t", left) if right == LABEL and is_class else Read(SAME, left, right)


def _unclipped(node: sp.Expr) -> sp.Expr:
    """A person reads no array where a condition rules it out, and so needs no `Clip`."""
    changes = {
        read: Read(read.array, *(s.args[0] if isinstance(s, Clip) else s for s in read.subscripts))
        for read in node.atoms(Read)
        if any(isinstance(s, Clip) for s in read.subscripts)
    }
    return node.xreplace(changes)


def _in_range(index: Index, value: sp.Expr) -> sp.Basic:
    """The condition under which `index` takes this value."""
    shift, rest = value.as_coeff_Add()
    if value.is_number:
        return sp.S(bool(value >= 0))
    fits = size_of(rest) == index.size
    above = sp.true if shift >= 0 and size_of(rest) else value >= 0
    return above & (sp.true if fits and shift <= 0 else value < size_read(index.size))


def _at(node: sp.Expr, values: dict[Index, sp.Expr]) -> sp.Expr:
    node = reindex(node, values)
    tests = {read: same(*read.subscripts) for read in node.atoms(Read) if read.array == SAME}
    return node.xreplace({**tests, Read("t", LABEL): sp.S.One, **_decided(node)})


def _with_indicators(node: sp.Expr) -> sp.Expr:
    """Write the slope of a maximum with [c = argmax], which reads better than a further case."""
    picks = {
        case: Read(SAME, *case.args[0].args) * case.args[1]
        for case in node.atoms(Where)
        if isinstance(case.args[0], sp.Eq) and _is_top(case.args[0].rhs) and case.args[2] == 0
    }
    return node.xreplace(picks)


def _decided(node: sp.Expr) -> dict[sp.Basic, sp.Basic]:
    """Tests such as label = label, which SymPy leaves unevaluated."""
    tests = node.atoms(sp.Eq, sp.Ne)
    found = {test: sp.S(isinstance(test, sp.Eq)) for test in tests if test.lhs == test.rhs}
    return found | {index < size_read(index.size): sp.true for index in node.atoms(Index)}


class _Variable(NamedTuple):
    read: Read
    #: Formulas that do not move with it.
    fixed: frozenset[str]
    #: Formulas that are differentiated by, and so no longer equal their definitions.
    independent: frozenset[str]


class Calculus:
    def __init__(self, program: Program, task: Task = "regression") -> None:
        """The `task` says what values `t` takes."""
        self.definitions: dict[str, Statement] = {}
        #: Each formula u[j]/Σ u, with that sum.
        self.shares: dict[str, Read] = {}
        self._task = task
        self._builder = Builder()
        self._sources: dict[str, set[str]] = {}
        self._fold = Folds()
        self._found: dict[tuple[Read, _Variable], sp.Expr] = {}
        for statement in program:
            self.define(statement)

    def define(self, statement: Statement) -> None:
        # A maximum over no terms is a matter for the kernels.
        guards = (case for case in statement.body.atoms(Where) if self._is_guard(case))
        body = _unclipped(statement.body.xreplace({case: case.args[1] for case in guards}))
        body = body.replace(lambda u: type(u) is f.Phi, lambda u: _Normal(*u.args))
        statement = statement.with_body(body if statement.reduced else with_sigmoids(body))
        self.definitions[statement.name] = statement
        self._sources[statement.name] = set().union(*map(self.sources, statement.inputs))
        self._fold.add(statement)
        if whole := whole_of(statement, self.definitions):
            self.shares[statement.name] = whole

    def _is_guard(self, case: Where) -> bool:
        return case.args[2] == -sp.oo and _is_top(case.args[0].args[0])

    def sources(self, array: str) -> set[str]:
        """`array`, and all that it is computed from."""
        return {array} | self._sources.get(array, set())

    def operands(self, name: str, opened: Collection[str]) -> set[str]:
        """What a formula reads, looking through the `opened` ones."""
        found, pending = set(), set(self.definitions[name].inputs)
        while pending:
            found.add(array := pending.pop())
            if array in opened:
                pending |= self.definitions[array].inputs - found
        return found - set(opened)

    def open(self, names: Collection[str]) -> None:
        """Write these element-wise formulas out wherever they are read."""
        opened: dict[str, Statement] = {}
        for name, statement in list(self.definitions.items()):
            self.definitions[name] = statement.with_body(inline(statement.body, opened))
            if name in names:
                opened[name] = self.definitions[name]

    def derivative(self, node: sp.Expr, *by: Read, fixed: Collection[str] = ()) -> sp.Expr:
        """Of `node`, by each of `by` in turn, with the `fixed` formulas held constant."""
        independent = frozenset(read.array for read in by)
        for read in by:
            variable = _Variable(read, frozenset(fixed), independent)
            node = self.shortest(self._fold(self._chain(node, variable), independent))
        return node

    def shortest(self, node: sp.Expr) -> sp.Expr:
        return shorten(node, flags=self._task in ("binary", "multilabel"))

    def through(
        self, name: str, subscripts: tuple[Index, ...], by: Read, fixed: Collection[str]
    ) -> sp.Expr:
        """The derivative of a formula that is itself among the `fixed`."""
        return self._of_formula(
            Read(name, *subscripts), _Variable(by, frozenset(fixed), frozenset([by.array]))
        )

    def _chain(self, node: sp.Expr, variable: _Variable) -> sp.Expr:
        by, terms, node = variable.read, [], _prepared(node)
        for read in reads(node):
            if read.array == by.array:
                slope = sp.Mul(*map(same, read.subscripts, by.subscripts))
            elif read.array not in variable.fixed and by.array in self.sources(read.array):
                slope = self._of_formula(read, variable)
            else:
                continue
            if slope != 0:
                terms.append(distribute(node.diff(read).replace(_Log, sp.log), slope))
        return sp.Add(*terms)

    def _of_formula(self, read: Read, variable: _Variable) -> sp.Expr:
        if (read, variable) not in self._found:
            slope = self._through_shares(read, variable)
            slope = self._of_body(read, variable) if slope is None else slope
            self._found[read, variable] = self._fold(slope, variable.independent)
        return self._found[read, variable]

    def _of_body(self, read: Read, variable: _Variable) -> sp.Expr:
        statement = self.definitions[read.array]
        taken = [*indices(read), *indices(variable.read)]
        bound = {index: index.fresh(taken) for index in statement.reduced}
        body = _at(
            statement.body, dict(zip(statement.indices, read.subscripts, strict=True)) | bound
        )
        slope = sp.S.Zero if statement.reducer == "argmax" else self._chain(body, variable)
        for index in bound.values():
            slope = self.total(index, slope)
        return slope

    def _through_shares(self, read: Read, variable: _Variable) -> sp.Expr | None:
        """With p = u/S and S = Σ u: dS = S·Σ p·d log u, and dp = p·(d log u − dS/S)."""
        held = variable.fixed | variable.independent
        for name, whole in self.shares.items():
            if read.array not in (name, whole.array) or name in variable.independent:
                continue
            if whole.array in held:
                continue
            if not (share := self.definitions[name]).indices:
                first = share.body * whole
                terms = first, self.definitions[whole.array].body - first
                own, other = (self._of_log(term, variable) for term in terms)
                mean = share.target * own + (1 - share.target) * other
                return read * ((1 - read) * (own - other) if read.array == name else mean)
            if self._is_positive(term := share.body * whole, variable.read):
                *outer, last = share.indices
                at = read.subscripts[: len(outer)]
                index = last.fresh([*indices(read), *indices(variable.read)])
                each, own = (
                    self._of_log(
                        _at(term, dict(zip(share.indices, (*at, u), strict=True))), variable
                    )
                    for u in (index, read.subscripts[-1] if read.array == name else index)
                )
                mean = self.total(index, Read(name, *at, index) * each)
                return read * (tidy(own - mean) if read.array == name else mean)
        return None

    def _of_log(self, term: sp.Expr, variable: _Variable) -> sp.Expr:
        def moves(factor: sp.Expr) -> bool:
            return any(variable.read.array in self.sources(array) for array in arrays(factor))

        term = sp.Mul(*filter(moves, sp.Mul.make_args(term)))
        return tidy(self._chain(sp.log(term, evaluate=False), variable))

    def _is_positive(self, term: sp.Expr, by: Read) -> bool:
        moving = {name for name in self.definitions if by.array in self.sources(name)}
        return are_exponential([term], self.definitions, moving | {by.array})

    def total(self, index: Index, term: sp.Expr) -> sp.Expr:
        """The sum of `term` over `index`, worked out where only one value of it counts."""
        if (term := tidy(term)) == 0:
            return term
        for test, value in self._tests_of(index, term):
            weight, rest = term.diff(test), term.xreplace({test: sp.S.Zero})
            picks = test.array == SAME or index not in indices(rest)
            if picks and not weight.has(test) and not self._decides(test, term):
                picked = _at(_with_indicators(weight), {index: value})
                return Where(_in_range(index, value), picked, 0) + self.total(index, rest)
        if isinstance(term, Where):
            condition, yes, no = term.args
            if not self._varies(index, condition):
                return Where(condition, self.total(index, yes), self.total(index, no))
            tests = condition.args if isinstance(condition, sp.And) and no == 0 else ()
            if fixed := {test for test in tests if not self._varies(index, test)}:
                inside = Where(sp.And(*({*tests} - fixed)), yes, 0)
                return Where(sp.And(*fixed), self.total(index, inside), 0)
            if no == 0 and index not in indices(yes) and self._picks_one(index, condition):
                return yes
            for test, other in ((condition, no), (~condition, yes)):
                whole = self._closed(index, yes + no) if other == 0 else None
                if whole is not None and test in (~equal(index, LABEL), ~equal(LABEL, index)):
                    return whole - _at(yes + no, {index: LABEL})
        outside, inside = self._split(index, term)
        if (known := self._closed(index, inside)) is not None:
            return outside * known
        if (stated := self._stated_sum(index, inside)) and "#" in stated.array:
            return outside * stated
        if size(inside) <= _LARGEST_EXPANDED and arrays(inside) & self.shares.keys():
            for part in sp.Add.make_args(terms := sp.expand_mul(inside, deep=False)):
                if index in indices(part) and (known := self._closed(index, part)) is not None:
                    return outside * (known + self.total(index, terms - part))
        scope = sorted(indices(inside) - {index}, key=str)
        count = len(self._builder.statements)
        read = self._builder.lift("", "sum", scope, inside, (index,))
        for statement in self._builder.statements[count:]:
            self.define(statement)
        if stated:
            self._fold.add(Statement(stated.array, (), read))
        return outside * read

    def _varies(self, index: Index, condition: sp.Basic) -> bool:
        if index != SAMPLE:
            return index in indices(condition)
        return not all(map(size_named, reads(condition)))

    def _closed(self, index: Index, term: sp.Expr) -> sp.Expr | None:
        """The sum, if it is made of constants, shares and t, whose sums are known."""
        outside, inside = self._split(index, term)
        if index == SAMPLE:
            return None
        if inside == 1:
            return outside * (self._stated_sum(index, inside) or size_read(index.size))
        if inside.is_Add:
            sums = [self._closed(index, part) for part in inside.args]
            return None if None in sums else outside * tidy(sp.Add(*sums))
        if not isinstance(inside, Read) or inside.subscripts[-1:] != (index,):
            return None
        if index in indices(sp.Tuple(*inside.subscripts[:-1])):
            return None
        if inside.array in self.shares or (inside.array, self._task) == ("t", "multiclass"):
            return outside
        formula = self.definitions.get(inside.array)
        is_target = formula and not formula.reduced and "t" in formula.inputs
        known = (
            self._closed(index, formula.at(inside.subscripts)) if formula and is_target else None
        )
        return outside * known if known is not None and known.is_number else None

    def _stated_sum(self, index: Index, term: sp.Expr) -> Read | None:
        """The same sum, if a formula has it already."""
        kind = [index.size], "sum", (), arrays(term)
        for s in self.definitions.values():
            fits = ([k.size for k in s.reduced], s.reducer, s.indices, s.inputs) == kind
            if fits and index != SAMPLE and _at(s.body, {s.reduced[0]: index}) == term:
                return s.target if s.name not in AIMS else None
        return None

    def _decides(self, test: Read, term: sp.Expr) -> bool:
        return any(case.args[0].has(test) for case in term.atoms(Where))

    def _picks_one(self, index: Index, condition: sp.Basic) -> bool:
        others = [side for side in condition.args if side != index]
        is_test = isinstance(condition, sp.Eq) and len(others) == 1
        return is_test and (others[0] == LABEL or _is_top(others[0]))

    def _tests_of(self, index: Index, term: sp.Expr) -> Iterator[tuple[Read, sp.Expr]]:
        """Each factor that is 1 at a single value of `index`, with that value."""
        for read in reads(term):
            if read.array == SAME and not any(map(_is_top, read.subscripts)):
                for side, other in (read.subscripts, read.subscripts[::-1]):
                    if index not in indices(side - index) | indices(other):
                        yield read, other - (side - index)
        if self._task == "multiclass" and term.has(Read("t", index)):
            yield Read("t", index), LABEL

    def _split(self, index: Index, term: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        """The factors that can stand before the sum, and the others."""
        if isinstance(term, Where) and term.args[2] == 0:
            outside, inside = self._split(index, term.args[1])
            return outside, Where(term.args[0], inside, 0)
        factors = sp.Mul.make_args(term)
        free = [u for u in factors if (u.is_number if index == SAMPLE else index not in indices(u))]
        bound = [factor for factor in factors if factor not in free]
        turned = next(filter(is_difference, bound), None)
        if turned is not None and sp.Mul(*free).as_coeff_Mul()[0] < 0:
            free, bound = [-1, *free], [-u if u is turned else u for u in bound]
        return sp.Mul(*free), sp.Mul(*bound)
