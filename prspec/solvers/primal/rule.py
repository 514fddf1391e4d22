"""Run a stated rule on the samples' coefficients, a block of samples at a time."""

import math
from dataclasses import replace

import numpy as np

from prspec.arrays import Floats, Integers, Vector
from prspec.errors import DataError, TrainingError
from prspec.kernels import interface
from prspec.kernels.expansion import Expansion, Steps, predictions_at
from prspec.language import Rule
from prspec.language.decisions import scores_decide
from prspec.solvers.epochs import epoch_rows
from prspec.solvers.outcome import Outcome, Record, Status
from prspec.solvers.primal.criterion import Criterion
from prspec.wording import counted

#: A block's own kernel matrix is needed even if few of its samples take a step.
_BLOCK = 128
#: Up to this many samples, computing all of K costs less than a few epochs' blocks.
_HELD = 2000


def run(criterion: Criterion, rule: Rule, seed: int) -> tuple[Expansion, Outcome]:
    """`rule` has the run's own `order`, `epochs` and `tol` in it."""
    if np.ptp(criterion.cost) and "grad" not in rule.reads:
        raise DataError(
            "sample and class weights act through `grad`, which the rule of "
            f"`{criterion.problem.spec.name}` does not use; only weights of 0 can apply to it"
        )
    with np.errstate(all="ignore"):
        return _Run(criterion, rule).run(seed)


