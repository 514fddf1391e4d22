"""From a dual as written to the coefficients of a quadratic program, or to the reason why not.

    D = offset + Σ_p own(α_p, z_p) − coupling/2 · Σ_p Σ_q α_p α_q z_p z_q K_pq

where `own` is at most quadratic in α, each α_p has bounds, and Σ z_p α_p may have a fixed total.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, product
from typing import Any

import sympy as sp

from prspec.compiler.derive.pairwise import DOT, derive_pair
from prspec.compiler.ir.functions import Abs, Sign
from prspec.compiler.ir.lower import Lowering
from prspec.compiler.ir.program import Statement, written_out
from prspec.compiler.ir.symbols import Index, Read, Where, Z, arrays, indices, reindex
from prspec.errors import SpecError
from prspec.language.dual import ROWS, Constraint, DualSpec
from prspec.language.source import Place

#: One sample's multiplier, and Σ_q α_q z_q K_pq, which is its score less the bias.
ALPHA, SCORE = Read("alpha"), Read("@f")
_P, _Q = Index("p", ROWS), Index("q", ROWS)
_MOST_STEPS = 5000
#: The operations in a kernel that is examined for a linear form.
_LARGEST_KERNEL = 200
_FORM = (
    "The solver takes a sum over p of terms up to alpha[p]^2, less a constant times "
    "sum(p, sum(q, alpha[p]*alpha[q]*z[p]*z[q]*K[p,q]))."
)

#: A formula, with the indices that it is summed over.
_Term = tuple[tuple[Index, ...], sp.Expr]


@dataclass(frozen=True)
class Dual:
    """Formulas of the constants, and where a sample is concerned, of `Z` and `ALPHA`."""

    offset: sp.Expr
    own: sp.Expr
    coupling: sp.Expr
    lower: sp.Expr
    upper: sp.Expr
    #: None if there is no equality, and so no bias.
    total: sp.Expr | None

    @property
    def term(self) -> sp.Expr:
        """One sample's share of D."""
        return self.own - self.coupling / 2 * ALPHA * Z * SCORE

    @property
    def gradient(self) -> sp.Expr:
        return self.own.diff(ALPHA) - self.coupling * Z * SCORE

    @property
    def ridge(self) -> sp.Expr:
        """What the Hessian's diagonal has beyond the kernel's part, negated."""
        return sp.expand(-self.own.diff(ALPHA, ALPHA))


def derive_dual(spec: DualSpec) -> Dual:
    lowering = Lowering(["alpha"])
    for formula in spec.formulas.values():
        lowering.formula(formula)
    at = spec.formulas["maximize"].body.at
    offset, own, paired = _Expansion(lowering, at).parts(Read("maximize"))
    coupling = _coupling(paired, at)
    if "K" in arrays(own):
        raise _refusal(at, "it uses the kernel outside the double sum, as in K[p,p]")
    if not _is_polynomial(own, 2):
        raise _refusal(at, "it is not quadratic in alpha")
    dual = Dual(offset, own, coupling, *_constraints(spec, lowering))
    if any(value.is_negative for value in (coupling, *_by_class(dual.ridge))):
        raise at.error(
            "this dual cannot be solved: it curves upwards, so it has no single maximum",
            "The terms that are quadratic in alpha need a minus sign.",
        )
    return dual


def _refusal(at: Place, reason: str) -> SpecError:
    return at.error(f"this dual cannot be solved: {reason}", _FORM)


def _by_class(formula: sp.Expr) -> list[sp.Expr]:
    return [sp.expand(formula.xreplace({Z: sp.Integer(sign)})) for sign in (1, -1)]


def _is_polynomial(formula: sp.Expr, degree: int) -> bool:
    switches = [case.args[0] for case in formula.atoms(Where)] + [*formula.atoms(Abs, Sign)]
    if sp.Tuple(*switches).has(ALPHA):
        return False
    for _ in range(degree):
        formula = formula.diff(ALPHA)
    return not any(case.has(ALPHA) for case in _by_class(formula))


