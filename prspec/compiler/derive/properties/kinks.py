"""Where a piecewise linear or quadratic loss changes its form, as formulas in the spec language."""

import sympy as sp

from prspec.compiler.derive.properties.piecewise import decide, first_switch, switch_value
from prspec.compiler.derive.weighted import stated_program
from prspec.compiler.ir.program import Program, needed_for, written_out
from prspec.compiler.ir.symbols import Read, Z, arrays
from prspec.language import WeightedSpec

#: Each kink costs the solvers a number for each sample.
_MOST_KINKS = 8
#: The operations in a loss that is searched for kinks.
_LARGEST_LOSS = 200
_PRINTABLE = (sp.Add, sp.Mul, sp.Pow, sp.Rational, Read, sp.log, sp.exp)


def kinks_in_score(spec: WeightedSpec, program: Program, score: Read) -> tuple[str, ...]:
    """Scores between which the loss is linear in g; none if it curves, or they cannot be found."""
    loss = written_out(program, _LARGEST_LOSS)
    return () if loss is None else _printed(spec, joints_of(loss, score, 1))


def loss_of_score(spec: WeightedSpec) -> sp.Expr | None:
    """The loss as one formula of a single score, if it can be written so."""
    program = needed_for(stated_program(spec), ["loss"], given=["g"])
    return None if spec.per_class else written_out(program, _LARGEST_LOSS)


def joints_in_score(spec: WeightedSpec) -> tuple[str, ...]:
    """Scores between which the loss is at most quadratic in g."""
    if (loss := loss_of_score(spec)) is None:
        return ()
    if (joints := _printed(spec, joints_of(loss, Read("g"), 2))) or spec.task != "binary":
        return joints
    # A joint may differ between the classes in a way that cannot be printed.
    cases = [_printed(spec, joints_of(of_class(loss, z), Read("g"), 2)) for z in (-1, 1)]
    return tuple(dict.fromkeys(cases[0] + cases[1])) if all(cases) else ()


def of_class(loss: sp.Expr, z: int) -> sp.Expr:
    return loss.xreplace({Z: sp.S(z), Read("t"): sp.S(int(z > 0))})


def joints_of(loss: sp.Expr, score: Read, degree: int) -> list[sp.Expr]:
    """Both sides of every switch are followed, so the list holds for any constants."""
    roots: dict[sp.Expr, None] = {}
    pieces = [loss]
    while pieces:
        body = pieces.pop()
        switch = first_switch(body, lambda part: part.has(score))
        line = body if switch is None else sp.expand(switch_value(switch))
        slope = line.diff(score, degree if switch is None else 1)
        if slope.has(score) or len(roots) > _MOST_KINKS:
            return []
        if switch is None:
            continue
        if slope != 0:
            roots[sp.expand(-line.xreplace({score: sp.S.Zero}) / slope)] = None
        pieces += [decide(body, switch, side) for side in (-1, 1)]
    return list(roots)


def _printed(spec: WeightedSpec, roots: list[sp.Expr]) -> tuple[str, ...]:
    known = {*spec.constants, "t", "z", "n", "d"}
    known |= {formula.name for formula in spec.fixed if not formula.axes}
    known |= {column.name for column in spec.columns}
    parts = (part for root in roots for part in sp.preorder_traversal(root))
    if not (arrays(*roots) <= known and all(isinstance(part, _PRINTABLE) for part in parts)):
        return ()
    return tuple(map(str, roots))
