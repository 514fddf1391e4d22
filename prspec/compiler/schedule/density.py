"""The module for a spec with class densities."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import sympy as sp

from prspec.compiler.derive.cases import split_cases
from prspec.compiler.derive.density import Derivation, Estimator
from prspec.compiler.derive.density.forms import with_constants_lifted
from prspec.compiler.derive.density.moments import Moments
from prspec.compiler.derive.density.solve import for_each_class
from prspec.compiler.derive.differentiate import gradient_name
from prspec.compiler.derive.logdomain import stable_form
from prspec.compiler.ir.program import Program, Statement, dependents
from prspec.compiler.ir.symbols import Index, Read
from prspec.compiler.ir.tree import (
    Choice,
    Constant,
    Expression,
    Function,
    Group,
    Module,
    NewArray,
    Return,
    Span,
    Variable,
    call,
    group,
    size,
)
from prspec.compiler.schedule import nests
from prspec.compiler.schedule import variables as v
from prspec.compiler.schedule.loops import Loops
from prspec.compiler.schedule.nests import SAMPLE, NotSparse
from prspec.compiler.schedule.zeros import from_zero, zero_and_stored
from prspec.kernels.interface import constant_names
from prspec.language.density import POOLED, SIMPLEX, DensitySpec, split_view
from prspec.language.sizes import CLASSES, FEATURES
from prspec.language.syntax import unparse

#: The rows taken at once: enough to fill the vector lanes, and few enough to stay in the cache.
_BLOCK = 64
_SPANS = Variable("spans", "integer", 2)
_STORED = Group((v.values, v.columns, _SPANS), "X")
_CLASS, _BOUNDS = Variable("own", "integer"), Variable("bounds", "integer", 1)
_SHARES, _SHARE = Variable("shares", rank=1), Variable("share", rank=1)


class _Kernel(Loops):
    objective = "log p"

    def __init__(self, spec: DensitySpec, *, sparse: bool = False) -> None:
        super().__init__(spec, [parameter.name for parameter in spec.learned], sparse=sparse)
        # d ends the usual constants, and the stated sizes follow.
        for place, name in enumerate((FEATURES, *spec.sizes), len(constant_names(spec)) - 1):
            self.bindings[self.size(name)] = call("integer", v.constants[place])

    def enter(self, index: Index, content: sp.Basic) -> None:
        if index == SAMPLE and nests.feature_reads(content):
            self.code.assign(v.x, v.X[v.first + self.index(SAMPLE)])

    def fixed_part(self, program: Program) -> Program:
        """Compute what does not depend on the sample, and return the rest."""
        self.originals |= {statement.name: statement for statement in program}
        varying = dependents(program, ["x"])
        self.compute([s for s in program if s.name not in varying])
        return [s for s in program if s.name in varying]

    def arguments(self, derivation: Derivation) -> Group:
        views = (self.variable(view, len(axes)) for view, axes in derivation.variables.items())
        return Group(tuple(views), "arguments")

    @contextmanager
    def each_class(self, derivation: Derivation, out: Variable) -> Iterator[Group]:
        """A loop that names one class's arguments. Yields those of all classes."""
        shared = {p.name for p in derivation.spec.learned if p.shared}
        views = derivation.variables.items()
        stacks = [self.variable(f"all({view})", len(axes) + 1) for view, axes in views]
        with self.code.loop(_CLASS, size(out)):
            for (view, axes), stack in zip(views, stacks, strict=True):
                last = call("min", _CLASS, size(stack) - 1)
                place = last if split_view(view)[1] in shared else _CLASS
                self.code.let(self.variable(view, len(axes)), stack[place])
            yield Group(tuple(stacks), "arguments")

    @contextmanager
    def each_group(self, moments: Moments) -> Iterator[Span]:
        """A loop that leaves one group's statistics to compute, and returns those of all."""
        shapes = {f"mean({name})": self.shape(f) for name, f in moments.features.items()}
        for name, (left, right, outer) in moments.pairs.items():
            shapes[name] = shapes[f"mean({left})"] + shapes[f"mean({right})"] * outer
        stacks = [self.variable(f"all({name})", len(shape) + 1) for name, shape in shapes.items()]
        with self.code.loop(_CLASS, size(_BOUNDS) - 1):
            self.code.assign(_SHARE, _SHARES[span := Span(_BOUNDS[_CLASS], _BOUNDS[_CLASS + 1])])
            yield span
            for stack, (name, shape) in zip(stacks, shapes.items(), strict=True):
                self.bindings[stack] = NewArray((size(_BOUNDS) - 1, *shape))
                self.code.add(call("copy_into", stack[_CLASS], self.variable(name)))
        self.code.add(Return(group(*stacks)))

    def shape(self, feature: Statement) -> list[Expression]:
        return [self.size(index.size) for index in feature.indices] or [Constant(1)]

    def over_sparse_rows(self, name: str, parameters: Iterable[Expression], doc: str) -> Function:
        function = self.function(f"{name}_sparse", (_STORED, *parameters), doc)
        return replace(function, arithmetic="ordered")


