"""The module for a spec with weights."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import cache, partial

from prspec.compiler.derive.weighted import Derivation
from prspec.compiler.ir.tree import Definition, Function, Module
from prspec.compiler.schedule import groups, layout, passes, rules
from prspec.compiler.schedule.nests import NotSparse
from prspec.compiler.schedule.online import single_sample_steps
from prspec.language import WeightedSpec
from prspec.language.load import load_stored
from prspec.language.syntax import unparse

_OverRows = Callable[[Derivation, bool], Function | None]


def module(spec: WeightedSpec) -> Module:
    derivation, rule = Derivation(spec, stable=True), spec.rule
    derivation.check_trainable()
    functions: dict[str, Callable[[], Function | Definition | None]] = {}
    tables: dict[str, Callable[[], object]] = {"FACTS": partial(_facts, derivation)}

    @cache
    def over_rows(make: _OverRows, sparse: bool) -> Function | None:
        try:
            return make(derivation, sparse)
        except NotSparse:
            return None  # the runtime hands the dense kernel a few rows at a time

    def mini_batch_steps(sparse: bool) -> Definition | None:
        gradient = over_rows(passes.loss_gradient, sparse)
        return rules.mini_batch_steps(derivation, gradient) if gradient else None

    def add_over_rows(sparse: bool) -> None:
        makers: dict[str, _OverRows] = {}
        if not (spec.coupled or spec.grouped):  # or else the loss is no sum over single rows
            makers |= {
                "loss_gradient": passes.loss_gradient,
                "hessian_product": passes.hessian_product,
            }
        makers |= {"steps": single_sample_steps} if rule and rule.compiled else {}
        makers |= {"scores": passes.scores}
        makers |= {"predictions": passes.predictions} if spec.predict else {}
        suffix = "_sparse" if sparse else ""
        functions.update({n + suffix: partial(over_rows, f, sparse) for n, f in makers.items()})
        if rule and rule.compiled and not rule.per_sample:
            functions["steps" + suffix] = partial(mini_batch_steps, sparse)

    if rule and not rule.compiled:
        functions["rule"] = partial(rules.vector_rule, derivation)
        if observed := rules.sample_reads(derivation):
            functions["sample_values"] = partial(passes.sample_values, derivation, observed)
            tables["SAMPLE_VALUES"] = partial(len, observed)
    elif rule and not rule.per_sample:
        functions["rule"] = partial(rules.compiled_rule, derivation)
    if rule and rule.stop:
        functions["should_stop"] = partial(rules.should_stop, derivation)
    functions["loss_terms"] = partial(passes.loss_terms, derivation)
    if spec.grouped:
        kernels, steps = groups.parts(derivation)
        functions |= kernels | {"score_changes": partial(groups.score_changes, derivation)}
        tables["GROUP_STEPS"] = lambda: steps
    if "penalty" in spec.formulas:
        functions["penalty_gradient"] = partial(passes.penalty_gradient, derivation)
        functions["penalty_product"] = partial(passes.penalty_product, derivation)
    add_over_rows(sparse=False)
    functions["design"] = partial(passes.design, derivation)
    if not spec.features.augmented:
        functions["features"] = partial(layout.features, derivation)
    if [len(axes) for axes in derivation.weights.values()] != [1]:
        functions["unpack"] = partial(layout.unpack, derivation)
    add_over_rows(sparse=True)
    return Module(partial(_header, spec), functions, tables, _usual(derivation))


def _facts(derivation: Derivation) -> object:
    from prspec.compiler.derive.properties import prove

    return asdict(prove(derivation))


def _usual(derivation: Derivation) -> list[str]:
    spec, rule, structure = derivation.spec, derivation.spec.rule, derivation.structure
    first, second = ["loss_gradient", "penalty_gradient"], ["hessian_product", "penalty_product"]
    if rule is None and structure.in_place:
        names = ["FACTS", "loss_terms"]
        names += ["penalty_gradient", "penalty_product"] if structure.penalty.rest else []
    elif rule is None:
        names = ["FACTS", *first, *second, "loss_terms", "design"]
    else:
        names = ["steps"] if rule.compiled else ["rule", "sample_values", *first]
        names += [*second, "design"] if "H" in rule.reads else []
        names += ["should_stop", *first] if rule.stop else []
    names += ["GROUP_STEPS", "groups", "scores"] if spec.grouped else []
    if spec.variant.endswith("noisy"):
        return names
    return [*names, "predictions" if spec.predict else "scores"]


def _spelled(text: str) -> str:
    """With the names that the compiler made as they stand in the code."""
    return text.replace("#", "_")


def _header(spec: WeightedSpec) -> Iterator[str]:
    from prspec.compiler.explain.weighted import formula_lines, update_lines

    stated = load_stored(spec.document) if spec.variant in ("lagrangian", "noisy") else spec
    assert isinstance(stated, WeightedSpec)
    if spec.variant == "lagrangian":
        own = formula_lines(stated)[:-1]
        yield from (f"    {line}" for line in (*formula_lines(stated), *update_lines(stated)))
        yield ""
        yield "The kernels are those of a criterion in which each mean is a weight, and so is its"
        yield "multiplier. The slope in a multiplier is its mean, and the slope in a mean is the"
        yield "multiplier at which the slope in the author's weights is that of J."
        yield ""
        yield from (f"    {_spelled(line)}" for line in formula_lines(spec) if line not in own)
    else:
        yield from (f"    {line}" for line in formula_lines(stated))
        yield from (f"    {line}" for line in ([] if stated.variant else update_lines(stated)))
    yield ""
    yield f"`weights` holds {_spelled(', '.join(unparse(w.head) for w in spec.weights))}."
    if spec.columns:
        yield f"`row_values` holds the target, {_spelled(', '.join(c.name for c in spec.columns))}."
    yield f"`sizes` holds {', '.join(spec.size_names)}."
