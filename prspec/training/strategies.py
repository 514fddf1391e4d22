"""Many classes from two-class models: one-vs-rest and one-vs-one."""

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from prspec.arrays import Floats
from prspec.data.batch import Batch
from prspec.errors import TrainingError
from prspec.kernels import threads
from prspec.language.schema import Strategy
from prspec.solvers.outcome import Record
from prspec.training.bayes_rule import normalised
from prspec.training.records import Report

R = TypeVar("R")


class Subproblem(NamedTuple):
    """One binary subproblem."""

    positive: int
    #: None for all the other classes.
    negative: int | None = None

    def targets(self, data: Batch) -> tuple[Floats, Floats | None]:
        """z for every row, and sample weights that leave out the classes with no part in it."""
        is_positive = data.target == self.positive
        z = np.array([-1.0, 1.0]).take(is_positive.view(np.uint8))
        if self.negative is None:
            return z, data.weight
        takes_part = is_positive | (data.target == self.negative)
        return z, takes_part * (1.0 if data.weight is None else data.weight)

    def describe(self, labels: Sequence[str]) -> str:
        other = "the rest" if self.negative is None else labels[self.negative]
        return f"{labels[self.positive]} against {other}"


def subproblems(strategy: Strategy | None, classes: int) -> list[Subproblem]:
    if strategy == "one-vs-one":
        return [Subproblem(j, i) for i, j in itertools.combinations(range(classes), 2)]
    return [Subproblem(1)] if strategy is None else [Subproblem(c) for c in range(classes)]


def run_all(
    train: Callable[[int, Callable[[float], None]], R],
    names: Sequence[str],
    progress: Callable[[float], None],
    thread_count: int,
    *,
    named: bool = False,
) -> list[R]:
    """Call `train(place, tick)` for each name. `tick` takes that run's share done.

    An error names its run if there are several, or if it is `named`.
    """
    shares, abandoned = [0.0] * len(names), threading.Event()

    def one(place: int) -> R:
        def tick(share: float) -> None:
            if abandoned.is_set():
                raise KeyboardInterrupt
            shares[place] = share
            progress(sum(shares) / len(shares))

        try:
            result = train(place, tick)
        except TrainingError as error:
            name = f"{names[place]}: " if named or len(names) > 1 else ""
            raise TrainingError(f"{name}{error}") if name else error from None
        tick(1.0)
        return result

    try:
        return list(threads.in_order(one, range(len(names)), thread_count))
    finally:
        abandoned.set()  # after Ctrl-C or an error, the other threads stop at their next tick


def merged(reports: Sequence[Report], names: Sequence[str], count: int = 0) -> Report:
    """One report for all the subproblems: J is summed, and all must converge.

    `count` is their number, if some reports are of several.
    """
    if len(reports) == 1:
        return reports[0]
    failed = [report for report in reports if not report.converged]
    reasons = list(dict.fromkeys(report.stop_reason for report in failed or reports))
    reason = "; ".join(reasons[:2])
    if failed:
        reason += f" in {len(failed)} of {count or len(reports)} two-class problems"
    concerned: dict[str, list[str]] = {}
    for report, name in zip(reports, names, strict=True):
        for warning in report.warnings:
            concerned.setdefault(warning, []).append(name)
    warnings = [f"{_listing(who)}: {warning}" for warning, who in concerned.items()]
    if len(warnings) > 5:
        warnings[4:] = [f"({len(warnings) - 4} more warnings like these)"]
    epochs = max(len(report.history) for report in reports)
    return Report(
        criterion=sum(report.criterion for report in reports),
        converged=not failed,
        stop_reason=reason,
        history=[_summed([r.history for r in reports if r.history], e) for e in range(epochs)],
        updates=sum(report.updates for report in reports),
        warnings=warnings,
    )


def _listing(names: Sequence[str]) -> str:
    shown = ", ".join(names[:3])
    return f"{shown} and {len(names) - 3} more" if len(names) > 3 else shown


def _summed(histories: Sequence[list[Record]], epoch: int) -> Record:
    """A run that has ended keeps its last values, and makes no more updates."""
    total: Record = {}
    for history in histories:
        ended = epoch >= len(history)
        for key, value in history[-1 if ended else epoch].items():
            if key == "epoch":
                total[key] = max(total.get(key, 0), value)
            else:
                total[key] = total.get(key, 0) + (0 if ended and key == "updates" else value)
    return total


def combined_scores(strategy: Strategy | None, classes: int, g: Floats) -> Floats:
    """From a row of scores for each subproblem to a column for each class."""
    if strategy != "one-vs-one":
        return g[0] if strategy is None else g.T
    from prspec.kernels.votes import tally_pairs  # only now, since it loads Numba

    votes, support = np.zeros((2, classes, g.shape[1]))
    tally_pairs(np.require(g, np.float64, ["C", "W"]), votes, support)
    # The summed scores only break ties: this term stays within a third of a vote.
    result: Floats = votes + support / (3 * (np.abs(support) + 1))
    return np.ascontiguousarray(result.T)


def combined_log_probabilities(strategy: Strategy | None, classes: int, logs: Floats) -> Floats:
    """`logs` holds, for each subproblem, the rows log P(negative) and log P(positive)."""
    if strategy is None:
        return np.ascontiguousarray(logs[0].T)
    if strategy == "one-vs-rest":
        return normalised(logs[:, 1].T)
    # 1/P(i) = 1 + Σ_j P(j)/P(i), and each subproblem estimates one of those odds.
    inverse = np.zeros((logs.shape[2], classes))
    for pair, (negative, positive) in zip(subproblems("one-vs-one", classes), logs, strict=True):
        inverse[:, pair.positive] = np.logaddexp(inverse[:, pair.positive], negative - positive)
        inverse[:, pair.negative] = np.logaddexp(inverse[:, pair.negative], positive - negative)
    return normalised(-inverse)
