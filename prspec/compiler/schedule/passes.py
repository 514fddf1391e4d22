"""The kernels that pass over samples without changing the weights, and those of the penalty."""

from collections.abc import Iterator, Sequence

import sympy as sp

from prspec.compiler.derive.differentiate import forward, gradient_name, tangent_name
from prspec.compiler.derive.weighted import Derivation
from prspec.compiler.ir.program import (
    Program,
    Statement,
    inputs_of,
    needed_for,
    shared_exponentials,
)
from prspec.compiler.ir.symbols import SHARE, Index, Read, size_read
from prspec.compiler.ir.tree import (
    Function,
    NewArray,
    Return,
    Variable,
    call,
    group,
    negation,
    size,
)
from prspec.compiler.schedule import variables as v
from prspec.compiler.schedule.kernel import Kernel
from prspec.language.predictions import prediction_outputs

_DATA = (v.target, v.sample_weight, v.rows, v.weights, v.constants, v.sizes, v.scale)
_DIRECTION, _PRODUCT = Variable("direction", rank=1), Variable("product", rank=1)
_LARGEST = call("from_bits", v.largest)


def _start(derivation: Derivation, sparse: bool) -> Kernel:
    kernel = Kernel(derivation, sparse=sparse, blocked=not sparse)
    kernel.view(v.weights)
    return kernel


def split_invariant(kernel: Kernel, program: Program) -> list[Statement]:
    """Compute, here, what is the same for all samples; return the rest."""
    prepared = kernel.prepare(program)
    kernel.compute([statement for statement in prepared if not kernel.varies(statement)])
    return [statement for statement in prepared if kernel.varies(statement)]


def _add_results(kernel: Kernel, results: Program) -> None:
    """Add each result, summed over the samples, to the array of the same name."""
    for original, statement in zip(results, kernel.prepare(results), strict=True):
        if statement.body != 0:
            kernel.code.paragraph(kernel.describe(original))
            summed = (*statement.reduced, *kernel.sample_axis)
            kernel.add_up(original.target, original.indices, summed, statement.body)


def _separate(program: Program, names: Sequence[str], *also: str) -> tuple[Program, Program]:
    """What the named results need, and the results themselves."""
    program = needed_for(program, [*names, *also])
    return [s for s in program if s.name not in names], [s for s in program if s.name in names]


def _outputs(
    derivation: Derivation, program: Program, names: Sequence[str], sparse: bool, *heading: str
) -> Function:
    """`heading` is the function's name, and what it writes."""
    kernel = _start(derivation, sparse)
    program = needed_for(program, names)
    varying = split_invariant(kernel, program)
    kernel.code.assign(v.largest, 0)
    with kernel.samples():
        kernel.compute(varying)
        kernel.code.paragraph()
        kernel.watch(program)
        by_name = {statement.name: statement for statement in program}
        offset = sp.S.Zero
        for statement in map(by_name.__getitem__, names):
            kernel.output(v.out, statement, offset)
            offset += sp.Mul(*(size_read(index.size) for index in statement.indices))
    kernel.code.add(Return(_LARGEST))
    parameters = kernel.X, v.target, v.rows, v.weights, v.constants, v.sizes, v.out
    doc = f"Write {heading[1]} for each of `rows` to a column of `out`."
    return kernel.finish(heading[0], parameters, doc)


def scores(derivation: Derivation, sparse: bool) -> Function:
    return _outputs(derivation, derivation.values, ["g"], sparse, "scores", "g")


def predictions(derivation: Derivation, sparse: bool) -> Function:
    spec = derivation.spec
    names = [formula.name for formula in prediction_outputs(spec)]
    what = "the predicted value" if spec.task == "regression" else "each class's log probability"
    return _outputs(derivation, derivation.values, names, sparse, "predictions", what)


def sample_values(derivation: Derivation, values: Sequence[Read]) -> Function:
    assert derivation.rule is not None
    copies = [Statement(f"#seen{place}", (), read) for place, read in enumerate(values)]
    program = [*derivation.values, *derivation.rule.statements, *copies]
    names = [copy.name for copy in copies]
    return _outputs(derivation, program, names, False, "sample_values", "what `rule` reads")


