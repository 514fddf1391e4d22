"""Name the random draws in a spec's formulas, so that a derivative can hold each fixed."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count

from prspec.compiler.explain.weighted.symbols import criterion_of
from prspec.language import WeightedSpec
from prspec.language.model import Column
from prspec.language.syntax import (
    NOISE_FUNCTIONS,
    Axis,
    Call,
    Expr,
    Formula,
    Reduction,
    call,
    map_children,
    names_in,
    number,
)


def with_named_draws(spec: WeightedSpec) -> tuple[WeightedSpec, list[Formula]]:
    """A spec in which each draw is one more input of a row, and the draws."""
    stated, draws = {formula.name: formula for formula in spec.noisy_formulas}, list[Formula]()
    if not stated:
        return spec, draws
    taken = {*spec.constants, *spec.formulas, *spec.row_inputs, *spec.learned}
    names = (name for k in count(1) if (name := f"xi{k}") not in taken)

    def named(draw: Expr, bound: Mapping[str, Axis]) -> Expr:
        draws.append(Formula(next(names), tuple(bound), draw, tuple(bound.values())))
        return draws[-1].head

    def visit(node: Expr, bound: Mapping[str, Axis]) -> Expr:
        inner = {**bound, node.index: node.axis} if isinstance(node, Reduction) else bound
        node = map_children(node, lambda child: visit(child, inner))
        if not (isinstance(node, Call) and node.function in NOISE_FUNCTIONS):
            return node
        if node.function == "bernoulli" or not names_in(node) & spec.learned:
            return named(node, bound)
        # The slope goes through the distribution's place and width.
        first, second = node.arguments
        width = second if node.function == "normal" else call("-", second, first)
        standard = named(call(node.function, number(0), number(1)), bound)
        return call("+", first, call("*", width, standard))

    def changed(formulas: tuple[Formula, ...]) -> tuple[Formula, ...]:
        own = (stated.get(formula.name, formula) for formula in formulas)
        return tuple(
            replace(f, body=visit(f.body, dict(zip(f.indices, f.axes, strict=True)))) for f in own
        )

    spec = replace(spec, discriminant=changed(spec.discriminant))
    criterion = changed(criterion_of(spec))
    spec = (
        replace(spec, stated_criterion=criterion)
        if spec.coupled
        else replace(spec, criterion=criterion)
    )
    inputs = (Column(draw.name, "real") for draw in draws)
    return replace(spec, columns=(*spec.columns, *inputs)), draws
