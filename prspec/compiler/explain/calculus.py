"""Derivatives as a person works them out: in closed form, and in the author's names.

The kernels' reverse pass names every intermediate. Here a sum is an anonymous array that is
written out in place, and the chain rule runs through all formulas but those that are held fixed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import product
from typing import NamedTuple

import sympy as sp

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
    indices,
    reads,
    reindex,
    size_of,
    size_read,
)
from prspec.language.sizes import CLASSES

#: The array that is 1 where its two subscripts are equal, and 0 elsewhere.
SAME = "#same"
SAMPLE = Index(SAMPLES, "n")
_FOLDED = (sp.exp, sp.tanh, f.Sigmoid, f.Phi)


class _Density(f.Primitive):
    code = "phi"
    slopes = (lambda u: -u * _Density(u),)


class _Normal(f.Phi):
    """Φ, with its slope left as φ."""

    slopes = (_Density,)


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
    def __init__(self, program: Program, *, one_hot: bool) -> None:
        """`one_hot` says that `t[c]` is 1 at the label and 0 elsewhere."""
        self.definitions: dict[str, Statement] = {}
        self._one_hot = one_hot
        self._builder = Builder()
        self._sources: dict[str, set[str]] = {}
        self._folds: dict[tuple[object, ...], list[tuple[Statement, sp.Expr]]] = defaultdict(list)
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
        if "#" not in statement.name and not statement.reduced and statement.name != "loss":
            for factor in sp.Mul.make_args(statement.body):
                if isinstance(factor, _FOLDED) and (
                    factor == statement.body or factor.func is sp.exp
                ):
                    self._folds[_kind(factor)].append((statement, factor))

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
            node = self._fold(self._chain(node, variable), independent)
        return node

    def through(
        self, name: str, subscripts: tuple[Index, ...], by: Read, fixed: Collection[str]
    ) -> sp.Expr:
        """The derivative of a formula that is itself among the `fixed`."""
        return self._of_formula(
            Read(name, *subscripts), _Variable(by, frozenset(fixed), frozenset([by.array]))
        )

    def _chain(self, node: sp.Expr, variable: _Variable) -> sp.Expr:
        by, terms = variable.read, []
        for read in reads(node):
            if read.array == by.array:
                slope = sp.Mul(*map(same, read.subscripts, by.subscripts))
            elif read.array not in variable.fixed and by.array in self.sources(read.array):
                slope = self._of_formula(read, variable)
            else:
                continue
            if slope != 0:
                terms.append(distribute(node.diff(read), slope))
        return sp.Add(*terms)

    def _of_formula(self, read: Read, variable: _Variable) -> sp.Expr:
        if (read, variable) not in self._found:
            statement = self.definitions[read.array]
            taken = [*indices(read), *indices(variable.read)]
            bound = {index: index.fresh(taken) for index in statement.reduced}
            body = _at(
                statement.body, dict(zip(statement.indices, read.subscripts, strict=True)) | bound
            )
            slope = sp.S.Zero if statement.reducer == "argmax" else self._chain(body, variable)
            for index in bound.values():
                slope = self.total(index, slope)
            self._found[read, variable] = self._fold(slope, variable.independent)
        return self._found[read, variable]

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
        if isinstance(term, Where) and index != SAMPLE:
            condition, yes, no = term.args
            if index not in indices(condition):
                return Where(condition, self.total(index, yes), self.total(index, no))
            if no == 0 and index not in indices(yes) and self._picks_one(index, condition):
                return yes
        outside, inside = self._split(index, term)
        if index != SAMPLE and inside == 1:
            return outside * size_read(index.size)
        if self._is_normalised(index, inside):
            return outside
        scope = sorted(indices(inside) - {index}, key=str)
        count = len(self._builder.statements)
        read = self._builder.lift("", "sum", scope, inside, (index,))
        for statement in self._builder.statements[count:]:
            self.define(statement)
        return outside * read

    def _is_normalised(self, index: Index, term: sp.Expr) -> bool:
        """Whether this is a formula u[c]/Σ u[j], read at `index`."""
        share = self.definitions.get(term.array) if isinstance(term, Read) else None
        if share is None or share.reduced or term.subscripts != (index,):
            return False
        sums = (self.definitions.get(read.array) for read in reads(share.body))
        return any(
            _at(s.body, {s.reduced[0]: index}) == share.at([index]) * s.target
            for s in sums
            if s
            and s.reducer == "sum"
            and [k.size for k in s.reduced] == [index.size]
            and not s.indices
        )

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
        if self._one_hot and term.has(Read("t", index)):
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

    def _fold(self, node: sp.Expr, independent: frozenset[str]) -> sp.Expr:
        """Tidy, with the author's names for what has one: σ(net)·σ(−net) is h·(1 − h)."""
        names: dict[sp.Expr, sp.Expr] = {}
        for atom in node.atoms(*_FOLDED):
            for statement, pattern in self._folds.get(_kind(atom), ()):
                if statement.name not in independent:
                    names |= dict(_named(atom, statement, pattern))
        folded = node.xreplace(names)
        cancels = size(folded) <= size(node) or not any(atom.func is sp.exp for atom in names)
        return tidy(folded if cancels else node)


def _kind(atom: sp.Expr) -> tuple[object, ...]:
    return atom.func, frozenset(read.array for read in atom.atoms(Read))


def _named(
    atom: sp.Expr, statement: Statement, pattern: sp.Expr
) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    """`atom` in terms of the formula `statement`, whose body has the factor `pattern`."""
    used = sorted({s for read in atom.atoms(Read) for s in read.subscripts}, key=str)
    choices = ([s for s in used if size_of(s) == index.size] for index in statement.indices)
    for subscripts in product(*choices):
        instance = reindex(pattern, dict(zip(statement.indices, subscripts, strict=True)))
        name = Read(statement.name, *subscripts)
        if instance == atom:
            rest = statement.at(subscripts) / instance
            # Dividing by the other factors is safe if they are themselves divisors.
            if all(u.is_number or (u.is_Pow and u.exp.is_negative) for u in sp.Mul.make_args(rest)):
                yield atom, name / rest
        elif isinstance(atom, f.Sigmoid | f.Phi) and instance.args[0] == -atom.args[0]:
            yield atom, 1 - name
