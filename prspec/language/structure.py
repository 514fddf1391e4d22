"""The structure of a criterion: its predictors, the loss as a function of them, and the penalty.

A predictor is a value through which the loss reads the weights. The score `g` is mostly the first;
a learned scale, cut points or a second linear form are others. Where all are sums of weights times
features, the products with X are the same for every spec, and only the loss is its own.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

from prspec.language.model import WeightedSpec
from prspec.language.monomials import Monomial, expand
from prspec.language.sizes import FEATURES, TERMS
from prspec.language.syntax import (
    Call,
    Expr,
    Formula,
    Name,
    Reduction,
    call,
    calls_in,
    letters_in,
    map_children,
    names_in,
    needed_for,
    number,
    summed,
    total,
    unparse,
)


@dataclass(frozen=True)
class Term:
    """`factor`·`weight`·`feature`, summed over some indices. A missing part is 1."""

    factor: Expr
    weight: Name | None
    feature: Name | None
    #: Each index with its size.
    summed: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Predictor:
    #: A scalar, or an array with one index.
    formula: Formula
    #: None unless it is a sum of weights times the columns of X, or times 1.
    terms: tuple[Term, ...] | None

    @property
    def reads_features(self) -> bool:
        return self.terms is None or any(term.feature for term in self.terms)


@dataclass(frozen=True)
class Square:
    """`factor` times the square of the sum of some terms, summed over some indices."""

    factor: Expr
    terms: tuple[Term, ...]
    summed: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Norm:
    """`factor` times the root of a sum of squares, summed over some indices. |u| has one square."""

    factor: Expr
    squares: tuple[Square, ...]
    summed: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class PenaltyParts:
    """The penalty is the sum of these four."""

    #: Terms in the square of a weight, and in its absolute value: the proximal part.
    squares: tuple[Term, ...] = ()
    absolutes: tuple[Term, ...] = ()
    #: Group and fused terms.
    norms: tuple[Norm, ...] = ()
    #: All else.
    rest: tuple[Monomial, ...] = ()

    @property
    def rest_has_abs(self) -> bool:
        return "abs" in calls_in(*(atom for monomial in self.rest for atom in monomial.atoms))


@dataclass(frozen=True)
class Structure:
    #: The score, then those that read features, then the rest. Only `g` if the loss is not `split`.
    predictors: tuple[Predictor, ...]
    #: The spec with a formula for each predictor, through which alone its loss reads the weights.
    #: None if there is no such form.
    split: WeightedSpec | None
    penalty: PenaltyParts
    #: How g follows from the first predictor: as it is, plus an offset that each row has, or as
    #: another formula of the predictors, as the classes' scores do in an ordinal model.
    link: Literal["identity", "offset", "other"] = "identity"

    @property
    def score(self) -> Predictor:
        return self.predictors[0]

    @property
    def in_place(self) -> bool:
        """Whether all predictors are products with X as it lies, and the loss needs no more."""
        return self.split is not None and self.score.terms is not None

    @property
    def one_score(self) -> bool:
        alone = len(self.predictors) == 1 and not self.score.formula.axes
        return alone and self.split is not None and not self.split.grouped

    @cached_property
    def shows_nan(self) -> bool:
        """Whether `g` multiplies every feature, so that no NaN in X can hide from it."""
        return self.link != "other" and any(
            term.feature is not None
            and any(index in term.feature.subscripts for index, _ in term.summed)
            and "where" not in calls_in(term.factor)
            for term in self.score.terms or ()
        )


@lru_cache(256)
def structure_of(spec: WeightedSpec) -> Structure:
    g, penalty = spec.formulas["g"], _penalty_parts(spec)
    score = Predictor(g, _terms(spec, g.body))
    if spec.coupled:
        return Structure((score,), None, penalty)
    if spec.grouped:
        return Structure((score,), spec, penalty)
    if score.terms is None and (linked := _with_offset(spec, penalty) or _shared(spec, penalty)):
        return linked
    split, others = _Splitter(spec, "g").split()
    # Only a score that reads X in place can share its features with another predictor.
    if split is None or (score.terms is None and any(p.reads_features for p in others)):
        return Structure((score,), None, penalty)
    return Structure((score, *others), split, penalty)


def _with_offset(spec: WeightedSpec, penalty: PenaltyParts) -> Structure | None:
    """If g is linear but for terms made of a row's columns, those move into the loss."""
    g, known = spec.formulas["g"], spec.learned | {"x", "y"}
    monomials = expand(spec, g.body)
    offsets = [m for m in monomials if m.atoms and not names_in(*m.atoms) & known]
    linear = replace(
        g, name="g#linear", body=total([m.formula for m in monomials if m not in offsets])
    )
    if not offsets or (terms := _terms(spec, linear.body)) is None:
        return None
    g = replace(g, body=total([linear.head, *(offset.formula for offset in offsets)]))
    formulas = (linear, *(g if formula.name == "g" else formula for formula in spec.discriminant))
    split, others = _Splitter(replace(spec, discriminant=formulas), linear.name).split()
    predictors = Predictor(linear, terms), *others
    return Structure(predictors, split, penalty, "offset") if split else None


