"""The sufficient statistics that a derivation asks for: means of functions of x, and covariances.

Second moments are taken about the means, so that an estimator never subtracts two large squares.
"""

from collections.abc import Collection
from itertools import combinations_with_replacement

import sympy as sp

from prspec.compiler.derive.density.terms import Intractable
from prspec.compiler.ir.program import Statement
from prspec.compiler.ir.symbols import Index, Read, arrays, indices, reindex
from prspec.language.sizes import FEATURES

ALONG = Index("i", FEATURES)


class Moments:
    def __init__(self) -> None:
        #: The functions of one sample, each with one index or none. x itself is called `x`.
        self.features: dict[str, Statement] = {}
        #: For each second moment: its two features, and whether it pairs all their elements.
        self.pairs: dict[str, tuple[str, str, bool]] = {}

    @property
    def names(self) -> list[str]:
        """The arrays, in the order that kernels pass them."""
        return [*(f"mean({name})" for name in self.features), *self.pairs]

    def _feature(self, function: sp.Expr) -> tuple[str, sp.Expr]:
        """The name of the array that holds this function's values, and its place there."""
        free = tuple(indices(function))
        if len(free) > 1:
            raise Intractable
        body = reindex(function, dict.fromkeys(free, ALONG))
        name = next((name for name, known in self.features.items() if known.body == body), None)
        if name is None:
            name = "x" if body == Read("x", ALONG) else f"f{len(self.features.keys() - {'x'}) + 1}"
            self.features[name] = Statement(f"values({name})", (ALONG,) * len(free), body)
        return name, free[0] if free else sp.S.Zero

    def mean(self, function: sp.Expr) -> Read:
        name, place = self._feature(function)
        return Read(f"mean({name})", place)

    def covariance(self, first: sp.Expr, second: sp.Expr) -> Read:
        (left, i), (right, j) = sorted((self._feature(first), self._feature(second)), key=str)
        kind = "var" if (left, i) == (right, j) else "cross" if i == j else "cov"
        name = f"{kind}({left})" if left == right else f"{kind}({left},{right})"
        self.pairs[name] = left, right, i != j
        return Read(name, i, j) if i != j else Read(name, i)

    def average(
        self, body: sp.Expr, of_sample: Collection[str], unknown: Collection[str]
    ) -> sp.Expr:
        """The mean over the samples of a formula that is at most quadratic in functions of x.

        `of_sample` are the arrays that depend on x, and `unknown` those that depend on parameters.
        """
        atoms: dict[sp.Expr, sp.Dummy] = {}

        def masked(node: sp.Expr) -> sp.Expr:
            if not arrays(node) & {*of_sample}:
                return node
            if node.is_Add or node.is_Mul or (node.is_Pow and node.exp == 2):
                return node.func(*map(masked, node.args))
            if arrays(node) & {*unknown}:
                raise Intractable
            return atoms.setdefault(node, sp.Dummy(real=True))

        polynomial = masked(body)
        total = polynomial.xreplace({dummy: self.mean(atom) for atom, dummy in atoms.items()})
        for (first, u), (second, v) in combinations_with_replacement(atoms.items(), 2):
            bend = polynomial.diff(u, v) / (2 if u == v else 1)
            if bend.has(*atoms.values()):
                raise Intractable
            if bend != 0:
                total += bend * self.covariance(first, second)
        return total
