"""The steps of a run, recorded from the kernels that training uses."""

from typing import Any

from prspec.api.tracing.recorder import DEFAULT_STEPS, Recorder
from prspec.api.tracing.records import Step, Trajectory
from prspec.api.tracing.table import Trace
from prspec.errors import DataError

__all__ = ["DEFAULT_STEPS", "Recorder", "Step", "Trace", "Trajectory", "trace"]


def trace(
    spec: Any,
    X: Any,
    y: Any,
    *,
    steps: int | None = DEFAULT_STEPS,
    updates_only: bool = False,
    sample_weight: Any = None,
    initial_weights: Any = None,
    columns: Any = None,
    groups: Any = None,
    **parameters: Any,
) -> Trace:
    """Train as `Classifier(spec, **parameters).fit(X, y)` does, and record each step.

    The first `steps` are recorded (None for all), and the run then goes on to its end.
    `updates_only` leaves out the steps that changed nothing. Under `update: auto`, a step is one
    iteration of the solver. A regression spec takes the parameters of `Regressor`.
    """
    from prspec.api.estimators import Classifier, Regressor
    from prspec.api.model import spec_of

    loaded = spec_of(spec)
    recorder = Recorder(loaded, steps, updates_only=updates_only)
    estimator = Regressor(loaded) if loaded.task == "regression" else Classifier(loaded)
    for name in parameters.keys() - estimator.get_params().keys():
        raise DataError(f"`{name}` is not a parameter of prspec.{type(estimator).__name__}")
    estimator.set_params(**parameters)
    estimator._fit(
        X,
        y,
        sample_weight,
        columns,
        groups=groups,
        initial_weights=initial_weights,
        observer=recorder.observe,
    )
    labels = getattr(estimator, "classes_", ()) if loaded.has_classes else ()
    return recorder.finish(estimator.fitted_, [*map(str, labels)])
