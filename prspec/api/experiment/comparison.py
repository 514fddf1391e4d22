"""Several specs, or one with several sets of constants, cross-validated on the same folds."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from prspec import training
from prspec.api.experiment.constants import for_fold
from prspec.api.experiment.metrics import Metric
from prspec.arrays import Integers
from prspec.data import Dataset, Encoder, Text
from prspec.data.encoded import Encoded
from prspec.data.source import Source
from prspec.errors import DataError, PrspecError, TrainingError
from prspec.language import Spec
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


def folds(dataset: Dataset, count: int, seed: int) -> Integers:
    """Each row's fold: shuffled, and with each class spread evenly."""
    if dataset.group is not None:
        return _folds_of_groups(dataset, dataset.group, count, seed)
    if not 2 <= count <= len(dataset):
        raise DataError(f"--cv must be from 2 to the number of rows ({len(dataset)}), not {count}")
    if len(dataset.classes) == 2 and (sizes := np.bincount(dataset.codes)).min() < 2:
        raise DataError(
            f"cannot cross-validate: `{dataset.classes[sizes.argmin()]}` has only one row, so one "
            "fold would train on a single class"
        )
    order = np.random.default_rng(seed).permutation(len(dataset))
    if not dataset.regression:
        order = order[np.argsort(dataset.codes[order], kind="stable")]
    fold = np.empty(len(dataset), np.int64)
    fold[order] = np.arange(len(dataset)) % count
    return fold


def _folds_of_groups(dataset: Dataset, group: Text, count: int, seed: int) -> Integers:
    """Large groups first, each goes whole to the fold that has the least of its classes."""
    if not 2 <= count <= (groups := len(group.values)):
        raise DataError(f"--cv must be from 2 to the number of groups ({groups}), not {count}")
    sizes = np.zeros((groups, len(dataset.classes) or 1))
    np.add.at(sizes, (group.codes, dataset.codes if dataset.classes else 0 * group.codes), 1)
    order = np.random.default_rng(seed).permutation(groups)
    order = order[np.argsort(-sizes.sum(axis=1)[order], kind="stable")]
    shares, filled = sizes / sizes.sum(axis=0), np.zeros((count, sizes.shape[1]))
    fold = np.empty(groups, np.int64)
    for turn, own in enumerate(order):
        fold[own] = turn if turn < count else (filled @ shares[own]).argmin()
        filled[fold[own]] += shares[own]
    return fold[group.codes]


def evaluate(
    candidates: Sequence[Candidate],
    dataset: Dataset,
    metric: Metric,
    count: int,
    standardize: bool,
    progress: Callable[[float], None],
) -> None:
    """Fill in the candidates' results. Each fold is encoded once, from its training rows."""
    fold, done = folds(dataset, count, candidates[0].options.seed), 0

    has_arrays = any(candidate.spec.arrays for candidate in candidates)
    whole = Encoder.fit(dataset.features) if has_arrays else None

    def tick(share: float) -> None:
        progress((done + share) / (count * len(candidates)))

    for number in range(count):
        rest = Encoded.for_training(dataset.take(fold != number), standardize)
        held = Encoded.for_scoring(dataset.take(fold == number), rest.encoder)
        for candidate in candidates:
            journal = candidate.options.checkpoint
            journal = journal and journal.within("fold", number, count)
            options = replace(candidate.options, progress=tick, checkpoint=journal)
            if whole:
                own = for_fold(candidate.spec, options.constants, whole, rest.encoder)
                options = replace(options, constants=own)
            try:
                if not candidate.error:
                    _run(candidate, options, rest.source, held.source, metric)
            except (TrainingError, DataError) as error:
                candidate.error = error
            done += 1


def _run(
    candidate: Candidate, options: Options, data: Source, test: Source, metric: Metric
) -> None:
    start = time.perf_counter()
    fitted = training.fit(candidate.spec, data, options)
    candidate.seconds.append(time.perf_counter() - start)
    candidate.scores.append(metric.over(fitted, test))
    candidate.converged += fitted.report.converged
    candidate.warnings = candidate.warnings or fitted.report.warnings


def best(candidates: Sequence[Candidate], metric: Metric) -> Candidate:
    """Ties go to the first. If none could be trained, the first one's error is raised."""
    if all(candidate.error for candidate in candidates):
        assert candidates[0].error
        raise candidates[0].error
    trained = [candidate for candidate in candidates if not candidate.error]
    return min(trained, key=lambda candidate: float(f"{metric.cost(candidate.mean):.12g}"))
