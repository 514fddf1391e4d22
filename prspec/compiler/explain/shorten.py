"""Search for a shorter form of a finished derivative. This costs too much for every step of one."""

from functools import lru_cache
from math import prod

import sympy as sp

from prspec.compiler.derive.cases import map_branches
from prspec.compiler.explain.tidy import (
    is_complement,
    is_negative,
    merged_powers,
    size,
    tidy,
    with_common_factors,
)
from prspec.compiler.ir.functions import Sigmoid
from prspec.compiler.ir.symbols import LABEL, Index, Read, Where, equal, indices, reads, reindex
from prspec.language.sizes import CLASSES

#: Formulas outside these sizes, or with more terms or unknowns, are left as they are.
_SMALLEST, _LARGEST, _MOST_TERMS, _MOST_UNKNOWNS = 5, 70, 120, 8


@lru_cache(maxsize=256)
def shorten(node: sp.Expr, *, flags: bool = False) -> sp.Expr:
    """`flags` says that t is 0 or 1."""
    forms = [node, _without_label_cases(node), _without_label(node)]
    targets = [read for read in node.atoms(Read) if read.array == "t"]
    if flags and len(targets) == 1 and node.has(Where):
        sides = [node.xreplace({targets[0]: value}) for value in (sp.S.One, sp.S.Zero)]
        if not sp.Tuple(*sides).has(sp.nan, sp.zoo):
            forms.append(Where(equal(targets[0], 1), *map(tidy, sides)))
    return min((map_branches(_merged(form), _shortest) for form in dict.fromkeys(forms)), key=size)


def _merged(node: sp.Expr) -> sp.Expr:
    """Without the tests whose two cases are one formula, written in two ways."""
    if not isinstance(node, Where):
        return node
    yes, no = map(_merged, node.args[1:])
    if not (yes - no).has(Where) and size(yes - no) <= _LARGEST:
        gap = _Unknowns().hide(yes - no)
        if max(_terms(gap)) <= _MOST_TERMS and sp.Add(*_expanded(gap)) == 0:
            return min(yes, no, key=_cost)
    return Where(node.args[0], yes, no)


def _without_label_cases(node: sp.Expr) -> sp.Expr:
    """{u if c = label; v otherwise} as v + t·(u − v), if both have a value everywhere."""
    if isinstance(node, Where) and isinstance(test := node.args[0], sp.Eq | sp.Ne):
        yes, no = node.args[1:] if isinstance(test, sp.Eq) else node.args[:0:-1]
        index = test.lhs + test.rhs - LABEL
        is_class = isinstance(index, Index) and index.size == CLASSES
        if is_class and not (yes + no).has(Where) and yes.is_polynomial() and no.is_polynomial():
            return no + Read("t", index) * sp.expand_mul(yes - no)
    return node


def _without_label(node: sp.Expr) -> sp.Expr:
    """t_c·f(label) as t_c·f(c), where other terms have f(c)."""
    targets = [read for read in node.atoms(Read) if read.array == "t" and indices(read)]
    if len(targets) != 1 or LABEL not in reads(node) or node.has(Where):
        return node
    (index,) = indices(targets[0])
    general = {
        reindex(part.xreplace({targets[0]: sp.S.One}), {index: LABEL}): part
        for part in sp.ordered(node.atoms(sp.Function, sp.Pow))
        if index in indices(part)
    }
    general = {at_label: part for at_label, part in general.items() if LABEL in reads(at_label)}
    terms = (term for term in node.atoms(sp.Mul) if targets[0] in term.args)
    return node.xreplace({term: term.xreplace(general) for term in terms})


def _cost(node: sp.Expr) -> float:
    """Its size, with a price on each bracket but that of 1 − p, and on each fraction bar."""
    parts = list(sp.preorder_traversal(node))
    brackets = sum(u.is_Add and not (1 - u).is_Symbol for u in parts)
    return size(node) + brackets + sum(u.is_Pow and is_negative(u.exp) for u in parts) / 4


class _Unknowns:
    """Turns a formula into a rational function of plain symbols, and back."""

    def __init__(self) -> None:
        self.symbols: dict[sp.Expr, sp.Symbol] = {}

    def _symbol(self, node: sp.Expr) -> sp.Expr:
        return self.symbols.setdefault(node, sp.Symbol(f"#{len(self.symbols):02}"))

    def hide(self, node: sp.Expr) -> sp.Expr:
        if node.is_Rational:
            return node
        if node.is_Add or node.is_Mul:
            return node.func(*map(self.hide, sp.ordered(node.args)))
        if node.is_Pow:
            whole, rest = node.exp.as_coeff_Add()
            if whole.is_Integer:
                return self.hide(node.base) ** whole * (
                    self._symbol(node.base**rest) if rest else 1
                )
        if isinstance(node, sp.exp) and (power := node.args[0].as_coeff_Mul())[0].is_Integer:
            return self._symbol(sp.exp(power[1])) ** power[0]
        if isinstance(node, Sigmoid) and Sigmoid(-node.args[0]) in self.symbols:
            return 1 - self.symbols[Sigmoid(-node.args[0])]
        return self._symbol(node)

    def show(self, node: sp.Expr) -> sp.Expr:
        values = {symbol: value for value, symbol in self.symbols.items()}
        for symbol, value in list(values.items()):
            if isinstance(value, Sigmoid):
                other = Sigmoid(-value.args[0])
                values |= {1 - symbol: other, symbol - 1: -other}
        return merged_powers(node.xreplace(values))


