"""Validate one kernel of a spec with class densities."""

import math
from collections.abc import Callable

import numpy as np

from prspec.errors import DataError
from prspec.kernels.module import DENSE, Kernels, Verdict
from prspec.language.density import DensitySpec
from prspec.verify.compare import Mismatch
from prspec.verify.density import checks
from prspec.verify.density.probes import Probe, probes
from prspec.verify.failures import nowhere_defined, wrong_code
from prspec.verify.reference.numbers import Undefined

_CHECKS: dict[str, tuple[str, Callable[..., float]]] = {
    "log_densities": ("the log density", checks.log_densities),
    "statistics": ("the sufficient statistics, and their merging", checks.statistics),
    "estimate": ("the estimator: the score vanishes, at a maximum", checks.estimate),
    "posterior": ("the posterior and the predictive, against prior × likelihood", checks.posterior),
    "log_likelihood": ("the log-likelihood and its gradient", checks.log_likelihood),
}
_OF_ONE_SAMPLE = ("log_densities", "log_likelihood")
_LEVELS, _SAFE_LEVEL = (10.0, 40.0, 200.0, 800.0), 4.0
#: Sums of raw squares would lose eight digits here.
_FAR_ORIGIN = 1e4


def kernels_to_check(kernels: Kernels, *, everything: bool) -> list[tuple[str, str]]:
    """Kernels see only dense float64 pieces, whatever the data's layout."""
    return [(name, DENSE) for name in _CHECKS if kernels.has(name)]


def check(kernels: Kernels, name: str, layout: str) -> Verdict:
    spec, (subject, run) = kernels.spec, _CHECKS[name]
    assert isinstance(spec, DensitySpec)
    errors: list[float] = []

    def holds(probe: Probe, *more: float) -> bool:
        """False where the formulas have no value."""
        try:
            with np.errstate(all="ignore"):
                errors.append(run(probe, *more))
        except (Undefined, np.linalg.LinAlgError, DataError):
            return False
        return True

    def insist(probe: Probe) -> bool:
        try:
            return holds(probe)
        except Mismatch as mismatch:
            raise wrong_code(spec, name, mismatch, probe.describe()) from None

    inside = [probe for probe in probes(kernels) if insist(probe)]
    if not inside:
        raise nowhere_defined(
            spec,
            f"`{name}`",
            "a wrong sign that puts a parameter outside its domain",
            "a matrix that is not positive definite",
        )
    limit, passed = math.inf, _SAFE_LEVEL
    if name not in _OF_ONE_SAMPLE:
        insist(inside[-1].moved(shift=_FAR_ORIGIN))
    for level in _LEVELS if name in _OF_ONE_SAMPLE else ():
        try:
            holds(inside[0], level / float(abs(inside[0].X).max()))
        except Mismatch:
            limit = passed
            break
        passed = level
    if spec.bayes and name == "log_densities":
        subject = "the log predictive density"
    return Verdict(subject, len(errors), max(errors), limit)