def loss_gradient(derivation: Derivation, sparse: bool) -> Function:
    kernel = _start(derivation, sparse)
    kernel.view(v.gradient, "∇")
    with_gradient = Variable("with_gradient", "boolean")
    program = derivation.gradient_of_sum(with_penalty=False)
    program, results = _separate(program, [*map(gradient_name, kernel.weights)], "#term")
    varying = split_invariant(kernel, program)
    # Derivatives that can share the loss's own loop stay with it, and share its exponentials.
    split = next(place for place, s in enumerate(varying) if s.name == "#term") + 1
    while split < len(varying) and not varying[split].reduced:
        if varying[split].indices != kernel.sample_axis:
            break
        split += 1
    kernel.code.assign(group(v.cost, v.largest), group(0.0, 0))
    with kernel.samples():
        kernel.compute(varying[:split])
        kernel.code.paragraph()
        kernel.add_up(kernel.read(v.cost), (), kernel.sample_axis, kernel.per_sample(Read("#term")))
        kernel.watch(program)
        kernel.code.skip_if(negation(with_gradient))
        kernel.compute(varying[split:])
        _add_results(kernel, results)
    kernel.code.add(Return(group(v.cost, _LARGEST)))
    return kernel.finish(
        "loss_gradient",
        (kernel.X, *_DATA, with_gradient, v.gradient),
        "Sum the weighted loss over `rows`, times `scale`, and add its gradient to `gradient`.",
    )


def hessian_product(derivation: Derivation, sparse: bool) -> Function | None:
    if not derivation.has_curvature(derivation.loss_hessian):
        return None
    kernel = _start(derivation, sparse)
    kernel.view(_DIRECTION, "~")
    kernel.view(_PRODUCT, "~∇")
    gradient = derivation.gradient_of_sum(with_penalty=False)
    names = [tangent_name(gradient_name(weight)) for weight in kernel.weights]
    program, results = _separate([*gradient, *forward(gradient, kernel.weights)], names)
    varying = split_invariant(kernel, program)
    with kernel.samples():
        kernel.compute(varying)
        _add_results(kernel, results)
    return kernel.finish(
        "hessian_product",
        (kernel.X, *_DATA, _DIRECTION, _PRODUCT),
        "Add to `product` the Hessian of `loss_gradient`'s sum, times `direction`.\n\n"
        "Δ marks the rate at which a value changes as the weights move along `direction`.",
    )


def _of_penalty(
    kernel: Kernel, views: dict[Variable, str], program: Program, result: str, *also: str
) -> list[Variable]:
    """Add the arrays whose names start with `result`, times the share. Returns the parameters."""
    for flat, prefix in {v.weights: "", **views}.items():
        kernel.view(flat, prefix)
    program, results = _separate(program, [result + weight for weight in kernel.weights], *also)
    kernel.compute(kernel.prepare(program))
    _add_results(kernel, [s.with_body(SHARE * s.body) for s in results])
    return [v.weights, v.constants, v.sizes, kernel.variable(SHARE.array), *views]


def penalty_gradient(derivation: Derivation) -> Function:
    kernel, program = Kernel(derivation), derivation.penalty_gradient
    parameters = _of_penalty(kernel, {v.gradient: "∇"}, program, "∇", "penalty")
    value = kernel.variable("penalty")
    kernel.code.add(Return(value if kernel.precision == "float64" else call("real", value)))
    doc = "Add the penalty's gradient, times the share, to `gradient`. Returns the whole penalty."
    return kernel.finish("penalty_gradient", parameters, doc)


def penalty_product(derivation: Derivation) -> Function | None:
    if not derivation.has_curvature(derivation.penalty_hessian):
        return None
    kernel, views = Kernel(derivation), {_DIRECTION: "~", _PRODUCT: "~∇"}
    parameters = _of_penalty(kernel, views, derivation.penalty_hessian, "~∇")
    doc = "Add the penalty's Hessian times `direction`, times the share, to `product`."
    return kernel.finish("penalty_product", parameters, doc)


