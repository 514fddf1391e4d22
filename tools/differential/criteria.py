"""Losses, each as a spec's formula, in NumPy, and in CVXPY."""

from collections.abc import Callable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np


class Loss(NamedTuple):
    task: str
    formula: str
    #: Of scores and targets, which are z, t or one-hot rows. Its least value is 0.
    in_numpy: Callable[[Any, Any], Any]
    in_cvxpy: Callable[[Any, Any], Any]
    #: Whether moving a far target further out leaves the minimum where it is.
    robust: bool = False
    smooth: bool = True

    def spec(self) -> dict[str, Any]:
        many = self.task == "multiclass"
        w, total = ("w[c,i]", "sum(c, sum(i, {}))") if many else ("w[i]", "sum(i, {})")
        penalty = total.format(f"lambda/2*{w}^2 + mu*abs({w})")
        return {
            "task": self.task,
            "constants": {"lambda": 0.01, "mu": 0.01, "shift": 0},
            "discriminant": "linear-machine" if many else "linear",
            "criterion": {"loss": f"{self.formula} + shift", "penalty": penalty},
            "update": "auto",
        }


def _saturated(t):
    """The Poisson loss at a perfect fit."""
    return t - t * np.log(np.maximum(t, 1))


def _softmax(g, t):
    top = g.max(axis=1)
    return np.log(np.exp(g - top[:, None]).sum(axis=1)) + top - (g * t).sum(axis=1)


LOSSES = {
    "squares": Loss(
        "regression",
        "(t - g)^2/2",
        lambda g, t: (t - g) ** 2 / 2,
        lambda g, t: cp.square(t - g) / 2,
    ),
    "huber": Loss(
        "regression",
        "where(abs(t - g) <= 1, (t - g)^2/2, abs(t - g) - 1/2)",
        lambda g, t: np.where(abs(t - g) <= 1, (t - g) ** 2 / 2, abs(t - g) - 0.5),
        lambda g, t: cp.huber(t - g) / 2,
        robust=True,
    ),
    "pinball": Loss(
        "regression",
        "max(0.8*(t - g), 0.2*(g - t))",
        lambda g, t: np.maximum(0.8 * (t - g), 0.2 * (g - t)),
        lambda g, t: cp.maximum(0.8 * (t - g), 0.2 * (g - t)),
        robust=True,
        smooth=False,
    ),
    "insensitive": Loss(
        "regression",
        "max(0, abs(t - g) - 1/4)",
        lambda g, t: np.maximum(0, abs(t - g) - 0.25),
        lambda g, t: cp.pos(cp.abs(t - g) - 0.25),
        robust=True,
        smooth=False,
    ),
    "poisson": Loss(
        "regression",
        "exp(g) - t*g",
        lambda g, t: np.exp(g) - t * g - _saturated(t),
        lambda g, t: (
            cp.multiply(np.maximum(t, 1), cp.exp(g - np.log(np.maximum(t, 1))))
            - cp.multiply(t, g)
            - _saturated(t)
        ),
    ),
    "logistic": Loss(
        "binary",
        "log(1 + exp(-z*g))",
        lambda g, z: np.logaddexp(0, -z * g),
        lambda g, z: cp.logistic(-cp.multiply(z, g)),
    ),
    "squared hinge": Loss(
        "binary",
        "max(0, 1 - z*g)^2",
        lambda g, z: np.maximum(0, 1 - z * g) ** 2,
        lambda g, z: cp.square(cp.pos(1 - cp.multiply(z, g))),
    ),
    "hinge": Loss(
        "binary",
        "max(0, 1 - z*g)",
        lambda g, z: np.maximum(0, 1 - z * g),
        lambda g, z: cp.pos(1 - cp.multiply(z, g)),
        smooth=False,
    ),
    "softmax": Loss(
        "multiclass",
        "logsumexp(c, g[c]) - g[label]",
        _softmax,
        lambda g, t: cp.log_sum_exp(g, axis=1) - cp.sum(cp.multiply(g, t), axis=1),
    ),
    "crammer-singer": Loss(
        "multiclass",
        "max_over(c, g[c] + 1 - t[c]) - g[label]",
        lambda g, t: (g + 1 - t).max(axis=1) - (g * t).sum(axis=1),
        lambda g, t: cp.max(g + 1 - t, axis=1) - cp.sum(cp.multiply(g, t), axis=1),
        smooth=False,
    ),
}
