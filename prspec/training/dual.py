"""Fitting and predicting for kernel machines."""

from collections.abc import Callable
from typing import Any

import numpy as np

from prspec.arrays import Floats, Matrix
from prspec.data.batch import Batch
from prspec.data.source import Source
from prspec.errors import DataError, RowError, SpecError
from prspec.kernels import threads
from prspec.kernels.pairwise import Pairwise
from prspec.kernels.pairwise.sums import Sums
from prspec.kernels.samples import as_matrix, check_finite
from prspec.language.dual import DualSpec
from prspec.language.primal import KernelSpec
from prspec.training import strategies
from prspec.training.build import kernels_of
from prspec.training.linear import products
from prspec.training.machines import Machines, MachineTrainer, remembered
from prspec.training.prototypes import rows_to_store, stored_rows
from prspec.training.records import Fitted, Options


def has_probabilities(spec: DualSpec) -> bool:
    return False


def learns_in_pieces(spec: DualSpec) -> bool:
    return False


def fit(spec: DualSpec, source: Source, options: Options, previous: Fitted | None) -> Fitted:
    check_options(spec, options, previous)
    data = source.whole()
    check_finite(data.X)
    constants, classes = spec.constants_with(options.constants), len(source.labels)
    strategy = (options.multiclass or spec.multiclass or "one-vs-one") if classes > 2 else None
    subproblems = strategies.subproblems(strategy, classes)

    def train(place: int, tick: Callable[[float], None]) -> Machines | None:
        problem = subproblems[left[place]]
        return remembered(
            options, lambda: trainer.train(left[place], *problem.targets(data), tick), left[place]
        )

    def progress(share: float) -> None:
        options.progress(1 - (1 - share) * len(left) / len(subproblems))

    with threads.one_blas_thread():
        trainer = MachineTrainer(spec, constants, data, options)
        machines = trainer.train_small(subproblems, data.target, classes)
        done = {place for some in machines for place in some.places.tolist()}
        left = [place for place in range(len(subproblems)) if place not in done]
        # Those that were solved together converged, so no message names them.
        unnamed, names = (
            [""] * len(machines),
            [subproblems[k].describe(source.labels) for k in left],
        )
        if left:
            at_once = trainer.share_threads(data, strategy)
            machines += filter(
                None, strategies.run_all(train, names, progress, at_once, named=classes > 2)
            )
    report = strategies.merged(
        [some.report for some in machines], unnamed + names, len(subproblems)
    )
    report.warnings[:0] = filter(None, [trainer.indefinite, trainer.narrow])
    weights, memory = _arrays(machines, data.X, several=strategy is not None)
    return Fitted(spec, constants, data.X.shape[1], strategy, weights, report, memory)


def check_options(spec: KernelSpec, options: Options, previous: Fitted | None) -> None:
    if previous or options.in_pieces:
        raise SpecError(f"`{spec.name}` is a kernel machine, which needs all the data at once")
    if options.multiclass == "kesler":
        raise DataError(f"Kesler's construction needs weights, and `{spec.name}` has a kernel")
    for name in ("holdout", "initial_weights"):
        if getattr(options, name) is not None:
            raise DataError(f"`{name}` does not apply to `{spec.name}`, which is a kernel machine")


def _arrays(
    machines: list[Machines], X: Matrix, *, several: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The weights and the memory. All the machines share one list of support vectors."""

    def joined(name: str) -> Any:
        return np.concatenate([getattr(some, name) for some in machines])

    rows, order, is_support = (
        joined("support"),
        joined("places").argsort(),
        np.zeros(X.shape[0], bool),
    )
    is_support[rows] = True
    support = is_support.nonzero()[0]
    alpha, z = (np.zeros((len(order), len(support)), kind) for kind in (np.float64, np.int8))
    places = joined("owners"), (is_support.cumsum() - 1)[rows]
    alpha[places], z[places] = joined("alpha"), joined("z")
    weights = {"alpha": alpha} | {
        name: np.concatenate([some.weights[name] for some in machines])[order]
        for name in machines[0].weights
    }
    memory = {"z": z} | {name: joined(name)[order] for name in ("margin", "kkt_residual")}
    if not several:
        weights, memory = ({k: v[0, ...] for k, v in each.items()} for each in (weights, memory))
    return weights, {"support": support, **memory, **rows_to_store(X[support], "vectors")}


def support_vectors(fitted: Fitted) -> Matrix:
    return stored_rows(fitted, "vectors", len(fitted.memory["support"]))


def coefficients(fitted: Fitted) -> Floats:
    """The factor of each support vector's kernel, with a row for each score."""
    if isinstance(fitted.spec, DualSpec):
        return np.atleast_2d(fitted.weights["alpha"] * fitted.memory["z"])
    return np.atleast_2d(fitted.weights["beta"])


def summary(fitted: Fitted) -> dict[str, Any]:
    """For many classes: the thinnest margin, and the largest residual."""
    memory = fitted.memory
    found = {"support_vectors": len(memory["support"]), "support": memory["support"]}
    if isinstance(fitted.spec, DualSpec):
        found["margin"] = float(memory["margin"].min())
        found["kkt_residual"] = float(memory["kkt_residual"].max())
    return found


def discriminants(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    """g, with a row for each two-class model."""
    return expansion(fitted, rows.X, n_jobs, fitted.weights["bias"])


def expansion(fitted: Fitted, X: Matrix, n_jobs: int | None, bias: Floats) -> Floats:
    """The scores of any kernel machine."""
    check_finite(X)
    with threads.one_blas_thread(), np.errstate(all="ignore"):
        if "w" in fitted.weights:
            w, w0 = (fitted.weights[name] for name in ("w", "w0"))
            g = products(X, w.reshape(-1, X.shape[1]), w0.reshape(-1), n_jobs)[0].T
        elif len(fitted.memory["support"]):
            g = fitted.prepared(_sums)(X, threads.thread_count(n_jobs) if X.shape[0] > 1 else 1)
            g += bias.reshape(-1, 1)
        else:
            g = bias.reshape(-1, 1).repeat(X.shape[0], axis=1)
    if not (finite := np.isfinite(g).all(axis=0)).all():
        raise RowError("the kernel has no finite value for row {row}", int(finite.argmin()))
    return g


def scores(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    g = discriminants(fitted, rows, n_jobs)
    return strategies.combined_scores(fitted.strategy, fitted.n_classes, g)


def predictions(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    raise SpecError(f"`{fitted.spec.name}` is a kernel machine, which gives no probabilities")


def _sums(fitted: Fitted) -> Sums:
    spec, vectors = fitted.spec, as_matrix(support_vectors(fitted))
    assert isinstance(spec, KernelSpec)
    given = spec.kernel.function, fitted.constants, fitted.total_weight, vectors
    return Sums(Pairwise(kernels_of(spec), *given), coefficients(fitted))


def linear_form(fitted: Fitted) -> tuple[Floats, Floats] | None:
    if "w" not in fitted.weights:
        return None
    return np.array(fitted.weights["w"], ndmin=2), np.array(fitted.weights["w0"], ndmin=1)
