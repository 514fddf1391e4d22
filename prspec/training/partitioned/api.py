"""Fit and score on blocks, for the families whose training is a sum over samples."""

import importlib
import math
from functools import partial
from typing import Any

import numpy as np

from prspec import training
from prspec.arrays import Floats
from prspec.data.batch import Batch
from prspec.data.source import Source
from prspec.errors import DataError
from prspec.language import Spec
from prspec.training import Fitted, Options
from prspec.training.api import fit_by
from prspec.training.partitioned.survey import Survey

_FAMILIES = ("weighted", "density")
#: Scores for all classes, or for all pairs of them, can take more room than the rows themselves.
_SCORES_AT_ONCE = 1 << 22


def is_supported(spec: Spec) -> bool:
    return spec.family in _FAMILIES


def check_supported(spec: Spec) -> None:
    if not is_supported(spec):
        raise DataError(
            f"`{spec.name}` compares samples with one another, so training it needs them all in "
            "one memory: it can be neither streamed nor distributed. Train it on a sample, or "
            "use a spec with weights or a parametric density. Its predictions do stream."
        )


def fit(spec: Spec, parts: Source, options: Options) -> Fitted:
    """`training.fit` for blocks."""
    check_supported(spec)
    survey = Survey.of(spec, parts, options.class_weight)
    family = importlib.import_module(f"prspec.training.partitioned.{spec.family}")
    mass = survey.mass if parts.labels else np.empty(0)
    if options.checkpoint:
        options.checkpoint.checkpoint.begin(spec, options, parts.fingerprint)
    train = partial(family.fit, spec, survey, options)
    return fit_by(train, spec, options, parts.labels, mass, float(survey.mass.sum()))


def score(fitted: Fitted, parts: Source) -> float:
    """The accuracy, or for regression the root mean squared error."""
    total, count = parts.fold(partial(_scored, fitted, parts.n_jobs))
    return float(total / count if fitted.n_classes else math.sqrt(total / count))


def rows_at_once(fitted: Fitted) -> int:
    """So many can be predicted in little memory."""
    scores = fitted.n_classes ** (1 if fitted.strategy in (None, "one-vs-rest") else 2)
    return max(1, _SCORES_AT_ONCE // (scores + fitted.n_features))


def _scored(fitted: Fitted, n_jobs: int | None, block: Batch) -> Floats:
    total: Any = 0.0
    length = rows_at_once(fitted)
    for rows in (slice(k, k + length) for k in range(0, len(block.target), length)):
        decided = block.take(rows).given_to(lambda some: training.decide(fitted, some.X, n_jobs))
        target = block.target[rows]
        total += np.sum(decided == target if fitted.n_classes else (decided - target) ** 2)
    return np.array([total, len(block.target)])