def _if_sparse(make: Callable[[], Function]) -> Function | None:
    try:
        return make()
    except NotSparse:
        return None  # the runtime hands the dense kernel a few rows at a time


def module(spec: DensitySpec) -> Module:
    derivation = Derivation(spec)
    estimator = derivation.estimator
    moments = estimator.moments if estimator else derivation.starting_moments
    tables: dict[str, Callable[[], object]] = {
        "MEANS": lambda: {
            name: [index.size for index in mean.indices] for name, mean in moments.features.items()
        },
        "MOMENTS": lambda: moments.pairs,
        "ARGUMENTS": lambda: list(derivation.variables),
        "DEGREES": lambda: derivation.degrees,
    }
    helpers = estimator.helpers if estimator else []
    functions: dict[str, Callable[[], Function | None]] = {
        "log_densities": partial(_log_densities, derivation),
        "statistics": partial(_statistics, derivation.spec, moments, helpers),
    }
    if estimator:
        tables["ESTIMATES"] = lambda: [name.removesuffix("#new") for name in estimator.results]
        name = "posterior" if spec.bayes else "estimate"
        functions[name] = partial(_estimate, derivation.spec, estimator)
    else:
        functions["log_likelihood"] = partial(_log_likelihood, derivation)
    if spec.prior:
        functions["log_prior"] = partial(_log_prior, derivation)
    functions["tangents"] = partial(_tangents, derivation)
    usual = [*functions, *tables]
    sparse = {
        "log_densities_sparse": partial(_sparse_log_densities, derivation),
        "statistics_sparse": partial(_sparse_statistics, derivation.spec, moments, helpers),
    }
    functions |= {name: partial(_if_sparse, make) for name, make in sparse.items()}
    return Module(partial(_header, spec), functions, tables, usual)


def _header(spec: DensitySpec) -> Iterator[str]:
    from prspec.compiler.explain.density import update_lines

    for formula in (*spec.density, *spec.prior, *(spec.bayes.predictive if spec.bayes else ())):
        yield f"    {unparse(formula.head)} = {unparse(formula.body)}"
    yield from (f"    {line}" for line in update_lines(spec))
    yield ""
    if spec.sizes:
        yield f"`constants` ends with {', '.join(spec.sizes)}, after those named below."
    if spec.mixture:
        yield "The kernels are those of one component, weight included, which they take as a class."
    yield "With L the Cholesky factor of a matrix, its root is Lᵀ and its inverse_root is L⁻¹."