def _shared(spec: WeightedSpec, penalty: PenaltyParts) -> Structure | None:
    """If the classes' scores are made of a few scalar linear forms, those are the predictors."""
    split, found = _Splitter(spec).split() if spec.task == "multiclass" else (None, [])
    linear = [predictor.formula for predictor in found if predictor.reads_features]
    if not (split and linear) or any(formula.axes for formula in linear):
        return None
    if split.needed_for("loss", [predictor.formula.name for predictor in found]) & {"x", "y"}:
        return None
    return Structure(tuple(found), split, penalty, "other")


def is_weight(spec: WeightedSpec, atom: Expr) -> bool:
    """A weight that the sample's class picks, as in Kesler's construction, does not count."""
    return (
        isinstance(atom, Name)
        and any(atom.name == weight.name for weight in spec.weights)
        and not {"label", "#rival"} & letters_in(atom)
    )


def _terms(spec: WeightedSpec, node: Expr) -> tuple[Term, ...] | None:
    columns, terms = ("x", "y") if spec.features.augmented else ("x",), []
    for monomial in expand(spec, node):
        names = [atom for atom in monomial.atoms if isinstance(atom, Name)]
        weight = next((name for name in names if is_weight(spec, name)), None)
        feature = next((name for name in names if name.name in columns), None)
        if len(monomial.atoms) > (weight is not None) + (feature is not None):
            return None
        terms.append(Term(monomial.factor, weight, feature, monomial.summed))
    return tuple(terms)


def _penalty_parts(spec: WeightedSpec) -> PenaltyParts:
    if "penalty" not in spec.formulas:
        return PenaltyParts()
    squares, absolutes, norms, rest = [], [], [], []
    for monomial in expand(spec, spec.formulas["penalty"].body):
        match monomial.atoms:
            case (Name() as weight, other) if weight == other and is_weight(spec, weight):
                squares.append(Term(monomial.factor, weight, None, monomial.summed))
            case (Call("abs", (Name() as weight,)),) if is_weight(spec, weight):
                absolutes.append(Term(monomial.factor, weight, None, monomial.summed))
            case (atom,) if under := _squares_under(spec, atom):
                norms.append(Norm(monomial.factor, under, monomial.summed))
            case _:
                rest.append(monomial)
    return PenaltyParts(tuple(squares), tuple(absolutes), tuple(norms), tuple(rest))


def linear_terms(spec: WeightedSpec, node: Expr) -> tuple[Term, ...] | None:
    """None unless it is affine in the weights, and reads no row."""
    terms = _terms(spec, node)
    return None if terms is None or any(term.feature for term in terms) else terms


def _squares_under(spec: WeightedSpec, atom: Expr) -> tuple[Square, ...]:
    """Empty unless the atom is the Euclidean norm of some linear forms."""
    match atom:
        case Call("abs", (inner,)):
            inner = call("*", inner, inner)
        case Call("sqrt", (inner,)):
            pass
        case Call("^", (inner, power)) if unparse(power) in ("0.5", "1/2"):
            pass
        case _:
            return ()
    squares = []
    for monomial in expand(spec, inner, keep_squares=True):
        bases = [
            base.arguments[0] if isinstance(base, Call) and base.function == "abs" else base
            for base in monomial.atoms
        ]
        is_square = len(bases) == 2 and monomial.atoms[0] == monomial.atoms[1]
        if not (is_square and (terms := linear_terms(spec, bases[0]))):
            return ()
        squares.append(Square(monomial.factor, terms, monomial.summed))
    return tuple(squares)


