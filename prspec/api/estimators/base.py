"""What the classifier and the regressor share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from copy import copy
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from prspec import training
from prspec.api.estimators import inputs, lazy
from prspec.api.estimators.columns import Columns, Sources
from prspec.api.model import spec_of
from prspec.arrays import Floats
from prspec.data.batch import Batch
from prspec.data.labels import encode, ranking, ranks_of
from prspec.data.source import Source
from prspec.errors import DataError, PrspecError, TrainingWarning
from prspec.language import Spec
from prspec.language.invariance import scores_are_relative
from prspec.language.primal import KernelSpec
from prspec.progress import progress_bar
from prspec.training.checkpoints import Checkpoint
from prspec.training.inputs import with_columns
from prspec.training.losses import mean_loss

#: With metadata routing, they need no request: a spec that reads them cannot do without.
ROUTED = {"columns": True}
_CONSTANT = "constants__"
_OPTIONS = {field.name for field in fields(training.Options)}


class _Warning(TrainingWarning, ConvergenceWarning):
    """Silenced by a filter on either base."""


_Warning.__name__ = TrainingWarning.__name__


def warn(sentence: str) -> None:
    warnings.warn(sentence, _Warning, stacklevel=5)


def learns_in_pieces(estimator: "Estimator") -> bool:
    if not training.learns_in_pieces(spec := estimator._current_spec()):
        raise AttributeError(
            f"`{spec.name}` needs all its data at once. Use `fit`; or, for a spec with weights, "
            "state a rule, such as `update: {rule: adam}`, which can learn in pieces."
        )
    return True


class Estimator(BaseEstimator, ABC):
    spec: Any
    constants: Mapping[str, Any] | None
    random_state: Any
    n_jobs: int | None
    fitted_: training.Fitted
    n_features_in_: int
    #: The names in X that `fit` was given for the spec's columns.
    frame_columns_: Sources

    __metadata_request__fit = __metadata_request__partial_fit = ROUTED | {"groups": True}
    __metadata_request__predict, __metadata_request__score = ROUTED, ROUTED | {"groups": True}

    def _current_spec(self) -> Spec:
        """A fitted model keeps its own spec, and does not need the file any more."""
        return self.fitted_.spec if hasattr(self, "fitted_") else spec_of(self.spec)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        parameters: dict[str, Any] = super().get_params(deep)
        if deep and isinstance(self.constants, Mapping):
            parameters |= {f"{_CONSTANT}{name}": value for name, value in self.constants.items()}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """Also takes `constants__name`, so that a grid search can vary one constant."""
        single = {
            k.removeprefix(_CONSTANT): v for k, v in parameters.items() if k.startswith(_CONSTANT)
        }
        super().set_params(**{k: v for k, v in parameters.items() if not k.startswith(_CONSTANT)})
        if single:
            self.constants = {**(self.constants or {}), **single}
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        with suppress(PrspecError):  # a bad spec is reported by `fit`
            if self._current_spec().several_targets:
                tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A fit that fails or is interrupted must not pair the old weights with new features."""
        before = dict(self.__dict__)
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        initial_weights: Any = None,
        *,
        columns: Any = None,
        groups: Any = None,
        checkpoint: str | Path | None = None,
        average: bool = False,
    ) -> Self:
        """`columns` maps the spec's columns to their values, or to names of X's own columns.
        `groups` labels the rows that a loss compares with each other, and a holdout keeps together.

        `checkpoint` is a file that keeps the progress; if it exists, the fit goes on from it.
        With Dask data and `average`, a rule runs on all partitions at once, and is then averaged.
        """
        more = {"initial_weights": initial_weights, "checkpoint": checkpoint, "average": average}
        with self._all_or_nothing():
            return self._fit(X, y, sample_weight, columns, groups=groups, **more)

    @abstractmethod
    def _fit(
        self, X: Any, y: Any, weight: Any, columns: Any, *, resume: bool = False, **more: Any
    ) -> Self:
        """`more` holds fields of `training.Options`. With `resume`, go on from the last fit."""

    def _columns(self, X: Any, given: Any, *, training: bool = False) -> Columns:
        earlier = getattr(self, "frame_columns_", {})
        return Columns.of(self._result().spec, X, given, earlier, training=training)

    def _source(
        self,
        spec: Spec,
        X: Any,
        y: Any,
        weight: Any,
        given: Any,
        groups: Any,
        *,
        resume: bool,
        whole: bool,
        classes: Any = None,
    ) -> tuple[Source, Any]:
        """The rows, and their classes if they have any. A piece is never left with Dask."""
        if resume:
            columns = self._columns(X, given, training=True)
        else:
            columns = Columns.of(spec, X, given, {}, training=True)
            self.frame_columns_ = columns.sources
        if whole and lazy.is_dask(X):
            if groups is not None and not spec.grouped:  # such a spec has a refusal of its own
                raise DataError("`groups` are not supported with Dask: they need rows in memory")
            return lazy.source(self, spec, X, y, weight, columns)
        X, values = inputs.rows(self, X, columns, reset=not resume)
        target, labels = inputs.target(self, spec, y), []
        if spec.has_classes:
            classes, target = encode(target, classes, ranks_of(classes) if resume else ranking(y))
            labels = [*map(str, classes)]
        return training.in_memory(X, target, labels, weight, values, groups), classes

    def _train(
        self,
        spec: Spec,
        source: Source,
        *,
        resume: bool,
        checkpoint: str | Path | None = None,
        train: Callable[..., training.Fitted] = training.fit,
        **more: Any,
    ) -> Self:
        own = {name: value for name, value in vars(self).items() if name in _OPTIONS}
        seed = inputs.seed_of(self.random_state)
        keeping = Checkpoint.continued(checkpoint) if checkpoint else nullcontext()
        with keeping as journal, progress_bar(spec.name) as progress:
            more |= {"seed": seed, "progress": progress, "checkpoint": journal}
            more["feature_names"] = getattr(self, "feature_names_in_", None)
            options = training.Options(**own | more)
            self.fitted_ = train(spec, source, options, self.fitted_ if resume else None)
        for sentence in self.fitted_.report.warnings:
            warn(sentence)
        return self

    def _result(self) -> training.Fitted:
        if not hasattr(self, "fitted_"):
            check_is_fitted(self)  # raises scikit-learn's own error
        return self.fitted_

    def _for_a_task(self) -> Self:
        self._result()
        own = copy(self)
        own.n_jobs = 1  # Dask has threads of its own
        return own

    def _apply(self, function: Callable[..., Any], X: Any, given: Any) -> Any:
        """One of `training`'s functions of a fitted model."""
        columns = self._columns(X, given)
        if lazy.is_dask(X):
            apply = partial(self._for_a_task()._apply, function)
            return lazy.applied(apply, X, columns, lazy.like(function, self.fitted_))
        X, values = inputs.rows(self, X, columns, reset=False)
        rows = with_columns(Batch.of(X), values) if values else X
        return function(self.fitted_, rows, self.n_jobs)

    @abstractmethod
    def predict(self, X: Any, *, columns: Any = None) -> Any: ...

    def _score(
        self, metric: Callable[..., float], X: Any, y: Any, weight: Any, given: Any, groups: Any
    ) -> float:
        if scores_are_relative(spec := self._result().spec):
            rows, classes = (X, y, weight, given, groups), getattr(self, "classes_", None)
            source, _ = self._source(spec, *rows, resume=True, whole=False, classes=classes)
            return -mean_loss(self.fitted_, source)
        if lazy.is_dask(X):
            predict, several = self._for_a_task().predict, self.fitted_.spec.several_targets
            return lazy.score(
                predict, metric, X, y, weight, self._columns(X, given), several=several
            )
        return metric(y, self.predict(X, columns=given), sample_weight=weight)

    @property
    def weights_(self) -> dict[str, Any]:
        return self._result().editable_weights()

    @property
    def statistics_(self) -> dict[str, Any]:
        """The spec's means over the training rows that read no weight, by name."""
        return {name: values[()] for name, values in self._result().statistics.items()}

    @property
    def criterion_(self) -> float:
        return self._result().report.criterion

    @property
    def history_(self) -> list[dict[str, float]]:
        return self._result().report.history

    @property
    def n_iter_(self) -> int:
        return len(self.history_)

    @property
    def n_updates_(self) -> int:
        return self._result().report.updates

    @property
    def converged_(self) -> bool:
        return self._result().report.converged

    @property
    def stop_reason_(self) -> str:
        return self._result().report.stop_reason

    def _kernel_machine(self) -> training.Fitted:
        fitted = self._result()
        if not isinstance(fitted.spec, KernelSpec):
            raise AttributeError(f"`{fitted.spec.name}` is not a kernel machine")
        return fitted

    @property
    def support_(self) -> Any:
        """The training rows that are support vectors, in the order of `dual_coef_`."""
        return self._kernel_machine().memory["support"]

    @property
    def support_vectors_(self) -> Any:
        from prspec.training.dual import support_vectors

        return support_vectors(self._kernel_machine())

    @property
    def dual_coef_(self) -> Floats:
        """The factor of each support vector's kernel, with a row for each score."""
        from prspec.training.dual import coefficients

        return coefficients(self._kernel_machine())

    def _linear_form(self) -> tuple[Floats, Floats]:
        fitted = self._result()
        if form := training.linear_form(fitted):
            return form
        raise AttributeError(f"the scores of `{fitted.spec.name}` are not of the form w·x + w0")
