"""What a derivation proves about a criterion, as plain data that a generated module carries."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Facts:
    """Each default means "not established"."""

    #: The scores are affine in the weights, or are formulas of a few predictors that are.
    linear: bool = False
    #: There is one such score, and the loss depends on the weights only through it.
    one_score: bool = False
    #: As a function of the weights. `quadratic`: a polynomial of degree 2 at most. `smooth`: its
    #: gradient is continuous, as with Huber's loss, though its Hessian may jump.
    loss: Literal["quadratic", "smooth", "kinked"] = "kinked"
    #: `l1`: a smooth part plus the absolute values of single weights, each times a constant.
    penalty: Literal["none", "quadratic", "smooth", "l1", "kinked"] = "kinked"
    #: The penalty is a sum of functions of one weight each, so its Hessian is diagonal.
    separable_penalty: bool = False
    #: J is convex in the weights, provided that the `assumptions` hold.
    convex: bool = False
    #: If J is convex and the loss is piecewise linear in its one score: the scores at which it may
    #: bend, as formulas of the target and the constants.
    kinks: tuple[str, ...] = ()
    #: Conditions on the constants in the spec language, such as `lambda >= 0`.
    assumptions: tuple[str, ...] = ()

    @property
    def smooth_and_linear(self) -> bool:
        """Whether a quadratic can stand for the loss of some rows, near given weights."""
        return self.linear and "kinked" not in (self.loss, self.penalty)