def _coupling(paired: sp.Expr, at: Place) -> sp.Expr:
    if "K" not in arrays(paired):
        raise _refusal(at, "it has no double sum over K[p,q]")
    swapped = reindex(paired, {_P: _Q, _Q: _P})
    both = (paired + swapped).xreplace({Read("K", _Q, _P): Read("K", _P, _Q)})
    expected = sp.Mul(*(Read(name, i) for name in ("alpha", "z") for i in (_P, _Q)))
    factors = {
        sp.expand(
            (-both / expected / Read("K", _P, _Q)).xreplace(
                {Read("z", _P): first, Read("z", _Q): second}
            )
        )
        for first, second in product((sp.S.One, -sp.S.One), repeat=2)
    }
    if len(factors) > 1 or any(indices(factor) or factor == 0 for factor in factors):
        raise at.error(
            "this dual cannot be solved: its double sum does not match the decision function, "
            "g(x) = Σ alpha[p]·z[p]·K(x_p, x) + bias",
            f"{_FORM} To add something to K[p,q], add it to `kernel`.",
        )
    return factors.pop()


class _Expansion:
    """Multiplies sums out, so that however a dual is written, its terms can be collected."""

    def __init__(self, lowering: Lowering, at: Place) -> None:
        self._statements = {statement.name: statement for statement in lowering.builder.statements}
        self._at = at
        self._steps = count()

    def parts(self, formula: sp.Expr) -> tuple[sp.Expr, sp.Expr, sp.Expr]:
        """What is outside any sum, what is summed over one sample, and what over p and q."""
        parts = [sp.S.Zero] * 3
        for summed, body in self._terms(formula):
            parts[len(summed)] += reindex(body, dict(zip(summed, (_P, _Q), strict=False)))
        outside, single, paired = parts
        tests = (t for t in paired.atoms(sp.Eq, sp.Ne) if set(t.args) == {_P, _Q})
        apart = paired.xreplace({t: sp.true if isinstance(t, sp.Ne) else sp.false for t in tests})
        if apart != paired:
            single += sp.expand(reindex(paired - apart, {_Q: _P}))
        if sp.Tuple(outside, single, apart).atoms(Index):
            raise _refusal(self._at, "it depends on the order of the samples")
        return _of_one_sample(outside), _of_one_sample(single), apart

    def _terms(self, node: sp.Basic) -> list[_Term]:
        if next(self._steps) > _MOST_STEPS:
            raise _refusal(self._at, "it is too long once it is multiplied out")
        if isinstance(node, Read) and node.array in self._statements:
            return self._opened(self._statements[node.array], node)
        if not arrays(node) & self._statements.keys():
            return [((), node)]
        exponent = node.exp if node.is_Pow else None
        parts = [self._terms(u) for u in ([node.base] * 2 if exponent == 2 else node.args)]
        if not any(summed for terms in parts for summed, _ in terms):
            plain = [terms[0][1] for terms in parts]
            return [((), plain[0] ** 2 if exponent == 2 else node.func(*plain))]
        if node.is_Add:
            return [term for terms in parts for term in terms]
        if node.is_Mul or exponent == 2:
            return [self._product(terms) for terms in product(*parts)]
        if isinstance(node, Where) and not parts[0][0][0]:
            ((_, test),), yes, no = parts
            return [(s, Where(test, u, 0)) for s, u in yes] + [
                (s, Where(test, 0, u)) for s, u in no
            ]
        raise _refusal(
            self._at, "it applies a function to a sum over the samples, or divides by one"
        )

    def _product(self, terms: tuple[_Term, ...]) -> _Term:
        summed = tuple(index for own, _ in terms for index in own)
        if len(summed) > 2 or next(self._steps) > _MOST_STEPS:
            raise _refusal(self._at, "it multiplies more than two sums over the samples")
        return summed, sp.Mul(*(body for _, body in terms))

    def _opened(self, statement: Statement, read: Read) -> list[_Term]:
        if statement.reducer != "sum":
            raise _refusal(self._at, "it takes the largest or the least of something")
        fresh = {index: Index(f"#{next(self._steps)}", index.size) for index in statement.reduced}
        given = dict(zip(statement.indices, read.subscripts, strict=True))
        terms = self._terms(reindex(statement.body, given | fresh))
        for index in fresh.values():
            size = Read("n" if index.size == ROWS else "d")
            terms = [
                self._product((((index,), sp.S.One), (summed, body)))
                if index in indices(body)
                else (summed, size * body)
                for summed, body in terms
            ]
        return terms


