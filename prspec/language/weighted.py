"""Check the blocks of a spec with weights: discriminant, criterion, predict and expect."""

from dataclasses import replace
from typing import Any

from prspec.errors import did_you_mean
from prspec.language import schema
from prspec.language.document import Document
from prspec.language.model import Expectation, Features, WeightedSpec
from prspec.language.parser import parse, parse_head
from prspec.language.schema import check_block, key_of
from prspec.language.scope import CLASSES, FEATURES, TERMS, Entry, Scope, constant_scope
from prspec.language.source import Text
from prspec.language.syntax import (
    FUNCTIONS,
    RANDOM_FUNCTIONS,
    Axis,
    Call,
    Expr,
    Formula,
    Name,
    names_in,
    needed_for,
    unparse,
)
from prspec.language.update import read_update

_SAMPLE, _TARGET, _WEIGHTS = (frozenset([name]) for name in ("sample", "target", "weights"))
_TARGETS = {"binary": ("z", "t"), "regression": ("t",), "multiclass": ("t", "label")}
_TARGET_ADVICE = {
    "binary": "In a `binary` spec the target is `z` (±1) or `t` (1 or 0).",
    "regression": "In a `regression` spec the target is `t`.",
    "multiclass": "In a `multiclass` spec the target is `label`, or the one-hot `t[c]`.",
}


def read_weighted(document: Document, common: dict[str, Any]) -> WeightedSpec:
    task = common["task"]
    for needed, example in (("criterion", "its `loss`"), ("update", "`update: auto`, or a rule")):
        if not document.get(needed):
            raise key_of(document, "discriminant").error(
                f"a discriminant with weights needs `{needed}` too", f"Add {example}."
            )
    scope = constant_scope(document["constants"])
    block, owner = document["discriminant"], key_of(document, "discriminant")
    check_block(schema.Discriminant, block, owner)
    sizes = read_sizes(block.get("sizes", {}), scope)
    weights = _read_weights(block["weights"], scope)
    scope.entries["x"] = Entry((Axis(FEATURES),), _SAMPLE)
    features = _read_features(block, scope)
    scope.entries["y"] = Entry((Axis(TERMS),), _SAMPLE)

    scope.absent |= dict.fromkeys(("z", "t", "label"), "A discriminant cannot see the target.")
    discriminant = scope.define_all(block, schema.Discriminant.model_fields)
    _check_score(discriminant, task, scope, owner)

    scope.absent |= dict.fromkeys(("z", "t", "label"), _TARGET_ADVICE[task])
    for name in _TARGETS[task]:
        axes = (Axis(CLASSES),) if (name, task) == ("t", "multiclass") else ()
        scope.entries[name] = Entry(axes, _TARGET)
    block, owner = document["criterion"], key_of(document, "criterion")
    reduce = check_block(schema.Criterion, block, owner).reduce
    criterion = scope.define_all(block, ["reduce"])
    _check_criterion(criterion, discriminant, scope)

    update = read_update(document["update"], key_of(document, "update"), scope, weights)
    stated = document.get("expect", {})
    expect = tuple(_read_expectation(key, text, scope) for key, text in stated.items())
    predict = _read_predict(document, task, scope)
    _check_weights_used(weights, (*discriminant, *criterion))
    return WeightedSpec(
        **common,
        least_sizes=scope.sizes.finish(),
        sizes=sizes,
        weights=weights,
        features=features,
        discriminant=discriminant,
        criterion=criterion,
        reduce=reduce,
        update=update,
        predict=predict,
        expect=expect,
    )


def read_sizes(block: Document, scope: Scope) -> dict[str, Expr]:
    """Name each distinct size after the first letter that has it."""
    names: dict[Expr, str] = {Name("d"): FEATURES}
    for key, text in block.items():
        if (letter := parse_head(key)).subscripts:
            raise key.error("`sizes` takes index letters, as in `j: hidden`")
        size = scope.value(parse(text))
        if "n" in names_in(size):
            raise text.error("a size cannot depend on the number of samples")
        scope.sizes.of_letter[letter.name] = names.setdefault(size, f"size_{letter.name}")
    return {name: size for size, name in names.items() if name != FEATURES}


def _read_weights(block: Document, scope: Scope) -> tuple[Formula, ...]:
    initial = replace(scope.copy(), functions=FUNCTIONS | RANDOM_FUNCTIONS)
    weights = tuple(initial.formula(key, text) for key, text in block.items())
    for weight in weights:
        scope.declare(weight.name, Entry(weight.axes, _WEIGHTS, "a weight"), weight.at)
    return weights


