"""Everything that is derived from a spec with class densities."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import sympy as sp

from prspec.compiler.derive.density.forms import is_finite, with_cholesky, without_common
from prspec.compiler.derive.density.moments import ALONG, Moments
from prspec.compiler.derive.density.solve import TOTAL_WEIGHT, Solver, views_of
from prspec.compiler.derive.density.terms import Flattener, Intractable, Term, bounded, derivative
from prspec.compiler.derive.differentiate import Variables, reverse
from prspec.compiler.derive.stable import stabilise
from prspec.compiler.ir.lower import Bound, Lowering, lower
from prspec.compiler.ir.program import Program, dependents, inputs_of, needed_for
from prspec.compiler.ir.symbols import Index, Read, arrays, reindex
from prspec.kernels.interface import Degrees
from prspec.language.density import (
    MATRIX,
    POOLED,
    SIMPLEX,
    STATISTICS,
    DensitySpec,
    Parameter,
    matrix_views,
    split_view,
)
from prspec.language.sizes import FEATURES
from prspec.language.syntax import Call


def axes_of(parameter: Parameter) -> tuple[Index, ...]:
    return tuple(map(Index, parameter.indices, parameter.sizes))


@dataclass(frozen=True)
class Estimator:
    """From sufficient statistics to what is learned."""

    moments: Moments
    #: What the moments' features read besides x.
    helpers: Program
    #: For one class.
    program: Program
    #: For each learned array, the statement that gives it, or its inverse.
    results: tuple[str, ...]


class Derivation:
    def __init__(self, spec: DensitySpec) -> None:
        """Of a mixture, it is the component that is derived."""
        self._solvable = spec.mixture is None or spec.mixture.nested
        self.spec = spec = spec.component
        self.output, formulas = spec.scoring
        self._formulas = (*formulas, *spec.prior)
        self._views = {view for parameter in spec.learned for view in views_of(parameter)}
        self._own = {view for p in spec.learned if not p.shared for view in views_of(p)}
        matrices = [p.name for p in spec.learned if p.domain == MATRIX]
        self._symmetric = {*matrices, *(matrix_views(name)[0] for name in matrices)}
        self._outputs = [self.output, *(["log_prior"] if spec.prior else [])]
        #: The density that classifies, and any prior beside it, in the author's own form.
        self.stated = needed_for(lower(self._formulas, self._views), self._outputs)
        self._of_sample = dependents(self.stated, ["x"])
        self._unknown = dependents(self.stated, self._views)
        self._flattener = Flattener(self.stated, self._symmetric, self._unknown)

    @cached_property
    def _stable(self) -> Program:
        program = needed_for(with_cholesky(self.stated, self._symmetric), self._outputs)
        plain = [f.name for f in self._formulas if not self._is_whitened(f.name, program)]
        program = stabilise(program, plain, positive=self._is_positive)
        return needed_for(program, self._outputs)

    @property
    def values(self) -> Program:
        """The same density as kernels compute it."""
        return needed_for(self._stable, [self.output])

    def _is_positive(self, node: sp.Expr) -> bool:
        domains = {parameter.name: parameter.domain for parameter in self.spec.parameters}
        if isinstance(node, Read):
            return domains.get(node.array) in ("positive", "unit", SIMPLEX)
        return isinstance(1 - node, Read) and domains.get((1 - node).array) == "unit"

    @staticmethod
    def _is_whitened(name: str, program: Program) -> bool:
        """A vector that a matrix product reads must stay an array."""
        return any(statement.name.startswith(f"{name}#white") for statement in program)

    @cached_property
    def variables(self) -> Variables:
        """What kernels read of the learned arrays: each itself, or a function of a matrix."""
        axes = {parameter.name: axes_of(parameter) for parameter in self.spec.learned}
        views = ((view, *split_view(view)) for view in sorted(inputs_of(self._stable)))
        return {
            view: axes[name][:-2] if function == "logdet" else axes[name]
            for view, function, name in sorted(views, key=lambda v: [*axes, v[2]].index(v[2]))
            if name in axes
        }

    def gradient(self, output: str) -> Program:
        values = needed_for(self._stable, [output])
        return [*values, *reverse(values, output, self.variables)]

    def terms(self, output: str) -> list[Term]:
        """Raises Intractable if a parameter hides in a function of a sum."""
        terms = self._flattener.terms(Read(output))
        if arrays(*(term.body for term in terms)) & (self._unknown - self._views):
            raise Intractable
        return terms

    def unknown_of(self, parameter: Parameter) -> tuple[Read, Read]:
        """What the score of a parameter is taken by, and what its equation is solved for.

        They differ for a matrix M: as ∂log|M|/∂M = M⁻¹, the score by M is linear in M⁻¹, and
        that by M⁻¹ is linear in M.
        """
        own = Read(parameter.name, *axes_of(parameter))
        if parameter.domain != MATRIX:
            return own, own
        inverse = Read(matrix_views(parameter.name)[0], *own.subscripts)
        return (inverse, own) if inverse.array in inputs_of(self.stated) else (own, inverse)

    def score(self, parameter: Parameter, output: str = "log_density") -> list[Term]:
        """The derivative of one sample's log density, or of the log prior."""
        by, unknown = self.unknown_of(parameter)
        free, stated = by.subscripts, self.terms(output)
        terms = derivative(stated, by.array, free)
        if parameter.domain == MATRIX:
            if unknown.array in inputs_of(self.stated) or free[2:]:
                raise Intractable  # both the matrix and its inverse, or several matrices
            mirror = dict(zip(free, free[::-1], strict=True))
            terms = [Term(s, u / 2) for s, body in terms for u in (body, reindex(body, mirror))]
            slope = unknown if by.array == parameter.name else -unknown
            logdet = derivative(stated, matrix_views(parameter.name)[1], ())
            terms += [Term(summed, body * slope) for summed, body in logdet]
        return self._flattener.collected(terms, free)

    @cached_property
    def estimator(self) -> Estimator | None:
        """None if the likelihood has to be maximised numerically."""
        if self.spec.bayes:
            return self._posterior()
        if not self._solvable:
            return None
        moments, equations = Moments(), {}
        try:
            for parameter in self.spec.parameters:
                equations[self.unknown_of(parameter)[1]] = [
                    Term(summed, moments.average(body, self._of_sample, self._unknown))
                    for summed, body in self.score(parameter)
                ] + [
                    Term(summed, body / TOTAL_WEIGHT)
                    for prior in self._outputs[1:]
                    for summed, body in self.score(parameter, prior)
                ]
            solved = Solver(self.spec.parameters, moments.names, self._flattener).solve(equations)
        except Intractable:
            return None
        results = tuple(unknown.array for unknown in equations)
        return _estimator(moments, [*self.stated, *solved], results)

    def _posterior(self) -> Estimator:
        assert self.spec.bayes is not None
        lowering, bayes = _StatisticsLowering(), self.spec.bayes
        new = [replace(formula, name=f"{formula.name}#new") for formula in bayes.posterior]
        for formula in (*bayes.hyperparameters, *new):
            lowering.formula(formula)
        program, x = lowering.builder.statements, Read("x", ALONG)
        if inputs_of(program) & {*POOLED}:
            lowering.moments.covariance(x, x)
        return _estimator(lowering.moments, program, tuple(formula.name for formula in new))

    @cached_property
    def starting_moments(self) -> Moments:
        """Those of x itself, from which a numerical search takes its first guesses."""
        moments, x = Moments(), Read("x", ALONG)
        moments.covariance(x, x)
        if self._symmetric:
            moments.covariance(x, Read("x", Index("j", FEATURES)))
        return moments

    @cached_property
    def polynomial(self) -> dict[tuple[Read, ...], list[Term]] | None:
        """The coefficient of each product of features, if the discriminant is at most quadratic.

        Terms that are the same for all classes are left out.
        """
        found: dict[tuple[Read, ...], list[Term]] = defaultdict(list)
        try:
            for term in self._addends():
                if arrays(term.body) & self._own:
                    features, coefficient = self._monomial(term)
                    found[features].append(coefficient)
            return {
                features: self._flattener.collected(terms, [x.subscripts[0] for x in features])
                for features, terms in found.items()
            }
        except Intractable:
            return None

    def _addends(self) -> Iterator[Term]:
        for summed, body in self.terms(self.output):
            for addend in sp.Add.make_args(sp.expand_mul(sp.expand_multinomial(bounded(body)))):
                yield Term(summed, addend)

    @cached_property
    def degrees(self) -> Degrees:
        unknown = Degrees(whole=None, mixed=True, linear=False, common_square=False)
        if self.polynomial is None or self.spec.variant:
            return unknown
        common, others = [], []
        for term in (term for term in self._addends() if not arrays(term.body) & self._own):
            try:
                common.append(self._monomial(term)[0])
            except Intractable:
                others.append(term.body)
        own = [features for features, terms in self.polynomial.items() if terms]
        finite = all(is_finite(body, self._of_sample, self.spec.nonnegative) for body in others)
        return Degrees(
            whole=None if others else max([1, *map(len, (*own, *common))]),
            mixed=any(len({*features}) == 2 for features in (*own, *common)),
            linear=finite and all(len(features) < 2 for features in own),
            common_square=any(len(features) == 2 for features in common),
        )

    @property
    def tangent(self) -> Program:
        """`values` less some terms that all classes have, and its gradient by x."""
        own = {view for view in self.variables if split_view(view)[1] in self._own}
        values = without_common(self.values, self.output, own)
        return [*values, *reverse(values, self.output, {"x": (ALONG,)})]

    def _monomial(self, term: Term) -> tuple[tuple[Read, ...], Term]:
        features: list[Read] = []
        rest = []
        for factor in sp.Mul.make_args(term.body):
            base, power = factor.as_base_exp()
            if not arrays(factor) & self._of_sample:
                rest.append(factor)
            elif power in (1, 2) and base in [Read("x", index) for index in term.summed]:
                features += [base] * int(power)
            else:
                raise Intractable
        if len(features) > 2:
            raise Intractable
        used = dict.fromkeys(x.subscripts[0] for x in features)
        letters = dict(zip(used, (ALONG, Index("j", FEATURES)), strict=False))
        summed = tuple(index for index in term.summed if index not in used)
        renamed = tuple(reindex(x, letters) for x in features)
        return renamed, Term(summed, reindex(sp.Mul(*rest), letters))


def _estimator(moments: Moments, program: Program, results: tuple[str, ...]) -> Estimator:
    helpers = needed_for(program, arrays(*(f.body for f in moments.features.values())))
    return Estimator(moments, helpers, needed_for(program, results), results)


class _StatisticsLowering(Lowering):
    def __init__(self) -> None:
        super().__init__(())
        self.moments = Moments()

    def call(self, node: Call, bound: Bound) -> Any:
        if node.function not in STATISTICS:
            return super().call(node, bound)
        statistic: Any = self.moments.mean if node.function == "mean" else self.moments.covariance
        try:
            return statistic(*(self.expression(argument, bound) for argument in node.arguments))
        except Intractable:
            raise node.at.error(f"an argument of `{node.function}` has one index at most") from None
