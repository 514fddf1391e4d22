"""A fitted model with labelled rows: what plots and reports are about."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from prspec import training
from prspec.arrays import Floats, Integers, Matrix, Vector, is_sparse
from prspec.data.batch import Batch
from prspec.data.rules import NumberRule
from prspec.data.source import InMemory
from prspec.errors import DataError
from prspec.kernels.columns import check_columns
from prspec.kernels.samples import as_matrix
from prspec.language import WeightedSpec
from prspec.language.density import DensitySpec
from prspec.language.primal import KernelSpec, PrimalSpec
from prspec.language.sizes import CLASSES, FEATURES, TERMS
from prspec.language.syntax import unparse
from prspec.training import Fitted, strategies
from prspec.training.inputs import numbers, with_columns

if TYPE_CHECKING:
    from prspec.data import Encoder
    from prspec.data.encoded import Encoded

#: What an axis counts, and the name of each place along it.
Axis = tuple[str, list[str]]
_SUBPROBLEMS, _SUPPORT = "#subproblems", "#support"


@dataclass(frozen=True, eq=False)
class Space:
    """Rows in some coordinates, and the way from those to what the model takes."""

    X: Matrix
    names: list[str]
    to_inputs: Callable[[Floats], Any] = lambda points: points


@dataclass(frozen=True, eq=False)
class ModelView:
    fitted: Fitted
    #: Empty for regression and for several targets.
    labels: list[str]
    #: The rows as the model takes them, and in the user's own units.
    inputs: Space
    original: Space
    #: Each row's class as an index (-1 for one that training never saw), or its values.
    target: Vector = field(default_factory=lambda: np.empty(0))
    target_name: str = "target"
    #: Of several targets, if they have any.
    target_names: Sequence[str] = ()
    #: Those of the spec's columns that are at hand, and the number of each row's group.
    named: Mapping[str, Vector] = field(default_factory=dict)
    group: Vector | None = None
    weight: Floats | None = None

    @cached_property
    def batch(self) -> Batch:
        own = {"target": self.target, "group": self.group, "weight": self.weight}
        return Batch.of(self.inputs.X, 0, **own).with_named(self.named)

    def weighted(self, weight: Any) -> "ModelView":
        if weight is None:
            return self
        return replace(
            self, weight=numbers(weight, self.target.shape[:1], "sample_weight", least=0)
        )

    @property
    def targets(self) -> list[str]:
        """A name for each of several targets."""
        return [*self.target_names] or [f"t[{c}]" for c in range(self.fitted.n_targets)]

    @cached_property
    def decided(self) -> Vector:
        return np.asarray(training.decide(self.fitted, self.batch))

    def refuse_several_labels(self) -> None:
        if self.fitted.spec.task == "multilabel":
            raise DataError(
                "this plot is not supported for rows with several labels; `weights` and "
                "`learning_curve` are"
            )

    def confusion(self) -> tuple[list[str], Integers]:
        """The true classes' names, and for each the count of every decision."""
        classes = len(self.labels)
        names = [*self.labels, "another class"] if (self.target < 0).any() else self.labels
        counts = np.zeros((len(names), classes), np.int64)
        np.add.at(counts, (self.target, self.decided), 1)
        return names, counts

    def are_support_vectors(self, rows: Integers) -> Vector | None:
        """None unless the model has some, and they are among these data but not all of them."""
        from prspec.training.dual import support_vectors

        if not isinstance(self.fitted.spec, KernelSpec):
            return None
        X, support = self.inputs.X, self.fitted.memory["support"]
        if (support >= X.shape[0]).any() or (X[support] != support_vectors(self.fitted)).sum():
            return None
        everything = len(support) == X.shape[0] and isinstance(self.fitted.spec, PrimalSpec)
        return None if everything else np.isin(rows, support)

    def as_table(self, name: str) -> tuple[Floats, list[Axis]]:
        """An array of weights as a vector or a matrix, with the names along each side."""
        values = np.asarray(self.fitted.weights[name], np.float64)
        axes = self.axes(name)
        if values.ndim == 0:
            return values.reshape(1), [("", [name])]
        if values.ndim > 2:
            names = [", ".join(parts) for parts in itertools.product(*(a[1] for a in axes[:-1]))]
            axes = [(", ".join(axis[0] for axis in axes[:-1]), names), axes[-1]]
            values = values.reshape(len(names), -1)
        return values, axes

    def axes(self, name: str) -> list[Axis]:
        shape = np.shape(self.fitted.weights[name])
        return [self._axis(k, n) for k, n in zip(self._kinds(name), shape, strict=True)]

    def _kinds(self, name: str) -> list[str]:
        """What each axis of an array counts: a size's name, or else an index's letter."""
        fitted, spec = self.fitted, self.fitted.spec
        shape, kinds = np.shape(fitted.weights[name]), [_SUBPROBLEMS] if fitted.strategy else []
        if isinstance(spec, WeightedSpec):
            weight = next(weight for weight in spec.weights if weight.name == name)
            pairs = zip(weight.shape, weight.indices, strict=True)
            return kinds + [size if size not in spec.sizes else f"index {i}" for size, i in pairs]
        if isinstance(spec, KernelSpec):
            kinds += [CLASSES] if spec.task == "multiclass" or spec.several_targets else []
            return [*kinds, FEATURES if name == "w" else _SUPPORT][: len(shape)]
        assert isinstance(spec, DensitySpec)
        parameter = next(p for p in spec.learned if p.name == name)
        pairs = zip(parameter.sizes, parameter.indices, strict=True)
        own = [size if size == FEATURES else f"index {i}" for size, i in pairs]
        return own if parameter.shared else [CLASSES, *own]

    def _axis(self, kind: str, length: int) -> Axis:
        fitted, spec = self.fitted, self.fitted.spec
        if kind == CLASSES and fitted.n_targets:
            return "target", self.targets
        if kind == CLASSES or (kind == _SUBPROBLEMS and fitted.strategy != "one-vs-one"):
            return "class", self.labels
        if kind == _SUBPROBLEMS:
            subproblems = strategies.subproblems(fitted.strategy, fitted.n_classes)
            return "pair", [pair.describe(self.labels) for pair in subproblems]
        if kind == _SUPPORT:
            return "support vector (row, from 0)", [*map(str, fitted.memory["support"])]
        if kind == FEATURES:
            return "feature", self.inputs.names
        if kind != TERMS or not isinstance(spec, WeightedSpec):
            return kind, [*map(str, range(length))]
        if spec.features.formulas:
            return "term", [*map(unparse, spec.features.formulas)]
        names = self.inputs.names
        degrees = (itertools.combinations_with_replacement(names, m) for m in itertools.count())
        monomials = itertools.islice(itertools.chain.from_iterable(degrees), length)
        return "term", [" · ".join(factors) or "constant" for factors in monomials]

    @classmethod
    def of_table(cls, fitted: Fitted, rows: "Encoded") -> "ModelView":
        assert isinstance(rows.source, InMemory) and rows.table
        batch = rows.source.batch
        spaces = _encoded(rows.encoder, batch.X)
        names = rows.target_name, rows.encoder.schema.origin.target_names * bool(fitted.n_targets)
        view = cls(fitted, list(rows.source.labels), *spaces, batch.target, *names)
        return replace(view, named=rows.table.named, group=batch.group, weight=batch.weight)

    @classmethod
    def of(
        cls,
        model: Any,
        X: Any = None,
        y: Any = None,
        columns: Any = None,
        *,
        need_rows: bool = True,
        for_loss: bool = False,
    ) -> "ModelView":
        """From an estimator, a pipeline that ends in one, or a search over either."""
        if isinstance(model, ModelView):
            return model
        estimator, before = unwrapped(model)
        if not isinstance(fitted := getattr(estimator, "fitted_", None), Fitted):
            raise DataError(
                "this needs a fitted prspec.Classifier or Regressor, or a pipeline that ends in "
                f"one; the {type(estimator).__name__} given is not. Has `fit` been called?"
            )
        labels = [*map(str, estimator.classes_)] if fitted.n_classes else []
        if need_rows and (X is None or y is None):
            raise DataError("this needs the samples too: give X and y after the model")
        inputs, named = np.empty((0, fitted.n_features)), dict[str, Vector]()
        if X is not None:
            # Here, since the command line does without scikit-learn.
            from prspec.api.estimators.inputs import rows

            given = X if before is None else before.transform(X)
            own = estimator._columns(given, columns, training=fitted.spec.grouped and for_loss)
            inputs, values = rows(estimator, given, own, reset=False)
            batch = with_columns(Batch.of(inputs := as_matrix(inputs)), values)
            classes = fitted.n_targets or fitted.n_classes
            check_columns(fitted.spec.prediction_columns, classes, batch)
            named = {name: np.asarray(batch.named(name)) for name in values}
        if encoder := getattr(estimator, "encoder_", None):
            view = cls(fitted, labels, *_encoded(encoder, inputs))
        else:
            space = Space(inputs, _names(estimator, before, fitted.n_features))
            view = cls(fitted, labels, space, space)
        view = replace(view, named=named)
        if (
            before is not None
            and X is not None
            and (columns is not None or not fitted.spec.columns)
        ):
            view = replace(view, original=_before_pipeline(before, X) or view.inputs)
        if y is None:
            return view
        name = getattr(y, "name", None) or "target"
        names = [*map(str, getattr(y, "columns", ()))] if fitted.n_targets else []
        target = _target(estimator, y, inputs.shape[0])
        return replace(
            view, target=target, target_name=", ".join(names) or str(name), target_names=names
        )


