"""`prspec.Regressor`."""

from collections.abc import Mapping
from typing import Any, Self

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from prspec import training
from prspec.api.estimators import inputs, lazy
from prspec.api.estimators.base import Estimator, learns_in_pieces
from prspec.api.model import spec_of
from prspec.errors import SpecError


class Regressor(RegressorMixin, Estimator):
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

    @available_if(learns_in_pieces)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Go on from the last call with these rows. A rule takes one pass over them."""
        with self._all_or_nothing():
            return self._fit(X, y, sample_weight, resume=hasattr(self, "fitted_"), in_pieces=True)

    def _fit(self, X: Any, y: Any, weight: Any, *, resume: bool = False, **more: Any) -> Self:
        spec = self._current_spec() if resume else spec_of(self.spec)
        if spec.task != "regression":
            raise SpecError(f"`{spec.name}` is a {spec.task} spec: use prspec.Classifier")
        if lazy.is_dask(X) and "in_pieces" not in more:
            return self._train(spec, lazy.source(self, spec, X, y, weight)[0], resume=False, **more)
        X, y = inputs.features(self, X, reset=not resume), inputs.column(self, y)
        return self._train(spec, training.in_memory(X, y, (), weight), resume=resume, **more)

    def predict(self, X: Any) -> Any:
        return self._apply(training.decide, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        if lazy.is_dask(X):
            return lazy.score(self._for_a_task().predict, r2_score, X, y, sample_weight)
        return super().score(X, y, sample_weight)

    @property
    def coef_(self) -> Any:
        return self._linear_form()[0][0]

    @property
    def intercept_(self) -> float:
        return float(self._linear_form()[1][0])
