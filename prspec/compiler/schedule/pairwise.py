"""The kernel that fills a block with a formula's value for each pair of rows.

The kernel sees only dense float64 blocks. `kernels.pairwise` reads the table, and feeds it from
matrices of any layout.
"""

import math
from collections.abc import Sequence

import sympy as sp

from prspec.compiler.derive.pairwise import DOT, PRODUCTS, SQUARED, U_SQUARE, X_SQUARE, derive_pair
from prspec.compiler.ir.functions import Primitive
from prspec.compiler.ir.program import Builder, Program, Statement, dependents
from prspec.compiler.ir.symbols import Read, arrays, indices, reads
from prspec.compiler.ir.tree import Choice, Function, Variable, group, operation, size
from prspec.compiler.schedule import nests
from prspec.compiler.schedule import variables as v
from prspec.compiler.schedule.loops import Loops
from prspec.compiler.schedule.nests import SAMPLE
from prspec.language import Spec
from prspec.language.pairwise import SAMPLES, PairFormula

_X, _ROW_OF_X, _U = Variable("X", rank=2), Variable("x", rank=1), Variable("u", rank=2)
_DOTS, _COLUMN = Variable("dots", rank=2), Variable("column", "integer")
_X_SQUARES, _U_SQUARES = Variable("x_squares", rank=1), Variable("u_squares", rank=1)
_SHOWN = {SQUARED: "‖x − u‖²", DOT: "(x·u)", X_SQUARE: "(x·x)", U_SQUARE: "(u·u)"}


class _RaisedTo(Primitive):
    code = "raised_to"


def pair_table(pair: PairFormula) -> object:
    derived = derive_pair(pair)
    products = [read.array[1:] for read in derived.products]
    return {pair.function: {"products": products, "skips_zeros": derived.skips_zeros}}


def pair_function(spec: Spec, pair: PairFormula) -> Function:
    derived = derive_pair(pair)
    program = with_constants_lifted(derived.statements, {*SAMPLES, *arrays(*PRODUCTS)})
    body, output = _PairLoops(spec, pair, program), pair.output.name.replace("#", " ")
    doc = f"out[row, column] = {output}, for x in that row and u in that column.\n\n"
    if derived.products:
        inputs = [_DOTS, _X_SQUARES, _U_SQUARES]
        held = "‖x − u‖²" if SQUARED in derived.products else "x·u"
        doc += f"On entry `out` holds {held}, which a matrix product gives."
        body.from_products(derived.products)
    else:
        inputs = [_X, _U]
        doc += "X has a sample in each row, and u one in each column: loops along it vectorise."
        body.from_features()
    return body.function(pair.function, (v.out, *inputs, v.constants), doc)


def with_constants_lifted(program: Program, inputs: set[str]) -> Program:
    """Name the factors that do not depend on `inputs`, so that no loop divides by a constant."""
    varying, builder = dependents(program, inputs), Builder(s.name for s in program)

    def is_fixed(node: sp.Basic) -> bool:
        return not (arrays(node) & varying or indices(node))

    def lifted(product: sp.Expr, owner: str) -> sp.Expr:
        fixed = sp.Mul(*filter(is_fixed, product.args))
        if is_fixed(product) or not fixed.has(sp.Pow, sp.Function) or fixed.is_number:
            return product
        rest = (factor for factor in product.args if not is_fixed(factor))
        return sp.Mul(builder.lift(owner, "factor", (), fixed), *rest)

    for statement in program:
        body = statement.body.replace(
            lambda part: part.is_Mul, lambda part, owner=statement.name: lifted(part, owner)
        )
        builder.add(statement.with_body(body))
    return builder.statements


