"""The module for a kernel machine."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import sympy as sp

from prspec.compiler.derive.dual import ALPHA, SCORE, Dual, derive_dual, linear_kernel
from prspec.compiler.ir.program import Statement
from prspec.compiler.ir.symbols import Index, Read, Z
from prspec.compiler.ir.tree import Function, Module, Return, group, size
from prspec.compiler.schedule import variables as v
from prspec.compiler.schedule.loops import Loops
from prspec.compiler.schedule.pairwise import pair_function, pair_table
from prspec.language.dual import DualSpec
from prspec.language.syntax import unparse

_P = Index("p", "count")
_SHOWN = {"#terms": "D's term", "#gradient": "∂D/∂alpha"}


def module(spec: DualSpec) -> Module:
    dual = derive_dual(spec)
    bounds = {"lower": dual.lower, "upper": dual.upper}
    functions: dict[str, Callable[[], Function | None]] = {
        spec.kernel.function: partial(pair_function, spec, spec.kernel),
        "dual_gradient": partial(_gradient, spec, dual),
        "dual_curvature": lambda: _Function(spec).returning(
            "dual_curvature",
            ["z"],
            "∂²D/∂alpha[p]∂alpha[q] = −coupling·z[p]·z[q]·K[p,q], less the ridge where p = q.",
            {"coupling": dual.coupling, "ridge": dual.ridge},
        ),
        "constraints": lambda: _Function(spec).returning(
            "constraints",
            ["z"],
            "lower ≤ alpha[p] ≤ upper, and Σ_p z[p]·alpha[p] = total, unless that is NaN.",
            bounds | {"total": sp.nan if dual.total is None else dual.total},
        ),
        "linear_kernel": partial(_linear_kernel, spec),
    }
    return Module(partial(_header, spec), functions, {"PAIRWISE": partial(pair_table, spec.kernel)})


def _header(spec: DualSpec) -> Iterator[str]:
    from prspec.compiler.explain.dual import update_lines

    for formula in spec.formulas.values():
        yield f"    {unparse(formula.head)} = {unparse(formula.body)}"
    yield from (f"    {line}" for line in update_lines(spec))
    yield ""


def _gradient(spec: DualSpec, dual: Dual) -> Function:
    body, formulas = _Function(spec), {"#terms": dual.term, "#gradient": dual.gradient}
    inputs = ALPHA, Z, SCORE
    by_sample = {read: Read(read.array, _P) for read in inputs}
    body.bindings[v.count] = size(body.variable("alpha", 1))
    body.assign([Statement(name, (_P,), u.xreplace(by_sample)) for name, u in formulas.items()])
    doc = (
        "Given f[p] = Σ_q alpha[q]·z[q]·K[p,q], fill `terms` and `gradient`.\n\n"
        "The dual D is the sum of the terms, plus the offset that is returned."
    )
    names = [read.array for read in inputs]
    return body.returning("dual_gradient", names, doc, {"offset": dual.offset}, *formulas)


def _linear_kernel(spec: DualSpec) -> Function | None:
    if not (linear := linear_kernel(spec)):
        return None
    doc = "If the slope is not 0, the kernel is slope·(x·u) + intercept."
    results = {"slope": linear[0], "intercept": linear[1]}
    return _Function(spec).returning("linear_kernel", [], doc, results)


class _Function(Loops):
    given = ("n", "d")

    def __init__(self, spec: DualSpec) -> None:
        super().__init__(spec, ["alpha", "z"])

    def shown(self, name: str) -> str:
        return _SHOWN.get(name) or super().shown(name)

    def describe(self, statement: Statement) -> str:
        if statement.body == sp.nan:
            return "There is no equality, and so no bias."
        return super().describe(statement)

    def returning(
        self, name: str, inputs: list[str], doc: str, results: Mapping[str, sp.Expr], *outputs: str
    ) -> Function:
        for result, formula in results.items():
            self.assign([Statement(f"#{result}", (), formula)])
        values = [self.variable(f"#{result}") for result in results]
        self.code.add(Return(group(*values) if values[1:] else values[0]))
        parameters = *map(self.variable, inputs), v.constants, *map(self.variable, outputs)
        return self.function(name, parameters, doc)
