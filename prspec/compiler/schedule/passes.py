"""The kernels that pass over samples without changing the weights, and those of the penalty."""

from collections.abc import Iterator, Sequence

import sympy as sp

from prspec.compiler.derive.differentiate import forward, gradient_name, tangent_name
from prspec.compiler.ir.program import Program, Statement, inputs_of, needed_for
from prspec.compiler.ir.symbols import SHARE, Index, Read
from prspec.compiler.schedule.kernel import Context, Kernel
from prspec.language.predictions import prediction_outputs

_DATA = ("X", "target", "sample_weight", "rows", "weights", "constants", "sizes", "scale")


def _start(context: Context, sparse: bool) -> Kernel:
    kernel = Kernel(context, sparse=sparse, blocked=not sparse)
    kernel.view("weights")
    return kernel


def _split_invariant(kernel: Kernel, program: Program) -> list[Statement]:
    """Compute, here, what is the same for all samples; return the rest."""
    prepared = kernel.prepare(program)
    kernel.compute([statement for statement in prepared if not kernel.varies(statement)])
    return [statement for statement in prepared if kernel.varies(statement)]


def _add_results(kernel: Kernel, results: Program) -> None:
    """Add each result, summed over the samples, to the array of the same name."""
    for original, statement in zip(results, kernel.prepare(results), strict=True):
        if statement.body != 0:
            kernel.code.comment(kernel.describe(original))
            summed = (*statement.reduced, *kernel.sample_axis)
            kernel.add_up(original.target, original.indices, summed, statement.body)


def _separate(program: Program, names: Sequence[str], *also: str) -> tuple[Program, Program]:
    """What the named results need, and the results themselves."""
    program = needed_for(program, [*names, *also])
    return [s for s in program if s.name not in names], [s for s in program if s.name in names]


def _outputs(context: Context, program: Program, names: Sequence[str], sparse: bool) -> Kernel:
    kernel = _start(context, sparse)
    program = needed_for(program, names)
    varying = _split_invariant(kernel, program)
    kernel.code.add("reach = 0")
    with kernel.samples():
        kernel.compute(varying)
        kernel.code.add("")
        kernel.watch(program)
        by_name = {statement.name: statement for statement in program}
        for offset, name in enumerate(names):
            kernel.output("out", by_name[name], offset)
    kernel.code.add("return from_bits(reach)")
    return kernel


def scores(context: Context, sparse: bool) -> str:
    return _outputs(context, context.derivation.values, ["g"], sparse).finish(
        "scores",
        ("X", "target", "rows", "weights", "constants", "sizes", "out"),
        "Write g for each of `rows` to a column of `out`. Returns the reach.",
    )


def predictions(context: Context, sparse: bool) -> str:
    spec = context.derivation.spec
    names = [formula.name for formula in prediction_outputs(spec)]
    what = "the predicted value" if spec.task == "regression" else "each class's log probability"
    return _outputs(context, context.derivation.values, names, sparse).finish(
        "predictions",
        ("X", "target", "rows", "weights", "constants", "sizes", "out"),
        f"Write {what} for each of `rows` to a column of `out`. Returns the reach.",
    )


def sample_values(context: Context, values: Sequence[Read]) -> str:
    derivation = context.derivation
    assert derivation.rule is not None
    copies = [Statement(f"#seen{place}", (), read) for place, read in enumerate(values)]
    program = [*derivation.values, *derivation.rule.statements, *copies]
    return _outputs(context, program, [copy.name for copy in copies], False).finish(
        "sample_values",
        ("X", "target", "rows", "weights", "constants", "sizes", "out"),
        "Write what `rule` needs to know of each of `rows` to a column of `out`.",
    )


def loss_gradient(context: Context, sparse: bool) -> str:
    kernel = _start(context, sparse)
    kernel.view("gradient", "∇")
    program = context.derivation.gradient_of_sum(with_penalty=False)
    program, results = _separate(program, [*map(gradient_name, kernel.weights)], "#term")
    varying = _split_invariant(kernel, program)
    # Derivatives that can share the loss's own loop stay with it, and share its exponentials.
    split = next(place for place, s in enumerate(varying) if s.name == "#term") + 1
    while split < len(varying) and not varying[split].reduced:
        if varying[split].indices != kernel.sample_axis:
            break
        split += 1
    kernel.code.add("cost, reach = 0.0, 0")
    with kernel.samples():
        kernel.compute(varying[:split])
        kernel.code.add("")
        kernel.add_up(Read("@cost"), (), kernel.sample_axis, kernel.per_sample(Read("#term")))
        kernel.watch(program)
        with kernel.code.block("if not with_gradient"):
            kernel.code.add("continue")
        kernel.compute(varying[split:])
        _add_results(kernel, results)
    kernel.code.add("return cost, from_bits(reach)")
    return kernel.finish(
        "loss_gradient",
        (*_DATA, "with_gradient", "gradient"),
        "Sum the weighted loss over `rows`, times `scale`, and add its gradient to `gradient`.\n\n"
        "Returns the sum and the reach.",
    )


