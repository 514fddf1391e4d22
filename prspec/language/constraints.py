"""Check `subject_to`, and bring each comparison to a linear form that is 0, or at most 0."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial, reduce

from prspec.language.document import Document
from prspec.language.model import Constraint, WeightedSpec
from prspec.language.monomials import expand
from prspec.language.parser import NAME, parse
from prspec.language.scope import CONSTANT, MEANS, WEIGHTS, Scope
from prspec.language.source import Text
from prspec.language.structure import is_weight, linear_terms
from prspec.language.syntax import (
    Axis,
    Call,
    Expr,
    Formula,
    Mean,
    Name,
    Reduction,
    Size,
    call,
    children,
    formula_of,
    is_condition,
    letters_in,
    names_in,
    needed_for,
    number,
    total,
    unparse,
)

KEY = "subject_to"
#: The vectors that a projected rule reads. No author can write these names.
LOWER, UPPER = "a#lower", "a#upper"


def stated_constraints(document: Document) -> tuple[Document, list[Text]]:
    """The criterion's block without them, and their texts. A formula that is read is a helper."""
    block = document["criterion"]
    stated = block.get(KEY) if isinstance(block, dict) else None
    if isinstance(stated, Text):
        blocks = repr([document.get(key) for key in ("criterion", "update", "predict", "expect")])
        is_helper = re.findall(NAME, blocks).count(KEY) > 1 or not is_condition(parse(stated))
        stated = None if is_helper else [stated]
    if stated is None:
        return block, []
    if not (isinstance(stated, list) and all(isinstance(item, Text) for item in stated)):
        raise next(key for key in block if key == KEY).error(
            f"`{KEY}` is a list of comparisons", "Write each on a line, as in `- w[i] >= 0`."
        )
    return {key: value for key, value in block.items() if key != KEY}, stated


def read_constraints(texts: list[Text], scope: Scope) -> tuple[list[Constraint], list[Formula]]:
    """Also the means of weights that stand in them."""
    scope = replace(scope.copy(), takes_means=True)
    found = [_read(test, scope) for text in texts for test in _comparisons(parse(text))]
    assert scope.averages is not None
    means, scope.averages.waiting[:] = [*scope.averages.waiting], []
    return found, means


def _comparisons(node: Expr) -> Iterator[Call]:
    match node:
        case Call("and", parts):
            for part in parts:
                yield from _comparisons(part)
        case Call("<=" | ">=" | "=="):
            yield node
        case Call("<" | ">" as sign):
            raise node.at.error(
                f"`{sign}` is not supported in a constraint, since the minimum may lie on its edge",
                f"Write `{sign}=`.",
            )
        case _:
            raise node.at.error(
                f"`{unparse(node)}` is not supported as a constraint",
                "Compare two linear formulas of the weights with `<=`, `>=` or `==`.",
            )


def _read(test: Call, scope: Scope) -> Constraint:
    bound, computed = dict[str, Axis](), scope.sizes.computed
    for letter in dict.fromkeys(_free_letters(test)):
        known = scope.entries.get(letter)
        if letter not in scope.reserved and not (known and known.meaning == CONSTANT):
            bound = scope.bind(letter, bound, test.at)
    first, stated = len(computed), scope.condition(test, bound)
    if (inputs := scope.inputs_of(stated)) - MEANS != WEIGHTS:
        raise test.at.error(
            "a constraint on each row is not supported"
            if inputs - MEANS - WEIGHTS
            else "this constraint reads no weight",
            "It can read weights, constants and means over the rows.",
        )
    # It holds wherever its reads exist, so that is the condition under which they are made.
    exists = [
        call(sign, read.position, end)
        for read in computed[first:]
        if not read.guards and (moving := letters_in(read.position) & read.letters.keys())
        if moving <= bound.keys()
        for sign, end in ((">=", number(0)), ("<", Size(min(moving), read.axis)))
    ]
    condition = reduce(partial(call, "and"), exists) if exists else None
    if condition:
        computed[first:] = [replace(r, guards=(*r.guards, condition)) for r in computed[first:]]
    assert isinstance(stated, Call)
    difference = call("-", *stated.arguments[:: -1 if stated.function == ">=" else 1])
    formula = Formula(unparse(test), tuple(bound), difference, tuple(bound.values()), test.at)
    return Constraint(formula, stated, condition, difference)


