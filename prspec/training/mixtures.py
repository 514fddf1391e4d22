"""Fit a mixture: several starts compete on some of the rows, and the best goes on with all."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.data.source import InMemory
from prspec.errors import DataError
from prspec.kernels import threads
from prspec.kernels.density.estimates import check_domain, computed
from prspec.kernels.density.mixtures import Expectation, MixturePasses
from prspec.kernels.density.passes import Likelihood, Values
from prspec.kernels.density.statistics import Statistics
from prspec.language import Auto
from prspec.language.density import SIMPLEX
from prspec.solvers.likelihood import maximise
from prspec.solvers.likelihood.clusters import clusters
from prspec.solvers.likelihood.em import Steps, Teams, Undefined
from prspec.solvers.likelihood.guesses import first_guess, tried
from prspec.solvers.outcome import Status
from prspec.training.density_sums import SUPPORT, Sums, own_totals
from prspec.training.records import Options, Report
from prspec.training.subsample import representative

#: A contest has so many starts. After some steps the best few take more, and the best wins.
_STARTS, _FIRST_STEPS, _FINALISTS, _MORE_STEPS = 12, 6, 3, 15
#: Variations of the winner then challenge it, until the finalists end within `_ALIKE` of it.
_CONTESTS, _ALIKE = 4, 1e-3
#: A numerical search has fewer, since each costs more.
_SEARCHES, _SEARCH_STEPS = 5, 60
#: The share of its class that a first cluster is lent, so that it rules out no sample.
_FIRST_LOAN = 0.03
#: The rows of a class that starts see, and the most values that all starts together may hold.
_LEAST_ROWS, _MOST_ROWS, _MOST_VALUES = 2000, 20_000, 1 << 25
#: A collapse gains less than so many times what `Steps.collapse` gives. Under `_HELD` is none.
_PENALTY, _HELD = 20, 1e-4


def _passes(sums: Sums) -> MixturePasses:
    assert isinstance(sums.passes, MixturePasses)
    return sums.passes


def _sample(sums: Sums, seed: int) -> Sums:
    passes = _passes(sums)
    values = sum(math.prod(p.shape(1, passes.sizes)) for p in passes.parameters)
    rows = min(max(_LEAST_ROWS, 200 * passes.components, 20 * values // passes.width), _MOST_ROWS)
    return replace(sums, source=InMemory(representative(sums.source, rows, seed)))


def _team_classes(sums: Sums) -> Integers:
    """A row for each set of classes that are fitted together."""
    classes = np.arange(len(sums.classes))
    return classes[None] if _passes(sums).mixture.joint else classes[:, None]


def _first_clusters(
    sample: Sums, teams: Integers, starts: int, seed: int, varied: Values | None = None
) -> Statistics:
    """The axis counts the teams, then their starts, their classes and the clusters."""
    passes, rows = _passes(sample), sample.by_class.of_classes(teams.ravel())
    logs = passes.component_logs(rows, varied) if varied else None
    found = clusters(rows, passes.components, starts, seed, logs)
    order = np.arange(len(found.rows)).reshape(*teams.shape, starts, -1).swapaxes(1, 2)
    return passes.statistics(found.of_classes(order.ravel()))


def _best_start(steps: Steps, sums: Sums, options: Options, tol: float) -> tuple[Values, float]:
    """For each team, the components' values; and how much they lean on the guard."""
    sample, classes, passes = _sample(sums, options.seed), _team_classes(sums), steps.passes
    values = sum(math.prod(p.shape(classes.size, passes.sizes)) for p in passes.parameters)
    starts = min(_STARTS, _MOST_VALUES // values + 2) if passes.components > 1 else 1
    expect = partial(sample.of, MixturePasses.expectation)

    def best(teams: Teams, groups: int, epochs: int, count: int) -> tuple[Teams, Floats, Floats]:
        """The leaders of each group, their collapse, and how far its last one is behind."""
        summit = steps.climb(expect, teams, Auto(epochs, max(tol, _ALIKE / 10)), lambda _: None)
        collapse = steps.collapse(expect, summit)
        merit = (summit.objective - _PENALTY * collapse).reshape(groups, -1)
        # Starts that have met differ by rounding, which must not decide.
        behind = (merit.max(axis=1, keepdims=True) - merit).round(8)
        ranks = behind.argsort(axis=1, kind="stable")[:, :count]
        chosen = np.take_along_axis(np.arange(merit.size).reshape(merit.shape), ranks, 1).ravel()
        return summit.teams.take(chosen), collapse[chosen], behind.max(axis=1)

    winners: Teams | None = None
    settled, worst = [], 0.0
    for contest in range(1, _CONTESTS + 1):
        varied = passes.joined(winners.flat) if winners else None
        first = _first_clusters(sample, classes, starts, options.seed * _CONTESTS + contest, varied)
        teams = steps.maximised(first, classes.repeat(starts, axis=0), _FIRST_LOAN)
        teams = best(teams, len(classes), _FIRST_STEPS, _FINALISTS)[0]
        teams = winners.beside(teams) if winners else teams
        winners, collapse, lead = best(teams, len(classes), _MORE_STEPS, 1)
        done = (lead < _ALIKE) | (contest == _CONTESTS)
        settled.append(winners.take(done))
        worst = max(worst, collapse[done].max(initial=0))
        winners, classes = winners.take(~done), classes[~done]
        if done.all():
            break
    return reduce(Teams.beside, settled).parts, float(worst)


def by_em(sums: Sums, overall: Statistics, options: Options) -> tuple[dict[str, Floats], Report]:
    passes, limits, classes = _passes(sums), options.limits(sums.spec.update), _team_classes(sums)
    steps, report = Steps(passes, overall), Report(math.nan, converged=False, stop_reason="")
    for parameter, value in zip(
        passes.spec.parameters, computed(passes, overall).values(), strict=True
    ):
        check_domain(parameter, value)
    shares = overall.total_weight[classes].sum(axis=1) / overall.total_weight.sum()

    def expect(runs: Integers, parts: Values) -> Expectation:
        def plain() -> tuple[Floats, Values]:
            found = sums.of(MixturePasses.expectation, runs, parts)
            return found.log_likelihoods, found.statistics.arrays()

        logs, arrays = options.remembered(plain, runs, parts)
        return Expectation(logs, Statistics.from_arrays(arrays, overall.pairs))

    def record(likelihoods: Floats) -> None:
        report.criterion, report.updates = float(-shares @ likelihoods), report.updates + 1
        report.history.append({"epoch": report.updates, "criterion": report.criterion})
        options.progress(report.updates / limits.epochs)

    with threads.one_blas_thread(), np.errstate(all="ignore"):
        try:
            start = partial(_best_start, steps, sums, options, limits.tol)
            parts, collapse = options.remembered(start, "start")
            summit = steps.climb(expect, Teams(classes, dict(parts)), limits, record)
        except Undefined:
            alike = overall.of_classes(classes.repeat(passes.components))
            raise _undefined(sums, partial(steps.maximised, alike, classes)) from None
    report.converged = bool(summit.gain.max() <= limits.tol)
    report.stop_reason = f"an EM step gains {max(summit.gain.max(), 0):.1e} at most"
    if not report.converged:
        report.stop_reason = f"the limit of {limits.epochs} epochs was reached"
        report.warnings.append(f"No maximum was reached: {report.stop_reason}.")
    if collapse > _HELD:
        report.stop_reason += "; a component has collapsed as far as the guard allows"
    return passes.joined(summit.teams.flat), report


def _undefined(sums: Sums, alike: "partial[Teams]") -> DataError:
    """Names the row at fault, if there is one even when every component is the whole class."""
    with suppress(Undefined):
        sums.of(own_totals, _passes(sums).joined(alike().flat), SUPPORT)
    return DataError(
        f"with these data and constants, the likelihood of `{sums.spec.name}` is not finite"
    )


def searched_start(sums: Sums, options: Options) -> dict[str, Floats]:
    """For a component without a closed form: where the best of a few short searches ends."""
    sample = _sample(sums, options.seed)
    each = [_searched(sample.only(sums.classes[own]), options) for own in _team_classes(sums)]
    return each[0] if len(each) == 1 else {k: np.concatenate([e[k] for e in each]) for k in each[0]}


def _searched(sample: Sums, options: Options) -> dict[str, Floats]:
    passes, few, classes = _passes(sample), sample.few(), np.arange(len(sample.classes))[None]
    overall, weight = passes.statistics(sample.by_class), few.source.census.totals.sum()
    steps, found = Steps(passes, overall), []
    # Each component guesses by its own cluster. Of what they share, the first guess is taken.
    guessed = [replace(p, shared=False) for p in passes.spec.parameters]

    def joined(parts: Values) -> dict[str, Floats]:
        values = passes.joined(parts)
        for name in (p.name for p in guessed if p.domain == SIMPLEX):
            values[name] /= values[name].sum(axis=-1, keepdims=True)
        return values

    def evaluate(parts: Values) -> Likelihood:
        return few.of(MixturePasses.likelihood, joined(parts))

    limits = Auto(_SEARCH_STEPS, 1e-4)
    first = _first_clusters(sample, classes, _SEARCHES, options.seed)
    for own in np.arange(len(first.total_weight)).reshape(_SEARCHES, -1):
        statistics = steps.guarded(first.of_classes(own), classes, _FIRST_LOAN)
        start = joined(first_guess(guessed, passes.sizes, statistics, evaluate, weight))
        if tried(sample.likelihood, start):
            arguments = sample.likelihood, overall.total_weight, limits, lambda _: None
            values, outcome = maximise(passes.parameters, start, *arguments)
            found.append(((outcome.status is Status.DIVERGING, outcome.criterion), values))
    return min(found, key=lambda result: result[0])[1] if found else start
