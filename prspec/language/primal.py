"""Check a kernel machine that is stated by its loss: g = w·φ(x) + w0."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from prspec.language.constraints import stated_constraints
from prspec.language.document import Document, plain
from prspec.language.dual import DualSpec
from prspec.language.inputs import array_keys
from prspec.language.library import bare_name, scalars
from prspec.language.model import Column, Spec, WeightedSpec
from prspec.language.pairwise import PairFormula, pair_scope, read_pair_formulas
from prspec.language.parser import parse, parse_head
from prspec.language.schema import key_of
from prspec.language.scope import Entry, Scope, constant_scope
from prspec.language.source import Text
from prspec.language.syntax import (
    VECTOR_FUNCTIONS,
    Call,
    Expr,
    Name,
    Reduction,
    call,
    map_children,
    names_in,
    number,
    unparse,
    walk,
)
from prspec.language.weighted import read_weighted

_HIDDEN = {
    "w": "w lies in the kernel's feature space. Use `g`, or in `penalty`, `norm(w)^2`.",
    "w0": "The bias is part of `g`, and has no penalty.",
    **dict.fromkeys("xyud", "Beside a kernel, a sample is seen only through its score `g`."),
}
_ONLY_NUMBERS = "Arrays and columns are not supported in a kernel, only in its loss and prediction."
_FORM = "Write a multiple of `norm(w)^2`, such as `penalty: lambda/2*norm(w)^2`."


@dataclass(frozen=True, kw_only=True, eq=False)
class PrimalSpec(Spec):
    """g(x) = Σ beta[p]·K(x_p, x) + w0, where beta minimises a loss plus ridge/2·‖w‖²."""

    family: ClassVar[str] = "primal"

    kernel: PairFormula
    #: The same criterion, update and prediction, with φ(x) for its features.
    linear: WeightedSpec
    #: A formula of the constants and `n`.
    ridge: Expr

    @cached_property
    def prediction_columns(self) -> tuple[Column, ...]:
        return self.linear.prediction_columns


KernelSpec = DualSpec | PrimalSpec


def with_weights(spec: Spec) -> Spec:
    """For whatever concerns only the loss or the rule: a kernel's linear spec, or else the spec."""
    return spec.linear if isinstance(spec, PrimalSpec) else spec


def states_a_loss(document: Document) -> bool:
    block = document.get("criterion")
    return isinstance(block, dict) and "loss" in block and "maximize" not in block


def read_primal(document: Document, common: dict[str, Any]) -> PrimalSpec:
    if common["task"] == "multilabel":
        raise document["task"].error(
            "`multilabel` is not supported with a kernel", "Train a `binary` spec for each label."
        )
    if common["multiclass"] == "kesler":
        raise document["multiclass"].error(
            "Kesler's construction is not supported with a kernel",
            "Use `one-vs-one`, `one-vs-rest`, or `task: multiclass`.",
        )
    for text in stated_constraints(document)[1]:
        raise text.error(
            "constraints are not supported with a kernel and a loss",
            "State the features, in a spec with `weights`.",
        )
    if not document.get("update"):
        raise key_of(document, "discriminant").error(
            "a kernel with a loss needs `update` too", "Add `update: auto`, or a rule."
        )
    scope = pair_scope(document["constants"], ("w", "w0", "g"))
    others = [*array_keys(document), *(document.get("columns") or ())]
    scope.absent |= dict.fromkeys(map(bare_name, others), _ONLY_NUMBERS)
    kernel = read_pair_formulas(document["discriminant"], (), "kernel", scope)
    _check_names(document)
    criterion, reads = (
        dict(document["criterion"]),
        (n for f in _formulas(document) for n in walk(f)),
    )
    indexed = any(isinstance(node, Name) and node.name == "g" and node.subscripts for node in reads)
    per_class = common["task"] == "multiclass" or (common["task"] == "regression" and indexed)
    ridge: Expr = number(0)
    if "penalty" in criterion:
        factor = _penalty_factor(criterion, constant_scope(document["constants"]))
        squares = "sum(c, sum(i, w[c,i]^2))" if per_class else "sum(i, w[i]^2)"
        criterion["penalty"] = Text(f"({unparse(factor)})*{squares}")
        ridge = call("*", number(2), factor)
    weighted = {**document, "discriminant": _linear_score(per_class), "criterion": criterion}
    stored = {**common["document"], **plain(weighted), "name": common["name"]}
    linear = read_weighted(weighted, common | {"document": stored})
    _check_update(linear, document)
    return PrimalSpec(
        **common,
        least_sizes=scope.sizes.finish(),
        kernel=PairFormula("kernel_block", kernel),
        linear=linear,
        arrays=linear.arrays,
        columns=linear.columns,
        several_targets=linear.several_targets,
        ridge=_written_out(ridge, linear),
    )


