"""`prspec.Classifier`."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if

from prspec import training
from prspec.api.estimators import inputs, lazy
from prspec.api.estimators.base import ROUTED, Estimator, learns_in_pieces, warn
from prspec.api.model import spec_of
from prspec.api.order import check_order_of
from prspec.arrays import Floats
from prspec.errors import DataError, SpecError
from prspec.language.dual import DualSpec


class Classifier(ClassifierMixin, Estimator):
    """Train the classifier that a spec states. A parameter that is None is as the spec says.

    Parameters
    ----------
    spec : a path, a shipped spec's name, a mapping, or the result of `prspec.load`.
    constants : numbers or arrays in place of the spec's defaults.
    epochs, tol, order, batch_size : in place of those under the spec's `update`.
    precision : "float32" for a stated rule's arithmetic and for prediction. None is "float64".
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

    __metadata_request__decision_function = __metadata_request__predict_proba = ROUTED
    __metadata_request__predict_log_proba = ROUTED

    def __init__(
        self,
        spec: Any = "logistic",
        constants: Mapping[str, Any] | None = None,
        *,
        epochs: int | None = None,
        tol: float | None = None,
        order: str | None = None,
        batch_size: int | None = None,
        precision: str | None = None,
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
        self.precision = precision
        self.multiclass = multiclass
        self.class_weight = class_weight
        self.priors = priors
        self.costs = costs
        self.holdout = holdout
        self.patience = patience
        self.cache_size = cache_size
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        several = tags.classifier_tags.multi_label = tags.target_tags.multi_output
        tags.classifier_tags.multi_class = not several
        return tags

    @available_if(learns_in_pieces)
    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        columns: Any = None,
        groups: Any = None,
    ) -> Self:
        """Go on from the last call with these rows. A rule takes one pass over them."""
        resume = hasattr(self, "fitted_")
        if resume and classes is not None and set(classes) != set(self.classes_):
            raise DataError(f"`classes` must stay as in the first call: {self.classes_}")
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise DataError("class_weight='balanced' needs all the data; give a dict of weights")
        classes = self.classes_ if resume else classes
        with self._all_or_nothing():
            return self._fit(
                X,
                y,
                sample_weight,
                columns,
                groups=groups,
                resume=resume,
                classes=classes,
                in_pieces=True,
            )

    def _fit(
        self,
        X: Any,
        y: Any,
        weight: Any,
        columns: Any,
        *,
        groups: Any = None,
        resume: bool = False,
        classes: Any = None,
        **more: Any,
    ) -> Self:
        spec = self._current_spec() if resume else spec_of(self.spec)
        if spec.task == "regression":
            raise SpecError(f"`{spec.name}` is a regression spec: use prspec.Regressor")
        whole = "in_pieces" not in more
        source, classes = self._source(
            spec, X, y, weight, columns, groups, resume=resume, whole=whole, classes=classes
        )
        if not spec.has_classes:
            self._train(spec, source, resume=resume, **more)
            self.classes_ = np.arange(self.fitted_.n_targets)
            return self
        if len(classes) < 2:
            remedy = " (name them all with `classes=`)" if "in_pieces" in more else ""
            raise DataError(
                f"there is only one class ({classes[0]}); "
                f"training needs at least two classes{remedy}"
            )
        inputs.check_discrete(classes)
        for sentence in () if resume else check_order_of(spec, y, classes):
            warn(sentence)
        self._train(spec, source, resume=resume, class_weight=self._class_factors(classes), **more)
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

    def predict(self, X: Any, *, columns: Any = None) -> Any:
        """Each row's class, or for `multilabel` its labels as 0 and 1."""
        codes = self._apply(training.decide, X, columns)
        if self.fitted_.n_targets:
            return codes
        if lazy.is_dask(codes):
            return codes.map_blocks(partial(np.take, self.classes_), meta=self.classes_[:0])
        return self.classes_[codes]

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, columns: Any = None, groups: Any = None
    ) -> float:
        """Accuracy. For `multilabel`, a row is right if all its labels are."""
        return self._score(accuracy_score, X, y, sample_weight, columns, groups)

    def decision_function(self, X: Any, *, columns: Any = None) -> Any:
        return self._apply(training.scores, X, columns)

    @available_if(lambda self: training.has_probabilities(self._current_spec()))
    def predict_log_proba(self, X: Any, *, columns: Any = None) -> Any:
        return self._apply(training.log_probabilities, X, columns)

    @available_if(lambda self: training.has_probabilities(self._current_spec()))
    def predict_proba(self, X: Any, *, columns: Any = None) -> Any:
        return np.exp(self.predict_log_proba(X, columns=columns))

    @available_if(lambda self: training.has_densities(self._current_spec()))
    def score_samples(self, X: Any) -> Any:
        """log p(x), for a spec that estimates the classes' densities."""
        return self._apply(training.log_density, X, None)

    @property
    def coef_(self) -> Floats:
        return self._linear_form()[0]

    @property
    def intercept_(self) -> Floats:
        return self._linear_form()[1]

    def _dual(self) -> training.Fitted:
        fitted = self._kernel_machine()
        if not isinstance(fitted.spec, DualSpec):
            raise AttributeError(f"`{fitted.spec.name}` states a loss, not a dual")
        return fitted

    @property
    def margin_(self) -> Any:
        """The distance from the boundary to either margin, in the kernel's feature space."""
        return self._dual().memory["margin"][()]

    @property
    def kkt_residual_(self) -> Any:
        """The most by which a training sample's z·g misses its KKT condition."""
        return self._dual().memory["kkt_residual"][()]
