"""From SymPy to the math tree, with terms and factors in the order that a person writes them."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce

import sympy as sp

from prspec.compiler.explain.text import CodePrinter
from prspec.compiler.explain.tidy import is_complement, is_difference, is_negative, size
from prspec.compiler.explain.tree import equals
from prspec.compiler.ir.program import Statement
from prspec.compiler.ir.symbols import Clip, Index, Read, Where, reads, size_named
from prspec.language.syntax import Expr, Name, Number, Position, Reduction, Subscript, call, number

#: The order of factors, as in η·(b − z·g)·z·y.
NUMBER, RATE, CONSTANT, BRACKET, SIGN, WEIGHT = range(6)
DELTA, FORMULA, FUNCTION, INPUT, REDUCTION = range(6, 11)
_RANKS = {"z": SIGN, "t": SIGN, "x": INPUT, "y": INPUT, "n": CONSTANT}
_FLIPPED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


def rank_of_input(read: Read) -> int:
    return CONSTANT if size_named(read) else _RANKS.get(read.array, FORMULA)


def subscript(position: Expr) -> Subscript:
    match position:
        case Name(name, ()):
            return name
        case Number(value):
            return int(value)
    return Position(position)


def _product(factors: Iterable[Expr]) -> Expr:
    found = list(factors)
    return reduce(lambda left, right: call("*", left, right), found) if found else number(1)


def _test_order(test: sp.Basic) -> tuple[object, ...]:
    """A test that may have no value comes after those that may be its guard."""
    reads_array = any(read.subscripts for read in test.atoms(Read))
    return test.has(sp.Function, sp.Pow) + reads_array, not test.has(Index), str(test)


@dataclass
class Converter:
    """`leaf` gives the tree of a read or an index, and `rank` a read's place among factors."""

    leaf: Callable[[sp.Symbol], Expr]
    rank: Callable[[Read], int] = rank_of_input

    def __call__(self, node: sp.Basic) -> Expr:
        match node:
            case Read() | Index():
                return self.leaf(node)
            case Clip():
                return self.position(node.args[0])
            case Where():
                return self._cases(*node.args)
            case sp.Rel():
                return self._comparison(node)
            case sp.And() | sp.Or():
                tests = sorted(node.args, key=_test_order)
                word = "and" if isinstance(node, sp.And) else "or"
                return reduce(lambda u, v: call(word, u, v), map(self, tests))
            case sp.Not():
                return call("not", self(node.args[0]))
            case sp.logic.boolalg.BooleanAtom():
                return call("==" if node else "!=", number(0), number(0))
            case sp.Add():
                return self.added(None, node)
            case sp.Function():
                return call(getattr(node, "code", node.func.__name__), *map(self, node.args))
        negative, tree = self._signed(node)
        return call("neg", tree) if negative else tree

    def position(self, node: sp.Expr) -> Expr:
        """A subscript has its whole number last, as in i + 1."""
        shift, rest = node.as_coeff_Add()
        is_last = shift and rest and not all(map(is_negative, sp.Add.make_args(rest)))
        return self.added(self(rest), shift) if is_last else self(node)

    def added(self, first: Expr | None, total: sp.Expr) -> Expr:
        """`first` plus the terms of `total`, those with a plus sign before the others."""
        alone = first is not None and not total.is_Add
        terms = sorted(sp.Add.make_args(total), key=self._term_order)
        for negative, tree in (self._signed(term, turn=alone) for term in terms):
            if first is None:
                first = call("neg", tree) if negative else tree
            else:
                first = call("-" if negative else "+", first, tree)
        assert first is not None
        return first

    def _cases(self, condition: sp.Basic, yes: sp.Expr, no: sp.Expr) -> Expr:
        if not isinstance(no, Where) and (yes == 0 or (isinstance(yes, Where) and no != 0)):
            condition, yes, no = ~condition, no, yes
        return call("where", self(condition), self(yes), self(no))

    def _rank(self, node: sp.Expr) -> int:
        base = node.base if node.is_Pow else node
        ranks = [self.rank(read) for read in base.atoms(Read)]
        if max(ranks, default=NUMBER) <= CONSTANT and not base.has(Index):
            return max(ranks, default=NUMBER)
        if isinstance(base, Read):
            return ranks[0]
        if base.is_Add and not is_complement(base):
            return BRACKET
        return FORMULA if base.is_Add and not base.has(sp.Function) else FUNCTION

    def _factor_order(self, factor: sp.Expr) -> tuple[object, ...]:
        names = [read.name for read in reads(factor)]
        return self._rank(factor), factor.is_Add, factor.is_Function, names, str(factor)

    def _term_order(self, term: sp.Expr) -> tuple[object, ...]:
        ranks = [self._rank(factor) for factor in sp.Mul.make_args(term)]
        return is_negative(term), term != 1, -max(ranks), str(term.as_coeff_Mul()[1])

    def _signed(self, term: sp.Expr, *, turn: bool = True) -> tuple[bool, Expr]:
        """A product's sign and the rest. With `turn`, −(g − t)·x becomes (t − g)·x."""
        coefficient, rest = term.as_coeff_Mul()
        negative = is_negative(term)
        if coefficient.is_infinite:
            return negative, Name("∞")
        factors = sorted((u for u in sp.Mul.make_args(rest) if u != 1), key=self._factor_order)
        places = {factor: self._rank(factor) for factor in factors}
        for place, factor in enumerate(factors):
            all_negative = factor.is_Add and all(map(is_negative, factor.args))
            if all_negative or (negative and turn and is_difference(factor)):
                factors[place], negative = -factor, not negative
                places[-factor] = places[factor]
            elif negative and turn and factor.is_Pow and is_difference(1 / factor):
                factors[place], negative = 1 / -factor.base, False
                places[factors[place]] = places[factor]
        ratio = Fraction(abs(coefficient.p), coefficient.q)
        if ratio.denominator >= 100 and 10**400 % ratio.denominator == 0:
            top, bottom = [Number(ratio)], []
        else:
            top, bottom = ([number(k)] if k != 1 else [] for k in ratio.as_integer_ratio())
        # Constants form a fraction of their own, as in (η/√k)·y.
        lead: tuple[list[Expr], list[Expr]] = ([*top], [*bottom])
        main: tuple[list[Expr], list[Expr]] = ([], [])
        last = []
        for factor in factors:
            below = bool(factor.is_Pow and is_negative(factor.exp) and not factor.exp.is_Add)
            tree = self._power(factor.base, -factor.exp) if below else self._factor(factor)
            if places[factor] == REDUCTION and isinstance(tree, Reduction) and not below:
                last.append(tree)
            else:
                (lead if places[factor] <= CONSTANT else main)[below].append(tree)
        has_sum = any(isinstance(tree, Reduction) for tree in main[0])
        divides = main[0] and not (lead[0] or has_sum) and lead[1] != bottom  # δ²/ν
        if divides or (main[1] and (lead[1] or not main[0])):
            lead, main = ([], []), (lead[0] + main[0], lead[1] + main[1])
        groups = ([call("/", *map(_product, g))] if g[1] else g[0] for g in (lead, main))
        return negative, _product([*(tree for group in groups for tree in group), *last])

    def _factor(self, factor: sp.Expr) -> Expr:
        if factor.is_Pow:
            return self._power(*factor.args)
        if factor.is_NumberSymbol:
            return Name("pi") if factor == sp.pi else call("exp", number(1))
        return self(factor)

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> Expr:
        if exponent == sp.S.Half:
            return call("sqrt", self(base))
        return self(base) if exponent == 1 else call("^", self(base), self(exponent))

    def _comparison(self, test: sp.Rel) -> Expr:
        """With what varies on the left and no leading minus: −z·g ≥ −b is z·g ≤ b."""
        if test.rel_op in ("==", "!="):
            left, right = sorted(test.args, key=lambda side: not isinstance(side, Index))
            return call(
                test.rel_op, self(left), self.position(right) if left.is_integer else self(right)
            )
        gap = test.lhs - test.rhs
        terms, sign = sp.Add.make_args(min(gap, sp.expand_mul(gap), key=size)), test.rel_op
        varying = [u for u in terms if max(map(self._rank, sp.Mul.make_args(u))) > CONSTANT]
        if len(varying) in (0, len(terms)):
            varying = [term for term in terms if not is_negative(term)] or list(terms)
        left = sp.Add(*varying)
        right = left - sp.Add(*terms)
        if all(map(is_negative, varying)) or (len(varying) > 1 and is_negative(right)):
            left, right, sign = -left, -right, _FLIPPED[sign]
        return call(sign, self(left), self(right))


