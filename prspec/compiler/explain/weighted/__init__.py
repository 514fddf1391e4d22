"""The derivation of a spec with weights."""

from prspec.compiler.explain import tree
from prspec.compiler.explain.document import Equation
from prspec.compiler.explain.text import as_text
from prspec.compiler.explain.weighted.rows import gradient_of
from prspec.compiler.explain.weighted.sections import explain, update_of
from prspec.compiler.explain.weighted.symbols import (
    aim_of,
    authors_program,
    criterion_of,
    notation_of,
)
from prspec.compiler.ir.lower import Lowering
from prspec.compiler.ir.symbols import Index, Read
from prspec.language import WeightedSpec
from prspec.language.model import Expectation
from prspec.language.syntax import Name, unparse

__all__ = ["derived_formula", "explain", "formula_lines", "update_lines"]


def formula_lines(spec: WeightedSpec) -> list[str]:
    """The statistics, the formulas and J, in the spec language."""
    formulas = (*spec.statistics, *spec.discriminant, *criterion_of(spec), *spec.predict)
    noisy = {formula.name: formula for formula in spec.noisy_formulas}
    formulas = tuple(noisy.get(formula.name, formula) for formula in formulas)
    lines = [f"{unparse(formula.head)} = {unparse(formula.body)}" for formula in formulas]
    aim = aim_of(spec)
    total = {"loss": f"{spec.reduce} of the loss", "maximize": "-maximize"}.get(aim, aim)
    penalty = " + penalty" if any(f.name == "penalty" for f in criterion_of(spec)) else ""
    return [*lines, f"J = {total}{penalty}"]


def update_lines(spec: WeightedSpec) -> list[str]:
    """The update as plain text, after the equations that it refers to."""
    gradient = gradient_of(spec)

    def lines(*equations: Equation) -> list[str]:
        return [as_text(e.shown) for e in gradient.notation.with_parts(equations, set())]

    if update := update_of(gradient):
        return lines(*gradient.draw_equations(), *update.needs(), *update.equations())
    totals = gradient.criterion_equations()
    equations = [*gradient.referred_equations(), *totals] if totals else gradient.sample_equations()
    if spec.coupled:
        parts = (f for f in spec.stated_criterion if f.name in (aim_of(spec), "penalty"))
        equations = [*map(gradient.notation.stated, parts), *equations]
    aim = as_text(gradient.definition() if spec.coupled else gradient.criterion)
    return [f"minimise {aim}, with", *lines(*equations)]


def derived_formula(spec: WeightedSpec, expectation: Expectation) -> str:
    """What an `expect` entry should say, in the spec language."""
    notation, stated = notation_of(spec, authors_program(spec)), expectation.stated
    bound = dict(zip(stated.indices, map(Index, stated.indices, stated.shape), strict=True))

    def element(name: Name) -> Read:
        read: Read = Lowering(()).name(name, bound)
        return read

    formula = notation.calculus.derivative(element(expectation.of), *map(element, expectation.by))
    return unparse(tree.in_spec_language(notation.tree(formula, bound.values())))
