"""Specs as scikit-learn estimators."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from copy import copy
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from prspec import partitioned, training
from prspec.errors import DataError, PrspecError, SpecError, TrainingWarning
from prspec.model import Model
from prspec.progress import progress_bar
from prspec.runtime.arrays import Floats
from prspec.spec import Spec, load_spec
from prspec.training.checkpoints import Checkpoint
from prspec.training.labels import encode

_CONSTANT = "constants__"


class _Warning(TrainingWarning, ConvergenceWarning):
    """Silenced by a filter on either base."""


_Warning.__name__ = TrainingWarning.__name__


@contextmanager
def _as_data_error() -> Iterator[None]:
    try:
        yield
    except PrspecError:
        raise
    except ValueError as error:
        raise DataError(str(error)) from None


def _is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


def _learns_in_pieces(estimator: "_Estimator") -> bool:
    if not training.learns_in_pieces(spec := estimator._current_spec()):
        raise AttributeError(
            f"`{spec.name}` needs all its data at once. Use `fit`; or, for a spec with weights, "
            "state a rule, such as `update: {rule: adam}`, which can learn in pieces."
        )
    return True


class _Estimator(BaseEstimator):
    spec: Any
    constants: Mapping[str, float] | None
    random_state: Any
    n_jobs: int | None
    fitted_: training.Fitted

    def _load_spec(self) -> Spec:
        return self.spec.spec if isinstance(self.spec, Model) else load_spec(self.spec)

    def _current_spec(self) -> Spec:
        """A fitted model keeps its own spec, and does not need the file any more."""
        return self.fitted_.spec if hasattr(self, "fitted_") else self._load_spec()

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

    def _features(self, X: Any, *, reset: bool) -> Any:
        if reset:
            self.__dict__.pop("encoder_", None)
        elif encoder := getattr(self, "encoder_", None):
            return encoder.transform_any(X)
        with _as_data_error():
            # Kernels find a NaN during their first pass; a pass of its own would cost an epoch.
            checks = {"accept_sparse": "csr", "ensure_all_finite": False, "order": "C"}
            return validate_data(self, X, reset=reset, dtype=[np.float64, np.float32], **checks)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A fit that fails or is interrupted must not pair the old weights with new features."""
        before = dict(self.__dict__)
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _column(self, y: Any) -> Any:
        if y is None:
            name = type(self).__name__
            raise DataError(f"{name} requires y to be passed, but the target y is None")
        with _as_data_error():
            return column_or_1d(y, warn=True)

    def _parts(self, spec: Spec, X: Any, y: Any, weight: Any) -> tuple[partitioned.Parts, Any]:
        """A Dask collection's blocks, and its classes."""
        from prspec.distributed.arrays import parts_of

        partitioned.check_supported(spec)
        y = y if _is_dask(y) else self._column(y)
        parts, classes = parts_of(X, y, weight, classify=spec.task != "regression")
        self.__dict__.pop("encoder_", None)
        validate_data(self, X._meta, skip_check_array=True)  # for the columns' names
        self.n_features_in_ = parts.width
        return parts, classes

    def _train(
        self,
        spec: Spec,
        data: training.Data | partitioned.Parts,
        *,
        resume: bool,
        checkpoint: str | Path | None = None,
        **more: Any,
    ) -> Self:
        own = self.get_params(deep=False)
        seed = own.pop("random_state")
        if seed is not None and not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        del own["spec"]
        keeping = Checkpoint.continued(checkpoint) if checkpoint else nullcontext()
        with keeping as journal, progress_bar(spec.name) as progress:
            more |= {"seed": seed or 0, "progress": progress, "checkpoint": journal}
            options = training.Options(**own | more)
            if isinstance(data, partitioned.Parts):
                self.fitted_ = partitioned.fit(spec, data, options)
            else:
                self.fitted_ = training.fit(spec, data, options, self.fitted_ if resume else None)
        for sentence in self.fitted_.report.warnings:
            warnings.warn(sentence, _Warning, stacklevel=4)
        return self

    def _result(self) -> training.Fitted:
        check_is_fitted(self)
        return self.fitted_

    def _apply(self, function: Any, X: Any) -> Any:
        if not _is_dask(X):
            return function(self._result(), self._features(X, reset=False), self.n_jobs)
        from prspec.distributed.arrays import mapped

        classes = self._result().n_classes
        wide = function is training.log_probabilities or (
            function is training.scores and classes > 2
        )
        kind = np.int64 if function is training.decide and classes else np.float64
        own = copy(self)
        own.n_jobs = 1  # Dask has threads of its own
        return mapped(partial(own._apply, function), X, np.empty((0, classes)[: 1 + wide], kind))

    def _in_memory(self, X: Any, *columns: Any) -> Any:
        """The predictions for a Dask collection, with these columns, computed together."""
        from prspec.distributed.arrays import gathered

        return gathered(self.predict(X), *columns)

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


