"""A rule on the flat vector of weights: compiled for mini-batches, and in NumPy otherwise."""

from collections.abc import Sequence

import sympy as sp

from prspec.compiler.ir.rule import GRAD, A, Assignment, K, RuleProgram, Y
from prspec.compiler.ir.symbols import Index, Read, reads
from prspec.compiler.schedule.kernel import Context, Kernel
from prspec.compiler.schedule.printer import Printer
from prspec.compiler.schedule.vectors import LAG, Space, VectorWriter, outliving
from prspec.language import Rule
from prspec.language.syntax import Name, unparse, walk

STEP_PARAMETERS = (
    *("X", "target", "sample_weight", "rows", "weights", "state", "constants", "sizes", "scale"),
)
_RULE_PARAMETERS = ("weights", "state", "gradient", "constants", "sizes")


def stored_vectors(rule: RuleProgram, settings: Rule) -> list[Read]:
    """The rows of a compiled rule's `state`."""
    return [*rule.state, *[LAG] * (settings.keep == "average")]


def rule_comments(settings: Rule) -> list[str]:
    when = [f"if {unparse(settings.when)}:"] if settings.when else []
    return [*when, *(f"{line.name} ← {unparse(line.body)}" for line in settings.lines)]


def _parts(context: Context) -> tuple[RuleProgram, Rule]:
    rule, settings = context.derivation.rule, context.derivation.spec.rule
    assert rule is not None and settings is not None
    return rule, settings


def compiled_rule(context: Context) -> str:
    (rule, settings), kernel = _parts(context), Kernel(context)
    index, lasting = Index("#p", "n_weights"), stored_vectors(rule, settings)
    scratch = [vector for vector in outliving(rule.steps) if vector not in (A, *lasting)]
    sources = {A: "weights[start:stop]", GRAD: "gradient[start:stop]"}
    sources |= {vector: f"state[{place}, start:stop]" for place, vector in enumerate(lasting)}
    sources |= dict.fromkeys(scratch, "np.empty(n_weights)")
    space = Space((index,), lambda vector: Read(vector.array, index))
    kernel.code.comment(*rule_comments(settings))
    kernel.code.add("changed = False")
    kernel.compute(kernel.prepare(rule.statements))
    stored = [vector for vector in sources if vector != LAG]
    VectorWriter(kernel, [space], stored, averaged=settings.keep == "average").write(rule.steps)
    kernel.code.add("return changed")
    kernel.allocations["@n_weights"] = "n_weights = stop - start"
    for vector, source in sources.items():
        if vector.array in kernel.used_arrays:
            kernel.allocations[vector.array] = f"{kernel.names(vector.array)} = {source}"
    return kernel.finish(
        "rule",
        (*_RULE_PARAMETERS, kernel.names(K.array), "seen", "start", "stop"),
        "One step, in place, for the weights from `start` to `stop`. Returns whether any changed.",
    )


def sample_reads(context: Context) -> list[Read]:
    """What a NumPy rule reads that only a kernel can compute."""
    rule, settings = _parts(context)
    if rule.inputs & {Y.array}:
        node = next(n for line in settings.lines for n in walk(line.body) if n == Name("y"))
        raise node.at.error("a rule that uses `H` cannot use `y`", "State it with `grad`.")
    bodies = [step.body for step in rule.steps]
    if rule.when:
        bodies += [rule.when.condition, *(step.body for step in rule.when.setup)]
    fixed = {*context.derivation.spec.constants, "n", "d", "label"}
    own = [read for read in reads(sp.Tuple(*bodies)) if read.array not in fixed]
    return [read for read in own if not read.array.startswith("!") or "rule#" in read.array]


class _ArrayFunction:
    """A function in which each vector is a NumPy array."""

    def __init__(self, context: Context, observed: Sequence[Read] = ()) -> None:
        self.kernel = kernel = Kernel(context)
        self._rule = _parts(context)[0]
        self._observed = {read: Read(f"@sample[{place}]") for place, read in enumerate(observed)}
        self._printer = Printer(kernel.element, arrays=True)

    def print(self, expression: sp.Basic) -> str:
        return self._printer(expression.xreplace(self._observed))

    def write(self, steps: Sequence[Assignment]) -> None:
        forms = {"total": "np.sum({})", "@": "hessian.times({})", "solve": "hessian.solve({})"}
        for step in steps:
            value = forms.get(step.kind, "{}").format(self.print(step.body))
            if step.target in (A, *self._rule.state):
                self.kernel.code.add(f"{self.kernel.element(step.target)}[:] = {value}")
            else:
                copy = ".copy()" * (step.kind == "vector" and isinstance(step.body, Read))
                self.kernel.code.add(f"{self.kernel.element(step.target)} = {value}{copy}")

    def finish(self, name: str, doc: str, *more: str) -> str:
        kernel = self.kernel
        sources = {A: "weights", GRAD: "gradient"}
        sources |= {vector: f"state[{place}]" for place, vector in enumerate(self._rule.state)}
        for vector, source in sources.items():
            if vector.array in kernel.used_arrays:
                kernel.allocations[vector.array] = f"{kernel.names(vector.array)} = {source}"
        parameters = (*_RULE_PARAMETERS, kernel.names(K.array))
        return kernel.finish(name, (*parameters, "hessian", *more), doc, compiled=False)


def array_rule(context: Context) -> str:
    rule, settings = _parts(context)
    function = _ArrayFunction(context, sample_reads(context))
    code = function.kernel.code
    code.comment(*rule_comments(settings))
    if rule.when:
        function.write(rule.when.setup)
        with code.block(f"if not ({function.print(rule.when.condition)})"):
            code.add("return False")
    function.write(rule.steps)
    code.add("return True")
    doc = "One step, in place, with the Hessian at its start. Returns whether the rule ran."
    return function.finish("rule", doc, "sample")


def should_stop(context: Context) -> str:
    (rule, settings), function = _parts(context), _ArrayFunction(context)
    assert rule.stop is not None and settings.stop is not None
    function.kernel.code.comment(unparse(settings.stop))
    function.write(rule.stop.setup)
    function.kernel.code.add(f"return {function.print(rule.stop.condition)}")
    return function.finish("should_stop", "The spec's own test of convergence.")
