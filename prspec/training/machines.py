"""The kernel of a training set, and training one two-class machine from its dual."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from prspec.arrays import Floats, Rows
from prspec.data.batch import Batch
from prspec.errors import DataError, TrainingError
from prspec.kernels import advice, interface, threads
from prspec.kernels.pairwise import Pairwise, mercer
from prspec.kernels.samples import Samples
from prspec.language.dual import DualSpec
from prspec.language.primal import KernelSpec
from prspec.language.schema import Strategy
from prspec.solvers.dual import isolation, linear, working_sets
from prspec.solvers.dual.features import Features
from prspec.solvers.dual.gram import Gram, HeldGram
from prspec.solvers.dual.iterate import Iterate
from prspec.solvers.dual.program import Unbounded
from prspec.solvers.dual.progress import GapProgress
from prspec.solvers.dual.stated import StatedDual
from prspec.solvers.outcome import Outcome, Status
from prspec.training.build import kernels_of
from prspec.training.records import Options, Report

#: Megabytes of kernel values kept while training, unless `cache_size` says otherwise.
_CACHE_SIZE = 200
#: What a kernel value costs beside its features, and the cost of a Gram matrix below which a
#: machine is mostly Python: threads would only pass its lock back and forth.
_VALUE_COST, _THREADED_WORK = 50, 1e8
#: The training samples on which Mercer's condition is tested.
_MERCER_ROWS = 64
#: In fewer epochs, a duality gap may stay wide and then close at once.
_SHORT_RUN = 100
_TOO_NARROW = (
    "The kernel is too narrow for these features: it is nearly 0 between most samples and all the "
    "others. The model only memorises the training set, and will give most new samples one score."
)
STANDARDISE = "Use --standardize (a StandardScaler in Python)"


@dataclass
class Machine:
    """One two-class model."""

    #: The rows of X that are support vectors, with each one's alpha and z.
    support: Rows
    alpha: Floats
    z: Floats
    #: `bias`, and for a linear kernel, `w` and `w0`.
    weights: dict[str, Any]
    margin: float
    kkt_residual: float
    report: Report


class TrainingKernel:
    """What the models of one fit share: the kernel's values, and what is wrong with it."""

    def __init__(
        self, spec: KernelSpec, constants: dict[str, float], data: Batch, options: Options
    ) -> None:
        self._name, self._X, self._options = spec.name, data.X, options
        self._kernels, samples = kernels_of(spec), Samples.of(data.X, (), data.weight)
        function = spec.kernel.function
        self.pairs = Pairwise(
            self._kernels, function, constants, samples.total_weight, data.X, samples.rows
        )
        self._line = _line_of(spec, self.pairs.constants)
        self.threads = threads.thread_count(options.n_jobs)
        self.cache = int(1e6 * (_CACHE_SIZE if options.cache_size is None else options.cache_size))
        self.indefinite = self._test_mercer(samples.rows)
        self._samples, self.narrow = samples, ""
        if not self._line and isolation.is_typical(self.pairs, samples.rows):
            sizes = advice.feature_sizes(samples)
            remedy = "Widen the kernel."
            if sizes and sizes[1] > 1:
                remedy = f"{STANDARDISE}, and widen the kernel if this persists."
            self.narrow = f"{_TOO_NARROW} {remedy}"

    def share_threads(self, data: Batch, strategy: Strategy | None) -> int:
        """Set the threads of each model, and return how many models to train at once."""
        rows = len(data)
        if strategy == "one-vs-one":
            rows = int(np.sort(np.bincount(data.target))[-2:].sum())
        if rows**2 * (_VALUE_COST + data.X.size / data.X.shape[0]) < _THREADED_WORK:
            self.threads = 1
        # A large problem has the threads and the whole cache to itself.
        return self.threads if rows <= working_sets.WHOLE else 1

    def _test_mercer(self, rows: Rows) -> str:
        """`build` could test only the default constants, and no real data."""
        rows = rows[:: -(-len(rows) // _MERCER_ROWS)]
        Gram(self.pairs, rows, 1, lambda: None).block(np.arange(len(rows)))  # refuses NaN
        gram = self.pairs.matrix(self._X, rows, rows)
        if pair := mercer.asymmetric_pair(gram):
            raise DataError(
                f"the kernel of `{self._name}` is not symmetric: for rows {rows[pair[0]]} and "
                f"{rows[pair[1]]} (counted from 0) it is {gram[pair]:.6g} one way and "
                f"{gram[pair[::-1]]:.6g} the other"
            )
        if not (found := mercer.negative_eigenvalue(gram)):
            return ""
        return (
            f"The kernel is indefinite on these data: the Gram matrix of {len(rows)} samples has "
            f"the negative eigenvalue {found[0]:.3g} (the largest is {found[1]:.3g}). The solution "
            "may be only a local optimum."
        )


class MachineTrainer(TrainingKernel):
    """Trains the binary machines of a stated dual."""

    def __init__(
        self, spec: DualSpec, constants: dict[str, float], data: Batch, options: Options
    ) -> None:
        super().__init__(spec, constants, data, options)
        self._spec = spec

    def train(self, z: Floats, weight: Floats | None, tick: Callable[[float], None]) -> Machine:
        samples, limits = Samples.of(self._X, z, weight), self._options.limits(self._spec.update)
        rows, z = samples.rows, z[samples.rows]
        constants = self.pairs.constants.copy()
        constants[-2] = samples.total_weight
        dual = StatedDual(self._kernels, constants, z, samples.weights_of(rows))
        progress = GapProgress(limits.epochs, limits.tol, tick)
        if not len(rows) or z.min() == z.max():
            return self._walkover(z)
        try:
            point, weights = self._solve(dual, rows, progress)
        except Unbounded:
            raise TrainingError(self._why_unbounded()) from None
        beta, squared_norm = point.beta, float(point.beta @ point.f)
        half_width = float(np.ptp(dual.program.target)) / 2
        support = np.flatnonzero(beta)
        residual = dual.kkt_residual(beta, point.f, point.kkt.bias)
        return Machine(
            rows[support],
            (z * beta)[support],
            z[support],
            weights,
            half_width / math.sqrt(squared_norm) if squared_norm > 0 else math.inf,
            residual,
            self._report(dual, point, progress.outcome(point), residual),
        )

    def _walkover(self, z: Floats) -> Machine:
        """A class with no sample of positive weight loses to any other."""
        weights: dict[str, Any] = {"bias": float(z[0]) if len(z) else 0.0}
        if self._line:
            weights |= {"w": np.zeros(self._X.shape[1]), "w0": weights["bias"]}
        report = Report(0.0, True, "a class has no samples")
        return Machine(np.empty(0, np.uint32), z[:0], z[:0], weights, math.inf, 0.0, report)

    def _solve(
        self, dual: StatedDual, rows: Rows, progress: GapProgress
    ) -> tuple[Iterate, dict[str, Any]]:
        program = dual.program
        if not self._line:
            kind = HeldGram if len(rows) <= working_sets.WHOLE else Gram
            gram = kind(self.pairs, rows, self.threads, progress.pulse)
            point = working_sets.solve(program, gram, progress, self.cache)
            return point, {"bias": point.kkt.bias}
        features = Features(self._X, rows, self.threads, *self._line, centred=program.total == 0)
        point = linear.solve(program, features, progress)
        w, w0 = linear.weights_of(point, features)
        return point, {"bias": point.kkt.bias - float(w @ features.centre), "w": w, "w0": w0}

    def _why_unbounded(self) -> str:
        cause = "the kernel is indefinite"
        if not self.indefinite:
            cause = (
                "the classes are not separable with this kernel, or only by a margin too thin "
                "for float64"
            )
            if advice.feature_sizes(self._samples):
                cause += " (standardising the features may widen it)"
        return (
            f"the dual has no maximum, and alpha grows without limit: {cause}. "
            "Use a soft margin, with an upper bound such as `0 <= alpha[p] <= C`."
        )

    def _report(
        self, dual: StatedDual, point: Iterate, outcome: Outcome, residual: float
    ) -> Report:
        """In terms of the dual as it is stated."""
        outcome.criterion = dual.evaluate(dual.z * point.beta, point.f)[0]
        for record in outcome.history:
            record["criterion"] = dual.at_origin[0] + dual.coupling * record["criterion"]
        if outcome.converged:
            outcome.reason = "the KKT conditions hold" if self.indefinite else outcome.reason
            return Report.of(outcome, [])
        ending = f"Training did not converge: {outcome.reason}. The KKT residual is {residual:.1e}."
        return Report.of(outcome, [" ".join([ending, *self._remedies(dual, outcome)])])

    def _remedies(self, dual: StatedDual, outcome: Outcome) -> Iterator[str]:
        gaps = [record["gap"] for record in outcome.history]
        # A short run has had no time to show whether the gap closes.
        closing = len(gaps) < _SHORT_RUN or min(gaps) < min(gaps[: len(gaps) // 2]) / 2
        if needs_epochs := outcome.status is Status.EPOCH_LIMIT and closing:
            yield "Allow more epochs."
        if advice.feature_sizes(self._samples):
            yield f"{STANDARDISE}."
        if dual.program.largest(1.0) < math.inf:
            yield "With no upper bound on alpha, the classes must be separable."
        elif not needs_epochs:
            yield "Lowering the upper bound on alpha makes the problem easier."


def _line_of(spec: KernelSpec, constants: Floats) -> tuple[float, float] | None:
    """The slope and intercept, if at these constants the kernel is an inner product of [x, 1]."""
    kernels = kernels_of(spec)
    if not kernels.has(interface.LINEAR_KERNEL):
        return None
    slope, intercept = kernels.get(interface.LINEAR_KERNEL)(constants)
    return (slope, intercept) if 0 < slope < math.inf and 0 <= intercept < math.inf else None
