"""A fitted model of any family as one program: from a row to scores, label and probabilities."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Literal

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from prspec.arrays import Floats, Integers, Vector
from prspec.compiler.derive import density, weighted
from prspec.compiler.derive.pairwise import DOT, SQUARED, U_SQUARE, X_SQUARE, derive_pair
from prspec.compiler.derive.stable import stabilise
from prspec.compiler.ir.definitions import IsFinite, IsNaN
from prspec.compiler.ir.functions import Abs
from prspec.compiler.ir.lower import lower
from prspec.compiler.ir.program import Program, Statement, inputs_of, needed_for
from prspec.compiler.ir.standalone import Field, Output, Predictor, stacked, with_maxima_in_range
from prspec.compiler.ir.symbols import Clip, Index, Read, Where, equal, size_named, size_read
from prspec.data.cells import MISSING, any_number
from prspec.data.rules import NumberRule, Rules
from prspec.errors import SpecError
from prspec.language import Spec, WeightedSpec
from prspec.language.density import DensitySpec
from prspec.language.model import Column
from prspec.language.pairwise import PairFormula
from prspec.language.predictions import prediction_outputs
from prspec.language.schema import Strategy
from prspec.language.sizes import CLASSES, FEATURES, TERMS
from prspec.language.syntax import Formula

#: Gives an element, from its subscripts.
Array = Callable[..., sp.Expr]
_I, _C, _OTHER = Index("i", FEATURES), Index("c", CLASSES), Index("m", CLASSES)
_MODEL, _PAIR, _SAMPLE = Index("k", "n_models"), Index("k", "n_pairs"), Index("p", "n_samples")
_G, _RAW = partial(Read, "g"), partial(Read, "#raw")


class Assembly:
    """Takes the inputs, then one family's scores, and then the decision."""

    def __init__(
        self, spec: Spec, constants: Mapping[str, ArrayLike], sizes: Mapping[str, int]
    ) -> None:
        self._spec, self._sizes = spec, dict(sizes)
        self._statements: list[Statement] = []
        self._stored: dict[str, Vector] = {}
        self._store_all(constants)
        self._fields = [Field("X", sizes[FEATURES])]
        self._scores: Array = _G
        #: Whether there is a score for each class or target.
        self._several = False
        #: Log probabilities, or regression's values.
        self._predictions: Array | None = None

    def _store(self, name: str, values: ArrayLike) -> Array:
        self._stored[name] = np.asarray(values)
        return partial(Read, name)

    def _store_all(self, values: Mapping[str, ArrayLike], suffix: str = "") -> None:
        self._stored |= {name + suffix: np.asarray(a, np.float64) for name, a in values.items()}

    def _define(
        self,
        name: str,
        axes: Sequence[Index],
        body: sp.Expr,
        over: Index | None = None,
        reducer: Literal["sum", "argmax"] = "sum",
    ) -> Array:
        reduced = () if over is None else (over,)
        self._statements.append(Statement(name, tuple(axes), sp.sympify(body), reduced, reducer))
        return partial(Read, name)

    def inputs(self, rules: Rules | None, columns: Sequence[Column]) -> None:
        """x, and the spec's columns, from the fields of a row."""
        if rules and not rules.sparse:
            self._table(rules)
        elif rules and rules.sparse and rules.sparse.scales:
            self._define("x", [_I], _RAW(_I) / self._store("#scale", rules.sparse.scales)(_I))
        elif columns:
            self._define("x", [_I], _RAW(_I))
        for column in columns:
            start, axes = sum(field.width or 1 for field in self._fields), [_C] * column.per_class
            self._define(column.name, axes, _RAW(sp.Add(start, *axes)))
            self._fields.append(Field(column.name, self._sizes[CLASSES] if axes else None))

    def _table(self, rules: Rules) -> None:
        self._fields = []
        features: list[tuple[int, float, float, float, int, float]] = []
        for place, rule in enumerate(rules.columns):
            if isinstance(rule, NumberRule):
                self._fields.append(Field(rule.name))
                features.append((place, rule.fill, rule.center, rule.scale, -1, 0.0))
                continue
            codes = {text: code for code, text in enumerate(rule.categories)}
            fill = -1 if rule.fill is None else codes[rule.fill]
            codes |= {text: fill for text in sorted(MISSING) if fill >= 0 and text not in codes}
            codes |= dict.fromkeys(rules.missing if fill >= 0 else (), fill)
            self._fields.append(Field(rule.name, codes=codes))
            two = len(rule.categories) == 2
            features += [(place, fill, 0, 1, c, two / 2) for c in range(two, len(rule.categories))]
        names = "#column", "#fill", "#center", "#scale", "#category", "#unseen"
        column, fill_, center, scale, category, unseen = (
            self._store(name, values)(_I)
            for name, values in zip(names, zip(*features, strict=True), strict=True)
        )
        raw, marks = _RAW(column), [m for m in map(any_number, rules.missing) if m is not None]
        is_number = category < 0 if (self._stored["#category"] >= 0).any() else sp.true
        marked = sp.Or(*(equal(raw, sp.Rational(mark)) for mark in marks if math.isfinite(mark)))
        cell = self._define(
            "#cell", [_I], Where(_holds(IsNaN(raw)) | marked & is_number, fill_, raw)
        )
        one_hot = Where(cell(_I) < 0, unseen, Where(equal(cell(_I), category), 1, 0))
        self._define("x", [_I], Where(is_number, (cell(_I) - center) / scale, one_hot))

    def weighted(
        self, spec: WeightedSpec, own: Mapping[str, ArrayLike], strategy: Strategy | None
    ) -> None:
        """Under a strategy, the weights and statistics in `own` have an axis for its models."""
        outputs = ["g", *(formula.name for formula in prediction_outputs(spec))]
        given = ["g"] if any(s.name == "g" for s in self._statements) else []
        program = needed_for(weighted.Derivation(spec, stable=True).values, outputs, given)
        if "y" in inputs_of(program):
            program = [*self._mapped(spec), *program]
        self._store_all(own)
        self._sizes[_MODEL.size] = self._models(strategy)
        self._statements += stacked(program, _MODEL, [*own, *given]) if strategy else program
        self._several = spec.per_class or strategy is not None
        if strategy == "kesler":  # its probabilities are those of the differences of two blocks
            first, second = self._pairs().T
            self._sizes[_PAIR.size], weights = len(first), [w.name for w in spec.weights]
            blocks = {name: self._stored[name] for name in own}
            pairs = {
                k: a[second] - a[first] if k in weights else a[first] for k, a in blocks.items()
            }
            self._store_all(pairs, "#pair")
            self._statements += stacked(program, _PAIR, own, "#pair")

    def _mapped(self, spec: WeightedSpec) -> Program:
        """The statements for y."""
        term, x = Index("i", TERMS), partial(Read, "x")
        if spec.features.formulas:
            stated = [Formula(f"#y{k}", (), body) for k, body in enumerate(spec.features.formulas)]
            names = [formula.name for formula in stated]
            terms = (Where(equal(term, k), Read(name), 0) for k, name in enumerate(names))
            return [*stabilise(lower(stated, ()), names), Statement("y", (term,), sp.Add(*terms))]
        # Each monomial is a product of elements of [1, x].
        d, degree = self._sizes[FEATURES], 1
        while math.comb(d + degree, d) < self._sizes[TERMS]:
            degree += 1
        k = Index("i", TERMS if degree == 1 else "n_factors")
        augmented = Where(k > 0, x(Clip(k - 1, size_read(FEATURES))), 1)
        if degree == 1:
            return [Statement("y", (k,), augmented)]
        self._sizes[k.size] = d + 1
        places = [*itertools.combinations_with_replacement(range(d + 1), degree)]
        factors = self._store("#factors", places)
        monomial = sp.Mul(*(Read("#augmented", factors(term, m)) for m in range(degree)))
        return [Statement("#augmented", (k,), augmented), Statement("y", (term,), monomial)]

    def _pairs(self) -> Integers:
        return np.array([*itertools.combinations(range(self._sizes[CLASSES]), 2)])

    def _models(self, strategy: Strategy | None) -> int:
        return len(self._pairs()) if strategy == "one-vs-one" else self._sizes[CLASSES]

    def _of_samples(self, pair: PairFormula, samples: Floats) -> sp.Expr:
        """A formula of x and each stored sample."""
        x, u = Read("x", _I), Read("u", _I)
        terms = {SQUARED: (x - u) ** 2, DOT: x * u, X_SQUARE: x**2, U_SQUARE: u**2}
        products = [Statement(read.array, (), term, (_I,)) for read, term in terms.items()]
        program = stacked([*products, *derive_pair(pair).statements], _SAMPLE, ["u"])
        self._store_all({"u": samples})
        self._sizes[_SAMPLE.size] = len(samples)
        self._statements += program
        return Read(program[-1].name, *[_SAMPLE] * len(program[-1].indices))

    def expansion(
        self, kernel: PairFormula | None, vectors: Floats, factors: Floats, bias: Floats
    ) -> None:
        """g of a kernel machine. Without a kernel, the factors are the features' weights."""
        axes, over = [_MODEL] * bias.ndim, _SAMPLE if kernel else _I
        self._sizes[_MODEL.size], self._several = bias.size, bool(axes)
        term = self._of_samples(kernel, vectors) if kernel else Read("x", _I)
        factor = self._store("#coefficient", factors.reshape(*bias.shape, -1))
        total = self._define("#expansion", axes, factor(*axes, over) * term, over)
        self._define("g", axes, total(*axes) + self._store("#bias", bias)(*axes))

    def combine(self, strategy: Strategy | None, predicts: bool, scores_decide: bool) -> None:
        """From g, and the formulas under `predict`, to a score and a prediction for each class."""
        task, suffix = self._spec.task, "#pair" if strategy == "kesler" else ""
        known = {s.name: s for s in self._statements}

        def of_models(name: str) -> Array:  # a formula that reads no weight is the same for all
            name += suffix if name + suffix in known else ""
            return lambda *at: Read(name, *at[len(at) - len(known[name].indices) :])

        yes, no = of_models("probability#log"), of_models("probability#log_not")
        if strategy in ("one-vs-one", "kesler"):
            pairs = self._pairs()
            places = np.zeros((self._sizes[CLASSES],) * 2, np.int64)
            places[*pairs.T] = places[*pairs.T[::-1]] = np.arange(len(pairs))
            pair = self._store("#pair", places)(_C, _OTHER)
        if strategy == "one-vs-one":
            wins = Where(_C > _OTHER, Where(_G(pair) > 0, 1, 0), Where(_G(pair) > 0, 0, 1))
            votes = self._define("#votes", [_C], Where(equal(_C, _OTHER), 0, wins), _OTHER)(_C)
            support = self._define("#support", [_C], _signed(_G(pair)), _OTHER)(_C)
            self._scores = self._define("#tally", [_C], votes + support / (Abs(support) + 1) / 3)
        if task == "regression":
            self._predictions = of_models("value#out") if predicts else _G
        elif predicts and task == "multilabel":
            self._predictions = yes
            self._scores = _G if scores_decide else lambda c: yes(c) - no(c)
        elif predicts:
            if task == "multiclass" or strategy == "one-vs-rest":
                self._predictions = self._normalised("#posterior", yes(_C))
            elif strategy is None:
                self._predictions = self._define("#posterior", [_C], Where(_C > 0, yes(), no()))
            else:  # 1/P(c) = Σ_m P(m)/P(c), and each two-class model gives one of those odds
                odds = _signed(no(pair) - yes(pair))
                inverse = self._log_sum("#inverse", [_C], odds, _OTHER)
                self._predictions = self._normalised("#posterior", -inverse(_C))
            if not scores_decide:
                self._scores, self._several = self._predictions, True

    def densities(
        self, spec: DensitySpec, arguments: Sequence[Sequence[ArrayLike]], totals: Floats
    ) -> None:
        """`arguments` holds what the density takes, for each component of each class in use."""
        derivation, own = density.Derivation(spec), []
        for view, column in zip(derivation.variables, zip(*arguments, strict=True), strict=True):
            values = np.array(column)
            if (values == values[0]).all():
                self._store_all({view: values[0]})
            else:
                self._store_all({view: values})
                own.append(view)
        axis = Index("k", "n_densities")
        self._sizes[axis.size] = len(arguments)
        self._statements += (program := stacked(derivation.values, axis, own))
        seen = totals > 0
        place = _C if seen.all() else self._store("#place", seen * (seen.cumsum() - 1))(_C)
        count, component = len(arguments) // int(seen.sum()), Index("m", "n_components")
        self._sizes[component.size] = count
        place = count * place + component if count > 1 else place
        log = Read(derivation.output, *[place] * len(program[-1].indices))
        self._bayes(
            self._log_sum("#mixture", [_C], log, component)(_C) if count > 1 else log, totals
        )

    def windows(
        self,
        window: PairFormula,
        samples: Floats,
        classes: Integers,
        weight: Floats,
        totals: Floats,
    ) -> None:
        share = self._store("#log_share", np.log(weight / totals[classes]))
        term = self._of_samples(window, samples) + share(_SAMPLE)
        own = Where(equal(self._store("#class", classes)(_SAMPLE), _C), term, -sp.oo)
        self._bayes(self._log_sum("#log_density", [_C], own, _SAMPLE)(_C), totals)

    def _bayes(self, log_density: sp.Expr, totals: Floats) -> None:
        """Where no class has any density, the priors decide."""
        with np.errstate(divide="ignore"):
            prior = self._store("#log_frequency", np.log(totals / totals.sum()))(_C)
        joint = log_density + prior
        joint = joint if totals.all() else Where(_holds(IsFinite(prior)), joint, prior)
        possible = Where(_holds(IsFinite(joint)) | _holds(IsNaN(joint)), 1, 0)
        count = self._define("#possible", [], possible, _C)()
        self._scores = self._define("#joint", [_C], Where(count > 0, joint, prior))
        self._predictions, self._several = self._normalised("#posterior", self._scores(_C)), True

    def _shifted(self, name: str, axes: Sequence[Index], log: sp.Expr, over: Index) -> list[Array]:
        """The largest of some logarithms if it is finite, else 0; and each one less that."""
        terms = self._define(f"{name}_term", [*axes, over], log)(*axes, over)
        top = self._define(f"{name}_top", axes, terms, over, "argmax")(*axes)
        largest = self._define(f"{name}_max", axes, Where(equal(over, top), terms, 0), over)(*axes)
        shift = self._define(f"{name}_shift", axes, Where(_holds(IsFinite(largest)), largest, 0))
        return [shift, self._define(f"{name}_gap", [*axes, over], terms - shift(*axes))]

    def _log_sum(self, name: str, axes: Sequence[Index], log: sp.Expr, over: Index) -> Array:
        shift, gap = self._shifted(name, axes, log, over)
        total = self._define(f"{name}_sum", axes, sp.exp(gap(*axes, over)), over)
        return self._define(name, axes, shift(*axes) + sp.log(total(*axes)))

    def _normalised(self, name: str, log: sp.Expr) -> Array:
        gap = self._shifted(name, [], log, _C)[1](_C)
        total = self._define(f"{name}_sum", [], sp.exp(gap), _C)()
        even = -sp.log(self._sizes[CLASSES])
        return self._define(name, [_C], Where(equal(total, 0), even, gap - sp.log(total)))

    def predictor(
        self, title: str, labels: Vector | None, prior_shift: Floats | None, costs: Floats | None
    ) -> Predictor:
        """A row that prspec would refuse gets NaN, and the label −1."""
        task, scores, predictions = self._spec.task, self._scores, self._predictions
        axes, nan = [_C] * self._several, self._store("#not_a_number", math.nan)()
        if prior_shift is not None and predictions:
            shifted = predictions(_C) + self._store("#prior_shift", prior_shift)(_C)
            scores = predictions = self._normalised("#adjusted", shifted)
            axes = [_C]
        score = scores(*axes)
        if labels is not None and len(labels) == 2 and axes:
            score, axes = scores(1) - scores(0), []
        faults = self._define("#not_finite", [], 1 - IsFinite(Read("x", _I)), _I)()
        score = self._define("#scores", axes, Where(faults > 0, nan, score))(*axes)
        faults = self._define("#undefined", [], IsNaN(score), _C if axes else None)()
        if task == "regression":
            assert predictions
            self._define("#predict", axes, Where(faults > 0, nan, predictions(*axes)))
        else:
            label = Where(score > 0, 1, 0)
            if costs is not None and predictions:
                loss = sp.exp(predictions(_C)) * self._store("#costs", costs)(_C, _OTHER)
                risk = self._define("#risk", [_OTHER], loss, _C)(_C)
                label = self._define("#decision", [], -risk, _C, "argmax")()
            elif labels is not None and axes:
                label = self._define("#decision", [], score, _C, "argmax")()
            self._define("#predict", axes if labels is None else [], Where(faults > 0, -1, label))
            if predictions:
                self._define(
                    "#probabilities", [_C], Where(faults > 0, nan, sp.exp(predictions(_C)))
                )
        kinds: tuple[Output, ...] = ("scores", "predict", "probabilities")
        program = self._closed(names := [f"#{kind}" for kind in kinds])
        outputs = {k: s for s in program for k, n in zip(kinds, names, strict=True) if s.name == n}
        stored = {name: a for name, a in self._stored.items() if name in inputs_of(program)}
        row = "x" if "x" in inputs_of(program) else "#raw"
        parts = title, row, self._fields, program, stored, self._sizes, outputs
        return Predictor(*parts, labels, task == "regression")

    def _closed(self, outputs: Collection[str]) -> Program:
        names = Counter([*self._stored, *(s.name for s in self._statements)])
        for name in (name for name, count in names.items() if count > 1):
            raise SpecError(
                f"exporting `{self._spec.name}` is not supported while `{name.partition('#')[0]}` "
                "names a formula both in its kernel and outside it. Rename one."
            )
        program = with_maxima_in_range(needed_for(self._statements, outputs))
        unknown = inputs_of(program) - {"x", "#raw", *self._stored}
        axes = {index.size for s in program for index in s.reduced} - self._sizes.keys()
        if axes or any(not size_named(Read(name)) for name in unknown):
            raise SpecError(
                f"exporting `{self._spec.name}` is not supported: its prediction for a row reads "
                "other rows. Without those formulas under `predict`, its scores can be exported."
            )
        return program


def _holds(test: sp.Expr) -> sp.Basic:
    return ~equal(test, 0)


def _signed(value: sp.Expr) -> sp.Expr:
    """A pair's value, as class c sees it: of two classes, the later is the positive one."""
    return Where(_C > _OTHER, value, Where(_C < _OTHER, -value, 0))
