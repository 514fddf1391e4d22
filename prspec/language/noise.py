"""Random draws in formulas. A spec's own formulas take their means; those of its steps draw them.

A draw is a function of the sample's key, which is one more column, and of its element. So it is
the same however the samples are shared among threads, and in the backward pass as in the forward.
"""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from prspec.language.model import Column, WeightedSpec
from prspec.language.syntax import (
    NOISE_FUNCTIONS,
    Axis,
    Call,
    Expr,
    Formula,
    Name,
    Number,
    Reduction,
    Size,
    call,
    calls_in,
    map_children,
    number,
    walk,
)

KEY = "key#noise"
_HALF = Number(Fraction(1, 2))


def without_noise(spec: WeightedSpec) -> WeightedSpec:
    stated = (*spec.discriminant, *spec.criterion)
    drawn = tuple(formula for formula in stated if calls_in(formula.body) & NOISE_FUNCTIONS.keys())

    def means(formulas: tuple[Formula, ...]) -> tuple[Formula, ...]:
        return tuple(replace(formula, body=_mean(formula.body)) for formula in formulas)

    if not any(calls_in(f.body) & NOISE_FUNCTIONS.keys() for f in (*drawn, *spec.statistics)):
        return spec
    return replace(
        spec,
        noisy_formulas=drawn,
        discriminant=means(spec.discriminant),
        criterion=means(spec.criterion),
        statistics=means(spec.statistics),
    )


def _mean(node: Expr) -> Expr:
    match node := map_children(node, _mean):
        case Call("bernoulli" | "normal", (mean, *_)):
            return mean
        case Call("uniform", ends):
            return call("*", _HALF, call("+", *ends))
    return node


@lru_cache(64)
def noisy(spec: WeightedSpec) -> WeightedSpec:
    stated, draws = {formula.name: formula for formula in spec.noisy_formulas}, list[Formula]()
    parts = (part for formula in stated.values() for part in walk(formula.body))
    count = sum(isinstance(part, Call) and part.function in NOISE_FUNCTIONS for part in parts)

    def uniform(bound: dict[str, Axis]) -> Expr:
        element: Expr = number(0)
        for letter, axis in bound.items():
            element = call("+", call("*", element, Size(letter, axis)), Name(letter))
        element = call("+", call("*", element, number(2 * count)), number(len(draws)))
        body = call("draw", Name(KEY), element)
        draws.append(
            Formula(f"uniform#{len(draws) + 1}", tuple(bound), body, tuple(bound.values()))
        )
        return draws[-1].head

    def drawn(node: Expr, bound: dict[str, Axis]) -> Expr:
        inner = bound | {node.index: node.axis} if isinstance(node, Reduction) else bound
        match node := map_children(node, lambda part: drawn(part, inner)):
            case Call("bernoulli", (p,)):
                return call("where", call("<", uniform(bound), p), number(1), number(0))
            case Call("uniform", (low, high)):
                return call("+", low, call("*", call("-", high, low), uniform(bound)))
            case Call("normal", (mean, sd)):  # by Box and Muller's method
                radius = call("sqrt", call("*", number(-2), call("log", uniform(bound))))
                angle = call("*", call("*", number(2), Name("pi")), uniform(bound))
                return call("+", mean, call("*", sd, call("*", radius, call("cos", angle))))
        return node

    def with_draws(formulas: tuple[Formula, ...]) -> Iterator[Formula]:
        for formula in formulas:
            before, formula = len(draws), stated.get(formula.name, formula)
            body = drawn(formula.body, dict(zip(formula.indices, formula.axes, strict=True)))
            yield from (*draws[before:], replace(formula, body=body))

    return replace(
        spec,
        variant=spec.variant_after("noisy"),
        columns=(*spec.columns, Column(KEY, "unit")),
        discriminant=tuple(with_draws(spec.discriminant)),
        criterion=tuple(with_draws(spec.criterion)),
        noisy_formulas=(),
        predict=(),
    )
