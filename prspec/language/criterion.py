"""Check a `criterion` block, and sort its terms into a loss, a penalty and a formula of means."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from prspec.errors import did_you_mean
from prspec.language import schema
from prspec.language.document import Document
from prspec.language.model import COUPLED
from prspec.language.parser import NAME
from prspec.language.schema import check_block, key_of
from prspec.language.scope import MEANS, WEIGHTS, Scope
from prspec.language.source import Text
from prspec.language.syntax import Call, Expr, Formula, Mean, call, names_in, number, renamed, total
from prspec.language.unsupported import KEYS, SETTINGS, refusal

_AIMS, _OTHER_KEYS = ("loss", "minimize", "maximize"), ("penalty", "reduce", "subject_to")


def read_criterion(document: Document, scope: Scope) -> dict[str, Any]:
    """The fields of a `WeightedSpec` that come from it."""
    block, owner = document["criterion"], key_of(document, "criterion")
    later = (document.get(key, {}) for key in ("criterion", "update", "predict", "expect"))
    used = set().union(*map(_words, later))
    # Any key is a valid helper, so one that was meant as a setting would silently do nothing.
    for key in (key for key in block if key in SETTINGS and key not in used):
        raise refusal(key, f"nothing reads `{key}`, and as a setting it", KEYS[key])
    settings = check_block(schema.Criterion, block, owner)
    scope.takes_means = True
    formulas = scope.define_all(block, ["reduce"])
    scope.takes_means = False
    aim = _aim(block, owner, formulas, used)
    _check_inputs(formulas, aim, scope)
    fields = {"criterion": formulas, "reduce": settings.reduce}
    if aim == "loss" and not ("penalty" in block and scope.entries["penalty"].inputs & MEANS):
        return fields
    return fields | {
        "criterion": _sorted_terms(formulas, aim, scope),
        "stated_criterion": formulas,
        "maximizes": aim == "maximize",
    }


def _words(value: Any) -> set[str]:
    """Of all the formulas in a block."""
    if isinstance(value, str):
        return set(re.findall(NAME, value))
    return set().union(*map(_words, value.values() if isinstance(value, dict) else value))


def _aim(block: Document, owner: Text, formulas: tuple[Formula, ...], words: set[str]) -> str:
    """A formula that another reads is a helper, whatever its name."""
    used = names_in(*(formula.body for formula in formulas))
    used |= words & {"minimize", "maximize"} if "loss" in block else set()
    aims = [aim for aim in _AIMS if aim in block and aim not in used] or [
        aim for aim in _AIMS[:1] if aim in block
    ]
    if len(aims) > 1:
        raise key_of(block, aims[1]).error(
            f"`{aims[1]}` takes the place of `{aims[0]}`, so a criterion cannot have both",
            "Keep one. Beside a `loss`, a formula of means goes in `penalty`.",
        )
    # Any key is a valid helper, so a misspelt one would silently drop the penalty.
    for key in block:
        advice = did_you_mean(key, _OTHER_KEYS if aims else _AIMS)
        if advice and key not in used and key not in _OTHER_KEYS:
            raise key.error(f"nothing uses `{key}`" if aims else "`loss` is missing", advice)
    if not aims:
        raise owner.error(
            "`loss` is missing", "It is one sample's cost. Or write `minimize` or `maximize`."
        )
    if aims != ["loss"] and "reduce" in block:
        raise key_of(block, "reduce").error(
            f"`reduce` has no meaning beside `{aims[0]}`", "Use `mean(...)` or `total(...)` in it."
        )
    return aims[0]


def _check_inputs(formulas: tuple[Formula, ...], aim: str, scope: Scope) -> None:
    stated = {formula.name: formula for formula in formulas}
    statistics = scope.averages.statistics if scope.averages else []
    for name in (aim, "penalty"):
        if name == "penalty" and name not in scope.entries:
            return
        inputs = scope.entries[name].inputs
        formula = stated.get(name) or next(s for s in statistics if s.name == name)
        if formula.indices:
            raise formula.at.error(f"`{name}` is one number, and takes no index", "Sum over it.")
        if name not in stated or (name == aim and not inputs >= WEIGHTS):
            raise formula.at.error(f"`{name}` does not depend on the weights", "Use `g` in it.")
        if name == "loss" and inputs & MEANS:
            raise formula.at.error(
                "a mean that reads weights is not supported in `loss`",
                "Write the whole criterion under `minimize`, as in `minimize: mean(...)`.",
            )
        if name != "loss" and inputs - WEIGHTS - MEANS:
            raise formula.at.error(
                f"`{name}` must depend on the weights alone, or on means",
                "Terms of a sample belong in `loss`, or inside `mean(...)`.",
            )


def _sorted_terms(formulas: tuple[Formula, ...], aim: str, scope: Scope) -> tuple[Formula, ...]:
    """Terms that read no mean stay in `penalty`, where solvers can set weights exactly to zero."""
    # A helper that is called `loss` or `penalty` must not be taken for J's own.
    own = {name: f"{name}#stated" for name in {"loss", "penalty"} - {aim}}
    kept = [replace(f, name=own.get(f.name, f.name), body=renamed(f.body, own)) for f in formulas]
    stated = {formula.name: formula for formula in formulas}
    terms: list[Expr] = []
    for name, sign in ((aim, -1 if aim == "maximize" else 1), ("penalty", 1)):
        if name in stated and name != "loss":
            formula = stated[name]
            terms += _terms(formula.head if isinstance(formula.body, Mean) else formula.body, sign)
    of_means = [term for term in terms if scope.inputs_of(term) & MEANS] or terms
    plain = [term for term in terms if term not in of_means]
    parts: dict[str, list[Expr]] = {
        "loss": [number(0)] if aim != "loss" else [],
        "penalty": plain,
        COUPLED: of_means,
    }
    at = stated[aim].at
    added = (
        Formula(name, (), renamed(total(part), own), at=at) for name, part in parts.items() if part
    )
    return (*kept, *added)


def _terms(node: Expr, sign: int) -> Iterator[Expr]:
    match node:
        case Call("+" | "-" as operator, (left, right)):
            yield from _terms(left, sign)
            yield from _terms(right, sign if operator == "+" else -sign)
        case _:
            yield node if sign > 0 else call("neg", node)
