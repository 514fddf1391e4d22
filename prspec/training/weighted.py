"""The family of specs with weights. A fit is a run for each binary subproblem."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.data.source import InMemory, Source
from prspec.errors import DataError
from prspec.kernels import interface
from prspec.kernels.columns import check_columns
from prspec.kernels.samples import check_batch
from prspec.kernels.shapes import Shapes
from prspec.kernels.threads import thread_count
from prspec.language import Auto, Rule, WeightedSpec
from prspec.language.facts import Facts
from prspec.language.model import in_float32
from prspec.language.schema import Strategy
from prspec.language.structure import structure_of
from prspec.training import strategies
from prspec.training.build import kernels_of
from prspec.training.linear import linear_form as linear_form
from prspec.training.problems import constants_for, kesler_of, selection_for
from prspec.training.records import Fitted, Options, Report
from prspec.training.trainer import STATISTIC, Run, Trainer
from prspec.training.weighted_scores import discriminants as discriminants
from prspec.training.weighted_scores import predictions as predictions
from prspec.training.weighted_scores import scores as scores

#: Values of X below which several two-class runs are not worth a thread each.
_THREADED_SIZE = 200_000
#: Part of the keys under which checkpoints store a binary subproblem.
_SUBPROBLEM_KEY = "contest"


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

    def train(place: int, tick: Callable[[float], None]) -> Run:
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
        return Run(weights, Report(**report), kept)

    names = [subproblem.describe(source.labels) for subproblem in subproblems] or [""]
    large = isinstance(source, InMemory) and source.batch.X.size > _THREADED_SIZE
    threads = thread_count(options.n_jobs) if sequential and large else 1
    results = strategies.run_all(train, names, options.progress, threads)
    flat = np.array([result.weights for result in results]).reshape(*leading, shapes.count)
    memory = {name: np.array([r.memory[name] for r in results]) for name in results[0].memory}
    statistics = {
        f.name: memory.pop(f"{STATISTIC}{f.name}").reshape((*leading, *shapes.shape(f)))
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
