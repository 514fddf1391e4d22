"""Which solver `update: auto` uses, and why. This follows from the facts alone."""

from typing import Literal, NamedTuple

from prspec.facts import Facts

Method = Literal["direct", "newton", "multipliers", "smoothing", "quasi-newton"]


class Choice(NamedTuple):
    method: Method
    name: str
    #: A clause that can follow "because".
    reason: str


def choose(facts: Facts) -> Choice:
    if facts.loss == "kinked" or facts.penalty == "kinked":
        part = "loss" if facts.loss == "kinked" else "penalty"
        return Choice(
            "smoothing",
            "Newton's method on ever sharper roundings of the kinks",
            f"the {part} is not known to be smooth, and gradient steps stall at a kink",
        )
    if not facts.linear:
        return Choice(
            "quasi-newton",
            "limited-memory BFGS, finished by Newton steps",
            "J is smooth but the scores are not linear in the weights, so the minimum that it "
            "finds may be a local one",
        )
    if facts.penalty == "l1":
        return Choice(
            "newton",
            "a proximal Newton method",
            "J is smooth but for absolute values of single weights, which it sets exactly to zero",
        )
    if facts.loss == "quadratic" and facts.penalty in ("none", "quadratic"):
        return Choice(
            "direct",
            "a direct solve",
            "J is quadratic, so its minimum solves a linear system",
        )
    shape = "convex" if facts.convex else "not known to be convex, so the minimum may be local"
    return Choice("newton", "a safeguarded Newton method", f"J is smooth and {shape}")
