"""Several specs, or one with several sets of constants, cross-validated on the same folds."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from prspec import training
from prspec.data import Dataset, Encoder
from prspec.errors import DataError, PrspecError, TrainingError
from prspec.experiment import folds, training_data
from prspec.metrics import Metric
from prspec.spec import Spec
from prspec.training import Options


@dataclass
class Candidate:
    """What to train, and then how it did in each fold."""

    spec: Spec
    options: Options
    scores: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    converged: int = 0
    warnings: list[str] = field(default_factory=list)
    #: What ended its runs. The other candidates go on.
    error: PrspecError | None = None

    @property
    def mean(self) -> float:
        return math.nan if self.error else float(np.mean(self.scores))

    @property
    def spread(self) -> float:
        return float(np.std(self.scores)) if math.isfinite(self.mean) else math.nan

    @property
    def typical_seconds(self) -> float:
        """Of one fit. The first does not count, since it loads or compiles the kernels."""
        return math.nan if self.error else float(np.median(self.seconds[1:]))


def evaluate(
    candidates: Sequence[Candidate],
    dataset: Dataset,
    metric: Metric,
    count: int,
    *,
    seed: int,
    standardize: bool,
    progress: Callable[[float], None] = lambda share: None,
) -> None:
    """Fill in the candidates' results. Each fold is encoded once, from its training rows."""
    fold, done = folds(dataset, count, seed), 0

    def tick(share: float) -> None:
        progress((done + share) / (count * len(candidates)))

    for number in range(count):
        rest, held = dataset.take(fold != number), dataset.take(fold == number)
        encoder = Encoder.fit(rest.features, standardize=standardize)
        data, test = training_data(encoder, rest), training_data(encoder, held)
        for candidate in candidates:
            try:
                if not candidate.error:
                    _run(candidate, data, test, metric, tick)
            except (TrainingError, DataError) as error:
                candidate.error = error
            done += 1


def _run(
    candidate: Candidate,
    data: training.Data,
    test: training.Data,
    metric: Metric,
    tick: Callable[[float], None],
) -> None:
    start = time.perf_counter()
    fitted = training.fit(candidate.spec, data, replace(candidate.options, progress=tick))
    candidate.seconds.append(time.perf_counter() - start)
    candidate.scores.append(metric.of(fitted, test.X, test.target))
    candidate.converged += fitted.report.converged
    candidate.warnings = candidate.warnings or fitted.report.warnings


def best(candidates: Sequence[Candidate], metric: Metric) -> Candidate:
    """Ties go to the first. If none could be trained, the first one's error is raised."""
    if all(candidate.error for candidate in candidates):
        assert candidates[0].error
        raise candidates[0].error
    trained = [candidate for candidate in candidates if not candidate.error]
    return min(trained, key=lambda candidate: float(f"{metric.cost(candidate.mean):.12g}"))
