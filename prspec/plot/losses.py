"""The loss as a function of the score, from the formulas as written. Nothing is compiled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from prspec.api.inspection import unwrapped
from prspec.api.model import spec_of
from prspec.arrays import Floats
from prspec.errors import DataError, SpecError
from prspec.kernels.constants import given_arrays
from prspec.kernels.shapes import Shapes, with_arrays
from prspec.language import Spec, WeightedSpec
from prspec.language.model import Value
from prspec.language.primal import with_weights
from prspec.language.structure import structure_of
from prspec.plot import style
from prspec.verify.reference.evaluator import Branches, Evaluator, Neighbourhood
from prspec.verify.reference.numbers import Undefined, arithmetic
from prspec.verify.reference.weighted import Reference, Sample

_POINTS = 121
_HEIGHTS = (r"loss $\ell$", r"slope $\ell\,'$", r"curvature $\ell\,''$")


@dataclass(frozen=True)
class Curves:
    across: str
    #: For each case, the rows: abscissa, loss, slope, curvature. A column of NaN marks a kink.
    cases: dict[str, Floats]
    #: What was held fixed, if the loss depends on more than the abscissa.
    held: str


def loss(
    *specs: Any,
    derivative: int = 0,
    constants: Mapping[str, Any] | None = None,
    span: tuple[float, float] | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The loss against the margin z·g, or its slope (`derivative=1`) or curvature (2).

    Takes specs, loaded specs and fitted models. A constant applies to each spec that has it.
    """
    if derivative not in (0, 1, 2):
        raise DataError(f"`derivative` must be 0, 1 or 2, not {derivative!r}")
    if span is not None and not -np.inf < span[0] < span[1] < np.inf:
        raise DataError(f"`span` must be two finite numbers in rising order, not {span!r}")
    specs = tuple(specs[0]) if len(specs) == 1 and isinstance(specs[0], list) else specs
    given, pairs = dict(constants or {}), [_with_constants(spec) for spec in specs]
    has = [{*spec.constants, *spec.arrays} for spec, _ in pairs]
    for name in {*given}.difference(*has):
        pairs[0][0].constants_with({name: given[name]})  # raises, with a suggestion
    own = [{k: v for k, v in given.items() if k in names} for names in has]
    pairs = [(spec, values | chosen) for (spec, values), chosen in zip(pairs, own, strict=True)]
    named = style.named([pairs], lambda pair: (pair[0].name, pair[0].constants_with(pair[1])))
    curves = [loss_curves(spec, values, span) for spec, values in pairs]
    ax = style.axes(ax)
    for (name, _), curve, chosen in zip(named, curves, own, strict=True):
        name = ", ".join(
            [name, *(f"{k} = {v}" if np.ndim(v) else f"{k} = {v:g}" for k, v in chosen.items())]
        )
        draw(ax, curve, derivative, label or name)
    if len({curve.across for curve in curves}) > 1:
        ax.set_xlabel("margin, or score")
    return ax


def draw(ax: Axes, curves: Curves, derivative: int, name: str = "") -> None:
    if not ax.has_data():
        for rule in (ax.axhline, ax.axvline):
            rule(0, color="#bbbbbb", linewidth=0.6, zorder=0)
    entries: list[style.Entry] = []
    for case, rows in curves.cases.items():
        place = sum(line.get_gid() == "loss" for line in ax.lines)
        look = {"color": style.colour(place), "linestyle": style.DASHES[place % 4], "gid": "loss"}
        (line,) = ax.plot(rows[0], rows[1 + derivative], linewidth=2, **look)
        if name or case:
            entries.append((line, ", ".join(filter(None, (name, case)))))
    ax.margins(x=0)
    ax.set(xlabel=curves.across, ylabel=_HEIGHTS[derivative])
    style.legend(ax, entries)


def _with_constants(given: Any) -> tuple[Spec, dict[str, Any]]:
    given = unwrapped(given)[0]
    if fitted := getattr(given, "fitted_", None):
        return fitted.spec, fitted.constants | fitted.arrays
    if hasattr(given, "get_params") and hasattr(given, "spec"):
        return spec_of(given.spec), dict(given.constants or {})
    return spec_of(given), {}


