"""Norms and constraints: in one spec, whose constants switch them on, and in CVXPY."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

KINDS = ("groups", "fused", "trend", "bounds", "rising", "inequalities", "equality")
_ROWS = 3
_OFF = dict.fromkeys(("nu", "kappa", "xi", "rising", "total"), 0.0)
_ARRAYS = ("group[i]", "bounded[i]", "lower[i]", "upper[i]", "A[m,i]", "b[m]", "e[i]")


def added_to(spec: dict[str, Any]) -> dict[str, Any]:
    many = spec["task"] == "multiclass"
    c, each = ("c,", "sum(c, {})") if many else ("", "{}")
    w, before, after = (f"w[{c}i{shift}]" for shift in ("", " - 1", " + 1"))
    penalty = [
        spec["criterion"]["penalty"],
        f"nu*sum(k, sqrt(sum(i if group[i] == k, {each.format(f'{w}^2')})))",
        each.format(f"kappa*sum(i > 0, abs({w} - {before}))"),
        each.format(f"xi*sum(0 < i < d - 1, abs({before} - 2*{w} + {after}))"),
    ]
    limits = [
        f"bounded[i]*lower[i] <= bounded[i]*{w} <= bounded[i]*upper[i]",
        f"rising*({w} - {before}) >= 0",
        f"sum(i, A[m,i]*{w}) <= b[m]",
        f"sum(i, e[i]*{w}) == total",
    ]
    g, w0 = ("g[c]", "w0[c]") if many else ("g", "w0")
    return spec | {
        "constants": spec["constants"] | _OFF | dict.fromkeys(_ARRAYS, 0),
        "discriminant": {
            "sizes": {"k": "max_over(i, group[i]) + 1", "m": _ROWS},
            "weights": {w: 0, w0: 0},
            g: f"sum(i, {w}*x[i]) + {w0}",
        },
        "criterion": spec["criterion"] | {"penalty": " + ".join(penalty), "subject_to": limits},
    }


def draw(rng: np.random.Generator, X: np.ndarray) -> tuple[list[str], dict[str, Any]]:
    """One to three kinds, and their constants. One point meets all the constraints."""
    kinds = [str(kind) for kind in rng.choice(KINDS, rng.choice([1, 1, 2, 3]), replace=False)]
    width, spreads = X.shape[1], np.where(X.std(axis=0) > 0, X.std(axis=0), 1.0)
    units = 2.0 ** -np.round(np.log2(spreads))
    inside = np.full(width, rng.choice([0, units.min() / 8]))
    found: dict[str, Any] = {**_OFF, "rising": float("rising" in kinds)}
    for kind, name in (("groups", "nu"), ("fused", "kappa"), ("trend", "xi")):
        found[name] = (kind in kinds) * 10.0 ** rng.choice([-0.5, -1, -2, -4])
    found["group"] = rng.integers(max(1, width // rng.choice([2, 5])), size=width)
    found["bounded"] = ("bounds" in kinds) * (rng.random(width) < rng.choice([0.5, 1]))
    found["lower"] = -units * rng.choice([0, 0.1])
    found["upper"] = inside + units * rng.choice([0.3, 1e30])
    found["A"], found["e"] = (
        (kind in kinds) * rng.integers(-2, 3, shape) / (units if rng.random() < 0.7 else 1)
        for kind, shape in (("inequalities", (_ROWS, width)), ("equality", width))
    )
    found["b"] = found["A"] @ inside + rng.choice([0, 0.1], _ROWS)
    found["total"] = float(found["e"] @ inside)
    return kinds, found


def penalty(constants: dict[str, Any], w: Any) -> Any:
    """As a CVXPY expression, of weights that have a row for each feature."""
    terms = []
    if constants["nu"]:  # each group is padded with zeros to one row of a matrix
        group = constants["group"]
        ranks = np.tril(group == group[:, None], -1).sum(axis=1)
        shape = (group.max() + 1) * (ranks.max() + 1), len(group)
        places = group * (ranks.max() + 1) + ranks, np.arange(len(group))
        padded = sparse.csr_array((np.ones(len(group)), places), shape) @ w
        rows = cp.reshape(padded, (group.max() + 1, -1), order="C")
        terms.append(constants["nu"] * cp.sum(cp.norm(rows, axis=1)))
    for order, name in ((1, "kappa"), (2, "xi")):
        if constants[name] and w.shape[0] > order:
            terms.append(cp.sum(cp.abs(constants[name] * cp.diff(w, order))))
    return cp.sum(terms) if terms else cp.Constant(0)


def constraints(constants: dict[str, Any], w: Any) -> list[Any]:
    w, found = cp.reshape(w, (w.shape[0], -1), order="C"), []
    for name, sign in (("lower", -1), ("upper", 1)):
        if len(some := np.flatnonzero(constants["bounded"] * (constants[name] < 1e15))):
            found.append(sign * (w[some] - constants[name][some, None]) <= 0)
    if constants["rising"] and w.shape[0] > 1:
        found.append(cp.diff(w) >= 0)
    if constants["A"].any():
        found.append(constants["A"] @ w <= constants["b"][:, None])
    if constants["e"].any():
        found.append(constants["e"] @ w == constants["total"])
    return found


def are_met(constants: dict[str, Any], w: np.ndarray) -> bool:
    """Bounds and order exactly, and the rest to rounding."""
    w, bounded = w.reshape(len(w), -1), constants["bounded"] > 0
    rows, limits = np.vstack([constants["A"], constants["e"], -constants["e"]]), constants["b"]
    limits = np.append(limits, [constants["total"], -constants["total"]])[:, None]
    inside = (constants["lower"][:, None] <= w) & (w <= constants["upper"][:, None])
    return bool(
        inside[bounded].all()
        and (constants["rising"] * np.diff(w, axis=0) >= 0).all()
        and (rows @ w - limits <= 1e-12 * (abs(rows) @ abs(w) + abs(limits))).all()
    )
