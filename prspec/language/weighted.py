"""Check the blocks of a spec with weights: discriminant, criterion, predict and expect."""

import re
from dataclasses import replace
from typing import Any

from prspec.language import schema
from prspec.language.constraints import constrained, read_constraints, stated_constraints
from prspec.language.criterion import read_criterion
from prspec.language.document import Document
from prspec.language.groups import check_grouped
from prspec.language.inputs import read_arrays, read_columns, sizes_of_lists
from prspec.language.library import bare_name
from prspec.language.model import COUPLED, Column, Expectation, Features, Rule, WeightedSpec
from prspec.language.noise import without_noise
from prspec.language.parser import NAME, parse, parse_head
from prspec.language.schema import check_block, key_of
from prspec.language.scope import (
    GROUP,
    MEANS,
    SAMPLE,
    TARGET,
    WEIGHTS,
    Averages,
    Entry,
    Scope,
    constant_scope,
)
from prspec.language.sizes import CLASSES, FEATURES, TERMS
from prspec.language.source import Text, composed
from prspec.language.syntax import (
    FUNCTIONS,
    NOISE_FUNCTIONS,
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
from prspec.language.update import read_auto, read_update

_TARGETS = {"regression": ("t",), "multiclass": ("t", "label")}
_TARGET_ADVICE = {
    "binary": "In a `binary` spec the target is `z` (±1) or `t` (1 or 0).",
    "regression": "In a `regression` spec the target is `t`.",
    "multiclass": "In a `multiclass` spec the target is `label`, or the one-hot `t[c]`.",
    "multilabel": "In a `multilabel` spec the targets are `z[c]` (±1) or `t[c]` (1 or 0).",
}


def read_weighted(document: Document, common: dict[str, Any]) -> WeightedSpec:
    task = common["task"]
    for needed, example in (("criterion", "its `loss`"), ("update", "`update: auto`, or a rule")):
        if not document.get(needed):
            raise key_of(document, "discriminant").error(
                f"a discriminant with weights needs `{needed}` too", f"Add {example}."
            )
    block, owner = document["discriminant"], key_of(document, "discriminant")
    check_block(schema.Discriminant, block, owner)
    per_class = any(bare_name(key) == "g" and "[" in key for key in block)
    scope = constant_scope(document["constants"])
    scope.sizes.takes_computed = True
    stated_sizes = name_sizes(block.get("sizes", {}), scope)
    arrays = read_arrays(document, scope)
    sizes = {name: _read_size(text, scope) for name, text in stated_sizes.items()}

    targets = {
        name: Entry((Axis(CLASSES),) if per_class and name != "label" else (), TARGET)
        for name in _TARGETS.get(task, ("z", "t"))
    }
    row = {"x": Entry((Axis(FEATURES),), SAMPLE), "y": Entry((Axis(TERMS),), SAMPLE)}
    scope.averages = averages = Averages(
        set(re.findall(NAME, composed(repr(document)))), row | targets
    )
    initial = replace(scope.copy(), functions=FUNCTIONS | RANDOM_FUNCTIONS)
    columns = read_columns(document, scope)
    averages.row |= {column.name: scope.entries[column.name] for column in columns}
    weights = _read_weights(block["weights"], initial, scope)
    scope.entries["x"] = row["x"]
    features = _read_features(block, scope, columns)
    scope.entries["y"] = row["y"]

    scope.absent |= dict.fromkeys(("z", "t", "label"), "A discriminant cannot see the target.")
    if not read_auto(document["update"], key_of(document, "update")):
        scope.functions = FUNCTIONS | NOISE_FUNCTIONS
    discriminant = scope.define_all(block, schema.Discriminant.model_fields)
    _check_score(discriminant, task, scope, owner)
    if not per_class and any(column.per_class for column in columns):
        raise key_of(document, "columns").error(
            "a column with a value for each class needs a score for each class, `g[c]`"
        )

    scope.absent |= dict.fromkeys(("z", "t", "label"), _TARGET_ADVICE[task])
    scope.entries |= targets
    of_criterion, texts = stated_constraints(document)
    criterion = read_criterion({**document, "criterion": of_criterion}, scope)
    scope.functions = FUNCTIONS
    constraints = read_constraints(texts, scope)
    scope = scope.without(MEANS, "A mean that reads weights belongs in the criterion alone.")
    scope = scope.without(GROUP, "A reduction over the group belongs in the criterion alone.")
    scope.sizes.settle()

    update = read_update(document["update"], key_of(document, "update"), scope, weights)
    stated = document.get("expect", {})
    expect = tuple(_read_expectation(key, text, scope) for key, text in stated.items())
    predict = _read_predict(document, task, per_class, scope)
    _check_weights_used(weights, (*discriminant, *criterion["criterion"]))
    scope.sizes.settle()
    sizes = sizes_of_lists(arrays, scope) | sizes
    spec = WeightedSpec(
        **common,
        **criterion,
        least_sizes=scope.sizes.finish(),
        reads_row=averages.reads_row,
        computed=tuple(scope.sizes.computed),
        arrays=arrays,
        columns=columns,
        several_targets=per_class and task != "multiclass",
        statistics=tuple(averages.statistics),
        sizes=sizes,
        weights=weights,
        features=features,
        discriminant=discriminant,
        update=update,
        predict=predict,
        expect=expect,
    )
    spec = constrained(without_noise(spec), *constraints, scope)
    if spec.grouped:
        check_grouped(spec)
    if spec.rule and (spec.coupled or spec.grouped):
        return replace(spec, update=_over_batches(spec.rule, key_of(document, "update")))
    return spec


def name_sizes(block: Document, scope: Scope) -> dict[str, Text]:
    """Name each distinct size after the first letter that has it."""
    names, texts = {parse("d"): FEATURES}, dict[str, Text]()
    for key, text in block.items():
        if (letter := parse_head(key)).subscripts:
            raise key.error("`sizes` takes index letters, as in `j: hidden`")
        name = scope.sizes.of_letter[letter.name] = names.setdefault(
            parse(text), f"size_{letter.name}"
        )
        texts.setdefault(name, text)
    return {name: text for name, text in texts.items() if name != FEATURES}


def _read_size(text: Text, scope: Scope) -> Expr:
    if "n" in names_in(size := scope.value(parse(text))):
        raise text.error("a size cannot depend on the number of samples")
    return size


def _over_batches(rule: Rule, owner: Text) -> Rule:
    if rule.per_sample:
        raise owner.error(
            f"the `{rule.protocol}` protocol is not supported where J ties rows together",
            "Means and groups need several rows. Use `mini-batch`, `batch` or `update: auto`.",
        )
    return replace(rule, coupled=True)


def _read_weights(block: Document, initial: Scope, scope: Scope) -> tuple[Formula, ...]:
    weights = tuple(initial.formula(key, text) for key, text in block.items())
    for weight in weights:
        scope.declare(weight.name, Entry(weight.axes, WEIGHTS, "a weight"), weight.at)
    return weights


def _read_features(block: Document, scope: Scope, columns: tuple[Column, ...]) -> Features:
    stated = block.get("features", "augmented")
    scope = scope.without(WEIGHTS, "Features are fixed: they cannot depend on weights.")
    for column in columns:
        del scope.entries[column.name]
        scope.absent[column.name] = "Features are made of `x` alone. Use the column in `g`."
    if stated == "augmented":
        return Features()
    if isinstance(stated, list) and stated and all(isinstance(item, Text) for item in stated):
        formulas = tuple(scope.value(parse(item)) for item in stated)
        if "y" in names_in(*map(parse, stated)):
            raise key_of(block, "features").error(
                "the features cannot depend on `y`, which they define"
            )
        return Features(formulas=formulas)
    if isinstance(stated, Text):
        match parse(stated):
            case Call("polynomial", (degree,)):
                constants = scope.without(SAMPLE, "The degree is a constant.")
                return Features(replace(constants, averages=None).value(degree))
    raise key_of(block, "features").error(
        "`features` must be `augmented`, `polynomial(m)` or a list of formulas",
        'A list looks like [1, "x[0]", "x[0]^2"].',
    )


def _check_score(discriminant: tuple[Formula, ...], task: str, scope: Scope, owner: Text) -> None:
    wanted = "g[c]" if task in ("multiclass", "multilabel") else "g"
    for formula in discriminant:
        if formula.name in ("loss", "penalty"):
            raise formula.at.error(f"`{formula.name}` belongs under `criterion`")
    g = next((formula for formula in discriminant if formula.name == "g"), None)
    if g is None:
        raise owner.error(f"the discriminant needs a formula `{wanted}`")
    if len(g.indices) not in ((0, 1) if task == "regression" else (wanted != "g",)):
        raise g.at.error(
            f"a `{task}` spec needs `{wanted}`, not `{unparse(g.head)}`",
            "One score, `g`, serves `binary` and `regression` (the form `linear`). A score for "
            "each class, `g[c]`, serves `multiclass`, `multilabel` and a regression with "
            "several targets (the form `linear-machine`).",
        )
    if g.axes and not g.axes[0].join(Axis(CLASSES)):
        raise g.at.error(
            f"the index of `{unparse(g.head)}` counts the classes, "
            f"but here it counts {scope.sizes.describe(g.axes[0].size)}"
        )
    if not scope.entries["g"].inputs >= WEIGHTS:
        raise g.at.error("`g` uses no weight, so there is nothing to learn")


def _check_weights_used(weights: tuple[Formula, ...], formulas: tuple[Formula, ...]) -> None:
    used = needed_for(formulas, "g", "loss", "penalty", COUPLED)
    for weight in weights:
        if weight.name not in used:
            raise weight.at.error(f"neither `g` nor the criterion uses the weight `{weight.name}`")


def _read_predict(
    document: Document, task: str, per_class: bool, scope: Scope
) -> tuple[Formula, ...]:
    block = document.get("predict")
    if not block:
        return ()
    scope = scope.without(TARGET, "A prediction cannot depend on the target.")
    formulas = tuple(formula for key in block for formula in scope.define(key, block[key]))
    for formula in formulas:
        if formula.name in scope.absent and formula.name not in ("probability", "value"):
            raise formula.at.error(f"`{formula.name}` is already a formula", "Rename one.")
    wanted = "value" if task == "regression" else "probability"
    last, head = formulas[-1] if formulas else None, f"{wanted}[c]" if per_class else wanted
    if not (
        last
        and (last.name, len(last.axes)) == (wanted, per_class)
        and all(axis.join(Axis(CLASSES)) for axis in last.axes)
    ):
        raise [*block][-1].error(f"in a `{task}` spec, `predict` ends with the formula `{head}`")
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
        if name.name not in scope.entries or not scope.entries[name.name].inputs >= WEIGHTS:
            raise name.at.error(f"`{name.name}` is neither a weight nor a formula of the weights")
    body = scope.value(parse(text), bound)
    stated = Formula(unparse(head), tuple(bound), body, tuple(bound.values()), head.at)
    return Expectation(names[0], tuple(names[1:]), stated)
