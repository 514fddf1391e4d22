"""The formulas that a derivation starts from, and the symbols that it gives them."""

from dataclasses import replace

from prspec.compiler.explain import algebra
from prspec.compiler.explain.calculus import Calculus
from prspec.compiler.explain.notation import OF_ROW, Alias, Notation
from prspec.compiler.explain.shares import with_shares
from prspec.compiler.ir.lower import lower
from prspec.compiler.ir.program import Program
from prspec.language import WeightedSpec
from prspec.language.library import bare_name
from prspec.language.model import COUPLED
from prspec.language.syntax import (
    Expr,
    Formula,
    Mean,
    Name,
    OfRow,
    OverGroup,
    map_children,
    names_in,
    unparse,
)


def criterion_of(spec: WeightedSpec) -> tuple[Formula, ...]:
    return spec.stated_criterion or spec.criterion


def aim_of(spec: WeightedSpec) -> str:
    """The author's formula that training is about."""
    if not spec.coupled or names_in(spec.formulas["loss"].body):
        return "loss"
    return "maximize" if spec.maximizes else "minimize"


def term_of(formula: Formula) -> Formula:
    """Of a reduction over rows. Another row's value is an input with a name of its own."""

    def flat(node: Expr) -> Expr:
        if isinstance(node, OfRow):
            return Name(f"{unparse(node.value)}{OF_ROW}{node.index}")
        return map_children(node, flat)

    assert isinstance(formula.body, Mean | OverGroup)
    return replace(formula, name=f"{formula.name}#term", body=flat(formula.body.body))


def authors_program(spec: WeightedSpec) -> Program:
    """A reduction over rows is an input, so that it is never taken for one over an index."""
    stated = (*spec.discriminant, *criterion_of(spec))
    formulas = [term_of(f) if isinstance(f.body, Mean | OverGroup) else f for f in stated]
    read = names_in(*(formula.body for formula in formulas))
    learned = {name for name in read if name.partition(OF_ROW)[0] in spec.learned}
    return with_shares(lower(formulas, learned), learned)


def of_rows(spec: WeightedSpec) -> set[str]:
    """The inputs and formulas that differ from one row to the next."""
    names = {*spec.row_inputs}
    for formula in (f for f in spec.formulas.values() if not isinstance(f.body, Mean)):
        if isinstance(formula.body, OverGroup) or names_in(formula.body) & names:
            names.add(formula.name)
    return names


def _unnamed(spec: WeightedSpec) -> dict[str, Formula]:
    """The reductions over rows that stand inside another formula."""
    blocks = (spec.document.get(key, ()) for key in ("discriminant", "criterion", "predict"))
    named = {bare_name(key) for block in blocks for key in block}
    formulas = (*spec.statistics, *criterion_of(spec))
    return {
        f.name: f for f in formulas if isinstance(f.body, Mean | OverGroup) and f.name not in named
    }


def notation_of(spec: WeightedSpec, program: Program) -> Notation:
    weights = [weight.name for weight in spec.weights]
    lines = (*spec.rule.state, *spec.rule.lines) if spec.rule else ()
    rates = names_in(*(line.body for line in lines)) - names_in(*(f.body for f in spec.criterion))
    fixed = [*spec.constants, *(formula.name for formula in spec.fixed)]
    fixed += spec.formulas.keys() - of_rows(spec) - spec.learned
    ranks = {name: algebra.RATE if name in rates else algebra.CONSTANT for name in fixed}
    ranks |= dict.fromkeys(weights, algebra.WEIGHT)
    own = [line.name for line in lines]
    ranks |= {f"!{name}": algebra.RATE for name in ("k", *own)}
    calculus = Calculus(program, spec.task)
    names = {*fixed, *spec.formulas, *weights, *own, *(column.name for column in spec.columns)}
    notation = Notation(calculus, names, ranks, (*spec.weights, *spec.fixed))
    notation.row_letters = {f.body.index for f in spec.criterion if isinstance(f.body, OverGroup)}
    notation.unnamed = _unnamed(spec)
    of_constraints = {f.name for f in spec.constraint_means} - spec.needed_for(COUPLED)
    notation.written_out = notation.unnamed.keys() - (spec.learned - of_constraints)
    symbols = {aim_of(spec): ("F", "Q"), "loss": ("ℓ", "L"), "penalty": ("R", "Ω")}
    learned = [name for name in notation.unnamed if name not in notation.written_out]
    symbols |= {
        name: (f"{'S' if spec.grouped else 'M'}{count}", name)
        for count, name in enumerate(learned, 1)
    }
    for name, choices in symbols.items():
        notation.introduce(name, Alias(name, Name(notation.unused(*choices))))
    return notation
