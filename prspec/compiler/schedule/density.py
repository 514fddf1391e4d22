"""The module for a spec with class densities."""

import re
from collections.abc import Iterable, Iterator, Sequence

import sympy as sp

from prspec.compiler.derive.cases import split_cases
from prspec.compiler.derive.density import Derivation, Estimator
from prspec.compiler.derive.density.forms import with_constants_lifted
from prspec.compiler.derive.density.moments import Moments
from prspec.compiler.derive.density.solve import for_each_class
from prspec.compiler.derive.differentiate import gradient_name
from prspec.compiler.derive.logdomain import stable_form
from prspec.compiler.explain import equation
from prspec.compiler.explain.density import update_lines
from prspec.compiler.ir.program import Program, Statement, dependents
from prspec.compiler.ir.symbols import Index, Read
from prspec.compiler.schedule import loops, nests, text
from prspec.compiler.schedule.loops import Loops
from prspec.compiler.schedule.names import Names
from prspec.compiler.schedule.nests import SAMPLE
from prspec.language.density import POOLED, DensitySpec
from prspec.language.syntax import unparse

_IDENTIFIERS = """
    X d n_classes constants share weight out row first block likelihood sample_weight
    statistics estimate posterior log_densities log_likelihood MEANS MOMENTS ESTIMATES ARGUMENTS
"""
_BLOCK = 64


class _Names(Names):
    def __call__(self, name: str) -> str:
        """`inverse(Sigma)` is spelt inverse_Sigma."""
        return super().__call__(re.sub("[(,]", "#", name).replace(")", ""))


class _Kernel(Loops):
    def __init__(self, spec: DensitySpec) -> None:
        authors = [*spec.constants, *(p.name for p in spec.learned), "n"]
        super().__init__(
            _Names(authors, [*loops.IDENTIFIERS, *_IDENTIFIERS.split()]), self._comment
        )
        self._spec = spec
        self._originals: dict[str, Statement] = {}

    def _comment(self, statement: Statement) -> str:
        statement = self._originals.get(statement.name, statement)
        return equation(statement, {n: self._shown(n) for n in (statement.name, *statement.inputs)})

    def _shown(self, name: str) -> str:
        if name[0] in "∂∇":
            return f"∂log p/∂{self._shown(name[1:])}"
        return name if name.isidentifier() else self.names(name)

    def enter(self, index: Index, content: sp.Basic) -> None:
        if index == SAMPLE and nests.feature_reads(content):
            self.code.add(f"x = X[first + {self.names.index(SAMPLE)}]")

    def fixed_part(self, program: Program) -> Program:
        """Compute what does not depend on the sample, and return the rest."""
        self._originals |= {statement.name: statement for statement in program}
        varying = dependents(program, ["x"])
        self.compute([s for s in program if s.name not in varying])
        return [s for s in program if s.name in varying]

    def finish(self, name: str, parameters: Iterable[str], doc: str, sizes: Sequence[str]) -> str:
        constants = [
            f"{self.names(constant)} = constants[{place}]"
            for place, constant in enumerate(self._spec.constants)
            if constant in self.used_arrays
        ]
        body = [*sizes, *constants, *self.allocations.values(), "", *self.code.lines]
        return text.function("kernel", name, parameters, doc, body)


def generate(spec: DensitySpec) -> str:
    derivation = Derivation(spec)
    estimator = derivation.estimator
    moments = estimator.moments if estimator else derivation.starting_moments
    tables: dict[str, object] = {
        "MEANS": {name: bool(feature.indices) for name, feature in moments.features.items()},
        "MOMENTS": moments.pairs,
        "ARGUMENTS": list(derivation.variables),
    }
    functions = [_log_densities(derivation)]
    functions.append(_statistics(spec, moments, estimator.helpers if estimator else []))
    if estimator:
        tables["ESTIMATES"] = [name.removesuffix("#new") for name in estimator.results]
        functions.append(_estimate(spec, estimator))
    else:
        functions.append(_log_likelihood(derivation))
    return text.module(spec, _header(spec), tables, functions)


def _header(spec: DensitySpec) -> Iterator[str]:
    for formula in (*spec.density, *(spec.bayes.predictive if spec.bayes else ())):
        yield f"    {unparse(formula.head)} = {unparse(formula.body)}"
    yield from (f"    {line}" for line in update_lines(spec))
    constants = [f"{name} (default {value:g})" for name, value in spec.constants.items()]
    yield from (
        "",
        "Arguments:",
        "    X: a sample in each row, in float64.",
        f"    constants: {', '.join(constants) or 'none'}.",
        "    ARGUMENTS lists what the density needs of one class. With L the Cholesky factor of a",
        "    matrix, its root is Lᵀ and its inverse_root is L⁻¹.",
        "    MEANS says of each averaged function of x whether it has a value for each feature.",
        "    MOMENTS gives each second moment's two features, and whether it is a whole matrix.",
    )


