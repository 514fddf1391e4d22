"""The module for a spec with weights."""

from collections.abc import Callable, Iterator
from dataclasses import asdict

from prspec.compiler.derive.properties import prove
from prspec.compiler.derive.weighted import Derivation
from prspec.compiler.explain.weighted import update_lines
from prspec.compiler.schedule import layout, passes, rules, text
from prspec.compiler.schedule.batches import mini_batch_steps
from prspec.compiler.schedule.kernel import Context
from prspec.compiler.schedule.nests import NotSparse
from prspec.compiler.schedule.online import single_sample_steps
from prspec.language import WeightedSpec
from prspec.language.syntax import unparse


def generate(spec: WeightedSpec) -> str:
    derivation = Derivation(spec, stable=True)
    derivation.check_trainable()
    context = Context(derivation)
    tables: dict[str, object] = {"FACTS": asdict(prove(derivation))}
    if spec.rule and not spec.rule.compiled and (observed := rules.sample_reads(context)):
        tables["SAMPLE_VALUES"] = len(observed)
    functions = list(_functions(context))
    return text.module(spec, _header(spec), tables | {"REACH": context.reaches}, functions)


def _header(spec: WeightedSpec) -> Iterator[str]:
    for formula in spec.formulas.values():
        yield f"    {unparse(formula.head)} = {unparse(formula.body)}"
    yield f"    J = {spec.reduce} of the loss" + " + penalty" * ("penalty" in spec.formulas)
    if not spec.variant:
        yield from (f"    {line}" for line in update_lines(spec))
    constants = [f"{name} (default {value:g})" for name, value in spec.constants.items()]
    target = {
        "binary": "z, which is +1 or -1",
        "regression": "t",
        "multiclass": "the class's index",
    }
    yield from (
        "",
        "Arguments:",
        "    X: a sample in each row; for a sparse kernel, a CSR matrix's (data, indices, indptr).",
        f"    target: {target[spec.task]}, for each row of X, as a float.",
        "    sample_weight: one for each row of X, or empty.",
        "    rows: the rows of X to visit, in order.",
        f"    weights: {', '.join(unparse(weight.head) for weight in spec.weights)} as one vector.",
        f"    constants: {', '.join([*constants, 'n'])}.",
        f"    sizes: {', '.join(spec.size_names)}. block is the rows taken at once.",
        "",
        "A kernel's reach is the largest size that one of the values listed in REACH took.",
    )


def _functions(context: Context) -> Iterator[str]:
    derivation, spec = context.derivation, context.derivation.spec
    rule = spec.rule
    #: Each of these comes for dense rows, and for sparse ones if zeros can be skipped.
    over_rows: list[Callable[[Context, bool], str]] = [passes.scores, passes.loss_gradient]
    over_rows += [passes.predictions] * bool(spec.predict)
    over_rows += [passes.hessian_product] * derivation.has_curvature(derivation.loss_hessian)
    if rule and rule.compiled and rule.per_sample:
        over_rows.insert(0, single_sample_steps)
    elif rule and rule.compiled:
        yield rules.compiled_rule(context)
        yield mini_batch_steps(context, sparse=False)
    elif rule:
        yield rules.array_rule(context)
        if observed := rules.sample_reads(context):
            yield passes.sample_values(context, observed)
    if rule and rule.stop:
        yield rules.should_stop(context)

    yield from (write(context, False) for write in over_rows)
    if "penalty" in spec.formulas:
        yield passes.penalty_gradient(context)
        if derivation.has_curvature(derivation.penalty_hessian):
            yield passes.penalty_product(context)
    if derivation.loss_of_predictors:
        yield passes.loss_terms(context, derivation.loss_of_predictors)
    if derivation.design:
        yield passes.design(context, derivation.design)
    if not spec.features.augmented:
        yield layout.features(context)
    if [len(axes) for axes in derivation.weights.values()] != [1]:
        yield layout.unpack(context)

    for write in over_rows:
        try:
            yield write(context, True)
        except NotSparse:
            continue  # the runtime hands the dense kernel a few rows at a time
        if write is passes.loss_gradient and rule and rule.compiled and not rule.per_sample:
            yield mini_batch_steps(context, sparse=True)
