"""The kernel of a training set, and training one two-class machine from its dual."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from prspec.arrays import Floats, Integers, Rows
from prspec.data.batch import Batch
from prspec.errors import DataError, TrainingError
from prspec.kernels import advice, interface, threads
from prspec.kernels.design.features import FeatureMatrix
from prspec.kernels.pairwise import Pairwise, mercer
from prspec.kernels.samples import Samples
from prspec.language.dual import DualSpec
from prspec.language.primal import KernelSpec
from prspec.language.schema import Strategy
from prspec.solvers.dual import isolation, linear, small, working_sets
from prspec.solvers.dual.features import Features
from prspec.solvers.dual.gram import Gram
from prspec.solvers.dual.iterate import Iterate
from prspec.solvers.dual.loops import Blocks
from prspec.solvers.dual.program import Unbounded
from prspec.solvers.dual.progress import GapProgress, why_converged
from prspec.solvers.dual.stated import StatedDual
from prspec.solvers.outcome import Outcome, Status
from prspec.training.bands import Bands, Variables
from prspec.training.build import kernels_of
from prspec.training.records import Options, Report
from prspec.training.strategies import Subproblem

#: Megabytes of kernel values kept while training, unless `cache_size` says otherwise.
_CACHE_SIZE = 200
#: What a kernel value costs beside its features, and the cost of a Gram matrix below which a
#: machine is mostly Python: threads would only pass its lock back and forth.
_VALUE_COST, _THREADED_WORK = 50, 1e8
#: The training samples on which Mercer's condition is tested. An inner product can only overflow.
_MERCER_ROWS, _OVERFLOW_ROWS = 64, 4
#: In fewer epochs, a duality gap may stay wide and then close at once.
_SHORT_RUN = 100
_TOO_NARROW = (
    "The kernel is too narrow for these features: it is nearly 0 between most samples and all the "
    "others. The model only memorises the training set, and will give most new samples one score."
)
STANDARDISE = "Use --standardize (a StandardScaler in Python)"


@dataclass
class Machines:
    """Some two-class models. Each array but the first four has an entry for each model."""

    #: For each support vector of each model: its row of X, alpha, z, and the model's place.
    support: Rows
    alpha: Floats
    z: Floats
    owners: Integers
    #: Among all the models of the fit.
    places: Integers
    #: `bias`, and for a linear kernel, `w` and `w0`.
    weights: dict[str, Floats]
    margin: Floats
    kkt_residual: Floats
    report: Report


def remembered(
    options: Options, train: Callable[[], Machines | None], *key: object
) -> Machines | None:
    def plain() -> dict[str, Any]:
        return {**vars(found), "report": vars(found.report)} if (found := train()) else {}

    fields = options.remembered(plain, "machines", *key, options.epochs)
    return Machines(report=Report(**fields.pop("report")), **fields) if fields else None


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
        some = samples.rows[:: -(-len(samples) // (_OVERFLOW_ROWS if self._line else _MERCER_ROWS))]
        values = Gram(self.pairs, some, 1, lambda: None).between(*[np.arange(len(some))] * 2)
        self.indefinite = "" if self._line else self._test_mercer(some, values)
        self._samples, self.narrow = samples, ""
        if not self._line and isolation.is_typical(self.pairs, samples.rows, values):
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

    def _test_mercer(self, rows: Rows, gram: Floats) -> str:
        """`build` could test only the default constants, and no real data."""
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
        self._spec, self._limits = spec, options.limits(spec.update)

    def train_small(
        self, problems: Sequence[Subproblem], labels: Integers, classes: int
    ) -> list[Machines]:
        """Those of the problems that `small` can solve."""
        rows, stored = self._samples.rows, self._X.size / len(labels)
        longest = small.most_samples(stored, linear=bool(self._line))
        work = len(rows) ** 2 * (_VALUE_COST + stored)
        count = self.threads if work >= _THREADED_WORK else 1
        gram = Gram(self.pairs, rows, count, lambda: None)
        bands = Bands(gram, rows, labels[rows], classes, longest, self.cache)
        batches = bands.batches(problems)
        bands.hold({band for pair in batches for band in pair}, count)

        def train(task: tuple[tuple[int, int], list[int]]) -> Machines | None:
            pair, places = task

            def solve() -> Machines | None:
                variables = bands.variables(*pair, [problems[place] for place in places])
                return self._small(np.array(places), variables, bands.kernel(*pair))

            return remembered(self._options, solve, pair, places[0])

        tasks = list(batches.items())
        if self._spec.reads_n:  # each problem then has a dual of its own
            tasks = [(pair, [place]) for pair, places in tasks for place in places]
        found, done = [], 0
        for machines in filter(None, threads.in_order(train, tasks, count)):
            found.append(machines)
            self._options.progress((done := done + len(machines.places)) / len(problems))
        return found

    def _small(self, places: Integers, variables: Variables, K: Blocks) -> Machines | None:
        starts, in_K, rows, z = variables
        dual = self._dual(z, self._samples.weights_of(rows))
        try:
            if not small.suits(dual.program):
                return None
        except DataError:  # it may hold of the problems together, and of none alone
            return None
        limits = self._limits.tol, self._X.shape[1] if self._line else math.inf
        beta, f, bias, gaps, steps = small.solve(dual.program, starts, K, in_K, *limits)
        if not (solved := gaps < math.inf).all():
            if not solved.any():
                return None
            kept = solved.repeat(lengths := np.diff(starts))
            dual, starts = (
                self._dual(z[kept], dual.weight[kept]),
                np.append(0, lengths[solved].cumsum()),
            )
            rows, beta, f, places, bias = (
                rows[kept],
                beta[kept],
                f[kept],
                places[solved],
                bias[solved],
            )
        machines = self._machines(dual, places, rows, starts, beta, f, bias)
        report, updates = machines.report, int(steps[solved].sum())
        record = {
            "criterion": report.criterion,
            "gap": float(gaps[solved].sum()),
            "updates": updates,
        }
        report.history, report.updates = [{"epoch": 1, **record}], updates
        if self._line:
            Y, factors = FeatureMatrix(self._X), self._line[0] * (machines.alpha * machines.z)[None]
            cuts = [*machines.owners.searchsorted(places), None]
            parts = (slice(*ends) for ends in itertools.pairwise(cuts))
            w = [Y.combine(machines.support[part], factors[:, part])[0, :-1] for part in parts]
            machines.weights |= {"w": np.array(w), "w0": bias}
        return machines

    def _dual(self, z: Floats, weight: Floats) -> StatedDual:
        constants = self.pairs.constants.copy()
        constants[-2] = weight.sum()
        return StatedDual(self._kernels, constants, z, weight)

    def train(
        self, place: int, z: Floats, weight: Floats | None, tick: Callable[[float], None]
    ) -> Machines:
        samples = Samples.of(self._X, z, weight)
        rows, z = samples.rows, z[samples.rows]
        dual = self._dual(z, samples.weights_of(rows))
        progress = GapProgress(self._limits.epochs, self._limits.tol, tick)
        if not len(rows) or z.min() == z.max():
            return self._walkover(np.array([place]), z)
        try:
            point, weights = self._solve(dual, rows, progress)
        except Unbounded:
            raise TrainingError(self._why_unbounded()) from None
        starts, bias = np.array([0, len(rows)]), np.array([point.kkt.bias])
        found = self._machines(dual, np.array([place]), rows, starts, point.beta, point.f, bias)
        outcome = progress.outcome(point)
        outcome.criterion = found.report.criterion
        found.weights = {name: np.array([value]) for name, value in weights.items()}
        found.report = self._report(dual, outcome, float(found.kkt_residual[0]))
        return found

    def _machines(
        self,
        dual: StatedDual,
        places: Integers,
        rows: Rows,
        starts: Integers,
        beta: Floats,
        f: Floats,
        bias: Floats,
    ) -> Machines:
        """For problems that lie end to end. Their figures come from the dual as it is stated."""
        firsts, lengths, alpha = starts[:-1], starts[1:] - starts[:-1], dual.z * beta
        offset, terms, gradient = dual.evaluate(alpha, f)
        residuals = dual.kkt_residuals(beta, gradient, bias.repeat(lengths))
        half_width = float(dual.program.target.max() - dual.program.target.min()) / 2
        norms, support = np.sqrt(np.maximum(np.add.reduceat(beta * f, firsts), 0)), beta != 0
        return Machines(
            rows[support],
            alpha[support],
            dual.z[support],
            places.repeat(lengths)[support],
            places,
            {"bias": bias},
            np.divide(half_width, norms, np.full(len(norms), math.inf), where=norms > 0),
            np.maximum.reduceat(residuals, firsts),
            Report(offset * len(places) + float(terms.sum()), True, self._why_converged()),
        )

    def _why_converged(self) -> str:
        return "the KKT conditions hold" if self.indefinite else why_converged(self._limits.tol)

    def _walkover(self, place: Integers, z: Floats) -> Machines:
        """A class with no sample of positive weight loses to any other."""
        weights = {"bias": z[:1] if len(z) else np.zeros(1)}
        if self._line:
            weights |= {"w": np.zeros((1, self._X.shape[1])), "w0": weights["bias"]}
        figures = np.array([math.inf]), np.zeros(1), Report(0.0, True, "a class has no samples")
        return Machines(np.empty(0, np.uint32), z[:0], z[:0], place[:0], place, weights, *figures)

    def _solve(
        self, dual: StatedDual, rows: Rows, progress: GapProgress
    ) -> tuple[Iterate, dict[str, Any]]:
        program = dual.program
        if not self._line:
            gram, cache = working_sets.gram_for(
                self.pairs, rows, self.threads, progress.pulse, self.cache
            )
            point = working_sets.solve(program, gram, progress, cache)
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

    def _report(self, dual: StatedDual, outcome: Outcome, residual: float) -> Report:
        """In terms of the dual as it is stated."""
        at_origin = dual.at_origin[0] + float(dual.at_origin[1].sum())
        for record in outcome.history:
            record["criterion"] = at_origin + dual.coupling * record["criterion"]
        if outcome.converged:
            outcome.reason = self._why_converged()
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
