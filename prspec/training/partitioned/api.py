"""Fit and score on blocks, for the families whose training is a sum over samples."""

import importlib
from functools import partial

import numpy as np

from prspec.data.source import Source
from prspec.errors import DataError
from prspec.language import Spec
from prspec.training import Fitted, Options
from prspec.training.api import fit_by
from prspec.training.partitioned.survey import Survey

_FAMILIES = ("weighted", "density")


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
