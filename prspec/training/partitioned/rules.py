"""Rules that take their steps in turn: through one block after another, or averaged over blocks.

A block is a batch of the source, so called to tell it from a rule's mini-batch.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from prspec.arrays import Floats, Rows
from prspec.data.batch import Batch
from prspec.data.source import skipping_none
from prspec.kernels.problem import Problem
from prspec.kernels.samples import Samples, in_layout, layout_of
from prspec.kernels.stepper import RuleState, Stepper, Tally
from prspec.solvers.epochs import Position, RuleRun, epoch_rows
from prspec.solvers.outcome import Monitor
from prspec.training.partitioned.problem import PartitionedProblem, Recipe


class _Baton(NamedTuple):
    """What one block hands to the next."""

    state: RuleState
    tally: Tally
    blocks_done: int
    #: The start of a mini-batch that the next block must fill; see `_packed`.
    pending: Floats | None


class _Share(NamedTuple):
    """States summed with the blocks' total weights as factors."""

    weight: float
    state: RuleState
    tally: Tally


@dataclass(frozen=True)
class _Sweep:
    """One epoch's steps on a block."""

    recipe: Recipe
    order: str
    batch_size: int
    seed: int
    epoch: int
    #: In the whole.
    samples: int
    blocks: int

    def _steps(self, problem: Problem, rows: Rows, state: RuleState, tally: Tally) -> None:
        if not len(rows):
            return
        # A stepper takes its problem's samples for all that there are.
        part = problem.count / self.samples if problem.spec.reduce == "mean" else 1.0
        assert problem.spec.rule is not None
        stepper = Stepper(
            replace(problem, scale=problem.scale / part),
            problem.spec.rule,
            self.batch_size,
            self.seed,
        )
        stepper.set_epoch(self.epoch + 1)
        done = stepper.run(state, rows, in_order=self.order == "cyclic")
        tally.updates += done.updates
        tally.loss += done.loss * part

    def _rows(self, problem: Problem, number: int) -> Rows:
        rows = problem.samples.rows
        draw = self.epoch * self.blocks + number
        return epoch_rows(rows, self.order, self.seed, draw) if len(rows) else rows

    def in_turn(self, baton: _Baton, block: Batch) -> _Baton:
        """The steps that these rows would get if all rows were in one array."""
        problem, pending = self.recipe.problem(block), baton.pending
        state, tally = baton.state.copy(), replace(baton.tally)
        rows, last = self._rows(problem, baton.blocks_done), baton.blocks_done + 1 == self.blocks
        if pending is not None:
            wanted = self.batch_size - len(pending)
            pending = np.vstack([pending, _packed(problem.samples, rows[:wanted])])
            rows = rows[wanted:]
            if len(pending) == self.batch_size or last:
                joint = replace(problem, samples=_unpacked(pending, problem.samples))
                self._steps(joint, joint.samples.rows, state, tally)
                pending = None
        if not last and (over := len(rows) % self.batch_size):
            rows, pending = rows[:-over], _packed(problem.samples, rows[-over:])
        self._steps(problem, rows, state, tally)
        return _Baton(state, tally, baton.blocks_done + 1, pending)

    def alone(self, start: RuleState, block: Batch) -> _Share | None:
        problem, state, tally = self.recipe.problem(block), start.copy(), Tally()
        if not (weight := problem.total_weight):
            return None
        self._steps(problem, self._rows(problem, int(block.places[0])), state, tally)
        # As changes, so that weights which no block has moved stay exactly as they are.
        pairs = zip(vars(state).values(), vars(start).values(), strict=True)
        return _Share(weight, RuleState(*(weight * (new - old) for new, old in pairs)), tally)


def _packed(samples: Samples, rows: Rows) -> Floats:
    """A line for each sample: its target, weight and rival, then its columns and features."""
    taken = samples.rows_of_X(rows)
    X = samples.X[taken].toarray() if samples.sparse else samples.X[taken]
    own = samples.target[taken], samples.weights_of(rows), rows % samples.rivals
    return np.column_stack([*own, *(column[taken] for column in samples.columns), X])


def _unpacked(lines: Floats, like: Samples) -> Samples:
    shapes = [like.target.shape[1:], (), (), *(column.shape[1:] for column in like.columns)]
    *parts, X = np.split(lines, np.cumsum([math.prod(shape) for shape in shapes]), axis=1)
    target, weight, rival, *columns = (
        p.reshape(-1, *s) for p, s in zip(parts, shapes, strict=True)
    )
    X, rows = (
        in_layout(np.ascontiguousarray(X), layout_of(like.X)),
        np.arange(len(X)) * like.rivals + rival,
    )
    samples = Samples.of(X, target, weight, like.rivals, columns)
    return samples.only(rows.astype(np.uint32))


def _added(left: _Share, right: _Share) -> _Share:
    def total(a: Any, b: Any) -> Any:
        return type(a)(*(u + v for u, v in zip(vars(a).values(), vars(b).values(), strict=True)))

    return _Share(left.weight + right.weight, *map(total, left[1:], right[1:]))


class PartitionedRuleRun(RuleRun):
    _problem: PartitionedProblem

    def _epoch(self, at: Position, order: str, epoch: int, monitor: Monitor) -> Iterator[None]:
        if self._rule.protocol == "batch":  # its one step reads the problem, and not these rows
            yield from super()._epoch(at, order, epoch, monitor)
            return
        size = self._rule.batch_size if self._rule.protocol == "mini-batch" else 1
        counts = self._problem.count, len(self._problem.source)
        sweep = _Sweep(self._problem.recipe, order, size, self._seed, epoch, *counts)
        yield from self._take(sweep, at, monitor)
        monitor.tick(len(at.history) + 1)

    def _take(self, sweep: _Sweep, at: Position, monitor: Monitor) -> Iterator[None]:
        rng = (
            None if sweep.order == "cyclic" else np.random.default_rng([self._seed, 2, sweep.epoch])
        )
        first = _Baton(at.state, at.tally, at.blocks_done, at.pending)
        for baton in self._problem.source.chain(sweep.in_turn, first, at.blocks_done, rng):
            state, at.tally, at.blocks_done, at.pending = baton
            vars(at.state).update(vars(state))
            monitor.tick(len(at.history) + at.blocks_done / sweep.blocks)
            yield


class AveragedRuleRun(PartitionedRuleRun):
    """Each block starts the epoch from the same state, and the results are averaged."""

    def _take(self, sweep: _Sweep, at: Position, monitor: Monitor) -> Iterator[None]:
        state = at.state
        shares = self._problem.source.fold(
            partial(sweep.alone, state.copy()), skipping_none(_added)
        )
        assert shares is not None
        weight, change, at.tally = shares
        state.weights += change.weights / weight
        state.vectors += change.vectors / weight
        state.k += round(change.k / weight)
        state.seen += round(change.seen / weight)
        return iter(())
