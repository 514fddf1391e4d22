"""Rewrite one formula so that float64 computes it, and its derivatives, accurately far out.

Going up the tree, a positive quantity (a sigmoid, Phi, a sum of exponentials) is written as the
exponential of its logarithm, so that its logs, powers and products fold exactly. What is left is
then turned back into the cheapest functions.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import permutations

import sympy as sp

from prspec.compiler.ir import functions as f
from prspec.compiler.ir.symbols import Read, Where, arrays

#: The logarithm of a positive array element, if it has a stable one.
KnownLog = Callable[[Read], sp.Expr | None]
#: Other exact ways to write an atom that stands in the given sum.
Identities = Callable[[sp.Expr, sp.Expr], Iterable[sp.Expr]]
#: Whether something is positive by the domain of a parameter.
Positive = Callable[[sp.Expr], bool]


def stable_form(expression: sp.Expr) -> sp.Expr:
    return Rewriter().stable_form(expression)


@dataclass(frozen=True)
class Rewriter:
    known_log: KnownLog = lambda read: None
    identities: Identities = lambda atom, total: ()
    positive: Positive = lambda node: False

    def stable_form(self, expression: sp.Expr) -> sp.Expr:
        return _leave_log_domain(self.rewrite(expression))

    def stable_log(self, expression: sp.Expr) -> sp.Expr | None:
        """The logarithm of an expression that is positive by its form; None for any other."""
        log = self.log_of_positive(self.rewrite(expression), costly=expression.has(sp.exp))
        return None if log is None else _leave_log_domain(log)

    def rewrite(self, node: sp.Expr) -> sp.Expr:
        if isinstance(node, Where):
            test = self.rewrite(node.args[0])
            if test in (sp.true, sp.false):  # the other branch may have no real value
                return self.rewrite(node.args[1 if test else 2])
            return Where(test, *map(self.rewrite, node.args[1:]))
        if not node.args:
            return node
        if isinstance(node, sp.Add) and (paired := self._rising_factorial(node)) is not None:
            return paired
        arguments = [self.rewrite(argument) for argument in node.args]
        u = arguments[0]
        match node:
            case sp.Eq() | sp.Ne():  # SymPy would spend long on trying to decide it
                return node.func(*arguments, evaluate=False)
            case sp.Rel():  # SymPy refuses to compare what it finds not to be real
                return node.func(*arguments, evaluate=all(a.is_extended_real for a in arguments))
            case f.Sigmoid():
                return sp.exp(-f.Softplus(-u))
            case f.Phi():
                return sp.exp(f.LogPhi(u))
            case sp.cosh():
                return sp.exp(f.LogCosh(u))
            case sp.Abs():  # SymPy's own reading of sqrt(u^2)
                return f.Abs(u)
            case sp.tanh():
                return f.Tanh(u)
            case sp.log():
                return self._log(u)
            case f.Log1p():
                return self._log(self._sum(1 + u))
            case f.Expm1():
                return -_one_minus_exp(u)
            case f.LogGamma() if u.as_coeff_Add()[0] == 1 and not _is_data(u - 1):
                return f.LogGamma1p(u - 1)
            case f.LogGamma() if isinstance(u, sp.exp):  # its pole at 0 is exactly -log(u)
                return f.LogGamma1p(u) - u.args[0]
            case sp.Pow():
                return self._power(*arguments)
            case sp.Add():
                return self._sum(sp.Add(*arguments))
            case sp.Mul():
                return self._product(sp.Mul(*arguments))
        return node.func(*arguments)

    def _rising_factorial(self, total: sp.Expr) -> sp.Expr | None:
        """The sum with its closest pair lgamma(x + v) - lgamma(x), if any, as one function."""
        terms = [term.as_independent(f.LogGamma, as_Add=False) for term in total.args]
        gammas = [(factor, gamma) for factor, gamma in terms if isinstance(gamma, f.LogGamma)]
        pairs = [
            (factor, upper, lower, upper.args[0] - lower.args[0])
            for (factor, upper), (other, lower) in permutations(gammas, 2)
            if factor == -other
        ]
        for factor, upper, lower, v in sorted(pairs, key=lambda pair: _size(pair[3])):
            x = lower.args[0]
            if (
                x.is_number
                or arrays(x) & arrays(v)
                or max(_size(x), _size(v) + 1) > _size(upper.args[0])
            ):
                continue
            if (log := self.log_of_positive(self.rewrite(x), costly=True)) is not None:
                rest = self.rewrite(total - factor * upper + factor * lower)
                return rest + self.rewrite(factor) * f.LogRising(log, self.rewrite(v))
        return None

    def log_of_positive(self, node: sp.Expr, *, costly: bool = False) -> sp.Expr | None:
        """log(node), if node is built from exponentials and positive numbers alone.

        `costly` admits parts whose logarithm is more work than they are.
        """
        if costly and isinstance(node, f.Softplus):
            return f.LogSoftplus(node.args[0])
        if costly and self.positive(node):
            return f.Log1p(node - 1) if node.is_Add else sp.log(node)
        if costly and node.is_Pow and not node.is_number:
            log = self.log_of_positive(node.base, costly=True)
            return None if log is None else node.exp * log
        if node.is_number:
            return sp.log(node) if node.is_positive else None
        if isinstance(node, sp.exp):
            return node.args[0]
        if isinstance(node, Read):
            return self.known_log(node)
        if isinstance(node, f.Sech2):
            return -2 * f.LogCosh(node.args[0])
        if not isinstance(node, sp.Add | sp.Mul):
            return None
        logs = [self.log_of_positive(argument, costly=costly) for argument in node.args]
        if None in logs:
            return None
        if isinstance(node, sp.Mul):
            return self._fold(sp.Add(*logs))
        total, *others = sorted(logs, key=lambda log: log != 0)
        for log in others:
            total = f.Softplus(log) if total == 0 else self._log_add_exp(total, log)
        return total

    def _log_add_exp(self, u: sp.Expr, v: sp.Expr) -> sp.Expr:
        """Parts that add up to a whole, as p·r + (1 - p)·r, leave no trace of p."""
        if u.has(f.Softplus) and v.has(f.Softplus):
            whole = self._fold(u + f.Softplus(self._fold(v - u)))
            if not whole.has(f.Softplus):
                return whole
        return f.LogAddExp(u, v)

    def _log(self, node: sp.Expr) -> sp.Expr:
        if isinstance(node, Where):
            return Where(node.args[0], *(self._log(b) if b else -sp.oo for b in node.args[1:]))
        if (between := _between(node)) is not None:
            return self._log(between)
        logs, others = [], []
        for factor in sp.Mul.make_args(node):
            costly = factor.has(sp.exp, f.Softplus)
            log = None if factor.is_number else self.log_of_positive(factor, costly=costly)
            others.append(factor) if log is None else logs.append(log)
        rest = sp.Mul(*others)
        if isinstance(-rest, f.Expm1):
            logs.append(f.Log1mExp(-(-rest).args[0]))
        elif isinstance(rest, f.Expm1):
            logs.append(rest.args[0] + f.Log1mExp(rest.args[0]))
        elif isinstance(rest, sp.Add) and rest.as_coeff_Add()[0] == 1:
            logs.append(f.Log1p(rest - 1))
        else:
            logs.append(sp.log(rest))
        return self._fold(sp.Add(*logs))

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
        if exponent.is_Integer and exponent > 0:
            return self._product(base**exponent)
        if isinstance(base, f.Abs) and not exponent.is_negative:
            # At 0 the slope is 0 by convention; the power rule would give 0 times infinity.
            return Where(base > 0, base**exponent, sp.S.Zero**exponent)
        log = None if base.is_number else self.log_of_positive(base)
        return base**exponent if log is None else sp.exp(_spread(exponent * log))

    def _product(self, node: sp.Expr) -> sp.Expr:
        factors = sp.Mul.make_args(node)
        exponents = [factor.args[0] for factor in factors if isinstance(factor, sp.exp)]
        if not exponents:
            return node
        others = [factor for factor in factors if not isinstance(factor, sp.exp)]
        for growing in others:
            # (exp(u) - exp(-u)) / (exp(u) + exp(-u)): each term must meet the denominator.
            terms = _as_exponentials(growing)
            if terms and any(exponent.has(f.Softplus, f.LogAddExp) for exponent in exponents):
                return sp.Add(*(self._product(node / growing * term) for term in terms))
        return sp.Mul(*others) * sp.exp(self._fold(sp.Add(*exponents)))

    def _sum(self, node: sp.Expr) -> sp.Expr:
        constant, rest = node.as_coeff_Add()
        for term in sp.Add.make_args(rest) if constant and constant.is_finite else ():
            weight, function = term.as_coeff_Mul()
            if weight.is_finite and 0 < abs(weight) <= abs(constant):
                unit = sp.sign(constant) * abs(weight)
                paired = _one_plus(weight / unit, function, exact=constant == unit)
                if paired is not None:
                    return sp.Add(constant - unit, rest - term, unit * paired)
        return self._fold(node)

    def _fold(self, node: sp.Expr) -> sp.Expr:
        """Cancel large terms exactly, as in softplus(u) - u = softplus(-u)."""
        if not isinstance(node, sp.Add):
            return node
        spread = _spread(node)
        terms = sp.Add.make_args(spread)
        atoms = {factor for term in terms for factor in sp.Mul.make_args(term)}
        for atom in sorted(atoms, key=sp.default_sort_key):
            for other in (*_reflections(atom), *self.identities(atom, spread)):
                folded = _spread(sp.Add(*(_replace_factor(t, atom, other) for t in terms)))
                if _cost(folded) < _cost(spread):
                    return self._fold(folded)
        return node


def _cost(total: sp.Expr) -> tuple[int, int]:
    """The number of terms, and of those that can grow exponentially."""
    terms = sp.Add.make_args(total)
    factors = (factor for term in terms for factor in sp.Mul.make_args(term))
    return len(terms), sum(isinstance(e, sp.exp) and not _is_bounded(e.args[0]) for e in factors)


def _size(node: sp.Expr) -> int:
    return sum(1 for _ in sp.preorder_traversal(node))


def _is_data(node: sp.Expr) -> bool:
    return isinstance(node, Read) and node.array in ("t", "x")


def _replace_factor(term: sp.Expr, old: sp.Expr, new: sp.Expr) -> sp.Expr:
    return sp.Mul(*(new if factor == old else factor for factor in sp.Mul.make_args(term)))


def _reflections(atom: sp.Expr) -> list[sp.Expr]:
    if isinstance(atom, f.Softplus):
        return [atom.args[0] + f.Softplus(-atom.args[0])]
    if isinstance(atom, f.LogAddExp):
        u, v = atom.args
        return [u + f.Softplus(v - u), v + f.Softplus(u - v)]
    return []


def _spread(node: sp.Expr) -> sp.Expr:
    """Multiply out products with one sum in them, without entering functions or powers."""
    if isinstance(node, sp.Add):
        return sp.Add(*map(_spread, node.args))
    sums = [factor for factor in sp.Mul.make_args(node) if isinstance(factor, sp.Add)]
    if len(sums) != 1:
        return node
    return sp.Add(*(_spread(_replace_factor(node, sums[0], term)) for term in sums[0].args))


def _as_exponentials(node: sp.Expr) -> tuple[sp.Expr, ...]:
    """The terms of a sum that can overflow; nothing for anything else."""
    if isinstance(node, f.Expm1):
        return sp.exp(node.args[0]), sp.S.NegativeOne
    functions = (term.as_coeff_Mul()[1] for term in node.args) if node.is_Add else ()
    grows = any(isinstance(e, sp.exp) and not _is_bounded(e.args[0]) for e in functions)
    return tuple(node.args) if grows else ()


def _one_minus_exp(u: sp.Expr) -> sp.Expr:
    """1 - exp(u), as the exponential of something where exp(u) is a known probability."""
    if isinstance(-u, f.Softplus):
        return sp.exp(-f.Softplus(-(-u).args[0]))
    if isinstance(u, f.LogPhi):
        return sp.exp(f.LogPhi(-u.args[0]))
    if isinstance(u, f.LogGumbel):
        return sp.exp(-sp.exp(u.args[0]))
    if isinstance(-u, sp.exp):
        return sp.exp(f.LogGumbel((-u).args[0]))
    return -f.Expm1(u)


def _between(node: sp.Expr) -> sp.Expr | None:
    """F(a) - F(b) as a product, for a distribution function F: the chance of an interval."""
    terms = sorted(sp.Add.make_args(node), key=lambda term: term.could_extract_minus_sign())
    if len(terms) != 2 or not all(isinstance(term, sp.exp) for term in (terms[0], -terms[1])):
        return None
    upper, lower = terms[0].args[0], (-terms[1]).args[0]
    if isinstance(-upper, f.Softplus) and isinstance(-lower, f.Softplus):
        a, b = -(-upper).args[0], -(-lower).args[0]
        return sp.exp(upper - f.Softplus(b)) * -f.Expm1(sp.expand_mul(b - a))
    left = sp.exp(upper) * -f.Expm1(lower - upper)
    if not (isinstance(upper, f.LogPhi | f.LogGumbel) and upper.func == lower.func):
        return left
    # In the right tail, it is the complements that keep their digits.
    above, below = (_one_minus_exp(log).args[0] for log in (lower, upper))
    right = sp.exp(above) * -f.Expm1(below - above)
    return Where(upper.args[0] + lower.args[0] < 0, left, right)


def _one_plus(sign: sp.Expr, function: sp.Expr, *, exact: bool) -> sp.Expr | None:
    """1 + sign*function without cancellation, if there is a way."""
    if isinstance(function, f.Tanh):
        return 2 * sp.exp(-f.Softplus(-2 * sign * function.args[0]))
    if isinstance(function, sp.erf):
        return 2 * sp.exp(f.LogPhi(sign * sp.sqrt(2) * function.args[0]))
    if sign > 0:
        return None
    if isinstance(function, sp.exp):
        complement = _one_minus_exp(function.args[0])
        return complement if exact or isinstance(complement, sp.exp) else None
    match function.args if function.is_Pow else None:
        case (f.Tanh(args=(u,)), 2):
            return f.Sech2(u)
        case (sp.erf(args=(u,)), 2):
            return 4 * sp.exp(f.LogPhi(sp.sqrt(2) * u) + f.LogPhi(-sp.sqrt(2) * u))
    return None


def _is_bounded(exponent: sp.Expr) -> bool:
    """Whether this is the log of a product of powers of probabilities."""
    logs = f.Softplus | f.LogPhi | f.LogGumbel
    terms = sp.Add.make_args(exponent)
    return all(any(isinstance(factor, logs) for factor in sp.Mul.make_args(t)) for t in terms)


def _leave_log_domain(node: sp.Expr) -> sp.Expr:
    def cheapest(exponent: sp.Expr) -> sp.Expr:
        power, log = exponent.as_coeff_Mul()
        if isinstance(log, f.LogCosh) and power.is_Integer and power > 0:
            return sp.cosh(log.args[0]) ** power
        if not _is_bounded(exponent):
            return sp.exp(exponent)
        factors, kept = [], []
        for term in sp.Add.make_args(exponent):
            power, log = term.as_coeff_Mul()
            if isinstance(log, f.Softplus) and power.is_Integer and power < 0:
                factors.append(f.Sigmoid(-log.args[0]) ** -power)
            elif isinstance(log, f.LogPhi) and power.is_Integer and power > 0:
                factors.append(f.Phi(log.args[0]) ** power)
            elif power.is_Integer and isinstance(log, f.Softplus | f.LogPhi):
                return sp.exp(exponent)  # a quotient of probabilities, which could be 0/0
            else:
                kept.append(term)
        return sp.Mul(*factors) * sp.exp(sp.Add(*kept))

    node = node.replace(lambda part: part.is_Mul, _absorb_softplus).replace(sp.exp, cheapest)
    node = node.replace(lambda part: isinstance(part, f.Sigmoid | f.Softplus), _of_log)
    return node.replace(sp.Abs, f.Abs)


def _absorb_softplus(product: sp.Expr) -> sp.Expr:
    """exp(s)·softplus(g - s) tends to exp(g), as its factors tend to infinity and 0."""
    for small, large in permutations(product.args, 2):
        if not isinstance(small, f.Softplus):
            continue
        opposed = set(sp.Add.make_args(-small.args[0]))
        for term in sp.Add.make_args(large):
            weight, growing = term.as_coeff_Mul()
            exponent = growing.args[0] if isinstance(growing, sp.exp) else None
            if exponent is not None and opposed & set(sp.Add.make_args(exponent)):
                joined = weight * sp.exp(exponent + f.LogSoftplus(small.args[0]))
                return product / (small * large) * (joined + (large - term) * small)
    return product


def _of_log(node: sp.Expr) -> sp.Expr:
    """By the chain rule, the curvature of sigmoid(log(p)) would be 1/p - 1/p near 0."""
    match node:
        case f.Sigmoid(args=(sp.log(args=(p,)),)):
            return f.SigmoidLog(p)
        case f.Sigmoid(args=(sp.Mul(args=(-1, sp.log(args=(p,)))),)):
            return f.SigmoidMinusLog(p)
        case f.Softplus(args=(sp.log(args=(p,)),)):
            return f.SoftplusLog(p)
    return node


def merge_exponentials(node: sp.Expr) -> sp.Expr:
    """Give each product one exponential: apart, its factors could be infinity and 0."""

    def merged(product: sp.Expr) -> sp.Expr:
        exponents = [factor.args[0] for factor in product.args if isinstance(factor, sp.exp)]
        others = [factor for factor in product.args if not isinstance(factor, sp.exp)]
        unbounded = not all(map(_is_bounded, exponents))
        for factor in others if unbounded else ():
            if isinstance(factor, sp.Add) and any(map(_has_exp, factor.args)):
                terms = (_replace_factor(product, factor, term) for term in factor.args)
                return sp.Add(*map(merge_exponentials, terms))
        return sp.Mul(*others) * sp.exp(sp.Add(*exponents))

    return node.replace(lambda part: part.is_Mul and _has_exp(part), merged)


def _has_exp(product: sp.Expr) -> bool:
    return any(isinstance(factor, sp.exp) for factor in sp.Mul.make_args(product))
