"""Fitting and predicting for specs with weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from prspec.arrays import Floats
from prspec.data.batch import Batch
from prspec.data.source import Census, InMemory, Source
from prspec.errors import DataError, SpecError
from prspec.kernels import advice, interface
from prspec.kernels.columns import check_columns, columns_of
from prspec.kernels.constants import Constants, given_arrays
from prspec.kernels.penalty import Penalty
from prspec.kernels.problem import Problem
from prspec.kernels.samples import Samples, as_matrix, check_batch, check_finite
from prspec.kernels.shapes import Shapes, with_arrays
from prspec.kernels.statistics import check_means, statistics_of
from prspec.kernels.stepper import RuleState
from prspec.kernels.threads import thread_count
from prspec.language import Auto, Rule, WeightedSpec
from prspec.language.constraints import projected
from prspec.language.decisions import scores_decide
from prspec.language.facts import Facts
from prspec.language.kesler import kesler
from prspec.language.model import Value, in_float32
from prspec.language.schema import Strategy
from prspec.language.structure import structure_of
from prspec.solvers.epochs import RuleRun
from prspec.solvers.outcome import Monitor, Outcome, Status
from prspec.training import diagnosis, holdout, linear, strategies
from prspec.training.bayes_rule import defined, normalised
from prspec.training.build import kernels_of
from prspec.training.linear import linear_form as linear_form
from prspec.training.linear import models_of
from prspec.training.partitioned.problem import PartitionedProblem
from prspec.training.partitioned.rules import AveragedRuleRun, PartitionedRuleRun
from prspec.training.records import Fitted, Options, Report
from prspec.training.resuming import follow_rule
from prspec.training.selection import Selection
from prspec.training.strategies import Subproblem

#: Values of X below which several two-class runs are not worth a thread each.
_THREADED_SIZE = 200_000
_FEW_WEIGHTS = 10_000
#: A log probability may exceed 0 by this much.
_ROUNDING = {"float64": 1e-9, "float32": 1e-5}
#: Part of the keys under which checkpoints store a binary subproblem.
_SUBPROBLEM_KEY = "contest"
#: Finite, since the state of a rule may be averaged.
_NO_BOUND = 1e200
#: Marks a statistic among the arrays that a run returns.
_STATISTIC = "statistic "


def has_probabilities(spec: WeightedSpec) -> bool:
    return bool(spec.predict) and spec.task != "regression"


def learns_in_pieces(spec: WeightedSpec) -> bool:
    if spec.statistics or spec.rule:  # a statistic needs all the rows before the first step
        return not spec.statistics
    return (
        not (spec.coupled or spec.grouped)
        and Facts(**kernels_of(spec).table(interface.FACTS)).smooth_and_linear
    )


def strategy_for(
    spec: WeightedSpec, options: Options, classes: int, usual: Strategy = "one-vs-rest"
) -> Strategy | None:
    if options.multiclass and spec.task != "binary":
        raise DataError(f"`multiclass` applies to two-class specs, and `{spec.name}` is not one")
    needed = spec.task == "binary" and classes > 2
    return (options.multiclass or spec.multiclass or usual) if needed else None


def constants_for(
    spec: WeightedSpec, overrides: Mapping[str, object] | None, features: int, classes: int
) -> dict[str, Value]:
    """The plain constants, and the arrays at the shapes that such data give them."""
    given: dict[str, Value] = {**spec.constants_with(overrides), **given_arrays(spec, overrides)}
    return with_arrays(spec, given, Shapes.of(spec, given, features, classes).sizes)


def selection_for(
    spec: WeightedSpec, subproblem: Subproblem | None = None, rivals: int = 1
) -> Selection:
    return Selection(subproblem, rivals, columns=spec.columns, multilabel=spec.task == "multilabel")


def problem_for(
    spec: WeightedSpec,
    constants: Mapping[str, Value],
    samples: Samples,
    classes: int,
    n_jobs: int | None = None,
) -> Problem:
    shapes = Shapes.of(spec, constants, samples.X.shape[1], classes)
    if spec.reads_row and len(samples.weight) and np.ptp(samples.weights_of(samples.rows)):
        raise DataError(
            f"`{spec.name}` reads `row`, the position of a single row, so a weight cannot stand "
            "for repeats: unequal sample or class weights are not supported. Repeat the rows, or "
            "state a loss without `row`, such as Breslow's for ties in a Cox model."
        )
    return Problem.of(kernels_of(spec), shapes, constants, samples, thread_count(n_jobs))


def kesler_of(spec: WeightedSpec) -> WeightedSpec:
    if not kernels_of(spec).table(interface.FACTS)["linear"]:
        raise SpecError(
            f"Kesler's construction needs a score that is linear in the weights, and that of "
            f"`{spec.name}` is not. Use `one-vs-rest`, or give the spec a score for each class."
        )
    return kesler(spec)


def fit(spec: WeightedSpec, source: Source, options: Options, previous: Fitted | None) -> Fitted:
    if not structure_of(spec).shows_nan:  # or else the first pass is the check
        source.fold(check_batch)
    census, rule = source.census, spec.rule
    sequential = rule is not None and rule.protocol != "batch"
    if options.average and not sequential:
        raise DataError(
            f"averaging is for rules that take a step on each sample or mini-batch. `{spec.name}` "
            "works on all blocks at once as it is."
        )
    if rule and sequential and (options.average or (options.order or rule.order) != "cyclic"):
        source = source.mixed()
    targets = census.examples.target.shape[1] if spec.several_targets else 0
    classes = targets or len(source.labels)
    if previous and previous.n_targets != targets:
        raise DataError(f"y has {targets} targets, but the model has {previous.n_targets}")
    if spec.columns:
        source.without_features().fold(partial(check_columns, spec.columns, classes))
    constants = constants_for(spec, options.constants, source.width, classes)
    if rule and "epochs" in rule.clock:
        constants["epochs"] = float(options.epochs or rule.epochs)
    strategy = previous.strategy if previous else strategy_for(spec, options, classes)
    trained = kesler_of(spec) if strategy == "kesler" else spec
    precision = options.precision or (previous.precision if previous else "float64")
    if precision == "float32" and rule and not ("H" in rule.reads or rule.coupled):
        trained = in_float32(trained)
    if spec.noisy_formulas and not sequential and not isinstance(source, InMemory):
        raise DataError(
            "noise under the `batch` protocol is not supported on data in blocks. Use `mini-batch`."
        )
    shapes = Shapes.of(trained, constants, source.width, classes)
    subproblems = strategies.subproblems(strategy, classes) if spec.task == "binary" else []
    subproblems = [] if strategy == "kesler" else subproblems
    leading = (len(subproblems),) if len(subproblems) > 1 else ()
    starts = None
    if options.initial_weights is not None:
        starts = shapes.join(options.initial_weights, leading).reshape(-1, shapes.count)
    elif previous:
        starts = shapes.join(previous.weights, leading).reshape(-1, shapes.count)
    update = with_options(spec, options)
    shared: dict[str, Any] = {}
    class_rows = None
    if options.in_pieces and strategy == "one-vs-rest" and isinstance(source, InMemory):
        class_rows = np.bincount(source.batch.target, minlength=classes).astype(np.float64)

    def train(place: int, tick: Callable[[float], None]) -> _Result:
        journal = options.checkpoint and options.checkpoint.within(_SUBPROBLEM_KEY, place)
        own = replace(options, checkpoint=journal) if journal else options
        trainer = Trainer(trained, constants, classes, update, own, place, tick, shared, class_rows)
        start = None if starts is None else starts[place]
        rivals = classes - 1 if strategy == "kesler" else 1
        memory = {name: rows[place] for name, rows in previous.memory.items()} if previous else None

        def whole_run() -> tuple[Floats, dict[str, Any], dict[str, Any]]:
            selection = selection_for(spec, subproblems[place] if subproblems else None, rivals)
            weights, report, kept = trainer.run(source, census, selection, start, memory)
            return weights, vars(report), kept

        weights, report, kept = own.remembered(whole_run, update.epochs)
        return _Result(weights, Report(**report), kept)

    names = [subproblem.describe(source.labels) for subproblem in subproblems] or [""]
    large = isinstance(source, InMemory) and source.batch.X.size > _THREADED_SIZE
    threads = thread_count(options.n_jobs) if sequential and large else 1
    results = strategies.run_all(train, names, options.progress, threads)
    flat = np.array([result.weights for result in results]).reshape(*leading, shapes.count)
    memory = {name: np.array([r.memory[name] for r in results]) for name in results[0].memory}
    statistics = {
        f.name: memory.pop(f"{_STATISTIC}{f.name}").reshape((*leading, *shapes.shape(f)))
        for f in spec.statistics
    }
    report = strategies.merged([result.report for result in results], names)
    if previous:
        report.history[:0] = previous.report.history
        report.updates += previous.report.updates
    weights = {name: array.copy() for name, array in shapes.split(flat).items()}
    plain, arrays = (
        spec.constants_with(options.constants),
        {name: np.asarray(constants[name]) for name in spec.arrays},
    )
    fitted = Fitted(spec, plain, source.width, strategy, weights, report, memory)
    return replace(
        fitted, arrays=arrays, statistics=statistics, n_targets=targets, precision=precision
    )


def with_options(spec: WeightedSpec, options: Options) -> Rule | Auto:
    names = ("epochs", "tol", "order", "batch_size") if spec.rule else ("epochs", "tol")
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    if spec.rule and (options.in_pieces or spec.rule.protocol == "online"):
        given["epochs"] = 1
    return replace(spec.update, **given)


class _Result(NamedTuple):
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
    ) -> _Result:
        if isinstance(source, InMemory):
            if len(samples := selection.samples(source.batch)):
                return self._train(self._problem(samples), start, memory)
        elif (extent := selection.extent_in(source, census)).samples:
            examples = self._problem(selection.examples(census))
            problem = PartitionedProblem.over(examples, source, selection, extent)
            return self._train(problem, start, memory)
        return self._sit_out(selection.examples(census), start, memory)

    def _train(
        self, problem: Problem, start: Floats | None, memory: dict[str, Any] | None
    ) -> _Result:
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
        marked = {f"{_STATISTIC}{name}": value for name, value in statistics.items()}
        if options.dry_run:
            return _Result(start, Report(0.0, True, ""), marked)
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
        return _Result(outcome.weights, Report.of(outcome, warnings), memory | marked)

    def _initial(self, problem: Problem) -> Floats:
        seed = self.options.seed, 0, self.place
        if problem.size > _FEW_WEIGHTS:
            return problem.shapes.initial(problem.constants, np.random.default_rng(seed))
        return _few_initial(problem.shapes, Constants(problem.constants), seed).copy()

    def _sit_out(
        self, examples: Samples, start: Floats | None, memory: dict[str, Any] | None
    ) -> _Result:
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
        return _Result(start, Report(0.0, False, "no rows in this piece"), memory)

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


def _prepared(fitted: Fitted, rows: Batch, n_jobs: int | None) -> list[tuple[Problem, Floats]]:
    """For each two-class model or Kesler class: the problem for new rows, and its weights."""
    spec, classes = fitted.spec, fitted.n_targets or fitted.n_classes
    assert isinstance(spec, WeightedSpec)
    if not structure_of(spec).shows_nan:  # or else the first pass is the check
        check_finite(rows.X)
    check_columns(spec.prediction_columns, classes, rows)
    no_target = np.empty((0,) * (1 + spec.several_targets))
    samples = Samples.of(as_matrix(rows.X), no_target, columns=columns_of(spec.columns, rows))
    spec = in_float32(spec) if fitted.precision == "float32" else spec
    problem = problem_for(spec, {**fitted.constants, **fitted.arrays}, samples, classes, n_jobs)
    return [
        (problem.with_constants(own), weights) for own, weights in models_of(fitted, problem.shapes)
    ]


def discriminants(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    """g, with a row for each binary subproblem, class or target."""
    if (g := linear.scores(fitted, rows.X, n_jobs)) is not None:
        return defined(g, "finite score").T
    found = [problem.scores(weights) for problem, weights in _prepared(fitted, rows, n_jobs)]
    return defined((np.vstack(found) if found[1:] else found[0]).T, "finite score").T


def scores(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    spec = fitted.spec
    assert isinstance(spec, WeightedSpec)
    if not scores_decide(spec, fitted.constants, fitted.strategy):
        if spec.task == "multilabel":
            negative, positive = np.split(_logs(fitted, rows, n_jobs)[0], 2)
            return np.asarray((positive - negative).T)
        return predictions(fitted, rows, n_jobs)
    g = discriminants(fitted, rows, n_jobs)
    return (
        g.T if spec.per_class else strategies.combined_scores(fitted.strategy, fitted.n_classes, g)
    )


def predictions(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    """Log probabilities with a column for each class or label, or regression's values."""
    spec = fitted.spec
    if spec.task == "regression":
        assert isinstance(spec, WeightedSpec)
        if spec.predict or (values := linear.scores(fitted, rows.X, n_jobs)) is None:
            ((problem, weights),) = _prepared(fitted, rows, n_jobs)
            values = (problem.predictions if spec.predict else problem.scores)(weights).T
        values = defined(values, "finite value")
        return values if spec.several_targets else values[:, 0]
    logs = _logs(fitted, rows, n_jobs)
    if spec.task == "multilabel":
        return np.asarray(logs[0, fitted.n_targets :].T)
    if spec.task == "multiclass":
        return normalised(logs[0].T)
    return strategies.combined_log_probabilities(fitted.strategy, fitted.n_classes, logs)


def _logs(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    models = _prepared(fitted, rows, n_jobs)
    if fitted.strategy == "kesler":
        pairs = strategies.subproblems("one-vs-one", fitted.n_classes)
        problem, blocks = models[0][0], np.array([weights for _, weights in models])
        models = [(problem, blocks[pair.positive] - blocks[pair.negative]) for pair in pairs]
    logs = np.array([problem.predictions(weights) for problem, weights in models])
    return checked_logs(logs, _ROUNDING[fitted.precision])


def checked_logs(logs: Floats, rounding: float = _ROUNDING["float64"]) -> Floats:
    defined(np.vstack([*np.where(logs > rounding, np.nan, logs)]).T, "probability between 0 and 1")
    return logs
