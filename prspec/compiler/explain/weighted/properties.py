"""What was proved of the criterion."""

from collections.abc import Iterator

from prspec.compiler.derive.properties import Findings, Kink
from prspec.compiler.derive.weighted import stated_program
from prspec.compiler.explain.document import Block, Bullets, Sentence, listing, say
from prspec.compiler.explain.weighted.gradient import Gradient
from prspec.compiler.explain.weighted.symbols import notation_of
from prspec.language.parser import parse
from prspec.language.syntax import Expr, Reduction, call, walk

_SHAPES = {
    "quadratic": "yes, a polynomial of degree 2 at most",
    "smooth": "yes, its gradient is continuous",
    "l1": "but for absolute values of single weights",
}
_UNKNOWN = "not established"


def _places(gradient: Gradient, kinks: tuple[Kink, ...]) -> tuple[list[str], list[Expr]]:
    notation, templates, values = notation_of(gradient.spec, stated_program(gradient.spec)), [], []
    for kink in kinks:
        left = notation.tree(kink.left)
        if kink.right is None:
            templates.append("the largest {} is tied")
            values.append(notation.shown(notation.as_written(left)))
        else:
            templates.append("{}")
            values.append(
                notation.shown(notation.as_written(call("==", left, notation.tree(kink.right))))
            )
    return templates, values


def _smoothness(gradient: Gradient, subject: str, shape: str, kinks: tuple[Kink, ...]) -> Sentence:
    verdict = f"Smooth {subject}: {_SHAPES.get(shape, _UNKNOWN)}."
    if not kinks or shape in ("quadratic", "smooth"):
        return say(verdict)
    templates, values = _places(gradient, kinks)
    # A proof takes a reduction over rows apart, and leaves its condition out.
    if any(isinstance(part, Reduction) and "#" in part.index for v in values for part in walk(v)):
        return say(verdict)
    places = listing(len(kinks), "or").format(*templates)
    return say(f"{verdict} Its gradient can jump only where {places}.", *values)


def properties(gradient: Gradient, findings: Findings) -> Iterator[Block]:
    facts = findings.facts

    def claim(subject: str, holds: bool, *values: Expr) -> Sentence:
        return say(f"{subject}: {'yes' if holds else _UNKNOWN}.", *values)

    spec, linear = gradient.spec, claim("Scores linear in the weights", gradient.derivation.linear)
    if facts.linear and not gradient.derivation.linear:
        forms = gradient.predictors()
        linear = say(
            f"Scores made of terms that are linear in the weights: {listing(len(forms))}.", *forms
        )
    rows = (
        "loss"
        if not spec.coupled
        else "loss and terms in means"
        if gradient.has_loss
        else "terms in means"
    )
    items = [
        linear,
        claim("{} convex in the weights", facts.convex, gradient.criterion),
        _smoothness(gradient, rows, facts.loss, findings.loss_kinks),
    ]
    if gradient.has_loss:
        items.append(
            claim("Slope of the loss in the scores bounded", findings.bounded_slope is not None)
        )
    if facts.penalty != "none":
        rest = "other terms" if spec.coupled else "penalty"
        items.append(_smoothness(gradient, rest, facts.penalty, findings.penalty_kinks))
    yield Bullets(tuple(items))
    conditions = sorted({*facts.assumptions, *(findings.bounded_slope or ())})
    if conditions:
        stated = map(gradient.notation.as_written, map(parse, conditions))
        yield say(f"The proofs assume {listing(len(conditions))}.", *stated)