def described(model: Any) -> tuple[str, dict[str, float]]:
    """The name and the constants of a fitted model's spec."""
    fitted = ModelView.of(model, need_rows=False).fitted
    return fitted.spec.name, fitted.constants


def unwrapped(model: Any) -> tuple[Any, Any]:
    """The estimator in a search or a pipeline, and the steps before it if there are any."""
    model = getattr(model, "best_estimator_", model)
    steps = getattr(model, "steps", [])
    return (steps[-1][1] if steps else model), (model[:-1] if steps[1:] else None)


def _numbered(count: int) -> list[str]:
    return [f"x[{place}]" for place in range(count)]


def _names(estimator: Any, before: Any, count: int) -> list[str]:
    if before is None:
        return [*map(str, getattr(estimator, "feature_names_in_", _numbered(count)))]
    try:
        names = before.get_feature_names_out()
    except AttributeError:  # a transformer need not name its columns
        names = _numbered(count)
    return [f"{name} (transformed)" for name in names]


def _encoded(encoder: "Encoder", inputs: Matrix) -> tuple[Space, Space]:
    names = encoder.feature_names
    units = [
        (rule.center, rule.scale) if isinstance(rule, NumberRule) else (0.0, 1.0)
        for rule in encoder.rules.columns
        for _ in rule.feature_names
    ]
    space = Space(inputs, names)
    if is_sparse(inputs) or all(unit == (0, 1) for unit in units):
        return space, space
    center, scale = np.array(units).T
    return space, Space(inputs * scale + center, names, lambda points: (points - center) / scale)


def _before_pipeline(before: Any, X: Any) -> Space | None:
    """The rows as the user gave them, if they are all numbers."""
    try:
        matrix = as_matrix(X)
    except DataError:
        return None
    if not is_sparse(matrix) and not np.isfinite(matrix).all():
        return None
    if not hasattr(X, "columns"):
        return Space(matrix, _numbered(matrix.shape[1]), before.transform)
    columns = list(X.columns)
    return Space(
        matrix,
        [*map(str, columns)],
        lambda points: before.transform(type(X)(dict(zip(columns, points.T, strict=True)))),
    )


def _target(estimator: Any, y: Any, count: int) -> Any:
    if targets := estimator.fitted_.n_targets:
        return numbers(y, (count, targets), "y")
    y = np.asarray(y)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.shape != (count,):
        raise DataError(f"X has {count} rows, but y has the shape {y.shape}")
    if not hasattr(estimator, "classes_"):
        return numbers(y, y.shape, "y")
    places = {label: place for place, label in enumerate(estimator.classes_.tolist())}
    codes = np.array([places.get(label, -1) for label in y.tolist()])
    if codes.max() < 0:
        raise DataError(f"no label in y is one of the model's classes, {list(places)}")
    return codes
