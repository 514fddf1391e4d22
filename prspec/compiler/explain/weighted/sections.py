"""The sections of the derivation of a spec with weights."""

from collections.abc import Iterable, Iterator
from itertools import chain

from prspec.compiler.derive.properties import examine
from prspec.compiler.derive.weighted import Derivation
from prspec.compiler.explain import stated, tree
from prspec.compiler.explain.document import Block, Document, Equation, Sentence, listing, say
from prspec.compiler.explain.weighted import proximal
from prspec.compiler.explain.weighted.curvature import Curvature
from prspec.compiler.explain.weighted.gradient import Gradient
from prspec.compiler.explain.weighted.properties import properties
from prspec.compiler.explain.weighted.rows import gradient_of
from prspec.compiler.explain.weighted.stable import stable_form
from prspec.compiler.explain.weighted.symbols import criterion_of
from prspec.compiler.explain.weighted.update import Update
from prspec.language import WeightedSpec
from prspec.language.facts import Facts
from prspec.language.methods import choose
from prspec.language.parser import parse
from prspec.language.syntax import (
    RANDOM_FUNCTIONS,
    ROW,
    Call,
    Expr,
    Mean,
    Name,
    OfRow,
    OverGroup,
    Size,
    call,
    calls_in,
    names_in,
    walk,
)

_DOMAINS = {
    "real": "a number {}",
    "positive": "a positive number {}",
    "nonnegative": "a number {} of 0 or more",
    "unit": "a number {} from 0 to 1",
    "flag": "a flag {} of 0 or 1",
}
_MEANINGS = {
    "Phi": "the standard normal distribution function",
    "digamma": "the slope of the logarithm of the gamma function",
    "trigamma": "the second derivative of the logarithm of the gamma function",
    "tetragamma": "the third derivative of the logarithm of the gamma function",
}


def explain(spec: WeightedSpec) -> Document:
    gradient, stable = gradient_of(spec), Derivation(spec, stable=True)
    curvature, findings = Curvature(gradient), examine(stable)
    parts: dict[str, Iterable[Block]] = {
        "Data": data_notes(gradient),
        "Discriminant": _discriminant(gradient),
        "Criterion": _criterion(gradient),
        "Constraints": proximal.constraints(gradient),
        "Prediction": map(gradient.notation.stated, spec.predict),
        "Gradient": [*gradient.blocks(), *curvature.least_squares()],
        "Hessian": curvature.blocks(),
        "Update": _update(gradient, findings.facts),
        "Stable form": stable_form(gradient, stable),
        "Properties": properties(gradient, findings),
    }
    known = set[str]()
    parts = {title: [*gradient.notation.with_parts(u, known)] for title, u in parts.items()}
    return stated.document(
        spec, parts | {"Notation": notation_notes(gradient, chain(*parts.values()))}
    )


def data_notes(gradient: Gradient) -> Iterator[Block]:
    spec, notation = gradient.spec, gradient.notation
    columns = spec.columns[: len(spec.columns) - len(gradient.draws)]
    if heads := [Name(column.name, ("c",) * column.per_class) for column in columns]:
        domains = (_DOMAINS[column.domain] for column in columns)
        yield say(f"Each sample also has {listing(len(heads)).format(*domains)}.", *heads)
    if gradient.draws:
        yield say("Drawn anew for each sample and step:")
        yield from gradient.draw_equations()
        yield say("Prediction, the reported criterion and the properties below take their means.")
    if named := [f for f in spec.statistics if f.name not in notation.unnamed]:
        yield say("Computed once, from the training samples:")
        yield from map(notation.stated, named)


def _discriminant(gradient: Gradient) -> Iterator[Block]:
    spec, notation = gradient.spec, gradient.notation
    yield from map(notation.stated, spec.discriminant)
    if "y" in names_in(*(formula.body for formula in spec.formulas.values())):
        y, features = tree.vector("y"), spec.features
        if features.degree:
            template = "{} holds the monomials of {} up to degree {}, the constant first."
            yield say(template, y, tree.vector("x"), features.degree)
        else:
            terms = [*map(notation.shown, features.formulas)] or [parse("1"), tree.vector("x")]
            yield say("The features are {}.", tree.equals(y, call("tuple", *terms)))
    sizes = {
        letter: spec.sizes[size]
        for array in (*spec.weights, *spec.discriminant)
        for letter, size in zip(array.indices, array.shape, strict=True)
        if size in spec.sizes and "length" not in calls_in(spec.sizes[size])
    }
    if sizes:
        ranges = [call("range", Name(k), size) for k, size in sizes.items()]
        yield say(f"Here {listing(len(ranges))}.", *ranges)
    if spec.task == "binary":
        yield say("A sample is put in the positive class if {}.", parse("g > 0"))
    elif spec.task == "multiclass":
        yield say("A sample is put in the class with the largest {}.", notation.tree(gradient.g))
    elif spec.task == "multilabel":
        score = call(">", notation.tree(gradient.g), parse("0"))
        yield say("A sample is given each label for which {}.", score)