@lru_cache(64)
def without_norms(spec: WeightedSpec) -> WeightedSpec:
    """Its kernels serve for the rest of a penalty, since a norm, or `abs`, has no gradient at 0."""
    penalty = spec.formulas["penalty"]
    body = total(
        [
            # A factor of 0 may be all that rules out a read beyond an array.
            summed(
                call(
                    "where",
                    call("!=", m.factor, number(0)),
                    replace(m, summed=()).formula,
                    number(0),
                ),
                m.summed,
            )
            for m in expand(spec, penalty.body)
            if not (len(m.atoms) == 1 and _squares_under(spec, m.atoms[0]))
        ]
    )
    criterion = tuple(replace(f, body=body) if f is penalty else f for f in spec.criterion)
    return replace(
        spec, variant=spec.variant_after("without_norms"), criterion=criterion, expect=()
    )


class _Splitter:
    """Names the largest linear parts through which the loss reads weights, besides the `given`."""

    def __init__(self, spec: WeightedSpec, *given: str) -> None:
        self._given = given
        self._spec, self._weights = spec, {weight.name: weight for weight in spec.weights}
        self.predictors: dict[Expr, Predictor] = {}

    def split(self) -> tuple[WeightedSpec | None, list[Predictor]]:
        """The spec with the new predictors' formulas, and those. Any that read features lead."""
        spec = self._spec
        if not spec.needed_for("loss", self._given) & self._weights.keys():
            return spec, []
        formulas, wanted = dict(spec.formulas), {"loss"}
        for formula in reversed(spec.formulas.values()):
            if formula.name in wanted and formula.name not in self._given:
                body = self._named(formula.body, frozenset(formula.indices))
                formulas[formula.name] = replace(formula, body=body)
                wanted |= names_in(body)
        if wanted & self._weights.keys():
            return None, []
        found = [*self.predictors.values()]
        split = replace(
            spec,
            discriminant=(
                *(p.formula for p in found),
                *(formulas[f.name] for f in spec.discriminant),
            ),
            criterion=tuple(formulas[f.name] for f in spec.criterion),
        )
        return split, sorted(found, key=lambda predictor: not predictor.reads_features)

    def _named(self, node: Expr, bound: frozenset[str]) -> Expr:
        spec = self._spec
        reads = needed_for(spec.formulas.values(), *names_in(node), given=self._given)
        if reads.isdisjoint(self._given) and reads & self._weights.keys():
            if isinstance(node, Name):
                array = self._weights.get(node.name) or spec.formulas.get(node.name)
                if array and (name := self._predictor(replace(array, body=array.head))):
                    return replace(node, name=name)
            elif (
                _is_sum(node)
                and not letters_in(node) & bound
                and (name := self._predictor(Formula("", (), node)))
            ):
                return Name(name)
        inner = bound | {node.index} if isinstance(node, Reduction) else bound
        return map_children(node, lambda part: self._named(part, inner))

    def _predictor(self, formula: Formula) -> str | None:
        """The name of the predictor with this body, if it can be one."""
        if len(formula.axes) > 1 or {FEATURES, TERMS} & set(formula.shape):
            return None
        if formula.body not in self.predictors and (terms := _terms(self._spec, formula.body)):
            name = f"{formula.name or 'linear'}#value{len(self.predictors) + 1}"
            self.predictors[formula.body] = Predictor(replace(formula, name=name), terms)
        found = self.predictors.get(formula.body)
        return found.formula.name if found else None


def _is_sum(node: Expr) -> bool:
    """A factor stays in the loss, so that two multiples of one sum are one predictor."""
    return isinstance(node, Reduction) or (isinstance(node, Call) and node.function in "+-")
