"""Apply a spec's rule to given rows. What comes between epochs is in `epochs`."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prspec.arrays import Floats, Integers, Rows, aligned, scrambled
from prspec.errors import DataError, TrainingError
from prspec.kernels import advice, interface
from prspec.kernels.hessian import RuleHessian
from prspec.kernels.interface import Controls
from prspec.kernels.problem import Evaluation, Problem
from prspec.kernels.samples import Samples
from prspec.kernels.teams import Team, pieces_for
from prspec.language import Rule
from prspec.language.evaluation import evaluate
from prspec.language.noise import noisy

#: Operations in one call of a kernel: a few hundredths of a second, so that Ctrl-C is heard.
_CALL_WORK = 100_000_000
#: Rows are prefetched unless they all fit in the cache, as far ahead as its nearest level allows.
_CACHED_BYTES, _BYTES_AHEAD = 2_000_000, 18_000


def _aligned(values: Floats, precision: str = "float64") -> Floats:
    copy = aligned(values.size, precision).reshape(values.shape)
    copy[...] = values
    return copy


def _whole_groups(samples: Samples, drawn: Rows) -> tuple[Rows, Integers]:
    """The groups' rows, in the order in which each is first drawn, and where a batch may end."""
    from prspec.kernels.groups.loss import LARGEST_WHOLE

    codes, sizes = samples.groups_of(drawn), np.bincount(samples.groups_of(samples.rows))
    turn, is_cut = np.full(len(sizes), -1), sizes > LARGEST_WHOLE
    turn[codes[::-1]] = np.arange(len(drawn))[::-1]
    own = samples.groups_of(samples.rows)
    rows = np.append(samples.rows[(turn[own] >= 0) & ~is_cut[own]], drawn[is_cut[codes]])
    turns = turn[samples.groups_of(rows)]
    order = np.argsort(turns, kind="stable")
    rows, turns = rows[order], turns[order]
    ends = np.searchsorted(turns, turns, "right")
    return rows, np.where(is_cut[samples.groups_of(rows)], np.arange(1, len(rows) + 1), ends)


@dataclass
class RuleState:
    """All that a rule carries from one step to the next."""

    weights: Floats
    #: A row for each vector under `state`, and under `keep: average`, one for the average.
    vectors: Floats
    #: The steps on which the rule ran, and all the steps.
    k: float = 0.0
    seen: float = 0.0

    @classmethod
    def start(cls, problem: Problem, rule: Rule, weights: Floats) -> "RuleState":
        vectors = np.zeros((len(rule.state) + (rule.keep == "average"), len(weights)))
        for row, line in zip(vectors, rule.state, strict=False):
            row[:] = evaluate(line.body, problem.constants, problem.shapes.sizes)
        return cls(_aligned(weights), vectors)

    def copy(self) -> "RuleState":
        return RuleState(_aligned(self.weights), self.vectors.copy(), self.k, self.seen)

    @contextmanager
    def arrays(self, precision: str) -> Iterator[tuple[Floats, Floats]]:
        """The weights and vectors for a kernel to change. Float64 holds float32 exactly."""
        own = self.weights, self.vectors
        if precision == "float64":
            yield own
            return
        weights, vectors = (_aligned(array, precision) for array in own)
        yield weights, vectors
        self.weights[:], self.vectors[:] = weights, vectors

    @property
    def average(self) -> Floats:
        """The mean of the weights after each step, from the sum of late changes that is kept."""
        lag: Floats = self.vectors[-1]
        return self.weights - lag / max(self.seen, 1)


@dataclass
class Tally:
    """What a run of steps came to."""

    updates: int = 0
    #: The losses met on the way, each weighted as in J.
    loss: float = 0.0
    #: The largest score or pre-activation met, under the name that checkpoints store.
    reach: float = 0.0