def design(derivation: Derivation) -> Function | None:
    if not (program := derivation.design):
        return None
    kernel, Y = Kernel(derivation, single=False), Variable("Y", rank=2)
    kernel.objective = "g"
    kernel.view(v.weights)
    kernel.bindings[Y] = call("borrowed", Y)
    program, results = _separate(program, [*map(gradient_name, kernel.weights)])
    with kernel.samples():
        kernel.code.assign(*kernel.parts(Y[v.position], "∇"))
        kernel.compute(kernel.prepare(program))
        kernel.assign(kernel.prepare(results))
    doc = "Write the gradient of g for each of `rows` to a row of Y, so that H = YᵀDY."
    if derivation.scores["g"]:
        doc += "\n\nCalled with n_classes = 1, for one class's weights."
    return kernel.finish("design", (v.X, v.target, v.rows, v.weights, v.constants, v.sizes, Y), doc)


def loss_terms(derivation: Derivation) -> Function | None:
    if not (program := derivation.loss_of_predictors):
        return None
    predictors = derivation.predictors
    names = "predictors", "direction", "losses", "slope", "curvature"
    given, direction, losses, slope, curvature = (Variable(name, rank=2) for name in names)
    slopes = [*map(gradient_name, predictors)]
    curvatures = [*map(tangent_name, slopes)]
    program = needed_for(program, ["loss", *slopes, *curvatures])
    by_name = {statement.name: statement for statement in program}
    for name, axes in zip(curvatures, predictors.values(), strict=True):
        by_name.setdefault(name, Statement(name, axes, sp.S.Zero))
    program = shared_exponentials([*by_name.values()])
    # Scalars alone need no blocks, and one plain loop takes half as long to compile.
    scalar = not any(s.indices or s.reduced or s.inputs & {"x", "y"} for s in program)
    kernel = Kernel(derivation, blocked=not scalar, single=False)

    def each_predictor() -> Iterator[tuple[str, tuple[Index, ...], sp.Expr]]:
        """With its first row in the arrays, where they lie one below the other."""
        offset, variable = sp.S.Zero, Variable("offset", "integer")
        for place, (name, axes) in enumerate(predictors.items(), 1):
            yield name, axes, offset
            if place < len(predictors):
                height = kernel.size(axes[0].size) if axes else 1
                kernel.code.assign(variable, height, "+" if place > 1 else None)
                offset = kernel.read(variable)

    kernel.mark_varying([*predictors, *map(tangent_name, predictors)])
    varying = split_invariant(kernel, program)
    if scalar and not (kernel.pairs or derivation.spec.per_class):
        kernel.code.paragraph("The targets wait in `losses`, so that the next loop is vectorised.")
        kernel.gathered[v.target] = losses[0, v.position]
        for name in (name for name in kernel.columns if name in inputs_of(program)):
            copy = kernel.variable(f"{name}#gathered", 1)
            kernel.bindings[copy] = NewArray((size(v.rows),))
            kernel.gathered[kernel.columns[name]] = copy[v.position]
        with kernel.code.loop(v.position, size(v.rows)):
            for array, element in kernel.gathered.items():
                kernel.code.assign(element, array[v.rows[v.position]])
    with kernel.samples():
        for name, axes, offset in each_predictor():
            for read, array in ((name, given), (tangent_name(name), direction)):
                if read in inputs_of(program):
                    (statement,) = kernel.prepare([Statement(read, axes, Read(read, *axes))])
                    kernel.allocate(read, statement.indices)
                    source = kernel.read(array, sp.Add(*axes, offset), kernel.position)
                    kernel.store(statement.indices, [(statement.target, source)])
        kernel.compute(varying)
        kernel.code.paragraph()
        kernel.output(losses, by_name["loss"])
        for name, _, offset in each_predictor():
            kernel.output(slope, by_name[gradient_name(name)], offset)
            kernel.output(curvature, by_name[tangent_name(gradient_name(name))], offset)
    return kernel.finish(
        "loss_terms",
        (v.X, v.target, v.rows, v.constants, v.sizes, given, direction, losses, slope, curvature),
        "For given predictors: each loss, its slope, and its curvature times `direction`.",
    )
