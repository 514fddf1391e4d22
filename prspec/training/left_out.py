"""What a fit would say of each training row, had that row been left out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats
from prspec.data.batch import Batch
from prspec.kernels.design.coefficients import Coefficients
from prspec.kernels.design.features import FeatureMatrix, every_row
from prspec.kernels.problem import Problem
from prspec.kernels.shapes import Shapes
from prspec.language.structure import structure_of
from prspec.solvers import leave_one_out
from prspec.training.paths import Fits, solving
from prspec.training.records import Fitted


class LeftOut(NamedTuple):
    fitted: Fitted
    #: For each binary subproblem: itself, and a row for each predictor, a column for each sample.
    runs: list[tuple[Problem, Floats]]

    @staticmethod
    def check(fits: Fits) -> None:
        """Refuse before the fits, not after."""
        with solving():
            leave_one_out.check(fits.objectives(None)[0])

    @classmethod
    def of(cls, fits: Fits, value: float, fitted: Fitted) -> "LeftOut":
        runs = []
        with solving():
            objectives = fits.objectives(value)
            problems = [objective.problem for objective in objectives]
            for objective, weights in zip(objectives, fits.vectors(fitted, problems), strict=True):
                found = leave_one_out.predictors(objective, objective.inward(weights))
                runs.append((objective.problem, found))
        return cls(fitted, runs)

    def losses(self, rows: Batch, constants: dict[str, float]) -> tuple[Floats, Floats]:
        """Each row's loss under these constants, and its weight. Their mean is the mean of the
        binary subproblems' mean losses."""
        weight = np.ones(len(rows)) if rows.weight is None else rows.weight
        totals, shares = np.zeros((2, len(rows)))
        for problem, predictors in self.runs:
            used, problem = problem.samples.rows, problem.with_constants(constants)
            loss = problem.loss_terms(used, predictors).loss
            trusted = np.abs(predictors).max(axis=0) <= problem.limit_of_terms()
            share = weight[used] / weight[used].sum()
            totals[used] += share * np.where(trusted & ~np.isnan(loss), loss, np.inf)
            shares[used] += share
        return totals[shares > 0] / shares[shares > 0], shares[shares > 0]

    def stand_in(self, rows: Batch) -> tuple[Fitted, Batch] | None:
        """A model and rows for any metric: its features are the predictors, which it passes on.

        None if some are unknown. Predictors that read no feature stay as in the whole fit.
        """
        fitted, first = self.fitted, self.runs[0][0]
        spec, own = first.spec, Coefficients.of(first.shapes, first.constants)
        if not structure_of(spec).in_place or (own.owners < 0).all(axis=1).any():
            raise leave_one_out.refusal("with this metric, unless the scores are w·x + w0")
        width, classes = own.linear * len(self.runs), fitted.n_targets or fitted.n_classes
        shapes = Shapes.of(spec, fitted.constants, width, classes)
        stale = [f for f in spec.fixed if shapes.shape(f) != first.shapes.shape(f)]
        ones = {f.name: np.ones(shapes.shape(f)) for f in stale}
        X, vectors = np.empty((len(rows), width)), []
        for run, (problem, predictors) in enumerate(self.runs):
            c = Coefficients.of(shapes, {**problem.constants, **ones})
            places = np.arange(own.linear), run * own.linear + np.arange(own.linear)
            if (c.owners[places] < 0).any() or c.fixed[: c.linear * c.width].any():
                raise leave_one_out.refusal("with this metric, unless the scores are w·x + w0")
            learned = {n: w[run] if len(self.runs) > 1 else w for n, w in fitted.weights.items()}
            vector = np.zeros(shapes.count)
            for name, part in shapes.split(vector).items():
                part[...] = learned[name] if part.shape == learned[name].shape else 0
            vector[c.weight[c.place < c.linear * c.width]] = 0
            vector[c.owners[places]] = 1 / c.factors[places]
            vectors.append(vector)
            W = own(problem.shapes.join(learned))[0]
            scores = FeatureMatrix(rows.X).times(every_row(rows.X), W)
            scores[:, problem.samples.rows] = predictors[: own.linear]
            X[:, places[1]] = scores.T
        weights = shapes.split(np.array(vectors) if len(vectors) > 1 else vectors[0])
        leading = (len(vectors),) if len(vectors) > 1 else ()
        arrays = {name: ones.get(name, array) for name, array in fitted.arrays.items()}
        statistics = {
            name: np.ones(leading + ones[name].shape) if name in ones else array
            for name, array in fitted.statistics.items()
        }
        model = replace(
            fitted, n_features=width, weights=weights, arrays=arrays, statistics=statistics
        )
        return (model, replace(rows, X=X)) if np.isfinite(X).all() else None
