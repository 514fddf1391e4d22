"""The loss as the kernels compute it, where that is not how the author wrote it."""

from collections.abc import Iterator

import sympy as sp

from prspec.compiler.derive.cases import branches
from prspec.compiler.derive.differentiate import reverse
from prspec.compiler.derive.weighted import Derivation
from prspec.compiler.explain import tree
from prspec.compiler.explain.document import Block, say
from prspec.compiler.explain.tidy import tidy
from prspec.compiler.explain.weighted.gradient import Gradient, notation_of
from prspec.compiler.ir.program import needed_for
from prspec.language.syntax import Name, calls_in


def stable_form(gradient: Gradient, derivation: Derivation) -> Iterator[Block]:
    spec, program = derivation.spec, derivation.values
    gaps = [s.name for s in program if "#gap" in s.name]
    # The zero case of a gap only spares the kernel a subtraction of equals.
    values = [
        s.with_body(branches(s.body)[-1]) if s.name in gaps else s
        for s in needed_for(program, ["loss"])
    ]
    notation = notation_of(spec, values)
    calculus = notation.calculus
    calculus.open(gaps)
    loss = notation.definition(calculus.definitions["loss"])
    stated = calls_in(
        *(formula.body for formula in spec.formulas.values() if formula not in spec.predict)
    )
    if not calls_in(loss) & tree.DEFINITIONS.keys() - stated:
        return
    yield say(
        "The generated code computes the same loss in a form that is safer at extreme scores:"
    )
    yield notation.equation(gradient.loss, loss, "loss")
    of_score = needed_for(program, ["loss"], given=["g"])
    is_one_formula = len(of_score) == 1 and not gradient.g.subscripts
    if is_one_formula and derivation.linear and "g" in of_score[0].inputs:
        slope = reverse(of_score, "loss", derivation.scores)[-1].body
        slope = sp.factor_terms(slope) if slope.is_Add else slope
        if tidy(slope) != gradient.slope:
            left = tree.partial(gradient.loss, Name("g"))
            yield notation.equation(left, notation.tree(slope), "diff(loss, g)")
