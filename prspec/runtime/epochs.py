"""Run a stated rule for whole epochs, and say truthfully how it ended."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prspec.errors import TrainingError
from prspec.runtime import advice, cache
from prspec.runtime.arrays import Floats, Rows
from prspec.runtime.outcome import Monitor, Outcome, Record
from prspec.runtime.problem import Evaluation, Problem
from prspec.runtime.stepper import RuleState, Stepper, Tally
from prspec.spec import Rule


def mistakes(problem: Problem, weights: Floats) -> float:
    """The weight of the misclassified samples; for regression, J."""
    samples = problem.samples
    if problem.spec.task == "regression":
        return problem.evaluate(weights, with_gradient=False).value
    scores, target = problem.scores(weights), samples.target[samples.rows_of_X(samples.rows)]
    if problem.spec.task == "multiclass":
        wrong = scores.argmax(axis=0) != target
    else:
        wrong = (scores[0] > 0) != (target > 0 if samples.rivals == 1 else True)
    return float(samples.weights_of(samples.rows) @ wrong)


def epoch_rows(rows: Rows, order: str, seed: int, epoch: int) -> Rows:
    """One epoch's order. It follows from the seed and the epoch alone, so a run can resume."""
    if order == "cyclic":
        return rows
    drawn = np.empty_like(rows)
    start = np.random.SeedSequence([seed, epoch]).generate_state(1, np.uint64)[0] >> np.uint64(1)
    cache.native("prspec.runtime.native").draw(rows, int(start), order == "random", drawn)
    return drawn


@dataclass
class _Ending:
    converged: bool
    reason: str


class RuleRun:
    """`rule` has the run's own `order`, `batch_size`, `epochs` and `tol` in it."""

    def __init__(
        self, problem: Problem, rule: Rule, state: RuleState, seed: int, epochs_done: int = 0
    ) -> None:
        self._problem, self._rule, self._state = problem, rule, state
        self._seed, self._epochs_done = seed, epochs_done
        self._order = "cyclic" if rule.protocol == "batch" else rule.order
        self._stepper = Stepper(problem, rule, rule.batch_size)
        self._start = state.weights.copy()

    def run(self, monitor: Monitor) -> Outcome:
        problem, rule, state = self._problem, self._rule, self._state
        history: list[Record] = []
        updates, ending = 0, None
        pocket = (mistakes(problem, state.weights), self._start) if rule.keep == "best" else None
        while ending is None and len(history) < rule.epochs:
            before, done = state.weights.copy(), len(history)
            rows = epoch_rows(
                problem.samples.rows, self._order, self._seed, self._epochs_done + done
            )
            tally = self._stepper.run(
                state,
                rows,
                in_order=self._order == "cyclic",
                tick=lambda share: monitor.tick(len(history) + share),
                step_done=monitor.step_done,
            )
            updates += tally.updates
            record = self._record(self._epochs_done + done + 1, tally)
            history.append(record)
            if pocket:
                record["errors"] = mistakes(problem, state.weights)
                if record["errors"] <= pocket[0]:
                    pocket = record["errors"], state.weights.copy()
            ending = self._judge(before, tally, record)
            kept = (
                pocket[1] if pocket else state.average if rule.keep == "average" else state.weights
            )
            if (reason := monitor.epoch_done(record, kept)) and ending is None:
                ending = _Ending(False, reason)
        return self._outcome(kept.copy(), ending, history, updates)

    def _record(self, epoch: int, tally: Tally) -> Record:
        weights = self._state.weights
        if self._rule.protocol == "batch":
            criterion = self._stepper.whole_criterion(weights).value
        else:
            criterion = tally.loss + self._problem.penalty(weights).value
        return {"epoch": epoch, "criterion": criterion, "updates": tally.updates}

    def _judge(self, before: Floats, tally: Tally, record: Record) -> _Ending | None:
        rule, weights = self._rule, self._state.weights
        if self._stepper.should_stop(self._state):
            return _Ending(True, "the spec's `stop` condition holds")
        if rule.protocol == "online":
            return None
        if tally.updates == 0 and self._no_sample_would_change_them():
            if self._rests() or "grad" not in rule.reads or rule.when:
                return _Ending(True, "an epoch changed no weight")
            return _Ending(False, "stalled: no weight changes, though the gradient is not small")
        with np.errstate(over="ignore"):
            moved, size = np.linalg.norm(weights - before), np.linalg.norm(weights)
        if not (tally.updates and moved < rule.tol * size and self._rests()):
            return None
        # A rule can circle back to where it began. The losses on the way then differ from J.
        criterion = self._stepper.whole_criterion(weights).value
        scale = max(abs(criterion), abs(self._at_start.value))
        if abs(record["criterion"] - criterion) > math.sqrt(rule.tol) * scale:
            return None
        return _Ending(True, f"the weights moved by less than tol = {rule.tol:g} of their norm")

    @cached_property
    def _at_start(self) -> Evaluation:
        return self._problem.evaluate(self._start)

    def _no_sample_would_change_them(self) -> bool:
        """Random draws miss about a third of the samples, so those must be tried too."""
        if self._order != "random":
            return True
        rows = self._problem.samples.rows
        return self._stepper.run(self._state.copy(), rows, in_order=True).updates == 0

    def _rests(self) -> bool:
        """Whether the gradient is small beside the one that the run began with."""
        first_slope = np.linalg.norm(self._at_start.gradient)
        result = self._stepper.whole_criterion(self._state.weights)
        slope, size = np.linalg.norm(result.gradient), np.linalg.norm(self._state.weights)
        small = math.sqrt(max(self._rule.tol, 1e-16))
        # The second test serves a run that began at the optimum.
        return bool(
            slope <= small * first_slope or slope * (size or 1) < small**2 * abs(result.value)
        )

    def _outcome(
        self, weights: Floats, ending: _Ending | None, history: list[Record], updates: int
    ) -> Outcome:
        problem, rule = self._problem, self._rule
        final = problem.evaluate(weights, with_gradient=False)
        problem.check_reach(final.reach, problem.limit(), "after training")
        if not math.isfinite(final.value + final.reach):
            raise TrainingError(advice.overflow(problem, self._state.seen, weights))
        notes = []
        if ending is None and rule.protocol == "online":
            ending = _Ending(False, "every sample has been seen once")
        elif ending is None:
            ending = _Ending(
                False, f"reached the limit of {rule.epochs:,} epoch{'s' * (rule.epochs > 1)}"
            )
        # A run that is plainly going down is spared the pass over the data at its start.
        descending = (
            final.value < history[0]["criterion"] and len(history) > 2 and final.reach < 1e3
        )
        if not ending.converged and not descending:
            first = self._at_start.value
            # The perceptron's criterion is 0 at the zero weights, and any run must rise from there.
            if first != 0 and final.value > first + 1e-3 * abs(first):
                notes.append(
                    f"J climbed from {first:.4g} to {final.value:.4g}. The rule's steps are too "
                    "long, or point uphill: lower the learning rate, or check the rule's sign."
                )
        return Outcome(
            weights, final.value, ending.converged, ending.reason, history, updates, notes
        )
