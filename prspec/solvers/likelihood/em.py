"""Expectation maximisation, for a mixture whose component has a closed form.

A run is one class's mixture from one start. Many runs take their steps side by side. Where the
classes share a parameter, the runs of one start are a team, which climbs and stops as one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from prspec.arrays import Floats, Integers, Vector
from prspec.kernels.density.estimates import (
    EDGE,
    as_parameter,
    computed,
    inside,
    softened,
    variances,
    without_rounding,
)
from prspec.kernels.density.matrices import less_diagonal, rounding_floor
from prspec.kernels.density.mixtures import Expectation, MixturePasses
from prspec.kernels.density.passes import Values
from prspec.kernels.density.statistics import Statistics, along_classes
from prspec.language import Auto
from prspec.language.density import MATRIX, SIMPLEX, Parameter

#: From each run's class, and the values of its components.
Expect = Callable[[Integers, Values], Expectation]
#: Steps without momentum, in which the components find their places.
_PLAIN_STEPS = 3
#: The least share of its class's variance that a loan has.
_NARROWEST = 1e-6


class Undefined(Exception):
    """The likelihood or an estimate has no finite value."""


@dataclass(frozen=True)
class Teams:
    #: A row for each team, with the class of each of its runs.
    classes: Integers
    #: The axes count the teams, and then all the components of a team.
    parts: dict[str, Floats]

    def take(self, chosen: Vector) -> "Teams":
        return Teams(self.classes[chosen], {k: part[chosen] for k, part in self.parts.items()})

    def beside(self, others: "Teams") -> "Teams":
        """With those of the same classes together."""
        classes = np.concatenate([self.classes, others.classes])
        parts = {k: np.concatenate([part, others.parts[k]]) for k, part in self.parts.items()}
        return Teams(classes, parts).take(classes[:, 0].argsort(kind="stable"))

    @property
    def flat(self) -> dict[str, Floats]:
        return _flat(self.parts)


@dataclass(frozen=True)
class Summit:
    teams: Teams
    #: For each team, by the weight of its samples: the log-likelihood, and that with the log prior.
    likelihood: Floats
    objective: Floats
    #: What its last step gained.
    gain: Floats
    #: Of the last E step, as `Statistics.arrays` gives them, but laid out like the parts.
    statistics: dict[str, Floats]


class Steps:
    def __init__(self, passes: MixturePasses, overall: Statistics) -> None:
        """`overall` are the component's statistics over each whole class."""
        self.passes, self.totals = passes, overall.total_weight
        raw = without_rounding(overall)
        self._soft = soft = softened(raw, shared=passes.mixture.joint)
        # What a class needs for any density to exist, each of its components needs too.
        self._lacking = {name: soft.moments[name] - moment for name, moment in raw.moments.items()}
        for name, (left, right, outer) in raw.pairs.items():
            if left == right and not outer:
                self._lacking[name] *= raw.moments[name] == 0
                soft.moments[name] = raw.moments[name] + self._lacking[name]
        self._shifts = {
            name: (soft.means[name] - mean) * ((mean == 0) | (mean == 1))
            for name, mean in raw.means.items()
        }

    def guarded(self, statistics: Statistics, classes: Integers, lent: float) -> Statistics:
        """Each component with a share of its weight spread over its class, so none collapses.

        That loan is drawn towards the component, until each feature varies as it does within the
        components: a far outlier or cluster widens its class, and must not blur the others.
        """
        count, soft, of = self.passes.components, self._soft, classes.ravel()
        if not statistics.total_weight.all():
            loan, empty = soft.of_classes(of.repeat(count)), statistics.total_weight == 0
            statistics += replace(loan, total_weight=EDGE * loan.total_weight * empty)

        def by_run(array: Floats) -> Floats:
            return array.reshape(len(of), count, *array.shape[1:])

        weight, factors = statistics.total_weight.reshape(-1, 1, count), dict[str, Floats]()
        for name, (left, right, _) in soft.pairs.items():
            if left == right:
                within = (weight @ by_run(variances(statistics.moments[name])))[:, 0]
                ratio = within / (weight.sum(axis=2) * variances(soft.moments[name])[of])
                factors[left] = np.sqrt(np.minimum(np.maximum(ratio, _NARROWEST), 1))
        share, gaps, means, moments = lent / (1 + lent), {}, {}, {}
        for name, mean in statistics.means.items():
            gap = soft.means[name][of, None] - by_run(mean)
            gaps[name] = gap = gap * factors[name][:, None] if name in factors else gap
            means[name] = mean + (share * gap + self._shifts[name][of, None]).reshape(mean.shape)
        for name, (left, right, outer) in soft.pairs.items():
            product, own = _outer if outer else np.multiply, statistics.moments[name]
            lends = share * soft.moments[name][of]
            if left in factors and right in factors:
                lends *= product(factors[left], factors[right])
            moment = (1 - share) * (by_run(own) + share * product(gaps[left], gaps[right]))
            moments[name] = (moment + (lends + self._lacking[name][of])[:, None]).reshape(own.shape)
        return Statistics((1 + lent) * statistics.total_weight, means, moments, soft.pairs)

    def maximised(self, statistics: Statistics, classes: Integers, lent: float = EDGE) -> Teams:
        """The M step."""
        passes, teams = self.passes, len(classes)
        statistics = self.guarded(statistics, classes, lent)
        each = len(statistics.total_weight) // teams
        if any(p.shared for p in passes.spec.parameters):
            own = (slice(team * each, (team + 1) * each) for team in range(teams))
            found = [computed(passes, statistics.of_classes(some)) for some in own]
            values = {name: np.array([one[name] for one in found]) for name in found[0]}
        else:
            values = computed(passes, statistics)
        parts = {}
        for p in passes.spec.parameters:
            shape = [passes.sizes[size] for size in p.sizes]
            value = values[p.name].reshape(-1, 1 if p.shared else passes.components, *shape)
            value = self._as_parameter(p, inside(p, value)).reshape(teams, -1, *shape)
            parts[p.name] = value.repeat(each, axis=1) if p.shared else value
        return Teams(classes, parts)

    def _as_parameter(self, parameter: Parameter, value: Floats) -> Floats:
        for _ in range(2):
            try:
                return as_parameter(self.passes, parameter, value)
            except np.linalg.LinAlgError:  # along a narrow direction the loan is lost in rounding
                if parameter.domain == MATRIX:
                    value = less_diagonal(value, -2 * rounding_floor(value))
        raise Undefined

    def expected(self, expect: Expect, teams: Teams) -> tuple[Floats, Floats, Statistics]:
        """The E step: each team's mean log-likelihood, that with its prior, and the statistics."""
        runs, parts, shape = teams.classes.ravel(), teams.flat, teams.classes.shape
        found, weight = expect(runs, parts), self.totals[teams.classes].sum(axis=1)
        likelihood, prior = (
            sums.reshape(shape).sum(axis=1) / weight
            for sums in (found.log_likelihoods, self.passes.log_priors(parts, len(runs)))
        )
        return likelihood, likelihood + prior, found.statistics

    def _beyond(self, before: Teams, after: Teams, momentum: Floats) -> Teams:
        """Further along the line from `before` to `after`, in coordinates that keep the domains."""
        parts = {}
        for p in self.passes.spec.parameters:
            old, new = before.parts[p.name], after.parts[p.name]
            further = partial(_further, momentum)
            if p.domain == MATRIX:
                old, new = (np.asarray(np.linalg.cholesky(matrix)) for matrix in (old, new))
                lower = further(old, new)
                logs = (np.log(matrix.diagonal(0, -2, -1)) for matrix in (old, new))
                np.einsum("...ii->...i", lower)[...] = np.exp(further(*logs))
                value = lower @ lower.mT
            elif p.domain == "real":
                value = further(old, new)
            else:
                value = np.exp(further(np.log(old), np.log(new)))
                if p.domain == "unit":
                    value /= value + np.exp(further(np.log1p(-old), np.log1p(-new)))
                if p.domain == SIMPLEX:
                    rows = value.reshape(-1, new.shape[-1] if p.sizes else self.passes.components)
                    value = (rows / rows.sum(axis=1, keepdims=True)).reshape(new.shape)
            plain = along_classes(momentum == 0, value)
            parts[p.name] = np.where(plain, after.parts[p.name], inside(p, value))
        return Teams(after.classes, parts)

    def climb(
        self, expect: Expect, start: Teams, limits: Auto, report: Callable[[Floats], None]
    ) -> Summit:
        """Until a plain step gains at most `tol`. `report` hears each team's likelihood.

        Each step goes on in the direction of the last, as in Nesterov's method. One that gains too
        little is followed by a plain step, from the last plain result if the objective fell.
        """
        count = len(start.classes)
        likelihood, objective = np.full((2, count), -np.inf)
        best = Summit(start.take(np.arange(count)), likelihood, objective, -objective, {})
        active, trial, plain, streak = np.arange(count), start, start, np.full(count, -_PLAIN_STEPS)
        for _ in range(limits.epochs):
            try:
                likelihood, objective, statistics = self.expected(expect, trial)
            except np.linalg.LinAlgError:
                trial, streak = plain, streak.clip(max=0)
                likelihood, objective, statistics = self.expected(expect, trial)
            pushed, gain = streak > 0, objective - best.objective[active]
            if not np.isfinite(objective[~pushed]).all():
                raise Undefined
            kept = ~pushed | (np.isfinite(objective) & (gain > 0))
            some = slice(None) if kept.all() else kept
            rose = active[some]
            best.likelihood[rose], best.objective[rose] = likelihood[some], objective[some]
            best.gain[rose] = np.where(pushed, np.inf, gain)[some]
            for name, part in trial.parts.items():
                best.teams.parts[name][rose] = part[some]
            for name, array in statistics.arrays().items():
                by_team = array.reshape(len(active), -1, *array.shape[1:])
                best.statistics.setdefault(name, by_team)[rose] = by_team[some]
            report(best.likelihood)
            going = best.gain[active] > limits.tol
            if not going.any():
                break
            if some is not kept:
                new = self.maximised(statistics, trial.classes)
            else:
                new = plain.take(np.arange(len(active)))
                if kept.any():
                    each = len(statistics.total_weight) // len(kept)
                    own = self.maximised(
                        statistics.of_classes(kept.repeat(each)), trial.classes[kept]
                    )
                    for name, part in own.parts.items():
                        new.parts[name][kept] = part
            streak = np.where(kept & (gain > limits.tol), streak + 1, 0)[going]
            before, plain = (plain, new) if going.all() else (plain.take(going), new.take(going))
            active, momentum = active[going], 1 - 2 / (np.maximum(streak, 0) + 2)
            trial = self._beyond(before, plain, momentum) if momentum.any() else plain
        return best

    def collapse(self, expect: Expect, summit: Summit) -> Floats:
        """What ten times the guard would cost each team: nothing, unless it leans on it."""
        statistics = Statistics.from_arrays(_flat(summit.statistics), self._soft.pairs)
        both = [self.maximised(statistics, summit.teams.classes, k * EDGE) for k in (1, 10)]
        cost, moved = np.zeros(len(summit.gain)), np.zeros(len(summit.gain), bool)
        for p in (p for p in self.passes.spec.parameters if p.domain != "real"):
            sharp, blurred = (teams.parts[p.name] for teams in both)
            if p.domain == MATRIX:
                sharp, blurred = (
                    np.asarray(np.linalg.cholesky(M).diagonal(0, -2, -1)) for M in (sharp, blurred)
                )
            moved |= (abs(blurred / sharp - 1) > 0.01).reshape(len(moved), -1).any(axis=1)
        if moved.any():
            sharp, blurred = (self.expected(expect, teams.take(moved))[1] for teams in both)
            cost[moved] = (sharp - blurred).clip(min=0)
        return cost


def _outer(u: Floats, v: Floats) -> Floats:
    return u[..., None] * v[..., None, :]


def _flat(by_team: Values) -> dict[str, Floats]:
    return {name: array.reshape(-1, *array.shape[2:]) for name, array in by_team.items()}


def _further(momentum: Floats, old: Floats, new: Floats) -> Floats:
    return np.asarray(new + along_classes(momentum, new) * (new - old))
