"""One problem from a seed: prspec's answer, the reference's, and the verdict."""

import signal
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from differential import structures, tables
from differential.criteria import LOSSES, Loss
from prspec import training
from prspec.data.batch import Batch
from prspec.data.streaming.spill import Spill
from prspec.language import load_spec

#: The default `tol`, and as much again for the rounding of the weights.
_ALLOWED = 2e-6
#: Where J's minimum is about 0, this share of J at zero weights stands for it.
_ZERO = 1e-6
#: The cosine between the weights and a null vector up to which they count as the shortest.
_ORTHOGONAL = 1e-6


@dataclass
class Trial:
    seed: int
    name: str
    table: tables.Table
    #: For the reference, and as prspec gets them: outliers may be further out.
    target: np.ndarray
    given_target: np.ndarray
    weight: np.ndarray | None
    #: The rows that prspec gets. Large problems repeat them, which the reference takes as weights.
    rows: np.ndarray
    constants: dict[str, float]
    storage: str
    #: A row and a column of X, and what was added there, as a code for a missing value is.
    wild: tuple[int, int, float] | None = None
    #: Added to the target that prspec gets, and taken off its bias.
    level: float = 0.0
    #: The constants of any norms and constraints.
    structure: dict[str, Any] = field(default_factory=dict)

    @property
    def loss(self) -> Loss:
        return LOSSES[self.name]

    def __str__(self) -> str:
        constants = ", ".join(
            f"{name} {value:g}" for name, value in self.constants.items() if value
        )
        shape = f"{len(self.rows)} x {self.table.X.shape[1]} {self.storage}"
        return f"{self.seed}: {self.name} ({constants}), {shape}: {', '.join(self.table.traits)}"


def draw(seed: int, most_rows: int = 1_000_000) -> Trial:
    rng = np.random.default_rng(seed)
    name = str(
        rng.choice(list(LOSSES), p=[0.14, 0.1, 0.1, 0.07, 0.1, 0.17, 0.07, 0.11, 0.11, 0.03])
    )
    loss, count = LOSSES[name], int(rng.choice([30, 100, 300, 1000], p=[0.2, 0.4, 0.3, 0.1]))
    wide = int(rng.choice([0, 80, 1700, 6000], p=[0.84, 0.11, 0.04, 0.01]))
    wide = min(wide, 80) if loss.task == "multiclass" else wide
    table = tables.draw(rng, count, wide)
    target, given = _targets(rng, name, table)
    weight = None
    if rng.random() < 0.25:
        weight = [rng.integers(1, 5, count), np.exp(rng.normal(0, 2, count))][rng.integers(2)] * 1.0
        table.traits.append("weights")
    total = int(rng.choice([count, 20_000, 200_000, 1_000_000], p=[0.91, 0.05, 0.03, 0.01]))
    total = count if wide else max(count, min(total, most_rows))
    rows = np.append(np.arange(count), rng.integers(count, size=total - count))
    if rng.random() < 0.3:
        rows = rows[np.argsort(target[rows], kind="stable")]
    ridge, l1 = 10.0 ** rng.choice([-1, -2, -4, -6, -9], 2) * rng.integers(2, size=2)
    shift = rng.choice([0, 1e6, -10], p=[0.8, 0.1, 0.1])
    constants = {"lambda": float(ridge), "mu": float(l1), "shift": float(shift)}
    storage = rng.choice(["dense", "sparse", "streamed"], p=[0.6, 0.25, 0.15])
    storage = "sparse" if wide > 1000 and rng.random() < 0.8 else str(storage)
    wild, column = None, int(rng.integers(table.X.shape[1]))
    if loss.task != "regression" and rng.random() < 0.15 and not table.null[:, column].any():
        wild = int(rng.integers(count)), column, float(rng.choice([99_999, 999_999_999, -1e12]))
        table.X[wild[:2]] += wild[2]
        table.traits.append("a wild value")
    level = 0.0
    if loss.task == "regression" and name != "poisson" and rng.random() < 0.15:
        level = float(rng.choice([5e6, 1.7e9]))
        target, given = target + level - level, given + level - level  # now the sums are exact
        table.traits.append("a far target")
    return Trial(seed, name, table, target, given, weight, rows, constants, storage, wild, level)


def with_structure(trial: Trial) -> Trial:
    kinds, trial.structure = structures.draw(np.random.default_rng([trial.seed, 1]), trial.table.X)
    trial.table.traits += kinds
    return trial


