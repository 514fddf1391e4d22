"""A rule on the flat vector of weights: compiled for mini-batches, and in NumPy otherwise."""

from collections.abc import Sequence
from dataclasses import replace

import sympy as sp

from prspec.compiler.derive.weighted import Derivation
from prspec.compiler.ir import tree
from prspec.compiler.ir.rule import GRAD, A, Assignment, K, RuleProgram, Y
from prspec.compiler.ir.symbols import Index, Read, reads, size_named
from prspec.compiler.ir.tree import Expression, Function, Return, Span, Variable, call
from prspec.compiler.schedule import variables as v
from prspec.compiler.schedule.kernel import Kernel
from prspec.compiler.schedule.vectors import LAG, Space, VectorWriter, outliving
from prspec.kernels.interface import constant_names
from prspec.language import Rule
from prspec.language.syntax import Name, unparse, walk

_PARAMETERS = (v.weights, v.state, v.gradient, v.constants, v.sizes)
_HESSIAN, _SAMPLE = Variable("hessian", rank=2), Variable("sample", rank=1)


def stored_vectors(rule: RuleProgram, settings: Rule) -> list[Read]:
    """The rows of a compiled rule's `state`."""
    return [*rule.state, LAG] if settings.keep == "average" else [*rule.state]


def rule_comments(settings: Rule) -> list[str]:
    when = [f"if {unparse(settings.when)}:"] if settings.when else []
    return [*when, *(f"{line.name} ← {unparse(line.body)}" for line in settings.lines)]


def _parts(derivation: Derivation) -> tuple[RuleProgram, Rule]:
    rule, settings = derivation.rule, derivation.spec.rule
    assert rule is not None and settings is not None
    return rule, settings


def compiled_rule(derivation: Derivation) -> Function:
    (rule, settings), kernel = _parts(derivation), Kernel(derivation)
    index, lasting = Index("#p", "n_weights"), stored_vectors(rule, settings)
    scratch = [vector for vector in outliving(rule.steps) if vector not in (A, *lasting)]
    part, count = Span(v.start, v.stop), kernel.size(index.size)
    sources: dict[Read, Expression] = {A: v.weights[part], GRAD: v.gradient[part]}
    sources |= {vector: v.state[place, part] for place, vector in enumerate(lasting)}
    sources |= dict.fromkeys(scratch, tree.NewArray((count,)))
    kernel.bindings[count] = v.stop - v.start
    kernel.bindings |= {kernel.variable(u.array, 1): source for u, source in sources.items()}
    space = Space((index,), lambda vector: Read(vector.array, index))
    kernel.code.paragraph(*rule_comments(settings))
    kernel.code.assign(v.changed, False)
    kernel.compute(kernel.prepare(rule.statements))
    stored = [vector for vector in sources if vector != LAG]
    VectorWriter(kernel, [space], stored, averaged=settings.keep == "average").write(rule.steps)
    kernel.code.add(Return(v.changed))
    return kernel.finish(
        "rule",
        (*_PARAMETERS, kernel.variable(K.array), v.seen, v.start, v.stop),
        "One step, in place, for the weights from `start` to `stop`. Returns whether any changed.",
    )


def mini_batch_steps(derivation: Derivation, gradient: Function) -> tree.Definition:
    """`gradient` is `loss_gradient`, for dense rows or for sparse ones."""
    spec = derivation.spec
    penalty = "penalty_gradient" if "penalty" in spec.formulas else "no_penalty"
    functions = map(tree.Reference, (gradient.name, penalty, "rule"))
    needs_all_weights = any(step.kind == "total" for step in _parts(derivation)[0].steps)
    options = spec.reduce == "mean", Kernel(derivation).pairs, needs_all_weights
    return tree.Definition(
        gradient.name.replace("loss_gradient", "steps"),
        "For each mini-batch: J's gradient, then `rule`. Then come mean, pairs, whole, n_at.",
        call("mini_batch_steps", *functions, *options, constant_names(spec).index("n")),
        gradient.watched,
    )


def sample_reads(derivation: Derivation) -> list[Read]:
    """What a NumPy rule reads that only a kernel can compute."""
    rule, settings = _parts(derivation)
    if rule.inputs & {Y.array}:
        node = next(n for line in settings.lines for n in walk(line.body) if n == Name("y"))
        raise node.at.error("a rule that uses `H` cannot use `y`", "State it with `grad`.")
    bodies = [step.body for step in rule.steps]
    if rule.when:
        bodies += [rule.when.condition, *(step.body for step in rule.when.setup)]
    fixed = {*derivation.spec.constants, "n", "label"}
    fixed |= {formula.name for formula in derivation.spec.fixed if not formula.axes}
    own = [r for r in reads(sp.Tuple(*bodies)) if not (r.array in fixed or size_named(r))]
    return [read for read in own if not read.array.startswith("!") or "rule#" in read.array]


class _VectorFunction(Kernel):
    """A function in which whole vectors are the operands."""

    def __init__(self, derivation: Derivation, observed: Sequence[Read] = ()) -> None:
        super().__init__(derivation, single=False)
        self._rule = rule = _parts(derivation)[0]
        self._observed = {read: self.read(_SAMPLE, place) for place, read in enumerate(observed)}
        vectors = {
            vector: self.variable(vector.array, 1) for vector in sorted(rule.vectors, key=str)
        }
        self.bindings |= {vectors[A]: v.weights, vectors[GRAD]: v.gradient}
        self.bindings |= {vectors[u]: v.state[place] for place, u in enumerate(rule.state)}

    def value(self, expression: sp.Basic) -> Expression:
        return self.lower(expression.xreplace(self._observed))

    def take(self, steps: Sequence[Assignment]) -> None:
        for step in steps:
            target, value = self.element(step.target), self.value(step.body)
            if step.kind in ("@", "solve"):
                value = call("times" if step.kind == "@" else "solve", _HESSIAN, value)
            elif step.kind == "total":
                value = call("sum", value)
            if step.target in (A, *self._rule.state):
                target = target[Span()]
            elif step.kind == "vector" and isinstance(step.body, Read):
                value = call("copy", value)
            self.code.assign(target, value)

    def named(self, name: str, doc: str, *more: Variable) -> Function:
        parameters = *_PARAMETERS, self.variable(K.array), _HESSIAN, *more
        return replace(self.finish(name, parameters, doc), arithmetic="vectors")


def vector_rule(derivation: Derivation) -> Function:
    rule, settings = _parts(derivation)
    function = _VectorFunction(derivation, sample_reads(derivation))
    code = function.code
    code.paragraph(*rule_comments(settings))
    if rule.when:
        function.take(rule.when.setup)
        with code.when(tree.negation(function.value(rule.when.condition))):
            code.add(Return(tree.Constant(False)))
    function.take(rule.steps)
    code.add(Return(tree.Constant(True)))
    doc = "One step, in place, with the Hessian at its start. Returns whether the rule ran."
    return function.named("rule", doc, _SAMPLE)


def should_stop(derivation: Derivation) -> Function:
    (rule, settings), function = _parts(derivation), _VectorFunction(derivation)
    assert rule.stop is not None and settings.stop is not None
    function.code.paragraph(unparse(settings.stop))
    function.take(rule.stop.setup)
    function.code.add(Return(function.value(rule.stop.condition)))
    return function.named("should_stop", "The spec's own test of convergence.")
