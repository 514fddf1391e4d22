"""Several specs, or one with several sets of constants, cross-validated on the same folds."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise, zip_longest
from typing import NamedTuple

import numpy as np

from prspec import training
from prspec.api.experiment.constants import for_fold, name_in
from prspec.api.experiment.metrics import Metric
from prspec.arrays import Integers, Vector
from prspec.data import Dataset, Encoder, Text
from prspec.data.encoded import Encoded
from prspec.data.source import Source
from prspec.errors import DataError, PrspecError, TrainingError
from prspec.language import Spec, WeightedSpec
from prspec.language.model import COUPLED
from prspec.language.syntax import unparse
from prspec.training import Fitted, Options
from prspec.wording import quoted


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


def splits(
    dataset: Dataset, count: int, seed: int, order: str = "shuffled"
) -> Iterator[tuple[Vector, Vector]]:
    """For each fold, masks of the rows to train on and to score. A bad request fails at once."""
    if order not in ("shuffled", "time"):
        raise DataError(f"--folds is shuffled or time, not {quoted(order)}")
    if order == "time":
        rows = np.arange(len(dataset))
        return ((rows < a, (a <= rows) & (rows < b)) for a, b in pairwise(_cuts(dataset, count)))
    fold = folds(dataset, count, seed)
    return ((fold != number, fold == number) for number in range(count))


def _cuts(dataset: Dataset, count: int) -> Integers:
    """Where each of the last `count` blocks starts, and the end. No group lies across a cut."""
    allowed = rows = np.arange(len(dataset))
    if dataset.group is not None:
        last = np.zeros(len(dataset.group.values), np.int64)
        np.maximum.at(last, dataset.group.codes, rows)
        allowed = np.flatnonzero(np.maximum.accumulate(last[dataset.group.codes]) == rows)
    if not 2 <= count < len(allowed):
        if count >= 2 and dataset.group is not None:
            raise DataError(
                f"{count} folds in time need {count + 1} runs of rows that share no group, and "
                f"there are {len(allowed)}. Group by a period, or leave out --group."
            )
        raise DataError(f"--cv must be from 2 to {len(dataset) - 1} for folds in time, not {count}")
    return np.asarray(1 + allowed[::-1][:: len(allowed) // (count + 1)][count::-1])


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


class EncodedFold(NamedTuple):
    rest: Source
    held: Source
    #: Those of the whole table and of the rest, if a spec has array constants.
    encoders: tuple[Encoder, Encoder] | None

    def options(self, spec: Spec, given: Options) -> Options:
        if not self.encoders:
            return given
        return replace(given, constants=for_fold(spec, given.constants, *self.encoders))


def encoded_folds(
    dataset: Dataset, masks: Iterable[tuple[Vector, Vector]], standardize: bool, specs: list[Spec]
) -> Iterator[EncodedFold]:
    """Each is encoded once, from its training rows."""
    whole = Encoder.fit(dataset.features) if any(spec.arrays for spec in specs) else None
    for taught, scored in masks:
        rest = Encoded.for_training(dataset.take(taught), standardize)
        held = Encoded.for_scoring(dataset.take(scored), rest.encoder)
        yield EncodedFold(rest.source, held.source, (whole, rest.encoder) if whole else None)


def evaluate(
    candidates: Sequence[Candidate],
    dataset: Dataset,
    metric: Metric,
    count: int,
    standardize: bool,
    progress: Callable[[float], None],
    order: str = "shuffled",
) -> None:
    """Fill in the candidates' results. Those that differ only in one constant make a path."""
    over = _constant_to_follow(candidates)
    masks, done = splits(dataset, count, candidates[0].options.seed, order), 0
    lines: dict[str, list[Candidate]] = {}
    for place, candidate in enumerate(candidates):
        others = {**(candidate.options.constants or {}), str(over): None}.items()
        key = repr(
            [(name, np.asarray(value).tolist()) for name, value in others] if over else place
        )
        lines.setdefault(key, []).append(candidate)

    def tick(size: int, share: float) -> None:
        progress((done + size * share) / (count * len(candidates)))

    specs = [candidate.spec for candidate in candidates]
    for number, fold in enumerate(encoded_folds(dataset, masks, standardize, specs)):

        def options_of(candidate: Candidate, size: int) -> Options:
            journal = candidate.options.checkpoint
            journal = journal and journal.within("fold", number, count)  # noqa: B023
            own = replace(candidate.options, progress=partial(tick, size), checkpoint=journal)
            return fold.options(candidate.spec, own)  # noqa: B023

        for line in lines.values():
            alive = [candidate for candidate in line if not candidate.error]
            start = time.perf_counter()
            fits = _path(alive, fold.rest, options_of(line[0], len(line)), over) if over else []
            seconds = (time.perf_counter() - start) / len(line)
            for candidate, fitted in zip_longest(alive, fits):
                try:
                    start = time.perf_counter()
                    fitted = fitted or training.fit(
                        candidate.spec, fold.rest, options_of(candidate, 1)
                    )
                    candidate.seconds.append(seconds + time.perf_counter() - start)
                    candidate.scores.append(metric.over(fitted, fold.held))
                    candidate.converged += fitted.report.converged
                    candidate.warnings = candidate.warnings or fitted.report.warnings
                except (TrainingError, DataError) as error:
                    candidate.error = error
            done += len(line)


def _constant_to_follow(candidates: Sequence[Candidate]) -> str | None:
    spec = candidates[0].spec
    if len(candidates) < 2 or any(candidate.spec is not spec for candidate in candidates):
        return None
    from prspec.training.paths import best_to_follow

    points = [spec.constants_with(candidate.options.constants) for candidate in candidates]
    return best_to_follow(spec, {name: len({p[name] for p in points}) for name in spec.constants})


def _path(line: list[Candidate], data: Source, options: Options, over: str) -> list[Fitted]:
    """Empty if a warm start could change a result, or a fit fails: each is then run by itself."""
    from prspec.training.paths import Fits

    with suppress(TrainingError, DataError):
        if line and (fits := Fits(line[0].spec, data, options, over)).convex:
            return fits.at([c.spec.constants_with(c.options.constants)[over] for c in line])
    return []


def losses_differ(candidates: Sequence[Candidate]) -> bool:
    """In their formulas, or in constants that those read. A penalty is no part of a loss."""
    losses = set()
    for spec, options in ((candidate.spec, candidate.options) for candidate in candidates):
        assert isinstance(spec, WeightedSpec)
        read = spec.needed_for("loss", ["g"]) | spec.needed_for(COUPLED, ["g"])
        formulas = [unparse(formula.body) for formula in spec.criterion if formula.name in read]
        given = (options.constants or {}).items()
        losses.add(repr((formulas, [(k, v) for k, v in given if name_in(k) in read])))
    return len(losses) > 1


def best(candidates: Sequence[Candidate], metric: Metric) -> Candidate:
    """Ties go to the first. If none could be trained, the first one's error is raised."""
    if all(candidate.error for candidate in candidates):
        assert candidates[0].error
        raise candidates[0].error
    trained = [candidate for candidate in candidates if not candidate.error]
    return min(trained, key=lambda candidate: float(f"{metric.cost(candidate.mean):.12g}"))