def _targets(rng: np.random.Generator, name: str, table: tables.Table) -> tuple[Any, Any]:
    loss, (count, width) = LOSSES[name], table.plain.shape
    classes = int(rng.choice([3, 4, 8])) if loss.task == "multiclass" else 1
    scores = table.plain @ (
        rng.normal(size=(width, classes)) * (rng.random((width, 1)) < 30 / width)
    )
    scores *= rng.choice([0.5, 1, 2]) / (scores.std(axis=0).mean() or 1)
    scores -= scores.mean(axis=0)
    if loss.task != "regression":
        rare = rng.random() < 0.25
        table.traits += ["a rare class"] if rare else []
        scores = np.c_[scores, np.zeros(count)] if classes == 1 else scores
        scores[:, 0] -= 4 * rare
        labels = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
        labels[: scores.shape[1]] = np.arange(scores.shape[1])
        return labels, labels
    if name == "poisson":
        counts = 1.0 * rng.poisson(np.exp(np.clip(scores[:, 0], -5, 5) + rng.choice([-1, 1, 6])))
        counts[0] += 1
        return counts, counts
    target = (scores[:, 0] + rng.standard_t(4, count)) * rng.choice([1, 1, 100]) + rng.choice(
        [0, 500]
    )
    target = np.round(target) if rng.random() < 0.2 else target
    given = target.copy()
    if loss.robust and width < count / 10 and rng.random() < 0.4:
        # In a row that no column sets apart, so that no fit can follow it.
        row = np.argmin(np.square(np.linalg.qr(table.plain)[0]).sum(axis=1))
        target[row], given[row] = 1e4, rng.choice([999_999_999, 9.97e36])
        table.traits.append("an outlier")
    return target, given


@cache
def _spec(name: str, structured: bool) -> Any:
    spec = {"name": name, **LOSSES[name].spec()}
    return load_spec(structures.added_to(spec) if structured else spec)


def _fit(trial: Trial) -> Any:
    X, target = trial.table.X[trial.rows], trial.given_target[trial.rows]
    target = target + trial.level if trial.level else target
    weight = None if trial.weight is None else trial.weight[trial.rows]
    labels = () if trial.loss.task == "regression" else tuple(map(str, range(target.max() + 1)))
    spec = _spec(trial.name, bool(trial.structure))
    options = training.Options(trial.constants | trial.structure)
    if trial.storage != "streamed":
        X = sparse.csr_array(X) if trial.storage == "sparse" else X
        return training.fit(spec, training.in_memory(X, target, labels, weight), options)
    with closing(Spill(X.shape[1], labels)) as spill:
        spill.append(Batch.of(X, target=target, weight=weight))
        return training.fit(spec, spill, options)


class _Reference:
    def __init__(self, trial: Trial) -> None:
        self._trial, target = trial, trial.target
        shares = np.bincount(trial.rows) * (1.0 if trial.weight is None else trial.weight)
        self._shares, self._target = shares / shares.sum(), target
        if trial.loss.task == "binary":
            self._target = 2.0 * target - 1
        elif trial.loss.task == "multiclass":
            self._target = np.eye(target.max() + 1)[target]

    def value(self, scores: Any, w: Any) -> float:
        constants, losses = self._trial.constants, self._trial.loss.in_numpy(scores, self._target)
        penalty = constants["lambda"] / 2 * np.square(w).sum() + constants["mu"] * np.abs(w).sum()
        if self._trial.structure:
            penalty += structures.penalty(self._trial.structure, cp.Constant(np.float64(w))).value
        return float(self._shares @ losses + penalty)

    def at(self, weights: Any) -> float:
        """In extended precision."""
        X, weights = self._trial.table.X.astype(np.longdouble), weights.astype(np.longdouble)
        return self.value(X @ weights[:-1] + weights[-1], weights[:-1])

    def least(self) -> float:
        """J at CVXPY's solution, which bounds the minimum from above however inexact it is."""
        trial, table = self._trial, self._trial.table
        plain, basis = sparse.csr_array(table.plain), sparse.csr_array(table.basis[:-1])
        u = cp.Variable((plain.shape[1], *self._target.shape[1:]))
        shares, (row, column, added) = self._shares.copy(), trial.wild or (0, 0, 0.0)
        shares[row] *= not added  # if that row then falls on its own side, this is the minimum
        J = shares @ trial.loss.in_cvxpy(plain @ u, self._target)
        if trial.constants["lambda"]:
            J += trial.constants["lambda"] / 2 * cp.sum_squares(basis @ u)
        if trial.constants["mu"]:
            J += cp.sum(cp.abs(trial.constants["mu"] * basis @ u))
        limits = structures.constraints(trial.structure, basis @ u) if trial.structure else []
        J += structures.penalty(trial.structure, basis @ u) if trial.structure else 0
        try:
            tight = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-10)
            (problem := cp.Problem(cp.Minimize(J), limits)).solve(
                cp.CLARABEL, time_limit=20, **tight
            )
        except cp.SolverError:
            return np.inf
        if u.value is None:
            return np.inf
        scores, w = plain @ u.value, basis @ u.value
        scores[row] += added * w[column]
        # What it has gained by breaking a constraint is its multiplier times the excess.
        stolen = sum(np.sum(np.abs(limit.dual_value * limit.residual)) for limit in limits)
        value = self.value(scores, w)
        unsure = problem.status != cp.OPTIMAL and stolen > _ALLOWED * abs(value)
        return np.inf if unsure else value + 2 * float(stolen)


