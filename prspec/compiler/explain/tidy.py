"""Shorten a derivative with a few cheap rewrites. SymPy's `simplify` is slow, and undoes the
author's grouping."""

import sympy as sp

from prspec.compiler.derive.cases import map_branches, split_cases
from prspec.compiler.derive.logdomain import stable_form
from prspec.compiler.ir import functions as f
from prspec.compiler.ir.symbols import Where, Z, arrays

#: Beyond these sizes a formula is left as it is.
_LARGEST_TIDIED, _LARGEST_EXPANDED, _MOST_TERMS = 140, 24, 12


def size(node: sp.Basic) -> int:
    """The number of symbols, functions and numbers that a reader sees."""
    parts = sp.preorder_traversal(node)
    return sum(part.is_Function or (part.is_Atom and part not in (1, -1)) for part in parts)


def is_negative(term: sp.Expr) -> bool:
    return bool(term.as_coeff_Mul()[0].is_extended_negative)


def is_complement(factor: sp.Expr) -> bool:
    """Whether this is like 1 - p, which belongs beside p and is never turned round."""
    return bool(factor.is_Add and len(factor.args) == 2 and factor.as_coeff_Add()[0] == 1)


def is_difference(factor: sp.Expr) -> bool:
    """Whether this can take in a minus sign by being turned round."""
    signs = set(map(is_negative, sp.Add.make_args(factor)))
    return len(signs) == 2 and not is_complement(factor)


def with_common_factors(node: sp.Expr) -> sp.Expr:
    """With common factors drawn out of its sums, but not out of the arguments of functions."""
    if node.is_Mul:
        return sp.Mul(*map(with_common_factors, node.args))
    if not node.is_Add:
        return node
    masks = {part: sp.Dummy() for part in sp.ordered(node.atoms(sp.Function, Where))}
    factored = sp.factor_terms(node.xreplace(masks), clear=False)
    return factored.xreplace({mask: part for part, mask in masks.items()})


def distribute(left: sp.Expr, right: sp.Expr) -> sp.Expr:
    """The product, term by term if it is short, so that factors can cancel."""
    if isinstance(right, Where):
        return map_branches(right, lambda branch: distribute(left, branch))
    if isinstance(left, Where):
        return map_branches(left, lambda branch: distribute(branch, right))
    terms = [u * v for u in sp.Add.make_args(left) for v in sp.Add.make_args(right)]
    whole = left * right
    if len(terms) > _MOST_TERMS or not any(p.exp.is_negative for p in whole.atoms(sp.Pow)):
        return whole
    return sp.Add(*terms)


def with_sigmoids(node: sp.Expr) -> sp.Expr:
    """1/(1 + exp(-u)) as a sigmoid, where that leaves no exponential."""
    if not node.has(sp.exp) or size(node) > _LARGEST_EXPANDED:
        return node
    other = stable_form(node)
    plain = all(
        isinstance(u, f.Sigmoid) for u in other.atoms(sp.Function) - node.atoms(sp.Function)
    )
    return other if plain and not other.has(sp.exp) else node


def tidy(node: sp.Expr) -> sp.Expr:
    if size(node) > _LARGEST_TIDIED:
        return node
    # Cases under one condition are merged; separate ones read better side by side.
    conditions = {case.args[0] for case in node.atoms(Where)}
    beside_sum = any("#sum" in a for u in node.args if not u.has(Where) for a in arrays(u))
    if node.is_Add and len(conditions) + beside_sum > 1:
        alike: dict[object, list[sp.Expr]] = {}
        for term in node.args:
            tests = frozenset(case.args[0] for case in term.atoms(Where))
            alike.setdefault(tests if len(tests) == 1 else term, []).append(term)
        return sp.Add(*(tidy(sp.Add(*terms)) for terms in alike.values()))
    return _joined(map_branches(split_cases(node), _shortest))


def _joined(node: sp.Expr) -> sp.Expr:
    """A value under two conditions, and 0 otherwise, as one case. So too equal cases."""
    if not isinstance(node, Where):
        return node
    condition, yes, no = node.args[0], _joined(node.args[1]), _joined(node.args[2])
    # A longer test may have a value only where the first fails.
    if isinstance(no, Where) and no.args[1] == yes and _is_value(no.args[0]):
        return Where(condition | no.args[0], yes, no.args[2])
    if yes == 0 and not (isinstance(no, Where) and no.args[2] != 0):
        condition, yes, no = ~condition, no, yes
    if no == 0 and isinstance(yes, Where) and yes.args[2] == 0:
        return Where(_both(condition, yes.args[0]), yes.args[1], 0)
    return Where(condition, yes, no)


def _is_value(test: sp.Basic) -> bool:
    return (
        isinstance(test, sp.Eq) and test.rhs.is_number and getattr(test.lhs, "subscripts", 0) == ()
    )


def _both(first: sp.Basic, second: sp.Basic) -> sp.Basic:
    """t ≠ 0 and t = 1 is t = 1."""
    if _is_value(second) and _is_value(~first) and first.lhs == second.lhs:
        return second if first.rhs != second.rhs else sp.false
    return first & second


def merged_powers(node: sp.Expr) -> sp.Expr:
    """u^γ/u as u^(γ − 1), and without exp(u)·exp(−u)."""
    if node.is_Add:
        return sp.Add(*map(merged_powers, node.args))
    if not node.is_Mul:
        return node
    powers: dict[sp.Expr, sp.Expr] = {}
    for base, exponent in (merged_powers(u).as_base_exp() for u in node.args):
        powers[base] = sp.expand_mul(powers[base] + exponent) if base in powers else exponent
    merged = sp.Mul(*(base**exponent for base, exponent in powers.items()))
    return min(node, merged, key=size)


def _shortest(node: sp.Expr) -> sp.Expr:
    for absolute in sp.ordered(node.atoms(f.Abs)):
        u = absolute.args[0]
        if node.has(f.Sign(u)):
            node = min(node, sp.expand_mul(node).subs(absolute * f.Sign(u), u), key=size)
    for u in (sinh.args[0] for sinh in sp.ordered(node.atoms(sp.sinh))):
        node = min(node, node.xreplace({sp.sinh(u): sp.tanh(u) * sp.cosh(u)}), key=size)
    node = with_sigmoids(node)
    forms = [node, with_common_factors(node)]
    if size(node) <= _LARGEST_EXPANDED:
        # With z² = 1, z·(b − z·g) would expand to something shorter and less telling.
        sign = sp.Dummy()
        expanded = sp.expand_mul(forms[0].xreplace({Z: sign}))
        if size(expanded) < size(forms[0]):
            expanded = expanded.xreplace({sign: Z})
            forms += [expanded, with_common_factors(expanded)]
    return merged_powers(min(forms, key=size))
