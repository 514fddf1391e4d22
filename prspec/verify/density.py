"""Probes of a spec with class densities: small random samples inside the density's support."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from prspec.arrays import Floats, Matrix
from prspec.errors import DataError, ValidationError
from prspec.kernels import interface
from prspec.kernels.density.estimates import as_parameter, at_edge, computed
from prspec.kernels.density.linear import Linear
from prspec.kernels.density.mixtures import MixturePasses, passes_for
from prspec.kernels.density.passes import Labelled, Likelihood, Passes, Values
from prspec.kernels.module import DENSE, Kernels, Verdict
from prspec.kernels.samples import in_layout
from prspec.kernels.shapes import density_sizes
from prspec.language.density import MATRIX, SIMPLEX, DensitySpec, Parameter
from prspec.language.syntax import names_in
from prspec.verify.compare import (
    NOISE_FLOOR,
    TOLERANCE,
    Probe,
    Quantities,
    probe_around,
    separately,
)
from prspec.verify.harness import SPARSE, Extremes, in_words, settings_of, validate
from prspec.verify.reference.density import NUMBERS, Reference, Samples, mp
from prspec.verify.reference.evaluator import Branches, Neighbourhood
from prspec.verify.reference.numbers import Undefined

_CLASSES = range(2)
#: A density may have values in only some of these ranges.
_REGIONS = ((-1.5, 1.5), (0.05, 0.95), (1.1, 4.0))
_RANGES = {"real": (-0.7, 0.7), "positive": (0.6, 2.5), "unit": (0.15, 0.85), MATRIX: (-1, 1)}
_RANGES[SIMPLEX] = _RANGES["positive"]
#: Sums of raw squares would lose eight digits here.
_FAR_ORIGIN = 1e4
_CAUSES = (
    "a wrong sign that puts a parameter outside its domain",
    "a matrix that is not positive definite",
)


@dataclass(frozen=True)
class _Case:
    spec: DensitySpec
    passes: Passes
    constants: Mapping[str, float]
    #: The rows belong to the classes in turn.
    X: Floats
    weight: Floats
    rng: np.random.Generator
    layout: str

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.spec, self.constants, self.passes.sizes)

    @cached_property
    def classes(self) -> list[Samples]:
        rows = list(zip(self.X.tolist(), self.weight.tolist(), strict=True))
        return [rows[c :: len(_CLASSES)] for c in _CLASSES]

    def stored(self, X: Floats) -> Matrix:
        return in_layout(X, self.layout)

    def labelled(self, rows: slice = slice(None)) -> Labelled:
        target = np.arange(len(self.X)) % len(_CLASSES)
        return Labelled.of(
            self.stored(self.X[rows]), target[rows], self.weight[rows], len(_CLASSES)
        )

    def random_parameters(self) -> dict[str, Floats]:
        values = {}
        for parameter in self.spec.parameters:
            shape = parameter.shape(len(_CLASSES), self.passes.sizes)
            value = np.asarray(self.rng.uniform(*_RANGES[parameter.domain], shape))
            if parameter.domain == MATRIX:
                value = value @ value.mT + np.eye(shape[-1]) / 2
                value = (value + value.mT) / 2
            if parameter.domain == SIMPLEX:
                value /= value.sum(axis=-1, keepdims=True)
            values[parameter.name] = value
        return values

    def direction(self, parameter: Parameter, value: Floats) -> Floats:
        """A random one, along which an error in any element shows. A matrix stays symmetric."""
        shape = value.shape
        direction = np.asarray(self.rng.uniform(0.2, 1, shape) * self.rng.choice([-1, 1], shape))
        return direction + direction.mT if parameter.domain == MATRIX else direction

    def of_class(self, values: Values, c: int) -> dict[str, Any]:
        """As the reference takes them."""
        shared = {parameter.name for parameter in self.spec.parameters if parameter.shared}
        return {k: np.asarray(v if k in shared else v[c]).tolist() for k, v in values.items()}

    def along(
        self, values: Values, name: str, direction: Floats, classes: list[Samples], prior: bool
    ) -> Neighbourhood:
        """The log-likelihood, perhaps with the log prior, on a line through `values`."""

        def likelihood(step: Sequence[Any], branches: Branches) -> Any:
            there = values[name].astype(object) + direction.astype(object) * step[0]
            each = [self.of_class({**values, name: there}, c) for c in range(len(classes))]
            return mp.fsum(
                self.reference.log_likelihood(point, own, branches)
                + (self.reference.log_prior_beside(point, branches) if prior else 0)
                for point, own in zip(each, classes, strict=True)
            )

        return Neighbourhood(NUMBERS, likelihood, [0])

    def posteriors(self) -> dict[str, Floats]:
        prior = self.reference.prior(self.classes)
        each = [self.reference.posterior(prior, samples) for samples in self.classes]
        return {name: np.array([own[name] for own in each], np.float64) for name in prior}

    def learned(self) -> dict[str, Floats]:
        return computed(self.passes, self.passes.statistics(self.labelled()))

    def probe(
        self, found: Quantities, expected: Callable[["_Case"], Quantities], floor: float = 0.0
    ) -> Probe:
        return probe_around(
            self.X, 0.01, found, lambda X: expected(replace(self, X=X)), self.describe, floor
        )

    def describe(self) -> str:
        return in_words({"the range of x": [self.X.min(), self.X.max()], **self.constants})


def _flattened(arrays: Mapping[str, Floats]) -> Quantities:
    return {name: array.ravel().tolist() for name, array in arrays.items()}


def _log_densities(case: _Case, scale: float = 1.0) -> Probe:
    passes, name = case.passes, case.spec.scoring[0]
    values = case.posteriors() if case.spec.bayes else case.random_parameters()
    # One row more than a block holds. The first and the last few are compared, and no other is
    # like them, so that a wrong index shows.
    others, case = case.X[5:] * scale, replace(case, X=case.X[:5] * scale)
    X = np.vstack([case.X[:1], np.resize(others, (60, case.X.shape[1])), case.X[1:]])
    found = passes.log_densities(case.stored(X), passes.stacked(values, len(_CLASSES)), 1)

    def expected(case: _Case) -> Quantities:
        each = (_log_densities_in(case, values, c, case.X) for c in _CLASSES)
        return separately(name, (value for own in each for value in own))

    return case.probe(separately(name, np.delete(found, np.s_[1:61], axis=1).flat), expected)


def _log_densities_in(case: _Case, values: Values, c: int, X: Floats) -> list[Any]:
    name, formulas = case.spec.scoring
    views = case.reference.with_views(case.spec.learned, case.of_class(values, c))
    return [case.reference.value(formulas, name, views | {"x": x}) for x in X.tolist()]


def _tangents(case: _Case) -> Probe:
    """The differences between the classes are those of their tangents, at any x."""
    values = case.posteriors() if case.spec.bayes else case.random_parameters()
    passes, name = case.passes, "the difference between two classes"
    centre = case.X[-1] * (passes.kernels.table(interface.DEGREES)["common_square"] or 0.01)
    linear, case = Linear.of(passes, passes.stacked(values, 2), centre), replace(case, X=case.X[:4])
    scores = linear.scores(case.X, np.zeros(2), -np.inf, 1) if linear else None

    def expected(case: _Case) -> Quantities:
        first, second = (_log_densities_in(case, values, c, case.X) for c in _CLASSES)
        return {name: [b - a for a, b in zip(first, second, strict=True)]}

    return case.probe({name: [np.nan] * 4 if scores is None else [*scores[:, 1]]}, expected)


def _mean_log_densities(case: _Case) -> Probe | None:
    """The degree that is claimed lets the moments stand for the samples."""
    values = case.posteriors() if case.spec.bayes else case.random_parameters()
    passes, name, count = case.passes, "the mean log density", len(_CLASSES)
    statistics = passes.statistics(case.labelled())
    many = replace(statistics, total_weight=100 * statistics.total_weight)
    if (found := passes.mean_log_densities(many, values)) is None:
        return None

    def mean(case: _Case, c: int) -> Any:
        weight = case.weight[c::count]
        return mp.fdot(_log_densities_in(case, values, c, case.X[c::count]), weight / weight.sum())

    return case.probe({name: [*found]}, lambda case: {name: [mean(case, c) for c in _CLASSES]})


def _log_likelihood(case: _Case, scale: float = 1.0) -> Probe:
    values, case = (
        case.random_parameters(),
        replace(case, X=case.X[:3] * scale, weight=case.weight[:3]),
    )
    result = case.passes.likelihood(case.labelled(), values)
    return _with_slopes(case, "the log-likelihood", values, result, prior=False)


def _log_prior(case: _Case) -> Probe:
    result = case.passes.prior(values := case.random_parameters(), len(_CLASSES))
    return _with_slopes(case, "the log prior", values, result, prior=True)


def _with_slopes(case: _Case, what: str, values: Values, result: Likelihood, prior: bool) -> Probe:
    lines = {p.name: case.direction(p, values[p.name]) for p in case.spec.parameters}

    def named(value: Any, slopes: Mapping[str, Any]) -> Quantities:
        return {what: [value]} | {f"its slope by {k}": [slopes[k]] for k in lines}

    def expected(case: _Case) -> Quantities:
        classes: list[Samples] = [[] for _ in _CLASSES] if prior else case.classes
        near = {k: case.along(values, k, line, classes, prior) for k, line in lines.items()}
        return named(next(iter(near.values())).value, {k: near[k].slope([1]) for k in lines})

    slopes = {name: (result.gradient[name] * line).sum() for name, line in lines.items()}
    return case.probe(named(result.value, slopes), expected, NOISE_FLOOR)


def _statistics(case: _Case) -> Probe:
    """Two pieces add up to the whole, and the moments of x are those that define them."""
    whole, first, second = (
        case.passes.statistics(case.labelled(rows)) for rows in np.s_[:, :1, 1:]
    )
    if (
        case.layout != DENSE
    ):  # the dense kernel answers for the functions of x, through the estimate
        whole = case.passes.statistics(replace(case, layout=DENSE).labelled())
    if not all(np.isfinite(array).all() for array in whole.arrays().values()):
        raise Undefined

    def expected(case: _Case) -> Quantities:
        known = case.reference.moments(case.classes)
        return {name: known.get(name, own) for name, own in _flattened(whole.arrays()).items()}

    # Of a feature that is constant, the variance is the square of its mean's rounding error.
    floor = 1e-20 * max(abs(mean).max() for mean in whole.means.values()) ** 2
    return case.probe(_flattened((first + second).arrays()), expected, floor)


def _components(case: _Case, passes: MixturePasses) -> tuple[dict[str, Floats], list[Samples]]:
    """What an E step and the estimator give, and the samples as the reference shares them out."""
    parts = passes.split(case.random_parameters(), len(_CLASSES))
    # Alike, so that none is left with a single sample.
    own = {k: 0.9 * part[0] + 0.1 * part[: passes.components] for k, part in parts.items()}
    found = passes.expectation(
        Labelled(case.X, [np.arange(len(case.X))], case.weight), np.zeros(1, np.int64), own
    )
    assert found is not None
    reference = Reference(passes.spec, case.constants, passes.sizes)
    each = [{k: part[m].tolist() for k, part in own.items()} for m in range(passes.components)]
    rows = case.X.tolist()
    terms = np.array(
        [[mp.exp(reference.log_likelihood(at, [(x, 1)])) for x in rows] for at in each]
    )
    weights = terms / terms.sum(axis=0) * case.weight
    return computed(passes, found.statistics), [[*zip(rows, own, strict=True)] for own in weights]


def _estimate(case: _Case) -> Probe:
    """The score vanishes at the estimate, and the likelihood has a maximum there."""
    passes, steps = case.passes, {}
    if isinstance(passes, MixturePasses):
        values, classes = _components(case, passes)
    else:
        values, classes = case.learned(), case.classes
    case = replace(case, spec=(spec := passes.spec))
    if any(at_edge(p, values[p.name]).any() for p in spec.parameters):
        raise Undefined
    values = {p.name: as_parameter(passes, p, values[p.name]) for p in spec.parameters}
    for parameter in spec.parameters:
        direction = case.direction(parameter, value := values[parameter.name])
        if parameter.domain == SIMPLEX:  # only along it does the score vanish
            direction = value * (direction - (value * direction).sum(axis=-1, keepdims=True))
        if not direction.any():
            continue  # a simplex of one element
        line = case.along(values, parameter.name, direction, classes, prior=True)
        slope, curvature = line.slope([1]), line.curvature([1], [1])
        size = abs(values[parameter.name]).max() or 1
        step = float(slope / curvature / size) if curvature else np.inf
        steps[f"the relative distance of `{parameter.name}` from the root of its score"] = [step]
        if curvature > 0 and abs(step) <= TOLERANCE:
            raise ValidationError(
                f"where the score of `{parameter.name}` vanishes, the likelihood of "
                f"`{spec.name}` has a minimum, not a maximum. Check the signs in `log_density`."
            )
    return Probe(steps, {name: [0] for name in steps}, case.describe, floor=1)


def _posterior(case: _Case) -> Probe:
    """The kernel follows the stated posterior, and that follows from the prior."""
    _check_bayes_rule(case)
    return case.probe(_flattened(case.learned()), lambda case: _flattened(case.posteriors()))


def _check_bayes_rule(case: _Case) -> None:
    spec, reference, (samples, others) = case.spec, case.reference, case.classes
    assert spec.bayes is not None
    points = [case.of_class(case.random_parameters(), c) for c in _CLASSES for _ in range(2)]
    prior = reference.prior(case.classes)
    later, x = reference.posterior(prior, others), samples[0][0]

    def log_evidence(before: Mapping[str, Any], seen: Samples) -> list[Any]:
        """log of likelihood × prior / posterior, at each point."""
        after = reference.posterior(before, seen)
        return [
            reference.log_likelihood(point, seen)
            + reference.log_prior(point, before)
            - reference.log_prior(point, after)
            for point in points
        ]

    def differ(values: list[Any], wanted: Any) -> bool:
        return bool(max(abs(value - wanted) for value in values) > TOLERANCE * max(1, abs(wanted)))

    for before in (prior, later):  # the second is one step of the recursion
        if differ(values := log_evidence(before, samples), values[0]):
            raise ValidationError(
                f"the `posterior` of `{spec.name}` is not proportional to prior × likelihood.\n"
                "  The log of their ratio must not depend on the parameters, but it takes the "
                f"values {float(min(values)):.9g} and {float(max(values)):.9g}.\n"
                f"  At: {case.describe()}."
            )
    inputs = reference.with_views(spec.learned, later) | {"x": x}
    stated = reference.value(spec.bayes.predictive, "log_predictive", inputs)
    if differ(values := log_evidence(later, [(x, 1.0)]), stated):
        raise ValidationError(
            f"the `log_predictive` of `{spec.name}` is not the density averaged over the "
            f"posterior.\n  It gives {float(stated):.12g}; density × prior / posterior gives "
            f"{float(values[0]):.12g}. For that, `log_prior` must include its normaliser.\n"
            f"  At: {case.describe()}."
        )


_CHECKS: dict[str, tuple[str, Callable[..., Probe]]] = {
    "log_densities": ("the log density", _log_densities),
    "statistics": ("the sufficient statistics, and their merging", _statistics),
    "estimate": ("the estimator: the score vanishes, at a maximum", _estimate),
    "posterior": ("the posterior and the predictive, against prior × likelihood", _posterior),
    "log_likelihood": ("the log-likelihood and its gradient", _log_likelihood),
    "log_prior": ("the log prior and its gradient", _log_prior),
    "tangents": ("the linear form of the differences between the classes", _tangents),
    "log_densities_sparse": ("the log density", _log_densities),
    "statistics_sparse": ("the sufficient statistics", _statistics),
}


def kernels_to_check(kernels: Kernels, *, everything: bool) -> list[tuple[str, str]]:
    """Kernels see only float64, whatever the data's type."""
    layouts = {name: SPARSE if name.endswith("_sparse") else DENSE for name in _CHECKS}
    wanted = (kernel for kernel in layouts.items() if everything or kernel[1] == DENSE)
    return [(name, layout) for name, layout in wanted if kernels.has(name)]


