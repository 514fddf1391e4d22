"""Everything that is derived from a spec with weights."""

from collections.abc import Collection, Iterable
from functools import cached_property

import sympy as sp

from prspec.compiler.derive.differentiate import (
    Variables,
    forward,
    gradient_name,
    partial,
    reverse,
    tangent_name,
)
from prspec.compiler.derive.stable import stabilise
from prspec.compiler.ir.functions import Abs, Sign
from prspec.compiler.ir.lower import formula_indices, lower
from prspec.compiler.ir.program import Program, Statement, dependents, merged_sums, needed_for
from prspec.compiler.ir.rule import GRAD, RuleProgram, lower_rule
from prspec.compiler.ir.symbols import SHARE, WEIGHT, Read, Where, arrays, reads
from prspec.language import WeightedSpec
from prspec.language.predictions import prediction_formulas
from prspec.language.structure import structure_of
from prspec.language.syntax import Formula, Name, Size, walk


def stated_program(spec: WeightedSpec) -> Program:
    """The discriminant and the criterion in the author's own form."""
    return lower((*spec.discriminant, *spec.criterion), spec.learned)


def stable_program(spec: WeightedSpec, program: Program, transparent: Iterable[Formula]) -> Program:
    positive = {column.name for column in spec.columns if column.domain == "positive"}
    return stabilise(
        program,
        [formula.name for formula in transparent],
        task=spec.task,
        positive=lambda node: isinstance(node, Read) and node.array in positive,
    )