def reduction(reducer: str, letter: str, body: sp.Expr, convert: Converter) -> Reduction:
    """A reduction, with the condition under its sign if the other terms do not count."""
    if isinstance(body, Where) and body.args[2] == (0 if reducer == "sum" else -sp.oo):
        return Reduction(reducer, letter, convert(body.args[0]), convert(body.args[1]))
    return Reduction(reducer, letter, None, convert(body))


def equation(statement: Statement, names: Mapping[str, str]) -> str:
    """A statement on one line, for a comment. `names` says what to call each array."""

    def leaf(symbol: sp.Symbol) -> Expr:
        if isinstance(symbol, Index):
            return Name(symbol.letter)
        subscripts = tuple(printer(convert.position(s)) for s in symbol.subscripts)
        return Name(names.get(symbol.array) or re.sub("^[!#]+", "", symbol.array), subscripts)

    def rank(read: Read) -> int:
        return DELTA if read.array.startswith("∂") else rank_of_input(read)

    printer, convert = CodePrinter(), Converter(leaf, rank)
    if statement.reduced:
        *outer, inner = statement.reduced
        body: Expr = reduction(statement.reducer, inner.letter, statement.body, convert)
        for index in reversed(outer):
            body = Reduction(statement.reducer, index.letter, None, body)
    else:
        body = convert(statement.body)
    return printer(equals(leaf(statement.target), body))
