"""Newton steps, with a Hessian that may be subsampled, reused, corrected by BFGS or damped."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats
from prspec.errors import TrainingError
from prspec.solvers import low_rank
from prspec.solvers.criterion import Criterion, Point
from prspec.solvers.factors import root_of
from prspec.solvers.models import Matrix, Model, Products, Secants
from prspec.solvers.proximal import l1_step, steepest
from prspec.solvers.search import Found, search

#: A Hessian is estimated from no fewer samples than this for each weight, nor in all.
_SAMPLES_EACH, _LEAST_SAMPLES, _LONGEST_STRIDE = 100, 8000, 8
#: A step that leaves less than this share of the decrease to be had shows that the model is good.
_FAST = 0.03


class Proposal(NamedTuple):
    step: Floats
    #: The decrease of J that the model promises: half the squared Newton decrement.
    decrease: float
    #: How far J can be from its minimum, or infinity if this model cannot tell.
    distance: float
    #: Whether conjugate gradients ran out of iterations.
    exhausted: bool


def _is_held(criterion: Criterion) -> bool:
    """Whether a ridge penalty bounds the steps of nearly all the weights."""
    ridge = criterion.ridge()
    return ridge is not None and bool(np.mean(ridge > 0) > 0.9)


class Descent:
    """`propose` and `advance` take turns. `point` is always the lowest so far."""

    def __init__(
        self, criterion: Criterion, point: Point, tick: Callable[[], None], *, steady: bool = True
    ) -> None:
        """Unless J's curvature is `steady`, each step gets a new Hessian of all the samples."""
        self.criterion, self.point, self._tick, self._steady = criterion, point, tick, steady
        self._first_value = point.value
        self._stride = 1
        if steady and criterion.forms_matrix and criterion.matrix_work > criterion.pass_work:
            enough = max(_LEAST_SAMPLES, _SAMPLES_EACH * criterion.size)
            self._stride = min(max(criterion.count // enough, 1), _LONGEST_STRIDE)
        self._sampled = criterion.thinned(self._stride)
        #: Kept only if it is the same everywhere.
        self._loss_matrix: Floats | None = None
        self._model: Model | None = None
        self._secants = Secants(30)
        #: Steps taken with the model; the decreases promised when it was made, and last.
        self._age, self._decrease_at_birth, self._decrease = 0, math.inf, math.inf
        #: The model's curvature is raised by `damping` times the `metric`.
        self.damping = 0.0
        self.metric: Floats | None = None
        #: Steps in a row that were cut short by the validated range, and the reach refused.
        self._pinned, self._barred = 0, 0.0
        #: The model behind the last proposal, and the damping in it.
        self._solved: Model | None = None
        self._damping_used = 0.0
        #: Whether conjugate gradients have failed with the diagonal as their preconditioner.
        self._needs_low_rank = False

    def propose(self, allowed: float) -> Proposal:
        """The next step. `allowed` is the distance from the minimum that would be near enough."""
        if self._model is None:
            self._renew()
        proposal = self._proposal(allowed)
        if self._age and self._is_worn(proposal, allowed):
            self._renew()
            proposal = self._proposal(allowed)
        if self.damping and proposal.decrease <= allowed:
            damping, self.damping = self.damping, 0.0
            undamped = self._proposal(allowed)
            if undamped.distance <= allowed or proposal.decrease <= 1e-6 * allowed:
                proposal = undamped
            else:
                self.damping = damping / 10
                proposal = self._proposal(allowed)
        if not self._age:
            self._decrease_at_birth = proposal.decrease
        self._decrease = proposal.decrease
        return proposal

    def _is_worn(self, proposal: Proposal, allowed: float) -> bool:
        if proposal.decrease <= _FAST * self._decrease:
            return False
        cost = self._sampled.matrix_work / self.criterion.pass_work
        if self._age < cost / 4 and proposal.decrease > 1e-3 * allowed:
            return False
        if self._decrease_at_birth < 1e-3 * abs(self.point.value):
            self._widen()  # the weights have hardly moved, so the sample is at fault
        return True

    def _widen(self) -> None:
        if self._stride > 1:
            self._stride, self._sampled = 1, self.criterion
            self._loss_matrix = self.metric = None

    def _renew(self) -> None:
        criterion, weights = self._sampled, self.point.weights
        self._age, self._secants.pairs = 0, []
        self._tick()
        if criterion.forms_matrix:
            self._model = self._matrix_model()
            finite = np.isfinite(self._model.matrix).all()
        else:
            of_loss = criterion.loss_product(weights)

            def times(direction: Floats) -> Floats:
                self._tick()
                return of_loss(direction) + criterion.problem.penalty_product(weights, direction)

            diagonal = criterion.loss_diagonal(weights) + abs(criterion.penalty_diagonal(weights))
            if self._needs_low_rank:
                inverse = low_rank.inverse(criterion, weights, diagonal)
                self._model = Products(times, diagonal, inverse=inverse)
            elif self._steady and low_rank.applies(criterion):
                self._model = Products(times, diagonal, low_rank.worth_in_products(criterion))
            else:
                self._model = Products(times, diagonal)
            finite = np.isfinite(diagonal).all()
        if not finite:
            # As for |r|^1.5 at r = 0. The metric alone then gives the direction.
            blank = np.zeros_like(self._metric())
            if not np.isfinite(self._metric()).all():
                raise TrainingError("the features are too large to square: standardise them")
            self._model = (
                Matrix(blank, convex=True) if blank.ndim > 1 else Products(np.zeros_like, blank)
            )

    def _matrix_model(self) -> Matrix:
        criterion, weights = self._sampled, self.point.weights
        # Fresh memory is slow, so the old matrices are freed first and the sum is made in place.
        self._model = self._solved = None
        of_loss = criterion.loss_matrix(weights) if self._loss_matrix is None else self._loss_matrix
        self._loss_matrix = of_loss if criterion.facts.loss == "quadratic" else None
        matrix = self._beside(of_loss)
        matrix += of_loss
        model = Matrix(matrix, convex=criterion.facts.convex)
        if not np.isfinite(matrix).all():
            return model
        # Nearly dependent columns would pass for dependent ones, and the run end too soon.
        if criterion.l1 is None and not model.factors.doubtful:
            return model
        plain = criterion.l1 is None and not self.damping and model.factors.downhill is None
        upper = criterion.loss_triangle(weights) if plain else None
        if upper is None and self.criterion.metric_root is not None:
            upper = criterion.loss_triangle(weights, turned=True)
        if upper is None:
            return model
        lower = root_of(beside := self._beside(of_loss))
        if lower is None and self.criterion.metric_root is not None:
            lower = root_of(Matrix(beside, convex=False).positive().matrix)
        if lower is None:
            return model
        root = np.vstack([upper, lower])
        return Matrix(matrix if model.convex else root.T @ root, convex=True, root=root)

    def _beside(self, of_loss: Floats) -> Floats:
        """What the model has beside the loss's Hessian."""
        added = self._sampled.penalty_matrix(self.point.weights)
        if self._sampled.design and self._sampled.problem.score_count > 1:
            self._hold_common_shifts(of_loss, added)
        return added

    def _hold_common_shifts(self, of_loss: Floats, added: Floats) -> None:
        """Where J ignores a shift of one weight in all classes alike, give that shift curvature.

        Otherwise rounding errors would let it drift far enough to cost the scores their digits.
        """
        l1, point = self.criterion.l1, self.point
        groups, value = self.criterion.problem.class_positions.T, abs(point.value)
        blocks = groups[:, :, None], groups[:, None, :]
        of_penalty = added.diagonal()
        sizes = (of_loss.diagonal() + of_penalty)[groups].mean(axis=1)
        held = np.abs((of_loss[blocks] + added[blocks]).sum(axis=(1, 2))) <= 1e-6 * sizes
        held &= point.gradient[groups].sum(axis=1) ** 2 <= 1e-16 * sizes * value
        # A penalty, however slight, must have nothing to gain by the shift.
        pull = self.criterion.problem.penalty(point.weights).gradient[groups].sum(axis=1)
        held &= pull**2 <= 1e-12 * value * of_penalty[groups].sum(axis=1)
        if l1 is not None:
            held &= ~l1[groups].any(axis=1)
        added[blocks] += (held * sizes / groups.shape[1])[:, None, None]

    def _metric(self) -> Floats:
        if self.metric is None or not self.criterion.facts.linear:
            self.metric = self._sampled.metric(self.point.weights, whole=self._sampled.forms_matrix)
        return self.metric

    def _proposal(self, allowed: float) -> Proposal:
        model, point, l1 = self._model, self.point, self.criterion.l1
        assert model is not None
        slopes = steepest(point.gradient, point.weights, l1)
        if slopes[model.diagonal == 0].any() and not self.damping:
            if self._stride > 1:
                self._widen()
                self._renew()
                return self._proposal(allowed)
            metric = self._metric()
            sizes = metric.diagonal() if metric.ndim > 1 else metric
            pull = np.sum(slopes**2 / np.where(sizes > 0, sizes, np.inf))
            # Just enough that a step where there is no curvature could use up all of J.
            damping = float(pull) / (abs(point.value) or 1.0)
        else:
            damping = self.damping
        self._damping_used = damping
        if damping and isinstance(model, Matrix) and model.root is not None:
            model = model.damped(damping, self._metric(), self.criterion.metric_root)
        elif damping:
            model = model.damped(damping, self._metric())

        negligible, complete, exhausted = 1e-6 * allowed, True, False
        progress = min(self._decrease / (abs(point.value) or 1.0), 1.0)
        accuracy = min(0.2, max(progress**0.25, 0.01 if self._steady else 0.1))
        if l1 is not None:
            model = model.positive()
            model = self._secants.corrected(model) if isinstance(model, Matrix) else model
            step, complete, exhausted = l1_step(model, point, l1, accuracy, negligible)
            moved = np.abs(point.weights + step) - np.abs(point.weights)
            decrease = -float(point.gradient @ step + l1 @ moved + step @ model.times(step) / 2)
        else:
            if isinstance(model, Matrix):
                factors = model.factors
                step = self._secants.solve(-point.gradient, lambda v: factors.solve(v, negligible))
            else:
                step, complete, exhausted = model.solve(-point.gradient, accuracy, negligible)
                if exhausted and self._steady and low_rank.applies(self.criterion):
                    self._needs_low_rank = True
            decrease = -float(point.gradient @ step) / 2
        decrease = abs(decrease) if math.isfinite(decrease) else math.inf
        self._solved = model
        # The samples left out can only add curvature, so 1 in k overstates it k times at most.
        doubt = max(2, self._stride) * (1 if complete and isinstance(model, Matrix) else 10)
        trusted = not self.damping and (not self._age or decrease <= _FAST * self._decrease)
        return Proposal(step, decrease, doubt * decrease if trusted else math.inf, exhausted)

    def advance(self, proposal: Proposal) -> bool:
        """Take the step, as far as is good. False if no Hessian of this J gives a way down."""
        before, step = self.point, proposal.step
        # J seldom falls by much more than its own size, whatever a flat model promises.
        room = 4 * max(abs(before.value), self._first_value - before.value) or math.inf
        found = search(
            self.criterion,
            before,
            step,
            self._tick,
            flatness=0.25 if not self._age else 0.6,
            length=min(1.0, room / proposal.decrease) if proposal.decrease else 1.0,
        )
        self.point = found.point
        self._note_range(found)
        exact = not self._age and self._stride == 1
        if found.length < 0.3 and not self._age and self._stride > 1:
            self._widen()
        elif not self._age:
            self._adjust_damping(step, found.length)
        reusable = isinstance(self._model, Matrix) and self._steady
        if self.criterion.l1 is not None and self.criterion.metric_root is not None:
            reusable = False  # secants correct the matrix, not its root
        if reusable and found.length >= 0.3 and not (self.damping or self._damping_used):
            self._secants.add(
                self.point.weights - before.weights, self.point.gradient - before.gradient
            )
            self._age += 1
        else:
            self._model = None
        return found.length > 0 or not exact

    def _adjust_damping(self, step: Floats, length: float) -> None:
        """Damp the model so that it would have given the length that the search found."""
        if isinstance(self._model, Products) and self._model.inverse:
            self.damping = 0.0  # it would spoil the preconditioner, and the penalty bounds steps
            return
        criterion = self.criterion
        if criterion.facts.linear and criterion.count <= criterion.size and _is_held(criterion):
            self.damping = 0.0  # it would keep the few samples from moving to their places
            return
        self.damping = self._damping_used
        if not length or (length >= 0.3 and not self.damping):
            return
        metric = self._metric()
        extent = float(step @ (metric @ step if metric.ndim > 1 else metric * step))
        assert self._solved is not None
        if extent < 1e-10 * float(step**2 @ (metric.diagonal() if metric.ndim > 1 else metric)):
            root = criterion.metric_root
            extent = extent if root is None else float(np.square(root @ step).sum())
        curvature = abs(float(step @ self._solved.times(step)))
        if not extent > 0:
            return
        if length < 0.3:
            self.damping += 0.3 * (1 / length - 1) * curvature / extent
        elif length >= 0.7:
            spent = self.damping * extent < 1e-3 * curvature
            self.damping = 0.0 if spent else self.damping / (5 * max(length, 1))

    def _note_range(self, found: Found) -> None:
        pinned = found.barred and self.point.reach > 0.9 * self.criterion.problem.limit()
        self._pinned = (self._pinned + (1 if found.length else 4)) if pinned else 0
        self._barred = found.barred

    def check_range(self) -> None:
        """Steps that keep running into the end of the validated range mean a minimum beyond."""
        if self._pinned >= 4:
            problem = self.criterion.problem
            problem.check_reach(self._barred, problem.limit(), "on the way to the minimum")

    def leave_saddle(self, allowed: float) -> bool:
        """Where the gradient vanishes, try a direction in which J curves down."""
        if self.criterion.facts.convex or not isinstance(self._model, Matrix):
            return False
        downhill = self._model.factors.downhill if self.criterion.l1 is None else None
        if downhill is None:
            return False
        for length in (1.0, -1.0, 0.1, -0.1, 0.01, -0.01):
            scaled = length * math.sqrt(abs(self.point.value) or 1.0) * downhill
            trial = self.criterion.at(self.point.weights + scaled)
            if trial.value < self.point.value - allowed:
                self.point, self._model, self._decrease = trial, None, math.inf
                return True
        return False
