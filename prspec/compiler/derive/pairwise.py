"""Find what a formula of two samples needs of them: only inner products, or every feature."""

from dataclasses import dataclass

import sympy as sp

from prspec.compiler.derive.stable import stabilise
from prspec.compiler.ir.functions import Abs, Sign
from prspec.compiler.ir.lower import lower
from prspec.compiler.ir.program import Program, Statement, dependents, inline, inputs_of, needed_for
from prspec.compiler.ir.symbols import Index, Read, arrays, indices, reads
from prspec.language.pairwise import SAMPLES, PairFormula

#: ‖x − u‖², x·u, x·x and u·u.
SQUARED, DOT, X_SQUARE, U_SQUARE = PRODUCTS = tuple(
    Read(f"@{name}") for name in ("squared_distance", "dot", "x_square", "u_square")
)


@dataclass(frozen=True)
class PairProgram:
    """Stable statements, the last of which is the output."""

    statements: Program
    #: Those of `PRODUCTS` that the statements read. If any, they read no feature.
    products: tuple[Read, ...]
    #: Whether a feature that is zero in both samples can be left out.
    skips_zeros: bool


def derive_pair(pair: PairFormula) -> PairProgram:
    names, output = [formula.name for formula in pair.formulas], pair.output.name
    program = stabilise(lower(pair.formulas, ()), names)
    program = [s.with_body(s.body.replace(sp.log, _log_of_product)) for s in program]
    program = needed_for(program, [output])
    by_products = _by_products(program)
    if not inputs_of(by_products) & SAMPLES:
        used = tuple(read for read in PRODUCTS if read.array in inputs_of(by_products))
        if SQUARED in used or DOT in used:
            return PairProgram(by_products, used, skips_zeros=True)
    return PairProgram(program, (), all(map(_skips_zeros, program)))


def _log_of_product(product: sp.Expr) -> sp.Expr:
    """Take powers out of a logarithm: a normaliser such as h^d overflows long before its log."""
    logs, rest = [], []
    for factor in sp.Mul.make_args(product):
        base, exponent = factor.as_base_exp()
        if exponent.is_Number or factor.is_number:
            rest.append(factor)
        elif base.is_nonnegative:
            logs.append(exponent * sp.log(base))
        else:
            logs.append(exponent * sp.log(Abs(base)))
            rest.append(Sign(base) ** exponent)
    # With an exponent of 0, a base of 0 would give 0 times infinity.
    plain = not logs or arrays(*logs) & SAMPLES or any("#" in name for name in arrays(*logs))
    return sp.log(product) if plain else sp.Add(*logs, sp.log(sp.Mul(*rest)))


def _by_products(program: Program) -> Program:
    """The program with each sum that is a combination of `PRODUCTS` written as one."""
    varying = dependents(program, SAMPLES) - SAMPLES
    known: dict[str, Statement] = {}
    rewritten = []
    for statement in program:
        if (combination := _as_products(statement, varying)) is not None:
            statement = known[statement.name] = Statement(statement.name, (), combination)
        body = inline(statement.body, known).replace(lambda part: part.is_Add, _completed_square)
        rewritten.append(statement.with_body(body))
    return needed_for(rewritten, [program[-1].name])


def _as_products(statement: Statement, varying: set[str]) -> sp.Expr | None:
    if statement.indices or len(statement.reduced) != 1 or statement.reducer != "sum":
        return None
    x, u = Read("x", *statement.reduced), Read("u", *statement.reduced)
    body = statement.body.replace(
        lambda part: part.is_Pow and isinstance(part.base, Abs) and part.exp.is_even,
        lambda part: part.base.args[0] ** part.exp,
    )
    # Expanding a high power would take long, and could not give a product.
    if any(p.has(x, u) and p.exp != 2 for p in body.atoms(sp.Pow)) or not body.has(x, u):
        return None
    if sp.count_ops(body) > 40 or (polynomial := body.as_poly(x, u)) is None:
        return None
    terms = polynomial.as_dict()
    factors = sp.Tuple(*terms.values())
    if indices(factors) or arrays(factors) & (varying | SAMPLES):
        return None
    meanings = {(2, 0): X_SQUARE, (0, 2): U_SQUARE, (1, 1): DOT, (0, 0): Read("d")}
    if terms.keys() - meanings.keys():
        return None
    total = _completed_square(sp.Add(*(meanings[key] * factor for key, factor in terms.items())))
    # A square such as (x − 2u)² would lose its digits if it were expanded.
    return None if total.has(DOT) and total.has(X_SQUARE, U_SQUARE) else total


def _completed_square(total: sp.Expr) -> sp.Expr:
    """x·x − 2x·u + u·u is ‖x − u‖², which is computed without cancellation."""
    factor = total.coeff(X_SQUARE)
    if factor == 0 or total.coeff(U_SQUARE) != factor or total.coeff(DOT) != -2 * factor:
        return total
    rest = total - factor * X_SQUARE - factor * U_SQUARE + 2 * factor * DOT
    return rest + factor * SQUARED


def _skips_zeros(statement: Statement) -> bool:
    features = [read for read in reads(statement.body) if read.array in SAMPLES]
    if statement.indices or statement.body.atoms(Index):
        return False
    if not statement.reduced:
        return not features
    if statement.reducer != "sum" or any(r.subscripts != statement.reduced for r in features):
        return False
    try:
        return bool(statement.body.xreplace(dict.fromkeys(features, sp.S.Zero)) == 0)
    except TypeError:  # a comparison with 1/0
        return False
