"""Validate the kernels of a spec with Parzen windows."""

from dataclasses import replace

import numpy as np

from prspec.errors import ValidationError
from prspec.reference.numbers import arithmetic
from prspec.runtime import windows
from prspec.runtime.kernels import DENSE, Kernels, Verdict
from prspec.spec.neighbours import WindowSpec
from prspec.validate.compare import TOLERANCE
from prspec.validate.pairwise import PROBE_MASS, SPARSE, check_pair


def kernels_to_check(kernels: Kernels, *, everything: bool) -> list[tuple[str, str]]:
    layouts = [DENSE, SPARSE] if everything else [DENSE]
    return [*((windows.FUNCTION, layout) for layout in layouts), ("add_windows", DENSE)]


def check(kernels: Kernels, name: str, layout: str) -> Verdict:
    spec = kernels.spec
    assert isinstance(spec, WindowSpec)
    if name == "add_windows":
        return _check_sums(kernels)
    verdict = check_pair(kernels, spec.pair, layout)
    found = (windows.integral(kernels, spec.constants, PROBE_MASS, width) for width in (1, 2, 5))
    faults = [windows.integral_in_words(*integral) for integral in found if integral]
    if layout != DENSE or not faults:
        return verdict
    finding = next(filter(None, faults), "integrates to 1")
    return replace(verdict, subject=f"{verdict.subject}; the window {finding}")


def _check_sums(kernels: Kernels) -> Verdict:
    mp, rng = arithmetic(extreme=False).mp, np.random.default_rng(0)
    levels = np.array([0, -40, 40, -800, 800, -1e6, 0])[:, None]
    logs, log_weights = levels + 5 * rng.normal(size=(7, 70)), rng.normal(size=70)
    logs[-1, :50] = -np.inf
    tops, totals = np.full(7, -np.inf), np.zeros(7)
    for part in (slice(37), slice(37, None)):
        kernels.get("add_windows")(logs[:, part].copy(), log_weights[part], tops, totals)
    terms = (map(mp.fadd, row, log_weights) for row in logs)
    expected = np.array([float(mp.log(mp.fsum(map(mp.exp, row)))) for row in terms])
    with np.errstate(all="ignore"):
        error = float(abs((tops + np.log(totals)) / expected - 1).max())
    if not error <= TOLERANCE:
        raise ValidationError(
            f"the code for `{kernels.spec.name}` does not match its formulas.\n"
            f"  `add_windows` does not give the sum of the windows (relative error {error:.1e})."
        )
    return Verdict("the sum of windows, in logarithms", len(logs), error)
