"""What the classifier and the regressor share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from prspec import training
from prspec.api.estimators import inputs, lazy
from prspec.api.model import spec_of
from prspec.arrays import Floats
from prspec.data.source import Source
from prspec.errors import TrainingWarning
from prspec.language import Spec
from prspec.progress import progress_bar
from prspec.training.checkpoints import Checkpoint

_CONSTANT = "constants__"
_OPTIONS = {field.name for field in fields(training.Options)}


class _Warning(TrainingWarning, ConvergenceWarning):
    """Silenced by a filter on either base."""


_Warning.__name__ = TrainingWarning.__name__


def learns_in_pieces(estimator: "Estimator") -> bool:
    if not training.learns_in_pieces(spec := estimator._current_spec()):
        raise AttributeError(
            f"`{spec.name}` needs all its data at once. Use `fit`; or, for a spec with weights, "
            "state a rule, such as `update: {rule: adam}`, which can learn in pieces."
        )
    return True


class Estimator(BaseEstimator, ABC):
    spec: Any
    constants: Mapping[str, float] | None
    random_state: Any
    n_jobs: int | None
    fitted_: training.Fitted
    n_features_in_: int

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
        checkpoint: str | Path | None = None,
        average: bool = False,
    ) -> Self:
        """`checkpoint` is a file that keeps the progress; if it exists, the fit goes on from it.

        With Dask data and `average`, a rule runs on all partitions at once, and is then averaged.
        """
        more = {"initial_weights": initial_weights, "checkpoint": checkpoint, "average": average}
        with self._all_or_nothing():
            return self._fit(X, y, sample_weight, **more)

    @abstractmethod
    def _fit(self, X: Any, y: Any, weight: Any, *, resume: bool = False, **more: Any) -> Self:
        """`more` holds fields of `training.Options`. With `resume`, go on from the last fit."""

    def _train(
        self,
        spec: Spec,
        source: Source,
        *,
        resume: bool,
        checkpoint: str | Path | None = None,
        **more: Any,
    ) -> Self:
        own = {name: value for name, value in vars(self).items() if name in _OPTIONS}
        seed = inputs.seed_of(self.random_state)
        keeping = Checkpoint.continued(checkpoint) if checkpoint else nullcontext()
        with keeping as journal, progress_bar(spec.name) as progress:
            more |= {"seed": seed, "progress": progress, "checkpoint": journal}
            more["feature_names"] = getattr(self, "feature_names_in_", None)
            options = training.Options(**own | more)
            self.fitted_ = training.fit(spec, source, options, self.fitted_ if resume else None)
        for sentence in self.fitted_.report.warnings:
            warnings.warn(sentence, _Warning, stacklevel=4)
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

    def _apply(self, function: Callable[..., Any], X: Any) -> Any:
        fitted = self._result()
        if lazy.is_dask(X):
            return lazy.applied(self._for_a_task()._apply, function, X, fitted.n_classes)
        return function(fitted, inputs.features(self, X, reset=False), self.n_jobs)

    @property
    def weights_(self) -> dict[str, Any]:
        return self._result().weights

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

    def _linear_form(self) -> tuple[Floats, Floats]:
        fitted = self._result()
        if form := training.linear_form(fitted):
            return form
        raise AttributeError(f"the scores of `{fitted.spec.name}` are not of the form w·x + w0")
