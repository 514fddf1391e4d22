"""The module for a spec with class densities."""

from collections.abc import Callable, Iterator
from functools import partial

import sympy as sp

from prspec.compiler.derive.cases import split_cases
from prspec.compiler.derive.density import Derivation, Estimator
from prspec.compiler.derive.density.forms import with_constants_lifted
from prspec.compiler.derive.density.moments import Moments
from prspec.compiler.derive.density.solve import for_each_class
from prspec.compiler.derive.differentiate import gradient_name
from prspec.compiler.derive.logdomain import stable_form
from prspec.compiler.ir.program import Program, dependents
from prspec.compiler.ir.symbols import Index, Read
from prspec.compiler.ir.tree import (
    Constant,
    Expression,
    Function,
    Group,
    Module,
    NewArray,
    Return,
    Variable,
    call,
    group,
    size,
)
from prspec.compiler.schedule import nests
from prspec.compiler.schedule import variables as v
from prspec.compiler.schedule.loops import Loops
from prspec.compiler.schedule.nests import SAMPLE
from prspec.language.density import POOLED, DensitySpec
from prspec.language.sizes import CLASSES
from prspec.language.syntax import unparse

#: The rows taken at once: enough to fill the vector lanes, and few enough to stay in the cache.
_BLOCK = 64


class _Kernel(Loops):
    objective = "log p"

    def __init__(self, spec: DensitySpec) -> None:
        super().__init__(spec, [parameter.name for parameter in spec.learned])

    def enter(self, index: Index, content: sp.Basic) -> None:
        if index == SAMPLE and nests.feature_reads(content):
            self.code.assign(v.x, v.X[v.first + self.index(SAMPLE)])

    def fixed_part(self, program: Program) -> Program:
        """Compute what does not depend on the sample, and return the rest."""
        self.bindings[v.d] = size(v.X, 1)
        self.originals |= {statement.name: statement for statement in program}
        varying = dependents(program, ["x"])
        self.compute([s for s in program if s.name not in varying])
        return [s for s in program if s.name in varying]

    def arguments(self, derivation: Derivation) -> Group:
        views = (self.variable(view, len(axes)) for view, axes in derivation.variables.items())
        return Group(tuple(views), "arguments")


def module(spec: DensitySpec) -> Module:
    derivation = Derivation(spec)
    estimator = derivation.estimator
    moments = estimator.moments if estimator else derivation.starting_moments
    tables: dict[str, Callable[[], object]] = {
        "MEANS": lambda: {name: bool(mean.indices) for name, mean in moments.features.items()},
        "MOMENTS": lambda: moments.pairs,
        "ARGUMENTS": lambda: list(derivation.variables),
    }
    functions: dict[str, Callable[[], Function]] = {
        "log_densities": partial(_log_densities, derivation),
        "statistics": partial(_statistics, spec, moments, estimator.helpers if estimator else []),
    }
    if estimator:
        tables["ESTIMATES"] = lambda: [name.removesuffix("#new") for name in estimator.results]
        functions["posterior" if spec.bayes else "estimate"] = partial(_estimate, spec, estimator)
    else:
        functions["log_likelihood"] = partial(_log_likelihood, derivation)
    return Module(partial(_header, spec), functions, tables)


def _header(spec: DensitySpec) -> Iterator[str]:
    from prspec.compiler.explain.density import update_lines

    for formula in (*spec.density, *(spec.bayes.predictive if spec.bayes else ())):
        yield f"    {unparse(formula.head)} = {unparse(formula.body)}"
    yield from (f"    {line}" for line in update_lines(spec))
    yield ""
    yield "With L the Cholesky factor of a matrix, its root is Lᵀ and its inverse_root is L⁻¹."


def _log_densities(derivation: Derivation) -> Function:
    kernel, out = _Kernel(derivation.spec), Variable("out", rank=1)
    code, kernel.bindings[v.block] = kernel.code, _BLOCK
    program = kernel.fixed_part(with_constants_lifted(derivation.values))
    code.paragraph()
    with code.loop(v.first, size(v.X), step=v.block):
        code.assign(v.count, call("min", v.block, size(v.X) - v.first))
        kernel.compute(nests.over_block(program, dependents(program, ["x"])))
        code.paragraph()
        with code.loop(v.row, v.count):
            code.assign(out[v.first + v.row], kernel.variable(derivation.output)[v.row])
    parameters = v.X, kernel.arguments(derivation), v.constants, out
    doc = f"One class's {derivation.output} for each row of X."
    return kernel.function("log_densities", parameters, doc)


