"""The derivation of a kernel machine."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import reduce

import sympy as sp

from prspec.compiler.derive.dual import ALPHA, SCORE, derive_dual, linear_kernel
from prspec.compiler.derive.pairwise import derive_pair
from prspec.compiler.explain import algebra, stated, tree
from prspec.compiler.explain.document import Block, Document, Equation, listing, say
from prspec.compiler.explain.text import as_text
from prspec.compiler.ir.symbols import Read, Z
from prspec.language.dual import DualSpec, comparisons
from prspec.language.parser import parse
from prspec.language.primal import KernelSpec
from prspec.language.syntax import Expr, Name, Number, Reduction, call, unparse

_OTHER_Z, _KERNEL, _SAME, _G = Read("#z"), Read("#K"), Read("#same"), Read("#g")
#: Each symbol's tree, and its place in a product.
_LEAVES: dict[Read, tuple[Expr, int]] = {
    ALPHA: (parse("alpha[p]"), algebra.WEIGHT),
    Z: (parse("z[p]"), algebra.SIGN),
    _OTHER_Z: (parse("z[q]"), algebra.WEIGHT),
    _KERNEL: (parse("K[p,q]"), algebra.INPUT),
    _SAME: (call("indicator", parse("p == q")), algebra.INPUT),
    _G: (call("g", call("vector", Name("x", ("p",)))), algebra.INPUT),
    SCORE: (parse("sum(q, alpha[q]*z[q]*K[p,q])"), algebra.REDUCTION),
}
_ALPHA_P, _ALPHA_Q = parse("alpha[p]"), parse("alpha[q]")


def explain(spec: DualSpec) -> Document:
    parts = _Parts(spec)
    sections: dict[str, Iterable[Block]] = {
        "Kernel": kernel_formulas(spec),
        "Dual": parts.dual(),
        "Gradient": [parts.gradient()],
        "Hessian": parts.hessian(),
        "Decision function": parts.decision(),
        "KKT conditions": parts.conditions(),
        "Solver": parts.solver(),
        "Notation": parts.notation(),
    }
    return stated.document(spec, sections)


def update_lines(spec: DualSpec) -> list[str]:
    parts = _Parts(spec)
    limits = " and ".join(as_text(_chained(limit)) for limit in spec.subject_to)
    equations = (parts.gradient(), parts.second_derivative(), parts.score())
    goal = f"{parts.name.name} subject to {limits}" if limits else parts.name.name
    return [f"maximise {goal}, with", *(as_text(equation.shown) for equation in equations)]


def kernel_formulas(spec: KernelSpec) -> Iterator[Block]:
    for formula in spec.kernel.formulas:
        is_kernel = formula.name == "kernel"
        left = call("K", tree.vector("x"), tree.vector("u")) if is_kernel else formula.head
        yield stated.stated(formula, head=left)


def _chained(condition: Expr) -> Expr:
    """0 ≤ α ≤ C as it was written; the parser makes it two comparisons."""
    first, *later = tests = list(comparisons(condition))
    sides = list(first.arguments)
    for test in later:
        if (test.function, test.arguments[0]) != (first.function, sides[-1]):
            return reduce(lambda u, v: call("and", u, v), tests)
        sides.append(test.arguments[1])
    return call(first.function.replace("==", "="), *sides)


class _Parts:
    def __init__(self, spec: DualSpec) -> None:
        self._spec, self._dual = spec, derive_dual(spec)
        taken = {*spec.constants, *spec.formulas}
        self.name = Name("D" if "D" not in taken else "maximize")
        self._bias = Name("bias" if "bias" not in taken else "bias_")
        self._tree = algebra.Converter(
            lambda read: _LEAVES[read][0] if read in _LEAVES else Name(read.array),
            lambda read: _LEAVES[read][1] if read in _LEAVES else algebra.CONSTANT,
        )

    def _derived(self, left: Expr, formula: sp.Expr, key: str) -> Equation:
        right = self._tree(formula)
        return Equation(tree.equals(left, right), key, unparse(tree.in_spec_language(right)))

    def dual(self) -> Iterator[Block]:
        for formula in self._spec.criterion:
            left = self.name if formula.name == "maximize" else formula.head
            yield stated.stated(formula, formula.body, left)
        limits = [*map(_chained, self._spec.subject_to)]
        if limits:
            yield say(f"Maximise {{}} subject to {listing(len(limits))}.", self.name, *limits)
        else:
            yield say("Maximise {}, with no constraints.", self.name)

    def gradient(self) -> Equation:
        left = tree.partial(self.name, _ALPHA_P)
        return self._derived(left, self._dual.gradient, "diff(maximize, alpha[p])")

    def second_derivative(self) -> Equation:
        formula = -self._dual.coupling * Z * _OTHER_Z * _KERNEL - self._dual.ridge * _SAME
        left = tree.partial(self.name, _ALPHA_P, _ALPHA_Q)
        return self._derived(left, formula, "diff(maximize, alpha[p], alpha[q])")

    def hessian(self) -> Iterator[Block]:
        yield self.second_derivative()
        dual = self._dual
        tests = (dual.coupling > 0, dual.ridge >= 0)
        needs = [self._tree(test) for test in tests if test != sp.true]
        also = f", and {listing(len(needs))}" if needs else ""
        yield say(
            "So {} is concave, and any local maximum is the global one, if the kernel is positive "
            f"semi-definite (Mercer's condition){also}.",
            self.name,
            *needs,
        )

    def score(self) -> Equation:
        kernel = call("K", call("vector", Name("x", ("p",))), tree.vector("x"))
        total: Expr = Reduction("sum", "p", None, call("*", parse("alpha[p]*z[p]"), kernel))
        total = total if self._dual.total is None else call("+", total, self._bias)
        return Equation(tree.equals(call("g", tree.vector("x")), total))

    def decision(self) -> Iterator[Block]:
        yield self.score()
        yield say(
            "A sample is put in the positive class if {}. Only the support vectors, those with "
            "{}, count in the sum.",
            parse("g > 0"),
            parse("alpha[p] != 0"),
        )
        if self._dual.total is None:
            yield say("The dual has no equality, so there is no bias.")

    def conditions(self) -> Iterator[Block]:
        dual = self._dual
        if dual.total is not None:
            multiplier = self._tree(dual.coupling * Read(self._bias.name))
            yield say("The multiplier of the equality is {}.", multiplier)
        yield say("At the maximum the constraints hold, and for each sample:")
        sides = self._tree(Z * _G), self._tree(sp.expand(dual.own.diff(ALPHA) / dual.coupling))
        lower, upper = ([] if u.is_infinite else [self._tree(u)] for u in (dual.lower, dual.upper))
        for limit in lower:
            yield Equation(call("if", call(">=", *sides), tree.equals(_ALPHA_P, limit)))
        inside = call("<", *lower, _ALPHA_P, *upper)
        balance = tree.equals(*sides)
        yield Equation(call("if", balance, inside) if lower or upper else balance)
        for limit in upper:
            yield Equation(call("if", call("<=", *sides), tree.equals(_ALPHA_P, limit)))
        yield say("The KKT residual is the most by which any sample misses its condition.")

    def solver(self) -> Iterator[Block]:
        linear = linear_kernel(self._spec)
        how = "matrix products" if derive_pair(self._spec.kernel).products else "vectorised loops"
        newton = "Newton's method finds the weights, in time proportional to the number of samples."
        if linear and not linear[0].has(sp.Eq):
            yield say(f"The kernel is linear, so no kernel values are formed: {newton}")
        else:
            yield say(
                "A working set of the samples that most violate the KKT conditions is solved at a "
                f"time. The kernel's values come in blocks, from {how}."
            )
            if linear:
                test = next(iter(linear[0].atoms(sp.Eq)))
                yield say(f"If {{}}, the kernel is linear: {newton}", self._tree(test))
        tol = Number(Fraction(repr(self._spec.update.tol)))
        template = (
            "It stops when the duality gap is below {} times {}, and the KKT residual below {}."
        )
        yield say(template, tol, self.name, call("sqrt", tol))

    def notation(self) -> Iterator[Block]:
        yield say("{} is +1 for the positive class and −1 for the other.", parse("z[p]"))
        yield say("{} is the kernel of the samples p and q.", parse("K[p,q]"))
        if self._dual.ridge != 0:
            yield say("A condition in square brackets is 1 if it holds, and otherwise 0.")
        yield from stated.defaults(self._spec)
