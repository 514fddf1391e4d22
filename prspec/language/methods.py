"""Which solver `update: auto` uses, and why. This follows from the facts alone."""

from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple

from prspec.language.facts import Facts
from prspec.language.model import WeightedSpec
from prspec.language.structure import structure_of


class Method(Enum):
    HINGES = auto()
    ROUNDED = auto()
    NEWTON = auto()
    GAUSS_NEWTON = auto()
    LBFGS = auto()


class Choice(NamedTuple):
    method: Method
    name: str
    #: A clause that can follow "because".
    reason: str


def choose(spec: WeightedSpec, facts: Facts) -> Choice:
    local = "" if facts.convex else ". J is not known to be convex, so the minimum may be local"
    if facts.kinks and facts.penalty != "kinked":
        name = "Newton's method on ever sharper roundings of its hinges"
        return Choice(
            Method.HINGES,
            f"ascent on its dual, or else {name}"
            if facts.penalty == "quadratic" and not spec.constraints
            else name,
            "the loss is convex and piecewise linear in one linear score, so a duality gap can "
            "certify the minimum",
        )
    if "kinked" in (facts.loss, facts.penalty):
        part = "loss" if facts.loss == "kinked" else "penalty"
        return Choice(
            Method.ROUNDED,
            "Newton's method on ever sharper roundings of any kinks",
            f"the {part} is not known to be smooth, and gradient steps stall at a kink{local}",
        )
    if spec.constraints or structure_of(spec).penalty.norms:
        kinds = ["norms of linear forms of the weights"] * bool(structure_of(spec).penalty.norms)
        kinds += ["absolute values"] * bool(structure_of(spec).penalty.absolutes)
        kinds += ["linear constraints"] * bool(spec.constraints)
        reason = f"J is smooth but for {' and '.join(kinds)}, which each step keeps exactly{local}"
        return Choice(Method.NEWTON, "a proximal Newton method", reason)
    if facts.penalty == "l1":
        return Choice(
            Method.NEWTON,
            "a proximal Newton method",
            "J is smooth but for absolute values of single weights, which that method can set "
            f"exactly to zero{local}",
        )
    if not facts.linear:
        reason = f"J is smooth, and the scores are not linear in the weights{local}"
        if spec.task == "regression" and not (spec.several_targets or spec.coupled or spec.grouped):
            name = "Gauss-Newton steps in a trust region, or with many weights, limited-memory BFGS"
            return Choice(Method.GAUSS_NEWTON, name, reason)
        return Choice(Method.LBFGS, "limited-memory BFGS, finished by Newton steps", reason)
    if facts.loss == "quadratic" and facts.penalty in ("none", "quadratic"):
        reason = "J is quadratic, so its minimum solves a linear system"
        return Choice(Method.NEWTON, "a direct solve", reason)
    shape = "smooth and convex" if facts.convex else "smooth"
    return Choice(Method.NEWTON, "a safeguarded Newton method", f"J is {shape}{local}")


class KernelMethod(Enum):
    """For a kernel with a loss. Each value can follow "is minimised by"."""

    DUAL = (
        "working sets of its dual, which is a quadratic program, because the loss is convex and "
        "made of linear or quadratic pieces"
    )
    NEWTON = "Newton's method with preconditioned conjugate gradients, because the loss is smooth"
    FEATURES = (
        "the solver for the same loss with weights, on features that factorise the whole kernel "
        "matrix, because the loss is not known to be smooth or to have a quadratic dual"
    )


def choose_for_kernel(facts: Facts, joints: Collection[str] | None) -> KernelMethod:
    if facts.convex and joints:
        return KernelMethod.DUAL
    return KernelMethod.FEATURES if facts.loss == "kinked" else KernelMethod.NEWTON
