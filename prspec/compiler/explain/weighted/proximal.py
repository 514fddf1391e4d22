"""The constraints, and the step that keeps them and the penalty's norms exactly."""

from collections.abc import Iterator
from dataclasses import replace

from prspec.compiler.derive.properties import prove
from prspec.compiler.derive.weighted import Derivation
from prspec.compiler.explain import tree
from prspec.compiler.explain.document import Block, Equation, say
from prspec.compiler.explain.weighted.gradient import Gradient
from prspec.language import WeightedSpec
from prspec.language.facts import Facts
from prspec.language.parser import parse
from prspec.language.structure import structure_of, without_norms
from prspec.language.syntax import Call, Expr, Name, call, number


def constraints(gradient: Gradient) -> Iterator[Block]:
    spec = gradient.spec
    if spec.constraints:
        indexed = any(constraint.formula.indices for constraint in spec.constraints)
        where = ", at every index at which their terms exist" if indexed else ""
        yield say(f"The weights must meet these{where}:")
    for constraint in spec.constraints:
        test = parse(constraint.formula.name)
        assert isinstance(test, Call)
        sides = map(gradient.notation.shown, test.arguments)
        yield Equation(call(test.function.replace("==", "="), *sides))
    if spec.constraint_means:
        yield say("Those means are linear in the weights, with factors that are computed once.")


def with_norms_exact(spec: WeightedSpec, facts: Facts) -> Facts:
    """Norms have a step of their own, so only the rest of the penalty can need rounding."""
    parts = structure_of(spec).penalty
    if not parts.norms or parts.rest_has_abs:
        return facts
    rest = prove(Derivation(without_norms(spec), stable=True)).penalty if parts.rest else "none"
    return replace(facts, penalty="kinked" if rest == "kinked" else "smooth")


def step(gradient: Gradient, facts: Facts) -> Iterator[Block]:
    spec, parts = gradient.spec, structure_of(gradient.spec).penalty
    exact = facts.penalty != "kinked"
    has_norms = exact and bool(parts.norms or parts.absolutes)
    if not (spec.constraints or (exact and parts.norms)):
        return
    unused = gradient.notation.unused
    f, h = Name(unused("f", "φ")), Name(unused("h", "ψ"))
    a, s = tree.vector(unused("a", "θ")), tree.vector(unused("s", "v"))
    half = call("/", number(1), number(2))
    curved = call("*", half, tree.transposed(s, tree.beside(tree.vector("H"), s)))
    model: Expr = call("+", tree.transposed(tree.nabla(f), s), curved)
    yield say(
        "Let {} hold all the weights, and {} be the smooth part of {}, with the Hessian {}.",
        *(a, f, gradient.criterion, tree.vector("H")),
    )
    if has_norms:
        model = call("+", model, call(h.name, call("+", a, s)))
        yield say("Let {} be the rest: the absolute values and the norms.", h)
    within = ", with {} inside the constraints" if spec.constraints else ""
    yield say(
        f"Each step {{}} minimises {{}}{within}.", s, model, *[call("+", a, s)] * bool(within)
    )
    yield say(
        "It is solved exactly on the face where some of those terms are 0, and multipliers check "
        "the face. So zeros, ties and bounds are exact."
    )
