"""The module for a kernel machine."""

from collections.abc import Iterator, Mapping

import sympy as sp

from prspec.compiler.derive.dual import Dual, derive_dual, linear_kernel
from prspec.compiler.explain import equation
from prspec.compiler.explain.dual import update_lines
from prspec.compiler.ir.program import Statement
from prspec.compiler.ir.symbols import Index, Read, arrays
from prspec.compiler.schedule import text
from prspec.compiler.schedule.loops import Loops
from prspec.compiler.schedule.names import Names
from prspec.compiler.schedule.pairwise import pair_function, pair_names, unpacked_constants
from prspec.language.dual import DualSpec
from prspec.language.syntax import unparse

_IDENTIFIERS = """
    alpha z f terms gradient offset coupling ridge lower upper slope intercept
    dual_gradient dual_curvature constraints linear_kernel
"""
_P = Index("p", "len(alpha)")


def generate(spec: DualSpec) -> str:
    dual, names = derive_dual(spec), pair_names(spec, [spec.kernel], _IDENTIFIERS.split())
    block, form = pair_function(spec, spec.kernel, names)
    tables = {"PAIRWISE": {spec.kernel.function: form}}
    return text.module(spec, _header(spec), tables, [block, *_functions(spec, dual, names)])


def _header(spec: DualSpec) -> Iterator[str]:
    for formula in spec.formulas.values():
        yield f"    {unparse(formula.head)} = {unparse(formula.body)}"
    yield from (f"    {line}" for line in update_lines(spec))
    constants = [f"{name} (default {value:g})" for name, value in spec.constants.items()]
    yield from ("", "Arguments:", f"    constants: {', '.join([*constants, 'n', 'd'])}.")
    yield "    z: +1 or -1."


def _functions(spec: DualSpec, dual: Dual, names: Names) -> Iterator[str]:
    body = _Function(spec, names, {"@terms": "D's term", "@gradient": "∂D/∂alpha"})
    by_sample = {Read(name): Read(f"@{name.lstrip('@')}", _P) for name in ("alpha", "z", "@f")}
    body.assign(
        [
            body.statement("terms", dual.term.xreplace(by_sample), _P),
            body.statement("gradient", dual.gradient.xreplace(by_sample), _P),
        ]
    )
    yield body.returning(
        "dual_gradient(alpha, z, f, constants, terms, gradient)",
        "Given f[p] = Σ_q alpha[q]·z[q]·K[p,q], fill `terms` and `gradient`.\n\n"
        "The dual D is the sum of the terms, plus the offset that is returned.",
        offset=dual.offset,
    )
    yield _Function(spec, names).returning(
        "dual_curvature(z, constants)",
        "∂²D/∂alpha[p]∂alpha[q] = −coupling·z[p]·z[q]·K[p,q], less the ridge where p = q.",
        coupling=dual.coupling,
        ridge=dual.ridge,
    )
    yield _Function(spec, names).returning(
        "constraints(z, constants)",
        "lower ≤ alpha[p] ≤ upper, and Σ_p z[p]·alpha[p] = total, unless that is NaN.",
        lower=dual.lower,
        upper=dual.upper,
        total=sp.nan if dual.total is None else dual.total,
    )
    if linear := linear_kernel(spec):
        yield _Function(spec, names).returning(
            "linear_kernel(constants)",
            "If the slope is not 0, the kernel is slope·(x·u) + intercept.",
            slope=linear[0],
            intercept=linear[1],
        )


class _Function(Loops):
    def __init__(self, spec: DualSpec, names: Names, shown: Mapping[str, str] = {}) -> None:
        super().__init__(names, self._comment)
        self._spec, self._shown, self._used = spec, shown, set[str]()

    def _comment(self, statement: Statement) -> str:
        if statement.body == sp.nan:
            return "There is no equality, and so no bias."
        own = {name: name.lstrip("@") for name in (statement.name, *statement.inputs)}
        return equation(statement, own | dict(self._shown))

    def statement(self, name: str, formula: sp.Expr, *free: Index) -> Statement:
        self._used |= arrays(formula)
        plain = {Read("z"): Read("@z"), Read("d"): Read("@d")}
        return Statement(f"@{name}", free, formula.xreplace(plain))

    def returning(self, signature: str, doc: str, **results: sp.Expr) -> str:
        for name, formula in results.items():
            self.assign([self.statement(name, formula)])
        self.code.add(f"return {', '.join(results)}")
        lines = unpacked_constants(self._spec, self.names, self._used)
        name, parameters = signature.rstrip(")").split("(")
        body = [*lines, *[""] * bool(lines), *self.code.lines]
        return text.function("kernel", name, parameters.split(", "), doc, body)
