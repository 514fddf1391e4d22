"""The means that read no weight, computed once for a fit."""

from dataclasses import replace

import numpy as np

from prspec.errors import DataError
from prspec.kernels.problem import Problem
from prspec.language.evaluation import evaluate, grids
from prspec.language.means import averages_of, from_averages, levels, of_statistics
from prspec.language.model import Value
from prspec.language.syntax import Formula, unparse


def statistics_of(problem: Problem) -> dict[str, Value]:
    """Each of the spec's, over the problem's samples. One pass serves for a level of them."""
    spec, shapes = problem.spec, problem.shapes
    if not spec.statistics:
        return {}
    sums = replace(problem.with_spec(of_statistics(spec)), scale=1 / problem.total_weight)
    found: dict[str, Value] = {f.name: np.ones(shapes.shape(f)) for f in spec.statistics}
    for level in levels(spec, spec.statistics):
        result = sums.with_constants(found).loss(np.zeros(sums.size))
        slopes = sums.shapes.split(result.gradient)
        for formula in level:
            parts = {a.term.name: slopes[a.multiplier.name] for a in averages_of(formula)}
            if not all(np.all(share) for share in [*parts.values()][1:]):
                raise no_rows(formula)
            letters = grids(dict(zip(formula.indices, shapes.shape(formula), strict=True)))
            values = evaluate(from_averages(formula), {**parts, "n": problem.n}, None, letters)
            if not np.isfinite(values).all():
                problem.check_range(np.nan, np.inf, "")
                raise DataError(f"`{unparse(formula.body)}` has no finite value on these rows")
            found[formula.name] = np.array(values)
    return found


def check_means(problem: Problem) -> None:
    """A mean of weights whose condition no row meets has no value."""
    if problem.spec.coupled and (share := problem.coupling.empty_mean(np.ones(problem.size))):
        raise no_rows(share.owner)


def no_rows(formula: Formula) -> DataError:
    some = f" for some `{', '.join(formula.indices)}`" if formula.indices else ""
    return DataError(f"no training row meets the condition of `{unparse(formula.body)}`{some}")
