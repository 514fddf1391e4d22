"""Random well-formed formulas over given arrays."""

from collections.abc import Sequence
from random import Random
from typing import Any

CONSTANTS = {"b": 0.5, "gamma": 1.5}
#: Index letters by what they count.
LETTERS = {"features": "im", "units": "jl", "classes": "ce", "terms": "qr"}
SHAPES = [
    *("{u} + {v}", "{u} - {v}", "{u}*{v}", "{u}*{v}", "-{u}", "{u}^2", "{u}/(1 + {v}^2)"),
    *("tanh({u})", "sigmoid({u})", "softplus({u})", "exp(-{u}^2)", "exp(sin({u}))", "atan({u})"),
    *("log(1 + exp({u}))", "1/(1 + exp({u}))", "1 - sigmoid({u})", "log(cosh({u}))", "Phi({u})"),
    *("log(1 + {u}^2)", "sqrt(1 + {u}^2)", "erf({u})", "cos({u})", "lgamma(1 + {u}^2)"),
    *("expm1(-{u}^2)", "sigmoid({u})^gamma", "log(sigmoid({u}))", "log(1 - Phi({u}))"),
    *("abs({u})", "max(0, {u})", "min({u}, b)", "max({u}, {v})", "max(0, {u})^2", "sign({v})*{u}"),
    *("where({u} > {v}, {u}, b*{v})", "where({u} > 0, log({u}), {v})", "({u} <= b)*{v}"),
    *("where({u} > 0 and {v} < 1, sqrt({u}), 0)", "where(abs({u}) < b, {u}^2/2, abs({u}))"),
]


class Writer:
    def __init__(self, random: Random, arrays: dict[str, tuple[str, ...]]) -> None:
        self._random = random
        #: What each array's axes count.
        self.arrays = {"b": (), **arrays}
        self.shapes, self.has_label = SHAPES, False

    def pick(self, choices: Sequence[Any]) -> Any:
        return self._random.choice(list(choices))

    def chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def read(self, name: str, bound: str, using: str = "") -> str:
        subscripts = []
        for kind in self.arrays[name]:
            letters = [letter for letter in bound if letter in LETTERS[kind]]
            fixed = ["label"] if kind == "classes" and self.has_label else ["0", "1"]
            subscripts.append(using if using and using in letters else self.pick(letters or fixed))
            using = "" if using in subscripts else using
        return f"{name}[{','.join(subscripts)}]" if subscripts else name

    def leaf(self, bound: str) -> str:
        return self.read(self.pick(self.arrays), bound)

    def over(self, letter: str, bound: str) -> str:
        """A read that ties the letter to its size."""
        kind = next(kind for kind, letters in LETTERS.items() if letter in letters)
        return self.read(self.pick([n for n, a in self.arrays.items() if kind in a]), bound, letter)

    def formula(self, bound: str, depth: int, start: str = "") -> str:
        """A random formula, which holds `start` if that is given."""
        if depth == 0:
            return start or self.leaf(bound)
        kinds = sorted({kind for axes in self.arrays.values() for kind in axes})
        free = [letter for kind in kinds for letter in LETTERS[kind] if letter not in bound]
        if free and not start and len(bound) < 2 and self.chance(1 / 3):
            letter = self.pick(free)
            reducer = self.pick(["sum", "sum", "sum", "max_over", "min_over", "logsumexp"])
            body = self.formula(bound + letter, depth - 1, self.over(letter, bound + letter))
            return self.reduced(reducer, letter, body)
        shape = self.pick(self.shapes)
        other = self.formula(bound, depth - 1) if "{v}" in shape else ""
        return f"({shape.format(u=self.formula(bound, depth - 1, start), v=other)})"

    def reduced(self, reducer: str, letter: str, body: str) -> str:
        return f"{reducer}({letter}{' != 0' * self.chance(1 / 3)}, {body})"