def _log_densities(derivation: Derivation) -> Function:
    kernel = _Kernel(derivation.spec)
    code, kernel.bindings[v.block] = kernel.code, _BLOCK
    with kernel.each_class(derivation, v.out) as arguments:
        program = kernel.fixed_part(with_constants_lifted(derivation.values))
        code.paragraph()
        with code.loop(v.first, size(v.X), step=v.block):
            code.assign(v.count, call("min", v.block, size(v.X) - v.first))
            kernel.compute(nests.over_block(program, dependents(program, ["x"])))
            code.paragraph()
            with code.loop(v.row, v.count):
                value = kernel.variable(derivation.output)
                code.assign(v.out[_CLASS, v.first + v.row], value[v.row] if program else value)
    doc = f"Each class's {derivation.output} for each row of X."
    return kernel.function("log_densities", (v.X, arguments, v.constants, v.out), doc)


def _sparse_log_densities(derivation: Derivation) -> Function:
    kernel = _Kernel(derivation.spec, sparse=True)
    program, accurate = from_zero(with_constants_lifted(derivation.values))
    with kernel.each_class(derivation, v.out) as arguments:
        code, program = kernel.code, kernel.fixed_part(program)
        code.paragraph()
        with code.loop(v.row, size(_SPANS)):
            code.assign(group(v.start, v.stop), group(_SPANS[v.row, 0], _SPANS[v.row, 1]))
            kernel.compute(program)
            code.paragraph()
            value: Expression = kernel.variable(derivation.output)
            if accurate != sp.true:
                value = Choice(kernel.lower(accurate), value, Constant(math.inf))
            code.assign(v.out[_CLASS, v.row], value)
    doc = "The same from a row's stored features. Infinite where that would lose digits."
    return kernel.over_sparse_rows("log_densities", (arguments, v.constants, v.out), doc)


def _tangents(derivation: Derivation) -> Function | None:
    if not derivation.degrees["linear"]:
        return None
    kernel, values = _Kernel(derivation.spec), Variable("values", rank=1)
    with kernel.each_class(derivation, values) as arguments:
        kernel.compute(kernel.fixed_part(derivation.tangent))
        kernel.code.paragraph()
        kernel.code.assign(values[_CLASS], kernel.variable(derivation.output))
        kernel.code.add(call("copy_into", v.out[_CLASS], kernel.variable(gradient_name("x"))))
    doc = f"At one x, each class's {derivation.output} and its slopes, up to terms that all have."
    return kernel.function("tangents", (v.x, arguments, v.constants, values, v.out), doc)


def _sparse_statistics(spec: DensitySpec, moments: Moments, helpers: Program) -> Function:
    kernel, absent = _Kernel(spec, sparse=True), Variable("absent", rank=1)
    code, arrays, spans = kernel.code, {}, Variable("own_spans", "integer", 2)
    if helpers or any(outer for _, _, outer in moments.pairs.values()):
        raise NotSparse
    X = group(v.values, v.columns, spans)
    with kernel.each_group(moments) as span:
        code.assign(spans, call("spans_of", _SPANS, v.rows[span]))
        code.let(absent, call("absent_shares", X, _SHARE, v.d))
        for name, feature in moments.features.items():
            zero, stored = zero_and_stored(feature)
            values, mean = v.values, kernel.variable(f"mean({name})", 1)
            code.paragraph(kernel.describe(feature))
            if name != "x":
                values = kernel.variable(feature.name, 1)
                kernel.bindings[values] = NewArray((size(v.values),))
                ends = spans[v.row, 1], spans[v.row, 0]
                with code.loop(v.row, size(_SHARE)), code.loop(v.stored, *ends):
                    code.assign(values[v.stored], kernel.lower(stable_form(split_cases(stored))))
            arrays[name] = values, kernel.lower.real(zero), mean
            if zero == 0 and not moments.pairs:
                code.assign(mean, call("stored_means", X, _SHARE, values, v.d))
            else:
                code.assign(mean, call("sparse_means", X, _SHARE, absent, *arrays[name][:2]))
        for name, (left, right, _) in moments.pairs.items():
            sides = group(*arrays[left]), group(*arrays[right])
            code.assign(
                kernel.variable(name, 1), call("sparse_products", X, _SHARE, absent, *sides)
            )
    doc = "The same from the stored features."
    return kernel.over_sparse_rows("statistics", (v.rows, _SHARES, _BOUNDS, v.constants), doc)