class _PairLoops(Loops):
    given = ("n", "d")

    def __init__(self, spec: Spec, pair: PairFormula, program: Program) -> None:
        super().__init__(spec, [formula.name for formula in pair.formulas])
        self._program = program
        self.originals |= {statement.name: statement for statement in program}
        self.bindings |= {self.size("d"): size(_X, 1), v.count: size(v.out, 1)}
        self._of_x = dependents(program, ["x", *arrays(SQUARED, DOT, X_SQUARE)])
        self._of_u = dependents(program, ["u", *arrays(SQUARED, DOT, U_SQUARE)])

    def shown(self, name: str) -> str:
        return _SHOWN.get(Read(name)) or super().shown(name)

    def size(self, name: str) -> Variable:
        # Columns that are zero throughout a sparse block are left out, so this may be less than d.
        return super().size({"d": "width", "block": "count"}.get(name, name))

    def _part(self, *, of_x: bool, of_u: bool) -> list[Statement]:
        return [
            statement.with_body(self._for_kernel(statement.body))
            for statement in self._program
            if (statement.name in self._of_x, statement.name in self._of_u) == (of_x, of_u)
        ]

    def _for_kernel(self, body: sp.Expr) -> sp.Expr:
        """Make x and u plain variables, and use a power that can be vectorised."""
        plain = {"x": _ROW_OF_X, "u": _U}
        samples = (read for read in reads(body) if read.array in plain)
        body = body.xreplace({r: self.read(plain[r.array], *r.subscripts) for r in samples})
        return body.replace(_is_general_power, lambda part: _RaisedTo(*part.args))

    def from_products(self, products: Sequence[Read]) -> None:
        code, result = self.code, v.out[v.row, _COLUMN]
        sources = {
            SQUARED: result,
            DOT: _DOTS[v.row, _COLUMN] if SQUARED in products else result,
            X_SQUARE: _X_SQUARES[v.row],
            U_SQUARE: _U_SQUARES[_COLUMN],
        }
        self.compute(self._part(of_x=False, of_u=False))
        code.paragraph()
        with code.loop(v.row, size(v.out)), code.loop(_COLUMN, size(v.out, 1)):
            for read in products:
                code.assign(self.element(read), sources[read])
            for of_x, of_u in ((True, False), (False, True), (True, True)):
                self.compute(self._part(of_x=of_x, of_u=of_u))
            code.assign(result, self.lower(self._program[-1].target))

    def from_features(self) -> None:
        code, along_u = self.code, {*self._of_u, self.read(_U).array}
        self.compute(self._part(of_x=False, of_u=False))
        self.compute(nests.over_block(self._part(of_x=False, of_u=True), along_u))
        code.paragraph()
        with code.loop(v.row, size(v.out)):
            code.let(_ROW_OF_X, _X[v.row])
            self.compute(self._part(of_x=True, of_u=False))
            self.compute(nests.over_block(self._part(of_x=True, of_u=True), along_u))
            result = nests.with_sample(self._program[-1].target, along_u)
            code.paragraph()
            with self.nest([SAMPLE], SAMPLE):
                code.assign(v.out[v.row, self.index(SAMPLE)], self.lower(result))

    def _argmax(self, statement: Statement) -> None:
        """A running maximum for each u, so that the inner loop is again the one along u."""
        if statement.indices != (SAMPLE,):
            return super()._argmax(statement)
        self.allocate("#leading", [SAMPLE])
        top, best = self.element(statement.target), self.element(Read("#leading", SAMPLE))
        with self.nest([SAMPLE], SAMPLE):
            self.code.assign(group(best, top), group(-math.inf, -1))
        with self.nest([*statement.reduced, SAMPLE], sp.Tuple(*statement.reduced, SAMPLE)):
            leads = operation(v.candidate, ">", best)
            self.code.assign(v.candidate, self.lower(statement.body))
            self.code.assign(top, Choice(leads, self.index(statement.reduced[0]), top))
            self.code.assign(best, Choice(leads, v.candidate, best))
        return None


def _is_general_power(part: sp.Expr) -> bool:
    if not part.is_Pow or part.is_number:
        return False
    return bool(abs(part.exp) != sp.S.Half and not part.exp.is_Integer)
