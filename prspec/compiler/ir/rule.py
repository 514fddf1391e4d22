"""An update rule as a sequence of assignments to scalars and to vectors shaped like the weights."""

from dataclasses import dataclass
from typing import Any, Literal

import sympy as sp

from prspec.compiler.ir.lower import Bound, Lowering
from prspec.compiler.ir.program import Builder, Program
from prspec.compiler.ir.symbols import Read, arrays
from prspec.language import Rule, WeightedSpec
from prspec.language.syntax import Call, Expr, Name


def own(name: str) -> Read:
    """A name of the rule's own, which may hide one of the spec's."""
    return Read(f"!{name}")


A, GRAD, K, Y = own("a"), own("grad"), own("k"), own("y")


@dataclass(frozen=True)
class Assignment:
    """`target = body`, or the sum of the body's elements, or H times it, or H's inverse times it.

    Unlike a statement's, a target may be assigned again.
    """

    target: Read
    body: sp.Expr
    kind: Literal["scalar", "vector", "total", "@", "solve"]


@dataclass(frozen=True)
class Test:
    """A condition, with the assignments that it needs."""

    setup: tuple[Assignment, ...]
    condition: sp.Basic


@dataclass(frozen=True)
class RuleProgram:
    #: Reductions over the sample's arrays, which the rule reads as scalars.
    statements: Program
    when: Test | None
    steps: tuple[Assignment, ...]
    stop: Test | None
    state: tuple[Read, ...]
    vectors: frozenset[Read]

    @property
    def inputs(self) -> set[str]:
        """What a step reads."""
        when = (*(step.body for step in self.when.setup), self.when.condition) if self.when else ()
        return arrays(*when, *(step.body for step in self.steps))


def lower_rule(spec: WeightedSpec, rule: Rule) -> RuleProgram:
    lowering = _RuleLowering(spec, rule)
    stop = lowering.test(rule.stop)
    when = lowering.test(rule.when)
    for line in rule.lines:
        lowering.assign(line.name, lowering.expression(line.body, {}))
    return RuleProgram(
        lowering.builder.statements,
        when,
        lowering.take(),
        stop,
        tuple(own(line.name) for line in rule.state),
        frozenset(lowering.vectors),
    )


class _RuleLowering(Lowering):
    def __init__(self, spec: WeightedSpec, rule: Rule) -> None:
        super().__init__(spec.learned, Builder())
        self.owner = "!rule"
        self.vectors = {A, GRAD, Y, *(own(line.name) for line in rule.state)}
        self._own = {*self.vectors, K}
        self._steps: list[Assignment] = []
        self._parts = 0

    def take(self) -> tuple[Assignment, ...]:
        steps, self._steps = self._steps, []
        return tuple(steps)

    def test(self, node: Expr | None) -> Test | None:
        if node is None:
            return None
        condition = self.expression(node, {})
        return Test(self.take(), condition)

    def assign(self, name: str, body: sp.Expr) -> None:
        target = own(name)
        if body.atoms(Read) & self.vectors:
            self.vectors.add(target)
        self._own.add(target)
        self._steps.append(
            Assignment(target, body, "vector" if target in self.vectors else "scalar")
        )

    def name(self, node: Name, bound: Bound) -> Any:
        if own(node.name) in self._own and not node.subscripts and node.name not in bound:
            return own(node.name)
        return super().name(node, bound)

    def call(self, node: Call, bound: Bound) -> Any:
        if node.function in ("@", "solve"):
            vector = self.expression(node.arguments[1], bound)
            part = self._part("Hv" if node.function == "@" else "solution")
            self.vectors.add(part)
            self._steps.append(Assignment(part, vector, "@" if node.function == "@" else "solve"))
            return part
        if node.function in ("dot", "norm"):
            vectors = [self.expression(argument, bound) for argument in node.arguments]
            part = self._part("dot" if node.function == "dot" else "squares")
            self._steps.append(Assignment(part, vectors[0] * vectors[-1], "total"))
            return part if node.function == "dot" else sp.sqrt(part)
        return super().call(node, bound)

    def _part(self, role: str) -> Read:
        self._parts += 1
        return own(f"#{role}{self._parts}")
