"""Gradients through reductions over the rows: each one's own, and then the chain rule."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import sympy as sp

from prspec.compiler.derive.cases import split_cases
from prspec.compiler.explain import algebra, tree
from prspec.compiler.explain.calculus import SAMPLE
from prspec.compiler.explain.document import Block, Equation, listing, say
from prspec.compiler.explain.notation import OF_ROW
from prspec.compiler.explain.parts import length
from prspec.compiler.explain.tidy import tidy
from prspec.compiler.explain.weighted.gradient import LOSS, PENALTY, Gradient, N
from prspec.compiler.explain.weighted.symbols import aim_of, criterion_of, of_rows, term_of
from prspec.compiler.ir.lower import formula_indices
from prspec.compiler.ir.symbols import Index, Read, Where, arrays
from prspec.language import WeightedSpec
from prspec.language.syntax import (
    ROW,
    Expr,
    Formula,
    Mean,
    Name,
    OfRow,
    OverGroup,
    call,
    needed_for,
    unparse,
)

#: Through more formulas than this, a derivative is not multiplied out.
_MOST_OPENED = 10
#: A derivative with more symbols than this is left in the steps of the chain rule.
_LONGEST_IN_ONE = 26


def gradient_of(spec: WeightedSpec) -> Gradient:
    return (_Groups if spec.grouped else _Means if spec.coupled else Gradient)(spec)


class _Chained(Gradient, ABC):
    """The `stages` are formulas whose derivatives get equations, which later ones refer to."""

    def __init__(self, spec: WeightedSpec, part: sp.Expr) -> None:
        """`part` is the term of J that reads them."""
        super().__init__(spec)
        spec, self._part = self.spec, part
        self.weights = [self._element_of(weight, ()) for weight in spec.weights]
        self._symbol = (
            Name(part.array) if part in (LOSS, PENALTY) and self.has_loss else self.criterion
        )
        formulas = (*spec.discriminant, *criterion_of(spec))
        needed = needed_for(formulas, *arrays(part)) & spec.learned
        self._stages = [f for f in formulas if f.name in needed and self._is_stage(f)]
        self._reads = {f.name: needed_for(formulas, f.name) for f in formulas}

    def _is_stage(self, formula: Formula) -> bool:
        """A network's score is one, so that its layers are multiplied out only once."""
        if formula.name == "g":
            return not self.derivation.linear
        return isinstance(formula.body, Mean | OverGroup)

    @abstractmethod
    def _reduced(self, stage: Formula, slope: sp.Expr, scope: tuple[Index, ...]) -> Expr:
        """A reduction's derivative, from that of its term."""

    def _slope(self, of: Name, by: Read) -> str:
        return self._name_slope(of, by, algebra.DELTA if of == self._symbol else algebra.INPUT)

    def _element_of(self, array: Formula, taken: tuple[Index, ...]) -> Read:
        scope = [*taken]
        for index in formula_indices(array):
            scope.append(self.notation.another(index, scope))
        return Read(array.name, *scope[len(taken) :])

    def _partial(self, node: sp.Expr, by: Read) -> sp.Expr:
        return self.calculus.derivative(node, by, fixed=[stage.name for stage in self._stages])

    def _chain(
        self, node: sp.Expr, weight: Read, taken: tuple[Index, ...] = (), *, named: bool = False
    ) -> sp.Expr:
        """With `named`, the derivatives of `node` by the stages are referred to as well."""
        terms = [self._partial(node, weight)]
        for stage in (f for f in self._stages if weight.array in self._reads[f.name]):
            element = self._element_of(stage, (*taken, *weight.subscripts))
            outer = self._partial(node, element)
            if named and not outer.is_number:
                outer = Read(self._slope(self._symbol, element), *element.subscripts)
            inner = self._slope(stage.head, weight)
            term = outer * Read(inner, *element.subscripts, *weight.subscripts)
            for index in element.subscripts:
                term = self.calculus.total(index, term)
            terms.append(term)
        return sp.Add(*terms)

    def _of_term(self, stage: Formula, weight: Read) -> sp.Expr:
        own = formula_indices(stage)
        return self._chain(Read(term_of(stage).name, *own), weight, own)

    def _of_stage(self, stage: Formula, weight: Read) -> Expr:
        scope = (*formula_indices(stage), *weight.subscripts)
        if stage.name == "g":
            return self.notation.tree(self.calculus.derivative(self.g, weight), scope)
        return self._reduced(
            stage, self.calculus.shortest(_merged(self._of_term(stage, weight))), scope
        )

    def _equation(self, of: Name, by: Read, right: Expr) -> Equation:
        notation, variable = self.notation, self.notation.tree(by)
        left = tree.partial(notation.shown(of), notation.shown(variable))
        equation = notation.equation(left, right, f"diff({unparse(of)}, {unparse(variable)})")
        letters = (*of.subscripts, *(index.letter for index in by.subscripts))
        name = notation.aliases[self._slope(of, by)].name
        return replace(equation, name=unparse(Name(name, letters)))

    @cached_property
    def _of_stages(self) -> list[Equation]:
        equations = []
        is_long = len(self._named.discriminant) > _MOST_OPENED
        for stage in (f for f in self._stages if f.name != "g" or not is_long):
            for weight in (w for w in self.spec.weights if w.name in self._reads[stage.name]):
                by = self._element_of(weight, formula_indices(stage))
                equations.append(self._equation(stage.head, by, self._of_stage(stage, by)))
        return equations

    @cached_property
    def _of_part(self) -> list[Equation]:
        if self._symbol in (stage.head for stage in self._stages):
            return []
        equations = []
        for element in (self._element_of(stage, ()) for stage in self._stages):
            if not (slope := self._partial(self._part, element)).is_number:
                right = self.notation.tree(slope, element.subscripts)
                equations.append(self._equation(self._symbol, element, right))
        for weight in self.weights:
            slope = self._chain(self._part, weight, named=True)
            if slope != 0 or self._part != PENALTY:
                equations.append(self.derivative_equation(self._symbol, (weight,), slope))
        return equations

    def _chain_blocks(self, rule: str) -> Iterator[Block]:
        yield from (
            self.notation.stated(f) for f in self._stages if f.name in self.notation.unnamed
        )
        if self._stages:
            yield say(rule)
            yield from self._of_stages
        read = (f for f in self._stages if self._partial(self._part, self._element_of(f, ())) != 0)
        if self._of_part and (heads := [self.notation.shown(stage.head) for stage in read]):
            yield say(f"By the chain rule, through {listing(len(heads))}:", *heads)
        yield from self._of_part

    def criterion_equations(self) -> list[Equation]:
        return []

    def sample_equations(self) -> list[Equation]:
        return [block for block in self.blocks() if isinstance(block, Equation)]


