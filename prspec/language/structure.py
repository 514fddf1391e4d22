"""The structure of a criterion: its predictors, the loss as a function of them, and the penalty.

A predictor is a value through which the loss reads the weights. The score `g` is the first; a
learned scale, cut points or a second linear form are others. Where all are sums of weights times
features, the products with X are the same for every spec, and only the loss is its own.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

from prspec.language.model import WeightedSpec
from prspec.language.monomials import Monomial, expand
from prspec.language.scope import FEATURES, TERMS
from prspec.language.syntax import (
    Call,
    Expr,
    Formula,
    Name,
    Reduction,
    calls_in,
    map_children,
    names_in,
    needed_for,
    walk,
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
class PenaltyParts:
    """The penalty is the sum of these three."""

    #: Terms in the square of a weight, and in its absolute value: the proximal part.
    squares: tuple[Term, ...] = ()
    absolutes: tuple[Term, ...] = ()
    #: All else.
    rest: tuple[Monomial, ...] = ()

    @property
    def rest_has_abs(self) -> bool:
        return "abs" in calls_in(*(atom for monomial in self.rest for atom in monomial.atoms))


@dataclass(frozen=True)
class Structure:
    #: `g`, then those that read features, then the rest. Only `g` if the loss is not `split`.
    predictors: tuple[Predictor, ...]
    #: The spec with a formula for each predictor, through which alone its loss reads the weights.
    #: None if there is no such form.
    split: WeightedSpec | None
    penalty: PenaltyParts

    @property
    def score(self) -> Predictor:
        return self.predictors[0]

    @property
    def in_place(self) -> bool:
        """Whether all predictors are products with X as it lies, and the loss needs no more."""
        return self.split is not None and self.score.terms is not None

    @property
    def one_score(self) -> bool:
        return self.split is not None and len(self.predictors) == 1 and not self.score.formula.axes

    @property
    def shows_nan(self) -> bool:
        """Whether `g` multiplies every feature, so that no NaN in X can hide from it."""
        return any(
            term.feature is not None
            and any(index in term.feature.subscripts for index, _ in term.summed)
            and "where" not in calls_in(term.factor)
            for term in self.score.terms or ()
        )


@lru_cache(256)
def structure_of(spec: WeightedSpec) -> Structure:
    g, penalty = spec.formulas["g"], _penalty_parts(spec)
    score, splitter = Predictor(g, _terms(spec, g.body)), _Splitter(spec)
    split, others = splitter.split(), [*splitter.predictors.values()]
    # Only a score that reads X in place can share its features with another predictor.
    if split is None or (score.terms is None and any(p.reads_features for p in others)):
        return Structure((score,), None, penalty)
    return Structure((score, *sorted(others, key=lambda p: not p.reads_features)), split, penalty)


def _is_weight(spec: WeightedSpec, atom: Expr) -> bool:
    """A weight that the sample's class picks, as in Kesler's construction, does not count."""
    return (
        isinstance(atom, Name)
        and any(atom.name == weight.name for weight in spec.weights)
        and not {"label", "#rival"} & set(atom.subscripts)
    )


def _terms(spec: WeightedSpec, node: Expr) -> tuple[Term, ...] | None:
    columns, terms = ("x", "y") if spec.features.augmented else ("x",), []
    for monomial in expand(spec, node):
        names = [atom for atom in monomial.atoms if isinstance(atom, Name)]
        weight = next((name for name in names if _is_weight(spec, name)), None)
        feature = next((name for name in names if name.name in columns), None)
        if len(monomial.atoms) > (weight is not None) + (feature is not None):
            return None
        terms.append(Term(monomial.factor, weight, feature, monomial.summed))
    return tuple(terms)


def _penalty_parts(spec: WeightedSpec) -> PenaltyParts:
    if "penalty" not in spec.formulas:
        return PenaltyParts()
    squares, absolutes, rest = [], [], []
    for monomial in expand(spec, spec.formulas["penalty"].body):
        match monomial.atoms:
            case (Name() as weight, other) if weight == other and _is_weight(spec, weight):
                squares.append(Term(monomial.factor, weight, None, monomial.summed))
            case (Call("abs", (Name() as weight,)),) if _is_weight(spec, weight):
                absolutes.append(Term(monomial.factor, weight, None, monomial.summed))
            case _:
                rest.append(monomial)
    return PenaltyParts(tuple(squares), tuple(absolutes), tuple(rest))


class _Splitter:
    """Names the largest linear parts through which the loss reads weights, besides `g`."""

    def __init__(self, spec: WeightedSpec) -> None:
        self._spec, self._weights = spec, {weight.name: weight for weight in spec.weights}
        self.predictors: dict[Expr, Predictor] = {}

    def split(self) -> WeightedSpec | None:
        spec = self._spec
        if not spec.loss_reads_weights:
            return spec
        formulas, wanted = dict(spec.formulas), {"loss"}
        for formula in reversed(spec.formulas.values()):
            if formula.name in wanted and formula.name != "g":
                body = self._named(formula.body, frozenset(formula.indices))
                formulas[formula.name] = replace(formula, body=body)
                wanted |= names_in(body)
        if wanted & self._weights.keys():
            return None
        added = [predictor.formula for predictor in self.predictors.values()]
        return replace(
            spec,
            discriminant=(*added, *(formulas[f.name] for f in spec.discriminant)),
            criterion=tuple(formulas[f.name] for f in spec.criterion),
        )

    def _named(self, node: Expr, bound: frozenset[str]) -> Expr:
        spec = self._spec
        reads = needed_for(spec.formulas.values(), *names_in(node), given=["g"])
        if "g" not in reads and reads & self._weights.keys():
            if isinstance(node, Name):
                array = self._weights.get(node.name) or spec.formulas[node.name]
                if name := self._predictor(replace(array, body=array.head)):
                    return replace(node, name=name)
            elif (
                _is_sum(node)
                and not _letters(node) & bound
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


def _letters(node: Expr) -> set[str | int]:
    """All that may be an index in a formula."""
    names = [part for part in walk(node) if isinstance(part, Name)]
    return {letter for name in names for letter in (name.subscripts or (name.name,))}
