"""Every formula of a document is parsed back, and compared with high-precision differences."""

import json
import operator
import random
from itertools import product

import mpmath as mp
import pytest

from prspec.compiler.explain import write
from prspec.compiler.explain.weighted import derived_formula
from prspec.language import load_spec
from prspec.language.parser import parse
from prspec.language.syntax import Call, Name, Number, Reduction, walk

FUNCTIONS = {
    **{
        name: getattr(mp, name)
        for name in ["exp", "log", "log1p", "expm1", "sqrt", "sign", "tanh", "cosh", "sinh"]
    },
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "neg": operator.neg,
    "abs": abs,
    "max": max,
    "min": min,
    "Phi": mp.ncdf,
    "sigmoid": mp.sigmoid,
    "softplus": lambda u: mp.log1p(mp.exp(u)),
}
REDUCERS = {
    "sum": mp.fsum,
    "max_over": max,
    "min_over": min,
    "logsumexp": lambda us: mp.log(sum(map(mp.exp, us))),
}
SIZES = {"d": 2, "n_terms": 3, "n_classes": 3, "size_j": 2, "size_f": 2}
STEP = mp.mpf(10) ** -15


@pytest.fixture(autouse=True)
def precision():
    with mp.workdps(60):
        yield


class Point:
    """Random inputs and weights, at which formulas are evaluated from their syntax trees."""

    def __init__(self, spec, seed):
        draw = random.Random(seed)
        self.formulas = {f.name: (f.indices, f.body) for f in spec.formulas.values()}
        self.shapes = {f.name: f.shape for f in (*spec.weights, *spec.formulas.values())}
        self.shapes |= {"x": ("d",), "y": ("n_terms",), "t": ("n_classes",)}
        self.given = {(name, ()): mp.mpf(value) for name, value in spec.constants.items()}
        for name in ("x", *(weight.name for weight in spec.weights)):
            for at in product(*(range(SIZES[size]) for size in self.shapes[name])):
                self.given[name, at] = mp.mpf(draw.uniform(-1.2, 1.2))
        y = [mp.mpf(1), self.given["x", (0,)], self.given["x", (1,)]]
        t = mp.mpf(draw.uniform(0, 2) if spec.task == "regression" else seed % 2)
        self.given |= {("y", (i,)): value for i, value in enumerate(y)}
        self.given |= {("t", (c,)): mp.mpf(c == seed % 3) for c in range(3)}
        scalars = {"t": t, "z": 2 * t - 1, "label": seed % 3, "pi": +mp.pi, "k": 4, "n": 5}
        self.given |= {(name, ()): value for name, value in scalars.items()}
        self.moved, self.known = {}, {}

    def element(self, name, bound):
        return name.name, tuple(
            self.value(Name(s), bound) if isinstance(s, str) else s for s in name.subscripts
        )

    def read(self, key):
        if key not in self.known:
            if key in self.given:
                value = self.given[key]
            else:
                letters, body = self.formulas[key[0]]
                value = self.value(body, dict(zip(letters, key[1], strict=True)))
            self.known[key] = value + self.moved.get(key, 0)
        return self.known[key]

    def range_of(self, letter, node):
        uses = (part for part in walk(node) if isinstance(part, Name) and letter in part.subscripts)
        name = next(uses)
        return range(SIZES[self.shapes[name.name][name.subscripts.index(letter)]])

    def value(self, node, bound):
        match node:
            case Number(value):
                return mp.mpf(value.numerator) / value.denominator
            case Name(name):
                return bound[name] if name in bound else self.read(self.element(node, bound))
            case Call("where", (condition, yes, no)):
                return self.value(yes if self.value(condition, bound) else no, bound)
            case Reduction(reducer, letter, condition, body):
                assert letter not in bound
                scopes = [bound | {letter: i} for i in self.range_of(letter, node)]
                kept = (s for s in scopes if condition is None or self.value(condition, s))
                return REDUCERS[reducer]([self.value(body, scope) for scope in kept])
        return FUNCTIONS[node.function](*(self.value(u, bound) for u in node.arguments))

    def derivative(self, of, *by):
        total = 0
        for signs in product((1, -1), repeat=len(by)):
            self.moved, self.known = {}, {}
            for key, sign in zip(by, signs, strict=True):
                self.moved[key] = self.moved.get(key, 0) + sign * STEP
            total += mp.fprod(signs) * self.read(of)
        self.moved, self.known = {}, {}
        return total / (2 * STEP) ** len(by)

    def scopes(self, key):
        names = (part for part in walk(key) if isinstance(part, Name))
        letters = {s for name in names for s in name.subscripts if isinstance(s, str)} - {"label"}
        for values in product(*(self.range_of(letter, key) for letter in letters)):
            yield dict(zip(letters, values, strict=True))

    def check(self, key, formula, wanted):
        for bound in self.scopes(key):
            assert abs(self.value(formula, bound) - wanted(bound)) < 1e-15, (key, bound)

    def check_derivative(self, key, formula):
        def wanted(bound):
            return self.derivative(*(self.element(name, bound) for name in key.arguments))

        self.check(key, formula, wanted)


