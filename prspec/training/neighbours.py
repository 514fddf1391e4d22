"""Nearest neighbours: keep the samples, and let the nearest vote."""

import math

import numpy as np

from prspec.arrays import Floats
from prspec.data.batch import Batch
from prspec.data.source import Source
from prspec.errors import DataError, RowError
from prspec.kernels import interface, threads
from prspec.kernels.neighbours import Search
from prspec.kernels.neighbours.heaps import tally
from prspec.kernels.samples import check_finite
from prspec.language import Spec
from prspec.language.evaluation import evaluate
from prspec.language.neighbours import NeighbourSpec
from prspec.language.syntax import names_in, unparse
from prspec.training import prototypes
from prspec.training.build import kernels_of
from prspec.training.records import Fitted, Options

_ROUNDING = 1e-12


def has_probabilities(spec: Spec) -> bool:
    return True


def learns_in_pieces(spec: Spec) -> bool:
    return True


def linear_form(fitted: Fitted) -> None:
    return None


def _voters(fitted: Fitted) -> int:
    """k. A formula of the data's size, such as sqrt(n), is rounded up."""
    spec, sizes = fitted.spec, {"n": fitted.total_weight, "d": fitted.n_features}
    assert isinstance(spec, NeighbourSpec)
    k = float(evaluate(spec.neighbours, fitted.constants | sizes))
    if names_in(spec.neighbours) & sizes.keys() and math.isfinite(k):
        k = math.ceil(k * (1 - _ROUNDING))
    if not (1 <= k < math.inf and k == int(k)):
        raise DataError(
            f"the number of neighbours, `{unparse(spec.neighbours)}`, must be whole and at "
            f"least 1, not {k:g}"
        )
    return int(k)


def _check_enough(k: int, weight: Floats) -> None:
    if (n := weight.sum()) < k * (1 - _ROUNDING):
        have = f"there are only {n:g} samples (n_samples = {n:g})"
        if (weight != 1).any():
            have = f"the sample weights, which count as repeats, add up to only {n:g}"
        raise DataError(f"{k} neighbours are to vote, but {have}")


def fit(spec: NeighbourSpec, source: Source, options: Options, previous: Fitted | None) -> Fitted:
    fitted, _ = prototypes.fit(spec, source, options, previous)
    k = _voters(fitted)
    if not options.in_pieces:
        _check_enough(k, fitted.memory["weight"])
    return fitted


def _search(fitted: Fitted) -> tuple[Search, Batch, int]:
    kernels, kept = kernels_of(fitted.spec), prototypes.kept_by(fitted)
    weight = kept.columns["weight"]
    k = _voters(fitted)
    _check_enough(k, weight)
    # Even the lightest samples reach the weight k with this many.
    count = k
    if (weight != 1).any():
        count = int(np.searchsorted(np.sort(weight).cumsum(), k * (1 - _ROUNDING / 2))) + 1
    return Search(kernels, fitted.constants, fitted.total_weight, kept.X, count), kept, k


def scores(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    """Each class's share of the votes."""
    check_finite(X := rows.X)
    kernels, (search, kept, k) = kernels_of(fitted.spec), fitted.prepared(_search)
    weight = kept.columns["weight"]
    log_votes = kernels.get(interface.LOG_VOTES)
    shares, workers = np.zeros((X.shape[0], fitted.n_classes)), threads.thread_count(n_jobs)
    limit = kernels.limit(interface.LOG_VOTES)

    def fill(piece: slice) -> None:
        distances, rows = search.nearest(X, piece)
        votes, weights = np.empty(distances.shape), weight[rows]
        log_votes(distances.ravel(), search.pairs.constants, votes.reshape(-1))
        if not distances.max() < limit or math.isnan(votes.max()):
            check_voters(piece, distances, votes, weights)
        tally(votes, kept.target[rows], weights, float(k), shares[piece])

    def check_voters(piece: slice, distances: Floats, votes: Floats, weights: Floats) -> None:
        voting = weights.cumsum(axis=1) - weights < k * (1 - _ROUNDING)
        for fault, what in (
            (~(distances < np.inf), f"fewer than {k} samples at a finite distance from"),
            (distances > limit, f"accurate votes only up to the distance {limit:g}, too near for"),
            (np.isnan(votes), "a vote that is negative or has no value, for"),
        ):
            if (faulty := (fault & voting).any(axis=1)).any():
                row = piece.start + int(faulty.argmax())
                raise RowError(f"the spec's formulas give {what} row {{row}}", row)

    with threads.one_blas_thread():
        list(threads.in_order(fill, search.pieces(X.shape[0], workers), workers))
    return shares


def predictions(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(scores(fitted, rows, n_jobs))