def _read_features(block: Document, scope: Scope) -> Features:
    stated = block.get("features", "augmented")
    scope = scope.without(_WEIGHTS, "Features are fixed: they cannot depend on weights.")
    if stated == "augmented":
        return Features()
    if isinstance(stated, list) and stated and all(isinstance(item, Text) for item in stated):
        return Features(formulas=tuple(scope.value(parse(item)) for item in stated))
    if isinstance(stated, Text):
        match parse(stated):
            case Call("polynomial", (degree,)):
                return Features(scope.without(_SAMPLE, "The degree is a constant.").value(degree))
    raise key_of(block, "features").error(
        "`features` must be `augmented`, `polynomial(m)` or a list of formulas",
        'A list looks like [1, "x[0]", "x[0]^2"].',
    )


def _check_score(discriminant: tuple[Formula, ...], task: str, scope: Scope, owner: Text) -> None:
    wanted = "g[c]" if task == "multiclass" else "g"
    g = next((formula for formula in discriminant if formula.name == "g"), None)
    if g is None:
        raise owner.error(f"the discriminant needs a formula `{wanted}`")
    if len(g.indices) != (task == "multiclass"):
        raise g.at.error(
            f"a `{task}` spec needs `{wanted}`, not `{unparse(g.head)}`",
            "One score, `g`, serves `binary` and `regression` (the form `linear`). A score for "
            "each class, `g[c]`, serves `multiclass` (the form `linear-machine`).",
        )
    if g.axes and not g.axes[0].join(Axis(CLASSES)):
        raise g.at.error(
            f"the index of `{unparse(g.head)}` counts the classes, "
            f"but here it counts {scope.sizes.describe(g.axes[0].size)}"
        )
    if not scope.entries["g"].inputs >= _WEIGHTS:
        raise g.at.error("`g` uses no weight, so there is nothing to learn")


def _check_criterion(
    criterion: tuple[Formula, ...], discriminant: tuple[Formula, ...], scope: Scope
) -> None:
    used = names_in(*(formula.body for formula in criterion))
    for formula in criterion:
        inputs = scope.entries[formula.name].inputs
        if formula.name == "penalty" and inputs - _WEIGHTS:
            raise formula.at.error(
                "`penalty` must depend on the weights alone", "Terms of a sample belong in `loss`."
            )
        if formula.name == "loss" and not inputs >= _WEIGHTS:
            raise formula.at.error("`loss` does not depend on the weights", "Use `g` in it.")
        # Any key is a valid helper, so a misspelt one would silently drop the penalty.
        advice = did_you_mean(formula.name, ["penalty", "reduce"])
        if formula.name not in used and advice and formula.name != "penalty":
            raise formula.at.error(f"nothing uses `{formula.name}`", advice)
    for formula in discriminant:
        if formula.name in ("loss", "penalty"):
            raise formula.at.error(f"`{formula.name}` belongs under `criterion`")


def _check_weights_used(weights: tuple[Formula, ...], formulas: tuple[Formula, ...]) -> None:
    used = needed_for(formulas, "g", "loss", "penalty")
    for weight in weights:
        if weight.name not in used:
            raise weight.at.error(f"neither `g` nor the criterion uses the weight `{weight.name}`")


def _read_predict(document: Document, task: str, scope: Scope) -> tuple[Formula, ...]:
    block = document.get("predict")
    if not block:
        return ()
    scope = scope.without(_TARGET, "A prediction cannot depend on the target.")
    formulas = tuple(scope.define(key, text) for key, text in block.items())
    for formula in formulas:
        if formula.name in scope.absent and formula.name not in ("probability", "value"):
            raise formula.at.error(f"`{formula.name}` is already a formula", "Rename one.")
    last = formulas[-1]
    wanted = {"binary": "probability", "multiclass": "probability[c]", "regression": "value"}[task]
    if (
        last.name != wanted.removesuffix("[c]")
        or len(last.axes) != (task == "multiclass")
        or not all(axis.join(Axis(CLASSES)) for axis in last.axes)
    ):
        raise last.at.error(f"in a `{task}` spec, `predict` ends with the formula `{wanted}`")
    return formulas


def _read_expectation(key: Text, text: Text, scope: Scope) -> Expectation:
    head = parse(key)
    arguments = head.arguments if isinstance(head, Call) and head.function == "diff" else ()
    names = [argument for argument in arguments if isinstance(argument, Name)]
    if len(names) not in (2, 3) or len(names) != len(arguments):
        raise key.error(
            "an `expect` key names a first or second derivative",
            "Write `diff(loss, g)`, `diff(loss, g, g)` or `diff(loss, w[i])`.",
        )
    bound: dict[str, Axis] = {}
    for name in names:
        for letter in name.subscripts:
            if isinstance(letter, str) and letter != "label" and letter not in bound:
                bound = scope.bind(letter, bound, name.at)
        scope.value(name, bound)
        if name.name not in scope.entries or not scope.entries[name.name].inputs >= _WEIGHTS:
            raise name.at.error(f"`{name.name}` is neither a weight nor a formula of the weights")
    body = scope.value(parse(text), bound)
    stated = Formula(unparse(head), tuple(bound), body, tuple(bound.values()), head.at)
    return Expectation(names[0], tuple(names[1:]), stated)
