"""Which solver `update: auto` uses, and why. This follows from the facts alone."""

from typing import Literal, NamedTuple

from prspec.language.facts import Facts

Method = Literal["direct", "newton", "multipliers", "smoothing", "quasi-newton"]


class Choice(NamedTuple):
    method: Method
    name: str
    #: A clause that can follow "because".
    reason: str


def choose(facts: Facts) -> Choice:
    local = "" if facts.convex else ". J is not known to be convex, so the minimum may be local"
    if facts.loss == "kinked" and facts.penalty != "kinked" and facts.convex and facts.one_score:
        name = "the method of multipliers with Newton steps"
        reason = (
            "the loss is a convex function of one linear score, so a duality gap can certify the "
            "minimum in spite of any kinks"
        )
        if facts.penalty == "quadratic" and facts.separable_penalty:
            # The pieces are found from the kernels, so the facts cannot tell which it will be.
            name = "ascent on its dual, with the method of multipliers as a fallback"
            reason += (
                ". The ascent needs a loss of a few straight pieces, a plain weighted sum of the "
                "features, and the same penalty on each of their weights"
            )
        return Choice("multipliers", name, reason)
    if "kinked" in (facts.loss, facts.penalty):
        part = "loss" if facts.loss == "kinked" else "penalty"
        return Choice(
            "smoothing",
            "Newton's method on ever sharper roundings of any kinks",
            f"the {part} is not known to be smooth, and gradient steps stall at a kink{local}",
        )
    if facts.penalty == "l1":
        return Choice(
            "newton",
            "a proximal Newton method",
            "J is smooth but for absolute values of single weights, which that method can set "
            f"exactly to zero{local}",
        )
    if not facts.linear:
        return Choice(
            "quasi-newton",
            "limited-memory BFGS, finished by Newton steps",
            f"J is smooth, and the scores are not linear in the weights{local}",
        )
    if facts.loss == "quadratic" and facts.penalty in ("none", "quadratic"):
        return Choice(
            "direct", "a direct solve", "J is quadratic, so its minimum solves a linear system"
        )
    shape = "smooth and convex" if facts.convex else "smooth"
    return Choice("newton", "a safeguarded Newton method", f"J is {shape}{local}")