class _Run:
    def __init__(self, criterion: Criterion, rule: Rule) -> None:
        self._criterion, self._rule, self._history = criterion, rule, list[Record]()
        self._problem = criterion.problem
        held = criterion.fits_in_cache and len(criterion) <= _HELD
        self._gram = criterion.gram(self._pulse, held=held)
        self._start = Expansion.constant(np.zeros(criterion.problem.score_count), len(criterion))
        #: `_total` is the sum of the weights after each step, without its `sums`.
        self._point, self._total, self._k = self._start, self._start, 0.0

    def _pulse(self) -> None:
        self._criterion.tick(len(self._history) / self._rule.epochs)

    def run(self, seed: int) -> tuple[Expansion, Outcome]:
        rule, criterion, history = self._rule, self._criterion, self._history
        places, ending = np.arange(len(criterion), dtype=np.uint32), None
        pocket = self._mistakes(self._start) if rule.keep == "best" else 0.0, self._start
        while ending is None and len(history) < rule.epochs:
            self._problem = criterion.problem.with_constants({"epoch": len(history) + 1.0})
            before, order = self._point, epoch_rows(places, rule.order, seed, len(history))
            updates = sum(self._advance(block) for block in _blocks(order))
            value = criterion.value(self._point)
            history.append({"epoch": len(history) + 1, "criterion": value, "updates": updates})
            if rule.keep == "best":
                history[-1]["errors"] = errors = self._mistakes(self._point)
                pocket = (errors, self._point) if errors <= pocket[0] else pocket
            ending = self._judge(before, updates, value)
        limit = Status.EPOCH_LIMIT, f"reached the limit of {counted(len(history), 'epoch')}"
        kept = pocket[1] if rule.keep == "best" else self._point
        if rule.keep == "average":
            kept = self._start.plus(1 / (len(history) * len(places)), self._total)
            kept = replace(kept, sums=self._gram.times_all(kept.beta))
        updates = sum(int(record["updates"]) for record in history)
        return kept, Outcome(kept.beta, criterion.value(kept), *ending or limit, history, updates)

    def _steps(self, places: Integers) -> Steps:
        criterion, point = self._criterion, self._point
        rows, own = (
            criterion.problem.samples.rows[places],
            replace(point, sums=point.sums[:, places]),
        )
        gram = self._gram.block(places)
        return Steps.take(self._problem, criterion.ridge, rows, gram, own, self._k)

    def _advance(self, places: Integers) -> int:
        steps, point, total = self._steps(places), self._point, self._total
        self._pulse()
        self._k = steps.k
        if self._rule.keep == "average":
            bias = total.bias + steps.biases[:, 1:].sum(axis=1, keepdims=True)
            beta = total.beta + _combined(point.beta, places, *steps.summed())
            self._total = replace(total, beta=beta, bias=bias)
        kept, added = steps.at_end()
        if not math.isfinite(kept + added.sum() + steps.biases.sum()):
            raise TrainingError(
                f"the weights overflowed in epoch {len(self._history) + 1}. Lower the learning "
                "rate, or check the rule's sign."
            )
        beta, sums = point.beta, point.sums
        if steps.updates:
            moved, beta = added.any(axis=0), _combined(beta, places, kept, added)
            sums = kept * sums + self._gram.rows_times(places[moved], added[:, moved])
        self._point = Expansion(beta, sums, steps.biases[:, -1:])
        limit = self._criterion.problem.kernels.limit(interface.COEFFICIENT_STEPS)
        self._criterion.check_range(self._point, limit)
        return steps.updates

    def _judge(self, before: Expansion, updates: int, value: float) -> tuple[Status, str] | None:
        """As for a spec with weights, with norms in the feature space."""
        rule, point = self._rule, self._point
        if rule.protocol == "online":
            return Status.STOPPED, "every sample has been seen once"
        if not updates:
            # Random draws miss about a third of the samples, so those must be tried too.
            untried = _blocks(np.arange(len(self._criterion))) if rule.order == "random" else []
            if any(self._steps(places).updates for places in untried):
                return None
            if rule.when or "grad" not in rule.reads or self._rests():
                return Status.CONVERGED, "an epoch changed no weight"
            return Status.STALLED, "stalled: no weight changes, though the gradient is not small"
        moved = point.plus(-1, before)
        if not moved.dot(moved) < rule.tol**2 * point.dot(point):
            return None
        if 0 <= value < rule.tol * self._criterion.value(self._start):
            return Status.CONVERGED, "J has all but vanished, and the weights are at rest"
        if not self._rests():
            return None
        return Status.CONVERGED, f"the weights moved by less than tol = {rule.tol:g} of their norm"

    def _rests(self) -> bool:
        """Whether the gradient is small beside the one that the run began with."""

        def squared_gradient(point: Expansion) -> float:
            slope = self._criterion.terms(point.scores).slope
            pull = self._criterion.ridge * point.beta + slope
            gradient = Expansion(pull, self._gram.times_all(pull), slope.sum(axis=1))
            return gradient.dot(gradient)

        now = squared_gradient(self._point)
        return now == 0 or now <= max(self._rule.tol, 1e-16) * squared_gradient(self._start)

    def _mistakes(self, point: Expansion) -> float:
        """The cost of the misclassified samples; for regression, J."""
        criterion, problem, scores = self._criterion, self._criterion.problem, point.scores
        if problem.spec.task == "regression":
            return criterion.value(point)
        if not scores_decide(problem.spec, problem.constants):
            everywhere = np.zeros((len(scores), problem.samples.X.shape[0]))
            everywhere[:, problem.samples.rows] = scores
            logs = predictions_at(problem, everywhere)
            scores = logs if problem.spec.task == "multiclass" else logs[1:] - logs[:1]
        target = problem.samples.target[problem.samples.rows]
        wrong = scores.argmax(axis=0) != target if len(scores) > 1 else (scores > 0) != (target > 0)
        return float(problem.samples.weights_of(problem.samples.rows) @ wrong.ravel())


def _blocks(places: Vector) -> list[Integers]:
    starts = range(0, len(places), _BLOCK)
    return [places[start : start + _BLOCK].astype(np.int64) for start in starts]


def _combined(beta: Floats, places: Integers, kept: float, added: Floats) -> Floats:
    """A place may come more than once."""
    beta = kept * beta
    np.add.at(beta.T, places, added.T)
    return beta
