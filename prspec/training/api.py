"""What is the same for every family: checking the input, class weights, priors and costs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.errors import DataError, SpecError
from prspec.kernels.samples import as_matrix
from prspec.language import Spec, WeightedSpec
from prspec.training.families import stage
from prspec.training.records import Data, Fitted, Options


def fit(spec: Spec, data: Data, options: Options, previous: Fitted | None = None) -> Fitted:
    """Train from the start, or go on from `previous` with more data."""
    if options.average:
        raise DataError("averaging applies to data in blocks: a streamed file, or Dask's")
    data = checked(spec, data, options.class_weight)
    mass = class_mass(data)
    total = float(len(data.target) if data.weight is None else data.weight.sum())
    if previous is not None:
        _check_width(previous, data.X)
        mass, total = mass + previous.class_mass, total + previous.mass
    if options.checkpoint:
        from prspec.training.checkpoints import digest

        options.checkpoint.checkpoint.begin(spec, options, lambda: digest(vars(data)))
    train = partial(stage("training", spec).fit, spec, data, options, previous)
    return fit_by(train, spec, options, data.labels, mass, total)


def fit_by(
    train: Callable[[], Fitted],
    spec: Spec,
    options: Options,
    labels: tuple[str, ...],
    mass: Floats,
    total: float,
) -> Fitted:
    """What comes before and after a family's own training. `mass` is that of each class."""
    if labels and np.count_nonzero(mass) < 2 and not options.in_pieces:
        only = labels[int(mass.argmax())]
        raise DataError(f"there is only one class ({only}); training needs at least two classes")
    priors, costs = _priors(spec, options, len(mass)), _costs(spec, options, len(mass))
    fitted = replace(train(), mass=total, class_mass=mass, priors=priors, costs=costs)
    fitted.report.warnings[:0] = _idle_options(spec, options)
    return fitted


def _idle_options(spec: Spec, options: Options) -> list[str]:
    """Warnings, not errors: a search over several specs may give them all the same options."""
    rule, idle = spec.rule if isinstance(spec, WeightedSpec) else None, []
    if options.order is not None and rule is None:
        idle.append(f"`order` has no effect: `{spec.name}` has no rule that visits the samples.")
    if options.batch_size is not None and not (rule and rule.protocol == "mini-batch"):
        idle.append(f"`batch_size` has no effect: `{spec.name}` has no `mini-batch` rule.")
    return idle


def class_factors(spec: Spec, class_weight: Any, mass: Floats) -> Floats | None:
    """What multiplies the sample weights of each class."""
    if class_weight is None:
        return None
    if not len(mass):
        raise DataError(f"`class_weight` needs classes, and `{spec.name}` is a regression")
    if isinstance(class_weight, str):
        if class_weight != "balanced":
            raise DataError(f"class_weight must be 'balanced' or a dict, not {class_weight!r}")
        class_weight = mass.sum() / np.count_nonzero(mass) / np.where(mass > 0, mass, np.inf)
    return numbers(class_weight, mass.shape, "class_weight", least=0)


def class_mass(data: Data) -> Floats:
    if not data.labels:
        return np.empty(0)
    if len(data.labels) == 2 and data.weight is None:  # much faster than bincount
        positives = np.count_nonzero(data.target)
        return np.array([len(data.target) - positives, positives], np.float64)
    return np.bincount(data.target, data.weight, len(data.labels)).astype(np.float64)


def checked(spec: Spec, data: Data, class_weight: Any = None) -> Data:
    """The data in the kernels' forms, with class weights folded into the sample weights."""
    X, weight = as_matrix(data.X), data.weight
    target = np.asarray(data.target)
    if not data.labels:
        target = numbers(target, (X.shape[0],), "the target")
    if target.shape != (X.shape[0],):
        raise DataError(f"X has {X.shape[0]} rows, but the target has the shape {target.shape}")
    if weight is not None:
        weight = np.full(len(target), weight) if np.isscalar(weight) else weight
        weight = numbers(weight, target.shape, "sample_weight", least=0)
    data = Data(X, target, data.labels, weight)
    if class_weight is not None:
        factors = np.asarray(class_factors(spec, class_weight, class_mass(data)))[target]
        data = replace(data, weight=factors if weight is None else factors * weight)
    if data.weight is not None and not data.weight.any():
        raise DataError("every sample weight is zero, so no sample is left to train on")
    return data