def _merged(total: sp.Expr) -> sp.Expr:
    """Terms whose cases are those of one test become one."""
    tests = {frozenset([case.args[0], ~case.args[0]]) for case in total.atoms(Where)}
    return tidy(split_cases(total) if len(tests) == 1 else total)


class _Means(_Chained):
    def __init__(self, spec: WeightedSpec) -> None:
        aim, stated = aim_of(spec), {formula.name for formula in spec.stated_criterion}
        part = PENALTY if "penalty" in stated else sp.S.Zero
        if aim != "loss":
            part += -Read(aim) if spec.maximizes else Read(aim)
        super().__init__(spec, part)

    def _reduced(self, stage: Formula, slope: sp.Expr, scope: tuple[Index, ...]) -> Expr:
        mean = stage.body
        assert isinstance(mean, Mean)
        body = self.notation.tree(slope, scope)
        is_plain = slope == 0 or (slope.is_number and mean.reducer == "mean")
        return body if is_plain else replace(mean, body=body)

    def _in_one_sum(self, weight: Read) -> sp.Expr:
        term = sp.S.Zero
        for stage in self._stages:
            assert isinstance(stage.body, Mean)
            outer = self._partial(self._part, Read(stage.name))
            term += (
                outer * self._of_term(stage, weight) / (N if stage.body.reducer == "mean" else 1)
            )
        total = self.calculus.total(SAMPLE, self.calculus.shortest(tidy(term)))
        return total + self._partial(self._part, weight)

    @cached_property
    def _in_one_formula(self) -> list[Equation]:
        """If the means are plain numbers with no names, and this is short."""
        names = {stage.name for stage in self._stages}
        is_plain = all(
            isinstance(f.body, Mean)
            and not (f.indices or f.body.condition or self._reads[f.name] & names - {f.name})
            for f in self._stages
        )
        if not (names and is_plain and names <= self.notation.unnamed.keys()):
            return []
        slopes = {weight: self._in_one_sum(weight) for weight in self.weights}
        if max(length(self.notation.tree(u)) for u in slopes.values()) > _LONGEST_IN_ONE:
            return []
        return [self.derivative_equation(self._symbol, (w,), u) for w, u in slopes.items()]

    def blocks(self) -> Iterator[Block]:
        yield from self.loss_blocks() if self.has_loss else self.net_equations()
        if self._in_one_formula:
            yield from (*map(self.notation.stated, self._stages), *self._in_one_formula)
        else:
            yield from self._chain_blocks("The derivative of a mean is the mean of its term's:")


