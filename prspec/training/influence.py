"""How J's gradient answers to each row's weight, for a J in which the rows are tied together.

Through a statistic, a mean of weights or a sum over its group, a row also changes the others'
gradients. Differencing the gradient in the sample weights catches all those ways at once: it is the
infinitesimal jackknife, which for a plain sum of losses gives each row's own gradient.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from prspec.arrays import Floats
from prspec.errors import DataError
from prspec.kernels.problem import Problem
from prspec.kernels.statistics import statistics_of
from prspec.language import WeightedSpec
from prspec.language.model import COUPLED
from prspec.solvers.covariance import Minimum, Variation

#: A loss over fewer groups has them as strata, and its rows are the independent units.
LEAST_GROUPS = 10
#: Each block of units costs a pass. There are as many as the work allows, between these counts.
_FEWEST, _MOST, _WORK = 200, 2000, 2e10
#: The relative change of a weight. Its effect is nearly linear, and far above the rounding.
_CHANGE = 1e-5


def ties_rows(spec: WeightedSpec) -> bool:
    """Whether it does so across groups."""
    read = spec.needed_for("loss") | spec.needed_for(COUPLED)
    return spec.coupled or any(formula.name in read for formula in spec.statistics)


def jackknife(minimum: Minimum, by_group: bool, factors: Floats | None) -> Variation:
    """`factors`, for each row of X, are the part of its weight that stands for no repeats.

    Too many units are put in random blocks, with random signs, which leaves the result unbiased.
    """
    problem = minimum.objective.problem
    if not problem.in_memory:
        raise DataError(
            f"robust errors for `{problem.spec.name}` are not supported on rows in blocks, since "
            "its means tie the rows together. Give the rows in memory."
        )
    samples = problem.samples
    weight = samples.weights_of(samples.rows)
    if by_group:
        units, sizes = np.unique(samples.groups_of(samples.rows), return_inverse=True)[1], weight
    else:
        units = np.arange(len(samples))
        sizes = np.sqrt(weight * (1.0 if factors is None else factors[samples.rows]))
    count, rng = int(units.max()) + 1, np.random.default_rng(0)
    blocks = min(count, int(np.clip(_WORK / minimum.objective.pass_work, _FEWEST, _MOST)))
    block, signs = (rng.permutation(count) % blocks)[units], rng.choice([-1.0, 1.0], count)[units]
    step = _CHANGE * float(np.min(weight / sizes, initial=np.inf, where=sizes > 0))

    def changed() -> Iterator[Problem]:
        for moved in (block == number for number in range(-1, blocks)):
            whole = np.zeros(samples.X.shape[0])
            whole[samples.rows] = weight + step * signs * sizes * moved
            given = problem.shapes, problem.constants, replace(samples, weight=whole)
            other = Problem.of(problem.kernels, *given, problem.threads)
            yield other.with_constants(statistics_of(other))

    slopes = np.array([*map(minimum.slopes_under, changed())])
    slopes = (slopes[1:] - slopes[0]) / step
    found = Variation.of_groups(slopes, count) if by_group else Variation(slopes.T @ slopes)
    return found._replace(freedom=blocks, blocks=blocks) if blocks < count else found
