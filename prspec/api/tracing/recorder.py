"""Listen to training, and keep its steps."""

import math
from collections.abc import Sequence
from numbers import Integral

import numpy as np

from prspec.api.tracing.records import Step, Trajectory
from prspec.api.tracing.table import Trace
from prspec.arrays import Floats, Rows
from prspec.errors import DataError, SpecError
from prspec.kernels import interface
from prspec.kernels.problem import Problem
from prspec.language import Spec, WeightedSpec
from prspec.solvers.outcome import Monitor, Record
from prspec.training import Fitted, strategies

DEFAULT_STEPS = 1000
#: Numbers that one run may keep (160 MB), whatever was asked for.
_MOST_VALUES = 20_000_000
_MOST_SCORED = 1024


class Recorder:
    """Give `observe` to training as its `observer`, then call `finish`."""

    def __init__(self, spec: Spec, steps: int | None, *, updates_only: bool = False) -> None:
        if not isinstance(spec, WeightedSpec):
            raise SpecError(
                f"a trace follows weights from step to step, and `{spec.name}` has no `weights`. "
                "`prspec derive` shows how it is fitted."
            )
        if steps is not None and not (isinstance(steps, Integral) and steps >= 1):
            raise DataError(f"`steps` must be at least 1, and whole; got {steps!r}")
        self._most, self._updates_only = steps or math.inf, updates_only
        self._runs: dict[int, Trajectory] = {}

    def observe(self, place: int, problem: Problem, start: Floats, monitor: Monitor) -> None:
        run = self._runs[place] = Trajectory(problem, start.copy())
        _Listener(run, monitor, self._most, self._updates_only)

    def finish(self, fitted: Fitted | None, labels: Sequence[str]) -> Trace:
        """Without `fitted`, the steps that led up to a failure."""
        runs = [run for _, run in sorted(self._runs.items())]
        if fitted is None:
            return Trace(runs[-1:], list(labels), None)
        leading = (len(runs),) if len(runs) > 1 else ()
        ends = runs[0].problem.shapes.join(fitted.weights, leading).reshape(len(runs), -1)
        subproblems = strategies.subproblems(fitted.strategy, len(labels))
        for run, end, subproblem in zip(runs, ends, subproblems, strict=False):
            run.end, run.name = end, subproblem.describe(labels) if leading else ""
        return Trace(runs, list(labels), fitted)


class _Listener:
    def __init__(self, run: Trajectory, monitor: Monitor, most: float, updates_only: bool) -> None:
        self._run, self._most, self._updates_only = run, most, updates_only
        self._before, self._number, self._epoch, self._values = run.start, 0, 1, 0
        self._other_listener, monitor.epoch_done = monitor.epoch_done, self._epoch_done
        monitor.step_done = self._step_done

    def _epoch_done(self, record: Record, weights: Floats) -> str | None:
        if self._run.problem.spec.rule is None:
            self._step_done(self._run.problem.samples.rows, weights)
        self._epoch += 1
        return self._other_listener(record, weights)

    def _step_done(self, rows: Rows, weights: Floats) -> bool:
        run, before = self._run, self._before
        self._number += 1
        if not run.complete or (self._updates_only and np.array_equal(before, weights)):
            return run.complete
        if len(run.steps) >= self._most or self._values > _MOST_VALUES:
            run.complete = False
            return False
        rule, problem = run.problem.spec.rule, run.problem
        whole = rule is None or rule.protocol == "batch"
        step = problem if whole else problem.step(rows)
        sample = int(problem.samples.rows_of_X(rows)[0]) if len(rows) == 1 else None
        g = None
        if rule and len(rows) <= _MOST_SCORED:
            g = step.outputs(interface.SCORES, before, problem.score_count)[0].T
            g = g if problem.spec.per_class else g[:, 0]
            g = g if sample is None else g[0]
        rows = problem.samples.rows if whole else rows.copy()
        criterion = step.evaluate(before, with_gradient=False).value
        criterion = -criterion if problem.spec.maximizes else criterion
        after = self._before = weights.copy()
        run.steps.append(
            Step(self._number, self._epoch, rows, sample, g, criterion, after - before, after)
        )
        self._values += 2 * len(after) + (0 if g is None else np.size(g)) + len(rows) * (not whole)
        return True