def loss_curves(
    spec: Spec, constants: Mapping[str, object], span: tuple[float, float] | None = None
) -> Curves:
    spec = with_weights(spec)
    if not isinstance(spec, WeightedSpec):
        raise SpecError(f"`{spec.name}` has no loss of a single sample to draw")
    if spec.coupled or spec.grouped:
        raise SpecError(f"the criterion of `{spec.name}` is no sum of losses of single samples")
    if spec.several_targets or structure_of(spec).link == "other":
        raise SpecError(f"the loss of `{spec.name}` is no function of one free score")
    reads = spec.needed_for("loss", given=["g"])
    if reads & {weight.name for weight in spec.weights}:
        raise SpecError(f"the loss of `{spec.name}` reads the weights, so it is no function of g")
    for name in sorted(
        reads & {*(f.name for f in spec.statistics), *(c.name for c in spec.columns)}
    ):
        raise SpecError(f"the loss of `{spec.name}` reads `{name}`, which depends on the data")
    for x in (0.0, 1.0):
        curves = _curves(function := _Loss(spec, constants, x), span)
        classes = function.shapes.sizes["n_classes"]
        if any(np.isfinite(rows[1]).any() for rows in curves.cases.values()):
            held = {
                f"every feature is {x:g}": spec.loss_reads_features,
                "n = 1": "n" in reads,
                "the true class is the first": bool(reads & spec.arrays.keys())
                and spec.task == "multiclass",
                "there is one other class, with a score of 0": classes == 2
                and spec.task == "multiclass",
                "the other classes have scores of 0": classes > 2,
            }
            return replace(curves, held=" and ".join(filter(held.get, held)))
    raise SpecError(f"the loss of `{spec.name}` has no value at the scores that were tried")


def _curves(function: "_Loss", span: tuple[float, float] | None) -> Curves:
    low, high = span or (-3, 3)
    task, grid = function.spec.task, np.linspace(low, high, _POINTS)
    if task == "multiclass":
        return Curves("score $g$ of the true class", {"": function.along(grid, 0)}, "")
    # Each case is a target, with the sign and the offset that lead from the abscissa to g.
    cases = [(1, 1, 0), (-1, -1, 0)] if task == "binary" else [(t, 1, t) for t in (0, 1, 3)]
    some = np.array([function.along(grid[::10] + 0.01, *case, kinks=False)[1] for case in cases])
    if np.allclose(some, some[0], rtol=1e-9, atol=1e-12, equal_nan=True):
        across = "margin $z\\,g$" if task == "binary" else "residual $g - t$"
        return Curves(across, {"": function.along(grid, *cases[0])}, "")
    if task == "binary":
        both = {f"z = {case[0]:+}": function.along(grid, *case) for case in cases}
        return Curves("margin $z\\,g$", both, "")
    return Curves("score $g$", {f"t = {t}": function.along(grid, t) for t, _, _ in cases}, "")


@dataclass(frozen=True)
class _Loss:
    spec: WeightedSpec
    constants: Mapping[str, object]
    feature: float

    @cached_property
    def _given(self) -> dict[str, Value]:
        return {
            **self.spec.constants_with(self.constants),
            **given_arrays(self.spec, self.constants),
        }

    @cached_property
    def shapes(self) -> Shapes:
        least = {size: count for size, (count, _) in self.spec.least_sizes.items()}
        for name in self.spec.arrays.keys() & self._given.keys():  # a list says how many there are
            sizes = self.spec.arrays[name].formula.shape
            least |= dict(zip(sizes, np.shape(self._given[name]), strict=False))
        d = max(least.get("d", 1), least.get("n_terms", 1) - 1)
        return Shapes.of(self.spec, self._given, d, max(2, least.get("n_classes", 2)))

    def along(
        self, grid: Floats, target: int, sign: int = 1, offset: int = 0, *, kinks: bool = True
    ) -> Floats:
        shapes, numbers = self.shapes, arithmetic(extreme=False)
        constants = with_arrays(self.spec, self._given, shapes.sizes)
        reference = Reference(self.spec, numbers, {**constants, "n": 1}, shapes.sizes)
        base = reference.at([0] * shapes.count, Sample([self.feature] * shapes.sizes["d"], target))

        def value(point: Sequence[Any], branches: Branches) -> Any:
            g = sign * point[0] + offset
            if self.spec.task == "multiclass":
                g = [g, *[0] * (shapes.sizes["n_classes"] - 1)]
            inputs = {**base.inputs, "g": g}
            at = Evaluator(numbers, base.formulas, inputs, base.sizes, base.learned, branches)
            return at.element("loss")

        def branch(u: float) -> Any:
            try:
                value([numbers.mp.mpf(u)], branches := Branches())
            except Undefined:
                return None
            return branches.made

        def column(u: float) -> list[float]:
            try:
                near = Neighbourhood(numbers, value, [u])
                return [u, *map(float, (near.value, near.slope([1]), near.curvature([1], [1])))]
            except Undefined:
                return [u, *[np.nan] * 3]

        columns, points = [], grid.tolist()
        for left, right in zip(points, [*points[1:], points[-1]], strict=True):
            columns.append(column(left))
            first = branch(left)
            if kinks and first is not None and branch(right) not in (first, None):
                for _ in range(30):
                    middle = (left + right) / 2
                    left, right = (middle, right) if branch(middle) == first else (left, middle)
                columns += [column(left), [np.nan] * 4, column(right)]
        return np.array(columns).T
