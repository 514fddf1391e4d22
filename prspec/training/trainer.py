"""One run of a rule or of `auto`, from its start to its warnings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from prspec.arrays import Floats
from prspec.data.source import Census, InMemory, Source
from prspec.errors import DataError
from prspec.kernels import advice
from prspec.kernels.constants import Constants
from prspec.kernels.penalty import Penalty
from prspec.kernels.problem import Problem
from prspec.kernels.samples import Samples
from prspec.kernels.shapes import Shapes
from prspec.kernels.statistics import check_means, statistics_of
from prspec.kernels.stepper import RuleState
from prspec.language import Auto, Rule, WeightedSpec
from prspec.language.constraints import projected
from prspec.language.model import Value
from prspec.solvers.epochs import RuleRun
from prspec.solvers.outcome import Monitor, Outcome, Status
from prspec.training import diagnosis, holdout
from prspec.training.partitioned.problem import PartitionedProblem
from prspec.training.partitioned.rules import AveragedRuleRun, PartitionedRuleRun
from prspec.training.problems import problem_for
from prspec.training.records import Options, Report
from prspec.training.resuming import follow_rule
from prspec.training.selection import Selection

_FEW_WEIGHTS = 10_000
#: Finite, since the state of a rule may be averaged.
_NO_BOUND = 1e200
#: Marks a statistic among the arrays that a run returns.
STATISTIC = "statistic "


class Run(NamedTuple):
    weights: Floats
    report: Report
    #: What a rule needs in order to go on.
    memory: dict[str, Any]


@dataclass
class Trainer:
    """Trains one vector of weights on one set of samples."""

    spec: WeightedSpec
    constants: Mapping[str, Value]
    classes: int
    update: Rule | Auto
    options: Options
    #: Among the binary subproblems.
    place: int
    tick: Callable[[float], None]
    #: Work that a solver keeps for the other runs of the same fit.
    shared: dict[str, Any]
    #: For one class against the rest of a piece: the rows of each class in it.
    class_rows: Floats | None = None

    def _problem(self, samples: Samples) -> Problem:
        return problem_for(self.spec, self.constants, samples, self.classes, self.options.n_jobs)

    def run(
        self,
        source: Source,
        census: Census,
        selection: Selection,
        start: Floats | None,
        memory: dict[str, Any] | None,
    ) -> Run:
        if isinstance(source, InMemory):
            if len(samples := selection.samples(source.batch)):
                return self._train(self._problem(samples), start, memory)
        elif (extent := selection.extent_in(source, census)).samples:
            examples = self._problem(selection.examples(census))
            problem = PartitionedProblem.over(examples, source, selection, extent)
            return self._train(problem, start, memory)
        return self._sit_out(selection.examples(census), start, memory)

    def _train(self, problem: Problem, start: Floats | None, memory: dict[str, Any] | None) -> Run:
        options, stopping = self.options, None
        monitor = Monitor(tick=lambda epochs: self.tick(epochs / self.update.epochs))
        held = None
        if options.holdout:
            problem, held = holdout.split(problem, options.holdout, options.seed)
        problem = problem.with_constants(statistics := statistics_of(problem))
        check_means(problem)
        if held:
            check_means(held := held.with_constants(statistics))
            stopping = holdout.EarlyStopping(held, options.patience)
            monitor.epoch_done = stopping.epoch_done
        start = self._initial(problem) if start is None else start
        twins = [] if memory else advice.twins(problem, start)
        if options.observer:
            options.observer(self.place, problem, start, monitor)
        marked = {f"{STATISTIC}{name}": value for name, value in statistics.items()}
        if options.dry_run:
            return Run(start, Report(0.0, True, ""), marked)
        outcome, memory = self._optimise(problem, start, memory, monitor, stopping)
        if stopping and stopping.best is not None:
            outcome.weights = stopping.best
            outcome.criterion = problem.evaluate(stopping.best, with_gradient=False).value
        if outcome.converged and (reason := diagnosis.why_stalled(problem, outcome, bool(twins))):
            outcome.status, outcome.reason = Status.STALLED, reason
        # One piece says little: its classes may be separable, and a sound rule may raise its J.
        warnings = twins if options.in_pieces else twins + outcome.notes
        if outcome.runaway is not None and not options.in_pieces:
            warnings.append(diagnosis.runaway(problem, outcome.runaway, options.feature_names))
        if not (outcome.converged or self._ended_as_asked() or (stopping and stopping.stopped)):
            warnings.append(diagnosis.not_converged(problem, outcome, self.update.tol, bool(twins)))
        if self.spec.maximizes:
            outcome.criterion = -outcome.criterion
            outcome.history = [{**r, "criterion": -r["criterion"]} for r in outcome.history]
        return Run(outcome.weights, Report.of(outcome, warnings), memory | marked)

    def _initial(self, problem: Problem) -> Floats:
        seed = self.options.seed, 0, self.place
        if problem.size > _FEW_WEIGHTS:
            return problem.shapes.initial(problem.constants, np.random.default_rng(seed))
        return _few_initial(problem.shapes, Constants(problem.constants), seed).copy()

    def _sit_out(
        self, examples: Samples, start: Floats | None, memory: dict[str, Any] | None
    ) -> Run:
        """For a pair of classes of which a piece has no row."""
        if not self.options.in_pieces:
            raise DataError("two of the classes have no sample between them; use `one-vs-rest`")
        problem = self._problem(examples)
        start = self._initial(problem) if start is None else start
        if memory is None and isinstance(self.update, Rule):
            memory = _rule_memory(RuleState.start(problem, self.update, start), 0)
        elif isinstance(self.update, Auto):
            from prspec.solvers.incremental import memory_without_rows

            memory = memory_without_rows(problem, start, memory)
        assert memory is not None
        return Run(start, Report(0.0, False, "no rows in this piece"), memory)

    def _ended_as_asked(self) -> bool:
        online = isinstance(self.update, Rule) and self.update.protocol == "online"
        return online or self.options.in_pieces

    def _optimise(
        self,
        problem: Problem,
        start: Floats,
        memory: dict[str, Any] | None,
        monitor: Monitor,
        stopping: holdout.EarlyStopping | None,
    ) -> tuple[Outcome, dict[str, Any]]:
        journal = self.options.checkpoint
        if isinstance(self.update, Auto):
            from prspec.solvers import auto

            if self.options.in_pieces:
                return auto.minimise_with_piece(
                    problem, start, memory, self.class_rows, self.update, monitor
                )
            return auto.minimise(problem, start, self.update, monitor, journal, self.shared)
        rule, bounds = self.update, np.empty((0, problem.size))
        if problem.spec.constraints:
            problem, rule, bounds = _projecting(problem, rule)
            start = np.clip(start, *bounds)
        state, epochs = RuleState.start(problem, self.update, start), 0
        if memory:
            counts = memory["counts"]
            state = RuleState(memory["last"].copy(), memory["vectors"].copy(), *counts[:2])
            epochs = int(counts[2])
        state.vectors = np.vstack([bounds, state.vectors])
        resumed = follow_rule(journal, monitor, stopping) if journal else None
        partitioned = AveragedRuleRun if self.options.average else PartitionedRuleRun
        kind = RuleRun if problem.in_memory else partitioned
        run = kind(problem, rule, state, self.options.seed, epochs)
        outcome = run.run(monitor, resumed)
        state.vectors = state.vectors[len(bounds) :]
        if len(bounds):  # an average may have rounded
            outcome.weights = np.clip(outcome.weights, *bounds)
        return outcome, _rule_memory(state, epochs + len(outcome.history))


@lru_cache(16)  # it costs as much as a small fit
def _few_initial(shapes: Shapes, constants: Constants, seed: tuple[int, ...]) -> Floats:
    return shapes.initial(constants, np.random.default_rng(seed))


def _projecting(problem: Problem, rule: Rule) -> tuple[Problem, Rule, Floats]:
    """The problem and the rule that clip the weights, and the bounds that they clip them to."""
    from prspec.solvers.feasibility import inside

    problem.kernels.limit("structure")
    bounds = np.outer([-_NO_BOUND, _NO_BOUND], np.ones(problem.size))
    if part := Penalty(problem).nonsmooth:
        inside(part, np.zeros(problem.size))  # or an error
        bounds = np.clip(part.bounds, -_NO_BOUND, _NO_BOUND)
    spec = projected(problem.spec)
    assert spec.rule is not None
    rule = replace(rule, state=spec.rule.state, lines=spec.rule.lines, vectors=spec.rule.vectors)
    return problem.with_spec(spec), rule, bounds


def _rule_memory(state: RuleState, epochs: int) -> dict[str, Any]:
    counts = np.array([state.k, state.seen, epochs], np.float64)
    return {"last": state.weights, "vectors": state.vectors, "counts": counts}