def _linear_score(per_class: bool) -> Document:
    w, w0, g = ("w[c,i]", "w0[c]", "g[c]") if per_class else ("w[i]", "w0", "g")
    return {
        Text("weights"): {Text(w): Text("0"), Text(w0): Text("0")},
        Text(g): Text(f"sum(i, {w}*x[i]) + {w0}"),
    }


def _formulas(document: Document) -> Iterator[Expr]:
    """All that read the model, but for the penalty."""
    update = document["update"] if isinstance(document["update"], dict) else {}
    blocks = [text for key, text in document["criterion"].items() if key != "penalty"]
    blocks += [update.get(key, ()) for key in ("rule", "when")] + [document.get("predict", ())]
    return (parse(text) for text in scalars(blocks) if text)


def _check_names(document: Document) -> None:
    for formula in _formulas(document):
        indices = {node.index for node in walk(formula) if isinstance(node, Reduction)}
        for node in walk(formula):
            if isinstance(node, Name) and node.name in _HIDDEN.keys() - indices:
                problem = f"`{node.name}` is not supported here, with a kernel"
                raise node.at.error(problem, _HIDDEN[node.name])


def _is_squared_norm(node: Expr) -> bool:
    """Also as a linear spec writes it, so that its criterion can be taken over."""
    summed: list[str] = []
    while isinstance(node, Reduction) and (node.reducer, node.condition) == ("sum", None):
        summed, node = [*summed, node.index], node.body
    if summed:
        return any(node == parse(f"w[{','.join(order)}]^2") for order in (summed, summed[::-1]))
    return node in (parse("norm(w)^2"), parse("dot(w, w)"))


def _penalty_factor(criterion: Document, scope: Scope) -> Expr:
    """The penalty over ‖w‖². Only then does the optimum follow from a convex dual."""

    def factor(node: Expr) -> Expr:
        match node:
            case _ if _is_squared_norm(node):
                return number(1)
            case Call("*" | "/" as operator, (left, right)) if "w" not in names_in(right):
                return call(operator, factor(left), right)
            case Call("*", (left, right)) if "w" not in names_in(left):
                return left if _is_squared_norm(right) else call("*", left, factor(right))
            case Call("+" | "-" | "neg"):
                return map_children(node, factor)
        raise node.at.error("this penalty is not supported with a kernel", _FORM)

    if not isinstance(criterion["penalty"], Text):
        raise key_of(criterion, "penalty").error("`penalty` must be one formula")
    found = factor(parse(criterion["penalty"]))
    for key in list(criterion)[: list(criterion).index("penalty")]:
        text, name = criterion[key], parse_head(key).name
        if isinstance(text, Text) and names_in(parse(text)) <= scope.entries.keys() - {"d"}:
            scope.entries[name] = Entry()
    del scope.entries["d"]
    scope.absent |= dict.fromkeys(("w0", "g", "z", "t", "x", "d", *criterion), _FORM)
    return scope.value(found)


def _written_out(node: Expr, spec: WeightedSpec) -> Expr:
    if isinstance(node, Name) and node.name in spec.formulas:
        return _written_out(spec.formulas[node.name].body, spec)
    return map_children(node, lambda child: _written_out(child, spec))


def _check_update(linear: WeightedSpec, document: Document) -> None:
    rule, block = linear.rule, document["update"]
    if linear.coupled or linear.grouped or linear.reads_row:
        raise key_of(document, "criterion").error(
            "groups of rows and means of `g` are not supported with a kernel",
            "State a `loss` of one sample alone.",
        )
    if rule is None:
        if "penalty" not in linear.formulas:
            raise key_of(document, "criterion").error(
                "`update: auto` is not supported with a kernel and no `penalty`, since any "
                "samples could then be fitted exactly",
                _FORM,
            )
        return
    advice = "A rule runs on the samples' coefficients if it is linear in `a` and `grad`."
    if not rule.per_sample:
        raise key_of(document, "update").error(
            f"the `{rule.protocol}` protocol is not supported with a kernel",
            "Use `single-sample`, `online` or `update: auto`.",
        )
    for key in ("state", "stop"):
        if block.get(key):
            raise key_of(block, key).error(f"`{key}` is not supported with a kernel", advice)
    for formula in (*filter(None, [rule.when]), *(line.body for line in rule.lines)):
        for node in walk(formula):
            if isinstance(node, Call) and node.function in ("@", *VECTOR_FUNCTIONS):
                raise node.at.error(f"`{node.function}` is not supported with a kernel", advice)
