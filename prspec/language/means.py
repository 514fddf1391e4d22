"""Means over the rows, as transformations to specs whose J is a plain sum.

If each mean m of a term f becomes a weight, and has a multiplier μ, then

    L = mean(loss + Σ μ·f) + F(m)

is an ordinary criterion. Its slope in μ is the mean of f, and its slope in m is the μ that makes
its gradient in the weights that of J. So the kernels of any spec serve for means too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from prspec.language.model import COUPLED, Auto, WeightedSpec
from prspec.language.syntax import (
    Expr,
    Formula,
    Mean,
    Name,
    call,
    names_in,
    needed_for,
    number,
    renamed,
    summed,
    total,
)

#: The constant by which the Lagrangian multiplies the loss. A proof may quote it.
LOSS_FACTOR = "factor_of_the_loss"


@dataclass(frozen=True)
class Average:
    """A mean over all the rows, with no condition. A conditional one is the ratio of two."""

    #: Its body is one row's term.
    term: Formula
    #: The `mean` or `total` that it is a part of.
    owner: Formula
    #: Whether it is the share of the rows that meet the owner's condition.
    is_share: bool = False

    @property
    def value(self) -> Formula:
        return replace(self.term, body=number(1))

    @property
    def multiplier(self) -> Formula:
        return replace(self.term, name=f"{self.term.name}_slope", body=number(0))

    @property
    def product(self) -> Expr:
        axes = zip(self.term.indices, self.term.shape, strict=True)
        return summed(call("*", self.multiplier.head, self.term.body), axes)


def averages_of(formula: Formula) -> list[Average]:
    mean = formula.body
    assert isinstance(mean, Mean)

    def part(role: str, body: Expr) -> Formula:
        body = call("where", mean.condition, body, number(0)) if mean.condition else body
        return replace(formula, name=f"{formula.name}#{role}", body=body)

    found = [Average(part("mean", mean.body), formula)]
    if mean.condition and mean.reducer == "mean":
        found.append(Average(part("share", number(1)), formula, is_share=True))
    return found


def from_averages(formula: Formula) -> Expr:
    """A `mean` or `total`, as a formula of its averages."""
    first, *share = (average.term.head for average in averages_of(formula))
    if isinstance(formula.body, Mean) and formula.body.reducer == "total":
        return call("*", Name("n"), first)
    return call("/", first, *share) if share else first


def means_of(spec: WeightedSpec) -> list[Formula]:
    """Those that read weights, and that J needs."""
    needed = spec.needed_for(COUPLED)
    return [f for f in spec.criterion if isinstance(f.body, Mean) and f.name in needed]


def levels(spec: WeightedSpec, means: Sequence[Formula]) -> Iterator[list[Formula]]:
    """Groups of means that read only earlier groups, so that one pass computes each."""
    waiting = [*means]
    while waiting:
        names = {formula.name for formula in waiting}
        yield (ready := [formula for formula in waiting if not _reads(spec, formula) & names])
        waiting = [formula for formula in waiting if formula not in ready]


def _reads(spec: WeightedSpec, mean: Formula) -> set[str]:
    names = needed_for(spec.formulas.values(), *names_in(mean.body))
    return names | names_in(*spec.features.formulas) if "y" in names else names


@lru_cache(64)
def lagrangian(spec: WeightedSpec) -> WeightedSpec:
    """Its weights are the spec's, then the averages, then their multipliers. F is its penalty."""
    means = means_of(spec)
    averages = [average for formula in means for average in averages_of(formula)]
    loss, coupled = spec.formulas["loss"], spec.formulas[COUPLED]
    terms = [average.product for average in averages]
    if names_in(loss.body):
        terms.insert(0, call("*", Name(LOSS_FACTOR), Name("loss#row")))
    needed = (
        spec.needed_for(COUPLED)
        | spec.needed_for("loss")
        | names_in(*(f.body for f in spec.predict))
    )
    needed = needed_for(spec.criterion, *needed) - {COUPLED}
    criterion = [
        replace(
            formula,
            name="loss#row" if formula is loss else formula.name,
            body=from_averages(formula)
            if formula in means
            else renamed(formula.body, {"loss": "loss#row"}),
        )
        for formula in spec.criterion
        if formula.name in needed
    ]
    body = renamed(total(terms), {"loss": "loss#row"})
    return replace(
        spec,
        variant=spec.variant_after("lagrangian"),
        constants={**spec.constants, LOSS_FACTOR: 1.0},
        weights=(*spec.weights, *(a.value for a in averages), *(a.multiplier for a in averages)),
        criterion=(*criterion, replace(loss, body=body), replace(coupled, name="penalty")),
        reduce="mean",
        stated_criterion=(),
        constraints=(),
        update=Auto(),
        expect=(),
    )


@lru_cache(64)
def of_statistics(spec: WeightedSpec) -> WeightedSpec:
    """Its weights are the multipliers of the statistics, so its gradient holds their averages."""
    averages = [average for formula in spec.statistics for average in averages_of(formula)]
    score = Formula(
        "g", (), total([average.product for average in averages]), at=averages[0].owner.at
    )
    needed = needed_for(spec.formulas.values(), *names_in(score.body))
    return replace(
        spec,
        variant=spec.variant_after("statistics"),
        precision="float64",
        noisy_formulas=(),
        weights=tuple(average.multiplier for average in averages),
        discriminant=(*(f for f in spec.formulas.values() if f.name in needed), score),
        criterion=(replace(score, name="loss", body=score.head),),
        reduce="mean",
        stated_criterion=(),
        constraints=(),
        update=Auto(),
        predict=(),
        expect=(),
    )
