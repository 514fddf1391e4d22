"""Run a stated rule for whole epochs, and say truthfully how it ended.

The method is the author's own. It has converged if its `stop` holds, if an epoch changes no weight,
or if the weights move by less than `tol` of their norm once J or its gradient is small.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from prspec.arrays import Floats, Rows
from prspec.errors import TrainingError
from prspec.kernels import advice
from prspec.kernels.indices import draw
from prspec.kernels.penalty import Penalty
from prspec.kernels.problem import Evaluation, Problem
from prspec.kernels.stepper import RuleState, Stepper, Tally
from prspec.language import Rule
from prspec.language.decisions import scores_decide
from prspec.solvers.outcome import Monitor, Outcome, Record, Status
from prspec.wording import counted

#: No noise raises J so many times over while it also rises through each third of the run.
_RUNAWAY = 100
#: So many rows show whether J has fallen.
_FEW_ROWS = 500


def _norm(vector: Floats) -> float:
    """Without BLAS, whose threads would wake and then spin on the cores that the steps need."""
    return math.sqrt(np.einsum("i,i", vector, vector))


def mistakes(problem: Problem, weights: Floats) -> float:
    """The weight of the misclassified samples; for regression, J."""
    if problem.spec.task == "regression":
        return problem.evaluate(weights, with_gradient=False).value
    return problem.merged(_misclassified, weights)


def _misclassified(problem: Problem, weights: Floats) -> float:
    samples = problem.samples
    target = samples.target[samples.rows_of_X(samples.rows)]
    if scores_decide(problem.spec, problem.constants):
        scores = problem.scores(weights)
    else:
        logs = problem.predictions(weights)
        half = problem.score_count
        scores = logs if problem.spec.task == "multiclass" else logs[half:] - logs[:half]
    if problem.spec.task == "multiclass":
        wrong = scores.argmax(axis=0) != target
    elif problem.spec.task == "multilabel":
        wrong = ((scores.T > 0) != (target > 0)).sum(axis=1)
    else:
        wrong = (scores[0] > 0) != (target > 0 if samples.rivals == 1 else True)
    return float((samples.weights_of(samples.rows) * wrong).sum())


def growth(history: list[Record]) -> float:
    """The factor by which J's peak has risen from third to third of a run; 1 if not steadily."""
    if len(history) < 3:
        return 1.0
    thirds = np.array_split([record["criterion"] for record in history], 3)
    first, middle, last = (float(third.max()) for third in thirds)
    return last / first if 0 < first < middle < last else 1.0


def epoch_rows(rows: Rows, order: str, seed: int, epoch: int) -> Rows:
    """One epoch's order. It follows from the seed and the epoch alone, so a run can resume."""
    if order == "cyclic":
        return rows
    drawn = np.empty_like(rows)
    start = np.random.SeedSequence([seed, epoch]).generate_state(1, np.uint64)[0] >> np.uint64(1)
    draw(rows, int(start), order == "random", drawn)
    return drawn


@dataclass
class _Ending:
    status: Status
    reason: str


@dataclass
class Position:
    """How far a run has come."""

    state: RuleState
    history: list[Record] = field(default_factory=list)
    #: Under `keep: best`, the fewest mistakes so far, and the weights that made them.
    pocket: tuple[float, Floats] | None = None
    #: Of the epoch under way: the weights at its start, and what its steps have come to.
    before: Floats | None = None
    tally: Tally = field(default_factory=Tally)
    #: For data in blocks: those done, and the rows of a mini-batch that is not yet full.
    blocks_done: int = 0
    pending: Floats | None = None


