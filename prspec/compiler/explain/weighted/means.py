"""The gradient of a criterion with means of weights: each mean's own, and then the chain rule."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import sympy as sp

from prspec.compiler.derive.cases import split_cases
from prspec.compiler.explain import algebra, tree
from prspec.compiler.explain.document import Block, Equation, listing, say
from prspec.compiler.explain.notation import Alias
from prspec.compiler.explain.tidy import tidy
from prspec.compiler.explain.weighted.gradient import PENALTY, Gradient
from prspec.compiler.explain.weighted.symbols import aim_of, term_of
from prspec.compiler.ir.lower import formula_indices
from prspec.compiler.ir.symbols import Index, Read, Where, arrays
from prspec.language import WeightedSpec
from prspec.language.syntax import Expr, Formula, Mean, Name, needed_for, unparse

#: Through more formulas than this, the derivative of a mean's term is not multiplied out.
_MOST_OPENED = 10


def gradient_of(spec: WeightedSpec) -> Gradient:
    return CoupledGradient(spec) if spec.coupled else Gradient(spec)


class CoupledGradient(Gradient):
    def __init__(self, spec: WeightedSpec) -> None:
        super().__init__(spec)
        aim, formulas = aim_of(spec), (*spec.discriminant, *spec.stated_criterion)
        #: The part of J that reads the means, and its symbol.
        self._outer_part = PENALTY if self.penalty else sp.S.Zero
        self._symbol = Name("penalty") if self.has_loss else self.criterion
        if not self.has_loss:
            self._outer_part += -Read(aim) if spec.maximizes else Read(aim)
        needed = needed_for(formulas, *arrays(self._outer_part))
        self._means = [f for f in formulas if isinstance(f.body, Mean) and f.name in needed]
        self._is_long = len(needed & spec.learned & {f.name for f in formulas}) > (
            _MOST_OPENED + len(self._means)
        )
        self._reads = {f.name: needed_for(formulas, f.name) for f in self._means}

    def _slope(self, of: Name, by: Read) -> str:
        """The array that stands for a derivative in later equations."""
        notation, array = self.notation, f"∂{of.name}/∂{by.array}"
        if array not in notation.aliases:
            shown = tree.partial(notation.shown(of), notation.shown(Name(by.array)))
            rank = algebra.DELTA if of == self._symbol else algebra.INPUT
            notation.introduce(
                array, Alias(notation.unused(f"d{of.name}_d{by.array}"), shown, rank)
            )
        return array

    def _element_of(self, array: Formula, taken: tuple[Index, ...]) -> Read:
        scope = [*taken]
        for index in formula_indices(array):
            scope.append(self.notation.another(index, scope))
        return Read(array.name, *scope[len(taken) :])

    def _chain(self, node: sp.Expr, weight: Read, taken: tuple[Index, ...] = ()) -> sp.Expr:
        """The derivative of a formula that may read means, whose own derivatives are known."""
        calculus, terms = self.calculus, []
        for mean in (f for f in self._means if weight.array in self._reads[f.name]):
            element = self._element_of(mean, (*taken, *weight.subscripts))
            outer = calculus.derivative(node, element)
            if node == self._outer_part and not outer.is_number:
                outer = Read(self._slope(self._symbol, element), *element.subscripts)
            inner = self._slope(mean.head, weight)
            term = outer * Read(inner, *element.subscripts, *weight.subscripts)
            for index in element.subscripts:
                term = calculus.total(index, term)
            terms.append(term)
        total = sp.Add(calculus.derivative(node, weight), *terms)
        if node == self._outer_part:
            return total
        tests = {frozenset([case.args[0], ~case.args[0]]) for case in total.atoms(Where)}
        return tidy(split_cases(total) if len(tests) == 1 else total)

    def _equation(self, of: Name, by: Read, right: Expr) -> Equation:
        """A derivative that later equations refer to."""
        notation, array = self.notation, self._slope(of, by)
        variable = notation.tree(by)
        left = tree.partial(notation.shown(of), notation.shown(variable))
        equation = notation.equation(left, right, f"diff({unparse(of)}, {unparse(variable)})")
        letters = (*of.subscripts, *(index.letter for index in by.subscripts))
        return replace(equation, name=unparse(Name(notation.aliases[array].name, letters)))

    @cached_property
    def _of_means(self) -> list[Equation]:
        notation, equations = self.notation, []
        for mean in self._means:
            assert isinstance(mean.body, Mean)
            own = formula_indices(mean)
            for weight in (w for w in self.spec.weights if w.name in self._reads[mean.name]):
                by = self._element_of(weight, own)
                slope = self._chain(Read(term_of(mean).name, *own), by, own)
                body = notation.tree(slope, (*own, *by.subscripts))
                is_plain = slope == 0 or (slope.is_number and mean.body.reducer == "mean")
                right = body if is_plain else replace(mean.body, body=body)
                equations.append(self._equation(mean.head, by, right))
        return equations

    @cached_property
    def _by_means(self) -> list[Equation]:
        elements = (self._element_of(mean, ()) for mean in self._means)
        slopes = ((e, self.calculus.derivative(self._outer_part, e)) for e in elements)
        return [
            self._equation(self._symbol, element, self.notation.tree(slope, element.subscripts))
            for element, slope in slopes
            if not slope.is_number
        ]

    @cached_property
    def _chained(self) -> list[Equation]:
        slopes = ((weight, self._chain(self._outer_part, weight)) for weight in self.weights)
        return [
            self.derivative_equation(self._symbol, (weight,), slope)
            for weight, slope in slopes
            if slope != 0 or not self.has_loss
        ]

    def _definitions(self) -> list[Equation]:
        """Of the means that the author gave no name."""
        return [self.notation.stated(f) for f in self._means if f.name in self.notation.unnamed]

    def criterion_equations(self) -> list[Equation]:
        return []

    def penalty_equations(self) -> list[Equation]:
        of_means = [] if self._is_long else self._of_means
        return [*self._definitions(), *of_means, *self._by_means, *self._chained]

    def sample_equations(self) -> list[Equation]:
        return super().sample_equations() if self.has_loss else self.penalty_equations()

    def blocks(self) -> Iterator[Block]:
        if self.has_loss:
            yield from self.loss_blocks()
        if definitions := self._definitions():
            yield say("With a name for each mean:")
            yield from definitions
        if self._means:
            rule = "The derivative of a mean is the mean of its term's derivative"
            yield say(f"{rule}." if self._is_long else f"{rule}:")
            yield from [] if self._is_long else self._of_means
            heads = [self.notation.shown(mean.head) for mean in self._means]
            yield say(f"By the chain rule, through {listing(len(heads))}:", *heads)
        yield from self._by_means
        yield from self._chained