def _criterion(gradient: Gradient) -> Iterator[Block]:
    spec, notation = gradient.spec, gradient.notation
    yield from (notation.stated(f) for f in criterion_of(spec) if f.name not in notation.unnamed)
    if spec.maximizes:
        aim = notation.shown(Name("maximize"))
        aim = call("-", aim, gradient.penalty) if gradient.penalty else aim
        yield say("Training maximises {}, and reports it. That is to minimise", aim)
    yield Equation(gradient.definition())


def update_of(gradient: Gradient) -> Update | None:
    rule, program = gradient.spec.rule, gradient.derivation.rule
    return Update(gradient, rule, program) if rule and program else None


def _update(gradient: Gradient, facts: Facts) -> Iterator[Block]:
    if update := update_of(gradient):
        yield from update.blocks()
        if gradient.spec.constraints:
            yield say("At the start and after each step, every weight is clipped to its bounds.")
    else:
        facts = proximal.with_norms_exact(gradient.spec, facts)
        _, solver, reason = choose(gradient.spec, facts)
        yield say("{} is minimised by {}, because {}.", gradient.criterion, solver, reason)
        yield from proximal.step(gradient, facts)
    starts = [
        call(
            "~" if isinstance(w.body, Call) and w.body.function in RANDOM_FUNCTIONS else "=",
            w.head,
            gradient.notation.shown(gradient.notation.as_written(w.body)),
        )
        for w in gradient.spec.weights
    ]
    yield say(f"The weights start from {listing(len(starts))}.", *starts)


def notation_notes(gradient: Gradient, blocks: Iterable[Block]) -> Iterator[Block]:
    spec = gradient.spec
    blocks = [*blocks]
    shown = [b.shown for b in blocks if isinstance(b, Equation)]
    inline = (p for b in blocks if isinstance(b, Sentence) for p in b.parts if isinstance(p, Expr))
    parts = [part for node in (*shown, *inline) for part in walk(node)]
    used, functions = names_in(*shown), calls_in(*shown)
    targets = {
        ("binary", "z"): "{} is +1 for the positive class and −1 for the other.",
        ("binary", "t"): "{} is 1 for the positive class and 0 for the other.",
        ("regression", "t"): "{} are the targets." if spec.per_class else "{} is the target.",
        ("multiclass", "t"): "{} is 1 for the sample's own class, label, and 0 for the others.",
        ("multilabel", "z"): "{} is +1 for each label that the sample has, and −1 for the others.",
        ("multilabel", "t"): "{} is 1 for each label that the sample has, and 0 for the others.",
    }
    for (task, name), meaning in targets.items():
        if task == spec.task and name in used:
            yield say(meaning, Name(name, ("c",) * spec.per_class))
    for name, kind in gradient.notation.shares.items():
        if name in used:
            share = gradient.notation.parts.definitions[name][0]
            yield say(f"{{}} is {kind}: one term's share of a sum.", share)
    for name in sorted(used & gradient.notation.written_out):
        yield say("{}.", gradient.notation.stated(gradient.notation.unnamed[name]).shown)
    means = [part for part in parts if isinstance(part, Mean)]
    for reducer in sorted({mean.reducer for mean in means}):
        what = "average" if reducer == "mean" else "sum"
        yield say(
            f"{{}} is the {what} of {{}} over the samples.", parse(f"{reducer}(u)"), Name("u")
        )
    if any(mean.condition for mean in means):
        yield say("After a bar comes the condition that a sample must meet to count.")
    for letter in sorted({part.index for part in parts if isinstance(part, OverGroup)}):
        template = "{} runs over the sample's group, itself included, and {} is that sample's {}."
        yield say(template, Name(letter), OfRow(Name("g"), letter), Name("g"))
    if spec.reads_row:
        yield say("{} is the sample's own position.", Name(ROW))
    if any(isinstance(part, Size) for part in parts):
        yield say("{} is the number of values that {} takes.", parse("size(c)"), Name("c"))
    if "indicator" in functions:
        yield say("A condition in square brackets is 1 if it holds, and otherwise 0.")
    for name in sorted(functions & _MEANINGS.keys()):
        yield say(f"{{}} is {_MEANINGS[name]}.", parse(f"{name}(u)"))
    functions |= {"phi"} if functions & {"mills", "mills_gap"} else set()
    for name, formula in tree.DEFINITIONS.items():
        head = gradient.notation.shown(
            parse(f"{name}({'u, v' if 'v' in names_in(parse(formula)) else 'u'})")
        )
        if isinstance(head, Call) and head.function in functions:
            yield say("{}.", tree.equals(head, parse(formula)))
    yield from stated.defaults(spec)
