"""`prspec.Regressor`."""

from collections.abc import Mapping
from typing import Any, Self

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from prspec import training
from prspec.api.estimators.base import Estimator, learns_in_pieces
from prspec.api.model import spec_of
from prspec.errors import SpecError


class Regressor(RegressorMixin, Estimator):
    """Train the regression that a spec states. The parameters are as for `Classifier`."""

    def __init__(
        self,
        spec: Any = "least-squares",
        constants: Mapping[str, Any] | None = None,
        *,
        epochs: int | None = None,
        tol: float | None = None,
        order: str | None = None,
        batch_size: int | None = None,
        precision: str | None = None,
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
        self.holdout = holdout
        self.patience = patience
        self.cache_size = cache_size
        self.random_state = random_state
        self.n_jobs = n_jobs

    @available_if(learns_in_pieces)
    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, columns: Any = None, groups: Any = None
    ) -> Self:
        """Go on from the last call with these rows. A rule takes one pass over them."""
        with self._all_or_nothing():
            return self._fit(
                X,
                y,
                sample_weight,
                columns,
                groups=groups,
                resume=hasattr(self, "fitted_"),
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
        **more: Any,
    ) -> Self:
        spec = self._current_spec() if resume else spec_of(self.spec)
        if spec.task != "regression":
            raise SpecError(f"`{spec.name}` is a {spec.task} spec: use prspec.Classifier")
        whole = "in_pieces" not in more
        source, _ = self._source(spec, X, y, weight, columns, groups, resume=resume, whole=whole)
        return self._train(spec, source, resume=resume, **more)

    def predict(self, X: Any, *, columns: Any = None) -> Any:
        return self._apply(training.decide, X, columns)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, columns: Any = None, groups: Any = None
    ) -> float:
        """R², or its mean over several targets."""
        return self._score(r2_score, X, y, sample_weight, columns, groups)

    @property
    def coef_(self) -> Any:
        w = self._linear_form()[0]
        return w if self.fitted_.n_targets else w[0]

    @property
    def intercept_(self) -> Any:
        w0 = self._linear_form()[1]
        return w0 if self.fitted_.n_targets else float(w0[0])