def _statistics(spec: DensitySpec, moments: Moments, helpers: Program) -> Function:
    kernel, share = _Kernel(spec), Variable("share", rank=1)
    code, helpers = kernel.code, kernel.fixed_part(helpers)
    values = {name: kernel.variable(feature.name, 2) for name, feature in moments.features.items()}
    with code.loop(v.row, size(v.X)):
        code.let(v.x, v.X[v.row])
        kernel.compute(helpers)
        for name, feature in moments.features.items():
            width = v.d if feature.indices else Constant(1)
            kernel.bindings[values[name]] = NewArray((size(v.X), width))
            code.paragraph(kernel.describe(feature))
            target = Read(feature.name, kernel.read(v.row), *feature.indices or [0])
            kernel.store(feature.indices, [(target, stable_form(split_cases(feature.body)))])
    code.paragraph()
    for name, array in values.items():
        code.assign(kernel.variable(f"mean({name})", 1), call("take_out_means", array, share))
    for name, (left, right, outer) in moments.pairs.items():
        function, rank = ("all_column_products", 2) if outer else ("column_products", 1)
        code.assign(kernel.variable(name, rank), call(function, values[left], values[right]))
    code.add(Return(group(*map(kernel.variable, moments.names))))
    doc = "Means, and second moments about them, of rows whose shares of the weight sum to 1."
    return kernel.function("statistics", (v.X, share, v.constants), doc)


def _estimate(spec: DensitySpec, estimator: Estimator) -> Function:
    kernel, statistics = _Kernel(spec), ["n", *estimator.moments.names]
    kernel.bindings[kernel.size(CLASSES)] = size(kernel.variable("n", 1))
    kernel.compute(for_each_class(estimator.program, statistics))
    kernel.code.paragraph()
    kernel.code.add(Return(group(*map(kernel.variable, estimator.results))))
    name, doc = "estimate", "The parameters at which the score vanishes."
    if spec.bayes:
        name, doc = "posterior", "The hyperparameters after each class's n samples."
    inputs = map(kernel.variable, (*statistics, *(POOLED if spec.bayes else ())))
    return kernel.function(name, (Group(tuple(inputs), "statistics"), v.d, v.constants), doc)


def _log_likelihood(derivation: Derivation) -> Function:
    kernel = _Kernel(derivation.spec)
    likelihood = Variable("likelihood")
    weight = Variable("weight")
    code, program = kernel.code, kernel.fixed_part(derivation.gradient)
    real = {p.name for p in derivation.spec.learned if p.domain == "real"}
    scores, information = {}, {}
    for view, axes in derivation.variables.items():
        slope = Read(gradient_name(view), *axes)
        scores[Read(f"score({view})", *axes)] = kernel.read(weight) * slope
        if view in real:
            information[Read(f"information({view})", *axes)] = kernel.read(weight) * slope**2
    code.paragraph("The sums over the samples.")
    code.assign(likelihood, 0.0)
    for target in scores | information:
        shape: tuple[Expression, ...] = (v.d,) * len(target.subscripts)
        zero = NewArray(shape, zeroed=True) if shape else 0.0
        code.assign(kernel.variable(target.array, len(shape)), zero)
    with code.loop(v.row, size(v.X)):
        code.assign(group(v.x, weight), group(v.X[v.row], v.sample_weight[v.row]))
        kernel.compute(program)
        code.paragraph()
        code.assign(likelihood, weight * kernel.variable(derivation.output), "+")
        for target, term in (scores | information).items():
            kernel.add_up(target, target.subscripts, (), term)
    sums = (
        group(*(kernel.variable(read.array) for read in some)) for some in (scores, information)
    )
    code.add(Return(group(likelihood, *sums)))
    parameters = v.X, v.sample_weight, kernel.arguments(derivation), v.constants
    doc = "The weighted sum of the log densities of one class's rows, and of their slopes."
    return kernel.function("log_likelihood", parameters, doc)
