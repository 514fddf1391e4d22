"""Fitting and predicting for a kernel with a loss."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prspec.arrays import Floats, Rows
from prspec.data.batch import Batch
from prspec.data.source import Source
from prspec.errors import DataError
from prspec.kernels import advice, interface, threads
from prspec.kernels.columns import check_columns, columns_of
from prspec.kernels.expansion import Expansion, predictions_at, ridge_of
from prspec.kernels.problem import Problem
from prspec.kernels.samples import Samples, check_finite
from prspec.kernels.shapes import Shapes
from prspec.kernels.statistics import statistics_of
from prspec.language import Auto, Rule
from prspec.language.decisions import scores_decide
from prspec.language.methods import KernelMethod, choose_for_kernel
from prspec.language.model import Value
from prspec.language.primal import PrimalSpec
from prspec.solvers.outcome import Outcome, Status
from prspec.solvers.primal.criterion import Criterion
from prspec.training import dual, problems, strategies, weighted
from prspec.training.bayes_rule import defined, normalised
from prspec.training.build import kernels_of
from prspec.training.linear import model_constants
from prspec.training.machines import STANDARDISE, TrainingKernel
from prspec.training.prototypes import rows_to_store
from prspec.training.records import Fitted, Options, Report
from prspec.training.weighted_scores import checked_logs
from prspec.wording import assignments

#: A score at which the usual probabilities are all but 1.
_SURE = 30.0


def has_probabilities(spec: PrimalSpec) -> bool:
    return weighted.has_probabilities(spec.linear)


def learns_in_pieces(spec: PrimalSpec) -> bool:
    return False


def linear_form(fitted: Fitted) -> None:
    return None


def _problem(
    spec: PrimalSpec, constants: Mapping[str, Value], samples: Samples, classes: int, count: int
) -> Problem:
    """The loss and the prediction, which read a sample only through its scores."""
    shapes = Shapes.of(spec.linear, constants, 1, classes)
    return Problem.of(kernels_of(spec), shapes, constants, samples, count)


@dataclass
class _Model:
    """Of one binary subproblem, or of all the data."""

    #: The support vectors' rows of X, and their coefficients for each score.
    rows: Rows
    beta: Floats
    w0: Floats
    statistics: dict[str, Value]
    report: Report


def fit(spec: PrimalSpec, source: Source, options: Options, previous: Fitted | None) -> Fitted:
    dual.check_options(spec, options, previous)
    data, linear, plain = source.whole(), spec.linear, spec.constants_with(options.constants)
    check_finite(data.X)
    targets = data.target.shape[1] if spec.several_targets else 0
    check_columns(spec.columns, classes := targets or len(source.labels), data)
    update = weighted.with_options(linear, options)
    constants = problems.constants_for(linear, options.constants, 1, classes)
    if linear.rule and "epochs" in linear.rule.clock:
        constants["epochs"] = float(update.epochs)
    strategy = weighted.strategy_for(linear, options, classes, "one-vs-one")
    subproblems = strategies.subproblems(strategy, classes) if spec.task == "binary" else []
    names = [subproblem.describe(source.labels) for subproblem in subproblems] or [""]

    def train(place: int, tick: Callable[[float], None]) -> _Model:
        def solved() -> dict[str, Any]:
            selection = problems.selection_for(linear, subproblems[place] if subproblems else None)
            if not len(samples := selection.samples(data)):
                raise DataError("two of the classes have no sample between them; use `one-vs-rest`")
            problem = _problem(spec, constants, samples, classes, kernel.threads)
            model = _train(spec, problem, kernel, update, options.seed, tick)
            return {**vars(model), "report": vars(model.report)}

        fields = options.remembered(solved, place, update.epochs)
        return _Model(report=Report(**fields.pop("report")), **fields)

    with threads.one_blas_thread():
        kernel = TrainingKernel(spec, plain, data, options)
        at_once = kernel.share_threads(data, strategy)
        models = strategies.run_all(train, names, options.progress, at_once)
    report = strategies.merged([model.report for model in models], names)
    report.warnings[:0] = filter(None, [kernel.indefinite, kernel.narrow])
    support = np.unique(np.concatenate([model.rows for model in models])).astype(np.int64)
    beta = np.zeros((len(models), len(models[0].w0), len(support)))
    for own, model in zip(beta, models, strict=True):
        own[:, np.searchsorted(support, model.rows)] = model.beta
    w0 = np.concatenate([model.w0 for model in models])
    leading = w0.shape if strategy or linear.per_class else ()
    weights = {"beta": beta.reshape(*leading, len(support)), "w0": w0.reshape(leading)}
    memory = {"support": support, **rows_to_store(data.X[support], "vectors")}
    statistics = {
        name: np.array([model.statistics[name] for model in models] if strategy else value)
        for name, value in models[0].statistics.items()
    }
    arrays = {name: np.asarray(constants[name]) for name in spec.arrays}
    fitted = Fitted(spec, plain, data.X.shape[1], strategy, weights, report, memory)
    return replace(fitted, arrays=arrays, statistics=statistics, n_targets=targets)


def _train(
    spec: PrimalSpec,
    problem: Problem,
    kernel: TrainingKernel,
    update: Rule | Auto,
    seed: int,
    tick: Callable[[float], None],
) -> _Model:
    samples, statistics = problem.samples, statistics_of(problem)
    if spec.task == "binary" and not np.ptp(z := samples.target[samples.rows]):
        # A class with no sample of positive weight loses to any other.
        report = Report(0.0, True, "a class has no samples")
        sure = (
            min(_SURE, problem.kernels.limit(interface.PREDICTIONS)) if spec.linear.predict else 1
        )
        return _Model(samples.rows[:0], np.empty((1, 0)), sure * z[:1], statistics, report)
    problem = problem.with_constants(statistics)
    criterion = Criterion(problem, ridge_of(spec, problem), kernel.pairs, kernel.cache, tick)
    point, outcome = _solve(criterion, update, seed, kernel.indefinite)
    used, report = point.beta.any(axis=0), Report.of(outcome, _warnings(outcome, samples))
    return _Model(samples.rows[used], point.beta[:, used], point.bias[:, 0], statistics, report)


def _solve(
    criterion: Criterion, update: Rule | Auto, seed: int, indefinite: str
) -> tuple[Expansion, Outcome]:
    from prspec.solvers.primal import conjugate, newton, rule

    problem = criterion.problem
    if isinstance(update, Rule):
        return rule.run(criterion, update, seed)
    if not 0 < criterion.ridge < math.inf:
        values = assignments({k: float(problem.constants[k]) for k in problem.spec.constants})
        raise DataError(
            f"`{problem.spec.name}` cannot be trained{f' with {values}' if values else ''}: the "
            "penalty must be a positive multiple of `norm(w)^2`"
        )
    joints = problem.kernels.table(interface.JOINTS) or ()
    if (method := choose_for_kernel(problem.facts, joints)) is KernelMethod.DUAL:
        return conjugate.solve(criterion, joints, update)
    if indefinite:
        raise DataError(
            f"the kernel of `{problem.spec.name}` is indefinite on these data, so `norm(w)^2` can "
            "be negative, and J has no minimum. Use a kernel that meets Mercer's condition."
        )
    if method is KernelMethod.NEWTON:
        return newton.solve(criterion, update)
    from prspec.solvers.primal import features

    return features.solve(criterion, update)


def _warnings(outcome: Outcome, samples: Samples) -> list[str]:
    if outcome.converged or outcome.status is Status.STOPPED:
        return outcome.notes
    remedies = ["Allow more epochs."] if outcome.status is Status.EPOCH_LIMIT else []
    remedies += [f"{STANDARDISE}."] if advice.feature_sizes(samples) else []
    return [*outcome.notes, " ".join([f"Training did not converge: {outcome.reason}.", *remedies])]


def discriminants(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    """g, with a row for each two-class model, class or target."""
    return dual.expansion(fitted, rows.X, n_jobs, fitted.weights["w0"])


def scores(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    assert isinstance(fitted.spec, PrimalSpec)
    if not scores_decide(fitted.spec.linear, fitted.constants, fitted.strategy):
        return predictions(fitted, rows, n_jobs)
    g = discriminants(fitted, rows, n_jobs)
    if fitted.spec.linear.per_class:
        return g.T
    return strategies.combined_scores(fitted.strategy, fitted.n_classes, g)


def predictions(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    """Log probabilities with a column for each class, or regression's values."""
    spec, g = fitted.spec, discriminants(fitted, rows, n_jobs)
    assert isinstance(spec, PrimalSpec)
    outputs = g[None] if spec.linear.per_class else g[:, None]
    if spec.linear.predict:
        classes = fitted.n_targets or fitted.n_classes
        check_columns(spec.linear.prediction_columns, classes, rows)
        no_target = np.empty((0,) * (1 + spec.several_targets))
        samples = Samples.of(rows.X, no_target, columns=columns_of(spec.columns, rows))
        models = model_constants(fitted)
        problem = _problem(spec, models[0], samples, classes, 1)
        pairs = zip(models, outputs, strict=True)
        outputs = np.array([predictions_at(problem.with_constants(c), own) for c, own in pairs])
    if spec.task == "regression":
        values = defined(outputs[0].T, "finite value")
        return values if spec.several_targets else values[:, 0]
    logs = checked_logs(outputs)
    if spec.task == "multiclass":
        return normalised(logs[0].T)
    return strategies.combined_log_probabilities(fitted.strategy, fitted.n_classes, logs)
