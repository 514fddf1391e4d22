"""The formulas that a derivation starts from, and the symbols that it gives them."""

from dataclasses import replace

from prspec.compiler.explain import algebra
from prspec.compiler.explain.calculus import Calculus
from prspec.compiler.explain.notation import Alias, Notation
from prspec.compiler.ir.lower import lower
from prspec.compiler.ir.program import Program
from prspec.language import WeightedSpec
from prspec.language.library import bare_name
from prspec.language.syntax import Formula, Mean, Name, names_in


def criterion_of(spec: WeightedSpec) -> tuple[Formula, ...]:
    return spec.stated_criterion or spec.criterion


def aim_of(spec: WeightedSpec) -> str:
    """The author's formula that training is about."""
    if not spec.coupled or names_in(spec.formulas["loss"].body):
        return "loss"
    return "maximize" if spec.maximizes else "minimize"


def term_of(mean: Formula) -> Formula:
    assert isinstance(mean.body, Mean)
    return replace(mean, name=f"{mean.name}#term", body=mean.body.body)


def authors_program(spec: WeightedSpec) -> Program:
    """A mean is one of its inputs, so that it is never taken for a sum over an index."""
    formulas = (*spec.discriminant, *criterion_of(spec))
    return lower((term_of(f) if isinstance(f.body, Mean) else f for f in formulas), spec.learned)


def unnamed_means(spec: WeightedSpec) -> dict[str, Formula]:
    """Those that stand inside another formula."""
    blocks = (spec.document.get(key, ()) for key in ("discriminant", "criterion", "predict"))
    named = {bare_name(key) for block in blocks for key in block}
    formulas = (*spec.statistics, *spec.stated_criterion)
    return {f.name: f for f in formulas if isinstance(f.body, Mean) and f.name not in named}


def notation_of(spec: WeightedSpec, program: Program) -> Notation:
    weights = [weight.name for weight in spec.weights]
    lines = (*spec.rule.state, *spec.rule.lines) if spec.rule else ()
    rates = names_in(*(line.body for line in lines)) - names_in(*(f.body for f in spec.criterion))
    fixed = [*spec.constants, *(formula.name for formula in spec.fixed)]
    ranks = {name: algebra.RATE if name in rates else algebra.CONSTANT for name in fixed}
    ranks |= dict.fromkeys(weights, algebra.WEIGHT)
    own = [line.name for line in lines]
    ranks |= {f"!{name}": algebra.RATE for name in ("k", *own)}
    calculus = Calculus(program, one_hot=spec.task == "multiclass")
    names = {*fixed, *spec.formulas, *weights, *own, *(column.name for column in spec.columns)}
    notation = Notation(calculus, names, ranks, (*spec.weights, *spec.fixed))
    notation.unnamed = unnamed_means(spec)
    notation.written_out = {f.name for f in spec.statistics} & notation.unnamed.keys()
    symbols = {aim_of(spec): ("F", "Q"), "loss": ("ℓ", "L"), "penalty": ("R", "Ω")}
    learned = [name for name in notation.unnamed if name in spec.learned]
    symbols |= {name: (f"M{count}", name) for count, name in enumerate(learned, 1)}
    for name, choices in symbols.items():
        notation.introduce(name, Alias(name, Name(notation.unused(*choices))))
    return notation
