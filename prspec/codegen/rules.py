"""A rule on the flat vector of weights: compiled for mini-batches, and in NumPy otherwise."""

from collections.abc import Sequence

import sympy as sp

from prspec.codegen import text
from prspec.codegen.kernel import Context, Kernel
from prspec.codegen.printer import Printer
from prspec.codegen.vectors import LAG, Space, VectorWriter, outliving
from prspec.ir.rule import GRAD, A, Assignment, K, RuleProgram, Y
from prspec.ir.symbols import Index, Read, reads
from prspec.spec import Rule
from prspec.spec.syntax import Name, unparse, walk

STEP_PARAMETERS = (
    *("X", "target", "sample_weight", "rows", "weights", "state", "constants", "sizes", "scale"),
)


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
    sources = {A: "weights", GRAD: "gradient"}
    sources |= {vector: f"state[{place}]" for place, vector in enumerate(lasting)}
    sources |= dict.fromkeys(scratch, "np.empty(len(weights))")
    space = Space((index,), lambda vector: Read(vector.array, index))
    kernel.code.comment(*rule_comments(settings))
    kernel.code.add("changed = False")
    kernel.compute(kernel.prepare(rule.statements))
    stored = [vector for vector in sources if vector != LAG]
    VectorWriter(kernel, [space], stored, averaged=settings.keep == "average").write(rule.steps)
    kernel.code.add("return changed")
    kernel.allocations["@n_weights"] = "n_weights = len(weights)"
    for vector, source in sources.items():
        if vector.array in kernel.used_arrays:
            kernel.allocations[vector.array] = f"{kernel.names(vector.array)} = {source}"
    return kernel.finish(
        "rule",
        ("weights", "state", "gradient", "constants", "sizes", kernel.names(K.array), "seen"),
        "One step, in place. Returns whether it changed the weights.",
    )


def mini_batch_steps(context: Context, sparse: bool) -> str:
    spec, code = context.derivation.spec, text.Code()
    k, suffix = context.names(K.array), "_sparse" * sparse
    code.add("gradient = np.empty(len(weights))", "updates, cost, reach = 0, 0.0, 0.0")
    with code.block("for first in range(0, len(rows), batch_size)"):
        code.add("batch = rows[first : first + batch_size]")
        with code.block("for position in range(len(gradient))"):
            code.add("gradient[position] = 0.0")
        per_row = "scale / len(batch)" if spec.reduce == "mean" else "scale"
        code.add(
            f"total, far = loss_gradient{suffix}(",
            "    X, target, sample_weight, batch, weights, constants, sizes,",
            f"    {per_row}, np.bool_(True), gradient,  # a literal would compile it again",
            ")",
        )
        with code.block("if not far <= limit"):
            code.add(f"return first, {k}, updates, cost, far")
        code.add(
            "reach = max(reach, far)", "cost += total" + " * len(batch)" * (spec.reduce == "mean")
        )
        if "penalty" in spec.formulas:
            share = "1.0"
            if spec.reduce == "sum":
                code.add("mass = 0.0")
                row = "row // (sizes[2] - 1)" if context.pairs else "row"
                with code.block("for row in batch"):
                    code.add(f"mass += sample_weight[{row}] if len(sample_weight) else 1.0")
                share = f"mass / constants[{len(spec.constants)}]"
            code.add(f"penalty_gradient(weights, constants, sizes, {share}, gradient)")
        code.add(
            f"{k} += 1.0",
            f"updates += rule(weights, state, gradient, constants, sizes, {k}, seen)",
            "seen += 1.0",
        )
    code.add(f"return len(rows), {k}, updates, cost, reach")
    return text.function(
        "kernel",
        f"steps{suffix}",
        (*STEP_PARAMETERS, k, "seen", "limit", "batch_size"),
        "Run the rule on `rows`, a batch at a time, changing `weights` and `state` in place.\n\n"
        "Returns the rows taken, k, the steps that changed the weights, the sum of the losses\n"
        "met on the way, and the reach. It stops early if the reach passes `limit`.",
        code.lines,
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
        parameters = ("weights", "state", "gradient", "constants", "sizes", kernel.names(K.array))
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