class Classifier(ClassifierMixin, _Estimator):
    """Train the classifier that a spec states. A parameter that is None is as the spec says.

    Parameters
    ----------
    spec : a path, a shipped spec's name, a mapping, or the result of `prspec.load`.
    constants : values in place of the spec's defaults.
    epochs, tol, order, batch_size : in place of those under the spec's `update`.
    multiclass : "one-vs-rest", "one-vs-one" or "kesler", for a two-class spec.
    class_weight : "balanced", or a dict from label to a factor on its samples' weights.
    priors : the classes' probabilities where the model is used, if not their frequencies.
    costs : `costs[i][j]` is that of deciding class j when it is i; `predict` minimises the risk.
    holdout, patience : keep this share of the rows aside, and stop when their loss has not fallen
        for this many epochs.
    cache_size : the megabytes of kernel values that a kernel machine may keep. None is 200.
    random_state : seeds the initial weights and the order. None is the seed 0.
    n_jobs : threads. None is all cores; results do not depend on it.
    """

    classes_: Any

    def __init__(
        self,
        spec: Any = "logistic",
        constants: Mapping[str, float] | None = None,
        *,
        epochs: int | None = None,
        tol: float | None = None,
        order: str | None = None,
        batch_size: int | None = None,
        multiclass: str | None = None,
        class_weight: Any = None,
        priors: Any = None,
        costs: Any = None,
        holdout: float | None = None,
        patience: int = 10,
        cache_size: float | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.spec = spec
        self.constants = constants
        self.epochs = epochs
        self.tol = tol
        self.order = order
        self.batch_size = batch_size
        self.multiclass = multiclass
        self.class_weight = class_weight
        self.priors = priors
        self.costs = costs
        self.holdout = holdout
        self.patience = patience
        self.cache_size = cache_size
        self.random_state = random_state
        self.n_jobs = n_jobs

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
            return self._fit(X, y, None, sample_weight, resume=False, **more)

    @available_if(_learns_in_pieces)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Go on from the last call with these rows. A rule takes one pass over them."""
        resume = hasattr(self, "fitted_")
        if resume and classes is not None and set(classes) != set(self.classes_):
            raise DataError(f"`classes` must stay as in the first call: {self.classes_}")
        if self.class_weight == "balanced":
            raise DataError("class_weight='balanced' needs all the data; give a dict of weights")
        classes = self.classes_ if resume else classes
        with self._all_or_nothing():
            return self._fit(X, y, classes, sample_weight, resume=resume, in_pieces=True)

    def _fit(self, X: Any, y: Any, classes: Any, weight: Any, *, resume: bool, **more: Any) -> Self:
        spec = self._current_spec() if resume else self._load_spec()
        if spec.task == "regression":
            raise SpecError(f"`{spec.name}` is a regression spec: use prspec.Regressor")
        data: training.Data | partitioned.Parts
        if _is_dask(X) and "in_pieces" not in more:
            data, classes = self._parts(spec, X, y, weight)
        else:
            X = self._features(X, reset=not resume)
            classes, codes = encode(self._column(y), classes)
            if resume:  # a file's labels may be text in numeric order
                classes, codes = self.classes_, np.argsort(self.classes_)[codes]
            data = training.Data(X, codes, tuple(map(str, classes)), weight)
        if len(classes) < 2:
            raise DataError(
                f"there is only one class ({classes[0]}); training needs at least two classes"
                + " (name them all with `classes=`)" * ("in_pieces" in more)
            )
        with _as_data_error():
            check_classification_targets(np.repeat(classes, 3))
        self._train(spec, data, resume=resume, class_weight=self._class_factors(classes), **more)
        self.classes_ = classes
        return self

    def _class_factors(self, classes: Any) -> Any:
        if not isinstance(self.class_weight, Mapping):
            return self.class_weight
        labels = classes.tolist()
        unknown = [label for label in self.class_weight if label not in labels]
        # A fold may lack a class; a misspelt label also leaves a real class without its weight.
        if unknown and any(label not in self.class_weight for label in labels):
            raise DataError(f"class_weight names {unknown[0]!r}, which is not one of {labels}")
        return [self.class_weight.get(label, 1.0) for label in labels]

    def predict(self, X: Any) -> Any:
        codes = self._apply(training.decide, X)
        if _is_dask(codes):
            return codes.map_blocks(partial(np.take, self.classes_), meta=self.classes_[:0])
        return self.classes_[codes]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        if not _is_dask(X):
            return super().score(X, y, sample_weight)
        predicted, y, sample_weight = self._in_memory(X, y, sample_weight)
        return accuracy_score(y, predicted, sample_weight=sample_weight)

    def decision_function(self, X: Any) -> Any:
        return self._apply(training.scores, X)

    @available_if(lambda self: training.has_probabilities(self._current_spec()))
    def predict_log_proba(self, X: Any) -> Any:
        return self._apply(training.log_probabilities, X)

    @available_if(lambda self: training.has_probabilities(self._current_spec()))
    def predict_proba(self, X: Any) -> Any:
        return np.exp(self.predict_log_proba(X))

    @available_if(lambda self: training.has_densities(self._current_spec()))
    def score_samples(self, X: Any) -> Any:
        """log p(x), for a spec that estimates the classes' densities."""
        return self._apply(training.log_density, X)

    @property
    def coef_(self) -> Floats:
        return self._linear_form()[0]

    @property
    def intercept_(self) -> Floats:
        return self._linear_form()[1]

    def _kernel_machine(self) -> training.Fitted:
        fitted = self._result()
        if fitted.spec.family != "dual":
            raise AttributeError(f"`{fitted.spec.name}` is not a kernel machine")
        return fitted

    @property
    def support_(self) -> Any:
        """The training rows that are support vectors, in the order of `weights_["alpha"]`."""
        return self._kernel_machine().memory["support"]

    @property
    def support_vectors_(self) -> Any:
        from prspec.training.dual import support_vectors

        return support_vectors(self._kernel_machine())

    @property
    def dual_coef_(self) -> Floats:
        """alpha times z, with a row for each two-class model."""
        fitted = self._kernel_machine()
        return np.atleast_2d(fitted.weights["alpha"] * fitted.memory["z"])

    @property
    def margin_(self) -> Any:
        """The distance from the boundary to either margin, in the kernel's feature space."""
        return self._kernel_machine().memory["margin"][()]

    @property
    def kkt_residual_(self) -> Any:
        """The most by which a training sample's z·g misses its KKT condition."""
        return self._kernel_machine().memory["kkt_residual"][()]


class Regressor(RegressorMixin, _Estimator):
    """Train the regression that a spec states. The parameters are as for `Classifier`."""

    def __init__(
        self,
        spec: Any = "least-squares",
        constants: Mapping[str, float] | None = None,
        *,
        epochs: int | None = None,
        tol: float | None = None,
        order: str | None = None,
        batch_size: int | None = None,
        holdout: float | None = None,
        patience: int = 10,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.spec = spec
        self.constants = constants
        self.epochs = epochs
        self.tol = tol
        self.order = order
        self.batch_size = batch_size
        self.holdout = holdout
        self.patience = patience
        self.random_state = random_state
        self.n_jobs = n_jobs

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
        """As `Classifier.fit`."""
        more = {"initial_weights": initial_weights, "checkpoint": checkpoint, "average": average}
        with self._all_or_nothing():
            return self._fit(X, y, sample_weight, resume=False, **more)

    @available_if(_learns_in_pieces)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Go on from the last call with these rows. A rule takes one pass over them."""
        with self._all_or_nothing():
            return self._fit(X, y, sample_weight, resume=hasattr(self, "fitted_"), in_pieces=True)

    def _fit(self, X: Any, y: Any, weight: Any, *, resume: bool, **more: Any) -> Self:
        spec = self._current_spec() if resume else self._load_spec()
        if spec.task != "regression":
            raise SpecError(f"`{spec.name}` is a {spec.task} spec: use prspec.Classifier")
        if _is_dask(X) and "in_pieces" not in more:
            return self._train(spec, self._parts(spec, X, y, weight)[0], resume=False, **more)
        data = training.Data(self._features(X, reset=not resume), self._column(y), (), weight)
        return self._train(spec, data, resume=resume, **more)

    def predict(self, X: Any) -> Any:
        return self._apply(training.decide, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        if not _is_dask(X):
            return super().score(X, y, sample_weight)
        predicted, y, sample_weight = self._in_memory(X, y, sample_weight)
        return r2_score(y, predicted, sample_weight=sample_weight)

    @property
    def coef_(self) -> Any:
        return self._linear_form()[0][0]

    @property
    def intercept_(self) -> float:
        return float(self._linear_form()[1][0])
