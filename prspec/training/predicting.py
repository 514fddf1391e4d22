"""What a fitted model of any family says about new rows, with its priors and costs."""

from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.errors import SpecError
from prspec.language import Spec
from prspec.language.density import DensitySpec
from prspec.training.bayes_rule import normalised
from prspec.training.families import Discriminative, Generative, family_of
from prspec.training.inputs import rows_for
from prspec.training.records import Fitted


def has_densities(spec: Spec) -> bool:
    return isinstance(family_of(spec), Generative)


def has_probabilities(spec: Spec) -> bool:
    return family_of(spec).has_probabilities(spec)


def learns_in_pieces(spec: Spec) -> bool:
    return family_of(spec).learns_in_pieces(spec)


def linear_form(fitted: Fitted) -> tuple[Floats, Floats] | None:
    """w and w0, with a row for each score, if g is w·x + w0."""
    return family_of(fitted.spec).linear_form(fitted)


def need_probabilities(spec: Spec, purpose: str) -> None:
    if not has_probabilities(spec):
        raise SpecError(
            f"{purpose} needs probabilities, and `{spec.name}` gives none. "
            "State one under `predict`, as in `probability: sigmoid(g)`."
        )


def scores(fitted: Fitted, X: Any, n_jobs: int | None = None) -> Floats:
    """One value a row for regression and two classes, else a column for each class.

    The sign, or the largest, is the most probable class. So they are g only where g decides: with
    `priors`, or a link such as cloglog, they are the log posteriors or the log odds.
    """
    if fitted.priors is None:
        g = family_of(fitted.spec).scores(fitted, rows_for(fitted, X), n_jobs)
    else:
        g = log_probabilities(fitted, X, n_jobs)
    return g[:, 1] - g[:, 0] if g.ndim == 2 and fitted.n_classes == 2 else g


def discriminants(fitted: Fitted, X: Any, n_jobs: int | None = None) -> Floats:
    """The spec's own g, with a column for each binary subproblem or class."""
    family = family_of(fitted.spec)
    assert isinstance(family, Discriminative)
    return family.discriminants(fitted, rows_for(fitted, X), n_jobs).T


def log_probabilities(fitted: Fitted, X: Any, n_jobs: int | None = None) -> Floats:
    need_probabilities(fitted.spec, "this")
    logs = family_of(fitted.spec).predictions(fitted, rows_for(fitted, X), n_jobs)
    shift = prior_shift(fitted)
    return logs if shift is None else normalised(logs + shift)


def prior_shift(fitted: Fitted) -> Floats | None:
    """Bayes' rule: training took the classes' frequencies as their priors."""
    if fitted.priors is None:
        return None
    seen = fitted.class_totals > 0
    with np.errstate(divide="ignore"):
        shift: Floats = np.log(fitted.priors * seen / np.where(seen, fitted.class_totals, 1))
    return shift


def class_log_densities(fitted: Fitted, X: Any, n_jobs: int | None = None) -> Floats:
    """log p(x | class), with a column for each class."""
    family = family_of(fitted.spec)
    assert isinstance(family, Generative)
    return family.class_log_densities(fitted, rows_for(fitted, X), n_jobs)


def log_density(fitted: Fitted, X: Any, n_jobs: int | None = None) -> Floats:
    """log p(x): the class densities, mixed by the priors."""
    logs, totals = class_log_densities(fitted, X, n_jobs), fitted.class_totals
    shares = totals if fitted.priors is None else fitted.priors * (totals > 0)
    with np.errstate(divide="ignore"):
        result: Floats = np.logaddexp.reduce(logs + np.log(shares / shares.sum()), axis=1)
    return result


def decide(fitted: Fitted, X: Any, n_jobs: int | None = None) -> Any:
    """Each row's class as an index, its value or values for regression, or its 0/1 labels."""
    if fitted.spec.task == "regression":
        return family_of(fitted.spec).predictions(fitted, rows_for(fitted, X), n_jobs)
    if fitted.spec.task == "multilabel":
        return (scores(fitted, X, n_jobs) > 0).astype(np.int64)
    if fitted.costs is not None:
        return (np.exp(log_probabilities(fitted, X, n_jobs)) @ fitted.costs).argmin(axis=1)
    if isinstance(fitted.spec, DensitySpec) and fitted.priors is None and fitted.n_classes > 2:
        from prspec.training.density import relative_scores

        return relative_scores(fitted, rows_for(fitted, X), n_jobs).argmax(axis=1)
    g = scores(fitted, X, n_jobs)
    return (g > 0).astype(np.int64) if g.ndim == 1 else g.argmax(axis=1)