def hessian_product(context: Context, sparse: bool) -> str:
    kernel = _start(context, sparse)
    kernel.view("direction", "~")
    kernel.view("product", "~∇")
    gradient = context.derivation.gradient_of_sum(with_penalty=False)
    names = [tangent_name(gradient_name(weight)) for weight in kernel.weights]
    program, results = _separate([*gradient, *forward(gradient, kernel.weights)], names)
    varying = _split_invariant(kernel, program)
    with kernel.samples():
        kernel.compute(varying)
        _add_results(kernel, results)
    return kernel.finish(
        "hessian_product",
        (*_DATA, "direction", "product"),
        "Add to `product` the Hessian of `loss_gradient`'s sum, times `direction`.\n\n"
        "Δ marks the rate at which a value changes as the weights move along `direction`.",
    )


def _of_penalty(
    context: Context, views: dict[str, str], program: Program, names: Sequence[str], *also: str
) -> Kernel:
    kernel = Kernel(context)
    for flat, prefix in {"weights": "", **views}.items():
        kernel.view(flat, prefix)
    program, results = _separate(program, names, *also)
    kernel.compute(kernel.prepare(program))
    _add_results(kernel, [s.with_body(SHARE * s.body) for s in results])
    return kernel


def penalty_gradient(context: Context) -> str:
    derivation = context.derivation
    names = [*map(gradient_name, derivation.weights)]
    kernel = _of_penalty(context, {"gradient": "∇"}, derivation.penalty_gradient, names, "penalty")
    kernel.code.add(f"return {kernel.print(Read('penalty'))}")
    return kernel.finish(
        "penalty_gradient",
        ("weights", "constants", "sizes", kernel.names(SHARE.array), "gradient"),
        "Add the penalty's gradient, times the share, to `gradient`. Returns the whole penalty.",
    )


def penalty_product(context: Context) -> str:
    derivation = context.derivation
    names = [tangent_name(gradient_name(weight)) for weight in derivation.weights]
    views = {"direction": "~", "product": "~∇"}
    kernel = _of_penalty(context, views, derivation.penalty_hessian, names)
    return kernel.finish(
        "penalty_product",
        ("weights", "constants", "sizes", kernel.names(SHARE.array), "direction", "product"),
        "Add the penalty's Hessian times `direction`, times the share, to `product`.",
    )


def design(context: Context, program: Program) -> str:
    kernel = Kernel(context)
    kernel.view("weights")
    names = [*map(gradient_name, kernel.weights)]
    program, results = _separate(program, names)
    kernel.boxed.update(names)
    kernel.used_arrays.update(names)
    kernel.code.add("Y = borrowed(Y)")
    with kernel.samples():
        kernel.code.add(kernel.unpacking("Y[position]", names))
        kernel.compute(kernel.prepare(program))
        kernel.assign(kernel.prepare(results))
    of_class = " Called with n_classes = 1, for one class's weights." * bool(
        context.derivation.scores["g"]
    )
    return kernel.finish(
        "design",
        ("X", "target", "rows", "weights", "constants", "sizes", "Y"),
        "Write the gradient of g for each of `rows` to a row of Y, so that H = YᵀDY.\n\n"
        f"Here J stands for g.{of_class}",
    )


def loss_terms(context: Context, program: Program) -> str:
    kernel, predictors = Kernel(context, blocked=True), context.derivation.predictors
    slopes = [*map(gradient_name, predictors)]
    curvatures = [*map(tangent_name, slopes)]
    program = needed_for(program, ["loss", *slopes, *curvatures])
    by_name = {statement.name: statement for statement in program}
    for name, axes in zip(curvatures, predictors.values(), strict=True):
        by_name.setdefault(name, Statement(name, axes, sp.S.Zero))
    program = [*by_name.values()]

    def each_predictor() -> Iterator[tuple[str, tuple[Index, ...], sp.Expr]]:
        """With its first row in the arrays, where they lie one below the other."""
        offset, step = sp.S.Zero, "="
        for place, (name, axes) in enumerate(predictors.items(), 1):
            yield name, axes, offset
            if place < len(predictors):
                kernel.code.add(f"offset {step} {kernel.size(axes[0].size) if axes else 1}")
                offset, step = Read("@offset"), "+="

    kernel.mark_varying([*predictors, *map(tangent_name, predictors)])
    varying = _split_invariant(kernel, program)
    with kernel.samples():
        for name, axes, offset in each_predictor():
            for read, array in ((name, "@predictors"), (tangent_name(name), "@direction")):
                if read in inputs_of(program):
                    (statement,) = kernel.prepare([Statement(read, axes, Read(read, *axes))])
                    kernel.allocate(read, statement.indices)
                    source = Read(array, sp.Add(*axes, offset), kernel.position)
                    kernel.store(statement.indices, [(statement.target, source)])
        kernel.compute(varying)
        kernel.code.add("")
        kernel.output("loss_out", by_name["loss"])
        for name, _, offset in each_predictor():
            kernel.output("slope", by_name[gradient_name(name)], offset)
            kernel.output("curvature", by_name[tangent_name(gradient_name(name))], offset)
    return kernel.finish(
        "loss_terms",
        (
            *("X", "target", "rows", "constants", "sizes", "predictors", "direction"),
            *("loss_out", "slope", "curvature"),
        ),
        "For given predictors: each loss, its slope, and its curvature times `direction`.\n\n"
        "The last five arrays have a column for each of `rows`.",
    )