def _free_letters(node: Expr) -> list[str]:
    if isinstance(node, Name):
        return [name for part in node.subscripts for name in sorted(names_in(formula_of(part)))]
    own = node.index if isinstance(node, Reduction) else None
    return [letter for part in children(node) for letter in _free_letters(part) if letter != own]


def constrained(
    spec: WeightedSpec, constraints: list[Constraint], means: list[Formula], scope: Scope
) -> WeightedSpec:
    """The spec with its constraints, and with the statistics that their means come down to."""
    if not constraints:
        return spec
    statistics, formulas = [*spec.statistics], [*spec.criterion, *means]
    read = needed_for(formulas, *names_in(*(c.stated for c in constraints)))
    means = [f for f in formulas if isinstance(f.body, Mean) and f.name in read]
    for place, formula in enumerate(formulas):
        if formula in means:
            known = replace(spec, criterion=tuple(formulas))
            formulas[place] = replace(formula, body=_linear_mean(known, formula, statistics, scope))
    known, checked = replace(spec, criterion=tuple(formulas)), []
    for constraint in constraints:
        formula = constraint.formula
        linear = total([monomial.formula for monomial in expand(known, formula.body)])
        if (terms := linear_terms(spec, linear)) is None:
            raise formula.at.error(
                "a constraint that is not linear in the weights is not supported",
                "For `abs(u) <= b`, write `-b <= u <= b`. Put any other in `penalty`.",
            )
        reads = {(term.weight, term.summed) for term in terms if term.weight}
        if spec.rule and (len(reads) > 1 or any(summed for _, summed in reads)):
            raise formula.at.error(
                "under a stated rule, a constraint on several weights is not supported",
                "A rule projects onto bounds, such as `w[i] >= 0`. Use `update: auto`.",
            )
        checked.append(replace(constraint, linear=linear))
    return replace(
        spec,
        constraints=tuple(checked),
        constraint_means=tuple(means),
        statistics=tuple(statistics),
    )


def _linear_mean(
    spec: WeightedSpec, formula: Formula, statistics: list[Formula], scope: Scope
) -> Expr:
    """The mean of a linear score is a sum of weights, each times a statistic."""
    mean, terms = formula.body, []
    assert isinstance(mean, Mean) and scope.averages is not None
    for monomial in expand(spec, mean.body):
        weights = [atom for atom in monomial.atoms if is_weight(spec, atom)]
        others = [atom for atom in monomial.atoms if atom not in weights]
        if len(weights) > 1 or names_in(mean.condition, *others) & spec.learned:
            raise formula.at.error(
                "in a constraint, a mean that is not linear in the weights is not supported",
                "Bound a mean of a linear `g`, or put the mean in `penalty`.",
            )
        if others or mean.reducer == "total":
            part = replace(mean, body=reduce(partial(call, "*"), others or [number(1)]))
            sizes = dict((*zip(formula.indices, formula.shape, strict=True), *monomial.summed))
            axes = {letter: Axis(sizes[letter]) for letter in sizes if letter in letters_in(part)}
            name = scope.averages.new_name(mean.reducer)
            statistics.append(Formula(name, (*axes,), part, (*axes.values(),), formula.at))
            weights.append(statistics[-1].head)
        terms.append(replace(monomial, atoms=tuple(weights)).formula)
    return total(terms)


@lru_cache(64)
def projected(spec: WeightedSpec) -> WeightedSpec:
    """Its rule ends by clipping `a` to two more state vectors, which training fills."""
    rule = spec.rule
    assert rule is not None
    # Until then they hold values that validation's probes cross.
    ends = (Formula(LOWER, (), parse("-0.6")), Formula(UPPER, (), parse("0.7")))
    clip = Formula("a", (), call("min", call("max", Name("a"), Name(LOWER)), Name(UPPER)))
    rule = replace(
        rule,
        state=(*ends, *rule.state),
        lines=(*rule.lines, clip),
        vectors=rule.vectors | {LOWER, UPPER},
    )
    return replace(spec, variant=spec.variant_after("projected"), update=rule)
