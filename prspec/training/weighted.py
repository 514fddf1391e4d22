"""Fitting and predicting for specs with weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from prspec.arrays import Floats, Matrix
from prspec.data.source import Census, InMemory, Source
from prspec.errors import DataError, SpecError
from prspec.kernels import advice, interface
from prspec.kernels.design.coefficients import Coefficients
from prspec.kernels.problem import Problem
from prspec.kernels.samples import Samples, check_batch, check_finite
from prspec.kernels.shapes import Shapes
from prspec.kernels.stepper import RuleState
from prspec.kernels.threads import thread_count
from prspec.language import Auto, Rule, WeightedSpec
from prspec.language.decisions import scores_decide
from prspec.language.facts import Facts
from prspec.language.kesler import kesler
from prspec.language.schema import Strategy
from prspec.language.structure import structure_of
from prspec.solvers.epochs import RuleRun
from prspec.solvers.outcome import Monitor, Outcome, Status
from prspec.training import diagnosis, holdout, strategies
from prspec.training.bayes_rule import defined, normalised
from prspec.training.build import kernels_of
from prspec.training.partitioned.problem import PartitionedProblem
from prspec.training.partitioned.rules import AveragedRuleRun, PartitionedRuleRun
from prspec.training.records import Fitted, Options, Report
from prspec.training.resuming import follow_rule
from prspec.training.selection import Selection

#: Values of X below which several two-class runs are not worth a thread each.
_THREADED_SIZE = 200_000
#: A log probability may exceed 0 by this much.
_ROUNDING = 1e-9
#: Part of the keys under which checkpoints store a binary subproblem.
_SUBPROBLEM_KEY = "contest"


def has_probabilities(spec: WeightedSpec) -> bool:
    return bool(spec.predict) and spec.task != "regression"


def learns_in_pieces(spec: WeightedSpec) -> bool:
    return (
        spec.rule is not None or Facts(**kernels_of(spec).table(interface.FACTS)).smooth_and_linear
    )


def strategy_for(spec: WeightedSpec, options: Options, classes: int) -> Strategy | None:
    if options.multiclass and spec.task != "binary":
        raise DataError(f"`multiclass` applies to two-class specs, and `{spec.name}` is not one")
    needed = spec.task == "binary" and classes > 2
    return (options.multiclass or spec.multiclass or "one-vs-rest") if needed else None


def problem_for(
    spec: WeightedSpec,
    constants: dict[str, float],
    samples: Samples,
    classes: int,
    n_jobs: int | None = None,
) -> Problem:
    shapes = Shapes.of(spec, constants, samples.X.shape[1], classes)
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
    constants, classes = spec.constants_with(options.constants), len(source.labels)
    strategy = previous.strategy if previous else strategy_for(spec, options, classes)
    trained = kesler_of(spec) if strategy == "kesler" else spec
    shapes = Shapes.of(trained, constants, source.width, classes)
    subproblems = strategies.subproblems(strategy, classes) if spec.task == "binary" else []
    subproblems = [] if strategy == "kesler" else subproblems
    leading = (len(subproblems),) if len(subproblems) > 1 else ()
    starts = None
    if options.initial_weights is not None:
        starts = shapes.join(options.initial_weights, leading).reshape(-1, shapes.count)
    elif previous:
        starts = shapes.join(previous.weights, leading).reshape(-1, shapes.count)
    update = _with_options(spec, options)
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
            selection = Selection(subproblems[place] if subproblems else None, rivals)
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
    report = strategies.merged([result.report for result in results], names)
    if previous:
        report.history[:0] = previous.report.history
        report.updates += previous.report.updates
    weights = {name: array.copy() for name, array in shapes.split(flat).items()}
    return Fitted(spec, constants, source.width, strategy, weights, report, memory)


def _with_options(spec: WeightedSpec, options: Options) -> Rule | Auto:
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
    constants: dict[str, float]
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
        return self._sit_out(census.examples.X, start, memory)

    def _train(
        self, problem: Problem, start: Floats | None, memory: dict[str, Any] | None
    ) -> _Result:
        options, stopping = self.options, None
        monitor = Monitor(tick=lambda epochs: self.tick(epochs / self.update.epochs))
        if options.holdout:
            problem, held = holdout.split(problem, options.holdout, options.seed)
            stopping = holdout.EarlyStopping(held, options.patience)
            monitor.epoch_done = stopping.epoch_done
        start = self._initial(problem) if start is None else start
        twins = [] if memory else advice.twins(problem, start)
        if options.observer:
            options.observer(self.place, problem, start, monitor)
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
        return _Result(outcome.weights, Report.of(outcome, warnings), memory)

    def _initial(self, problem: Problem) -> Floats:
        rng = np.random.default_rng([self.options.seed, 0, self.place])
        return problem.shapes.initial(problem.constants, rng)

    def _sit_out(self, X: Matrix, start: Floats | None, memory: dict[str, Any] | None) -> _Result:
        """For a pair of classes of which a piece has no row."""
        if not self.options.in_pieces:
            raise DataError("two of the classes have no sample between them; use `one-vs-rest`")
        problem = self._problem(Samples.of(X))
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
        state, epochs = RuleState.start(problem, self.update, start), 0
        if memory:
            counts = memory["counts"]
            state = RuleState(memory["last"].copy(), memory["vectors"].copy(), *counts[:2])
            epochs = int(counts[2])
        resumed = follow_rule(journal, monitor, stopping) if journal else None
        partitioned = AveragedRuleRun if self.options.average else PartitionedRuleRun
        kind = RuleRun if problem.in_memory else partitioned
        run = kind(problem, self.update, state, self.options.seed, epochs)
        outcome = run.run(monitor, resumed)
        return outcome, _rule_memory(state, epochs + len(outcome.history))


def _rule_memory(state: RuleState, epochs: int) -> dict[str, Any]:
    counts = np.array([state.k, state.seen, epochs], np.float64)
    return {"last": state.weights, "vectors": state.vectors, "counts": counts}


def _prepared(fitted: Fitted, X: Matrix, n_jobs: int | None) -> tuple[Problem, Floats]:
    """The problem for new rows, and the `_models`."""
    spec = fitted.spec
    assert isinstance(spec, WeightedSpec)
    if not structure_of(spec).shows_nan:  # or else the first pass is the check
        check_finite(X)
    problem = problem_for(spec, fitted.constants, Samples.of(X), fitted.n_classes, n_jobs)
    # `n` is that of training, so that a prediction does not depend on the rows beside it.
    problem = replace(problem, constants={**problem.constants, "n": fitted.total_weight})
    return problem, _models(fitted, problem.shapes)


def _models(fitted: Fitted, shapes: Shapes) -> Floats:
    """A row of weights for each two-class model or Kesler class."""
    count = len(strategies.subproblems(fitted.strategy, fitted.n_classes))
    return shapes.join(fitted.weights, (count,) if fitted.strategy else ()).reshape(count, -1)


def discriminants(fitted: Fitted, X: Matrix, n_jobs: int | None) -> Floats:
    """g, with a row for each binary subproblem or class."""
    problem, models = _prepared(fitted, X, n_jobs)
    return defined(np.vstack([problem.scores(weights) for weights in models]).T, "finite score").T


def scores(fitted: Fitted, X: Matrix, n_jobs: int | None) -> Floats:
    assert isinstance(fitted.spec, WeightedSpec)
    if not scores_decide(fitted.spec, fitted.constants, fitted.strategy):
        return predictions(fitted, X, n_jobs)
    g = discriminants(fitted, X, n_jobs)
    if fitted.spec.task == "multiclass":
        return g.T
    return strategies.combined_scores(fitted.strategy, fitted.n_classes, g)


def predictions(fitted: Fitted, X: Matrix, n_jobs: int | None) -> Floats:
    """Log probabilities with a column for each class, or regression's values."""
    problem, models = _prepared(fitted, X, n_jobs)
    if fitted.spec.task == "regression":
        predict = problem.predictions if problem.spec.predict else problem.scores
        return defined(predict(models[0]).T, "finite value")[:, 0]
    if fitted.strategy == "kesler":
        pairs = strategies.subproblems("one-vs-one", fitted.n_classes)
        models = np.array([models[pair.positive] - models[pair.negative] for pair in pairs])
    logs = np.array([problem.predictions(weights) for weights in models])
    defined(np.vstack([*np.where(logs > _ROUNDING, np.nan, logs)]).T, "probability between 0 and 1")
    if fitted.spec.task == "multiclass":
        return normalised(logs[0].T)
    return strategies.combined_log_probabilities(fitted.strategy, fitted.n_classes, logs)


def linear_form(fitted: Fitted) -> tuple[Floats, Floats] | None:
    spec = fitted.spec
    assert isinstance(spec, WeightedSpec)
    if structure_of(spec).score.terms is None:
        return None
    constants = {**fitted.constants, "n": fitted.total_weight}
    shapes = Shapes.of(spec, fitted.constants, fitted.n_features, fitted.n_classes)
    scores = fitted.n_classes if spec.task == "multiclass" else 1
    coefficients = Coefficients.of(shapes, constants)
    rows = np.vstack([coefficients(model)[0][:scores] for model in _models(fitted, shapes)])
    return rows[:, :-1].copy(), rows[:, -1].copy()