class RuleRun:
    """`rule` has the run's own `order`, `batch_size`, `epochs` and `tol` in it."""

    def __init__(
        self, problem: Problem, rule: Rule, state: RuleState, seed: int, epochs_done: int = 0
    ) -> None:
        self._problem, self._rule, self._state = problem, rule, state
        self._seed, self._epochs_done = seed, epochs_done
        self._order = "cyclic" if rule.protocol == "batch" else rule.order
        self._stepper = Stepper(problem, rule, rule.batch_size, seed)
        self._start = state.weights.copy()

    def run(self, monitor: Monitor, resumed: Position | None = None) -> Outcome:
        problem, rule, state = self._problem, self._rule, self._state
        at, ending = replace(resumed, state=state) if resumed else Position(state), None
        if resumed:
            vars(state).update(vars(resumed.state.copy()))
        elif rule.keep == "best":
            at.pocket = mistakes(problem, state.weights), self._start

        def mark() -> None:
            if monitor.reached:
                monitor.reached(replace(at, state=state.copy(), tally=replace(at.tally)))

        while ending is None and (len(at.history) < rule.epochs or at.blocks_done):
            before = at.before = state.weights.copy() if at.before is None else at.before
            epoch = self._epochs_done + len(at.history)
            self._stepper.set_epoch(epoch + 1)
            for _ in self._epoch(at, self._order, epoch, monitor):
                mark()
            record = self._record(epoch + 1, at.tally)
            if at.pocket:
                record["errors"] = mistakes(problem, state.weights)
                if record["errors"] <= at.pocket[0]:
                    at.pocket = record["errors"], state.weights.copy()
            ending = self._judge(before, at.tally, record)
            if (reason := monitor.epoch_done(record, self._kept(at))) and ending is None:
                ending = _Ending(Status.STOPPED, reason)
            at.history.append(record)
            at = Position(state, at.history, at.pocket)
            if ending is None:
                mark()
        updates = sum(int(record["updates"]) for record in at.history)
        return self._outcome(self._kept(at).copy(), ending, at.history, updates)

    def _epoch(self, at: Position, order: str, epoch: int, monitor: Monitor) -> Iterator[None]:
        """Take the rest of an epoch's steps, and yield wherever a run could go on from `at`."""
        at.tally = self._stepper.run(
            at.state,
            epoch_rows(self._problem.samples.rows, order, self._seed, epoch),
            in_order=order == "cyclic",
            tick=lambda share: monitor.tick(len(at.history) + share),
            step_done=monitor.step_done,
        )
        return iter(())

    def _kept(self, at: Position) -> Floats:
        if at.pocket:
            return at.pocket[1]
        return at.state.average if self._rule.keep == "average" else at.state.weights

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
            return _Ending(Status.CONVERGED, "the spec's `stop` condition holds")
        if rule.protocol == "online":
            return None
        if tally.updates == 0 and self._no_sample_would_change_them():
            if self._rests() or "grad" not in rule.reads or rule.when:
                return _Ending(Status.CONVERGED, "an epoch changed no weight")
            return _Ending(
                Status.STALLED, "stalled: no weight changes, though the gradient is not small"
            )
        with np.errstate(over="ignore"):
            moved, size = _norm(weights - before), _norm(weights)
        if not (tally.updates and moved < rule.tol * size):
            return None
        # On a kink the gradient never shrinks, but a loss that has vanished has no more to give.
        if 0 <= record["criterion"] < rule.tol * self._at_start.value:
            return _Ending(Status.CONVERGED, "J has all but vanished, and the weights are at rest")
        if not self._rests():
            return None
        # A rule can circle back to where it began. The losses on the way then differ from J.
        criterion = self._stepper.whole_criterion(weights).value
        scale = max(abs(criterion), abs(self._at_start.value))
        if abs(record["criterion"] - criterion) > math.sqrt(rule.tol) * scale:
            return None
        return _Ending(
            Status.CONVERGED, f"the weights moved by less than tol = {rule.tol:g} of their norm"
        )

    @cached_property
    def _at_start(self) -> Evaluation:
        return self._problem.evaluate(self._start)

    def _no_sample_would_change_them(self) -> bool:
        """Random draws miss about a third of the samples, so those must be tried too."""
        if self._order != "random":
            return True
        trial = Position(self._state.copy())
        list(self._epoch(trial, "cyclic", 0, Monitor()))
        return trial.tally.updates == 0

    def _slope(self, weights: Floats, gradient: Floats) -> float:
        """Without the parts that only press weights against their bounds."""
        if self._problem.spec.constraints and (part := Penalty(self._problem).nonsmooth):
            gradient = gradient * (weights != np.where(gradient > 0, *part.bounds))
        return _norm(gradient)

    def _rests(self) -> bool:
        """Whether the gradient is small beside the one that the run began with."""
        first_slope = self._slope(self._start, self._at_start.gradient)
        result = self._stepper.whole_criterion(self._state.weights)
        slope, size = self._slope(self._state.weights, result.gradient), _norm(self._state.weights)
        small = math.sqrt(max(self._rule.tol, 1e-16))
        # The second test serves a run that began at the optimum.
        return bool(
            slope <= small * first_slope or slope * (size or 1) < small**2 * abs(result.value)
        )

    def _has_fallen(self, weights: Floats) -> bool:
        """Whether a sample of many rows shows that J is well below where it began."""
        if (stride := self._problem.count // _FEW_ROWS) < 4:
            return False
        few = self._problem.thinned(stride)
        first, last = (few.evaluate(w, with_gradient=False) for w in (self._start, weights))
        return bool(last.value < first.value - 0.1 * abs(first.value))

    def _outcome(
        self, weights: Floats, ending: _Ending | None, history: list[Record], updates: int
    ) -> Outcome:
        problem, rule = self._problem, self._rule
        final = problem.evaluate(weights, with_gradient=False)
        problem.check_range(final.max_score, problem.limit(), "after training")
        if not math.isfinite(final.value + final.max_score):
            raise TrainingError(advice.overflow(problem, self._state.seen, weights))
        notes = []
        if ending is None and rule.protocol == "online":
            ending = _Ending(Status.STOPPED, "every sample has been seen once")
        elif ending is None and growth(history) > _RUNAWAY:
            last = history[-1]["criterion"]
            ending = _Ending(Status.DIVERGING, f"the rule diverges, and J has grown to {last:.3g}")
        elif ending is None:
            limit = f"reached the limit of {counted(len(history), 'epoch')}"
            ending = _Ending(Status.EPOCH_LIMIT, limit)
        # A run that is plainly going down is spared the pass over the data at its start.
        descending = final.max_score < 1e3 and (
            (final.value < history[0]["criterion"] and len(history) > 2)
            or self._has_fallen(weights)
        )
        if not (ending.status is Status.CONVERGED or descending):
            first = problem.evaluate(self._start, with_gradient=False).value
            # The perceptron's criterion is 0 at the zero weights, and any run must rise from there.
            if first != 0 and final.value > first + 1e-3 * abs(first):
                notes.append(
                    f"J climbed from {first:.4g} to {final.value:.4g}. The rule's steps are too "
                    "long, or point uphill: lower the learning rate, or check the rule's sign."
                )
        return Outcome(weights, final.value, ending.status, ending.reason, history, updates, notes)
