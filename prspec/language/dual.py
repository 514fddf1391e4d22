"""Check a kernel machine: a kernel, and a dual to maximise under constraints."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from pydantic import Field

from prspec.language import schema
from prspec.language.document import Document
from prspec.language.model import Auto, Spec
from prspec.language.pairwise import SAMPLES, PairFormula, pair_scope, read_pair_formulas
from prspec.language.parser import parse
from prspec.language.schema import check_block, key_of
from prspec.language.scope import Entry, Scope
from prspec.language.source import Text
from prspec.language.syntax import Axis, Call, Expr, Formula, Name, Reduction, names_in, walk
from prspec.language.update import require_auto

#: The size that `p` and `q` count.
ROWS = "n_samples"


class DualCriterion(schema.FormulaBlock):
    maximize: str = Field(description="The dual, a formula of `alpha[p]`, `z[p]` and `K[p,q]`.")
    subject_to: list[str] = Field([], description="Bounds on `alpha[p]`, and one equality.")


@dataclass(frozen=True)
class Constraint:
    """One comparison, which holds for every value of `indices`."""

    test: Call
    indices: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class DualSpec(Spec):
    """g(x) = Σ alpha[p]·z[p]·K(x_p, x) + bias, where alpha maximises a stated dual."""

    family: ClassVar[str] = "dual"

    kernel: PairFormula
    #: In order; one is `maximize`.
    criterion: tuple[Formula, ...]
    #: As written: each may be a chain of comparisons.
    subject_to: tuple[Expr, ...]
    update: Auto

    @cached_property
    def formulas(self) -> dict[str, Formula]:
        return {formula.name: formula for formula in (*self.kernel.formulas, *self.criterion)}

    @cached_property
    def reads_n(self) -> bool:
        return "n" in names_in(*self.subject_to, *(f.body for f in self.formulas.values()))

    @cached_property
    def constraints(self) -> tuple[Constraint, ...]:
        tests = (test for stated in self.subject_to for test in comparisons(stated))
        return tuple(Constraint(test, _free_letters(test)) for test in tests)


def read_dual(document: Document, common: dict[str, Any]) -> DualSpec:
    _check_top_level(document, common)
    scope = pair_scope(document["constants"])
    scope.absent |= dict.fromkeys(("alpha", "K"), "It belongs under `criterion`.")
    kernel = read_pair_formulas(document["discriminant"], (), "kernel", scope)

    scope = scope.without(SAMPLES, "The dual sees the samples only through `K[p,q]`.")
    scope.absent |= dict.fromkeys(("t", "label", "y"), "The class of sample p is `z[p]` (±1).")
    for name, axes in (("alpha", 1), ("z", 1), ("K", 2)):
        scope.entries[name] = Entry((Axis(ROWS),) * axes, frozenset([name]))
    block, owner = document["criterion"], key_of(document, "criterion")
    _check_keys(block, owner)
    criterion = scope.define_all(block, ["subject_to"])
    subject_to = tuple(_read_constraint(text, scope) for text in block.get("subject_to", ()))
    # Any key is a valid helper, so a misspelt `subject_to` would silently drop a constraint.
    used = names_in(*(formula.body for formula in criterion), *subject_to)
    for formula in criterion:
        if formula.name not in {*used, "maximize"}:
            raise formula.at.error(
                f"nothing uses `{formula.name}`", "Constraints go in a list under `subject_to`."
            )
    return DualSpec(
        **common,
        least_sizes=_least_sizes(scope, criterion, subject_to),
        kernel=PairFormula("kernel_block", kernel),
        criterion=criterion,
        subject_to=subject_to,
        update=require_auto(document, "a dual is maximised by a solver, and takes no rule"),
    )


def _check_top_level(document: Document, common: dict[str, Any]) -> None:
    if common["task"] != "binary":
        raise document["task"].error(
            "a dual is for a `binary` spec",
            "It meets more classes by `one-vs-one`. For other tasks, state a `loss`.",
        )
    if common["multiclass"] == "kesler":
        raise document["multiclass"].error(
            "Kesler's construction needs weights", "Use `one-vs-one` or `one-vs-rest`."
        )
    for key in ("predict", "expect"):
        if document.get(key):
            raise key_of(document, key).error(
                f"`{key}` is for specs with a `loss`, and this one has a dual", "Remove it."
            )
    if not document.get("criterion"):
        raise key_of(document, "discriminant").error(
            "a kernel needs a `criterion` too",
            "Add a `loss` and a `penalty` under it, or a dual: `maximize` and `subject_to`.",
        )


def _check_keys(block: Any, owner: Text) -> None:
    for key, value in block.items() if isinstance(block, dict) else ():
        if key in ("minimize", "minimise") and "maximize" not in block:
            raise key.error(
                f"a kernel machine states its dual under `maximize`, not `{key}`",
                "To minimise a formula of `alpha`, negate it. Or state a `loss` and a `penalty`.",
            )
        if isinstance(value, list) != (key == "subject_to"):
            raise key.error(
                "constraints go in a list under `subject_to`", "Start each one's line with `- `."
            )
    check_block(DualCriterion, block, owner)


def _read_constraint(text: Text, scope: Scope) -> Expr:
    stated = parse(text)
    bound: dict[str, Axis] = {}
    for letter in _free_letters(stated):
        bound = scope.bind(letter, bound, stated.at)
    checked = scope.condition(stated, bound)
    for test in comparisons(checked):
        if test.function not in ("<=", ">=", "=="):
            raise test.at.error(
                f"a constraint cannot use `{test.function}`",
                "The maximum may lie on the boundary, so use `<=`, `>=` or `==`.",
            )
    return checked


def comparisons(condition: Expr) -> Iterator[Call]:
    """The parts of a condition that must all hold."""
    assert isinstance(condition, Call)
    if condition.function == "and":
        yield from (test for part in condition.arguments for test in comparisons(part))
    else:
        yield condition


def _free_letters(node: Expr) -> tuple[str, ...]:
    summed = {part.index for part in walk(node) if isinstance(part, Reduction)}
    used = (s for part in walk(node) if isinstance(part, Name) for s in part.subscripts)
    return tuple(dict.fromkeys(s for s in used if isinstance(s, str) and s not in summed))


def _least_sizes(
    scope: Scope, criterion: tuple[Formula, ...], subject_to: tuple[Expr, ...]
) -> dict[str, tuple[int, str]]:
    for root in (*(formula.body for formula in criterion), *subject_to):
        for node in walk(root):
            if isinstance(node, Name) and any(isinstance(s, int) for s in node.subscripts):
                raise node.at.error("the dual must treat all samples alike", "Use a letter.")
    return scope.sizes.finish()
