"""A Hypothesis strategy for well-formed specs, and what must hold for each."""

import re
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from hypothesis import strategies as st

from prspec.build import kernels_of
from prspec.codegen.weighted import generate
from prspec.runtime.kernels import Kernels, Verdict
from prspec.spec import load_spec
from prspec.validate.weighted import check, kernels_to_check

#: Index letters by what they count.
_LETTERS = {"features": "im", "units": "jl", "classes": "ce", "terms": "qr"}
_SHAPES = [
    *("{u} + {v}", "{u} - {v}", "{u}*{v}", "{u}*{v}", "-{u}", "{u}^2", "{u}/(1 + {v}^2)"),
    *("tanh({u})", "sigmoid({u})", "softplus({u})", "exp(-{u}^2)", "exp(sin({u}))", "atan({u})"),
    *("log(1 + exp({u}))", "1/(1 + exp({u}))", "1 - sigmoid({u})", "log(cosh({u}))", "Phi({u})"),
    *("log(1 + {u}^2)", "sqrt(1 + {u}^2)", "erf({u})", "cos({u})", "lgamma(1 + {u}^2)"),
    *("expm1(-{u}^2)", "sigmoid({u})^gamma", "log(sigmoid({u}))", "log(1 - Phi({u}))"),
    *("abs({u})", "max(0, {u})", "min({u}, b)", "max({u}, {v})", "max(0, {u})^2", "sign({v})*{u}"),
    *("where({u} > {v}, {u}, b*{v})", "where({u} > 0, log({u}), {v})", "({u} <= b)*{v}"),
    *("where({u} > 0 and {v} < 1, sqrt({u}), 0)", "where(abs({u}) < b, {u}^2/2, abs({u}))"),
]
_RULES: list[dict[str, Any]] = [
    {"rule": {"a": "a - eta*grad"}},
    {"rule": {"a": "a - eta/sqrt(k)*grad"}},
    {"rule": {"a": "(1 - eta*b)*a - eta*grad"}},
    {"rule": {"a": "a - eta*max(-b, min(b, grad))"}},
    {"rule": {"a": "a - eta*grad/(1 + norm(grad))"}},
    {"rule": {"a": "a - eta*grad", "s": "s + a*grad"}, "state": {"s": 0}},
    {"rule": {"s": "b*s + grad", "a": "a - eta*s"}, "state": {"s": "eta"}},
    {"rule": {"s": "s + grad^2", "a": "a - eta*grad/sqrt(s)"}, "state": {"s": 1}},
    {"rule": {"trial": "a - eta*grad", "a": "trial/max(1, b*sqrt(dot(trial, trial)))"}},
    {"rule": {"a": "a - eta*tanh(H @ grad + grad)"}},
]


class _Writer:
    def __init__(self, random: Random) -> None:
        self._random = random
        #: What each array's axes count.
        self.arrays: dict[str, tuple[str, ...]] = {"b": (), "x": ("features",)}

    def pick(self, choices: Sequence[Any]) -> Any:
        return self._random.choice(list(choices))

    def read(self, name: str, bound: str, using: str = "") -> str:
        subscripts = []
        for kind in self.arrays[name]:
            letters = [letter for letter in bound if letter in _LETTERS[kind]]
            fixed = ["label"] if kind == "classes" and "t" in self.arrays else ["0", "1"]
            subscripts.append(using if using and using in letters else self.pick(letters or fixed))
            using = "" if using in subscripts else using
        return f"{name}[{','.join(subscripts)}]" if subscripts else name

    def over(self, letter: str, bound: str) -> str:
        """A read that ties the letter to its size."""
        kind = next(kind for kind, letters in _LETTERS.items() if letter in letters)
        return self.read(self.pick([n for n, a in self.arrays.items() if kind in a]), bound, letter)

    def formula(self, bound: str, depth: int, start: str = "") -> str:
        """A random formula, which holds `start` if that is given."""
        if depth == 0:
            return start or self.read(self.pick(self.arrays), bound)
        kinds = sorted({kind for axes in self.arrays.values() for kind in axes})
        free = [letter for kind in kinds for letter in _LETTERS[kind] if letter not in bound]
        if not start and len(bound) < 2 and self.pick([False, False, True]):
            letter = self.pick(free)
            reducer = self.pick(["sum", "sum", "sum", "max_over", "min_over", "logsumexp"])
            body = self.formula(bound + letter, depth - 1, self.over(letter, bound + letter))
            return f"{reducer}({self.pick([letter, letter, f'{letter} != 0'])}, {body})"
        shape = self.pick(_SHAPES)
        other = self.formula(bound, depth - 1) if "{v}" in shape else ""
        return f"({shape.format(u=self.formula(bound, depth - 1, start), v=other)})"


