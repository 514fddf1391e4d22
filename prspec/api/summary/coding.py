"""The same model in a table's own terms: its units, and a reference level for each category.

Both change each predictor by a constant, which the biases or the cut points take up.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Integers, Vector
from prspec.data import Encoder
from prspec.data.cells import match_values
from prspec.data.matching import lookup
from prspec.data.rules import CategoryRule
from prspec.errors import DataError, did_you_mean
from prspec.kernels.design.coefficients import Coefficients
from prspec.kernels.design.gradients import slope_products
from prspec.language.invariance import ignores_common_shift
from prspec.language.structure import structure_of
from prspec.solvers.covariance import held_weights
from prspec.solvers.objective import Objective
from prspec.wording import listed, quoted


class Category(NamedTuple):
    rule: CategoryRule
    #: Its features; the place of its reference among its levels; and whether the user chose that.
    columns: Integers
    level: int
    chosen: bool

    def name(self, level: int) -> str:
        return f"{self.rule.name}={self.rule.categories[level] or '(missing)'}"


class References(NamedTuple):
    categories: list[Category]
    #: The class against which the others are shown, if one was chosen.
    label: int | None

    @classmethod
    def of(
        cls,
        encoder: Encoder | None,
        target: str,
        labels: Sequence[str],
        asked: Mapping[str, object],
    ) -> "References":
        rules = encoder.rules.columns if encoder else []
        levels = {rule.name: rule.categories for rule in rules if isinstance(rule, CategoryRule)}
        levels |= {target: [*labels]} if len(labels) > 2 else {}
        chosen = {}
        for wanted, level in asked.items():
            if (name := lookup(wanted, [*levels])) not in levels:
                known = f"There are {listed(levels)}." if levels else "There is none."
                advice = did_you_mean(wanted, levels) or known
                raise DataError(f"{quoted(wanted)} is no column of categories. {advice}")
            text = "" if level == "(missing)" else str(level)
            chosen[name] = match_values([text], levels[name])[0]
            if chosen[name] < 0:
                raise DataError(
                    f"{quoted(wanted)} has no level {quoted(text)}. It has {listed(levels[name])}."
                )
        ends = np.cumsum([0, *(len(rule.feature_names) for rule in rules)])
        categories = [
            Category(rule, np.arange(*ends[k : k + 2]), level, rule.name in chosen)
            for k, rule in enumerate(rules)
            if isinstance(rule, CategoryRule)
            for level in [chosen.get(rule.name, 0)]
        ]
        return cls(categories, chosen.get(target))


def units_of(encoder: Encoder | None, width: int) -> Floats:
    """What was taken from each feature, and what it was then divided by."""
    if encoder and encoder.rules.columns:
        return np.array(
            [
                (0.0, 1.0) if isinstance(rule, CategoryRule) else (rule.center, rule.scale)
                for rule in encoder.rules.columns
                for _ in rule.feature_names
            ]
        ).T
    scales = encoder.rules.sparse.scales if encoder and encoder.rules.sparse else None
    return np.array([np.zeros(width), scales or np.ones(width)])


class Coding:
    """A linear map of the weights. It acts on the last axis, so also on directions."""

    def __init__(
        self, objective: Objective, weights: Floats, units: Floats, asked: References
    ) -> None:
        """A category with a weight that is `held` has a baseline already: the penalty's own."""
        problem, (self._centre, self._scale) = objective.problem, units
        #: Whether each weight is 0 by definition.
        self.is_reference = np.zeros(problem.size, bool)
        self.categories: list[Category] = []
        self.notes: list[str] = []
        #: For each predictor and feature: the weight, or -1, and what multiplies it.
        self._owners: Integers = np.empty((0, 0), np.int64)
        self._factors: Floats = np.empty((0, 0))
        #: For each predictor, the change of the weights that adds 1 to it.
        self._levels: Floats | None = None
        self._shifts, self._label = np.empty((1, 0), np.int64), 0
        scaled = bool(self._centre.any() or (self._scale != 1).any())
        if (scaled or asked.categories) and structure_of(problem.spec).score.terms is not None:
            self._find_slopes(objective, weights)
        if asked.categories or asked.label is not None:
            held = held_weights(objective, weights)
            for category in asked.categories:
                self._take(category, held, problem.spec.name)
            if asked.label is not None:
                shifts = objective.shifts_of_loss
                self._shifts, self._label = shifts[:, ~held[shifts].any(axis=0)], asked.label
                self.is_reference[self._shifts[self._label % len(shifts)]] = True
        if scaled and not self._owners.size:
            self.notes.append("The weights are those of the standardised features.")
        elif self._centre.any() and self._levels is None:
            self.notes.append("The score has no bias, so features are measured from their means.")

    @property
    def has_reference_class(self) -> bool:
        return bool(self._shifts.size)

    @property
    def spreads(self) -> Floats:
        """For each weight, what standardising divided its column by, or 1."""
        spreads, used = np.ones(len(self.is_reference)), self._owners >= 0
        spreads[self._owners[used]] = self._scale[np.nonzero(used)[1]]
        return spreads

    def _find_slopes(self, objective: Objective, weights: Floats) -> None:
        """Nothing is found unless each feature's coefficient is a weight that does nothing else."""
        problem = objective.problem
        c = Coefficients.of(problem.shapes, problem.constants)
        cut = c.linear * c.width
        sloped = (c.place < cut) & (c.place % c.width < c.width - 1)
        ignored = problem.spec.grouped and ignores_common_shift(problem.spec)
        uses = np.bincount(c.weight[sloped] if ignored else c.weight, minlength=c.size)
        alone = (uses[c.weight] == 1) & (np.bincount(c.place)[c.place] == 1)
        if not alone[sloped].all() or c.fixed[:cut].reshape(c.linear, -1)[:, :-1].any():
            return
        owners, factors = np.full(cut, -1), np.zeros(cut)
        owners[c.place[sloped]], factors[c.place[sloped]] = c.weight[sloped], c.factor[sloped]
        self._owners = owners.reshape(c.linear, -1)[:, :-1]
        self._factors = factors.reshape(c.linear, -1)[:, :-1]
        self._levels = np.zeros((c.linear, c.size))
        if ignored:
            return
        # The other weights must do what adding 1 to a predictor does, as far as the loss can see.
        others, columns = np.unique(c.weight[~sloped], return_inverse=True)
        places, effects = c.place[~sloped], np.zeros((c.linear + c.bare, len(others)))
        rows = np.where(places < cut, places // c.width, places - cut + c.linear)
        np.add.at(effects, (rows, columns), c.factor[~sloped])
        seen = np.eye(len(effects))
        if c.bare and not effects[: c.linear].any() and objective.design:
            seen = objective.total("slope products", slope_products, weights)
        wanted = seen[:, : c.linear]
        found = np.linalg.lstsq(seen @ effects, wanted, rcond=None)[0]
        self._levels[:, others] = found.T
        if not np.abs(seen @ effects @ found - wanted).max() <= 1e-9 * np.abs(wanted).max():
            self._levels = None

    def _take(self, category: Category, held: Vector, spec: str) -> None:
        columns, is_pair = category.columns, len(category.rule.categories) == 2
        owners = self._owners[:, columns] if self._owners.size else np.array([[-1]])
        if is_pair and not category.level:
            return
        if (owners >= 0).all() and self._levels is not None:
            if category.chosen or not held[owners].any():
                self.categories.append(category)
                self.is_reference[owners[:, [] if is_pair else [category.level]]] = True
        elif category.chosen:
            raise DataError(
                f"a reference level for {quoted(category.rule.name)} is not supported with "
                f"`{spec}`: it needs a score that is linear in the features, and a bias."
            )
        elif (owners >= 0).all():  # with no bias, the levels of one category stand in for it
            self._levels = np.zeros((len(owners), len(held)))
            np.put_along_axis(self._levels, owners, 1 / self._factors[:, columns], axis=1)

    def __call__(self, vectors: Floats) -> Floats:
        shown = vectors.copy()
        for k, (owners, factors) in enumerate(zip(self._owners, self._factors, strict=True)):
            slopes = shown[..., owners] * (factors / self._scale)
            constant = -(slopes @ self._centre)
            for rule, columns, level, _ in self.categories:
                base = slopes[..., columns[level % len(columns)]].copy()
                # The one feature of two levels becomes its complement.
                slopes[..., columns] -= base[..., None] * (2 if len(rule.categories) == 2 else 1)
                constant = constant + base
            used = owners >= 0
            shown[..., owners[used]] = slopes[..., used] / factors[used]
            if self._levels is not None:
                shown += np.multiply.outer(constant, self._levels[k])
        if self._shifts.size:
            shown[..., self._shifts] -= shown[..., self._shifts[[self._label]]]
        return shown
