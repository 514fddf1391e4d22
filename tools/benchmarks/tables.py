"""Random tables of any shape and form, and peers' solvers set to a given quality."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks.harness import Peer

#: A peer's criterion may be this much above ours, relatively: ten times our own `tol`.
EQUAL = 1e-5
_TOLERANCES = 10.0 ** -np.arange(2, 11)


@dataclass(frozen=True)
class Table:
    rows: int
    columns: int
    classes: int
    #: "dense", "float32", "frame" or "sparse".
    form: str
    seed: int = 0

    def __str__(self) -> str:
        return f"{self.rows:,} × {self.columns:,} {self.form}"

    @property
    def stored(self) -> int:
        """The values in a row."""
        return min(max(self.columns // 10, 2), 100) if self.form == "sparse" else self.columns

    @cached_property
    def values(self) -> Any:
        """Neighbouring columns are correlated. Sparse rows are tf-idf, by Zipf's law."""
        rng = np.random.default_rng([self.seed, 0])
        if self.form == "sparse":
            odds = 1 / (np.arange(self.columns) + 10)
            words = rng.choice(self.columns, self.stored * self.rows, p=odds / odds.sum())
            places = np.arange(self.rows).repeat(self.stored), words
            shape, places = (self.rows, self.columns), np.array(places, np.int32)
            counts = sparse.csr_matrix((np.ones(len(words)), places), shape)
            return TfidfTransformer().fit_transform(counts)
        X = rng.standard_normal((self.rows, self.columns), np.float32)
        X[:, 1:] += np.float32(rng.uniform(0, 1)) * X[:, :-1]
        return X if self.form == "float32" else X.astype(np.float64)

    @cached_property
    def X(self) -> Any:
        """As it is given to each contestant."""
        if self.form != "frame":
            return self.values
        import pandas as pd

        return pd.DataFrame(self.values).add_prefix("x")

    def first(self, count: int) -> Any:
        return self.X.iloc[:count] if self.form == "frame" else self.X[:count]

    def _scores(self, count: int) -> Any:
        rng = np.random.default_rng([self.seed, 1])
        scores = self.values @ rng.standard_normal((self.columns, count))
        return (scores - scores.mean(axis=0)) / scores.std()

    @cached_property
    def labels(self) -> Any:
        noise = np.random.default_rng([self.seed, 2]).gumbel(size=(self.rows, self.classes))
        labels = (2 * self._scores(self.classes) + noise).argmax(axis=1)
        labels[: 2 * self.classes] = np.arange(2 * self.classes) // 2
        return labels

    @cached_property
    def target(self) -> Any:
        return self._scores(1)[:, 0] + np.random.default_rng([self.seed, 3]).normal(size=self.rows)


@contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    def stop(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def at_equal_quality(
    solvers: dict[str, Callable[[float], Any]], quality: Callable[[Any], float], ours: float
) -> dict[str, Peer]:
    """The solvers that may be fastest, each with the loosest `tol` at which it is as good as ours.

    If none gets there, the one that came nearest stands, though its result is worse.
    """
    found, fastest = {}, math.inf
    nearest: tuple[float, dict[str, Peer]] = math.inf, {}
    for name, solver in solvers.items():
        for tol in _TOLERANCES.tolist():
            start = time.perf_counter()
            try:
                with _deadline(min(2 * fastest + 0.05, 60)):
                    result = solver(tol)
            except (TimeoutError, ImportError):
                break
            seconds, value = time.perf_counter() - start, quality(result)
            if value <= ours + EQUAL * abs(ours):
                found[name], fastest = (seconds, Peer(partial(solver, tol))), min(fastest, seconds)
                break
            if value < nearest[0] * (1 - EQUAL):
                nearest = value, {name: Peer(partial(solver, tol))}
            if seconds > min(fastest, 5):
                break
    return {name: peer for name, (took, peer) in found.items() if took < 2 * fastest} or nearest[1]
