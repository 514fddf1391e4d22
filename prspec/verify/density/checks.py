"""Each check takes a probe and returns the worst relative error, or raises Mismatch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.errors import ValidationError
from prspec.kernels.density.estimates import at_edge, computed
from prspec.kernels.density.matrices import Factored
from prspec.language.density import MATRIX, split_view
from prspec.verify.compare import NOISE_FLOOR, TOLERANCE, Mismatch, Quantities, compare
from prspec.verify.density.probes import CLASSES, Probe
from prspec.verify.reference.density import mp
from prspec.verify.reference.evaluator import Branches, Neighbourhood
from prspec.verify.reference.numbers import Undefined, arithmetic


def _compare(
    probe: Probe, found: Quantities, expected: Callable[[Probe], Quantities], floor: float = 0.0
) -> float:
    return compare(
        found,
        expected(probe),
        lambda: expected(probe.moved(scale=1 + 1e-14 * probe.noise())),
        lambda: expected(probe.moved(shift=0.01 * probe.noise())),
        floor,
    )


def _posteriors(probe: Probe) -> list[dict[str, Any]]:
    classes = [probe.samples(c) for c in range(CLASSES)]
    prior = probe.reference.prior(classes)
    return [probe.reference.posterior(prior, samples) for samples in classes]


def _as_floats(classes: Sequence[Mapping[str, Any]]) -> dict[str, Floats]:
    return {name: np.array([own[name] for own in classes], np.float64) for name in classes[0]}


def log_densities(probe: Probe, scale: float = 1.0) -> float:
    """At the probe's samples times `scale`."""
    spec, (name, formulas) = probe.spec, probe.spec.scoring
    values = _as_floats(_posteriors(probe)) if spec.bayes else probe.random_parameters()
    views = [probe.reference.with_views(spec.learned, probe.of_class(values, c)) for c in (0, 1)]
    probe = probe.moved(scale)
    # One row more than a block holds; the first and the last few are compared.
    X = np.vstack([probe.X[:1], np.resize(probe.X[::-1], (60, probe.width)), probe.X[1:5]])
    found = probe.passes.log_densities(X, probe.passes.arguments(values, CLASSES))
    found = np.delete(found, np.s_[1:61], axis=1)

    def label(c: int, row: int) -> str:
        return f"{name} of sample {row} in class {c}"

    def expected(probe: Probe) -> Quantities:
        return {
            label(c, row): [
                probe.reference.value(formulas, name, views[c] | {"x": probe.X[row].tolist()})
            ]
            for c, row in np.ndindex(found.shape)
        }

    labelled = {label(c, row): [value] for (c, row), value in np.ndenumerate(found)}
    return _compare(probe, labelled, expected)


def _along(
    probe: Probe, values: Mapping[str, Floats], name: str, direction: Floats
) -> Neighbourhood:
    """The log-likelihood on a line through `values`."""

    def likelihood(step: Sequence[Any], branches: Branches) -> Any:
        moved = {**values, name: values[name].astype(object) + direction.astype(object) * step[0]}
        return mp.fsum(
            probe.reference.log_likelihood(probe.of_class(moved, c), probe.samples(c), branches)
            for c in range(CLASSES)
        )

    return Neighbourhood(arithmetic(extreme=False), likelihood, [0])


def log_likelihood(probe: Probe, scale: float = 1.0) -> float:
    values, probe = probe.random_parameters(), probe.first(3).moved(scale)
    lines = {p.name: probe.direction(p, values[p.name]) for p in probe.spec.parameters}

    def expected(probe: Probe) -> Quantities:
        total = mp.fsum(
            probe.reference.log_likelihood(probe.of_class(values, c), probe.samples(c))
            for c in range(CLASSES)
        )
        return {"the log-likelihood": [total]} | {
            f"its slope by {name}": [_along(probe, values, name, line).slope([1])]
            for name, line in lines.items()
        }

    result = probe.passes.likelihood(probe.labelled(), values)
    found = {"the log-likelihood": [result.value]} | {
        f"its slope by {name}": [(result.gradient[name] * line).sum()]
        for name, line in lines.items()
    }
    return _compare(probe, found, expected, NOISE_FLOOR)