def _log_densities(derivation: Derivation) -> str:
    kernel = _Kernel(derivation.spec)
    program = kernel.fixed_part(with_constants_lifted(derivation.values))
    kernel.code.add("")
    with kernel.code.block("for first in range(0, len(X), block)"):
        kernel.code.add("count = min(block, len(X) - first)")
        kernel.compute(nests.over_block(program, dependents(program, ["x"])))
        kernel.code.add("")
        with kernel.code.block("for row in range(count)"):
            kernel.code.add(f"out[first + row] = {kernel.names(derivation.output)}[row]")
    parameters = ["X", *map(kernel.names, derivation.variables), "constants", "out"]
    doc = f"One class's {derivation.output} for each row of X."
    return kernel.finish("log_densities", parameters, doc, [f"d, block = X.shape[1], {_BLOCK}"])


def _statistics(spec: DensitySpec, moments: Moments, helpers: Program) -> str:
    kernel = _Kernel(spec)
    names, code = kernel.names, kernel.code
    helpers = kernel.fixed_part(helpers)
    with code.block("for row in range(len(X))"):
        code.add("x = X[row]")
        kernel.compute(helpers)
        for feature in moments.features.values():
            width = "d" if feature.indices else "1"
            kernel.allocations[feature.name] = (
                f"{names(feature.name)} = np.empty((len(X), {width}))"
            )
            code.comment(kernel.describe(feature))
            target = Read(feature.name, Read("@row"), *feature.indices or [0])
            kernel.store(feature.indices, [(target, stable_form(split_cases(feature.body)))])
    code.add("")
    values = {name: names(feature.name) for name, feature in moments.features.items()}
    for name, array in values.items():
        code.add(f"{names(f'mean({name})')} = take_out_means({array}, share)")
    for name, (left, right, outer) in moments.pairs.items():
        function = "all_column_products" if outer else "column_products"
        code.add(f"{names(name)} = {function}({values[left]}, {values[right]})")
    code.add(f"return {_tuple(map(names, moments.names))}")
    doc = "Means, and second moments about them, of rows whose shares of the weight sum to 1."
    return kernel.finish("statistics", ["X", "share", "constants"], doc, ["d = X.shape[1]"])


def _estimate(spec: DensitySpec, estimator: Estimator) -> str:
    kernel, statistics = _Kernel(spec), ["n", *estimator.moments.names]
    kernel.compute(for_each_class(estimator.program, statistics))
    kernel.code.add("", f"return {_tuple(map(kernel.names, estimator.results))}")
    name, doc = "estimate", "The parameters at which the score vanishes."
    if spec.bayes:
        name, doc = "posterior", "The hyperparameters after each class's n samples."
    doc += (
        "\n\nThe statistics have a first axis for the classes, as have results that depend on it."
    )
    pooled = POOLED if spec.bayes else ()
    parameters = [*map(kernel.names, (*statistics, *pooled)), "d", "constants"]
    return kernel.finish(name, parameters, doc, ["n_classes = len(n)"])


def _log_likelihood(derivation: Derivation) -> str:
    kernel = _Kernel(derivation.spec)
    names, code, weight = kernel.names, kernel.code, Read("@weight")
    program = kernel.fixed_part(derivation.gradient)
    real = {p.name for p in derivation.spec.learned if p.domain == "real"}
    sums: dict[str, list[tuple[Read, sp.Expr]]] = {"score": [], "information": []}
    for view, axes in derivation.variables.items():
        slope = Read(gradient_name(view), *axes)
        sums["score"].append((Read(f"score({view})", *axes), weight * slope))
        if view in real:
            sums["information"].append((Read(f"information({view})", *axes), weight * slope**2))
    everything = [entry for entries in sums.values() for entry in entries]
    code.comment("The sums over the samples.")
    code.add("likelihood = 0.0")
    for target, _ in everything:
        shape = _tuple(["d"] * len(target.subscripts))
        code.add(f"{names(target.array)} = {f'np.zeros({shape})' if target.subscripts else 0.0}")
    with code.block("for row in range(len(X))"):
        code.add("x, weight = X[row], sample_weight[row]")
        kernel.compute(program)
        code.add("", f"likelihood += weight * {names(derivation.output)}")
        for target, term in everything:
            kernel.add_up(target, target.subscripts, (), term)
    results = (_tuple(names(target.array) for target, _ in entries) for entries in sums.values())
    code.add(f"return likelihood, {', '.join(results)}")
    parameters = ["X", "sample_weight", *map(names, derivation.variables), "constants"]
    doc = (
        "The weighted sum of the log densities of one class's rows.\n\n"
        "Also its gradient by each argument, and for a real parameter, the sum of squared slopes."
    )
    return kernel.finish("log_likelihood", parameters, doc, ["d = X.shape[1]"])


def _tuple(names: Iterable[str]) -> str:
    parts = list(names)
    return f"({', '.join(parts)}{',' * (len(parts) == 1)})"