class _Groups(_Chained):
    def __init__(self, spec: WeightedSpec) -> None:
        super().__init__(spec, LOSS)
        self._of_rows = of_rows(self._named)

    def _of_row(self, node: sp.Expr, letter: str) -> sp.Expr:
        """The same formula, as another row has it."""
        changes = {}
        for read in node.atoms(Read):
            if read.array[0] == "∂" or self.calculus.sources(read.array) & self._of_rows:
                changes[read] = Read(f"{read.array}{OF_ROW}{letter}", *read.subscripts)
                if "#" in read.array:
                    inner = self.calculus.definitions[read.array]
                    body = self._of_row(inner.body, letter)
                    self.calculus.define(replace(inner, name=changes[read].array, body=body))
        return node.xreplace(changes)

    def _of_term(self, stage: Formula, weight: Read) -> sp.Expr:
        term, slope = Read(term_of(stage).name), super()._of_term(stage, weight)
        for array in sorted(self.calculus.sources(term.array)):
            name, _, letter = array.partition(OF_ROW)
            if letter and name in self.spec.learned:
                there = self._of_row(tidy(self._chain(Read(name), weight)), letter)
                slope += self._partial(term, Read(array)) * there
        return slope

    def _reduced(self, stage: Formula, slope: sp.Expr, scope: tuple[Index, ...]) -> Expr:
        rows = stage.body
        assert isinstance(rows, OverGroup)
        body, total = self.notation.tree(slope, scope), replace(rows, reducer="sum")
        if slope == 0:
            return body
        if rows.reducer == "logsumexp":
            is_named = stage.name not in self.notation.unnamed
            share = call("exp", call("-", rows.body, stage.head) if is_named else rows.body)
            top = replace(total, body=share if slope == 1 else call("*", share, body))
            return top if is_named else call("/", top, replace(total, body=share))
        if rows.reducer != "sum":
            is_first = call("==", OfRow(Name(ROW), rows.index), self._leader(stage))
            total = replace(total, condition=is_first)
        return replace(total, body=body)

    def _leader(self, stage: Formula) -> Name:
        return Name(self.notation.unused(f"row_{stage.name}"))

    def _leaders(self) -> Iterator[Equation]:
        """For each extreme, the first row that reaches it."""
        for stage, rows in ((stage, stage.body) for stage in self._stages):
            if isinstance(rows, OverGroup) and rows.reducer in ("max_over", "min_over"):
                leads = call("==", rows.body, stage.head)
                leads = call("and", rows.condition, leads) if rows.condition else leads
                first = OverGroup("min_over", rows.index, leads, OfRow(Name(ROW), rows.index))
                yield self.notation.stated(Formula(self._leader(stage).name, (), first))

    def _in_one_formula(self, stage: Formula, weight: Read) -> Equation:
        notation, slope = self.notation, _merged(self._chain(LOSS, weight))
        right, variable = notation.tree(slope, weight.subscripts), notation.tree(weight)
        name = notation.aliases[self._slope(stage.head, weight)].name
        right = tree.substitute_array(right, name, self._of_stage(stage, weight))
        left = tree.partial(self.loss, notation.shown(variable))
        return notation.equation(
            left, notation.as_written(right), f"diff(loss, {unparse(variable)})"
        )

    def blocks(self) -> Iterator[Block]:
        yield from self.net_equations()
        yield from self._leaders()
        if len(self._stages) == 1 and self._stages[0].name in self.notation.unnamed:
            yield from (self._in_one_formula(self._stages[0], w) for w in self.weights)
        else:
            yield from self._chain_blocks("For each sample, through its own score and the others':")
        yield from self.penalty_equations()