def _terms(node: sp.Expr) -> tuple[int, int]:
    """At most how many terms it has above and below a common fraction bar."""
    if node.is_Pow:
        top, bottom = (count ** min(abs(int(node.exp)), 9) for count in _terms(node.base))
        return (top, bottom) if node.exp > 0 else (bottom, top)
    tops, bottoms = zip(*map(_terms, node.args), strict=True) if node.args else ((1,), (1,))
    if not node.is_Add:
        return prod(tops), prod(bottoms)
    # Terms mostly share their divisors.
    divisors = {u.base: _terms(u)[1] for u in node.atoms(sp.Pow) if u.exp < 0}
    return sum(tops) * prod(divisors.values()), max(*bottoms, prod(divisors.values()))


def _shortest(node: sp.Expr) -> sp.Expr:
    if not (_SMALLEST <= size(node) <= _LARGEST and node.has(sp.Add)):
        return node
    unknowns = _Unknowns()
    plain = unknowns.hide(node)
    degree = max((abs(power.exp) for power in plain.atoms(sp.Pow)), default=1)
    if plain.has(sp.zoo, sp.nan) or degree > 6 or max(_terms(plain)) > _MOST_TERMS:
        return node
    functions = [symbol for value, symbol in unknowns.symbols.items() if _stands_apart(value)]

    def searched(part: sp.Expr) -> sp.Expr:
        if part.is_Mul:
            forms = [sp.Mul(*map(searched, part.args))]
        elif part.is_Add:
            forms = [_collected(part), _collected(sp.Add(*_expanded(part)))]
            if groups := _grouped(part, functions):
                forms.append(sp.Add(*(key * _factored(rest) for key, rest in groups.items())))
        else:
            return part
        return min(part, *forms, _factored(part), key=lambda form: _cost(unknowns.show(form)))

    found = unknowns.show(searched(plain))
    return min(node, found, with_common_factors(found), key=_cost)


def _stands_apart(value: sp.Expr) -> bool:
    """Whether this is like a logarithm, which no derivative cancels against a fraction."""
    return bool(value.is_Function) and not isinstance(value, Sigmoid | sp.exp)


def _expanded(node: sp.Expr) -> list[sp.Expr]:
    """The terms, with divisors and powers left whole."""
    if node.is_Add:
        return [term for part in node.args for term in _expanded(part)]
    terms = [sp.S.One]
    for factor in sp.Mul.make_args(node):
        terms = [u * v for u in terms for v in (_expanded(factor) if factor.is_Add else [factor])]
    return terms


def _grouped(node: sp.Expr, functions: list[sp.Symbol]) -> dict[sp.Expr, sp.Expr]:
    """The coefficient of each product of `functions`."""
    groups: dict[sp.Expr, sp.Expr] = {}
    for term in _expanded(node) if node.has(*functions) else ():
        rest, key = term.as_independent(*functions, as_Add=False)
        groups[key] = groups.get(key, 0) + rest
    return groups


def _upright(node: sp.Expr) -> sp.Expr:
    """A product with 1 − p in place of p − 1."""
    sign, factors = 1, []
    for base, power in (factor.as_base_exp() for factor in sp.Mul.make_args(node)):
        turns = is_complement(-base)
        sign *= (-1) ** power if turns else 1
        factors.append((-base if turns else base) ** power)
    return sp.Mul(sign, *factors)


def _factored(node: sp.Expr) -> sp.Expr:
    if not node.has(sp.Add) or len(node.free_symbols) > _MOST_UNKNOWNS:
        return node
    return _upright(sp.factor(node))


def _collected(node: sp.Expr) -> sp.Expr:
    """A sum, with the factor that saves most drawn out of the terms that have it, and so on."""
    holders: dict[sp.Expr, list[sp.Expr]] = {}
    for term in sp.ordered(sp.Add.make_args(node)):
        for base, power in (u.as_base_exp() for u in sp.Mul.make_args(term) if not u.is_number):
            holders.setdefault(base if power > 0 else 1 / base, []).append(term)

    def worth(factor: sp.Expr) -> tuple[int, bool]:
        rest = sp.Add(*(term / factor for term in holders[factor]))
        return (len(holders[factor]) - 1) * size(factor), is_complement(rest) or is_complement(
            -rest
        )

    best = max(sp.ordered(holders), key=worth, default=None)
    if best is None or len(holders[best]) == 1:
        return node
    inside = _collected(sp.Add(*(term / best for term in holders[best])))
    return _upright(best * inside) + _collected(node - sp.Add(*holders[best]))
