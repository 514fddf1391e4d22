"""Name the net inputs that an author wrote inside an activation, so that each can have a delta."""

from collections.abc import Mapping
from dataclasses import replace

from prspec.language import WeightedSpec
from prspec.language.syntax import (
    FUNCTIONS,
    Axis,
    Call,
    Expr,
    Formula,
    Name,
    Reduction,
    letters_in,
    map_children,
    names_in,
)


def with_named_nets(spec: WeightedSpec) -> WeightedSpec:
    """An equivalent spec, in which `h[j]: tanh(sum(...) + b[j])` reads a formula `net_h[j]`."""
    formulas: list[Formula] = []
    taken = {*spec.constants, *spec.formulas, *(weight.name for weight in spec.weights)}
    nets: dict[tuple[Expr, tuple[str, ...]], Name] = {}
    learned, weights = set(spec.learned), {weight.name for weight in spec.weights}

    def named(node: Expr, owner: str, bound: Mapping[str, Axis]) -> Expr:
        # A sum of weights alone is a norm or the like, and no unit's input.
        if not (_is_sum(node) and names_in(node) & learned) or names_in(node) <= weights:
            return node
        used = letters_in(node)
        axes = {letter: axis for letter, axis in bound.items() if letter in used}
        key = node, tuple(axis.size for axis in axes.values())
        if key not in nets:
            name, count = f"net_{owner}", 1
            while name in taken:
                count += 1
                name = f"net_{owner}{count}"
            taken.add(name)
            learned.add(name)
            formulas.append(Formula(name, tuple(axes), node, tuple(axes.values())))
            nets[key] = formulas[-1].head
        return nets[key]

    def visit(node: Expr, owner: str, bound: Mapping[str, Axis]) -> Expr:
        inner = {**bound, node.index: node.axis} if isinstance(node, Reduction) else bound
        node = map_children(node, lambda child: visit(child, owner, inner))
        if isinstance(node, Call) and node.function in FUNCTIONS.keys() - {"where"}:
            return map_children(node, lambda argument: named(argument, owner, bound))
        return node

    for formula in spec.discriminant:
        bound = dict(zip(formula.indices, formula.axes, strict=True))
        formulas.append(replace(formula, body=visit(formula.body, formula.name, bound)))
    return replace(spec, discriminant=tuple(formulas))


def _is_sum(node: Expr) -> bool:
    if isinstance(node, Call) and node.function in ("+", "-"):
        return any(map(_is_sum, node.arguments))
    return isinstance(node, Reduction) and node.reducer in ("sum", "max_over")
