"""What can be proved of a criterion from its form. A claim that is made is true; not every true
one is found."""

from dataclasses import dataclass
from typing import Literal

from prspec.compiler.derive.properties.analysis import Analysis
from prspec.compiler.derive.properties.kinks import kinks_in_score
from prspec.compiler.derive.properties.shape import (
    Kink,
    Proof,
    Shape,
    best,
    both,
    fixed,
    known,
    total,
)
from prspec.compiler.derive.weighted import Derivation, stable_program, stated_program
from prspec.compiler.ir.program import Program, needed_for
from prspec.compiler.ir.symbols import Read
from prspec.language.facts import Facts
from prspec.language.model import COUPLED

__all__ = ["Findings", "Kink", "examine", "prove"]


@dataclass(frozen=True)
class Findings:
    """The facts, and what else a reader wants to know."""

    facts: Facts
    #: The only places where the gradient can jump, in the names of the unstabilised program.
    loss_kinks: tuple[Kink, ...]
    penalty_kinks: tuple[Kink, ...]
    #: For each sample, the loss's slope in the scores is bounded.
    bounded_slope: Proof


def prove(derivation: Derivation) -> Facts:
    return _facts(derivation, *_shapes(derivation))


def examine(derivation: Derivation) -> Findings:
    spec, (loss, penalty) = derivation.spec, _shapes(derivation)
    program: Program = [statement for statement in stated_program(spec) if statement.name != "g"]
    slope = Analysis(spec, program, ["g"])["loss"].lipschitz
    if slope is None:
        program = stable_program(spec, needed_for(program, ["loss"]), spec.criterion)
        slope = Analysis(spec, program, ["g"])["loss"].lipschitz
    return Findings(_facts(derivation, loss, penalty), loss.kinks, penalty.kinks, slope)


def _shapes(derivation: Derivation) -> tuple[Shape, Shape]:
    """The loss's and the penalty's. The stable form shows some things that the author's hides."""
    spec = derivation.spec
    stated = Analysis(spec, stated_program(spec), derivation.weights)
    parts = []
    for name in ("loss", COUPLED) if spec.coupled else ("loss",):
        parts.append(shape := stated[name])
        if shape.smooth is None or shape.convex is None:
            program = needed_for(derivation.values, [name])
            parts[-1] = best(shape, Analysis(spec, program, derivation.weights)[name])
    loss = total(*parts) if spec.coupled else parts[0]
    return loss, stated["penalty"] if "penalty" in spec.formulas else fixed(known("nonnegative"))


def _smoothness(shape: Shape) -> Literal["quadratic", "smooth", "kinked"]:
    return "quadratic" if shape.degree <= 2 else "kinked" if shape.smooth is None else "smooth"


def _facts(derivation: Derivation, loss: Shape, penalty: Shape) -> Facts:
    convex = both(loss.convex, penalty.convex)
    is_l1 = penalty.smooth is None and penalty.l1 is not None
    used = (convex, loss.smooth, penalty.l1)
    conditions = {condition for proof in used for condition in proof or ()}
    implied = {c.replace(">", ">=").replace("<", "<=") for c in conditions if "=" not in c}
    spec, one_score = derivation.spec, derivation.linear and derivation.structure.one_score
    hinged = one_score and convex is not None and loss.smooth is None
    structure, kinks = derivation.structure, tuple[str, ...]()
    if hinged and structure.split:
        score = structure.score.formula.name
        program = needed_for(stated_program(structure.split), ["loss"], given=[score])
        kinks = kinks_in_score(spec, program, Read(score))
    return Facts(
        linear=derivation.linear or structure.in_place,
        one_score=one_score,
        loss=_smoothness(loss),
        penalty="none" if penalty.degree == 0 else "l1" if is_l1 else _smoothness(penalty),
        separable_penalty=penalty.separable is not None,
        convex=convex is not None,
        kinks=kinks,
        assumptions=tuple(sorted(conditions - implied)),
    )
