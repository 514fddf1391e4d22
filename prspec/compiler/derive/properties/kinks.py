"""Where a piecewise linear loss bends, as formulas in the spec language."""

import sympy as sp

from prspec.compiler.derive.properties.piecewise import decide, first_switch, switch_value
from prspec.compiler.ir.program import Program, written_out
from prspec.compiler.ir.symbols import Read, arrays
from prspec.language import WeightedSpec

#: Each kink costs the solvers a number for each sample.
_MOST_KINKS = 8
#: The operations in a loss that is searched for kinks.
_LARGEST_LOSS = 200
_PRINTABLE = (sp.Add, sp.Mul, sp.Pow, sp.Rational, Read, sp.log, sp.exp)


def kinks_in_score(spec: WeightedSpec, program: Program, score: Read) -> tuple[str, ...]:
    """Scores between which the loss is linear in g; none if it curves, or they cannot be found.

    Both sides of every switch are followed, so the list holds for any values of the constants.
    """
    if (loss := written_out(program, _LARGEST_LOSS)) is None:
        return ()
    roots: dict[sp.Expr, None] = {}
    pieces, known = [loss], {*spec.constants, "t", "z", "n", "d"}
    known |= {formula.name for formula in spec.fixed if not formula.axes}
    known |= {column.name for column in spec.columns}
    while pieces:
        body = pieces.pop()
        switch = first_switch(body, lambda part: part.has(score))
        line = body if switch is None else sp.expand(switch_value(switch))
        if (slope := line.diff(score)).has(score) or len(roots) > _MOST_KINKS:
            return ()
        if switch is None:
            continue
        if slope != 0:
            roots[sp.expand(-line.xreplace({score: sp.S.Zero}) / slope)] = None
        pieces += [decide(body, switch, side) for side in (-1, 1)]
    parts = (part for root in roots for part in sp.preorder_traversal(root))
    if not (arrays(*roots) <= known and all(isinstance(part, _PRINTABLE) for part in parts)):
        return ()
    return tuple(map(str, roots))