class Derivation:
    """The programs of one spec, each derived when first asked for.

    With `stable`, they are what kernels compute; without, they keep the author's own form.
    """

    def __init__(self, spec: WeightedSpec, *, stable: bool) -> None:
        self.spec = spec
        self.stable = stable
        self.weights: Variables = {w.name: formula_indices(w) for w in spec.weights}
        self.scores: Variables = {"g": formula_indices(spec.formulas["g"])}
        self.structure = structure_of(spec)
        formulas = (predictor.formula for predictor in self.structure.predictors)
        self.predictors: Variables = {f.name: formula_indices(f) for f in formulas}

    def _program(self, spec: WeightedSpec, given: Collection[str] = ()) -> Program:
        later: list[Formula] = [*spec.criterion, *prediction_formulas(spec)]
        earlier = [formula for formula in spec.discriminant if formula.name not in given]
        program = lower([*earlier, *later], spec.learned | set(given))
        if not self.stable:
            return program
        program = merged_sums(program, dependents(program, spec.row_inputs | set(given)))
        return stable_program(
            spec, program, [*earlier, *later] if self.structure.link == "other" else later
        )

    @cached_property
    def values(self) -> Program:
        """All of the spec's formulas."""
        return self._program(self.spec)

    def gradient_of(self, output: str) -> Program:
        """`output`, then `∇w` for each weight."""
        return [*needed_for(self.values, [output]), *reverse(self.values, output, self.weights)]

    def gradient_of_sum(self, *, with_penalty: bool) -> Program:
        """`#term`, which is one sample's weighted term of J, then its `∇w` for each weight."""
        cost = WEIGHT * Read("loss")
        if with_penalty and "penalty" in self.spec.formulas:
            cost += SHARE * Read("penalty")
        values = needed_for([*self.values, Statement("#term", (), cost)], ["#term"])
        return [*values, *reverse(values, "#term", self.weights)]

    @cached_property
    def loss_gradient(self) -> Program:
        return self.gradient_of("loss")

    @cached_property
    def loss_hessian(self) -> Program:
        """Adds `~∇w`, the Hessian times the direction `~w`, for each weight where it is not 0."""
        return [*self.loss_gradient, *forward(self.loss_gradient, self.weights)]

    @cached_property
    def penalty_gradient(self) -> Program:
        return self.gradient_of("penalty") if "penalty" in self.spec.formulas else []

    @cached_property
    def penalty_hessian(self) -> Program:
        return [*self.penalty_gradient, *forward(self.penalty_gradient, self.weights)]

    @cached_property
    def loss_of_predictors(self) -> Program | None:
        """`loss`, and `∇p` and `~∇p` for each given predictor p; None if there is no such form."""
        split = self.structure.split
        if self.spec.grouped:
            return None
        if split is None or not (split is self.spec or self.structure.in_place or self.design):
            return None
        plain_scores = any(s.name == "g" for s in needed_for(self.values, ["loss"]))
        as_stated = split is self.spec and plain_scores and self.linear
        values = self.values if as_stated else self._program(split, self.predictors)
        values = needed_for(values, ["loss"], given=self.predictors)
        gradient = [*values, *reverse(values, "loss", self.predictors)]
        return [*gradient, *forward(gradient, self.predictors)]

    @cached_property
    def linear(self) -> bool:
        """Whether the scores are affine in the weights."""
        return is_affine(needed_for(self.values, ["g"]), self.weights)

    @cached_property
    def class_blocks(self) -> bool:
        """Whether each class's score is the same formula of that class's own weights alone."""
        g, names = self.spec.formulas["g"], {weight.name for weight in self.spec.weights}
        # One class is had by setting n_classes to 1, on which nothing else may then depend.
        spec = self.spec
        if not g.indices or spec.computed or any(formula.axes for formula in spec.fixed):
            return False
        if any(
            isinstance(node, Size) for body in (g.body, *spec.sizes.values()) for node in walk(body)
        ):
            return False
        (letter,) = g.indices
        uses = [node for node in walk(g.body) if isinstance(node, Name)]
        return (
            all(
                node.subscripts[:1] == (letter,) and letter not in node.subscripts[1:]
                if node.name in names
                else node.name not in self.spec.learned
                and letter not in (node.name, *node.subscripts)
                for node in uses
            )
            and names == {node.name for node in uses} & names
        )

    @cached_property
    def design(self) -> Program | None:
        """`∇w` of the score: the row of Y in H = YᵀDY, or in Gauss and Newton's approximation.

        None where Y is X itself, or H has no such form.
        """
        if self.structure.split is None or self.structure.in_place or self.spec.grouped:
            return None
        if not self.linear and (self.spec.task != "regression" or self.spec.per_class):
            return None
        if self.spec.per_class and not self.class_blocks:
            return None
        return needed_for(self.gradient_of("g"), map(gradient_name, self.weights))

    @cached_property
    def rule(self) -> RuleProgram | None:
        return lower_rule(self.spec, self.spec.rule) if self.spec.rule else None

    def is_zero(self, program: Program) -> bool:
        """Whether a gradient program's result is 0 everywhere."""
        names = set(map(gradient_name, self.weights))
        return all(statement.body == 0 for statement in program if statement.name in names)

    def has_curvature(self, program: Program) -> bool:
        """Whether a Hessian program's result can be other than 0."""
        names = {tangent_name(gradient_name(weight)) for weight in self.weights}
        return any(statement.name in names for statement in program)

    def check_trainable(self) -> None:
        """Refuse a spec whose update needs a derivative that its criterion does not have."""
        spec, loss = self.spec, self.spec.formulas["loss"]
        if spec.coupled or spec.variant.endswith("lagrangian"):
            return
        needs_gradient = self.rule is None or GRAD.array in self.rule.inputs
        if needs_gradient and self.is_zero(self.loss_gradient):
            raise loss.body.at.error(
                "the gradient of this loss is zero everywhere, so no step would move the weights",
                "It is flat between jumps, like a count of errors. Use a loss with a slope, such "
                "as `max(0, -z*g)`, or state a rule that needs no `grad`.",
            )
        curved = (self.has_curvature(p) for p in (self.loss_hessian, self.penalty_hessian))
        if spec.rule and "H" in spec.rule.reads and not any(curved):
            raise loss.body.at.error(
                "the update rule needs the Hessian, and this criterion's H is zero everywhere",
                "The criterion is linear between its kinks. Use `gradient-descent` or "
                "`update: auto`, or a loss with curvature, such as this one squared.",
            )


def is_affine(program: Program, variables: Variables) -> bool:
    active = dependents(program, variables)
    return all(_is_affine(statement, active) for statement in program if statement.name in active)


def _is_affine(statement: Statement, active: set[str]) -> bool:
    body = statement.body
    switches = [case.args[0] for case in body.atoms(Where)] + [*body.atoms(Abs, Sign)]
    slopes = [partial(body, read) for read in reads(body) if read.array in active]
    return statement.reducer == "sum" and not arrays(sp.Tuple(*switches, *slopes)) & active