def statistics(probe: Probe) -> float:
    """Two pieces add up to the whole, and the moments of x are those that define them."""
    passes = probe.passes
    whole = passes.statistics(probe.labelled()).arrays()
    if not all(np.isfinite(array).all() for array in whole.values()):
        raise Undefined
    first, second = (passes.statistics(probe.labelled(part)) for part in (slice(1), slice(1, None)))
    found = {name: array.ravel() for name, array in (first + second).arrays().items()}

    def expected(probe: Probe) -> Quantities:
        known: dict[str, list[Any]] = {"mean(x)": [], "var(x)": [], "cov(x)": []}
        for c in range(CLASSES):
            X = np.vectorize(mp.mpf)(probe.X[c::CLASSES])
            share = np.vectorize(mp.mpf)(probe.weight[c::CLASSES])
            share = share / share.sum()
            covariance = (X - share @ X).T * share @ (X - share @ X)
            for name, array in zip(
                known, (share @ X, covariance.diagonal(), covariance), strict=True
            ):
                known[name] += array.ravel().tolist()
        return {name: known.get(name) or array.ravel().tolist() for name, array in whole.items()}

    # Of a feature that is constant, the variance is the square of its mean's rounding error.
    largest = max(abs(array).max() for name, array in whole.items() if name.startswith("mean"))
    return _compare(probe, found, expected, 1e-20 * largest**2)  # type: ignore[arg-type]


def _learned(probe: Probe) -> dict[str, Floats]:
    return computed(probe.passes, probe.passes.statistics(probe.labelled()), probe.width)


def estimate(probe: Probe) -> float:
    """The score vanishes at the estimate, and the likelihood has a maximum there."""
    spec, values, worst = probe.spec, _learned(probe), 0.0
    for parameter, view in zip(spec.parameters, probe.kernels.table("ESTIMATES"), strict=True):
        value = values[parameter.name]
        if at_edge(parameter, value).any():
            raise Undefined
        for place in np.ndindex(value.shape[:-2]) if parameter.domain == MATRIX else ():
            value[place] = Factored(value[place]).view(split_view(view)[0])
    for parameter in spec.parameters:
        value = values[parameter.name]
        line = _along(probe, values, parameter.name, probe.direction(parameter, value))
        slope, curvature = line.slope([1]), line.curvature([1], [1])
        # Newton's step is how far the estimate is from the root.
        error = float(abs(slope / curvature) / (abs(value).max() or 1)) if curvature else np.inf
        if error > TOLERANCE:
            raise Mismatch(f"the score of {parameter.name}", float(slope), 0.0, error)
        if curvature > 0:
            raise ValidationError(
                f"where the score of `{parameter.name}` vanishes, the likelihood of "
                f"`{spec.name}` has a minimum, not a maximum. Check the signs in `log_density`."
            )
        worst = max(worst, error)
    return worst


def posterior(probe: Probe) -> float:
    """The kernel follows the stated posterior, and that follows from the prior."""

    def expected(probe: Probe) -> Quantities:
        return {k: v.ravel().tolist() for k, v in _as_floats(_posteriors(probe)).items()}

    found = {name: value.ravel().tolist() for name, value in _learned(probe).items()}
    return max(_compare(probe, found, expected), _bayes_rule(probe))


def _bayes_rule(probe: Probe) -> float:
    spec, reference, samples = probe.spec, probe.reference, probe.samples(0)
    assert spec.bayes is not None
    points = [
        probe.of_class(probe.random_parameters(), c) for c in range(CLASSES) for _ in range(2)
    ]
    prior = reference.prior([probe.samples(c) for c in range(CLASSES)])
    later, x = reference.posterior(prior, probe.samples(1)), samples[0][0]

    def log_evidence(before: Mapping[str, Any], seen: Any) -> list[Any]:
        """log of likelihood × prior / posterior, at each point."""
        after = reference.posterior(before, seen)
        return [
            reference.log_likelihood(point, seen)
            + reference.log_prior(point, before)
            - reference.log_prior(point, after)
            for point in points
        ]

    def error(values: list[Any], wanted: Any) -> float:
        return float(max(abs(value - wanted) for value in values) / max(1, abs(wanted)))

    worst = 0.0
    for before in (prior, later):  # the second is one step of the recursion
        values = log_evidence(before, samples)
        worst = max(worst, error(values, values[0]))
        if worst > TOLERANCE:
            raise ValidationError(
                f"the `posterior` of `{spec.name}` is not proportional to prior × likelihood.\n"
                "  The log of their ratio must not depend on the parameters, but it takes the "
                f"values {float(min(values)):.9g} and {float(max(values)):.9g}.\n"
                f"  At: {probe.describe()}."
            )
    inputs = reference.with_views(spec.learned, later) | {"x": x}
    stated = reference.value(spec.bayes.predictive, "log_predictive", inputs)
    values = log_evidence(later, [(x, 1.0)])
    if error(values, stated) > TOLERANCE:
        raise ValidationError(
            f"the `log_predictive` of `{spec.name}` is not the density averaged over the "
            f"posterior.\n  It gives {float(stated):.12g}; density × prior / posterior gives "
            f"{float(values[0]):.12g}. For that, `log_prior` must include its normaliser.\n"
            f"  At: {probe.describe()}."
        )
    return max(worst, error(values, stated))
