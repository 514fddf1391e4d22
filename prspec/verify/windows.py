"""Probes of a spec with Parzen windows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.kernels import interface, windows
from prspec.kernels.module import DENSE, Kernels, Verdict
from prspec.kernels.pairwise import Pairwise
from prspec.language.neighbours import WindowSpec
from prspec.verify.compare import Probe, separately
from prspec.verify.harness import SPARSE, in_words, settings_of, validate
from prspec.verify.pairwise import REGIONS, TOTAL_WEIGHT, check_pair
from prspec.verify.reference.numbers import arithmetic


def kernels_to_check(kernels: Kernels, *, everything: bool) -> list[tuple[str, str]]:
    layouts = [DENSE, SPARSE] if everything else [DENSE]
    sums = filter(kernels.has, ("add_windows", windows.RADIAL))
    return [(windows.FUNCTION, layout) for layout in layouts] + [(name, DENSE) for name in sums]


def check(kernels: Kernels, name: str, layout: str) -> Verdict:
    spec = kernels.spec
    assert isinstance(spec, WindowSpec)
    if name == "add_windows":
        return validate(spec, name, "the sum of windows, in logarithms", [_sums(kernels)])
    if name == windows.RADIAL:
        return validate(spec, name, "the same sum over many samples", _radial_sums(kernels, spec))
    verdict = check_pair(kernels, spec.pair, layout)
    found = (windows.integral(kernels, spec.constants, TOTAL_WEIGHT, width) for width in (1, 2, 5))
    faults = [windows.integral_in_words(*integral) for integral in found if integral]
    if layout != DENSE or not faults:
        return verdict
    finding = next(filter(None, faults), "integrates to 1")
    return replace(verdict, subject=f"{verdict.subject}; the window {finding}")


def _sums(kernels: Kernels) -> Probe:
    mp, rng = arithmetic(extreme=False).mp, np.random.default_rng(0)
    levels = np.array([0, -40, 40, -800, 800, -1e6, 0])[:, None]
    logs, log_weights = levels + 5 * rng.normal(size=(7, 70)), rng.normal(size=70)
    logs[-1, :50] = -np.inf
    logs[4, :37] -= 300  # the total so far must be rescaled
    tops, totals = np.full(7, -np.inf), np.zeros(7)
    for part in (slice(37), slice(37, None)):
        kernels.get(interface.ADD_WINDOWS)(logs[:, part].copy(), log_weights[part], tops, totals)
    terms = (map(mp.fadd, row, log_weights) for row in logs)
    expected = [mp.log(mp.fsum(map(mp.exp, row))) for row in terms]
    with np.errstate(all="ignore"):
        return _of_logs(tops + np.log(totals), expected, {"the windows' logs": levels.ravel()})


def _radial_sums(kernels: Kernels, spec: WindowSpec) -> Iterator[Probe]:
    """Against plain sums of the window's blocks, which are validated themselves."""
    rng = np.random.default_rng(0)
    for (low, high), constants in zip(REGIONS, settings_of(spec), strict=True):
        # Blocks that leave one row over; equal samples, and a cluster far from the centre.
        U, weight = rng.uniform(low, high, (257, 5)), rng.uniform(0.5, 2, 257)
        U[:40] += 1e5
        X = np.vstack([U[:64] + rng.uniform(0, high / 9, (64, 5)), U[::4]])
        pairs = Pairwise(kernels, windows.FUNCTION, constants, TOTAL_WEIGHT, U)
        logs = pairs.matrix(X, np.arange(len(X)), pairs.rows) + np.log(weight)
        expected = np.logaddexp.reduce(logs, axis=1)
        found = windows.log_window_sums(kernels, pairs, X, [pairs.rows], weight, 1)[:, 0]
        yield _of_logs(found[expected < np.inf], expected[expected < np.inf], constants)


def _of_logs(found: Floats, expected: Iterable[Any], inputs: Mapping[str, Any]) -> Probe:
    sides = (separately("the log of sum", side) for side in (found, expected))
    return Probe(next(sides), next(sides), lambda: in_words(inputs), floor=1)
