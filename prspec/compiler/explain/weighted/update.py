"""The update rule, with the gradient put in where that makes it plainer."""

from collections.abc import Iterator

import sympy as sp

from prspec.compiler.derive.cases import assume
from prspec.compiler.explain import tree
from prspec.compiler.explain.document import Block, Equation, Sentence, listing, say
from prspec.compiler.explain.tidy import tidy
from prspec.compiler.explain.weighted.gradient import Gradient, N
from prspec.compiler.ir.rule import GRAD, A, RuleProgram, Y
from prspec.compiler.ir.symbols import Read, Where
from prspec.language import Rule
from prspec.language.syntax import Call, Expr, Name, call, map_children, names_in, number, unparse

ORDERS = {
    "cyclic": "in the order of the data",
    "shuffled": "in a new random order each epoch",
    "random": "drawn at random with replacement",
}
KEPT = {
    "best": "The weights with the fewest training errors are kept.",
    "average": "The average of the weights over the steps is kept.",
}


def _implies(known: sp.Basic, test: sp.Basic) -> bool:
    inequalities = sp.Ge | sp.Gt | sp.Le | sp.Lt
    if not (isinstance(known, inequalities) and isinstance(test, inequalities)):
        return bool(known == test)
    strict_enough = "=" in test.rel_op or "=" not in known.rel_op
    return strict_enough and known.gts - known.lts == test.gts - test.lts


class Update:
    def __init__(self, gradient: Gradient, rule: Rule, program: RuleProgram) -> None:
        self._gradient, self._rule, self._program = gradient, rule, program
        self._notation = gradient.notation
        self._grad = tree.nabla(gradient.criterion)
        for statement in program.statements:
            gradient.calculus.define(statement)
        *earlier, last = program.steps
        self._substitutes = (
            rule.protocol != "mini-batch"
            and not (rule.state or rule.coupled)
            and not (program.when and program.when.setup)
            and all(step.kind == "scalar" for step in earlier)
            and last.target == A
            and last.body.has(GRAD)
            and not last.body.diff(GRAD).has(GRAD)
            and not any(part.has(GRAD) for part in last.body.atoms(sp.Function, Where))
        )

    def shown(self, node: Expr) -> Expr:
        """A formula of the rule, whose names hide the spec's."""

        def dressed(part: Expr) -> Expr:
            match part:
                case Name("grad", ()):
                    return self._grad
                case Name(name, ()) if name in (*self._rule.vectors, "y", "H"):
                    return tree.vector(name)
                case Call("dot", (u, v)):
                    return tree.transposed(dressed(u), dressed(v))
                case Call("@", (u, v)):
                    return tree.beside(dressed(u), dressed(v))
                case Call("solve", (u, v)):
                    return tree.beside(call("^", dressed(u), call("neg", number(1))), dressed(v))
            return map_children(part, dressed)

        return self._notation.shown(self._notation.as_written(dressed(node)))

    def _guarded(self, step: Expr, *conditions: Expr) -> Expr:
        tests = [self.shown(self._rule.when)] if self._rule.when else []
        tests += conditions
        return (
            call("if", step, tests[0] if len(tests) == 1 else call("and", *tests))
            if tests
            else step
        )

    def equations(self) -> list[Equation]:
        lines = self._rule.lines[:-1] if self._substitutes else self._rule.lines
        equations = [
            Equation(
                self._guarded(call("←", self.shown(line.head), self.shown(line.body))),
                *(() if self._rule.when else (line.name, unparse(line.body))),
            )
            for line in lines
        ]
        if self._substitutes:
            equations += map(self._step, self._gradient.weights)
        return equations

    def _step(self, weight: Read) -> Equation:
        gradient, notation = self._gradient, self._notation
        if self._rule.per_sample:
            share = 1 if gradient.spec.reduce == "mean" else 1 / N
            slope = gradient.of_loss[weight] + share * gradient.of_penalty[weight]
        else:
            slope = gradient.of_criterion(weight)
        values = {A: weight, GRAD: slope, Y: Read("y", *weight.subscripts)}
        change = tidy(self._program.steps[-1].body.xreplace(values) - weight)
        for case in change.atoms(Where) if self._program.when else ():
            if self._program.when and _implies(self._program.when.condition, case.args[0]):
                change = assume(change, case.args[0], True)
        letter, head = gradient.vector_index(weight, change), notation.tree(weight)
        whole = notation.tree(change, weight.subscripts, step_from=head)
        whole = call("where", self._rule.when, whole, head) if self._rule.when else whole
        conditions = []
        if isinstance(change, Where) and change.args[2] == 0:
            conditions, change = (
                [notation.shown(notation.tree(change.args[0], weight.subscripts))],
                change.args[1],
            )
        if gradient.is_deep:
            step = tree.equals(call("change", head), notation.tree(change, weight.subscripts))
        else:
            step = call("←", head, self._added(head, change, weight))
        shown = self._guarded(notation.shown(step, letter), *conditions)
        return Equation(shown, unparse(head), unparse(tree.in_spec_language(whole)))

    def _added(self, head: Expr, change: sp.Expr, weight: Read) -> Expr:
        if isinstance(change, Where):
            condition, *branches = change.args
            values = (self._added(head, branch, weight) for branch in branches)
            return call("where", self._notation.tree(condition, weight.subscripts), *values)
        return (
            head if change == 0 else self._notation.tree(change, weight.subscripts, step_from=head)
        )

    def needs(self) -> list[Equation]:
        """The equations that those of the rule refer to."""
        gradient = self._gradient
        if self._substitutes:
            return gradient.steps
        if "grad" not in self._rule.reads:
            return []
        return gradient.sample_equations()

    def blocks(self) -> Iterator[Block]:
        rule = self._rule
        yield Sentence(
            tuple(part for sentence in self._setting() for part in (" ", *sentence.parts))[1:]
        )
        yield from self.equations()
        if rule.stop:
            yield say("Training stops once {} after an epoch.", self.shown(rule.stop))
        if rule.keep in KEPT:
            yield say(KEPT[rule.keep])

    def _setting(self) -> Iterator[Sentence]:
        rule, gradient, order = self._rule, self._gradient, ORDERS[self._rule.order]
        yield say(
            {
                "batch": "Each step uses all the samples.",
                "mini-batch": f"Each step uses {rule.batch_size} samples, {order}.",
                "single-sample": f"Each step uses one sample, {order}.",
                "online": f"Each sample is used for one step, {order}.",
            }[rule.protocol]
        )
        if not self._substitutes:
            if [weight.array for weight in gradient.weights] != ["a"]:
                yield say("The vector {} holds all the weights.", tree.vector("a"))
            if "grad" in rule.reads and rule.protocol != "batch":
                yield say("Here {} is taken over the step's samples.", self._grad)
            if rule.state:
                starts = [tree.equals(self.shown(s.head), self.shown(s.body)) for s in rule.state]
                yield say(f"Arithmetic is element-wise, from {listing(len(starts))}.", *starts)
        elif gradient.is_deep:
            yield say("All deltas are computed before any weight changes.")
        elif len(gradient.weights) > 1:
            yield say("All the weights change at once.")
        if gradient.spec.coupled and rule.protocol != "batch":
            yield say("So are the means that read weights.")
        if "epoch" in rule.clock:
            yield say("{} counts the epochs, from 1.", Name("epoch"))
        if "epochs" in rule.clock:
            yield say("{} is the limit on the number of epochs.", Name("epochs"))
        if "k" in names_in(rule.when, rule.stop, *(line.body for line in rule.lines)):
            yield say("{} counts the steps on which the rule has run, from 1.", Name("k"))
