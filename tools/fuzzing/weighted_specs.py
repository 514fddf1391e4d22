"""Random specs with weights."""

from random import Random
from typing import Any

from fuzzing.formulas import CONSTANTS, LETTERS, Writer

MARGINS = {
    "binary": ["(z*g)", "(t - g)", "(1 - z*g)", "(t - sigmoid(g))"],
    "regression": ["(t - g)", "g"],
    "multiclass": [
        "(g[label] - max_over(e != label, g[e]))",
        "(logsumexp(e, g[e]) - g[label])",
        "(exp(g[label])/sum(e, exp(g[e])))",
        "sum(e, (t[e] - g[e])^2)",
        "sum(e != label, max(0, 1 + g[e] - g[label]))",
    ],
}
PREDICTIONS = {
    "binary": ("probability", ["sigmoid(g)", "Phi(g)", "(1 + tanh(b*g))/2", "1 - exp(-exp(g))"]),
    "regression": ("value", ["exp(g)", "softplus(g)", "max(0, g)"]),
    "multiclass": (
        "probability[c]",
        ["exp(g[c])/sum(e, exp(g[e]))", "sigmoid(g[c])/sum(e, sigmoid(g[e]))"],
    ),
}
PROTOCOLS = (*("single-sample", "mini-batch") * 2, "online", "batch", "auto")
_RULES: list[dict[str, Any]] = [
    *({"rule": name} for name in ("gradient-descent", "momentum", "adam")),
    {"rule": {"a": "a - eta*grad"}},
    {"rule": {"a": "a - eta/sqrt(k)*grad"}, "stop": "norm(eta*grad) < b"},
    {"rule": {"a": "(1 - eta*b)*a - eta*grad"}},
    {"rule": {"a": "a - eta*max(-b, min(b, grad))"}},
    {"rule": {"a": "a - eta*grad/(1 + norm(grad))"}},
    {"rule": {"a": "a - eta*grad", "s": "s + a*grad"}, "state": {"s": 0}},
    {"rule": {"s": "b*s + grad", "a": "a - eta*s"}, "state": {"s": "eta"}},
    {"rule": {"s": "s + grad^2", "a": "a - eta*grad/sqrt(s)"}, "state": {"s": 1}},
    {"rule": {"trial": "a - eta*grad", "a": "trial/max(1, b*sqrt(dot(trial, trial)))"}},
    {"rule": {"trial": "a - eta*grad", "a": "sign(trial)*max(0, abs(trial) - eta*b)"}},
    {"rule": {"a": "a - eta*tanh(H @ grad + grad)"}},
    {"rule": {"a": "a - eta*solve(H, grad)"}},
]


def weighted(random: Random) -> dict[str, Any]:
    writer = Writer(random, {"x": ("features",)})
    task = writer.pick(MARGINS)
    classes = ("classes",) * (task == "multiclass")
    block = discriminant(writer, classes)
    weights = {name: writer.arrays[name] for name in ("w", "w0", "v") if name in writer.arrays}
    block["weights"] = {head(*weight): "normal(0, 0.1)" for weight in weights.items()}

    if writer.chance(1 / 3):  # a loss of the scores alone has kernels of its own
        writer = Writer(random, {})
    writer.arrays |= {"g": classes, "t": classes} | ({"z": ()} if task == "binary" else {})
    writer.has_label = task == "multiclass"
    margin = writer.pick(MARGINS[task])
    criterion = {"p": writer.formula("", writer.pick([0, 1]), margin)}
    writer.arrays["p"] = ()
    criterion["loss"] = writer.formula("", writer.pick([1, 2, 2, 3]), "p")
    criterion["reduce"] = writer.pick(["mean", "sum"])
    if writer.chance(1 / 2):
        criterion["penalty"] = penalty(Writer(random, weights))
    key, predictions = PREDICTIONS[task]
    return {
        "task": task,
        "constants": CONSTANTS | {"eta": 0.1},
        "discriminant": block,
        "criterion": criterion,
        "update": update(writer, margin),
        **({"predict": {key: writer.pick(predictions)}} if writer.chance(1 / 5) else {}),
    }


def _letters(axes: tuple[str, ...]) -> str:
    return "".join(LETTERS[axis][0] for axis in axes)


def head(name: str, axes: tuple[str, ...]) -> str:
    return f"{name}[{','.join(_letters(axes))}]" if axes else name


def discriminant(writer: Writer, classes: tuple[str, ...]) -> dict[str, Any]:
    pick, arrays, c = writer.pick, writer.arrays, _letters(classes)
    block: dict[str, Any] = {"sizes": {"j": 3, "l": 3}, "weights": {}}
    i, kind = pick([("i", "features"), ("i", "features"), ("q", "terms")])
    feature = "x[i]" if kind == "features" else "y[q]"
    if kind == "terms":
        arrays["y"] = ("terms",)
        block["features"] = pick(["augmented", "polynomial(2)", [1, "x[0]*x[1]", "x[2]"]])
    bias = writer.chance(2 / 3)
    if writer.chance(2 / 5):  # a hidden layer
        arrays |= {"w": ("units", kind), "v": (*classes, "units"), "net": ("units",)}
        arrays |= {"w0": ("units",)} if bias else {}
        block["net[j]"] = f"sum({i}, w[j,{i}]*{feature})" + " + w0[j]" * bias
        block["h[j]"] = writer.formula("j", pick([1, 1, 2]), "net[j]")
        arrays["h"] = ("units",)
        score = f"sum(j, {writer.read('v', c + 'j')}*h[j])"
    else:
        arrays |= {"w": (*classes, kind)} | ({"w0": classes} if bias else {})
        term = writer.formula(c + i, pick([0, 0, 1]), feature)
        score = f"sum({i}, {writer.read('w', c + i)}*{term})"
        score += f" + {writer.read('w0', c)}" if bias else ""
    block[head("g", classes)] = writer.formula(c, pick([0, 0, 1]), f"({score})")
    return block


def penalty(writer: Writer) -> str:
    letters = _letters(writer.arrays["w"])
    size = writer.pick(["{}^2", "{}^2", "abs({})"]).format(writer.read("w", letters))
    total = writer.formula(letters, writer.pick([0, 1]), f"({size})")
    for letter in letters:
        total = writer.reduced("sum", letter, total)
    return f"b*{total}"


def update(writer: Writer, margin: str, protocols: tuple[str, ...] = PROTOCOLS) -> Any:
    protocol = writer.pick(protocols)
    if protocol == "auto":
        return protocol
    block = {"protocol": protocol, "keep": writer.pick(["last", "last", "average"])}
    block |= writer.pick(_RULES)
    if protocol in ("single-sample", "online") and writer.chance(1 / 3):
        block["when"] = f"{margin} <= b"
    return block