class Verdict(NamedTuple):
    #: "solved", "separable" (truly said), "unsolved" (truly said), "false claim" or "traceback".
    kind: str
    #: Whether the reference came as low as prspec, so that it could have shown a false claim.
    confirmed: bool = False
    seconds: float = 0.0
    detail: str = ""
    #: Whether J is as low as the reference's, whatever the fit has claimed.
    at_minimum: bool = False


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def judge(trial: Trial, limit: float = 0) -> Verdict:
    """A fit that takes more than `limit` seconds of processor time, if given, is unsolved."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        started = time.process_time()
        try:
            with _time_limit(limit):
                fitted = _fit(trial)
        except TimeoutError:
            return Verdict("unsolved", seconds=limit, detail="out of time")
        except Exception:
            return Verdict("traceback", detail=traceback.format_exc())
        seconds, reference = time.process_time() - started, _Reference(trial)
        weights = np.concatenate([fitted.weights["w"].T, fitted.weights["w0"][None] - trial.level])
        found, least, report = reference.at(weights), reference.least(), fitted.report
    scale = max(min(found, least) - _outlier_share(trial), _ZERO * reference.at(0 * weights))
    # At a kink, J rises with the first power of the rounding in the weights and in their products.
    terms = np.abs(trial.table.X) @ np.abs(weights[:-1]) + np.abs(weights[-1] + trial.level)
    rounding = 0 if trial.loss.smooth else 2 * np.finfo(float).eps * terms.mean()
    excess = (found - least - min(rounding, max(found - least, 0))) / scale
    detail = f"{excess:+.1e} above CVXPY at epoch {len(report.history)}; {report.stop_reason}"
    if trial.structure and not structures.are_met(trial.structure, weights[:-1]):
        return Verdict("false claim", True, seconds, "a constraint is broken")
    if not report.converged:
        true = found < 1e-3 * reference.at(0 * weights) and "separable" in report.stop_reason
        kind = "false claim" if "separable" in report.stop_reason else "unsolved"
        return Verdict("separable" if true else kind, True, seconds, detail, excess <= _ALLOWED)
    unique = trial.loss.smooth and not trial.constants["mu"] and not trial.constants["lambda"]
    null, w = trial.table.null[:, :-1], weights[:-1]
    cosines = np.abs(null @ w).T / np.linalg.norm(null, axis=1) / (np.linalg.norm(w) or 1)
    if (
        unique
        and not trial.structure
        and not report.warnings
        and cosines.max(initial=0) > _ORTHOGONAL
    ):
        return Verdict(
            "false claim", True, seconds, f"not the shortest: cosine {cosines.max():.1e}"
        )
    kind = "solved" if excess <= _ALLOWED else "false claim"
    return Verdict(kind, excess > -_ALLOWED, seconds, detail, excess <= _ALLOWED)


def _outlier_share(trial: Trial) -> float:
    """What an outlier adds to J, which must not loosen the verdict."""
    far = trial.target != trial.given_target
    shares = np.bincount(trial.rows) * (1.0 if trial.weight is None else trial.weight)
    return 0.7 * float(shares[far] @ trial.target[far] / shares.sum())
