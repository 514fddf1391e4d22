"""Validate the kernels of a spec with Parzen windows."""

from dataclasses import replace

import numpy as np

from prspec.arrays import Floats
from prspec.kernels import windows
from prspec.kernels.module import DENSE, Kernels, Verdict
from prspec.kernels.pairwise import Pairwise
from prspec.language.neighbours import WindowSpec
from prspec.verify import SPARSE
from prspec.verify.compare import TOLERANCE
from prspec.verify.failures import wrong_code
from prspec.verify.pairwise import PROBE_MASS, REGIONS, check_pair, varied_constants
from prspec.verify.reference.numbers import arithmetic


def kernels_to_check(kernels: Kernels, *, everything: bool) -> list[tuple[str, str]]:
    layouts = [DENSE, SPARSE] if everything else [DENSE]
    sums = filter(kernels.has, ("add_windows", windows.RADIAL))
    return [(windows.FUNCTION, layout) for layout in layouts] + [(name, DENSE) for name in sums]


def check(kernels: Kernels, name: str, layout: str) -> Verdict:
    spec = kernels.spec
    assert isinstance(spec, WindowSpec)
    if name == "add_windows":
        return _check_sums(kernels)
    if name == windows.RADIAL:
        return _check_radial_sums(kernels, spec)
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
    logs[4, :37] -= 300  # the total so far must be rescaled
    tops, totals = np.full(7, -np.inf), np.zeros(7)
    for part in (slice(37), slice(37, None)):
        kernels.get("add_windows")(logs[:, part].copy(), log_weights[part], tops, totals)
    terms = (map(mp.fadd, row, log_weights) for row in logs)
    expected = np.array([float(mp.log(mp.fsum(map(mp.exp, row)))) for row in terms])
    with np.errstate(all="ignore"):
        error = _error(kernels, "add_windows", tops + np.log(totals), expected)
    return Verdict("the sum of windows, in logarithms", len(logs), error)


def _check_radial_sums(kernels: Kernels, spec: WindowSpec) -> Verdict:
    """Against plain sums of the window's blocks, which are validated themselves."""
    rng, errors = np.random.default_rng(0), []
    for (low, high), constants in zip(REGIONS, varied_constants(spec), strict=True):
        # Blocks that leave one row over; equal samples, and a cluster far from the centre.
        U, weight = rng.uniform(low, high, (257, 5)), rng.uniform(0.5, 2, 257)
        U[:40] += 1e5
        X = np.vstack([U[:64] + rng.uniform(0, high / 9, (64, 5)), U[::4]])
        pairs = Pairwise(kernels, windows.FUNCTION, constants, PROBE_MASS, U)
        with np.errstate(all="ignore"):
            logs = pairs.matrix(X, np.arange(len(X)), pairs.rows) + np.log(weight)
            expected = np.logaddexp.reduce(logs, axis=1)
        found = windows.log_window_sums(kernels, pairs, X, [pairs.rows], weight, 1)[:, 0]
        known = expected < np.inf
        errors.append(_error(kernels, windows.RADIAL, found[known], expected[known]))
    return Verdict("the same sum over many samples", len(errors), max(errors))


def _error(kernels: Kernels, name: str, found: Floats, expected: Floats) -> float:
    with np.errstate(all="ignore"):
        gaps = abs(found - expected) / np.maximum(1, abs(expected))
    error = float(np.where(found == expected, 0, gaps).max(initial=0))
    if not error <= TOLERANCE:
        raise wrong_code(
            kernels.spec, name, f"the sum of the windows has the relative error {error:.1e}"
        )
    return error
