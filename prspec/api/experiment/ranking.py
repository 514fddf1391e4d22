"""How well scores put each class's rows before the others, at every threshold."""

from functools import partial
from typing import NamedTuple

import numpy as np

from prspec import training
from prspec.arrays import Floats, Vector
from prspec.data.batch import Batch
from prspec.data.source import Source
from prspec.errors import DataError
from prspec.training import Fitted


class Curve(NamedTuple):
    """The weight of the positive and of the negative rows above each threshold, from 0 to all."""

    hits: Floats
    false_alarms: Floats

    @classmethod
    def of(cls, scores: Floats, positive: Vector, weight: Floats) -> "Curve":
        order = np.argsort(-scores)
        scores, positive, weight = scores[order], positive[order], weight[order]
        ends = np.append(scores[1:] != scores[:-1], True)
        return cls(*(np.append(0, np.cumsum(weight * s)[ends]) for s in (positive, ~positive)))

    @property
    def recall(self) -> Floats:
        return np.asarray(self.hits / self.hits[-1])

    @property
    def false_positive_rate(self) -> Floats:
        return np.asarray(self.false_alarms / self.false_alarms[-1])

    @property
    def precision(self) -> Floats:
        """From the second threshold on: no row is above the first."""
        return np.asarray(self.hits[1:] / (self.hits + self.false_alarms)[1:])

    def auc(self) -> float:
        return float(np.diff(self.false_positive_rate) @ (self.recall[1:] + self.recall[:-1]) / 2)

    def average_precision(self) -> float:
        return float(np.diff(self.recall) @ self.precision)


def positives(fitted: Fitted, target: Vector) -> dict[int, Vector]:
    """The rows of the second of two classes, or else those of each class or label."""
    if fitted.n_targets:
        return dict(enumerate(target.T > 0))
    return {c: target == c for c in range(fitted.n_classes == 2, fitted.n_classes)}


def curves(fitted: Fitted, source: Source, rows_at_once: int) -> dict[int, Curve]:
    """For each of the `positives` that some rows have and some lack. All scores are in memory."""
    rows = Batch.joined(source.fold(partial(_scored, fitted, source.n_jobs, rows_at_once)))
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight
    kept = weight > 0
    scores, weight = rows.X[kept], weight[kept]
    found = {
        c: Curve.of(scores[:, column], positive, weight)
        for column, (c, positive) in enumerate(positives(fitted, rows.target[kept]).items())
        if positive.any() and not positive.all()
    }
    if not found:
        raise DataError(
            "a ranking needs rows of two classes, and those to score have one. If they are a "
            "fold, use fewer folds"
        )
    return found


def _scored(fitted: Fitted, n_jobs: int | None, length: int, batch: Batch) -> list[Batch]:
    # Among many classes, scores may share a part that differs from one row to the next.
    relative = fitted.n_classes > 2 and training.has_probabilities(fitted.spec)
    score = partial(
        training.log_probabilities if relative else training.scores, fitted, n_jobs=n_jobs
    )
    return [
        Batch.of(
            some.given_to(score).reshape(len(some), -1), target=some.target, weight=some.weight
        )
        for some in batch.slices(length)
    ]