@st.composite
def specs(draw: Callable[[Any], Any]) -> dict[str, Any]:
    # Hypothesis's own choices would give many near copies of each spec.
    random = draw(st.randoms(use_true_random=True))
    writer = _Writer(random)
    pick, arrays = writer.pick, writer.arrays
    task = pick(["binary", "regression", "multiclass"])
    c, classes = ("c", ("classes",)) if task == "multiclass" else ("", ())
    discriminant: dict[str, Any] = {"sizes": {"j": 3, "l": 3}, "weights": {}}
    feature, i, kind = pick([("x", "i", "features"), ("x", "i", "features"), ("y", "q", "terms")])
    if feature == "y":
        arrays["y"] = ("terms",)
        discriminant["features"] = pick(["augmented", "polynomial(2)", [1, "x[0]*x[1]", "x[2]"]])

    if pick([False, True]):  # a hidden layer
        arrays |= {"w": ("units", kind), "v": (*classes, "units")}
        discriminant["net[j]"] = f"sum({i}, w[j,{i}]*{feature}[{i}])" + pick(["", " + w0[j]"])
        arrays |= {"net": ("units",)} | (
            {"w0": ("units",)} if "w0" in discriminant["net[j]"] else {}
        )
        discriminant["h[j]"] = writer.formula("j", pick([1, 1, 2]), "net[j]")
        arrays["h"] = ("units",)
        score = f"sum(j, {writer.read('v', c + 'j')}*h[j])"
    else:
        arrays |= {"w": (*classes, kind), "w0": classes}
        term = writer.formula(c + i, pick([0, 0, 1]), f"{feature}[{i}]")
        score = f"sum({i}, {writer.read('w', c + i)}*{term}) + {writer.read('w0', c)}"
    weights = [name for name in ("w", "w0", "v") if name in arrays]
    for name in weights:
        letters = ",".join(_LETTERS[axis][0] for axis in arrays[name])
        discriminant["weights"][f"{name}[{letters}]" if letters else name] = "normal(0, 0.1)"
    discriminant["g[c]" if c else "g"] = writer.formula(c, pick([0, 0, 1]), f"({score})")

    penalties = _Writer(random)
    penalties.arrays = {"b": (), **{name: arrays[name] for name in weights}}
    arrays |= {"g": classes, "t": classes} | ({"z": ()} if task == "binary" else {})
    margin = pick(_MARGINS[task])
    criterion = {"p": writer.formula("", pick([0, 1]), margin)}
    arrays["p"] = ()
    criterion |= {
        "loss": writer.formula("", pick([1, 2, 2, 3]), "p"),
        "reduce": pick(["mean", "sum"]),
    }
    if pick([False, True]):
        letters = "".join(_LETTERS[axis][0] for axis in arrays["w"])
        penalty = penalties.formula(letters, pick([0, 1]), penalties.read("w", letters) + "^2")
        for letter in letters:
            penalty = f"sum({pick([letter, letter, f'{letter} != 0'])}, {penalty})"
        criterion["penalty"] = f"b*{penalty}"

    update = {"protocol": pick(["single-sample", "single-sample", "mini-batch", "online", "batch"])}
    update |= pick(_RULES) | {"keep": pick(["last", "last", "average"])}
    if update["protocol"] in ("single-sample", "online") and pick([False, False, True]):
        update["when"] = f"{margin} <= b"
    return {
        "task": task,
        "constants": {"b": 0.5, "gamma": 1.5, "eta": 0.1},
        "discriminant": discriminant,
        "criterion": criterion,
        "update": update,
    }


_MARGINS = {
    "binary": ["(z*g)", "(t - g)", "(1 - z*g)", "(t - sigmoid(g))"],
    "regression": ["(t - g)", "g"],
    "multiclass": [
        "(g[label] - max_over(e != label, g[e]))",
        "(logsumexp(e, g[e]) - g[label])",
        "(exp(g[label])/sum(e, exp(g[e])))",
        "sum(e, (t[e] - g[e])^2)",
    ],
}
#: The refusals that a well-formed spec can truly meet.
TRUE_REFUSALS = re.compile("zero everywhere|no real value")


def validate_everything(document: dict[str, Any], kind: type[Kernels]) -> list[Verdict]:
    """Build the spec, and compare every kernel, dense and sparse, with the reference."""
    spec = load_spec(document)
    kernels = kind(spec, generate(spec), kernels_of)
    return [check(kernels, *kernel) for kernel in kernels_to_check(kernels, everything=True)]
