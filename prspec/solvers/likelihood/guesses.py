"""Where the search for a maximum starts: the best of some guesses from the moments of x."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.density.estimates import EDGE, softened, without_rounding
from prspec.kernels.density.matrices import Factored
from prspec.kernels.density.passes import Likelihood, Values
from prspec.kernels.density.statistics import Statistics
from prspec.language.density import MATRIX, SIMPLEX, Parameter
from prspec.language.sizes import FEATURES

Evaluate = Callable[[Values], Likelihood]
#: Guesses need only find the units. A smaller gain, per sample, may come of idling a component.
_WORTHWHILE = 0.25


def tried(evaluate: Evaluate, values: Values) -> Likelihood | None:
    try:
        result = evaluate(values)
    except np.linalg.LinAlgError:
        return None
    finite = np.isfinite(result.value) and all(
        np.isfinite(u).all() for u in result.gradient.values()
    )
    return result if finite else None


def _guesses(
    parameter: Parameter, sizes: Mapping[str, int], statistics: Statistics, soft: Statistics
) -> Iterator[Floats]:
    """Values in the units that a parameter might have. The formula decides between them."""
    mean, variance = statistics.means["x"], soft.moments["var(x)"]
    spread, rank = np.sqrt(variance), parameter.sizes.count(FEATURES)
    shape = replace(parameter, shared=False).shape(len(mean), sizes)
    plain = {"real": 0.0, "unit": 0.5}.get(parameter.domain, 1.0)
    guesses = [np.full((len(mean), *[mean.shape[1]] * rank), plain)]
    if parameter.domain == MATRIX and parameter.sizes[-1] != FEATURES:
        yield np.broadcast_to(np.eye(shape[-1]), shape[parameter.shared :]).copy()
        return
    if parameter.domain == MATRIX:
        covariance = soft.moments["cov(x)"]
        guesses = [covariance, np.array([Factored(matrix).inverse for matrix in covariance])]
    elif rank < 2:
        size = np.maximum(abs(mean), EDGE * spread)
        scaled = [spread, variance, size, 1 / spread, 1 / variance, 1 / size]
        scaled += [size**2 / variance, variance / size, size / variance]
        if parameter.domain == "real":
            scaled = [mean, np.log(size), np.log(spread), np.log(variance)]
        elif parameter.domain == "unit":
            scaled = [mean.clip(0.01, 0.99)]
        elif parameter.domain == SIMPLEX:
            scaled = [size + size.mean(axis=1, keepdims=True) / 100] * rank
        scaled = [guess if rank else guess.mean(axis=1) for guess in scaled]
        guesses = scaled + guesses if rank else guesses + scaled
    stated = [axis for axis, size in enumerate(parameter.sizes, 1) if size != FEATURES]
    for guess in (np.broadcast_to(np.expand_dims(g, stated), shape).copy() for g in guesses):
        if stated:
            guess = _apart(parameter, guess, np.expand_dims(spread, stated) if rank == 1 else 1)
        if parameter.domain == SIMPLEX:
            guess /= guess.sum(axis=-1, keepdims=True)
        yield np.array(np.average(guess, 0, statistics.total_weight)) if parameter.shared else guess


def _apart(parameter: Parameter, guess: Floats, spread: Floats | float) -> Floats:
    """Along an index of the author's, elements that started out equal could stay so for ever."""
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, guess.shape[1:])
    if parameter.domain == "real":
        return guess + spread * noise
    if parameter.domain == MATRIX:
        return guess * np.exp(noise[..., :1, :1])
    return np.asarray(
        guess ** np.exp(noise) if parameter.domain == "unit" else guess * np.exp(noise)
    )


def alike(parameters: Sequence[Parameter]) -> list[list[str]]:
    """Names that might be interchangeable, as are the means of a mixture."""
    kinds: dict[tuple[str, tuple[str, ...], bool], list[str]] = {}
    for p in parameters:
        kinds.setdefault((p.domain, p.sizes, p.shared), []).append(p.name)
    return list(kinds.values())


def first_guess(
    parameters: Sequence[Parameter],
    sizes: Mapping[str, int],
    statistics: Statistics,
    evaluate: Evaluate,
    weight: float,
) -> dict[str, Floats]:
    """`evaluate` is called a few hundred times, so it sees only a sample, of this total weight."""
    statistics = without_rounding(statistics)
    soft = softened(statistics)
    choices = {p.name: list(_guesses(p, sizes, statistics, soft)) for p in parameters}
    values = {name: guesses[0] for name, guesses in choices.items()}
    best, kinds, singles = -np.inf, alike(parameters), [[name] for name in choices]
    for groups in [singles] if kinds == singles else [kinds, singles]:
        # Two at a time, since parameters such as a shape and a rate are right only together.
        for pair in combinations(groups, min(2, len(groups))):
            before, needed = values, best + _WORTHWHILE * weight
            for guesses in product(*(choices[group[0]] for group in pair)):
                changed = before | {
                    name: guess
                    for group, guess in zip(pair, guesses, strict=True)
                    for name in group
                }
                if (result := tried(evaluate, changed)) and result.value > needed:
                    best = needed = result.value
                    values = changed
    return values