def _statistics(spec: DensitySpec, moments: Moments, helpers: Program) -> Function:
    kernel = _Kernel(spec)
    code, helpers, count = kernel.code, kernel.fixed_part(helpers), size(_SHARE)
    features = {name: feature for name, feature in moments.features.items() if name != "x"}
    sources: dict[str, tuple[Expression, Expression]] = {}
    with kernel.each_group(moments) as span:
        code.assign(rows := Variable("own_rows", "integer", 1), v.rows[span])
        for name, feature in features.items():
            shape = kernel.shape(feature)
            values = kernel.variable(feature.name, 1 + len(shape))
            code.assign(values, NewArray((count, *shape)))
            flat = call("reshape", values, count, -1) if shape[1:] else values
            sources[name] = flat, rows[Span(stop=Constant(0))]
        with code.loop(v.row, count):
            code.let(v.x, v.X[rows[v.row]])
            kernel.compute(helpers)
            for feature in features.values():
                code.paragraph(kernel.describe(feature))
                target = Read(feature.name, kernel.read(v.row), *feature.indices or [0])
                kernel.store(feature.indices, [(target, stable_form(split_cases(feature.body)))])
        gaps = {name: kernel.variable(f"deviations({name})", 2) for name in moments.features}
        for name in moments.features:
            source = *sources.get(name, (v.X, rows)), _SHARE
            mean = kernel.variable(f"mean({name})", 1), kernel.variable(f"rest({name})", 1)
            code.assign(group(*mean), call("column_means", *source))
            code.let(gaps[name], call("deviations", *source, *mean))
        for name, (left, right, outer) in moments.pairs.items():
            function, rank = ("all_column_products", 2) if outer else ("column_products", 1)
            code.assign(kernel.variable(name, rank), call(function, gaps[left], gaps[right]))
    doc = "Means, and second moments about them, of groups of rows whose shares sum to 1."
    return kernel.function("statistics", (v.X, v.rows, _SHARES, _BOUNDS, v.constants), doc)


def _estimate(spec: DensitySpec, estimator: Estimator) -> Function:
    kernel, statistics = _Kernel(spec), ["n", *estimator.moments.names]
    del kernel.bindings[v.d]
    kernel.bindings[kernel.size(CLASSES)] = size(kernel.variable("n", 1))
    kernel.compute(for_each_class(estimator.program, statistics))
    kernel.code.paragraph()
    kernel.code.add(Return(group(*map(kernel.variable, estimator.results))))
    name, doc = "estimate", "The parameters at which the score vanishes."
    if any(parameter.domain == SIMPLEX for parameter in spec.learned):
        doc += " A simplex is yet to be divided by its sum."
    if spec.bayes:
        name, doc = "posterior", "The hyperparameters after each class's n samples."
    inputs = map(kernel.variable, (*statistics, *(POOLED if spec.bayes else ())))
    return kernel.function(name, (Group(tuple(inputs), "statistics"), v.d, v.constants), doc)


def _log_prior(derivation: Derivation) -> Function:
    kernel = _Kernel(derivation.spec)
    kernel.objective = "log_prior"
    kernel.fixed_part(derivation.gradient("log_prior"))
    slopes = group(*(kernel.variable(gradient_name(view)) for view in derivation.variables))
    kernel.code.paragraph()
    kernel.code.add(Return(group(kernel.variable("log_prior"), slopes)))
    parameters = kernel.arguments(derivation), v.constants
    return kernel.function("log_prior", parameters, "One class's log_prior, and its slopes.")


def _log_likelihood(derivation: Derivation) -> Function:
    kernel = _Kernel(derivation.spec)
    likelihood = Variable("likelihood")
    weight = Variable("weight")
    code, program = kernel.code, kernel.fixed_part(derivation.gradient(derivation.output))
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
        shape = tuple(kernel.size(index.size) for index in target.subscripts)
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
