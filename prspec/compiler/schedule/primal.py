"""The module for a kernel with a loss: the kernel, and what a linear spec has for that loss."""

from collections.abc import Callable, Iterator
from functools import partial

import sympy as sp

from prspec.compiler.derive.differentiate import gradient_name
from prspec.compiler.derive.primal import LinearRule, linear_rule
from prspec.compiler.derive.properties.kinks import joints_in_score
from prspec.compiler.derive.weighted import Derivation
from prspec.compiler.ir import tree
from prspec.compiler.ir.program import Statement, needed_for
from prspec.compiler.ir.rule import K
from prspec.compiler.ir.symbols import WEIGHT, Index, Read, arrays
from prspec.compiler.ir.tree import Definition, Function, Module, Variable, negation, operation
from prspec.compiler.schedule import variables as v
from prspec.compiler.schedule import weighted
from prspec.compiler.schedule.kernel import Kernel
from prspec.compiler.schedule.pairwise import pair_function, pair_table
from prspec.compiler.schedule.rules import rule_comments
from prspec.language.primal import PrimalSpec
from prspec.language.syntax import unparse


def module(spec: PrimalSpec) -> Module:
    linear = weighted.module(spec.linear)
    functions: dict[str, Callable[[], Function | Definition | None]] = {
        spec.kernel.function: partial(pair_function, spec, spec.kernel),
        "loss_terms": linear.functions["loss_terms"],
    }
    tables = {"FACTS": linear.tables["FACTS"]}
    tables["PAIRWISE"] = partial(pair_table, spec.kernel)
    if spec.linear.rule:
        derivation = Derivation(spec.linear, stable=True)
        functions["coefficient_steps"] = partial(_steps, derivation, linear_rule(derivation))
    else:
        tables["JOINTS"] = partial(joints_in_score, spec.linear)
    if spec.linear.predict:
        functions |= {name: linear.functions[name] for name in ("unpack", "predictions")}
    return Module(partial(_header, spec), functions, tables)


def _header(spec: PrimalSpec) -> Iterator[str]:
    from prspec.compiler.explain.primal import update_lines

    linear = spec.linear
    for formula in (*spec.kernel.formulas, *linear.criterion, *linear.predict):
        yield f"    {unparse(formula.head)} = {unparse(formula.body)}"
    yield from (f"    {line}" for line in update_lines(spec))
    yield ""
    yield "To the functions of the loss and the prediction, x is φ(x), or any features that give g."
    yield f"`sizes` holds {', '.join(linear.size_names)}."


def _steps(derivation: Derivation, rule: LinearRule) -> Function:
    """With grad = weight·slope·(φ(x), 1) + share·ridge·(w, 0), w stays a sum over the samples."""
    assert derivation.loss_of_predictors and derivation.rule and derivation.spec.rule
    kernel, axes = Kernel(derivation), derivation.scores["g"]
    code, later = kernel.code, Index("later", "count")
    gram, sums, steps, biases = (Variable(n, rank=2) for n in ("gram", "sums", "steps", "biases"))
    bias, shrinks, ridge = Variable("bias", rank=1), Variable("shrinks", rank=1), Variable("ridge")
    score, here = sp.Add(*axes), kernel.position
    own_bias, own_step = kernel.read(bias, score), kernel.read(steps, score, here)

    share = WEIGHT / Read("n") if derivation.spec.reduce == "sum" else sp.S.One
    slope = Read(gradient_name("g"), *axes)
    shrink, step, keep = Read("#shrink"), Read("#step", *axes), Read("#keep")
    loss = derivation.loss_of_predictors
    known = {statement.name for statement in loss}
    others = [s for s in (*derivation.values, *derivation.rule.statements) if s.name not in known]
    program = [*loss, *others, Statement(keep.array, (), rule.keep)]
    program += [
        Statement(shrink.array, (), keep + rule.rate * share * kernel.read(ridge)),
        Statement(step.array, axes, rule.rate * WEIGHT * slope),
    ]
    before = needed_for(program, arrays(rule.when), given=["g"])
    after = needed_for(program, [keep.array, shrink.array, step.array], given=["g"])

    kernel.bindings[v.count] = tree.size(v.rows)
    code.assign(v.updates, 0)
    with kernel.samples():
        kernel.compute([Statement("g", axes, kernel.read(sums, score, here) + own_bias)])
        kernel.store(axes, [(kernel.read(biases, score, here), own_bias)])
        code.paragraph(*rule_comments(derivation.spec.rule))
        code.assign(kernel.element(K), 1.0, "+")
        kernel.compute(kernel.prepare(before))
        if rule.when != sp.true:
            with code.when(negation(kernel.lower(kernel.known_targets(rule.when)))):
                code.assign(kernel.element(K), 1.0, "-")
                code.add(tree.Jump("continue"))
        kernel.compute(kernel.prepare([s for s in after if s not in before]))
        code.paragraph()
        code.assign(shrinks[v.position], kernel.lower(shrink))
        code.assign(v.changed, operation(kernel.lower(shrink), "!=", 1.0))
        with kernel.nest(axes, step):
            code.assign(kernel.element(own_step), kernel.lower(step))
            code.assign(kernel.element(own_bias), kernel.lower(keep * own_bias + step))
            moves = operation(kernel.lower(step), "!=", 0.0)
            code.assign(v.changed, operation(v.changed, "or", moves))
        code.skip_if(negation(v.changed))
        code.assign(v.updates, 1, "+")
        target = kernel.read(sums, score, later)
        kernel.store(
            (*axes, later), [(target, shrink * target + step * kernel.read(gram, here, later))]
        )
    k = kernel.variable(K.array)
    code.add(tree.Return(tree.group(k, v.updates)))
    data = tree.Group((v.target, v.sample_weight, v.rows), "data")
    controls = tree.Group((v.scale, k, ridge), "controls")
    results = tree.Group((shrinks, steps, biases), "results")
    doc = (
        "Run the rule on each of `rows` in turn: w ← shrinks[p]·w + steps[c, p]·φ(x_p).\n\n"
        "`gram` is their kernel matrix. `sums`, their w·φ(x), and `bias` change in place, and\n"
        "`biases` takes the bias before each step."
    )
    parameters = data, gram, sums, bias, v.constants, v.sizes, controls, results
    return kernel.finish("coefficient_steps", parameters, doc)