def _small(spec: DensitySpec, varied: Mapping[str, float], width: int) -> dict[str, float]:
    """With sizes that the reference can afford, and that differ from the width."""
    sizing = {k: v for k, v in spec.constants.items() if k in names_in(*spec.sizes.values())}
    with suppress(DataError):
        small = {**varied, **dict.fromkeys(sizing, 3.0 if width == 2 else 2.0)}
        density_sizes(spec, small, width)
        return small
    return {**varied, **sizing}


def check(kernels: Kernels, name: str, layout: str) -> Verdict:
    spec, (subject, draw) = kernels.spec, _CHECKS[name]
    assert isinstance(spec, DensitySpec)
    of_one_sample, inside = draw in (_log_densities, _log_likelihood), list[_Case]()

    def probe(case: _Case, *scale: float) -> Probe | None:
        try:
            return draw(case, *scale)
        except (Undefined, np.linalg.LinAlgError, DataError):
            return None

    def ordinary() -> Iterator[Probe | None]:
        rng, settings = np.random.default_rng(0), settings_of(spec)
        for attempt in range(2 * len(_REGIONS)):
            width = max(spec.least_features, 3 - attempt % 2)
            X = rng.uniform(*_REGIONS[attempt // 2], (len(_CLASSES) * (width + 3) + 1, width))
            if layout != DENSE and attempt % 3 < 2:
                X[rng.random(X.shape) < 0.3] = 0
            constants = _small(spec, settings[attempt % 2 * (1 + attempt // 2 % 2)], width)
            passes, weight = passes_for(kernels, constants, width), rng.uniform(0.5, 2, len(X))
            case = _Case(spec, passes, constants, X, weight, rng, layout)
            if found := probe(case):
                inside.append(case)
                yield found
                if draw is _log_densities and layout == DENSE and len(inside) == 1:
                    yield _mean_log_densities(case)
        if inside and not of_one_sample and not (spec.mixture and draw is _estimate):
            yield probe(replace(inside[-1], X=inside[-1].X + _FAR_ORIGIN))

    extremes = Extremes(lambda level: [probe(inside[0], level / abs(inside[0].X).max())], 1.5)
    if spec.bayes and draw is _log_densities:
        subject = subject.replace("log density", "log predictive density")
    largest = extremes if of_one_sample else None
    return validate(spec, name, subject, ordinary(), largest, layout=layout, causes=_CAUSES)