def numbers(values: Any, shape: tuple[int, ...], what: str, least: float = -np.inf) -> Floats:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise DataError(f"{what} must hold numbers") from None
    if array.shape != shape:
        raise DataError(f"{what} must have the shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise DataError(f"{what} holds NaN or infinity")
    if least > -np.inf and (array < least).any():
        raise DataError(f"{what} cannot be negative")
    return array


def refuse_options(spec: Spec, options: Options) -> None:
    """For a spec without weights: the options that would otherwise be ignored in silence."""
    for name in ("multiclass", "holdout", "initial_weights"):
        if getattr(options, name) is not None:
            raise DataError(f"`{name}` does not apply to `{spec.name}`, which has no weights")


def has_densities(spec: Spec) -> bool:
    return hasattr(stage("training", spec), "class_log_densities")


def has_probabilities(spec: Spec) -> bool:
    return bool(stage("training", spec).has_probabilities(spec))


def learns_in_pieces(spec: Spec) -> bool:
    return bool(stage("training", spec).learns_in_pieces(spec))


def linear_form(fitted: Fitted) -> tuple[Floats, Floats] | None:
    """w and w0, with a row for each score, if the scores are w·x + w0."""
    form: tuple[Floats, Floats] | None = stage("training", fitted.spec).linear_form(fitted)
    return form


def _need_probabilities(spec: Spec, purpose: str) -> None:
    if not has_probabilities(spec):
        raise SpecError(
            f"{purpose} needs probabilities, and `{spec.name}` gives none. "
            "State one under `predict`, as in `probability: sigmoid(g)`."
        )


def _priors(spec: Spec, options: Options, classes: int) -> Floats | None:
    if options.priors is None:
        return None
    _need_probabilities(spec, "`priors`")
    priors = numbers(options.priors, (classes,), "priors", least=0)
    if abs(priors.sum() - 1) > 1e-6:
        raise DataError(f"priors must sum to 1, not {priors.sum():g}")
    return priors


def _costs(spec: Spec, options: Options, classes: int) -> Floats | None:
    if options.costs is None:
        return None
    _need_probabilities(spec, "`costs`")
    return numbers(options.costs, (classes, classes), "costs")


def _check_width(fitted: Fitted, X: Any) -> Any:
    if X.shape[1] != fitted.n_features:
        raise DataError(f"X has {X.shape[1]} features, but the model expects {fitted.n_features}")
    return X


def scores(fitted: Fitted, X: Any, n_jobs: int | None = None) -> Floats:
    """g: one value a row for regression and two classes, else a column for each class.

    With `priors` they are the log posteriors, so that the largest is still the decision.
    """
    X = _check_width(fitted, as_matrix(X))
    source = stage("training", fitted.spec).scores if fitted.priors is None else log_probabilities
    g: Floats = source(fitted, X, n_jobs)
    return g[:, 1] - g[:, 0] if g.ndim == 2 and fitted.n_classes == 2 else g


def log_probabilities(fitted: Fitted, X: Any, n_jobs: int | None = None) -> Floats:
    _need_probabilities(fitted.spec, "this")
    X = _check_width(fitted, as_matrix(X))
    logs: Floats = stage("training", fitted.spec).predictions(fitted, X, n_jobs)
    if fitted.priors is None:
        return logs
    # Bayes' rule: training took the classes' frequencies as their priors.
    with np.errstate(divide="ignore"):
        seen = fitted.class_mass > 0
        return normalised(
            logs + np.log(fitted.priors * seen / np.where(seen, fitted.class_mass, 1))
        )


def log_density(fitted: Fitted, X: Any, n_jobs: int | None = None) -> Floats:
    """log p(x): the class densities, mixed by the priors."""
    X = _check_width(fitted, as_matrix(X))
    logs = stage("training", fitted.spec).class_log_densities(fitted, X, n_jobs)
    shares = fitted.class_mass if fitted.priors is None else fitted.priors * (fitted.class_mass > 0)
    with np.errstate(divide="ignore"):
        result: Floats = np.logaddexp.reduce(logs + np.log(shares / shares.sum()), axis=1)
    return result


def normalised(logs: Floats) -> Floats:
    """Shift each row of logarithms so that their exponentials sum to 1."""
    top = logs.max(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        shifted = np.where(top == -np.inf, 0, logs - top)
    result: Floats = shifted - np.logaddexp.reduce(shifted, axis=1, keepdims=True)
    return result


def decide(fitted: Fitted, X: Any, n_jobs: int | None = None) -> Any:
    """Each row's class as an index, or its value for regression."""
    if fitted.spec.task == "regression":
        X = _check_width(fitted, as_matrix(X))
        return stage("training", fitted.spec).predictions(fitted, X, n_jobs)
    if fitted.costs is not None:
        return (np.exp(log_probabilities(fitted, X, n_jobs)) @ fitted.costs).argmin(axis=1)
    g = scores(fitted, X, n_jobs)
    return (g > 0).astype(np.int64) if g.ndim == 1 else g.argmax(axis=1)
