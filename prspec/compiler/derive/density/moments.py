"""The sufficient statistics that a derivation asks for: means of functions of x, and covariances.

Second moments are taken about the means, so that an estimator never subtracts two large squares.
"""

from collections.abc import Collection
from itertools import combinations_with_replacement

import sympy as sp

from prspec.compiler.derive.density.terms import Intractable
from prspec.compiler.ir.program import Statement
from prspec.compiler.ir.symbols import Index, Read, Where, arrays, indices, reindex
from prspec.language.sizes import FEATURES

ALONG = Index("i", FEATURES)


def _picks(condition: sp.Basic) -> bool:
    """Whether it tests an index of the author's, as `x[i] == k` does for a category."""
    return any(index.size != FEATURES for index in condition.atoms(Index))


class Moments:
    def __init__(self) -> None:
        #: The functions of one sample, with one index over the features at most. x is called `x`.
        self.features: dict[str, Statement] = {}
        #: For each second moment: its two features, and whether it pairs all their elements.
        self.pairs: dict[str, tuple[str, str, bool]] = {}

    @property
    def names(self) -> list[str]:
        """The arrays, in the order that kernels pass them."""
        return [*(f"mean({name})" for name in self.features), *self.pairs]

    def _feature(self, function: sp.Expr) -> tuple[str, tuple[sp.Expr, ...]]:
        """The name of the array that holds this function's values, and its place there."""
        free = sorted(indices(function), key=lambda index: index.size != FEATURES)
        if [index.size == FEATURES for index in free] not in ([], [True], [True, False]):
            raise Intractable
        own = tuple(map(Index, "ik", (index.size for index in free)))
        body = reindex(function, dict(zip(free, own, strict=True)))
        name = next((name for name, known in self.features.items() if known.body == body), None)
        if name is None:
            name = "x" if body == Read("x", ALONG) else f"f{len(self.features.keys() - {'x'}) + 1}"
            self.features[name] = Statement(f"values({name})", own, body)
        return name, (*free,) or (sp.S.Zero,)

    def mean(self, function: sp.Expr) -> Read:
        name, place = self._feature(function)
        return Read(f"mean({name})", *place)

    def covariance(self, first: sp.Expr, second: sp.Expr) -> Read:
        both = sorted((self._feature(first), self._feature(second)), key=str)
        if any(place[1:] for _, place in both):
            raise Intractable
        (left, (i,)), (right, (j,)) = both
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
                if isinstance(node, Where) and node.args[2] == 0 and _picks(node.args[0]):
                    return masked(Where(node.args[0], 1, 0)) * masked(node.args[1])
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
