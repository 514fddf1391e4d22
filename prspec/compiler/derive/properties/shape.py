"""What is known of a function of the weights, and how that carries through arithmetic."""

from dataclasses import dataclass, fields, replace
from math import inf

import sympy as sp

#: The conditions on the constants under which a claim holds; None if it is not established.
Proof = frozenset[str] | None
ALWAYS: Proof = frozenset()


def given(truth: object) -> Proof:
    return ALWAYS if truth else None


def both(*proofs: Proof) -> Proof:
    found = [proof for proof in proofs if proof is not None]
    return frozenset().union(*found) if len(found) == len(proofs) else None


def either(*proofs: Proof) -> Proof:
    return min((proof for proof in proofs if proof is not None), key=len, default=None)


@dataclass(frozen=True)
class Kink:
    """The gradient may jump where `left` equals `right`, or, with no `right`, where it ties."""

    left: sp.Expr
    right: sp.Expr | None = None


@dataclass(frozen=True)
class Shape:
    #: As a polynomial in the weights.
    degree: float = inf
    #: The gradient is continuous.
    smooth: Proof = None
    #: Smooth, but for terms such as log(u) and v/u that are infinite at the edge of their domain.
    barrier: Proof = None
    convex: Proof = None
    concave: Proof = None
    #: The gradient is bounded.
    lipschitz: Proof = None
    positive: Proof = None
    negative: Proof = None
    nonnegative: Proof = None
    nonpositive: Proof = None
    below_one: Proof = None
    #: A sum of squares of affine functions, so that its root is a norm.
    squares: Proof = None
    #: Smooth but for absolute values of single weights.
    l1: Proof = None
    #: A sum of functions of one weight each.
    separable: Proof = None
    #: Only of a function of one number.
    increasing: Proof = None
    decreasing: Proof = None
    #: The shape of its logarithm, if it is positive.
    log: "Shape | None" = None
    kinks: tuple[Kink, ...] = ()

    def __neg__(self) -> "Shape":
        return replace(
            self,
            **{a: getattr(self, b) for pair in _OPPOSITES for a, b in (pair, pair[::-1])},
            below_one=self.nonnegative,
            squares=None,
            log=None,
        )


_OPPOSITES = (
    ("convex", "concave"),
    ("positive", "negative"),
    ("nonnegative", "nonpositive"),
    ("increasing", "decreasing"),
)
_CLAIMS = [field.name for field in fields(Shape) if field.name not in ("degree", "log", "kinks")]


def known(claims: str, degree: float = inf, log: Shape | None = None) -> Shape:
    """The shape with these claims, and the weak signs that its strict ones imply."""
    names = set(claims.split())
    names |= {"nonnegative"} if "positive" in names else set()
    names |= {"nonpositive"} if "negative" in names else set()
    return replace(Shape(degree, log=log), **dict.fromkeys(names, ALWAYS))


AFFINE = known("smooth convex concave lipschitz l1 separable", degree=1)
_FIXED = replace(AFFINE, degree=0)


def fixed(signs: Shape) -> Shape:
    """Something that does not depend on the weights, and has these signs."""
    log = merge(_FIXED, signs.positive)
    return replace(
        _FIXED,
        positive=signs.positive,
        negative=signs.negative,
        nonnegative=signs.nonnegative,
        nonpositive=signs.nonpositive,
        below_one=signs.below_one,
        squares=signs.nonnegative,
        log=None if signs.positive is None else log,
    )


def merge(shape: Shape, condition: Proof) -> Shape:
    """The shape whose every claim also needs `condition`."""
    if condition == ALWAYS:
        return shape
    return Shape(**{name: both(getattr(shape, name), condition) for name in _CLAIMS})  # type: ignore[arg-type]


def kinks_of(*shapes: Shape) -> tuple[Kink, ...]:
    return tuple(dict.fromkeys(kink for shape in shapes for kink in shape.kinks))


def common(*shapes: Shape) -> Shape:
    """What holds of each."""
    logs = [shape.log for shape in shapes if shape.log]
    return Shape(
        max(shape.degree for shape in shapes),
        log=common(*logs) if len(logs) == len(shapes) else None,
        kinks=kinks_of(*shapes),
        **{name: both(*(getattr(shape, name) for shape in shapes)) for name in _CLAIMS},
    )


def best(first: Shape, second: Shape) -> Shape:
    """All that two analyses of one function found. The kinks are those of the first."""
    claims = {name: either(getattr(first, name), getattr(second, name)) for name in _CLAIMS}
    return Shape(
        min(first.degree, second.degree),
        log=first.log or second.log,
        kinks=first.kinks if claims["smooth"] is None else (),
        **claims,
    )


def total(*terms: Shape) -> Shape:
    each = common(*terms)
    log = each.log and Shape(
        smooth=each.log.smooth, convex=each.log.convex, lipschitz=each.log.lipschitz
    )
    return replace(
        each,
        positive=both(each.nonnegative, either(*(term.positive for term in terms))),
        negative=both(each.nonpositive, either(*(term.negative for term in terms))),
        below_one=None,
        log=log,
    )


def largest(each: Shape, kink: Kink) -> Shape:
    """The maximum of functions that all have the shape `each`."""
    return Shape(
        convex=each.convex,
        lipschitz=each.lipschitz,
        positive=each.positive,
        negative=each.negative,
        nonnegative=each.nonnegative,
        nonpositive=each.nonpositive,
        kinks=(*each.kinks, kink),
    )


def product(u: Shape, v: Shape) -> Shape:
    u, v = (v, u) if v.degree == 0 else (u, v)
    result = Shape(
        u.degree + v.degree,
        smooth=both(u.smooth, v.smooth),
        positive=either(both(u.positive, v.positive), both(u.negative, v.negative)),
        negative=either(both(u.positive, v.negative), both(u.negative, v.positive)),
        nonnegative=either(both(u.nonnegative, v.nonnegative), both(u.nonpositive, v.nonpositive)),
        nonpositive=either(both(u.nonnegative, v.nonpositive), both(u.nonpositive, v.nonnegative)),
        log=u.log and v.log and total(u.log, v.log),
        kinks=kinks_of(u, v),
    )
    if u.degree > 0:
        return result
    affine = both(v.convex, v.concave)
    return replace(
        result,
        convex=either(affine, both(u.nonnegative, v.convex), both(u.nonpositive, v.concave)),
        concave=either(affine, both(u.nonnegative, v.concave), both(u.nonpositive, v.convex)),
        lipschitz=v.lipschitz,
        squares=both(u.nonnegative, v.squares),
        barrier=v.barrier,
        l1=v.l1,
        separable=v.separable,
    )


def compose(outer: Shape, inner: Shape) -> Shape:
    """A function of one number, applied to `inner`."""
    affine = both(inner.convex, inner.concave)
    rising, falling = outer.increasing, outer.decreasing
    return replace(
        outer,
        degree=inf,
        smooth=both(outer.smooth, inner.smooth),
        convex=both(
            outer.convex, either(affine, both(rising, inner.convex), both(falling, inner.concave))
        ),
        concave=both(
            outer.concave, either(affine, both(rising, inner.concave), both(falling, inner.convex))
        ),
        lipschitz=both(outer.lipschitz, inner.lipschitz),
        squares=both(outer.squares, affine),
        l1=None,
        separable=None,
        increasing=None,
        decreasing=None,
        log=outer.log and compose(outer.log, inner),
        kinks=kinks_of(inner, outer),
    )
