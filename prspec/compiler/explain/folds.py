"""Put the author's names back into a derivative: σ(net)·σ(−net) is h·(1 − h)."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import product

import sympy as sp

from prspec.compiler.explain.shares import SHARE
from prspec.compiler.explain.tidy import size, tidy
from prspec.compiler.ir import functions as f
from prspec.compiler.ir.program import Statement
from prspec.compiler.ir.symbols import Read, reindex, size_of

_FUNCTIONS = (sp.exp, sp.tanh, f.Sigmoid, f.Phi)
AIMS = ("loss", "penalty", "maximize", "minimize")


def _kind(atom: sp.Expr) -> tuple[object, ...]:
    return atom.func, frozenset(read.array for read in atom.atoms(Read))


def _is_sum(node: sp.Expr) -> bool:
    return isinstance(node, Read) and "#sum" in node.array


class Folds:
    def __init__(self) -> None:
        self._patterns: dict[object, list[tuple[Statement, sp.Expr]]] = defaultdict(list)

    def add(self, formula: Statement) -> None:
        is_named = "#" not in formula.name or formula.name.endswith(SHARE)
        if formula.reduced or formula.name in AIMS or not is_named:
            return
        for factor in sp.Mul.make_args(formula.body):
            is_whole = factor == formula.body
            if is_whole and factor.is_Pow and factor.exp == sp.S.Half and _is_sum(factor.base):
                self._patterns[_kind(factor.base)].append((formula, factor))
            elif (
                (is_whole and isinstance(factor, _FUNCTIONS))
                or isinstance(factor, sp.exp)
                or (factor.is_Add and not is_whole)
                or _is_sum(factor)
            ):
                self._patterns[_kind(factor)].append((formula, factor))

    def __call__(self, node: sp.Expr, independent: Collection[str]) -> sp.Expr:
        """Tidy, and named. The `independent` formulas no longer equal their definitions."""
        for atom in sp.ordered(node.atoms(sp.Add) | set(filter(_is_sum, node.atoms(Read)))):
            for name in self._names(atom, independent):
                # Only a root is squared, and a root is not negative.
                roots = {sp.Abs(name.base): name.base} if name.is_Pow and name.exp == 2 else {}
                folded = node.xreplace({atom: name}).xreplace(roots)
                if size(folded) < size(node) + 2 * _is_sum(atom) and not folded.has(sp.Abs):
                    node = folded
        names = {u: name for u in node.atoms(*_FUNCTIONS) for name in self._names(u, independent)}
        folded = node.xreplace(names)
        cancels = size(folded) <= size(node) or not any(atom.func is sp.exp for atom in names)
        return tidy(folded if cancels else node)

    def _names(self, atom: sp.Expr, independent: Collection[str]) -> Iterator[sp.Expr]:
        """The author's own come last, and so prevail."""
        patterns = self._patterns.get(_kind(atom), ())
        for formula, pattern in sorted(patterns, key=lambda pair: "#" not in pair[0].name):
            if formula.name not in independent:
                yield from _named(atom, formula, pattern)


def _named(atom: sp.Expr, formula: Statement, pattern: sp.Expr) -> Iterator[sp.Expr]:
    """`atom` in terms of `formula`, whose body has the factor `pattern`."""
    used = sorted({s for read in atom.atoms(Read) for s in read.subscripts}, key=str)
    choices = ([s for s in used if size_of(s) == index.size] for index in formula.indices)
    for subscripts in product(*choices):
        instance = reindex(pattern, dict(zip(formula.indices, subscripts, strict=True)))
        name = Read(formula.name, *subscripts)
        if instance in (atom, -atom):
            rest = formula.at(subscripts) / instance
            # Dividing by the other factors is safe if they are themselves divisors.
            if all(u.is_number or (u.is_Pow and u.exp.is_negative) for u in sp.Mul.make_args(rest)):
                yield (name if instance == atom else -name) / rest
        elif instance.is_Pow and instance.base == atom:
            yield name**2
        elif isinstance(atom, f.Sigmoid | f.Phi) and instance.args[0] == -atom.args[0]:
            yield 1 - name