def stated_equations(document):
    for section in json.loads(write(document, "json"))["sections"]:
        for block in (block for block in section["blocks"] if "formula" in block):
            yield section["title"], parse(block["key"]), parse(block["formula"]), block.get("name")


def check_update(spec, point, key, formula):
    """The weight after a step is the rule's line for `a`, given the numerical gradient."""
    share = 1 if spec.reduce == "mean" else 1 / point.read(("n", ()))

    def wanted(bound):
        weight = point.element(key, bound)
        grad = point.derivative(("loss", ()), weight)
        if "penalty" in spec.formulas:
            grad += share * point.derivative(("penalty", ()), weight)
        if spec.rule.when and not point.value(spec.rule.when, {}):
            return point.read(weight)
        return point.value(spec.rule.lines[-1].body, {"a": point.read(weight), "grad": grad})

    point.check(key, formula, wanted)


def test_every_formula_is_true(any_spec, any_document):
    equations = list(stated_equations(any_document))
    weights = {weight.name for weight in any_spec.weights}
    derived = {key.arguments[1].name for _, key, _, _ in equations if isinstance(key, Call)}
    assert derived >= weights
    for seed in range(4):
        point = Point(any_spec, seed)
        for title, key, formula, name in equations:
            if isinstance(key, Call):
                point.check_derivative(key, formula)
                if name:
                    point.formulas[parse(name).name] = parse(name).subscripts, formula
                    point.shapes[parse(name).name] = point.shapes["g"]
            elif title == "Stable form":
                point.check(key, formula, lambda bound, point=point: point.read(("loss", ())))
            elif title == "Gradient":  # a net input or a delta, which later formulas read
                point.formulas[key.name] = key.subscripts, formula
                point.shapes[key.name] = point.shapes.get(
                    key.name.removeprefix("delta_"), ["size_j"] * len(key.subscripts)
                )
            elif title == "Update" and key.name in weights and any_spec.rule.per_sample:
                check_update(any_spec, point, key, formula)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("focal", ["diff(loss, g, g)", "diff(loss, p)", "diff(loss, w[i], w0)", "diff(p, w[0])"]),
        ("softmax", ["diff(loss, g[label])", "diff(p[c], g[m])", "diff(loss, w[c,i], w[m,l])"]),
        ("softmax", ["diff(loss, p[c], g[m])", "diff(loss, g[c], p[m])", "diff(penalty, w0[c])"]),
        ("backprop", ["diff(loss, w[j,i])", "diff(g[c], h[j])", "diff(loss, net[j], v[c,j])"]),
        ("backprop", ["diff(loss, h[j], net[j])", "diff(loss, net_out[c], g[c])"]),
        ("unnamed-net", ["diff(loss, w[j,i])", "diff(loss, v0, v0)"]),
        ("crammer-singer", ["diff(loss, g[c])", "diff(loss, g[0])", "diff(loss, g[label])"]),
        ("probit", ["diff(loss, g, g)"]),
    ],
)
def test_derived_formula_is_a_true_expect_entry(spec_named, name, keys):
    document = dict(spec_named(name).document)
    spec = load_spec(document | {"expect": dict.fromkeys(keys, 0)})
    formulas = [derived_formula(spec, expectation) for expectation in spec.expect]
    load_spec(document | {"expect": dict(zip(keys, formulas, strict=True))})
    for seed, (key, formula) in product(range(3), zip(keys, formulas, strict=True)):
        Point(spec, seed).check_derivative(parse(key), parse(formula))