def _of_one_sample(formula: sp.Expr) -> sp.Expr:
    own = (read for read in formula.atoms(Read) if read.array in ("alpha", "z"))
    return formula.xreplace({read: Read(read.array) for read in own})


def _constraints(spec: DualSpec, lowering: Lowering) -> tuple[Any, Any, Any]:
    lower, upper, totals = -sp.oo, sp.oo, []
    for constraint in spec.constraints:
        test, (outside, single) = constraint.test, _difference(constraint, lowering)
        if test.function == "==" and not constraint.indices:
            totals.append(_total(outside, single, test.at))
            if len(totals) > 1:
                raise test.at.error("the solver takes one equality, and this is a second")
            continue
        slope = sp.expand(outside.diff(ALPHA))
        if single != 0 or len(constraint.indices) != 1 or test.function == "==" or slope == 0:
            raise test.at.error(
                "the solver cannot take this constraint",
                "It takes bounds on each alpha[p], and one equality on sum(p, z[p]*alpha[p]).",
            )
        limit = -outside.xreplace({ALPHA: sp.S.Zero}) / slope
        from_below = (slope > 0 if test.function == ">=" else slope < 0) & sp.true
        lower = _tighter(lower, Where(from_below, limit, -sp.oo), sp.Ge)
        upper = _tighter(upper, Where(~from_below, limit, sp.oo), sp.Le)
    return lower, upper, totals[0] if totals else None


def _tighter(old: sp.Expr, new: sp.Expr, wins: Any) -> sp.Expr:
    if old.is_infinite or new.is_infinite:
        return old if new.is_infinite else new
    return Where(wins(old, new), old, new)


def _difference(constraint: Constraint, lowering: Lowering) -> tuple[sp.Expr, sp.Expr]:
    """The left side less the right: what is outside any sum, and what is inside one."""
    bound = {letter: Index(letter, ROWS) for letter in constraint.indices}
    left, right = (lowering.expression(side, bound) for side in constraint.test.arguments)
    outside, single, paired = _Expansion(lowering, constraint.test.at).parts(left - right)
    if paired != 0 or "K" in arrays(outside, single) or not _is_polynomial(outside + single, 1):
        raise constraint.test.at.error("a constraint must be linear in alpha, and cannot use `K`")
    return outside, single


def _total(outside: sp.Expr, single: sp.Expr, at: Place) -> sp.Expr:
    positive, negative = _by_class(single)
    factor = sp.expand(positive / ALPHA)
    if factor == 0 or factor.has(ALPHA) or sp.expand(positive + negative) != 0:
        raise at.error(
            "the equality must fix sum(p, z[p]*alpha[p])",
            "Its multiplier is the bias of g, which no other equality would give.",
        )
    return -outside / factor


def linear_kernel(spec: DualSpec) -> tuple[sp.Expr, sp.Expr] | None:
    """The slope and the intercept, if the kernel is slope·(x·u) + intercept.

    A power of such a kernel has a slope of 0, which means "not linear", unless its exponent is 1.
    """
    derived = derive_pair(spec.kernel)
    kernel = written_out(derived.statements, _LARGEST_KERNEL)
    if derived.products != (DOT,) or kernel is None:
        return None
    for condition, formula in _readings(kernel):
        if not (slope := formula.diff(DOT)).has(DOT) and not formula.has(Where, Abs, Sign):
            return Where(condition, slope, 0), formula.xreplace({DOT: sp.S.Zero})
    return None


def _readings(kernel: sp.Expr) -> Iterator[tuple[Any, sp.Expr]]:
    yield sp.true, kernel
    for power in kernel.atoms(sp.Pow):
        if power.base.has(DOT) and not power.exp.has(DOT) and not power.exp.is_number:
            yield sp.Eq(power.exp, 1, evaluate=False), kernel.xreplace({power: power.base})