class Stepper:
    def __init__(self, problem: Problem, rule: Rule, batch_size: int, seed: int = 0) -> None:
        #: The criterion, and what a step sees of it: with noise, the same has a column of keys.
        self._whole, self._seed = problem, seed
        if problem.spec.noisy_formulas:
            problem = problem.with_column(noisy(problem.spec), np.zeros(problem.samples.X.shape[0]))
        self._problem, self._has_noise = problem, problem is not self._whole
        self._rule = rule
        samples = problem.samples
        self._batch = {"batch": len(samples), "mini-batch": batch_size}.get(rule.protocol, 1)
        self._mean = problem.spec.reduce == "mean"
        self._known: tuple[Floats, Evaluation] | None = None
        #: Added to H's diagonal under `solve`; see `RuleHessian`.
        self.shift = 0.0
        #: A bound on the scores besides the kernels' own. Validation tries that it is obeyed.
        self.limit = math.inf
        batch = min(self._batch, len(samples))
        # The kernel takes a batch's rows all at once, which sparse ones made dense may not allow.
        made_dense = samples.sparse and not problem.kernels.has(interface.STEPS.sparse)
        large_batch = batch * problem.row_work > _CALL_WORK * (
            1 / 16 if made_dense else problem.pace
        )
        #: Into how many the kernel cuts a batch.
        self.pieces = pieces_for(batch, problem.row_work, problem.size)
        #: Whether one kernel takes many steps, or each is a threaded pass and a call of `rule`.
        self.in_kernel = rule.compiled and (rule.per_sample or not large_batch)
        stored = samples.X.data.nbytes if samples.sparse else samples.X.nbytes
        #: How many rows ahead to prefetch.
        rows_ahead = min(max(_BYTES_AHEAD * samples.X.shape[0] // max(stored, 1), 4), 48)
        self.look_ahead = rows_ahead if stored > _CACHED_BYTES else 0
        # The processor's own prefetching keeps up with short rows that come in order.
        self._short_rows = self.look_ahead > 0 and stored < 200 * samples.X.shape[0]
        unequal = len(samples.weight) and np.ptp(samples.weights_of(samples.rows))
        if unequal and not {"grad", "H"} & rule.reads:
            raise DataError(
                f"sample and class weights act through `grad`, which the rule of "
                f"`{problem.spec.name}` does not use; only weights of 0 can apply to it"
            )

    def set_epoch(self, epoch: int) -> None:
        if "epoch" in self._rule.clock:
            self._problem = self._problem.with_constants({"epoch": float(epoch)})
            self._whole = self._whole.with_constants({"epoch": float(epoch)})

    def _draw_keys(self, rows: Rows, steps_done: float) -> None:
        """A sample's key follows from the seed, its step and its place in that step."""
        step, place = np.divmod(
            np.arange(len(rows), dtype=np.uint64),
            np.uint64(self._batch if self.in_kernel else len(rows)),
        )
        start = np.random.SeedSequence([self._seed, 3]).generate_state(1, np.uint64)
        keys = scrambled(scrambled(start + step + np.uint64(steps_done)) + place)
        self._problem.samples.columns[-1][rows] = (keys >> np.uint64(40)) / 2.0**24

    def whole_criterion(self, weights: Floats) -> Evaluation:
        """J and its gradient over all samples. A batch step reuses the last one."""
        if self._known is None or not np.array_equal(self._known[0], weights):
            self._known = weights.copy(), self._whole.evaluate(weights)
        return self._known[1]

    def run(
        self,
        state: RuleState,
        rows: Rows,
        *,
        in_order: bool = False,
        tick: Callable[[float], None] = lambda share: None,
        step_done: Callable[[Rows, Floats], bool] | None = None,
    ) -> Tally:
        """Take the steps for `rows`, changing `state`. `tick` hears what share is done."""
        problem, rule, tally = self._problem, self._rule, Tally()
        length = self._batch
        if self.in_kernel:
            work = problem.row_work
            if problem.kernel(interface.STEPS).dense or not rule.per_sample:
                work += 4 * problem.size / self._batch
            # A row has one key in a call, so a row that may come again must wait for the next.
            alone = self._has_noise and rule.order == "random"
            length *= 1 if alone else max(1, int(_CALL_WORK * problem.pace / work / self._batch))
        done, ends = 0, None
        if (
            problem.spec.grouped
            and problem.samples.group is not None
            and rule.protocol == "mini-batch"
        ):
            rows, ends = _whole_groups(problem.samples, rows)
        while done < len(rows):
            stop = min(done + (self._batch if step_done else length), len(rows))
            part = rows[done : stop if ends is None else ends[stop - 1]]
            if self._has_noise:
                self._draw_keys(part, state.seen)
            if self.in_kernel:
                self._run_kernel(state, part, tally, in_order)
            elif rule.compiled:
                self._step_in_threads(state, part, tally)
            else:
                self._step(state, part, tally)
            if step_done and not step_done(part, state.weights):
                step_done = None
            done += len(part)
            tick(done / len(rows))
        return tally

    @cached_property
    def _team(self) -> Team:
        return Team(
            self.pieces, self._problem.size, self._problem.threads, self._problem.spec.precision
        )

    @cached_property
    def _batch_steps(self) -> interface.BatchSteps:
        return self._problem.kernel(interface.BATCH_STEPS).call

    def _run_kernel(self, state: RuleState, rows: Rows, tally: Tally, in_order: bool) -> None:
        problem, samples = self._problem, self._problem.samples
        kernel = problem.kernel(interface.STEPS)
        limit = min(kernel.limit, problem.limit(), self.limit)
        scale = problem.scale * len(samples) if self._mean else 1.0
        stride = 0 if in_order and self._short_rows else self.look_ahead
        stride = stride if self._rule.per_sample else self._batch
        constants, sizes = problem.constant_array, problem.shapes.array

        def call(data: interface.Data, on: RuleState) -> tuple[int, int, float, float]:
            controls = Controls(scale, on.k, on.seen, min(limit, sys.float_info.max), stride)
            with on.arrays(problem.spec.precision) as arrays:
                arguments = data, *arrays, constants, sizes, controls
                done, on.k, updates, cost, max_score = (
                    kernel.call(*arguments)
                    if self._rule.per_sample
                    else self._team.run(self._batch_steps, *arguments)
                )
            on.seen += -(-done // self._batch)
            return done, updates, cost, max_score

        for _, data in samples.arguments(rows, dense=kernel.dense, multiple=self._batch):
            before = state.copy()
            done, updates, cost, max_score = call(data, state)
            tally.updates, tally.reach = tally.updates + updates, max(tally.reach, max_score)
            tally.loss += cost / len(samples) if self._mean else cost
            finite = bool(np.isfinite(state.weights).all())
            if done == len(data[3]) and finite:
                continue
            problem.check_range(max_score, limit, f"at step {state.seen + 1:,.0f}")
            # The kernel notices a step or more late, so find the guilty one by halving.
            good, bad = 0, -(-done // self._batch) + finite
            while bad - good > 1 and not finite:
                middle, trial = (good + bad) // 2, before.copy()
                call((*data[:3], data[3][: middle * self._batch]), trial)
                good, bad = (middle, bad) if np.isfinite(trial.weights).all() else (good, middle)
            trial = before.copy()
            call((*data[:3], data[3][: (bad - 1) * self._batch]), trial)
            raise TrainingError(advice.overflow(problem, before.seen + bad, trial.weights))

    def _step_in_threads(self, state: RuleState, rows: Rows, tally: Tally) -> None:
        problem = self._problem
        step = problem.step(rows)
        loss, gradient, max_score = step.loss(state.weights)
        with np.errstate(all="ignore"):
            gradient += step.penalty(state.weights).gradient
        problem.check_range(max_score, problem.limit(), f"at step {state.seen + 1:,.0f}")
        if not math.isfinite(max_score):  # the step before overflowed
            raise TrainingError(advice.overflow(problem, max(state.seen, 1), state.weights))
        tally.loss += loss * len(rows) / len(problem.samples) if self._mean else loss
        fixed = problem.constant_array, problem.shapes.array, state.k + 1, state.seen
        rule = problem.kernels.get(interface.COMPILED_RULE)
        with state.arrays(problem.spec.precision) as arrays:
            arguments = *arrays, problem.rounded(gradient), *fixed
            tally.updates += rule(*arguments, 0, problem.size)
        state.k, state.seen = state.k + 1, state.seen + 1

    def _step(self, state: RuleState, rows: Rows, tally: Tally) -> None:
        problem, rule, start = self._problem, self._rule, state.weights.copy()
        whole = rule.protocol == "batch" and not self._has_noise
        step = problem if whole else problem.step(rows)
        result = self.whole_criterion(start) if whole else step.evaluate(start)
        when = f"at step {state.seen + 1:,.0f}"
        problem.check_range(result.max_score, problem.limit(with_hessian="H" in rule.reads), when)
        loss = result.value - step.penalty(start).value
        if abs(loss) < 1e-5 * abs(result.value):  # the penalty has taken the loss's digits
            loss = step.loss(start, with_gradient=False).value
        tally.loss += loss * len(rows) / len(problem.samples) if self._mean else loss

        fixed = problem.constant_array, problem.shapes.array, np.float64(state.k + 1)
        own = RuleHessian(step, start, self.shift), self._sample(step, start)
        with np.errstate(all="ignore"):
            function = problem.kernels.get(interface.VECTOR_RULE)
            state.k += function(state.weights, state.vectors, result.gradient, *fixed, *own)
            if rule.keep == "average":
                state.vectors[-1] += state.seen * (state.weights - start)
        state.seen += 1
        if not (np.isfinite(state.weights).all() and math.isfinite(result.max_score)):
            raise TrainingError(advice.overflow(problem, state.seen, start))
        tally.updates += not np.array_equal(start, state.weights)

    def _sample(self, step: Problem, weights: Floats) -> Floats:
        if not step.kernels.has(interface.SAMPLE_VALUES):
            return np.empty(0)
        count = step.kernels.table(interface.SAMPLE_VALUE_COUNT)
        return step.outputs(interface.SAMPLE_VALUES, weights, count)[0][:, 0]

    def should_stop(self, state: RuleState) -> bool:
        """Whether the spec's `stop` holds."""
        problem = self._whole
        if self._rule.stop is None:
            return False
        gradient = self.whole_criterion(state.weights).gradient
        fixed = problem.constant_array, problem.shapes.array, np.float64(state.k)
        hessian = RuleHessian(problem, state.weights, self.shift)
        with np.errstate(all="ignore"):
            test = problem.kernels.get(interface.SHOULD_STOP)
            return bool(test(state.weights, state.vectors, gradient, *fixed, hessian))
