"""The loss as the kernels compute it, where that is not how the author wrote it."""

from collections.abc import Iterator

import sympy as sp

from prspec.compiler.derive.cases import branches
from prspec.compiler.derive.differentiate import reverse
from prspec.compiler.derive.weighted import Derivation, stable_program, stated_program
from prspec.compiler.explain import tree
from prspec.compiler.explain.document import Block, say
from prspec.compiler.explain.tidy import tidy
from prspec.compiler.explain.weighted.gradient import Gradient
from prspec.compiler.explain.weighted.symbols import notation_of
from prspec.compiler.ir.program import needed_for
from prspec.language.syntax import FUNCTIONS, Formula, Name, calls_in, names_in


def _rewritten(derivation: Derivation) -> list[Formula]:
    """The formulas that the stable form looks into. Plain arithmetic may as well keep its name."""
    spec, found = derivation.spec, dict[str, Formula]()
    opened = spec.discriminant if derivation.structure.link == "other" else ()
    for formula in (*opened, *spec.criterion):
        is_plain = not calls_in(formula.body) & {*FUNCTIONS, "logsumexp"}
        is_plain &= not names_in(formula.body) & found.keys()
        if formula.name == "loss" or (formula.name in spec.learned and not is_plain):
            found[formula.name] = formula
    return [*found.values()]


def stable_form(gradient: Gradient, derivation: Derivation) -> Iterator[Block]:
    spec = derivation.spec
    if not gradient.by_rows or gradient.draws:
        return
    program = stable_program(spec, stated_program(spec), _rewritten(derivation))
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
    yield gradient.notation.equation(gradient.loss, loss, "loss")
    of_score = needed_for(program, ["loss"], given=["g"])
    is_one_formula = len(of_score) == 1 and not gradient.g.subscripts
    if (
        is_one_formula
        and derivation.linear
        and not spec.loss_reads_weights
        and "g" in of_score[0].inputs
    ):
        slope = reverse(of_score, "loss", derivation.scores)[-1].body
        slope = sp.factor_terms(slope) if slope.is_Add else slope
        if tidy(slope) != gradient.slope:
            left = tree.partial(gradient.loss, Name("g"))
            yield gradient.notation.equation(left, notation.tree(slope), "diff(loss, g)")
