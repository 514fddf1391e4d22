"""Kesler's construction, as a transformation of a two-class spec.

A sample of class i stands for one positive sample for each rival j, with y in block i and -y in
block j. For a linear score that is g(block i) - g(block j), so those samples are never formed.
"""

from dataclasses import replace

from prspec.language.model import WeightedSpec
from prspec.language.sizes import CLASSES
from prspec.language.syntax import (
    Axis,
    Call,
    Expr,
    Formula,
    Name,
    Reduction,
    call,
    map_children,
    names_in,
)

_CLASS = "#c"
_SIDES = {"label": "own", "#rival": "rival"}


def kesler(spec: WeightedSpec) -> WeightedSpec:
    """The spec on all classes' weights at once. Its score must be linear in the weights."""
    weights = {weight.name for weight in spec.weights}
    if spec.columns or spec.statistics or spec.coupled or spec.grouped or spec.noisy_formulas:
        raise spec.formulas["g"].at.error(
            "Kesler's construction is not supported with columns, means, groups or noise: its "
            "samples are pairs of classes and not rows",
            "Use `one-vs-rest`, or a `multiclass` spec with `g[c]`.",
        )
    for constraint in spec.constraints:
        raise constraint.formula.at.error(
            "Kesler's construction is not supported with constraints",
            "Use `one-vs-rest`, or a `multiclass` spec with `g[c]`.",
        )
    if spec.loss_reads_weights:
        raise spec.formulas["loss"].at.error(
            "Kesler's construction needs a loss that depends on the weights only through `g`"
        )
    scored = spec.needed_for("g") & spec.learned
    penalised = spec.needed_for("penalty") & spec.learned if "penalty" in spec.formulas else set()

    def of_class(node: Expr, subscript: str, names: set[str]) -> Expr:
        if not isinstance(node, Name) or node.name not in names:
            return map_children(node, lambda child: of_class(child, subscript, names))
        if node.name in weights:
            return replace(node, subscripts=(subscript, *node.subscripts))
        if subscript == _CLASS:
            return replace(node, name=f"{node.name}#each", subscripts=(_CLASS, *node.subscripts))
        return replace(node, name=f"{node.name}#{_SIDES[subscript]}")

    fixed = [f for f in spec.discriminant if f.name not in spec.learned]
    sides = [
        replace(f, name=f"{f.name}#{side}", body=of_class(f.body, subscript, scored))
        for subscript, side in _SIDES.items()
        for f in spec.discriminant
        if f.name in scored
    ]
    g = replace(spec.formulas["g"], body=call("-", Name("g#own"), Name("g#rival")))
    criterion = [
        replace(f, body=_on_both_blocks(f.body)) for f in spec.criterion if f.name not in penalised
    ]
    criterion += [
        _per_class(replace(f, name=f"{f.name}#each", body=of_class(f.body, _CLASS, penalised)))
        for f in spec.formulas.values()
        if f.name in penalised
    ]
    if penalised:
        total = Reduction("sum", _CLASS, None, Name("penalty#each", (_CLASS,)), Axis(CLASSES))
        criterion.append(replace(spec.formulas["penalty"], body=total))
    update = spec.update
    if rule := spec.rule:
        lines = tuple(replace(line, body=_on_both_blocks(line.body)) for line in rule.lines)
        update = replace(rule, lines=lines, when=rule.when and _on_both_blocks(rule.when))
    return replace(
        spec,
        variant="kesler",
        weights=tuple(map(_per_class, spec.weights)),
        discriminant=(*fixed, *sides, g),
        criterion=tuple(criterion),
        update=update,
        predict=(),
        expect=(),
    )


def _per_class(formula: Formula) -> Formula:
    return replace(formula, indices=(_CLASS, *formula.indices), axes=(Axis(CLASSES), *formula.axes))


def _is_feature(node: Expr) -> bool:
    return isinstance(node, Name) and node.name in ("x", "y") and bool(node.subscripts)


def _on_both_blocks(node: Expr) -> Expr:
    """A sum over the features, such as the squared length of y, has a term from each block."""
    if isinstance(node, Reduction) and node.reducer == "sum" and names_in(node) & {"x", "y"}:
        if _vanishes(node.body):
            return call("+", node, replace(node, body=_negated(node.body)))
    elif not _is_feature(node):
        return map_children(node, _on_both_blocks)
    raise node.at.error(
        "Kesler's construction gives no meaning to this use of the features",
        "Outside `g`, they can stand only in a sum such as `sum(i, y[i]^2)`.",
    )


def _negated(node: Expr) -> Expr:
    return call("neg", node) if _is_feature(node) else map_children(node, _negated)


def _vanishes(node: Expr) -> bool:
    """Whether the term is 0 in the other classes' blocks."""
    if isinstance(node, Call) and node.function in ("^", "/", "abs", "neg", "sqrt", "*"):
        return any(map(_vanishes, node.arguments[: 2 if node.function == "*" else 1]))
    return _is_feature(node)
